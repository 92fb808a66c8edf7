//! Runs a tap or a target. Its config may hold secrets, and so goes in a private folder, never among its arguments.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::Arc;

use alluvion_core::{Context, Error, Result, Stop, process, replace_file};
use serde_json::Value;
use tempfile::TempDir;

/// Takes a line of a program's log, and whether to show it now. It gives the line without its secrets.
pub type ShowLog = Arc<dyn Fn(&str, bool) -> String + Send + Sync>;

#[derive(Clone)]
pub struct Program {
    /// The executable and its first arguments.
    pub command: Vec<String>,
    /// Where it runs, and relative paths start.
    pub folder: PathBuf,
    pub config: ProgramConfig,
    pub show_log: ShowLog,
}

#[derive(Clone)]
pub enum ProgramConfig {
    Inline(Value),
    /// The program gets this file itself, and so can keep a new token in it.
    File(PathBuf),
}

/// A folder that only this user can enter, and that goes when this does. It is locked for that long, so that a later run
/// can tell what a killed one has left.
pub struct PrivateFolder {
    folder: TempDir,
    _lock: File,
}

impl PrivateFolder {
    const PREFIX: &str = "alluvion-singer-";

    pub fn new() -> Result<Self> {
        Self::remove_abandoned();
        let make = || {
            let folder =
                tempfile::Builder::new().prefix(Self::PREFIX).permissions(Permissions::from_mode(0o700)).tempdir()?;
            let lock = File::open(folder.path())?;
            lock.lock().map(|()| Self { folder, _lock: lock })
        };
        make().within(|| "cannot make a temporary folder")
    }

    fn remove_abandoned() {
        for entry in std::env::temp_dir().read_dir().into_iter().flatten().flatten() {
            let is_ours =
                || entry.metadata().is_ok_and(|own| own.is_dir() && own.uid() == rustix::process::geteuid().as_raw());
            // Skip an empty folder: it may be new, and not locked yet.
            let has_files = || entry.path().read_dir().is_ok_and(|mut files| files.next().is_some());
            let is_free = || File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok());
            if entry.file_name().to_string_lossy().starts_with(Self::PREFIX) && is_ours() && has_files() && is_free() {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        replace_file(&self.path(name), content).map(|()| self.path(name))
    }
}

pub struct Process(process::Process);

impl Program {
    pub fn name(&self) -> &str {
        self.command.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    pub fn config_file(&self, private: &PrivateFolder) -> Result<PathBuf> {
        match &self.config {
            ProgramConfig::Inline(config) => private.write("config.json", &config.to_string()),
            ProgramConfig::File(path) => Ok(std::path::absolute(path)?),
        }
    }

    /// A tap gets a pipe for its output, and a target for its input.
    pub fn start(&self, arguments: &[OsString], is_target: bool, shows_log: bool) -> Result<Process> {
        let mut command = process::command(&self.command, &self.folder)?;
        let (input, output) = if is_target { (Stdio::piped(), Stdio::null()) } else { (Stdio::null(), Stdio::piped()) };
        command.args(arguments).stdin(input).stdout(output).stderr(Stdio::piped());
        let (mut process, show) = (process::Process::start(command, &self.command[0])?, Arc::clone(&self.show_log));
        let log = process.child.stderr.take().ok_or_else(|| Error::bug("a program has no log"))?;
        process.relay_log(log, move |line| show(line, shows_log));
        Ok(Process(process))
    }
}

impl Process {
    pub fn take_output(&mut self) -> Result<ChildStdout> {
        self.0.child.stdout.take().ok_or_else(|| Error::bug("a tap has no output"))
    }

    pub fn take_input(&mut self) -> Result<ChildStdin> {
        self.0.child.stdin.take().ok_or_else(|| Error::bug("a target has no input"))
    }

    /// See [`process::Process::wait`].
    pub fn wait(&mut self, stop: &Stop, quoted: usize) -> Result<()> {
        self.0.wait(stop, quoted, "the Singer program")
    }
}
