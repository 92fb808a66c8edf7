//! Opens a file for reading, and classifies SQLite's errors.

use std::path::Path;
use std::time::{Duration, Instant};

use alluvion_core::{Class, Context, Error, Result, Stop, Waiting};
use alluvion_source_kit::embedded::Session;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::read::Snapshot;

const PATIENCE: Duration = Duration::from_secs(10);
const STEPS_BETWEEN_CHECKS: i32 = 100_000;

pub fn connect(path: &Path, stop: &Stop) -> Result<Box<dyn Session>> {
    let open = || {
        // An absolute path is never taken for `:memory:` or a `file:` URI.
        let mut connection = Connection::open_with_flags(std::path::absolute(path)?, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .map_err(classify)?;
        let signal = stop.clone();
        connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(move || signal.is_requested())).map_err(classify)?;
        connection
            .busy_timeout(Duration::from_millis(100))
            .and_then(|()| connection.execute_batch("BEGIN"))
            .map_err(classify)?;
        let (started, mut waiting) = (Instant::now(), Waiting::start());
        // The snapshot begins with the first read.
        loop {
            match connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(())).map_err(classify) {
                Err(error) if error.class == Class::Transient && started.elapsed() < PATIENCE => stop.check()?,
                begun => return begun.map(|()| Box::new(Snapshot(connection)) as Box<dyn Session>),
            }
            waiting.tell(|| format!("a program that is writing {} to commit", path.display()));
        }
    };
    open().within(|| format!("cannot open {}", path.display()))
}

pub fn classify(error: rusqlite::Error) -> Error {
    // Use only the message, since the full error would repeat the whole statement.
    let cause = if let rusqlite::Error::SqlInputError { msg, .. } = &error { msg.clone() } else { error.to_string() };
    let message = format!("SQLite: {cause}");
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::transient(message)
            .hint("with `PRAGMA journal_mode = WAL`, writers and readers do not block each other"),
        Some(ErrorCode::NotADatabase) => Error::config(message).hint("name a SQLite file that is not encrypted"),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen) => Error::system(message)
            .hint("a reader needs the right to read the file, and in WAL mode to write in its folder"),
        _ => Error::system(message),
    }
}
