//! A sync stands the same after a restart as before it.

use alluvion_testing::postgres::Server as Postgres;
use alluvion_testing::snowflake;
use serde_json::{Value, json};

use super::{Gate, Served, write_project};
use crate::pair::wait_until;
use crate::singer::{install_tap, record, schema, state, text};
use crate::support::{Folder, WAREHOUSE};

/// All that the API says of a sync and its jobs, but for the next run.
fn standing(server: &Served, name: &str) -> Value {
    let sync = server.sync(name);
    let fields = ["job_id", "status", "trigger", "scope", "errors"];
    let jobs = server.jobs(name).into_iter().map(|job| json!(fields.map(|field| &job[field])));
    let own = ["state", "failures", "errors", "fresh_at"].map(|field| &sync[field]);
    json!([own, jobs.collect::<Value>()])
}

#[track_caller]
fn restart_unchanged(server: Served, folder: &Folder, name: &str) -> Served {
    let before = standing(&server, name);
    let server = server.restart(folder, name);
    assert_eq!(standing(&server, name), before);
    server
}

#[track_caller]
fn reloads(server: &Served, table: &str, state: &str) {
    assert_eq!(server.post(&format!("a/reload?table={table}")), 202);
    server.reaches("a", state);
}

fn message(sync: &Value) -> &str {
    sync["errors"][0]["message"].as_str().unwrap_or_default()
}

/// The sync `a`, of the tables `x` and `y`, which have been loaded.
fn two_tables(settings: Value) -> (Folder, Served) {
    let folder = Folder::new();
    let sync = crate::singer::merged(json!({"source": "in", "key": "id"}), settings);
    write_project(&folder, json!({"syncs": {"a": sync}}));
    let server = Served::start(folder.write("in/x.csv", "id\n1\n").write("in/y.csv", "id\n1\n"), "");
    server.reaches("a", "idle");
    server.runs("a", "idle");
    (folder, server)
}

#[test]
fn a_failed_sync_with_child_tables_stays_failed_until_its_table_is_reloaded() {
    let (folder, good) = (Folder::new(), "{\"id\": 1, \"items\": [{\"sku\": \"a\"}]}\n");
    write_project(&folder, json!({"syncs": {"a": {"source": "orders.jsonl", "key": "id"}}}));
    let server = Served::start(folder.write("orders.jsonl", good), "");
    server.runs("a", "idle");
    let fresh_at = server.sync("a")["fresh_at"].take();
    folder.write("orders.jsonl", "{\"id\": null}\n");
    server.runs("a", "failed");
    server.runs("a", "failed");
    let server = restart_unchanged(server, &folder, "a");
    let sync = server.sync("a");
    assert!(message(&sync).contains("orders.jsonl line 1") && sync["errors"][0]["hint"].is_string(), "{sync}");
    assert_eq!((&sync["fresh_at"], &sync["last_job"]["trigger"]), (&fresh_at, &json!("request")));
    server.has_metric("sync_failures{sync=\"a\"} 2");

    folder.write("orders.jsonl", good);
    reloads(&server, "orders", "idle");
    let server = restart_unchanged(server, &folder, "a");
    let sync = server.sync("a");
    assert_eq!((&sync["errors"], &sync["fresh_at"]), (&json!([]), &sync["last_job"]["finished_at"]));
    server.has_metric("sync_failures{sync=\"a\"} 0");
}

#[test]
fn a_reload_mends_only_its_own_table() {
    let (folder, server) = two_tables(json!({}));
    folder.write("in/x.csv", "id,v\n,1\n");
    server.runs("a", "failed");
    let failed_at = server.sync("a")["last_job"]["finished_at"].take();
    reloads(&server, "y", "failed");
    let server = restart_unchanged(server, &folder, "a");
    assert!(message(&server.sync("a")).contains("main.x"));
    folder.write("in/x.csv", "id\n1\n");
    let y_at = server.sync("a")["last_job"]["finished_at"].take();
    reloads(&server, "x", "idle");
    let server = restart_unchanged(server, &folder, "a");
    assert!(server.sync("a")["fresh_at"] == y_at && y_at != failed_at);
}

#[test]
fn the_reload_of_a_table_whose_file_is_gone_fails() {
    let (folder, server) = two_tables(json!({}));
    std::fs::remove_file(folder.path("in/x.csv")).unwrap();
    reloads(&server, "x", "failed");
    let server = restart_unchanged(server, &folder, "a");
    let job = &server.jobs("a")[0];
    assert_eq!((&job["status"], &job["scope"]), (&json!("failed"), &json!("some_tables")));
    assert!(message(job).contains("`x` cannot be reloaded"), "{job}");
    folder.ok(&format!("jobs {}", job["job_id"].as_str().unwrap())).says("`x` cannot be reloaded");
    folder.write("in/x.csv", "id\n1\n");
    reloads(&server, "x", "idle");
}

#[test]
fn every_destination_keeps_a_job_that_found_no_source() {
    let (postgres, account) = (Postgres::shared().database(), snowflake::Server::shared());
    let snowflake = json!(snowflake::url(account.port(), &account.database()));
    let target = json!({"type": "singer", "command": ["sh", "-c", "cat >/dev/null"], "state": "state.json"});
    for destination in [json!(WAREHOUSE), json!(postgres.url()), json!("lake/"), target, snowflake] {
        let folder = Folder::new();
        write_project(&folder, json!({"syncs": {"a": {"source": "in/", "destination": destination}}}));
        let server = Served::start(&folder, "");
        server.runs("a", "failed");
        let server = restart_unchanged(server, &folder, "a");
        assert_eq!((server.jobs("a").len(), &server.sync("a")["failures"]), (1, &json!(1)), "{destination}");
        folder.write("in/x.csv", "id\n1\n");
        server.runs("a", "idle");
        let server = restart_unchanged(server, &folder, "a");
        assert_eq!(server.sync("a")["tables"][0]["changes"][0]["kind"], "table_created", "{destination}");
    }
}

#[test]
fn a_run_that_found_its_source_missing_or_down_is_tried_again() {
    let (folder, postgres) = (Folder::new(), Postgres::start());
    let source = postgres.database();
    source.sql("create table t (id int primary key); insert into t values (1)");
    let yearly = |source: &str| json!({"source": source, "schedule": "0 0 1 1 *"});
    write_project(&folder, json!({"syncs": {"down": yearly(&source.url()), "missing": yearly("in/")}}));
    folder.write("in/x.csv", "id\n1\n").ok("run");
    postgres.stop();
    std::fs::rename(folder.path("in"), folder.path("away")).unwrap();
    let server = Served::start(&folder, "");
    server.runs("down", "failed");
    server.runs("missing", "failed");
    server.stop();
    postgres.restart();
    std::fs::rename(folder.path("away"), folder.path("in")).unwrap();
    let server = Served::start(&folder, "");
    for name in ["down", "missing"] {
        wait_until("it has run again", || server.jobs(name).len() > 2 && server.sync(name)["state"] == "idle");
        let jobs = server.jobs(name);
        assert_eq!([&jobs[0]["trigger"], &jobs[0]["status"], &jobs[1]["status"]], ["schedule", "succeeded", "failed"]);
        assert!(!message(&jobs[1]).is_empty(), "{}", jobs[1]);
    }
}

#[test]
fn a_first_load_that_is_cancelled_between_two_tables_has_never_loaded() {
    let (folder, gate) = (Folder::new(), Gate::new());
    let mut sync = gate.sync(None);
    sync["tables"] = json!({"quick": {"path": "/quick"}, "tickets": sync["tables"]["tickets"]});
    write_project(&folder, json!({"syncs": {"a": sync}}));
    let server = Served::start(&folder, "");
    server.runs("a", "running");
    wait_until("the second table is read", || gate.0.requests().iter().any(|request| request.path == "/tickets"));
    assert_eq!((server.post("a/cancel?job=other"), server.post("a/cancel")), (409, 202));
    server.reaches("a", "idle");
    gate.open();
    let server = restart_unchanged(server, &folder, "a");
    assert_eq!(server.sync("a")["fresh_at"], Value::Null);
    reloads(&server, "quick", "idle");
    assert_eq!(server.sync("a")["fresh_at"], Value::Null);
}

#[test]
fn a_destination_that_is_down_is_trouble_and_gets_the_failed_job_later() {
    let (folder, postgres) = (Folder::new(), Postgres::start());
    let destination = postgres.database();
    write_project(&folder, json!({"syncs": {"a": {"source": "a.csv", "destination": destination.url()}}}));
    let server = Served::start(folder.write("a.csv", "id\n1\n"), "");
    server.runs("a", "idle");
    postgres.stop();
    let server = server.restart(&folder, "a");
    let sync = server.sync("a");
    assert_eq!((&sync["state"], &sync["history_read"]), (&json!("failed"), &json!(false)));
    assert!(message(&sync).contains("cannot read the history") && message(&sync).contains("connect"), "{sync}");
    server.has_metric("sync_errors{sync=\"a\"} 1");
    server.runs("a", "failed");
    postgres.restart();
    server.runs("a", "idle");
    let server = restart_unchanged(server, &folder, "a");
    assert_eq!(Vec::from_iter(server.jobs("a").iter().map(|job| &job["status"])), ["succeeded", "failed", "succeeded"]);
}

#[test]
fn jobs_from_the_command_line_are_shown_and_only_whole_ones_make_a_sync_fresh() {
    let (source, postgres) = (Postgres::shared().database(), Postgres::shared().database());
    source.sql("create table x (id int primary key); insert into x values (1); create table y as table x");
    for destination in [WAREHOUSE.to_owned(), postgres.url()] {
        let settings =
            json!({"source": source.url(), "destination": destination, "cursor": "id", "schedule": "every 1d"});
        let (folder, server) = two_tables(settings);
        let next_run_at = server.sync("a")["next_run_at"].take();
        let beside = |arguments: &str| {
            let job = folder.ok(&format!("run --json {arguments}")).json()["jobs"][0].take();
            wait_until("the job shows", || server.sync("a")["last_job"]["finished_at"] == job["finished_at"]);
            server.sync("a")
        };
        let whole = beside("");
        assert_eq!(whole["fresh_at"], whole["last_job"]["finished_at"]);
        for (arguments, scope) in
            [("--table y --from 0 --to 9", "backfill"), ("--table x --full-refresh", "some_tables")]
        {
            let sync = beside(arguments);
            assert_eq!([&sync["last_job"]["trigger"], &sync["last_job"]["scope"]], ["command", scope]);
            assert_eq!((&sync["fresh_at"], &sync["next_run_at"]), (&whole["fresh_at"], &next_run_at));
        }
        let server = restart_unchanged(server, &folder, "a");
        let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let day = time(&server.sync("a")["next_run_at"]).duration_since(time(&whole["last_job"]["started_at"]));
        assert_eq!(day, jiff::SignedDuration::from_hours(24));
    }
}

#[test]
fn a_job_that_fails_after_its_tables_have_succeeded_fails_its_sync() {
    let (folder, server) = two_tables(json!({"after": {"command": ["test", "!", "-e", "broken"]}}));
    folder.write("broken", "");
    server.runs("a", "failed");
    let server = restart_unchanged(server, &folder, "a");
    let sync = server.sync("a");
    assert!(message(&sync).contains("the `after` hook has failed"), "{sync}");
    assert_eq!(sync["last_job"]["errors"][0]["hint"], "its own log says why");
    std::fs::remove_file(folder.path("broken")).unwrap();
    assert_eq!((server.jobs("a").len(), &sync["last_job"]["tables"][0]["status"]), (2, &json!("succeeded")));
    reloads(&server, "x", "failed");
    server.runs("a", "idle");
}

#[test]
fn the_last_success_outlives_many_failures_and_the_pruning() {
    let (folder, server) = two_tables(json!({}));
    let fresh_at = server.sync("a")["fresh_at"].take();
    folder.write("in/x.csv", "id,v\n,1\n").write("in/y.csv", "id,v\n,1\n");
    server.runs("a", "failed");
    server.stop();
    folder.execute(
        "insert into _alluvion.jobs select * exclude (n) replace (job_id || n as job_id)
         from _alluvion.jobs, range(150) as copies (n) where status = 'failed';
         update _alluvion.jobs set started_at = started_at - interval 90 days",
    );
    let server = Served::start(&folder, "");
    server.reaches("a", "failed");
    assert_eq!(server.sync("a")["fresh_at"], fresh_at);
    server.runs("a", "failed");
    let server = restart_unchanged(server, &folder, "a");
    assert_eq!((server.jobs("a").len(), &server.sync("a")["fresh_at"]), (2, &fresh_at));
}

/// A daily sync of a tap, whose stream `events` is appended and has no bookmark.
fn tap_project(events: Value) -> (Folder, [Value; 5]) {
    let (folder, schemas) = (Folder::new(), [schema("events", json!({})), schema("users", json!({}))]);
    install_tap(&folder, "tap", &schemas);
    let (source, tables) = (json!({"type": "singer", "command": ["./tap"]}), json!({"events": events, "users": {}}));
    write_project(&folder, json!({"syncs": {"a": {"source": source, "tables": tables, "schedule": "every 1d"}}}));
    let [events, users] = schemas;
    let (event, user) = (record("events", json!({"id": 1})), record("users", json!({"id": 1})));
    (folder, [events, users, event, user, state(json!({"bookmarks": {"users": {"id": 1}}}))])
}

#[test]
fn a_run_that_makes_up_for_a_taps_appends_nothing_twice() {
    for events in [json!({"mode": "append"}), json!({"mode": "append", "extract": "full"})] {
        let (folder, messages) = tap_project(events);
        let count = || folder.rows("select count(*) from events");
        let server = Served::start(folder.write("messages", text(&messages)).write("code", "1"), "");
        server.reaches("a", "failed");
        folder.write("code", "0");
        let server = server.restart(&folder, "a");
        server.reaches("a", "idle");
        assert_eq!(count(), json!([[1]]));

        // This time the round has been loaded whole before a run fails.
        folder.write("code", "1");
        server.runs("a", "failed");
        folder.write("code", "0");
        let server = server.restart(&folder, "a");
        server.reaches("a", "idle");
        assert_eq!(count(), json!([[1]]));
        server.runs("a", "idle");
        assert_eq!(count(), json!([[2]]));
    }
}

#[test]
fn a_tap_appends_again_in_each_round() {
    let (folder, messages) = tap_project(json!({"mode": "append"}));
    folder.write("alluvion.yml", folder.read("alluvion.yml").replace("every 1d", "every 1s"));
    let server = Served::start(folder.write("messages", text(&messages)), "");
    let ended = || Vec::from_iter(server.jobs("a").into_iter().filter(|job| job["status"] == "succeeded"));
    wait_until("three jobs have run", || ended().len() >= 3);
    assert!(ended().iter().all(|job| job["tables"][0]["inserted"] == 1), "{:?}", ended());
}

#[test]
fn a_tap_runs_on_its_schedule_after_a_run_from_the_command_line() {
    use alluvion::{RunOptions, job};

    let (folder, messages) = tap_project(json!({"mode": "append"}));
    folder.write("messages", text(&messages)).ok("run");
    let sync = &alluvion::load_project(Some(&folder.path("")), &[]).unwrap()[0];
    let appended_since = Some(jiff::Timestamp::UNIX_EPOCH);
    let options = RunOptions { trigger: alluvion_core::Trigger::Schedule, appended_since, ..RunOptions::default() };
    let loaded_tables = || job::run(sync, &options, &mut ()).report.unwrap().job.tables.len();
    assert_eq!([loaded_tables(), loaded_tables()], [2, 0]);
}

#[test]
fn a_followed_log_keeps_its_freshness_through_a_kill_and_shows_its_lost_source() {
    let (folder, postgres) = (Folder::new(), Postgres::start());
    let source = postgres.database();
    source.sql("create table t (id int primary key); insert into t values (1)");
    write_project(&folder, json!({"syncs": {"a": {"source": source.url(), "extract": "log", "follow": true}}}));
    let killed = Served::start(&folder, "");
    killed.reaches("a", "following");
    wait_until("it is marked as synced", || folder.rows("select count(*) from _alluvion.freshness") == json!([[1]]));
    drop(killed);
    postgres.stop();
    let server = Served::start(&folder, "");
    server.reaches("a", "failed");
    let fresh_at = server.sync("a")["fresh_at"].take();
    let server = server.restart(&folder, "a");
    let sync = server.sync("a");
    assert!(fresh_at.is_string() && sync["fresh_at"] == fresh_at && message(&sync).contains("connect"), "{sync}");
    postgres.restart();
    wait_until("it has recovered", || server.sync("a")["failures"] == 0 && server.sync("a")["state"] == "following");
}

#[test]
fn what_the_released_server_has_stored_is_read() {
    let folder = crate::fixture::with_warehouse();
    let (nested, files) = ("nested_to_duckdb", ["drop_to_duckdb", "drop_to_lake"]);
    let sync = json!({"source": "orders.jsonl", "key": "id", "extract": "incremental"});
    let to_lake = json!({"source": "in", "destination": "lake/"});
    write_project(&folder, json!({"syncs": {nested: sync, (files[0]): {"source": "in"}, (files[1]): to_lake}}));
    folder.execute(
        "insert into _alluvion.jobs values ('later', 'nested_to_duckdb', 'failed', now(), now());
         insert into _alluvion.job_tables values ('later', 'main', 'orders', 'failed', 0, 0, 0, 0, 0, 'bad', 'mend it');
         update _alluvion.jobs set started_at = started_at - interval 9 years, finished_at = finished_at - interval 9 years
         where job_id <> 'later'",
    );
    let server = Served::start(&folder, "");
    server.reaches(nested, "failed");
    let failed = server.sync(nested);
    assert_eq!((message(&failed), &failed["errors"][0]["hint"]), ("table main.orders: bad", &json!("mend it")));
    assert_eq!(failed["fresh_at"], server.jobs(nested)[1]["finished_at"]);
    assert_eq!(folder.rows("select version from _alluvion.format"), json!([[1]]));
    let are_fresh = |server: &Served| {
        for name in files {
            server.reaches(name, "idle");
            let Value::Object(job) = server.sync(name)["last_job"].take() else { panic!("{name} has no job") };
            assert_eq!((&server.sync(name)["fresh_at"], &job["trigger"]), (&job["finished_at"], &Value::Null));
        }
    };
    are_fresh(&server);
    server.runs(nested, "idle");
    are_fresh(&restart_unchanged(server, &folder, nested));
}
