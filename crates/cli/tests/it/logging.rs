//! What `-v`, `-vv` and `RUST_LOG` show, and what a long wait says without them.

use std::io::{BufRead, BufReader};

use alluvion_testing::mysql;
use alluvion_testing::web::{Response, Server};
use serde_json::json;

use crate::pair::Pair;
use crate::support::{Folder, Run, WAREHOUSE};

/// Runs until a line has these words, and gives that line. Then the obstacle goes, and the run must end well.
fn said_while<T>(folder: &Folder, arguments: &str, words: &str, obstacle: T) -> String {
    let mut child = folder.command(arguments).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains(words)).expect("it never said so");
    drop(obstacle);
    let rest: Vec<String> = lines.collect();
    assert!(child.wait().unwrap().success(), "{rest:?}");
    line
}

#[test]
fn requests_times_and_statements_are_shown_without_secrets_or_values() {
    let api = Server::start(|request| match request.path.as_str() {
        "/users" => Response::ok(json!([{"id": "private-id", "name": "private-name"}])),
        _ => Response::ok(json!([{"id": 1}])),
    });
    let tables = json!({"users": {"path": "users", "key": "id"}, "posts": {"path": "users/{parent.id}/posts", "parent": "users"}});
    let source = json!({"type": "http", "base_url": api.url, "backoff": "10ms", "auth": {"api_key": {"param": "k", "token": "private-key"}}});
    let folder = Folder::new();
    folder.write(
        "alluvion.yml",
        json!({"syncs": {"s": {"source": source, "destination": WAREHOUSE, "tables": tables}}}).to_string(),
    );

    api.fail_at(0, alluvion_testing::web::Fault::Status(502));
    let verbose = folder
        .ok("run -v")
        .says("users: 502 in")
        .says("trying again")
        .says("posts: 200 in")
        .says("the table took")
        .stderr;
    let with_sql = folder.ok("run -vv").says("DuckDB: BEGIN").stderr;
    assert!(!verbose.contains("DuckDB: ") && !(verbose + &with_sql).contains("private"), "{with_sql}");
    assert!(!folder.ok("run").stderr.contains("debug"));
    let chosen = Run::from(folder.command("run").env("RUST_LOG", "alluvion_http_client=debug").output().unwrap());
    assert!(!chosen.says("200 in").stderr.contains("took"));
}

#[test]
fn a_wait_for_a_lock_in_postgres_names_its_holder() {
    let pair = Pair::new("create table t (id int primary key)");
    let mut holder = pair.source.client();
    holder.batch("set application_name = 'migration'; begin; lock table t").unwrap();
    let line = said_while(&pair.folder, &pair.arguments("sync", "--table t"), "waiting for a lock", holder);
    assert!(line.contains("migration, idle in transaction"), "{line}");
}

#[test]
fn a_wait_for_a_lock_in_mysql_names_its_holder() {
    let server = mysql::Server::start(mysql::Flavor::MySql, &["--performance-schema=ON"]);
    let (source, folder) = (server.database(), Folder::new());
    let mut holder = source.session();
    let id =
        holder.sql("create table t (id int primary key); lock tables t write; select connection_id()")[0][0].clone();
    let line = said_while(&folder, &format!("sync {} {WAREHOUSE}", source.url()), "waiting for a table", holder);
    assert!(line.contains(&format!("held by connection {id} ")), "{line}");
}

#[test]
fn a_wait_for_a_file_names_its_holder() {
    let folder = Folder::new();
    let holder = duckdb::Connection::open(folder.write("t.csv", "id\n1\n").path(WAREHOUSE)).unwrap();
    let line = said_while(&folder, &format!("sync t.csv {WAREHOUSE}"), "waiting for", holder);
    assert!(line.contains(&format!("PID {}", std::process::id())), "{line}");
}

#[test]
fn retries_are_told_once_they_have_taken_long() {
    let refusals: [(fn() -> Response, _, _); 2] = [
        (|| Response::new(502, ""), "trying again", "502"),
        (|| Response::new(503, "").with("Retry-After", 2), "asks for a wait", "of 2 s"),
    ];
    for (refusal, words, detail) in refusals {
        let (folder, is_down) = (Folder::new(), std::sync::Arc::new(()));
        let obstacle = std::sync::Arc::downgrade(&is_down);
        let api = Server::start(move |_| if obstacle.strong_count() > 0 { refusal() } else { Response::ok("[]") });
        let sync = json!({"source": {"type": "http", "base_url": api.url}, "destination": WAREHOUSE, "tables": {"t": {"path": "t"}}});
        folder.write("alluvion.yml", json!({"syncs": {"s": sync}}).to_string());
        let line = said_while(&folder, "run", words, is_down);
        assert!(["warning", "127.0.0.1", detail].iter().all(|part| line.contains(part)), "{line}");
    }
}
