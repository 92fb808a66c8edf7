//! A history, and an ordered list of changes, from Postgres's log and cursors.

use std::process::{Command, Stdio};
use std::time::Duration;

use alluvion_core::{Extract, Mode, Status, Stop, Table, TableOptions};
use alluvion_testing::postgres::Server;
use serde_json::json;

use super::{LONG, Pair};
use crate::history::faults;
use crate::pair::stop_at_second;
use crate::support::open_source;

const HISTORY: &str = "--extract log --mode history";
const TWO_ROWS: &str = "create table t (id int primary key, n int); insert into t values (1, 0), (2, 0)";
const VERSIONS: &str = "select id, _sync_version, n, _sync_deleted from t order by 1, 2";

#[test]
fn balances_agree_as_of_every_commit_time_under_pgbench_and_kills() {
    let pair = Pair::new("select").into_postgres();
    let pgbench = |arguments: &[&str]| {
        let mut command = Command::new(Server::shared().bin("pgbench"));
        command.args(arguments).arg(pair.source.url()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    assert!(pgbench(&["-i"]).wait().unwrap().success());
    let tables = [("accounts", "a"), ("tellers", "t"), ("branches", "b")];
    let flags = format!("{HISTORY} {}", tables.map(|(table, _)| format!("--table pgbench_{table}")).join(" "));
    pair.sync(&flags);

    let (mut writer, mut random) = (pgbench(&["-n", "-c", "3", "-t", "500", "-R", "200"]), fastrand::Rng::with_seed(1));
    while writer.try_wait().unwrap().is_none() {
        let follower = pair.follow(&flags);
        std::thread::sleep(Duration::from_millis(random.u64(200..2500)));
        drop(follower);
    }
    pair.sync(&flags);

    let sums = tables.map(|(table, letter)| {
        format!(
            "(select coalesce(sum({letter}balance), 0) from {table} where _sync_valid_from <= at and (_sync_valid_to > at or _sync_valid_to is null))"
        )
    });
    let written = tables.map(|(table, letter)| {
        format!("{table} as materialized (select * from pgbench_{table} where {letter}balance <> 0)")
    });
    let sql = format!(
        "with {} select count(*), count(*) filter (where a = t and t = b) as agreeing from (select {} as a, {} as t, {} as b
         from (select _sync_valid_from as at from pgbench_branches where _sync_version > 1) as times) as sums",
        written.join(", "),
        sums[0],
        sums[1],
        sums[2]
    );
    let commits: u64 = pair.source.value("select count(*) from pgbench_history where delta <> 0").parse().unwrap();
    assert!(commits > 1400, "{commits}");
    assert_eq!(pair.rows(&sql), json!([[commits, commits]]));
    pair.run("verify", &flags).exits(0);
}

#[test]
fn each_version_has_the_long_value_of_its_time_also_under_a_new_key() {
    let setup = format!("create table t (id int primary key, n int, body text); insert into t values (1, 0, {LONG})");
    for pair in [Pair::new(&setup), Pair::new(&setup).into_postgres()] {
        pair.sync(HISTORY);
        let (mut expected, now) = (Vec::new(), "select concat_ws(' ', id, n, md5(body)) from t");
        expected.push([pair.source.value(now)]);
        for batch in [["n = 1", "n = 2", &format!("body = {LONG}"), "n = 3"], ["n = 4", "id = 2", "n = 5", "id = 3"]] {
            for change in batch {
                pair.source.sql(&format!("update t set {change}"));
                expected.push([pair.source.value(now)]);
            }
            pair.sync(HISTORY);
        }
        assert_eq!(pair.rows(&format!("{now} order by _sync_valid_from")), json!(expected));
        assert_eq!(pair.rows("select id, n from t where _sync_deleted order by 1"), json!([[1, 4], [2, 5]]));
    }
}

#[test]
fn a_history_stops_rather_than_give_a_version_a_later_long_value() {
    let setup = format!("create table t (id int primary key, n int, body text); insert into t values (1, 0, {LONG})");
    let (pair, flags) = (Pair::new(&setup), format!("{HISTORY} --on-error reject"));
    let now = "select concat_ws(' ', n, md5(body)) from t";
    let stored = || pair.rows(&format!("{now} order by _sync_version"));
    let set = |change: &str| {
        pair.source.sql(&format!("update t set {change}"));
        [pair.source.value(now)]
    };
    pair.sync(&flags);
    let mut expected = vec![[pair.source.value(now)], set("n = 1")];
    pair.sync(&flags);
    assert_eq!(stored(), json!(expected));

    set("n = 2");
    let last = set(&format!("body = {LONG}"));
    pair.run("sync", &flags).exits(1).says("REPLICA IDENTITY FULL");
    assert_eq!(stored(), json!(expected));

    // Beside another table it fails alone.
    let other = Pair::new(&format!("{setup}; create table u (id int primary key)"));
    other.sync(&flags);
    other.source.sql("update t set n = 1");
    other.source.sql(&format!("update t set body = {LONG}; insert into u values (1)"));
    other.run("sync", &flags).exits(1).says("REPLICA IDENTITY FULL");
    assert_eq!(other.rows("select (select count(*) from t) as t, (select count(*) from u) as u"), json!([[1, 1]]));

    pair.source.sql("alter table t replica identity full");
    pair.sync(&format!("{flags} --full-refresh")).says("may be missing");
    expected.extend([last, set("n = 3"), set(&format!("body = {LONG}"))]);
    pair.sync(&flags);
    assert_eq!(stored(), json!(expected));
}

#[test]
fn a_truncate_closes_all_but_what_its_transaction_puts_back() {
    for pair in Pair::either(TWO_ROWS) {
        pair.sync(HISTORY);
        pair.source.sql("insert into t values (3, 0)");
        pair.source.sql(
            "begin; insert into t values (4, 0); update t set n = 9; truncate t; insert into t values (1, 0); commit",
        );
        pair.source.sql("insert into t values (2, 0)");
        pair.source.sql("truncate t");
        pair.after("insert into t values (1, 1)", HISTORY);
        let expected = json!([[1, 1, 0, true], [1, 2, 1, false], [2, 1, 0, true], [2, 2, 0, true], [3, 1, 0, true]]);
        assert_eq!((pair.rows(VERSIONS), pair.rows(&faults("t", "id"))), (expected, json!([])));
        assert_eq!(pair.rows("select count(distinct _sync_valid_to) from t"), json!([[2]]));
    }
}

#[test]
fn versions_around_a_dropped_or_retyped_column_are_kept() {
    for pair in Pair::either("create table t (id int primary key, n int, gone int); insert into t values (1, 0, 0)") {
        pair.sync(HISTORY);
        for batch in [
            ["update t set gone = 1", "alter table t drop gone", "update t set n = 1", "update t set n = 2"],
            [
                "update t set n = 3",
                "alter table t alter n type numeric(9, 2)",
                "update t set n = 4.5",
                "update t set n = 6",
            ],
        ] {
            batch.into_iter().for_each(|statement| pair.source.sql(statement));
            pair.sync(HISTORY);
        }
        let expected = json!([[0, 0], [0, 1], [2, null], [4, null], [6, null], [9, null], [12, null]]);
        assert_eq!(pair.rows("select cast(n * 2 as int) as twice, gone from t order by _sync_version"), expected);
    }
}

#[test]
fn a_swap_keeps_the_versions_before_it_and_a_copy_that_misses_some_says_so() {
    let pair = Pair::new(TWO_ROWS);
    pair.sync(HISTORY);
    (1..=2).for_each(|n| pair.source.sql(&format!("update t set n = {n} where id = 1")));
    pair.after(
        "create table u (like t including all); insert into u table t; drop table t; alter table u rename to t",
        HISTORY,
    );
    assert_eq!(pair.rows(VERSIONS), json!([[1, 1, 0, false], [1, 2, 1, false], [1, 3, 2, false], [2, 1, 0, false]]));
    let swap = "create table u (like t including all); insert into u table t; alter table t rename to old; alter table u rename to t";
    pair.source.sql(swap);
    pair.after("update old set n = 99; truncate old", HISTORY).says("may be missing");
    assert_eq!(pair.rows("select count(*), count(_sync_valid_to) as closed from t"), json!([[4, 2]]));
    pair.sync(&format!("{HISTORY} --where 'n < 9'")).says("may be missing");
}

#[test]
fn refreshes_with_a_new_mask_keep_the_pending_versions_of_tables_side_by_side() {
    let tables = ["t", "u", "v"];
    let each = |sql: &str| tables.map(|table| sql.replace("TABLE", table)).concat();
    let pair = Pair::new(&each(
        "create table TABLE (id int primary key, n int, s text); insert into TABLE values (1, 0, 'a'), (2, 0, 'a');",
    ));
    let pair = pair.into_postgres();
    pair.sync(HISTORY);
    (1..=2).for_each(|n| pair.source.sql(&each(&format!("update TABLE set n = {n} where id = 1;"))));
    assert!(!pair.sync(&format!("{HISTORY} --mask s=hidden --full-refresh")).stdout.contains("missing"));
    for table in tables {
        let expected = json!([[1, 0, null], [1, 1, "hidden"], [1, 2, "hidden"], [2, 0, "hidden"]]);
        assert_eq!(pair.rows(&format!("select id, n, s from {table} order by id, _sync_version")), expected);
    }
}

#[test]
fn a_history_that_fails_alone_keeps_its_log_and_a_refresh_that_fails_loses_no_version() {
    let pair = Pair::new(
        "create table t (id int primary key, n int); insert into t select id, 0 from generate_series(1, 1000) id",
    );
    let (pair, values) =
        (pair.into_postgres(), "select string_agg(n::text, '' order by _sync_version) from t where id = 1");
    let (target, set) =
        (pair.target.as_ref().unwrap(), |n| pair.source.sql(&format!("update t set n = {n} where id = 1")));
    pair.sync(HISTORY);
    target.sql("create unique index mine on t (id)");
    [1, 2].into_iter().for_each(set);
    pair.run("sync", HISTORY).exits(1).says("mine");
    target.sql("drop index mine");
    set(3);
    pair.sync(HISTORY);
    assert_eq!(target.value(values), "0123");

    // The versions before the copy commit, and then the guard refuses that.
    target.sql("insert into t select id, 0, false, now(), now(), '', 1, now() from generate_series(2000, 4000) id");
    [4, 5].into_iter().for_each(set);
    pair.run("sync", &format!("{HISTORY} --full-refresh")).exits(1).says("would delete");
    assert_eq!(target.value(values), "012345");
    [6, 7].into_iter().for_each(set);
    assert!(!pair.sync(&format!("{HISTORY} --allow-mass-delete")).stdout.contains("missing"));
    assert_eq!(target.value(values), "01234567");
    assert_eq!(target.value("select count(*) from t where _sync_valid_to is null"), "1000");
}

#[test]
fn a_refresh_goes_on_without_a_slot_that_is_lost() {
    let pair = Pair::new(TWO_ROWS);
    pair.sync(HISTORY);
    pair.source.sql(&format!("select pg_drop_replication_slot('{}')", pair.slot()));
    pair.after("update t set n = 1 where id = 1", &format!("{HISTORY} --full-refresh")).says("may be missing");
    assert_eq!(pair.rows(VERSIONS), json!([[1, 1, 0, false], [1, 2, 1, false], [2, 1, 0, false]]));
}

#[test]
fn a_repair_first_reads_the_versions_that_the_log_holds() {
    let pair = Pair::new(&format!("{TWO_ROWS}; create table u (id int primary key)"));
    pair.sync(HISTORY);
    (1..=2).for_each(|n| pair.source.sql(&format!("update t set n = {n} where id = 1")));
    pair.folder.execute("update t set n = 9 where id = 2");
    pair.run("verify", "--table t --repair").exits(0);
    assert_eq!(pair.read(HISTORY), 0);
    let expected = json!([[1, 1, 0, false], [1, 2, 1, false], [1, 3, 2, false], [2, 1, 9, false], [2, 2, 0, false]]);
    assert_eq!(pair.rows(VERSIONS), expected);
}

#[test]
fn a_first_copy_that_was_cut_off_gives_no_version_out_of_order() {
    let pair = Pair::new(
        "create table t as select n as id, 0 as n, repeat('x', 999) from generate_series(1, 9000) n; alter table t add primary key (id)",
    );
    let run = |at_step: fn(u32, &Stop)| {
        let options =
            TableOptions { extract: Some(Extract::Log), mode: Some(Mode::History), ..TableOptions::default() };
        let stop = Stop::default();
        let (source, table) = open_source(&pair.source.url(), "t", &stop);
        pair.in_steps(source.as_ref(), Table::resolve(table, options).unwrap(), &stop, at_step).status
    };
    assert_eq!(run(stop_at_second), Status::Interrupted);
    (1..=2).for_each(|n| pair.source.sql(&format!("update t set n = {n} where id = 9000")));
    assert_eq!(run(|_, _| {}), Status::Succeeded);
    assert_eq!(pair.rows("select count(*), max(_sync_version), sum(n) from t"), json!([[9000, 1, 2]]));
}

#[test]
fn a_cursor_dates_its_versions_and_a_look_back_adds_none() {
    let setup = "create table t (id int primary key, n int, at timestamptz); insert into t values (1, 0, '2024-01-01Z'), (2, 0, '2024-01-02Z')";
    for pair in Pair::either(setup) {
        let flags = "--mode history --cursor at --lookback 365d --reconcile";
        pair.sync(flags);
        pair.after("update t set n = 1, at = '2024-02-01Z' where id = 1", flags);
        pair.after("update t set n = n; delete from t where id = 2", flags);
        assert_eq!(pair.rows(VERSIONS), json!([[1, 1, 0, false], [1, 2, 1, false], [2, 1, 0, true]]));
        assert_eq!(pair.rows("select count(*) from t where _sync_valid_from = \"at\""), json!([[3]]));
    }
}

#[test]
fn a_log_s_files_are_ordered_across_tables_keys_and_new_copies() {
    let pair = Pair::new(&format!("{TWO_ROWS}; create table u (id int primary key)"));
    let sync = || pair.folder.ok(&format!("sync '{}' 'file://lake?format=parquet' --extract log", pair.source.url()));
    sync();
    pair.source.sql("insert into u values (1); update t set id = 3 where id = 2; insert into u values (2)");
    sync();
    pair.source.sql("truncate t; insert into t values (5, 0)");
    sync();
    let of = |table| format!("select '{table}' as name, id, _sync_op, _sync_seq from 'lake/{table}/*.parquet'");
    let all = format!("({} union all {})", of("t"), of("u"));
    pair.folder.execute("select 1");
    let changes = json!([
        ["t", 1, "copy"],
        ["t", 2, "copy"],
        ["u", 1, "insert"],
        ["t", 2, "delete"],
        ["t", 3, "insert"],
        ["u", 2, "insert"],
    ]);
    assert_eq!(pair.rows(&format!("select name, id, _sync_op from {all} order by _sync_seq limit 6")), changes);
    let last =
        format!("select id, arg_max(_sync_op, _sync_seq) as op from {all} where name = 't' group by id order by id");
    assert_eq!(pair.rows(&last), json!([[1, "delete"], [2, "delete"], [3, "delete"], [5, "copy"]]));
    assert_eq!(
        pair.rows(&format!("select count(*) - count(distinct _sync_seq) from {all} where name = 't'")),
        json!([[0]])
    );
}
