//! A refresh or a repair copies a log's table anew, and so passes over the changes that the log still holds for it. A history
//! would lose their versions, so the job first reads the log as a plain run does.

use alluvion_core::{Error, Event, EventKind, Extract, MISSED_VERSIONS, Result, Table, TableName};

use super::run::{Run, Task};
use crate::job::report::Results;
use crate::job::rounds::Rounds;
use crate::read::log::logs_of;
use crate::schema::roots;
use crate::{Milestone, RunOptions, SyncSpec, Watchers};

impl Run<'_> {
    pub fn read_pending_versions(&mut self) -> Result<()> {
        let Self { sync, source, options, .. } = *self;
        let at_stake = self.tables_at_stake()?;
        if at_stake.is_empty() {
            return Ok(());
        }
        let tables = sync.tables.iter().filter(|table| table.wants_log()).cloned().collect();
        let (sync, watchers) = (&SyncSpec { name: sync.name.clone(), tables }, Watchers::default());
        let plain =
            &RunOptions { full_refresh: false, refreshed: Vec::new(), follow: false, watchers, ..options.clone() };
        let (destination, progress) = (&mut *self.destination, &mut *self.progress);
        let (task, results, rounds) = (Task::Sync, Results::default(), Rounds::new(plain));
        let mut run = Run { task, sync, source, options: plain, destination, progress, stamp: None, results, rounds };
        let first = run.round(sync, source, plain);
        let is_read = run.later_rounds(first).is_ok();
        (self.stamp, self.results) = (run.stamp, run.results);
        self.stamp.iter().for_each(|stamp| options.watchers.tell(Milestone::Started(stamp)));
        // The new copy may be the remedy for whatever has failed.
        let failed = self.results.forget_all_failures();
        for name in at_stake.into_iter().filter(|name| !is_read || failed.contains(name)) {
            self.results.events.push(Event::new(EventKind::Warning, name, None, MISSED_VERSIONS));
        }
        options.stop.check()
    }

    /// The histories that the job will copy although they are in a log.
    fn tables_at_stake(&mut self) -> Result<Vec<TableName>> {
        let Self { task, sync, options, .. } = *self;
        let is_repair = matches!(task, Task::Each(_));
        let is_copied = |table: &Table| if is_repair { table.range.is_none() } else { options.refreshes(table) };
        let is_at_stake =
            |table: &Table| table.mode.keeps_history() && table.extract == Extract::Log && is_copied(table);
        if options.dry_run || !sync.tables.iter().any(is_at_stake) {
            return Ok(Vec::new());
        }
        let states = options.retrying(|| self.destination.state().table_states())?;
        let (names, _) = roots::assign(sync, &states, &self.destination.capabilities());
        let logs = options.retrying(|| logs_of(self.destination, sync.name.as_deref(), &names))?;
        let logged: Vec<&TableName> = logs.iter().flat_map(|log| &log.tables).collect();
        let at_stake =
            names.iter().zip(&sync.tables).filter(|(name, table)| is_at_stake(table) && logged.contains(name));
        let at_stake: Vec<TableName> = at_stake.map(|(name, _)| name.clone()).collect();
        match (at_stake.first(), logged.iter().find(|name| !names.contains(name))) {
            (Some(table), Some(other)) if is_repair => {
                Err(Error::config(format!("the repair of {table} has to read its log first, which {other} shares"))
                    .hint("repair all tables of the log, without --table"))
            }
            _ => Ok(at_stake),
        }
    }
}
