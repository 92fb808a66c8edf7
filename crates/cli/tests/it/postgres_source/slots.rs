//! The replication slot, `--follow`, and runs that are cut short.

use crate::sample::one_of;
use alluvion_testing::postgres::{Server, Setup, Version};
use serde_json::json;

use super::{Pair, wait_until};

const LOG: &str = "--table t --extract log";
const TABLE: &str = "create table t (id int primary key, n int); insert into t values (1, 0), (2, 0), (3, 0)";

#[test]
fn an_idle_slot_moves_on_and_status_shows_what_it_keeps() {
    let pair = Pair::new(TABLE);
    pair.sync(LOG);
    pair.source.sql("create table other as select repeat('x', 500) from generate_series(1, 10000)");
    let (end, log) =
        (pair.source.value("select pg_current_wal_flush_lsn()"), &pair.run("status", "--json").json()["logs"][0]);
    assert!(
        log["lag_bytes"].as_u64() > Some(4 << 20) && log["retained_bytes"].as_u64() >= log["lag_bytes"].as_u64(),
        "{log}"
    );
    pair.sync(LOG);
    let moved =
        format!("select confirmed_flush_lsn >= '{end}' from pg_replication_slots where database = current_database()");
    assert_eq!(pair.source.value(&moved), "t");
    pair.run("status", "").exits(0).says(&format!("slot {}, idle: lag", pair.slot()));
}

#[test]
fn a_new_slot_gets_a_warning_if_the_server_would_keep_any_amount_of_log_for_it() {
    let (server, warning) = (Server::with(&["max_slot_wal_keep_size = -1"]), "set max_slot_wal_keep_size");
    let unlimited = Pair::on(&server, TABLE);
    unlimited.sync(LOG).says(warning);
    for pair in [unlimited, Pair::new(TABLE)] {
        assert!(!pair.sync(LOG).stderr.contains(warning));
    }
}

#[test]
fn a_slot_that_is_lost_or_made_anew_stops_the_run_until_a_full_refresh() {
    let pair = Pair::new(TABLE);
    pair.sync(LOG);
    pair.after("delete from t where id = 3", LOG);
    let slot = pair.slot();
    pair.source.sql(&format!("select pg_drop_replication_slot('{slot}')"));
    pair.source.sql("delete from t where id = 2; update t set n = 1");
    pair.run("sync", LOG).exits(1).says("is gone").says("--full-refresh");
    pair.source.sql(&format!("select pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    pair.run("sync", LOG).exits(1).says("was recreated");
    pair.run("check", LOG).exits(1).says("was recreated");
    pair.sync(&format!("{LOG} --full-refresh"));
    pair.after("update t set n = 2", LOG);
    assert_eq!(
        pair.rows("select id, n, _sync_deleted from t order by id"),
        json!([[1, 2, false], [2, 0, true], [3, 0, true]])
    );
}

#[test]
fn another_server_is_refused() {
    let (first, server) = (Pair::new(TABLE), Server::start());
    first.sync(LOG);
    let second = Pair { folder: first.folder, ..Pair::on(&server, TABLE) };
    second.run("sync", LOG).exits(1).says("another source");
}

#[test]
fn a_second_sync_gives_no_advice_on_the_slot_of_the_first() {
    let first = Pair::new(TABLE);
    first.sync(LOG);
    let run = first.folder.ok(&format!("sync '{}' other.duckdb {LOG}", first.source.url()));
    assert!(!format!("{run:?}").contains("slot"), "{run:?}");
}

#[test]
fn the_log_goes_on_from_a_standby_that_has_taken_over() {
    let primary = Server::of(Setup { version: Version::V18, ..Setup::default() });
    let mut pair = Pair::on(&primary, &format!("{TABLE}; select pg_create_physical_replication_slot('standby')"));
    let standby = primary.standby(&["primary_slot_name=standby", "hot_standby_feedback=on"]);
    let replica = standby.copy_of(&pair.source);
    wait_until("the standby has the slot", || {
        pair.after("select pg_log_standby_snapshot()", LOG);
        standby.catch_up(&primary);
        let mut client = replica.client();
        let is_kept = "select from pg_replication_slots where synced and not temporary";
        client.batch("select pg_sync_replication_slots()").is_ok() && !client.query(is_kept, &[]).unwrap().is_empty()
    });
    standby.promote();
    pair.source = replica;
    pair.source.sql("delete from t where id = 1");
    assert_eq!(pair.read(LOG), 1);
    pair.agree("id, n", "t");
}

#[test]
fn reset_copies_a_table_again_and_reset_all_drops_what_was_made() {
    let pair = Pair::new(TABLE);
    pair.sync(LOG);
    pair.run("reset", "--table t").exits(0);
    assert_eq!(pair.read(LOG), 3);
    pair.sync("--table t").says("nothing reads");
    pair.folder.run("reset warehouse.duckdb --all").exits(2).says("kept by its source");
    pair.run("reset", "--all").exits(0).says("dropped the replication slot");
    let made = "select (select count(*) from pg_publication) + count(*) from pg_replication_slots where database = current_database()";
    assert_eq!((pair.source.value(made).as_str(), pair.read(LOG)), ("0", 3));
}

#[test]
fn a_follower_outlasts_a_restart_lets_readers_in_and_ends_on_a_signal() {
    let server = Server::start();
    for pair in one_of([Pair::on(&server, TABLE), Pair::on(&server, TABLE).into_postgres()]) {
        let follower = pair.follow(LOG);
        pair.wait_for("select count(*) from t", &json!([[3]]));
        pair.source.sql("update t set n = 1");
        pair.wait_for("select min(n) from t", &json!([[1]]));
        pair.run("sync", LOG).exits(1).says("another run is loading");
        assert_eq!(pair.run("jobs", "--json").json()["jobs"][1]["status"], "running");
        server.restart();
        pair.source.sql("alter table t add six int default 6");
        pair.wait_for("select min(six) from t", &json!([[6]]));
        pair.source.sql("update t set n = 2");
        pair.wait_for("select min(n) from t", &json!([[2]]));
        follower.terminate().exits(0).says("succeeded");
    }
}

#[test]
fn a_transaction_is_appended_once_wherever_a_follower_is_killed() {
    let (pair, flags) =
        (Pair::new("create table t (id serial primary key)").into_postgres(), format!("{LOG} --mode append"));
    pair.sync(&flags);
    for round in 0..6 {
        let follower = pair.follow(&flags);
        wait_until("the slot is read", || {
            pair.source.value("select bool_or(active) from pg_replication_slots where database = current_database()")
                == "t"
        });
        pair.source.sql("insert into t select from generate_series(1, 20000)");
        std::thread::sleep(std::time::Duration::from_millis(round * 130));
        drop(follower);
        assert_eq!(pair.rows("select count(*) % 20000 from t"), json!([[0]]));
    }
    pair.sync(&flags);
    assert_eq!(pair.rows("select count(*) as a, count(distinct id) as b from t"), json!([[120_000, 120_000]]));
}

#[test]
fn a_transaction_larger_than_memory_spills_while_keepalives_are_answered() {
    let server = Server::with(&["wal_sender_timeout = 3s"]);
    let pair = Pair::on(&server, "create table t (id int primary key, n int, pad text)").into_postgres();
    let flags = format!("{LOG} --memory 128MiB");
    pair.sync(&flags);
    pair.source.sql(
        "insert into t select n, 0, repeat(md5(n::text), 10) from generate_series(1, 60000) n; update t set n = 1",
    );
    // The destination is kept waiting for longer than the source's patience.
    let mut blocker = pair.target.as_ref().unwrap().client();
    blocker.batch("begin; lock t in exclusive mode").unwrap();
    std::thread::scope(|scope| {
        let run = scope.spawn(|| pair.run("sync", &flags));
        let is_waiting = "select count(*) from pg_locks where not granted and relation = 't'::regclass";
        wait_until("the load waits", || pair.target.as_ref().unwrap().value(is_waiting) != "0");
        blocker.batch("select pg_sleep(4); commit").unwrap();
        run.join().unwrap().exits(0);
    });
    assert_eq!(pair.rows("select count(*), min(n) from t"), json!([[60_000, 1]]));
    assert!(!server.log().contains("replication timeout"), "{}", server.log());
}
