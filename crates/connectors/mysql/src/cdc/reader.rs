//! Reads the log as a replica does, and knows where each transaction begins and ends.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::time::Duration;

use alluvion_core::{Class, Error, Result};
use alluvion_source_kit::START_ANEW;
use mysql::BinlogRequest;

use super::bytes::Bytes;
use super::events::{self, Event, RowsEvent, StatementEvent, TableEvent};
use super::gtid::Gtid;
use super::point::{self, Point};
use super::tokens::{Syntax, tokens};
use crate::client::{Binlog, Session};
use crate::config::Config;

/// An idle server sends a heartbeat this often, which lets the reader check for a stop or a due commit.
const HEARTBEAT: Duration = Duration::from_millis(50);
const FIRST_EVENT: u64 = 4;

pub enum Item {
    Table(TableEvent),
    Rows(RowsEvent),
    Statement(StatementEvent),
    /// The transaction undoes some or all of its rows so far.
    Rollback,
    /// The server has left changes out of the log.
    Incident,
    Xa(Xa),
    Nothing,
}

/// A step of an XA transaction, with its id.
pub enum Xa {
    Start,
    Prepare(String),
    /// Commits the current transaction if that is an XA one, otherwise one that was prepared earlier.
    Commit(String),
    Rollback(String),
}

/// The default value stands for a transaction that no GTID event has announced.
#[derive(Clone, Copy, Default)]
pub struct Transaction {
    pub gtid: Option<Gtid>,
    committed_at: Option<i64>,
    /// The transaction lasts until a commit, rather than for one statement.
    is_open: bool,
    has_ended: bool,
}

pub struct Reader {
    stream: Binlog,
    syntax: Syntax,
    /// The id of the present transaction, once its XA END has come.
    xid: Option<String>,
    /// The events of a compressed transaction.
    inner: Option<Box<dyn BufRead>>,
    /// The start of the present transaction, or else the end of the last event.
    pub point: Point,
    /// When the current file was created.
    pub born: u32,
    /// The transaction to which the last item belongs.
    pub transaction: Option<Transaction>,
    /// The last event's time, in seconds since 1970.
    pub time: u32,
    files: Vec<String>,
    next_file: Option<String>,
    /// Where the last event ends.
    offset: u64,
}

impl Reader {
    /// Starts by GTID if both the point and the server have GTIDs, otherwise by file and offset.
    pub fn start(config: &Config, from: &Point) -> Result<Self> {
        let mut session = Session::connect(config)?;
        let (end, files) = (point::end(&mut session)?, point::files(&mut session)?);
        let gtids =
            from.gtids.as_ref().filter(|gtids| end.gtids.is_some() && (!gtids.is_empty() || end.server != from.server));
        session.execute(&format!(
            "SET @master_heartbeat_period = {0}, @source_heartbeat_period = {0}, @mariadb_slave_capability = 4",
            HEARTBEAT.as_nanos()
        ))?;
        // A server drops a replica when another with the same id comes.
        let id = getrandom::u32().map_err(|error| Error::system(error.to_string()))? | 1 << 30;
        let request = match gtids {
            None => BinlogRequest::new(id).with_filename(from.file.as_bytes()).with_pos(from.offset),
            Some(gtids) if session.is_mariadb => {
                session.execute(&format!("SET @slave_connect_state = '{gtids}', @slave_gtid_strict_mode = 1"))?;
                BinlogRequest::new(id)
            }
            Some(gtids) => BinlogRequest::new(id).with_use_gtid(true).with_sids(gtids.sids()),
        };
        let known_gtids = from.gtids.clone().filter(|_| end.gtids.is_some());
        let mut reader = Self {
            point: Point { server: session.identity.clone(), gtids: known_gtids, ..from.clone() },
            syntax: Syntax::of(session.is_mariadb),
            xid: None,
            stream: session.into_binlog(request)?,
            inner: None,
            born: 0,
            transaction: None,
            time: 0,
            files: files.into_iter().map(|(file, _)| file).collect(),
            next_file: None,
            offset: 0,
        };
        while reader.born == 0 {
            reader.next()?;
        }
        reader.offset = if gtids.is_some() { FIRST_EVENT } else { from.offset };
        reader.point.offset = reader.offset;
        Ok(reader)
    }

    pub fn at_start_of(config: &Config, file: &str) -> Result<Self> {
        Self::start(config, &Point { server: String::new(), file: file.to_owned(), offset: FIRST_EVENT, gtids: None })
    }

    /// When a log file was created.
    pub fn birth_of(config: &Config, file: &str) -> Result<u32> {
        Ok(Self::at_start_of(config, file)?.born)
    }

    /// A transaction's last item is followed by an `Item::Nothing`, at which `point` moves past the transaction.
    pub fn next(&mut self) -> Result<Item> {
        if let Some(ended) = self.transaction.take_if(|transaction| transaction.has_ended) {
            self.point.gtids = self.point.gtids.take().zip(ended.gtid).map(|(mut gtids, gtid)| {
                gtids.add(gtid);
                gtids
            });
            self.point.offset = self.offset;
            return Ok(Item::Nothing);
        }
        let event =
            self.event().map_err(|error| if error.class == Class::Data { self.stopped_by(error) } else { error })?;
        let item = self.take(event)?;
        if self.transaction.is_none() && self.next_file.is_none() {
            self.point.offset = self.offset;
        }
        Ok(item)
    }

    /// The current transaction's GTID.
    pub fn gtid(&self) -> Option<Gtid> {
        self.transaction.and_then(|transaction| transaction.gtid)
    }

    /// The current transaction's commit time, in microseconds since 1970.
    pub fn committed_at(&self) -> i64 {
        self.transaction.and_then(|transaction| transaction.committed_at).unwrap_or_else(|| self.micros())
    }

    fn micros(&self) -> i64 {
        i64::from(self.time) * 1_000_000
    }

    /// Whether there is more to read before this point of the same server.
    pub fn is_before(&self, end: &Point) -> bool {
        self.transaction.is_some() || self.point.is_before(end)
    }

    /// Adds the log position to an error, and a hint on how to get past it.
    pub fn stopped_by(&self, error: Error) -> Error {
        let hint = [error.hint.as_deref(), Some(START_ANEW)].into_iter().flatten().collect::<Vec<_>>().join("; then ");
        error.within(&self.point).hint(hint)
    }

    fn take(&mut self, event: Event) -> Result<Item> {
        let end = |transaction: &mut Option<Transaction>| {
            transaction.iter_mut().for_each(|transaction| transaction.has_ended = true)
        };
        match event {
            Event::Rotate(name) => {
                // Only the first rotate event may have a checksum after the name, so match that one against the known
                // files.
                let listed = self.files.iter().filter(|file| self.born == 0 && name.starts_with(file.as_bytes()));
                let listed = listed.max_by_key(|file| file.len()).cloned();
                self.next_file = Some(listed.unwrap_or_else(|| String::from_utf8_lossy(&name).into_owned()));
            }
            Event::FileStart if self.transaction.is_some() => {
                return Err(self.stopped_by(Error::data("a file of the log ends inside a transaction")));
            }
            Event::FileStart => {
                (self.point.file, self.born, self.offset) =
                    (self.next_file.take().unwrap_or_else(|| self.point.file.clone()), self.time.max(1), FIRST_EVENT);
            }
            Event::Gtid { gtid, is_open, is_xa, committed_at } => {
                // This event is written at the commit, while those of rows have their statement's time.
                let committed_at = committed_at.or(Some(self.micros()));
                (self.transaction, self.xid) =
                    (Some(Transaction { gtid, committed_at, is_open, has_ended: false }), None);
                return Ok(if is_xa { Item::Xa(Xa::Start) } else { Item::Nothing });
            }
            Event::Commit => {
                end(&mut self.transaction);
                return Ok(self.xid.take().map_or(Item::Nothing, |xid| Item::Xa(Xa::Commit(xid))));
            }
            Event::Prepare => {
                end(&mut self.transaction);
                return Ok(Item::Xa(Xa::Prepare(self.xid.take().unwrap_or_default())));
            }
            Event::Incident => {
                self.transaction.get_or_insert_default().has_ended = true;
                return Ok(Item::Incident);
            }
            Event::Statement(event) => return Ok(self.statement(event)),
            Event::Payload { is_compressed: true, events } => {
                self.inner = Some(Box::new(BufReader::new(zstd::Decoder::with_buffer(Cursor::new(events))?)))
            }
            Event::Payload { events, .. } => self.inner = Some(Box::new(Cursor::new(events))),
            Event::Table(table) => return Ok(Item::Table(table)),
            Event::Rows(rows) => return Ok(Item::Rows(rows)),
            Event::Ignored => {}
        }
        Ok(Item::Nothing)
    }

    fn statement(&mut self, event: StatementEvent) -> Item {
        let transaction = self.transaction.get_or_insert_default();
        let words: Vec<String> = tokens(&event.sql, self.syntax).take(2).map(|token| token.keyword()).collect();
        // The server writes these itself, with the id in hex.
        let xid = || event.sql.split_whitespace().nth(2).unwrap_or_default().to_owned();
        let (item, has_ended) = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["BEGIN", ..] | ["XA", "START"] => {
                transaction.is_open = true;
                (if words[0] == "XA" { Item::Xa(Xa::Start) } else { Item::Nothing }, false)
            }
            ["XA", "END"] => {
                self.xid = Some(xid());
                (Item::Nothing, false)
            }
            ["XA", "COMMIT"] => (Item::Xa(Xa::Commit(xid())), true),
            ["XA", "ROLLBACK"] => (Item::Xa(Xa::Rollback(xid())), true),
            ["COMMIT", ..] => (Item::Nothing, true),
            ["ROLLBACK", "TO"] => (Item::Rollback, false),
            ["ROLLBACK", ..] => (Item::Rollback, true),
            _ => (Item::Statement(event), !transaction.is_open),
        };
        transaction.has_ended = has_ended;
        item
    }

    fn event(&mut self) -> Result<Event> {
        if let Some(inner) = &mut self.inner {
            let unreadable = |error| Error::data(format!("a compressed transaction cannot be read: {error}"));
            match inner_event(inner).map_err(unreadable)? {
                Some((code, flags, data)) => return events::parse(code, 0, flags, &data),
                None => self.inner = None,
            }
        }
        let event = self.stream.next_event()?;
        let header = event.header();
        self.time = Some(header.timestamp()).filter(|time| *time > 0).unwrap_or(self.time);
        // A header has only the low 32 bits of its offset, and one transaction can take a file past those.
        let ahead = header.log_pos().wrapping_sub(self.offset as u32);
        if header.log_pos() > 0 && (ahead < 1 << 31 || u64::from(header.log_pos()) > self.offset) {
            self.offset += u64::from(ahead);
        }
        events::parse(header.event_type_raw(), header.server_id(), header.flags_raw(), event.data())
    }
}

/// Its type, its flags and its data; none at the end.
fn inner_event(events: &mut dyn BufRead) -> std::io::Result<Option<(u8, u16, Vec<u8>)>> {
    let mut header = [0; 19];
    if events.fill_buf()?.is_empty() {
        return Ok(None);
    }
    events.read_exact(&mut header)?;
    let (length, mut data) =
        (Bytes(&header[9..]).little(4).unwrap_or(0).saturating_sub(header.len() as u64), Vec::new());
    events.take(length).read_to_end(&mut data)?;
    Ok(Some((header[4], u16::from_le_bytes([header[17], header[18]]), data)))
}
