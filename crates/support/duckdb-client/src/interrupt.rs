//! Cuts a long statement short when a stop is requested.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use alluvion_core::{Stop, locked};

pub struct Interrupter {
    is_working: Arc<Mutex<bool>>,
    stop: Stop,
}

impl Interrupter {
    pub fn watch(connection: &duckdb::Connection, stop: Stop) -> Self {
        let is_working = Arc::new(Mutex::new(false));
        let (watched, handle, signal) = (Arc::downgrade(&is_working), connection.interrupt_handle(), stop.clone());
        std::thread::spawn(move || {
            while let Some(is_working) = watched.upgrade() {
                // The lock is held so that the interrupt cannot land on the next statement.
                if let Ok(is_working) = is_working.lock()
                    && *is_working
                    && signal.is_requested()
                {
                    handle.interrupt();
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        Self { is_working, stop }
    }

    /// Work that starts after a stop is not interrupted, because that is the job recording its end.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let set = |is_working| *locked(&self.is_working) = is_working;
        set(!self.stop.is_requested());
        let result = work();
        set(false);
        result
    }
}
