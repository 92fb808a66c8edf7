//! The log's events. One of a type that is not listed here is an error, unless the server has flagged it as ignorable.

use alluvion_core::{Error, Result};

use super::bytes::Bytes;
use super::gtid::Gtid;
use super::values::Layout;
use crate::catalog::Name;

pub enum Event {
    /// The next file's name, perhaps with a checksum after it.
    Rotate(Vec<u8>),
    FileStart,
    /// Starts a transaction. `gtid` is None if it has none. With `is_open` it lasts until a commit, otherwise for one
    /// statement.
    Gtid {
        gtid: Option<Gtid>,
        is_open: bool,
        /// The first phase of an XA transaction. Only MariaDB flags that here: MySQL logs a statement instead.
        is_xa: bool,
        /// In microseconds since 1970. Only MySQL has it, since 8.0.
        committed_at: Option<i64>,
    },
    Statement(StatementEvent),
    Commit,
    /// The end of an XA transaction's first phase, after which it may yet be rolled back.
    Prepare,
    Table(TableEvent),
    Rows(RowsEvent),
    /// The events of one transaction, compressed with zstd or not at all.
    Payload {
        is_compressed: bool,
        events: Vec<u8>,
    },
    /// The server has left changes out of the log.
    Incident,
    /// An event that does not affect rows.
    Ignored,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    /// An update with only the changed parts of JSON values.
    PartialUpdate,
}

#[derive(Default)]
pub struct StatementEvent {
    /// The session's default database.
    pub database: String,
    pub sql: String,
    /// All databases that the statement touched. Empty if the server does not say.
    pub touched: Vec<String>,
    /// The statement depends on its session, for example by using a temporary table.
    pub is_of_session: bool,
}

pub struct TableEvent {
    pub id: u64,
    pub name: Name,
    /// None if any column has an unknown type.
    pub layout: Option<Vec<Layout>>,
}

pub struct RowsEvent {
    pub table: u64,
    pub operation: Operation,
    /// The number of columns, which of them each image has, and the images.
    pub body: Vec<u8>,
    pub is_compressed: bool,
    /// False under `foreign_key_checks = 0`, when nothing cascades.
    pub checks_foreign_keys: bool,
}

pub fn parse(code: u8, server: u32, flags: u16, data: &[u8]) -> Result<Event> {
    const THREAD_SPECIFIC: u16 = 0x4;
    const IGNORABLE: u16 = 0x80;
    let mut bytes = Bytes(data);
    let event = match code {
        2 | 18 | 165 => statement(code, flags & THREAD_SPECIFIC != 0, bytes),
        4 => bytes.take(8).map(|_| Event::Rotate(bytes.0.to_vec())),
        15 => Some(Event::FileStart),
        16 => Some(Event::Commit),
        19 => table(bytes),
        23..=25 | 30..=32 | 39 | 166..=171 => rows(code, bytes),
        26 => Some(Event::Incident),
        33 => mysql_gtid(bytes),
        // Without a GTID, or with a tagged one.
        34 => Some(Event::Gtid { gtid: None, is_open: false, is_xa: false, committed_at: commit_time(bytes) }),
        42 => Some(Event::Gtid { gtid: None, is_open: false, is_xa: false, committed_at: None }),
        38 => Some(if data.first() == Some(&0) { Event::Prepare } else { Event::Commit }),
        40 => payload(bytes),
        162 => mariadb_gtid(server, bytes),
        // A stop, a heartbeat, what belongs to a statement, the text behind rows, and the servers' own bookkeeping.
        3 | 5 | 9 | 11 | 13 | 14 | 17 | 27..=29 | 35..=37 | 160 | 161 | 163 | 164 => Some(Event::Ignored),
        _ if flags & IGNORABLE != 0 => Some(Event::Ignored),
        _ => return Err(Error::data(format!("the log has an event of the unknown type {code}"))),
    };
    event.ok_or_else(|| Error::data(format!("the log has an event of type {code} that cannot be read")))
}

fn statement(code: u8, is_of_session: bool, mut bytes: Bytes<'_>) -> Option<Event> {
    bytes.take(8)?;
    let (name_length, _error, status_length) = (bytes.little(1)?, bytes.take(2)?, bytes.little(2)?);
    // LOAD DATA has extra fields, such as where the file name is in the statement.
    bytes.take(if code == 18 { 13 } else { 0 })?;
    let touched = touched_databases(Bytes(bytes.take(status_length as usize)?)).unwrap_or_default();
    let database = String::from_utf8_lossy(bytes.take(name_length as usize)?).into_owned();
    bytes.take(1)?;
    let sql = if code == 165 { bytes.inflate()? } else { bytes.0.to_vec() };
    let sql = String::from_utf8_lossy(&sql).into_owned();
    Some(Event::Statement(StatementEvent { database, sql, touched, is_of_session }))
}

/// Finds the touched databases among a statement's status variables, each of which has its own code and length.
fn touched_databases(mut settings: Bytes<'_>) -> Option<Vec<String>> {
    const TOO_MANY: u64 = 254;
    loop {
        match settings.little(1)? {
            7 | 8 => settings.take(2),
            0 | 3 | 10 => settings.take(4),
            4 => settings.take(6),
            1 | 9 => settings.take(8),
            5 | 6 => settings.counted(1),
            11 => settings.counted(1).and(settings.counted(1)),
            12 => break,
            _ => None,
        }?;
    }
    let count = settings.little(1).filter(|count| *count < TOO_MANY)?;
    let names = settings.0.split(|byte| *byte == 0).take(count as usize);
    Some(names.map(|name| String::from_utf8_lossy(name).into_owned()).collect())
}

fn table(mut bytes: Bytes<'_>) -> Option<Event> {
    let (id, _flags) = (bytes.little(6)?, bytes.take(2)?);
    let mut name = || bytes.counted(1).zip(bytes.take(1)).map(|(name, _)| String::from_utf8_lossy(name).into_owned());
    let name = Name { schema: name()?, table: name()? };
    let codes = bytes.packed().and_then(|count| bytes.take(count))?;
    let mut details = Bytes(bytes.packed().and_then(|length| bytes.take(length))?);
    let layout = codes.iter().map(|code| Layout::read(*code, &mut details)).collect();
    Some(Event::Table(TableEvent { id, name, layout }))
}

fn rows(code: u8, mut bytes: Bytes<'_>) -> Option<Event> {
    const NO_FOREIGN_KEY_CHECKS: u64 = 2;
    let (table, flags) = (bytes.little(6)?, bytes.little(2)?);
    if matches!(code, 30..=32 | 39 | 169..=171) {
        let extra = bytes.little(2)?.checked_sub(2)?;
        bytes.take(extra as usize)?;
    }
    let operation = match code {
        23 | 30 | 166 | 169 => Operation::Insert,
        24 | 31 | 167 | 170 => Operation::Update,
        39 => Operation::PartialUpdate,
        _ => Operation::Delete,
    };
    Some(Event::Rows(RowsEvent {
        table,
        operation,
        body: bytes.0.to_vec(),
        is_compressed: code >= 166,
        checks_foreign_keys: flags & NO_FOREIGN_KEY_CHECKS == 0,
    }))
}

fn mysql_gtid(mut bytes: Bytes<'_>) -> Option<Event> {
    let committed_at = commit_time(Bytes(bytes.0));
    let (_flags, source, number) = (bytes.take(1)?, bytes.take(16)?.try_into().ok()?, bytes.little(8)?);
    Some(Event::Gtid { gtid: Some(Gtid::MySql { source, number }), is_open: false, is_xa: false, committed_at })
}

/// The original commit time. A replica logs its own time first, and then that of the originating server.
fn commit_time(mut bytes: Bytes<'_>) -> Option<i64> {
    const HAS_ORIGINAL: u64 = 1 << 55;
    let own = bytes.take(42).and(bytes.little(7))?;
    let original = if own & HAS_ORIGINAL == 0 { own } else { bytes.little(7)? };
    [original, own & !HAS_ORIGINAL].into_iter().find(|time| *time > 0).map(u64::cast_signed)
}

fn mariadb_gtid(server: u32, mut bytes: Bytes<'_>) -> Option<Event> {
    const STANDALONE: u64 = 1;
    const PREPARED_XA: u64 = 64;
    let (number, domain, flags) = (bytes.little(8)?, bytes.little(4)? as u32, bytes.little(1)?);
    let gtid = Some(Gtid::MariaDb { domain, server, number });
    Some(Event::Gtid { gtid, is_open: flags & STANDALONE == 0, is_xa: flags & PREPARED_XA != 0, committed_at: None })
}

fn payload(mut bytes: Bytes<'_>) -> Option<Event> {
    const COMPRESSION: usize = 2;
    let mut is_compressed = true;
    while let field @ 1.. = bytes.packed()? {
        let mut value = Bytes(bytes.packed().and_then(|length| bytes.take(length))?);
        if field == COMPRESSION {
            is_compressed = value.packed()? == 0;
        }
    }
    Some(Event::Payload { is_compressed, events: bytes.0.to_vec() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_event_is_passed_over_only_if_it_is_flagged_as_ignorable() {
        assert!(matches!(parse(100, 1, 0x80, &[0; 9]), Ok(Event::Ignored)));
        assert!(parse(100, 1, 0, &[0; 9]).is_err());
    }
}
