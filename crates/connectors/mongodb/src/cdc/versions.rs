//! A document as an update left it, where the server has kept no post-image. The present document will do if nothing has changed
//! it since, which a second stream finds out by reading ahead. Otherwise the server may still have a snapshot of that time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use alluvion_core::{Code, Error, Result, Stop, Table};
use alluvion_source_kit::digest;
use mongodb::bson::{RawDocument, RawDocumentBuf, doc};

use super::events::{Event, Events, key_filter};
use super::{enable_images, now};
use crate::catalog::database_of;
use crate::client::{Server, classify, lacks_snapshot};
use crate::position::Time;

/// The server keeps a snapshot for only some time.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// The changes of one collection that lie ahead of the stream.
pub struct Versions<'s> {
    server: &'s Server,
    table: &'s Table,
    events: Events,
    /// All changes up to this time are known. It was the log's end at that instant.
    end: Option<(Time, Instant)>,
    /// By the digest of a document's key.
    last_changes: HashMap<u64, Time>,
    /// How many entries `last_changes` had after it was last pruned.
    kept: usize,
    /// When the collection was last dropped or renamed.
    replaced: Option<Time>,
}

impl<'s> Versions<'s> {
    pub fn new(server: &'s Server, table: &'s Table, from: Time) -> Result<Self> {
        let events = Events::of_keys(server, table, from)?;
        Ok(Self { server, table, events, end: None, last_changes: HashMap::new(), kept: 0, replaced: None })
    }

    /// The document as the update's transaction left it. None if that has deleted it.
    pub fn after(&mut self, update: &Event, key: &RawDocument, stop: &Stop) -> Result<Option<RawDocumentBuf>> {
        let end = match self.end {
            Some((end, at)) if at > update.received_at && at.elapsed() < LOOK_AGAIN_AFTER => end,
            _ => self.read_ahead(update.time, stop)?,
        };
        let last_change = self.last_changes.get(&digest(key.as_bytes())).copied().max(self.replaced);
        if last_change > Some(update.time) {
            return self.document_at(key, update.time);
        }
        match update.document("fullDocument") {
            Some(document) => Ok(Some(document.to_owned())),
            None => self.document_at(key, end),
        }
    }

    fn read_ahead(&mut self, from: Time, stop: &Stop) -> Result<Time> {
        // After a long time without updates, the oplog may no longer have the place where the last look ended.
        if self.end.is_some_and(|(known, at)| known < from && at.elapsed() >= LOOK_AGAIN_AFTER) {
            *self = Self::new(self.server, self.table, from)?;
        }
        if self.last_changes.len() > 2 * self.kept {
            self.last_changes.retain(|_, time| *time > from);
            self.kept = self.last_changes.len();
        }
        let (asked_at, end) = (Instant::now(), now(self.server)?.max(from));
        let mut is_known = self.end.is_some_and(|(known, _)| known >= end);
        while !is_known {
            stop.check()?;
            let Some(event) = self.events.next()? else {
                is_known = self.events.passed().is_some_and(|passed| passed >= end);
                continue;
            };
            match event.document("documentKey") {
                Some(key) => drop(self.last_changes.insert(digest(key.as_bytes()), event.time)),
                None => self.replaced = Some(event.time),
            }
            if event.operation() == "invalidate" {
                self.events = Events::of_keys(self.server, self.table, event.time.following())?;
            }
            is_known = event.time > end;
        }
        self.end = Some((end, asked_at));
        Ok(end)
    }

    fn document_at(&self, key: &RawDocument, time: Time) -> Result<Option<RawDocumentBuf>> {
        let source = &self.table.source;
        let find = doc! {
            "find": source.bare_name(),
            "filter": key_filter(key)?,
            "limit": 1,
            "readConcern": {"level": "snapshot", "atClusterTime": time.to_bson()},
        };
        let found = self.server.cursor(database_of(source), find);
        let found = found.and_then(|mut cursor| Ok(cursor.advance()?.then(|| cursor.current().to_owned())));
        found.map_err(|error| match lacks_snapshot(&error) {
            true => {
                Error::data("the server has not kept a document as an update left it, and it has changed again since")
                    .with_code(Code::IncompleteVersion)
                    .hint(enable_images(self.table))
                    .of_source_table(&source.name)
            }
            false => classify(error),
        })
    }
}
