//! Receives the stream on a thread of its own, which continues answering the server while the engine is busy.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use alluvion_core::{Error, Result};
use bytes::Bytes;
use crossbeam_channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender};

use super::pgoutput;
use crate::read::snapshot::Lsn;
use alluvion_postgres_client::CopyBoth;

const HEARTBEAT: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(10);
const BATCH_BYTES: usize = 256 << 10;
const QUEUE: usize = 8;

pub struct Reader {
    batches: Receiver<Result<Vec<Bytes>>>,
    acknowledged: Arc<AtomicU64>,
    thread: JoinHandle<Result<()>>,
}

struct Pump {
    stream: CopyBoth,
    acknowledged: Arc<AtomicU64>,
    last_status: Instant,
}

impl Reader {
    pub fn start(stream: CopyBoth) -> Result<Self> {
        let (acknowledged, (sender, batches)) = (Arc::new(AtomicU64::new(0)), crossbeam_channel::bounded(QUEUE));
        let pump = Pump { stream, acknowledged: Arc::clone(&acknowledged), last_status: Instant::now() };
        let thread = std::thread::Builder::new().name("log".to_owned()).spawn(move || pump.run(&sender))?;
        Ok(Self { batches, acknowledged, thread })
    }

    /// The next messages, or none if the server is silent for a moment.
    pub fn next(&self) -> Result<Vec<Bytes>> {
        match self.batches.recv_timeout(HEARTBEAT / 4) {
            Ok(batch) => batch,
            Err(RecvTimeoutError::Timeout) => Ok(Vec::new()),
            Err(RecvTimeoutError::Disconnected) => Err(ended()),
        }
    }

    pub fn acknowledge(&self, lsn: Lsn) {
        self.acknowledged.store(lsn.0, Ordering::SeqCst);
    }

    /// When this succeeds, the server has the last acknowledgement, and the slot is free.
    pub fn finish(self) -> Result<()> {
        drop((self.batches, self.acknowledged));
        self.thread.join().map_err(|_| ended())?
    }
}

fn ended() -> Error {
    Error::bug("the thread that reads the log ended early")
}

impl Pump {
    fn run(mut self, sender: &Sender<Result<Vec<Bytes>>>) -> Result<()> {
        let result = self.forward(sender);
        let finished = self.send_status().and_then(|()| self.stream.finish());
        if let Err(error) = result {
            drop(sender.send(Err(error)));
        }
        finished
    }

    fn forward(&mut self, sender: &Sender<Result<Vec<Bytes>>>) -> Result<()> {
        let mut waiting = None;
        while Arc::strong_count(&self.acknowledged) > 1 {
            if self.last_status.elapsed() >= HEARTBEAT {
                self.send_status()?;
            }
            let batch = waiting.take().map_or_else(|| self.receive(), Ok)?;
            if !batch.is_empty()
                && let Err(SendTimeoutError::Timeout(Ok(batch))) = sender.send_timeout(Ok(batch), HEARTBEAT)
            {
                waiting = Some(batch);
            }
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Vec<Bytes>> {
        let (mut batch, mut bytes, until) = (Vec::new(), 0, Instant::now() + POLL);
        while bytes < BATCH_BYTES
            && let Some(left) = until.checked_duration_since(Instant::now())
            && let Some(message) = self.stream.receive(left)?
        {
            bytes += message.len();
            batch.push(message);
        }
        Ok(batch)
    }

    fn send_status(&mut self) -> Result<()> {
        self.last_status = Instant::now();
        self.stream.send(&pgoutput::status_update(Lsn(self.acknowledged.load(Ordering::SeqCst))))
    }
}
