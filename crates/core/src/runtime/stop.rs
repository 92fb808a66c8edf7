//! The request to end a run, shared between a signal handler and the threads that work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::{Class, Error, Result};

#[derive(Debug, Clone, Default)]
pub struct Stop {
    is_requested: Arc<AtomicBool>,
    reason: Arc<OnceLock<&'static str>>,
    parent: Option<Arc<Self>>,
}

impl Stop {
    /// A stop for a part of the work. It is requested whenever this one is, and can also be requested separately.
    #[must_use]
    pub fn child(&self) -> Self {
        Self { parent: Some(Arc::new(self.clone())), ..Self::default() }
    }

    /// The flag for a signal handler to set.
    pub fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.is_requested)
    }

    pub fn request(&self) {
        self.is_requested.store(true, Ordering::Relaxed);
    }

    /// Requests a stop for a reason other than a signal.
    pub fn request_as(&self, reason: &'static str) {
        self.reason.get_or_init(|| reason);
        self.request();
    }

    pub fn is_requested(&self) -> bool {
        self.is_requested.load(Ordering::Relaxed) || self.parent.as_ref().is_some_and(|parent| parent.is_requested())
    }

    pub fn check(&self) -> Result<()> {
        self.parent.iter().try_for_each(|parent| parent.check())?;
        if self.is_requested() {
            return Err(Error::new(Class::Stopped, *self.reason.get().unwrap_or(&"stopped by a signal"))
                .hint("run it again to continue"));
        }
        Ok(())
    }

    /// Waits, unless a stop is requested first.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.check()?;
            std::thread::sleep(left.min(Duration::from_millis(25)));
        }
        Ok(())
    }
}
