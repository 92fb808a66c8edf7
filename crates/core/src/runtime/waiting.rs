//! Tells the user what a long wait is for.

use std::time::{Duration, Instant};

/// A shorter wait passes in silence.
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

    /// The same, for a silence that may turn out to be no wait but plain work.
    pub fn tell_if(&mut self, what: impl FnOnce() -> Option<String>) {
        if Instant::now() >= self.next {
            what().inspect(|what| tracing::warn!("waiting for {what}"));
            self.next = Instant::now() + REPEAT_EVERY;
        }
    }
}

/// Logs a pause before another try: as a warning if by its end the work, which `began` then, has waited for long.
pub fn tell_pause(began: Instant, pause: Duration, message: &str, hint: Option<&str>) {
    if began.elapsed() + pause >= LONG_WAIT { tracing::warn!(hint, "{message}") } else { tracing::debug!("{message}") }
}
