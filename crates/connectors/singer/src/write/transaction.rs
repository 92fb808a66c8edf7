//! One run of the target, which takes the loads of one commit. A clean exit means that it has stored them.

use std::io::Write;
use std::process::ChildStdin;

use alluvion_core::{Applied, Batches, Commit, Counts, Error, LoadPlan, Loads, Part, Result, SharedCheckpoint, Sink};

use super::{SingerDestination, messages};
use crate::client::{PrivateFolder, Process};

pub(super) fn run(destination: &mut SingerDestination, Commit { plans, checkpoint, loads }: Commit<'_>) -> Result<()> {
    let mut transaction = Transaction { destination, plans, target: None, live_rows: Vec::new() };
    for (at, plan) in plans.iter().enumerate() {
        transaction.write(at, loads).map_err(|error| error.in_table(&plan.name()))?;
    }
    if loads.confirm()? { transaction.finish(checkpoint) } else { Ok(()) }
}

struct Transaction<'a> {
    destination: &'a mut SingerDestination,
    plans: &'a [LoadPlan],
    /// Started by the first message.
    target: Option<Target>,
    /// The new counts for the state file.
    live_rows: Vec<(String, u64)>,
}

/// Field order matters: an abandoned target is killed before its input closes, or it would take that for the end of a
/// load.
struct Target {
    process: Process,
    input: ChildStdin,
    _config: PrivateFolder,
}

struct Stream<'s, 'a> {
    transaction: &'s mut Transaction<'a>,
    plan: &'a LoadPlan,
    counts: Counts,
}

impl Transaction<'_> {
    fn send(&mut self, lines: &str) -> Result<()> {
        if self.plans.iter().any(|plan| plan.dry_run) {
            return Ok(());
        }
        let target = match &mut self.target {
            Some(target) => target,
            None => {
                let (program, config) = (&self.destination.program, PrivateFolder::new()?);
                let mut process =
                    program.start(&["--config".into(), program.config_file(&config)?.into()], true, true)?;
                self.target.insert(Target { input: process.take_input()?, process, _config: config })
            }
        };
        target.input.write_all(lines.as_bytes()).or_else(|_| {
            target.process.wait(&self.destination.stop, 0)?;
            Err(Error::system(format!("{} has ended before its input", self.destination.program.name())))
        })
    }

    fn write(&mut self, at: usize, loads: &mut dyn Loads) -> Result<()> {
        let plan = &self.plans[at];
        if plan.state.catalog.tables.len() > 1 {
            return Err(Error::config("a Singer target cannot keep child tables in step")
                .hint("use `nested: flatten` or `nested: json`")
                .at_key("nested"));
        }
        if plan.parts.contains(&Part::KeptKeys) {
            return Err(Error::config("a Singer target cannot be told which rows to keep")
                .hint("do without `reconcile`, and reload whole tables"));
        }
        self.send(&messages::schema(plan))?;
        let mut stream = Stream { transaction: self, plan, counts: Counts::default() };
        loads.pull(at, &plan.parts, &mut stream)?;
        let (counts, name, activation) = (stream.counts, messages::stream(plan.name()), messages::activation(plan));
        let before = self.destination.file.live_rows.get(&name).copied().unwrap_or(0);
        let (live_before, after) = match before.saturating_sub(counts.deleted) {
            _ if activation.is_some() => (before, counts.inserted),
            kept if plan.mode.appends() || plan.keys_are_new => (0, kept + counts.inserted),
            // Any of these records may have taken the place of a row.
            kept => (0, kept.max(counts.inserted)),
        };
        self.live_rows.push((name, after));
        let lost = live_before.saturating_sub(after);
        // The activation is what deletes, so the mass-delete guard comes first.
        loads.review(at, Applied { counts: vec![counts], live_before, lost, ..Applied::default() })?;
        activation.map_or(Ok(()), |line| self.send(&line))
    }

    fn finish(self, checkpoint: Option<&SharedCheckpoint>) -> Result<()> {
        if let Some(Target { mut process, input, _config }) = self.target {
            drop(input);
            process.wait(&self.destination.stop, 0)?;
        }
        self.destination.change(|file| {
            self.plans.iter().for_each(|plan| file.put_state(&plan.state));
            file.live_rows.extend(self.live_rows);
            file.checkpoints.retain(|stored| checkpoint.is_none_or(|checkpoint| stored.id != checkpoint.id));
            file.checkpoints.extend(checkpoint.cloned());
        })
    }
}

impl Sink for Stream<'_, '_> {
    fn write(&mut self, part: Part, _: usize, batches: Batches<'_>) -> Result<()> {
        for batch in batches.stream {
            let batch = batch?;
            *if part == Part::Rows { &mut self.counts.inserted } else { &mut self.counts.deleted } +=
                batch.num_rows() as u64;
            self.transaction.send(&messages::records(self.plan, part, &batch)?)?;
        }
        Ok(())
    }
}
