//! COPY to and from the server.

use std::time::Duration;

use alluvion_core::{Error, Result};
use postgres_protocol::message::frontend::{self, CopyData};

use crate::Client;
use crate::errors::{refused, unexpected_tag, unsendable};
use crate::session::GRACE;
use crate::statement::row_count;
use crate::transport::WaitLimit;
use crate::wire::tag;

/// Small writes are gathered up to this size, and large ones are cut to it.
const CHUNK: usize = 128 << 10;

impl Client {
    /// Runs `COPY … TO STDOUT` and gives the number of rows. An error of `each` breaks the connection.
    pub fn copy_out(&mut self, sql: &str, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<u64> {
        self.start_copy(sql, tag::COPY_OUT)?;
        loop {
            match self.next()? {
                tag::COPY_DATA if self.must_stop() => {
                    self.check_interrupts()?;
                    self.until_ready(|_, _| Ok(()))?;
                    self.stop.check()?;
                }
                tag::COPY_DATA => {
                    if let Err(error) = each(self.wire.body()) {
                        self.abort(error.clone());
                        return Err(error);
                    }
                }
                tag::COPY_DONE => return self.rows_copied(),
                other => return Err(self.abort(unexpected_tag(other))),
            }
        }
    }

    /// Starts `COPY … FROM STDIN`.
    pub fn copy_in(&mut self, sql: &str) -> Result<CopyIn<'_>> {
        self.start_copy(sql, tag::COPY_IN)?;
        Ok(CopyIn { client: self, failure: None })
    }

    pub(super) fn start_copy(&mut self, sql: &str, expected: u8) -> Result<()> {
        self.request(sql, |output| frontend::query(sql, output))?;
        let mismatch = || refused("the statement did not start the expected kind of COPY");
        loop {
            match self.next()? {
                tag if tag == expected => return Ok(()),
                tag::READY => return Err(mismatch()),
                tag::COPY_IN | tag::COPY_OUT | tag::COPY_BOTH => return Err(self.abort(mismatch())),
                _ => {}
            }
        }
    }

    pub(super) fn queue_copy_data(&mut self, data: &[u8]) -> Result<()> {
        CopyData::new(data).map_err(unsendable)?.write(&mut self.wire.output);
        Ok(())
    }

    fn rows_copied(&mut self) -> Result<u64> {
        self.outcome(|_| Ok(())).map(|outcome| row_count(&outcome))
    }
}

/// A COPY into the server, which is aborted if this is dropped.
#[derive(Debug)]
pub struct CopyIn<'a> {
    client: &'a mut Client,
    failure: Option<Error>,
}

impl CopyIn<'_> {
    /// `data` need not end with a row. The server's error may only show in a later call.
    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        if self.failure.is_none() {
            self.failure = data.chunks(CHUNK).try_for_each(|chunk| self.write_chunk(chunk)).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn write_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        self.check_stop()?;
        let client = &mut *self.client;
        client.queue_copy_data(chunk)?;
        if client.wire.output.len() < CHUNK {
            return Ok(());
        }
        client.flush()?;
        client.wire.silence.reset();
        // After an error the server discards what we send, so only looking tells us.
        loop {
            if let Some(tag) = client.next_buffered()? {
                return Err(client.abort(unexpected_tag(tag)));
            }
            if !client.fill(Duration::ZERO)? {
                return Ok(());
            }
        }
    }

    fn check_stop(&self) -> Result<()> {
        if self.client.must_stop() { self.client.stop.check() } else { Ok(()) }
    }

    /// Gives the number of rows.
    pub fn finish(mut self) -> Result<u64> {
        self.failure.take().map_or_else(|| self.check_stop(), Err)?;
        frontend::copy_done(&mut self.client.wire.output);
        self.client.flush()?;
        self.client.rows_copied()
    }
}

impl Drop for CopyIn<'_> {
    fn drop(&mut self) {
        let client = &mut *self.client;
        if client.is_busy() && frontend::copy_fail("the load was abandoned", &mut client.wire.output).is_ok() {
            client.wait_limit = WaitLimit::lasting(GRACE);
            // The server answers with an error, or else the connection ends up broken.
            let _ = client.flush().and_then(|()| client.rows_copied());
            client.wait_limit = WaitLimit::default();
        }
    }
}
