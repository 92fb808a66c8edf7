//! TLS that trusts only `ssl_ca`. The client's own always trusts the public authorities too, so it is given a private
//! socket instead, and what it says there is passed on to the server.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alluvion_core::{Error, Result, locked};
use mysql::consts::CapabilityFlags;
use mysql::{Conn, DriverError, OptsBuilder};
use rustls::{ClientConnection, Stream};

use super::{classify, tls};
use crate::config::Config;

const HEADER: usize = 4;
/// The start of the client's first packet is also its request for TLS.
const REQUEST: usize = 32;
/// The first byte of a packet.
const ACCEPTED: u8 = 0;
const REFUSED: u8 = 0xff;
/// The server has the password in its cache, and accepts in the next packet.
const CACHED: [u8; 2] = [1, 3];
const BUFFER: usize = 64 << 10;

pub fn connect(config: &Config, options: OptsBuilder, timeout: Duration) -> Result<Conn> {
    let session = tls::start(config)?;
    let lost = |error: io::Error| classify(error.into());
    let server = TcpStream::connect((config.host.trim_matches(['[', ']']), config.port())).map_err(lost)?;
    server.set_nodelay(true).and_then(|()| server.set_read_timeout(Some(timeout))).map_err(lost)?;
    let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
    let socket = folder.path().join("s");
    let listener = UnixListener::bind(&socket).map_err(|error| {
        Error::system(format!("cannot make a socket in TMPDIR: {error}")).hint("set TMPDIR to a short, local path")
    })?;
    let login = std::thread::Builder::new().spawn(move || {
        let (mut client, mut server, mut session) = (listener.accept()?.0, server, session);
        log_in(&mut client, &mut server, &mut session)?;
        server.set_read_timeout(None)?;
        pass_on(client, server, session).map_err(mysql::Error::from)
    })?;
    let connection = Conn::new(options.socket(socket.to_str()));
    // Had the client not come, the thread would still be waiting for it.
    drop(UnixStream::connect(&socket));
    let logged_in = login.join().map_err(|_| Error::bug("the thread that connects to MySQL died"))?;
    match (connection, logged_in) {
        (Err(refusal @ mysql::Error::MySqlError(_)), _) | (_, Err(refusal)) => Err(classify(refusal)),
        (connection, Ok(())) => connection.map_err(classify),
    }
}

/// The server counts the request for TLS, which the client has not sent, so their packets' numbers differ by one.
fn log_in(client: &mut UnixStream, server: &mut TcpStream, session: &mut ClientConnection) -> mysql::Result<()> {
    let greeting = read_packet(server)?.1;
    write_packet(client, 0, &greeting)?;
    let mut response = read_packet(client)?.1;
    let flag = (CapabilityFlags::CLIENT_SSL.bits() >> 8) as u8;
    // The version ends in a zero. Then come 13 bytes, and the capabilities, whose second byte has the flag.
    let offered = greeting.iter().position(|&byte| byte == 0).and_then(|end| greeting.get(end + 15));
    if offered.is_none_or(|offered| offered & flag == 0) || response.len() < REQUEST {
        return Err(DriverError::TlsNotSupported.into());
    }
    response[1] |= flag;
    write_packet(server, 1, &response[..REQUEST])?;
    let mut server = Stream::new(session, server);
    write_packet(&mut server, 2, &response)?;
    loop {
        let (number, packet) = read_packet(&mut server)?;
        write_packet(client, number.wrapping_sub(1), &packet)?;
        match packet.as_slice() {
            [ACCEPTED | REFUSED, ..] => return Ok(()),
            packet if packet == CACHED => {}
            _ => {
                let (number, packet) = read_packet(client)?;
                write_packet(&mut server, number.wrapping_add(1), &packet)?;
            }
        }
    }
}

fn read_packet(from: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; HEADER];
    from.read_exact(&mut header)?;
    let mut packet = vec![0; u32::from_le_bytes(header) as usize & 0xff_ffff];
    from.read_exact(&mut packet).map(|()| (header[3], packet))
}

fn write_packet(to: &mut impl Write, number: u8, packet: &[u8]) -> io::Result<()> {
    to.write_all(&[&packet.len().to_le_bytes()[..3], &[number], packet].concat())?;
    to.flush()
}

/// Starts a thread for each direction. When one ends, so does the other.
fn pass_on(client: UnixStream, server: TcpStream, mut session: ClientConnection) -> io::Result<()> {
    session.set_buffer_limit(None);
    let tunnel = Arc::new(Tunnel { client, server, session: Mutex::new(session) });
    for direction in [Tunnel::upwards, Tunnel::downwards] {
        let tunnel = Arc::clone(&tunnel);
        std::thread::Builder::new().name("mysql-tls".to_owned()).spawn(move || {
            drop(direction(&tunnel));
            drop((tunnel.client.shutdown(Shutdown::Both), tunnel.server.shutdown(Shutdown::Both)));
        })?;
    }
    Ok(())
}

struct Tunnel {
    client: UnixStream,
    server: TcpStream,
    /// Never held while a socket is waited for.
    session: Mutex<ClientConnection>,
}

impl Tunnel {
    fn upwards(&self) -> io::Result<()> {
        relay(&self.client, &self.server, |plain, sealed| {
            let mut session = locked(&self.session);
            session.writer().write_all(plain)?;
            while session.wants_write() {
                session.write_tls(sealed)?;
            }
            Ok(())
        })
    }

    fn downwards(&self) -> io::Result<()> {
        relay(&self.server, &self.client, |mut sealed, plain| {
            let mut session = locked(&self.session);
            while !sealed.is_empty() && session.read_tls(&mut sealed)? > 0 {
                session.process_new_packets().map_err(io::Error::other)?;
                match session.reader().read_to_end(plain) {
                    Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                    _ => {}
                }
            }
            Ok(())
        })
    }
}

fn relay(
    from: impl Read,
    mut to: impl Write,
    convert: impl Fn(&[u8], &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let (mut from, mut converted) = (BufReader::with_capacity(BUFFER, from), Vec::new());
    loop {
        let chunk = match from.fill_buf() {
            Ok([]) => return Ok(()),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            chunk => chunk?,
        };
        converted.clear();
        convert(chunk, &mut converted)?;
        let length = chunk.len();
        from.consume(length);
        to.write_all(&converted)?;
    }
}
