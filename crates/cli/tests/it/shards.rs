//! A project's tables, spread over several processes.

use std::process::Child;

use alluvion_testing::postgres::{Database, Server};
use serde_json::{Value, json};

use crate::pair::wait_until;
use crate::support::{Folder, Run, WAREHOUSE, lines};

/// 37 tables, two of which have one name, and three of a log.
fn project(source: &Database, destination: &str) -> Folder {
    let plain: Vec<String> = (0..36).map(|at| format!("public.t{at}")).chain(["other.t0".to_owned()]).collect();
    let sync = |tables: Value, extract: &str| json!({"source": source.url(), "destination": destination, "tables": tables, "extract": extract, "nested": "normalize"});
    let folder = Folder::new();
    folder.write(
        "alluvion.yml",
        json!({"syncs": {"plain": sync(json!(plain), "full"), "logged": sync(json!(["t36", "t37", "t38"]), "log")}})
            .to_string(),
    );
    folder
}

fn contents(warehouse: &Database) -> Vec<Vec<String>> {
    let tables =
        lines(warehouse, "select table_name from information_schema.tables where table_schema = 'public' order by 1");
    let rows = |table: &String| {
        lines(
            warehouse,
            &format!(
                "select '{table}', to_jsonb(t) - '{{_sync_job_id,_sync_extracted_at,_sync_loaded_at}}'::text[] from {table} t order by 2"
            ),
        )
    };
    tables.iter().map(rows).collect()
}

fn tables_of(run: Child) -> Vec<String> {
    let jobs = Run::from(run.wait_with_output().unwrap()).exits(0).json();
    assert!(
        jobs["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|job| job["events"].as_array().unwrap())
            .all(|event| event["kind"] != "warning"),
        "{jobs}"
    );
    jobs["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|job| job["tables"].as_array().unwrap())
        .map(|table| table["table"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn shards_load_what_one_process_does_through_a_kill_and_a_change_of_their_count() {
    let [source, by_one, by_many] = [(); 3].map(|()| Server::shared().database());
    let tables = || (0..39).map(|at| format!("t{at}")).chain(["other.t0".to_owned()]);
    let for_each = |statement: &dyn Fn(String) -> String| source.sql(&tables().map(statement).collect::<String>());
    source.sql("create schema other");
    for_each(&|table| {
        format!(
            "create table {table} (id int primary key, doc jsonb); insert into {table} select n, '[\"{table}\"]' from generate_series(1, 9) n;"
        )
    });
    let (whole, split) = (project(&source, &by_one.url()), project(&source, &by_many.url()));
    let start =
        |index: usize, count: usize| split.command(&format!("run --json --shard {index}/{count}")).spawn().unwrap();

    let mut shards: Vec<Child> = (0..4).map(|index| start(index, 4)).collect();
    wait_until("a first table is loaded", || {
        by_many.value("select count(*) > 0 from pg_tables where schemaname = 'public'") == "t"
    });
    let mut killed = shards.remove(2);
    killed.kill().and_then(|()| killed.wait()).unwrap();
    shards.push(start(2, 4));
    let loaded: Vec<Vec<String>> = shards.into_iter().map(tables_of).collect();
    assert!(loaded.concat().len() == 80 && loaded.iter().all(|tables| tables.len() < 50), "{loaded:?}");
    whole.ok("run");
    assert_eq!(contents(&by_many), contents(&by_one));

    for_each(&|table| format!("delete from {table} where id = 1; update {table} set doc = '[1, 2]' where id = 2;"));
    assert_eq!([1, 2, 3].map(|index| start(index, 3)).map(tables_of).concat().len(), 80);
    whole.ok("run");
    assert_eq!(contents(&by_many), contents(&by_one));

    project(&source, WAREHOUSE).run("run --shard 0/2").exits(2).says("only one process can hold");
    split.run("run --shard 5/4").exits(2).says("like 2/4");
}
