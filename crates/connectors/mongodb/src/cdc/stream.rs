//! Follows a change stream, and hands its changes to the engine.

use std::time::Duration;

use alluvion_core::{
    Change, Error, LogRead, MISSED_VERSIONS, Outdated, Position, Result, StreamOutput, Table, TableId,
};
use alluvion_source_kit::{Break, LogReader, Look, Pace, Reached, Sequence, Step, follow, not_copied};
use jiff::Timestamp;
use mongodb::bson::{RawDocument, RawDocumentBuf};
use mongodb::options::ReadConcern;

use super::events::{Event, Events, HEARTBEAT, key_filter};
use super::versions::Versions;
use super::{LogPosition, now};
use crate::MongoSource;
use crate::catalog::{Collection, database_of};
use crate::client::{Server, classify};
use crate::position::{Copy, Progress, Time};
use crate::types::{Documents, Shape};

struct Changes<'s> {
    table: &'s Table,
    copy: Copy,
    documents: Documents,
    /// Only for a list of changes, from its first update that has no post-image.
    versions: Option<Versions<'s>>,
}

struct Stream<'s> {
    server: &'s Server,
    output: &'s mut dyn StreamOutput,
    tables: Vec<Changes<'s>>,
    /// The position up to which whole transactions have been passed to the engine, and the time that was last
    /// committed.
    log_position: LogPosition,
    committed: Time,
    /// See [`LogRead::until`].
    until: Option<Time>,
    /// The time of the last event, if more of its transaction may come.
    open: Option<Time>,
    pace: Pace,
    /// Where the log ended at some time.
    end: (Timestamp, Time),
    /// None without tables.
    events: Option<Events>,
    /// An event that has been read, and waits for any commit that is due before it.
    next: Option<Event>,
    sequence: Sequence,
}

pub fn run<'s>(
    source: &MongoSource,
    log_position: LogPosition,
    read: &LogRead<'s>,
    output: &mut dyn StreamOutput,
) -> Result<Vec<Outdated>> {
    let changes = |(table, position): &(&'s Table, Position)| {
        Changes::new(table, position, source.shape_of(table)).map_err(|error| error.of_source_table(&table.source.name))
    };
    let tables = read.tables.iter().map(changes).collect::<Result<_>>()?;
    let (server, committed, pace) = (source.server()?, log_position.next, Pace::new(read.follow));
    let end = (Timestamp::now(), now(server)?);
    let mut stream = Stream {
        server,
        output,
        tables,
        log_position,
        committed,
        open: None,
        pace,
        end,
        events: None,
        next: None,
        until: Progress::read(read.until)?.reached.copy.map(|copy| copy.next),
        sequence: Sequence::default(),
    };
    stream.open_events()?;
    follow(&mut stream)
}

impl<'s> Changes<'s> {
    fn new(table: &'s Table, position: &Position, shape: Shape) -> Result<Self> {
        let Progress { reached, usual_ids, .. } = Progress::read(Some(position))?.in_shape(shape)?;
        let documents = Documents::new(table, "change", shape, usual_ids);
        Ok(Self { table, copy: reached.copy.ok_or_else(|| not_copied(table))?, documents, versions: None })
    }

    fn position(&self, copy: Copy) -> Position {
        Progress::position(Reached { copy: Some(copy), ..Reached::default() }, &self.documents)
    }
}

impl LogReader for Stream<'_> {
    fn pace(&mut self) -> (&mut Pace, &mut dyn StreamOutput) {
        (&mut self.pace, self.output)
    }

    fn step(&mut self) -> Result<Step> {
        match self.next.take() {
            // The database was dropped, after each of its collections.
            Some(event) if event.operation() == "invalidate" => {
                (self.log_position.next, self.open) = (event.time.following(), None);
                self.open_events()?;
            }
            Some(event) => match Break::if_any(self.take(&event)?) {
                // The position is still before this event, which is read again after the copy.
                Some(early) => return Ok(Step::Break(early)),
                None => self.open = Some(event.time),
            },
            None => {}
        }
        let Some(events) = &mut self.events else {
            // Without tables there is nothing to watch, but the position must not fall out of the oplog.
            self.output.stop().sleep(if self.pace.follows { HEARTBEAT } else { Duration::ZERO })?;
            self.log_position.next = self.end.1.following().max(self.log_position.next);
            return Ok(Step::Between { is_at_end: true });
        };
        self.next = events.next()?;
        let ended = self.open.take_if(|open| self.next.as_ref().is_none_or(|event| event.time > *open));
        if self.open.is_some() {
            return Ok(Step::InTransaction);
        }
        self.sequence.end_transaction();
        let passed = self.next.as_ref().map_or_else(|| events.passed(), |event| Some(event.time));
        let next = ended.map(Time::following).into_iter().chain(passed).fold(self.log_position.next, Time::max);
        self.log_position.next = next;
        Ok(Step::Between { is_at_end: next > self.end.1 || (self.next.is_none() && next == self.end.1) })
    }

    fn look(&mut self) -> Result<Look> {
        self.log_position.as_of = Some(self.end.0);
        Ok(Break::if_any(self.look_at_catalog()?).map_or(Look::Current, Look::Break))
    }

    fn find_end(&mut self) -> Result<()> {
        self.end = (Timestamp::now(), now(self.server)?);
        Ok(())
    }

    fn has_moved(&self) -> bool {
        self.log_position.next != self.committed
    }

    fn commit(&mut self) -> Result<bool> {
        self.flush()?;
        self.committed = self.log_position.next;
        self.pace.commit(&self.log_position, self.output)
    }
}

/// The document's current version, or None if it has been deleted.
fn present_document(server: &Server, table: &Table, key: &RawDocument) -> Result<Option<RawDocumentBuf>> {
    let collection = server.client.database(database_of(&table.source)).collection(table.source.bare_name());
    collection.find_one(key_filter(key)?).read_concern(ReadConcern::majority()).run().map_err(classify)
}

impl Stream<'_> {
    fn open_events(&mut self) -> Result<()> {
        let tables: Vec<&Table> = self.tables.iter().map(|changes| changes.table).collect();
        self.events =
            (!tables.is_empty()).then(|| Events::open(self.server, &tables, self.log_position.next)).transpose()?;
        Ok(())
    }

    fn take(&mut self, event: &Event) -> Result<Vec<Outdated>> {
        let mut outdated = Vec::new();
        let has_images = self.events.as_ref().is_some_and(|events| events.has_images);
        let is_wanted = self.until.is_none_or(|until| event.time < until);
        let is_behind = |(_, changes): &(usize, &mut Changes<'_>)| {
            is_wanted && event.time >= changes.copy.next && event.concerns(&changes.table.source)
        };
        for (place, changes) in self.tables.iter_mut().enumerate().filter(is_behind) {
            let name = &changes.table.source.name;
            let given = event.document("fullDocument");
            let lacks_image = event.operation() == "update" && !(has_images && given.is_some());
            // Without a post-image, a history would get a later version, so the table is copied again.
            if lacks_image && changes.table.mode.keeps_history() {
                let reason = "the server has not kept a document as an update left it".to_owned();
                outdated.push(Outdated { table: TableId(place), reason, position: None });
                continue;
            }
            let found;
            let document = match event.document("documentKey").filter(|_| lacks_image) {
                Some(key) if changes.table.lists_changes() => {
                    let versions = match &mut changes.versions {
                        Some(versions) => versions,
                        none => none.insert(Versions::new(self.server, changes.table, event.time)?),
                    };
                    found = versions.after(event, key, self.output.stop())?;
                    found.as_deref()
                }
                Some(key) if has_images => {
                    found = present_document(self.server, changes.table, key)?;
                    found.as_deref()
                }
                _ => given,
            };
            let (document, change) = match (event.operation(), document, event.document("documentKey")) {
                ("insert" | "replace" | "update", Some(document), _) => (document, Change::Upsert),
                // The document is gone by now, and its delete will follow.
                ("update", None, _) => continue,
                ("delete", _, Some(key)) => (key, Change::Delete),
                (operation @ ("drop" | "rename"), ..) => {
                    if changes.table.mode.keeps_history() {
                        self.output.warn(TableId(place), MISSED_VERSIONS.to_owned());
                    }
                    let position = changes.position(Copy { next: event.time.following(), uuid: None });
                    outdated.push(Outdated {
                        table: TableId(place),
                        reason: format!("the log has a {operation} of its collection"),
                        position: (operation == "drop").then_some(position),
                    });
                    continue;
                }
                (operation, ..) => {
                    let message = format!("the log has an event `{operation}` for {name} that cannot be read");
                    return Err(Error::data(message).of_source_table(name));
                }
            };
            let usual_ids = changes.documents.usual_ids;
            let logged = self.sequence.next(event.committed_at(), event.operation() == "insert");
            let pushed = changes.documents.push(document, change, Some(logged));
            pushed.map_err(|error| error.of_source_table(name))?;
            if changes.documents.usual_ids != usual_ids {
                self.output.move_table(TableId(place), changes.position(changes.copy.clone()));
            }
            if changes.documents.is_full() {
                self.output.block(TableId(place), changes.documents.take())?;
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
                let reason = "its collection is not the one that was copied".to_owned();
                outdated.push(Outdated { table: TableId(place), reason, position });
            }
        }
        Ok(outdated)
    }

    fn flush(&mut self) -> Result<()> {
        let mut filled = self.tables.iter_mut().enumerate().filter(|(_, changes)| changes.documents.bytes() > 0);
        filled.try_for_each(|(place, changes)| self.output.block(TableId(place), changes.documents.take()))
    }
}
