use alluvion_core::{Class, Stop};
use alluvion_postgres_client::Client;
use alluvion_testing::postgres::{Database, Server};

use crate::support::{connect, fails, request, value, wait_until};

#[test]
fn the_fixed_settings_win() {
    let database = Server::shared().database();
    database.sql(&format!(
        "CREATE USER odd PASSWORD 'pw'; ALTER USER odd SET DateStyle = German; ALTER USER odd SET bytea_output = escape;
         ALTER USER odd SET client_encoding = LATIN1; ALTER DATABASE {} SET statement_timeout = '1h'",
        database.name()
    ));
    let options = "-cTimeZone%3DAsia/Tokyo%20-cIntervalStyle%3Diso_8601%20-cextra_float_digits%3D0%20-cwork_mem%3D7MB";
    let mut client = connect(&format!("{}?options={options}", database.url_as("odd", "pw"))).unwrap();
    let query =
        "SELECT concat_ws('|', timestamptz '2020-01-02 03:04Z', interval '1 day', 0.1::float8 + 0.2, 'a'::bytea,
                 chr(233), current_setting('statement_timeout'), current_setting('work_mem'))";
    assert_eq!(value(&mut client, query), r"2020-01-02 03:04:00+00|1 day|0.30000000000000004|\x61|é|0|7MB");
    assert_eq!((client.parameter("TimeZone"), client.parameter("application_name")), (Some("UTC"), Some("alluvion")));
    assert_eq!(client.server_version().to_string(), database.value("SHOW server_version_num"));
    if client.server_version() >= 140_000 {
        assert_eq!(value(&mut client, "SHOW client_connection_check_interval"), "250ms");
    }
}

#[test]
fn parameters_and_rows_are_text() {
    let mut client = Server::shared().database().client();
    client.batch("CREATE TABLE t (n int, s text); DROP TABLE IF EXISTS other; LISTEN x; NOTIFY x;").unwrap();
    let inserted = client.execute("INSERT INTO t VALUES ($1, $2), (2, $3)", &[Some("1"), None, Some("")]);
    assert_eq!(inserted.unwrap(), 2);
    let rows = client.query("SELECT * FROM t WHERE n < $1 ORDER BY n", &[Some("3")]).unwrap();
    assert_eq!(rows, [[Some("1".into()), None], [Some("2".into()), Some(String::new())]]);
    assert_eq!(client.execute("DELETE FROM t", &[]).unwrap(), 2);
    assert_eq!(std::thread::scope(|scope| scope.spawn(|| client.execute("", &[])).join()).unwrap().unwrap(), 0);
    let large = "é".repeat(3_000_000);
    assert!(client.query("SELECT $1::text", &[Some(&large)]).unwrap() == [[Some(large)]]);
}

#[test]
fn describe_runs_nothing() {
    let mut client = Server::shared().database().client();
    client.batch("CREATE TABLE t (s varchar(10))").unwrap();
    let columns = client.describe("INSERT INTO t VALUES ('a') RETURNING s, 1 AS one").unwrap();
    let columns: Vec<_> = columns.iter().map(|c| (c.name.as_str(), c.type_oid, c.type_modifier)).collect();
    assert_eq!(columns, [("s", 1043, 14), ("one", 23, -1)]);
    fails(client.describe("SELECT 1; SELECT 2"), Class::System, "multiple commands");
    assert_eq!(value(&mut client, "SELECT count(*) FROM t"), "0");
}

#[test]
fn errors_are_classified_and_leave_the_connection_usable() {
    let mut client = Server::shared().database().client();
    for (code, class, has_detail) in [
        ("40001", Class::Transient, true),
        ("40P01", Class::Transient, true),
        ("08006", Class::Transient, true),
        ("42501", Class::System, true),
        ("22003", Class::System, false),
        ("23505", Class::System, false),
    ] {
        let raise = format!("DO $$ BEGIN RAISE 'no' USING ERRCODE = '{code}', DETAIL = 'row', HINT = 'mend'; END $$");
        let error = fails(client.batch(&raise), class, "Postgres: no");
        assert_eq!((error.description() != "Postgres: no", error.hint.as_deref()), (has_detail, Some("mend")));
        assert_eq!(error.server_code(), Some(code));
    }
    fails(client.query("SELECT 1 / $1", &[Some("0")]), Class::System, "division by zero");
    fails(client.batch("SELECT '\0'"), Class::Data, "cannot be sent");
    fails(client.batch("BEGIN; SELECT 1 / 0"), Class::System, "division by zero");
    fails(client.batch("COMMIT"), Class::System, "rolled back");
    assert_eq!(value(&mut client, "SELECT 1"), "1");
}

/// Runs `work`, and `then` once a statement in the database is in `pg_sleep`.
pub fn while_sleeping<T>(database: &Database, work: impl FnOnce() -> T, then: impl FnOnce() + Send) -> T {
    let sleepers =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until(|| database.value(sleepers) != "0");
            then();
        });
        work()
    })
}

#[test]
fn a_stop_cancels_the_running_statement_but_no_later_one() {
    let (database, stop) = (Server::shared().database(), Stop::default());
    let mut client = Client::connect(&database.config(), &stop).unwrap();
    fails(while_sleeping(&database, || client.batch("SELECT pg_sleep(600)"), || request(&stop)), Class::Stopped, "");
    client.batch("SELECT pg_sleep(0.3)").unwrap();
    Client::connect(&database.config(), &stop).unwrap().batch("SELECT pg_sleep(0.3)").unwrap();
}

#[test]
fn a_stop_leaves_a_commit_alone() {
    let (database, stop) = (Server::shared().database(), Stop::default());
    database.sql(
        "CREATE TABLE t (n int); CREATE TABLE go ();
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.5); END LOOP;
           PERFORM pg_sleep(0.5); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()",
    );
    let mut client = Client::connect(&database.config(), &stop).unwrap();
    client.batch("BEGIN; INSERT INTO t VALUES (1)").unwrap();
    let stop_and_release = || {
        request(&stop);
        database.sql("INSERT INTO go DEFAULT VALUES");
    };
    while_sleeping(&database, || client.batch("COMMIT"), stop_and_release).unwrap();
    assert_eq!(database.value("SELECT count(*) FROM t"), "1");
}
