//! One read of a table, a view or a query: all of it, what is new by its cursor, or the copy that a log starts from.

use alluvion_core::{Change, Error, Extract, Extracted, Output, Position, Range, Result, Table};
use alluvion_extract::places;

use super::catalog::{self, Relation};
use super::cursor::{self, Bookmark, Cursor};
use super::log::{Backlog, Copy};
use super::rows::Column;
use super::scan::{self, Scan};
use crate::client::{Client, Config, quote_name, quote_text};

pub type Reached = alluvion_extract::Reached<Bookmark, Copy>;

pub struct Read<'a> {
    pub client: &'a mut Client,
    pub config: &'a Config,
    pub table: &'a Table,
    pub query: Option<&'a str>,
    /// See [`super::PostgresOptions::wal2json_slot`].
    pub old_slots: &'a [String],
}

impl Read<'_> {
    pub fn run(self, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        let Self { client, config, table, query, old_slots } = self;
        let resume_from = table.resume_from.as_deref().filter(|_| output.takes_over());
        let mut reached = Reached::read(position)?;
        let relation = query.is_none().then(|| Relation::find(client, &table.source)).transpose()?;
        let (relation, after) = (relation.as_ref(), reached.after.take());
        let from = relation.map_or_else(|| from_query(query.unwrap_or_default()), Relation::own_rows);
        let by_cursor = table.extract == Extract::Incremental && after.is_none();
        let for_log = relation.filter(|_| table.extract == Extract::Log && output.keeps_position());
        if let Some(relation) = for_log {
            Copy::wait_for_writers(client, relation, output)?;
        }
        let open = if by_cursor { cursor::open_transactions(client)? } else { Vec::new() };

        scan::begin(client, relation, "")?;
        let columns = match relation {
            Some(relation) => relation.columns(client, table, output.native_types())?,
            None => catalog::columns_of_query(client, &from, table, output.native_types())?,
        };
        let mut condition = None;
        if by_cursor {
            let mut cursor = Cursor { client, table, relation, from: &from, columns: &columns };
            let (new_rows, bookmark) = cursor.plan(reached.bookmark.take(), resume_from, open, output)?;
            (condition, reached.bookmark) = (new_rows, Some(bookmark));
        }
        if let Some(relation) = for_log {
            reached.copy = Some(Copy::begin(client, relation, reached.copy.take().filter(|_| after.is_some()))?);
        }

        let mut backlog = None;
        if let Some((relation, bookmark)) = for_log.zip(resume_from) {
            let found = Backlog::read(client, table, relation, old_slots, bookmark)?;
            backlog =
                found.map_err(|reason| output.warn(format!("the adopted table is read whole, because {reason}"))).ok();
        }
        if let Some(range) = &table.range {
            condition = Some(within(range, &columns)?);
        }
        let place = format!("{} row", table.source.name);
        let mut scan =
            Scan { client, config, relation, from: &from, place: &place, columns: &columns, change: None, output };
        let lists_keys = condition.is_some() && (table.reconciles() || table.range.is_some());
        let key = || {
            Ok::<Vec<_>, Error>(
                places(&columns, &table.key, "key")?.into_iter().map(|at| columns[at].clone()).collect(),
            )
        };
        match (&backlog, &condition) {
            (Some(backlog), _) => {
                reached.copy.iter_mut().for_each(Copy::make_partial);
                backlog.scan(&mut scan, &key()?)?;
            }
            (_, Some(condition)) => scan.matching(condition)?,
            _ => scan.all(after, &|key| reached.at_key(key.to_vec()))?,
        }
        if lists_keys {
            Scan { columns: &key()?, change: Some(Change::Present), ..scan }.all(None, &|_| Position::Null)?;
        }
        client.batch("COMMIT")?;
        Ok(Extracted { position: reached.at_end(), complete: (condition.is_none() && backlog.is_none()) || lists_keys })
    }
}

fn within(Range { field, start, end }: &Range, columns: &[Column]) -> Result<String> {
    let name: String = places(columns, std::slice::from_ref(field), "column")?
        .into_iter()
        .map(|at| quote_name(&columns[at].name))
        .collect();
    let until = end.as_ref().map(|end| format!(" AND {name} <= {}", quote_text(end)));
    Ok(format!("{name} >= {}{}", quote_text(start), until.unwrap_or_default()))
}

/// The line break ends a comment at the query's end.
pub fn from_query(query: &str) -> String {
    format!("({}\n) AS query", query.trim_end().trim_end_matches(';'))
}
