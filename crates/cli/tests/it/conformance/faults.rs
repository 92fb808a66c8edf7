//! A fault at every call that a job makes to its database. The retry, or the next run, must give the undisturbed result.

use alluvion_core::{Class, Error, Extract, Mode};
use serde_json::json;

use super::script::{Case, Ending, Entry, ROOT};
use super::tap::{Fault, INJECTED, Tap};
use super::trial::{Conditions, Trial};
use super::warehouse::Warehouse;
use crate::sample::{covering, is_exhaustive, some};

pub fn a_merge_retries_a_transient_fault_at_any_call<W: Warehouse>() {
    Story::full(Mode::Merge).retry_each_call::<W>();
}

pub fn a_merge_is_whole_after_a_permanent_fault_at_any_call<W: Warehouse>() {
    Story::full(Mode::Merge).stop_at_each_call::<W>();
}

pub fn a_history_retries_a_transient_fault_at_any_call<W: Warehouse>() {
    Story::full(Mode::History).retry_each_call::<W>();
}

pub fn a_history_is_whole_after_a_permanent_fault_at_any_call<W: Warehouse>() {
    Story::full(Mode::History).stop_at_each_call::<W>();
}

pub fn a_history_whose_commit_has_lost_its_reply_gains_no_version<W: Warehouse>() {
    Story::in_steps(Mode::History).lose_each_reply::<W>();
}

pub fn an_append_retries_a_transient_fault_at_any_call<W: Warehouse>() {
    Story::in_steps(Mode::Append).retry_each_call::<W>();
}

pub fn an_append_resumes_after_a_permanent_fault_at_any_call<W: Warehouse>() {
    Story::in_steps(Mode::Append).stop_at_each_call::<W>();
}

pub fn a_replace_is_all_or_nothing_after_a_permanent_fault_at_any_call<W: Warehouse>() {
    Story::full(Mode::Replace).stop_at_each_call::<W>();
}

pub fn a_commit_whose_reply_is_lost_counts_once<W: Warehouse>() {
    let stories = [Story::full(W::merge_or(Mode::Replace)), Story::in_steps(Mode::Append)];
    for story in some(stories, 1, if W::IS_SLOW { 1 } else { 2 }) {
        story.lose_each_reply::<W>();
    }
}

/// A job to disturb, and the one before it, if any.
struct Story {
    case: Case,
    earlier: Option<Vec<Entry>>,
    job: Vec<Entry>,
}

impl Story {
    /// Updates, inserts, deletes, sweeps, rejects, adds a column and widens another.
    fn full(mode: Mode) -> Self {
        let earlier = (1..=4).map(|id| Entry::Record(json!({"id": id, "amount": id, "items": [{"sku": "a"}, {}]})));
        let job = vec![
            Entry::Record(json!({"id": 1, "amount": 1.5, "items": [{"sku": "b"}]})),
            Entry::Record(json!({"id": 2, "gone": true})),
            Entry::mistyped(3),
            Entry::Record(json!({"id": 5})),
        ];
        Self { case: Case::new(mode, Extract::Full), earlier: Some(earlier.collect()), job }
    }

    /// A first load into an empty database, whose second step adds a child table.
    fn in_steps(mode: Mode) -> Self {
        let job = vec![
            Entry::Record(json!({"id": 1, "serial": 1})),
            Entry::mistyped(2),
            Entry::Checkpoint,
            Entry::Record(json!({"id": 1, "serial": 2, "items": [{"sku": "a"}]})),
        ];
        Self { case: Case::new(mode, Extract::Incremental), earlier: None, job }
    }

    fn lose_each_reply<W: Warehouse>(&self) {
        let calls = self.undisturbed_calls::<W>();
        let commits: Vec<usize> = (0..calls.len()).filter(|&call| calls[call] == "COMMIT").collect();
        assert!(!commits.is_empty());
        // The first commit of a database records the job, and the last two the freshness and the job's end.
        for call in
            if W::IS_SLOW && !is_exhaustive() { &commits[commits.len().saturating_sub(3)..][..1] } else { &commits }
                .iter()
                .copied()
        {
            let fault = Fault { call, class: Class::Transient, takes_effect: true };
            self.retry(self.begin::<W>(), fault, &calls[call]);
            let mut trial = self.begin::<W>();
            stop(&mut trial, Fault { class: Class::System, ..fault }, &calls[call]);
            finish(trial);
        }
    }

    fn retry_each_call<W: Warehouse>(&self) {
        for &(call, ref description) in &self.calls_to_disturb::<W>(1) {
            self.retry(self.begin::<W>(), Fault { call, class: Class::Transient, takes_effect: false }, description);
        }
    }

    /// While failed runs commit nothing they share a database, each getting one call further than the last. That is
    /// quicker, and whatever harm one of them does is still there for the run that finishes the job.
    fn stop_at_each_call<W: Warehouse>(&self) {
        let mut unchanged = None;
        for &(call, ref description) in &self.calls_to_disturb::<W>(2) {
            // Without a log, these are read only for a warning, and a fault fails nothing.
            if description.to_lowercase().ends_with(" order by log_id") {
                continue;
            }
            let mut trial = unchanged.take().unwrap_or_else(|| self.begin::<W>());
            let steps = stop(&mut trial, Fault { call, class: Class::System, takes_effect: false }, description);
            // A first run makes `_alluvion`, and DDL may have committed, after which the calls are no longer the same.
            let has_new_state = self.earlier.is_none() && trial.warehouse.has_state();
            if steps == 0 && !has_new_state && trial.warehouse.has_transactional_ddl() {
                unchanged = Some(trial);
            } else {
                finish(trial);
            }
        }
        unchanged.into_iter().for_each(finish);
    }

    /// One of each kind: the same words, whatever the names and values among them.
    fn calls_to_disturb<W: Warehouse>(&self, seed: u64) -> Vec<(usize, String)> {
        let kind = |(_, call): &(usize, String)| {
            let words = call.split(' ').filter(|word| word.chars().all(|letter| letter.is_ascii_alphabetic()));
            vec![words.take(3).chain(call.to_lowercase().contains("_alluvion\".").then_some("state")).collect()]
        };
        let seed = seed * 10 + self.case.mode as u64;
        let calls = covering(self.undisturbed_calls::<W>().into_iter().enumerate(), seed, kind);
        if W::IS_SLOW { some(calls, seed, 1) } else { calls }
    }

    fn undisturbed_calls<W: Warehouse>(&self) -> Vec<String> {
        let (mut trial, tap) = (self.begin::<W>(), Tap::default());
        trial.run(Conditions { tap: tap.clone(), ..Default::default() }).unwrap();
        trial.expect_done(Ending::Complete);
        tap.calls()
    }

    fn begin<W: Warehouse>(&self) -> Trial<W> {
        let mut trial = Trial::new(self.case);
        self.earlier.iter().for_each(|earlier| trial.load(earlier));
        trial.offer(&self.job);
        trial
    }

    fn retry<W: Warehouse>(&self, mut trial: Trial<W>, fault: Fault, description: &str) {
        disturb(&mut trial, fault, description).unwrap();
        trial.expect_done(Ending::Complete);
        self.expect_each_record_counted_once(&mut trial);
    }

    fn expect_each_record_counted_once<W: Warehouse>(&self, trial: &mut Trial<W>) {
        let jobs = self.earlier.iter().chain([&self.job]);
        let mut expected: Vec<usize> = jobs.map(|job| job.iter().filter_map(Entry::text).count()).collect();
        let outcomes = trial.warehouse.reader().history().jobs(10).unwrap().into_iter().flat_map(|job| job.tables);
        let mut read: Vec<usize> =
            outcomes.filter(|outcome| outcome.name.table == ROOT).map(|outcome| outcome.counts.read as usize).collect();
        expected.sort_unstable();
        read.sort_unstable();
        assert_eq!(read, expected, "the records that each job has read");
    }
}

fn disturb<W: Warehouse>(trial: &mut Trial<W>, fault: Fault, description: &str) -> Result<(), Error> {
    let tap = Tap::failing(fault);
    trial.notes.push(format!("{fault:?} at: {description}"));
    let result = trial.run(Conditions { tap: tap.clone(), ..Default::default() });
    // Further on, a statement may hold its job's id.
    let opening = |call: &str| call.chars().take(40).collect::<String>();
    assert_eq!(
        tap.calls().get(fault.call).map(|call| opening(call)),
        Some(opening(description)),
        "the call that failed"
    );
    result.map(drop)
}

/// Gives the number of steps that the failed run has kept.
fn stop<W: Warehouse>(trial: &mut Trial<W>, fault: Fault, description: &str) -> usize {
    match disturb(trial, fault, description) {
        Err(error) => assert!(error.description().contains(INJECTED), "{error}"),
        // A run that finds `_alluvion` made after all goes on.
        Ok(()) => assert!(fault.takes_effect, "the fault went unnoticed"),
    }
    // Between the two renames of a change of type, the column has another name.
    if description.contains("RENAME COLUMN \"_ALLUVION_NEW") { 0 } else { trial.expect_whole_steps() }
}

fn finish<W: Warehouse>(mut trial: Trial<W>) {
    trial.run(Conditions::default()).unwrap();
    trial.expect_done(Ending::Complete);
}
