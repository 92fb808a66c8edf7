//! Runs a program that the config names, passes on its log, and ends it when it is no longer wanted.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Error, Node, PROGRAM_LOG, Result, Stop, Waiting, secrets};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);
const LONGEST_LOG_LINE: u64 = 64 << 10;

/// A running program. Dropping this kills its whole process group.
pub struct Process {
    pub child: Child,
    name: String,
    has_ended: bool,
    /// Receives the last lines of the program's log, once the log ends.
    log: Option<Receiver<Vec<String>>>,
}

/// The key `command` of a map: an executable and its arguments.
pub fn words_in(map: &Node, example: &str) -> Result<Vec<String>> {
    let words: Vec<String> = map.get("command").map(Node::read).transpose()?.unwrap_or_default();
    if words.first().is_none_or(String::is_empty) {
        return Err(
            map.blame(Error::config("there is no `command`").hint(format!("add one like `command: {example}`")))
        );
    }
    Ok(words)
}

/// Builds the command for a program and its arguments. It runs in `folder`, where a relative path to the program also
/// starts.
pub fn command(words: &[String], folder: &Path) -> Result<Command> {
    let (executable, arguments) = words.split_first().ok_or_else(|| Error::config("`command` is empty"))?;
    let folder = std::path::absolute(folder.join("."))?;
    let mut command =
        Command::new(if executable.contains('/') { folder.join(executable) } else { PathBuf::from(executable) });
    command.args(arguments).current_dir(folder).process_group(0);
    Ok(command)
}

pub fn cannot_run(executable: &str, why: impl std::fmt::Display) -> Error {
    Error::config(format!("cannot run {executable}: {why}")).hint("install it, or give its path in `command`")
}

impl Process {
    /// Takes the command by value, so that its ends of any pipes are closed here. `executable` is as the config spells
    /// it.
    pub fn start(mut command: Command, executable: &str) -> Result<Self> {
        let child = command.spawn().map_err(|error| cannot_run(executable, error))?;
        let name = executable.rsplit('/').next().unwrap_or_default().to_owned();
        Ok(Self { child, name, has_ended: false, log: None })
    }

    /// Passes each line of the program's log to `show`, which must return the line without its secrets.
    pub fn relay_log(&mut self, log: impl Read + Send + 'static, show: impl Fn(&str) -> String + Send + 'static) {
        const KEPT: usize = 10;
        let ((sender, receiver), span) = (channel(), tracing::Span::current());
        self.log = Some(receiver);
        std::thread::spawn(move || {
            let (_span, mut reader, mut line, mut last) = (span.entered(), BufReader::new(log), Vec::new(), Vec::new());
            while reader.by_ref().take(LONGEST_LOG_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                // Colour codes would be shown escaped, and could hide a secret from the filter.
                let plain = anstream::adapter::strip_str(&String::from_utf8_lossy(&line)).to_string();
                last.extend(Some(show(plain.trim_end())).filter(|shown| !shown.is_empty()));
                last.drain(..last.len().saturating_sub(KEPT));
                line.clear();
            }
            sender.send(last)
        });
    }

    /// Logs the program's output, with the variables of its config hidden. Other secrets of the environment may remain,
    /// so errors, which are stored, should not quote this log.
    pub fn show_log(&mut self, log: impl Read + Send + 'static, config: Node) {
        self.relay_log(log, move |line| {
            let line = secrets::in_message(&config.hide_variables(Error::system(line)).message);
            tracing::info!(target: PROGRAM_LOG, "{line}");
            line
        });
    }

    /// Waits for the program, and fails unless it exits with 0. The error includes the last `quoted` lines of its log.
    pub fn wait(&mut self, stop: &Stop, quoted: usize, title: &str) -> Result<()> {
        let mut waiting = Waiting::start();
        let status = loop {
            waiting.tell(|| format!("{title} (process {}) to exit", self.child.id()));
            match self.child.try_wait()? {
                Some(status) => break status,
                None => stop.sleep(POLL)?,
            }
        };
        self.has_ended = true;
        let log = self.log.as_ref().and_then(|log| log.recv_timeout(Duration::from_secs(1)).ok()).unwrap_or_default();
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
        // The child has not been reaped, so its process id cannot have been reused.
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
