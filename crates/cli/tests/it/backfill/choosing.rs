//! Which tables `--table` runs.

use serde_json::json;

use super::{Project, Source, read};
use crate::support::{Folder, WAREHOUSE};

fn two_syncs() -> Project {
    let project = Project::new(Source::sqlite);
    ["orders", "order_lines", "Users"].into_iter().for_each(|table| project.source.insert(table, 1..=2));
    let shop = json!({"orders": {}, "order_lines": {}, "Users": {"name": "people"}});
    let syncs = json!({
        "shop": {"source": project.source.url(), "destination": WAREHOUSE, "tables": shop},
        "files": {"source": "in", "destination": WAREHOUSE, "tables": {"order_notes": {"key": "id"}, "tags": {}}},
    });
    project.folder.write("alluvion.yml", json!({"syncs": syncs}).to_string());
    project
        .folder
        .write("in/order_notes.jsonl", r#"{"id": 1, "lines": [{"n": 1}, {"n": 2}]}"#)
        .write("in/tags.csv", "tag\na\n");
    project
}

#[test]
fn a_table_is_chosen_by_a_glob_or_by_its_name_on_either_side() {
    let Project { folder, .. } = two_syncs();
    for (flags, tables) in [
        ("--table orders", json!({"orders": 2})),
        ("--table main.orders", json!({"orders": 2})),
        ("--table Users", json!({"people": 2})),
        ("--table people --table tags", json!({"people": 2, "tags": 1})),
        ("--table 'order_*'", json!({"order_lines": 2, "order_notes": 1, "order_notes__lines": 2})),
        ("shop --table 'order*'", json!({"orders": 2, "order_lines": 2})),
    ] {
        assert_eq!(read(&folder.ok(&format!("run {flags} --json"))), tables, "{flags}");
    }
}

#[test]
fn a_name_that_matches_nothing_is_an_error() {
    let Project { folder, .. } = two_syncs();
    folder.run("run --table ordres").exits(2).says("`ordres` matches no table").says("orders");
    folder.run("run --table 'x*' --full-refresh").exits(2).says("matches no table");
    folder.run("run files --table orders").exits(2).says("matches no table");
    assert!(!folder.path(WAREHOUSE).exists());
}

#[test]
fn a_refresh_of_one_table_leaves_the_others_and_their_bookmarks() {
    let project = Project::new(Source::sqlite);
    ["a", "b"].into_iter().for_each(|table| project.source.insert(table, 1..=3));
    project.configure(json!({"cursor": "at", "tables": ["a", "b"]})).folder.ok("run");
    for table in ["a", "b"] {
        project.source.delete(table, 1);
        project.source.insert(table, 4..=4);
    }
    assert_eq!(read(&project.folder.ok("run --table a --full-refresh --json")), json!({"a": 3}));
    let ids = |table| {
        project
            .folder
            .rows(&format!("select string_agg(id::text, '' order by id) from {table} where not _sync_deleted"))
    };
    assert_eq!([ids("a"), ids("b")], [json!([["234"]]), json!([["123"]])]);
    assert_eq!(read(&project.folder.ok("run --json")), json!({"a": 0, "b": 1}));
    assert_eq!(ids("b"), json!([["1234"]]));
}

#[test]
fn a_range_needs_a_table_and_a_start_and_goes_with_no_refresh() {
    let folder = Folder::new();
    for (flags, other) in [
        ("--from 1", "--table"),
        ("--table t --to 1", "--from"),
        ("--table t --from 1 --full-refresh", "--full-refresh"),
        ("--table t --from 1 --follow", "--follow"),
    ] {
        folder.run(&format!("run {flags}")).exits(2).says(other);
    }
}
