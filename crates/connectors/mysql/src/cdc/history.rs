//! Looks ahead in the log, to learn whether a table's present columns are those of an earlier point.

use std::collections::HashMap;

use alluvion_core::{Result, SourceTable, Table};

use super::point::{self, Point};
use super::reader::{Item, Reader};
use super::statement::{Effect, Statement};
use crate::catalog::Name;
use crate::client::Session;

/// For each adopted table, the start of the transaction that contains its `resume_from`, or else why it must be copied
/// (a text that follows "because"). `start` is where the sync's log begins, if it has one yet.
pub fn handovers(
    session: &mut Session,
    tables: &[&Table],
    start: Option<&Point>,
) -> Result<HashMap<String, Result<Point, String>>> {
    let (mut found, mut sought) = (HashMap::new(), Vec::new());
    if tables.is_empty() {
        return Ok(found);
    }
    let (end, files) = (point::end(session)?, point::files(session)?);
    for table in tables {
        let text = table.resume_from.as_deref().unwrap_or_default();
        let bookmark = text.rsplit_once(':').and_then(|(file, offset)| {
            Some(Point { file: file.to_owned(), offset: offset.parse().ok()?, gtids: None, ..end.clone() })
        });
        let is_in_log = |point: &Point| files.iter().any(|(file, size)| *file == point.file && *size >= point.offset);
        sought.extend(bookmark.filter(is_in_log).map(|bookmark| (&table.source, bookmark)));
        found.insert(table.source.name.clone(), Err(format!("the source's log does not have the position {text}")));
    }
    let Some((_, first)) = sought.iter().reduce(|a, b| if b.1.is_before(&a.1) { b } else { a }) else {
        return Ok(found);
    };
    let mut reader = Reader::at_start_of(&session.config, &first.file)?;
    loop {
        for (table, bookmark) in &sought {
            if reader.transaction.is_none() && !bookmark.is_before(&reader.point) {
                let is_past = start.is_some_and(|start| start.server != end.server || reader.point.is_before(start));
                let too_late = || "the sync's log is past its position".to_owned();
                found.insert(table.name.clone(), if is_past { Err(too_late()) } else { Ok(reader.point.clone()) });
            }
        }
        if !reader.point.is_before(&end) {
            return Ok(found);
        }
        if let Item::Statement(event) = reader.next()? {
            let statement = Statement::new(&event, session);
            let is_altered = |(table, bookmark): &&(&SourceTable, Point)| {
                !reader.point.is_before(bookmark)
                    && matches!(statement.effect_on(&Name::of(table)), Effect::Renames | Effect::Alters)
            };
            let altered: Vec<String> = sought.iter().filter(is_altered).map(|(table, _)| table.name.clone()).collect();
            sought.retain(|(table, _)| !altered.contains(&table.name));
            let reason = "it has been altered since its position";
            found.extend(altered.into_iter().map(|name| (name, Err(reason.to_owned()))));
        }
    }
}

/// The point after the last statement that alters the table, from `from` on. None if the log has rows of the table
/// before that point, since their columns can no longer be known.
pub fn after_alterations(session: &mut Session, table: &Name, from: &Point) -> Result<Option<Point>> {
    let (end, mut reader) = (point::end(session)?, Reader::start(&session.config, from)?);
    let (mut after, mut is_altering, mut has_rows) = (from.clone(), false, false);
    // MariaDB also describes the tables that a change may cascade into.
    let mut id = None;
    while reader.is_before(&end) {
        match reader.next()? {
            Item::Statement(event) => is_altering |= Statement::new(&event, session).effect_on(table) == Effect::Alters,
            Item::Table(event) if event.name.folded(session.ignores_case) == table.folded(session.ignores_case) => {
                id = Some(event.id)
            }
            Item::Rows(event) => has_rows |= id == Some(event.table),
            _ => {}
        }
        if is_altering && has_rows {
            return Ok(None);
        }
        if is_altering && reader.transaction.is_none() {
            (after, is_altering) = (reader.point.clone(), false);
        }
    }
    Ok(Some(after))
}
