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
    /// A soft delete, whose row is stored with its flag set.
    Flag,
    /// A delete of which only the key is used. In a table without a key, the old row of an update.
    Remove,
    /// A key that the sweep must spare.
    Protect,
    /// The old key of a row whose key changed, when deletes are ignored. It only passes unsent values on to the new
    /// row.
    Pass,
}

/// One version of a keyed record, for deciding which version wins.
#[derive(Default)]
pub struct Version {
    pub id: RootId,
    /// The version's root row. None if `where` left it out; it then still outdates earlier versions.
    pub row: Option<u32>,
    /// For a version without a row: its index in [`Shredded::unmatched`].
    pub unmatched: Option<u32>,
    pub is_delete: bool,
    /// The log left out values, which must come from the key's previous version.
    pub inherits: bool,
    /// The cursor as sortable bytes. For a log's change in a history, its transaction.
    pub cursor: Vec<u8>,
}

/// What is kept of a record that `where` has left out, so that its stored row can be deleted. It is not a row, because
/// its values must not shape the table.
pub struct Unmatched {
    pub key: Vec<String>,
    /// The cursor's first field, for a drop folder.
    pub cursor: Option<String>,
    /// See [`Shredded::changed_at`].
    pub changed_at: Option<i64>,
}

#[derive(Default)]
pub struct Shredded {
    pub read_at: Timestamp,
    /// The rows' load time, if the source has chosen it.
    pub loaded_at: Option<LoadTime>,
    /// How many unpaired surrogates were replaced by U+FFFD.
    pub half_characters: u64,
    /// The root first, and every table after its parent.
    pub tables: Vec<ShreddedTable>,
    pub ops: Vec<u8>,
    /// The id of each root row, end to end, if ids come from the key.
    pub ids: Vec<u8>,
    pub versions: Vec<Version>,
    /// For an incremental extract that is merged by key: the records that `where` has left out.
    pub unmatched: Vec<Unmatched>,
    /// The root row and the column of each value that a log did not send, in the order of rows.
    pub unsent: Vec<(u32, usize)>,
    /// The root rows that hold the old key of the following row, and pass their unsent values on to it.
    pub moved: Vec<u32>,
    /// When each root row's change was committed, if the source says so.
    pub committed_at: Vec<i64>,
    /// For a table that keeps each change: what the log says of each root row.
    pub logged: Vec<Logged>,
    /// For a history that is not from a log: each root row's time of change, by its cursor or delete marker.
    pub changed_at: Vec<Option<i64>>,
    /// When each root row was read, if the source says so.
    pub row_read_at: Vec<i64>,
    /// Each rejected record with its key's values, if they could be read.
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
    /// The column names of a source that is not a database. They may differ from block to block.
    pub file_header: Option<Vec<String>>,
}

pub struct ShreddedTable {
    pub parent: Option<usize>,
    pub path: Vec<String>,
    pub config_path: String,
    /// The source's schema has this table, so it exists even without rows.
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
    /// The path from the table's row.
    pub path: Vec<String>,
    /// The dotted path from the record, as the config names it.
    pub config_path: String,
    /// The field's index in the table's key.
    pub key_part: Option<usize>,
    /// The source's header or schema has this field, so its column exists even without values.
    pub listed: bool,
    pub profile: Option<Profile>,
    pub native: Option<NativeType>,
    pub has_values: bool,
    pub finer_than_micros: u64,
    /// Empty texts in a field of another declared type, which have become null.
    pub blanks: u64,
    /// How many invalid dates became null, and the first of them.
    pub unreal_dates: Option<(u64, String)>,
    /// How many values are [null markers](alluvion_core::Form::Marker), and the first of them.
    pub markers: Option<(u64, String)>,
    /// The values are cells of a CSV file or a sheet.
    pub has_cells: bool,
    /// The source has rewritten some values, such as `1.234,50` to `1234.50`.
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

/// The header of cells or Arrow rows. Database rows may lack columns, so `typed::shred` notes theirs.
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
