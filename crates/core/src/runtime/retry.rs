//! The one retry loop.

use std::time::Duration;

use crate::{Class, Error, Result, Stop};

const TRIES: u32 = 6;

#[derive(Debug, Clone, Copy)]
pub struct Retry<'a> {
    /// The wait after the first failure. It doubles after each further one.
    pub first_wait: Duration,
    pub stop: &'a Stop,
}

impl Retry<'_> {
    /// Repeats the work while it fails with a transient error that has not had its tries further in.
    pub fn run<T>(self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut failures = 0;
        loop {
            match work() {
                Err(error) if error.is_final => return Err(error),
                Err(error) if error.class == Class::Transient && failures + 1 < TRIES => {
                    self.stop.sleep(self.first_wait * (1 << failures))?;
                    failures += 1;
                }
                Err(error) if error.class == Class::Transient => {
                    return Err(Error { is_final: true, ..error.within(format!("after {TRIES} tries")) });
                }
                result => return result,
            }
        }
    }
}
