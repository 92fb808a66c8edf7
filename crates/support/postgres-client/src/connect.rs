//! Tries hosts, addresses and encryption in libpq's order, until a session starts.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Instant;

use alluvion_core::{Class, Error, Result, Stop};
use alluvion_ssh::{Bastion, Forward};
use socket2::SockAddr;

use crate::Client;
use crate::backend::{Backend, CONNECT_AFTER_STOP};
use crate::config::{Config, Host, SOCKET_FOLDERS, Target};
use crate::endpoint::{Endpoint, Failure, Next};
use crate::errors::refused;
use crate::tls::SslMode;
use crate::transport::WaitLimit;

impl Client {
    pub fn connect(config: &Config, stop: &Stop) -> Result<Self> {
        Dialer::new(config, stop, false).connect()
    }

    /// A session that takes replication commands, and SQL without parameters.
    pub fn connect_for_replication(config: &Config, stop: &Stop) -> Result<Self> {
        Dialer::new(config, stop, true).connect()
    }
}

struct Dialer<'a> {
    config: &'a Config,
    stop: &'a Stop,
    /// A connection opened after a stop is not interrupted, because that is the job recording its end.
    interrupting: Stop,
    for_replication: bool,
    failures: Vec<(String, Failure)>,
}

impl<'a> Dialer<'a> {
    fn new(config: &'a Config, stop: &'a Stop, for_replication: bool) -> Self {
        let interrupting = if stop.is_requested() { Stop::default() } else { stop.clone() };
        Self { config, stop, interrupting, for_replication, failures: Vec::new() }
    }

    fn connect(mut self) -> Result<Client> {
        self.config.losses.check_worth_trying(self.stop)?;
        let targets = match self.config.target {
            Target::PreferStandby => vec![Target::Standby, Target::Any],
            target => vec![target],
        };
        'search: for target in targets {
            self.failures.clear();
            for host in &self.config.hosts {
                let addresses = self.routes(host).unwrap_or_else(|error| {
                    self.failures.push((host.to_string(), Failure::then(Next::OtherHost)(error)));
                    Vec::new()
                });
                for (address, forward) in addresses {
                    self.interrupting.check()?;
                    match self.try_address(host, &address, forward.as_ref(), target) {
                        Ok(client) => return Ok(client),
                        Err(Next::OtherHost) => {}
                        Err(_) => break 'search,
                    }
                }
            }
        }
        self.interrupting.check()?;
        Err(self.summary())
    }

    fn limit(&self) -> WaitLimit {
        let timeout = if self.stop.is_requested() { Some(CONNECT_AFTER_STOP) } else { self.config.connect_timeout };
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        WaitLimit { stop: self.interrupting.clone(), deadline }
    }

    /// Each address to try, with the tunnel that it leads into.
    fn routes(&self, host: &Host) -> Result<Vec<(SockAddr, Option<Forward>)>> {
        let Some(bastion) = &self.config.bastion else {
            return Ok(self.addresses(host)?.into_iter().map(|address| (address, None)).collect());
        };
        let forward = self.forward(bastion, host)?;
        Ok(vec![(SockAddr::unix(forward.socket()).map_err(refused)?, Some(forward))])
    }

    fn forward(&self, bastion: &Bastion, host: &Host) -> Result<Forward> {
        let target = match (host.socket_folder(), host.address) {
            (Some(folder), _) => alluvion_ssh::Target::Socket(host.socket_in(folder)),
            (_, Some(address)) => alluvion_ssh::Target::Tcp(address.to_string(), host.port),
            (None, None) => alluvion_ssh::Target::Tcp(host.label(), host.port),
        };
        let limit = self.limit();
        bastion.forward(&target, &|| limit.check().inspect_err(|_| self.config.losses.note_unreachable()))
    }

    fn addresses(&self, host: &Host) -> Result<Vec<SockAddr>> {
        let socket_in = |folder: &str| PathBuf::from(host.socket_in(folder));
        if let Some(address) = host.address {
            return Ok(vec![SocketAddr::new(address, host.port).into()]);
        }
        if let Some(folder) = host.socket_folder() {
            return Ok(vec![SockAddr::unix(socket_in(folder)).map_err(refused)?]);
        }
        let mut addresses = Vec::new();
        if host.name.is_none() {
            let socket = SOCKET_FOLDERS.iter().map(|folder| socket_in(folder)).find(|socket| socket.exists());
            addresses.extend(socket.and_then(|socket| SockAddr::unix(socket).ok()));
        }
        let name = (host.label(), host.port);
        match self.limit().wait_for(move || name.to_socket_addrs())? {
            Ok(found) => addresses.extend(found.map(SockAddr::from)),
            Err(_) if !addresses.is_empty() => {}
            Err(error) => {
                return Err(refused(format!("the host name does not resolve: {error}")).hint("check its spelling"));
            }
        }
        Ok(addresses)
    }

    fn try_address(
        &mut self,
        host: &Host,
        address: &SockAddr,
        forward: Option<&Forward>,
        target: Target,
    ) -> Result<Client, Next> {
        let ends_in_socket = if forward.is_some() { host.socket_folder().is_some() } else { address.is_unix() };
        let ways: &[bool] = match self.config.tls.mode {
            _ if ends_in_socket => &[false],
            SslMode::Disable => &[false],
            SslMode::Allow => &[false, true],
            SslMode::Prefer => &[true, false],
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => &[true],
        };
        let (limit, mut next) = (self.limit(), Next::Nothing);
        for &way in ways {
            let mut endpoint = Endpoint {
                config: self.config.clone(),
                host: host.clone(),
                address: address.clone(),
                _forward: forward.cloned(),
                with_tls: way,
                for_replication: self.for_replication,
            };
            let failure = match self.start(&mut endpoint, target, &limit) {
                Ok(client) => return Ok(client),
                Err(failure) => match forward {
                    Some(forward) if !failure.is_refusal => {
                        Failure { error: forward.explain(failure.error), ..failure }
                    }
                    _ => failure,
                },
            };
            let has_time = limit.check().is_ok();
            let may_switch = failure.next == Next::OtherEncryption && endpoint.with_tls == way && has_time;
            if !has_time {
                self.config.losses.note_unreachable();
            }
            next = if failure.error.class == Class::Transient { Next::OtherHost } else { failure.next };
            self.failures.push((host.to_string(), failure));
            if !may_switch {
                break;
            }
        }
        Err(next)
    }

    fn start(&self, endpoint: &mut Endpoint, target: Target, limit: &WaitLimit) -> Result<Client, Failure> {
        let mut client = endpoint.open(limit)?;
        let is_pooled = client.is_pooled()?;
        // A pooler that passes a replication connection on never shares it.
        if is_pooled && !self.for_replication {
            client.refuse_shared_session(endpoint)?;
        }
        let backend = Backend::identify(&mut client, endpoint, is_pooled)?;
        if !is_target(&mut client, target)? {
            let error = refused("the server is not of the kind that target_session_attrs asks for");
            return Err(Failure::then(Next::OtherHost)(error));
        }
        self.config.losses.end_sessions(&mut client)?;
        client.finish_connecting(backend, self.stop);
        Ok(client)
    }

    /// An error that lists every attempt, with the class and hint of the most informative one.
    fn summary(&self) -> Error {
        let mut lines = Vec::new();
        for (host, Failure { error, .. }) in &self.failures {
            let line = format!("cannot connect to {host}: {}", error.message);
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        let weight = |failure: &&Failure| match failure.error.class {
            // Such as a standby, or a name that is gone, beside a primary that will be back.
            Class::System if failure.next == Next::OtherHost => 0,
            Class::Transient => 1,
            _ if failure.is_by_rule => 2,
            _ => 3,
        };
        let Some(decisive) = self.failures.iter().map(|(_, failure)| failure).max_by_key(weight) else {
            return refused(format!("{} has no address", self.config.place()));
        };
        let mut error = decisive.error.clone().with_message(lines.join("; "));
        error.context = vec!["Postgres".to_owned()];
        error
    }
}

fn is_target(client: &mut Client, target: Target) -> Result<bool> {
    let condition = match target {
        Target::Any | Target::PreferStandby => return Ok(true),
        Target::ReadWrite => "pg_catalog.current_setting('transaction_read_only') = 'off'",
        Target::ReadOnly => "pg_catalog.current_setting('transaction_read_only') = 'on'",
        Target::Primary => "NOT pg_catalog.pg_is_in_recovery()",
        Target::Standby => "pg_catalog.pg_is_in_recovery()",
    };
    Ok(!client.query(&format!("SELECT WHERE {condition}"), &[])?.is_empty())
}
