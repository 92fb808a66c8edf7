//! A change of type where each statement commits: the values are copied to a new column, which takes the old one's
//! name. After every step, some column has all the values, and the names show how far the change got.

use alluvion_core::{Catalog, Column, Error, Result, StoredColumn};

use super::{Planner, Purpose, Statement, alter};
use crate::Dialect;

/// The start of the new column's name, which is followed by its job's id.
const NEW: &str = "_alluvion_new_";
/// What is put in front of the old column's name while the new one moves in.
pub const OLD: &str = "_alluvion_old_";

impl Planner<'_> {
    pub(super) fn swap_column(&self, table: usize, column: &Column, converted: &str) -> [Statement; 5] {
        let (target, name) = (self.target(table), self.name(column));
        let [new, old] = [format!("{NEW}{}", self.load.job.id), format!("{OLD}{}", column.name)]
            .map(|name| self.dialect.quote(&name));
        let fenced = |sql: String| Statement { purpose: Purpose::Swaps, ..alter(sql) };
        [
            alter(format!("ALTER TABLE {target} ADD COLUMN {new} {}", self.column_type(column))),
            alter(format!("UPDATE {target} SET {new} = {converted}")),
            // Both renames check the table state first. The second check is decisive, since no other writer can commit
            // once the old column is renamed.
            fenced(format!("ALTER TABLE {target} RENAME COLUMN {name} TO {old}")),
            fenced(format!("ALTER TABLE {target} RENAME COLUMN {new} TO {name}")),
            alter(format!("ALTER TABLE {target} DROP COLUMN {old}")),
        ]
    }
}

/// Refuses a column with such a prefix, which would be mistaken for the leftover of an interrupted swap.
pub fn check_names(catalog: &Catalog) -> Result<()> {
    let mut names = catalog.tables.iter().flat_map(|table| &table.columns).map(|column| column.name.to_lowercase());
    names.find(|name| name.starts_with(NEW) || name.starts_with(OLD)).map_or(Ok(()), |name| {
        Err(Error::config(format!("the column {name} starts like those with which Alluvion changes a type"))
            .hint("`exclude` the field, or rename it at the source"))
    })
}

/// A table's columns without the leftovers of an interrupted swap, and the statements that clean those up.
pub fn without_traces(
    dialect: &dyn Dialect,
    table: &str,
    columns: &[StoredColumn],
) -> (Vec<StoredColumn>, Vec<String>) {
    let (mut clean, mut statements) = (Vec::new(), Vec::new());
    for column in columns {
        let quoted = dialect.quote(&column.name);
        match column.name.strip_prefix(OLD) {
            Some(name) if !columns.iter().any(|other| other.name == name) => {
                statements.push(format!("ALTER TABLE {table} RENAME COLUMN {quoted} TO {}", dialect.quote(name)));
                clean.push(StoredColumn { name: name.to_owned(), ..column.clone() });
            }
            None if !column.name.starts_with(NEW) => clean.push(column.clone()),
            _ => statements.push(format!("ALTER TABLE {table} DROP COLUMN {quoted}")),
        }
    }
    (clean, statements)
}
