//! REST catalogs. A server in front of SeaweedFS's adds faults, and stands in for what that lacks: tokens, vended keys and transactions.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use alluvion_testing::web::{self, Request, Response};
use alluvion_testing::{pyiceberg, seaweedfs};
use serde_json::{Value, json};

use super::{Lake, flat, order};
use crate::support::{Folder, Run};

fn forward(method: &str, target: &str, body: &str) -> (u16, String) {
    web::ask(seaweedfs::Server::shared().catalog_port(), method, target, &[("Content-Type", "application/json")], body)
}

fn pass_on(request: &Request) -> Response {
    let (status, body) = forward(&request.method, &request.target, &String::from_utf8_lossy(&request.body));
    Response::new(status, body)
}

/// The same lake, reached through a server.
fn behind(lake: &Lake, front: &web::Server) -> Lake {
    let mut config = lake.config.clone();
    config.as_object_mut().unwrap().remove("sigv4");
    Lake { folder: Folder::new(), config }.with("catalog", format!("http://127.0.0.1:{}", front.port()))
}

/// The table that a request commits to.
fn committed_to(request: &Request) -> Option<&str> {
    request.path.split_once("/tables/").filter(|_| request.method == "POST").map(|(_, table)| table)
}

fn run_project(lake: &Lake) -> Run {
    let project = json!({"syncs": {"shop": {"source": "t.jsonl", "destination": lake.config, "key": "id"}}});
    lake.folder.write("alluvion.yml", project.to_string()).run("run")
}

/// Refuses every request from a table's next snapshot on.
struct Cutter {
    front: web::Server,
    /// The table, and whether its snapshot has come.
    state: Arc<Mutex<(&'static str, bool)>>,
}

impl Cutter {
    fn start() -> Self {
        let state = Arc::new(Mutex::new(("", false)));
        let shared = Arc::clone(&state);
        let front = web::Server::start(move |request| {
            let mut state = shared.lock().unwrap();
            state.1 |= committed_to(request) == Some(state.0)
                && String::from_utf8_lossy(&request.body).contains("add-snapshot");
            if state.1 { Response::new(400, "cut off") } else { pass_on(request) }
        });
        Self { front, state }
    }

    fn cut_at(&self, table: &'static str, lake: &Lake, flags: &str) {
        *self.state.lock().unwrap() = (table, false);
        lake.run("sync", flags).exits(1).says("cut off");
        *self.state.lock().unwrap() = ("", false);
    }
}

#[test]
fn a_commit_that_is_cut_off_at_any_table_is_completed_once_even_over_another_writers_files() {
    let (direct, cutter) = (Lake::rest(), Cutter::start());
    let lake = behind(&direct, &cutter.front);
    let records = |edition: u32| (0..30).map(move |id| order(id, if id == 2 { edition } else { 0 }));
    lake.sync(records(0), "--key id --mode history");
    for (edition, table) in (1..).zip(["t__items", "t", "heads"]) {
        cutter.cut_at(table, lake.write(records(edition)), "--key id --mode history");
        if table == "t" {
            direct.eval("t.overwrite(t.scan().to_arrow())");
        }
        lake.run("sync", "--key id --mode history").exits(0);
        let versions =
            "sorted([r['edition'], r['_sync_valid_to'] is None] for r in t.scan('id == 2').to_arrow().to_pylist())";
        assert_eq!(
            direct.eval(versions),
            Value::from_iter((0..=edition).map(|own| json!([own, own == edition]))),
            "{table}"
        );
        lake.run("verify", "--key id --mode history").exits(0);
    }
}

#[test]
fn a_commit_that_is_completed_under_rewrite_brings_no_delete_file() {
    let (direct, cutter) = (Lake::rest(), Cutter::start());
    let lake = behind(&direct, &cutter.front).with("merge_files", "rewrite");
    lake.upsert([flat(1, 0), flat(2, 0)]);
    lake.upsert([flat(3, 0)]);
    cutter.cut_at("t", lake.write([flat(1, 1)]), "--key id --deletes ignore");
    direct.eval("t.overwrite(t.scan().to_arrow().combine_chunks())");
    // Another sync completes it, and that looks after no table but its own.
    lake.run("sync", "--table other").exits(0);
    assert_eq!(direct.rows("main.t", "id edition"), json!([[1, 1], [2, 0], [3, 0]]));
    assert_eq!(direct.file_counts()[1], 0);
}

#[test]
fn a_commit_that_a_gateway_sends_twice_counts_once_and_keeps_its_files() {
    let direct = Lake::rest();
    let front = web::Server::start(|request| {
        committed_to(request).into_iter().for_each(|_| drop(pass_on(request)));
        pass_on(request)
    });
    let lake = behind(&direct, &front);
    lake.upsert((0..3).map(|id| flat(id, 0)));
    // So many of its rows are deleted that the first file is compacted.
    lake.upsert([flat(1, 1)]);
    assert_eq!(direct.rows("main.t", "id edition"), json!([[0, 0], [1, 1], [2, 0]]));
    assert_eq!(
        direct.eval("[s.summary.operation.value for s in t.snapshots()]"),
        json!(["append", "overwrite", "replace"])
    );
}

#[test]
fn a_table_that_refuses_its_commit_holds_up_no_other() {
    let direct = Lake::rest();
    let front = web::Server::start(|request| {
        if committed_to(request) == Some("t") { Response::new(403, "not yours") } else { pass_on(request) }
    });
    let lake = behind(&direct, &front);
    lake.write([order(1, 1)]).run("sync", "--key id").exits(1).says("not yours");
    lake.run("sync", "--key id --table other").exits(0);
    assert_eq!(direct.rows("alluvion_state.heads", "table_name"), json!([["other"]]));
}

#[test]
fn a_load_is_rebased_over_files_that_another_writer_has_rewritten() {
    let (direct, rewrites) = (Lake::rest(), Arc::new(AtomicUsize::new(0)));
    direct.sync((0..30).map(|id| flat(id, 0)), "--key id");
    let (config, count, loads) = (direct.config.clone(), Arc::clone(&rewrites), AtomicUsize::new(0));
    // The table is loaded for the preflight, the census, the plan, the draft, and then for the commit.
    let front = web::Server::start(move |request| {
        if request.path.ends_with("/tables/t") && request.method == "GET" && loads.fetch_add(1, Ordering::SeqCst) < 6 {
            pyiceberg::run(&config, "t = catalog.load_table('main.t')\nt.overwrite(t.scan().to_arrow())");
            count.fetch_add(1, Ordering::SeqCst);
        }
        pass_on(request)
    });
    let run = behind(&direct, &front).sync((0..30).map(|id| flat(id, u32::from(id == 7))), "--key id --adopt");
    assert!(rewrites.load(Ordering::SeqCst) >= 4 && !run.stderr.contains("trying again"), "{run:?}");
    assert_eq!(
        direct.rows("main.t", "id edition"),
        Value::from_iter((0..30).map(|id| json!([id, u32::from(id == 7)])))
    );
}

#[test]
fn a_token_from_oauth_gets_vended_keys_and_one_transaction() {
    let direct = Lake::rest();
    let prefix = direct.config["prefix"].clone();
    let keys = json!({"s3.access-key-id": seaweedfs::KEY, "s3.secret-access-key": seaweedfs::SECRET});
    let front = web::Server::start(move |request| match request.path.as_str() {
        "/token" if request.param("client_secret") == "hush" => {
            Response::ok(json!({"access_token": "open-sesame", "expires_in": 3600}))
        }
        _ if request.header("authorization") != "Bearer open-sesame" => Response::new(401, "who are you?"),
        "/v1/config" if request.param("warehouse") == "sales" => Response::ok(
            json!({"defaults": {}, "overrides": {"prefix": prefix}, "endpoints": ["POST /v1/{prefix}/transactions/commit"]}),
        ),
        path if path.ends_with("/transactions/commit") => {
            for change in request.json()["table-changes"].as_array().unwrap() {
                let [namespace, table] = [&change["identifier"]["namespace"][0], &change["identifier"]["name"]]
                    .map(|name| name.as_str().unwrap());
                let target = path.replace("transactions/commit", &format!("namespaces/{namespace}/tables/{table}"));
                assert_eq!(forward("POST", &target, &change.to_string()).0, 200);
            }
            Response::new(204, "")
        }
        _ => match forward(&request.method, &request.target, &String::from_utf8_lossy(&request.body)) {
            (200, body)
                if body.contains("metadata-location")
                    && request.header("x-iceberg-access-delegation") == "vended-credentials" =>
            {
                let mut table: Value = serde_json::from_str(&body).unwrap();
                let wrong = json!({"prefix": "s3://", "config": {"s3.access-key-id": "wrong", "s3.secret-access-key": "wrong"}});
                table["storage-credentials"] =
                    json!([wrong, {"prefix": table["metadata"]["location"], "config": keys}]);
                Response::ok(table)
            }
            (status, body) => Response::new(status, body),
        },
    });
    let url = format!("http://127.0.0.1:{}", front.port());
    let oauth =
        json!({"oauth2": {"token_url": format!("{url}/token"), "client_id": "alluvion", "client_secret": "hush"}});
    let config = json!({"type": "iceberg", "catalog": url, "warehouse": "sales", "auth": oauth, "endpoint": direct.config["endpoint"]});
    let lake = Lake { folder: Folder::new(), config };
    run_project(lake.write([order(1, 1)])).exits(0);
    assert_eq!(direct.rows("main.t__items", "sku"), json!([["1-0"]]));
    let is_the_load = |request: &Request| {
        ["\"t\"", "\"t__items\"", "\"heads\""]
            .iter()
            .all(|table| String::from_utf8_lossy(&request.body).contains(table))
    };
    assert!(
        front.requests().iter().any(|request| request.path.ends_with("/transactions/commit") && is_the_load(request))
    );

    let lake = lake.with("auth", json!({"bearer": "open-sesame"}));
    run_project(lake.write([order(1, 2)])).exits(0);
    assert_eq!(direct.rows("main.t__items", "sku"), json!([["2-0"]]));
    let refused = run_project(&lake.with("auth", json!({"bearer": "a-wrong-token"}))).exits(1).says("401");
    assert!(!refused.stderr.contains("a-wrong-token"));
}

#[test]
fn writers_of_different_tables_share_a_new_lake() {
    for lake in [Lake::embedded(), Lake::rest()] {
        lake.write([order(1, 1)]);
        let start =
            |at| lake.folder.command(&format!("sync t.jsonl '{}' --key id --table t{at}", lake.url())).spawn().unwrap();
        for child in [1, 2, 3].map(start) {
            Run::from(child.wait_with_output().unwrap()).exits(0);
        }
        assert_eq!(lake.rows("alluvion_state.heads", "table_name version"), json!([["t1", 1], ["t2", 1], ["t3", 1]]));
        assert_eq!(lake.rows("alluvion_state.jobs", "status"), json!([["succeeded"], ["succeeded"], ["succeeded"]]));
        assert_eq!(lake.rows("alluvion_state.format", "version"), json!([[2]]));
    }
}
