//! A temporary folder, and the shell that runs Postgres's programs in it and cleans up after the test process.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

/// The folder of the system's Postgres.
pub static SYSTEM_BINARIES: LazyLock<PathBuf> = LazyLock::new(|| {
    let has_server = |folder: &PathBuf| ["postgres", "initdb", "pg_ctl"].iter().all(|name| folder.join(name).is_file());
    if let Some(folder) = std::env::var_os("ALLUVION_TEST_PG_BIN").map(PathBuf::from) {
        assert!(has_server(&folder), "ALLUVION_TEST_PG_BIN: {} lacks postgres, initdb or pg_ctl", folder.display());
        return std::path::absolute(folder).unwrap();
    }
    let mut folders: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    folders.extend(output_of("pg_config", &["--bindir"]).map(PathBuf::from));
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<PathBuf> = debian.map(|version| version.path().join("bin")).collect();
    debian.sort();
    // PATH may have links to only some of the programs.
    let follow_link = |folder: PathBuf| Some(folder.join("initdb").canonicalize().ok()?.parent()?.to_owned());
    let found = folders.into_iter().chain(debian.into_iter().rev()).filter_map(follow_link).find(has_server);
    found.expect("Postgres's server is not installed: run scripts/test, or set ALLUVION_TEST_PG_BIN to its bin folder")
});

/// Postgres refuses to run as root.
static UNPRIVILEGED: LazyLock<(u32, u32)> = LazyLock::new(|| {
    let id = |flag, user| output_of("id", &[flag, user])?.parse().ok();
    let ids = ["postgres", "nobody"].into_iter().find_map(|user| id("-u", user).zip(id("-g", user)));
    ids.expect("there is neither a user `postgres` nor `nobody` to run the server as")
});

fn output_of(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

pub struct Keeper {
    pub folder: PathBuf,
    pub binaries: PathBuf,
    owner: Option<(u32, u32)>,
    shell: Mutex<Child>,
}

impl Keeper {
    /// Its data comes from the template, as a copy of the files or as a backup of the running server.
    pub fn new(binaries: &Path, template: Option<&Self>, environment: &[(String, String)]) -> Self {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("alluvion-pg-").permissions(private).tempdir().unwrap();
        let owner = (folder.path().metadata().unwrap().uid() == 0).then(|| *UNPRIVILEGED);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", include_str!("keeper.sh"), "keeper"]).arg(binaries).arg(folder.path());
        shell.args(template.map(|template| &template.folder)).current_dir("/");
        shell.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"));
        shell.envs(environment.iter().cloned());
        // In a group of its own, it survives the signal that ends the tests.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        if let Some((user, group)) = owner {
            chown(folder.path(), Some(user), Some(group)).unwrap();
            shell.uid(user).gid(group);
        }
        Self { shell: Mutex::new(shell.spawn().unwrap()), folder: folder.keep(), binaries: binaries.to_owned(), owner }
    }

    /// One of the actions in keeper.sh.
    pub fn attempt(&self, action: &str) -> bool {
        let (mut shell, mut status) = (self.shell.lock().unwrap(), String::new());
        writeln!(shell.stdin.as_mut().unwrap(), "{action}").unwrap();
        BufReader::new(shell.stdout.as_mut().unwrap()).read_line(&mut status).unwrap();
        status.trim() == "0"
    }

    pub fn run(&self, action: &str) {
        assert!(self.attempt(action), "Postgres: `{action}` failed:\n{}", self.log());
    }

    pub fn log(&self) -> String {
        match fs::read(self.folder.join("log")) {
            Ok(log) => String::from_utf8_lossy(&log).into_owned(),
            Err(error) => format!("no log ({error}); can the server's user reach {}?", self.folder.display()),
        }
    }

    pub fn write(&self, name: impl AsRef<Path>, content: &[u8]) -> PathBuf {
        let path = self.folder.join(name);
        let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path).unwrap();
        file.write_all(content).unwrap();
        if let Some((user, group)) = self.owner {
            chown(&path, Some(user), Some(group)).unwrap();
        }
        path
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = self.shell.get_mut().map(Child::wait);
    }
}
