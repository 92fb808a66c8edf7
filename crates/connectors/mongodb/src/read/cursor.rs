//! Which documents an incremental run reads: those of a [`Window`] that are not in its [ledger](alluvion_source_kit::Ledger).

use alluvion_core::{Class, Output, Result, Table};
use alluvion_source_kit::{
    Activity, COMMIT_WAIT_SECONDS, CursorKind, CursorValues, LedgerBookmark, NewRows, Part, RowDigests, RowKey, Visit,
    Window, WindowRows, digest,
};
use mongodb::bson::oid::ObjectId;
use mongodb::bson::{Bson, DateTime, Document, RawBsonRef, RawDocument, Timestamp, doc};
use serde::{Deserialize, Serialize};

use super::bounds::{Bounds, ISO_TIME, as_date, instant_of, kind_of, least_text, lowered};
use crate::catalog::Collection;
use crate::client::Server;
use crate::types::Shape;
use crate::types::extended::{pack, unpack};
use crate::types::ids::ID;

/// With fewer documents than this, they are read instead of checksummed: the server's hash ignores the fraction of a
/// number in a nested field.
const CHECKSUM_FROM: i64 = 1000;

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bookmark {
    #[serde(flatten)]
    rows: LedgerBookmark,
    /// Format 1 compared times in strings as text.
    #[serde(default)]
    is_by_instant: bool,
}

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub server: &'a Server,
    pub table: &'a Table,
    pub collection: &'a Collection,
    pub shape: Shape,
}

pub struct Plan<'a> {
    /// Its ledger is added once the documents have been read.
    pub bookmark: Bookmark,
    cursor: Cursor<'a>,
    /// The earlier window; none if all documents are read.
    then: Option<Bounds>,
    now: Bounds,
    /// The earlier window compares strings in another way.
    has_grown: bool,
    new_rows: NewRows<'a>,
}

/// Loads those of a filter's documents that a test lets through.
pub type Load<'l> = &'l mut dyn FnMut(Document, &mut dyn FnMut(&RawDocument) -> bool) -> Result<()>;

impl<'a> Cursor<'a> {
    pub fn plan(self, earlier: Option<Bookmark>, output: &mut dyn Output) -> Result<Plan<'a>> {
        let (table, paths, appends) = (self.table, self.paths(), !self.table.replay_is_safe());
        let resume_from = table.resume_from.as_deref().filter(|_| output.takes_over());
        let owner = self.collection.uuid.as_ref().unwrap_or(&table.source.name);
        let columns: Vec<String> = paths.iter().map(|path| format!("{owner} {path}")).collect();
        // Append continues if another collection has replaced the original one.
        let is_same = |(label, path): (&String, &&str)| appends && label.ends_with(&format!(" {path}"));
        let is_usable = |Bookmark { rows, .. }: &Bookmark| {
            let labels = &rows.window.columns;
            *labels == columns || (labels.len() == paths.len() && labels.iter().zip(&paths).all(is_same))
        };
        if earlier.as_ref().is_some_and(|earlier| !is_usable(earlier)) {
            Window::give_up(table, output)?;
        }
        let (earlier, start) = (earlier.filter(is_usable), resume_from.map(guess).and_then(pack));
        let has_start = earlier.is_some() || start.is_some();
        let first = || Bookmark {
            rows: LedgerBookmark::new(Window::first(columns.clone(), start.as_deref())),
            is_by_instant: true,
        };
        let Bookmark { rows, is_by_instant } = earlier.unwrap_or_else(first);
        let (mut window, ledger) = rows.into_parts(table);
        window.columns = columns;

        // There is no snapshot, so reading the greatest values marks the read's moment. List the open transactions just
        // before and after.
        let before = self.activity()?;
        let greatest = |(path, from): (&&str, &Option<String>)| self.last(path, from.as_deref(), None);
        let high = paths.iter().zip(&window.high).map(greatest).collect::<Result<_>>()?;
        let mut activity = Activity { complete_at: before.complete_at, ..self.activity()? };
        activity.open.extend(before.open);
        let next = window.next(activity, &mut Known { high, cursor: self })?;
        if next.high.iter().all(Option::is_none)
            && self.collection.first(self.server, doc! {"projection": {ID: 1}})?.is_some()
        {
            let cursor = paths.join(", ");
            output.warn(format!(
                "no document has a usable value for the cursor `{cursor}`, so each run reads all documents"
            ));
        }
        let has_grown = appends && !is_by_instant;
        let then = has_start.then(|| Bounds::new(&paths, &window, ledger.lookback(table), !has_grown)).transpose()?;
        let now = Bounds::new(&paths, &next, table.lookback, true)?;
        let new_rows = NewRows::new(table, ledger, self.checksum(&now)?);
        let bookmark = Bookmark { rows: LedgerBookmark::new(next), is_by_instant: true };
        Ok(Plan { bookmark, cursor: self, then, now, has_grown, new_rows })
    }

    fn paths(&self) -> Vec<&'a str> {
        self.table.cursor.iter().map(|field| self.shape.path(field)).collect()
    }

    /// A secondary is complete only up to its last write. A user without `inprog` sees no transactions.
    fn activity(&self) -> Result<Activity> {
        let hello = self.server.hello()?;
        let seconds = |time: &DateTime| time.timestamp_millis() / 1000;
        let now = hello.get_datetime("localTime").map_or_else(|_| seconds(&DateTime::now()), seconds);
        let written = hello.get_document("lastWrite").and_then(|write| write.get_datetime("lastWriteDate"));
        let stages = [
            doc! {"$currentOp": {"allUsers": true}},
            doc! {"$match": {"transaction.parameters.autocommit": false}},
            doc! {"$project": {"lsid.id": 1, "transaction.parameters.txnNumber": 1}},
        ];
        let command = doc! {"aggregate": 1, "pipeline": stages.to_vec(), "cursor": {}};
        let open = self.server.documents_if_allowed("admin", command)?;
        let open = open.iter().map(ToString::to_string).collect();
        Ok(Activity { complete_at: written.map_or(now, seconds), read_at: now + 1, open })
    }

    fn aggregate(&self, stages: &[Document]) -> Result<Option<Document>> {
        let command = doc! {"aggregate": &self.collection.name, "pipeline": stages.to_vec(), "cursor": {}};
        Ok(self.server.documents(&self.collection.database, command)?.pop())
    }

    /// A checksum of the documents behind a window's greatest values. None when reading from secondaries, which may
    /// differ.
    fn checksum(&self, bounds: &Bounds) -> Result<Option<String>> {
        if !self.server.reads_primary() {
            return Ok(None);
        }
        let is_fraction = doc! {"$in": [{"$type": "$$this.v"}, ["double", "decimal"]]};
        let value = doc! {"$cond": [is_fraction, {"$toString": "$$this.v"}, "$$this"]};
        let hash = doc! {"$toHashedIndexKey": {"$map": {"input": {"$objectToArray": "$$ROOT"}, "in": value}}};
        let totals = doc! {ID: null, "count": {"$sum": 1_i64}, "sum": {"$sum": {"$mod": [hash, u32::MAX]}}};
        let totals =
            match self.aggregate(&[doc! {"$match": bounds.filter(Part::Behind, bounds)}, doc! {"$group": totals}]) {
                // Older servers, and some that imitate MongoDB, have no such hash.
                Err(error) if error.class == Class::System => None,
                totals => totals?,
            };
        let text = |totals: Document| {
            let count = totals.get_i64("count").ok().filter(|count| *count >= CHECKSUM_FROM)?;
            Some(format!("{count} {}", totals.get_i64("sum").ok()?))
        };
        Ok(totals.and_then(text))
    }

    /// The greatest value between `from` and `until`, or else `from`. A time in the future, or an infinity, would hide
    /// all that come after it, so it is skipped.
    fn last(&self, path: &str, from: Option<&str>, until: Option<Bson>) -> Result<Option<String>> {
        let least = from.map(unpack).transpose()?;
        let (since, latest) = (least.as_ref().and_then(instant_of), until.as_ref().and_then(instant_of));
        let mut found = None;
        if since.is_none() && latest.is_none() {
            found = self.last_value(path, least, until)?;
        }
        if since.or(latest).or(found.as_ref().and_then(instant_of)).is_some() {
            found = self.last_instant(path, since, latest.unwrap_or_else(DateTime::now))?;
        }
        Ok(found.and_then(pack).or(from.map(str::to_owned)))
    }

    fn last_value(&self, path: &str, from: Option<Bson>, until: Option<Bson>) -> Result<Option<Bson>> {
        let mut is_usable = doc! {"$type": ["date", "timestamp", "objectId", "string", "number"]};
        is_usable.extend(
            [("$gte", from), ("$lte", until)].into_iter().filter_map(|(sign, bound)| Some((sign.to_owned(), bound?))),
        );
        let (now, seconds) = (DateTime::now(), u32::try_from(jiff::Timestamp::now().as_second()).unwrap_or(u32::MAX));
        let limits: [Bson; 4] = [
            now.into(),
            ObjectId::from_parts(seconds, [255; 5], [255; 3]).into(),
            Timestamp { time: seconds, increment: u32::MAX }.into(),
            f64::MAX.into(),
        ];
        let mut unusable = Vec::from(limits.map(|limit| doc! {path: {"$gt": limit}}));
        unusable.push(doc! {path: {"$type": "array"}});
        let filter = doc! {path: is_usable, "$nor": unusable};
        let found =
            self.collection.first(self.server, doc! {"filter": filter, "sort": {path: -1}, "projection": {path: 1}})?;
        Ok(found.and_then(|found| {
            path.split('.').try_fold(Bson::Document(found), |mut value, name| value.as_document_mut()?.remove(name))
        }))
    }

    fn last_instant(&self, path: &str, from: Option<DateTime>, until: DateTime) -> Result<Option<Bson>> {
        let found = self.aggregate(&[
            doc! {"$match": {path: {"$gte": from.map(least_text).unwrap_or_default(), "$regex": ISO_TIME}}},
            doc! {"$project": {"text": format!("${path}"), "time": as_date(path, Bson::Null)}},
            doc! {"$match": {"time": {"$gt": from.unwrap_or(DateTime::MIN), "$lte": until}}},
            doc! {"$sort": {"time": -1}},
            doc! {"$limit": 1},
        ])?;
        Ok(found.and_then(|mut found| found.remove("text")))
    }
}

/// A cursor whose greatest values have been read.
struct Known<'a> {
    high: Vec<Option<String>>,
    cursor: Cursor<'a>,
}

impl CursorValues for Known<'_> {
    fn greatest(&mut self, at: usize, _: Option<&str>) -> Result<Option<String>> {
        Ok(self.high.get(at).cloned().flatten())
    }

    fn final_below(&mut self, at: usize, from: Option<&str>, high: &str) -> Result<Option<String>> {
        let high = unpack(high)?;
        if kind_of(&high) != CursorKind::Time {
            return Ok(from.map(str::to_owned));
        }
        self.cursor.last(self.cursor.paths()[at], from, Some(lowered(high, COMMIT_WAIT_SECONDS * 1_000_000)))
    }
}

impl Plan<'_> {
    pub fn is_whole(&self) -> bool {
        self.then.is_none()
    }

    /// Adds a document to the ledger. A read of the whole collection calls this for every document.
    pub fn note(&mut self, document: &RawDocument) {
        self.new_rows.note(self.now.side_of(document), &|| digests(document, &self.cursor, &self.now));
    }

    /// Loads only the new documents.
    pub fn load_new(&mut self, load: Load<'_>) -> Result<()> {
        let Some(then) = &self.then else { return Ok(()) };
        let mut rows = Rows { cursor: &self.cursor, then, now: &self.now, load };
        self.new_rows.load_new(&mut rows, !then.has_floor_of(&self.now), self.has_grown)
    }

    pub fn finish(mut self, output: &mut dyn Output) -> Bookmark {
        self.bookmark.rows.ledger = Some(self.new_rows.finish(output));
        self.bookmark
    }
}

struct Rows<'r, 'l> {
    cursor: &'r Cursor<'r>,
    then: &'r Bounds,
    now: &'r Bounds,
    load: Load<'l>,
}

impl WindowRows for Rows<'_, '_> {
    fn scan(&mut self, part: Part, visit: Visit<'_>) -> Result<()> {
        let (cursor, now) = (self.cursor, self.now);
        (self.load)(self.then.filter(part, now), &mut |document| {
            visit(now.side_of(document), &|| digests(document, cursor, now))
        })
    }

    fn checksum(&mut self) -> Result<Option<String>> {
        self.cursor.checksum(self.then)
    }
}

/// An ObjectId ends in a counter.
fn digests(document: &RawDocument, cursor: &Cursor<'_>, bounds: &Bounds) -> RowDigests {
    let content = digest(document.as_bytes());
    let with_key = |key: RowKey<'_>| RowDigests::new(content, content, key);
    match document.get(ID).ok().flatten().filter(|_| cursor.collection.is_plain) {
        Some(RawBsonRef::Int32(id)) => with_key(RowKey::Serial(id.into())),
        Some(RawBsonRef::Int64(id)) => with_key(RowKey::Serial(id.into())),
        Some(RawBsonRef::ObjectId(id)) => {
            with_key(RowKey::Serial(id.bytes().into_iter().fold(0, |number, byte| number << 8 | i128::from(byte))))
        }
        Some(id) => with_key(RowKey::Other(Bson::try_from(id).ok().and_then(pack).unwrap_or_default().as_bytes())),
        None => with_key(RowKey::Other(&bounds.cursor_of(document))),
    }
}

/// A wrong guess of the type only makes the window wider.
fn guess(text: &str) -> Bson {
    let time = text.parse::<jiff::Timestamp>().ok().map(|time| DateTime::from_millis(time.as_millisecond()).into());
    let id = || ObjectId::parse_str(text).ok().map(Bson::from);
    time.or_else(id).or_else(|| text.parse::<i64>().ok().map(Bson::from)).unwrap_or_else(|| text.into())
}
