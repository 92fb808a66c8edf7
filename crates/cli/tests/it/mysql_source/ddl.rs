//! Statements that change a table, in the log and out of it.

use crate::sample::one_of;
use alluvion_testing::mysql::{FLAVORS, Flavor, Server};
use serde_json::json;

use super::{LOG, TWO_ROWS, either, on, was_copied};
use crate::pair::wait_until;

#[test]
fn a_table_that_is_swapped_in_or_altered_unseen_is_copied_again() {
    let changes = [
        "create table shadow like t; insert into shadow values (3, 3, 'c'); rename table t to old, shadow to t",
        "set sql_log_bin = 0; alter table t add more int default 4; set sql_log_bin = 1; update t set n = 0",
        // The log's rows look the same before and after.
        "update t set n = 3; /* by a tool */ ALTER TABLE `t` modify n int unsigned; update t set n = 4294967295",
        "drop table t; create table t (id int primary key, n int); insert into t values (5, 5)",
    ];
    for pair in either(TWO_ROWS) {
        let flags = "--extract log --table t";
        pair.sync(flags);
        pair.follow_change("create index by_n on t (n)", flags);
        for change in changes {
            pair.change(change, flags).exits(0).says("copied again");
            pair.assert_same(&["t: id, n"]);
        }
    }
}

#[test]
fn no_comment_hides_a_statement() {
    for pair in either(TWO_ROWS) {
        pair.sync(LOG);
        for (id, comment) in (3..).zip(["--\n-- Dump of t\n--\n", "--\tnote\n", "/*/ select */"]) {
            pair.source.sql(&format!("{comment} truncate table t"));
            pair.follow_change(&format!("insert into t (id) values ({id})"), LOG);
            pair.assert_same(&["t: id"]);
        }
    }
}

#[test]
fn a_renamed_column_keeps_its_values_without_a_copy() {
    let setup = "create table t (id int primary key auto_increment, a int not null, b int, s varchar(20));
        insert into t values (1, 1, 10, 'a'), (2, 2, 20, 'b')";
    let changes = [
        (
            "update t set a = 5 where id = 1; alter table t rename column s to word; insert into t values (3, 3, 30, 'c')",
            "id, a, b, word",
        ),
        (
            "alter table t change a b integer not null, change b a int; flush binary logs; update t set a = 6 where id = 2",
            "id, a, b, word",
        ),
        (
            "alter table t change id number int not null auto_increment; delete from t where number = 3",
            "number, a, b, word",
        ),
        (
            "alter table t rename column a to c; update t set c = 7 where number = 1; alter table t rename column c to a",
            "number, a, b, word",
        ),
    ];
    for pair in either(setup) {
        pair.sync(LOG);
        for (change, columns) in changes {
            pair.follow_change(change, LOG);
            pair.assert_same(&[&format!("t: {columns}")]);
        }
        // A new definition that changes values needs a copy, and the column is still renamed.
        pair.change("update t set word = null; alter table t change word note varchar(20) not null", LOG)
            .exits(0)
            .says("copied again");
        pair.assert_same(&["t: number, a, b, note"]);
        let names = "select column_name from information_schema.columns where table_name = 't' and column_name not like '%sync%' order by 1";
        assert_eq!(pair.rows(names), json!([["a"], ["b"], ["note"], ["number"]]));
    }
}

#[test]
fn a_followed_log_renames_a_column_as_it_comes() {
    for pair in either(TWO_ROWS).into_iter().map(|pair| pair.into_postgres()) {
        let follower = pair.follow(LOG);
        pair.wait_for("select count(*) from t", &json!([[2]]));
        pair.source.sql("alter table t change s word varchar(20); insert into t values (3, 3, 'c')");
        pair.wait_for("select word from t order by id", &json!([["a"], ["b"], ["c"]]));
        assert!(!was_copied(&follower.terminate().exits(0)));
    }
}

#[test]
fn a_truncate_that_the_servers_filter_hides_is_noticed() {
    for flavor in one_of(FLAVORS) {
        let server = Server::start(flavor, &["--binlog-ignore-db=scratch"]);
        let (pair, other) = (on(&server, TWO_ROWS), on(&server, TWO_ROWS));
        let truncate = |name: &str| {
            format!(
                "create database if not exists scratch; use scratch; truncate {name}.t; insert into {name}.t (id) values (3)"
            )
        };
        pair.sync(LOG);
        pair.follow_change("update t set n = 5", LOG);
        pair.change(&truncate(&pair.source.name), LOG).exits(0).says("filter");
        pair.assert_same(&["t: id, n"]);
        let project =
            format!("syncs: {{s: {{source: '{}', destination: other.duckdb, extract: log}}}}", pair.source.url());
        pair.folder.write("alluvion.yml", project).run("check").says("binlog_ignore_db = scratch");

        // Without PROCESS nothing shows it, so the table is loaded in full.
        let rights = format!("select on {}.*", other.source.name);
        other.sync_as_reader(&rights, "").exits(0).says("binlog_ignore_db = scratch");
        other.source.sql(&truncate(&other.source.name));
        other.sync_as_reader(&rights, "").exits(0);
        other.assert_same(&["t: id, n"]);
    }
}

#[test]
fn mariadbs_old_times_with_fractions_are_decoded() {
    let server = Server::start(Flavor::MariaDb, &["--mysql56-temporal-format=OFF"]);
    let of_digits = |each: &dyn Fn(u8) -> String| (0..=6).map(each).collect::<String>();
    let columns =
        of_digits(&|n| format!(", d{n} datetime({n}), s{n} timestamp({n}) null, t{n} time({n}), m{n} time({n})"));
    let values = of_digits(&|_| {
        ", '2031-12-30 23:58:57.987654', '2031-12-30 23:58:57.987654', '23:58:57.987654', '-100:02:03.456789'"
            .to_owned()
    });
    let setup = format!(
        "create table t (id int primary key{columns}); insert into t values (1{values});
         create table c (id int primary key, t int, foreign key (t) references t (id) on delete cascade); insert into c values (1, 1)"
    );
    let pair = on(&server, &setup);
    pair.sync(LOG);
    pair.follow_change(&format!("insert into t values (2{values}); delete from t where id = 1"), LOG);
    assert_eq!(
        pair.rows("select d6::text, m3, count(*) from t group by all"),
        json!([["2031-12-30 23:58:57.987654", "-100:02:03.456", 2]])
    );
    pair.run("verify", "").exits(0);
}

#[test]
fn a_table_that_is_being_altered_is_waited_for() {
    for pair in either(&format!("{TWO_ROWS}; create table z (id int primary key)")) {
        pair.sync("--table t");
        let mut reader = pair.source.session();
        reader.sql("begin; select * from z");
        std::thread::scope(|scope| {
            // It holds t while it waits for z.
            scope.spawn(|| pair.source.sql("rename table t to u, u to t, z to y"));
            let waits = "select count(*) from information_schema.processlist where db = database() and state like '%metadata lock'";
            wait_until("the rename waits", || pair.source.sql(waits).concat() == ["1"]);
            let run = scope.spawn(|| pair.run("sync", "--table t"));
            reader.sql("do sleep(2); commit");
            run.join().unwrap().exits(0);
        });
    }
}
