//! Fills in a table's defaults.

use indexmap::IndexMap;

use super::{RecordLimits, Table, mode_without_merge, refuse};
use crate::config::added::AddedColumn;
use crate::config::{mask, placeholders};
use crate::text::word;
use crate::{
    ColumnOptions, Deletes, Extract, Increments, Mask, MaskRule, Mode, Nested, Result, Selection, SourceTable,
    TableOptions, Tenant, Type, is_within,
};

impl Table {
    pub fn resolve(mut source: SourceTable, options: TableOptions) -> Result<Self> {
        source.reconciles_unasked &= options.reconcile != Some(false);
        let settings = options.to_remember();
        let system_columns = options.system_columns.unwrap_or_default();
        let added =
            options.add_columns.into_iter().flatten().map(|(name, template)| AddedColumn::parse(name, &template));
        let added_columns = added.collect::<Result<Vec<_>>>()?;
        let tenant = Tenant::new(options.tenant_columns.unwrap_or_default(), &added_columns)?;
        let mut key = options.key.unwrap_or_else(|| source.key.clone());
        key.retain(|field| !tenant.has_field(field));
        let cursor = options.cursor.unwrap_or_else(|| source.cursor.clone().into_iter().collect());
        let deleted_field = options.deleted_field.or_else(|| source.deleted_field.clone());
        let is_bookmarked = !cursor.is_empty() || source.increments == Increments::ByOwnState;
        let extract = options.extract.unwrap_or(if is_bookmarked { Extract::Incremental } else { Extract::Full });
        let is_shared = options.shared.unwrap_or(false);
        // A database's log gives the whole old row of a table that has no key.
        let can_merge = !key.is_empty()
            || (extract == Extract::Log && source.takes_queries() && source.key.is_empty() && !is_shared);
        let mode = options.mode.unwrap_or(if can_merge { Mode::Merge } else { mode_without_merge(extract) });
        if (mode.matches_by_key() && !can_merge) || (mode.keeps_history() && key.is_empty()) {
            let hint = "name the fields that identify a record with `key` (--key), or use append or replace";
            return refuse("mode", format!("`mode: {}` needs a key", word(mode)), hint);
        }
        let default_deletes = if mode.keeps_history() { Deletes::Soft } else { system_columns.default_deletes() };
        let naming = options.naming.unwrap_or(system_columns.default_naming());
        let filled = |key, template: Option<String>| {
            template.map(|template| placeholders::fill(key, &template, &source, naming)).transpose()
        };
        let mut table = Self {
            name: filled("name", options.name)?.unwrap_or_else(|| source.bare_name().to_owned()),
            schema: filled("schema", options.schema)?,
            source,
            system_columns,
            naming,
            extract,
            log_obstacle: None,
            mode,
            key,
            tenant,
            cursor,
            lookback: options.lookback,
            reconcile: options.reconcile.unwrap_or(false),
            deletes: options.deletes.unwrap_or(default_deletes),
            unchanged: options.unchanged.unwrap_or(system_columns.default_unchanged()),
            history_ignore: options.history_ignore.unwrap_or_default(),
            deleted_field,
            nested: options.nested.unwrap_or_default(),
            unpacks_json: options.nested.is_some_and(|nested| nested != Nested::Json),
            drift: options.drift.unwrap_or_default(),
            on_error: options.on_error.unwrap_or_default(),
            selection: Selection {
                include: options.include,
                exclude: options.exclude.unwrap_or_default(),
                ..Selection::default()
            },
            columns: options.columns.unwrap_or_default(),
            added_columns,
            masks: options.masks.unwrap_or_default(),
            mask_key: options.mask_key,
            condition: options.condition,
            range: None,
            allow_mass_delete: options.allow_mass_delete.unwrap_or(false),
            adopt: options.adopt.unwrap_or(false),
            is_shared,
            resume_from: options.resume_from,
            adopted_types: IndexMap::new(),
            is_forwarded: false,
            appends_deletes: false,
            finds_load_times: false,
            is_only_compared: false,
            refresh_command: None,
            grants: options.grants.unwrap_or_default(),
            indexes: options.indexes.unwrap_or_default(),
            partition_by: options.partition_by,
            limits: RecordLimits {
                max_depth: options.max_depth.unwrap_or(64),
                max_record_size: options.max_record_size.unwrap_or(RecordLimits::USUAL_SIZE),
                max_columns: options.max_columns,
                max_child_tables: options.max_child_tables.unwrap_or(500),
            },
            settings,
        };
        let needed_keys: Vec<String> = table.key_paths().collect();
        if let Some(include) = &mut table.selection.include {
            include.extend(needed_keys);
            include.extend(table.added_columns.iter().map(|column| column.name.clone()));
        }
        table.resolve_rounding(options.round)?;
        table.check_added_columns()?;
        table.gather_masks()?;
        table.check_masks()?;
        table.resolve_tenant()?;
        table.check()?;
        if table.matches_whole_rows() && table.unpacks_anything() {
            table.leave_log("it has no key, which is needed to find the rows of its unpacked JSON".to_owned());
        }
        Ok(table)
    }

    fn gather_masks(&mut self) -> Result<()> {
        let mut of_columns = Vec::new();
        for (field, ColumnOptions { mask, when, .. }) in &self.columns {
            if mask.is_none() && when.is_some() {
                return refuse("columns", format!("`{field}` has `when` but no `mask`"), "add the mask");
            }
            let when = when.clone().unwrap_or_default();
            of_columns.extend(mask.map(|mask| MaskRule { field: field.clone(), mask, when, is_optional: false }));
        }
        self.masks.splice(0..0, of_columns);
        self.masks.retain(|rule| {
            rule.mask != Mask::None && !self.selection.exclude.iter().any(|excluded| is_within(&rule.field, excluded))
        });
        self.selection.masks = mask::fingerprints(&self.masks, self.mask_key.as_ref());
        Ok(())
    }

    /// Gives the table's `round` to the fields that have none of their own.
    fn resolve_rounding(&mut self, default: Option<bool>) -> Result<()> {
        for (field, options) in &mut self.columns {
            if options.round == Some(true) && !options.ty.is_some_and(Type::is_number) {
                return refuse("columns", format!("`{field}` has `round`, but no number type"), "declare its `type`");
            }
            options.round = options.round.or(default);
        }
        Ok(())
    }

    /// Tenant columns are text unless declared otherwise, since inferred types could differ between tenants.
    fn resolve_tenant(&mut self) -> Result<()> {
        if self.is_shared && !self.tenant.is_empty() {
            return refuse("shared", "`shared` is not needed where `tenant_columns` keep the syncs apart", "remove it");
        }
        for (field, value) in self.tenant.values() {
            if self.hides(field) {
                let message = format!("the tenant column `{field}` is masked or excluded");
                return refuse("tenant_columns", message, "load it as it is");
            }
            let ty = *self.columns.entry(field.clone()).or_default().ty.get_or_insert(Type::Text);
            // `07` and `7` would count as two tenants, but be stored as the same number.
            if ty.is_number() && !value.parse::<i128>().is_ok_and(|number| number.to_string() == *value) {
                let message = format!("the tenant column `{field}` is {ty}, and `{value}` is not a plain whole number");
                return refuse("tenant_columns", message, "write it without leading zeros, or leave it text");
            }
        }
        Ok(())
    }
}
