//! Tables without a key, from the log.

use serde_json::json;

use super::{LONG, Pair};

const LOG: &str = "--extract log";
const TWENTY_ROWS: &str = "create table t (n int, s text, j json, x float8); alter table t replica identity full;
                           insert into t select i % 4, nullif(i % 2, 0), '{\"a\": 1}', 'NaN' from generate_series(1, 20) i";

fn some_rows(n: u32, count: u32) -> String {
    format!("ctid in (select ctid from t where n = {n} limit {count})")
}

#[test]
fn each_change_meets_one_of_the_equal_rows() {
    for deletes in ["soft", "hard"] {
        for pair in Pair::either(TWENTY_ROWS) {
            let flags = format!("{LOG} --deletes {deletes}");
            pair.sync(&flags);
            let (first, second, third) = (some_rows(0, 3), some_rows(1, 2), some_rows(2, 2));
            pair.after(
                &format!("delete from t where {first}; delete from t where {second}; update t set n = 3 where {third}"),
                &flags,
            );
            pair.agree("n, s", "t");
            let flagged = if deletes == "soft" { 5 } else { 0 };
            assert_eq!(pair.rows("select count(*) from t"), json!([[15 + flagged]]));
            let again = format!("insert into t (n) values (7), (7), (7); update t set n = 8 where {}", some_rows(7, 2));
            pair.after(&format!("{again}; delete from t where {}", some_rows(8, 1)), &flags);
            pair.agree("n, s", "t");
            pair.after("insert into t (n) values (1); truncate t; insert into t (n) values (2), (2)", &flags);
            pair.agree("n, s", "t");
            pair.run("verify", "").exits(0);
        }
    }
}

#[test]
fn a_long_value_stays_through_an_update() {
    let pair = Pair::new(&format!("{TWENTY_ROWS}; insert into t values (9, {LONG})"));
    pair.sync(LOG);
    pair.after("update t set n = 10 where n = 9", LOG);
    pair.agree("n, md5(s)", "t");
}

#[test]
fn verify_counts_equal_rows_and_repairs_them() {
    let pair = Pair::new(TWENTY_ROWS).into_postgres();
    pair.sync(LOG);
    pair.target.as_ref().unwrap().sql(&format!(
        "delete from t where {}; update t set n = 5 where {}",
        some_rows(0, 1),
        some_rows(1, 1)
    ));
    pair.source.sql(&format!("delete from t where {}", some_rows(2, 1)));
    pair.run("verify", "").exits(3);
    pair.run("verify", "--repair").exits(0);
    pair.after("insert into t (n) values (1)", LOG);
    pair.agree("n, s", "t");
}

#[test]
fn a_new_primary_key_drops_no_flagged_row() {
    let pair = Pair::new("create table t (n int); alter table t replica identity full; insert into t values (1), (2)");
    pair.sync(LOG);
    pair.after("delete from t where n = 2", LOG);
    pair.source.sql("alter table t add primary key (n)");
    pair.run("sync", LOG).exits(2).says("--full-refresh");
    assert_eq!(pair.rows("select count(*) from t"), json!([[2]]));
}

#[test]
fn append_keeps_the_list_of_changes() {
    let (pair, flags) = (Pair::new(TWENTY_ROWS), "--extract log --mode append");
    pair.sync(flags);
    pair.after(
        &format!("delete from t where {}; update t set n = 9 where {}", some_rows(0, 5), some_rows(1, 2)),
        flags,
    );
    assert_eq!(pair.rows("select count(*) as a, count(*) filter (_sync_deleted) as b from t"), json!([[27, 5]]));
    pair.run("sync", LOG).exits(2).says("list of changes");
}
