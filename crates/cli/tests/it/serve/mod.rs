//! `serve`: its schedules, its API and its page.

mod api;
mod page;
mod restarts;
mod schedules;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvion_testing::web::{self, Response};
use serde_json::{Value, json};

use crate::pair::{Follower, wait_until};
use crate::support::{Folder, WAREHOUSE};

pub struct Served {
    process: Follower,
    port: u16,
}

impl Served {
    pub fn start(folder: &Folder, flags: &str) -> Self {
        let process = Follower::logging_to(folder, &format!("serve --listen 127.0.0.1:0 {flags}"), "log");
        wait_until("the server says something", || folder.read("log").contains('\n'));
        let log = folder.read("log");
        let (_, rest) = log.split_once("listening on http://127.0.0.1:").expect(&log);
        Self { process, port: rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap() }
    }

    fn ask(&self, method: &str, target: &str, headers: &[(&str, &str)]) -> (u16, String) {
        web::ask(self.port, method, target, headers, "")
    }

    #[track_caller]
    fn get(&self, target: &str) -> Value {
        let (status, body) = self.ask("GET", &format!("/api/{target}"), &[]);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    fn post(&self, target: &str) -> u16 {
        self.ask("POST", &format!("/api/syncs/{target}"), &[]).0
    }

    #[track_caller]
    fn sync(&self, name: &str) -> Value {
        self.get(&format!("syncs/{name}"))["sync"].take()
    }

    fn jobs(&self, sync: &str) -> Vec<Value> {
        self.get(&format!("jobs?sync={sync}"))["jobs"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn reaches(&self, sync: &str, state: &str) {
        wait_until(&format!("{sync} is {state}"), || self.sync(sync)["state"] == state);
    }

    /// Asks for a run, and waits for its end.
    #[track_caller]
    fn runs(&self, sync: &str, state: &str) {
        assert_eq!(self.post(&format!("{sync}/run")), 202);
        self.reaches(sync, state);
    }

    /// Gives the next server, once it has read the past of this sync.
    #[track_caller]
    fn restart(self, folder: &Folder, sync: &str) -> Self {
        self.stop();
        let next = Self::start(folder, "");
        wait_until("the past is read", || next.sync(sync)["state"] != "starting");
        next
    }

    #[track_caller]
    fn has_metric(&self, line: &str) {
        let (_, metrics) = self.ask("GET", "/metrics", &[]);
        assert!(metrics.contains(&format!("alluvion_{line}\n")), "{metrics}");
    }

    fn stop(self) {
        self.process.terminate().exits(0);
    }
}

/// Each sync goes to the warehouse, unless it says otherwise.
pub fn write_project(folder: &Folder, mut project: Value) {
    for sync in project["syncs"].as_object_mut().unwrap().values_mut() {
        sync.as_object_mut().unwrap().entry("destination").or_insert(WAREHOUSE.into());
    }
    folder.write("alluvion.yml", format!("{project:#}"));
}

/// An API whose tickets wait until it is opened.
struct Gate(web::Server, Arc<AtomicBool>);

impl Gate {
    fn new() -> Self {
        let is_open = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&is_open);
        let answer = move |request: &web::Request| {
            wait_until("the gate opens", || request.path != "/tickets" || seen.load(Ordering::SeqCst));
            Response::ok(json!([{"id": 1}, {"id": 2}]))
        };
        Self(web::Server::start(answer), is_open)
    }

    fn sync(&self, schedule: Option<&str>) -> Value {
        let source = json!({"type": "http", "base_url": format!("http://127.0.0.1:{}", self.0.port())});
        json!({"source": source, "schedule": schedule, "tables": {"tickets": {"path": "/tickets", "key": "id"}}})
    }

    fn open(&self) {
        self.1.store(true, Ordering::SeqCst);
    }
}
