//! One `ssh` process, and the sockets at which it takes connections for the servers behind the bastion.

use std::collections::HashMap;
use std::fmt;
use std::fs::{File, Permissions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use alluvion_core::{Class, Error, Result, Waiting, locked};

use crate::bastion::{is_host, is_plain};
use crate::{Bastion, command, errors};

/// A shell script that cleans up. Its input closes when the tunnel is dropped, or when this process ends in any way. It
/// then kills its process group, which holds `ssh` and any proxy of that. A parent-death signal would not do: that
/// comes when the starting thread ends.
const KEEPER: &str = r#"trap '' HUP INT TERM TTIN TTOU; read -r _; command -p rm -rf "$1"; kill -s KILL 0"#;
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
const CONTROL: &str = "control";
const LOG: &str = "log";

/// A server, as the bastion sees it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Tcp(String, u16),
    Socket(String),
}

impl Target {
    /// Whether `ssh -L` reads it as it is written.
    fn is_plain(&self) -> bool {
        match self {
            Self::Tcp(host, _) => is_host(host),
            Self::Socket(path) => path.starts_with('/') && is_plain(path, "/._-+"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Socket(path) => f.write_str(path),
        }
    }
}

pub struct Tunnel {
    bastion: Bastion,
    ssh: Mutex<Child>,
    keeper: Keeper,
    sockets: Mutex<HashMap<Target, PathBuf>>,
    requests: AtomicUsize,
}

impl Tunnel {
    pub fn start(bastion: &Bastion) -> Result<Self> {
        tracing::debug!("opening an SSH tunnel to {bastion}");
        let keeper = Keeper::start()?;
        let ssh =
            keeper.spawn(command::master(bastion, &keeper.folder.join("config"), &keeper.folder.join(CONTROL))?)?;
        let (sockets, requests) = Default::default();
        Ok(Self { bastion: bastion.clone(), ssh: Mutex::new(ssh), keeper, sockets, requests })
    }

    pub fn is_running(&self) -> bool {
        matches!(locked(&self.ssh).try_wait(), Ok(None))
    }

    /// `ssh` makes the control socket once it has logged in.
    pub fn wait_for_login(&self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        self.wait(check, || Ok(self.keeper.folder.join(CONTROL).exists().then_some(())))
    }

    pub fn forward(self: Arc<Self>, target: &Target, check: &dyn Fn() -> Result<()>) -> Result<Forward> {
        let known = locked(&self.sockets).get(target).cloned();
        let socket = known.map_or_else(|| self.listen_for(target, check), Ok)?;
        let log_start = self.keeper.folder.join(LOG).metadata()?.len();
        Ok(Forward { tunnel: self, target: target.clone(), socket, log_start })
    }

    fn listen_for(&self, target: &Target, check: &dyn Fn() -> Result<()>) -> Result<PathBuf> {
        if !target.is_plain() {
            return Err(Error::config(format!("ssh cannot forward to `{target}`")).hint("check the server's address"));
        }
        let folder = &self.keeper.folder;
        let socket = folder.join(self.requests.fetch_add(1, Ordering::Relaxed).to_string());
        let mut request = self.keeper.spawn(command::forward(&folder.join(CONTROL), &socket, &target.to_string()))?;
        let status = self.wait(check, || Ok(request.try_wait()?));
        drop((request.kill(), request.wait()));
        if !status?.success() {
            return Err(self.give_up(errors::of_exit(&self.bastion, &self.log(0))));
        }
        locked(&self.sockets).insert(target.clone(), socket.clone());
        Ok(socket)
    }

    fn wait<T>(&self, check: &dyn Fn() -> Result<()>, mut poll: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let (began, mut waiting) = (Instant::now(), Waiting::start());
        let silence = || errors::of_silence(&self.bastion, began.elapsed().as_secs());
        loop {
            if !self.is_running() {
                return Err(errors::of_exit(&self.bastion, &self.log(0)));
            }
            if let Some(done) = poll()? {
                return Ok(done);
            }
            // Replace the caller's timeout error, which would blame the database.
            check().map_err(|error| if error.class == Class::Transient { silence() } else { error })?;
            if began.elapsed() > ANSWER_WITHIN {
                return Err(self.give_up(silence()));
            }
            waiting.tell(|| format!("the bastion {} to answer", self.bastion));
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Ends `ssh`, so that the next connection opens a new tunnel.
    fn give_up(&self, error: Error) -> Error {
        let mut ssh = locked(&self.ssh);
        drop((ssh.kill(), ssh.wait()));
        error
    }

    /// What `ssh` has written from this offset on.
    fn log(&self, start: u64) -> String {
        let mut bytes = Vec::new();
        let file = File::open(self.keeper.folder.join(LOG));
        drop(file.and_then(|mut file| file.seek(SeekFrom::Start(start)).and_then(|_| file.read_to_end(&mut bytes))));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        // The keeper goes first, which leaves `ssh` a moment to pass on the last connection's goodbye.
        self.keeper.end();
        let mut ssh = locked(&self.ssh);
        drop((ssh.kill(), ssh.wait()));
    }
}

/// A private folder and a process group, neither of which outlives this process.
struct Keeper {
    shell: Child,
    folder: PathBuf,
}

impl Keeper {
    fn start() -> Result<Self> {
        // A socket's path has room for about 100 bytes, and `ssh` reads punctuation in it as syntax.
        let is_fit = |path: &str| path.len() <= 50 && path.starts_with('/') && is_plain(path, "/._-");
        let parent = Some(std::env::temp_dir()).filter(|path| path.to_str().is_some_and(is_fit));
        let folder = tempfile::Builder::new()
            .prefix("alluvion-ssh-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent.unwrap_or_else(|| "/tmp".into()))?;
        let mut shell = Command::new("/bin/sh");
        // In a group of its own, the tunnel also outlasts a Ctrl-C, so that the run can record its end.
        shell.args(["-c", KEEPER, "alluvion-ssh"]).arg(folder.path()).process_group(0);
        let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { shell, folder: folder.keep() })
    }

    fn spawn(&self, mut command: Command) -> Result<Child> {
        let log = File::options().create(true).append(true).open(self.folder.join(LOG))?;
        command.process_group(self.shell.id().cast_signed()).stderr(log).spawn().map_err(command::cannot_run)
    }

    fn end(&mut self) {
        // `wait` closes the shell's input first, which makes it clean up and exit.
        drop(self.shell.wait());
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.end();
    }
}

/// A forward to one server. The tunnel stays open while any forward is held.
#[derive(Clone)]
pub struct Forward {
    tunnel: Arc<Tunnel>,
    target: Target,
    socket: PathBuf,
    log_start: u64,
}

impl Forward {
    /// Each connection to this socket is one to the server.
    pub fn socket(&self) -> &Path {
        &self.socket
    }

    pub fn connect(&self) -> Result<UnixStream> {
        UnixStream::connect(&self.socket).map_err(|error| self.explain(Error::transient(format!("SSH: {error}"))))
    }

    /// `ssh` takes a connection before it knows whether the server does, and then just hangs up. This replaces the
    /// resulting error with the reason that `ssh` logged.
    pub fn explain(&self, error: Error) -> Error {
        let is_loss = error.class == Class::Transient && error.server_code().is_none();
        is_loss.then(|| self.failure()).flatten().unwrap_or(error)
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        let (bastion, log) = (&self.tunnel.bastion, self.tunnel.log(self.log_start));
        let ended = || (!self.tunnel.is_running()).then(|| errors::of_exit(bastion, &log));
        errors::of_connection(bastion, &self.target, &log).or_else(ended)
    }
}
