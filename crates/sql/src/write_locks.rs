//! The locks by which the tenants of a table take turns at writing it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use alluvion_core::{Code, Error, Result, TableName, Waiting, locked};

use crate::database::Database;

const PAUSE: Duration = Duration::from_millis(25);
/// The holder may be writing the first copy of a large table.
const LONGEST_WAIT: Duration = Duration::from_secs(6 * 3600);

/// Write locks for databases that have none. They work only within this process; the fence keeps other processes apart.
static HELD_IN_PROCESS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub struct WriteLock {
    name: String,
    is_in_process: bool,
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        locked(&HELD_IN_PROCESS).retain(|name| !self.is_in_process || *name != self.name);
    }
}

impl Database<'_> {
    /// See [`alluvion_core::StoredTables::lock_for_writing`].
    pub fn lock_for_writing(&mut self, table: &TableName) -> Result<()> {
        let (name, is_in_process) = (format!("write {table}").to_lowercase(), !self.dialect.capabilities().has_locks);
        if self.session.write_locks.iter().any(|lock| lock.name == name) {
            return Ok(());
        }
        let (mut waiting, began) = (Waiting::start(), Instant::now());
        while !if is_in_process { take_in_process(&name) } else { self.with(|own| own.try_lock(&name))? } {
            if began.elapsed() > LONGEST_WAIT {
                return Err(Error::taken(table).with_code(Code::TableBusy));
            }
            waiting.tell(|| format!("another tenant's load of {table} to commit"));
            self.stop.sleep(PAUSE)?;
        }
        self.session.write_locks.push(WriteLock { name, is_in_process });
        Ok(())
    }

    /// If an unlock fails, the connection is dropped, which also releases the locks.
    pub fn release_write_locks(&mut self) {
        for lock in std::mem::take(&mut self.session.write_locks) {
            let is_in_database = !lock.is_in_process && self.session.is_connected();
            if is_in_database && self.with(|connection| connection.unlock(&lock.name)).is_err() {
                self.session.disconnect();
            }
        }
    }
}

fn take_in_process(name: &str) -> bool {
    let mut held = locked(&HELD_IN_PROCESS);
    let is_free = !held.iter().any(|own| own == name);
    held.extend(is_free.then(|| name.to_owned()));
    is_free
}
