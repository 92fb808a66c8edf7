//! Skips the unchanged records of a table that is merged by key, one by one.

use alluvion_core::{Extract, Layer, Part, Result};

use super::layers::{self, Entries, Fetch, NewLayer};
use super::records::{Grain, Listing};
use super::{Writes, stored};
use crate::job::context::JobContext;
use crate::load::loader::Loader;
use crate::load::prepare::Prepared;

impl Loader<'_> {
    pub(super) fn keep_by_key(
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
        // A rejected record keeps its stored row and digest, so the load no longer covers every row.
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
        // Every live row has a digest. If the load has a record for each of them, there is nothing to sweep.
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
            // Take no census of a database table that is read by cursor or log. The next load would outdate it without
            // using it.
            let is_used = self.table.extract == Extract::Full || !self.table.source.takes_queries();
            let knows_all =
                forgets_absent || is_continued || digests.layers.is_empty() || (compares && found.absent == 0);
            load.plan.expected_live = (has_all && knows_all && is_used).then(|| self.expected_live(load));
        }
        add_layer(load, found.changes, starts_anew, fetch)
    }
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
        // The steps of a first load share no keys, so there is nothing to merge.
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
