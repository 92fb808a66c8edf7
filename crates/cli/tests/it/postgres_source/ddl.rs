//! Changes of a table that its log does not show.

use serde_json::json;

use super::Pair;

const LOG: &str = "--table t --extract log";
const COPIED: &str = "copied again";

#[test]
fn a_new_columns_default_reaches_old_rows_and_a_rename_is_reported() {
    for pair in Pair::both("create table t (id int primary key, a text); insert into t values (1, 'one')") {
        pair.sync(LOG);
        let plain = pair.after("alter table t add plain int; create index on t (a)", LOG).says("added column plain");
        pair.source.sql("vacuum full t");
        assert!(!plain.stdout.contains(COPIED) && !pair.sync(LOG).stdout.contains(COPIED));
        pair.source.sql("insert into t values (2, 'two'); delete from t where id = 2");
        pair.after("alter table t add six int default 6; insert into t values (3, 'three')", LOG)
            .says("column six was added");
        pair.agree("id, a, six", "t");
        assert_eq!(pair.rows("select a from t where _sync_deleted"), json!([["two"]]));
        pair.after("alter table t rename a to b; update t set six = 7 where id = 1", LOG)
            .says("column a was renamed to b");
        pair.after("alter table t alter six type int using six * 2", LOG).says("column six was altered");
        pair.agree("id, b, six", "t");
        assert_eq!(pair.read(LOG), 0);
    }
}

#[test]
fn a_table_that_is_swapped_in_or_unpublished_is_copied_again() {
    let pair = Pair::new("create table t (id int primary key); insert into t values (1), (2)");
    pair.sync(LOG);
    let swap = "create table shadow (id int primary key); insert into shadow values (2), (3); drop table t; alter table shadow rename to t";
    pair.after(swap, LOG).says("another table has taken its name");
    pair.after("insert into t values (4)", LOG);
    pair.agree("id", "t");
    pair.source.sql(&format!("alter publication {} drop table t", pair.slot()));
    pair.after("insert into t values (5)", LOG).says("out of the publication");
    pair.agree("id", "t");
}

#[test]
fn partitions_change_their_table() {
    let pair = Pair::new(
        "create table t (id int primary key) partition by range (id);
         create table p0 partition of t for values from (0) to (10); insert into t values (1), (2), (3)",
    );
    pair.sync(LOG);
    pair.source.sql("create table p1 partition of t for values from (10) to (20)");
    assert!(!pair.after("insert into t values (11); update t set id = 12 where id = 2", LOG).stdout.contains(COPIED));
    pair.agree("id", "t");
    for (change, reason) in [
        (
            "create table p2 (like t); insert into p2 values (21); alter table t attach partition p2 for values from (20) to (30)",
            "p2 was attached",
        ),
        ("alter table t detach partition p1", "p1 was detached"),
        ("truncate p2", "p2 was truncated"),
    ] {
        pair.after(change, LOG).says(reason);
        pair.agree("id", "t");
    }
}

#[test]
fn a_generated_column_is_left_out_of_the_copy_too() {
    let pair = Pair::new(
        "create table t (id int primary key, n int, twice int generated always as (2 * n) stored); insert into t values (1, 1)",
    );
    pair.sync(LOG).says("left out `twice`");
    pair.after("update t set n = 2", LOG);
    assert_eq!(pair.rows("select columns('^[a-z]') from t"), json!([[1, 2]]));
    pair.run("verify", "--table t").exits(0);
    pair.sync("--table t --schema whole");
    assert_eq!(pair.rows("select twice from whole.t"), json!([[4]]));
}

#[test]
fn under_append_an_unseen_change_is_only_a_warning() {
    let (pair, flags) =
        (Pair::new("create table t (id int primary key); insert into t values (1)"), format!("{LOG} --mode append"));
    pair.sync(&flags);
    pair.after("alter table t add six int default 6; insert into t values (2)", &flags).says("may be missing");
    assert!(!pair.sync(&flags).stdout.contains("warning"));
    assert_eq!(pair.rows("select id, six from t order by id"), json!([[1, null], [2, 6]]));
}
