//! Follows the log: hands its changes to the engine, and acknowledges what the engine has committed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use alluvion_core::{Block, Class, Error, LogRead, Outdated, Result, StreamOutput};
use alluvion_postgres_client::{Client, Config, quote_name, quote_text};
use alluvion_source_kit::{LogReader, Look, Pace, START_ANEW, Sequence, Step, follow};
use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;

use super::changes::{Changes, Context};
use super::doubts::incomplete_change;
use super::encoding::{self, Encoding};
use super::pgoutput::{self, Message, RelationMessage, Transaction};
use super::reader::Reader;
use super::{Copy, LogPosition, Reached, failover, name_of, publication, table_error};
use crate::catalog;
use crate::read::snapshot::Lsn;

/// How long the stream may stand still short of the log's end, before the server is asked why.
const STANDSTILL: Duration = Duration::from_secs(5);
/// How often a commit may be put off because rows keep changing while they are looked up.
const MOST_DELAYS: usize = 200;

/// The log's end at some time.
#[derive(Deserialize)]
struct End {
    lsn: Lsn,
    at: Timestamp,
}

pub struct Stream<'a, 'c> {
    pub context: Context<'c>,
    config: &'a Config,
    reader: Reader,
    is_unconverted: bool,
    /// The numbers of each table's columns when the catalog was last checked.
    pub column_numbers: Vec<Vec<i16>>,
    pub tables: Vec<Changes<'a>>,
    /// By relation oid: the indexes in `tables` that take its changes.
    places: HashMap<u32, Vec<usize>>,
    /// The position up to which changes have been passed to the engine.
    pub(super) log_position: LogPosition,
    committed: Lsn,
    /// See [`LogRead::until`].
    until: Option<Copy>,
    pub pace: Pace,
    end: End,
    /// The messages that have been received, and not yet taken.
    batch: std::vec::IntoIter<Bytes>,
    /// The position that the stream last moved to, and when.
    last_progress: (Lsn, Instant),
    /// Bytes received since the unfinished blocks were last measured.
    received: usize,
    transaction: Option<Transaction>,
    /// How many changes of the current transaction have arrived, and how many were processed before the stream was
    /// reopened.
    changes_received: u64,
    changes_taken: u64,
    /// The relations that have been described since the last change, in order.
    described: Vec<RelationMessage>,
}

pub fn run(
    client: &mut Client,
    config: &Config,
    log_position: LogPosition,
    read: &LogRead<'_>,
    output: &mut dyn StreamOutput,
) -> Result<Vec<Outdated>> {
    let mut tables = Vec::new();
    let mut places: HashMap<u32, Vec<usize>> = HashMap::new();
    for (place, (table, position)) in read.tables.iter().enumerate() {
        let changes = Changes::new(place, table, position, &log_position)?;
        places.entry(changes.copy.signature.oid).or_default().push(place);
        tables.push(changes);
    }
    let end = End::after_earlier_commits(client, output)?;
    let sends_generated = publication::sends_generated(client, &log_position.publication)?;
    let reader = open(config, &log_position, "", output)?;
    let mut stream = Stream {
        context: Context { client, output, encoding: Encoding::Utf8, sequence: Sequence::default(), sends_generated },
        config,
        reader,
        is_unconverted: false,
        column_numbers: Vec::new(),
        tables,
        places,
        committed: log_position.lsn,
        until: Reached::read(read.until)?.copy,
        last_progress: (log_position.lsn, Instant::now()),
        end,
        batch: Vec::new().into_iter(),
        log_position,
        pace: Pace::new(read.follow),
        received: 0,
        transaction: None,
        changes_received: 0,
        changes_taken: 0,
        described: Vec::new(),
    };
    let result = follow(&mut stream);
    let finished = stream.reader.finish();
    result.and_then(|outdated| finished.map(|()| outdated))
}

/// Starts the stream at the position, in a session that has run `settings`.
fn open(config: &Config, log_position: &LogPosition, settings: &str, output: &dyn StreamOutput) -> Result<Reader> {
    let (slot, publication) = (quote_name(&log_position.slot), quote_text(&quote_name(&log_position.publication)));
    let start = format!(
        "START_REPLICATION SLOT {slot} LOGICAL {} (proto_version '1', publication_names {publication})",
        log_position.lsn
    );
    let mut client = Client::connect_for_replication(config, output.stop())?;
    if !settings.is_empty() {
        client.batch(settings)?;
    }
    Reader::start(client.start_replication(&start)?)
}

impl End {
    fn now(client: &mut Client) -> Result<Self> {
        catalog::record(client, "SELECT pg_current_wal_flush_lsn() AS lsn, now() AS at", &[])
    }

    /// The log's end, once earlier commits are flushed. Only flushed log is streamed, and with `synchronous_commit` off
    /// the flush lags behind the commit.
    fn after_earlier_commits(client: &mut Client, output: &dyn StreamOutput) -> Result<Self> {
        /// The place for the next record can lie just past a page's header, where no record ends.
        const PAGE_HEADER: u64 = 40;
        let sql = "SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN pg_current_wal_insert_lsn() \
                   ELSE '0/0' END AS lsn, now() AS at";
        let (written, started): (Self, _) = (catalog::record(client, sql, &[])?, Instant::now());
        loop {
            let end = Self::now(client)?;
            if end.lsn.0 + PAGE_HEADER >= written.lsn.0 || started.elapsed() > Duration::from_secs(1) {
                return Ok(end);
            }
            output.stop().sleep(Duration::from_millis(20))?;
        }
    }
}

impl LogReader for Stream<'_, '_> {
    fn pace(&mut self) -> (&mut Pace, &mut dyn StreamOutput) {
        (&mut self.pace, self.context.output)
    }

    fn step(&mut self) -> Result<Step> {
        match self.batch.next() {
            Some(payload) => self.take(&payload)?,
            None => self.batch = self.receive()?.into_iter(),
        }
        if self.transaction.is_some() {
            return Ok(Step::InTransaction);
        }
        let (lsn, is_at_end) = (self.log_position.lsn, self.log_position.lsn >= self.end.lsn);
        if lsn != self.last_progress.0 || is_at_end {
            self.last_progress = (lsn, Instant::now());
        } else if self.last_progress.1.elapsed() >= STANDSTILL {
            failover::check_standbys(self.context.client)?;
            self.last_progress.1 = Instant::now();
        }
        Ok(Step::Between { is_at_end })
    }

    fn look(&mut self) -> Result<Look> {
        self.log_position.as_of = self.log_position.as_of.max(Some(self.end.at));
        let look = self.check_catalog()?;
        if matches!(look, Look::Early) {
            self.end = End::after_earlier_commits(self.context.client, self.context.output)?;
        }
        Ok(look)
    }

    fn find_end(&mut self) -> Result<()> {
        End::now(self.context.client).map(|end| self.end = end)
    }

    fn has_moved(&self) -> bool {
        self.log_position.lsn > self.committed
    }

    fn commit(&mut self) -> Result<bool> {
        self.settle()?;
        let is_stored = self.pace.commit(&self.log_position, self.context.output)?;
        if is_stored {
            self.reader.acknowledge(self.log_position.lsn);
        }
        self.committed = self.log_position.lsn;
        Ok(is_stored)
    }
}

impl Stream<'_, '_> {
    fn receive(&mut self) -> Result<Vec<Bytes>> {
        match self.reader.next() {
            Err(error) if encoding::is_unconvertible(&error) => match self.is_unconverted {
                true => Err(encoding::unreadable().hint(START_ANEW)),
                false => self.go_on_unconverted().map(|()| Vec::new()),
            },
            // The server cannot decode some change, and does not say of which table.
            Err(error) if error.class == Class::System && error.hint.is_none() => Err(error.hint(START_ANEW)),
            result => result,
        }
    }

    /// Reopens the stream without encoding conversion. The server resends the current transaction from its start.
    fn go_on_unconverted(&mut self) -> Result<()> {
        let settings = format!("SET client_encoding = {}", encoding::UNCONVERTED);
        let reader = open(self.config, &self.log_position, &settings, self.context.output)?;
        // Ignore the old stream's error: it is the conversion error that is being handled here.
        drop(std::mem::replace(&mut self.reader, reader).finish());
        (self.is_unconverted, self.context.encoding) = (true, Encoding::unconverted(self.context.client));
        Ok(())
    }

    fn take(&mut self, payload: &[u8]) -> Result<()> {
        let message = pgoutput::parse(payload)?;
        let is_change = matches!(message, Message::Row(_) | Message::Truncate(_));
        let described = if is_change { std::mem::take(&mut self.described) } else { Vec::new() };
        // A partition's row arrives under its parent table's oid, after a description of both.
        if let (Message::Row(row), [.., table, partition]) = (&message, described.as_slice())
            && table.oid == row.relation
        {
            self.apply(row.relation, |table, _, context| table.describe_partition(partition, context))?;
        }
        if is_change {
            self.changes_received += 1;
            if self.changes_received <= self.changes_taken {
                return Ok(());
            }
            self.changes_taken = self.changes_received;
        }
        match message {
            Message::Keepalive(lsn) if self.transaction.is_none() => {
                self.log_position.lsn = self.log_position.lsn.max(lsn)
            }
            Message::Keepalive(_) | Message::Ignored => {}
            Message::Begin(transaction) => (self.transaction, self.changes_received) = (Some(transaction), 0),
            Message::Commit(lsn) => {
                self.changes_taken = 0;
                self.context.sequence.end_transaction();
                let ended = self.transaction.take();
                let committed_at = ended.and_then(|ended| Timestamp::from_microsecond(ended.committed_at).ok());
                self.log_position.lsn = self.log_position.lsn.max(lsn);
                self.log_position.as_of = self.log_position.as_of.max(committed_at);
            }
            Message::Relation(relation) => {
                for &place in self.places.get(&relation.oid).into_iter().flatten() {
                    let changes = &mut self.tables[place];
                    changes.described = Some(relation.attributes.clone());
                    // In an unconverted stream, names may not be UTF-8, so they cannot be compared.
                    changes.is_renamed =
                        !self.is_unconverted && name_of(changes.table) != (&relation.schema, &relation.name);
                }
                self.described.push(relation);
            }
            Message::Row(row) => {
                self.apply(row.relation, |table, transaction, context| table.add(&row, transaction, context))?;
            }
            Message::Truncate(relations) => {
                for relation in relations {
                    self.apply(relation, |table, transaction, context| table.truncate(transaction, context))?;
                }
            }
        }
        self.received += payload.len();
        if self.received >= Block::TARGET_BYTES {
            self.received = 0;
            if self.tables.iter().map(Changes::bytes).sum::<usize>() > Pace::MOST_BUFFERED {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Gives a change to the relation's tables whose copies do not have it.
    fn apply(
        &mut self,
        relation: u32,
        change: impl Fn(&mut Changes<'_>, Transaction, &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        let transaction = self.transaction.ok_or_else(|| Error::bug("the log has a change outside a transaction"))?;
        let holds = |copy: &Copy| copy.holds(transaction.xid, transaction.commit_lsn);
        for &place in self.places.get(&relation).into_iter().flatten() {
            if !holds(&self.tables[place].copy) && self.until.as_ref().is_none_or(holds) {
                self.pace.has_changes = true;
                change(&mut self.tables[place], transaction, &mut self.context)?;
            }
        }
        Ok(())
    }

    /// Flushes all changes, and keeps reading until no looked-up value is in [doubt](super::doubts).
    fn settle(&mut self) -> Result<()> {
        let mut delays = 0;
        loop {
            self.flush()?;
            let mut doubted = None;
            for changes in &mut self.tables {
                doubted = changes.doubts.remain().then_some(changes.table).or(doubted);
            }
            let Some(table) = doubted else { return Ok(()) };
            if delays == MOST_DELAYS {
                return Err(table_error(table)(incomplete_change()));
            }
            delays += 1;
            let end = End::after_earlier_commits(self.context.client, self.context.output)?;
            while self.transaction.is_some() || self.log_position.lsn < end.lsn {
                self.context.output.stop().check()?;
                self.step()?;
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.tables.iter_mut().try_for_each(|table| table.flush(&mut self.context))
    }
}
