//! Runs a tap or a target. Its config may hold secrets, and so goes in a private folder, never among its arguments.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvion_core::{Context, Error, Result, Stop, Waiting, replace_file};
use crossbeam_channel::Receiver;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);
const LONGEST_LOG_LINE: u64 = 64 << 10;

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
            // A new one is empty until it is locked.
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

/// Dropping it ends the program, and all that it has started.
pub struct Process {
    name: String,
    child: Child,
    has_ended: bool,
    /// Gives the last lines of its log once that has ended.
    log: Receiver<Vec<String>>,
}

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
        let (executable, own_arguments) =
            self.command.split_first().ok_or_else(|| Error::config("`command` is empty"))?;
        let folder = std::path::absolute(self.folder.join("."))?;
        let mut command =
            Command::new(if executable.contains('/') { folder.join(executable) } else { executable.into() });
        let (input, output) = if is_target { (Stdio::piped(), Stdio::null()) } else { (Stdio::null(), Stdio::piped()) };
        command.args(own_arguments).args(arguments).current_dir(folder);
        command.stdin(input).stdout(output).stderr(Stdio::piped());
        let mut child = command.process_group(0).spawn().map_err(|error| {
            Error::config(format!("cannot run {executable}: {error}")).hint("install it, or give its path in `command`")
        })?;
        let (sender, log) = crossbeam_channel::bounded(1);
        let (stderr, show) = (child.stderr.take(), Arc::clone(&self.show_log));
        std::thread::spawn(move || {
            sender.send(stderr.map(|stderr| relay_log(stderr, &show, shows_log)).unwrap_or_default())
        });
        Ok(Process { name: self.name().to_owned(), child, has_ended: false, log })
    }
}

fn relay_log(stderr: impl Read, show: &ShowLog, is_shown: bool) -> Vec<String> {
    const KEPT: usize = 10;
    let (mut reader, mut line, mut last) = (BufReader::new(stderr), Vec::new(), Vec::new());
    while reader.by_ref().take(LONGEST_LOG_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        let shown = show(String::from_utf8_lossy(&line).trim_end(), is_shown);
        last.extend(Some(shown).filter(|shown| !shown.is_empty()));
        last.drain(..last.len().saturating_sub(KEPT));
        line.clear();
    }
    last
}

impl Process {
    pub fn take_output(&mut self) -> Result<ChildStdout> {
        self.child.stdout.take().ok_or_else(|| Error::bug("a tap has no output"))
    }

    pub fn take_input(&mut self) -> Result<ChildStdin> {
        self.child.stdin.take().ok_or_else(|| Error::bug("a target has no input"))
    }

    /// Fails unless it exits with 0. The error quotes this many of the last lines of its log.
    pub fn wait(&mut self, stop: &Stop, quoted: usize) -> Result<()> {
        let mut waiting = Waiting::start();
        let status = loop {
            waiting.tell(|| format!("the Singer program (process {}) to exit", self.child.id()));
            match self.child.try_wait()? {
                Some(status) => break status,
                None => stop.sleep(POLL)?,
            }
        };
        self.has_ended = true;
        let log = self.log.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
        if status.success() {
            return Ok(());
        }
        let last = log[log.len().saturating_sub(quoted)..].join("\n");
        let message = format!("{} failed ({status}){}{last}", self.name, if last.is_empty() { "" } else { ": " });
        Err(Error::system(message).hint("its own log says why"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        // It has not been waited for, so its id is still its own.
        let (group, started) = (Pid::from_child(&self.child), Instant::now());
        let _ = kill_process_group(group, Signal::TERM);
        while self.child.try_wait().is_ok_and(|status| status.is_none()) {
            if started.elapsed() > GRACE {
                let _ = kill_process_group(group, Signal::KILL);
            }
            std::thread::sleep(POLL);
        }
    }
}
