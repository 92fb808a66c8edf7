//! A response in CSV, which is read as a file would be.

use std::io::Read;
use std::sync::{Arc, Mutex};

use alluvion_core::{
    Block, Cells, Error, Form, Naming, Output, Position, Records, Rejected, Result, Stop, Table, locked,
};
use alluvion_http_client::{Reply, Request};
use alluvion_tabular::grid::Readings;
use alluvion_tabular::{Input, Notes, RowSink, Text, csv};
use serde_json::{Number, Value, json};

use super::record::{Content, Record, Rows};
use super::walk::Walk;
use crate::config::Format;

/// Where a position has the [`Readings`].
pub const KEY: &str = "readings";
/// If only a later row can show how a column is written, a body is read twice. A larger one is asked for again to do that.
const MOST_HELD: usize = 16 << 20;

/// What a table's responses have shown, beside their records.
#[derive(Default)]
pub struct Findings {
    readings: Readings,
    notes: Notes,
    /// That of a response without rows, whose columns are still to be made.
    bare_header: Option<Block>,
}

impl Findings {
    pub fn new(earlier: Option<&Position>) -> Self {
        Self {
            readings: earlier.map(|earlier| Readings::from_stored(&earlier[KEY])).unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn tell(&mut self, has_records: bool, output: &mut dyn Output) -> Result<()> {
        std::mem::take(&mut self.notes).tell(output);
        self.bare_header.take().filter(|_| !has_records).map_or(Ok(()), |block| output.block(block))
    }

    pub fn add_to(&self, position: &mut Option<Position>) {
        if !self.readings.is_empty() {
            position.get_or_insert_with(|| json!({}))[KEY] = self.readings.stored().into();
        }
    }
}

/// Gives the rows of the page with this number. False if its body is empty.
pub fn read(
    walk: &Walk<'_>,
    request: &Request,
    number: u64,
    reply: &mut Reply,
    take: &mut dyn FnMut(Record) -> Result<()>,
) -> Result<bool> {
    let endpoint = walk.endpoint;
    endpoint.check_paging_of_csv()?;
    if !reply.expect_csv()? {
        return Ok(false);
    }
    let mut held = Vec::new();
    reply.by_ref().take(MOST_HELD as u64).read_to_end(&mut held)?;
    let (shown, encoding) = (format!("{} page {number}", endpoint.table.source.name), reply.encoding());
    let (declared, is_tsv) = (Format::of_reply(reply), endpoint.format_of(reply) == Format::Tsv);
    let reopen: csv::Reopen<'_> = &|visit| match held.len() < MOST_HELD {
        true => visit(Text::new(&mut Body(held.as_slice()), &shown, encoding)),
        false => walk.client.fetch(request, walk.stop, |again| match again.is_success() && again.expect_csv()? {
            true => visit(Text::new(&mut Body(again), &shown, encoding)),
            false => Err(again.refusal()),
        }),
    };
    let mut sink = Sink {
        table: &endpoint.table,
        stop: walk.stop,
        findings: walk.findings,
        readings: locked(walk.findings).readings.clone(),
        shown: &shown,
        is_declared: declared.is_csv(),
        take,
        records: 0,
        is_unfinished: false,
    };
    let mut body = Body(held.as_slice().chain(reply));
    csv::read(Text::new(&mut body, &shown, encoding), Some(reopen), is_tsv, &endpoint.options.grid, &mut sink)?;
    if sink.is_unfinished {
        return Err(Error::data(format!("{shown} ends in the middle of a record")).hint(CUT_OFF));
    }
    locked(walk.findings).readings.absorb(sink.readings);
    Ok(true)
}

const CUT_OFF: &str = "the response may be cut off, so none of it is loaded; run it again";

struct Body<R>(R);

impl<R: Read> Input for Body<R> {
    fn append_to(&mut self, buffer: &mut Vec<u8>, count: usize) -> Result<usize> {
        Ok(self.0.by_ref().take(count as u64).read_to_end(buffer)?)
    }
}

struct Sink<'s> {
    table: &'s Table,
    stop: &'s Stop,
    findings: &'s Mutex<Findings>,
    readings: Readings,
    shown: &'s str,
    /// The response's own type says that it is CSV.
    is_declared: bool,
    take: &'s mut dyn FnMut(Record) -> Result<()>,
    records: u64,
    is_unfinished: bool,
}

impl<'s> RowSink<'s> for Sink<'s> {
    fn table(&self) -> &'s Table {
        self.table
    }

    fn stop(&self) -> &Stop {
        self.stop
    }

    fn readings(&mut self) -> &mut Readings {
        &mut self.readings
    }

    fn shown(&self) -> &str {
        self.shown
    }

    fn place(&self, number: u64) -> String {
        format!("{} line {number}", self.shown)
    }

    fn count_record(&mut self) -> (u64, bool) {
        self.records += 1;
        (self.records, true)
    }

    fn unfinished(&mut self, _: u64) {
        self.is_unfinished = true;
    }

    fn block(&mut self, records: Records, _: u64) -> Result<()> {
        let Records::Cells(cells) = records else { return Err(Error::bug("CSV has given no cells")) };
        let place = format!("{} line", self.shown).into();
        if cells.numbers().is_empty() {
            // Such as "Rate limit exceeded".
            if self.records == 0 && cells.header().len() == 1 && !self.is_declared {
                let hint =
                    "the server may tell of a failure; if it is a header, the response's type has to be text/csv";
                return Err(Error::data("the response is one line of text, and no table").hint(hint));
            }
            locked(self.findings).bare_header = Some(Block::new(place, Records::Cells(cells)));
            return Ok(());
        }
        let (names, rows) = (member_names(cells.header()), Arc::new(Rows { place, cells }));
        (0..rows.cells.numbers().len()).try_for_each(|at| {
            let content = Content::Row { rows: Arc::clone(&rows), at, added: Vec::new() };
            (self.take)(Record { json: as_json(&rows.cells, at, &names), content })
        })
    }

    fn reject(&mut self, record: Rejected, hint: &str) -> Result<()> {
        // Whatever `on_error` says, the records after it must not count as read.
        if self.is_unfinished {
            return Err(Error::data(record.reason).hint(format!("{hint}; {CUT_OFF}")).within(record.place));
        }
        let json = json!([record.place, record.content]).to_string();
        (self.take)(Record { json, content: Content::Bad(Arc::new((record, hint.to_owned()))) })
    }

    fn note(&mut self, topic: &str, number: Option<u64>, message: String) {
        let place = number.map_or_else(|| self.shown.to_owned(), |number| self.place(number));
        locked(self.findings).notes.add(topic, &self.table.source.name, &place, message);
    }

    fn left_out(&mut self, what: &str, number: u64, rows: u64) {
        locked(self.findings).notes.left_out(what, &self.table.source.name, || self.place(number), rows);
    }
}

/// Each in quotes, with its column. The config may name "Order ID" as `order_id`.
fn member_names(header: &[String]) -> Vec<(String, usize)> {
    let plain = header.iter().map(|name| Naming::Snake.apply(name)).zip(0..).filter(|(name, _)| !header.contains(name));
    plain.chain(header.iter().cloned().zip(0..)).map(|(name, column)| (Value::from(name).to_string(), column)).collect()
}

fn as_json(cells: &Cells, row: usize, names: &[(String, usize)]) -> String {
    let member = |(name, column): &(String, usize)| match cells.get(row, *column) {
        Some(cell) if cell.form == Form::Bare && cell.text.parse::<Number>().is_ok() => format!("{name}:{}", cell.text),
        cell => format!("{name}:{}", Value::from(cell.map(|cell| cell.text))),
    };
    format!("{{{}}}", names.iter().map(member).collect::<Vec<_>>().join(","))
}
