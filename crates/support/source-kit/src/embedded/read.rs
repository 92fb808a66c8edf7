//! One read of a table, a view or a query: all of it, a range, or what is new by its cursor.

use alluvion_core::{Block, Change, Error, Extract, Extracted, Output, Position, Result, Table};
use serde::{Deserialize, Serialize};

use super::cursor::{self, literal};
use super::{Column, Ordering, RowFilter, Select, Session};
use crate::{Reached, places, read_position, stored};

/// A table's position. Stored in the destination, so its format must stay readable.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    #[serde(flatten)]
    reached: Reached<cursor::Bookmark, ()>,
    /// The columns that have ever [contradicted their type](Session::belies_type). They stay untyped, so that later
    /// values match the stored ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    untyped: Vec<String>,
}

impl Progress {
    fn read(position: Option<&Position>) -> Result<Self> {
        position.map_or_else(|| Ok(Self::default()), read_position)
    }
}

pub struct Reader<'r> {
    pub session: &'r mut dyn Session,
    pub output: &'r mut dyn Output,
    pub table: &'r Table,
    pub from: &'r str,
    pub columns: Vec<Column>,
    pub change: Change,
}

pub fn read(
    session: &mut dyn Session,
    table: &Table,
    from: &str,
    position: Option<&Position>,
    output: &mut dyn Output,
) -> Result<Extracted> {
    let blame =
        |error: Error| if table.source.query.is_some() { error.within("`query`").at_key("query") } else { error };
    let mut columns = session.columns(from).map_err(blame)?;
    // The earlier position may be that of another kind of source.
    let (earlier, mut untyped) = (Progress::read(output.earlier_position()).unwrap_or_default().untyped, Vec::new());
    for column in columns.iter_mut().filter(|column| !table.never_needs(&column.name)) {
        if earlier.contains(&column.name) || session.belies_type(from, column).map_err(blame)? {
            column.declared.clear();
            untyped.push(column.name.clone());
        }
    }
    let mut reader = Reader { session, output, table, from, columns, change: Change::Upsert };
    if !table.mode.appends() && table.key == table.source.key {
        let key = reader.columns_of(&table.key)?;
        reader.session.check_key(from, &key)?;
    }
    let mut reached = Progress::read(position)?.reached;
    let mut is_whole = table.range.is_none();
    if let Some(range) = &table.range {
        let condition = range.condition(|field, sign, value| {
            let ordering = reader.ordering(field, "column")?;
            Ok(format!("{} {sign} {}", ordering.expression, literal(&ordering, value)?))
        })?;
        reader.scan(&condition, &[], &mut |_| true)?;
    } else if table.extract == Extract::Incremental {
        let bookmark;
        (bookmark, is_whole) = cursor::read_new(&mut reader, reached.bookmark.take())?;
        reached.bookmark = Some(bookmark);
    } else {
        reader.scan("true", &[], &mut |_| true)?;
    }
    let lists_keys = !is_whole && table.lists_keys();
    if lists_keys {
        Reader { columns: reader.columns_of(&table.key)?, change: Change::Present, ..reader }.scan(
            "true",
            &[],
            &mut |_| true,
        )?;
    }
    let position = if untyped.is_empty() { reached.at_end() } else { Some(stored(&Progress { reached, untyped })) };
    Ok(Extracted { position, complete: is_whole || lists_keys })
}

impl Reader<'_> {
    pub fn scan(&mut self, condition: &str, extras: &[String], keeps: RowFilter<'_>) -> Result<()> {
        let select = Select { columns: &self.columns, extras, from: self.from, condition };
        let (place, mut count) = (format!("{} row", self.table.source.name), 0);
        self.session.scan(&select, keeps, &mut |records| {
            count += records.len() as u64;
            self.output.progress(count, None);
            // An empty block of keys would be mistaken for a declaration of the table's columns.
            if self.change == Change::Present && records.is_empty() {
                return Ok(());
            }
            self.output.block(Block { change: self.change, ..Block::new(place.as_str().into(), records) })
        })
    }

    pub fn columns_of(&self, key: &[String]) -> Result<Vec<Column>> {
        Ok(places(&self.columns, key, "key")?.into_iter().map(|at| self.columns[at].clone()).collect())
    }

    /// The ordering of the column `field`. `key` is the config key that errors point to.
    pub fn ordering(&mut self, field: &str, key: &'static str) -> Result<Ordering> {
        let column = &self.columns[places(&self.columns, &[field.to_owned()], key)?[0]];
        let unfit =
            || Error::config(format!("column {} is {}, whose values cannot be ordered", column.name, column.declared));
        self.session.ordering(self.from, column)?.ok_or_else(|| unfit().at_key(key))
    }
}
