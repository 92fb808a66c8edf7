//! A table to sync, with every default filled in and every refused combination ruled out.

mod checks;
mod resolve;

use indexmap::IndexMap;

pub use self::checks::refuse;
use super::added::AddedColumn;
use super::mask::{self, Reach};
use crate::text::word;
use crate::{
    ByteSize, ColumnOptions, ColumnType, Deletes, Drift, Error, Extract, Lookback, MaskKey, MaskRule, Mode, Naming,
    Nested, OnError, Range, Result, Selection, SourceTable, SystemColumns, Tenant, Type, Unchanged, is_within,
};

#[derive(Debug, Clone)]
pub struct Table {
    pub source: SourceTable,
    /// The wanted destination name, before `naming` applies.
    pub name: String,
    pub schema: Option<String>,
    pub system_columns: SystemColumns,
    pub naming: Naming,
    pub extract: Extract,
    /// Why the table is read in full although the config asks for its log. Worded to follow "because".
    pub log_obstacle: Option<String>,
    pub mode: Mode,
    /// The fields that identify a record in its source. See also [`Self::row_key`].
    pub key: Vec<String>,
    pub tenant: Tenant,
    pub cursor: Vec<String>,
    pub lookback: Option<Lookback>,
    pub reconcile: bool,
    pub deletes: Deletes,
    /// The engine sets this to `Rewrite` where it cannot skip unchanged rows.
    pub unchanged: Unchanged,
    pub history_ignore: Vec<String>,
    pub deleted_field: Option<String>,
    pub nested: Nested,
    /// `nested` was asked for, so it also applies to a database's JSON and arrays.
    pub unpacks_json: bool,
    pub drift: Drift,
    pub on_error: OnError,
    pub selection: Selection,
    pub columns: IndexMap<String, ColumnOptions>,
    pub added_columns: Vec<AddedColumn>,
    /// In the order in which they apply.
    pub masks: Vec<MaskRule>,
    pub mask_key: Option<MaskKey>,
    pub condition: Option<String>,
    /// Set for a run that reads only some rows. The source is given no position, and the one that it gives is not stored.
    pub range: Option<Range>,
    pub allow_mass_delete: bool,
    pub adopt: bool,
    pub is_shared: bool,
    pub resume_from: Option<String>,
    /// The types of the root's adopted columns, by their names in lower case. The engine fills this in.
    pub adopted_types: IndexMap<String, ColumnType>,
    /// The destination only [forwards](crate::RowAccess::Forward) rows. The engine fills this in.
    pub is_forwarded: bool,
    /// The destination cannot change rows, so a new CDC copy appends a flagged row for each key that is gone. The
    /// engine fills this in.
    pub appends_deletes: bool,
    /// Rows can be found and deleted by their load time. The engine fills this in.
    pub finds_load_times: bool,
    /// The table is only compared with its source, so it may belong to any sync. The engine fills this in.
    pub is_only_compared: bool,
    /// The command that refreshes only this table, if it is in a project. The sync's plan fills this in.
    pub refresh_command: Option<String>,
    pub grants: Vec<String>,
    pub indexes: Vec<Vec<String>>,
    /// None leaves the table's partitions as they are.
    pub partition_by: Option<crate::Partitioning>,
    pub limits: RecordLimits,
    /// See [`TableOptions::to_remember`].
    pub settings: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Clone, Copy)]
pub struct RecordLimits {
    pub max_depth: usize,
    pub max_record_size: ByteSize,
    /// Unset, the destination's limit applies.
    pub max_columns: Option<usize>,
    pub max_child_tables: usize,
}

impl RecordLimits {
    pub const USUAL_SIZE: ByteSize = ByteSize::mib(128);
}

impl Table {
    /// Adds the [command](Self::refresh_command) to a hint or a warning that advises a refresh.
    pub fn with_refresh_command(&self, advice: String) -> String {
        match self.refresh_command.as_ref().filter(|own| advice.contains("--full-refresh") && !advice.contains(*own)) {
            Some(command) => format!("{advice}; to refresh just this table: {command}"),
            None => advice,
        }
    }

    /// Like [`Self::with_refresh_command`], for the hint of an error.
    pub fn with_refresh_hint(&self, mut error: Error) -> Error {
        error.hint = error.hint.take().map(|hint| self.with_refresh_command(hint));
        error
    }

    /// Switches the table to a full extract, because its log cannot carry it.
    pub fn leave_log(&mut self, obstacle: String) {
        self.extract = Extract::Full;
        self.log_obstacle.get_or_insert(obstacle);
    }

    /// Whether the config asks for CDC, even if the log cannot carry the table.
    pub fn wants_log(&self) -> bool {
        self.extract == Extract::Log || self.log_obstacle.is_some()
    }

    /// Adapts the settings to a file destination, which cannot change rows. Fails if the config asks for a merge.
    pub fn do_without_merge(&mut self) -> Result<()> {
        let why = "files are written once, and their rows cannot be changed";
        if self.settings.contains_key("mode") && self.mode.matches_by_key() {
            let hint = "use `replace` or `append`; a sync from the files into a database can merge them";
            return refuse(
                "mode",
                format!("`mode: {}` needs a database as the destination: {why}", word(self.mode)),
                hint,
            );
        }
        if self.reconcile {
            return refuse("reconcile", format!("`reconcile` needs a database as the destination: {why}"), "remove it");
        }
        if self.matches_whole_rows() {
            self.leave_log(format!("it has no key, and {why}; `mode: append` lists its changes"));
        }
        if self.mode.matches_by_key() {
            self.mode = if self.is_shared { Mode::Append } else { mode_without_merge(self.extract) };
        }
        self.appends_deletes = self.extract == Extract::Log
            && self.source.takes_queries()
            && !(self.key.is_empty() || self.is_shared)
            && self.deletes != Deletes::Ignore
            && self.system_columns != SystemColumns::None;
        Ok(())
    }

    /// The fields that identify a row in the destination: the tenant's, and then the record's key, if it has one.
    pub fn row_key(&self) -> Vec<String> {
        self.tenant.fields().filter(|_| !self.key.is_empty()).chain(&self.key).cloned().collect()
    }

    /// The dotted paths of the table's key fields, and of those of the arrays that it loads.
    pub fn key_paths(&self) -> impl Iterator<Item = String> {
        let loaded = self.columns.iter().filter(|(array, _)| self.selection.keeps(array));
        let of_arrays = loaded
            .flat_map(|(array, options)| options.key.iter().flatten().map(move |field| format!("{array}.{field}")));
        self.key.iter().cloned().chain(of_arrays)
    }

    /// The drift policy of a field: that of the nearest field around it that has one, else the table's.
    pub fn drift_of(&self, path: &str) -> Drift {
        let around = self.columns.iter().filter(|(outer, options)| options.drift.is_some() && is_within(path, outer));
        around.max_by_key(|(outer, _)| outer.len()).and_then(|(_, options)| options.drift).unwrap_or(self.drift)
    }

    /// Whether the source guarantees that no two of its records have the same key.
    pub fn has_unique_key(&self) -> bool {
        !self.key.is_empty() && self.key == self.source.key
    }

    /// Whether this is CDC of a table without a key, so that a change identifies its row by all its values.
    pub fn matches_whole_rows(&self) -> bool {
        self.mode.matches_by_key() && self.key.is_empty()
    }

    /// The destination columns that the config names, as (config key, purpose for messages, column).
    pub fn named_columns(&self) -> impl Iterator<Item = (&'static str, &'static str, &String)> {
        let partitions = self.partition_by.iter().flat_map(|partitioning| &partitioning.0);
        let indexed = self.indexes.iter().flatten().map(|name| ("indexes", "index", name));
        indexed.chain(partitions.map(|partition| ("partition_by", "partition by", &partition.column)))
    }

    /// Whether a record replaces the stored row with its key.
    pub fn merges_by_key(&self) -> bool {
        self.mode.matches_by_key() && !self.key.is_empty()
    }

    /// Whether a source may read again what an earlier run has read. If not, those rows would be stored twice.
    pub fn replay_is_safe(&self) -> bool {
        !self.mode.appends()
    }

    /// Whether every change in the log leaves a row, and not only a key's last change. The copy and the log must then
    /// neither overlap nor leave a gap.
    pub fn keeps_each_change(&self) -> bool {
        self.mode.appends() || self.mode.keeps_history()
    }

    /// Whether the table is an appended change log, with one row for each change.
    pub fn lists_changes(&self) -> bool {
        self.mode.appends() && self.extract == Extract::Log
    }

    /// Whether the config asks for anything inside this top-level field, or for another type.
    pub fn reshapes(&self, field: &str) -> bool {
        let is_set = |(path, options): (&String, &ColumnOptions)| {
            is_within(path, field)
                && (path != field || options.ty.is_some() || options.nested.is_some() || options.key.is_some())
        };
        let is_adopted_as_json =
            || self.adopted_types.get(&self.naming.apply(field).to_lowercase()).is_some_and(|own| own.ty == Type::Json);
        self.columns.iter().any(is_set) || self.hides(field) || is_adopted_as_json()
    }

    /// Whether a mask changes this field, or something in it.
    pub fn is_masked(&self, field: &str) -> bool {
        self.masks.iter().any(|rule| mask::reach(&rule.field, field) != Reach::Apart)
    }

    /// Whether some of the field's values are left out or masked.
    pub fn hides(&self, field: &str) -> bool {
        !self.selection.keeps_whole(field) || self.is_masked(field)
    }

    /// The fields that the masks' `when` conditions test.
    pub fn tested_fields(&self) -> impl Iterator<Item = &String> {
        self.masks.iter().flat_map(|rule| &rule.when).map(|when| &when.field)
    }

    /// Whether a source can skip fetching this top-level field. In doubt this is false, and the engine filters the
    /// field.
    pub fn never_needs(&self, field: &str) -> bool {
        let plain = Naming::Snake.apply(field);
        let mut deciding = self
            .cursor
            .iter()
            .chain(&self.deleted_field)
            .chain(&self.condition)
            .chain(self.tested_fields())
            .chain(self.selection.include.iter().flatten());
        let is_left_out =
            self.selection.exclude.iter().any(|excluded| excluded == field) || self.selection.include.is_some();
        is_left_out && !deciding.any(|text| text.contains(field) || Naming::Snake.apply(text).contains(&plain))
    }

    /// Whether a value that a log left out can be taken from the row's previous version. If not, the source has to look
    /// it up, because that version may be missing from the table, or spread over several columns.
    pub fn can_inherit(&self) -> bool {
        self.merges_by_key()
            && self.on_error == OnError::Fail
            && !self.is_forwarded
            && self.tested_fields().next().is_none()
            && self.condition.is_none()
            && self.deleted_field.is_none()
            && !self.unpacks_anything()
    }

    /// Whether some of a database's JSON or arrays become columns and child tables.
    fn unpacks_anything(&self) -> bool {
        let is_unpacked = |options: &ColumnOptions| options.nested.is_some_and(|nested| nested != Nested::Json);
        self.unpacks_json || self.columns.values().any(is_unpacked)
    }

    /// Whether a run lists the source's keys. Other extracts find deletes by themselves.
    pub fn reconciles(&self) -> bool {
        self.reconcile && self.extract == Extract::Incremental && self.deletes != Deletes::Ignore
    }

    /// Whether a partial read must also list the keys of all rows, for a sweep.
    pub fn lists_keys(&self) -> bool {
        self.range.as_ref().map_or_else(|| self.reconciles(), |range| range.sweeps)
    }

    /// The config key that sets a field's mask: `columns` or `masks`.
    pub fn key_of_mask(&self, field: &str) -> &'static str {
        if self.columns.get(field).is_some_and(|options| options.mask.is_some()) { "columns" } else { "masks" }
    }
}

fn mode_without_merge(extract: Extract) -> Mode {
    if extract == Extract::Full { Mode::Replace } else { Mode::Append }
}
