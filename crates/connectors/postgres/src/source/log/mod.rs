//! Postgres's change log, through a replication slot and the `pgoutput` plug-in.

mod changes;
mod copy;
mod handover;
mod pgoutput;
mod publication;
mod reader;
mod signature;
mod slot;
mod stream;

use std::sync::atomic::Ordering;

use alluvion_core::{Log, LogOutput, LogRead, LogSetup, LogStatus, Notice, Outdated, Position, Renamed, Result, Table};
use alluvion_extract::{foreign_log, refuse, stored};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::copy::Copy;
pub use self::handover::Backlog;
use self::handover::OldSlot;
pub use self::publication::check as check_publication;
use self::slot::Slot;
use super::catalog::Relation;
use super::snapshot::Lsn;
use super::{PostgresSource, check};
use crate::client::Client;

/// The log's position.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Mark {
    /// The cluster and the database.
    server: String,
    slot: String,
    publication: String,
    /// Every transaction that was committed before this is in the destination.
    lsn: Lsn,
    as_of: Option<Timestamp>,
}

impl Mark {
    fn read(position: &Position) -> Result<Self> {
        Self::deserialize(position).map_err(|_| foreign_log("Postgres"))
    }
}

/// The name of the slot, and of the publication unless the config names one.
fn own_name(id: &str) -> String {
    format!("alluvion_{id}")
}

fn relations<'t>(client: &mut Client, tables: impl Iterator<Item = &'t Table>) -> Result<Vec<(&'t Table, Relation)>> {
    tables.map(|table| Ok((table, Relation::find(client, &table.source)?))).collect()
}

pub fn renamed_columns(_client: &mut Client, _table: &Table, _position: &Position) -> Result<Option<Renamed>> {
    Ok(None)
}

impl Log for PostgresSource {
    fn prepare(&self, setup: &LogSetup<'_>, tell: &mut dyn FnMut(Notice)) -> Result<Position> {
        self.with(|client| {
            let tables = relations(client, setup.tables.iter().copied())?;
            let (name, earlier) = (own_name(setup.id), setup.position.map(Mark::read).transpose()?);
            let chosen = publication::chosen(self, &tables)?;
            let slot = Slot::find_idle(client, &name, self.has_streamed.load(Ordering::Relaxed), &self.stop)?;
            let publication = chosen.unwrap_or(&name).to_owned();
            let mut kept = None;
            if let Some(mark) = earlier {
                match slot.check(&mark).and_then(|()| publication::check_unbroken(client, &mark, &publication)) {
                    Ok(()) => kept = Some(mark),
                    Err(error) if !setup.may_start_anew => return Err(error),
                    Err(_) => {}
                }
            }

            let mut problems = check::server(client, slot.exists())?;
            problems.extend(check::identities(client, &tables)?);
            let changes = publication::changes(client, chosen, &name, &tables)?;
            refuse(problems.into_iter().chain(changes.problems).collect())?;
            if kept.is_none() {
                slot.drop(client)?;
            }
            // The publication has to be older than the slot.
            if !changes.statements.is_empty() {
                client.batch(&changes.statements.join("; "))?;
            }
            let old_slots: Vec<String> = setup.tables.iter().flat_map(|table| self.old_slots_of(table)).cloned().collect();
            if let Some(OldSlot { name, .. }) = OldSlot::find(client, &old_slots)? {
                tell(Notice::Warning(format!(
                    "the old slot {name} makes the source keep its log; once a run has succeeded and no other tool reads it, run: \
                     SELECT pg_drop_replication_slot('{name}');"
                )));
            }
            let mark = match kept {
                Some(mark) => mark,
                None => {
                    slot::warn_of_idle_others(client, &mut |message| tell(Notice::Warning(message)))?;
                    slot::long_writers(client)?.into_iter().for_each(|message| tell(Notice::Waiting(message)));
                    Mark { lsn: slot.create(client)?, server: slot.server, slot: name, publication, as_of: None }
                }
            };
            Ok(stored(&mark))
        })
    }

    fn stream(&self, read: &LogRead<'_>, output: &mut dyn LogOutput) -> Result<Vec<Outdated>> {
        self.with(|client| {
            let mark = Mark::read(read.position)?;
            Slot::find_idle(client, &mark.slot, self.has_streamed.load(Ordering::Relaxed), &self.stop)?.check(&mark)?;
            self.has_streamed.store(true, Ordering::Relaxed);
            stream::run(client, &self.config, mark, read, output)
        })
    }

    fn status(&self, position: &Position) -> Result<LogStatus> {
        let mark = Mark::read(position)?;
        self.with(|client| Slot::find(client, &mark.slot)?.status(&mark))
    }

    fn is_kept_for_us(&self) -> bool {
        true
    }

    fn remove(&self, id: &str, position: Option<&Position>) -> Result<Vec<String>> {
        self.with(|client| {
            let name = own_name(id);
            let slot = Slot::find_idle(client, &name, false, &self.stop)?;
            let mut done = Vec::new();
            if slot.drop(client)? {
                done.push(format!("dropped the replication slot {name}"));
            } else if position
                .and_then(|position| Mark::read(position).ok())
                .is_some_and(|mark| mark.server != slot.server)
            {
                done.push(format!("this is another server; if the earlier one still runs, drop the slot {name} there"));
            }
            if publication::drop(client, &name)? {
                done.push(format!("dropped the publication {name}"));
            }
            Ok(done)
        })
    }
}
