//! One table while a job loads it: turns what has been gathered into a plan, and keeps the record of what is committed.

use alluvion_core::{
    Applied, Catalog, Correction, Counts, Deletes, Error, Event, EventKind, Extract, LoadPlan, Mode, Part, Position,
    Result, RowAccess, STATE_SCHEMA, Status, SyncState, SystemColumns, Table, TableName, TableOutcome, TableState,
};
use jiff::Timestamp;

use super::changes::Numbering;
use super::unchanged::{Kept, Writes};
use super::{finish, guard, retype};
use crate::RunOptions;
use crate::buffer::pending::Pending;
use crate::buffer::reduce::Reduced;
use crate::job::context::JobContext;
use crate::job::report::Record;
use crate::schema::evolution::{Evolution, Placement, values_adjusted};
use crate::schema::owner;
use crate::schema::preflight::{self, Cleanup, Preconditions};
use crate::shred::Rules;

pub struct Loader<'a> {
    pub name: &'a TableName,
    pub rules: &'a Rules<'a>,
    pub table: &'a Table,
    sync: Option<&'a str>,
    pub preconditions: Preconditions,
    /// The first load is over, so that changes of shape are drift.
    pub has_had_first_load: bool,
    /// The fields of the config that no record has had so far.
    pub unmet_fields: Vec<&'a String>,
    /// What is added to the number of a log's change, for its place among those of earlier runs.
    pub sequence_base: i64,
    /// All that has been committed so far.
    pub done: Record,
}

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

impl<'a> Loader<'a> {
    pub fn new(sync: Option<&'a str>, name: &'a TableName, rules: &'a Rules<'a>) -> Self {
        Self {
            name,
            rules,
            table: rules.table,
            sync,
            preconditions: Preconditions::new(preflight::new_state(rules.table, name)),
            has_had_first_load: false,
            unmet_fields: rules.configured.iter().collect(),
            sequence_base: 0,
            done: Record::default(),
        }
    }

    /// Reads the table's state, and refuses a table that this sync may not load.
    pub fn preflight(&mut self, context: &mut JobContext<'_>, full_refresh: bool) -> Result<()> {
        context.lock_for_writing([&*self])?;
        let found = self.read_preconditions(context, full_refresh);
        context.release_write_locks();
        found.map_err(|error| self.retried_if_overtaken(error))?;
        // Drift is change since an earlier job, not since an earlier step of the first one.
        self.has_had_first_load = self.first_load_is_over();
        Ok(())
    }

    pub(super) fn read_preconditions(&mut self, context: &mut JobContext<'_>, full_refresh: bool) -> Result<()> {
        let _span = tracing::info_span!("phase", phase = "preflight").entered();
        let preflight = || preflight::preflight(self.sync, self.rules, self.name, full_refresh, context.destination);
        let mut found = context.options.retrying(preflight)?;
        found.check_history(self.table, context.options.drop_history)?;
        let earlier = std::mem::replace(&mut self.preconditions, found);
        for warning in earlier.events.into_iter().filter(|event| event.kind == EventKind::Warning) {
            self.warn(warning.message);
        }
        Ok(())
    }

    /// For a table of a log, which gets no load while its source has no change.
    pub fn check_rollback(&self, context: &mut JobContext<'_>) -> Result<()> {
        let Preconditions { state, is_refresh, cleanup, .. } = &self.preconditions;
        if *is_refresh || cleanup.starts_over || self.position().is_none() {
            return Ok(());
        }
        context.options.retrying(|| context.destination.stored().map_or(Ok(()), |stored| stored.check_rollback(state)))
    }

    fn first_load_is_over(&self) -> bool {
        self.has_values() && self.sync_state().is_none_or(|sync_state| sync_state.unfinished.is_none())
    }

    pub fn has_values(&self) -> bool {
        self.preconditions.state.catalog.root().columns.iter().any(|column| column.has_values)
    }

    pub fn sync_state(&self) -> Option<&SyncState> {
        owner::own_state(&self.preconditions.state, self.sync, self.table)
    }

    pub fn position(&self) -> Option<&Position> {
        self.sync_state()?.position.as_ref()
    }

    /// Whether this sync has loaded the table, and not only the first steps of it.
    pub fn is_loaded(&self) -> bool {
        self.sync_state().is_some_and(|sync_state| sync_state.unfinished.is_none())
    }

    /// How many syncs have loaded the rows that this one can meet.
    pub fn syncs_of_share(&self) -> usize {
        let syncs = self.preconditions.state.syncs.iter();
        syncs.filter(|other| !owner::is_other_tenant(other, self.sync, self.table)).count()
    }

    pub fn has_other_syncs(&self) -> bool {
        self.syncs_of_share() > usize::from(self.sync_state().is_some())
    }

    /// Lets other syncs in as soon as the config does, although an idle log may bring no load for a long time.
    pub fn announce_sharing(&mut self, context: &mut JobContext<'_>) -> Result<()> {
        if !self.table.is_shared || self.sync_state().is_none_or(|sync_state| sync_state.is_shared) {
            return Ok(());
        }
        let Some(mut state) = context.destination.state().table_state(self.name)? else { return Ok(()) };
        for sync_state in state.syncs.iter_mut().filter(|sync_state| owner::is_own(sync_state, self.sync, self.table)) {
            sync_state.was_exclusive |= std::mem::take(&mut sync_state.exclusive);
            sync_state.is_shared = true;
        }
        context.destination.state().advance(&TableState { version: state.version + 1, ..state })?;
        self.preflight(context, context.options.refreshes(self.table))
    }

    /// Whether the table has rows from somebody else, up to a known position, and none from this sync yet.
    pub fn takes_over(&self) -> bool {
        let columns = &self.preconditions.state.catalog.root().columns;
        self.table.resume_from.is_some()
            && self.sync_state().is_none()
            && !self.preconditions.has_new_origin
            && (columns.iter().any(|column| column.is_adopted) || (self.table.is_forwarded && self.table.adopt))
    }

    pub fn warn(&mut self, message: String) {
        self.warn_on(None, message);
    }

    pub fn warn_on(&mut self, topic: Option<String>, message: String) {
        let message = self.table.with_refresh_command(message);
        let is_repeated = |event: &Event| event.message == message;
        if !self.done.events.iter().chain(&self.preconditions.events).any(is_repeated) {
            let warning = Event::new(EventKind::Warning, self.name.clone(), None, message);
            self.preconditions.events.push(Event { topic, ..warning });
        }
    }

    pub fn warn_of_gap(&mut self, reason: &str) {
        self.warn(format!("rows or values may be missing, because {reason}; --full-refresh reloads the table"));
    }

    /// Whether a table of a log can be copied again unasked. Append would store its rows twice.
    pub fn can_copy_again(&self) -> bool {
        !self.table.mode.appends() || self.table.appends_deletes
    }

    /// See [`owner::may_sweep`].
    pub fn may_sweep(&self) -> bool {
        owner::may_sweep(&self.preconditions.state, self.sync, self.table)
    }

    pub fn warn_of_new_copy(&mut self, reason: &str) {
        let need = if self.can_copy_again() { "is copied again" } else { "needs a new copy" };
        self.warn(format!("the table {need}, because {reason}"));
    }

    /// Whether the extract is a safe ground for a sweep. A replace cannot do without that.
    pub fn may_delete_the_rest(&mut self, complete: bool, pending: &Pending) -> Result<bool> {
        let table = self.table;
        let replaces = table.mode.replaces_all() || self.preconditions.cleanup.starts_over;
        if replaces || table.matches_whole_rows() {
            let cut_off =
                Error::data("the source did not confirm that the extract is complete, so nothing was replaced");
            return if complete { Ok(!replaces) } else { Err(cut_off.hint("run it again")) };
        }
        if !table.mode.sweeps() || table.deletes == Deletes::Ignore || !self.may_sweep() {
            return Ok(false);
        }
        let doubt = match pending.tally.unidentified {
            _ if !complete => "the source did not confirm that the extract is complete".to_owned(),
            0 => return Ok(true),
            count => format!("the key of {count} of the rejected records could not be read"),
        };
        self.warn(format!("the sweep for deleted rows was skipped, because {doubt}"));
        Ok(false)
    }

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
        if is_copy || self.table.extract == Extract::Full {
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
        self.keep_unchanged(context, &mut load, writes, is_whole).map(|()| load)
    }

    /// Sees what a load has done before it commits, and may refuse it.
    pub fn review(&self, load: &Prepared, applied: Applied, options: &RunOptions) -> Result<Record> {
        let (table, tally, catalog) = (self.table, &load.pending.tally, &load.plan.state.catalog);
        self.check_files(load, &applied)?;
        // A truncate is stated by the source, not guessed from what an extract lacks.
        if tally.truncated_at.is_none() && !options.allow_mass_delete {
            self.guard_mass_delete(load, &applied)?;
        }
        let removed = applied.counts.first().map_or(0, |root| root.deleted);
        let loses_data = removed > applied.live_before || !load.plan.lost_columns.is_empty();
        if let Some(refusal) = self.preconditions.new_key.as_ref().filter(|_| loses_data) {
            return Err(refusal.clone());
        }
        if applied.unfilled > 0 {
            return Err(Error::data("the log has left out unchanged values of rows that are missing from the table"));
        }
        let deleted = load.deleted(&applied);
        let mut record = Record {
            outcomes: Vec::new(),
            events: load.events.clone(),
            ddl: applied.ddl,
            comparison: applied.comparison,
            time: None,
        };
        let mut warn = |message| record.events.push(Event::new(EventKind::Warning, self.name.clone(), None, message));
        if let Some(earlier) =
            self.earlier_origin().filter(|_| deleted > 0 && !table.mode.appends() && !options.refreshes(self.table))
        {
            warn(format!(
                "the table was last loaded from {earlier}, and this load from {} deleted {deleted} of its rows; {}",
                table.source.origin,
                guard::OTHER_SOURCE_HINT
            ));
        }
        let was_kept = self.sync_state().is_some_and(|sync_state| !sync_state.mode.replaces_all());
        let is_unasked = !options.refreshes(table) && self.preconditions.new_key.is_none();
        if was_kept && is_unasked && table.mode.replaces_all() && removed > 0 {
            warn(format!("`mode` is now replace, which removed the {removed} rows of earlier appends or merges"));
        }
        if applied.taken > 0 {
            warn(format!(
                "{} keys were taken from another sync of the table, whose rows are overwritten; to keep both, give each sync a table of its own",
                applied.taken
            ));
        }
        for (at, adjusted) in applied.adjusted {
            record.events.push(values_adjusted(catalog, at, &adjusted.column, adjusted.count, adjusted.rule));
        }

        // Narrowing writes rows again that have been counted.
        if !load.plan.narrowed_columns.is_empty() {
            return Ok(Record { outcomes: self.done.outcomes.clone(), events: load.events.clone(), ..record });
        }
        let mut read = load.read.clone();
        read[0] = tally.read;
        for (at, applied) in applied.counts.into_iter().enumerate() {
            let name = catalog.name_of(at);
            let (rejected, unchanged) = (if at == 0 { tally.rejected } else { 0 }, load.unchanged(at, applied));
            let mut counts = Counts { read: read[at], rejected, unchanged, ..applied };
            counts += self.done.outcomes.get(at).map(|outcome| outcome.counts).unwrap_or_default();
            record.outcomes.push(TableOutcome { name, status: Status::Succeeded, counts, error: None, hint: None });
        }
        Ok(record)
    }

    /// Takes note of a load that has been committed.
    pub fn note_commit(&mut self, state: TableState, record: Record) {
        self.done.outcomes = record.outcomes;
        self.done.events.extend(record.events);
        self.done.ddl.extend(record.ddl);
        self.done.comparison = record.comparison;
        self.preconditions = Preconditions::new(state);
    }

    /// For a job that goes on after its first load, perhaps for months. From then on, changes of shape are drift.
    pub fn note_first_load(&mut self) {
        self.has_had_first_load |= self.first_load_is_over();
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
            is_newcomer,
            drops_digests_from: None,
            matches_census: false,
            expected_live: None,
            overlaps: false,
            versioning,
        }
    }
}
