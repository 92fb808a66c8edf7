//! Lets a source search a table's stored rows by their fields.

use std::collections::HashMap;

use alluvion_core::{Catalog, Lookup, Result, Role, Table, TextRows};

use crate::run::JobContext;

/// None unless the table holds all these fields just as the source has given them.
pub fn stored_rows(
    context: &mut JobContext<'_>,
    table: &Table,
    catalog: &Catalog,
    lookup: &Lookup<'_>,
) -> Result<Option<TextRows>> {
    let column_of = |field: &String| {
        let column =
            catalog.root().columns.iter().find(|column| column.field() == Some(std::slice::from_ref(field)))?;
        (!table.reshapes(field)).then(|| column.name.clone())
    };
    let columns_of = |fields: &[String]| fields.iter().map(column_of).collect::<Option<Vec<_>>>();
    let Some((fields, mut wanted)) = columns_of(lookup.fields).zip(columns_of(lookup.wanted)) else { return Ok(None) };
    let job = catalog.root().column(&Role::JobId).filter(|_| table.is_shared);
    wanted.extend(job.map(|column| column.name.clone()));
    let lookup = Lookup { fields: &fields, wanted: &wanted, ..*lookup };
    match context.options.retry().run(|| context.destination.find_rows(catalog, &lookup))? {
        Some(rows) if job.is_some() => own_rows(context, rows),
        rows => Ok(rows.filter(|rows| rows.is_empty() || !table.is_shared)),
    }
}

/// Each row ends with the id of its job, which says whose it is. None if that is not known of one.
fn own_rows(context: &mut JobContext<'_>, mut rows: TextRows) -> Result<Option<TextRows>> {
    let mut is_own = HashMap::from([(context.job.id.clone(), true)]);
    let jobs: Vec<String> = rows.iter_mut().map(|row| row.pop().flatten().unwrap_or_default()).collect();
    for id in &jobs {
        if !is_own.contains_key(id) {
            let job = context.options.retry().run(|| context.destination.job(id))?;
            // The runs of `alluvion sync` have no name that tells them apart.
            let Some(job) = job.filter(|job| job.sync.is_some() || context.sync.is_some()) else { return Ok(None) };
            is_own.insert(id.clone(), job.sync.as_deref() == context.sync);
        }
    }
    Ok(Some(rows.into_iter().zip(&jobs).filter(|(_, id)| is_own[*id]).map(|(row, _)| row).collect()))
}
