//! `unchanged: keep`: leaves unchanged records out of a load, and keeps the table's digests up to date.
//!
//! Every load that writes a row stores its digest, or that it has none. So a row that still exists has the values that
//! its digest stands for. A matching census proves that all rows exist. Otherwise the destination looks for each row.

mod by_key;
pub mod digest;
mod layers;
mod records;
mod whole;

use alluvion_core::{
    Catalog, Census, Counts, Destination, Digests, Error, Extract, LoadPlan, Part, Result, StoredTables, SyncState,
    Unchanged,
};

use self::digest::Scheme;
pub use self::layers::NewLayer;
use self::records::{Grain, Records};
use super::loader::Loader;
use super::prepare::Prepared;
use crate::buffer::row_set::RowSet;
use crate::job::context::JobContext;

/// Which of its records a load writes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Writes {
    /// The records that differ from their stored digests.
    #[default]
    Changed,
    All,
    /// The records in which the destination finds a difference. It ignores some differences that change a digest, such
    /// as white space in JSON, so this load stores no new digest.
    Repaired,
}

/// What a load leaves out, and the digests that it stores.
#[derive(Default)]
pub struct Kept {
    /// The numbers of the records that are left out, under a merge by key.
    pub records: RowSet,
    roots: u64,
    /// How many records the load has. `live` is the number of its live rows for each table of the catalog.
    count: u64,
    live: Vec<u64>,
    pub layer: Option<NewLayer>,
}

impl Prepared {
    /// How many rows of a table were skipped as unchanged.
    pub fn unchanged(&self, table: usize, written: Counts) -> u64 {
        match (table, self.kept.roots) {
            (0, roots) | (_, roots @ 0) => roots + written.unchanged,
            _ => self.kept.live[table].saturating_sub(written.inserted + written.updated),
        }
    }

    /// Marks skipped records to be written after all. None stands for all records.
    pub fn write_again(&mut self, records: Option<&[u64]>) {
        match records {
            Some(records) => records.iter().for_each(|record| self.kept.records.remove(*record)),
            None => self.kept.records = RowSet::default(),
        }
        self.keep(self.kept.records.len());
    }

    fn keep(&mut self, roots: u64) {
        let (all, written) = (u128::from(self.read[0].max(1)), u128::from(self.kept.count - roots));
        let share = |rows: &u64| if roots == 0 { *rows } else { (u128::from(*rows) * written).div_ceil(all) as u64 };
        (self.plan.rows, self.kept.roots) = (self.read.iter().map(share).collect(), roots);
    }

    fn write_no_rows(&mut self) {
        self.plan.parts.retain(|part| matches!(part, Part::KeptKeys | Part::Rejected));
    }
}

impl Loader<'_> {
    /// Takes the unchanged records out of the load. `is_whole` says that the source has sent every record.
    pub fn keep_unchanged(
        &self,
        context: &mut JobContext<'_>,
        load: &mut Prepared,
        writes: Writes,
        is_whole: bool,
    ) -> Result<()> {
        let (table, plan) = (self.table, &mut load.plan);
        // Under `newest_wins`, only the destination knows which records it writes.
        let is_off = table.unchanged == Unchanged::Rewrite || table.is_only_compared || plan.newest_wins.is_some();
        if is_off || !self.digests_hold(&plan.state.catalog, !plan.cleared_columns.is_empty()) {
            forget(plan);
        }
        if is_off {
            return Ok(());
        }
        let _span = tracing::info_span!("phase", phase = "find what has changed").entered();
        if plan.state.digests.is_empty() {
            plan.state.digests.seed = uuid::Uuid::new_v4().as_u64_pair().1;
        }
        let tally = &load.pending.tally;
        let is_plain = tally.present_keys == 0
            && tally.truncated_at.is_none()
            && table.range.is_none()
            && load.pending.range.is_none();
        let is_first = self.sync_state().is_none() || plan.keys_are_new;
        let reads_all = plan.sweep || (is_whole && (table.extract != Extract::Incremental || is_first));
        let replaces = table.mode.replaces_all() && plan.sync_state().is_some_and(|own| own.unfinished.is_none());
        let has_all = is_plain && plan.state.syncs.len() == 1 && (reads_all || replaces);
        // A tenant's refresh cannot drop the digests, which other tenants share, so it writes all records instead.
        let is_refresh = self.preconditions.is_refresh && !table.tenant.is_empty();
        let writes = if plan.keys_are_new || tally.truncated_at.is_some() || is_refresh { Writes::All } else { writes };
        match table.merges_by_key() {
            true => self.keep_by_key(context, load, writes, has_all),
            false => self.keep_whole(context, load, writes, has_all),
        }
    }

    /// Whether the stored digests are still valid for this load's settings and catalog.
    fn digests_hold(&self, catalog: &Catalog, clears_columns: bool) -> bool {
        let (table, state, cleanup) = (self.table, &self.preconditions.state, &self.preconditions.cleanup);
        // Another `mode` or `deletes` would treat flagged rows and child rows differently.
        let is_alike = |earlier: &SyncState| {
            earlier.mode == table.mode && earlier.settings.get("deletes") == table.settings.get("deletes")
        };
        let has_same_rules =
            self.sync_state().map_or_else(|| !state.syncs.is_empty() && state.syncs.iter().all(is_alike), is_alike);
        let mut columns = state
            .catalog
            .tables
            .iter()
            .zip(&catalog.tables)
            .flat_map(|(old, new)| old.columns.iter().zip(&new.columns));
        let is_cleaned = cleanup.starts_over || clears_columns || !cleanup.tables.is_empty();
        let outlasts = |(old, new)| if table.merges_by_key() { digest::outlasts(old, new) } else { old.is_like(new) };
        has_same_rules && !state.digests.are_outdated && !is_cleaned && columns.all(outlasts)
    }

    fn digest(&self, context: &JobContext<'_>, load: &mut Prepared, grain: Grain) -> Result<Records> {
        let Prepared { plan, pending, placements, reduced, kept, .. } = load;
        // Two things go into the seed. The sync's name does, since a shared row belongs to its last writer. So do the
        // columns that the source has dropped, since their stored values are not in the records.
        let names = context.sync.filter(|_| self.table.is_shared).into_iter();
        let names = names.chain(plan.lost_columns.iter().map(String::as_str));
        let seed = names.fold(plan.state.digests.seed, |seed, name| digest::hash(name.as_bytes(), seed));
        let scheme = Scheme::of_columns(&pending.shape, placements, &plan.state.catalog, seed);
        let records = Records::digest(pending, reduced, &scheme, grain, &context.options.stop)?;
        (kept.count, kept.live) = (records.count, vec![0; plan.rows.len()]);
        for (placement, live) in placements.iter().zip(&records.live) {
            placement.iter().for_each(|placement| kept.live[placement.table] = *live);
        }
        Ok(records)
    }

    /// Takes a census of the tables now. None if there is no stored census to compare it with.
    fn new_census(&self, context: &mut JobContext<'_>, digests: &Digests) -> Result<Option<Census>> {
        let catalog = &self.preconditions.state.catalog;
        let take = |_| context.options.retrying(|| stored(context.destination)?.census(catalog));
        digests.census.as_ref().map(take).transpose()
    }

    /// How many live rows each table will have after this load and any earlier steps, which together have all records.
    fn expected_live(&self, load: &Prepared) -> Vec<u64> {
        let earlier = |at: usize| self.done.outcomes.get(at).filter(|_| load.plan.keys_are_new);
        let live = load.kept.live.iter().enumerate();
        live.map(|(at, live)| live + earlier(at).map_or(0, |outcome| outcome.counts.inserted)).collect()
    }
}

fn forget(plan: &mut LoadPlan) {
    if !std::mem::take(&mut plan.state.digests).layers.is_empty() {
        plan.drops_digests_from = Some(0);
    }
}

fn stored(destination: &mut dyn Destination) -> Result<&mut dyn StoredTables> {
    destination.stored().ok_or_else(|| Error::bug("the destination cannot search its rows"))
}
