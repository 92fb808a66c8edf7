//! Incremental extracts. Most append, which shows a row that is read twice as well as one that is missed.

use serde_json::json;

use super::Pair;

const APPEND: &str = "--table t --cursor at --mode append";

fn ids(pair: &Pair) -> serde_json::Value {
    pair.rows("select list(id order by id) from t")[0][0].clone()
}

#[test]
fn a_transaction_that_commits_late_is_not_missed() {
    for (column, early, late) in
        [("timestamptz", "'2025-01-01 12:00:01'", "'2025-01-01 12:00:02'"), ("bigint", "2", "3")]
    {
        // Others' slots would wait for the open transaction.
        let server = alluvion_testing::postgres::Server::start();
        let pair = Pair::on(&server, &format!("create table t (id int primary key, at {column})"));
        pair.sync(APPEND);
        let (mut open, mut not_yet_writing) = (pair.source.client(), pair.source.client());
        open.batch(&format!("begin; savepoint s; insert into t values (1, {early}); release s")).unwrap();
        not_yet_writing.batch("begin; select now()").unwrap();
        pair.after(&format!("insert into t values (2, {late})"), APPEND);
        assert_eq!((ids(&pair), pair.read(APPEND)), (json!([2]), 0));
        open.batch("commit").unwrap();
        assert_eq!((pair.read(APPEND), pair.read(APPEND)), (1, 0));
        not_yet_writing.batch(&format!("insert into t values (3, {early}); commit")).unwrap();
        assert_eq!((pair.read(APPEND), pair.read(APPEND), ids(&pair)), (1, 0, json!([1, 2, 3])));
    }
}

#[test]
fn ties_at_the_bookmark_are_read_once_and_the_state_stays_small() {
    let pair = Pair::new(
        "create table t (id int primary key, at date, v int); insert into t select generate_series(1, 5000), '2025-01-01', 0",
    );
    let merge = "--table t --cursor at";
    pair.sync(merge);
    pair.source.sql("insert into t values (0, '2025-01-01', 0); update t set v = 1 where id = 1");
    assert_eq!((pair.read(merge), pair.read(merge)), (2, 0));
    pair.agree("id, v", "t");
    assert_eq!(pair.rows("select length(feeds) < 2000 from _alluvion.heads"), json!([[true]]));
}

#[test]
fn a_bookmark_keeps_its_precision_and_compares_instants() {
    let pair =
        Pair::new("create table t (id int, at timestamptz); insert into t values (1, '2025-01-01 09:00:00.654321+05')");
    pair.sync(APPEND);
    pair.after(
        "insert into t values (2, '2025-01-01 04:00:00.654322Z'), (3, '2025-01-01 06:00Z'), (4, '2999-01-01')",
        APPEND,
    );
    pair.after("insert into t values (5, '2025-06-01')", APPEND);
    assert_eq!((pair.read(APPEND), ids(&pair)), (0, json!([1, 2, 3, 4, 5])));
}

#[test]
fn a_null_cursor_loses_nothing() {
    for cursor in ["at", "at,created"] {
        let pair =
            Pair::new("create table t (id int primary key, at int, created int); insert into t values (1, 5, 1)");
        let flags = format!("--table t --mode append --cursor {cursor}");
        pair.sync(&flags);
        pair.after("insert into t values (2, null, 6), (3, null, null)", &flags);
        assert_eq!((pair.read(&flags), ids(&pair)), (0, json!([1, 2, 3])));
    }
}

#[test]
fn a_lookback_finds_backdated_rows_and_repeats_none() {
    let pair = Pair::new(
        "create table t (id int, at timestamp); insert into t values (1, '2025-01-01 11:00'), (2, '2025-01-01 12:00')",
    );
    let flags = format!("{APPEND} --lookback 10m");
    pair.sync(&flags);
    pair.after("insert into t values (3, '2025-01-01 10:50'), (4, '2025-01-01 10:49')", &flags);
    assert_eq!(ids(&pair), json!([1, 2, 3]));
    pair.run("sync", &format!("{APPEND} --lookback 10")).exits(2).says("does not suit");
    pair.run("sync", "--table t --cursor nope").exits(2).says("use one of: id, at");
}

#[test]
fn a_view_is_merged_from_its_bookmark_on() {
    let pair = Pair::new(
        "create table base (id int, at int); create view t as select * from base; insert into base values (1, 1), (2, 2)",
    );
    pair.run("sync", APPEND).exits(2).says("--key");
    pair.sync("--table t --cursor at --key id");
    pair.source.sql("insert into base values (3, 2), (4, null)");
    assert_eq!((pair.read("--table t --cursor at --key id"), ids(&pair)), (3, json!([1, 2, 3, 4])));
}

#[test]
fn reconcile_finds_deletes_and_touches_nothing_else() {
    let setup = "create table t (id int primary key, at int, doc jsonb); insert into t select n, n, '[1]' from generate_series(1, 3) n";
    for pair in Pair::either(setup) {
        let flags = "--table t --cursor at --reconcile --nested normalize";
        pair.sync(flags);
        pair.after("delete from t where id = 2; update t set at = 4, doc = '[]' where id = 3", flags);
        let rows = "select id, t._sync_deleted as a, d._sync_deleted as b, t._sync_job_id = (select min(job_id) from _alluvion.jobs) as c \
                    from t join t__doc d on t__sync_id = t._sync_id order by id";
        assert_eq!(pair.rows(rows), json!([[1, false, false, true], [2, true, true, false], [3, false, true, false]]));
    }
}

#[test]
fn a_row_that_stops_matching_where_is_deleted_until_it_matches_again() {
    let pair = Pair::new(
        "create table t (id int primary key, state text, n serial); insert into t values (1, 'open'), (2, 'open'), (3, 'shut')",
    );
    let flags = "--table t --cursor n --where \"state = 'open'\"";
    pair.sync("--table t --cursor n --where \"state <> 'shut'\"");
    pair.sync(flags);
    for (state, is_deleted, more) in [("shut", true, ""), ("open", false, ""), ("shut", true, "--reconcile")] {
        pair.source.sql(&format!("update t set state = '{state}', n = default where id = 1"));
        pair.sync(&format!("{flags} {more}"));
        let expected = json!([[1, "open", is_deleted], [2, "open", false]]);
        assert_eq!(pair.rows("select id, state, _sync_deleted from t order by id"), expected);
    }
}
