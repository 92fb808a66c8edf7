//! Cascades into tables that are appended to, which get no new copy.

use crate::sample::one_of;
use alluvion_core::{Extract, Mode, Status, Stop, Table, TableOptions};

use super::cascades::SHOP;
use super::{Pair, both, either};

const PARENT: &str = "create table p (id int primary key); create table c (id int primary key, p int);
    insert into p values (1), (2), (3); insert into c select id, id from p";
const LINK: &str = "alter table c add constraint f foreign key (p) references p (id) on delete cascade";
const APPEND: &str = "--extract log --mode append";

impl Pair {
    /// Each row of an appended table after its copy, in order: a value, with `-` before it for a delete.
    fn appended(&self, table: &str, value: &str) -> Vec<String> {
        let rows = self.rows(&format!(
            "select concat(case when _sync_deleted then '-' end, {value}) from {table}
             where _sync_job_id > (select min(_sync_job_id) from {table}) order by _sync_job_id, id, _sync_loaded_at"
        ));
        rows.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap().to_owned()).collect()
    }
}

#[test]
fn an_appended_table_lists_each_cascade_once() {
    let changes = [
        // The item that has gone before its order is not deleted again.
        "insert into items values (7, 1); delete from items where id in (1, 7); delete from customers where id = 1",
        "update customers set id = 7 where id = 2; delete from coupons where code = 'Five'",
        "update orders set customer = 4 where id = 4; delete from customers where id = 3",
        "delete from customers where id = 7; alter table orders add note int first; alter table items add n int first",
    ];
    let [mysql, mariadb] = both(SHOP);
    for pair in one_of([mysql.into_postgres(), mariadb]) {
        pair.sync(APPEND);
        changes.iter().for_each(|change| drop(pair.change(change, APPEND).exits(0)));
        assert_eq!(pair.appended("orders", "id, ':', customer, coupon"), ["-1:", "-2:", "3:7", "4:4Tén", "-3:"]);
        assert_eq!(pair.appended("items", "id"), ["-1", "-2", "-3", "7", "-7", "-4"]);
    }
}

#[test]
fn an_appended_table_follows_a_new_foreign_key_and_stops_at_a_cascade_that_it_cannot_list() {
    let setup = "create table p (id int primary key); create table c (id int primary key, p int);
        create table tags (p int, foreign key (p) references p (id) on delete cascade);
        insert into p values (1), (2); insert into c values (1, 1), (2, 2); insert into tags values (2)";
    for pair in either(setup) {
        pair.sync(APPEND);
        let add = "alter table c add foreign key (p) references p (id) on delete cascade; delete from p where id = 1";
        pair.change(add, APPEND).exits(0);
        pair.change("delete from p", APPEND).exits(1).says("has cascaded into it").says("reset --table main.tags");
        assert_eq!(pair.appended("c", "id"), ["-1", "-2"]);
    }
}

#[test]
fn a_cascade_between_two_alterations_is_listed_or_stops_the_table() {
    for pair in either(PARENT) {
        pair.sync(APPEND);
        pair.change(&format!("{LINK}; delete from p where id = 1; alter table c add x int first"), APPEND).exits(0);
        pair.change("alter table c add y int first; delete from p where id = 2; alter table c add z int", APPEND)
            .exits(0);
        assert_eq!(pair.appended("c", "id"), ["-1", "-2"]);
        let unlink = "alter table c drop foreign key f";
        pair.change(unlink, APPEND).exits(0);
        pair.change(&format!("{LINK}; delete from p; {unlink}"), APPEND).exits(1).says("which is gone again");
    }
}

#[test]
fn a_cascade_waits_for_an_alteration_that_comes_during_the_run() {
    for pair in either(&format!("{PARENT}; {LINK}")) {
        let run = |at_step: &(dyn Fn(u32) + Sync)| {
            let stop = Stop::default();
            let (source, found) = crate::support::open_source(&pair.source.url(), "c", &stop);
            let options =
                TableOptions { extract: Some(Extract::Log), mode: Some(Mode::Append), ..TableOptions::default() };
            let table = Table::resolve(found, options).unwrap();
            pair.in_steps(source.as_ref(), table, &stop, |step, _| at_step(step)).status
        };
        run(&|_| {});
        pair.source.sql("delete from p where id = 1");
        let alter = |step| drop((step == 1).then(|| pair.source.sql("alter table c add x int first")));
        assert_eq!(run(&alter), Status::Succeeded);
        assert_eq!(pair.appended("c", "id"), ["-1"]);
    }
}
