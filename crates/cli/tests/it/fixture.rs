//! What the release of format 1 has stored, as committed in `tests/fixtures`, goes on without a reload.
//!
//! The servers that it read are gone. So the test starts others with the same rows, and puts their addresses, ids and
//! places in their logs into the stored positions. `upgrades.rs` has that release write on live servers instead.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use alluvion_testing::postgres::{Database, Server};
use alluvion_testing::salesforce::StandIn;
use alluvion_testing::web::{self, Response};
use serde_json::{Value, json};

use crate::logs::sources::Change::Insert;
use crate::logs::sources::{Logged, Mongo, MySql, Postgres};
use crate::pair::Origin;
use crate::salesforce::{change, with_accounts};
use crate::support::{Folder, Run, WAREHOUSE, checkout, lines, tool};

/// The keys in a position whose values only the server can give, by the starts of the syncs' names.
const OF_SERVER: [(&str, &[&str]); 5] = [
    ("postgres", &["server", "slot", "publication", "lsn", "copy", "source", "horizon", "seen", "files"]),
    ("mysql", &["server", "file", "offset", "gtids", "born"]),
    ("mongodb", &["next", "uuid", "last_change", "columns"]),
    ("http", &["label"]),
    ("salesforce", &[]),
];

struct Sources {
    postgres: Postgres,
    mysql: MySql<false>,
    mongodb: Mongo,
    salesforce: StandIn,
    api: web::Server,
    tickets: Arc<AtomicUsize>,
}

fn fixture(name: &str) -> PathBuf {
    checkout("crates/cli/tests/fixtures/format-1").join(name)
}

fn copy(from: &Path, to: &Path) {
    Run::from(Command::new("cp").arg("-R").args([from, to]).output().unwrap()).exits(0);
}

fn unpack_warehouse(folder: &Folder) {
    let (packed, mut file) = (std::fs::File::open(fixture("warehouse.duckdb.gz")).unwrap(), Vec::new());
    flate2::read::GzDecoder::new(packed).read_to_end(&mut file).unwrap();
    folder.write(WAREHOUSE, file);
}

/// The released project's files, with its DuckDB file.
pub fn with_warehouse() -> Folder {
    let folder = Folder::new();
    copy(&fixture("project/."), &folder.path(""));
    unpack_warehouse(&folder);
    folder
}

impl Sources {
    fn start() -> Self {
        let tickets = Arc::new(AtomicUsize::new(2));
        let count = Arc::clone(&tickets);
        let api = web::Server::start(move |request| {
            let ids = request.number("since").max(1)..=count.load(Ordering::Relaxed);
            Response::ok(ids.map(|id| json!({"id": id})).collect::<Value>())
        });
        let (postgres, mysql, mongodb) = (Logged::new(false), Logged::new(false), Logged::new(false));
        let sources = Self { postgres, mysql, mongodb, salesforce: with_accounts(3), api, tickets };
        sources.insert(1..=3, 1);
        sources
    }

    fn insert(&self, ids: std::ops::RangeInclusive<i32>, n: i32) {
        let changes = [Insert(ids, n, 1)];
        self.postgres.apply(&changes);
        self.mysql.apply(&changes);
        self.mongodb.apply(&changes);
    }

    fn project(&self, warehouse: &Database) -> Folder {
        let folder = Folder::new().with_variables([
            ("WAREHOUSE", warehouse.url()),
            ("POSTGRES", self.postgres.url()),
            ("MYSQL", self.mysql.url()),
            ("MONGODB", self.mongodb.url()),
            ("SALESFORCE", self.salesforce.server.url.clone()),
            ("API", self.api.url.clone()),
        ]);
        copy(&fixture("project/."), &folder.path(""));
        folder
    }
}

/// Gives these keys the other's values, at any depth. No key is added or removed, so the format stays the old one.
fn graft(old: &mut Value, new: &Value, keys: Option<&[&str]>) {
    let is_record = |fields: &serde_json::Map<_, _>| fields.keys().all(|key: &String| new.get(key).is_some());
    match old {
        Value::Object(fields) if keys.is_some() || is_record(fields) => {
            for (key, value) in fields.iter_mut().filter(|(key, _)| new.get(key).is_some()) {
                graft(value, &new[key], keys.filter(|keys| !keys.contains(&key.as_str())));
            }
        }
        _ if keys.is_none() => *old = new.clone(),
        _ => {}
    }
}

/// `fresh` has just loaded the same rows from the new servers.
fn move_to_new_servers(old: &Folder, fresh: &Folder) {
    let parsed = |text: &Value| serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap();
    let quoted = |json: &Value| json.to_string().replace('\'', "''");
    let keys_of =
        |sync: &Value| OF_SERVER.iter().find(|(start, _)| sync.as_str().unwrap().starts_with(start)).unwrap().1;
    let mut statements = String::new();
    for row in fresh.rows("select schema_name || '.' || table_name, feeds from _alluvion.heads").as_array().unwrap() {
        let (is_it, new) =
            (format!("schema_name || '.' || table_name = '{}'", row[0].as_str().unwrap()), parsed(&row[1]));
        let mut feeds = parsed(&old.rows(&format!("select feeds from _alluvion.heads where {is_it}"))[0][0]);
        graft(&mut feeds[0], &new[0], Some(&["origin", "source_table"]));
        graft(&mut feeds[0]["position"], &new[0]["position"], Some(keys_of(&new[0]["sync"])));
        statements += &format!("update _alluvion.heads set feeds = '{}' where {is_it};", quoted(&feeds));
    }
    for row in fresh.rows("select log_id, head from _alluvion.logs").as_array().unwrap() {
        let (id, new) = (row[0].as_str().unwrap(), parsed(&row[1]));
        let is_it = format!("head ->> 'sync' = '{}'", new["sync"].as_str().unwrap());
        let mut head = parsed(&old.rows(&format!("select head from _alluvion.logs where {is_it}"))[0][0]);
        graft(&mut head, &new, Some(&[keys_of(&new["sync"]), &["id", "origin"]].concat()));
        statements += &format!("update _alluvion.logs set log_id = '{id}', head = '{}' where {is_it};", quoted(&head));
    }
    old.execute(&statements);
}

#[test]
fn what_format_1_has_stored_goes_on_without_a_reload() {
    let (sources, warehouse) = (Sources::start(), Server::shared().database());
    let (folder, fresh) = (sources.project(&warehouse), sources.project(&warehouse));
    unpack_warehouse(&folder);
    warehouse.sql(&std::fs::read_to_string(fixture("warehouse.sql")).unwrap());
    fresh.ok("run http salesforce postgres_log postgres_cursor mysql_log mysql_cursor mongodb_log mongodb_cursor");
    move_to_new_servers(&folder, &fresh);
    let children =
        "select _sync_id, orders__sync_id, _sync_job_id from public.orders__items where sku < 'c' order by sku";
    let ids = || (folder.rows(&children.replace("public.", "")), lines(&warehouse, children));
    let ids_before = ids();

    sources.insert(4..=4, 2);
    sources.tickets.store(3, Ordering::Relaxed);
    change(&sources.salesforce, 0, json!({"Name": "New"}));
    folder.write("in/b.csv", "id,day\n3,2024-03-02\n");
    folder.write("orders.jsonl", folder.read("orders.jsonl") + "{\"id\": 2, \"items\": [{\"sku\": \"c\"}]}\n");
    folder.ok("status");
    assert_eq!(folder.rows("select version from _alluvion.format"), json!([[1]]), "reading migrates nothing");
    let run = folder.ok("run --json");

    let jobs = run.json()["jobs"].as_array().unwrap().clone();
    assert_eq!(jobs.len(), 16);
    for job in jobs {
        assert_eq!(job["tables"][0]["read"], 1, "{job}\n{}", run.stderr);
    }
    assert_eq!(ids(), ids_before);
    let kinds = "select distinct triggered_by, scope from _alluvion.jobs order by 1";
    for destination in [WAREHOUSE, &warehouse.url()] {
        assert_eq!(folder.rows_in(destination, kinds), json!([["command", "all_tables"], [null, null]]));
    }
    for (table, rows) in [("days", 3), ("events", 2), ("orders__items", 3)] {
        let count = format!("select count(*) from {table} where not _sync_deleted");
        assert_eq!(folder.rows(&count), json!([[rows]]));
        assert_eq!(folder.rows_in(&warehouse.url(), &count), json!([[rows]]));
    }
    folder.ok("verify --sync postgres_log --sync mysql_log --sync mongodb_log --sync salesforce --sync nested_to_lake");
}

#[test]
#[ignore = "writes the fixture with the released program"]
fn write_the_fixture() {
    let (sources, warehouse) = (Sources::start(), Server::shared().database());
    let _ = std::fs::remove_dir_all(fixture("project/lake"));
    let folder = sources.project(&warehouse);
    Run::from(folder.command_of(&tool("format-1", "alluvion"), "run").output().unwrap()).exits(0);

    std::fs::remove_dir_all(folder.path("lake/_alluvion/locks")).unwrap();
    copy(&folder.path("lake"), &fixture("project"));
    let file = std::fs::File::create(fixture("warehouse.duckdb.gz")).unwrap();
    let mut packed = flate2::write::GzEncoder::new(file, flate2::Compression::best());
    packed.write_all(&std::fs::read(folder.path(WAREHOUSE)).unwrap()).and_then(|()| packed.try_finish()).unwrap();
    let dump =
        Command::new(Server::shared().bin("pg_dump")).args(["--inserts", "--no-owner", &warehouse.url()]).output();
    let dump = Run::from(dump.unwrap()).exits(0).stdout;
    // Only psql knows the lines that start with a backslash.
    let is_sql = |line: &&str| !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\');
    std::fs::write(fixture("warehouse.sql"), dump.lines().filter(is_sql).collect::<Vec<_>>().join("\n") + "\n")
        .unwrap();
}
