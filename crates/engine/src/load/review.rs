//! The last check of a load, after its rows are written and before it commits. It also makes the load's counts and warnings.

use alluvion_core::{Applied, Counts, Error, Event, EventKind, Result, Status, TableOutcome};

use super::guard;
use super::loader::Loader;
use super::prepare::Prepared;
use crate::RunOptions;
use crate::job::report::LoadReport;
use crate::schema::evolution::values_adjusted;

impl Loader<'_> {
    /// Sees what a load has done before it commits, and may refuse it.
    pub fn review(&self, load: &Prepared, applied: Applied, options: &RunOptions) -> Result<LoadReport> {
        let (table, tally, catalog) = (self.table, &load.pending.tally, &load.plan.state.catalog);
        self.check_files(load, &applied)?;
        // The guard does not apply to a truncate, which the source has stated explicitly.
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
        let mut report = LoadReport {
            outcomes: Vec::new(),
            events: load.events.clone(),
            ddl: applied.ddl,
            comparison: applied.comparison,
            time: None,
        };
        let mut warn = |message| report.events.push(Event::new(EventKind::Warning, self.name.clone(), None, message));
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
            report.events.push(values_adjusted(catalog, at, &adjusted.column, adjusted.count, adjusted.rule));
        }

        // Narrowing rewrites rows that were already counted.
        if !load.plan.narrowed_columns.is_empty() {
            return Ok(LoadReport { outcomes: self.done.outcomes.clone(), events: load.events.clone(), ..report });
        }
        let mut read = load.read.clone();
        read[0] = tally.read;
        for (at, applied) in applied.counts.into_iter().enumerate() {
            let name = catalog.name_of(at);
            let (rejected, unchanged) = (if at == 0 { tally.rejected } else { 0 }, load.unchanged(at, applied));
            let mut counts = Counts { read: read[at], rejected, unchanged, ..applied };
            counts += self.done.outcomes.get(at).map(|outcome| outcome.counts).unwrap_or_default();
            report.outcomes.push(TableOutcome { name, status: Status::Succeeded, counts, error: None, hint: None });
        }
        Ok(report)
    }
}
