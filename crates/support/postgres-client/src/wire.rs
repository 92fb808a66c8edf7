//! Whole messages in and out of a transport.

use std::ops::Range;
use std::time::{Duration, Instant};

use alluvion_core::{Error, Result, Silence};
use bytes::BytesMut;
use postgres_protocol::message::backend::Header;

use crate::errors::{lost, unexpected};
use crate::transport::{TICK, Transport, WaitLimit, is_pause};

const HEADER: usize = 5;
const BUFFER: usize = 256 << 10;

/// The first byte of a server's message.
pub mod tag {
    pub const AUTHENTICATION: u8 = b'R';
    pub const BACKEND_KEY: u8 = b'K';
    pub const BIND_COMPLETE: u8 = b'2';
    pub const COMMAND_COMPLETE: u8 = b'C';
    pub const COPY_BOTH: u8 = b'W';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_IN: u8 = b'G';
    pub const COPY_OUT: u8 = b'H';
    pub const DATA_ROW: u8 = b'D';
    pub const EMPTY_QUERY: u8 = b'I';
    pub const ERROR: u8 = b'E';
    pub const NO_DATA: u8 = b'n';
    pub const NOTICE: u8 = b'N';
    pub const NOTIFICATION: u8 = b'A';
    pub const PARAMETER_STATUS: u8 = b'S';
    pub const PARAMETER_TYPES: u8 = b't';
    pub const PARSE_COMPLETE: u8 = b'1';
    pub const READY: u8 = b'Z';
    pub const ROW_DESCRIPTION: u8 = b'T';
}

pub struct Wire {
    pub transport: Transport,
    /// Messages that wait for [`Self::flush`].
    pub output: BytesMut,
    /// The limit on a message's length. Small until the peer has shown itself to be Postgres.
    pub longest_message: usize,
    /// See [`crate::Client::limit_rows`].
    pub room: usize,
    pub silence: Silence,
    input: Vec<u8>,
    unread: Range<usize>,
    body: Range<usize>,
    sent: usize,
}

impl Wire {
    pub fn new(transport: Transport, stall_timeout: Duration) -> Self {
        let (output, input, silence) = (BytesMut::new(), vec![0; BUFFER], Silence::new(stall_timeout));
        Self {
            transport,
            output,
            longest_message: 64 << 10,
            room: usize::MAX,
            silence,
            input,
            unread: 0..0,
            body: 0..0,
            sent: 0,
        }
    }

    /// Moves on to the next message, if all of it has been read, and gives its tag.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<u8>> {
        let header = Header::parse(&self.input[self.unread.clone()]);
        let Some(header) = header.map_err(|_| unexpected("a message of an invalid length"))? else { return Ok(None) };
        let length = 1 + header.len().unsigned_abs() as usize;
        if !(HEADER..=self.longest_message).contains(&length) {
            return Err(unexpected("a message of an invalid length"));
        }
        if length > self.unread.len() {
            return if length > self.room { Err(Error::needs_room()) } else { Ok(None) };
        }
        self.body = self.unread.start + HEADER..self.unread.start + length;
        self.unread.start += length;
        Ok(Some(header.tag()))
    }

    /// The current message, until the next read.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.input[self.body.clone()]
    }

    /// Reads more, and tells whether anything came within `wait`.
    pub fn fill(&mut self, wait: Duration) -> Result<bool> {
        if self.unread.start > 0 {
            self.input.copy_within(self.unread.clone(), 0);
            (self.unread, self.body) = (0..self.unread.len(), 0..0);
        }
        // The buffer grows with what arrives, never with what a header promises.
        if self.unread.end == self.input.len() {
            self.input.resize(self.input.len() + self.input.len().min(64 * BUFFER), 0);
        }
        let began = Instant::now();
        match self.transport.read(&mut self.input[self.unread.end..], wait) {
            Ok(count) => self.unread.end += count,
            Err(error) if is_pause(&error) => {
                self.silence.add(began.elapsed());
                return Ok(false);
            }
            Err(error) => return Err(lost(error)),
        }
        self.silence.reset();
        Ok(true)
    }

    /// Gives back the memory that a huge message took.
    pub fn shrink(&mut self) {
        if self.input.len() > BUFFER && self.unread.is_empty() {
            (self.input, self.unread, self.body) = (vec![0; BUFFER], 0..0, 0..0);
        }
    }

    /// Sends for a short time, and returns whether everything has been sent.
    pub fn flush(&mut self) -> Result<bool> {
        let (mut rest, began) = (&self.output[self.sent..], Instant::now());
        let result = self.transport.write(&mut rest);
        let sent_before = std::mem::replace(&mut self.sent, self.output.len() - rest.len());
        match result {
            Ok(()) => {
                self.output.clear();
                self.sent = 0;
                Ok(true)
            }
            Err(error) if is_pause(&error) => {
                if self.sent > sent_before {
                    self.silence.reset();
                }
                self.silence.add(began.elapsed());
                // Read meanwhile, to avoid a deadlock: the server may have stopped reading because we are not.
                while self.fill(Duration::ZERO)? && self.unread.len() < 64 * BUFFER {}
                Ok(false)
            }
            Err(error) => Err(lost(error)),
        }
    }

    /// Sends what is waiting, and moves on to the next message.
    pub fn exchange(&mut self, limit: &WaitLimit) -> Result<u8> {
        while !self.flush()? {
            limit.check()?;
        }
        loop {
            if let Some(tag) = self.advance()? {
                return Ok(tag);
            }
            limit.check()?;
            self.fill(TICK)?;
        }
    }
}
