//! One extract of a table, a view or a query: all of it, what is new by its cursor, or the copy that a log starts from.

pub mod renames;
mod replica;

use alluvion_core::{Change, Error, Extract, Extracted, Output, Position, Range, Result, Table};
use alluvion_source_kit::{Partial, SqlOptions, can_replay_log, places, stored};
use serde::{Deserialize, Serialize};

use crate::catalog::definition::Definition;
use crate::catalog::{self, Name, Relation};
use crate::cdc::{self, Copy, Point, Reached};
use crate::client::{Session, quote_name};
use crate::read::cursor::{self, Cursor, Plan};
use crate::read::{SNAPSHOT, Scan};
use crate::types::Column;

/// A table's position. Stored in the destination, so its format must stay readable.
#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    #[serde(flatten)]
    reached: Reached,
    /// The column names, by which renames are found. Under CDC they are in the copy instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
}

pub struct Read<'a> {
    pub session: &'a mut Session,
    pub table: &'a Table,
    pub query: Option<&'a str>,
    /// For an adopted table: the point from which the log continues it, or why it must be copied.
    pub handover: Option<Result<Point, String>>,
}

impl Read<'_> {
    /// Whether a replica can serve this extract: it must read the whole table, and need no exact point in the log.
    pub fn suits_replica(&self, position: Option<&Position>, output: &dyn Output) -> Result<bool> {
        let reached = Reached::read(position)?;
        let continues = (reached.bookmark.is_some() && reached.after.is_none()) || output.takes_over();
        Ok(!continues && (self.table.extract != Extract::Log || !output.keeps_position() || can_replay_log(self.table)))
    }

    pub fn run(
        self,
        mut replica: Option<&mut Session>,
        position: Option<&Position>,
        output: &mut dyn Output,
    ) -> Result<Extracted> {
        let name = self.query.is_none().then(|| Name::of(&self.table.source));
        if let Some(own) = &mut replica
            && !replica::can_serve(own, self.session, name.as_ref(), output)?
        {
            replica = None;
        }
        let (table, mut reached) = (self.table, Reached::read(position)?);
        let relation = self.query.is_none().then(|| Relation::find(self.session, &table.source)).transpose()?;
        let from = from_of(table, self.query);
        let mut after = reached.after.take();
        let (query, columns) = (self.query, columns_of(self.session, table, self.query)?);
        let mut scan = Scan::new(table, &from, &columns);
        let by_cursor = table.extract == Extract::Incremental && after.is_none();
        let before = by_cursor.then(|| cursor::activity(self.session)).transpose()?;
        if table.extract != Extract::Log || !output.keeps_position() {
            self.session.execute(SNAPSHOT)?;
        } else {
            let mut copy = Copy::begin(self.session, table, &columns)?;
            match self.handover.filter(|_| output.takes_over()) {
                Some(Ok(point)) => (copy.point, scan.conditions) = (point, vec!["false".to_owned()]),
                Some(Err(reason)) => output.warn(format!("the adopted table is read in full, because {reason}")),
                None => {}
            }
            // A resumed first load keeps the log point of its first attempt.
            if let Some(begun) = reached.copy.take().filter(|_| after.is_some()) {
                copy = Copy { until: copy.until, ..begun };
            }
            reached.copy = Some(copy);
        }
        hold(self.session, table, query, |now| now == columns)?;
        let definition =
            by_cursor.then(|| Definition::read(self.session, table, relation.as_ref(), &columns)).transpose()?;
        if let Some(replica) = &mut replica {
            self.session.execute("COMMIT")?;
            replica::catch_up(replica, self.session, output)?;
            replica.execute(SNAPSHOT)?;
            // Another version of the server may spell a type in another way.
            let outline = |columns: &[Column]| Vec::from_iter(columns.iter().map(|own| (own.name.clone(), own.kind())));
            hold(replica, table, query, |now| outline(now) == outline(&columns))?;
            hold(self.session, table, query, |now| now == columns)?;
            if let Some(copy) = &mut reached.copy {
                copy.until = Some(cdc::end(self.session)?);
            }
        }
        // Only the primary shows the transactions that are still open.
        let activity = by_cursor.then(|| cursor::activity(self.session)).transpose()?;
        let session = replica.unwrap_or(self.session);

        let mut plan = None;
        if let (Some(before), Some(mut activity), Some(definition)) = (before, activity, definition) {
            activity.complete_at = before.complete_at;
            activity.open.extend(before.open);
            let places = places(&columns, &table.cursor, "cursor")?;
            let cursor = Cursor { session, table, from: &from, columns: &columns, places };
            let planned = cursor.plan(definition, reached.bookmark.take(), activity, output)?;
            reached.bookmark = Some(planned.bookmark.clone());
            plan = Some(planned);
        }
        scan.conditions.extend(table.range.as_ref().map(|range| within(range, &columns)).transpose()?);
        let mut is_whole = scan.conditions.is_empty() && plan.as_ref().is_none_or(Plan::is_whole);
        let partial = if is_whole { Partial::of(table, |sql| session.rows(sql))? } else { None };
        if let Some(partial) = &partial {
            scan.conditions.push(within(&partial.range, &columns)?);
            is_whole = false;
        }
        let key = places(&columns, &table.key, "key");
        let can_step = |key: &&Vec<usize>| {
            is_whole && output.step_bytes().is_some() && key.iter().all(|&at| columns[at].kind().as_cursor().is_some())
        };
        let has_names = relation.is_some() && table.extract != Extract::Log && output.keeps_position();
        let names: Vec<String> = columns.iter().filter(|_| has_names).map(|column| column.name.clone()).collect();
        let at_key = |key| {
            stored(&Progress { reached: Reached { after: Some(key), ..reached.clone() }, columns: names.clone() })
        };
        if let Some(key) = key.as_ref().ok().filter(can_step) {
            scan.conditions
                .extend(after.take().map(|after| beyond(key.iter().map(|&at| &columns[at]).zip(&after))).transpose()?);
            scan.steps = Some((key.clone(), &at_key));
        }
        if after.is_some() {
            return Err(Error::conflict("the table's key has changed during its first load")
                .hint("run once with --full-refresh"));
        }
        scan.total = relation.filter(|_| is_whole).map(|relation| relation.rows);
        match plan {
            Some(plan) => reached.bookmark = Some(plan.read(&scan, partial.is_some(), session, output)?),
            None => scan.run(session, None, output)?,
        }
        let lists_keys = partial.as_ref().map_or(!is_whole && table.lists_keys(), |partial| partial.lists_keys(output));
        if lists_keys {
            let key: Vec<Column> = key?.into_iter().map(|at| columns[at].clone()).collect();
            Scan { change: Some(Change::Present), ..Scan::new(table, &from, &key) }.run(session, None, output)?;
        }
        session.execute("COMMIT")?;
        let position = if has_names { Some(stored(&Progress { reached, columns: names })) } else { reached.at_end() };
        Ok(Extracted { position, complete: partial.map_or(is_whole || lists_keys, |partial| partial.finish(output)) })
    }
}

/// The table or subquery, as written after FROM.
fn from_of(table: &Table, query: Option<&str>) -> String {
    query.map_or_else(|| Name::of(&table.source).sql(), SqlOptions::subquery)
}

fn columns_of(session: &mut Session, table: &Table, query: Option<&str>) -> Result<Vec<Column>> {
    if query.is_none() {
        return catalog::columns(session, &Name::of(&table.source));
    }
    let described = session.describe(&format!("SELECT * FROM {}", from_of(table, query)));
    Ok(described.map_err(|error| error.within("`query`").at_key("query"))?.iter().map(Column::of_result).collect())
}

/// Locks the table against DDL until the commit, by reading from it, and then checks that its columns are unchanged.
fn hold(session: &mut Session, table: &Table, query: Option<&str>, is_same: impl Fn(&[Column]) -> bool) -> Result<()> {
    session.execute(&format!("SELECT 1 FROM {} LIMIT 0", from_of(table, query)))?;
    let is_same = is_same(&columns_of(session, table, query)?);
    if is_same { Ok(()) } else { Err(Error::transient("the table was altered as its read began")) }
}

/// The condition for the rows after a key. Written out, since MySQL uses no index for a row comparison.
fn beyond<'k>(key: impl DoubleEndedIterator<Item = (&'k Column, &'k String)>) -> Result<String> {
    key.rev().try_fold("false".to_owned(), |later, (column, value)| {
        let (name, value) = (quote_name(&column.name), column.kind().literal(value)?);
        Ok(format!("({name} > {value} OR {name} = {value} AND {later})"))
    })
}

fn within(range: &Range, columns: &[Column]) -> Result<String> {
    range.condition(|field, sign, value| {
        let column = &columns[places(columns, &[field.to_owned()], "column")?[0]];
        Ok(format!("{} {sign} {}", quote_name(&column.name), column.kind().literal(value)?))
    })
}
