//! Follows the log: hands its changes to the engine, and acknowledges what the engine has committed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use alluvion_core::{Block, Error, LogOutput, LogRead, Outdated, Result};
use alluvion_extract::{Pace, stored};
use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;

use super::Mark;
use super::changes::{Changes, Context};
use super::pgoutput::{self, Message, Transaction};
use super::reader::Reader;
use super::signature::Signature;
use crate::client::{Client, Config, quote_name, quote_text};
use crate::source::catalog::{self, Relation};
use crate::source::rows::Rows;
use crate::source::snapshot::Lsn;

/// The log's end at some time.
#[derive(Deserialize)]
struct End {
    lsn: Lsn,
    at: Timestamp,
}

struct Stream<'a, 'c> {
    context: Context<'c>,
    reader: &'a Reader,
    tables: Vec<Changes<'a>>,
    /// The places in `tables` of each relation.
    places: HashMap<u32, Vec<usize>>,
    /// As far as the changes have been handed on.
    mark: Mark,
    committed: Lsn,
    pace: Pace,
    /// Bytes received since the unfinished blocks were last measured.
    received: usize,
    transaction: Option<Transaction>,
    just_described: Option<u32>,
}

pub fn run(
    client: &mut Client,
    config: &Config,
    mark: Mark,
    read: &LogRead<'_>,
    output: &mut dyn LogOutput,
) -> Result<Vec<Outdated>> {
    let tables = read.tables.iter().enumerate().map(|(place, (table, position))| Changes::new(place, table, position));
    let tables = tables.collect::<Result<Vec<_>>>()?;
    let mut places: HashMap<u32, Vec<usize>> = HashMap::new();
    for (place, table) in tables.iter().enumerate() {
        places.entry(table.copy.signature.oid).or_default().push(place);
    }
    let end = End::after_earlier_commits(client, output)?;
    let (slot, publication) = (quote_name(&mark.slot), quote_text(&quote_name(&mark.publication)));
    let start = format!(
        "START_REPLICATION SLOT {slot} LOGICAL {} (proto_version '1', publication_names {publication})",
        mark.lsn
    );
    let reader = Reader::start(Client::connect_for_replication(config, output.stop())?.start_replication(&start)?)?;
    let mut stream = Stream {
        context: Context { client, output },
        reader: &reader,
        tables,
        places,
        committed: mark.lsn,
        mark,
        pace: Pace::new(read.follow),
        received: 0,
        transaction: None,
        just_described: None,
    };
    let result = stream.follow(end);
    let finished = reader.finish();
    result.and_then(|outdated| finished.map(|()| outdated))
}

impl End {
    fn now(client: &mut Client) -> Result<Self> {
        catalog::record(client, "SELECT pg_current_wal_flush_lsn() AS lsn, now() AS at", &[])
    }

    /// Only what has been flushed is streamed, and with `synchronous_commit` off a commit need not be yet.
    fn after_earlier_commits(client: &mut Client, output: &dyn LogOutput) -> Result<Self> {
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

impl Stream<'_, '_> {
    fn follow(&mut self, mut end: End) -> Result<Vec<Outdated>> {
        let mut batch = Vec::<Bytes>::new().into_iter();
        loop {
            match batch.next() {
                Some(payload) => self.take(&payload)?,
                None => batch = self.context.output.stop().check().and_then(|()| self.reader.next())?.into_iter(),
            }
            if self.transaction.is_some() {
                continue;
            }
            if self.mark.lsn >= end.lsn && self.pace.takes_look(self.context.output) {
                self.mark.as_of = self.mark.as_of.max(Some(end.at));
                let outdated = self.look_at_catalog()?;
                if !self.pace.follows || !outdated.is_empty() {
                    return self.commit().map(|()| outdated);
                }
                end = End::now(self.context.client)?;
            }
            if self.pace.is_commit_due(self.mark.lsn > self.committed, self.context.output) {
                self.commit()?;
            }
        }
    }

    fn take(&mut self, payload: &[u8]) -> Result<()> {
        let message = pgoutput::parse(payload)?;
        let just_described =
            self.just_described.take_if(|_| !matches!(message, Message::Remark | Message::Keepalive(_)));
        match message {
            Message::Keepalive(lsn) if self.transaction.is_none() => self.mark.lsn = self.mark.lsn.max(lsn),
            Message::Keepalive(_) | Message::Remark => {}
            Message::Begin(transaction) => self.transaction = Some(transaction),
            Message::Commit(lsn) => {
                let committed_at =
                    self.transaction.take().and_then(|ended| Timestamp::from_microsecond(ended.committed_at).ok());
                (self.mark.lsn, self.mark.as_of) = (self.mark.lsn.max(lsn), self.mark.as_of.max(committed_at));
            }
            Message::Relation(relation, _, attributes) if self.places.contains_key(&relation) => {
                for &place in &self.places[&relation] {
                    self.tables[place].describe(attributes.clone());
                }
                self.just_described = Some(relation);
            }
            Message::Relation(partition, name, _) => {
                if let Some(relation) = just_described {
                    self.apply(relation, |table, _, context| {
                        table.trace(context.output, |signature| signature.trace_partition(partition, name.clone()));
                        Ok(())
                    })?;
                }
            }
            Message::Row { relation, old, new } => {
                self.apply(relation, |table, transaction, context| {
                    table.add(old.as_deref(), new.as_deref(), transaction, context)
                })?;
            }
            Message::Truncate(relations) => {
                for relation in relations {
                    self.apply(relation, |table, _, context| table.truncate(context.output))?;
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
        for &place in self.places.get(&relation).into_iter().flatten() {
            if !self.tables[place].copy.holds(transaction.xid, transaction.commit_lsn) {
                self.pace.has_changes = true;
                change(&mut self.tables[place], transaction, &mut self.context)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.tables.iter_mut().try_for_each(|table| table.flush(self.context.output))
    }

    fn commit(&mut self) -> Result<()> {
        self.flush()?;
        if self.context.output.commit(stored(&self.mark))? {
            self.reader.acknowledge(self.mark.lsn);
        }
        self.committed = self.mark.lsn;
        self.pace.note_commit();
        Ok(())
    }

    fn look_at_catalog(&mut self) -> Result<Vec<Outdated>> {
        let Context { client, output } = &mut self.context;
        let sources = self.tables.iter().map(|changes| &changes.table.source);
        let names: Vec<(&str, &str)> =
            sources.map(|source| (source.schema.as_deref().unwrap_or_default(), source.bare_name())).collect();
        let (signatures, publication) = (Signature::read(client, &names)?, &self.mark.publication);
        let mut outdated = Vec::new();
        for (place, (changes, signature)) in self.tables.iter_mut().zip(signatures).enumerate() {
            if signature.as_ref().is_some_and(|signature| !signature.differs(&changes.copy.signature, publication)) {
                continue;
            }
            // This fails, by name, if the table is gone.
            let relation = Relation::find(client, &changes.table.source)?;
            let Some(mut signature) = signature else { continue };
            if !relation.is_logged {
                let error = Error::data(format!("{} has an unlogged or foreign partition", relation.full_name()));
                return Err(error.hint("the log has none of its changes; use ALTER TABLE ... SET LOGGED, or detach it"));
            }
            let dropped = signature.succeed(&changes.copy.signature);
            let reason = changes.copy.signature.unseen_change(&signature, publication, client)?;
            let position = changes.position_with(signature.clone());
            if let Some(reason) = reason {
                outdated.push(Outdated { table: place, reason, position });
                continue;
            }
            for name in dropped.iter().filter(|name| changes.table.selection.keeps(name)) {
                output.warn(
                    place,
                    format!("the source has dropped column {name}; rows keep its values until they change"),
                );
            }
            // A new column is to exist before it has a value.
            let columns = relation.columns(client, changes.table, output.native_types())?;
            changes.flush(*output)?;
            output.block(place, Rows::text(columns, "").take())?;
            output.move_table(place, position);
            changes.copy.signature = signature;
            self.pace.has_changes = true;
        }
        Ok(outdated)
    }
}
