//! Files into a real Postgres through the real binary, and batches through its driver.

mod commands;
mod connections;
mod driver;
mod rights;
mod tables;
mod values;
mod views;

use std::process::Child;
use std::time::Duration;

use alluvion_testing::postgres::{Database, PASSWORD, Server};

use crate::support::{Folder, Run, lines};

/// A folder, and an empty database that commands call `DB`.
struct Site {
    folder: Folder,
    database: Database,
    url: String,
}

impl Site {
    fn new() -> Self {
        let database = Server::shared().database();
        Self { folder: Folder::new(), url: database.url(), database }
    }

    fn start(&self, arguments: &str) -> Child {
        self.folder.command(&arguments.replace("DB", &self.url)).env("URL", &self.url).spawn().unwrap()
    }

    /// Whatever is run, the password must not show.
    #[track_caller]
    fn run(&self, arguments: &str) -> Run {
        let run = finish(self.start(arguments));
        assert!(!run.stdout.contains(PASSWORD) && !run.stderr.contains(PASSWORD), "{run:?}");
        run
    }

    #[track_caller]
    fn ok(&self, arguments: &str) -> Run {
        self.run(arguments).exits(0)
    }

    /// Syncs these JSON lines into the table `t`.
    #[track_caller]
    fn sync(&self, lines: &str, flags: &str) -> Run {
        self.folder.write("t.jsonl", lines);
        self.run(&format!("sync t.jsonl DB {flags}"))
    }

    #[track_caller]
    fn lines(&self, query: &str) -> Vec<String> {
        lines(&self.database, query)
    }

    /// Returns once a session of the program is waiting for a lock.
    fn await_waiter(&self) {
        self.await_value(
            "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        );
    }

    #[track_caller]
    fn await_value(&self, condition: &str) {
        for _ in 0..6000 {
            if self.database.value(condition) == "t" {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("it never came true: {condition}");
    }
}

fn finish(child: Child) -> Run {
    child.wait_with_output().unwrap().into()
}
