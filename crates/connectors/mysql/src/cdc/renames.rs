//! Finds a table's renamed columns. The catalog cannot tell a renamed column from a new one, so the log's statements are read.

use alluvion_core::{Position, Renamed, Result, Table};
use alluvion_source_kit::stored;
use serde::{Deserialize, Serialize};

use super::alter::{self, Clause};
use super::copy::{Copy, Reached};
use super::point::{self, Point};
use super::reader::{Item, Reader};
use super::statement::{Effect, Statement};
use crate::catalog::{self, Name};
use crate::client::Session;
use crate::types::Column;

/// The renames that were applied before the stream reached their statements. Stored in the destination, so its format
/// must stay readable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Renames {
    /// The copy's columns have their names as of this point.
    until: Point,
    /// The digests of the statements that do no more than rename, although they spell a column's definition.
    harmless: Vec<u64>,
}

impl Renames {
    pub fn covers(&self, statement: &Statement) -> bool {
        self.harmless.contains(&statement.digest)
    }
}

pub fn renamed_columns(session: &mut Session, table: &Table, position: &Position) -> Result<Option<Renamed>> {
    let mut reached = Reached::read(Some(position))?;
    let Some(old) = reached.copy.take() else { return Ok(None) };
    let Some(new) = with_present_names(session, &Name::of(&table.source), &old)? else { return Ok(None) };
    let pairs = old.columns.iter().zip(&new.columns).filter(|(old, new)| old.name != new.name);
    let columns = pairs.map(|(old, new)| (old.name.clone(), new.name.clone())).collect();
    reached.copy = Some(new);
    Ok(Some(Renamed { columns, unfollowed: Vec::new(), position: stored(&reached) }))
}

/// The copy with its columns' current names. None if no column was renamed, or the log does not show which. Reads the
/// newest log file first, and stops once the statements found lead to the current columns.
pub fn with_present_names(session: &mut Session, table: &Name, copy: &Copy) -> Result<Option<Copy>> {
    let present = catalog::columns(session, table)?;
    let starts_alike =
        present.len() >= copy.columns.len() && copy.columns.iter().zip(&present).all(|(a, b)| a.name == b.name);
    if present.is_empty() || starts_alike {
        return Ok(None);
    }
    let (end, mut statements) = (point::end(session)?, Vec::new());
    let since = copy.renames.as_ref().map_or(&copy.point, |renames| &renames.until);
    for (file, _) in point::files(session)?.into_iter().rev() {
        let (mut reader, mut of_file) = (Reader::at_start_of(&session.config, &file)?, Vec::new());
        while reader.point.file == file && reader.is_before(&end) {
            session.config.stop.check()?;
            let Item::Statement(event) = reader.next()? else { continue };
            let statement = Statement::new(&event, session);
            let is_known = match copy.renames {
                Some(_) => since.may_follow(&reader.point, reader.gtid()),
                None => since.follows(&reader.point, reader.gtid()),
            };
            match statement.effect_on(table) {
                Effect::Renames | Effect::Alters if !is_known && statement.clauses(table).is_some() => {
                    of_file.push(statement)
                }
                _ => {}
            }
        }
        statements.splice(..0, of_file);
        if let Some(renamed) = follow(copy, table, &statements, &present, &end) {
            let is_taken =
                |(at, column): (usize, &Column)| renamed.columns[..at].iter().any(|other| other.name == column.name);
            // A column that has taken a dropped column's name is left to the new copy that the drop causes.
            let is_usable = renamed.columns != copy.columns && !renamed.columns.iter().enumerate().any(is_taken);
            return Ok(is_usable.then_some(renamed));
        }
        if since.server == end.server && since.file == file {
            break;
        }
    }
    Ok(None)
}

/// The copy after these statements, if they lead to the present columns.
fn follow(copy: &Copy, table: &Name, statements: &[Statement], present: &[Column], end: &Point) -> Option<Copy> {
    let (mut copy, mut may_have_moved) = (copy.clone(), false);
    let mut harmless = copy.renames.take().map(|renames| renames.harmless).unwrap_or_default();
    let mut kept: Vec<usize> = (0..copy.columns.len()).collect();
    for statement in statements {
        // Each clause means a column by the name that it had before the statement.
        let names: Vec<(String, usize)> = kept.iter().map(|&at| (copy.columns[at].name.to_lowercase(), at)).collect();
        let place = |name: &str| names.iter().find(|(own, _)| *own == name.to_lowercase()).map(|(_, at)| *at);
        let mut is_harmless = !statement.may_do_more();
        for clause in statement.clauses(table)? {
            is_harmless &= match Clause::read(clause) {
                Clause::Harmless => true,
                Clause::Rename { old, new, definition } => place(old).is_some_and(|at| {
                    copy.columns[at].name = new.to_owned();
                    definition.is_none_or(|definition| {
                        let traits =
                            copy.traits.get(at).and_then(|own| alter::redefined(&copy.columns[at], *own, definition));
                        traits.inspect(|traits| copy.traits[at] = *traits).is_some()
                    })
                }),
                Clause::Drop(name) => {
                    kept.retain(|at| Some(*at) != place(name));
                    false
                }
                Clause::RenameTable | Clause::Other => false,
            };
        }
        harmless.extend(is_harmless.then_some(statement.digest));
        may_have_moved |= statement.has_any(&["FIRST", "AFTER"]);
    }
    let place = |at: &usize| present.iter().position(|column| column.name == copy.columns[*at].name);
    let places: Vec<usize> = kept.iter().map(place).collect::<Option<_>>()?;
    (may_have_moved || places.is_sorted())
        .then(|| Copy { renames: Some(Renames { until: end.clone(), harmless }), ..copy })
}
