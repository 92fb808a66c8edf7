//! A socket with or without TLS, on which no call blocks for longer than a moment.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use alluvion_core::{Error, Result, Stop, Waiting};
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::ClientConnection;
use socket2::{SockAddr, Socket, TcpKeepalive, Type};

use crate::errors::{lost, refused, transient, unexpected};
use crate::keywords::Values;
use crate::tls::Connector;

/// How often a wait checks for a stop, a deadline or a stall.
pub const TICK: Duration = Duration::from_millis(100);

/// The stop and the deadline that end a wait.
#[derive(Clone, Default)]
pub struct WaitLimit {
    pub stop: Stop,
    pub deadline: Option<Instant>,
}

impl WaitLimit {
    pub fn lasting(duration: Duration) -> Self {
        Self { stop: Stop::default(), deadline: Instant::now().checked_add(duration) }
    }

    pub fn check(&self) -> Result<()> {
        self.stop.check()?;
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(transient("the server did not answer in time"));
        }
        Ok(())
    }

    /// Runs a call that cannot be interrupted on a thread that can be left behind.
    pub fn wait_for<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || sender.send(call()).is_ok())?;
        let mut waiting = Waiting::start();
        loop {
            waiting.tell(|| "Postgres to take the connection".to_owned());
            match receiver.recv_timeout(TICK) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => self.check()?,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::bug("a connecting thread died")),
            }
        }
    }

    fn retry<T>(&self, mut call: impl FnMut() -> io::Result<T>) -> Result<T> {
        let mut waiting = Waiting::start();
        loop {
            waiting.tell(|| "Postgres to take the connection".to_owned());
            match call() {
                Err(error) if is_pause(&error) => self.check()?,
                result => return result.map_err(lost),
            }
        }
    }
}

pub fn is_pause(error: &io::Error) -> bool {
    // On Unix, `TimedOut` means that the connection is dead.
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
        || (cfg!(windows) && error.kind() == ErrorKind::TimedOut)
}

#[derive(Clone)]
pub struct TcpSettings {
    keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    user_timeout: Option<Duration>,
}

impl TcpSettings {
    pub fn read(values: &Values) -> Result<Self> {
        let positive = |keyword| values.number::<u32>(keyword).map(|number| number.filter(|&number| number > 0));
        let seconds = |keyword, default| positive(keyword).map(|n| Duration::from_secs(n.unwrap_or(default).into()));
        // A dead server is noticed in two minutes; the system's defaults take two hours.
        let keepalive = TcpKeepalive::new()
            .with_time(seconds("keepalives_idle", 60)?)
            .with_interval(seconds("keepalives_interval", 10)?)
            .with_retries(positive("keepalives_count")?.unwrap_or(6));
        Ok(Self {
            keepalive: (values.number::<u32>("keepalives")? != Some(0)).then_some(keepalive),
            user_timeout: positive("tcp_user_timeout")?.map(|millis| Duration::from_millis(millis.into())),
        })
    }

    fn apply(&self, socket: &Socket) -> io::Result<()> {
        socket.set_tcp_nodelay(true)?;
        #[cfg(target_os = "linux")]
        if self.user_timeout.is_some() {
            socket.set_tcp_user_timeout(self.user_timeout)?;
        }
        self.keepalive.as_ref().map_or(Ok(()), |keepalive| socket.set_tcp_keepalive(keepalive))
    }
}

pub struct Transport {
    socket: Socket,
    tls: Option<Box<Tls>>,
    /// Kept so that a cancel request can connect in the same way.
    address: SockAddr,
    tcp: TcpSettings,
    read_wait: Duration,
}

struct Tls {
    connector: Connector,
    connection: ClientConnection,
    /// By itself, rustls reads 4 kB at a time.
    input: BufReader<Socket>,
}

impl Transport {
    pub fn open(address: &SockAddr, tcp: &TcpSettings, limit: &WaitLimit) -> Result<Self> {
        let (peer, settings) = (address.clone(), tcp.clone());
        let connect = move || -> io::Result<Socket> {
            let socket = Socket::new(peer.domain(), Type::STREAM, None)?;
            if !peer.is_unix() {
                settings.apply(&socket)?;
            }
            socket.connect(&peer)?;
            socket.set_read_timeout(Some(TICK))?;
            socket.set_write_timeout(Some(TICK))?;
            Ok(socket)
        };
        let socket = limit.wait_for(connect)?.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::InvalidInput => refused(error),
            _ => transient(error).hint("check that the server is running, and listens at that host and port"),
        })?;
        Ok(Self { socket, tls: None, address: address.clone(), tcp: tcp.clone(), read_wait: TICK })
    }

    /// False if the server has no TLS; the connection can then continue without.
    pub fn start_tls(&mut self, connector: &Connector, limit: &WaitLimit) -> Result<bool> {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        self.write_all(&request, limit)?;
        // One byte only, so that nothing sent in the clear can pass for encrypted.
        let mut answer = [0];
        limit.retry(|| self.read(&mut answer, TICK))?;
        match answer {
            [b'S'] => {}
            [b'N'] => return Ok(false),
            // Its text is not shown, as nothing vouches for the sender yet.
            [b'E'] => return Err(transient("the server could not take the connection")),
            _ => return Err(unexpected("an invalid answer to the request for TLS")),
        }
        let mut connection = connector.start()?;
        while connection.is_handshaking() {
            limit.check()?;
            limit.retry(|| connection.complete_io(&mut self.socket))?;
        }
        let input = BufReader::with_capacity(128 << 10, self.socket.try_clone()?);
        self.tls = Some(Box::new(Tls { connector: connector.clone(), connection, input }));
        Ok(true)
    }

    pub fn server_certificate(&self) -> Option<&[u8]> {
        Some(self.tls.as_ref()?.connection.peer_certificates()?.first()?)
    }

    /// Reads at least a byte. The end of the stream is an error.
    pub fn read(&mut self, buffer: &mut [u8], wait: Duration) -> io::Result<usize> {
        let count = if wait.is_zero() {
            self.socket.set_nonblocking(true)?;
            let count = self.read_some(buffer);
            self.socket.set_nonblocking(false)?;
            count?
        } else {
            if wait != self.read_wait {
                // The system takes a timeout under a microsecond for no timeout.
                self.socket.set_read_timeout(Some(wait.max(Duration::from_millis(1))))?;
                self.read_wait = wait;
            }
            self.read_some(buffer)?
        };
        if count == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(count) }
    }

    fn read_some(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match tls.connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            tls.connection.read_tls(&mut tls.input)?;
            tls.connection.process_new_packets().map_err(io::Error::other)?;
        }
    }

    /// Takes what it can off the front of `data`. After a pause, call it again even if `data` is empty.
    pub fn write(&mut self, data: &mut &[u8]) -> io::Result<()> {
        loop {
            let count = match &mut self.tls {
                Some(tls) if tls.connection.wants_write() => tls.connection.write_tls(&mut self.socket).map(|_| 0)?,
                _ if data.is_empty() => return Ok(()),
                Some(tls) => tls.connection.writer().write(data)?,
                None => self.socket.write(data)?,
            };
            *data = &data[count..];
        }
    }

    fn write_all(&mut self, mut data: &[u8], limit: &WaitLimit) -> Result<()> {
        limit.retry(|| self.write(&mut data))
    }

    /// Discards whatever comes until the server hangs up.
    fn wait_for_close(&mut self, limit: &WaitLimit) -> Result<()> {
        loop {
            match self.read(&mut [0; 4096], TICK) {
                Err(error) if !is_pause(&error) => return Ok(()),
                _ => limit.check()?,
            }
        }
    }

    /// Sends a request on a connection of its own, and returns once the server has acted on it.
    pub fn send_out_of_band(&self, request: &[u8], limit: &WaitLimit) -> Result<()> {
        let mut aside = Self::open(&self.address, &self.tcp, limit)?;
        if let Some(tls) = &self.tls
            && !aside.start_tls(&tls.connector, limit)?
        {
            return Err(refused("the server no longer offers TLS"));
        }
        aside.write_all(request, limit)?;
        aside.wait_for_close(limit)
    }

    pub fn close(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.connection.send_close_notify();
            let _ = tls.connection.write_tls(&mut self.socket);
        }
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
