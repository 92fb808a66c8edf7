//! Seeded histories of rows and schemas, with runs and kills among them. Nothing is set but `--extract log`, and for some
//! `--mode history`. After each round the live rows must be the source's. `scripts/soak --random` runs them at length.

mod history;

use std::time::Duration;

use alluvion_testing::mysql::{self, Flavor};
use alluvion_testing::postgres::{self, Version};
use fastrand::Rng;

use self::history::{History, System};
use crate::history::faults;
use crate::pair::{Follower, Origin, Pair};

/// The tables that have a key, and last.
const KEYED: [&str; 3] = ["parent", "child", "leaf"];

trait Database: Origin + Sized {
    fn execute(&self, sql: &str);
    fn lines(&self, sql: &str) -> Vec<String>;
}

impl Database for postgres::Database {
    fn execute(&self, sql: &str) {
        self.sql(sql);
    }

    fn lines(&self, sql: &str) -> Vec<String> {
        self.rows(sql).into_iter().flatten().flatten().collect()
    }
}

impl Database for mysql::Database {
    fn execute(&self, sql: &str) {
        self.sql(sql);
    }

    fn lines(&self, sql: &str) -> Vec<String> {
        self.sql(sql).concat()
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// An even seed goes into DuckDB, and an odd one into Postgres. Two seeds of every four keep versions.
fn try_histories<D: Database>(system: System, database: impl Fn() -> D) {
    let first = setting("RANDOM_SEED", 0);
    for seed in first..first + setting("RANDOM_HISTORIES", 1) {
        let pair = if seed % 2 == 0 { Pair::of(database()) } else { Pair::of(database()).into_postgres() };
        let mut trial = Trial {
            pair,
            history: History::new(system, seed),
            rng: Rng::with_seed(!seed),
            keeps_versions: seed % 4 >= 2,
        };
        println!("-- seed {seed}");
        trial.history.start().iter().for_each(|statement| trial.execute(statement));
        (0..setting("RANDOM_ROUNDS", 5)).for_each(|_| trial.round());
        trial.pair.run("reset", "--all").exits(0);
    }
}

/// What it prints is shown when it fails.
struct Trial<D> {
    pair: Pair<D>,
    history: History,
    rng: Rng,
    keeps_versions: bool,
}

impl<D: Database> Trial<D> {
    fn round(&mut self) {
        let of_history = KEYED.map(|table| format!(" --table {table}")).concat() + " --mode history";
        let log = format!("--extract log{}", if self.keeps_versions { of_history.as_str() } else { "" });
        self.change(8);
        for _ in 0..self.rng.usize(..3) {
            let flags = if self.rng.bool() { "--follow" } else { "" };
            println!("-- start {flags}");
            let command = self.pair.arguments("sync", &format!("{log} {flags}"));
            let run = Follower::logging_to(&self.pair.folder, &command, "killed.log");
            for _ in 0..self.rng.usize(1..6) {
                std::thread::sleep(Duration::from_millis(self.rng.u64(..400)));
                self.change(2);
            }
            drop(run);
            println!("{}-- kill", self.pair.folder.read("killed.log"));
        }
        println!("-- run\n{}", self.pair.sync(&log).stdout);
        self.compare();
    }

    fn change(&mut self, count: usize) {
        for _ in 0..count {
            let statement = self.history.step();
            self.execute(&statement);
        }
    }

    fn execute(&self, statement: &str) {
        println!("{statement};");
        self.pair.source.execute(statement);
    }

    #[track_caller]
    fn compare(&self) {
        let only = self.keeps_versions.then_some(KEYED.as_slice());
        for table in only.into_iter().flatten() {
            assert_eq!(self.pair.rows(&faults(table, "id")), serde_json::json!([]));
        }
        let mut expected = self.pair.source.lines(&self.history.all_rows(None, only));
        let is_live = if self.keeps_versions { "_sync_valid_to is null" } else { "not _sync_deleted" };
        let rows = self.pair.rows(&self.history.all_rows(Some(is_live), only));
        let mut found: Vec<&str> = rows.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap()).collect();
        let mut surplus = Vec::new();
        for line in found.drain(..) {
            match expected.iter().position(|own| own == line) {
                Some(at) => drop(expected.swap_remove(at)),
                None => surplus.push(line),
            }
        }
        assert!(expected.is_empty() && surplus.is_empty(), "missing: {expected:#?}\nsurplus: {surplus:#?}");
    }
}

#[test]
fn postgres_15() {
    try_histories(System::Postgres, || postgres::Server::shared().database());
}

#[test]
fn postgres_18() {
    try_histories(System::Postgres18, || postgres::Server::shared_of(Version::V18).database());
}

#[test]
fn mysql() {
    try_histories(System::MySql, || mysql::Server::shared(Flavor::MySql).database());
}

#[test]
fn mariadb() {
    try_histories(System::MySql, || mysql::Server::shared(Flavor::MariaDb).database());
}
