//! Logs in to the server, within a time limit.

use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use alluvion_core::{Error, Result, Stop, Waiting};
use mysql::{ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use tempfile::NamedTempFile;

use super::{classify, relay, tls};
use crate::config::{Config, SslMode};

pub const CONNECT_WITHIN: Duration = Duration::from_secs(15);

/// Runs `work` on a new connection, on a thread that can be abandoned: the client library has no timeout for a whole
/// login.
pub fn in_time<T: Send + 'static>(
    config: &Config,
    stop: &Stop,
    limit: Duration,
    work: impl FnOnce(Result<Conn>) -> T + Send + 'static,
) -> Result<T> {
    let (own, (send, done), began) = (config.clone(), mpsc::channel(), Instant::now());
    std::thread::Builder::new().spawn(move || drop(send.send(work(open(&own)))))?;
    let mut waiting = Waiting::start();
    while began.elapsed() < limit {
        waiting.tell(|| format!("MySQL at {config} to answer"));
        match done.recv_timeout(Duration::from_millis(100)) {
            Ok(done) => return Ok(done),
            Err(mpsc::RecvTimeoutError::Timeout) => stop.check()?,
            Err(mpsc::RecvTimeoutError::Disconnected) => return Err(Error::bug("a connecting thread died")),
        }
    }
    Err(Error::transient(format!("it has not answered within {} s", limit.as_secs())))
}

fn open(config: &Config) -> Result<Conn> {
    let password = config.password.as_ref().map(|secret| secret.expose().to_owned());
    let options = OptsBuilder::new()
        .ip_or_hostname(Some(&config.host).filter(|host| !host.is_empty()))
        .tcp_port(config.port())
        .socket(config.socket.as_ref())
        .prefer_socket(false)
        .user(config.user.as_ref())
        .pass(password.or_else(|| std::env::var("MYSQL_PWD").ok()))
        .db_name(config.database.as_ref())
        .max_allowed_packet(Some(usize::MAX >> 1))
        .tcp_connect_timeout(Some(Duration::from_secs(10)))
        .tcp_keepalive_time_ms(Some(30_000))
        .stmt_cache_size(0);
    let mode = config.ssl_mode();
    if config.bastion.is_some() || (mode >= SslMode::VerifyCa && config.ssl_ca.is_some()) {
        return relay::connect(config, options, CONNECT_WITHIN);
    }
    let mut files = Vec::new();
    let mut path = |given: &Option<String>| given.as_ref().map(|given| as_file(given, &mut files)).transpose();
    let identity = path(&config.ssl_cert)?.zip(path(&config.ssl_key)?);
    let tls = SslOpts::default()
        .with_client_identity(identity.map(|(certificate, key)| ClientIdentity::new(certificate, key)))
        .with_danger_accept_invalid_certs(mode < SslMode::VerifyCa);
    match Conn::new(options.clone().ssl_opts((mode > SslMode::Disabled).then_some(tls))) {
        Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if mode == SslMode::Preferred => {
            Conn::new(options)
        }
        opened => opened,
    }
    .map_err(classify)
}

/// The client reads certificates only from files, so each gets a private one while it connects.
fn as_file(given: &str, files: &mut Vec<NamedTempFile>) -> Result<PathBuf> {
    let mut file = NamedTempFile::new()?;
    file.write_all(&tls::content(given)?)?;
    Ok(files.push_mut(file).path().to_owned())
}
