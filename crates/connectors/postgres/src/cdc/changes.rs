//! One table's changes from the log, on their way into blocks.
//!
//! A change that lacks values is queued, along with all later ones, so that one query can complete many. Errors here
//! are of the table, except for those of the output, which pass unchanged.

use alluvion_source_kit::StartOptions;
use std::collections::{BTreeSet, HashMap};

use alluvion_core::{Block, Error, MISSED_VERSIONS, Position, Result, StreamOutput, Table, TableId};
use alluvion_postgres_client::Client;
use alluvion_source_kit::{Sequence, not_copied};

use super::columns::{Basis, CatalogColumn, has_other_key};
use super::doubts::{Doubts, Writers, incomplete_change};
use super::encoding::Encoding;
use super::layout::{Layout, RowChange};
use super::lookup::{self, Lookup};
use super::pgoutput::{Attribute, RelationMessage, RowMessage, Transaction};
use super::{Copy, LogPosition, Reached, table_error};
use crate::read::snapshot::Lsn;
use crate::types::Types;
use crate::types::rows::Column;

/// Values that are looked up may be long, so the first query asks for few rows.
const FIRST_LOOKUP_ROWS: usize = 8;
const MOST_LOOKUP_ROWS: usize = 512;
const LOOKUP_BYTES: usize = 4 << 20;

pub struct Changes<'a> {
    pub id: TableId,
    pub table: &'a Table,
    pub copy: Copy,
    /// The columns of the next rows, if the server has described them anew.
    pub described: Option<Vec<Attribute<Vec<u8>>>>,
    /// The next changes were made while the table had another name, as after a swap.
    pub is_renamed: bool,
    /// Empty unless the table is loaded as a list of changes.
    pub doubts: Doubts,
    /// None while the changes cannot be read.
    layout: Option<Layout>,
    waiting: Vec<RowChange<'static>>,
    waiting_bytes: usize,
    lookup_rows: usize,
    can_inherit: bool,
}

/// What all tables of a stream share while they process changes.
pub struct Context<'c> {
    pub client: &'c mut Client,
    pub output: &'c mut dyn StreamOutput,
    pub encoding: Encoding,
    pub sequence: Sequence,
    /// The log has the values of stored generated columns.
    pub sends_generated: bool,
}

impl Context<'_> {
    /// A column for each name, type oid and type modifier.
    pub fn columns(&mut self, table: &Table, typed: impl Iterator<Item = (String, u32, i32)>) -> Result<Vec<Column>> {
        let (mut types, native_types) = (Types::default(), self.output.native_types());
        let column =
            |(name, oid, modifier)| Ok(Column::new(name, types.get(self.client, oid, modifier)?, table, native_types));
        typed.map(column).collect()
    }

    fn decode(&mut self, attributes: &[Attribute<Vec<u8>>]) -> Result<Vec<Attribute<String>>> {
        let decode = |Attribute { name, ty, modifier, is_identity }: &Attribute<Vec<u8>>| {
            let name = self.encoding.decode(name, self.client)?.into_owned();
            Ok(Attribute { name, ty: *ty, modifier: *modifier, is_identity: *is_identity })
        };
        attributes.iter().map(decode).collect()
    }
}

impl<'a> Changes<'a> {
    pub fn new(place: usize, table: &'a Table, position: &Position, log_position: &LogPosition) -> Result<Self> {
        let copy = Reached::read(Some(position)).and_then(|reached| reached.copy.ok_or_else(|| not_copied(table)));
        let mut copy = copy.map_err(table_error(table))?;
        if let Some(alteration) = &log_position.alteration {
            copy.signature.ignore_alteration(&log_position.publication, alteration);
        }
        Ok(Self {
            id: TableId(place),
            table,
            copy,
            described: None,
            is_renamed: false,
            doubts: Doubts::default(),
            layout: None,
            waiting: Vec::new(),
            waiting_bytes: 0,
            lookup_rows: FIRST_LOOKUP_ROWS,
            can_inherit: table.can_inherit() && !StartOptions::is_set(table),
        })
    }

    /// Saves the signature with the table's position, so that what the log has shown survives until the next catalog
    /// check.
    fn store_position(&self, output: &mut dyn StreamOutput) {
        output.move_table(self.id, Reached::of_copy(self.copy.clone()));
    }

    pub fn bytes(&self) -> usize {
        self.waiting_bytes + self.layout.as_ref().map_or(0, |layout| layout.rows.bytes())
    }

    /// Checks the partition's own replica identity, which Postgres uses instead of its parent's.
    pub fn describe_partition(&mut self, partition: &RelationMessage, context: &mut Context<'_>) -> Result<()> {
        self.update_layout(context)?;
        if self.copy.signature.note_partition(partition.oid, &partition.name) {
            self.store_position(context.output);
        }
        let attributes = context.decode(&partition.attributes).map_err(table_error(self.table))?;
        if self.layout.as_ref().is_some_and(|layout| !layout.is_identified_by(&attributes)) {
            self.note_lack_of_identity(context.output);
        }
        Ok(())
    }

    fn update_layout(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(described) = self.described.take() else { return Ok(()) };
        let table = self.table;
        let present = CatalogColumn::read(context.client, self.copy.signature.oid).map_err(table_error(table))?;
        // If the key has changed, two different rows could be merged into one under the old key.
        if table.has_unique_key()
            && !present.is_empty()
            && has_other_key(context.client, &self.copy.signature, &table.key).map_err(table_error(table))?
        {
            self.note_lack_of_identity(context.output);
        }
        let basis = Basis { described: context.decode(&described).map_err(table_error(table))?, present };
        if self.layout.as_ref().is_some_and(|layout| layout.basis == basis) {
            return Ok(());
        }
        self.flush(context)?;
        let before = self.copy.signature.clone();
        self.layout = Layout::new(table, &mut self.copy.signature, basis, context).map_err(table_error(table))?;
        if self.copy.signature != before {
            self.store_position(context.output);
        }
        let lacks_identity = |layout: &Layout| !layout.is_identified_by(&layout.basis.described);
        if !self.copy.signature.is_partitioned() && self.layout.as_ref().is_some_and(lacks_identity) {
            self.note_lack_of_identity(context.output);
        }
        Ok(())
    }

    fn note_lack_of_identity(&mut self, output: &mut dyn StreamOutput) {
        if self.table.mode.matches_by_key() && self.copy.signature.note_lack_of_key() {
            self.store_position(output);
        }
    }

    pub fn truncate(&mut self, transaction: Transaction, context: &mut Context<'_>) -> Result<()> {
        if self.is_retired(context) {
            return Ok(());
        }
        self.flush(context)?;
        context.output.truncate(self.id, context.sequence.next(transaction.committed_at, false))
    }

    pub fn add(&mut self, row: &RowMessage<'_>, transaction: Transaction, context: &mut Context<'_>) -> Result<()> {
        if self.is_retired(context) {
            return Ok(());
        }
        self.update_layout(context)?;
        let (table, with_unchanged) = (self.table, self.looks_up_unchanged(transaction));
        let Some(layout) = &mut self.layout else {
            if self.copy.signature.is_outdated() {
                return self.skip_change(context);
            }
            let error = Error::bug("the log has a row of a table that it has not described");
            return Err(error.of_source_table(&table.source.name));
        };
        // Skip changes that could hit the wrong row or none. The new copy will include them.
        if (table.mode.matches_by_key() && self.copy.signature.has_lacked_key())
            || (table.matches_whole_rows() && self.copy.signature.is_outdated())
        {
            return self.skip_change(context);
        }
        let change = layout.change(row, transaction, context).map_err(table_error(table))?;
        if self.waiting.is_empty() && !layout.computes() && layout.missing(&change, with_unchanged).next().is_none() {
            return self.push(&change, &[], &Writers::new(), context);
        }
        self.waiting_bytes += change.bytes();
        self.waiting.push(change.into_owned());
        if Block::is_full_at(self.waiting.len(), self.waiting_bytes) { self.complete(context) } else { Ok(()) }
    }

    /// Whether a history must skip the next change, because the table had another name then. A new copy corrects a
    /// merge, but a wrong version would stay in a history.
    fn is_retired(&mut self, context: &mut Context<'_>) -> bool {
        let is_retired = self.is_renamed && self.table.mode.keeps_history();
        if is_retired && !self.copy.signature.is_outdated() {
            self.copy.signature.note_outdated("it has had another name".to_owned());
            self.store_position(context.output);
            context.output.warn(self.id, MISSED_VERSIONS.to_owned());
        }
        is_retired
    }

    /// Skips a change that a new copy will make up for. A history loses that version, so the user is warned.
    fn skip_change(&self, context: &mut Context<'_>) -> Result<()> {
        if self.table.mode.keeps_history() {
            context.output.warn(self.id, MISSED_VERSIONS.to_owned());
        }
        Ok(())
    }

    pub fn flush(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.complete(context)?;
        match self.layout.as_mut().filter(|layout| !layout.rows.is_empty()) {
            Some(layout) => context.output.block(self.id, layout.rows.take()),
            None => Ok(()),
        }
    }

    /// For `lacked` and `writers`, see [`Doubts::check`].
    fn push(
        &mut self,
        change: &RowChange<'_>,
        lacked: &[usize],
        writers: &Writers,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let Some(layout) = &mut self.layout else { return Ok(()) };
        if self.table.lists_changes() {
            self.doubts.check(layout, change, lacked, writers).map_err(table_error(self.table))?;
        }
        layout.push(change, context.client).map_err(table_error(self.table))?;
        if layout.rows.is_full() { context.output.block(self.id, layout.rows.take()) } else { Ok(()) }
    }

    fn is_overlapping(&self, transaction: Transaction) -> bool {
        self.copy.overlaps_until.is_some_and(|until| transaction.commit_lsn <= until)
    }

    /// Whether values that the log omits as unchanged must be looked up at the source, not taken from the stored row.
    fn looks_up_unchanged(&self, transaction: Transaction) -> bool {
        !self.can_inherit || self.is_overlapping(transaction)
    }

    /// Fills in the values that the queued changes lack, and passes the changes on.
    fn complete(&mut self, context: &mut Context<'_>) -> Result<()> {
        let (table, mut waiting) = (self.table, std::mem::take(&mut self.waiting));
        self.waiting_bytes = 0;
        if let Some(layout) = &self.layout {
            layout.compute(&mut waiting, context.client).map_err(table_error(table))?;
        }
        let mut waiting = waiting.into_iter();
        while waiting.len() > 0 {
            let mut changes: Vec<_> = waiting.by_ref().take(self.lookup_rows).collect();
            let lacked_by = |change| self.layout.iter().flat_map(|layout| layout.missing(change, true)).collect();
            let lacked: Vec<Vec<usize>> = changes.iter().map(lacked_by).collect();
            let writers = self.look_up(&mut changes, context).map_err(table_error(table))?;
            changes
                .iter()
                .zip(lacked)
                .try_for_each(|(change, lacked)| self.push(change, &lacked, &writers, context))?;
        }
        Ok(())
    }

    fn look_up(&mut self, changes: &mut [RowChange<'static>], context: &mut Context<'_>) -> Result<Writers> {
        let (Some(layout), Some(first)) = (&self.layout, changes.first()) else { return Ok(Writers::new()) };
        let (table, is_overlapping) = (self.table, self.is_overlapping(first.transaction));
        let with_unchanged = self.looks_up_unchanged(first.transaction);
        let mut lacking: Vec<_> =
            changes.iter_mut().filter(|change| layout.missing(change, with_unchanged).next().is_some()).collect();
        let wanted: BTreeSet<usize> =
            lacking.iter().flat_map(|change| layout.missing(change, with_unchanged)).collect();
        let wanted = Vec::from_iter(wanted);
        if wanted.is_empty() {
            return Ok(Writers::new());
        }
        let key_of = |change: &RowChange<'_>| change.new.as_deref().map_or(Ok(Vec::new()), |row| layout.key_of(row));
        let keys = lacking.iter().map(|change| key_of(change)).collect::<Result<Vec<_>>>()?;
        let mut found = HashMap::new();
        if let Some((key, wanted)) =
            layout.numbers(&layout.key).filter(|key| !key.is_empty()).zip(layout.numbers(&wanted))
        {
            let transactions: BTreeSet<u32> = lacking.iter().map(|change| change.transaction.xid).collect();
            lookup::wait_until_seen(context.client, transactions.into_iter(), context.output.stop())?;
            let (oid, wants_writer) = (self.copy.signature.oid, is_overlapping || table.keeps_each_change());
            found = Lookup { oid, key: &key, wanted: &wanted, wants_writer }.run(context.client, &keys)?;
        }

        let (mut has_later_change, mut longest) = (false, 1);
        for (change, key) in lacking.iter_mut().zip(&keys) {
            let (missing, row) = (layout.missing(change, with_unchanged).collect::<Vec<_>>(), found.get(key));
            has_later_change |= row.is_none_or(|row| row.writer != Some(change.transaction.xid));
            let is_unpacked = |&at: &usize| table.unpacks_json || table.reshapes(layout.name(at));
            match (row, &mut change.new) {
                (Some(row), Some(new)) => {
                    for (&at, value) in wanted.iter().zip(&row.values).filter(|(at, _)| missing.contains(at)) {
                        new[at] = value.clone().into();
                    }
                }
                // The row no longer exists. Skip this change: its delete follows in the log, and the previous version
                // is more complete.
                (None, Some(new)) if table.mode.matches_by_key() && missing.iter().any(is_unpacked) => {
                    change.old = change.old.take().filter(|old| layout.has_moved(old, new));
                    change.new = None;
                }
                _ => {}
            }
            longest = longest.max(change.bytes());
        }
        self.lookup_rows = (LOOKUP_BYTES / longest).clamp(1, MOST_LOOKUP_ROWS).min(4 * self.lookup_rows);
        if has_later_change {
            self.note_later_change(is_overlapping, context)?;
        }
        Ok(found.into_iter().map(|(key, row)| (key, row.writer)).collect())
    }

    /// Handles a row that changed again before it was looked up. A merge is corrected when the log reaches that later
    /// change, provided that it takes no values from the stored row until then. A history would keep the wrong value,
    /// so it fails. A list of changes is checked by [`Doubts`].
    fn note_later_change(&mut self, is_overlapping: bool, context: &mut Context<'_>) -> Result<()> {
        if self.table.mode.keeps_history() {
            return Err(incomplete_change());
        }
        if is_overlapping && !self.table.lists_changes() {
            let now = context.client.values("SELECT pg_current_wal_insert_lsn()", &[])?.collect::<String>();
            self.copy.overlaps_until = Some(now.parse::<Lsn>().map_err(Error::system)?);
            self.store_position(context.output);
        }
        Ok(())
    }
}
