//! Notes what the logged changes of a table may have done to another, its child.

use alluvion_core::{OnError, Result};
use mysql::Value;

use super::{Cause, Pending, Reach, Watch, can_refresh, lost_relay, untraceable};
use crate::catalog::Name;
use crate::cdc::changes::{Changes, Context, Fault};
use crate::cdc::events::{Operation, RowsEvent};
use crate::cdc::images::{Gap, Images, damaged, too_few_columns};
use crate::cdc::reader::Reader;
use crate::cdc::values::Layout;
use crate::types::Kind;
use crate::types::text::to_text;

/// One rows event, and what is needed to note its cascades.
struct Noting<'n, 't, 'c> {
    event: &'n RowsEvent,
    layout: &'n [Layout],
    child: &'n Changes<'t>,
    pending: &'n mut Pending,
    context: &'n mut Context<'c>,
}

/// `parent` is the [folded](Name::folded) name of the event's table.
pub fn note(
    tables: &mut [Changes<'_>],
    child: usize,
    (parent, layout, event): (&Name, &[Layout], &RowsEvent),
    reader: &Reader,
    context: &mut Context<'_>,
) -> Result<(), Fault> {
    let mut pending = std::mem::take(&mut tables[child].copy.cascades);
    let mut noting = Noting { event, layout, child: &tables[child], pending: &mut pending, context };
    let mut watches = tables[child].copy.watches.iter().filter(|watch| watch.table == *parent);
    let noted = watches.try_for_each(|watch| noting.watch(watch, tables, reader));
    tables[child].copy.cascades = pending;
    noted
}

/// The table with this name, if it can serve as a relay: the destination must have every row that the log brought.
pub fn relay<'r, 't>(tables: &'r [Changes<'t>], name: &Name, ignores_case: bool) -> Option<&'r Changes<'t>> {
    tables.iter().find(|changes @ Changes { name: own, table, .. }| {
        own.folded(ignores_case) == *name
            && changes.takes_cascades()
            && can_refresh(table)
            && table.has_unique_key()
            && table.condition.is_none()
            && table.deleted_field.is_none()
            && table.on_error == OnError::Fail
    })
}

impl Noting<'_, '_, '_> {
    fn watch(&mut self, watch: &Watch, tables: &[Changes<'_>], reader: &Reader) -> Result<(), Fault> {
        let cause = match self.event.operation {
            Operation::Insert => None,
            Operation::Delete => Some(Cause::Delete),
            Operation::Update | Operation::PartialUpdate => Some(Cause::Update),
        };
        let ignores_case = self.context.session.ignores_case;
        if cause != Some(watch.on) {
            let may_overwrite =
                watch.on == Cause::Delete && !watch.columns().is_empty() && self.pending.awaits(&watch.table);
            let relay = may_overwrite.then(|| relay(tables, &watch.table, ignores_case)).flatten();
            return relay.map_or(Ok(()), |relay| self.overwrites(watch, relay));
        }
        match &watch.reach {
            _ if !self.event.checks_foreign_keys => Ok(()),
            Reach::Relays(names) => names.iter().try_for_each(|name| {
                let is_older = |relay: &&Changes<'_>| !relay.copy.end().may_follow(&reader.point, reader.gtid());
                let relay = relay(tables, name, ignores_case).filter(is_older).ok_or_else(|| lost_relay(name))?;
                if !self.pending.awaits(name) {
                    self.pending.relays.push((name.clone(), relay.copy.end().clone()));
                }
                Ok(())
            }),
            Reach::Columns { .. } | Reach::Unknown => self.cascades(watch),
        }
    }

    /// Notes the old and new values of the referenced columns.
    fn cascades(&mut self, watch: &Watch) -> Result<(), Fault> {
        let mut images = Images::new(self.event, self.layout)?;
        if watch.on == Cause::Update && watch.places.iter().all(|at| images.new_lacks(*at)) {
            return Ok(());
        }
        if watch.places.iter().any(|at| images.old_lacks(*at) || images.new_lacks(*at)) {
            return Err(too_few_columns().into());
        }
        // A cascade may make a row match `where`. The destination lacks that row, so no noted value would lead to it.
        let may_enter = matches!(watch.reach, Reach::Columns { sets_null: true, .. })
            || (watch.on == Cause::Update && !can_refresh(self.child.table));
        let is_traceable = !(watch.columns().is_empty() || (may_enter && self.child.table.condition.is_some()));
        let kinds = self.kinds(watch, &[])?;
        while let Some((old, new)) = images.next(&kinds)? {
            if let (Some(old), Some(new)) = (&old, &new)
                && watch.places.iter().all(|&at| old[at] == new[at])
            {
                continue;
            }
            if !is_traceable {
                return Err(untraceable().into());
            }
            old.into_iter().chain(new).try_for_each(|row| self.add(watch, &row))?;
        }
        Ok(())
    }

    /// A new row of a relay may overwrite one that a cascade deleted, before that delete was passed on. It has the same
    /// key, so its values are noted in place of the deleted row's.
    fn overwrites(&mut self, watch: &Watch, relay: &Changes<'_>) -> Result<(), Fault> {
        let may_have_moved = relay.has_moving_key();
        let (mut images, kinds) = (Images::new(self.event, self.layout)?, self.kinds(watch, &relay.key)?);
        while let Some((old, Some(new))) = images.next(&kinds)? {
            if !may_have_moved && old.is_some_and(|old| relay.key.iter().all(|&at| old[at] == new[at])) {
                continue;
            }
            if !watch.places.iter().all(|at| relay.key.contains(at)) {
                return Err(lost_relay(&watch.table).into());
            }
            self.add(watch, &new)?;
        }
        Ok(())
    }

    /// The kinds with which to decode the event. A referenced column takes the kind of the column that refers to it.
    /// `others` are only compared, so they stay bytes.
    fn kinds(&self, watch: &Watch, others: &[usize]) -> Result<Vec<Option<Kind>>, Gap> {
        let mut kinds = vec![None; self.layout.len()];
        for at in others.iter().chain(&watch.places) {
            *kinds.get_mut(*at).ok_or_else(damaged)? = Some(Kind::Binary(0));
        }
        for (at, own) in watch.places.iter().zip(watch.columns()) {
            kinds[*at] = Some(self.child.copy.columns[*own].kind());
        }
        Ok(kinds)
    }

    fn add(&mut self, watch: &Watch, row: &[Value]) -> Result<(), Fault> {
        // No foreign key can refer to a null.
        if watch.places.iter().any(|at| row[*at] == Value::NULL) {
            return Ok(());
        }
        let mut values = Vec::new();
        for (at, own) in watch.places.iter().zip(watch.columns()) {
            let value = self.child.decode(*own, row[*at].clone(), self.context)?;
            values.push(self.child.text(*own, &value).ok_or_else(untraceable)?);
        }
        Ok(self.pending.add(watch.columns(), values)?)
    }
}

impl Changes<'_> {
    pub(super) fn text(&self, at: usize, value: &Value) -> Option<String> {
        to_text(value, self.kinds[at].as_ref()?)
    }

    /// Whether a cascade can change a row's key.
    pub(super) fn has_moving_key(&self) -> bool {
        let mut moving = self.copy.watches.iter().filter(|watch| watch.on == Cause::Update).flat_map(Watch::columns);
        moving.any(|at| self.key.contains(at))
    }

    pub fn takes_cascades(&self) -> bool {
        self.is_followed() && !self.copy.cascades.is_missed
    }

    pub fn miss_cascade(&mut self, reason: Gap) {
        if self.takes_cascades() {
            self.copy.outdated = Some(reason);
        }
        self.copy.cascades.is_missed = true;
    }

    /// See [`Pending::in_doubt_until`].
    pub fn note_if_in_doubt(&mut self, row: &[Value]) {
        if self.copy.cascades.in_doubt_until.is_some() {
            let key = self.key.iter().map(|&at| self.text(at, &row[at])).collect::<Option<_>>();
            let key = key.filter(|_| can_refresh(self.table)).ok_or_else(untraceable);
            if let Err(gap) = key.and_then(|key| self.copy.cascades.add(&self.key, key)) {
                self.miss_cascade(gap);
            }
        }
    }
}
