//! A table's settings as the user writes them. The doc comments here are the descriptions that editors show.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{ByteSize, Lookback, Mask, MaskKey, MaskRule, Naming, SystemColumns, Type, When};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Extract {
    /// Read every record, on every run.
    Full,
    /// Read only what is new or changed since the last run: by a cursor, or file by file.
    Incremental,
    /// Change data capture (CDC): read every insert, update and delete from the database's change log.
    Log,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Add rows. Only a corrected file replaces its earlier rows.
    Append,
    /// Replace all rows with the new ones.
    Replace,
    /// Upsert by key; after a full extract, delete the rows that were not in it.
    Merge,
    /// Like `merge`, but keep every version of a record, with the times between which it was valid.
    History,
}

/// Code asks these questions, and never compares modes, so that a new mode has to answer each of them.
impl Mode {
    /// Whether a record replaces the live row with its key.
    pub fn matches_by_key(self) -> bool {
        match self {
            Self::Merge | Self::History => true,
            Self::Append | Self::Replace => false,
        }
    }

    /// Whether a replaced row is kept, as an earlier version.
    pub fn keeps_history(self) -> bool {
        match self {
            Self::History => true,
            Self::Append | Self::Merge | Self::Replace => false,
        }
    }

    /// Whether each record is a new row, even if it has been loaded before.
    pub fn appends(self) -> bool {
        match self {
            Self::Append => true,
            Self::History | Self::Merge | Self::Replace => false,
        }
    }

    /// Whether a load replaces all stored rows.
    pub fn replaces_all(self) -> bool {
        match self {
            Self::Replace => true,
            Self::Append | Self::History | Self::Merge => false,
        }
    }

    /// Whether the stored rows that a full extract lacks are deleted one by one.
    pub fn sweeps(self) -> bool {
        match self {
            Self::Merge | Self::History => true,
            Self::Append | Self::Replace => false,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    /// Keep the row, and flag it as deleted.
    Soft,
    /// Remove the row.
    Hard,
    /// Leave the row as it is.
    Ignore,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Unchanged {
    /// Leave the row as it is, with its job's id and times.
    Keep,
    /// Write the row again, with this job's id and times.
    Rewrite,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Nested {
    /// Objects become columns and arrays become child tables.
    #[default]
    Normalize,
    /// Objects become columns and arrays stay JSON.
    Flatten,
    /// Objects and arrays stay JSON.
    Json,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Drift {
    /// Add columns and tables, and widen types.
    #[default]
    Evolve,
    /// Leave new fields out, and report them.
    Ignore,
    /// Stop at a new field or a wider type.
    Fail,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// Stop at a bad record.
    #[default]
    Fail,
    /// Load the rest, and keep the bad record in `_alluvion.rejected`.
    Reject,
}

/// The settings of one field.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnOptions {
    /// The column's type. A record with a value that does not fit it exactly is a bad record.
    #[serde(rename = "type")]
    pub ty: Option<Type>,
    /// Round a number that has more digits than `type` holds. Halves round away from zero.
    pub round: Option<bool>,
    /// What becomes of the objects and arrays in this field.
    pub nested: Option<Nested>,
    /// For an array of objects: the fields that identify an element.
    pub key: Option<Vec<String>>,
    /// What happens when this field, or one inside it, is new or needs a wider type.
    pub drift: Option<Drift>,
    /// What is loaded in place of the field's values.
    #[serde(deserialize_with = "Mask::read_if_present")]
    pub mask: Option<Mask>,
    /// Mask only the records that meet all of these conditions.
    pub when: Option<Vec<When>>,
}

/// The settings of one table. Fields are named by their source names, nested ones with dots: `customer.email`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TableOptions {
    /// The destination table. It may hold `{table}` and `{schema}`. Default: the source table's name.
    pub name: Option<String>,
    /// The destination schema. It may hold `{schema}` and `{table}`. Default: the destination's own.
    pub schema: Option<String>,
    /// Which system columns are added to each row, and how they are named.
    pub system_columns: Option<SystemColumns>,
    /// How source names become table and column names.
    pub naming: Option<Naming>,
    /// How much each run reads. Default: `incremental` with a cursor, else `full`.
    pub extract: Option<Extract>,
    /// How records are written. Default: `merge` with a key; without one, `replace` for a full extract, else `append`.
    pub mode: Option<Mode>,
    /// The fields that identify a record.
    pub key: Option<Vec<String>>,
    /// The fields that grow whenever a record changes, such as `updated_at`.
    pub cursor: Option<Vec<String>>,
    /// How far before its bookmark an incremental run looks again: a time such as `10m`, or a number.
    pub lookback: Option<Lookback>,
    /// After each incremental run, compare keys with the source's to find deleted rows.
    pub reconcile: Option<bool>,
    /// What becomes of a row that the source no longer has.
    pub deletes: Option<Deletes>,
    /// What happens to the row of an unchanged record. Default: `keep`; `rewrite` if `system_columns` is `celigo` or `sdc`.
    pub unchanged: Option<Unchanged>,
    /// With `mode: history`: fields whose changes update the current version instead of starting a new one.
    pub history_ignore: Option<Vec<String>>,
    /// The source's own delete flag: a field that is true, or holds a time, in a deleted record.
    pub deleted_field: Option<String>,
    /// What becomes of objects and arrays.
    pub nested: Option<Nested>,
    /// What happens when a field is new or needs a wider type.
    pub drift: Option<Drift>,
    /// What happens to a record that cannot be loaded.
    pub on_error: Option<OnError>,
    /// Load only these fields, and the key.
    pub include: Option<Vec<String>>,
    /// Never load these fields.
    pub exclude: Option<Vec<String>>,
    /// Settings for single fields.
    pub columns: Option<IndexMap<String, ColumnOptions>>,
    /// Round numbers to fit their declared types. Default: a record with a number that does not fit is a bad record.
    pub round: Option<bool>,
    /// Columns to add, each with its value. For files, a value may contain `{file}`, `{line}` and `{sheet}`.
    pub add_columns: Option<IndexMap<String, String>>,
    /// The added columns that mark this tenant's rows, in a table that several tenants load. They become part of the key.
    pub tenant_columns: Option<Vec<String>>,
    /// Masks that apply in this order, after those under `columns`.
    pub masks: Option<Vec<MaskRule>>,
    /// The secret of the `hmac` mask. Default: the environment variable ALLUVION_MASK_KEY.
    pub mask_key: Option<MaskKey>,
    /// Load only the records that meet this SQL condition on top-level fields.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// Turn off the mass-delete guard, so that a load may delete most or all of the table's rows.
    pub allow_mass_delete: Option<bool>,
    /// Take over a table that another tool, sync or source has loaded.
    pub adopt: Option<bool>,
    /// Other syncs also load the table, so this sync deletes only the rows that its source reports as deleted.
    pub shared: Option<bool>,
    /// Where to continue an adopted table: a cursor value, a position in the change log, or the time of the last loaded file.
    pub resume_from: Option<String>,
    /// The roles that may read the table and its child tables.
    pub grants: Option<Vec<String>>,
    /// Indexes to keep on the table, each a destination column or a list of them: `[email, [shop, day]]`.
    pub indexes: Option<Vec<Vec<String>>>,
    /// Iceberg: how the table is partitioned, by destination columns: `[day(created_at), bucket(16, id)]`.
    pub partition_by: Option<crate::Partitioning>,
    /// The most levels of nesting in a record. Default: 64.
    pub max_depth: Option<usize>,
    /// The largest record. Default: 128MiB.
    pub max_record_size: Option<ByteSize>,
    /// The most columns in a table. Default: the destination's limit.
    pub max_columns: Option<usize>,
    /// The most child tables beneath one root. Default: 500.
    pub max_child_tables: Option<usize>,
}

impl TableOptions {
    /// The settings that decide what the table holds, as the config spells them. A load stores them, so that `verify`
    /// need not be given them again.
    pub fn to_remember(&self) -> Map<String, Value> {
        let of_field = |(field, options): (&String, &ColumnOptions)| {
            let ColumnOptions { ty, round, nested, key, drift, mask, when } = options;
            let options = json!({
                "type": ty, "round": round, "nested": nested, "key": key, "drift": drift, "mask": mask, "when": when,
            });
            (field.clone(), without_nulls(options).into())
        };
        without_nulls(json!({
            "schema": self.schema,
            "system_columns": self.system_columns,
            "naming": self.naming,
            "extract": self.extract,
            "mode": self.mode,
            "key": self.key,
            "cursor": self.cursor,
            "deletes": self.deletes,
            "unchanged": self.unchanged,
            "history_ignore": self.history_ignore,
            "deleted_field": self.deleted_field,
            "nested": self.nested,
            "drift": self.drift,
            "on_error": self.on_error,
            "include": self.include,
            "exclude": self.exclude,
            "columns": self.columns.as_ref().map(|columns| columns.iter().map(of_field).collect::<Map<_, _>>()),
            "round": self.round,
            "add_columns": self.add_columns,
            "masks": self.masks,
            "where": self.condition,
            "max_depth": self.max_depth,
            "max_record_size": self.max_record_size.map(|size| size.to_string()),
            "max_columns": self.max_columns,
            "max_child_tables": self.max_child_tables,
        }))
    }
}

fn without_nulls(settings: Value) -> Map<String, Value> {
    let Value::Object(mut settings) = settings else { return Map::new() };
    settings.retain(|_, value| !value.is_null());
    settings
}
