//! What is done at the log's end: the tables are compared with the catalog, since a session or a filter can keep DDL out of
//! the log, and the cascades are followed.

use std::time::{Duration, Instant};

use alluvion_core::{Deletes, Outdated, Result, TableId};

use super::{Break, Stream};
use crate::catalog;
use crate::cdc::cascade::{ForeignKeys, Watch};
use crate::cdc::copy::{Copy, Reached};
use crate::cdc::filter::Filter;
use crate::cdc::point::{self, Point};
use crate::cdc::renames;
use crate::types::Column;

/// Columns are compared at every catalog check. Foreign keys and storage take several queries a table, so they are
/// compared only this often.
const CLOSE_LOOK_EVERY: Duration = Duration::from_secs(20);

impl Stream<'_, '_> {
    pub(super) fn look_at_catalog(&mut self, end: &Point) -> Result<Option<Break>> {
        let mut present = Vec::new();
        for changes in &mut self.tables {
            let session = &mut *self.context.session;
            let columns = catalog::columns(session, &changes.name)?;
            let differs = columns != changes.copy.columns;
            if differs && renames::with_present_names(session, &changes.name, &changes.copy)?.is_some() {
                return Ok(Some(Break::Replan));
            }
            // A table that keeps every change must not be outdated yet: the DDL may still lie ahead in the log.
            let is_early =
                differs && changes.table.keeps_each_change() && changes.is_followed() && point::end(session)? != *end;
            if differs && !is_early {
                changes.outdate("its columns have changed".to_owned());
            }
            present.push((!is_early).then_some(columns));
        }
        if self.last_close_look.is_none_or(|at| at.elapsed() >= CLOSE_LOOK_EVERY) {
            self.look_closely()?;
            self.last_close_look = Some(Instant::now());
        }
        let is_refreshed = self.refresh_cascades()?;
        let mut outdated = Vec::new();
        for (place, columns) in present.into_iter().enumerate() {
            let copy = &self.tables[place].copy;
            if let Some((reason, columns)) = copy.outdated.clone().or(copy.altered.clone()).zip(columns) {
                outdated.push(self.outdated(place, reason, copy.clone(), columns)?);
            }
        }
        let reads_on = (!is_refreshed && !self.pace.follows).then_some(Break::Replan);
        Ok(Break::if_any(outdated).or(reads_on))
    }

    fn look_closely(&mut self) -> Result<()> {
        let session = &mut *self.context.session;
        let (filter, mut keys) = (Filter::read(session)?, ForeignKeys::default());
        for place in 0..self.tables.len() {
            let changes = &mut self.tables[place];
            let storage = filter.as_ref().map(|filter| filter.storage_of(&changes.name)).unwrap_or_default();
            if storage != changes.copy.storage {
                let reason = "it may have been emptied or replaced by a statement that the log's filter has hidden";
                changes.outdate(reason.to_owned());
            }
            match keys.watches(self.context.session, &changes.name)? {
                Ok(watches) if watches.iter().all(|watch| changes.copy.watches.contains(watch)) => {}
                Ok(_) => changes.outdate("it has a cascading foreign key that has not been followed so far".to_owned()),
                Err(obstacle) => return Err(self.failure(place, &obstacle)),
            }
        }
        Ok(())
    }

    /// Reports a table as outdated. An appended table gets no new copy, so this includes the position from which it
    /// continues.
    pub(super) fn outdated(
        &mut self,
        place: usize,
        reason: String,
        mut copy: Copy,
        columns: Vec<Column>,
    ) -> Result<Outdated> {
        let (name, session) = (&self.tables[place].name, &mut *self.context.session);
        if !self.tables[place].table.replay_is_safe() {
            let watches = ForeignKeys::default().watches(session, name)?;
            copy.traits = catalog::traits(session, name)?;
            copy.storage = Filter::read(session)?.map(|filter| filter.storage_of(name)).unwrap_or_default();
            copy.watches = watches.map_err(|obstacle| self.failure(place, &obstacle))?;
            if columns.is_empty() {
                return Err(self.failure(place, "it is gone"));
            }
            copy.cascades.move_columns(&copy.columns, &columns);
            let matters =
                self.tables[place].table.deletes != Deletes::Ignore || copy.watches.iter().any(Watch::may_update);
            if std::mem::take(&mut copy.cascades.is_missed) && matters {
                return Ok(Outdated { table: TableId(place), reason, position: None });
            }
            (copy.columns, copy.outdated) = (columns, None);
        }
        Ok(Outdated { table: TableId(place), reason, position: Some(Reached::of_copy(copy)) })
    }
}
