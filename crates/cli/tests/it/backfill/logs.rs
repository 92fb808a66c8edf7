//! One table of several that share a log.

use serde_json::{Value, json};

use super::{Project, Source, read};
use crate::support::Folder;

fn by_log(tables: Value) -> Value {
    json!({"extract": "log", "cursor": "at", "tables": tables})
}

/// Both tables have changes waiting in the log.
fn with_changes(source: fn(&Folder) -> Source) -> Project {
    let project = Project::new(source);
    ["a", "b"].into_iter().for_each(|table| project.source.insert(table, 1..=3));
    project.configure(by_log(json!(["a", "b"]))).folder.ok("run");
    for table in ["a", "b"] {
        project.source.delete(table, 1);
        project.source.set(table, 1);
        project.source.insert(table, 4..=4);
    }
    project
}

fn both(project: &Project) -> [String; 2] {
    ["a", "b"].map(|table| project.values(table))
}

fn a_refresh_leaves_the_other_tables_changes_waiting(source: fn(&Folder) -> Source) {
    let project = with_changes(source);
    project.folder.ok("run --table a --full-refresh --dry-run");
    assert_eq!(both(&project), ["000", "000"]);
    assert_eq!(read(&project.folder.ok("run --table a --full-refresh --json")), json!({"a": 3}));
    assert_eq!(both(&project), ["110", "000"]);
    project.source.insert("a", 5..=5);
    assert_eq!(read(&project.folder.ok("run --json")), json!({"a": 1, "b": 4}));
    assert_eq!(both(&project), ["1100", "110"]);
    project.folder.ok("verify");
}

fn a_backfill_leaves_all_changes_waiting(source: fn(&Folder) -> Source) {
    let project = with_changes(source);
    project.source.set("a", 2);
    assert_eq!(read(&project.folder.ok("run --table a --from 2024-01-01 --to 2024-01-03 --json")), json!({"a": 1}));
    project.folder.ok("run --table a --from 2024-01-04");
    assert_eq!(both(&project), ["0202", "000"]);
    assert_eq!(read(&project.folder.ok("run --json")), json!({"a": 7, "b": 4}));
    assert_eq!(both(&project), ["222", "110"]);
    project.folder.ok("verify");
}

fn one_table_streams_the_log_of_all_and_begins_no_other_copy(source: fn(&Folder) -> Source) {
    let project = with_changes(source);
    project.source.insert("c", 1..=2);
    project.configure(by_log(json!(["a", "b", "c"])));
    assert_eq!(read(&project.folder.ok("run --table a --json")), json!({"a": 4, "b": 4}));
    assert_eq!(both(&project), ["110", "110"]);

    // With another `where`, a table needs a new copy.
    project.configure(by_log(json!({"a": {}, "b": {"where": "id > 0"}, "c": {}})));
    ["a", "b", "c"].into_iter().for_each(|table| project.source.set(table, 2));
    project.source.delete("b", 2);
    assert_eq!(read(&project.folder.ok("run --table a --json")), json!({"a": 3}));
    assert_eq!(both(&project), ["222", "110"]);
    project.folder.ok("run --allow-mass-delete");
    assert_eq!((both(&project), project.values("c")), (["222", "22"].map(String::from), "22".to_owned()));
    project.folder.ok("verify");
}

macro_rules! for_each_log {
    ($($source:ident),+) => {$(
        mod $source {
            #[test]
            fn a_refresh_leaves_the_other_tables_changes_waiting() {
                super::a_refresh_leaves_the_other_tables_changes_waiting(super::Source::$source);
            }

            #[test]
            fn a_backfill_leaves_all_changes_waiting() {
                super::a_backfill_leaves_all_changes_waiting(super::Source::$source);
            }

            #[test]
            fn one_table_streams_the_log_of_all_and_begins_no_other_copy() {
                super::one_table_streams_the_log_of_all_and_begins_no_other_copy(super::Source::$source);
            }
        }
    )+};
}

for_each_log!(postgres, mysql, mongodb);

#[test]
fn a_log_can_begin_with_one_table_and_a_table_outside_it_runs_alone() {
    for first in ["run --table a", "run --table a --full-refresh"] {
        let project = Project::new(Source::postgres);
        ["a", "b", "c"].into_iter().for_each(|table| project.source.insert(table, 1..=2));
        project.configure(by_log(json!({"a": {}, "b": {}, "c": {"extract": "full"}})));
        assert_eq!(read(&project.folder.ok(&format!("{first} --json"))), json!({"a": 2}));
        ["a", "b"].into_iter().for_each(|table| project.source.set(table, 1));
        assert_eq!(read(&project.folder.ok("run --table c --full-refresh --json")), json!({"c": 2}));
        assert_eq!(read(&project.folder.ok("run --json")), json!({"a": 2, "b": 2, "c": 2}));
        project.folder.ok("verify");
    }
}

#[test]
fn a_history_takes_a_refresh_but_no_range_and_neither_table_misses_a_version() {
    let project = Project::new(Source::postgres);
    ["a", "b"].into_iter().for_each(|table| project.source.insert(table, 1..=1));
    project
        .configure(json!({"extract": "log", "cursor": "at", "mode": "history", "tables": ["a", "b"]}))
        .folder
        .ok("run");
    (1..=2).for_each(|v| ["a", "b"].into_iter().for_each(|table| project.source.set(table, v)));
    let versions = || project.folder.rows("select (select count(*) from a) as a, (select count(*) from b) as b");
    project.folder.run("run --table a --from 2024-01-01").says("before the log's earlier versions");
    project.folder.ok("run --table a --full-refresh");
    assert_eq!(versions(), json!([[3, 1]]));
    project.folder.ok("run");
    assert_eq!(versions(), json!([[3, 3]]));
    project.folder.ok("verify");
}
