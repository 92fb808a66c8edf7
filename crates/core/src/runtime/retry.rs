//! The one retry loop.

use std::time::{Duration, Instant};

use super::waiting::tell_pause;
use crate::{Class, Result, Stop};

const TRIES: u32 = 6;

#[derive(Debug, Clone, Copy)]
pub struct Retry<'a> {
    /// The wait after the first failure. It doubles after each further one.
    pub first_wait: Duration,
    pub stop: &'a Stop,
}

impl Retry<'_> {
    /// Repeats the work while it fails with a transient error, unless an inner loop has already retried that error.
    pub fn run<T>(self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut failures, began) = (0, Instant::now());
        loop {
            let error = match work() {
                Err(error) if error.class == Class::Transient && !error.is_final => error,
                result => return result,
            };
            if failures + 1 == TRIES {
                return Err(error.within(format!("after {TRIES} tries")).into_final());
            }
            let wait = self.first_wait * (1 << failures);
            let message = format!("{}; trying again in {:.1} s", error.description(), wait.as_secs_f32());
            tell_pause(began, wait, &message, error.hint.as_deref());
            self.stop.sleep(wait)?;
            failures += 1;
        }
    }
}
