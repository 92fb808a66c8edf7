//! A sync that gets another name in its project.

use alluvion_testing::postgres::{Database, Server};
use serde_json::json;

use super::project;
use crate::support::{Folder, WAREHOUSE};

fn shop() -> Database {
    let source = Server::shared().database();
    source.sql("create table t (id int primary key); insert into t values (1), (2); create table u as table t; alter table u add primary key (id)");
    source
}

fn rename(folder: &Folder) {
    folder.write("alluvion.yml", folder.read("alluvion.yml").replace("old:", "new:"));
}

#[test]
fn it_keeps_its_tables_its_log_and_its_jobs() {
    let target = Server::shared().database();
    for (destination, keys) in
        [(WAREHOUSE, ""), (WAREHOUSE, ", shared: true"), (&target.url(), ""), ("files/", ", mode: append")]
    {
        let source = shop();
        let folder = project(&format!(
            "syncs: {{old: {{source: '{}', destination: '{destination}', extract: log{keys}}}}}",
            source.url()
        ));
        folder.ok("run");
        rename(&folder);
        folder.ok("check");
        folder.ok("run --dry-run");
        folder.ok("verify");
        source.sql("insert into t values (3)");
        let tables = folder.ok("run --json").json()["jobs"][0]["tables"].clone();
        assert_eq!((&tables[0]["read"], &tables[1]["read"]), (&json!(1), &json!(0)), "{destination}");
        assert_eq!(source.value("select count(*) from pg_replication_slots where database = current_database()"), "1");
        assert_eq!(folder.ok("jobs --json").json()["jobs"].as_array().unwrap().len(), 2);
        if destination != "files/" {
            source.sql("truncate u");
            folder.ok("run");
            folder.ok("verify");
        }
        folder.ok("reset --all");
    }
}

#[test]
fn a_drop_folder_loads_no_file_again() {
    let folder = project(
        "syncs: {old: {source: '*.csv', destination: warehouse.duckdb, extract: incremental, tables: [orders]}}",
    );
    folder.ok("run");
    rename(&folder);
    folder.ok("run");
    assert_eq!(folder.rows("select count(*) from orders"), json!([[2]]));
}

#[test]
fn another_source_or_a_sync_that_is_still_there_keeps_its_table() {
    let ([first, second], sync) =
        ([shop(), shop()], |source: &Database| format!("{{source: '{}', destination: {WAREHOUSE}}}", source.url()));
    let folder = project(&format!("syncs: {{old: {}}}", sync(&first)));
    folder.ok("run");
    folder
        .write("alluvion.yml", format!("syncs: {{new: {}}}", sync(&second)))
        .run("run")
        .exits(1)
        .says("belongs to the sync `old`");
    folder
        .write("alluvion.yml", format!("syncs: {{old: {0}, new: {0}}}", sync(&first)))
        .run("run new")
        .exits(1)
        .says("belongs to the sync `old`");
}

#[test]
fn another_project_does_not_take_some_of_a_syncs_tables() {
    for extract in ["log", "full"] {
        let source = shop();
        let keys = format!("source: '{}', destination: {WAREHOUSE}, extract: {extract}", source.url());
        let folder = project(&format!("syncs: {{main: {{{keys}}}}}"));
        folder.ok("run");
        folder.write("other.yml", format!("syncs: {{other: {{{keys}, tables: [t]}}}}"));
        folder.run("run -c other.yml").exits(1).says("belongs to the sync `main`");
        let status = folder.ok("status -c other.yml").stdout;
        assert_eq!(status.contains("a change log for the sync `main`, which is not in this project"), extract == "log");
        folder.ok("reset --all");
    }
}
