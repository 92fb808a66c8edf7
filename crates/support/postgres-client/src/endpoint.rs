//! One address of a server, and the login there.

use alluvion_core::{Class, Code, Error, Result};
use alluvion_ssh::Forward;
use postgres_protocol::message::frontend;
use socket2::SockAddr;

use crate::Client;
use crate::auth::Login;
use crate::config::{Config, Host};
use crate::errors::{ServerError, refused, unexpected_tag, unsendable};
use crate::password::Password;
use crate::tls::{Connector, SslMode};
use crate::transport::{Transport, WaitLimit};
use crate::wire::{Wire, tag};

/// What is still worth trying after a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    OtherEncryption,
    OtherHost,
    Nothing,
}

pub struct Failure {
    pub error: Error,
    pub next: Next,
    /// pg_hba.conf rejected this kind of connection, so another attempt's failure is more informative.
    pub is_by_rule: bool,
    /// The server itself refused, so it is reachable.
    pub is_refusal: bool,
}

impl Failure {
    pub fn then(next: Next) -> impl Fn(Error) -> Self {
        move |error| Self { error, next, is_by_rule: false, is_refusal: false }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::then(if error.class == Class::Transient { Next::OtherHost } else { Next::Nothing })(error)
    }
}

#[derive(Clone)]
pub struct Endpoint {
    pub config: Config,
    pub host: Host,
    pub address: SockAddr,
    /// Keeps the tunnel open, if `address` leads into one.
    pub _forward: Option<Forward>,
    pub with_tls: bool,
    pub for_replication: bool,
}

impl Endpoint {
    /// Logs in, and sets nothing. Clears `with_tls` if the server has none and the mode lets us continue without.
    pub fn open(&mut self, limit: &WaitLimit) -> Result<Client, Failure> {
        let config = &self.config;
        let mut transport =
            Transport::open(&self.address, &config.tcp, limit).map_err(Failure::then(Next::OtherHost))?;
        if self.with_tls {
            let connector = Connector::new(&config.tls, &self.host);
            self.with_tls = transport.start_tls(&connector, limit).map_err(|error| {
                let next = if error.is(Code::UnverifiableCertificate) { Next::Nothing } else { Next::OtherEncryption };
                Failure::then(next)(error)
            })?;
            if !self.with_tls && config.tls.mode >= SslMode::Require {
                return Err(refused("the server does not offer TLS, which sslmode demands")
                    .hint("turn `ssl` on in the server, or use sslmode=prefer on a network that you trust")
                    .into());
            }
        }
        let mut wire = Wire::new(transport, config.stall_timeout);
        self.log_in(&mut wire, &Password::find(config, &self.host), limit)?;
        // A role's or a database's limit on connections is checked only after the login.
        Client::begin_session(wire, limit.clone()).map_err(|error| Failure { is_refusal: true, ..error.into() })
    }

    /// A second, plain connection by the way that has worked for the first.
    pub fn open_another(&self, limit: &WaitLimit) -> Result<Client, Failure> {
        Self { for_replication: false, ..self.clone() }.open(limit)
    }

    fn log_in(&self, wire: &mut Wire, password: &Password, limit: &WaitLimit) -> Result<(), Failure> {
        let config = &self.config;
        let mut parameters = vec![
            ("user", config.user()),
            ("database", config.dbname()),
            ("application_name", &config.application_name),
            ("client_encoding", "UTF8"),
        ];
        parameters.extend(config.options.as_deref().map(|options| ("options", options)));
        parameters.extend(self.for_replication.then_some(("replication", "database")));
        frontend::startup_message(parameters, &mut wire.output).map_err(unsendable)?;
        // In TLS 1.3, the refusal of our certificate comes after the handshake.
        let has_tls = wire.transport.server_certificate().is_some();
        let after_loss = if has_tls { Next::OtherEncryption } else { Next::Nothing };
        let mut login = Login::new(config, password);
        loop {
            match wire.exchange(limit).map_err(Failure::then(after_loss))? {
                tag::AUTHENTICATION if login.answer(wire)? => return Ok(()),
                tag::AUTHENTICATION | tag::NOTICE => {}
                tag::ERROR => {
                    let refusal = ServerError::parse(wire.body())?;
                    let error = refusal.classify();
                    let error = if refusal.code == "28P01" { error.hint(&password.hint) } else { error };
                    let next = if error.class == Class::Transient { Next::OtherHost } else { Next::OtherEncryption };
                    let is_by_rule = error.message.contains("pg_hba.conf");
                    return Err(Failure { error, next, is_by_rule, is_refusal: true });
                }
                other => return Err(unexpected_tag(other).into()),
            }
        }
    }
}
