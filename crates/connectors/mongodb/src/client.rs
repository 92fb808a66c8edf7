//! The driver's client, the commands that are sent through it, and its errors classified.

use std::time::Duration;

use alluvion_core::{Class, Context, Error, Result};
use alluvion_source_kit::START_ANEW;
use alluvion_ssh::SocksProxy;
use mongodb::bson::{Document, doc};
use mongodb::error::ErrorKind;
use mongodb::options::{ClientOptions, ReadPreference, SelectionCriteria, Socks5Proxy};
use mongodb::sync::{Client, Cursor};

use crate::config::Config;

const UNAUTHORIZED: i32 = 13;
const SNAPSHOT_TOO_OLD: i32 = 239;

pub struct Server {
    pub client: Client,
    /// A command goes to the primary unless it is told the URL's `readPreference`.
    readers: SelectionCriteria,
    /// The members of a replica set name their own addresses, so the driver needs a way to any of them.
    proxy: Option<SocksProxy>,
}

impl Server {
    pub fn connect(config: &Config) -> Result<Self> {
        let connect = || {
            let mut options = ClientOptions::parse(&config.url).run().map_err(classify)?;
            options.server_selection_timeout.get_or_insert(Duration::from_secs(5));
            options.app_name.get_or_insert_with(|| "alluvion".to_owned());
            if let Some(user) = &config.user {
                let (database, login) = (options.default_database.clone(), options.credential.get_or_insert_default());
                login.username = Some(user.clone());
                login.password =
                    config.password.as_ref().map(|secret| secret.expose().to_owned()).or(login.password.take());
                login.source = login.source.take().or(config.auth_source()).or(database);
            }
            let proxy = config.bastion.as_ref().map(|bastion| SocksProxy::start(bastion, &config.stop)).transpose()?;
            if let Some(proxy) = &proxy {
                let login = ("alluvion".to_owned(), proxy.password().expose().to_owned());
                let at = Socks5Proxy::builder().host(proxy.address.ip().to_string()).port(proxy.address.port());
                options.socks5_proxy = Some(at.authentication(login).build());
            }
            let readers = options.selection_criteria.clone().unwrap_or(ReadPreference::Primary.into());
            let server = Self { client: Client::with_options(options).map_err(classify)?, readers, proxy };
            server.command("admin", doc! {"ping": 1}).map(|_| server)
        };
        connect().within(|| format!("cannot connect to MongoDB at {}", config.place(&config.hosts)))
    }

    pub fn command(&self, database: &str, command: Document) -> Result<Document> {
        trace(database, &command);
        let database = self.client.database(database);
        let reply = database.run_command(command).selection_criteria(self.readers.clone()).run().map_err(classify);
        let of_tunnel = |error: &Error| self.proxy.as_ref().filter(|_| error.class == Class::Transient)?.failure();
        reply.map_err(|error| of_tunnel(&error).unwrap_or(error))
    }

    /// Sends `hello` under its old name, `isMaster`, which every server version knows.
    pub fn hello(&self) -> Result<Document> {
        self.command("admin", doc! {"isMaster": 1})
    }

    pub fn reads_primary(&self) -> bool {
        matches!(self.readers, SelectionCriteria::ReadPreference(ReadPreference::Primary))
    }

    /// A replica set's name with each member's own address. The URL's hosts stand in where that tells nothing.
    pub fn members(&self, config: &Config) -> Result<Vec<String>> {
        let hello = self.hello()?;
        let hosts = ["hosts", "passives"].into_iter().flat_map(|list| hello.get_array(list)).flatten();
        let is_remote = |host: &&str| !["localhost:", "127.", "[::1]:"].iter().any(|start| host.starts_with(start));
        let mut hosts: Vec<&str> = hosts.filter_map(|host| host.as_str()).filter(is_remote).collect();
        if hosts.is_empty() {
            hosts.extend(config.hosts.split(','));
        }
        let set = hello.get_str("setName").unwrap_or_default();
        Ok(hosts.into_iter().map(|host| format!("{set}/{}", config.place(host))).collect())
    }

    /// For a small result.
    pub fn documents(&self, database: &str, command: Document) -> Result<Vec<Document>> {
        self.cursor(database, command).and_then(Iterator::collect).map_err(classify)
    }

    /// Returns no documents if the user lacks the right.
    pub fn documents_if_allowed(&self, database: &str, command: Document) -> Result<Vec<Document>> {
        match self.cursor(database, command).and_then(Iterator::collect) {
            Err(error) if code_of(&error) == Some(UNAUTHORIZED) => Ok(Vec::new()),
            documents => documents.map_err(classify),
        }
    }

    pub fn cursor(&self, database: &str, command: Document) -> mongodb::error::Result<Cursor<Document>> {
        trace(database, &command);
        self.client.database(database).run_cursor_command(command).selection_criteria(self.readers.clone()).run()
    }
}

fn code_of(error: &mongodb::error::Error) -> Option<i32> {
    if let ErrorKind::Command(refusal) = error.kind.as_ref() { Some(refusal.code) } else { None }
}

/// Whether a read has failed because the server no longer has the collection as of the time that was asked for.
pub fn lacks_snapshot(error: &mongodb::error::Error) -> bool {
    const SNAPSHOT_UNAVAILABLE: i32 = 246;
    matches!(code_of(error), Some(SNAPSHOT_TOO_OLD | SNAPSHOT_UNAVAILABLE))
}

pub fn classify(error: mongodb::error::Error) -> Error {
    /// The network, an election, a shutdown, a cursor that has timed out, and a collection that went during its read.
    const TRANSIENT: [i32; 17] =
        [6, 7, 43, 89, 91, 134, 136, 175, 189, 237, 262, 9001, 10107, 11600, 11602, 13435, 13436];
    const HISTORY_LOST: i32 = 286;
    match error.kind.as_ref() {
        ErrorKind::Command(refusal) => {
            let message = format!("MongoDB: {}", refusal.message);
            match refusal.code {
                code if TRANSIENT.contains(&code) => Error::transient(message),
                HISTORY_LOST => Error::conflict("the source's oplog no longer reaches back to the stored position").hint(START_ANEW),
                SNAPSHOT_TOO_OLD => Error::system("the copy of a collection that is appended to has outlasted its snapshot")
                    .hint("raise the server's minSnapshotHistoryWindowInSeconds, or merge"),
                // The rest of the message is the whole command.
                UNAUTHORIZED => Error::system(message.split(" to execute command").next().unwrap_or_default())
                    .hint("log in as a user with the role `read` on the database; a log of several databases needs `readAnyDatabase`"),
                _ => Error::system(message),
            }
        }
        ErrorKind::Authentication { .. } => {
            Error::system("the login was refused").hint("check the user, the password and `authSource`")
        }
        ErrorKind::ServerSelection { message, .. } => {
            let cause = message
                .split_once("Error: Kind: ")
                .and_then(|(_, rest)| rest.split(", labels").next())
                .unwrap_or("no server of the kind that the URL asks for has answered");
            match cause.contains("certificate") {
                true => Error::system(format!("TLS: {cause}")).hint("name the server's authority with `tlsCAFile`"),
                false => Error::transient(cause.to_owned())
                    .hint("check the address, `replicaSet` and `tls`; through a tunnel of your own, add directConnection=true"),
            }
        }
        kind @ (ErrorKind::Io(_)
        | ErrorKind::ProxyConnect { .. }
        | ErrorKind::ConnectionPoolCleared { .. }
        | ErrorKind::DnsResolve { .. }) => Error::transient(format!("MongoDB: {kind}")),
        kind => Error::system(format!("MongoDB: {kind}")),
    }
}

/// The first entry names the command and its collection. The others may hold documents' values.
fn trace(database: &str, command: &Document) {
    if let Some((name, subject)) = command.iter().next() {
        tracing::trace!("MongoDB: {name} in {database} {}", subject.as_str().unwrap_or_default());
    }
}
