//! One table's rows in the log, on their way into blocks.

use alluvion_core::{Change, Error, LogOutput, Mode, Position, Result, Table};
use alluvion_extract::{not_copied, places};
use mysql::Value;

use super::bytes::Bytes;
use super::copy::Copy;
use super::events::{Operation, RowsEvent};
use super::strings::Strings;
use super::values::Layout;
use crate::read::Reached;
use crate::rows::Rows;
use crate::session::{Session, quote_name};
use crate::types::{Column, Kind};

pub struct Changes<'t> {
    /// Its place among the tables of the stream.
    pub place: usize,
    pub table: &'t Table,
    pub copy: Copy,
    kinds: Vec<Kind>,
    is_needed: Vec<bool>,
    key: Vec<usize>,
    sql_name: String,
    rows: Rows,
}

/// What decoding needs beside the event.
pub struct Context<'c> {
    pub session: &'c mut Session,
    pub output: &'c mut dyn LogOutput,
    pub strings: Strings,
}

fn has_bit(bits: &[u8], at: usize) -> bool {
    bits.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}

fn damaged() -> Error {
    Error::data("a row cannot be read")
}

impl<'t> Changes<'t> {
    pub fn new(place: usize, table: &'t Table, position: &Position) -> Result<Self> {
        let copy = Reached::read(Some(position))?.copy.ok_or_else(|| not_copied(table))?;
        Ok(Self {
            place,
            table,
            kinds: copy.columns.iter().map(Column::kind).collect(),
            is_needed: copy.columns.iter().map(|column| !table.never_needs(&column.name)).collect(),
            key: places(&copy.columns, &table.key, "key")?,
            sql_name: format!(
                "{}.{}",
                quote_name(table.source.schema.as_deref().unwrap_or_default()),
                quote_name(table.source.bare_name())
            ),
            rows: Rows::new(&copy.columns, table, &format!("{} change", table.source.name)),
            copy,
        })
    }

    /// MariaDB keeps the hash of a long unique key in a hidden column at the end.
    pub fn is_laid_out_as(&self, layout: &[Layout], is_mariadb: bool) -> bool {
        let Some((own, hidden)) = layout.split_at_checked(self.kinds.len()) else { return false };
        let suits = |((layout, kind), column): ((&Layout, &Kind), &Column)| layout.suits(kind, &column.declared);
        own.iter().zip(&self.kinds).zip(&self.copy.columns).all(suits)
            && hidden.iter().all(|layout| is_mariadb && matches!(layout, Layout::Integer(4 | 8)))
    }

    pub fn add(&mut self, event: &RowsEvent, layout: &[Layout], seconds: u32, context: &mut Context<'_>) -> Result<()> {
        if event.operation == Operation::PartialUpdate {
            return Err(Error::data("an update has only parts of its JSON values")
                .hint("turn PARTIAL_JSON off in binlog_row_value_options, in every session"));
        }
        let mut bytes = Bytes(&event.body);
        let size = bytes.packed().filter(|count| *count == layout.len()).ok_or_else(damaged)?.div_ceil(8);
        let mut has = |is_there: bool| is_there.then(|| bytes.take(size).ok_or_else(damaged)).transpose();
        let (before, after) = (has(event.operation != Operation::Insert)?, has(event.operation != Operation::Delete)?);
        self.check_images(before, after)?;
        let inflated = event.is_compressed.then(|| Bytes(bytes.0).inflate().ok_or_else(damaged)).transpose()?;
        let (mut bytes, time) = (inflated.as_deref().map_or(bytes, Bytes), Some(i64::from(seconds) * 1_000_000));
        while !bytes.0.is_empty() {
            let old = before.map(|present| self.image(&mut bytes, layout, present)).transpose()?;
            let new = after.map(|present| self.image(&mut bytes, layout, present)).transpose()?;
            let is_moved =
                |old: &Vec<Value>| new.as_ref().is_none_or(|new| self.key.iter().any(|&at| old[at] != new[at]));
            let gone =
                old.filter(is_moved).map(|old| (old, if new.is_some() { Change::Moved } else { Change::Delete }));
            for (values, change) in gone.into_iter().chain(new.map(|new| (new, Change::Upsert))) {
                let values = self.finish(values, context)?;
                self.rows.push(values.iter(), Some(change), time)?;
            }
            if self.rows.is_full() {
                self.flush(context.output)?;
            }
        }
        Ok(())
    }

    /// A new row must be whole. Of an old one the key will do, unless there is none.
    fn check_images(&self, before: Option<&[u8]>, after: Option<&[u8]>) -> Result<()> {
        let needs_old = |at: usize| {
            if self.table.mode == Mode::Merge {
                self.key.contains(&at)
            } else {
                after.is_none() || self.key.contains(&at)
            }
        };
        let lacks = |image: Option<&[u8]>, at: usize| image.is_some_and(|present| !has_bit(present, at));
        match (0..self.kinds.len())
            .find(|&at| self.is_needed[at] && (lacks(after, at) || (lacks(before, at) && needs_old(at))))
        {
            Some(at) => Err(Error::data(format!("a row's image lacks the column {}", self.copy.columns[at].name))
                .hint("set binlog_row_image to FULL, in every session")),
            None => Ok(()),
        }
    }

    fn image(&self, bytes: &mut Bytes<'_>, layout: &[Layout], present: &[u8]) -> Result<Vec<Value>> {
        let columns = || (0..layout.len()).filter(|&at| has_bit(present, at));
        let nulls = bytes.take(columns().count().div_ceil(8)).filter(|nulls| !nulls.is_empty()).ok_or_else(damaged)?;
        let mut values = vec![Value::NULL; layout.len()];
        for (_, at) in columns().enumerate().filter(|(nth, _)| !has_bit(nulls, *nth)) {
            let is_unsigned = matches!(self.kinds.get(at), Some(Kind::Integer { is_unsigned: true, .. }));
            values[at] = layout[at].value(bytes, is_unsigned).ok_or_else(damaged)?;
        }
        Ok(values)
    }

    fn finish(&self, values: Vec<Value>, context: &mut Context<'_>) -> Result<Vec<Value>> {
        let finish = |(at, value): (usize, Value)| {
            let (column, value) = (&self.copy.columns[at], if self.is_needed[at] { value } else { Value::NULL });
            let value = context.strings.finish(value, column, &self.kinds[at], &self.sql_name, context.session)?;
            if std::mem::take(&mut context.strings.is_in_doubt) {
                let doubt = format!(
                    "column {} has a label whose `?` may stand for another character, and no row has it any more",
                    column.name
                );
                if self.key.contains(&at) {
                    return Err(Error::data(doubt));
                }
                context.output.warn(self.place, doubt);
            }
            Ok(value)
        };
        values.into_iter().enumerate().take(self.kinds.len()).map(finish).collect()
    }

    pub fn bytes(&self) -> usize {
        self.rows.bytes()
    }

    pub fn flush(&mut self, output: &mut dyn LogOutput) -> Result<()> {
        if self.rows.bytes() > 0 { output.block(self.place, self.rows.take()) } else { Ok(()) }
    }
}
