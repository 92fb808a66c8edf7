//! Lets a source search a table's stored rows by their fields.

use alluvion_core::{Lookup, Result, Table, TableState, TextRows};

use crate::job::context::JobContext;
use crate::schema::owner;

/// Returns none if a field is not stored as the source sent it, or if this sync's rows cannot be told from those of
/// others.
pub fn stored_rows(
    context: &mut JobContext<'_>,
    table: &Table,
    state: &TableState,
    lookup: &Lookup<'_>,
) -> Result<Option<TextRows>> {
    let (catalog, own) = (&state.catalog, owner::own_rows(state, context.sync, table));
    let column_of = |field: &String| {
        let column =
            catalog.root().columns.iter().find(|column| column.field() == Some(std::slice::from_ref(field)))?;
        (!table.reshapes(field)).then(|| column.name.clone())
    };
    let columns_of = |fields: &[String]| fields.iter().map(column_of).collect::<Option<Vec<_>>>();
    let Some((fields, wanted)) = columns_of(lookup.fields).zip(columns_of(lookup.wanted)) else { return Ok(None) };
    let lookup = Lookup { fields: &fields, wanted: &wanted, ..*lookup };
    let rows = context.options.retrying(|| {
        context
            .destination
            .stored()
            .map_or(Ok(None), |stored| stored.find_rows(catalog, &lookup, own.as_ref(), &table.tenant))
    })?;
    Ok(rows.filter(|rows| rows.is_empty() || own.is_some() || !table.is_shared))
}
