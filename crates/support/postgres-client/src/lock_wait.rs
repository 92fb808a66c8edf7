//! Finds out whose lock a silent statement waits for, and says so.

use std::time::{Duration, Instant};

use alluvion_core::{Error, Waiting};

use crate::errors::LOCK_NOT_AVAILABLE;

/// Before the shortest `lock_timeout` that Alluvion sets, so that its error can name the holder.
const FIRST_QUESTION: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// One statement's wait for a lock.
pub struct LockWait {
    asked_at: Instant,
    pause: Duration,
    holder: Option<String>,
    waiting: Waiting,
}

impl LockWait {
    pub fn start() -> Self {
        Self { asked_at: Instant::now(), pause: FIRST_QUESTION, holder: None, waiting: Waiting::start() }
    }

    /// To be called between short waits. `ask` takes a second connection, so it is called ever less often.
    pub fn check(&mut self, silent_for: Duration, ask: impl FnOnce() -> Option<String>) {
        if silent_for < FIRST_QUESTION / 2 {
            self.holder = None;
        } else if self.asked_at.elapsed() >= self.pause {
            self.holder = ask();
            (self.asked_at, self.pause) = (Instant::now(), LONGEST_PAUSE.min(self.pause * 2));
        }
        if let Some(holder) = &self.holder {
            self.waiting.tell(|| format!("a lock or the open transaction of {holder}"));
        }
    }

    pub fn explain(&self, error: Error) -> Error {
        match self.holder.as_ref().filter(|_| error.server_code() == Some(LOCK_NOT_AVAILABLE)) {
            Some(holder) => error.clone().with_message(format!("{}; the lock is held by {holder}", error.message)),
            None => error,
        }
    }
}
