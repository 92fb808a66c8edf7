//! Postgres's change log, through a replication slot and the `pgoutput` plug-in.

mod changes;
mod columns;
mod copy;
mod doubts;
mod encoding;
mod failover;
mod generated;
mod handover;
mod layout;
mod lookup;
mod obstacles;
mod pgoutput;
mod publication;
mod reader;
mod signature;
mod slot;
mod stream;
mod watch;

use alluvion_core::{
    Class, Error, Log, LogRead, LogSetup, LogStatus, Outdated, Position, Renamed, Result, StreamOutput, Table,
};
use alluvion_source_kit::{foreign_log, refuse_all, stored};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::copy::{Copy, Reached};
pub use self::encoding::is_unconvertible;
pub use self::handover::Backlog;
use self::handover::OldSlot;
use self::publication::{Alteration, Publication};
use self::signature::Signature;
use self::slot::Slot;
use crate::check;
use crate::read::snapshot::Lsn;
use crate::source::PostgresSource;
use alluvion_postgres_client::Client;

/// The start of the name of each slot and publication that Alluvion makes.
const OWN_PREFIX: &str = "alluvion_";

/// The log's position.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct LogPosition {
    /// The cluster and the database.
    server: String,
    slot: String,
    publication: String,
    /// Every transaction that was committed before this is in the destination.
    lsn: Lsn,
    as_of: Option<Timestamp>,
    /// The server's timeline, which changes at a failover.
    #[serde(default)]
    timeline: Option<u32>,
    /// A change to the publication's options that Alluvion made itself, and that lost no changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    alteration: Option<Alteration>,
}

impl LogPosition {
    fn read(position: &Position) -> Result<Self> {
        Self::deserialize(position).map_err(|_| foreign_log("Postgres"))
    }
}

/// The name of the slot, and of the publication unless the config names one.
fn own_name(id: &str) -> String {
    format!("{OWN_PREFIX}{id}")
}

/// Marks an error as that of one table, so that the others continue, unless it is transient or a stop.
fn table_error(table: &Table) -> impl Fn(Error) -> Error {
    |error| match error.class {
        Class::Transient | Class::Stopped => error,
        _ => error.of_source_table(&table.source.name),
    }
}

/// The schema and the name of a table.
fn name_of(table: &Table) -> (&str, &str) {
    (table.source.schema.as_deref().unwrap_or_default(), table.source.bare_name())
}

pub fn renamed_columns(client: &mut Client, table: &Table, position: &Position) -> Result<Option<Renamed>> {
    let mut reached = Reached::read(Some(position))?;
    let Some(copy) = &mut reached.copy else { return Ok(None) };
    let Some(present) = Signature::of(client, name_of(table))? else { return Ok(None) };
    let columns = copy.signature.apply_renames(&present);
    let unfollowed = copy.signature.other_names(&present);
    let is_any = !columns.is_empty() || !unfollowed.is_empty();
    Ok(is_any.then(|| Renamed { columns, unfollowed, position: stored(&reached) }))
}

impl PostgresSource {
    /// The publication's problems, for `alluvion check`. The name of a managed publication is not known here, so only
    /// the right to create one is checked.
    pub fn check_publication(&self, client: &mut Client, tables: &[&Table], has_log: bool) -> Result<Vec<Error>> {
        match publication::chosen(self, tables)? {
            Some(name) => Publication::find(client, name, false)?.problems(client, tables),
            None if has_log => Ok(Vec::new()),
            None => publication::right_to_create(client),
        }
    }
}

impl Log for PostgresSource {
    fn obstacles(&self, tables: &[&Table]) -> Result<Vec<Option<String>>> {
        let of_tables: Vec<&Table> = tables.iter().copied().filter(|table| self.query_of(table).is_none()).collect();
        let chosen = publication::chosen(self, &of_tables)?;
        let mut found = self.with(|client| {
            let chosen = chosen.map(|name| Publication::find(client, name, false)).transpose()?;
            let shapes = obstacles::Shape::read(client, &of_tables)?;
            Ok(obstacles::all(&of_tables, &shapes, chosen.as_ref()).into_iter())
        })?;
        let obstacle = |table: &&Table| match self.query_of(table) {
            Some(_) => Some("a query has no log; a `cursor` would read only its new rows".to_owned()),
            None => found.next().flatten(),
        };
        Ok(tables.iter().map(obstacle).collect())
    }

    fn prepare(&self, setup: &LogSetup<'_>, warn: &mut dyn FnMut(String)) -> Result<Position> {
        self.with(|client| {
            let (name, earlier) = (own_name(setup.id), setup.position.map(LogPosition::read).transpose()?);
            let chosen = publication::chosen(self, setup.tables)?;
            let slot = Slot::find_idle(client, &name, &self.stop)?;
            let publication = Publication::find(client, chosen.unwrap_or(&name), chosen.is_none())?;

            // Unpublish unfit tables before anything that can fail: publishing them breaks the application's own
            // writes.
            let shapes = obstacles::Shape::read(client, setup.tables)?;
            let carried = obstacles::check(setup.tables, &shapes, &publication);
            publication.keep_only(client, &carried.iter().flatten().map(|shape| shape.oid).collect::<Vec<_>>())?;
            let carried = carried.into_iter().collect::<Result<Vec<_>>>()?;
            let alteration = publication.set_options(client)?;

            let mut kept = None;
            if let Some(log_position) = earlier {
                let checked = slot.check(&log_position).and_then(|()| publication.check_unbroken(&log_position));
                match checked.and_then(|()| failover::check_history(&self.config, &slot, &log_position, &self.stop)) {
                    Ok(()) => kept = Some(log_position),
                    Err(error) if !setup.may_start_anew || error.class != Class::Conflict => return Err(error),
                    Err(_) => {}
                }
            }
            refuse_all([check::server(client, slot.exists())?, publication.problems(client, setup.tables)?].concat())?;
            if kept.is_none() {
                slot.drop(client)?;
                if !publication.is_own {
                    Publication::find(client, &name, true)?.drop(client)?;
                }
            }
            // The publication has to be older than the slot.
            publication.add(client, setup.tables.iter().copied().zip(carried))?;
            let old_slots: Vec<String> = setup.tables.iter().flat_map(|table| self.old_slots_of(table)).cloned().collect();
            if let Some(OldSlot { name, .. }) = OldSlot::find(client, &old_slots)? {
                warn(format!(
                    "the old slot {name} makes the source keep its log; once every sync that names it has succeeded and no \
                     other tool reads it, run: SELECT pg_drop_replication_slot('{name}');"
                ));
            }
            let (lsn, as_of, alteration) = match kept {
                Some(log_position) => {
                    failover::enable(&self.config, &slot, &self.stop)?;
                    // The new copies will contain all earlier changes, so skip that part of the log, which may be
                    // unreadable.
                    let lsn = if setup.may_start_anew { log_position.lsn.max(slot.flushed) } else { log_position.lsn };
                    (lsn, log_position.as_of, alteration.or(log_position.alteration))
                }
                None => {
                    slot::large_idle_others(client)?.into_iter().for_each(&mut *warn);
                    let lsn = slot.create(client)?;
                    slot::unlimited_retention(client)?.into_iter().for_each(&mut *warn);
                    (lsn, None, None)
                }
            };
            let Slot { server, timeline, .. } = slot;
            Ok(stored(&LogPosition { server, slot: name, publication: publication.name, lsn, as_of, timeline, alteration }))
        })
    }

    fn stream(&self, read: &LogRead<'_>, output: &mut dyn StreamOutput) -> Result<Vec<Outdated>> {
        self.with(|client| {
            let log_position = LogPosition::read(read.position)?;
            let slot = Slot::find_idle(client, &log_position.slot, &self.stop)?;
            slot.check(&log_position)?;
            failover::check_history(&self.config, &slot, &log_position, &self.stop)?;
            slot.note_as_read();
            stream::run(client, &self.config, LogPosition { timeline: slot.timeline, ..log_position }, read, output)
        })
    }

    fn status(&self, position: &Position) -> Result<LogStatus> {
        let log_position = LogPosition::read(position)?;
        self.with(|client| Slot::find(client, &log_position.slot)?.status(&log_position))
    }

    fn is_kept_for_us(&self) -> bool {
        true
    }

    fn remove(&self, id: &str, position: Option<&Position>) -> Result<Vec<String>> {
        self.with(|client| {
            let name = own_name(id);
            let slot = Slot::find_idle(client, &name, &self.stop)?;
            let mut done = Vec::new();
            let earlier = position.and_then(|position| LogPosition::read(position).ok());
            if slot.drop(client)? {
                done.push(format!("dropped the replication slot {name}"));
            } else if earlier.is_some_and(|earlier| earlier.server != slot.server) {
                done.push(format!("this is another server; if the earlier one still runs, drop the slot {name} there"));
            }
            if Publication::find(client, &name, true)?.drop(client)? {
                done.push(format!("dropped the publication {name}"));
            }
            Ok(done)
        })
    }
}
