//! Postgres changes the type of no column that a view uses. So such views are dropped, and made again as they were,
//! in the same transaction.

use alluvion_core::{Class, Error, Result, TableName};
use serde::Deserialize;

use super::catalog::from_json;
use super::dialect::qualified;
use super::errors;
use alluvion_postgres_client::Client;

#[derive(Deserialize)]
pub struct View {
    name: String,
    obstacle: Option<String>,
    drop: String,
    create: Vec<String>,
    /// Statements to run once all views exist again, since they may refer to any of them.
    complete: Vec<String>,
}

/// Drops the views that use these columns, and returns them in the order in which to recreate them. `limited` adds a
/// lock timeout to a statement.
pub fn set_aside(
    client: &mut Client,
    columns: &[(TableName, String)],
    limited: impl Fn(&str) -> String,
) -> Result<Vec<View>> {
    let pair = |(table, column): &(TableName, String)| vec![qualified(&table.schema, &table.table), column.clone()];
    let columns = columns.iter().map(pair).collect::<serde_json::Value>().to_string();
    let rows = client.query(include_str!("views.sql"), &[Some(&columns)]);
    let rows = rows.map_err(|error| errors::explain(error, alluvion_sql::Kind::Rows))?;
    let views = rows.into_iter().map(from_json).collect::<Result<Vec<View>>>()?;
    if let Some(error) = views.iter().find_map(|view| Some(view.in_the_way(view.obstacle.as_ref()?))) {
        return Err(error);
    }
    views.iter().rev().try_for_each(|view| view.run(client, &limited(&view.drop)))?;
    Ok(views)
}

pub fn restore(client: &mut Client, views: &[View]) -> Result<()> {
    views.iter().try_for_each(|view| view.run(client, &view.create.join("; ")))?;
    views.iter().try_for_each(|view| view.run(client, &view.complete.join("; ")))
}

impl View {
    fn run(&self, client: &mut Client, sql: &str) -> Result<()> {
        client.batch(sql).map_err(|error| match errors::explain(error, alluvion_sql::Kind::Rows) {
            error if matches!(error.class, Class::Transient | Class::Stopped) => error,
            error => self.in_the_way(&error.description()),
        })
    }

    fn in_the_way(&self, cause: &str) -> Error {
        Error::conflict(format!("a column changes its type, and the view {} cannot be made again: {cause}", self.name))
            .hint("drop the view, run again, and create it again; nothing was changed")
    }
}
