//! A Postgres database into a lake: its types, and its log.

use alluvion_testing::postgres::{Database, Server};
use serde_json::json;

use super::Lake;
use crate::pair::{Follower, wait_until};

pub const EVERY_TYPE: &str = r#"
    CREATE TABLE t (id int PRIMARY KEY, small smallint, flag boolean, price numeric(12,2), tiny numeric(1,0), wide numeric(38,10), r real,
        d float8, day date, clock time, local timestamp, at timestamptz, span interval, uid uuid, doc jsonb, raw bytea, tags text[], grid int[][]);
    INSERT INTO t VALUES (1, -3, true, -12.5, 7, 1234567890123456789012345678.0000000001, 0.1, 1e-7, '1969-12-31', '01:02:03.5',
        '2024-02-29 01:02:03.000004', '2024-02-29 01:02:03+02', '1 month 2 days', '00000000-0000-0000-0000-00000000000a', '{"a": [1, "é"]}',
        '\x00ff', '{a,NULL,"b\"c"}', '{{1,2},{3,4}}');
    INSERT INTO t (id, r, d) VALUES (2, 'NaN', '-Infinity'), (3, NULL, 12345678.9)"#;

pub fn arguments(command: &str, source: &Database, lake: &Lake, flags: &str) -> String {
    format!("{command} '{}' '{}' --schema main {flags}", source.url(), lake.url())
}

#[test]
fn every_type_arrives_and_outlasts_a_delete() {
    let (source, lake) = (Server::shared().database(), Lake::embedded());
    source.sql(EVERY_TYPE);
    lake.folder.ok(&arguments("sync", &source, &lake, ""));
    lake.folder.ok(&arguments("verify", &source, &lake, ""));
    source.sql("DELETE FROM t WHERE id = 1");
    lake.folder.ok(&arguments("sync", &source, &lake, ""));
    let expected = json!({
        "id": 1, "small": -3, "flag": true, "price": "-12.50", "tiny": "7", "wide": "1234567890123456789012345678.0000000001",
        "r": f64::from(0.1_f32), "d": 1e-7, "day": "1969-12-31", "clock": "01:02:03.500000", "local": "2024-02-29 01:02:03.000004",
        "at": "2024-02-28 23:02:03+00:00", "span": "P1M2DT0S", "uid": "00000000-0000-0000-0000-00000000000a", "doc": "{\"a\": [1, \"é\"]}",
        "raw": "b'\\x00\\xff'", "tags": ["a", null, "b\"c"], "grid": [[1, 2], [3, 4]], "_sync_deleted": true,
    });
    let row =
        "{k: v for k, v in t.scan('id == 1').to_arrow().to_pylist()[0].items() if k == '_sync_deleted' or k[0] != '_'}";
    assert_eq!(lake.eval(row), expected);
    assert_eq!(
        lake.eval("[t.scan(f).to_arrow()['id'].to_pylist() for f in ('r is nan', 'd > 1.0', 'price < 0')]"),
        json!([[2], [3], [1]])
    );
}

#[test]
fn a_table_that_has_been_rolled_back_stops_although_its_log_has_nothing_new() {
    let (source, lake) = (Server::shared().database(), Lake::embedded());
    let run = |flags: &str| lake.folder.run(&arguments("sync", &source, &lake, &format!("--extract log {flags}")));
    source.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY)");
    for id in 1..=2 {
        source.sql(&format!("INSERT INTO t VALUES ({id})"));
        run("").exits(0);
    }
    lake.eval("t.manage_snapshots().rollback_to_snapshot(t.snapshots()[0].snapshot_id).commit()");
    source.sql("INSERT INTO other VALUES (1)");
    run("").exits(1).says("rolled main.t back");
    assert_eq!(lake.rows("main.other", "id"), json!([[1]]));
    run("--full-refresh").exits(0);
    run("").exits(0);
    assert_eq!(lake.rows("main.t", "id"), json!([[1], [2]]));
}

#[test]
fn an_infinity_becomes_a_time_that_readers_take_and_is_counted() {
    let (source, lake) = (Server::shared().database(), Lake::embedded());
    source.sql("CREATE TABLE t (id int PRIMARY KEY, at timestamptz, days date[]); INSERT INTO t VALUES (1, 'infinity', '{-infinity}')");
    lake.folder.ok(&arguments("sync", &source, &lake, "")).says("were infinite");
    assert_eq!(lake.rows("main.t", "at days"), json!([["9999-12-31 23:59:59.999999+00:00", ["0001-01-01"]]]));
    lake.folder.ok(&arguments("verify", &source, &lake, ""));
}

#[test]
fn a_followed_log_arrives_with_its_unsent_values_renames_and_tables_without_a_key() {
    let (source, lake) = (Server::shared().database(), Lake::rest().with("commit_every", "100ms"));
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT i, 0, repeat(i::text, 5000) FROM generate_series(1, 4) AS i;
         CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL; INSERT INTO bag VALUES (1), (1), (2)",
    );
    lake.folder.ok(&arguments("sync", &source, &lake, "--extract log --deletes hard"));
    let follower =
        Follower::start(&lake.folder, &arguments("sync", &source, &lake, "--extract log --deletes hard --follow"));
    source.sql(
        "UPDATE t SET id = 9, n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2; DELETE FROM bag WHERE ctid = '(0,1)'",
    );
    wait_until("the changes arrive", || lake.rows("main.t", "id n") == json!([[3, 0], [4, 0], [9, 1]]));
    source.sql("ALTER TABLE t RENAME n TO m; UPDATE t SET m = 5 WHERE id = 3");
    wait_until("the rename arrives", || {
        lake.eval("[row.get('m') for row in t.scan('id == 3').to_arrow().to_pylist()]") == json!([5])
    });
    follower.terminate().exits(0);
    assert_eq!(lake.eval("t.scan('id == 9').to_arrow()['body'].to_pylist() == ['1' * 5000]"), true);
    assert_eq!(lake.rows("main.bag", "n"), json!([[1], [2]]));
    lake.folder.ok(&arguments("verify", &source, &lake, "--extract log --deletes hard"));
}
