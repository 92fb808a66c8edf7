//! COPY to and from the server.

use std::time::Duration;

use alluvion_core::{Error, Result};
use postgres_protocol::message::frontend::{self, CopyData};

use crate::errors::{refused, unexpected_tag, unsendable};
use crate::pipeline::Flight;
use crate::session::GRACE;
use crate::transport::WaitLimit;
use crate::wire::tag;
use crate::{Answer, Client, Failed, Statement};

/// Small writes are gathered up to this size, and large ones are cut to it.
const CHUNK: usize = 128 << 10;

impl Client {
    /// Runs `COPY … TO STDOUT` and gives the number of rows. An error of `each` breaks the connection.
    pub fn copy_out(&mut self, sql: &str, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<u64> {
        Ok(self.copy_out_between(&[], sql, &[], each)?.first().map_or(0, |answer| answer.count))
    }

    /// Like [`Self::copy_out`], within a [pipeline](Self::pipeline). The COPY's answer is among the others.
    pub fn copy_out_between(
        &mut self,
        ahead: &[Statement<'_>],
        sql: &str,
        behind: &[Statement<'_>],
        each: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<Vec<Answer>, Failed> {
        let mut flight = Flight::default();
        let ended = flight.send(self, &[ahead, &[Statement::plain(sql)], behind].concat(), true).and_then(|()| {
            if !flight.until(self, ahead.len(), tag::COPY_OUT)? {
                return Err(mismatch());
            }
            self.receive_rows(each)?;
            flight.until_ready(self)
        });
        flight.end(ended)
    }

    fn receive_rows(&mut self, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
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
                tag::COPY_DONE => return Ok(()),
                other => return Err(self.abort(unexpected_tag(other))),
            }
        }
    }

    /// Starts `COPY … FROM STDIN`. It does not wait for the server, whose refusal shows in a later call.
    pub fn copy_in(&mut self, sql: &str) -> Result<CopyIn<'_>> {
        self.copy_in_after(&[], sql)
    }

    /// Like [`Self::copy_in`], as the next statement of a [pipeline](Self::pipeline), which [`CopyIn::finish_before`]
    /// ends.
    pub fn copy_in_after(&mut self, ahead: &[Statement<'_>], sql: &str) -> Result<CopyIn<'_>> {
        let mut flight = Flight::default();
        flight.send(self, &[ahead, &[Statement::plain(sql)]].concat(), false)?;
        Ok(CopyIn { client: self, flight, awaited: Some(ahead.len()), failure: None })
    }

    pub(super) fn start_copy(&mut self, sql: &str, expected: u8) -> Result<()> {
        self.request(sql, |output| frontend::query(sql, output))?;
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
}

fn mismatch() -> Error {
    refused("the statement did not start the expected kind of COPY")
}

/// A COPY into the server, which is aborted if this is dropped.
#[derive(Debug)]
pub struct CopyIn<'a> {
    client: &'a mut Client,
    flight: Flight,
    /// The place of the COPY among the statements, until the server says that it has begun.
    awaited: Option<usize>,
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
        // After an error the server silently discards what we send, so check for its message.
        loop {
            match (client.next_buffered()?, self.awaited) {
                (Some(tag::COPY_IN), Some(place)) if place == self.flight.answered() => self.awaited = None,
                (Some(tag), Some(_)) => self.flight.take(client, tag)?,
                (Some(tag), None) => return Err(client.abort(unexpected_tag(tag))),
                (None, _) if client.fill(Duration::ZERO)? => {}
                (None, _) => return Ok(()),
            }
        }
    }

    fn check_stop(&self) -> Result<()> {
        if self.client.must_stop() { self.client.stop.check() } else { Ok(()) }
    }

    /// Gives the number of rows.
    pub fn finish(self) -> Result<u64> {
        Ok(self.finish_before(&[])?.last().map_or(0, |answer| answer.count))
    }

    /// Gives the answers of the statements ahead, of the COPY and of those behind. After a failed
    /// [`write`](Self::write), it sends nothing and tells which statement failed.
    pub fn finish_before(mut self, behind: &[Statement<'_>]) -> Result<Vec<Answer>, Failed> {
        let ended = self.failure.take().map_or_else(|| self.check_stop(), Err).and_then(|()| {
            frontend::copy_done(&mut self.client.wire.output);
            self.flight.send_rest(self.client, behind)?;
            if let Some(place) = self.awaited
                && !self.flight.until(self.client, place, tag::COPY_IN)?
            {
                return Err(mismatch());
            }
            self.flight.until_ready(self.client)
        });
        std::mem::take(&mut self.flight).end(ended)
    }
}

impl Drop for CopyIn<'_> {
    fn drop(&mut self) {
        let client = &mut *self.client;
        if client.is_busy() && frontend::copy_fail("the load was abandoned", &mut client.wire.output).is_ok() {
            frontend::sync(&mut client.wire.output);
            (client.owes_sync, client.wait_limit) = (false, WaitLimit::lasting(GRACE));
            // The server answers with an error, or else the connection ends up broken.
            if client.flush().is_ok() {
                while client.next().is_ok_and(|tag| tag != tag::READY) {}
            }
            client.wait_limit = WaitLimit::default();
        }
    }
}
