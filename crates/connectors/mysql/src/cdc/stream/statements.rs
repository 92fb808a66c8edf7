//! Acts on the log's statements: DDL, and writes that come without their rows.

use alluvion_core::{Class, Outdated, Result, TableId};

use super::rows::Interest;
use super::{Break, Stream};
use crate::catalog::{self, Name, Relation};
use crate::cdc::cascade::{ForeignKeys, lost_relay};
use crate::cdc::copy::Copy;
use crate::cdc::events::StatementEvent;
use crate::cdc::indirect::Indirection;
use crate::cdc::statement::{Effect, Statement};
use crate::cdc::{history, point, renames};

impl Stream<'_, '_> {
    pub(super) fn statement(&mut self, event: &StatementEvent) -> Result<Option<Break>> {
        let statement = Statement::new(event, self.context.session);
        if statement.is_write() {
            return self.write(&statement, &event.touched).map(|()| None);
        }
        if statement.verb() == "SAVEPOINT" {
            return Ok(None);
        }
        self.forget_catalog(&statement)?;
        let mut effects = Vec::new();
        for place in self.behind() {
            let changes = &self.tables[place];
            let is_known = changes.copy.renames.as_ref().is_some_and(|renames| renames.covers(&statement));
            let effect = statement.effect_on(&changes.name);
            effects.push((place, if is_known && effect == Effect::Alters { Effect::Renames } else { effect }));
        }
        // Check for a break before acting, because the statement is read again after one.
        for &(place, effect) in &effects {
            if self.changed.is_empty() && self.needs_replan(place, effect, &statement)? {
                return Ok(Some(Break::Replan));
            }
        }
        let (reason, mut appended) = (format!("the log has {} for it", statement.verb()), Vec::new());
        let mut replans = false;
        for (place, effect) in effects {
            self.check_foreign_keys(place, &statement)?;
            let may_go_on = self.tables[place].table.mode.keeps_history() && self.changed.is_empty();
            match effect {
                Effect::Nothing | Effect::Renames => {}
                Effect::Truncates => self.truncate(place)?,
                _ if statement.may_bring_rows(&self.tables[place].name) => self.miss(place, reason.clone())?,
                _ if !self.tables[place].table.replay_is_safe() && self.changed.is_empty() => {
                    appended.push(self.after_alterations(place, &reason)?)
                }
                Effect::Alters if may_go_on && self.continue_altered(place, &reason)? => replans = true,
                Effect::Alters | Effect::Writes => self.miss(place, reason.clone())?,
            }
        }
        Ok(Break::if_any(appended).or(replans.then_some(Break::Replan)))
    }

    /// A write that is logged as a statement concerns the tables that it names, and those that it may reach unnamed.
    fn write(&mut self, statement: &Statement, touched: &[String]) -> Result<()> {
        let behind = self.behind();
        if behind.is_empty() {
            return Ok(());
        }
        let indirection = self.indirections.of(statement, self.context.session)?;
        let is_near = |name: &Name| {
            let mut databases = statement.databases().chain(touched.iter().map(String::as_str));
            databases.any(|database| statement.is_same(database, &name.schema))
        };
        let is_changed = |name: &Name| match indirection {
            Indirection::None => statement.effect_on(name) == Effect::Writes,
            Indirection::Some if touched.is_empty() => true,
            Indirection::Some | Indirection::Unknown => is_near(name),
        };
        let verb = statement.verb();
        let reason =
            format!("the log has {verb} as a statement, without its rows (set binlog_format to ROW in every session)");
        let mut spared = self.spared.take().map(|(spared, _)| spared).unwrap_or_default();
        for place in behind {
            if !self.miss_if(place, &is_changed, &reason)? && is_near(&self.tables[place].name) {
                spared.insert(place);
            }
        }
        if !spared.is_empty() {
            self.spared = Some((spared, point::end(self.context.session)?));
        }
        Ok(())
    }

    /// Clears what was cached from the catalog. The catalog is newer than the log, so an earlier write may have gone
    /// through a trigger or a view that this statement drops.
    fn forget_catalog(&mut self, statement: &Statement) -> Result<()> {
        (self.last_close_look, self.indirections, self.watched_columns) = Default::default();
        let takes_away = statement.has_any(&["DROP", "RENAME", "REPLACE"]) && statement.verb() != "ALTER";
        let is_near =
            |place: &usize| statement.databases().any(|own| statement.is_same(own, &self.tables[*place].name.schema));
        let concerns_any = self.spared.as_ref().is_some_and(|(spared, _)| spared.iter().any(is_near));
        match self.spared.take_if(|_| takes_away && concerns_any) {
            Some((spared, asked_at)) if self.reader.point.is_before(&asked_at) => spared.into_iter().try_for_each(|place| {
                let reason = "a write that the log has as a statement may have reached it through something that is gone now";
                self.miss(place, reason.to_owned())
            }),
            _ => Ok(()),
        }
    }

    /// Whether the table has columns or a key that the run has not been planned with.
    fn needs_replan(&mut self, place: usize, effect: Effect, statement: &Statement) -> Result<bool> {
        let (changes, session) = (&mut self.tables[place], &mut *self.context.session);
        if effect == Effect::Truncates || !statement.names(&changes.name) {
            return Ok(false);
        }
        let relation = match Relation::find(session, &changes.table.source) {
            // The table is gone, and the log has yet to show its removal.
            Err(error) if error.class == Class::Data => return Ok(false),
            found => found?,
        };
        let may_rename = effect != Effect::Nothing && statement.has_any(&["RENAME", "CHANGE"]);
        if relation.key != changes.table.source.key
            || (may_rename && renames::with_present_names(session, &changes.name, &changes.copy)?.is_some())
        {
            return Ok(true);
        }
        let is_by_index = changes.table.merges_by_key() && changes.table.has_unique_key() && !relation.has_primary_key;
        if is_by_index && statement.has_any(&["DROP"]) {
            changes.outdate("an index has been dropped, so its key may not have been unique for a time".to_owned());
        }
        Ok(false)
    }

    /// A foreign key may have come and gone since, so the catalog cannot be relied on to show it.
    fn check_foreign_keys(&mut self, place: usize, statement: &Statement) -> Result<()> {
        let changes = &mut self.tables[place];
        let mut parents = changes.copy.watches.iter();
        let parent = parents.find(|watch| {
            statement.adds_cascade(&watch.table) || statement.may_move_columns(&watch.table, &watch.places)
        });
        let reason = match parent.filter(|watch| watch.table != changes.name) {
            _ if statement.adds_cascade(&changes.name) => "it has got a foreign key that cascades".to_owned(),
            Some(watch) => format!("changes of {} cascade into it, and that has been altered", watch.table),
            None => return Ok(()),
        };
        changes.outdate(reason);
        if changes.table.replay_is_safe() {
            return Ok(());
        }
        // An appended table gets no new copy, so it needs the new watches now, or it would miss later cascades.
        let session = &mut *self.context.session;
        let present = catalog::columns(session, &changes.name)?;
        let watches = ForeignKeys::default().watches(session, &changes.name)?.unwrap_or_default();
        if statement.adds_cascade(&changes.name) && !watches.iter().any(|watch| statement.names(&watch.table)) {
            changes.miss_cascade("it has had a foreign key that cascades, which is gone again".to_owned());
        }
        changes.copy.watches =
            watches.into_iter().filter_map(|watch| watch.moved(&present, &changes.copy.columns)).collect();
        self.interests = Interest::of(&self.tables, session.ignores_case);
        Ok(())
    }

    fn truncate(&mut self, place: usize) -> Result<()> {
        let name = self.tables[place].name.folded(self.context.session.ignores_case);
        let children = self.tables.iter_mut().filter(|child| child.place != place && child.copy.cascades.awaits(&name));
        children.for_each(|child| child.miss_cascade(lost_relay(&name)));
        self.tables[place].flush(self.context.output)?;
        self.pace.has_changes = true;
        self.context.output.truncate(TableId(place), self.context.sequence.next(self.reader.committed_at(), false))
    }

    /// A copy would skip the versions since the statement. So a history continues with its present columns, like a table that is
    /// appended to, and is copied at the log's end. False if it cannot.
    fn continue_altered(&mut self, place: usize, reason: &str) -> Result<bool> {
        let (changes, session) = (&mut self.tables[place], &mut *self.context.session);
        let columns = catalog::columns(session, &changes.name)?;
        if columns.is_empty() || !changes.copy.watches.is_empty() {
            return Ok(false);
        }
        let Some(point) = history::after_alterations(session, &changes.name, &self.reader.point)? else {
            return Ok(false);
        };
        let (until, traits) = (Some(changes.copy.end().clone()), catalog::traits(session, &changes.name)?);
        changes.copy = Copy { point, until, columns, traits, altered: Some(reason.to_owned()), ..changes.copy.clone() };
        Ok(true)
    }

    /// A table that is appended to gets no new copy. It continues with its current columns after the last statement
    /// that alters it.
    fn after_alterations(&mut self, place: usize, reason: &str) -> Result<Outdated> {
        let (changes, session) = (&self.tables[place], &mut *self.context.session);
        let columns = catalog::columns(session, &changes.name)?;
        let point = history::after_alterations(session, &changes.name, &self.reader.point)?;
        let unknown = "it has rows between two changes of its columns, whose shape is no longer known";
        let (point, copy) = (point.ok_or_else(|| self.failure(place, unknown))?, &self.tables[place].copy);
        let copy = Copy { point, until: Some(copy.end().clone()), ..copy.clone() };
        self.outdated(place, reason.to_owned(), copy, columns)
    }
}
