//! A connection that the client cannot make by itself: one through SSH, or with TLS that trusts only `ssl_ca`. The client is
//! given a private socket instead, and what it says there is passed on to the server.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alluvion_core::{Error, Result, locked};
use alluvion_ssh::{Duplex, Forward, Target, relay};
use mysql::{Conn, OptsBuilder};
use rustls::ClientConnection;

use super::{classify, login, tls};
use crate::config::{Config, SslMode};

pub fn connect(config: &Config, options: OptsBuilder, timeout: Duration) -> Result<Conn> {
    let Some(bastion) = &config.bastion else {
        let server = TcpStream::connect((config.bare_host(), config.port())).map_err(lost)?;
        server.set_nodelay(true).map_err(lost)?;
        return connect_to(server, None, config, options, timeout);
    };
    let over_tcp = || Target::Tcp(config.bare_host().to_owned(), config.port());
    // No stop check: the caller has its own timeout, and abandons this thread.
    let forward = bastion.forward(&config.socket.clone().map_or_else(over_tcp, Target::Socket), &|| Ok(()))?;
    connect_to(forward.connect()?, Some(forward.clone()), config, options, timeout)
        .map_err(|error| forward.explain(error))
}

fn lost(error: io::Error) -> Error {
    classify(error.into())
}

fn connect_to(
    mut server: impl Duplex,
    forward: Option<Forward>,
    config: &Config,
    options: OptsBuilder,
    timeout: Duration,
) -> Result<Conn> {
    let session = (config.ssl_mode() > SslMode::Disabled).then(|| tls::start(config)).transpose()?;
    server.limit_reads(Some(timeout)).map_err(lost)?;
    let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
    let socket = folder.path().join("s");
    let listener = UnixListener::bind(&socket).map_err(|error| {
        Error::system(format!("cannot make a socket in TMPDIR: {error}")).hint("set TMPDIR to a short, local path")
    })?;
    let config = config.clone();
    let login = std::thread::Builder::new().spawn(move || {
        let mut client = listener.accept()?.0;
        let session = login::pass_on(&mut client, &mut server, session, &config)?;
        server.limit_reads(None)?;
        pass_on(&client, &server, session, forward).map_err(mysql::Error::from)
    })?;
    let connection = Conn::new(options.socket(socket.to_str()));
    // Unblock the thread, in case the client never connected.
    drop(UnixStream::connect(&socket));
    let logged_in = login.join().map_err(|_| Error::bug("the thread that connects to MySQL died"))?;
    match (connection, logged_in) {
        (Err(refusal @ mysql::Error::MySqlError(_)), _) | (_, Err(refusal)) => Err(classify(refusal)),
        (connection, Ok(())) => connection.map_err(classify),
    }
}

/// Starts a thread for each direction.
fn pass_on(
    client: &UnixStream,
    server: &impl Duplex,
    session: Option<ClientConnection>,
    forward: Option<Forward>,
) -> io::Result<()> {
    let upwards = session.map(|mut session| {
        session.set_buffer_limit(None);
        // This mutex is never held while waiting on a socket.
        Arc::new(Mutex::new(session))
    });
    let downwards = upwards.clone();
    relay(client, server, move |bytes, server| {
        let _keeps_tunnel_open = &forward;
        let Some(session) = &upwards else { return server.write_all(bytes) };
        let sealed = seal(&mut locked(session), bytes)?;
        server.write_all(&sealed)
    })?;
    relay(server, client, move |bytes, client| {
        let Some(session) = &downwards else { return client.write_all(bytes) };
        let plain = unseal(&mut locked(session), bytes)?;
        client.write_all(&plain)
    })
}

fn seal(session: &mut ClientConnection, plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut sealed = Vec::new();
    session.writer().write_all(plain)?;
    while session.wants_write() {
        session.write_tls(&mut sealed)?;
    }
    Ok(sealed)
}

fn unseal(session: &mut ClientConnection, mut sealed: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::with_capacity(sealed.len());
    while !sealed.is_empty() && session.read_tls(&mut sealed)? > 0 {
        session.process_new_packets().map_err(io::Error::other)?;
        match session.reader().read_to_end(&mut plain) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
    Ok(plain)
}
