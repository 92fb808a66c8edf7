//! Reads rows by binary COPY, in ranges that several connections share out over one snapshot.

use std::sync::atomic::{AtomicUsize, Ordering};

use alluvion_core::{Block, Change, Error, Output, Position, Records, Result};
use alluvion_postgres_client::{Client, Config, Statement, quote_name, quote_text};
use serde::Deserialize;

use crate::catalog;
use crate::catalog::Relation;
use crate::source::PostgresSource;
use crate::types::binary::COPY_HEADER;
use crate::types::rows::{Column, Rows};

/// The default limit on connections.
const MOST_CONNECTIONS: usize = 4;
/// A smaller table is not worth another connection.
const PARALLEL_FROM_BYTES: u64 = 16 << 20;
/// Before this server version, reading a range of pages scans the whole table.
const HAS_PAGE_RANGES: u32 = 140_000;

pub struct Scan<'a> {
    /// Already in the transaction whose snapshot is read.
    pub client: &'a mut Client,
    pub source: &'a PostgresSource,
    /// The server of `client`.
    pub config: &'a Config,
    pub relation: Option<&'a Relation>,
    /// None if the size has not been queried yet.
    pub size: Option<Size>,
    /// The relation or subquery, as written after FROM.
    pub from: &'a str,
    /// Names the source in messages about a row.
    pub place: &'a str,
    pub columns: &'a [Column],
    pub change: Option<Change>,
    /// This is the transaction's last read, so a single COPY may be pipelined with the COMMIT.
    pub commits: bool,
    pub output: &'a mut dyn Output,
}

/// Estimates from Postgres's statistics.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct Size {
    bytes: u64,
    rows: u64,
    /// How many pages the largest partition has.
    pages: u64,
}

/// Counts the extra connections of all scans of a source. All scans share one limit.
#[derive(Default)]
pub struct Helpers(AtomicUsize);

/// One connection that counts among the [`Helpers`] until this is dropped.
struct Seat<'h>(&'h Helpers);

struct Pass<'s, 'a> {
    scan: &'s mut Scan<'a>,
    helpers: Vec<(Client, Seat<'a>)>,
    size: Size,
    rows_read: u64,
}

/// The statements that open a transaction whose snapshot no rewrite of the table can empty.
pub fn begin(relation: Option<&Relation>, lock_mode: &str) -> Vec<String> {
    let lock = relation
        .filter(|relation| relation.can_lock)
        .map(|relation| format!("LOCK {} IN ACCESS SHARE MODE {lock_mode}", relation.own_rows()));
    // Rows that a policy hides would be swept as deleted. With this setting, a policy is an error instead.
    let security = relation.is_some_and(Relation::is_table).then(|| "SET LOCAL row_security = off".to_owned());
    ["BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY".to_owned()].into_iter().chain(security).chain(lock).collect()
}

impl Size {
    /// The query for the size of the relation `$1`.
    pub fn query() -> String {
        catalog::as_records(&format!(
            "SELECT coalesce(sum(pg_table_size(oid)), 0)::bigint AS bytes, coalesce(sum(greatest(reltuples, 0)), 0)::bigint AS rows, \
             coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int AS pages \
             FROM pg_class WHERE relkind <> 'p' AND oid IN {}",
            catalog::family("$1")
        ))
    }

    fn read(client: &mut Client, relation: &Relation) -> Result<Self> {
        catalog::read_record(client.query(&Self::query(), &[Some(&relation.oid.to_string())])?)
    }
}

impl Helpers {
    fn seat(&self, most: usize) -> Option<Seat<'_>> {
        let (earlier, seat) = (self.0.fetch_add(1, Ordering::Relaxed), Seat(self));
        (earlier < most).then_some(seat)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<'a> Scan<'a> {
    /// Reads the rows that meet a condition, on one connection.
    pub fn matching(&mut self, condition: &str) -> Result<()> {
        Pass { scan: self, helpers: Vec::new(), size: Size::default(), rows_read: 0 }
            .read(&[condition.to_owned()], true)
    }

    /// Reads all rows. If the engine loads in steps, rows are read in key order from `after`, and `position` turns each
    /// key reached into a checkpoint.
    pub fn all(&mut self, after: Option<Vec<String>>, position: &dyn Fn(&[String]) -> Position) -> Result<()> {
        let Some(relation) = self.relation.filter(|relation| relation.has_pages()) else {
            return self.matching("true");
        };
        let size = self.size.map_or_else(|| Size::read(self.client, relation), Ok)?;
        let step_bytes = self.output.step_bytes().filter(|_| !relation.key.is_empty());
        let by_key = step_bytes.filter(|step_bytes| after.is_some() || size.bytes > *step_bytes);
        let by_page = self.client.server_version() >= HAS_PAGE_RANGES && relation.can_lock;
        let is_shared = size.bytes >= PARALLEL_FROM_BYTES && (by_key.is_some() || by_page);
        let helpers = if is_shared { self.helpers()? } else { Vec::new() };
        let mut pass = Pass { scan: self, helpers, size, rows_read: 0 };
        match by_key {
            Some(step_bytes) => pass.by_key(&relation.key, step_bytes, after, position),
            None => pass.by_page(),
        }
    }

    /// Opens extra connections on the same snapshot, as many as are available without waiting. One that waited for its
    /// lock could queue behind an ALTER TABLE that is itself waiting for this scan.
    fn helpers(&mut self) -> Result<Vec<(Client, Seat<'a>)>> {
        let usual = || std::thread::available_parallelism().map_or(1, usize::from).min(MOST_CONNECTIONS);
        let (source, most) = (self.source, self.output.most_connections().unwrap_or_else(usual).saturating_sub(1));
        let snapshot = self.client.values("SELECT pg_export_snapshot()", &[])?.collect::<String>();
        let begin = begin(self.relation, "NOWAIT").join("; ");
        let join = || {
            let seat = source.helpers.seat(most)?;
            let mut client = Client::connect(self.config, self.output.stop()).ok()?;
            client.batch(&format!("{begin}; SET TRANSACTION SNAPSHOT {}", quote_text(&snapshot))).ok()?;
            Some((client, seat))
        };
        Ok(std::iter::from_fn(join).collect())
    }
}

impl Pass<'_, '_> {
    fn by_page(&mut self) -> Result<()> {
        let count = if self.helpers.is_empty() { 1 } else { 4 * (self.helpers.len() as u64 + 1) };
        let bound = |sign: &str, at: u64| {
            (!at.is_multiple_of(count)).then(|| format!("ctid {sign} '({},0)'", self.size.pages * at / count))
        };
        let ranges: Vec<String> = (0..count).map(|at| all_of([bound(">=", at), bound("<", at + 1)])).collect();
        self.read(&ranges, true)
    }

    /// Each round gives every connection one range, and ends in a checkpoint.
    fn by_key(
        &mut self,
        key: &[String],
        step_bytes: u64,
        mut after: Option<Vec<String>>,
        position: &dyn Fn(&[String]) -> Position,
    ) -> Result<()> {
        const USUAL_ROW_BYTES: u64 = 200;
        let row_bytes = self.size.bytes.checked_div(self.size.rows).unwrap_or(USUAL_ROW_BYTES).max(1);
        let skipped = (step_bytes / MOST_CONNECTIONS.max(self.helpers.len() + 1) as u64 / row_bytes).saturating_sub(1);
        let names = key.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ");
        let bound = |sign: &str, values: &Option<Vec<String>>| {
            let values = values.as_ref()?.iter().map(|value| quote_text(value)).collect::<Vec<_>>();
            Some(format!("({names}) {sign} ({})", values.join(", ")))
        };
        loop {
            let mut ranges = Vec::new();
            while ranges.len() <= self.helpers.len() && (ranges.is_empty() || after.is_some()) {
                let start = bound(">", &after);
                let sql = format!(
                    "SELECT {names} FROM {} WHERE {} ORDER BY {names} OFFSET {skipped} LIMIT 1",
                    self.scan.from,
                    all_of([start.clone()])
                );
                after = self.scan.client.query(&sql, &[])?.pop().map(|row| row.into_iter().flatten().collect());
                ranges.push(all_of([start, bound("<=", &after)]));
            }
            self.read(&ranges, after.is_none())?;
            let Some(reached) = &after else { return Ok(()) };
            self.scan.output.checkpoint(&|| position(reached))?;
        }
    }

    fn read(&mut self, ranges: &[String], are_last: bool) -> Result<()> {
        let commits = self.scan.commits && are_last && self.helpers.is_empty() && ranges.len() == 1;
        let behind = commits.then_some(Statement::plain("COMMIT"));
        let Scan { client, from, place, columns, change, output, .. } = &mut *self.scan;
        let select = columns.iter().map(Column::expression).collect::<Vec<_>>().join(", ");
        let (next, (sender, blocks)) = (AtomicUsize::new(0), crossbeam_channel::bounded(self.helpers.len() + 1));
        let (select, next, from, place, columns, change) = (&select, &next, *from, *place, *columns, *change);
        let largest = output.largest_record();
        std::thread::scope(|scope| {
            for client in self.helpers.iter_mut().map(|(client, _)| client).chain([&mut **client]) {
                let sender = sender.clone();
                scope.spawn(move || {
                    let mut rows = Rows::binary(columns.to_vec(), place);
                    let mut send = |block| sender.send(Ok(block)).map_err(|_| Error::bug("the read has ended"));
                    let mut mine = std::iter::from_fn(|| ranges.get(next.fetch_add(1, Ordering::Relaxed)));
                    client.limit_rows(largest);
                    let result = mine.try_for_each(|range| {
                        let sql = format!("COPY (SELECT {select} FROM {from} WHERE {range}) TO STDOUT (FORMAT binary)");
                        copy(client, &sql, behind.as_slice(), &mut rows, change, &mut send)
                    });
                    client.limit_rows(None);
                    // An empty block of keys would be mistaken for a declaration of the table's columns.
                    if result.is_err() || change.is_none() || !rows.is_empty() {
                        drop(sender.send(result.map(|()| rows.take())));
                    }
                });
            }
            drop(sender);
            for block in blocks {
                let block: Block = block?;
                self.rows_read += if let Records::Typed(rows) = &block.records { rows.count as u64 } else { 0 };
                output.block(block)?;
                output.progress(self.rows_read, (self.size.rows > 0).then(|| self.size.rows.max(self.rows_read)));
            }
            Ok(())
        })
    }
}

fn all_of<const N: usize>(conditions: [Option<String>; N]) -> String {
    let conditions: Vec<String> = conditions.into_iter().flatten().collect();
    if conditions.is_empty() { "true".to_owned() } else { conditions.join(" AND ") }
}

/// The server sends each row as a message of its own, the first with the header before it.
fn copy(
    client: &mut Client,
    sql: &str,
    behind: &[Statement<'_>],
    rows: &mut Rows,
    change: Option<Change>,
    send: &mut dyn FnMut(Block) -> Result<()>,
) -> Result<()> {
    let damaged = || Error::system("Postgres sent a row that cannot be read");
    let mut received = 0;
    let answers = client.copy_out_between(&[], sql, behind, &mut |message| {
        let message = if received == 0 { message.strip_prefix(COPY_HEADER).unwrap_or(message) } else { message };
        let (count, mut rest) = message.split_first_chunk().ok_or_else(damaged)?;
        let Ok(count) = usize::try_from(i16::from_be_bytes(*count)) else { return Ok(()) };
        if count != rows.columns.len() {
            return Err(damaged());
        }
        for at in 0..count {
            let (length, after) = rest.split_first_chunk().ok_or_else(damaged)?;
            let length = usize::try_from(i32::from_be_bytes(*length)).ok();
            let value;
            (value, rest) = after.split_at_checked(length.unwrap_or(0)).ok_or_else(damaged)?;
            rows.push(at, length.map(|_| value))?;
        }
        rows.end_row(change, None);
        received += 1;
        if rows.is_full() { send(rows.take()) } else { Ok(()) }
    })?;
    let sent = answers.first().map_or(0, |answer| answer.count);
    if sent == received {
        Ok(())
    } else {
        Err(Error::system(format!("Postgres sent {sent} rows, of which {received} arrived")))
    }
}
