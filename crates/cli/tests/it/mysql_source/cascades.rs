//! What foreign keys do to their tables beneath the log.

use crate::sample::one_of;
use alluvion_core::{Extract, Status, Stop, Table, TableOptions};
use serde_json::json;

use super::{LOG, both, either, was_copied};

pub const SHOP: &str = "create table customers (id int primary key); create table coupons (code varchar(9) primary key);
    create table orders (id int primary key, customer int, coupon varchar(9),
        foreign key (customer) references customers (id) on delete cascade on update cascade,
        foreign key (coupon) references coupons (code) on delete set null on update cascade);
    create table items (id int primary key, order_id int, foreign key (order_id) references orders (id) on delete cascade);
    insert into customers values (1), (2), (3), (4); insert into coupons values ('Ten'), ('Five');
    insert into orders values (1, 1, 'TEN'), (2, 1, null), (3, 2, 'Five'), (4, 3, 'Tén'), (5, 4, null);
    insert into items values (1, 1), (2, 1), (3, 2), (4, 3), (5, 4), (6, 5)";
const SHOP_TABLES: [&str; 2] = ["orders: id, customer, coupon", "items: id, order_id"];

#[test]
fn cascades_reach_every_level_without_a_copy() {
    let changes = [
        "delete from coupons where code = 'Ten'; update coupons set code = 'Six'",
        "update customers set id = 7 where id = 2; update customers set id = 8 where id = 7",
        "delete from customers where id = 1",
        // The order comes back under its old key, and its items do not.
        "begin; replace into customers values (3); insert into orders values (4, 3, null); commit",
        "set foreign_key_checks = 0; delete from customers where id = 4",
    ];
    let [mysql, mariadb] = both(SHOP);
    for pair in one_of([mysql.into_postgres(), mariadb]) {
        pair.sync(LOG);
        for change in changes {
            pair.follow_change(change, LOG);
            pair.assert_same(&SHOP_TABLES);
        }
        assert_eq!(pair.rows("select id from items where _sync_deleted order by 1"), json!([[1], [2], [3], [5]]));
    }
}

#[test]
fn cascades_follow_composite_keys_that_are_part_of_the_childs_key_from_a_parent_outside_the_sync() {
    let setup = "create table days (note text, day date, shop binary(2), primary key (shop, day));
        create table tills (shop binary(2), day date, n int unsigned, primary key (shop, day, n),
            foreign key (shop, day) references days (shop, day) on delete cascade on update cascade);
        create table sales (shop binary(2), day date, n int unsigned, id int, primary key (shop, day, n, id),
            foreign key (shop, day, n) references tills (shop, day, n) on delete cascade on update cascade);
        insert into days values ('x', '2024-01-01', 'a'), ('y', '2024-01-02', 'a'), ('z', '2024-01-01', 'b');
        insert into tills select shop, day, 4000000000 from days; insert into sales select *, 1 from tills";
    let changes = [
        "update days set day = '2024-02-02' where note = 'y'",
        "alter table days add more int; update tills set n = 4000000001; delete from days where note = 'z'",
    ];
    for pair in either(setup) {
        let flags = "--extract log --table sales";
        pair.sync(flags);
        for change in changes {
            pair.follow_change(change, flags);
            pair.assert_same(&["sales: day, n, id"]);
        }
        pair.change("alter table days drop note; delete from days where day = '2024-01-01'", flags).exits(0);
        pair.run("verify", "--table sales").exits(0);
    }
}

#[test]
fn a_table_that_refers_to_itself_loses_the_whole_branch_and_reads_no_more() {
    let setup =
        "create table t (id int primary key, parent int, foreign key (parent) references t (id) on delete cascade);
        insert into t values (1, null), (2, 1), (3, 2), (4, 3), (5, 3), (6, 1), (7, 6), (8, null)";
    for pair in either(setup) {
        pair.sync(LOG);
        pair.source.sql("delete from t where id = 2");
        assert_eq!([pair.read(LOG), pair.read(LOG)], [4, 0]);
        pair.assert_same(&["t: id, parent"]);
    }
}

#[test]
fn a_cascade_that_cannot_be_traced_leads_to_a_copy() {
    let setup = format!(
        "{SHOP}; create table tags (customer int, foreign key (customer) references customers (id) on delete cascade);
         create table notes (id int primary key, customer int); insert into tags values (1), (1), (2); insert into notes values (1, 2), (2, 3)"
    );
    let changes = [
        // It passes through a table that is not in the sync, and into one without a key.
        "delete from customers where id = 1",
        "alter table notes add constraint f foreign key (customer) references customers (id) on delete cascade;
         delete from customers where id = 2; alter table notes drop foreign key f",
        "set binlog_format = STATEMENT; delete from customers where id = 3",
    ];
    for pair in either(&setup) {
        let flags = "--extract log --table items --table tags --table notes";
        pair.sync(flags);
        for change in changes {
            assert!(was_copied(&pair.change(change, flags).exits(0)), "{change}");
            pair.assert_same(&["items: id, order_id", "tags: customer", "notes: id, customer"]);
        }
    }
}

#[test]
fn the_child_of_a_table_that_the_user_cannot_see_is_loaded_in_full() {
    for pair in either(SHOP) {
        let sync = || pair.sync_as_reader(&format!("select on {}.items", pair.source.name), "--table items").exits(0);
        sync().says("GRANT SELECT ON");
        pair.source.sql("delete from customers where id = 1");
        sync();
        pair.assert_same(&["items: id, order_id"]);
    }
}

#[test]
fn a_cascade_outlasts_a_stop_after_the_commit_that_has_passed_it() {
    for pair in either(SHOP) {
        let run = |at_step: fn(u32, &Stop)| {
            let stop = Stop::default();
            let (source, found) = crate::support::open_source(&pair.source.url(), "orders", &stop);
            let options = TableOptions { extract: Some(Extract::Log), ..TableOptions::default() };
            let table = Table::resolve(found, options).unwrap();
            pair.in_steps(source.as_ref(), table, &stop, at_step).status
        };
        run(|_, _| {});
        pair.source.sql("delete from customers where id = 1");
        assert_eq!(run(|_, stop| stop.flag().store(true, std::sync::atomic::Ordering::SeqCst)), Status::Interrupted);
        assert_eq!(pair.rows("select count(*) from orders where not _sync_deleted"), json!([[5]]));
        assert_eq!(run(|_, _| {}), Status::Succeeded);
        pair.assert_same(&SHOP_TABLES[..1]);
    }
}

#[test]
fn a_key_that_a_cascade_passes_to_another_row_gets_that_rows_values() {
    let setup = "create table p (id int primary key); create table k (p int, n int, v varchar(9), primary key (p, n),
            foreign key (p) references p (id) on delete cascade on update cascade);
        insert into p values (1), (2); insert into k values (1, 1, 'one'), (2, 1, 'two')";
    for pair in either(setup) {
        pair.sync(LOG);
        pair.follow_change("delete from p where id = 1; update p set id = 1", LOG);
        pair.assert_same(&["k: p, n, v"]);
    }
}
