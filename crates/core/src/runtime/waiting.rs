//! Tells the user what a long wait is for.

use std::time::{Duration, Instant};

/// Shorter waits are not reported.
const LONG_WAIT: Duration = Duration::from_secs(5);
const REPEAT_EVERY: Duration = Duration::from_secs(60);

/// One wait, for a loop that polls.
pub struct Waiting {
    next: Instant,
}

impl Waiting {
    pub fn start() -> Self {
        Self { next: Instant::now() + LONG_WAIT }
    }

    /// To be called in each turn of the loop. `what` follows "waiting for".
    pub fn tell(&mut self, what: impl FnOnce() -> String) {
        self.tell_if(|| Some(what()));
    }

    /// Like `tell`, but `what` may return none if the delay turns out to be ordinary work.
    pub fn tell_if(&mut self, what: impl FnOnce() -> Option<String>) {
        if Instant::now() >= self.next {
            what().inspect(|what| tracing::warn!("waiting for {what}"));
            self.next = Instant::now() + REPEAT_EVERY;
        }
    }
}

/// Logs a pause before a retry. It is a warning if the work, which started at `began`, will by then have waited long.
pub fn tell_pause(began: Instant, pause: Duration, message: &str, hint: Option<&str>) {
    if began.elapsed() + pause >= LONG_WAIT { tracing::warn!(hint, "{message}") } else { tracing::debug!("{message}") }
}
