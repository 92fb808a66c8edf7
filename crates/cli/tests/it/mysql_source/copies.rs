//! How a copy meets the log, and which tables the log cannot carry.

use crate::sample::one_of;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvion_testing::mysql::{Flavor, Server};

use super::{LOG, TWO_ROWS, either, on};

#[test]
fn a_copy_meets_the_log_exactly_without_a_lock_while_commits_are_slow() {
    for gtids in one_of(["--gtid-mode=ON", "--gtid-mode=OFF"]) {
        let server = Server::start(Flavor::MySql, &[gtids]);
        let pair = on(&server, "create table k (n int); create table t (id int primary key)");
        let (rights, is_over) = (format!("select on {}.*", pair.source.name), AtomicBool::new(false));
        // Each commit is in the log for a while before its rows can be seen.
        pair.source.sql("set global binlog_group_commit_sync_delay = 100000");
        let first = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut session = pair.source.session();
                for id in (1..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    session.sql(&format!("insert into k values (1); insert into t values ({id})"));
                }
            });
            let first = pair.sync_as_reader(&rights, "");
            is_over.store(true, Ordering::Relaxed);
            first
        });
        assert!(!first.exits(0).stdout.contains("warning"));
        pair.sync_as_reader(&rights, "").exits(0);
        pair.assert_same(&["k: n", "t: id"]);
    }
}

#[test]
fn a_table_without_snapshots_or_a_key_needs_a_lock_or_is_loaded_in_full() {
    for pair in either("create table m (n int) engine = MyISAM; insert into m values (1), (1)") {
        let change = |rights: &str| {
            pair.source.sql("insert into m values (2), (3); delete from m where n = 3");
            let run = pair.sync_as_reader(&format!("{rights} on {}.*", pair.source.name), "").exits(0);
            pair.assert_same(&["m: n"]);
            run
        };
        change("select").says("LOCK TABLES");
        change("lock tables");
        assert!(!change("lock tables").stdout.contains("LOCK TABLES"));
    }
}

#[test]
fn a_view_is_loaded_in_full_and_a_table_that_is_dropped_fails_alone() {
    for pair in either(&format!("{TWO_ROWS}; create view v as select id from t; create table u (id int primary key)")) {
        let flags = format!("{LOG} --table t --table v --table u");
        pair.sync(&flags).says("it is a view");
        pair.change("drop table u; insert into t values (3, 3, 'c')", &flags).exits(2).says("no table `u`");
        pair.assert_same(&["t: id, n"]);
        assert_eq!(pair.rows("select count(*) from v"), serde_json::json!([[3]]));
    }
}
