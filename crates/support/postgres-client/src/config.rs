//! Where and how to connect, with libpq's defaults filled in.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use alluvion_core::{Error, Result, Secret, Silence};
use alluvion_ssh::Bastion;

use crate::backend::Losses;
use crate::keywords::{Environment, Values, process_environment};
use crate::tls::TlsSettings;
use crate::transport::TcpSettings;
use crate::url;

/// Where the usual builds of Postgres put their socket.
pub const SOCKET_FOLDERS: &[&str] = &["/var/run/postgresql", "/run/postgresql", "/tmp"];

#[derive(Clone)]
pub struct Config {
    pub(super) hosts: Vec<Host>,
    user: String,
    dbname: String,
    pub(super) password: Option<Secret>,
    pub(super) passfile: Option<PathBuf>,
    pub(super) options: Option<String>,
    pub(super) application_name: String,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) stall_timeout: Duration,
    pub(super) channel_binding: Binding,
    pub(super) target: Target,
    pub(super) tls: TlsSettings,
    pub(super) tcp: TcpSettings,
    pub(super) losses: Losses,
    /// With a bastion, each host is named as the bastion sees it.
    pub(super) bastion: Option<Bastion>,
}

#[derive(Clone)]
pub struct Host {
    /// A host name, an address or a socket folder. With no `address` either, the local server is meant.
    pub name: Option<String>,
    /// Spares the look-up of `name`.
    pub address: Option<IpAddr>,
    pub port: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

const BINDINGS: &[(&str, Binding)] =
    &[("disable", Binding::Disable), ("prefer", Binding::Prefer), ("require", Binding::Require)];

const TARGETS: &[(&str, Target)] = &[
    ("any", Target::Any),
    ("read-write", Target::ReadWrite),
    ("read-only", Target::ReadOnly),
    ("primary", Target::Primary),
    ("standby", Target::Standby),
    ("prefer-standby", Target::PreferStandby),
];

impl Config {
    pub fn parse(url: &str) -> Result<Self> {
        Self::parse_in(url, &process_environment)
    }

    pub fn from_keywords(pairs: &[(String, String)]) -> Result<Self> {
        Self::from_keywords_in(pairs, &process_environment)
    }

    /// Like [`Self::parse`], in another environment than the process's.
    pub fn parse_in(url: &str, environment: Environment<'_>) -> Result<Self> {
        Self::from_keywords_in(&url::keywords(url)?, environment)
    }

    pub fn from_keywords_in(pairs: &[(String, String)], environment: Environment<'_>) -> Result<Self> {
        let values = Values::gather(pairs, environment)?;
        let text = |keyword| values.text(keyword).map(str::to_owned);
        let user = text("user").or_else(|| whoami::username().ok()).ok_or_else(|| {
            Error::config("no Postgres user is given, and this account has no name").hint("put the user in the URL")
        })?;
        // There is no GSSAPI here, so it cannot be required.
        values.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        let seconds = values.number::<i32>("connect_timeout")?.unwrap_or(15);
        Ok(Self {
            hosts: hosts(&values)?,
            dbname: text("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: text("password").map(Secret::from),
            passfile: values.path("passfile", ".pgpass"),
            options: text("options"),
            application_name: text("application_name")
                .or_else(|| text("fallback_application_name"))
                .unwrap_or_else(|| "alluvion".into()),
            connect_timeout: (seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs().into())),
            stall_timeout: Silence::limit(values.text("stall_timeout"))?,
            channel_binding: values.choice("channel_binding", BINDINGS)?.unwrap_or(Binding::Prefer),
            target: values.choice("target_session_attrs", TARGETS)?.unwrap_or(Target::Any),
            tls: TlsSettings::read(&values)?,
            tcp: TcpSettings::read(&values)?,
            losses: Losses::default(),
            bastion: None,
        })
    }

    #[must_use]
    pub fn through(self, bastion: Option<Bastion>) -> Self {
        Self { bastion, ..self }
    }

    /// The same database on another server, with what is given in place of this one's.
    #[must_use]
    pub fn elsewhere(
        &self,
        name: Option<&str>,
        port: Option<u16>,
        user: Option<&str>,
        password: Option<&Secret>,
    ) -> Self {
        let moved = |own: &Host| Host {
            name: name.map(str::to_owned).or(own.name.clone()),
            address: own.address.filter(|_| name.is_none()),
            port: port.unwrap_or(own.port),
        };
        Self {
            hosts: self.hosts.iter().take(1).map(moved).collect(),
            user: user.unwrap_or(&self.user).to_owned(),
            password: password.or(self.password.as_ref()).cloned(),
            target: Target::Any,
            losses: Losses::default(),
            ..self.clone()
        }
    }

    pub fn stall_timeout(&self) -> Duration {
        self.stall_timeout
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn dbname(&self) -> &str {
        &self.dbname
    }

    /// `host:port/db`. The local server is `localhost`, whether or not it is reached through a socket.
    pub fn place(&self) -> String {
        let hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        Bastion::qualify(self.bastion.as_ref(), format_args!("{}/{}", hosts.join(","), self.dbname))
    }
}

fn hosts(values: &Values) -> Result<Vec<Host>> {
    let (names, addresses, ports) = (values.list("host"), values.list("hostaddr"), values.list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
        return Err(values.invalid("hostaddr", "one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(values.invalid("port", "one port, or one for each host"));
    }
    let entry = |list: &[&str], at: usize| list.get(at).filter(|text| !text.is_empty()).map(|&text| text.to_owned());
    let host = |at| {
        let port = entry(&ports, if ports.len() == 1 { 0 } else { at }).map_or(Ok(5432), |port| port.parse());
        let address = entry(&addresses, at).map(|address| address.parse()).transpose();
        Ok(Host {
            name: entry(&names, at),
            address: address.map_err(|_| values.invalid("hostaddr", "an IP address"))?,
            port: port.ok().filter(|&port| port > 0).ok_or_else(|| values.invalid("port", "from 1 to 65535"))?,
        })
    };
    (0..count).map(host).collect()
}

impl Host {
    pub fn label(&self) -> String {
        self.name.clone().or_else(|| Some(self.address?.to_string())).unwrap_or_else(|| "localhost".into())
    }

    pub fn socket_folder(&self) -> Option<&str> {
        self.name.as_deref().filter(|name| name.starts_with('/') && self.address.is_none())
    }

    pub fn socket_in(&self, folder: &str) -> String {
        format!("{}/.s.PGSQL.{}", folder.trim_end_matches('/'), self.port)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.label() {
            label if label.contains(':') && self.socket_folder().is_none() => write!(f, "[{label}]:{}", self.port),
            label => write!(f, "{label}:{}", self.port),
        }
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_url = |host: &Host| match host.socket_folder() {
            Some(folder) => format!("{}:{}", url::encode(folder), host.port),
            None => host.to_string(),
        };
        let hosts: Vec<String> = self.hosts.iter().map(in_url).collect();
        write!(f, "postgres://{}@{}/{}", url::encode(&self.user), hosts.join(","), url::encode(&self.dbname))
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Config({self})")
    }
}
