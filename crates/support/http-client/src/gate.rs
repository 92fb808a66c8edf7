//! When the next request may go, for all threads of a client.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use alluvion_core::{Result, Stop, locked};

pub struct Gate {
    gap: Duration,
    next: Mutex<Instant>,
}

impl Gate {
    pub fn new(gap: Duration) -> Self {
        Self { gap, next: Mutex::new(Instant::now()) }
    }

    pub fn pass(&self, stop: &Stop) -> Result<()> {
        loop {
            let (mut next, now) = (locked(&self.next), Instant::now());
            if *next <= now {
                *next = now + self.gap;
                return stop.check();
            }
            let wait = *next - now;
            drop(next);
            stop.sleep(wait)?;
        }
    }

    pub fn close_for(&self, wait: Duration) {
        let mut next = locked(&self.next);
        *next = (*next).max(Instant::now() + wait);
    }
}
