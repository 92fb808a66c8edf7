//! Skips an unchanged load of a table that is replaced or has no key. Either all its rows are skipped, or none.

use alluvion_core::{Digests, Mode, Result};

use super::records::Grain;
use super::{Writes, forget};
use crate::job::context::JobContext;
use crate::load::loader::Loader;
use crate::load::prepare::Prepared;

impl Loader<'_> {
    pub(super) fn keep_whole(
        &self,
        context: &mut JobContext<'_>,
        load: &mut Prepared,
        writes: Writes,
        has_all: bool,
    ) -> Result<()> {
        let digests = load.plan.state.digests.clone();
        let is_step = load.plan.leaves_unfinished();
        // The digests of the steps of a first load are added up.
        let earlier = if load.plan.keys_are_new { digests.whole } else { (has_all || is_step).then_some(0) };
        let Some(earlier) = earlier else {
            if load.read[0] > 0 || load.plan.sweep {
                forget(&mut load.plan);
            }
            return Ok(());
        };
        // In a file without a key, the order of the rows may carry meaning, so it counts in the digest.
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
}
