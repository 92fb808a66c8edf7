//! A temporary folder in which a test writes files, runs the real binary and queries the result.

use alluvion_core::{Source, SourceTable, Stop, Tables};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use alluvion_testing::postgres::Database;
use serde_json::Value;
use tempfile::TempDir;

/// The database that [`Folder::query`] reads.
pub const WAREHOUSE: &str = "warehouse.duckdb";

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A program that `scripts/install` has put in the folder of this name.
pub fn tool(name: &str, program: &str) -> String {
    let path = checkout(&format!("target/tools/{name}/bin/{program}"));
    assert!(path.exists(), "{program} is not installed; run scripts/test");
    path.display().to_string()
}

/// The source at this URL, for a job in this process, with one of its tables.
pub fn open_source(url: &str, table: &str, stop: &Stop) -> (Box<dyn Source>, SourceTable) {
    let spec = alluvion::SourceSpec::from_argument(url).unwrap();
    let mut source = spec.config.open(&spec.options, &Tables::All, stop).unwrap();
    let table = source.select(table, &spec.options).unwrap().unwrap();
    (source, table)
}

/// Each row's values between bars.
#[track_caller]
pub fn lines(database: &Database, query: &str) -> Vec<String> {
    let line = |row: Vec<Option<String>>| {
        row.iter().map(|cell| cell.as_deref().unwrap_or("<null>")).collect::<Vec<_>>().join("|")
    };
    database.rows(query).into_iter().map(line).collect()
}

/// With the environment variables of its runs.
pub struct Folder(TempDir, Vec<(&'static str, String)>);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap(), Vec::new())
    }

    pub fn with_variables(mut self, variables: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        self.1.extend(variables);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes a shell script. Another process puts it in place, since a file that a forked test still holds open for
    /// writing cannot be run.
    pub fn script(&self, name: &str, body: &str) -> &Self {
        let draft = format!("{name}.draft");
        self.write(&draft, format!("#!/bin/sh\n{body}\n"));
        assert!(Command::new("cp").arg(self.path(&draft)).arg(self.path(name)).status().unwrap().success());
        std::fs::set_permissions(self.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// The binary, or the one that `ALLUVION` names, ready to start in this folder. The arguments are split as a shell
    /// would, but nothing is expanded.
    pub fn command(&self, arguments: &str) -> Command {
        self.command_of(&std::env::var("ALLUVION").unwrap_or(env!("CARGO_BIN_EXE_alluvion").to_owned()), arguments)
    }

    pub fn command_of(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(shlex::split(arguments).expect("a quote is not closed")).current_dir(self.0.path());
        // No test may ask a metadata service for credentials.
        command.env("AWS_EC2_METADATA_DISABLED", "true").envs(self.1.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs with this on standard input.
    pub fn pipe(&self, input: impl AsRef<[u8]>, arguments: &str) -> Run {
        let mut child = self.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        // A run that fails may stop reading early.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        child.wait_with_output().unwrap().into()
    }

    /// Runs, and expects exit code 0.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Run {
        self.run(arguments).exits(0)
    }

    /// The result of a query on [`WAREHOUSE`], as an array of objects.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Value {
        let output = self.command("query --format json").args([WAREHOUSE, sql]).output().unwrap();
        Run::from(output).exits(0).json()
    }

    /// Changes [`WAREHOUSE`] as another program would.
    pub fn execute(&self, sql: &str) {
        duckdb::Connection::open(self.path(WAREHOUSE)).unwrap().execute_batch(sql).unwrap();
    }

    /// Like [`Self::query`], as an array of arrays.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Value {
        self.rows_in(WAREHOUSE, sql)
    }

    #[track_caller]
    pub fn rows_in(&self, destination: &str, sql: &str) -> Value {
        let result =
            Run::from(self.command("query --format json").args([destination, sql]).output().unwrap()).exits(0).json();
        let values = |row: &Value| row.as_object().unwrap().values().cloned().collect::<Value>();
        result.as_array().unwrap().iter().map(values).collect()
    }
}

#[derive(Debug)]
pub struct Run {
    /// None if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Expects this text on standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let is_said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(is_said, "{text:?} is in neither stdout:\n{}\nnor stderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Standard output, which must be one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("{error} in:\n{}", self.stdout),
        }
    }
}
