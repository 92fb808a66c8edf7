//! The client blocks. So a thread watches each connection, and hangs up on a stop or a stall.

use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use alluvion_core::{Activity, Class, Error, Result, Silence, Stop, Waiting, locked};
use mysql::Conn;
use mysql::prelude::Queryable;

use super::classify;
use super::open::{self, CONNECT_WITHIN};
use crate::config::Config;

const MOMENT: Duration = Duration::from_millis(200);
const END_WITHIN: Duration = Duration::from_secs(2);

/// How another connection finds a session.
#[derive(Clone)]
pub struct SessionId {
    /// A named lock that the session holds. A connection id is not unique across servers or restarts.
    pub lock: String,
    /// A SQL condition that is true on the session's server or its successor, and false on another replica behind the
    /// same address.
    pub is_comparable: String,
}

pub struct Watch {
    shared: Arc<Shared>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    config: Config,
    /// May really be a TCP socket. It is only ever shut down, which works for either.
    socket: UnixStream,
    /// Counts the starts and the ends of calls, and so is odd during one.
    calls: AtomicU64,
    session: OnceLock<SessionId>,
    /// Set once the server sends heartbeats, after which silence alone means a stall.
    streams: OnceLock<()>,
    cause: OnceLock<Error>,
}

impl Watch {
    pub fn start(connection: &Conn, config: &Config) -> Result<Self> {
        #[expect(unsafe_code, reason = "the client gives its socket only as a number")]
        // SAFETY: the connection keeps its socket open while it is borrowed here.
        let socket = unsafe { BorrowedFd::borrow_raw(connection.as_raw_fd()) }.try_clone_to_owned()?.into();
        let (calls, session, streams, cause) = Default::default();
        let shared = Arc::new(Shared { config: config.clone(), socket, calls, session, streams, cause });
        let (watched, (done, is_done)) = (Arc::clone(&shared), mpsc::channel());
        let span = tracing::Span::current();
        let watch = move || span.in_scope(|| watched.run(&is_done));
        let thread = std::thread::Builder::new().name("mysql-watch".to_owned()).spawn(watch)?;
        Ok(Self { shared, thread: Some((done, thread)) })
    }

    pub fn set_session(&self, session: SessionId) {
        self.shared.session.get_or_init(|| session);
    }

    pub fn expect_heartbeats(&self) {
        self.shared.streams.get_or_init(|| ());
    }

    /// Every call that waits for the server goes through here.
    #[inline]
    pub fn during<T>(&self, call: impl FnOnce() -> mysql::Result<T>) -> Result<T> {
        self.shared.calls.fetch_add(1, Ordering::Relaxed);
        let result = call();
        self.shared.calls.fetch_add(1, Ordering::Relaxed);
        result.map_err(|error| self.shared.cause.get().cloned().unwrap_or_else(|| classify(error)))
    }

    pub fn hang_up(&self, cause: Error) {
        self.shared.hang_up(cause);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((done, thread)) = self.thread.take() {
            drop(done);
            drop(thread.join());
        }
    }
}

impl Shared {
    fn run(&self, is_done: &Receiver<()>) {
        let (stop, mut silence, mut last) = (&self.config.stop, Silence::new(self.config.stall_timeout), 0);
        let mut waiting = Waiting::start();
        while is_done.recv_timeout(MOMENT) == Err(RecvTimeoutError::Timeout) {
            let call = self.calls.load(Ordering::Relaxed);
            if std::mem::replace(&mut last, call) != call || call.is_multiple_of(2) {
                silence.reset();
                waiting = Waiting::start();
                continue;
            }
            silence.add(MOMENT);
            waiting.tell_if(|| self.lock_wait());
            if let Err(cause) = stop.check().and_then(|()| silence.check(stop, || self.activity())) {
                return self.hang_up(if cause.class == Class::Stopped { cause } else { cause.within("MySQL") });
            }
        }
    }

    fn activity(&self) -> Activity {
        let Some(SessionId { lock, is_comparable }) = self.session.get().filter(|_| self.streams.get().is_none())
        else {
            return Activity::NotWorking;
        };
        let sql = format!(
            "SELECT {is_comparable}, EXISTS (SELECT 1 FROM information_schema.PROCESSLIST \
               WHERE ID = IS_USED_LOCK('{lock}') AND COMMAND <> 'Sleep' AND coalesce(STATE, '') \
               NOT IN ('Sending to client', 'Receiving from client', 'Writing to net', 'Reading from net'))"
        );
        let ask = move |other: Result<Conn>| other?.query_first::<(bool, bool), _>(sql).map_err(classify);
        match open::in_time(&self.config, &self.config.stop, CONNECT_WITHIN, ask).flatten() {
            Ok(Some((_, true))) => Activity::Working,
            Ok(Some((true, false))) => Activity::NotWorking,
            Err(error) if error.class == Class::Transient && error.server_code().is_none() => Activity::NotWorking,
            _ => Activity::Unknown,
        }
    }

    /// The lock that the session waits for, with its holder if the server and the user's rights let us see that.
    fn lock_wait(&self) -> Option<String> {
        let own = format!("IS_USED_LOCK('{}')", self.session.get().filter(|_| self.streams.get().is_none())?.lock);
        let ask = move |other: Result<Conn>| {
            let mut other = other.ok()?;
            let mut first = |sql: String| other.query_first::<Option<String>, _>(sql).ok()??;
            let state = first(format!("SELECT STATE FROM information_schema.PROCESSLIST WHERE ID = {own}"))?;
            let lock = state.strip_prefix("Waiting for ").filter(|what| what.ends_with("lock"))?;
            let holder = first(format!(
                "SELECT CONCAT(', held by connection ', blocking_pid, ' (', blocking_account, ')') \
                 FROM sys.schema_table_lock_waits WHERE waiting_pid = {own} AND blocking_pid <> waiting_pid"
            ));
            Some(format!(
                "a {lock}{}",
                holder.as_deref().unwrap_or("; SHOW PROCESSLIST shows what the server is running")
            ))
        };
        open::in_time(&self.config, &self.config.stop, END_WITHIN, ask).ok()?
    }

    /// Closes the socket, and also kills the session: the server may not notice, and keep its statement and locks.
    fn hang_up(&self, cause: Error) {
        if self.cause.set(cause).is_err() {
            return;
        }
        drop(self.socket.shutdown(Shutdown::Both));
        if let Some(session) = self.session.get() {
            let config = self.config.clone();
            locked(&config.lost).push(session.lock.clone());
            let end = move |other: Result<Conn>| other.map(|mut other| end_lost(&mut other, &config));
            drop(open::in_time(&self.config, &Stop::default(), END_WITHIN, end));
        }
    }
}

/// Ends the sessions that we have hung up on. Those that the server will not end are left to its own timeouts.
pub fn end_lost(connection: &mut Conn, config: &Config) {
    let locks = std::mem::take(&mut *locked(&config.lost));
    for lock in locks {
        if let Ok(Some(Some(id))) = connection.query_first::<Option<u64>, _>(format!("SELECT IS_USED_LOCK('{lock}')")) {
            drop(connection.query_drop(format!("KILL {id}")));
        }
    }
}
