//! Changes of a table that its log does not show.

use serde_json::json;

use super::Pair;

const LOG: &str = "--table t --extract log";
const COPIED: &str = "copied again";

#[test]
fn a_new_columns_default_reaches_old_rows_and_so_does_a_rewrite() {
    for pair in Pair::either("create table t (id int primary key, a text); insert into t values (1, 'one')") {
        pair.sync(LOG);
        let plain = pair.after("alter table t add plain int; create index on t (a)", LOG).says("added column plain");
        pair.source.sql("vacuum full t");
        assert!(!plain.stdout.contains(COPIED) && !pair.sync(LOG).stdout.contains(COPIED));
        pair.source.sql("insert into t values (2, 'two'); delete from t where id = 2");
        pair.after("alter table t add six int default 6; insert into t values (3, 'three')", LOG)
            .says("column six was added");
        pair.agree("id, a, six", "t");
        assert_eq!(pair.rows("select a from t where _sync_deleted"), json!([["two"]]));
        pair.after("alter table t rename a to b; update t set six = 7 where id = 1", LOG).says("renamed column a to b");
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
fn a_partition_that_has_come_and_gone_may_be_a_table_of_the_sync_now() {
    let pair = Pair::new("create table t (id int primary key) partition by range (id)");
    pair.sync("--extract log");
    let changes = "create table p partition of t for values from (0) to (10); insert into t values (1); alter table t detach partition p";
    pair.after(changes, "--extract log");
    ["t", "p"].into_iter().for_each(|table| pair.agree("id", table));
}

#[test]
fn append_goes_on_after_a_new_column_and_stops_when_it_has_missed_rows() {
    let (pair, flags) =
        (Pair::new("create table t (id int primary key); insert into t values (1)"), format!("{LOG} --mode append"));
    pair.sync(&flags);
    pair.after("alter table t add six int default 6; insert into t values (2)", &flags).says("earlier rows stay");
    assert!(!pair.sync(&flags).stdout.contains("warning"));
    assert_eq!(pair.rows("select id, six from t order by id"), json!([[1, null], [2, 6]]));

    pair.source.sql(&format!("alter publication {} drop table t; insert into t values (3)", pair.slot()));
    pair.run("sync", &flags).exits(1).says("out of the publication").says("has missed changes");
    pair.run("sync", &flags).exits(1).says("alluvion reset --table main.t");
    pair.run("reset", "--table main.t").exits(0);
    pair.sync(&flags);
    assert_eq!(pair.rows("select list(id order by id) from t"), json!([[[1, 1, 2, 2, 3]]]));
}

#[test]
fn what_is_undone_between_two_runs_is_found() {
    let pair = Pair::new(
        "create table t (id int primary key, a text) partition by range (id);
         create table p0 partition of t for values from (0) to (10); insert into t values (1, 'a'), (2, 'b')",
    );
    pair.sync(LOG);
    let partition = "create table p1 partition of t for values from (10) to (20); insert into t values (11, 'x')";
    for (change, reason) in [
        (
            "alter table t detach partition p0; update p0 set a = 'new' where id = 1;
             alter table t attach partition p0 for values from (0) to (10)"
                .to_owned(),
            "p0 was attached",
        ),
        (format!("{partition}; drop table p1"), "p1 was detached or dropped"),
        (
            format!(
                "alter publication {0} set (publish = 'insert'); delete from t where id = 2;
                 alter publication {0} set (publish = 'insert, update, delete, truncate')",
                pair.slot()
            ),
            "altered",
        ),
    ] {
        pair.after(&change, LOG).says(reason);
        pair.agree("id, a", "t");
    }
    pair.source.sql(partition);
    pair.after("truncate p1", LOG).says("truncated");
    pair.agree("id, a", "t");
    pair.source.sql("create unlogged table p2 partition of t for values from (20) to (30)");
    pair.after("insert into t values (21, 'x')", LOG).says("p2 is unlogged");
    pair.agree("id, a", "t");
}

#[test]
fn changes_under_another_replica_identity_are_not_lost() {
    let pair =
        Pair::new("create table t (id int primary key, u int not null unique); insert into t values (1, 1), (2, 2)");
    pair.sync(LOG);
    let changes = "alter table t replica identity using index t_u_key; update t set id = 7 where id = 1;
                   delete from t where id = 2; alter table t replica identity default";
    pair.after(changes, LOG).says("replica identity");
    pair.agree("id, u", "t");
}

#[test]
fn columns_that_come_back_or_change_inside_are_copied_again() {
    let pair = Pair::new(
        "create type mood as enum ('sad'); create domain feeling as mood; create type pair as (x int);
         create table t (id int primary key, c text, g int generated always as (id + 1) stored, f feeling[], p pair, v varchar(3));
         insert into t (id, c, f, p) values (1, 'old', '{sad}', row(1))",
    );
    pair.sync(LOG);
    assert!(!pair.after("alter table t alter v type text", LOG).stdout.contains(COPIED));
    pair.after("alter table t drop c", LOG).says("dropped column c");
    assert_eq!(pair.rows("select c from t"), json!([["old"]]));
    pair.run("verify", "--table t").exits(0);
    for (change, reason) in [
        ("alter table t add c text", "dropped and added again"),
        ("alter table t alter g drop expression", "no longer generated"),
        ("alter type mood rename value 'sad' to 'blue'", "type of column f"),
        ("alter type pair add attribute y int", "type of column p"),
    ] {
        pair.after(change, LOG).says(reason);
    }
    assert_eq!(pair.rows("select c, g, f[1], p from t"), json!([[null, 2, "blue", "(1,)"]]));
}

#[test]
fn json_may_become_jsonb() {
    let pair = Pair::new(r#"create table t (id int primary key, j json); insert into t values (1, '{"a":1}')"#);
    let pair = pair.into_postgres();
    pair.sync(LOG);
    pair.after("alter table t alter j type jsonb", LOG);
    assert_eq!(pair.rows("select pg_typeof(j)::text, j ->> 'a' from t"), json!([["jsonb", "1"]]));
}
