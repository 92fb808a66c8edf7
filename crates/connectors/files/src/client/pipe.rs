//! Standard input, a named pipe or a program's output. Opening and reading both block, so a thread does them, and a stop is noticed.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use alluvion_core::{Stop, Waiting};

use super::local::unreadable;

pub struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    stop: Stop,
}

impl Pipe {
    pub fn open<R: Read>(
        open: impl FnOnce() -> io::Result<R> + Send + 'static,
        shown: String,
        stop: Stop,
    ) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(16);
        std::thread::Builder::new().name("pipe".into()).spawn(move || {
            let copy = || {
                let (mut input, mut buffer) = (open()?, vec![0; 1 << 18]);
                loop {
                    match input.read(&mut buffer) {
                        Ok(count) if count == 0 || sender.send(Ok(buffer[..count].to_vec())).is_err() => return Ok(()),
                        Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                        _ => {}
                    }
                }
            };
            if let Err(error) = copy() {
                sender.send(Err(io::Error::other(unreadable(&shown, &error)))).ok();
            }
        })?;
        Ok(Self { chunks, current: Cursor::default(), stop })
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut waiting = Waiting::start();
        while self.current.position() >= self.current.get_ref().len() as u64 {
            waiting.tell(|| "input from a pipe".to_owned());
            let received = self.chunks.recv_timeout(Duration::from_millis(25));
            // Checked before the end is reported: Ctrl-C ends the writer too, and that end is not the data's.
            self.stop.check().map_err(io::Error::other)?;
            match received {
                Ok(chunk) => self.current = Cursor::new(chunk?),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            }
        }
        self.current.read(buffer)
    }
}
