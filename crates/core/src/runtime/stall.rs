//! Distinguishes a stalled connection from a long statement, by asking the server separately.

use std::time::{Duration, Instant};

use crate::{Error, Result, Stop, Wait};

/// What a second connection finds out about the session of the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Working,
    /// The session is idle or gone, or the server cannot be reached.
    NotWorking,
    /// The server is reachable but gave no answer, perhaps because it has no spare connection.
    Unknown,
}

/// Tracks how long a connection has sent nothing.
#[derive(Debug, Clone, Copy)]
pub struct Silence {
    limit: Duration,
    waited: Duration,
    asked_at: Duration,
    /// How often the answer was `NotWorking`. Once is not enough, since the reply may have been in transit.
    bad_answers: u32,
}

impl Silence {
    const USUAL_LIMIT: Duration = Duration::from_secs(60);
    const LIMIT_AFTER_STOP: Duration = Duration::from_millis(1500);

    /// Reads the setting `stall_timeout`.
    pub fn limit(given: Option<&str>) -> Result<Duration> {
        let Some(given) = given else { return Ok(Self::USUAL_LIMIT) };
        let wait = Wait::try_from(given.to_owned());
        wait.map(|wait| wait.0).map_err(|_| Error::config("`stall_timeout` must be a time such as 30s or 5m"))
    }

    pub fn new(limit: Duration) -> Self {
        Self { limit, waited: Duration::ZERO, asked_at: Duration::ZERO, bad_answers: 0 }
    }

    pub fn add(&mut self, waited: Duration) {
        self.waited += waited;
    }

    pub fn length(&self) -> Duration {
        self.waited
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.limit);
    }

    /// Fails once the connection counts as stalled. Call it between short waits; it calls `ask` now and then.
    pub fn check(&mut self, stop: &Stop, ask: impl FnOnce() -> Activity) -> Result<()> {
        let (limit, limits_if_unknown) =
            if stop.is_requested() { (self.limit.min(Self::LIMIT_AFTER_STOP), 3) } else { (self.limit, 60) };
        let longest = if self.bad_answers >= 2 { limit } else { limit * limits_if_unknown };
        // Data may have arrived during `ask`, so the caller gets one more wait after each answer.
        if self.waited > self.asked_at && self.waited >= longest {
            stop.check()?;
            let message = format!("the connection has stalled: nothing came for {} s", self.waited.as_secs());
            return Err(
                Error::transient(message).hint("check the network, and any proxy or tunnel on the way to the server")
            );
        }
        if self.waited >= self.asked_at + limit / 3 {
            let (began, activity) = (Instant::now(), ask());
            self.add(began.elapsed());
            self.asked_at = self.waited;
            match activity {
                Activity::Working => self.reset(),
                Activity::NotWorking => self.bad_answers += 1,
                Activity::Unknown => {}
            }
        }
        Ok(())
    }
}
