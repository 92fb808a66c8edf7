//! Turns messages into what the engine takes, and decides when to commit.

pub mod batch;
pub mod buffer;
pub mod lines;
pub mod message;
pub mod receiver;
pub mod validate;
mod versions;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::time::{Duration, Instant};

use alluvion_core::{
    Block, Completeness, Context, Error, Extract, Increments, Records, Rejected, Result, SourceTable, Table, Waiting,
};
use serde_json::Value;

use self::batch::Batch;
use self::buffer::Buffer;
use self::lines::{Lines, Next};
use self::message::{Clock, Message, Parser};
use self::receiver::{Receiver, Start};
use self::validate::Validator;
use crate::{DELETED_AT, SingerOptions, types};

/// Beyond this, records go to the engine although no state covers them.
const MOST_HELD: usize = 16 * Block::TARGET_BYTES;
/// A source that says nothing for this long gets its last state committed.
const QUIET: Duration = Duration::from_secs(1);

/// Gives a stream's table and options; none if the stream is not wanted.
pub type Resolve = dyn Fn(SourceTable) -> Result<Option<(Table, SingerOptions)>> + Send + Sync;

/// What is true of any stream.
pub fn stream_table(name: &str, origin: String) -> SourceTable {
    SourceTable {
        name: name.to_owned(),
        origin,
        has_log: true,
        increments: Increments::ByOwnState,
        completeness: Completeness::TrustedUnlessEmpty,
        delete_marker: Some(DELETED_AT),
        ..SourceTable::default()
    }
}

/// What differs between a tap that we run and one that runs us.
pub trait Role {
    /// `key` is that of the stream's SCHEMA message.
    fn resolve(&self, stream: &str, key: &[String]) -> Result<Option<(Table, SingerOptions)>>;

    /// The schema of a stream that sends records without one.
    fn schema_unsent(&self, stream: &str) -> Result<Value>;

    /// Whether a runner keeps the state, so that rows may be committed ahead of it.
    fn is_target(&self) -> bool;

    /// How many records make a commit, beside the engine's own limits.
    fn batch_rows(&self) -> Option<u64> {
        None
    }

    fn has_bookmark(&self, _table: &Table) -> bool {
        false
    }

    fn start(&self, _table: &Table) -> Start {
        Start::Resumed
    }

    /// Whether the source, started from this state, would not send the table's records so far again.
    fn resumes(&self, _state: &str, _table: &Table) -> bool {
        true
    }

    /// Fails if the state must not be stored.
    fn check_state(&self, _state: &str, _table: &Table) -> Result<()> {
        Ok(())
    }

    fn committed(&self, state: &str) -> Result<()>;

    /// What the place of a line starts with.
    fn name(&self) -> &str;

    fn folder(&self) -> &Path;
}

struct Stream {
    table: Table,
    options: SingerOptions,
    schema: Value,
    validator: Option<Validator>,
    buffer: Buffer,
    version: Option<i64>,
    has_records: bool,
}

pub struct Pump<'p> {
    role: &'p dyn Role,
    pub output: &'p mut dyn Receiver,
    /// In the order in which the engine numbers them.
    streams: Vec<Stream>,
    /// None for a stream that is not wanted.
    places: HashMap<String, Option<usize>>,
    unknown_types: BTreeSet<String>,
    clock: Clock,
    line: u64,
    /// The last state that has come, until it is committed.
    state: Option<String>,
    /// The engine has records that the last state does not cover.
    is_ahead: bool,
    /// A run from the last state would append some of the records so far again, so they wait for the end.
    would_repeat: bool,
    uncovered_bytes: usize,
    uncommitted_rows: u64,
}

impl<'p> Pump<'p> {
    pub fn new(role: &'p dyn Role, output: &'p mut dyn Receiver) -> Self {
        let (streams, places, unknown_types, clock) = Default::default();
        Self {
            role,
            output,
            streams,
            places,
            unknown_types,
            clock,
            line: 0,
            state: None,
            is_ahead: false,
            would_repeat: false,
            uncovered_bytes: 0,
            uncommitted_rows: 0,
        }
    }

    /// Reads all messages, and commits if `end` then agrees that the source has ended well.
    pub fn run(mut self, lines: &Lines, end: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if let Err(error) = self.read(lines).and_then(|()| end(&mut self)) {
            // A runner takes no state from a target that fails.
            let keeps_covered = !self.role.is_target() && !self.output.stop().is_requested();
            // A bad record before the last state is the earlier fault.
            return if keeps_covered { self.commit_if_covered() } else { Ok(()) }.and(Err(error));
        }
        if !self.unknown_types.is_empty() && !self.streams.is_empty() {
            let types = Vec::from_iter(std::mem::take(&mut self.unknown_types)).join(", ");
            self.output.warn(None, format!("skipped messages of unknown type: {types}"));
        }
        self.cover()?;
        self.commit(true)
    }

    /// The source tables that have begun, in the engine's order.
    pub fn begun(&self) -> Vec<String> {
        self.streams.iter().map(|stream| stream.table.source.name.clone()).collect()
    }

    fn read(&mut self, lines: &Lines) -> Result<()> {
        let (mut parser, mut last_input, mut waiting) = (Parser::default(), Instant::now(), Waiting::start());
        loop {
            waiting.tell(|| self.place(self.line + 1));
            self.output.stop().check()?;
            match lines.next().within(|| self.place(self.line + 1))? {
                Next::End => return Ok(()),
                Next::Quiet if last_input.elapsed() < QUIET => continue,
                Next::Quiet => self.commit_now()?,
                Next::Chunk(chunk) => {
                    for line in lines::split(&chunk) {
                        self.line += 1;
                        if !line.is_empty() {
                            self.take(parser.parse(line).within(|| self.place(self.line))?)?;
                        }
                    }
                    waiting = Waiting::start();
                }
            }
            last_input = Instant::now();
        }
    }

    fn place(&self, line: u64) -> String {
        format!("{} line {line}", self.role.name())
    }

    fn take(&mut self, message: Message<'_>) -> Result<()> {
        match message {
            Message::Record { stream, record, version, time_extracted } => {
                let Some(at) = self.stream_of_records(stream)? else { return Ok(()) };
                let read_at = self.clock.read(time_extracted);
                self.record(at, record, version, read_at)
            }
            Message::Schema { stream, schema, key } => self.schema(stream, schema, &key).map(drop),
            Message::State(state) => {
                (self.state, self.is_ahead) = (Some(state.to_owned()), false);
                let mut appended = self.streams.iter().filter(|own| own.has_records && own.table.mode.appends());
                self.would_repeat = appended.any(|stream| !self.role.resumes(state, &stream.table));
                self.cover()?;
                if self.output.is_commit_due() { self.commit(false) } else { Ok(()) }
            }
            // Taps activate streams that they have not begun, which says nothing of a table.
            Message::Activate { stream, version } => {
                let Some(&Some(at)) = self.places.get(stream) else { return Ok(()) };
                self.flush(at)?;
                let table = &self.streams[at].table;
                let may_be_partial =
                    self.role.has_bookmark(table) || !table.cursor.is_empty() || table.extract == Extract::Log;
                self.output.activate(at, version, may_be_partial)
            }
            Message::Batch { stream, batch } => {
                self.stream_of_records(stream)?.map_or(Ok(()), |at| self.batch(at, &batch))
            }
            Message::Other(kind) => {
                const MOST_LISTED: usize = 10;
                self.unknown_types
                    .extend((self.unknown_types.len() < MOST_LISTED).then(|| kind.chars().take(40).collect()));
                Ok(())
            }
        }
    }

    fn stream_of_records(&mut self, name: &str) -> Result<Option<usize>> {
        if let Some(known) = self.places.get(name) {
            return Ok(*known);
        }
        let schema = self.role.schema_unsent(name).within(|| self.place(self.line))?;
        self.schema(name, schema, &[])
    }

    fn schema(&mut self, name: &str, schema: Value, key: &[String]) -> Result<Option<usize>> {
        let place = format!("{}, stream {name}", self.place(self.line));
        if !self.places.contains_key(name) {
            let resolved = self.role.resolve(name, key).within(|| &place)?;
            let at = resolved.map(|(table, options)| self.open(table, options)).transpose()?;
            self.places.insert(name.to_owned(), at);
        }
        let Some(at) = self.places[name] else { return Ok(None) };
        let stream = &mut self.streams[at];
        if !key.is_empty() && key != stream.table.source.key && !stream.table.settings.contains_key("key") {
            let (old, new) = (stream.table.source.key.join(","), key.join(","));
            return Err(Error::data(format!("the key changes from [{old}] to [{new}]"))
                .within(place)
                .hint("name the table's `key` in the config"));
        }
        if stream.schema != schema || schema.is_null() {
            let validates = stream.options.validate_records == Some(true) && !schema.is_null();
            stream.validator = validates.then(|| Validator::new(&schema)).transpose().within(|| place)?;
            let has_postgres_types = self.output.native_types() == Some("postgres");
            let empty = stream.buffer.declare(types::declare(&schema, &stream.options, has_postgres_types));
            stream.schema = schema;
            self.output.block(at, empty)?;
        }
        Ok(Some(at))
    }

    fn open(&mut self, table: Table, options: SingerOptions) -> Result<usize> {
        if let Some(known) = self.streams.iter().position(|stream| stream.table.source.name == table.source.name) {
            return Ok(known);
        }
        let buffer = Buffer::new(format!("{} line", self.role.name()).into());
        self.output.open(table.clone(), self.role.start(&table))?;
        let (schema, validator, version, has_records) = Default::default();
        self.streams.push(Stream { table, options, schema, validator, buffer, version, has_records });
        Ok(self.streams.len() - 1)
    }

    fn record(&mut self, at: usize, record: &[u8], version: Option<i64>, read_at: i64) -> Result<()> {
        if let Some(version) = version.filter(|version| Some(*version) != self.streams[at].version) {
            self.flush(at)?;
            self.output.version(at, version)?;
            self.streams[at].version = Some(version);
        }
        let stream = &mut self.streams[at];
        let largest = stream.table.limits.max_record_size;
        let too_large = (record.len() > largest.as_usize())
            .then(|| format!("the record is larger than {largest} (`max_record_size`)"));
        if let Some(reason) = too_large.or_else(|| stream.validator.as_ref()?.fault(record)) {
            let content = (record.len() <= largest.as_usize()).then(|| String::from_utf8_lossy(record).into_owned());
            self.flush(at)?;
            self.is_ahead = true;
            return self.output.bad_record(at, Rejected { place: self.place(self.line), reason, content });
        }
        stream.buffer.push(record, self.line, read_at);
        stream.has_records = true;
        self.uncovered_bytes += record.len();
        self.uncommitted_rows += 1;
        if self.uncovered_bytes > MOST_HELD {
            self.is_ahead = true;
            self.cover()?;
            if self.role.is_target() && self.output.is_commit_due() {
                return self.commit(false);
            }
        }
        if self.role.batch_rows().is_some_and(|rows| self.uncommitted_rows >= rows) {
            self.commit_now()
        } else {
            self.forward(at)
        }
    }

    fn batch(&mut self, at: usize, batch: &Batch) -> Result<()> {
        self.flush(at)?;
        (self.is_ahead, self.streams[at].has_records) = (true, true);
        let (read_at, place) = (self.clock.read(batch.time_extracted.as_deref()), self.place(self.line));
        let (stream, output) = (&self.streams[at], &mut *self.output);
        let mut has_output_failed = false;
        let mut emit = |records: Records, count: usize, place: &str| {
            self.uncommitted_rows += count as u64;
            output
                .block(at, Block { place: place.into(), ..stream.buffer.block(records, vec![read_at; count]) })
                .inspect_err(|_| has_output_failed = true)
        };
        let read = batch.read(self.role.folder(), stream.table.limits.max_record_size.as_usize(), &mut emit);
        read.map_err(|error| if has_output_failed { error } else { error.within(place) })
    }

    fn forward(&mut self, at: usize) -> Result<()> {
        self.streams[at].buffer.take_ready().into_iter().try_for_each(|block| self.output.block(at, block))
    }

    /// Gives the engine all of a stream's records so far, since something has to follow them.
    fn flush(&mut self, at: usize) -> Result<()> {
        self.is_ahead |= self.streams[at].buffer.cover();
        self.streams[at].buffer.close_covered();
        self.forward(at)
    }

    fn cover(&mut self) -> Result<()> {
        self.uncovered_bytes = 0;
        (0..self.streams.len()).try_for_each(|at| {
            self.streams[at].buffer.cover();
            self.forward(at)
        })
    }

    /// Commits as much as may be.
    fn commit_now(&mut self) -> Result<()> {
        if !self.role.is_target() || self.uncommitted_rows == 0 {
            return self.commit_if_covered();
        }
        self.cover()?;
        self.commit(false)
    }

    fn commit_if_covered(&mut self) -> Result<()> {
        if self.state.is_some() && !self.is_ahead { self.commit(false) } else { Ok(()) }
    }

    fn commit(&mut self, is_last: bool) -> Result<()> {
        if self.would_repeat && !is_last {
            return Ok(());
        }
        for at in 0..self.streams.len() {
            self.streams[at].buffer.close_covered();
            self.forward(at)?;
        }
        self.uncommitted_rows = 0;
        if let Some(state) = &self.state {
            self.streams.iter().try_for_each(|stream| self.role.check_state(state, &stream.table))?;
        }
        let is_committed = self.output.commit(self.state.as_deref(), is_last)?;
        self.state.take_if(|_| is_committed).map_or(Ok(()), |state| self.role.committed(&state))
    }
}
