//! Follows a change stream, and hands its changes to the engine.

use alluvion_core::{Change, Error, LogOutput, LogRead, Outdated, Position, Result, Table};
use alluvion_source_kit::{Pace, Reached, not_copied, stored};
use jiff::Timestamp;

use super::events::{Event, Events, HEARTBEAT};
use super::{Copy, LogPosition, Time, now};
use crate::MongoSource;
use crate::catalog::{Collection, database_of};
use crate::client::Server;
use crate::read::Progress;
use crate::types::{Documents, Shape};

struct Changes<'s> {
    table: &'s Table,
    copy: Copy,
    documents: Documents,
}

struct Stream<'s> {
    server: &'s Server,
    output: &'s mut dyn LogOutput,
    tables: Vec<Changes<'s>>,
    /// As far as whole transactions have been handed on, and committed.
    log_position: LogPosition,
    committed: Time,
    /// The time of the last event, if more of its transaction may come.
    open: Option<Time>,
    pace: Pace,
}

pub fn run<'s>(
    source: &MongoSource,
    log_position: LogPosition,
    read: &LogRead<'s>,
    output: &mut dyn LogOutput,
) -> Result<Vec<Outdated>> {
    let changes = |(table, position): &(&'s Table, Position)| {
        Changes::new(table, position, source.shape_of(table)).map_err(|error| error.of_table(table))
    };
    let tables = read.tables.iter().map(changes).collect::<Result<_>>()?;
    Stream {
        server: source.server()?,
        output,
        tables,
        committed: log_position.next,
        log_position,
        open: None,
        pace: Pace::new(read.follow),
    }
    .follow()
}

impl<'s> Changes<'s> {
    fn new(table: &'s Table, position: &Position, shape: Shape) -> Result<Self> {
        let Progress { reached, usual_ids, .. } = Progress::read(Some(position))?.in_shape(shape)?;
        let documents = Documents::new(table, "change", shape, usual_ids);
        Ok(Self { table, copy: reached.copy.ok_or_else(|| not_copied(table))?, documents })
    }

    fn position(&self, copy: Copy) -> Position {
        Progress::position(Reached { copy: Some(copy), ..Reached::default() }, &self.documents)
    }
}

impl Stream<'_> {
    fn follow(&mut self) -> Result<Vec<Outdated>> {
        if self.tables.is_empty() {
            return self.idle().map(|()| Vec::new());
        }
        let (mut end, mut events) = ((Timestamp::now(), now(self.server)?), self.open_events()?);
        loop {
            self.output.stop().check()?;
            let event = events.next()?;
            let ended = self.open.take_if(|open| event.as_ref().is_none_or(|event| event.time > *open));
            if self.open.is_none() {
                let passed = event.as_ref().map_or_else(|| events.passed(), |event| Some(event.time));
                self.log_position.next =
                    ended.map(Time::following).into_iter().chain(passed).fold(self.log_position.next, Time::max);
                let is_at_end = self.log_position.next > end.1 || (event.is_none() && self.log_position.next == end.1);
                if is_at_end && self.pace.takes_look(self.output) {
                    self.log_position.as_of = Some(end.0);
                    let outdated = self.look_at_catalog()?;
                    if !self.pace.follows || !outdated.is_empty() {
                        return self.commit().map(|()| outdated);
                    }
                    end = (Timestamp::now(), now(self.server)?);
                }
                if self.pace.is_commit_due(self.log_position.next != self.committed, self.output) {
                    self.commit()?;
                }
            }
            let Some(event) = event else { continue };
            if event.operation() == "invalidate" {
                // The database was dropped, after each of its collections.
                (self.log_position.next, self.open) = (event.time.following(), None);
                events = self.open_events()?;
                continue;
            }
            let outdated = self.take(&event)?;
            // The position is still before this event, which is read again after the copy.
            if !outdated.is_empty() {
                return self.commit().map(|()| outdated);
            }
            self.open = Some(event.time);
        }
    }

    /// Without tables there is nothing to watch, but the position must not fall out of the oplog.
    fn idle(&mut self) -> Result<()> {
        loop {
            if self.pace.takes_look(self.output) {
                self.log_position.as_of = Some(Timestamp::now());
                self.log_position.next = now(self.server)?.following().max(self.log_position.next);
                if !self.pace.follows {
                    return self.commit();
                }
            }
            self.output.stop().sleep(HEARTBEAT)?;
        }
    }

    fn open_events(&self) -> Result<Events> {
        Events::open(
            self.server,
            &self.tables.iter().map(|changes| changes.table).collect::<Vec<_>>(),
            self.log_position.next,
        )
    }

    fn take(&mut self, event: &Event) -> Result<Vec<Outdated>> {
        let mut outdated = Vec::new();
        let is_behind = |(_, changes): &(usize, &mut Changes<'_>)| {
            event.time >= changes.copy.next && event.concerns(&changes.table.source)
        };
        for (place, changes) in self.tables.iter_mut().enumerate().filter(is_behind) {
            let (document, change) =
                match (event.operation(), event.document("fullDocument"), event.document("documentKey")) {
                    ("insert" | "replace" | "update", Some(document), _) => (document, Change::Upsert),
                    // The document is gone by now, and its delete will follow.
                    ("update", None, _) => continue,
                    ("delete", _, Some(key)) => (key, Change::Delete),
                    (operation @ ("drop" | "rename"), ..) => {
                        let position = changes.position(Copy { next: event.time.following(), uuid: None });
                        outdated.push(Outdated {
                            table: place,
                            reason: format!("the log has a {operation} of its collection"),
                            position: (operation == "drop").then_some(position),
                        });
                        continue;
                    }
                    (operation, ..) => {
                        return Err(Error::data(format!(
                            "the log has an event `{operation}` for {} that cannot be read",
                            changes.table.source.name
                        ))
                        .of_table(changes.table));
                    }
                };
            let usual_ids = changes.documents.usual_ids;
            changes
                .documents
                .push(document, change, Some(event.committed_at()))
                .map_err(|error| error.of_table(changes.table))?;
            if changes.documents.usual_ids != usual_ids {
                self.output.move_table(place, changes.position(changes.copy.clone()));
            }
            if changes.documents.is_full() {
                self.output.block(place, changes.documents.take())?;
            }
            self.pace.has_changes = true;
            if self.log_position.last_change.as_ref().is_none_or(|(time, _)| *time != event.time) {
                self.log_position.last_change = Some((event.time, database_of(&changes.table.source).to_owned()));
            }
        }
        if self.tables.iter().map(|changes| changes.documents.bytes()).sum::<usize>() > Pace::MOST_BUFFERED {
            self.flush()?;
        }
        Ok(outdated)
    }

    /// Finds a collection that has been replaced without an event: from another database, or with its whole server.
    fn look_at_catalog(&self) -> Result<Vec<Outdated>> {
        let mut outdated = Vec::new();
        for (place, changes) in self.tables.iter().enumerate().filter(|(_, changes)| changes.copy.uuid.is_some()) {
            let uuid = Collection::of_table(self.server, &changes.table.source)?.and_then(|collection| collection.uuid);
            if uuid != changes.copy.uuid {
                let position = uuid.is_none().then(|| changes.position(Copy { uuid, ..changes.copy.clone() }));
                outdated.push(Outdated {
                    table: place,
                    reason: "its collection is not the one that was copied".to_owned(),
                    position,
                });
            }
        }
        Ok(outdated)
    }

    fn flush(&mut self) -> Result<()> {
        let mut filled = self.tables.iter_mut().enumerate().filter(|(_, changes)| changes.documents.bytes() > 0);
        filled.try_for_each(|(place, changes)| self.output.block(place, changes.documents.take()))
    }

    fn commit(&mut self) -> Result<()> {
        self.flush()?;
        self.output.commit(stored(&self.log_position))?;
        self.committed = self.log_position.next;
        self.pace.note_commit();
        Ok(())
    }
}
