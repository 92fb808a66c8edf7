//! A MongoDB replica set of the test's own, with one member.

use std::net::TcpStream;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

pub use mongodb::bson;
use mongodb::bson::{Document, doc};
use mongodb::sync::{Client, Collection};

use crate::process::{Process, installed};
use crate::sshd::{HIDDEN_HOST, resolving_hidden_host};

pub struct Server {
    process: Process,
    options: Vec<String>,
    /// The name by which it knows itself.
    host: &'static str,
    databases: AtomicU32,
}

impl Server {
    /// Without `--replSet=rs` among the options, it is no replica set.
    pub fn start(options: &[&str]) -> Self {
        Self::start_as("127.0.0.1", options)
    }

    /// Its member has a name that only an [`Sshd`](crate::sshd::Sshd) can resolve.
    pub fn behind_bastion() -> Self {
        Self::start_as(HIDDEN_HOST, &["--replSet=rs"])
    }

    fn start_as(host: &'static str, options: &[&str]) -> Self {
        let options = options.iter().map(|option| (*option).to_owned()).collect();
        let mut server = Self { process: Process::new(), options, host, databases: AtomicU32::new(0) };
        server.replace();
        server
    }

    /// For tests that leave the server itself as it is.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(|| Server::start(&["--replSet=rs"]));
        &SHARED
    }

    /// Puts a new and empty server at its address.
    pub fn replace(&mut self) {
        self.process.kill();
        let _ = std::fs::remove_dir_all(self.folder().join("data"));
        std::fs::create_dir(self.folder().join("data")).unwrap();
        self.launch();
        if self.options.iter().any(|option| option.starts_with("--replSet")) {
            let members = [doc! {"_id": 0, "host": format!("{}:{}", self.host, self.process.port)}];
            self.named("admin").command(doc! {"replSetInitiate": {"_id": "rs", "members": members.to_vec()}});
        }
        self.await_primary();
    }

    /// Crashes, and keeps a copy of its files for [`Self::restore`].
    pub fn back_up(&mut self) {
        self.restart_with("data", "backup");
    }

    pub fn restore(&mut self) {
        self.restart_with("backup", "data");
    }

    fn restart_with(&mut self, from: &str, to: &str) {
        self.process.kill();
        self.process.copy_in(&self.folder().join(from), to);
        self.launch();
        self.await_primary();
    }

    fn launch(&mut self) {
        let port = self.process.port;
        let usual = [
            "--dbpath=data",
            "--bind_ip=127.0.0.1",
            "--nounixsocket",
            "--wiredTigerCacheSizeGB=0.5",
            "--setParameter=diagnosticDataCollectionEnabled=false",
        ];
        let own = [installed("mongodb", "mongod").display().to_string(), format!("--port={port}")];
        let resolver = if self.host == HIDDEN_HOST { resolving_hidden_host(self.folder()) } else { Vec::new() };
        let command: Vec<String> =
            resolver.into_iter().chain(own).chain(usual.map(str::to_owned)).chain(self.options.clone()).collect();
        self.process.start(&command, || TcpStream::connect(("127.0.0.1", port)).is_ok());
    }

    fn await_primary(&self) {
        let (admin, pause) = (self.named("admin"), |_: &u32| std::thread::sleep(Duration::from_millis(50)));
        let is_primary = |_| admin.command(doc! {"hello": 1}).get_bool("isWritablePrimary").unwrap();
        assert!((0..2400).inspect(pause).any(is_primary), "MongoDB has not become the primary");
    }

    /// Holds `data` and `log`.
    pub fn folder(&self) -> &Path {
        &self.process.folder
    }

    pub fn database(&self) -> Database {
        self.named(&format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn named(&self, name: &str) -> Database {
        let client =
            Client::with_uri_str(format!("mongodb://127.0.0.1:{}/?directConnection=true", self.process.port)).unwrap();
        Database { name: name.to_owned(), port: self.process.port, client }
    }
}

#[derive(Clone)]
pub struct Database {
    pub name: String,
    pub port: u16,
    pub client: Client,
}

impl Database {
    pub fn url(&self) -> String {
        format!("mongodb://127.0.0.1:{}/{}", self.port, self.name)
    }

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.client.database(&self.name).collection(name)
    }

    #[track_caller]
    pub fn command(&self, command: Document) -> Document {
        self.client.database(&self.name).run_command(command).run().unwrap()
    }

    #[track_caller]
    pub fn insert(&self, collection: &str, documents: impl IntoIterator<Item = Document>) {
        self.collection(collection).insert_many(documents).run().unwrap();
    }

    #[track_caller]
    pub fn set(&self, collection: &str, filter: Document, fields: Document) {
        self.collection(collection).update_many(filter, doc! {"$set": fields}).run().unwrap();
    }

    #[track_caller]
    pub fn delete(&self, collection: &str, filter: Document) {
        self.collection(collection).delete_many(filter).run().unwrap();
    }
}
