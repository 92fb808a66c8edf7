//! The events of one change stream.

use std::time::Duration;

use alluvion_core::{Error, Result, SourceTable, Table};
use mongodb::action::Watch;
use mongodb::bson::{self, Document, RawDocument, RawDocumentBuf, doc};
use mongodb::options::FullDocumentType;
use mongodb::sync::ChangeStream;

use crate::catalog::database_of;
use crate::client::{Server, classify};
use crate::position::Time;

/// An idle server answers this often, which is when a stop or a commit gets its turn.
pub const HEARTBEAT: Duration = Duration::from_millis(50);

pub struct Events(ChangeStream<RawDocumentBuf>);

pub struct Event {
    raw: RawDocumentBuf,
    pub time: Time,
}

/// Whether the stream gives a document as its update has left it, where the server keeps that. It then looks up none.
pub fn has_images(tables: &[&Table]) -> bool {
    tables.iter().any(|table| table.mode.keeps_history())
}

impl Events {
    pub fn open(server: &Server, tables: &[&Table], from: Time) -> Result<Self> {
        let names = |table: &&Table| {
            ["ns", "to"].map(|part| doc! {format!("{part}.db"): database_of(&table.source), format!("{part}.coll"): table.source.bare_name()})
        };
        let wanted: Vec<Document> =
            tables.iter().flat_map(names).chain([doc! {"operationType": "invalidate"}]).collect();
        // With both the changed fields and the document, an event could pass the 16 MB that it may have.
        let stages = [doc! {"$match": {"$or": wanted}}, doc! {"$project": {"updateDescription": 0}}];
        let first = tables.first().map(|table| database_of(&table.source));
        let only = first.filter(|first| tables.iter().all(|table| database_of(&table.source) == *first));
        let database = only.map(|name| server.client.database(name));
        let watch = database.as_ref().map_or_else(|| server.client.watch(), |database| database.watch());
        let documents =
            if has_images(tables) { FullDocumentType::WhenAvailable } else { FullDocumentType::UpdateLookup };
        Self::start(watch.pipeline(stages).full_document(documents), from)
    }

    fn start(watch: Watch<'_>, from: Time) -> Result<Self> {
        let watch = watch.start_at_operation_time(from.to_bson()).max_await_time(HEARTBEAT);
        Ok(Self(watch.run().map_err(classify)?.with_type()))
    }

    pub fn has_one_at(server: &Server, database: &str, time: Time) -> Result<bool> {
        let database = server.client.database(database);
        let watch = database.watch().pipeline([doc! {"$project": {"clusterTime": 1}}]).batch_size(1);
        let (mut events, end) = (Self::start(watch, time)?, super::now(server)?);
        loop {
            match events.next()? {
                Some(event) => return Ok(event.time == time),
                None if end < time || events.passed().is_none_or(|passed| passed > time || passed >= end) => {
                    return Ok(false);
                }
                None => {}
            }
        }
    }

    /// None if the server has nothing for now.
    pub fn next(&mut self) -> Result<Option<Event>> {
        let Some(raw) = self.0.next_if_any().map_err(classify)? else { return Ok(None) };
        let no_time = |_| Error::data("an event of the change stream has no time");
        let time = Time::of(raw.get_timestamp("clusterTime").map_err(no_time)?);
        Ok(Some(Event { raw, time }))
    }

    /// While the server has nothing: the time before which it has given all.
    pub fn passed(&self) -> Option<Time> {
        Time::of_token(bson::serialize_to_document(&self.0.resume_token()?).ok()?.get_str("_data").ok()?)
    }
}

impl Event {
    pub fn operation(&self) -> &str {
        self.raw.get_str("operationType").unwrap_or_default()
    }

    pub fn document(&self, name: &str) -> Option<&RawDocument> {
        self.raw.get_document(name).ok()
    }

    /// It is the event's collection, or takes the place of that by a rename.
    pub fn concerns(&self, table: &SourceTable) -> bool {
        let is_it = |name: &RawDocument| {
            name.get_str("coll").is_ok_and(|own| own == table.bare_name())
                && name.get_str("db").is_ok_and(|own| own == database_of(table))
        };
        ["ns", "to"].into_iter().filter_map(|part| self.document(part)).any(is_it)
    }

    /// In microseconds since 1970.
    pub fn committed_at(&self) -> i64 {
        let wall_time = self.raw.get_datetime("wallTime").map(|time| time.timestamp_millis());
        wall_time.unwrap_or(i64::from(self.time.0) * 1000).saturating_mul(1000)
    }
}
