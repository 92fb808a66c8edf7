//! What a log or a cursor would not bring back by itself.

use serde_json::json;

use super::{LONG, Pair};

const LOG: &str = "--table t --extract log";
const TWO_ROWS: &str =
    "create table t (id int primary key, u int, v text); insert into t values (1, 1, 'a'), (2, 2, 'b')";

#[test]
fn the_log_is_not_played_over_a_repair() {
    for pair in
        Pair::either(&format!("create table t (id int primary key, body text); insert into t values (1, {LONG})"))
    {
        pair.sync(LOG);
        pair.source.sql("update t set id = 2; insert into t values (1, 'another')");
        pair.run("verify", "--table t --repair").exits(0);
        pair.after("update t set id = 3 where id = 2", LOG);
        pair.agree("id, md5(body)", "t");
    }
}

#[test]
fn a_row_that_has_been_removed_from_the_destination_gets_its_long_value_back() {
    let pair = Pair::new(&format!(
        "create table t (id int primary key, n int, body text); insert into t values (1, 0, {LONG})"
    ));
    pair.sync(LOG);
    pair.folder.execute("delete from t");
    pair.after("update t set n = 1", LOG).says("copied again");
    pair.agree("id, n, md5(body)", "t");
}

#[test]
fn a_wider_selection_reads_the_table_again() {
    let pair = Pair::new(TWO_ROWS);
    pair.sync(&format!("{LOG} --where 'id = 2' --exclude v"));
    pair.sync(LOG).says("copied again, because `where`");
    pair.agree("id, u, v", "t");
    assert_eq!(pair.read(LOG), 0);

    let pair = Pair::new(TWO_ROWS);
    pair.sync("--table t --cursor u --where 'id = 2'");
    pair.sync("--table t --cursor u").says("read in full");
    pair.agree("id, u, v", "t");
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
fn an_interval_as_the_key_keeps_its_table_out_of_the_log() {
    Pair::new("create table t (id interval primary key)").sync(LOG).says("loaded in full").says("interval");
}

#[test]
fn a_changed_where_deletes_no_row_unasked() {
    for flags in [LOG, "--table t"] {
        let pair = Pair::new(TWO_ROWS);
        pair.sync(flags);
        let narrow = format!("{flags} --where 'id = 2'");
        pair.run("sync", &narrow).exits(1).says("would delete 1 of").says("--allow-mass-delete");
        pair.sync(flags);
        pair.agree("id", "t");
        pair.sync(&format!("{narrow} --allow-mass-delete"));
        pair.after("insert into t values (3); delete from t where id = 2", &narrow);
        assert_eq!(pair.rows("select count(*) from t where not _sync_deleted"), json!([[0]]));
    }
}
