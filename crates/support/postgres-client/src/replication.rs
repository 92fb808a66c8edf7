//! The two-way stream that START_REPLICATION opens.

use std::time::{Duration, Instant};

use alluvion_core::{Class, Error, Result};
use bytes::Bytes;
use postgres_protocol::message::frontend;

use crate::Client;
use crate::errors::{transient, unexpected_tag};
use crate::session::broken;
use crate::transport::{TICK, WaitLimit};
use crate::wire::tag;

const FINISH_WITHIN: Duration = Duration::from_secs(30);
const QUERY_CANCELED: &str = "57014";

#[derive(Debug)]
pub struct CopyBoth {
    client: Client,
    /// False if the stream was opened after the stop.
    is_stoppable: bool,
}

impl Client {
    pub fn start_replication(mut self, sql: &str) -> Result<CopyBoth> {
        self.start_copy(sql, tag::COPY_BOTH)?;
        // A stop does not cancel the stream: the last acknowledgement is still to be sent.
        let is_stoppable = std::mem::take(&mut self.is_stoppable);
        Ok(CopyBoth { client: self, is_stoppable })
    }
}

impl CopyBoth {
    /// The next payload, or `None` if there is none in time. After a stop it fails, while `send` and `finish` work.
    ///
    /// Silence counts as a stall, so keep sending status updates that ask for a reply.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Bytes>> {
        self.check_open()?;
        let (client, started, mut is_late) = (&mut self.client, Instant::now(), false);
        loop {
            if self.is_stoppable {
                client.stop.check()?;
            }
            match client.next_buffered()? {
                Some(tag::COPY_DATA) => return Ok(Some(Bytes::copy_from_slice(client.wire.body()))),
                Some(tag::COPY_DONE | tag::COMMAND_COMPLETE) => return Err(client.abort(ended())),
                Some(other) => return Err(client.abort(unexpected_tag(other))),
                None if is_late => return Ok(None),
                None => {
                    client.check_for_stall()?;
                    client.fill(timeout.saturating_sub(started.elapsed()).min(TICK))?;
                    is_late = started.elapsed() >= timeout;
                }
            }
        }
    }

    pub fn send(&mut self, payload: &[u8]) -> Result<()> {
        self.check_open()?;
        self.client.queue_copy_data(payload)?;
        self.client.flush()
    }

    /// When this succeeds, the server has processed all that was sent, and the slot is free.
    pub fn finish(mut self) -> Result<()> {
        self.check_open()?;
        self.client.wait_limit = WaitLimit::lasting(FINISH_WITHIN);
        frontend::copy_done(&mut self.client.wire.output);
        self.client.flush()?;
        self.drain()?;
        let client = &mut self.client;
        frontend::terminate(&mut client.wire.output);
        client.flush()?;
        while client.wire.fill(TICK).is_ok() {
            client.check_interrupts()?;
        }
        Ok(())
    }

    /// In the middle of a transaction, the server reads our messages only when it cannot write, and even then sends
    /// the rest. So we make it wait until it has answered our CopyDone, and then cancel.
    fn drain(&mut self) -> Result<()> {
        let (client, mut is_answered, mut nudged_at) = (&mut self.client, false, Instant::now());
        loop {
            match client.next_buffered() {
                Ok(Some(tag::READY)) => return if is_answered { Ok(()) } else { Err(ended()) },
                Ok(Some(tag)) => is_answered |= tag == tag::COPY_DONE,
                Ok(None) => {
                    client.check_interrupts()?;
                    if nudged_at.elapsed() > 3 * TICK {
                        if is_answered {
                            client.cancel()?
                        } else {
                            std::thread::sleep(3 * TICK)
                        }
                        nudged_at = Instant::now();
                    }
                    client.fill(TICK)?;
                }
                Err(error) if is_answered && !client.is_broken() && is_cancel(&error) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    fn check_open(&self) -> Result<()> {
        if self.client.is_busy() { Ok(()) } else { Err(broken()) }
    }
}

fn ended() -> Error {
    transient("the server ended the replication stream")
}

fn is_cancel(error: &Error) -> bool {
    error.class == Class::Stopped || error.server_code() == Some(QUERY_CANCELED)
}
