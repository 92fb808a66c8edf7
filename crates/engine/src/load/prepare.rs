//! Turns the records that a table has gathered into a load that is ready to write: reduces them, evolves the schema,
//! and makes the plan.

use alluvion_core::{
    Applied, Catalog, Correction, Deletes, Error, Event, EventKind, Extract, LoadPlan, Mode, Part, Position, Result,
    RowAccess, STATE_SCHEMA, SyncState, SystemColumns, TableState,
};
use jiff::Timestamp;

use super::changes::Numbering;
use super::loader::Loader;
use super::unchanged::{Kept, Writes};
use super::{finish, retype};
use crate::buffer::pending::Pending;
use crate::buffer::reduce::Reduced;
use crate::job::context::JobContext;
use crate::schema::evolution::{Evolution, Placement};
use crate::schema::owner;
use crate::schema::preflight::{self, Cleanup, Preconditions};

/// Where a load leaves its table.
#[derive(Default)]
pub struct LoadEnd {
    /// None keeps the stored one, if that is still good.
    pub position: Option<Position>,
    pub sweep: bool,
    /// The source has given every row.
    pub is_whole: bool,
    /// See [`SyncState::unfinished`].
    pub unfinished: Option<String>,
    /// See [`SyncState::awaits_copy`]. No stored position is good then.
    pub awaits_copy: bool,
    pub writes: Writes,
}

/// The new catalog, where the load lies in it, what has changed, and the columns to clear.
type Evolved = (Catalog, Vec<Option<Placement>>, Vec<Event>, Vec<(usize, String)>);

/// A load that is ready to be written.
pub struct Prepared {
    pub plan: LoadPlan,
    pub pending: Pending,
    pub reduced: Reduced,
    pub placements: Vec<Option<Placement>>,
    pub mode: Mode,
    /// See [`finish::Finisher::lists_changes`].
    pub lists_changes: bool,
    pub numbering: Numbering,
    /// The fields of the plan's `unsent_columns`.
    pub unsent_fields: Vec<usize>,
    /// It is a new copy that [appends deletes](Table::appends_deletes).
    pub appends_deletes: bool,
    pub events: Vec<Event>,
    /// How many rows it has gathered for each table of the catalog, outdated versions included.
    pub read: Vec<u64>,
    pub kept: Kept,
}

impl Prepared {
    /// How many live rows a sweep, a replace or a correction has taken.
    pub fn deleted(&self, applied: &Applied) -> u64 {
        match self.plan.mode {
            Mode::Replace => applied.live_before,
            Mode::Append => applied.counts.first().map_or(0, |root| root.deleted),
            Mode::Merge | Mode::History => applied.lost,
        }
    }
}

impl Loader<'_> {
    /// A tenant then holds the table's write lock, until the load is published.
    pub fn prepare(&mut self, context: &mut JobContext<'_>, pending: Pending, end: LoadEnd) -> Result<Prepared> {
        let load = self.catch_up_with_tenants(context).and_then(|()| self.plan_load(context, pending, end));
        load.inspect_err(|_| context.release_write_locks())
    }

    fn plan_load(&mut self, context: &mut JobContext<'_>, mut pending: Pending, end: LoadEnd) -> Result<Prepared> {
        let _span = tracing::info_span!("phase", phase = "prepare").entered();
        self.refuse_unlisted_masks(&pending)?;
        self.guard_hidden_columns(&pending, context.options)?;
        self.warn_of_records(&pending);
        let mut reduced = pending.reduce(self.table.mode, &context.options.stop)?;
        let is_copy = self.table.extract == Extract::Log && self.table.source.takes_queries() && end.is_whole;
        if self.table.extract != Extract::Log && !self.table.cursor.is_empty() {
            self.check_duplicates(&mut pending, &reduced.tied, context.options)?;
        } else if self.table.cursor.is_empty() && (is_copy || self.table.extract == Extract::Full) {
            self.check_duplicates(&mut pending, &reduced.outdated, context.options)?;
        }
        // Such a destination cannot apply a delete to a row that it has just been given.
        if self.table.mode.replaces_all() && context.destination.capabilities().rows == RowAccess::AppendOnly {
            reduced.outdate_deleted();
        }
        let (mut catalog, placements, mut events, cleared) = self.evolve(context, &mut pending, end.is_whole)?;
        events.splice(0..0, self.preconditions.events.clone());
        self.check_named_columns(&catalog)?;
        let column_of = |&field: &usize| {
            let place = placements[0].as_ref()?.columns[field].filter(|_| self.table.mode.matches_by_key())?;
            Some((field, catalog.root().columns[place].name.clone()))
        };
        let (unsent_fields, unsent_columns) = pending.tally.unsent_fields.iter().filter_map(column_of).unzip();
        let mut rows = vec![0; catalog.tables.len()];
        for (placement, shape) in placements.iter().zip(&pending.shape.tables) {
            placement.iter().for_each(|placement| rows[placement.table] = shape.rows);
        }
        let has_earlier_rows = self.preconditions.state.version > 0 && !self.preconditions.cleanup.starts_over;
        let appends_deletes = self.table.appends_deletes && end.is_whole && has_earlier_rows;
        let numbering = Numbering::advance(&mut catalog, &pending, self.sequence_base, appends_deletes);
        let LoadEnd { writes, is_whole, .. } = end;
        let mut plan = self.plan(context, catalog, end, &pending, unsent_columns, rows.clone());
        plan.cleared_columns.extend(cleared);
        let mut load = Prepared {
            plan,
            pending,
            reduced,
            placements,
            mode: self.table.mode,
            lists_changes: self.table.lists_changes(),
            numbering,
            unsent_fields,
            appends_deletes,
            events,
            read: rows,
            kept: Kept::default(),
        };
        self.keep_unchanged(context, &mut load, writes, is_whole)?;
        self.delete_unmatched(context, &mut load);
        // `verify` and its repair look only at current versions.
        if writes != Writes::Repaired {
            load.keep_earlier_versions(&context.options.stop)?;
        }
        Ok(load)
    }

    fn warn_of_records(&mut self, pending: &Pending) {
        let (table, tally) = (self.table, &pending.tally);
        if tally.rejected > 0 {
            self.warn(format!("rejected {} of {} records; see {}.rejected", tally.rejected, tally.read, STATE_SCHEMA));
        }
        if tally.half_characters > 0 {
            let message = format!(
                "{} of the characters were cut in half, as an emoji can be, and became U+FFFD",
                tally.half_characters
            );
            self.preconditions.events.push(Event::new(EventKind::ValuesAdjusted, self.name.clone(), None, message));
        }
        let (ignored, has_marker) = (tally.ignored_deletes, table.source.delete_marker.is_some());
        let has_no_flag = table.system_columns == SystemColumns::None;
        let message = if ignored > 0 && table.mode.appends() {
            format!("left out {ignored} deletes, since `system_columns: none` has no flag for them")
        } else if ignored > 0 && has_marker {
            format!("rows that were deleted at the source ({ignored}) stay in the table, since deletes are ignored")
        } else if has_no_flag && table.mode.matches_by_key() && table.deletes == Deletes::Ignore && !has_marker {
            "rows deleted at the source stay in the table; `deletes: hard` (--deletes hard) removes them".to_owned()
        } else {
            return;
        };
        self.warn(message);
    }

    fn evolve(&self, context: &mut JobContext<'_>, pending: &mut Pending, is_whole: bool) -> Result<Evolved> {
        let (table, state) = (self.table, &self.preconditions.state);
        let mut catalog = state.catalog.clone();
        let events = if is_whole { self.take_new_types(context, &mut catalog, pending)? } else { Vec::new() };
        let (retry, destination) = (context.options.retry(), &mut *context.destination);
        let capabilities = destination.capabilities();
        let mut evolution = Evolution {
            rules: self.rules,
            catalog,
            events,
            table_names: context.table_names.of(&self.name.schema),
            reserved_columns: capabilities.reserved_columns,
            cleared: (capabilities.narrows_types && capabilities.rows == RowAccess::Update).then(Vec::new),
            has_had_first_load: self.has_had_first_load,
            adopt: &mut |name, new| retry.run(|| preflight::adopt_new(table, state, name, new, destination)),
        };
        let placements = evolution.absorb(&mut pending.shape)?;
        let Evolution { mut catalog, events, cleared, .. } = evolution;
        if is_whole {
            self.note_source_types(&mut catalog, pending);
        }
        if preflight::has_unmatchable_ids(table, &catalog) {
            let message = "the table gains child tables, but its rows were appended and their keys may repeat";
            return Err(Error::config(message).hint("run once with --full-refresh --mode replace"));
        }
        catalog.appended =
            table.mode.appends() || (catalog.appended && (table.mode.matches_by_key() || !table.tenant.is_empty()));
        Ok((catalog, placements, events, cleared.unwrap_or_default()))
    }

    fn check_named_columns(&self, catalog: &Catalog) -> Result<()> {
        let is_unknown =
            |(.., name): &(_, _, &String)| !catalog.root().columns.iter().any(|column| column.name == **name);
        let Some((key, purpose, name)) = self.table.named_columns().find(is_unknown) else { return Ok(()) };
        let hint =
            "name a column as the destination does; `alluvion schema` and `alluvion discover --preview` show them";
        Err(Error::config(format!("there is no column {name} to {purpose}")).hint(hint).at_key(key))
    }

    fn plan(
        &self,
        context: &JobContext<'_>,
        catalog: Catalog,
        end: LoadEnd,
        pending: &Pending,
        unsent_columns: Vec<String>,
        rows: Vec<u64>,
    ) -> LoadPlan {
        let (table, Preconditions { state, cleanup, keys_are_new, .. }) = (self.table, &self.preconditions);
        let mut syncs = state.syncs.clone();
        syncs.retain(|sync_state| !owner::is_own(sync_state, self.sync, table));
        let is_newcomer = self.sync_state().is_none() && !syncs.is_empty();
        let keeps_rows = !end.sweep && !cleanup.starts_over && !table.mode.replaces_all();
        let has_new_filter = self.preconditions.new_filter.is_some()
            || self.sync_state().is_some_and(|sync_state| sync_state.has_new_filter);
        // A read that gives no position leaves the earlier one, unless it has done away with the rows behind that.
        let keeps_position = self.is_loaded() && !owner::is_exclusive(table) && !context.options.refreshes(table);
        let own_rows = owner::own_rows(state, self.sync, table);
        syncs.push(SyncState {
            was_exclusive: own_rows.as_ref().is_some_and(|own| own.has_forgotten_jobs),
            has_new_filter: has_new_filter && keeps_rows,
            position: end.position.or_else(|| self.position().filter(|_| keeps_position && !end.awaits_copy).cloned()),
            awaits_copy: end.awaits_copy.then(|| self.cleared_columns()),
            column_order: self.column_order(pending),
            unfinished: end.unfinished,
            job_id: context.job.id.clone(),
            extracted_at: context.job.started_at,
            loaded_at: Timestamp::now(),
            ..owner::new_sync_state(self.sync, table)
        });
        let has_versions = finish::has_versions(table.mode, &catalog);
        let is_needed = |part: &Part| match part {
            Part::Rows => pending.shape.tables[0].rows > pending.tally.present_keys,
            Part::SoftDeletes if !has_versions && !table.matches_whole_rows() => false,
            Part::KeptKeys if !table.merges_by_key() => false,
            Part::UnchangedValues => !unsent_columns.is_empty(),
            Part::Ranks => matches!(pending.files.correction, Some(Correction::ByLoadTime { .. })),
            _ => pending.tally.parts.contains(part),
        };
        let parts = [
            Part::Rows,
            Part::SoftDeletes,
            Part::DeletedKeys,
            Part::KeptKeys,
            Part::UnchangedValues,
            Part::Ranks,
            Part::Rejected,
        ];
        let Cleanup { starts_over, columns, tables, rejected_content, .. } = cleanup.clone();
        let lost_columns = retype::lost_columns(&catalog, pending);
        let versioning = self.versioning(context, &catalog, pending);
        let newest_wins = self.newest_wins(&catalog, pending).filter(|_| keeps_rows);
        LoadPlan {
            state: TableState { version: state.version + 1, catalog, syncs, digests: state.digests.clone() },
            job: context.job.clone(),
            mode: match (keys_are_new, starts_over) {
                (true, _) => Mode::Merge,
                (false, true) => Mode::Replace,
                (false, false) => table.mode,
            },
            // Without a key, a copy cannot tell a row that is gone from one that has changed.
            deletes: if end.sweep && table.matches_whole_rows() { Deletes::Hard } else { table.deletes },
            is_refresh: self.preconditions.is_refresh,
            keys_are_new: *keys_are_new,
            sweep: (end.sweep || (pending.tally.truncated_at.is_some() && !table.mode.keeps_history()))
                && !keys_are_new,
            sweep_within: table.range.clone().or(pending.range.clone()).filter(|range| range.sweeps),
            own_rows,
            tenant: table.tenant.clone(),
            replaced: self.preconditions.replaced(table),
            parts: parts.into_iter().filter(is_needed).collect(),
            rows,
            unsent_columns,
            cleared_columns: columns,
            narrowed_columns: Vec::new(),
            cleared_tables: tables,
            clear_rejected: rejected_content,
            grants: table.grants.clone(),
            indexes: table.indexes.clone(),
            partition_by: table.partition_by.clone(),
            dry_run: context.options.dry_run,
            compare: None,
            lost_columns,
            newest_wins,
            is_newcomer,
            drops_digests_from: None,
            matches_census: false,
            expected_live: None,
            overlaps: false,
            versioning,
        }
    }
}
