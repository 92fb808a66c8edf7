//! One database and one model, taken through the same jobs.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use alluvion_core::{ByteSize, Extract, JobStamp, Mode, Result, TableOutcome};
use alluvion_engine::{RunOptions, SyncSpec};

use super::model::{Address, Model, Row};
use super::script::{Case, Ending, Entry, ScriptedSource};
use super::tables::Tables;
use super::tap::Tap;
use super::versions::as_of;
use super::warehouse::Warehouse;

pub struct Trial<W> {
    tables: Tables,
    pub step_size: ByteSize,
    /// Printed if the trial fails.
    pub notes: Vec<String>,
    case: Case,
    /// The tables as they were before the current job.
    model: Model,
    /// For a history: the model after each job that is over.
    past: Vec<Model>,
    log: Vec<Entry>,
    job_start: usize,
    job_number: usize,
    steps: Mutex<BTreeSet<usize>>,
    /// Each run, with the number of its job: a job that fails is run again.
    runs: RefCell<Vec<(JobStamp, usize)>>,
    pub warehouse: W,
}

/// What sets one run of a job apart from an ordinary one.
pub struct Conditions<'a> {
    pub ending: Ending,
    pub dry_run: bool,
    pub tap: Tap,
    pub meanwhile: &'a dyn Fn(),
}

impl Default for Conditions<'_> {
    fn default() -> Self {
        Self { ending: Ending::Complete, dry_run: false, tap: Tap::default(), meanwhile: &|| {} }
    }
}

impl<W: Warehouse> Trial<W> {
    pub fn new(case: Case) -> Self {
        let warehouse = W::fresh();
        Self {
            tables: Tables::new(case),
            step_size: ByteSize(1),
            notes: vec![format!("{case:?}")],
            case,
            model: Model::new(case, W::MERGES),
            past: Vec::new(),
            log: Vec::new(),
            job_start: 0,
            job_number: 0,
            steps: Mutex::default(),
            runs: RefCell::default(),
            warehouse,
        }
    }

    /// Runs a job undisturbed, and checks the tables.
    pub fn load(&mut self, entries: &[Entry]) {
        self.offer(entries);
        self.run(Conditions::default()).unwrap();
        self.expect_done(Ending::Complete);
    }

    /// Puts the next job's entries into the source.
    pub fn offer(&mut self, entries: &[Entry]) {
        self.job_number += 1;
        self.job_start = self.log.len();
        self.log.extend_from_slice(entries);
        self.steps.lock().unwrap().clear();
        self.notes.push(format!("job {}, in steps of {} bytes:", self.job_number, self.step_size.0));
        self.notes.extend(entries.iter().map(|entry| entry.text().unwrap_or_else(|| format!("{entry:?}"))));
    }

    /// Runs the current job as a new process would, and gives its counts or its first error.
    pub fn run(&self, Conditions { ending, dry_run, tap, meanwhile }: Conditions<'_>) -> Result<Vec<TableOutcome>> {
        let sync = SyncSpec { name: Some("shop".to_owned()), tables: vec![self.case.table()] };
        let source = ScriptedSource { log: &self.log, job_start: self.job_start, ending, steps: &self.steps };
        let mut destination = self.warehouse.open(&tap);
        let options =
            RunOptions { dry_run, step_size: self.step_size, first_wait: Duration::ZERO, ..Default::default() };
        // A single table is loaded on this thread.
        let meanwhile = send_wrapper::SendWrapper::new(meanwhile);
        let report = alluvion_engine::run(&sync, &source, destination.as_mut(), &options, &mut move |progress| {
            if progress.phase == alluvion_engine::Phase::Reading {
                meanwhile();
            }
        })?;
        let stamp = JobStamp { id: report.job.id, started_at: report.job.started_at };
        self.runs.borrow_mut().push((stamp, self.job_number));
        report.errors.into_iter().next().map_or(Ok(report.job.tables), Err)
    }

    pub fn has_taken_steps(&self) -> bool {
        !self.steps.lock().unwrap().is_empty()
    }

    /// The tables hold the whole of the current job.
    pub fn expect_done(&mut self, ending: Ending) {
        self.model = self.states(ending).pop().unwrap();
        self.expect_one_of(vec![self.model.clone()]);
        if self.case.mode == Mode::History {
            self.past.truncate(self.job_number - 1);
            self.past.push(self.model.clone());
            let rows = self.tables.rows(&self.warehouse, &self.runs.borrow());
            for (job, then) in (1..).zip(&self.past) {
                assert_eq!(as_of(&rows, job), as_of(&then.rows(), usize::MAX), "the tables as of job {job}");
            }
        }
    }

    pub fn expect_unchanged(&mut self) {
        self.expect_one_of(vec![self.model.clone()]);
    }

    /// The tables hold every step that the engine began, and nothing of the rest.
    pub fn expect_finished_steps(&mut self) {
        let mut states = self.states(Ending::Complete);
        self.expect_one_of(vec![states.swap_remove(states.len() - 2)]);
    }

    /// The tables hold some number of whole steps, which is given.
    pub fn expect_whole_steps(&mut self) -> usize {
        self.expect_one_of(self.states(Ending::Complete))
    }

    /// What readers may see of the current job: nothing, each of its steps, and all of it.
    fn states(&self, ending: Ending) -> Vec<Model> {
        let (mut states, mut model, mut start) = (vec![self.model.clone()], self.model.clone(), self.job_start);
        let is_published_whole =
            self.case.mode == Mode::Replace || (self.case.extract == Extract::Full && !model.rows().is_empty());
        model.begin_job(self.job_number);
        for &end in self.steps.lock().unwrap().iter().filter(|_| !is_published_whole) {
            model.step(&self.log[start..end]);
            states.push(model.clone());
            start = end;
        }
        model.step(&self.log[start..]);
        if ending == Ending::Complete {
            model.sweep();
        }
        states.push(model);
        states
    }

    fn expect_one_of(&mut self, states: Vec<Model>) -> usize {
        let rejected = self.count_rejected();
        let actual = lines(self.tables.rows(&self.warehouse, &self.runs.borrow()), rejected);
        let expected: Vec<_> = states.iter().map(|model| lines(model.rows(), model.rejected)).collect();
        expected.iter().position(|expected| *expected == actual).unwrap_or_else(|| {
            let differences: Vec<_> = expected.iter().map(|expected| difference(expected, &actual)).collect();
            panic!("the tables differ from the model (- missing, + unexpected):\n{}", differences.join("\nor:\n"));
        })
    }

    /// A full extract that is run again rejects its bad records again, under the new job's id.
    fn count_rejected(&mut self) -> usize {
        let (runs, is_full) = (self.runs.borrow(), self.case.extract == Extract::Full);
        let is_repeated = |id: &str| runs.windows(2).any(|pair| pair[0].0.id == id && pair[0].1 == pair[1].1);
        let mut destination = self.warehouse.reader();
        let counted = runs.iter().filter(|(run, _)| !(is_full && is_repeated(&run.id)));
        counted.map(|(run, _)| destination.history().rejected(&run.id, 10_000).unwrap().len()).sum()
    }
}

impl<W> Drop for Trial<W> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.notes.join("\n"));
        }
    }
}

fn lines(rows: Vec<(Address, Row)>, rejected: usize) -> Vec<String> {
    let mut lines: Vec<_> = rows.iter().map(|((table, path), row)| format!("{table} {path}: {row:?}")).collect();
    lines.push(format!("{rejected} rejected"));
    lines.sort();
    lines
}

fn difference(expected: &[String], actual: &[String]) -> String {
    let mut missing = expected.to_vec();
    let mut report = Vec::new();
    for line in actual {
        match missing.iter().position(|other| other == line) {
            Some(at) => drop(missing.remove(at)),
            None => report.push(format!("+ {line}")),
        }
    }
    report.extend(missing.iter().map(|line| format!("- {line}")));
    report.join("\n")
}
