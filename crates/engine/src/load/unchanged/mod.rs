//! `unchanged: keep`: leaves the records that are as stored out of a load, and keeps the table's digests up.
//!
//! Every load that writes a row stores its digest, or that it has none. So a row that is still there has the values of its
//! digest. Whether it is there, the table's census says at once; failing that, the destination looks for the row.

pub mod digest;
mod layers;
mod records;

use alluvion_core::{
    Catalog, Census, Counts, Destination, Digests, Error, Extract, Layer, LoadPlan, Mode, Part, Result, StoredTables,
    SyncState, Unchanged,
};

use self::digest::Scheme;
pub use self::layers::NewLayer;
use self::layers::{Entries, Fetch};
use self::records::{Grain, Listing, Records};
use super::loader::{Loader, Prepared};
use crate::buffer::row_set::RowSet;
use crate::job::context::JobContext;

/// Which of its records a load writes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Writes {
    /// Those that differ from their stored digests.
    #[default]
    Changed,
    All,
    /// Those in which the destination finds a difference. It overlooks some that a digest shows, such as white space in
    /// JSON, so this load stores no new digest.
    Repaired,
}

/// What a load leaves out, and the digests that it stores.
#[derive(Default)]
pub struct Kept {
    /// The numbers of the records that are left out, under a merge by key.
    pub records: RowSet,
    roots: u64,
    /// How many records the load has, and how many live rows for each table of the catalog.
    count: u64,
    live: Vec<u64>,
    pub layer: Option<NewLayer>,
}

impl Prepared {
    /// How many rows of a table have been left as they are, beside those that have been written.
    pub fn unchanged(&self, table: usize, written: Counts) -> u64 {
        match (table, self.kept.roots) {
            (0, roots) | (_, roots @ 0) => roots,
            _ => self.kept.live[table].saturating_sub(written.inserted + written.updated),
        }
    }

    /// Has records written after all. None stands for all.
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
    /// `is_whole` is the source's word that it has given every record.
    pub fn keep_unchanged(
        &self,
        context: &mut JobContext<'_>,
        load: &mut Prepared,
        writes: Writes,
        is_whole: bool,
    ) -> Result<()> {
        let (table, plan) = (self.table, &mut load.plan);
        let is_off = table.unchanged == Unchanged::Rewrite || table.is_only_compared;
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
        let is_plain = tally.present_keys == 0 && tally.truncated_at.is_none() && table.range.is_none();
        let is_first = self.sync_state().is_none() || plan.keys_are_new;
        let reads_all = plan.sweep || (is_whole && (table.extract != Extract::Incremental || is_first));
        let replaces = table.mode.replaces_all() && plan.sync_state().is_some_and(|own| own.unfinished.is_none());
        let has_all = is_plain && plan.state.syncs.len() == 1 && (reads_all || replaces);
        let writes = if plan.keys_are_new || tally.truncated_at.is_some() { Writes::All } else { writes };
        match table.merges_by_key() {
            true => self.keep_by_key(context, load, writes, has_all),
            false => self.keep_whole(context, load, writes, has_all),
        }
    }

    /// Whether the stored digests still tell what a record would be stored as.
    fn digests_hold(&self, catalog: &Catalog, clears_columns: bool) -> bool {
        let (table, state, cleanup) = (self.table, &self.preconditions.state, &self.preconditions.cleanup);
        // Another mode or `deletes` would treat flagged rows and children otherwise.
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
        // A shared row belongs to the sync that has written it last. A lost column keeps values that the records lack.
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

    /// None where there is no stored census to compare it with.
    fn new_census(&self, context: &mut JobContext<'_>, digests: &Digests) -> Result<Option<Census>> {
        let catalog = &self.preconditions.state.catalog;
        let take = |_| context.options.retrying(|| stored(context.destination)?.census(catalog));
        digests.census.as_ref().map(take).transpose()
    }

    /// The live rows after a load that has all records, or all that its earlier steps have not.
    fn expected_live(&self, load: &Prepared) -> Vec<u64> {
        let earlier = |at: usize| self.done.outcomes.get(at).filter(|_| load.plan.keys_are_new);
        let live = load.kept.live.iter().enumerate();
        live.map(|(at, live)| live + earlier(at).map_or(0, |outcome| outcome.counts.inserted)).collect()
    }

    /// For a table that is replaced, or has no key: either all rows stay, or none.
    fn keep_whole(
        &self,
        context: &mut JobContext<'_>,
        load: &mut Prepared,
        writes: Writes,
        has_all: bool,
    ) -> Result<()> {
        let digests = load.plan.state.digests.clone();
        let is_step = load.plan.sync_state().is_some_and(|sync_state| sync_state.unfinished.is_some());
        // The steps of a first load add up.
        let earlier = if load.plan.keys_are_new { digests.whole } else { (has_all || is_step).then_some(0) };
        let Some(earlier) = earlier else {
            if load.read[0] > 0 || load.plan.sweep {
                forget(&mut load.plan);
            }
            return Ok(());
        };
        // Without a key, the order of its rows may be all that a file has.
        let grain = Grain::Whole { has_order: self.table.key.is_empty() && self.table.source.is_files() };
        let whole = Some(self.digest(context, load, grain)?.whole.wrapping_add(earlier));
        let is_same = has_all && writes == Writes::Changed && whole == digests.whole;
        if is_same && digests.census.is_some() && self.new_census(context, &digests)? == digests.census {
            (load.plan.mode, load.plan.sweep) = (Mode::Append, false);
            load.write_no_rows();
            load.keep(load.kept.count);
            return Ok(());
        }
        forget(&mut load.plan);
        if writes != Writes::Repaired || whole == digests.whole {
            load.plan.state.digests = Digests { seed: digests.seed, whole, ..Digests::default() };
            load.plan.expected_live = has_all.then(|| self.expected_live(load));
        }
        Ok(())
    }

    fn keep_by_key(
        &self,
        context: &mut JobContext<'_>,
        load: &mut Prepared,
        writes: Writes,
        has_all: bool,
    ) -> Result<()> {
        let (options, budget) = (context.options, load.pending.budget.keys / 3);
        let mut records = self.digest(context, load, Grain::ByKey)?;
        load.plan.state.digests.whole = None;
        let (digests, is_continued) = (load.plan.state.digests.clone(), load.plan.keys_are_new);
        // The key of a rejected record keeps its row, and so its digest.
        let has_all = has_all && load.pending.tally.rejected == 0;
        let census = if writes == Writes::Changed && has_all { self.new_census(context, &digests)? } else { None };
        let is_restored = census.iter().zip(&digests.census).any(|(now, then)| now.latest != then.latest);
        let census = census.filter(|now| Some(now) == digests.census.as_ref());
        let (compares, forgets_absent) = (writes != Writes::All && !is_restored, has_all && load.plan.sweep);

        let fetch =
            &mut |places: &[i64]| options.retrying(|| stored(context.destination)?.digest_blocks(self.name, places));
        let mut earlier = Entries::new(budget);
        if compares {
            let blocks = digests.layers.iter().map(|layer| u64::from(layer.blocks)).sum();
            let keys = if has_all { None } else { records.entries.keys(blocks)? };
            earlier.fetch(&digests.layers, keys.as_deref(), fetch)?;
        }
        if writes == Writes::Repaired {
            let found = records.compare(&mut earlier, Listing::Outdated, budget, &options.stop)?;
            load.plan.state.digests.census = None;
            return add_layer(load, found.changes, false, fetch);
        }
        let stored_size: u64 = digests.layers.iter().map(|layer| layer.size).sum();
        let starts_anew = is_restored || (forgets_absent && (!compares || stored_size > 2 * records.count));
        let listing = match (starts_anew, forgets_absent) {
            (true, _) => Listing::All,
            (false, true) => Listing::ChangedAndAbsent,
            (false, false) => Listing::Changed,
        };
        let found = records.compare(&mut earlier, listing, budget, &options.stop)?;

        let roots = found.unchanged.len();
        load.kept.records = found.unchanged;
        load.keep(roots);
        load.plan.matches_census = census.is_some();
        // Each live row has a digest, and so a record if there are as many.
        load.plan.sweep &= census.as_ref().is_none_or(|census| census.live.first() != Some(&found.known_live));
        let is_idle = roots == load.kept.count && !load.plan.sweep;
        if roots > 0 && load.plan.sweep && !load.plan.parts.contains(&Part::KeptKeys) {
            load.plan.parts.push(Part::KeptKeys);
        }
        if roots > 0 && census.is_none() {
            load.plan.parts.insert(0, Part::Unchanged);
        } else if roots > 0 && roots == load.kept.count {
            load.write_no_rows();
        }
        if !is_idle || (roots > 0 && census.is_none()) {
            load.plan.state.digests.census = None;
            // The next load of a database's table by its cursor or its log would outdate a census unused.
            let is_used = self.table.extract == Extract::Full || !self.table.source.takes_queries();
            let knows_all =
                forgets_absent || is_continued || digests.layers.is_empty() || (compares && found.absent == 0);
            load.plan.expected_live = (has_all && knows_all && is_used).then(|| self.expected_live(load));
        }
        add_layer(load, found.changes, starts_anew, fetch)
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

fn add_layer(load: &mut Prepared, mut entries: Entries, starts_anew: bool, fetch: &mut Fetch<'_>) -> Result<()> {
    let plan = &mut load.plan;
    if (entries.count == 0 && !starts_anew) || plan.dry_run {
        return Ok(());
    }
    let is_first_load = plan.keys_are_new;
    let layers = &mut plan.state.digests.layers;
    let merged = layers.split_off(match starts_anew {
        true => 0,
        // Its steps have no key in common.
        false if is_first_load => layers.len(),
        false => layers::staying(layers, entries.count),
    });
    if !starts_anew {
        entries.fetch(&merged, None, fetch)?;
    }
    let new = NewLayer::new(plan.state.version, entries, layers.is_empty())?;
    let is_apart = |layer: &Layer| layer.inline.is_none() && layer.blocks > 0;
    if merged.iter().chain([&new.layer]).any(is_apart) {
        plan.drops_digests_from = Some(layers.last().map_or(0, |layer| layer.places().end));
    }
    plan.parts.extend(is_apart(&new.layer).then_some(Part::Digests));
    layers.extend((new.layer.blocks > 0).then(|| new.layer.clone()));
    load.kept.layer = Some(new);
    Ok(())
}
