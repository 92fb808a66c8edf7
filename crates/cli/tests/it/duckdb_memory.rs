//! Work for which DuckDB's share of the memory is small. At the least `--memory`, that share is 32 MiB.

use std::ops::Range;

use serde_json::{Map, json};

use crate::support::{Folder, Run, WAREHOUSE};

const ADDS: &str = "--extract incremental";
const TAKES_MORE: &str = "DuckDB cannot do this work within --memory";

#[track_caller]
fn run(folder: &Folder, command: &str, input: &str, flags: &str) -> Run {
    folder.pipe(input, &format!("{command} - {WAREHOUSE} --table t --key id --memory 128MiB {flags}")).exits(0)
}

fn rows(ids: Range<u32>, bytes: usize) -> String {
    ids.map(|id| format!("{{\"id\": {id}, \"v\": \"{id}{}\"}}\n", "x".repeat(bytes))).collect()
}

#[test]
fn large_rows_are_compacted_seldom_and_never_block_a_run() {
    let folder = Folder::new();
    let row_groups = || folder.rows("select count(distinct row_group_id) from pragma_storage_info('t')")[0][0].clone();
    let edit = |sql: &str| folder.execute(&format!("set max_vacuum_tasks = 0; {sql}"));
    for start in (0..400).step_by(100) {
        let run = run(&folder, "sync", &rows(start..start + 100, 100_000), ADDS);
        assert!(!run.stderr.contains(TAKES_MORE), "{}", run.stderr);
    }
    assert_eq!(row_groups(), 4);

    // An earlier release has left no note.
    edit("drop table _alluvion.compaction");
    run(&folder, "sync", &rows(400..401, 1), ADDS);
    assert_eq!(folder.rows("from _alluvion.compaction"), json!([[1]]));

    edit("update _alluvion.compaction set put_off = 99");
    run(&folder, "sync", &rows(0..1, 1), ADDS);
    assert_eq!(row_groups(), 1);
    assert_eq!(folder.rows("select count(*) from duckdb_tables() where table_name = 'compaction'"), json!([[0]]));
    assert_eq!(folder.rows("select count(*), count(*) filter (len(v) > 100000) from t"), json!([[401, 399]]));
}

#[test]
fn rows_that_pass_the_memory_together_are_loaded_and_swept() {
    let folder = Folder::new();
    run(&folder, "sync", &rows(0..56, 1 << 20), "").says(TAKES_MORE);
    let sweep = run(&folder, "sync", &rows(0..30, 1), "--extract full");
    assert!(!sweep.stderr.contains(TAKES_MORE), "{}", sweep.stderr);
    let counts = "select _sync_deleted, count(*), min(len(v)) > 1000000 from t group by 1 order by 1";
    assert_eq!(folder.rows(counts), json!([[false, 30, false], [true, 26, true]]));
}

#[test]
fn one_commit_replaces_a_row_in_many_tables() {
    let folder = Folder::new();
    for value in [1, 2] {
        let arrays = (0..180).map(|at| (format!("a{at}"), json!([{"v": value}])));
        let record: Map<_, _> = arrays.chain([("id".to_owned(), json!(1))]).collect();
        run(&folder, "sync", &json!(record).to_string(), ADDS);
    }
    assert_eq!(folder.rows("select v from t__a0 union all select v from t__a179"), json!([[2], [2]]));
}

#[test]
fn scattered_rows_of_a_long_table_are_replaced() {
    let folder = Folder::new();
    run(&folder, "sync", &rows(0..1, 0), "");
    folder.execute("insert into t (id, _sync_deleted) select range, false from range(1, 6000000)");
    let changes: String = (0..3000).map(|at| rows(at * 2000..at * 2000 + 1, 1)).collect();
    run(&folder, "sync", &changes, ADDS);
    assert_eq!(folder.rows("select count(*), count(v) from t"), json!([[6_000_000, 3000]]));
}
