//! A source that is a server, and a destination for it.

use std::process::Child;
use std::time::{Duration, Instant};

use alluvion_core::{Access, ByteSize, Job, Source, Stop, Table};
use alluvion_duckdb::Settings;
use alluvion_engine::{Phase, RunOptions, SyncSpec};
use alluvion_testing::postgres::{Database, Server};
use serde_json::Value;

use crate::support::{Folder, Run, WAREHOUSE};

pub trait Origin {
    fn url(&self) -> String;
}

pub struct Pair<S> {
    pub folder: Folder,
    pub source: S,
    /// None for DuckDB.
    pub target: Option<Database>,
}

impl<S: Origin> Pair<S> {
    pub fn of(source: S) -> Self {
        Self { folder: Folder::new(), source, target: None }
    }

    pub fn into_postgres(self) -> Self {
        Self { target: Some(Server::shared().database()), ..self }
    }

    pub fn destination(&self) -> String {
        self.target.as_ref().map_or(WAREHOUSE.to_owned(), Database::url)
    }

    pub fn arguments(&self, command: &str, flags: &str) -> String {
        format!("{command} '{}' '{}' {flags}", self.source.url(), self.destination())
    }

    pub fn run(&self, command: &str, flags: &str) -> Run {
        self.folder.run(&self.arguments(command, flags))
    }

    #[track_caller]
    pub fn sync(&self, flags: &str) -> Run {
        self.run("sync", flags).exits(0)
    }

    /// How many records a sync reads for its first table.
    #[track_caller]
    pub fn read(&self, flags: &str) -> u64 {
        self.sync(&format!("{flags} --json")).json()["jobs"][0]["tables"][0]["read"].as_u64().unwrap()
    }

    pub fn follow(&self, flags: &str) -> Follower {
        Follower::start(&self.folder, &self.arguments("sync", &format!("{flags} --follow")))
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        self.try_rows(sql).unwrap_or_else(|run| panic!("{run:?}"))
    }

    fn try_rows(&self, sql: &str) -> Result<Value, Run> {
        let run =
            Run::from(self.folder.command("query --format json").args([&self.destination(), sql]).output().unwrap());
        let values = |row: &Value| row.as_object().unwrap().values().cloned().collect::<Value>();
        if run.code == Some(0) { Ok(run.json().as_array().unwrap().iter().map(values).collect()) } else { Err(run) }
    }

    #[track_caller]
    pub fn wait_for(&self, sql: &str, expected: &Value) {
        wait_until(&format!("{sql} gives {expected}"), || self.try_rows(sql).is_ok_and(|rows| rows == *expected));
    }

    /// Syncs in process, where a step can be small, and calls `at_step` after each commit with their number so far.
    pub fn in_steps(
        &self,
        source: &dyn Source,
        table: Table,
        stop: &Stop,
        mut at_step: impl FnMut(u32, &Stop) + Send,
    ) -> Job {
        let settings = Settings { access: Access::Write, memory: ByteSize::mib(128), stop: stop.clone() };
        let mut destination = alluvion_duckdb::open(&self.folder.path(WAREHOUSE), &settings).unwrap();
        let first_wait = std::time::Duration::from_millis(10);
        let options =
            RunOptions { step_size: ByteSize(20_000), first_wait, stop: stop.clone(), ..RunOptions::default() };
        let (sync, mut steps) = (SyncSpec { name: None, tables: vec![table] }, 0);
        let report = alluvion_engine::run(&sync, source, destination.as_mut(), &options, &mut |progress| {
            if progress.phase == Phase::Committed {
                steps += 1;
                at_step(steps, stop);
            }
        });
        destination.close().unwrap();
        report.unwrap().job
    }
}

pub fn stop_at_second(step: u32, stop: &Stop) {
    stop.flag().store(step >= 2, std::sync::atomic::Ordering::SeqCst);
}

/// The limit only keeps a broken build from hanging.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(180), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// A run that does not end by itself, which is killed when it is dropped.
pub struct Follower(Option<Child>);

impl Follower {
    pub fn start(folder: &Folder, arguments: &str) -> Self {
        Self(Some(folder.command(arguments).spawn().unwrap()))
    }

    /// Its standard error goes to this file of the folder.
    pub fn logging_to(folder: &Folder, arguments: &str, log: &str) -> Self {
        Self(Some(folder.command(arguments).stderr(std::fs::File::create(folder.path(log)).unwrap()).spawn().unwrap()))
    }

    pub fn terminate(mut self) -> Run {
        let child = self.0.take().unwrap();
        assert!(std::process::Command::new("kill").arg(child.id().to_string()).status().unwrap().success());
        child.wait_with_output().unwrap().into()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            drop(child.kill().and_then(|()| child.wait()));
        }
    }
}
