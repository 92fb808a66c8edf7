//! One Trino node as the engine, and as another reader and writer.

use std::sync::LazyLock;

use alluvion_core::locked;
use alluvion_testing::postgres::{Database, Server};
use alluvion_testing::trino;
use serde_json::{Value, json};

use super::logs::{EVERY_TYPE, arguments};
use super::{Lake, flat, order};
use crate::site::counts;
use crate::support::{Folder, WAREHOUSE};

pub struct Cluster {
    pub server: trino::Server,
    config: Value,
    pub catalog: Database,
}

impl Cluster {
    pub fn start() -> Self {
        let (Lake { config, .. }, catalog) = Lake::in_postgres();
        Self { server: trino::Server::start(&config), config, catalog }
    }

    pub fn lake(&self) -> Lake {
        Lake { folder: Folder::new(), config: self.config.clone() }.with("engine", self.server.url())
    }
}

/// For the tests that only `scripts/soak --sweeps` runs.
pub static SHARED: LazyLock<std::sync::Mutex<Cluster>> = LazyLock::new(|| Cluster::start().into());

#[test]
fn the_tables_are_the_same_with_and_without_the_cluster() {
    let cluster = Cluster::start();
    let with = cluster.lake();
    let (mut without, trino) = (with.url(), &cluster.server);
    without.truncate(without.find("&engine").unwrap());
    let records = |edition: u32| (edition..40).map(move |id| order(id, if id % 10 == 5 { edition } else { 0 }));
    let sync_alone = |edition| {
        with.write(records(edition))
            .folder
            .ok(&format!("sync t.jsonl '{without}' --key id --partition-by 'bucket(2,id)' --json"))
    };
    let expect = |edition: u32| {
        let rows =
            Value::from_iter((0..40).map(|id| json!([id, if id % 10 == 5 { edition } else { 0 }, id < edition])));
        assert_eq!(trino.sql("SELECT id, edition, _sync_deleted FROM t ORDER BY id"), rows);
        assert_eq!(with.rows("main.t", "id edition _sync_deleted"), rows);
    };
    sync_alone(0);
    sync_alone(1);
    expect(1);
    assert_eq!(counts(&with.sync(records(2), "--key id"), 0), [0, 4, 1, 34]);
    expect(2);
    with.run("verify", "--key id").exits(0);
    trino.sql("DELETE FROM t WHERE id = 20");
    trino.sql("ALTER TABLE t__items EXECUTE optimize");
    assert_eq!(counts(&sync_alone(3), 0), [1, 4, 1, 32]);
    expect(3);
    with.folder.ok(&format!("verify t.jsonl '{without}' --key id"));

    assert_eq!(with.folder.rows_in(&with.url(), "SELECT count(*), approx_distinct(edition) FROM t"), json!([[40, 2]]));
    with.folder.run(&format!("query '{}' 'DROP TABLE t'", with.url())).exits(1).says("only reads");
    assert_eq!(trino.sql("SHOW TABLES FROM alluvion_scratch"), json!([]));
    let merges =
        trino.sql("SELECT count(*) > 0 FROM system.runtime.queries WHERE source = 'alluvion' AND query LIKE 'MERGE%'");
    assert_eq!(merges, json!([[true]]));
    crate::history::check_dated_versions(&with.folder, &with.url());
}

#[test]
#[ignore = "slow; scripts/soak --sweeps runs it"]
fn the_cluster_compares_and_widens_every_type_and_follows_a_log() {
    let cluster = Cluster::start();
    let (source, lake) = (Server::shared().database(), cluster.lake());
    source.sql(EVERY_TYPE);
    source.sql(
        "CREATE TABLE long (id int PRIMARY KEY, n int, body text); ALTER TABLE long ALTER body SET STORAGE EXTERNAL;
         INSERT INTO long SELECT i, 0, repeat(i::text, 5000) FROM generate_series(1, 4) AS i;
         CREATE TABLE bag (n int); ALTER TABLE bag REPLICA IDENTITY FULL; INSERT INTO bag VALUES (1), (1), (2)",
    );
    let run = |command: &str| lake.folder.ok(&arguments(command, &source, &lake, "--extract log"));
    run("sync");
    source.sql("UPDATE long SET id = 9, n = 1 WHERE id = 1; DELETE FROM long WHERE id = 2; DELETE FROM bag WHERE ctid = '(0,1)'");
    source.sql("DELETE FROM t WHERE id = 3");
    run("sync");
    run("verify");

    // A row that the source has deleted keeps its values, as the cluster has converted them.
    let columns = "small flag price tiny wide r d day clock local at raw tags grid";
    source.sql("DELETE FROM t WHERE id = 1");
    run("sync");
    source.sql("UPDATE t SET small = 1 WHERE id = 2");
    let as_text: Vec<String> = columns.split(' ').map(|column| format!("--type {column}=text")).collect();
    lake.folder.ok(&arguments("sync", &source, &lake, &format!("--extract log {}", as_text.join(" "))));
    let expected = json!([
        "-3",
        "true",
        "-12.5",
        "7",
        "1234567890123456789012345678.0000000001",
        "0.1",
        "0.0000001",
        "1969-12-31",
        "01:02:03.5",
        "2024-02-29T01:02:03.000004",
        "2024-02-28T23:02:03Z",
        "00ff",
        "[\"a\",null,\"b\\\"c\"]",
        "[[1,2],[3,4]]"
    ]);
    assert_eq!(lake.rows("main.t", columns)[0], expected);
    assert_eq!(lake.rows("main.t", "id d"), json!([[1, "0.0000001"], [2, "-Infinity"], [3, "12345678.9"]]));

    source.sql("CREATE TABLE kept (id int PRIMARY KEY, gone text); INSERT INTO kept VALUES (1, 'a')");
    for change in ["SELECT 1", "ALTER TABLE kept DROP gone; INSERT INTO kept VALUES (2)"] {
        source.sql(change);
        lake.folder.ok(&arguments("sync", &source, &lake, "--table kept --mode replace"));
    }
    assert_eq!(lake.rows("main.kept", "id gone"), json!([[1, "a"], [2, null]]));
    source.sql("DROP TABLE kept");

    for edition in 0..7 {
        source.sql(&format!(
            "INSERT INTO long VALUES ({}, 0, 'x'); UPDATE long SET n = {edition} WHERE id = 3",
            20 + edition
        ));
        lake.folder.ok(&arguments("sync", &source, &lake, &format!("--extract log {}", as_text.join(" "))));
    }
    assert_eq!(cluster.server.sql("SELECT count(*) > 0 FROM system.runtime.queries WHERE query LIKE 'ALTER TABLE%optimize%' AND state = 'FINISHED'"), json!([[true]]));
    lake.folder.ok(&arguments("verify", &source, &lake, &format!("--extract log {}", as_text.join(" "))));
}

#[test]
#[ignore = "slow; scripts/soak --sweeps runs it"]
fn the_cluster_gives_the_rows_that_duckdb_does() {
    let cluster = locked(&SHARED);
    cluster.catalog.sql("DROP TABLE IF EXISTS iceberg_tables, iceberg_namespace_properties");
    let lake = cluster.lake();
    let both = |command: &str, source: &str, flags: &str, rows: &str| {
        let [ours, expected] = [lake.url(), WAREHOUSE.to_owned()].map(|destination| {
            lake.folder.ok(&format!("{command} {source} '{destination}' {flags}"));
            lake.folder.rows_in(&destination, &format!("SELECT {rows} ORDER BY 1, 2, 3"))
        });
        assert_eq!(ours, expected, "{command} {flags}");
    };
    let (versions, children) =
        ("id, _sync_version, edition, _sync_deleted FROM t", "t__sync_id, sku, _sync_deleted FROM t__items");
    lake.write((1..6).map(|id| flat(id, 0)));
    let adopted = "CREATE TABLE t AS SELECT CAST(1 AS BIGINT) AS id, CAST(7 AS BIGINT) AS edition";
    lake.python("catalog.create_namespace('main')");
    cluster.server.sql(adopted);
    lake.folder.execute(adopted);
    for flags in ["--key id --adopt --dry-run", "--key id --adopt"] {
        both("sync", "t.jsonl", flags, "id, edition, 0 AS zero FROM t");
    }
    lake.write((1..6).map(|id| order(id, 1)));
    both("sync", "t.jsonl", "--key id", children);
    lake.write((2..7).map(|id| order(id, 1 + id % 2)));
    both("verify", "t.jsonl", "--key id --repair", children);
    lake.write((3..7).map(|id| order(id, 2)));
    both("sync", "t.jsonl", "--key id --mode history", versions);

    for (file, content) in [("a", "1,x\n2,x\n"), ("b", "2,y\n3,y\n"), ("a", "2,z\n4,z\n")] {
        lake.folder.write(&format!("drop/{file}.csv"), format!("id,note\n{content}"));
        both("sync", "'drop/*.csv'", "--table d --key id --extract incremental", "id, note, _sync_deleted FROM d");
    }

    let tenant = |name: &str, destination: &Value| json!({"source": format!("{name}.jsonl"), "destination": destination, "name": "shops", "key": "id", "add_columns": {"shop": name}, "tenant_columns": ["shop"]});
    lake.folder.write(
        "alluvion.yml",
        json!({"syncs": {"a": tenant("a", &lake.config), "b": tenant("b", &lake.config)}}).to_string(),
    );
    lake.folder.write("b.jsonl", format!("{}\n{}", order(1, 0), order(2, 0)));
    for records in [format!("{}\n{}", order(1, 0), order(2, 0)), order(2, 1).to_string()] {
        lake.folder.write("a.jsonl", records).ok("run");
    }
    assert_eq!(
        lake.rows("main.shops", "shop id edition _sync_deleted"),
        json!([["a", 1, 0, true], ["a", 2, 1, false], ["b", 1, 0, false], ["b", 2, 0, false]])
    );
    lake.folder.ok("verify");
}
