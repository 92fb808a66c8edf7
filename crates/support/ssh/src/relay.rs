//! Passes bytes between two sockets.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A socket that one thread can read while another writes it.
pub trait Duplex: Read + Write + Send + Sync + Sized + 'static {
    fn duplicate(&self) -> io::Result<Self>;
    fn limit_reads(&self, limit: Option<Duration>) -> io::Result<()>;
    fn hang_up(&self);
}

macro_rules! duplex {
    ($socket:ty) => {
        impl Duplex for $socket {
            fn duplicate(&self) -> io::Result<Self> {
                self.try_clone()
            }

            fn limit_reads(&self, limit: Option<Duration>) -> io::Result<()> {
                self.set_read_timeout(limit)
            }

            fn hang_up(&self) {
                drop(self.shutdown(Shutdown::Both));
            }
        }
    };
}

duplex!(TcpStream);
duplex!(UnixStream);

/// Starts a thread that passes on what `from` sends, as `convert` writes it. When either socket ends, the thread hangs up
/// on both, and drops `convert`.
pub fn relay(
    from: &impl Duplex,
    to: &impl Duplex,
    mut convert: impl FnMut(&[u8], &mut dyn Write) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let (mut from, mut to) = (from.duplicate()?, to.duplicate()?);
    let pass_on = move || {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match from.read(&mut buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(count @ 1..) if convert(&buffer[..count], &mut to).is_ok() => {}
                _ => break,
            }
        }
        from.hang_up();
        to.hang_up();
    };
    std::thread::Builder::new().name("relay".to_owned()).spawn(pass_on).map(drop)
}
