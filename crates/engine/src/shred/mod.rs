//! Turns a block of records into columns: nesting undone, keys computed, bad and filtered records taken out.
//!
//! A walker for each form of record (JSON, cells, Arrow) reports what it meets to one [`tree::Tree`], where the rules
//! of nesting live. Values stay text; their types are chosen once the whole load has been seen.

mod added;
mod arrow;
mod cells;
mod column;
pub mod condition;
mod expected;
mod json;
pub mod mask;
mod masked;
mod record;
mod rules;
mod surrogates;
pub mod texts;
mod tree;
mod typed;

use alluvion_core::{Block, Change, Error, LoadTime, Logged, NativeType, Profile, Records, Rejected, Result};
use arrow_array::{ArrayRef, StringArray, UInt32Array};
use jiff::Timestamp;

use self::record::Shredder;
pub use self::rules::{Rules, child_key, config_names};
use crate::value::ids::RootId;

/// What a root row is to do to its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Op {
    Upsert,
    /// A delete that is stored, flagged.
    Flag,
    /// A delete of which only the key counts. Where there is none, the old row of an update.
    Remove,
    /// A key that the sweep must spare.
    Protect,
    /// The old key of a moved row where deletes are ignored. It is there only to be inherited from.
    Pass,
}

/// One version of a keyed record, for deciding which version wins.
#[derive(Default)]
pub struct Version {
    pub id: RootId,
    /// Its root row; none if `where` left it out, which still outdates earlier versions.
    pub row: Option<u32>,
    pub is_delete: bool,
    /// It lacks values that the key's previous version has.
    pub inherits: bool,
    /// In a history, a log's change has its transaction here.
    pub cursor: Vec<u8>,
}

#[derive(Default)]
pub struct Shredded {
    pub read_at: Timestamp,
    /// Set if the source has chosen it.
    pub loaded_at: Option<LoadTime>,
    /// How many halves of characters have been replaced.
    pub half_characters: u64,
    /// The root first, and every table after its parent.
    pub tables: Vec<ShreddedTable>,
    pub ops: Vec<u8>,
    /// The id of each root row, end to end, if ids come from the key.
    pub ids: Vec<u8>,
    pub versions: Vec<Version>,
    /// The root row and the column of each value that a log did not send, in the order of rows.
    pub unsent: Vec<(u32, usize)>,
    /// The root rows that hold the old key of the next one, and pass their earlier version's values on to it.
    pub moved: Vec<u32>,
    /// When each root row's change was committed, if the source says so.
    pub committed_at: Vec<i64>,
    /// For a table that keeps each change: what the log says of each root row.
    pub logged: Vec<Logged>,
    /// For a history that is not from a log: when each root row says that it changed.
    pub changed_at: Vec<Option<i64>>,
    /// When each root row was read, if the source says so.
    pub row_read_at: Vec<i64>,
    /// Each with its key's values, if they could be read.
    pub rejected: Vec<(Rejected, Option<Vec<String>>)>,
    pub read: u64,
    pub ignored_deletes: u64,
    /// The fields of the config that the records have.
    pub fields_met: Vec<String>,
    /// For a table with masks: the top-level fields, if the source lists them.
    pub header: Vec<String>,
    /// The name and type of each column of a database's table, if the block has all of them.
    pub schema: Vec<(String, String)>,
    /// The names of a database table's columns, in their order.
    pub column_order: Vec<String>,
    /// The same for a source that is no database, whose blocks may differ in that.
    pub file_header: Option<Vec<String>>,
}

pub struct ShreddedTable {
    pub parent: Option<usize>,
    pub path: Vec<String>,
    pub config_path: String,
    /// The source's schema has it, so it exists even without rows.
    pub listed: bool,
    pub rows: usize,
    pub parent_rows: UInt32Array,
    pub indexes: UInt32Array,
    /// The encoded key of each row of a keyed child table.
    pub keys: StringArray,
    pub columns: Vec<(Field, Option<Values>)>,
}

/// What is known of one field.
#[derive(Debug, Clone, Default)]
pub struct Field {
    /// From the table's row.
    pub path: Vec<String>,
    /// From the record, as the config names it.
    pub config_path: String,
    /// Its place in the table's key.
    pub key_part: Option<usize>,
    /// The source's header or schema has it, so its column exists even without values.
    pub listed: bool,
    pub profile: Option<Profile>,
    pub native: Option<NativeType>,
    pub has_values: bool,
    pub finer_than_micros: u64,
    /// Empty texts in a field of another declared type, which have become null.
    pub blanks: u64,
    /// How many dates that no calendar has have become null, and the first of them.
    pub unreal_dates: Option<(u64, String)>,
    /// Likewise, of its [markers](alluvion_core::Form::Marker).
    pub markers: Option<(u64, String)>,
    /// Its values are cells of a CSV file or a sheet.
    pub has_cells: bool,
    /// Some of them are not written the plain way.
    pub is_respelled: bool,
}

/// A column's values: text, or an array that was typed in the source.
pub struct Values {
    pub values: ArrayRef,
    /// The row of each value, ascending; none if every row has one.
    pub rows: Option<UInt32Array>,
    /// The values as the file spells them, where that differs.
    pub as_written: Option<StringArray>,
}

/// Why a walker cannot continue with a record.
enum Halt {
    /// Nothing that was read of the record can be trusted.
    Syntax(Problem),
    Limit(Problem),
    /// The table cannot be loaded, whatever `on_error` says.
    Fatal(Error),
}

/// What makes a record bad.
struct Problem {
    reason: String,
    hint: Option<String>,
    /// How many lines into the record it lies.
    lines_in: u64,
}

impl Problem {
    fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), hint: None, lines_in: 0 }
    }

    fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

type Walk = Result<(), Box<Halt>>;

pub fn shred(mut block: Block, rules: &Rules<'_>) -> Result<Shredded> {
    let half_characters =
        if let Records::Json(json) = &mut block.records { surrogates::replace_unpaired(&mut json.bytes) } else { 0 };
    let is_database = rules.table.source.takes_queries();
    let needs_header = block.change == Change::Upsert && (is_database || !rules.table.selection.is_everything());
    let header = if needs_header { header_of(&block.records) } else { Vec::new() };
    added::add_to(&mut block, rules.table)?;
    let mut shredder = Shredder::new(rules, &block);
    if is_database {
        shredder.shredded.column_order = header;
    } else if !header.is_empty() {
        shredder.shredded.file_header = Some(header);
    }
    match &block.records {
        Records::Json(records) => json::shred(records, &mut shredder)?,
        Records::Cells(cells) => cells::shred(cells, &mut shredder)?,
        Records::Arrow { batch, first_number } => arrow::shred(batch, *first_number, &mut shredder)?,
        Records::Typed(rows) => typed::shred(rows, &mut shredder)?,
    }
    Ok(Shredded { half_characters, loaded_at: block.file.as_ref().map(|file| file.loaded_at), ..shredder.finish()? })
}

/// Typed rows say for themselves whether they have all columns.
fn header_of(records: &Records) -> Vec<String> {
    match records {
        Records::Cells(cells) => cells.header().to_vec(),
        Records::Arrow { batch, .. } => batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect(),
        Records::Json(_) | Records::Typed(_) => Vec::new(),
    }
}

/// A record that its source could not put in a block.
pub fn unreadable(record: Rejected, hint: Option<&str>, rules: &Rules<'_>) -> Result<Shredded> {
    let record = rules.reject(record, hint)?;
    Ok(Shredded { rejected: vec![(record, None)], read: 1, ..Shredded::default() })
}
