//! APIs as sources, on loopback servers.

mod auth;
mod backfills;
mod children;
mod conduct;
mod csv;
mod cursors;
mod datasette;
mod first_page;
mod paging;
mod progress;
mod reports;
mod windows;

use std::sync::{Arc, Mutex};

use alluvion_testing::web::{FAULTS, Fault, Request, Response, Server};
use serde_json::{Value, json};

pub use self::datasette::{Running, certify};
use crate::singer::merged;
use crate::support::{Folder, Run, WAREHOUSE};

/// A server with a list of records that the test can change, and a project with one sync from it.
struct Api {
    folder: Folder,
    server: Server,
    records: Arc<Mutex<Vec<Value>>>,
}

impl Api {
    /// The records have the ids from 1 to `count`.
    fn new(count: usize, answer: impl Fn(&Request, &mut Vec<Value>) -> Response + Send + Sync + 'static) -> Self {
        let records = Arc::new(Mutex::new((1..=count).map(|id| json!({"id": id})).collect()));
        let served = Arc::clone(&records);
        Self {
            folder: Folder::new(),
            server: Server::start(move |request| answer(request, &mut served.lock().unwrap())),
            records,
        }
    }

    fn configure(&self, source: Value, tables: Value) -> &Self {
        let source = merged(json!({"type": "http", "base_url": self.server.url, "backoff": "10ms"}), source);
        self.folder.write(
            "alluvion.yml",
            json!({"syncs": {"api": {"source": source, "destination": WAREHOUSE, "tables": tables}}}).to_string(),
        );
        self
    }

    /// With just the table `t`.
    fn sync(&self, table: Value) -> Run {
        self.configure(json!({}), json!({"t": merged(json!({"path": "/t", "key": "id"}), table)})).run("run")
    }

    fn run(&self, command: &str) -> Run {
        self.folder.command(command).env("XDG_STATE_HOME", self.folder.path("state")).output().unwrap().into()
    }

    fn set(&self, records: Value) {
        *self.records.lock().unwrap() = records.as_array().unwrap().clone();
    }

    #[track_caller]
    fn live(&self, table: &str) -> String {
        self.folder.rows(&format!(
            "select coalesce(string_agg(id::text, ',' order by id), '') from {table} where not _sync_deleted"
        ))[0][0]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

fn two_from(records: &[Value], offset: usize) -> Vec<Value> {
    records.iter().skip(offset).take(2).cloned().collect()
}

/// Replaces the stored position of a table.
pub fn set_position(folder: &Folder, table: &str, position: Value) {
    let stored = folder.rows(&format!("select feeds from _alluvion.heads where table_name = '{table}'"));
    let mut feeds: Value = serde_json::from_str(stored[0][0].as_str().unwrap()).unwrap();
    feeds[0]["position"] = position;
    folder.execute(&format!("update _alluvion.heads set feeds = '{feeds}' where table_name = '{table}'"));
}

/// Runs a project with a fault at each of its requests, and with each kind of fault. `is_whole` checks the warehouse.
pub fn with_a_fault_at_each_request(server: &Server, run: impl Fn() -> Run, is_whole: impl Fn() -> bool) {
    server.requests();
    run().exits(0);
    let cases = (0..server.requests().len()).flat_map(|at| FAULTS.map(|fault| (at, fault)));
    for (at, fault) in crate::sample::covering(cases, 1, |(at, fault)| vec![at.to_string(), format!("{fault:?}")]) {
        server.fail_at(at, fault);
        let run = run();
        assert!(
            run.code.is_some_and(|code| code <= 2) && !run.stderr.contains("fault in Alluvion") && is_whole(),
            "{fault:?} at request {at}: {run:?}"
        );
        let is_passing = matches!(fault, Fault::Status(503) | Fault::Hangup | Fault::CutOff | Fault::Silence);
        assert!(run.code == Some(0) || !is_passing, "{fault:?} at request {at}: {run:?}");
    }
}

#[test]
fn a_fault_at_any_request_is_outlived_or_deletes_nothing() {
    let api = Api::new(3, |request, records| match request.path.as_str() {
        "/t" => Response::ok(json!({"data": two_from(records, request.number("offset"))})),
        _ => Response::ok(json!({"data": [{"id": request.path}]})),
    });
    let tables = json!({"t": {"path": "/t", "key": "id", "paginate": {"type": "offset"}}, "c": {"parent": "t", "path": "/c/{parent.id}", "key": "id", "concurrency": 1}});
    api.configure(json!({"records": "data", "timeout": "500ms"}), tables);
    let counts = "select (select count(*) from c where not _sync_deleted), count(*) from t where not _sync_deleted";
    with_a_fault_at_each_request(&api.server, || api.run("run"), || api.folder.rows(counts) == json!([[3, 3]]));
}

#[test]
fn a_preview_shows_the_tables_of_a_first_page() {
    let api =
        Api::new(0, |_, _| Response::ok(json!({"data": [{"id": 1, "items": [{"sku": "a"}]}], "next": "/t?more=1"})));
    api.configure(json!({}), json!({"t": {"path": "/t", "records": "data", "paginate": {"type": "next_url"}}}));
    api.run("discover --preview").exits(0).says("t__items").says("sku");
    assert_eq!(api.server.requests().len(), 1);
}

#[test]
fn a_mistake_in_the_config_is_refused_before_any_request() {
    let api = Api::new(0, |_, _| Response::ok("[]"));
    let parent = json!({"path": "/p", "columns": {"email": {"mask": "hash"}}});
    for (table, message) in [
        (json!({}), "has no `path`"),
        (json!({"path": "/t/{parent.id}"}), "the table has no `parent`"),
        (json!({"path": "/t/{parent.id}", "parent": "other"}), "not a table of this sync"),
        (json!({"path": "/t/{parent.id}", "parent": "t"}), "its own parents"),
        (json!({"path": "/t/{parent.email}", "parent": "p"}), "the parent hides"),
        (json!({"path": "/t", "params": {"since": "{cursor}"}}), "needs a cursor"),
        (json!({"path": "/t", "paginate": {"type": "offset", "path": "next"}}), "`path` does not go"),
        (json!({"path": "/t", "paginate": {"type": "offsets"}}), "offset"),
        (json!({"path": "/t", "cursor": "at", "params": {"q": "a and at > {cursor}"}}), "part of a longer text"),
        (json!({"path": "/t/{id}"}), "no placeholder"),
        (json!({"path": "/t", "empty_on": 500}), "an outage"),
        (json!({"path": "/t", "sheet": "a"}), "only for these types of source: file"),
    ] {
        api.configure(json!({}), json!({"p": parent, "t": table})).run("run").exits(2).says(message);
    }
    assert!(api.server.requests().is_empty());
}

#[test]
fn the_example_projects_are_valid() {
    let folder = Folder::new();
    for name in ["github", "jira", "zendesk", "stripe"] {
        let project =
            std::fs::read_to_string(crate::support::checkout(&format!("examples/{name}/alluvion.yml"))).unwrap();
        let variables = project.split("${").skip(1).map(|rest| (rest.split('}').next().unwrap(), "x"));
        // Without a preview, nothing is requested.
        Run::from(folder.write("alluvion.yml", &project).command("discover").envs(variables).output().unwrap())
            .exits(0)
            .says("https://");
    }
}

#[test]
fn a_response_is_decoded_by_its_mark_or_its_charset() {
    let sync = |body: Vec<u8>, kind: &'static str| {
        let api = Api::new(0, move |_, _| Response::of_bytes(body.clone()).with("content-type", kind));
        (api.sync(json!({})), api.folder)
    };
    let (latin, marked) = (b"[{\"id\": \"\xa3\xf3d\xbc\"}]".to_vec(), "\u{feff}[{\"id\": \"Łódź\"}]".encode_utf16());
    for (run, folder) in [
        sync(latin.clone(), "application/json; charset=\"ISO-8859-2\""),
        sync(marked.flat_map(u16::to_le_bytes).collect(), "application/json; charset=utf-8"),
    ] {
        run.exits(0);
        assert_eq!(folder.rows("select id from t"), json!([["Łódź"]]));
    }
    sync(latin, "application/json").0.exits(1).says("not valid UTF-8").says("charset");
}
