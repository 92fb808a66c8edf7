//! Seeded random histories under every mode, extract, kind of delete and spelling of the system columns.
//!
//! `ALLUVION_ROUNDS=50` runs that many histories for each combination in place of one.

use alluvion_core::{Deletes, Extract, Mode, SystemColumns};
use fastrand::Rng;

use super::random::Author;
use super::script::{Case, Ending};
use super::trial::{Conditions, Trial};
use super::warehouse::{Warehouse, sampled};

pub fn full_appends_match_the_model<W: Warehouse>() {
    every_combination::<W>(Case::new(Mode::Append, Extract::Full), 3, 1_000_000);
}

pub fn incremental_appends_match_the_model<W: Warehouse>() {
    every_combination::<W>(Case::new(Mode::Append, Extract::Incremental), 3, 2_000_000);
}

pub fn replaces_match_the_model<W: Warehouse>() {
    every_combination::<W>(Case::new(Mode::Replace, Extract::Full), 3, 3_000_000);
}

pub fn full_merges_match_the_model<W: Warehouse>() {
    every_combination::<W>(Case::new(Mode::Merge, Extract::Full), 6, 4_000_000);
}

pub fn incremental_merges_match_the_model<W: Warehouse>() {
    every_combination::<W>(Case::new(Mode::Merge, Extract::Incremental), 5, 5_000_000);
}

fn every_combination<W: Warehouse>(base: Case, jobs: usize, first_seed: u64) {
    let rounds = std::env::var("ALLUVION_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let combinations = [SystemColumns::Sync, SystemColumns::Celigo, SystemColumns::Sdc, SystemColumns::None]
        .into_iter()
        .flat_map(|spelling| [Deletes::Soft, Deletes::Hard, Deletes::Ignore].map(|deletes| (spelling, deletes)))
        .filter(|combination| *combination != (SystemColumns::None, Deletes::Soft));
    let seeded = (first_seed..).zip(std::iter::repeat_n(combinations, rounds).flatten());
    for (seed, (system_columns, deletes)) in sampled::<W, _>(seeded, first_seed as usize * 3) {
        let mut random = Rng::with_seed(seed);
        let case = Case {
            system_columns,
            deletes,
            has_key: base.mode == Mode::Merge || random.bool(),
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
