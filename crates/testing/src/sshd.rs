//! A bastion: a real sshd on 127.0.0.1, with keys of its own and a home folder for its clients.

use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::{Process, installed};

/// A name for 127.0.0.1 that only a bastion resolves, so a connection to it must have gone through one.
pub const HIDDEN_HOST: &str = "db.invalid";
const NOBODY: u32 = 65534;

pub struct Sshd {
    process: Process,
    command: Vec<String>,
}

impl Sshd {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Each setting is a line of sshd_config. The only user is `etl`.
    pub fn with(settings: &[&str]) -> Self {
        let process = Process::new();
        let (folder, port) = (process.folder.clone(), process.port);
        let (at, client) = (folder.display(), folder.join("home/.ssh"));
        let write = |path: PathBuf, text: String| std::fs::write(path, text).unwrap();
        std::fs::create_dir_all(&client).unwrap();
        write(folder.join("authorized_keys"), new_key(&client.join("key")));
        write(client.join("known_hosts"), format!("[127.0.0.1]:{port} {}", new_key(&folder.join("host_key"))));
        let config = format!(
            "Host bastion\n HostName 127.0.0.1\n Port {port}\n\
             Host *\n IdentityFile {at}/home/.ssh/key\n UserKnownHostsFile {at}/home/.ssh/known_hosts\n"
        );
        write(client.join("config"), config);
        let sshd = installed("sshd", "sshd");
        let config = format!(
            "{}\n{}ListenAddress 127.0.0.1:{port}\nHostKey {at}/host_key\nAuthorizedKeysFile {at}/authorized_keys\n\
             PidFile {at}/run/pid\nStrictModes no\nUsePAM no\nLogLevel VERBOSE\n",
            settings.join("\n"),
            helper_settings(&sshd)
        );
        write(folder.join("sshd_config"), config);
        std::fs::create_dir(folder.join("run")).unwrap();

        // As root, it would need a user and a folder that only its package makes.
        let (mut user, mut command) = (folder.metadata().unwrap().uid(), Vec::new());
        if user == 0 {
            user = NOBODY;
            std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
            ["host_key", "run"]
                .iter()
                .for_each(|own| std::os::unix::fs::chown(folder.join(own), Some(user), None).unwrap());
            command.extend(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"].map(str::to_owned));
        }
        write(folder.join("passwd"), format!("etl:x:{user}:{user}::{at}:/bin/sh\n"));
        write(folder.join("group"), format!("etl:x:{user}:\n"));
        command.extend(resolving_hidden_host(&folder));
        command.extend([format!("NSS_WRAPPER_PASSWD={at}/passwd"), format!("NSS_WRAPPER_GROUP={at}/group")]);
        command.extend([sshd.display().to_string(), "-De".to_owned(), format!("-f{at}/sshd_config")]);
        let mut sshd = Self { process, command };
        sshd.resume();
        sshd
    }

    /// For the runs of a client. They make `etl@bastion` work, and keep it from the real home's keys and config.
    pub fn variables(&self) -> [(&'static str, String); 2] {
        [("HOME", self.process.folder.join("home").display().to_string()), ("SSH_AUTH_SOCK", String::new())]
    }

    /// The client's `key`, `known_hosts` or `config`.
    pub fn client_file(&self, name: &str) -> PathBuf {
        self.process.folder.join("home/.ssh").join(name)
    }

    pub fn port(&self) -> u16 {
        self.process.port
    }

    /// The URL of a server on 127.0.0.1, by [`HIDDEN_HOST`].
    pub fn hidden(url: &str) -> String {
        url.replace("127.0.0.1", HIDDEN_HOST)
    }

    /// How many there have been.
    pub fn logins(&self) -> usize {
        std::fs::read_to_string(self.process.folder.join("log")).unwrap().matches("Accepted publickey").count()
    }

    /// Whether any client is connected.
    pub fn has_clients(&self) -> bool {
        !self.sessions().is_empty()
    }

    /// Cuts off every client, and takes new ones.
    pub fn drop_clients(&self) {
        kill(&self.sessions());
    }

    /// Cuts off every client, and takes none until [`Self::resume`].
    pub fn stop(&mut self) {
        let sessions = self.sessions();
        self.process.kill();
        kill(&sessions);
    }

    pub fn resume(&mut self) {
        let (port, pid) = (self.process.port, self.process.folder.join("run/pid"));
        let _ = std::fs::remove_file(&pid);
        let has_pid = || std::fs::read_to_string(&pid).is_ok_and(|text| text.ends_with('\n'));
        self.process.start(&self.command, || has_pid() && TcpStream::connect(("127.0.0.1", port)).is_ok());
    }

    fn sessions(&self) -> Vec<String> {
        descendants(std::fs::read_to_string(self.process.folder.join("run/pid")).unwrap().trim())
    }
}

/// Makes a key without a passphrase, and gives its public half.
pub fn new_key(path: &Path) -> String {
    let made = Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(path).status();
    assert!(made.expect("ssh-keygen is not installed; run scripts/test").success());
    std::fs::read_to_string(path.with_extension("pub")).unwrap()
}

/// The start of a command for which [`HIDDEN_HOST`] resolves. More variables may follow.
pub(crate) fn resolving_hidden_host(folder: &Path) -> Vec<String> {
    std::fs::write(folder.join("hosts"), format!("127.0.0.1 {HIDDEN_HOST}\n")).unwrap();
    let hosts = format!("NSS_WRAPPER_HOSTS={}/hosts", folder.display());
    ["env", "LD_PRELOAD=libnss_wrapper.so", "NSS_WRAPPER_DISABLE_DEEPBIND=1", &hosts].map(str::to_owned).to_vec()
}

/// From version 9.8 on, sshd runs helpers, which an unpacked package has in another place than it expects.
fn helper_settings(sshd: &Path) -> String {
    let helpers = [("SshdSessionPath", "sshd-session"), ("SshdAuthPath", "sshd-auth")];
    let found = |(key, name)| Some((key, sshd.with_file_name("../lib/openssh").join(name).canonicalize().ok()?));
    helpers.into_iter().filter_map(found).map(|(key, path)| format!("{key} {}\n", path.display())).collect()
}

fn descendants(process: &str) -> Vec<String> {
    let children = Command::new("pgrep").args(["-P", process]).output().unwrap().stdout;
    let with_own = |child: &str| [vec![child.to_owned()], descendants(child)].concat();
    String::from_utf8(children).unwrap().lines().flat_map(with_own).collect()
}

fn kill(processes: &[String]) {
    // One may have ended meanwhile.
    Command::new("kill").arg("-9").args(processes).output().unwrap();
}
