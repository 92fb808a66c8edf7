//! An open session: its settings, and the course of a statement from request to readiness, stops included.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fmt, io};

use alluvion_core::{Class, Error, Result, Stop, trace_sql};
use bytes::BytesMut;
use postgres_protocol::message::frontend;

use crate::Row;
use crate::backend::Backend;
use crate::errors::{ServerError, refused, transient, unexpected_tag, unsendable};
use crate::fields::Fields;
use crate::lock_wait::LockWait;
use crate::transport::{TICK, WaitLimit};
use crate::wire::{Wire, tag};

/// Each with the first server version that has it. They are SET, since poolers refuse most of them at start-up.
const FIXED_SETTINGS: &[(u32, &str)] = &[
    (0, "statement_timeout = 0"),
    (170_000, "transaction_timeout = 0"),
    (0, "idle_in_transaction_session_timeout = 0"),
    (140_000, "idle_session_timeout = 0"),
    // If this machine vanishes, the server lets go of our locks in two minutes, and not in two hours.
    (0, "tcp_keepalives_idle = 60"),
    (0, "tcp_keepalives_interval = 10"),
    (0, "tcp_keepalives_count = 6"),
    (0, "DateStyle = ISO"),
    (0, "IntervalStyle = postgres"),
    (0, "TimeZone = 'UTC'"),
    (0, "extra_float_digits = 3"),
    (0, "bytea_output = hex"),
    (0, "standard_conforming_strings = on"),
];

/// Sets `lc_monetary` to C, unless the currency has other decimals, whose amounts that would change.
const PLAIN_MONEY: &str = "SELECT set_config('lc_monetary', 'C', false) WHERE scale(0::money::numeric) = 2";

/// This ends the statement of a client that was killed. Servers on some systems refuse it.
const CHECK_FOR_CLIENT: &str = "SET client_connection_check_interval = '250ms'";

/// How long a statement that we no longer want may take to end, before we hang up on it.
pub const GRACE: Duration = Duration::from_secs(5);

pub struct Client {
    pub(super) wire: Wire,
    /// Ends a wait by giving up the connection.
    pub(super) wait_limit: WaitLimit,
    /// Whether a stop cancels the current statement.
    pub(super) is_stoppable: bool,
    pub(super) stop: Stop,
    /// The request is still open, so after an error the server waits for a Sync message.
    pub(super) owes_sync: bool,
    /// The process id in the cancel key.
    pub(super) announced_process: Option<i32>,
    /// None until the session has begun, and once it is lost.
    backend: Option<Box<Backend>>,
    state: State,
    is_in_transaction: bool,
    cancelled_at: Option<Instant>,
    cancel_request: BytesMut,
    parameters: HashMap<String, String>,
    lock_wait: LockWait,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Ready,
    Busy,
    Broken,
}

impl Client {
    /// Takes over once the server has accepted the login.
    pub(super) fn begin_session(mut wire: Wire, wait_limit: WaitLimit) -> Result<Self> {
        wire.longest_message = usize::MAX;
        let mut client = Self {
            wire,
            wait_limit,
            is_stoppable: false,
            stop: Stop::default(),
            owes_sync: false,
            announced_process: None,
            backend: None,
            state: State::Busy,
            is_in_transaction: false,
            cancelled_at: None,
            cancel_request: BytesMut::new(),
            parameters: HashMap::new(),
            lock_wait: LockWait::start(),
        };
        client.until_ready(|_, _| Ok(()))?;
        if client.server_version() < 130_000 {
            let name = client.parameter("server_version").unwrap_or("unknown");
            return Err(refused(format!("the server's version is {name}, and Alluvion needs 13 or later")));
        }
        Ok(client)
    }

    /// Gives the last row of `query`, which runs after the settings in the same round trip.
    pub(super) fn fix_settings(&mut self, query: &str) -> Result<Row> {
        let version = self.server_version();
        let known = FIXED_SETTINGS.iter().filter(|&&(since, _)| version >= since);
        let settings: String = known.map(|(_, setting)| format!("SET {setting};")).collect();
        let sql = format!("{settings} {PLAIN_MONEY}; {query}");
        let rows = match (version >= 140_000).then(|| self.query(&format!("{CHECK_FOR_CLIENT}; {sql}"), &[])) {
            Some(rows) if rows.is_ok() || self.is_broken() => rows,
            _ => self.query(&sql, &[]),
        };
        Ok(rows?.pop().unwrap_or_default())
    }

    /// Ends the rules of connecting: from here on there is no deadline, a stall is noticed, and a stop cancels.
    pub(super) fn finish_connecting(&mut self, backend: Backend, stop: &Stop) {
        (self.wait_limit, self.stop) = (WaitLimit::default(), stop.clone());
        self.backend = Some(Box::new(backend));
    }

    /// 150018 for 15.18.
    pub fn server_version(&self) -> u32 {
        let text = self.parameter("server_version").unwrap_or_default();
        let number = text.split(|c: char| c != '.' && !c.is_ascii_digit()).next().unwrap_or_default();
        let mut parts = number.split('.').map(|part| part.parse::<u16>().map_or(0, u32::from));
        parts.next().unwrap_or(0) * 10_000 + parts.next().unwrap_or(0)
    }

    /// A setting that the server reports by itself, such as `server_encoding`.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(&name.to_ascii_lowercase()).map(String::as_str)
    }

    /// A broken connection takes no more statements.
    pub fn is_broken(&self) -> bool {
        self.state != State::Ready
    }

    /// A row of more bytes breaks the connection before it takes memory, with [`Error::needs_room`].
    pub fn limit_rows(&mut self, bytes: Option<usize>) {
        self.wire.room = bytes.unwrap_or(usize::MAX);
    }

    pub fn is_in_transaction(&self) -> bool {
        self.is_in_transaction
    }

    pub(super) fn is_busy(&self) -> bool {
        self.state == State::Busy
    }

    /// Sends the messages that `write` makes of `sql`.
    pub(super) fn request(&mut self, sql: &str, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        self.prepare_request(sql, write)?;
        self.flush()
    }

    pub(super) fn prepare_request(
        &mut self,
        sql: &str,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<()> {
        if self.is_broken() {
            return Err(broken());
        }
        if let Err(error) = write(&mut self.wire.output) {
            self.wire.output.clear();
            return Err(unsendable(error));
        }
        // Work that starts after a stop is not interrupted, because that is the job recording its end.
        self.is_stoppable = !self.stop.is_requested() && !ends_transaction(sql);
        if self.cancelled_at.take().is_some() {
            self.wait_limit = WaitLimit::default();
        }
        trace_sql("Postgres", '"', sql);
        (self.state, self.lock_wait) = (State::Busy, LockWait::start());
        Ok(())
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        loop {
            match self.wire.flush() {
                Ok(true) => return Ok(()),
                Ok(false) => self.check_interrupts()?,
                Err(error) => {
                    let error = self.pending_error().unwrap_or(error);
                    return Err(self.abort(error));
                }
            }
        }
    }

    /// The error, if any, that the server sent before it hung up.
    fn pending_error(&mut self) -> Option<Error> {
        loop {
            match self.wire.advance().ok()? {
                Some(tag::ERROR) => return Some(ServerError::parse(self.wire.body()).ok()?.classify()),
                None if !self.wire.fill(Duration::ZERO).ok()? => return None,
                _ => {}
            }
        }
    }

    /// The next message of the statement. If that is an error, the statement has ended when this returns.
    #[inline]
    pub(super) fn next(&mut self) -> Result<u8> {
        loop {
            if let Some(tag) = self.next_buffered()? {
                return Ok(tag);
            }
            self.check_interrupts()?;
            self.fill(TICK)?;
        }
    }

    /// Like [`Self::next`], among the messages that have been read already.
    #[inline]
    pub(super) fn next_buffered(&mut self) -> Result<Option<u8>> {
        match self.advance() {
            Ok(Some(tag::ERROR)) => Err(self.end_with_error()),
            Ok(tag) => Ok(tag),
            Err(error) => Err(self.abort(error)),
        }
    }

    pub(super) fn fill(&mut self, wait: Duration) -> Result<bool> {
        self.wire.fill(wait).map_err(|error| self.abort(error))
    }

    /// Deals with the messages that may come at any time.
    #[inline]
    fn advance(&mut self) -> Result<Option<u8>> {
        loop {
            match self.wire.advance()? {
                Some(tag::NOTICE | tag::NOTIFICATION) => {}
                Some(tag::PARAMETER_STATUS) => {
                    let mut fields = Fields(self.wire.body());
                    self.parameters.insert(fields.text()?.to_ascii_lowercase(), fields.text()?);
                }
                Some(tag::BACKEND_KEY) => {
                    let mut fields = Fields(self.wire.body());
                    let process = *self.announced_process.insert(fields.i32()?);
                    self.cancel_request.clear();
                    frontend::cancel_request(process, fields.i32()?, &mut self.cancel_request);
                }
                Some(tag::READY) => {
                    (self.state, self.is_in_transaction) = (State::Ready, self.wire.body() != b"I");
                    self.wire.shrink();
                    return Ok(Some(tag::READY));
                }
                other => return Ok(other),
            }
        }
    }

    #[cold]
    fn end_with_error(&mut self) -> Error {
        let error = match ServerError::parse(self.wire.body()) {
            Ok(error) if !error.is_fatal => self.lock_wait.explain(error.classify()),
            Ok(fatal) => return self.abort(fatal.classify()),
            Err(error) => return self.abort(error),
        };
        if std::mem::take(&mut self.owes_sync) {
            frontend::sync(&mut self.wire.output);
            // A failure to send breaks the connection, and the server's error says more.
            let _ = self.flush();
        }
        while self.is_busy() {
            let step = match self.advance() {
                Ok(None) => self.check_interrupts().and_then(|()| self.fill(TICK)).map(drop),
                other => other.map(drop),
            };
            if let Err(error) = step {
                self.abort(error);
            }
        }
        self.unless_cancelled(error)
    }

    /// Hands over every message up to the end of the statement. An error of `each` breaks the connection.
    pub(super) fn until_ready(&mut self, mut each: impl FnMut(u8, &[u8]) -> Result<()>) -> Result<()> {
        loop {
            let handled = match self.next()? {
                tag::READY => return Ok(()),
                tag::COPY_IN | tag::COPY_OUT | tag::COPY_BOTH => Err(refused("COPY cannot be used as a query")),
                tag @ (tag::ROW_DESCRIPTION | tag::DATA_ROW | tag::COMMAND_COMPLETE) => each(tag, self.wire.body()),
                tag::PARSE_COMPLETE | tag::BIND_COMPLETE | tag::PARAMETER_TYPES | tag::NO_DATA | tag::EMPTY_QUERY => {
                    Ok(())
                }
                // The rest of a COPY that is ending.
                tag::COPY_DATA | tag::COPY_DONE => Ok(()),
                other => Err(unexpected_tag(other)),
            };
            handled.map_err(|error| self.abort(error))?;
        }
    }

    #[inline]
    pub(super) fn must_stop(&self) -> bool {
        self.is_stoppable && self.stop.is_requested()
    }

    /// Called at every tick of a wait: cancels the statement after a stop, and fails at the deadline or on a stall.
    pub(super) fn check_interrupts(&mut self) -> Result<()> {
        // A cancel request that arrives before its statement does nothing, so it is repeated.
        if self.must_stop() && self.cancelled_at.is_none_or(|at| at.elapsed() > 5 * TICK) {
            self.wait_limit.deadline.get_or_insert_with(|| Instant::now() + GRACE);
            self.cancelled_at = Some(Instant::now());
            // If the cancel request fails, drop the connection: the request could still hit a later statement.
            self.cancel().map_err(|error| self.abort(error))?;
        }
        self.wait_limit.check().map_err(|error| self.abort(error))?;
        self.check_for_stall()
    }

    pub(super) fn check_for_stall(&mut self) -> Result<()> {
        let Some(backend) = &mut self.backend else { return Ok(()) };
        self.lock_wait.check(self.wire.silence.length(), || backend.lock_holder(&self.stop));
        let Err(error) = self.wire.silence.check(&self.stop, || backend.activity(&self.stop)) else { return Ok(()) };
        backend.note_loss();
        backend.end_lost(&self.stop);
        self.backend = None;
        Err(self.abort(if error.class == Class::Stopped { error } else { error.within("Postgres") }))
    }

    pub(super) fn cancel(&self) -> Result<()> {
        let sent = self.wire.transport.send_out_of_band(&self.cancel_request, &WaitLimit::lasting(GRACE));
        sent.inspect_err(|_| self.backend.iter().for_each(|backend| backend.losses().note_unreachable()))
    }

    fn unless_cancelled(&self, error: Error) -> Error {
        self.cancelled_at.and_then(|_| self.stop.check().err()).unwrap_or(error)
    }

    /// Hangs up at once, so that the server lets go of its locks.
    #[cold]
    pub(super) fn abort(&mut self, error: Error) -> Error {
        self.state = State::Broken;
        if let Some(backend) = self.backend.take() {
            backend.note_loss();
        }
        self.wire.transport.close();
        self.unless_cancelled(error)
    }
}

pub fn broken() -> Error {
    transient("the connection was lost to an earlier failure")
}

pub fn ends_transaction(sql: &str) -> bool {
    starts_with(sql, "COMMIT") || starts_with(sql, "ROLLBACK")
}

pub fn starts_with(sql: &str, keyword: &str) -> bool {
    let first_word = sql.trim_start().split(|c: char| !c.is_ascii_alphabetic()).next();
    first_word.is_some_and(|word| word.eq_ignore_ascii_case(keyword))
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(backend) = self.backend.as_ref().filter(|_| self.is_in_transaction || self.state == State::Busy) {
            backend.note_loss();
        }
        if self.state != State::Broken {
            frontend::terminate(&mut self.wire.output);
            let _ = self.wire.flush();
            self.wire.transport.close();
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("is_broken", &self.is_broken()).finish_non_exhaustive()
    }
}
