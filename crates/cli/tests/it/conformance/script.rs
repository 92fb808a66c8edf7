//! The table under test, `orders` with `items[].parts[]`, and a source that plays a script into it.

use std::collections::BTreeSet;
use std::sync::Mutex;

use alluvion_core::{
    Block, ColumnOptions, Completeness, Deletes, Error, Extract, Extracted, JsonRecords, Mode, OnError, Output,
    Position, Records, Result, Source, SourceTable, SystemColumns, Table, TableOptions, Type, Unchanged,
};
use serde_json::{Value, json};

pub const ROOT: &str = "orders";
pub const ITEMS: &str = "orders__items";
pub const PARTS: &str = "orders__items__parts";

/// The settings that the suite varies.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub mode: Mode,
    pub extract: Extract,
    pub deletes: Deletes,
    pub unchanged: Unchanged,
    pub system_columns: SystemColumns,
    pub has_key: bool,
    pub has_cursor: bool,
    pub items_have_key: bool,
    pub parts_have_key: bool,
    pub on_error: OnError,
    pub completeness: Completeness,
}

impl Case {
    pub fn new(mode: Mode, extract: Extract) -> Self {
        Self {
            mode,
            extract,
            deletes: Deletes::Soft,
            unchanged: Unchanged::Keep,
            system_columns: SystemColumns::Sync,
            has_key: true,
            has_cursor: false,
            items_have_key: false,
            parts_have_key: false,
            on_error: OnError::Reject,
            completeness: Completeness::Trusted,
        }
    }

    pub fn has_one_row_per_key(&self) -> bool {
        self.has_key && self.mode != Mode::Append
    }

    pub fn has_flag(&self) -> bool {
        self.system_columns != SystemColumns::None
    }

    /// The field by which the suite tells root rows apart.
    pub fn root_label(&self) -> &'static str {
        if self.has_one_row_per_key() { "id" } else { "serial" }
    }

    pub fn child_key(&self, table: &str) -> Option<&'static str> {
        match table {
            ITEMS => self.items_have_key.then_some("sku"),
            PARTS => self.parts_have_key.then_some("code"),
            _ => None,
        }
    }

    pub fn table(&self) -> Table {
        let keyed = |table| ColumnOptions { key: self.child_key(table).map(fields), ..Default::default() };
        let columns = [
            ("score", ColumnOptions { ty: Some(Type::BigInt), ..Default::default() }),
            ("items", keyed(ITEMS)),
            ("items.parts", keyed(PARTS)),
        ];
        let options = TableOptions {
            mode: Some(self.mode),
            extract: Some(self.extract),
            deletes: Some(self.deletes),
            unchanged: Some(self.unchanged),
            system_columns: Some(self.system_columns),
            key: self.has_key.then(|| fields("id")),
            cursor: self.has_cursor.then(|| fields("version")),
            deleted_field: Some("gone".to_owned()),
            on_error: Some(self.on_error),
            columns: Some(columns.into_iter().map(|(field, options)| (field.to_owned(), options)).collect()),
            ..Default::default()
        };
        let source = SourceTable {
            name: ROOT.to_owned(),
            origin: "the script".to_owned(),
            completeness: self.completeness,
            ..Default::default()
        };
        Table::resolve(source, options).unwrap()
    }
}

fn fields(only: &str) -> Vec<String> {
    vec![only.to_owned()]
}

#[derive(Debug, Clone)]
pub enum Entry {
    Record(Value),
    /// A record that cannot be loaded, with its key if that can be read.
    Bad {
        text: String,
        key: Option<String>,
    },
    BlockEnd,
    Checkpoint,
}

impl Entry {
    /// A record with a value that is not of its declared type.
    pub fn mistyped(id: u64) -> Self {
        Self::Bad { text: json!({"score": "high", "id": id}).to_string(), key: Some(id.to_string()) }
    }

    pub fn text(&self) -> Option<String> {
        match self {
            Self::Record(record) => Some(record.to_string()),
            Self::Bad { text, .. } => Some(text.clone()),
            Self::BlockEnd | Self::Checkpoint => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The source gives all that it has, but not its word for that.
    Unconfirmed,
    /// The source fails in place of the job's entry with this number.
    BreaksAt(usize),
}

/// An incremental read takes the entries of all jobs as one log; a full one takes those of the newest job.
pub struct ScriptedSource<'a> {
    pub log: &'a [Entry],
    pub job_start: usize,
    pub ending: Ending,
    /// The offsets in the log at which the engine has chosen to commit.
    pub steps: &'a Mutex<BTreeSet<usize>>,
}

impl Source for ScriptedSource<'_> {
    fn discover(&self) -> Result<Vec<SourceTable>> {
        Ok(Vec::new())
    }

    fn read(&self, table: &Table, position: Option<&Position>, output: &mut dyn Output) -> Result<Extracted> {
        output.progress(0, None);
        let beginning = if table.extract == Extract::Full { self.job_start } else { 0 };
        let start = position.map_or(beginning, |position| position.as_u64().unwrap() as usize);
        let mut block = JsonRecords::default();
        for (offset, entry) in self.log.iter().enumerate().skip(start) {
            if offset.checked_sub(self.job_start).map(Ending::BreaksAt) == Some(self.ending) {
                return Err(Error::system("the source broke off"));
            }
            match entry.text() {
                Some(text) => {
                    block.spans.push((block.bytes.len()..block.bytes.len() + text.len(), offset as u64));
                    block.bytes.extend(text.bytes());
                }
                None => hand_over(&mut block, output)?,
            }
            if matches!(entry, Entry::Checkpoint) {
                output.checkpoint(&|| {
                    self.steps.lock().unwrap().insert(offset + 1);
                    json!(offset + 1)
                })?;
            }
        }
        hand_over(&mut block, output)?;
        Ok(Extracted { position: Some(json!(self.log.len())), complete: self.ending == Ending::Complete })
    }
}

fn hand_over(block: &mut JsonRecords, output: &mut dyn Output) -> Result<()> {
    if block.spans.is_empty() {
        return Ok(());
    }
    output.block(Block::new("entry".into(), Records::Json(std::mem::take(block))))
}
