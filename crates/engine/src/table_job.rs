//! Reads one table's source, and publishes what it gives as one load or in steps.

use alluvion_core::{ByteSize, Deletes, Error, Extract, Mode, Naming, Position, Result, Source, Table};

use crate::loader::{Ending, Loader};
use crate::memory::Budget;
use crate::pending::Pending;
use crate::publish::publish;
use crate::reading::{Reading, Sink, Steps};
use crate::run::JobContext;
use crate::{Phase, Progress, ids};

const SMALL_STEP: ByteSize = ByteSize::mib(8);

struct TableJob<'j, 'c, 'l> {
    context: &'j mut JobContext<'c>,
    loader: &'j mut Loader<'l>,
    /// Set if this is a first load that commits in steps.
    unfinished: Option<String>,
    unmet_fields: Vec<&'l String>,
}

/// A first load goes on from its last step only under the config that it began with.
pub fn config_digest(table: &Table) -> String {
    hex::encode(ids::digest(&format!("{:?}", Table { allow_mass_delete: false, ..table.clone() })))
}

/// For a table of a log, this makes its copy.
pub fn load_table(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    source: &dyn Source,
    full_refresh: bool,
) -> Result<()> {
    source.find(loader.table)?;
    context.options.retry().run(|| {
        // Steps that were committed before a fault are not refreshed again.
        let has_begun = loader.feed().is_some_and(|feed| feed.job_id == context.job.id && feed.unfinished.is_some());
        loader.admit(context, full_refresh && !has_begun)?;
        read(context, loader, source, full_refresh && !has_begun)
    })
}

fn read(context: &mut JobContext<'_>, loader: &mut Loader<'_>, source: &dyn Source, full_refresh: bool) -> Result<()> {
    let (rules, options, table) = (loader.rules, context.options, loader.table);
    let (digest, feed) = (config_digest(table), loader.feed());
    let left_unfinished = feed.and_then(|feed| feed.unfinished.as_ref());
    let resumes = left_unfinished == Some(&digest) && !full_refresh && !loader.standing.cleanup.starts_over;
    let is_full = table.extract != Extract::Incremental || full_refresh || left_unfinished.is_some();
    let earlier_position = feed.and_then(|feed| feed.position.clone()).filter(|_| !full_refresh);
    let position = earlier_position.clone().filter(|_| resumes || !is_full);

    if let Some(gap) = loader.standing.gap.clone().filter(|_| position.is_some()) {
        loader.warn_of_gap(&gap);
    }
    if resumes && table.extract == Extract::Full {
        loader.warn(
            "the first load goes on where it stopped; the next run brings its earlier rows up to date".to_owned(),
        );
    }
    let feed = loader.feed();

    // Only a source that gives each key once, in order, can say how far a first load has come.
    let is_first = resumes || (feed.is_none() && loader.standing.head.catalog.root().columns.is_empty());
    let first_in_steps = is_first && table.has_unique_key() && table.mode != Mode::Append;
    // The greatest cursor must win across the whole job, and a dry run has nowhere to keep a step.
    let in_steps = (first_in_steps || (!is_full && table.cursor.is_empty())) && !options.dry_run;
    loader.standing.keys_are_new = resumes;
    // The step of a first load merges nothing, so it may be small.
    let (most, starts_early) = (options.step_size.0, first_in_steps && context.destination.limits().takes_small_steps);
    let least = if starts_early { most.min(SMALL_STEP.0) } else { most };

    let reading = Reading {
        rules,
        budget: Budget::new(options.memory),
        steps: in_steps.then_some(Steps { least, most }),
        keeps_position: !options.dry_run,
        earlier_position,
        stop: &options.stop,
    };
    let unmet_fields = rules.configured.iter().collect();
    let mut job = TableJob { context, loader, unfinished: first_in_steps.then_some(digest), unmet_fields };
    let (extracted, pending) = reading.run(&mut job, |output| source.read(table, position.as_ref(), output))?;
    let sweep = (is_full || table.reconciles()) && job.may_delete_the_rest(extracted.complete, &pending)?;
    job.warn_of_unmet_fields(&pending);
    job.load(pending, Ending { position: extracted.position, sweep, unfinished: None })
}

/// All records of the table, however it is extracted otherwise. Nothing is published. Rows that are to be written to
/// the table of a log are ahead of that log, so they come with the position of a copy.
pub fn gather_all(
    context: &mut JobContext<'_>,
    loader: &mut Loader<'_>,
    source: &dyn Source,
) -> Result<(Pending, Option<Position>)> {
    let (rules, options) = (loader.rules, context.options);
    // The read of a log's table is its copy, which is whole, and has just the columns that the log has.
    let extract = if loader.table.extract == Extract::Log { Extract::Log } else { Extract::Full };
    let whole = Table { extract, ..loader.table.clone() };
    let reading = Reading {
        rules,
        budget: Budget::new(options.memory),
        steps: None,
        keeps_position: extract == Extract::Log && !options.dry_run,
        earlier_position: loader.feed().and_then(|feed| feed.position.clone()),
        stop: &options.stop,
    };
    let mut job = TableJob { context, loader, unfinished: None, unmet_fields: rules.configured.iter().collect() };
    let (extracted, pending) = reading.run(&mut job, |output| source.read(&whole, None, output))?;
    if !extracted.complete {
        return Err(Error::data("the source did not confirm that the extract is complete").hint("run it again"));
    }
    job.warn_of_unmet_fields(&pending);
    job.refuse_near_misses(&pending)?;
    Ok((pending, extracted.position.filter(|_| reading.keeps_position)))
}

impl TableJob<'_, '_, '_> {
    /// Whether the extract is a safe ground for a sweep. A replace cannot do without that.
    fn may_delete_the_rest(&mut self, complete: bool, pending: &Pending) -> Result<bool> {
        let table = self.loader.table;
        if table.mode == Mode::Replace || self.loader.standing.cleanup.starts_over {
            let cut_off =
                Error::data("the source did not confirm that the extract is complete, so nothing was replaced");
            return if complete { Ok(false) } else { Err(cut_off.hint("run it again")) };
        }
        if table.mode != Mode::Merge || table.deletes == Deletes::Ignore {
            return Ok(false);
        }
        let doubt = match pending.tally.unidentified {
            _ if !complete => "the source did not confirm that the extract is complete".to_owned(),
            0 => return Ok(true),
            count => format!("the key of {count} of the rejected records could not be read"),
        };
        self.warn(format!("the sweep for deleted rows was skipped, because {doubt}"));
        Ok(false)
    }

    /// The fields of the config that no record has had.
    fn unmet_fields(&mut self, pending: &Pending) -> Vec<&str> {
        self.unmet_fields.retain(|field| !pending.tally.fields_met.contains(*field));
        // Nothing inside a field that is passed over is met.
        let selection = &self.loader.table.selection;
        let is_sought = |field: &&str| field.rsplit_once('.').is_none_or(|(outer, _)| selection.keeps(outer));
        let mut unmet: Vec<&str> = self.unmet_fields.iter().map(|field| field.as_str()).filter(is_sought).collect();
        unmet.sort_unstable();
        unmet
    }

    /// A misspelt field in the config would otherwise do nothing, unseen.
    fn warn_of_unmet_fields(&mut self, pending: &Pending) {
        let unmet = self.unmet_fields(pending).join("`, `");
        if pending.tally.read > pending.tally.unidentified && !unmet.is_empty() {
            self.warn(format!("the config names fields that no record has: `{unmet}`"));
        }
    }

    /// A near miss in `exclude` would load a secret, and one in `where` would delete rows, so a warning is too late.
    fn refuse_near_misses(&mut self, pending: &Pending) -> Result<()> {
        let rules = self.loader.rules;
        let plain = |path: &str| Naming::Snake.apply(path).replace('_', "");
        let table = rules.table;
        let uses = [
            ("exclude", table.selection.exclude.as_slice()),
            ("deleted_field", table.deleted_field.as_slice()),
            ("cursor", &table.cursor),
            ("where", &rules.watched),
        ];
        for unmet in self.unmet_fields(pending) {
            let is_named = |named: &String| named == unmet;
            let Some((key, _)) = uses.iter().find(|(_, fields)| fields.iter().any(is_named)) else { continue };
            let fields = pending
                .shape
                .tables
                .iter()
                .flat_map(|table| table.fields.iter().map(|field| &field.config_path).chain([&table.config_path]));
            let outer = |path: &'_ str| {
                path.match_indices('.')
                    .map(|(at, _)| at)
                    .chain([path.len()])
                    .map(|end| path[..end].to_owned())
                    .collect::<Vec<_>>()
            };
            if let Some(meant) =
                fields.flat_map(|path| outer(path)).find(|path| path != unmet && plain(path) == plain(unmet))
            {
                let hint = format!("fields are named as in the source: write `{meant}`");
                return Err(Error::config(format!("`{key}` names `{unmet}`, which no record has"))
                    .hint(hint)
                    .at_key(key));
            }
        }
        Ok(())
    }

    fn load(&mut self, pending: Pending, ending: Ending) -> Result<()> {
        self.refuse_near_misses(&pending)?;
        let prepared = self.loader.prepare(self.context, pending, ending)?;
        publish(self.context, std::slice::from_mut(self.loader), vec![(0, prepared)], None).map_err(|(_, error)| error)
    }
}

impl Sink for TableJob<'_, '_, '_> {
    fn step(&mut self, pending: Pending, position: Position) -> Result<()> {
        self.load(pending, Ending { position: Some(position), sweep: false, unfinished: self.unfinished.clone() })?;
        self.loader.standing.keys_are_new = self.unfinished.is_some();
        Ok(())
    }

    fn warn(&mut self, message: String) {
        self.loader.warn(message);
    }

    fn progress(&mut self, rows: u64, done: u64, total: Option<u64>) {
        (self.context.progress)(Progress {
            table: self.loader.name,
            phase: Phase::Reading,
            rows,
            done,
            total,
            events: &[],
        });
    }
}
