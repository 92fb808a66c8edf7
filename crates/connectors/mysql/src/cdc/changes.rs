//! One table's rows in the log, on their way into blocks.

use alluvion_core::{Change, Class, Error, Logged, Position, Result, StreamOutput, Table, TableId};
use alluvion_source_kit::{Sequence, not_copied, places};
use mysql::Value;

use super::copy::{Copy, Reached};
use super::events::{Operation, RowsEvent};
use super::images::{Gap, Images, too_few_columns};
use super::strings::Strings;
use super::values::Layout;
use crate::catalog::Name;
use crate::client::Session;
use crate::types::rows::Rows;
use crate::types::{Column, Kind};

pub struct Changes<'t> {
    /// The table's index in the stream.
    pub place: usize,
    pub table: &'t Table,
    pub name: Name,
    pub copy: Copy,
    /// The version of `copy` that was last given to the engine.
    pub stored: Copy,
    /// The kind of each column. None for one that is not needed.
    pub kinds: Vec<Option<Kind>>,
    pub key: Vec<usize>,
    pub rows: Rows,
    sql_name: String,
}

/// What decoding needs beside the event.
pub struct Context<'c> {
    pub session: &'c mut Session,
    pub output: &'c mut dyn StreamOutput,
    pub strings: Strings,
    pub sequence: Sequence,
}

/// Why rows could not be passed to the engine.
pub enum Fault {
    /// The log is not enough, and a new copy of the table will supply the rows.
    Gap(Gap),
    Error(Error),
}

impl From<Gap> for Fault {
    fn from(gap: Gap) -> Self {
        Self::Gap(gap)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl<'t> Changes<'t> {
    pub fn new(place: usize, table: &'t Table, position: &Position) -> Result<Self> {
        let copy = Reached::read(Some(position))?.copy.filter(Copy::is_valid).ok_or_else(|| not_copied(table))?;
        let name = Name::of(&table.source);
        let kind_if_needed = |column: &Column| (!table.never_needs(&column.name)).then(|| column.kind());
        Ok(Self {
            place,
            table,
            kinds: copy.columns.iter().map(kind_if_needed).collect(),
            key: places(&copy.columns, &table.key, "key")?,
            rows: Rows::new(&copy.columns, table, &format!("{} change", table.source.name)),
            sql_name: name.sql(),
            name,
            stored: copy.clone(),
            copy,
        })
    }

    /// Has the table copied again once the stream has reached the log's end.
    pub fn outdate(&mut self, reason: Gap) {
        self.copy.outdated.get_or_insert(reason);
    }

    /// Whether the table's changes are still needed. They are not while it waits for a new copy, which an appended
    /// table never gets.
    pub fn is_followed(&self) -> bool {
        self.copy.outdated.is_none() || !self.table.replay_is_safe()
    }

    /// The event's layout, completed from the catalog, or None if it does not match the known columns. MariaDB adds a
    /// hidden last column for the hash of a long unique key.
    pub fn fit(&self, layout: &[Layout], is_mariadb: bool) -> Option<Vec<Layout>> {
        let (own, hidden) = layout.split_at_checked(self.kinds.len())?;
        let own = own.iter().zip(&self.copy.columns).zip(&self.kinds).map(|((layout, column), kind)| {
            let suits = kind.as_ref().is_none_or(|kind| layout.suits(kind, &column.declared));
            suits.then(|| layout.of_column(column))
        });
        let hidden =
            hidden.iter().map(|layout| (is_mariadb && matches!(layout, Layout::Integer(4 | 8))).then_some(*layout));
        own.chain(hidden).collect()
    }

    pub fn add(
        &mut self,
        event: &RowsEvent,
        layout: &[Layout],
        committed_at: i64,
        context: &mut Context<'_>,
    ) -> Result<(), Fault> {
        let mut images = Images::new(event, layout)?;
        // A new row must be whole. Of an old one the key will do, unless there is none.
        let is_whole = self.table.matches_whole_rows();
        let needs_whole_old = is_whole || (!self.table.replay_is_safe() && event.operation == Operation::Delete);
        let lacks =
            |at: usize| images.new_lacks(at) || (images.old_lacks(at) && (needs_whole_old || self.key.contains(&at)));
        if (0..self.kinds.len()).any(|at| self.kinds[at].is_some() && lacks(at)) {
            return Err(too_few_columns().into());
        }
        while let Some((old, new)) = images.next(&self.kinds)? {
            let is_gone = |old: &Vec<Value>| {
                is_whole || new.as_ref().is_none_or(|new| self.key.iter().any(|&at| old[at] != new[at]))
            };
            let old = old.filter(is_gone).map(|old| self.decode_row(old, context)).transpose()?;
            let new = new.map(|new| self.decode_row(new, context)).transpose()?;
            if let Some(old) = &old {
                let change = if new.is_some() { Change::Moved } else { Change::Delete };
                self.push(old, change, context.sequence.next(committed_at, false))?;
            }
            if let Some(new) = &new {
                let is_insert = event.operation == Operation::Insert || old.is_some();
                self.push(new, Change::Upsert, context.sequence.next(committed_at, is_insert))?;
                self.note_if_in_doubt(new);
            }
            if self.rows.is_full() {
                self.flush(context.output)?;
            }
        }
        Ok(())
    }

    pub fn push(&mut self, values: &[Value], change: Change, logged: Logged) -> Result<()> {
        self.rows
            .push(values.iter(), Some(change), Some(logged))
            .map_err(|error| error.of_source_table(&self.table.source.name))
    }

    fn decode_row(&self, values: Vec<Value>, context: &mut Context<'_>) -> Result<Vec<Value>, Fault> {
        values.into_iter().enumerate().map(|(at, value)| self.decode(at, value, context)).collect()
    }

    /// Converts a value from the log to what a query would return for this column.
    #[inline]
    pub fn decode(&self, at: usize, value: Value, context: &mut Context<'_>) -> Result<Value, Fault> {
        let Some(kind) = &self.kinds[at] else { return Ok(Value::NULL) };
        match context.decode(value, &self.copy.columns[at], kind, &self.sql_name) {
            // Decoding an enum label may query the table, which may have been dropped.
            Err(error) if matches!(error.class, Class::Data | Class::System) => Err(Fault::Gap(error.description())),
            decoded => Ok(decoded?),
        }
    }

    pub fn flush(&mut self, output: &mut dyn StreamOutput) -> Result<()> {
        if self.rows.bytes() > 0 { output.block(TableId(self.place), self.rows.take()) } else { Ok(()) }
    }
}
