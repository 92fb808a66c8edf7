//! The events of one change stream.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use alluvion_core::{Error, Result, SourceTable, Table};
use mongodb::action::{Action, Watch};
use mongodb::bson::{self, Document, RawDocument, RawDocumentBuf, doc};
use mongodb::options::FullDocumentType;
use mongodb::sync::ChangeStream;

use crate::catalog::{Collection, database_of};
use crate::client::{Server, classify};
use crate::position::Time;

/// An idle server answers this often, which lets the reader check for a stop or a due commit.
pub const HEARTBEAT: Duration = Duration::from_millis(50);

/// The most bytes of events to receive ahead of processing them.
const MOST_READY_BYTES: usize = 4 << 20;

pub struct Events {
    stream: ChangeStream<RawDocumentBuf>,
    /// See [`has_images`].
    pub has_images: bool,
    /// After an update of one of these, further events are received at once, so that one [look ahead](super::versions)
    /// answers for them all. That delays them, so no other event starts it.
    appended: Vec<SourceTable>,
    /// The next answers of [`Self::next`].
    ready: VecDeque<Option<Event>>,
}

pub struct Event {
    raw: RawDocumentBuf,
    pub time: Time,
    /// The server looked up the event's document before this time.
    pub received_at: Instant,
}

/// Whether to request post-images, which are documents as their updates left them. The server then looks up no current
/// documents.
fn has_images(server: &Server, tables: &[&Table]) -> Result<bool> {
    for table in tables.iter().filter(|table| table.keeps_each_change()) {
        if table.mode.keeps_history()
            || Collection::of_table(server, &table.source)?.is_some_and(|collection| collection.has_post_images)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Finds the document of an event's key.
pub fn key_filter(key: &RawDocument) -> Result<Document> {
    Document::try_from(key).map_err(|error| Error::data(format!("an event's key cannot be read: {error}")))
}

impl Events {
    pub fn open(server: &Server, tables: &[&Table], from: Time) -> Result<Self> {
        let has_images = has_images(server, tables)?;
        let documents = if has_images { FullDocumentType::WhenAvailable } else { FullDocumentType::UpdateLookup };
        // With both the changed fields and the document, an event could pass the 16 MB that it may have.
        let events = Self::of_tables(server, tables, doc! {"updateDescription": 0}, Some(documents), from)?;
        let appended = tables.iter().filter(|table| table.lists_changes()).map(|table| table.source.clone()).collect();
        Ok(Self { has_images, appended, ..events })
    }

    /// The events without their documents.
    pub fn of_keys(server: &Server, table: &Table, from: Time) -> Result<Self> {
        Self::of_tables(server, &[table], doc! {"clusterTime": 1, "operationType": 1, "documentKey": 1}, None, from)
    }

    fn of_tables(
        server: &Server,
        tables: &[&Table],
        fields: Document,
        documents: Option<FullDocumentType>,
        from: Time,
    ) -> Result<Self> {
        let names = |table: &&Table| {
            ["ns", "to"].map(|part| doc! {format!("{part}.db"): database_of(&table.source), format!("{part}.coll"): table.source.bare_name()})
        };
        let wanted: Vec<Document> =
            tables.iter().flat_map(names).chain([doc! {"operationType": "invalidate"}]).collect();
        let stages = [doc! {"$match": {"$or": wanted}}, doc! {"$project": fields}];
        let first = tables.first().map(|table| database_of(&table.source));
        let only = first.filter(|first| tables.iter().all(|table| database_of(&table.source) == *first));
        let database = only.map(|name| server.client.database(name));
        let watch = database.as_ref().map_or_else(|| server.client.watch(), |database| database.watch());
        Self::start(watch.pipeline(stages).optional(documents, Watch::full_document), from)
    }

    fn start(watch: Watch<'_>, from: Time) -> Result<Self> {
        let watch = watch.start_at_operation_time(from.to_bson()).max_await_time(HEARTBEAT);
        let stream = watch.run().map_err(classify)?.with_type();
        Ok(Self { stream, has_images: false, appended: Vec::new(), ready: VecDeque::new() })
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
        if let Some(next) = self.ready.pop_front() {
            return Ok(next);
        }
        let (first, started) = (self.receive()?, Instant::now());
        let goes_on = |event: &Event| event.operation() != "invalidate";
        let looks_ahead =
            |event: &Event| event.operation() == "update" && self.appended.iter().any(|table| event.concerns(table));
        let (mut has_more, mut bytes) = (first.as_ref().is_some_and(looks_ahead), 0);
        while has_more && bytes < MOST_READY_BYTES && started.elapsed() < 4 * HEARTBEAT {
            let next = self.receive()?;
            has_more = next.as_ref().is_some_and(goes_on);
            bytes += next.as_ref().map_or(0, |event| event.raw.as_bytes().len());
            self.ready.push_back(next);
        }
        Ok(first)
    }

    fn receive(&mut self) -> Result<Option<Event>> {
        let Some(raw) = self.stream.next_if_any().map_err(classify)? else { return Ok(None) };
        let no_time = |_| Error::data("an event of the change stream has no time");
        let time = Time::of(raw.get_timestamp("clusterTime").map_err(no_time)?);
        Ok(Some(Event { raw, time, received_at: Instant::now() }))
    }

    /// When the stream is idle: the time before which it has delivered every event.
    pub fn passed(&self) -> Option<Time> {
        Time::of_token(bson::serialize_to_document(&self.stream.resume_token()?).ok()?.get_str("_data").ok()?)
    }
}

impl Event {
    pub fn operation(&self) -> &str {
        self.raw.get_str("operationType").unwrap_or_default()
    }

    pub fn document(&self, name: &str) -> Option<&RawDocument> {
        self.raw.get_document(name).ok()
    }

    /// Whether the event is about this table's collection, or renames another collection to its name.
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
