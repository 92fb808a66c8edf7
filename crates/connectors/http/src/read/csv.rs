//! A response in CSV, which is read as a file would be.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, Mutex};

use alluvion_core::{
    Block, Cells, Error, Form, Naming, Output, Position, Records, Rejected, Result, Scalar, Stop, Table, locked,
};
use alluvion_http_client::{Reply, Request};
use alluvion_tabular::grid::TableEvidence;
use alluvion_tabular::{Input, Notes, RowSink, Text, csv};
use serde::Deserialize;
use serde_json::{Number, Value, json};

use super::header::Header;
use super::walk::Walk;
use crate::catalog::Endpoint;
use crate::config::Format;
use crate::record::{Content, Record, Rows};

/// The keys under which a position stores the [`Findings`].
pub const KEYS: [&str; 2] = [EVIDENCE_KEY, HEADER];
const EVIDENCE_KEY: &str = "readings";
const HEADER: &str = "header";
/// The largest body kept in memory. A body is read twice if only a later row shows a column's format, and a larger one
/// is requested again for that.
const MOST_HELD: usize = 16 << 20;

/// What a table's responses have shown, beside their records.
#[derive(Default)]
pub struct Findings {
    evidence: TableEvidence,
    /// The last response's header.
    header: Vec<String>,
    /// The columns that a response has left as text, each with what was known of its spelling then.
    doubts: BTreeMap<String, Option<Value>>,
    /// The read can no longer start over with a different reading of the columns.
    is_final: bool,
    notes: Notes,
    /// The header of a response without rows, whose columns must still be created.
    bare_header: Option<Block>,
}

impl Findings {
    pub fn new(earlier: Option<&Position>) -> Self {
        Self {
            evidence: earlier.map(|earlier| TableEvidence::from_stored(&earlier[EVIDENCE_KEY])).unwrap_or_default(),
            header: earlier.and_then(|earlier| Vec::deserialize(&earlier[HEADER]).ok()).unwrap_or_default(),
            ..Self::default()
        }
    }

    /// Whether a response has shown more of a column that an earlier one has left as text.
    pub fn has_resolved_a_doubt(&self) -> bool {
        let known = self.evidence.stored();
        !self.is_final && self.doubts.iter().any(|(column, then)| known.get(column) != then.as_ref())
    }

    pub fn for_second_read(&self) -> Self {
        Self { evidence: self.evidence.clone(), header: self.header.clone(), is_final: true, ..Self::default() }
    }

    pub fn tell(&mut self, has_records: bool, output: &mut dyn Output) -> Result<()> {
        self.is_final = true;
        std::mem::take(&mut self.notes).tell(output);
        self.bare_header.take().filter(|_| !has_records).map_or(Ok(()), |block| output.block(block))
    }

    pub fn add_to(&self, position: &mut Option<Position>) {
        if !self.evidence.is_empty() {
            position.get_or_insert_with(|| json!({}))[EVIDENCE_KEY] = self.evidence.stored().into();
        }
        if !self.header.is_empty() {
            position.get_or_insert_with(|| json!({}))[HEADER] = json!(self.header);
        }
    }
}

/// Passes the page's rows to `take`. False if the body is empty.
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
        endpoint,
        stop: walk.stop,
        findings: walk.findings,
        evidence: locked(walk.findings).evidence.clone(),
        shown: &shown,
        is_declared: declared.is_csv(),
        take,
        records: 0,
        is_unfinished: false,
        has_header: false,
        doubts: Vec::new(),
    };
    let mut body = Body(held.as_slice().chain(reply));
    csv::read(Text::new(&mut body, &shown, encoding), Some(reopen), is_tsv, &endpoint.options.grid, &mut sink)?;
    if sink.is_unfinished {
        return Err(Error::data(format!("{shown} ends in the middle of a record")).hint(CUT_OFF));
    }
    let (mut findings, known) = (locked(walk.findings), sink.evidence.stored());
    for column in sink.doubts {
        findings.doubts.entry(column).or_insert_with_key(|column| known.get(column).cloned());
    }
    findings.evidence.absorb(sink.evidence);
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
    endpoint: &'s Endpoint,
    stop: &'s Stop,
    findings: &'s Mutex<Findings>,
    evidence: TableEvidence,
    shown: &'s str,
    /// The response's own type says that it is CSV.
    is_declared: bool,
    take: &'s mut dyn FnMut(Record) -> Result<()>,
    records: u64,
    is_unfinished: bool,
    has_header: bool,
    /// The columns that stay text.
    doubts: Vec<String>,
}

impl<'s> RowSink<'s> for Sink<'s> {
    fn table(&self) -> &'s Table {
        &self.endpoint.table
    }

    fn stop(&self) -> &Stop {
        self.stop
    }

    fn evidence(&mut self) -> &mut TableEvidence {
        &mut self.evidence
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
        if !std::mem::replace(&mut self.has_header, true) {
            let header = Header { names: cells.header(), has_rows: self.records > 0, is_declared: self.is_declared };
            let earlier = &mut locked(self.findings).header;
            header.check(self.endpoint, earlier)?;
            *earlier = header.names.to_vec();
        }
        if cells.numbers().is_empty() {
            locked(self.findings).bare_header = Some(Block::new(place, Records::Cells(cells)));
            return Ok(());
        }
        let (names, rows) = (member_names(cells.header()), Arc::new(Rows { place, cells }));
        (0..rows.cells.numbers().len()).try_for_each(|at| {
            let written = as_json(&rows.cells, at, &names, as_written);
            let content = Content::Row { rows: Arc::clone(&rows), at, added: Vec::new(), written };
            (self.take)(Record { json: as_json(&rows.cells, at, &names, as_read), content })
        })
    }

    fn reject(&mut self, record: Rejected, hint: &str) -> Result<()> {
        // A cut-off response fails whatever `on_error` says, or its missing records would count as read.
        if self.is_unfinished {
            return Err(Error::data(record.reason).hint(format!("{hint}; {CUT_OFF}")).within(record.place));
        }
        let json = json!([record.place, record.content]).to_string();
        (self.take)(Record { json, content: Content::Bad(Arc::new((record, hint.to_owned()))) })
    }

    fn note(&mut self, topic: &str, number: Option<u64>, message: String) {
        let place = number.map_or_else(|| self.shown.to_owned(), |number| self.place(number));
        locked(self.findings).notes.add(topic, &self.endpoint.table.source.name, &place, message);
    }

    fn stays_text(&mut self, column: &str) {
        self.doubts.push(column.to_owned());
    }

    fn left_out(&mut self, what: &str, number: u64, rows: u64) {
        locked(self.findings).notes.left_out(what, &self.endpoint.table.source.name, || self.place(number), rows);
    }
}

/// The header's names as JSON strings, with their column indexes. Includes snake-case forms, since the config may name
/// "Order ID" as `order_id`.
fn member_names(header: &[String]) -> Vec<(String, usize)> {
    let plain = header.iter().map(|name| Naming::Snake.apply(name)).zip(0..).filter(|(name, _)| !header.contains(name));
    plain.chain(header.iter().cloned().zip(0..)).map(|(name, column)| (Value::from(name).to_string(), column)).collect()
}

fn as_read(cell: Scalar<'_>) -> String {
    let is_number = cell.form == Form::Bare && cell.text.parse::<Number>().is_ok();
    if is_number { cell.text.to_owned() } else { Value::from(cell.text).to_string() }
}

fn as_written(cell: Scalar<'_>) -> String {
    Value::from(cell.as_written()).to_string()
}

fn as_json(cells: &Cells, row: usize, names: &[(String, usize)], spell: fn(Scalar<'_>) -> String) -> String {
    let member = |(name, column): &(String, usize)| {
        format!("{name}:{}", cells.get(row, *column).map(spell).as_deref().unwrap_or("null"))
    };
    format!("{{{}}}", names.iter().map(member).collect::<Vec<_>>().join(","))
}
