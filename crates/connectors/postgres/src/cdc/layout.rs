//! The columns of a table's changes at some point of the log, and how a change becomes rows of a block.

use std::borrow::Cow;
use std::collections::BTreeSet;

use alluvion_core::{Change, Error, Logged, Result, Table};
use alluvion_postgres_client::Client;
use alluvion_source_kit::places;

use super::changes::Context;
use super::columns::{self, Basis};
use super::encoding::{self, Encoding};
use super::generated::Formula;
use super::name_of;
use super::pgoutput::{Attribute, Cell, RowMessage, Transaction};
use super::signature::Signature;
use crate::types::rows::Rows;
use crate::types::text::{self, Piece};
use crate::types::{Kind, Types};

/// A column under the name by which the destination knows it.
struct Field {
    /// The column's `attnum`, or None if the column could not be identified.
    number: Option<i16>,
    name: String,
    ty: u32,
    modifier: i32,
}

/// A generated column that can be computed from the other fields.
struct Computed {
    at: usize,
    formula: Formula,
    inputs: Vec<usize>,
}

pub struct Layout {
    pub basis: Basis,
    /// The columns that the log describes, followed by the generated columns that it omits.
    fields: Vec<Field>,
    computed: Vec<Computed>,
    pub key: Vec<usize>,
    /// The table has no key, or its key has a column that the log omits, so the replica identity must be FULL.
    needs_whole_rows: bool,
    is_keyless_replica: bool,
    /// The indexes of the columns whose types are or contain enums.
    labelled: Vec<usize>,
    pub rows: Rows,
}

/// An insert has no old row, and a delete no new one. Each has a cell for every field.
pub struct RowChange<'m> {
    pub old: Option<Vec<Cell<'m>>>,
    pub new: Option<Vec<Cell<'m>>>,
    pub transaction: Transaction,
    /// For the old row and the new one.
    logged: [Logged; 2],
}

impl RowChange<'_> {
    pub fn into_owned(self) -> RowChange<'static> {
        let owned = |row: Vec<Cell<'_>>| row.into_iter().map(Cell::into_owned).collect();
        RowChange {
            old: self.old.map(owned),
            new: self.new.map(owned),
            transaction: self.transaction,
            logged: self.logged,
        }
    }

    pub fn bytes(&self) -> usize {
        let size = |cell: &Cell<'_>| size_of::<Cell<'_>>() + if let Cell::Text(text) = cell { text.len() } else { 0 };
        self.old.iter().chain(&self.new).flatten().map(size).sum()
    }
}

impl Layout {
    /// None if the changes cannot be read, so that the table must be copied again. The reason is noted in `signature`,
    /// and so are any new columns.
    pub fn new(
        table: &Table,
        signature: &mut Signature,
        basis: Basis,
        context: &mut Context<'_>,
    ) -> Result<Option<Self>> {
        let mut fields = match known_fields(table, signature, &basis, context)? {
            Ok(fields) => fields,
            Err(reason) => {
                signature.note_outdated(reason);
                let has_known_names =
                    || basis.described.iter().all(|attribute| signature.has_always_had(&attribute.name));
                if table.replay_is_safe() && !(table.mode.keeps_history() && has_known_names()) {
                    return Ok(None);
                }
                // A new copy cannot replace these changes, so load them under the column names that the log gives.
                let by_name = |Attribute { name, ty, modifier, .. }: &Attribute<String>| {
                    let number = basis.present.iter().find(|column| column.name == *name).map(|column| column.number);
                    Field { number, name: name.clone(), ty: *ty, modifier: *modifier }
                };
                basis.described.iter().map(by_name).collect()
            }
        };
        let mut computed = Vec::new();
        for column in basis.present.iter().filter(|column| column.is_generated()) {
            let known = signature.column(column.number);
            let name = known.map_or(&column.name, |known| &known.name);
            let is_there = fields.iter().any(|field| field.number == Some(column.number) || field.name == *name);
            // A new generated column causes a new copy, which brings its values.
            if is_there || table.never_needs(name) || (known.is_none() && table.replay_is_safe()) {
                continue;
            }
            computed.extend(column.formula.clone().and_then(|formula| {
                let place = |number| fields.iter().position(|field| field.number == Some(number));
                let inputs = formula.inputs.iter().map(|input| place(input.number)).collect::<Option<_>>()?;
                Some(Computed { at: fields.len(), formula, inputs })
            }));
            fields.push(Field {
                number: Some(column.number),
                name: name.clone(),
                ty: column.ty,
                modifier: column.modifier,
            });
        }

        let typed = fields.iter().map(|field| (field.name.clone(), field.ty, field.modifier));
        let mut columns = context.columns(table, typed)?;
        let key = match places(&columns, &table.key, "key") {
            Ok(key) => key,
            Err(error) if !table.replay_is_safe() => return Err(error),
            Err(_) => {
                signature.note_outdated("it had other key columns for a time".to_owned());
                return Ok(None);
            }
        };
        let labelled = (0..columns.len())
            .filter(|&at| columns[at].ty.native.as_mut().and_then(|native| native.labels_mut()).is_some())
            .collect();
        let is_keyless_replica = table.matches_whole_rows();
        let needs_whole_rows = is_keyless_replica || key.iter().any(|&at| at >= basis.described.len());
        let rows = Rows::text(columns, &format!("{} change", table.source.name));
        Ok(Some(Self { basis, fields, computed, key, needs_whole_rows, is_keyless_replica, labelled, rows }))
    }

    /// Whether the replica identity in `attributes`, of the table or a partition, is enough to identify a changed row.
    pub fn is_identified_by(&self, attributes: &[Attribute<String>]) -> bool {
        if self.needs_whole_rows {
            return attributes.iter().all(|attribute| attribute.is_identity);
        }
        let is_sent =
            |name: &String| attributes.iter().any(|attribute| attribute.is_identity && attribute.name == *name);
        self.key.iter().all(|&at| is_sent(&self.basis.described[at].name))
    }

    pub fn name(&self, at: usize) -> &str {
        &self.fields[at].name
    }

    pub fn key_of(&self, row: &[Cell<'_>]) -> Result<Vec<String>> {
        self.key.iter().map(|&at| Ok(row[at].text()?.unwrap_or_default().to_owned())).collect()
    }

    pub fn numbers(&self, places: &[usize]) -> Option<Vec<i16>> {
        places.iter().map(|&at| self.fields[at].number).collect()
    }

    /// The wanted fields for which a new row has no value. Those that the log left out because they have not changed
    /// count only if `with_unchanged`.
    pub fn missing(&self, change: &RowChange<'_>, with_unchanged: bool) -> impl Iterator<Item = usize> {
        let first = if with_unchanged { 0 } else { self.basis.described.len() };
        let cells = change.new.iter().flat_map(move |row| row.iter().enumerate().skip(first));
        cells.filter(|(at, cell)| **cell == Cell::Unsent && !self.rows.columns[*at].is_withheld).map(|(at, _)| at)
    }

    pub fn computes(&self) -> bool {
        !self.computed.is_empty()
    }

    pub fn change<'m>(
        &self,
        RowMessage { old, new, is_insert, .. }: &RowMessage<'m>,
        transaction: Transaction,
        context: &mut Context<'_>,
    ) -> Result<RowChange<'m>> {
        let mut widened = |row: &[Cell<'m>]| {
            if row.len() != self.basis.described.len() {
                return Err(Error::bug("the log has a row that does not fit its table"));
            }
            let mut row = row.to_vec();
            let converted = row.iter_mut().zip(&self.rows.columns).filter(|(_, column)| !column.is_withheld);
            for (cell, _) in converted.filter(|_| context.encoding == Encoding::OfDatabase) {
                if let Cell::Text(text) = cell {
                    *text = Cow::Owned(Encoding::OfDatabase.decode(text, context.client)?.into_owned().into_bytes());
                }
            }
            row.resize(self.fields.len(), Cell::Unsent);
            Ok(row)
        };
        let old = old.as_deref().map(&mut widened).transpose()?;
        let mut new = new.as_deref().map(&mut widened).transpose()?;
        // The old row has the key, and under REPLICA IDENTITY FULL every value.
        for (new, old) in new.iter_mut().flatten().zip(old.iter().flatten()) {
            if *new == Cell::Unsent && *old != Cell::Null {
                new.clone_from(old);
            }
        }
        let first = context.sequence.next(transaction.committed_at, *is_insert);
        let has_both = old.is_some() && new.is_some();
        let second = if has_both { context.sequence.next(transaction.committed_at, false) } else { first };
        Ok(RowChange { old, new, transaction, logged: [first, second] })
    }

    /// Computes the generated columns, in the rows that have all their inputs.
    pub fn compute(&self, changes: &mut [RowChange<'static>], client: &mut Client) -> Result<()> {
        let is_full = self.basis.described.iter().all(|attribute| attribute.is_identity);
        for Computed { at, formula, inputs } in &self.computed {
            let rows = changes.iter_mut().flat_map(|RowChange { old, new, .. }| {
                let is_old_needed = self.needs_whole_rows || (is_full && new.is_none());
                old.iter_mut().filter(move |_| is_old_needed).chain(new)
            });
            let rows: Vec<_> = rows.filter(|row| inputs.iter().all(|&input| row[input] != Cell::Unsent)).collect();
            if rows.is_empty() {
                continue;
            }
            let given = rows.iter().map(|row| inputs.iter().map(|&input| row[input].text()).collect());
            let values = formula.compute(client, &given.collect::<Result<Vec<_>>>()?)?;
            for (row, value) in rows.into_iter().zip(values) {
                row[*at] = value.into();
            }
        }
        Ok(())
    }

    pub fn has_moved(&self, old: &[Cell<'_>], new: &[Cell<'_>]) -> bool {
        self.is_keyless_replica || self.key.iter().any(|&at| old[at] != new[at])
    }

    pub fn push(
        &mut self,
        RowChange { old, new, logged: [of_old, of_new], .. }: &RowChange<'_>,
        client: &mut Client,
    ) -> Result<()> {
        let mut of_new = *of_new;
        match (old, new) {
            (Some(old), None) => self.push_row(old, Change::Delete, *of_old, client)?,
            (Some(old), Some(new)) if self.has_moved(old, new) => {
                of_new.is_insert = true;
                self.push_row(old, Change::Moved, *of_old, client)?;
            }
            _ => {}
        }
        new.iter().try_for_each(|new| self.push_row(new, Change::Upsert, of_new, client))
    }

    fn push_row(&mut self, row: &[Cell<'_>], change: Change, logged: Logged, client: &mut Client) -> Result<()> {
        for at in self.labelled.clone() {
            if let Cell::Text(text) = &row[at] {
                self.learn_labels(at, &String::from_utf8_lossy(text), client)?;
            }
        }
        for (at, cell) in row.iter().enumerate() {
            match cell {
                Cell::Text(text) => {
                    self.rows.push(at, Some(text)).map_err(|error| error.hint(encoding::FIX_THE_VALUE))?
                }
                Cell::Unsent if change == Change::Upsert => self.rows.push_unsent(at)?,
                Cell::Unsent | Cell::Null => self.rows.push(at, None)?,
            }
        }
        self.rows.end_row(Some(change), Some(logged));
        Ok(())
    }

    /// Adds the enum labels in `text` that are not yet known. The log does not announce new labels, and one that has
    /// since been renamed is not in the catalog either.
    fn learn_labels(&mut self, at: usize, text: &str, client: &mut Client) -> Result<()> {
        let ty = &mut self.rows.columns[at].ty;
        let used: Vec<Cow<'_, str>> = match ty.kind {
            Kind::Array { delimiter, .. } => text::pieces(text, delimiter)
                .filter_map(|piece| if let Piece::Element(label) = piece { label } else { None })
                .collect(),
            _ => vec![Cow::Borrowed(text)],
        };
        let Some(labels) = ty.native.as_mut().and_then(|native| native.labels_mut()) else { return Ok(()) };
        if used.iter().all(|label| labels.iter().any(|known| known == label)) {
            return Ok(());
        }
        let mut current = Types::default().get(client, self.fields[at].ty, self.fields[at].modifier)?.native;
        let current = current.as_mut().and_then(|native| native.labels_mut()).cloned().unwrap_or_default();
        let earlier = std::mem::replace(labels, current);
        for label in earlier.into_iter().chain(used.into_iter().map(Cow::into_owned)) {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        Ok(())
    }
}

/// The described columns under the signature's names. The inner error says why that is impossible. Its text follows
/// "because".
fn known_fields(
    table: &Table,
    signature: &mut Signature,
    basis @ Basis { described, present }: &Basis,
    context: &mut Context<'_>,
) -> Result<Result<Vec<Field>, String>> {
    let unclear = || Ok(Err("its columns were changed in a way that the log does not show".to_owned()));
    let Some(numbers) = columns::numbers(basis, signature, context.sends_generated) else {
        return unclear();
    };
    let is_live = |number: i16| present.iter().any(|column| column.number == number && !column.is_dropped);
    let is_news = |(attribute, &number): (&Attribute<String>, &i16)| match signature.column(number) {
        Some(known) => known.modifier.is_some_and(|modifier| modifier != attribute.modifier),
        None => is_live(number),
    };
    let mut later = None;
    if described.iter().zip(&numbers).any(is_news) {
        later = Signature::of(context.client, name_of(table))?.filter(|later| later.oid == signature.oid);
    }
    let mut fields = Vec::new();
    for (attribute, number) in described.iter().zip(numbers) {
        let known = match signature.column(number) {
            Some(known) => known.clone(),
            None if is_live(number) => match later.as_ref().and_then(|later| signature.add_column(number, later)) {
                Some(added) => added,
                None => return unclear(),
            },
            None => {
                signature.note_dropped(&attribute.name);
                let Attribute { name, ty, modifier, .. } = attribute.clone();
                fields.push(Field { number: Some(number), name, ty, modifier });
                continue;
            }
        };
        // Rows of another type would widen the destination's column before the copy could give it that type. A history
        // accepts that, since it would otherwise miss their versions.
        let is_resized = known.modifier.is_some_and(|modifier| modifier != attribute.modifier);
        if !known.has_type(attribute.ty)
            || (is_resized && later.as_ref().is_none_or(|later| signature.is_rewritten(later)))
        {
            let reason = format!("column {} was altered", known.name);
            if !table.mode.keeps_history() {
                return Ok(Err(reason));
            }
            signature.note_outdated(reason);
        }
        fields.push(Field { number: Some(number), name: known.name, ty: attribute.ty, modifier: attribute.modifier });
    }
    let names: BTreeSet<&String> = fields.iter().map(|field| &field.name).collect();
    if names.len() < fields.len() { unclear() } else { Ok(Ok(fields)) }
}
