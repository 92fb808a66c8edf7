//! Runs that share a catalog in Postgres.

use alluvion_testing::postgres::Server;
use serde_json::{Value, json};

use super::logs::arguments;
use super::{Lake, flat};
use crate::pair::{Follower, wait_until};
use crate::support::{Folder, Run};

#[test]
fn a_second_run_stops_at_once_and_a_killed_one_holds_nothing() {
    let (source, (lake, _catalog)) = (Server::shared().database(), Lake::in_postgres());
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let sync = arguments("sync", &source, &lake, "--extract log");
    let follower = Follower::start(&lake.folder, &format!("{sync} --follow"));
    wait_until("the copy is there", || lake.python("result = catalog.table_exists('main.t')") == true);
    lake.folder.run(&sync).exits(1).says("another run is loading");

    let neighbour = Lake { config: lake.config.clone(), folder: Folder::new() };
    neighbour.with("catalog_name", "other").upsert([flat(1, 0)]);

    drop(follower);
    lake.folder.ok(&sync);
    assert_eq!(lake.rows("alluvion_state.jobs", "status"), json!([["failed"], ["interrupted"], ["succeeded"]]));
}

#[test]
fn a_follower_records_its_end_although_the_catalog_has_closed_its_idle_connection() {
    let (source, (lake, catalog)) = (Server::shared().database(), Lake::in_postgres());
    source.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let follower = Follower::start(&lake.folder, &arguments("sync", &source, &lake, "--extract log --follow"));
    let others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'alluvion%'";
    wait_until("it rests", || {
        catalog.value(&format!("SELECT count(*) {others} AND state = 'idle' AND state_change < now() - interval '3 s'"))
            == "1"
    });
    catalog.sql(&format!("SELECT pg_terminate_backend(pid) {others}"));
    follower.terminate().exits(0);
    assert_eq!(lake.rows("alluvion_state.jobs", "status"), json!([["succeeded"]]));
}

#[test]
fn tenants_in_different_processes_take_turns() {
    const SHOPS: [&str; 3] = ["a", "b", "c"];
    let (lake, _catalog) = Lake::in_postgres();
    let sync = |shop: &str| {
        let keys = json!({
            "source": "t.jsonl", "destination": lake.config, "name": "t", "key": "id",
            "add_columns": {"shop": shop}, "tenant_columns": ["shop"],
        });
        (shop.to_owned(), keys)
    };
    let project = json!({"syncs": Value::Object(SHOPS.map(sync).into_iter().collect())});
    lake.write([flat(1, 0)]).folder.write("alluvion.yml", project.to_string());
    for child in SHOPS.map(|shop| lake.folder.command(&format!("run {shop}")).spawn().unwrap()) {
        let run = Run::from(child.wait_with_output().unwrap()).exits(0);
        assert!(!run.stderr.contains("trying again"), "{run:?}");
    }
    assert_eq!(lake.rows("main.t", "shop id"), json!([["a", 1], ["b", 1], ["c", 1]]));
}
