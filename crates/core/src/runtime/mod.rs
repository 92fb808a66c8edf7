//! What all code needs while it runs: stopping, waiting, trying again and tracing.

pub mod files;
pub mod process;
pub mod retry;
pub mod stall;
pub mod stop;
pub mod trace;
pub mod waiting;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks it even after another thread's panic, which is reported by itself.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
