//! The combinations of a table's keys that are refused.

use super::Table;
use crate::config::added::AddedColumn;
use crate::config::mask::{self, Reach};
use crate::{ByteSize, Deletes, Error, Extract, Mask, MaskRule, Nested, Result, SystemColumns, Type, is_within};

/// Records are walked by recursion, so depth costs stack.
const DEEPEST: usize = 2000;
/// A column of one block is addressed with 32-bit offsets.
const LARGEST: ByteSize = ByteSize::mib(1024);

/// Returns a config error that points at `key`.
pub fn refuse<T>(key: &'static str, message: impl Into<String>, hint: impl Into<String>) -> Result<T> {
    Err(Error::config(message).hint(hint).at_key(key))
}

impl Table {
    pub(super) fn check(&self) -> Result<()> {
        self.check_modes()?;
        self.check_history()?;
        self.check_extract()?;
        self.check_fields()?;
        self.check_names_and_limits()
    }

    pub(super) fn check_added_columns(&self) -> Result<()> {
        for column @ AddedColumn { name, .. } in &self.added_columns {
            let (fault, hint) = if name.is_empty() {
                ("has no name", "give it one")
            } else if column.constant().is_none() && !self.source.is_files() {
                ("has a placeholder, which needs files as the source", "use plain text")
            } else if self.source.takes_queries() && (self.key.contains(name) || self.cursor.contains(name)) {
                (
                    "cannot be in a database table's key or cursor",
                    "name it in `tenant_columns`, or select the value in a `query`",
                )
            } else {
                continue;
            };
            return refuse("add_columns", format!("the added column `{name}` {fault}"), hint);
        }
        Ok(())
    }

    pub(super) fn check_masks(&self) -> Result<()> {
        for MaskRule { field, mask, when, .. } in &self.masks {
            let refuse = |message: String, hint| refuse(self.key_of_mask(field), message, hint);
            let is_reached = |other: &String| mask::reach(field, other) == Reach::Whole;
            if field.split('.').any(str::is_empty) {
                return refuse(format!("`{field}` names no field"), "write nested fields like customer.email");
            }
            if when.iter().any(|when| when.equals.is_some() == when.regex_match.is_some()) {
                let hint = "write each like {field: country, equals: DE} or {field: email, regex_match: '@x.com$'}";
                return refuse(format!("a condition of `{field}` needs either `equals` or `regex_match`"), hint);
            }
            if *mask == Mask::Hmac && self.mask_key.as_ref().is_none_or(|key| key.0.is_empty()) {
                return refuse(
                    format!("the `hmac` mask of `{field}` has no key"),
                    "set `mask_key`, or the environment variable ALLUVION_MASK_KEY",
                );
            }
            if let Some(key) =
                self.key_paths().find(is_reached).filter(|_| !mask.keeps_values_apart() || !when.is_empty())
            {
                return refuse(
                    format!("the mask of `{field}` could make two values of the key `{key}` equal"),
                    "a key takes `hash`, `hash_skip_first_N` or `hmac`, without `when`",
                );
            }
            if let Some(cursor) = self.cursor.iter().find(|cursor| is_reached(cursor)) {
                return refuse(
                    format!("the cursor `{cursor}` is masked, but its bookmark would be stored as it is"),
                    "use another cursor, or `extract: full`",
                );
            }
        }
        Ok(())
    }

    fn check_extract(&self) -> Result<()> {
        let by_cursor = self.source.takes_queries() && self.extract == Extract::Incremental;
        if self.extract == Extract::Log && !self.source.has_log {
            let message = format!("`extract: log` needs a table with a change log, and {} has none", self.source.name);
            return refuse("extract", message, "use `full` or `incremental`");
        }
        if by_cursor && self.cursor.is_empty() {
            let hint = "name a column that grows with every change, with `cursor` (--cursor)";
            return refuse("extract", "`extract: incremental` from a database needs a cursor", hint);
        }
        let source = &self.source;
        for (key, is_set, is_taken) in [
            ("lookback", self.lookback.is_some(), source.takes_cursor()),
            ("reconcile", self.reconcile, source.takes_queries()),
            ("resume_from", self.resume_from.is_some(), source.takes_cursor() || source.is_files()),
        ] {
            if is_set && !is_taken {
                return refuse(key, format!("`{key}` needs a database as the source"), "remove it");
            }
        }
        if self.resume_from.is_some() && by_cursor && self.cursor.len() > 1 {
            return refuse("resume_from", "`resume_from` is for a cursor of one column", "remove it");
        }
        if self.reconcile && by_cursor && !self.mode.matches_by_key() {
            return refuse("reconcile", "`reconcile` needs `mode: merge`, and so a key", "name one with `key` (--key)");
        }
        Ok(())
    }

    fn check_modes(&self) -> Result<()> {
        if self.mode.replaces_all() && self.extract != Extract::Full {
            let hint = "it would keep only the newest changes; use merge or append, or `extract: full`";
            return refuse("mode", "`mode: replace` needs `extract: full`", hint);
        }
        if self.is_shared && self.mode.replaces_all() {
            return refuse(
                "shared",
                "a table that syncs share cannot be replaced by one of them",
                "give it a key, or append",
            );
        }
        if self.deletes == Deletes::Soft && self.system_columns == SystemColumns::None && !self.mode.keeps_history() {
            let message = "`deletes: soft` needs a flag column, and `system_columns: none` has none";
            return refuse("deletes", message, "use `deletes: hard`, or other system columns");
        }
        Ok(())
    }

    fn check_history(&self) -> Result<()> {
        if self.mode.keeps_history() && self.deletes == Deletes::Hard {
            let hint = "remove it; a delete then closes the current version";
            return refuse("deletes", "`deletes: hard` would remove rows that `mode: history` is to keep", hint);
        }
        if !self.mode.keeps_history() && !self.history_ignore.is_empty() {
            return refuse(
                "history_ignore",
                "`history_ignore` needs `mode: history`",
                "set that (--mode history), or remove it",
            );
        }
        match self.history_ignore.iter().find(|field| self.key.iter().any(|key| is_within(key, field))) {
            Some(field) => {
                refuse("history_ignore", format!("`{field}` is in the key, so it cannot be ignored"), "take it out")
            }
            None => Ok(()),
        }
    }

    fn check_fields(&self) -> Result<()> {
        let keys: Vec<String> = self.key_paths().collect();
        for (at, field) in keys.iter().enumerate() {
            if field.is_empty() || keys[..at].contains(field) {
                return refuse("key", "a key field is empty or named twice", "name each field once");
            }
            if !self.selection.keeps(field) {
                let message = format!("the key field `{field}` is excluded");
                return refuse("exclude", message, "a key is always loaded; take it out of `exclude`");
            }
        }
        for (field, options) in &self.columns {
            let is_json = options.nested == Some(Nested::Json) || options.ty == Some(Type::Json);
            if let Some(key) = keys.iter().find(|key| is_json && is_within(key, field)) {
                let message = format!("`{field}` stays JSON, so `{key}` cannot be a key");
                return refuse("columns", message, "remove one of the two settings");
            }
            if options.nested == Some(Nested::Json) && options.ty.is_some_and(|ty| ty != Type::Json) {
                let message = format!("`{field}` has both `nested: json` and another type");
                return refuse("columns", message, "remove one of the two settings");
            }
        }
        Ok(())
    }

    fn check_names_and_limits(&self) -> Result<()> {
        if self.name.is_empty() {
            return refuse("name", "the table's name is empty", "give it one with `name` (--table)");
        }
        if let Some(schema) = &self.schema
            && (schema.is_empty() || schema.contains('\0') || schema.eq_ignore_ascii_case(crate::STATE_SCHEMA))
        {
            return refuse("schema", format!("the schema {schema:?} cannot hold tables"), "choose another");
        }
        if !(1..=DEEPEST).contains(&self.limits.max_depth) {
            let hint = format!("use 1 to {}", DEEPEST);
            return refuse("max_depth", "`max_depth` is out of range", hint);
        }
        if self.limits.max_record_size > LARGEST {
            let hint = format!("use at most {}", LARGEST);
            return refuse("max_record_size", "`max_record_size` is out of range", hint);
        }
        Ok(())
    }
}
