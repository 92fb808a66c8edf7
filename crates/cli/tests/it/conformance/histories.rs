//! Seeded random histories under every mode, extract, kind of delete and spelling of the system columns.
//!
//! `ALLUVION_ROUNDS=50` runs that many histories for each combination in place of one.

use alluvion_core::{Deletes, Extract, Mode, SystemColumns, Unchanged};
use fastrand::Rng;

use super::random::Author;
use super::script::{Case, Ending};
use super::trial::{Conditions, Trial};
use super::warehouse::Warehouse;
use crate::sample::{covering, is_exhaustive};

/// Each with the number of jobs in a history.
const KINDS: [(Mode, Extract, usize); 7] = [
    (Mode::Append, Extract::Full, 3),
    (Mode::Append, Extract::Incremental, 3),
    (Mode::Replace, Extract::Full, 3),
    (Mode::Merge, Extract::Full, 6),
    (Mode::Merge, Extract::Incremental, 5),
    (Mode::History, Extract::Full, 6),
    (Mode::History, Extract::Incremental, 5),
];

pub fn full_appends_match_the_model<W: Warehouse>() {
    histories::<W>(0);
}

pub fn incremental_appends_match_the_model<W: Warehouse>() {
    histories::<W>(1);
}

pub fn replaces_match_the_model<W: Warehouse>() {
    histories::<W>(2);
}

pub fn full_merges_match_the_model<W: Warehouse>() {
    histories::<W>(3);
}

pub fn incremental_merges_match_the_model<W: Warehouse>() {
    histories::<W>(4);
}

pub fn full_histories_match_the_model<W: Warehouse>() {
    histories::<W>(5);
}

pub fn incremental_histories_match_the_model<W: Warehouse>() {
    histories::<W>(6);
}

/// Each kind with each spelling, and each kind of delete under both values of `unchanged`. A slow destination has each
/// kind, each spelling, each kind of delete both in a merge and outside one, and `keep` wherever it applies.
fn combinations<W: Warehouse>(kind: usize) -> Vec<Case> {
    let mut all = Vec::new();
    for (mode, extract, _) in KINDS {
        let can_keep = W::MERGES && mode != Mode::Append;
        for system_columns in [SystemColumns::Sync, SystemColumns::Celigo, SystemColumns::Sdc, SystemColumns::None] {
            for deletes in [Deletes::Soft, Deletes::Hard, Deletes::Ignore] {
                let case = |unchanged| Case { system_columns, deletes, unchanged, ..Case::new(mode, extract) };
                all.extend([Unchanged::Rewrite].into_iter().chain(can_keep.then_some(Unchanged::Keep)).map(case));
            }
        }
    }
    all.retain(|case| match case.mode {
        Mode::History => W::MERGES && case.deletes != Deletes::Hard,
        _ => (case.system_columns, case.deletes) != (SystemColumns::None, Deletes::Soft),
    });
    let mut sample = covering(all, 7, |&Case { mode, extract, system_columns, deletes, unchanged, .. }| {
        let kind = format!("{mode:?} {extract:?}");
        // Only a job's id shows that a row has been kept.
        let has_job = matches!(system_columns, SystemColumns::Sync | SystemColumns::Celigo);
        let kept = (unchanged == Unchanged::Keep && has_job).then(|| format!("{kind} kept"));
        let features = match W::IS_SLOW {
            true => vec![
                kind,
                format!("{system_columns:?}"),
                format!("{deletes:?} {:?}", [mode == Mode::Merge, mode == Mode::History]),
            ],
            false => vec![format!("{kind} {system_columns:?}"), format!("{kind} {deletes:?} {unchanged:?}")],
        };
        features.into_iter().chain(kept).collect()
    });
    sample.retain(|case| (case.mode, case.extract) == (KINDS[kind].0, KINDS[kind].1));
    sample
}

fn histories<W: Warehouse>(kind: usize) {
    let rounds = std::env::var("ALLUVION_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let ((.., jobs), first_seed) = (KINDS[kind], (kind as u64 + 1) * 1_000_000);
    let jobs = if W::IS_SLOW && !is_exhaustive() { 2 } else { jobs };
    for (seed, base) in (first_seed..).zip(combinations::<W>(kind).repeat(rounds)) {
        let mut random = Rng::with_seed(seed);
        let case = Case {
            has_key: matches!(base.mode, Mode::Merge | Mode::History) || random.bool(),
            has_cursor: random.u8(..3) == 0,
            items_have_key: random.bool(),
            parts_have_key: random.bool(),
            ..base
        };
        let (mut trial, mut author) = (Trial::<W>::new(case), Author::new(case, random));
        trial.notes.push(format!("seed {seed}"));
        (0..jobs).for_each(|_| play_job(&mut trial, &mut author, case.mode));
    }
}

fn play_job<W: Warehouse>(trial: &mut Trial<W>, author: &mut Author, mode: Mode) {
    let entries = author.next_job();
    trial.step_size = author.step_size();
    trial.offer(&entries);

    if !entries.is_empty() && author.one_in(6) {
        let ending = Ending::BreaksAt(author.random.usize(..entries.len()));
        trial.notes.push(format!("{ending:?}"));
        let error = trial.run(Conditions { ending, ..Default::default() }).unwrap_err();
        assert!(error.description().contains("the source broke off"), "{error}");
        trial.expect_finished_steps();
    }
    let mut ending = if author.one_in(8) { Ending::Unconfirmed } else { Ending::Complete };
    trial.notes.push(format!("{ending:?}"));
    if mode == Mode::Replace && ending == Ending::Unconfirmed {
        let error = trial.run(Conditions { ending, ..Default::default() }).unwrap_err();
        assert!(error.description().contains("nothing was replaced"), "{error}");
        trial.expect_unchanged();
        ending = Ending::Complete;
    }
    let forecast = (author.one_in(5) && !trial.has_taken_steps()).then(|| {
        let forecast = trial.run(Conditions { ending, dry_run: true, ..Default::default() }).unwrap();
        trial.expect_unchanged();
        forecast
    });
    let outcomes = trial.run(Conditions { ending, ..Default::default() }).unwrap();
    trial.expect_done(ending);
    // In steps, a row may be inserted and then updated.
    if let Some(forecast) = forecast.filter(|_| !trial.has_taken_steps()) {
        assert_eq!(forecast, outcomes, "the counts of the dry run");
    }
}
