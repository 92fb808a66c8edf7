//! Takes a transaction's rows to their own tables, and to those that they may cascade into.

use std::collections::HashMap;

use alluvion_core::{Error, Result};
use alluvion_source_kit::Pace;

use super::Stream;
use crate::catalog::{self, Name};
use crate::cdc::cascade;
use crate::cdc::changes::{Changes, Fault};
use crate::cdc::events::{RowsEvent, TableEvent};
use crate::cdc::values::Layout;

/// The indexes of the stream's tables that need a source table's rows: as their own, or for cascades.
#[derive(Clone, Default)]
pub struct Interest {
    own: Vec<usize>,
    children: Vec<usize>,
}

impl Interest {
    pub fn of(tables: &[Changes<'_>], ignores_case: bool) -> HashMap<Name, Self> {
        let mut interests: HashMap<Name, Self> = HashMap::new();
        for changes in tables {
            interests.entry(changes.name.folded(ignores_case)).or_default().own.push(changes.place);
            for watch in &changes.copy.watches {
                let children = &mut interests.entry(watch.table.clone()).or_default().children;
                children.extend((children.last() != Some(&changes.place)).then_some(changes.place));
            }
        }
        interests
    }
}

/// A source table in the current transaction, with the stream's tables whose copies lack that transaction.
pub struct Mapped {
    name: Name,
    /// Each table's index, with the event's layout if that matches the table's columns.
    own: Vec<(usize, Option<Vec<Layout>>)>,
    children: Vec<usize>,
    layout: Vec<Layout>,
}

impl Stream<'_, '_> {
    pub(super) fn map_table(&mut self, event: TableEvent) -> Result<()> {
        let (is_mariadb, mut layout) = (self.context.session.is_mariadb, event.layout.unwrap_or_default());
        let name = event.name.folded(self.context.session.ignores_case);
        let Interest { mut own, mut children } = self.interests.get(&name).cloned().unwrap_or_default();
        own.retain(|place| self.is_behind(*place));
        children.retain(|place| self.is_news_for_cascades(*place));
        let own: Vec<_> = own.into_iter().map(|place| (place, self.tables[place].fit(&layout, is_mariadb))).collect();
        for (place, _) in &own {
            let until = &mut self.tables[*place].copy.cascades.in_doubt_until;
            until.take_if(|until| !until.may_follow(&self.reader.point, self.reader.gtid()));
        }
        if is_mariadb && !children.is_empty() && layout.iter().any(|layout| layout.is_old()) {
            if !self.watched_columns.contains_key(&name) {
                self.watched_columns.insert(name.clone(), catalog::columns(self.context.session, &name)?);
            }
            for (layout, column) in layout.iter_mut().zip(&self.watched_columns[&name]) {
                *layout = layout.of_column(column);
            }
        }
        self.mapped.insert(event.id, Mapped { name, own, children, layout });
        Ok(())
    }

    pub(super) fn rows(&mut self, event: &RowsEvent) -> Result<()> {
        let unmapped = || self.reader.stopped_by(Error::data("the log has rows of a table that it has not described"));
        let mapped = self.mapped.remove(&event.table).ok_or_else(unmapped)?;
        for (place, layout) in &mapped.own {
            let changes = &mut self.tables[*place];
            if !changes.is_followed() {
                continue;
            }
            self.changed.insert(*place);
            self.pace.has_changes = true;
            let added = match layout {
                Some(layout) => changes.add(event, layout, self.reader.committed_at(), &mut self.context),
                None => Err(Fault::Gap("the log has other columns for it than are known".to_owned())),
            };
            match added {
                Ok(()) => {}
                Err(Fault::Gap(reason)) => self.miss(*place, reason)?,
                Err(Fault::Error(error)) => return Err(error),
            }
        }
        for &place in &mapped.children {
            if !self.tables[place].takes_cascades() {
                continue;
            }
            let rows = (&mapped.name, mapped.layout.as_slice(), event);
            match cascade::note(&mut self.tables, place, rows, &self.reader, &mut self.context) {
                Ok(()) => self.pace.has_changes |= self.tables[place].copy.cascades.needs_refresh(),
                Err(Fault::Gap(reason)) => self.tables[place].miss_cascade(reason),
                Err(Fault::Error(error)) => return Err(error),
            }
        }
        if !mapped.own.is_empty()
            && self.tables.iter().map(|changes| changes.rows.bytes()).sum::<usize>() > Pace::MOST_BUFFERED
        {
            self.flush()?;
        }
        self.mapped.insert(event.table, mapped);
        Ok(())
    }
}
