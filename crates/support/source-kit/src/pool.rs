//! A pool of connections to a source.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use alluvion_core::{Result, Stop, Waiting, locked};

const TICK: Duration = Duration::from_millis(100);

/// A connection whose work failed is closed rather than reused, since its state is unknown.
pub struct Pool<C>(Arc<Shared<C>>);

struct Shared<C> {
    state: Mutex<State<C>>,
    has_changed: Condvar,
}

struct State<C> {
    idle: Vec<C>,
    /// How many connections [`Pool::in_turn`] has lent out or is opening.
    coming: usize,
    /// How many threads are waiting for a connection, and how many connections are being opened.
    waiters: usize,
    opening: usize,
    /// An attempt to open another connection has failed.
    is_full: bool,
    /// Counts the calls of [`Pool::close_spare`].
    closings: u64,
}

/// A guard that counts in `State::coming` until it is dropped.
struct Coming<C>(Arc<Shared<C>>);

impl<C> Default for Pool<C> {
    fn default() -> Self {
        let state =
            Mutex::new(State { idle: Vec::new(), coming: 0, waiters: 0, opening: 0, is_full: false, closings: 0 });
        Self(Arc::new(Shared { state, has_changed: Condvar::new() }))
    }
}

impl<C: Send + 'static> Pool<C> {
    /// Opens a connection if none is idle.
    pub fn with<T>(&self, connect: impl FnOnce() -> Result<C>, work: impl FnOnce(&mut C) -> Result<T>) -> Result<T> {
        let kept = locked(&self.0.state).idle.pop();
        self.lend(kept.map_or_else(connect, Ok)?, work)
    }

    /// For work that runs in parallel with other threads. Calls must not be nested. Takes a new connection or a
    /// returned one, whichever comes first, so nothing fails if the server refuses more connections or a pooler queues
    /// them.
    pub fn in_turn<T>(
        &self,
        stop: &Stop,
        connect: impl Fn() -> Result<C> + Clone + Send + 'static,
        work: impl FnOnce(&mut C) -> Result<T>,
    ) -> Result<T> {
        let (mut state, mut waiting) = (locked(&self.0.state), Waiting::start());
        while state.idle.is_empty() && state.coming > 0 {
            stop.check()?;
            // Another thread may have taken the connection that this one opened.
            if !state.is_full && state.opening <= state.waiters {
                let (coming, closings) = (self.note_coming(&mut state), state.closings);
                state.opening += 1;
                drop(state);
                let has_begun = coming.open(closings, connect.clone());
                state = locked(&self.0.state);
                state.opening -= usize::from(!has_begun);
                state.is_full |= !has_begun;
                continue;
            }
            waiting.tell(|| "the read of another table to end, since the source gives no more connections".to_owned());
            state.waiters += 1;
            state = self.0.has_changed.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
            state.waiters -= 1;
        }
        let (kept, _coming) = (state.idle.pop(), self.note_coming(&mut state));
        drop(state);
        self.lend(kept.map_or_else(connect, Ok)?, work)
    }

    /// Closes all idle connections but one.
    pub fn close_spare(&self) {
        let mut state = locked(&self.0.state);
        state.idle.truncate(1);
        (state.is_full, state.closings) = (false, state.closings + 1);
    }

    fn lend<T>(&self, mut connection: C, work: impl FnOnce(&mut C) -> Result<T>) -> Result<T> {
        let result = work(&mut connection)?;
        locked(&self.0.state).idle.push(connection);
        Ok(result)
    }

    fn note_coming(&self, state: &mut State<C>) -> Coming<C> {
        state.coming += 1;
        Coming(Arc::clone(&self.0))
    }
}

impl<C: Send + 'static> Coming<C> {
    /// Connects on a detached thread, so that nobody has to wait for it. False if the thread cannot be spawned.
    fn open(self, closings: u64, connect: impl FnOnce() -> Result<C> + Send + 'static) -> bool {
        let thread = std::thread::Builder::new().name("connect".to_owned()).spawn(move || {
            let opened = connect();
            let mut state = locked(&self.0.state);
            state.opening -= 1;
            match opened {
                _ if state.closings != closings => {}
                Ok(connection) => state.idle.push(connection),
                Err(_) => state.is_full = true,
            }
        });
        thread.is_ok()
    }
}

impl<C> Drop for Coming<C> {
    fn drop(&mut self) {
        locked(&self.0.state).coming -= 1;
        self.0.has_changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_gets_a_connection_whoever_takes_the_one_opened_for_it() {
        for _ in 0..200 {
            let (pool, stop, holders, has_grown) = (Pool::default(), Stop::default(), Mutex::new(0), Condvar::new());
            let hold_until_all_do = |(): &mut ()| {
                *locked(&holders) += 1;
                has_grown.notify_all();
                let waited = has_grown.wait_timeout_while(locked(&holders), 600 * TICK, |holders| *holders < 8);
                Ok(waited.is_ok_and(|(_, wait)| !wait.timed_out()))
            };
            std::thread::scope(|scope| {
                for _ in 0..8 {
                    scope.spawn(|| assert!(pool.in_turn(&stop, || Ok(()), hold_until_all_do).unwrap()));
                }
            });
        }
    }
}
