//! The `start_from` setting, which limits a read of the whole table to the rows from some value on. A log or a cursor
//! still brings every later change.

use std::ops::Bound;

use alluvion_core::{Error, Nested, Output, Range, Result, Settings, SourceTable, Table, refuse};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{SqlOptions, stored};

const KEY: &str = "start_from";

#[derive(Deserialize, JsonSchema)]
pub struct StartOptions {
    /// Limits a first load, a refresh and a full extract to the rows in which a column is at least some value.
    start_from: Option<Start>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Start {
    column: String,
    /// The least value that is read.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["string", "number"]))]
    value: Option<String>,
    /// In place of `value`: a SELECT statement that the source runs to get the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<String>,
    /// Whether such a load deletes the stored rows before that value. Default: they stay as they are.
    #[serde(default)]
    delete_earlier: bool,
}

impl StartOptions {
    /// Validates `start_from`, and stores it in the table's settings, where [`Partial::of`] finds it.
    pub fn apply(mut table: SourceTable, settings: &Settings) -> Result<SourceTable> {
        let Some(start) = settings.read::<Self>()?.start_from else { return Ok(table) };
        if start.value.is_some() == start.query.is_some() {
            let error = Error::config("`start_from` needs either `value` or `query`");
            return Err(settings.node_of(KEY).blame(error.hint("write {column: created_at, value: 2024-01-01}")));
        }
        table.settings.insert(KEY.to_owned(), stored(&start));
        Ok(table)
    }

    /// Whether `start_from` is set, in which case the log may change rows that the destination lacks.
    pub fn is_set(table: &Table) -> bool {
        table.source.settings.contains_key(KEY)
    }
}

/// A read that `start_from` limits.
pub struct Partial {
    pub range: Range,
}

impl Partial {
    /// The limit on a read of the whole table, or None without `start_from`. `ask` runs a query at the source.
    pub fn of(table: &Table, ask: impl FnOnce(&str) -> Result<Vec<Vec<Option<String>>>>) -> Result<Option<Self>> {
        let Some(start) = table.source.settings.get(KEY) else { return Ok(None) };
        let start = Start::deserialize(start).map_err(|error| Error::bug(error.to_string()))?;
        start.check(table)?;
        let value = match start.query {
            Some(query) => {
                let rows = ask(&format!("SELECT * FROM {} LIMIT 2", SqlOptions::subquery(&query)));
                only_value(rows.map_err(|error| error.within("the query of `start_from`").at_key(KEY))?)?
            }
            None => start.value.unwrap_or_default(),
        };
        let (fields, sweeps) = (vec![start.column], !start.delete_earlier);
        Ok(Some(Self { range: Range { fields, start: value, end: Bound::Unbounded, sweeps } }))
    }

    /// Whether the keys of the rows outside the range must be listed too. A sweep needs them, because the destination
    /// may order values differently. A load in steps starts from an empty table, so has nothing to sweep.
    pub fn lists_keys(&self, output: &dyn Output) -> bool {
        self.range.sweeps && output.step_bytes().is_none()
    }

    /// Ends the read, and says whether it is [complete](alluvion_core::Extracted::complete).
    pub fn finish(self, output: &mut dyn Output) -> bool {
        let is_complete = !self.range.sweeps;
        output.report_range(self.range);
        is_complete
    }
}

impl Start {
    fn check(&self, table: &Table) -> Result<()> {
        let is_unpacked = |nested: Option<Nested>| nested.is_some_and(|nested| nested != Nested::Json);
        let (problem, hint) = if table.mode.keeps_history() {
            ("cannot be used with `mode: history`", "choose the rows with `where`")
        } else if !(table.merges_by_key() || (self.delete_earlier && table.mode.replaces_all())) {
            ("needs a key, and `mode: merge`", "name one with `key`, or use `mode: replace` and `delete_earlier: true`")
        } else if table.hides(&self.column) {
            ("names a column that is masked or left out", "choose another")
        } else if table.unpacks_json || table.columns.values().any(|options| is_unpacked(options.nested)) {
            ("cannot be used where JSON is unpacked", "remove `nested`, or choose the rows with `where`")
        } else {
            return Ok(());
        };
        refuse(KEY, format!("`start_from` {problem}"), hint)
    }
}

fn only_value(rows: Vec<Vec<Option<String>>>) -> Result<String> {
    match rows.concat().as_slice() {
        [Some(value)] => Ok(value.clone()),
        [] | [None] => Err(Error::data("the query of `start_from` has given no value, so the table is not loaded")
            .hint("the next run asks again")
            .at_key(KEY)),
        _ => refuse(KEY, "the query of `start_from` has given several values", "select one column of one row"),
    }
}
