//! The commands beside a run, and runs that overlap.

use alluvion_testing::postgres::PASSWORD;
use serde_json::json;

use super::{Site, finish};

const OBJECTS: &str = "\
    SELECT (SELECT count(*) FROM pg_namespace WHERE nspname !~ '^pg_'), \
           (SELECT count(*) FROM pg_class WHERE relpersistence = 'p')";

#[test]
fn looking_and_dry_runs_create_nothing() {
    let site = Site::new();
    let before = site.lines(OBJECTS);
    site.sync(r#"{"id": 1, "items": [1]}"#, "--key id --schema shop --dry-run").exits(0).says("PRIMARY KEY");
    for command in ["check t.jsonl DB", "status DB", "jobs DB", "schema DB"] {
        site.ok(command);
    }
    assert_eq!(site.lines(OBJECTS), before);

    site.sync(r#"{"id": 1, "v": 1}"#, "--key id").exits(0);
    site.sync(r#"{"id": 1, "v": "x"}"#, "--key id --dry-run").exits(0).says("ALTER COLUMN \"v\" TYPE text");
    assert_eq!(site.lines("SELECT v, pg_typeof(v), (SELECT count(*) FROM _alluvion.jobs) FROM t"), ["1|bigint|1"]);
}

#[test]
fn status_jobs_schema_and_reset_work() {
    let site = Site::new();
    let flags = "--mode append --extract incremental --json";
    let job = site.sync("{\"id\": 1}\n", flags).exits(0).json()["jobs"][0].clone();
    assert!(job["destination"].as_str().unwrap().starts_with("postgres://127.0.0.1:"), "{job}");
    let id = job["job_id"].as_str().unwrap();
    site.ok("status DB").says("public.t");
    site.ok("jobs DB").says(id).says("succeeded");
    site.ok(&format!("jobs DB {id}")).says("public.t");
    site.ok("schema DB").says("bigint");
    site.ok("reset DB --table t");
    site.ok("reset DB --table t --drop");
    assert_eq!(site.database.value("SELECT to_regclass('t')"), "NULL");
}

#[test]
fn query_prints_exact_values_and_only_reads() {
    let site = Site::new();
    site.database.sql("CREATE TABLE t AS SELECT 1 AS id");
    let select =
        "select 1.10 as n, 'NaN'::float as f, true as b, '1' as s, null as z, '{}'::jsonb as j, array[1, null] as a;";
    let run = site.ok(&format!("query DB \"{select}\" --format json")).says("1.10");
    assert_eq!(run.json(), json!([{"n": 1.1, "f": "NaN", "b": true, "s": "1", "z": null, "j": {}, "a": [1, null]}]));
    assert_eq!(site.ok("query DB \"select id, '' as e, null as z from t\" --format csv").stdout, "id,e,z\n1,\"\",\n");
    site.ok("query DB 'show timezone'").says("UTC").says("(1 row)");
    for sql in ["delete from t", "delete from t returning id", "select 1; select 2", "commit"] {
        site.run(&format!("query DB '{sql}'")).exits(1).says("only reads");
    }
    site.run("query DB 'select * from missing'").exits(1).says("missing");
    assert_eq!(site.lines("TABLE t"), ["1"]);
}

#[test]
fn query_streams_and_ends_when_nobody_reads() {
    let site = Site::new();
    let mut endless = site.start("query DB 'select generate_series(1, 1000000000000) as n' --format csv");
    let mut start = [0; 6];
    std::io::Read::read_exact(&mut endless.stdout.take().unwrap(), &mut start).unwrap();
    assert_eq!(&start, b"n\n1\n2\n");
    finish(endless).exits(0);
}

#[test]
fn a_failed_login_shows_no_password() {
    let mut site = Site::new();
    site.url = site.database.url_as("nobody", PASSWORD);
    site.sync("{}", "").exits(1).says("nobody");
    for command in ["check t.jsonl DB --json", "status DB", "query DB 'select 1'"] {
        site.run(command).exits(1);
    }
    site.run("sync t.jsonl DB?sslmode=maybe").exits(2).says("sslmode");
}

#[test]
fn a_second_writer_stops_and_a_killed_job_shows_as_interrupted() {
    let site = Site::new();
    site.sync(r#"{"id": 1, "v": 1}"#, "--key id").exits(0);
    let mut holder = site.database.client();
    holder.batch("BEGIN; LOCK TABLE t IN SHARE MODE").unwrap();
    site.folder.write("t.jsonl", r#"{"id": 1, "v": 2}"#);
    let mut first = site.start("sync t.jsonl DB --key id");
    site.await_waiter();
    let statuses = || -> Vec<String> {
        let jobs = site.ok("jobs DB --json").json()["jobs"].clone();
        jobs.as_array().unwrap().iter().map(|job| job["status"].as_str().unwrap().to_owned()).collect()
    };
    assert_eq!(statuses(), ["running", "succeeded"]);
    site.run("sync t.jsonl DB --key id").exits(1).says("another run is loading public.t");
    site.ok("sync t.jsonl DB --table other");

    first.kill().unwrap();
    first.wait().unwrap();
    holder.batch("COMMIT").unwrap();
    site.await_value(
        "SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'alluvion'",
    );
    assert!(statuses().ends_with(&["interrupted", "succeeded"].map(str::to_owned)), "{:?}", statuses());
    assert_eq!(site.lines("SELECT v FROM t"), ["1"]);
    site.ok("sync t.jsonl DB --key id");
    assert_eq!(site.lines("SELECT v FROM t"), ["2"]);
}
