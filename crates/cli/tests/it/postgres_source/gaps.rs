//! What a log or a cursor would not bring back by itself.

use serde_json::json;

use super::{LONG, Pair};

const LOG: &str = "--table t --extract log";
const TWO_ROWS: &str =
    "create table t (id int primary key, u int, v text); insert into t values (1, 1, 'a'), (2, 2, 'b')";

#[test]
fn the_log_is_not_played_over_a_repair() {
    for pair in Pair::both(&format!("create table t (id int primary key, body text); insert into t values (1, {LONG})"))
    {
        pair.sync(LOG);
        pair.source.sql("update t set id = 2; insert into t values (1, 'another')");
        pair.run("verify", "--table t --repair").exits(0);
        pair.after("update t set id = 3 where id = 2", LOG);
        pair.agree("id, md5(body)", "t");
    }
}

#[test]
fn a_wider_selection_copies_a_logs_table_again_and_warns_under_a_cursor() {
    let pair = Pair::new(TWO_ROWS);
    pair.sync(&format!("{LOG} --where 'id = 2' --exclude v"));
    pair.sync(LOG).says("copied again, because `where`");
    pair.agree("id, u, v", "t");
    assert_eq!(pair.read(LOG), 0);

    let pair = Pair::new(TWO_ROWS);
    pair.sync("--table t --cursor u --where 'id = 2'");
    pair.sync("--table t --cursor u").says("--full-refresh");
}

#[test]
fn a_column_that_is_dropped_in_the_destination_is_filled_again() {
    let pair = Pair::new(TWO_ROWS).into_postgres();
    pair.sync(LOG);
    pair.target.as_ref().unwrap().sql("alter table t drop v");
    pair.sync(LOG).says("dropped in the destination");
    pair.agree("id, u, v", "t");
}

#[test]
fn a_deleted_row_keeps_the_fields_of_its_long_json() {
    let setup = format!(
        "create table t (id int primary key, n int, j jsonb); insert into t values (1, 0, jsonb_build_object('big', {LONG}))"
    );
    let (pair, flags) = (Pair::new(&setup), format!("{LOG} --nested normalize"));
    pair.sync(&flags);
    pair.after("update t set n = 1; delete from t", &flags);
    assert_eq!(pair.rows("select length(j__big), _sync_deleted from t"), json!([[102_400, true]]));
}

#[test]
fn a_cursor_finds_the_rows_of_a_partition_that_was_filled_before_it_was_attached() {
    let pair = Pair::new(
        "create table t (id int primary key, u int) partition by range (id);
         create table p0 partition of t for values from (0) to (10); insert into t values (1, 1);
         create table p1 (like t); insert into p1 values (11, 100)",
    );
    pair.sync("--table t --cursor u");
    pair.after("alter table t attach partition p1 for values from (10) to (20)", "--table t --cursor u");
    pair.agree("id, u", "t");
}

#[test]
fn an_interval_is_refused_as_the_key_of_a_log() {
    Pair::new("create table t (id interval primary key)").run("sync", LOG).exits(2).says("interval");
}
