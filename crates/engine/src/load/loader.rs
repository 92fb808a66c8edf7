//! One table while a job loads it: its stored state, its warnings, and what has been committed so far.
//! The other files of this folder add the steps of a load to [`Loader`], starting with `prepare`.

use alluvion_core::{Deletes, Error, Event, EventKind, Position, Result, SyncState, Table, TableName, TableState};

use crate::buffer::pending::Pending;
use crate::job::context::JobContext;
use crate::job::report::LoadReport;
use crate::schema::owner;
use crate::schema::preflight::{self, Preconditions};
use crate::shred::Rules;

pub struct Loader<'a> {
    pub name: &'a TableName,
    pub rules: &'a Rules<'a>,
    pub table: &'a Table,
    pub(super) sync: Option<&'a str>,
    pub preconditions: Preconditions,
    /// The first load is over, so schema changes count as drift.
    pub has_had_first_load: bool,
    /// The fields of the config that no record has had so far.
    pub unmet_fields: Vec<&'a String>,
    /// Added to the number of a log's change, so that it sorts after those of earlier jobs.
    pub sequence_base: i64,
    /// All that has been committed so far.
    pub done: LoadReport,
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
            done: LoadReport::default(),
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

    /// Checks for a rolled-back table at the start, since a CDC table gets no load while its source has no changes.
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

    /// How many syncs have loaded the table, not counting other tenants.
    pub fn syncs_of_share(&self) -> usize {
        let syncs = self.preconditions.state.syncs.iter();
        syncs.filter(|other| !owner::is_other_tenant(other, self.sync, self.table)).count()
    }

    pub fn has_other_syncs(&self) -> bool {
        self.syncs_of_share() > usize::from(self.sync_state().is_some())
    }

    /// Stores `shared` at once, so that other syncs can load the table. An idle log may bring no load for a long time.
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

    /// Whether this sync continues another tool's table from `resume_from`, and has not loaded it yet.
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

    /// Whether a CDC table can be copied again without the user's consent. Append would store its rows twice.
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

    /// Whether the rows that the extract lacks may be swept. An incomplete extract is an error for a replace.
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

    /// Takes note of a load that has been committed.
    pub fn note_commit(&mut self, state: TableState, report: LoadReport) {
        self.done.outcomes = report.outcomes;
        self.done.events.extend(report.events);
        self.done.ddl.extend(report.ddl);
        self.done.comparison = report.comparison;
        self.preconditions = Preconditions::new(state);
    }

    /// Ends the first load in a job that keeps running afterwards. From then on, schema changes count as drift.
    pub fn note_first_load(&mut self) {
        self.has_had_first_load |= self.first_load_is_over();
    }
}
