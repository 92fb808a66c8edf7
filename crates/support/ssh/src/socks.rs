//! A SOCKS5 proxy (RFC 1928 and 1929) in front of the tunnel. The proxy of `ssh -D` has no login, so any user of the
//! machine could go through it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alluvion_core::{Error, Result, Secret, Stop, locked};

use crate::tunnel::Tunnel;
use crate::{Bastion, Forward, Target, relay};

const VERSION: u8 = 5;
const BY_PASSWORD: u8 = 2;
const LOGIN_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;
const ASK_WITHIN: Duration = Duration::from_secs(5);

/// It listens on the loopback address until it is dropped, and takes any user name with its random password.
pub struct SocksProxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    /// Keeps the tunnel open until the driver connects.
    _tunnel: Arc<Tunnel>,
}

struct Shared {
    bastion: Bastion,
    password: Secret,
    closed: Stop,
    /// The outcome of the latest request, kept because SOCKS tells the driver no reason for a failure.
    latest: Mutex<Option<Result<Forward>>>,
}

impl SocksProxy {
    pub fn start(bastion: &Bastion, stop: &Stop) -> Result<Self> {
        let tunnel = bastion.tunnel(&|| stop.check())?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, password) = (listener.local_addr()?, uuid::Uuid::new_v4().to_string().into());
        let shared =
            Arc::new(Shared { bastion: bastion.clone(), password, closed: Stop::default(), latest: Mutex::default() });
        let own = Arc::clone(&shared);
        let listen = move || {
            for client in listener.incoming().take_while(|_| !own.closed.is_requested()).flatten() {
                let own = Arc::clone(&own);
                drop(std::thread::Builder::new().spawn(move || own.serve(client)));
            }
        };
        std::thread::Builder::new().name("socks".to_owned()).spawn(listen)?;
        Ok(Self { address, shared, _tunnel: tunnel })
    }

    pub fn password(&self) -> &Secret {
        &self.shared.password
    }

    /// Why the latest connection has failed, if `ssh` knows.
    pub fn failure(&self) -> Option<Error> {
        locked(&self.shared.latest).as_ref()?.as_ref().map_or_else(|error| Some(error.clone()), Forward::failure)
    }
}

impl Drop for SocksProxy {
    fn drop(&mut self) {
        self.shared.closed.request();
        // Wakes the thread that listens.
        drop(TcpStream::connect_timeout(&self.address, ASK_WITHIN));
    }
}

impl Shared {
    fn serve(&self, mut client: TcpStream) -> Result<()> {
        client.set_nodelay(true)?;
        client.set_read_timeout(Some(ASK_WITHIN))?;
        self.log_in(&mut client)?;
        let forward = self.bastion.forward(&read_request(&mut client)?, &|| self.closed.check());
        *locked(&self.latest) = Some(forward.clone());
        let connected = forward.and_then(|forward| Ok((forward.connect()?, forward)));
        client.write_all(&[VERSION, u8::from(connected.is_err()), 0, IPV4, 0, 0, 0, 0, 0, 0])?;
        let (server, forward) = connected?;
        client.set_read_timeout(None)?;
        relay(&server, &client, |bytes, to| to.write_all(bytes))?;
        Ok(relay(&client, &server, move |bytes, to| {
            let _keeps_tunnel_open = &forward;
            to.write_all(bytes)
        })?)
    }

    fn log_in(&self, client: &mut TcpStream) -> io::Result<()> {
        if read_array(client)? != [VERSION] || !read_counted(client)?.contains(&BY_PASSWORD) {
            return Err(ErrorKind::PermissionDenied.into());
        }
        client.write_all(&[VERSION, BY_PASSWORD])?;
        let ([_version], _user, given) = (read_array(client)?, read_counted(client)?, read_counted(client)?);
        let password = self.password.expose().as_bytes();
        // A constant-time comparison.
        let difference = given.iter().zip(password).fold(0, |difference, (given, own)| difference | (given ^ own));
        let is_right = given.len() == password.len() && difference == 0;
        client.write_all(&[LOGIN_VERSION, u8::from(!is_right)])?;
        if is_right { Ok(()) } else { Err(ErrorKind::PermissionDenied.into()) }
    }
}

fn read_request(client: &mut TcpStream) -> io::Result<Target> {
    let host = match read_array(client)? {
        [VERSION, CONNECT, _, IPV4] => IpAddr::from(read_array::<4>(client)?).to_string(),
        [VERSION, CONNECT, _, IPV6] => IpAddr::from(read_array::<16>(client)?).to_string(),
        [VERSION, CONNECT, _, NAME] => String::from_utf8_lossy(&read_counted(client)?).into_owned(),
        _ => return Err(ErrorKind::Unsupported.into()),
    };
    Ok(Target::Tcp(host, u16::from_be_bytes(read_array(client)?)))
}

fn read_array<const N: usize>(client: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    client.read_exact(&mut bytes).map(|()| bytes)
}

/// Bytes that follow their count.
fn read_counted(client: &mut TcpStream) -> io::Result<Vec<u8>> {
    let [count] = read_array(client)?;
    let mut bytes = vec![0; count.into()];
    client.read_exact(&mut bytes).map(|()| bytes)
}
