//! A catalog's tables with their columns, keys and links: as JSON, as text and as a Mermaid diagram.

use std::collections::HashMap;

use alluvion_core::names::Namespace;
use alluvion_core::{Catalog, Column, Mode, Role, Type};
use serde::Serialize;

use crate::Grid;

#[derive(Debug, Serialize)]
pub struct TableLayout {
    /// None in a preview that leaves the schema to the destination.
    schema: Option<String>,
    table: String,
    /// For a child table: its parent in the same schema, and the array that it holds.
    parent: Option<String>,
    field: Option<String>,
    primary_key: Vec<String>,
    columns: Vec<ColumnLayout>,
}

#[derive(Debug, Serialize)]
struct ColumnLayout {
    name: String,
    #[serde(rename = "type")]
    ty: Type,
    field: Option<String>,
    system: bool,
    references: Option<Link>,
}

#[derive(Debug, Serialize)]
struct Link {
    table: String,
    column: String,
}

/// The root and its child tables, with the keys that they have under this mode.
pub fn of_catalog(catalog: &Catalog, mode: Mode) -> Vec<TableLayout> {
    let layouts = catalog.tables.iter().enumerate().map(|(at, table)| TableLayout {
        schema: Some(catalog.schema.clone()).filter(|schema| !schema.is_empty()),
        table: table.name.clone(),
        parent: table.parent.map(|parent| catalog.tables[parent].name.clone()),
        field: table.parent.map(|_| catalog.dotted_path(at, &[])),
        primary_key: catalog.primary_key(at, mode).iter().map(|column| column.name.clone()).collect(),
        columns: table.columns.iter().map(|column| of_column(catalog, at, column)).collect(),
    });
    layouts.collect()
}

fn of_column(catalog: &Catalog, table: usize, column: &Column) -> ColumnLayout {
    let link = |ancestor: usize, role: Role| {
        let table = catalog.tables.get(ancestor)?;
        Some(Link { table: table.name.clone(), column: table.column(&role)?.name.clone() })
    };
    ColumnLayout {
        name: column.name.clone(),
        ty: column.ty(),
        field: column.field().map(|field| catalog.dotted_path(table, field)),
        system: column.role.system_type().is_some(),
        references: match column.role {
            Role::AncestorId(ancestor) => link(ancestor, Role::Id),
            Role::AncestorIndex(ancestor) => link(ancestor, Role::Index),
            _ => None,
        },
    }
}

impl TableLayout {
    fn name(&self) -> String {
        self.schema.as_ref().map_or_else(|| self.table.clone(), |schema| format!("{schema}.{}", self.table))
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = vec![match (&self.parent, &self.field) {
            (Some(parent), Some(field)) => format!("{} (child of {parent}, from {field})", self.name()),
            _ => self.name(),
        }];
        let mut grid = Grid::new(["column", "type", "from"]);
        for column in &self.columns {
            let from = match (&column.references, &column.field) {
                (Some(link), _) => format!("-> {}.{}", link.table, link.column),
                (None, Some(field)) => field.clone(),
                (None, None) => if column.system { "(system)" } else { "" }.to_owned(),
            };
            grid.row([&column.name, &column.ty.to_string(), &from]);
        }
        lines.extend(grid.take_lines().iter().map(|line| format!("  {line}")));
        if !self.primary_key.is_empty() {
            lines.push(format!("  primary key: {}", self.primary_key.join(", ")));
        }
        lines
    }
}

/// Mermaid's grammar has no escapes, so what it might misread is replaced, and the results are kept distinct.
pub fn mermaid(tables: &[TableLayout]) -> Vec<String> {
    let mut lines = vec!["erDiagram".to_owned()];
    let mut taken = Namespace::new(usize::MAX);
    let mut entities = HashMap::new();
    for table in tables {
        let entity = taken.claim(&label(&table.name()));
        lines.push(format!("  \"{entity}\" {{"));
        // These three mark keys, in any letter case.
        let mut attributes = Namespace::new(usize::MAX);
        for word in ["pk", "fk", "uk"] {
            attributes.reserve(word);
        }
        lines.extend(table.columns.iter().map(|column| attribute(table, column, &mut attributes)));
        lines.push("  }".to_owned());
        let parent = table.parent.as_ref().and_then(|parent| entities.get(&(&table.schema, parent)));
        if let (Some(parent), Some(field)) = (parent, &table.field) {
            lines.push(format!("  \"{parent}\" ||--o{{ \"{entity}\" : \"{}\"", label(field)));
        }
        entities.insert((&table.schema, &table.table), entity);
    }
    lines
}

fn attribute(table: &TableLayout, column: &ColumnLayout, taken: &mut Namespace) -> String {
    let mut name = column.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_digit()) {
        name.insert(0, '_');
    }
    let name = taken.claim(&name);
    let mut line = format!("    {} {name}", column.ty.to_string().replace(',', "-"));
    line += match (table.primary_key.contains(&column.name), column.references.is_some()) {
        (true, true) => " PK, FK",
        (true, false) => " PK",
        (false, true) => " FK",
        (false, false) => "",
    };
    if name != column.name {
        line += &format!(" \"{}\"", label(&column.name));
    }
    line
}

/// Text that is safe between Mermaid's quotes.
fn label(text: &str) -> String {
    let label = text.replace(|c: char| !(c.is_alphanumeric() || c == '.' || c == '-'), "_");
    if label.is_empty() { "_".to_owned() } else { label }
}
