//! Where the server is, and how to reach it.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use alluvion_core::{Error, Keywords, Result, Secret, Silence, Stop, keywords_of};
use alluvion_source_kit::ReplicaOptions;
use alluvion_ssh::Bastion;
use schemars::JsonSchema;
use serde::Deserialize;

/// The keys of a map. All but the first five can also follow the `?` of a URL.
pub const KEYWORDS: &[&str] = &[
    "host",
    "port",
    "user",
    "password",
    "database",
    "socket",
    "ssl_mode",
    "ssl_ca",
    "ssl_cert",
    "ssl_key",
    "stall_timeout",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disabled,
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

#[derive(Deserialize, JsonSchema)]
pub struct SessionOptions {
    /// Statements that each connection runs first, such as `SET SESSION net_read_timeout = 3600`.
    pub session_sql: Option<Vec<String>>,
}

#[derive(Clone, Default)]
pub struct Config {
    pub host: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub database: Option<String>,
    pub socket: Option<String>,
    ssl_mode: Option<SslMode>,
    /// Each is a path, or the PEM text itself.
    pub ssl_ca: Option<String>,
    pub ssl_cert: Option<String>,
    pub ssl_key: Option<String>,
    pub stall_timeout: Duration,
    /// With a bastion, the host or socket is resolved from the bastion.
    pub bastion: Option<Bastion>,
    pub session_sql: Vec<String>,
    /// Set once the warning that `session_sql` is partly overruled has been given.
    pub overruling: Arc<OnceLock<()>>,
    pub replica: Option<Box<Self>>,
    /// The locks that identify the sessions which we have hung up on.
    pub lost: Arc<Mutex<Vec<String>>>,
    /// Assigned when the source is opened.
    pub stop: Stop,
}

impl Config {
    /// The keywords beside a URL override those in it.
    pub fn read(url: Option<&str>, keywords: Keywords) -> Result<Self> {
        let in_url = url.map(|url| keywords_of(url, KEYWORDS)).unwrap_or_default();
        let mut config = Self { stall_timeout: Silence::limit(None)?, ..Self::default() };
        let bad_port = |_| Error::config("the port is not a number from 1 to 65535");
        for (key, value) in in_url.iter().chain(&keywords) {
            let text = Some(value.clone()).filter(|value| !value.is_empty());
            match key.as_str() {
                "host" => config.host.clone_from(value),
                "port" => config.port = Some(value.parse().map_err(bad_port)?),
                "user" => config.user = text,
                "password" => config.password = text.map(Secret::from),
                "database" => config.database = text,
                "socket" => config.socket = text,
                "ssl_mode" | "sslmode" => config.ssl_mode = Some(ssl_mode(value)?),
                "ssl_ca" => config.ssl_ca = text,
                "ssl_cert" => config.ssl_cert = text,
                "ssl_key" => config.ssl_key = text,
                "stall_timeout" => config.stall_timeout = Silence::limit(text.as_deref())?,
                _ if value.is_empty() => {
                    let error = Error::config("a MySQL connection setting has no value");
                    return Err(error.hint("in a value, write & as %26"));
                }
                _ => {
                    return Err(Error::config(format!("unknown MySQL connection setting `{key}`"))
                        .hint(format!("the settings are {}", KEYWORDS.join(", "))));
                }
            }
        }
        if config.host.is_empty() && config.socket.is_none() {
            return Err(Error::config("the MySQL source has no host").hint("write mysql://user:password@host/database"));
        }
        if config.ssl_cert.is_some() != config.ssl_key.is_some() {
            return Err(Error::config("`ssl_cert` and `ssl_key` go together"));
        }
        // Anyone can get a certificate from a public authority, so without `ssl_ca` only checking the host name proves
        // anything.
        if config.ssl_mode == Some(SslMode::VerifyCa) && config.ssl_ca.is_none() {
            return Err(Error::config("`ssl_mode` is verify_ca, but no authority is named")
                .hint("name it with `ssl_ca`; for a certificate from a public authority, use verify_identity"));
        }
        Ok(config)
    }

    /// Adds a replica, which inherits every setting that it does not give.
    pub fn add_replica(&mut self, replica: ReplicaOptions) {
        let port = replica.port();
        self.replica = Some(Box::new(Self {
            socket: self.socket.clone().filter(|_| replica.host.is_none() && port.is_none()),
            host: replica.host.unwrap_or(self.host.clone()),
            port: port.or(self.port),
            user: replica.user.or(self.user.clone()),
            password: replica.password.or(self.password.clone()),
            lost: Arc::default(),
            ..self.clone()
        }));
    }

    /// As with the `mysql` client, naming an authority asks for its check, and a socket needs no TLS.
    pub fn ssl_mode(&self) -> SslMode {
        if self.socket.is_some() {
            return SslMode::Disabled;
        }
        self.ssl_mode.unwrap_or(if self.ssl_ca.is_some() { SslMode::VerifyCa } else { SslMode::Preferred })
    }

    /// Without the brackets of an IPv6 address.
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(3306)
    }

    /// See [`alluvion_core::SourceTable::origin`].
    pub fn origin(&self, table: &str) -> String {
        format!("mysql://{self} {table}")
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.socket.clone().unwrap_or_else(|| format!("{}:{}", self.host, self.port()));
        f.write_str(&Bastion::qualify(self.bastion.as_ref(), address))
    }
}

fn ssl_mode(text: &str) -> Result<SslMode> {
    Ok(match text.to_ascii_lowercase().replace('-', "_").as_str() {
        "disabled" | "disable" => SslMode::Disabled,
        "preferred" | "prefer" => SslMode::Preferred,
        "required" | "require" => SslMode::Required,
        "verify_ca" => SslMode::VerifyCa,
        "verify_identity" | "verify_full" => SslMode::VerifyIdentity,
        _ => {
            return Err(Error::config(format!("`{text}` is no ssl_mode"))
                .hint("use disabled, preferred, required, verify_ca or verify_identity"));
        }
    })
}
