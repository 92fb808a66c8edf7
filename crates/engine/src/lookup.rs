//! Lets a source search a table's stored rows by their fields.

use alluvion_core::{Lookup, Result, TextRows};

use crate::loader::Loader;
use crate::run::JobContext;

/// None unless the table holds all these fields just as the source has given them.
pub fn stored_rows(context: &mut JobContext<'_>, loader: &Loader<'_>, lookup: &Lookup<'_>) -> Result<Option<TextRows>> {
    let (table, catalog) = (loader.table, &loader.standing.head.catalog);
    let column_of = |field: &String| {
        let column =
            catalog.root().columns.iter().find(|column| column.field() == Some(std::slice::from_ref(field)))?;
        (!table.reshapes(field)).then(|| column.name.clone())
    };
    let columns_of = |fields: &[String]| fields.iter().map(column_of).collect::<Option<Vec<_>>>();
    let Some((fields, wanted)) = columns_of(lookup.fields).zip(columns_of(lookup.wanted)) else { return Ok(None) };
    let lookup = Lookup { fields: &fields, wanted: &wanted, ..*lookup };
    context.options.retry().run(|| context.destination.find_rows(catalog, &lookup))
}
