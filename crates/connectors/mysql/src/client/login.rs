//! Passes a login through the relay. The client library sees a local socket and encrypts nothing, so TLS or password
//! encryption is added here.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use mysql::DriverError;
use mysql::consts::CapabilityFlags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthSwitchRequest, HandshakePacket};
use rustls::{ClientConnection, Stream};

use crate::config::{Config, SslMode};

const HEADER: usize = 4;
/// The start of the client's first packet is also its request for TLS.
const REQUEST: usize = 32;
/// The first byte of a packet.
const ACCEPTED: u8 = 0;
const OTHER_METHOD: u8 = 0xfe;
const REFUSED: u8 = 0xff;
/// The server has the password in its cache, and accepts in the next packet.
const CACHED: [u8; 2] = [1, 3];
/// The password is not cached, so the server wants the password itself.
const NOT_CACHED: [u8; 2] = [1, 4];
const ASK_FOR_KEY: [u8; 1] = [2];
const NONCE: usize = 20;

/// Gives the TLS session back if it is in use.
pub fn pass_on(
    client: &mut UnixStream,
    server: &mut (impl Read + Write),
    session: Option<ClientConnection>,
    config: &Config,
) -> mysql::Result<Option<ClientConnection>> {
    let greeting = read_packet(server)?.1;
    write_packet(client, 0, &greeting)?;
    let mut response = read_packet(client)?.1;
    let greeting: HandshakePacket<'_> = ParseBuf(&greeting).parse(())?;
    let has_tls = greeting.capabilities().contains(CapabilityFlags::CLIENT_SSL) && response.len() >= REQUEST;
    match session {
        Some(mut session) if has_tls => {
            response[1] |= (CapabilityFlags::CLIENT_SSL.bits() >> 8) as u8;
            write_packet(server, 1, &response[..REQUEST])?;
            authenticate(client, &mut Stream::new(&mut session, server), 1, &response, None)?;
            Ok(Some(session))
        }
        Some(_) if config.ssl_mode() > SslMode::Preferred => Err(DriverError::TlsNotSupported.into()),
        _ => {
            let nonce = config.socket.is_none().then(|| greeting.nonce());
            authenticate(client, server, 0, &response, nonce).map(|()| None)
        }
    }
}

/// The server's packet numbers are `ahead` of the client's, by the packets that only the relay has sent. `nonce` is
/// given if the connection to the server is not encrypted.
fn authenticate(
    client: &mut UnixStream,
    server: &mut (impl Read + Write),
    mut ahead: u8,
    response: &[u8],
    mut nonce: Option<Vec<u8>>,
) -> mysql::Result<()> {
    write_packet(server, 1 + ahead, response)?;
    loop {
        let (number, packet) = read_packet(server)?;
        write_packet(client, number.wrapping_sub(ahead), &packet)?;
        match (packet.as_slice(), &mut nonce) {
            ([ACCEPTED | REFUSED, ..], _) => return Ok(()),
            (packet, _) if packet == CACHED => continue,
            ([OTHER_METHOD, _, ..], Some(nonce)) => {
                *nonce = ParseBuf(&packet).parse::<AuthSwitchRequest<'_>>(())?.plugin_data().to_vec();
                nonce.resize(NONCE, 0);
            }
            _ => {}
        }
        let (number, mut answer) = read_packet(client)?;
        if let Some(nonce) = nonce.as_ref().filter(|_| packet == NOT_CACHED) {
            write_packet(server, number.wrapping_add(ahead), &ASK_FOR_KEY)?;
            let key = read_packet(server)?.1;
            let [1, key @ ..] = key.as_slice() else { return Err(DriverError::UnexpectedPacket.into()) };
            answer.iter_mut().zip(nonce.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
            (answer, ahead) = (mysql_common::crypto::encrypt(&answer, key), ahead.wrapping_add(2));
        }
        write_packet(server, number.wrapping_add(ahead), &answer)?;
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
