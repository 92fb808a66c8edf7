//! Which system and link columns each table has, and what child tables are called.

use alluvion_core::names::SEPARATOR;
use alluvion_core::{Catalog, Naming, Role, Table};

pub fn child_table_name(parent: &str, path: &[String], naming: Naming) -> String {
    format!("{parent}{SEPARATOR}{}", naming.of_column(path, usize::MAX))
}

/// The roles and wanted names of a table's system columns. A table needs some column, even if no field has one.
pub fn system_columns(catalog: &Catalog, at: usize, table: &Table, has_fields: bool) -> Vec<(Role, String)> {
    let (mut columns, spelling) = (of_every_mode(catalog, at, table.naming, has_fields), catalog.system_columns);
    if table.mode.keeps_history() {
        columns.extend(spelling.of_history());
    }
    if table.lists_changes() && at == 0 {
        columns.extend(spelling.of_change_list().iter().map(|(role, name)| (role.clone(), (*name).to_owned())));
    }
    columns
}

fn of_every_mode(catalog: &Catalog, at: usize, naming: Naming, has_fields: bool) -> Vec<(Role, String)> {
    let spelling = catalog.system_columns;
    let (id, index) = (spelling.id_column(), spelling.index_column());
    let mut columns: Vec<(Role, String)> =
        spelling.on_every_table().iter().map(|(role, name)| (role.clone(), (*name).to_owned())).collect();
    let is_nested = catalog.tables.len() > 1;
    let is_unkeyed = catalog.root().key.is_empty() && spelling.identifies_unkeyed_rows();
    if is_nested || is_unkeyed || (columns.is_empty() && !has_fields) {
        columns.push((Role::Id, id.to_owned()));
    }
    if at == 0 {
        return columns;
    }
    columns.push((Role::AncestorId(0), format!("{}_{id}", catalog.root().name)));
    let mut path_from_root = Vec::new();
    for ancestor in catalog.lineage(at).into_iter().filter(|&ancestor| ancestor != 0 && ancestor != at) {
        path_from_root.push(naming.of_column(&catalog.tables[ancestor].path, usize::MAX));
        let array = path_from_root.join(SEPARATOR);
        if !catalog.tables[ancestor].key.is_empty() {
            columns.push((Role::AncestorId(ancestor), format!("{array}_{id}")));
        }
        columns.push((Role::AncestorIndex(ancestor), format!("{array}_{index}")));
    }
    columns.push((Role::Index, index.to_owned()));
    columns
}
