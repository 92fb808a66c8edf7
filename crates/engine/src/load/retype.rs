//! Handles the changes of a database's schema that widening does not: dropped columns, and columns with a new type.

use alluvion_core::{Catalog, Column, Drift, Event, EventKind, NativeType, Profile, Result, names};

use super::loader::Loader;
use crate::buffer::pending::Pending;
use crate::job::context::JobContext;
use crate::shred::Field;

/// The root's columns whose fields the source's schema no longer has.
pub fn lost_columns(catalog: &Catalog, pending: &Pending) -> Vec<String> {
    let schema = &pending.tally.schema;
    // The versions from before the column was dropped still need its values.
    let is_in_versions = |column: &Column| {
        catalog.has_history()
            && pending.shape.tables[0]
                .fields
                .iter()
                .any(|field| field.has_values && column.field() == Some(&field.path))
    };
    let is_lost = |column: &&Column| {
        let field = column.field().and_then(<[_]>::first);
        field.is_some_and(|field| !schema.iter().any(|(name, _)| name == field || names::same(name, field)))
            && !catalog.root().key_names.contains(&column.name)
            && !is_in_versions(column)
    };
    let columns = catalog.root().columns.iter().filter(|column| !schema.is_empty() && column.has_values);
    columns.filter(is_lost).map(|column| column.name.clone()).collect()
}

impl Loader<'_> {
    /// For a load that has every row: changes columns to the source's new types, if the stored values fit them.
    pub fn take_new_types(
        &self,
        context: &mut JobContext<'_>,
        catalog: &mut Catalog,
        pending: &Pending,
    ) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        let replaces = self.table.mode.replaces_all() && context.destination.capabilities().narrows_types;
        for field in &pending.shape.tables[0].fields {
            let holds_it = |column: &Column| column.field() == Some(&field.path);
            let Some(at) = catalog.root().columns.iter().position(holds_it) else { continue };
            let stored = &catalog.root().columns[at];
            let Some(wanted) = self.with_new_type(catalog, stored, field, pending) else { continue };
            if replaces
                || context.options.retrying(|| {
                    context.destination.stored().map_or(Ok(false), |own| own.can_retype(catalog, stored, &wanted))
                })?
            {
                let (name, old, new) = (&stored.name, stored.type_name(), wanted.type_name());
                let message = format!("changed column {name} from {old} to {new}");
                events.push(Event::new(EventKind::TypeChanged, self.name.clone(), Some(name), message));
                catalog.tables[0].columns[at] = wanted;
            }
        }
        Ok(events)
    }

    /// The column with the source's new type. None if the type is not new, cannot be taken, or results from widening
    /// anyway.
    fn with_new_type(&self, catalog: &Catalog, stored: &Column, field: &Field, pending: &Pending) -> Option<Column> {
        let source_type = Some(self.source_type(stored, pending)?).filter(|ty| stored.source_type.as_ref() != Some(ty));
        let (held, incoming) = (stored.profile.filter(|_| stored.has_values)?, field.profile?);
        let ty = (self.rules.stored_type)(incoming.ty);
        let joined = NativeType::join((held.ty, stored.native.as_ref()), (ty, field.native.as_ref()));
        let widens_to_it = held.join(incoming.stored_as(ty)).ty == ty
            && joined.is_some() == field.native.is_some()
            && joined.iter().zip(&field.native).all(|(joined, own)| joined.is_same(own));
        // Children are linked by ids that come from the text of the key.
        let makes_ids = field.key_part.is_some() && catalog.tables.len() > 1;
        let is_alone = !self.table.is_shared && self.table.tenant.is_empty();
        let is_free = is_alone && !makes_ids && self.table.drift_of(&field.config_path) != Drift::Fail;
        (source_type.is_some() && is_free && !widens_to_it).then(|| Column {
            profile: Some(Profile::any(ty)),
            native: field.native.clone(),
            widened_from: None,
            source_type,
            ..stored.clone()
        })
    }

    /// Records each column's source type. A type that could not be applied is not recorded, so the next full read tries
    /// it again: this load may replace the values that did not fit.
    pub fn note_source_types(&self, catalog: &mut Catalog, pending: &Pending) {
        for at in 0..catalog.root().columns.len() {
            let column = &catalog.root().columns[at];
            let field = pending.shape.tables[0].fields.iter().find(|field| column.field() == Some(&field.path));
            let is_untaken = field.is_some_and(|field| self.with_new_type(catalog, column, field, pending).is_some());
            catalog.tables[0].columns[at].source_type = self.source_type(column, pending).filter(|_| !is_untaken);
        }
    }

    /// The column's type in the source. None if adoption or the config decides the type instead.
    fn source_type(&self, column: &Column, pending: &Pending) -> Option<String> {
        let [field] = column.field()? else { return None };
        let (_, ty) = pending.tally.schema.iter().find(|(name, _)| name == field)?;
        (!column.is_adopted && !self.table.unpacks_json && !self.table.reshapes(field)).then(|| ty.clone())
    }
}
