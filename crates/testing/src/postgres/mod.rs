//! A Postgres server of the test's own.

mod keeper;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use alluvion_core::Stop;
use alluvion_postgres_client::{Client, Config, Row};
use keeper::{Keeper, SYSTEM_BINARIES};

/// That of the superuser, `postgres`.
pub const PASSWORD: &str = "test-superuser-secret";

const SETTINGS: &[&str] = &[
    "listen_addresses=127.0.0.1",
    "wal_level=logical",
    "fsync=off",
    "full_page_writes=off",
    "max_connections=300",
    "max_replication_slots=400",
    "max_wal_senders=100",
    "max_wal_size=1GB",
    "max_slot_wal_keep_size=50GB",
    "shared_buffers=32MB",
    "password_encryption=scram-sha-256",
];

/// The helpers come in through the socket, whatever a test does to the other rules. Its folder is private.
const HELPERS_RULE: &str = "local all postgres trust\nlocal replication postgres trust";
const DEFAULT_RULES: &str = "local all all scram-sha-256
host all all 127.0.0.1/32 scram-sha-256
host replication all 127.0.0.1/32 scram-sha-256";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Version {
    /// The one that the system has, which is 15 in CI.
    #[default]
    System,
    V18,
}

impl Version {
    pub const ALL: [Self; 2] = [Self::System, Self::V18];

    /// Holds the files of a new cluster.
    fn template(self) -> &'static Keeper {
        static TEMPLATES: [OnceLock<Keeper>; 2] = [OnceLock::new(), OnceLock::new()];
        TEMPLATES[self as usize].get_or_init(|| {
            let keeper = Keeper::new(&self.binaries(), None, &[]);
            keeper.write("password", PASSWORD.as_bytes());
            keeper.run("init");
            keeper
        })
    }

    fn binaries(self) -> PathBuf {
        match self {
            Self::System => SYSTEM_BINARIES.clone(),
            Self::V18 => {
                let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools/postgres-18/bin");
                folder.canonicalize().expect("Postgres 18 is not installed; run scripts/test")
            }
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Setup<'a> {
    pub version: Version,
    /// Each is `name=value`.
    pub settings: &'a [&'a str],
    pub environment: &'a [(&'a str, &'a str)],
}

/// Stops, and its folder goes, when it is dropped or the process ends in any way.
pub struct Server {
    keeper: Keeper,
    environment: Vec<(String, String)>,
    port: u16,
    databases: AtomicU32,
}

impl Server {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Each setting is `name=value`.
    pub fn with(settings: &[&str]) -> Self {
        Self::of(Setup { settings, ..Setup::default() })
    }

    pub fn of(setup: Setup<'_>) -> Self {
        let environment: Vec<_> = setup.environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let template = setup.version.template();
        let keeper = Keeper::new(&template.binaries, Some(template), &environment);
        keeper.run("copy");
        keeper.write("data/pg_hba.conf", format!("{HELPERS_RULE}\n{DEFAULT_RULES}\n").as_bytes());
        Self::launch(keeper, environment, &[SETTINGS, setup.settings].concat())
    }

    /// A standby that streams from this server under the name `standby`, with its settings and these.
    pub fn standby(&self, settings: &[&str]) -> Self {
        let keeper = Keeper::new(&self.keeper.binaries, Some(&self.keeper), &self.environment);
        keeper.run(&format!("backup {}", self.port));
        Self::launch(keeper, self.environment.clone(), settings)
    }

    /// A database of the primary, on this standby.
    pub fn copy_of(&self, database: &Database) -> Database {
        self.named(&database.name)
    }

    /// Returns once this standby has replayed all that its primary has written so far.
    pub fn catch_up(&self, primary: &Self) {
        let end = primary.named("postgres").value("SELECT pg_current_wal_flush_lsn()");
        let is_there = format!("SELECT pg_last_wal_replay_lsn() >= '{end}'");
        self.wait_until("catch up", || self.named("postgres").value(&is_there) == "t");
    }

    pub fn promote(&self) {
        self.keeper.run("promote");
    }

    fn launch(keeper: Keeper, environment: Vec<(String, String)>, settings: &[&str]) -> Self {
        let defaults = std::fs::read_to_string(keeper.folder.join("data/postgresql.conf")).unwrap();
        let line = |setting: &&str| {
            let (name, value) = setting.split_once('=').expect("a setting is name=value");
            format!("{name} = '{}'\n", value.trim().trim_matches('\''))
        };
        let settings: String = settings.iter().map(line).collect();
        // Another process may take the port before the server does.
        for _ in 0..5 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let place = format!("port = {port}\nunix_socket_directories = '{}'\n", keeper.folder.display());
            keeper.write("data/postgresql.conf", format!("{defaults}{settings}{place}").as_bytes());
            if keeper.attempt("start") {
                return Self { keeper, environment, port, databases: AtomicU32::new(0) };
            }
        }
        panic!("Postgres did not start:\n{}", keeper.log());
    }

    /// For tests that leave the server itself as it is. Roles and slots are common to all its databases.
    pub fn shared() -> &'static Self {
        Self::shared_of(Version::System)
    }

    pub fn shared_of(version: Version) -> &'static Self {
        static SHARED: [OnceLock<Server>; 2] = [OnceLock::new(), OnceLock::new()];
        SHARED[version as usize].get_or_init(|| Self::of(Setup { version, ..Setup::default() }))
    }

    pub fn database(&self) -> Database {
        self.database_with("")
    }

    /// With these options of CREATE DATABASE.
    pub fn database_with(&self, options: &str) -> Database {
        let database = self.named(&format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed)));
        self.named("postgres").sql(&format!("CREATE DATABASE {} {options}", database.name));
        database
    }

    fn named(&self, name: &str) -> Database {
        Database { name: name.to_owned(), port: self.port, socket_dir: self.socket_dir().to_owned() }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn socket_dir(&self) -> &Path {
        &self.keeper.folder
    }

    /// Holds `data` and `log`.
    pub fn folder(&self) -> &Path {
        &self.keeper.folder
    }

    /// One of Postgres's programs, such as `psql`.
    pub fn bin(&self, name: &str) -> PathBuf {
        self.keeper.binaries.join(name)
    }

    pub fn log(&self) -> String {
        self.keeper.log()
    }

    /// Writes a file in [`Self::folder`] that belongs to the server alone, as a key must.
    pub fn write_file(&self, name: &str, content: &[u8]) -> PathBuf {
        self.keeper.write(name, content)
    }

    pub fn stop(&self) {
        self.keeper.run("stop");
    }

    /// On the same port; also after [`Self::stop`].
    pub fn restart(&self) {
        self.stop();
        self.keeper.run("start");
    }

    /// Replaces the rules, except that `postgres` can always use the socket.
    pub fn set_hba(&self, text: &str) {
        self.keeper.write("data/pg_hba.conf", format!("{HELPERS_RULE}\n{text}\n").as_bytes());
        let faults = self.named("postgres").rows("SELECT error FROM pg_hba_file_rules WHERE error IS NOT NULL");
        assert!(faults.is_empty(), "pg_hba.conf: {faults:?}");
        self.reload();
    }

    /// Returns once new connections get the configuration and the certificates as they are on disk.
    pub fn reload(&self) {
        let loaded_at = || self.named("postgres").value("SELECT pg_conf_load_time()");
        let before = loaded_at();
        self.keeper.run("reload");
        self.wait_until("reload", || loaded_at() != before);
    }

    fn wait_until(&self, action: &str, is_done: impl Fn() -> bool) {
        for _ in 0..6000 {
            if is_done() {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("Postgres did not {action}:\n{}", self.log());
    }
}

#[derive(Debug, Clone)]
pub struct Database {
    name: String,
    port: u16,
    socket_dir: PathBuf,
}

impl Database {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Over TCP, as the superuser.
    pub fn url(&self) -> String {
        self.url_as("postgres", PASSWORD)
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("postgres://{}:{}@127.0.0.1:{}/{}", encode(user), encode(password), self.port, self.name)
    }

    /// Through the socket, as the superuser, whatever the `PG*` variables say.
    pub fn config(&self) -> Config {
        let url =
            format!("postgres://postgres@{}:{}/{}", encode(&self.socket_dir.to_string_lossy()), self.port, self.name);
        Config::parse_in(&format!("{url}?application_name=test&connect_timeout=120"), &|_| None).unwrap()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(&self.config(), &Stop::default()).unwrap()
    }

    /// Runs them on a new connection, as one transaction unless they say otherwise.
    #[track_caller]
    pub fn sql(&self, statements: &str) {
        self.rows(statements);
    }

    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Row> {
        match self.client().query(query, &[]) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {query}"),
        }
    }

    /// The one value that the query gives; `NULL` for none.
    #[track_caller]
    pub fn value(&self, query: &str) -> String {
        let values = self.rows(query).concat();
        assert!(values.len() == 1, "expected one value, got {values:?}\nin: {query}");
        values[0].clone().unwrap_or_else(|| "NULL".into())
    }
}

fn encode(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    text.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}
