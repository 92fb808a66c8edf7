//! One table's changes from the log, on their way into blocks.

use std::borrow::Cow;
use std::time::Duration;

use alluvion_core::{Change, Error, LogOutput, Mode, Position, Result, Table};
use alluvion_extract::{START_ANEW, not_copied, places};

use super::Copy;
use super::pgoutput::{Attribute, Cell, Transaction};
use super::signature::Signature;
use crate::client::{Client, quote_name};
use crate::source::read::Reached;
use crate::source::rows::{Column, Rows};
use crate::source::snapshot::Lsn;
use crate::source::spelling::{self, Piece};
use crate::types::{Kind, Types};

/// The table, or one of the columns, is no longer there.
const GONE: [&str; 2] = ["42P01", "42703"];

pub struct Changes<'a> {
    /// How the output knows the table.
    place: usize,
    pub table: &'a Table,
    pub copy: Copy,
    /// The columns of the next rows, if the server has described them anew.
    described: Option<Vec<Attribute>>,
    layout: Option<Layout>,
}

struct Layout {
    attributes: Vec<Attribute>,
    rows: Rows,
    key: Vec<usize>,
    /// The columns that are enums, or are made of one.
    labelled: Vec<usize>,
}

/// What a change needs besides itself.
pub struct Context<'c> {
    pub client: &'c mut Client,
    pub output: &'c mut dyn LogOutput,
}

impl<'a> Changes<'a> {
    pub fn new(place: usize, table: &'a Table, position: &Position) -> Result<Self> {
        let copy = Reached::read(Some(position))?.copy.ok_or_else(|| not_copied(table))?;
        Ok(Self { place, table, copy, described: None, layout: None })
    }

    pub fn position_with(&self, signature: Signature) -> Position {
        let mut copy = self.copy.clone();
        copy.signature = signature;
        Reached::of_copy(copy)
    }

    /// Keeps what the log shows of the table with its position, until the catalog is looked at.
    pub fn trace(&mut self, output: &mut dyn LogOutput, is_news: impl FnOnce(&mut Signature) -> bool) {
        if is_news(&mut self.copy.signature) {
            self.store_position(output);
        }
    }

    fn store_position(&self, output: &mut dyn LogOutput) {
        output.move_table(self.place, self.position_with(self.copy.signature.clone()));
    }

    pub fn bytes(&self) -> usize {
        self.layout.as_ref().map_or(0, |layout| layout.rows.bytes())
    }

    pub fn flush(&mut self, output: &mut dyn LogOutput) -> Result<()> {
        match self.layout.as_mut().filter(|layout| !layout.rows.is_empty()) {
            Some(layout) => output.block(self.place, layout.rows.take()),
            None => Ok(()),
        }
    }

    /// Rows are read with the columns of their own time.
    pub fn describe(&mut self, attributes: Vec<Attribute>) {
        self.described =
            Some(attributes).filter(|new| self.layout.as_ref().is_none_or(|layout| layout.attributes != *new));
    }

    fn lay_out(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(attributes) = self.described.take() else { return Ok(()) };
        self.flush(context.output)?;
        let names: Vec<&str> = attributes.iter().map(|attribute| attribute.name.as_str()).collect();
        self.trace(context.output, |signature| signature.trace_columns(&names));
        let (mut types, mut columns) = (Types::default(), Vec::new());
        for Attribute { name, ty, modifier, .. } in &attributes {
            columns.push(Column::new(
                name.clone(),
                types.get(context.client, *ty, *modifier)?,
                self.table,
                context.output.native_types(),
            ));
        }
        let key = places(&columns, &self.table.key, "key").map_err(|_| {
            Error::conflict(format!("a key column of {} has been renamed or dropped", self.table.source.name))
                .hint(START_ANEW)
        })?;
        let labelled = (0..columns.len())
            .filter(|&at| columns[at].ty.native.as_mut().and_then(|native| native.labels_mut()).is_some())
            .collect();
        let rows = Rows::text(columns, &format!("{} change", self.table.source.name));
        self.layout = Some(Layout { attributes, rows, key, labelled });
        Ok(())
    }

    pub fn truncate(&mut self, output: &mut dyn LogOutput) -> Result<()> {
        self.flush(output)?;
        output.truncate(self.place)
    }

    pub fn add(
        &mut self,
        old: Option<&[Cell<'_>]>,
        new: Option<&[Cell<'_>]>,
        transaction: Transaction,
        context: &mut Context<'_>,
    ) -> Result<()> {
        self.lay_out(context)?;
        let is_fitting = |layout: &&mut Layout| old.iter().chain(&new).all(|row| row.len() == layout.attributes.len());
        let layout = self
            .layout
            .as_mut()
            .filter(is_fitting)
            .ok_or_else(|| Error::bug("the log has a row that does not fit its table"))?;
        // A partition's own identity counts, not that of the table which is described.
        let lacks_key = !layout.key.iter().all(|&at| layout.attributes[at].is_identity);
        if lacks_key && self.table.mode == Mode::Merge && !self.copy.signature.is_partitioned() {
            self.trace(context.output, Signature::trace_lack_of_key);
            return Ok(());
        }
        let Some(mut new) = new.map(<[_]>::to_vec) else {
            layout.push(old.unwrap_or_default(), Change::Delete, transaction, context.client)?;
            return if layout.rows.is_full() { self.flush(context.output) } else { Ok(()) };
        };
        if let Some(old) = old {
            // The old row has the key, and under REPLICA IDENTITY FULL every value.
            for (new, old) in new.iter_mut().zip(old).filter(|(new, old)| **new == Cell::Unsent && **old != Cell::Null)
            {
                *new = *old;
            }
            if layout.key.iter().any(|&at| old[at] != new[at]) {
                layout.push(old, Change::Moved, transaction, context.client)?;
            }
        }
        let unsent: Vec<usize> =
            (0..new.len()).filter(|&at| new[at] == Cell::Unsent && !layout.rows.columns[at].is_withheld).collect();
        let is_overlapping = self.copy.overlaps_until.is_some_and(|until| transaction.commit_lsn <= until);
        let mut found = None;
        if !unsent.is_empty() && (is_overlapping || !self.table.can_inherit()) {
            found = layout.look_up(self.table, &new, &unsent, transaction, context)?;
            let is_unpacked = |&at: &usize| self.table.unpacks_json || self.table.reshapes(&layout.attributes[at].name);
            let would_lose_values = found.is_none() && self.table.mode == Mode::Merge && unsent.iter().any(is_unpacked);
            if !found.as_ref().is_some_and(|found| found.is_current) {
                self.note_later_change(is_overlapping, context)?;
            }
            // The row's delete is still to come, and keeps more of the version before this one.
            if would_lose_values {
                return Ok(());
            }
        }
        for (&at, value) in unsent.iter().zip(found.iter().flat_map(|found| &found.values)) {
            new[at] = value.as_ref().map_or(Cell::Null, |text| Cell::Text(text.as_bytes()));
        }
        let Some(layout) = &mut self.layout else { return Ok(()) };
        layout.push(&new, Change::Upsert, transaction, context.client)?;
        if layout.rows.is_full() { self.flush(context.output) } else { Ok(()) }
    }

    /// A row that was looked up has changed again. A merge is put right when the log reaches that change, provided that
    /// it does not take values from the stored row until then.
    fn note_later_change(&mut self, is_overlapping: bool, context: &mut Context<'_>) -> Result<()> {
        if self.table.mode == Mode::Append {
            let message = "some appended rows have a later long value than their change had, or none, since the log leaves \
                           unchanged ones out; REPLICA IDENTITY FULL on the source table prevents that";
            context.output.warn(self.place, message.to_owned());
        } else if is_overlapping {
            let now = context.client.values("SELECT pg_current_wal_insert_lsn()", &[])?.collect::<String>();
            self.copy.overlaps_until = Some(Lsn::try_from(now).map_err(Error::system)?);
            self.store_position(context.output);
        }
        Ok(())
    }
}

/// Values that the log left out, as the table has them now.
struct Found {
    values: Vec<Option<String>>,
    /// The row has not changed since.
    is_current: bool,
}

impl Layout {
    fn push(&mut self, row: &[Cell<'_>], change: Change, transaction: Transaction, client: &mut Client) -> Result<()> {
        for at in self.labelled.clone() {
            if let Cell::Text(text) = row[at] {
                self.learn_labels(at, &String::from_utf8_lossy(text), client)?;
            }
        }
        for (at, cell) in row.iter().enumerate() {
            match cell {
                Cell::Text(text) => self.rows.push(at, Some(text))?,
                Cell::Unsent if change == Change::Upsert => self.rows.push_unsent(at)?,
                Cell::Unsent | Cell::Null => self.rows.push(at, None)?,
            }
        }
        self.rows.end_row(Some(change), Some(transaction.committed_at));
        Ok(())
    }

    /// The log says nothing when an enum gains a label. One that has been renamed since is in no catalog either.
    fn learn_labels(&mut self, at: usize, text: &str, client: &mut Client) -> Result<()> {
        let ty = &mut self.rows.columns[at].ty;
        let used: Vec<Cow<'_, str>> = match ty.kind {
            Kind::Array { delimiter, .. } => spelling::pieces(text, delimiter)
                .filter_map(|piece| if let Piece::Element(label) = piece { label } else { None })
                .collect(),
            _ => vec![Cow::Borrowed(text)],
        };
        let Some(labels) = ty.native.as_mut().and_then(|native| native.labels_mut()) else { return Ok(()) };
        if used.iter().all(|label| labels.iter().any(|known| known == label)) {
            return Ok(());
        }
        let mut current = Types::default().get(client, self.attributes[at].ty, self.attributes[at].modifier)?.native;
        let earlier = std::mem::replace(
            labels,
            current.as_mut().and_then(|native| native.labels_mut()).cloned().unwrap_or_default(),
        );
        for label in earlier.into_iter().chain(used.into_iter().map(Cow::into_owned)) {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        Ok(())
    }

    /// None if the row is no longer under its key.
    fn look_up(
        &self,
        table: &Table,
        row: &[Cell<'_>],
        unsent: &[usize],
        transaction: Transaction,
        context: &mut Context<'_>,
    ) -> Result<Option<Found>> {
        let name = |&at: &usize| quote_name(&self.attributes[at].name);
        let key = self
            .key
            .iter()
            .map(|&at| if let Cell::Text(text) = row[at] { std::str::from_utf8(text).ok() } else { None });
        let xid = transaction.xid.to_string();
        let parameters: Vec<Option<&str>> = [Some(xid.as_str())].into_iter().chain(key).collect();
        let is_row = (2..)
            .zip(&self.key)
            .map(|(number, at)| format!("{} = ${number}", name(at)))
            .collect::<Vec<_>>()
            .join(" AND ");
        if is_row.is_empty() {
            return Ok(None);
        }
        // A commit reaches the log a moment before queries can see it.
        let is_unseen = "SELECT WHERE $1::xid IN (SELECT pg_snapshot_xip(pg_current_snapshot())::xid) \
                         OR age($1::xid) <= age(pg_snapshot_xmax(pg_current_snapshot())::xid)";
        while !context.client.query(is_unseen, &parameters[..1])?.is_empty() {
            context.output.stop().sleep(Duration::from_millis(5))?;
        }
        let relation = format!(
            "{}.{}",
            quote_name(table.source.schema.as_deref().unwrap_or_default()),
            quote_name(table.source.bare_name())
        );
        let values = unsent.iter().map(name).collect::<Vec<_>>().join(", ");
        let sql = format!("SELECT {values}, xmin = $1::xid FROM {relation} WHERE {is_row}");
        match context.client.query(&sql, &parameters) {
            Ok(mut rows) => Ok(rows
                .pop()
                .map(|mut values| Found { is_current: values.pop().flatten().as_deref() == Some("t"), values })),
            Err(_)
                if context.client.last_sqlstate().is_some_and(|code| GONE.contains(&code))
                    && !context.client.is_broken() =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
