//! Changes of rows, through the log.

use serde_json::json;

use super::{LONG, Pair};

const LOG: &str = "--extract log";
const DOCS: &str = "create table t (id int primary key, n int not null, body text, more bytea)";

fn with_long_rows() -> String {
    format!("{DOCS}; insert into t values (1, 0, {LONG}, {LONG}::bytea), (2, 0, {LONG}, null), (4, 0, {LONG}, null)")
}

fn states(pair: &Pair) -> serde_json::Value {
    pair.rows("select id, n, _sync_deleted from t order by id")
}

#[test]
fn a_long_value_that_is_not_sent_survives() {
    let changes = [
        "update t set n = 1".to_owned(),
        format!(
            "insert into t values (5, 0, {LONG}, {LONG}::bytea); update t set n = 2 where id = 5; update t set id = 6 where id = 5"
        ),
        format!("update t set body = {LONG} where id = 1; update t set n = 3; update t set id = 9, n = 4 where id = 4"),
        "update t set id = 0 where id = 1; update t set id = 1 where id = 2; update t set id = 2 where id = 0"
            .to_owned(),
    ];
    let pairs = Pair::either(&with_long_rows()).into_iter().map(|pair| (pair, ""));
    let others =
        ["--deletes hard --system-columns sync", "--where 'n >= 0'"].map(|flags| (Pair::new(&with_long_rows()), flags));
    for (pair, flags) in pairs.chain(others) {
        let flags = format!("{LOG} {flags}");
        pair.sync(&flags);
        for change in &changes {
            assert!(!pair.after(change, &flags).stdout.contains("null"));
            pair.agree("id, n, md5(body), md5(more)", "t");
        }
    }
}

#[test]
fn a_long_value_survives_a_delete_a_move_under_ignore_and_an_append() {
    for (flags, rows) in [("", 4), ("--deletes ignore", 4), ("--mode append", 7)] {
        let (pair, flags) = (Pair::new(&with_long_rows()), format!("{LOG} {flags}"));
        pair.sync(&flags);
        pair.source.sql("update t set id = 7 where id = 4");
        pair.after("update t set n = 5 where id = 1", &flags);
        pair.after("delete from t where id = 1", &flags);
        let kept = "select count(*), count(body) filter (id = 7), count(body) filter (n = 5) from t";
        assert_eq!(pair.rows(kept), json!([[rows, 1, 1]]), "{flags}");
    }
}

#[test]
fn children_follow_a_key_change_and_outlast_an_unsent_document() {
    let doc = format!("jsonb_build_object('tags', array['a', 'b'], 'pad', {LONG})");
    let pair = Pair::new(&format!(
        "create table t (id int primary key, n int, doc jsonb); insert into t values (4, 0, {doc})"
    ));
    let flags = format!("{LOG} --column-nested doc=normalize");
    pair.sync(&flags);
    pair.after("update t set n = 1", &flags);
    pair.after("update t set id = 9", &flags);
    let tags = "select id, value, c._sync_deleted from t join t__doc__tags c on t__sync_id = t._sync_id order by 1, 2";
    assert_eq!(pair.rows(tags), json!([[4, "a", true], [4, "b", true], [9, "a", false], [9, "b", false]]));
}

#[test]
fn a_truncate_applies_in_order_and_follows_deletes() {
    let soft = json!([[0, 0, true], [1, 9, false], [2, 0, true], [3, 0, true]]);
    for (flags, expected) in [("soft", soft), ("hard", json!([[1, 9, false]]))] {
        for pair in
            Pair::either("create table t (id int primary key, n int, doc jsonb); insert into t values (0, 0, '[0]')")
        {
            let flags = format!("{LOG} --deletes {flags} --nested normalize");
            pair.sync(&flags);
            let changes = "insert into t select n, 0, '[1, 2]' from generate_series(1, 3) n; truncate t; insert into t values (1, 9, '[7]')";
            pair.after(changes, &flags);
            assert_eq!(states(&pair), expected);
            assert_eq!(pair.rows("select value from t__doc where not _sync_deleted"), json!([[7]]));
        }
    }
}

#[test]
fn a_row_that_stops_matching_is_deleted_and_one_that_starts_is_whole() {
    let (pair, flags) = (Pair::new(&with_long_rows()), "--extract log --where 'n = 1 or id = 1 and n = 0'");
    pair.sync(flags);
    pair.after("update t set n = 2 where id = 1; update t set n = 1 where id = 2; delete from t where id = 4", flags);
    assert_eq!(
        pair.rows("select id, length(body), _sync_deleted from t order by id"),
        json!([[1, 102_400, true], [2, 102_400, false]])
    );
}

#[test]
fn a_delete_has_the_time_of_its_commit() {
    let (pair, flags) = (
        Pair::new(&format!("{DOCS}; insert into t values (1, 0)")),
        "--extract log --system-columns sdc --deletes soft",
    );
    pair.sync(flags);
    pair.source.sql("delete from t");
    let after = pair.source.value("select now() at time zone 'UTC'");
    pair.sync(flags);
    assert_eq!(pair.rows(&format!("select n, _sdc_deleted_at <= '{after}' from t")), json!([[0, true]]));
}

#[test]
fn the_copy_meets_the_log_without_gap_or_overlap_while_the_source_is_written() {
    let pair = Pair::new("create table t (id serial primary key); create table late (id serial primary key)");
    let (mut writer, stop) = (pair.source.client(), std::sync::atomic::AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(std::sync::atomic::Ordering::Relaxed) {
                writer
                    .batch("insert into t default values; insert into late default values; select pg_sleep(0.002)")
                    .unwrap();
            }
        });
        let runs = ["--table t", "--table t --table late"]
            .map(|tables| pair.run("sync", &format!("{LOG} --mode append {tables}")));
        stop.store(true, std::sync::atomic::Ordering::Relaxed);
        runs.into_iter().for_each(|run| drop(run.exits(0)));
    });
    pair.sync("--extract log --mode append");
    pair.agree("id", "t");
    pair.agree("id", "late");
}

#[test]
fn a_table_that_has_been_left_out_is_copied_again() {
    let pair =
        Pair::new("create table a (id int primary key); create table b (id int primary key); insert into b values (1)");
    pair.sync(LOG);
    pair.after("update b set id = 2", "--extract log --table a")
        .says("main.b: the table is no longer read from the change log");
    assert_eq!(pair.source.value("select string_agg(tablename, ',') from pg_publication_tables"), "a");
    pair.sync(LOG);
    pair.agree("id", "b");
}

#[test]
fn a_key_in_another_spelling_stays_live() {
    for (ty, old, new) in [
        ("jsonb", "1.0", "1.00"),
        ("bpchar", "a", "a  "),
        ("numrange", "[1.0,2)", "[1.00,2)"),
        ("numeric", "1.0", "1.00"),
        ("float8", "0", "-0"),
    ] {
        for pair in
            Pair::either(&format!("create table t (id {ty} primary key, n int); insert into t values ('{old}', 0)"))
        {
            pair.sync(LOG);
            for changes in [
                format!("update t set id = '{new}', n = 1"),
                format!("update t set id = '{old}', n = 2; update t set id = '{new}', n = 3"),
                format!("update t set id = '{old}'; delete from t"),
            ] {
                let run = pair.after(&changes, LOG);
                // Two versions of one row in two spellings may cost a copy.
                assert!(changes.contains("n = 3") || !run.stdout.contains("warning"), "{ty}: {run:?}");
                pair.agree("n", "t");
            }
        }
    }
}

#[test]
fn a_dry_run_makes_no_slot_and_acknowledges_nothing() {
    let pair = Pair::new(&format!("{DOCS}; insert into t values (1, 0)"));
    assert_eq!(pair.read("--extract log --dry-run"), 1);
    assert_eq!(pair.source.value("select count(*) from pg_publication"), "0");
    pair.sync(LOG);
    pair.source.sql("insert into t values (2, 0), (3, 0)");
    assert_eq!([pair.read("--extract log --dry-run"), pair.read(LOG)], [2, 2]);
}

#[test]
fn an_appended_change_gets_a_long_value_that_later_changes_have_kept() {
    let (pair, flags) = (Pair::new(&with_long_rows()), format!("{LOG} --mode append"));
    pair.sync(&flags);
    pair.source.sql("update t set n = 1");
    pair.source.sql("update t set n = 2");
    let run = pair.after("begin; savepoint s; update t set n = 3 where id = 1; commit", &flags);
    assert!(!run.stdout.contains("REPLICA"), "{run:?}");
    assert_eq!(pair.rows("select count(*), count(body), count(distinct (id, body)) from t"), json!([[10, 10, 3]]));
}

#[test]
fn an_appended_table_stops_rather_than_take_a_later_long_value() {
    let first = "update t set n = 1 where id = 1";
    let second = format!("update t set n = 2, body = 'b' || {LONG} where id = 1");
    let both = format!("{first}; {second}");
    for changes in [vec![first, &second], vec![&both], vec![first, "delete from t where id = 1"]] {
        let (pair, flags) = (Pair::new(&with_long_rows()), format!("{LOG} --mode append"));
        pair.sync(&flags);
        changes.into_iter().for_each(|change| pair.source.sql(change));
        pair.run("sync", &flags).exits(1).says("REPLICA IDENTITY FULL").says("alluvion reset --table main.t");
        assert_eq!(pair.rows("select count(*) from t"), json!([[3]]));

        pair.source.sql("alter table t replica identity full");
        pair.run("reset", "--table main.t").exits(0);
        pair.sync(&flags);
        pair.after("update t set n = 8 where id = 2; update t set n = 9, body = 'new' where id = 2", &flags);
        assert_eq!(pair.rows("select n, length(body) from t where n > 7 order by n"), json!([[8, 102_400], [9, 3]]));
    }
}

#[test]
fn a_followed_list_of_changes_keeps_its_long_values_while_a_row_is_written_again_and_again() {
    let (pair, flags) = (Pair::new(&with_long_rows()).into_postgres(), format!("{LOG} --mode append"));
    pair.sync(&flags);
    let follower = pair.follow(&flags);
    (1..=100).for_each(|n| pair.source.sql(&format!("update t set n = {n} where id = 2; select pg_sleep(0.01)")));
    pair.wait_for("select count(body) as n, count(distinct body) from t where id = 2", &json!([[101, 1]]));
    follower.terminate().exits(0);
}
