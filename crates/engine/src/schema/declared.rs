//! Adds to a load's shape the columns that the config declares, which exist even if no record has a value for them.

use alluvion_core::{Catalog, Naming, Profile, Table, Type, is_within};

use crate::buffer::shape::Shape;
use crate::shred::{Field, child_key};

pub fn add_to(shape: &mut Shape, table: &Table, catalog: &Catalog) {
    if catalog.root().key_names.is_empty() {
        for (part, field) in table.row_key().iter().enumerate() {
            shape.tables[0].add_field(listed(field, field, Some(part), None));
        }
    }
    for at in 1..shape.tables.len() {
        let (array, child) = (shape.tables[at].config_path.clone(), &mut shape.tables[at]);
        for (part, field) in child_key(table, &child.path, &array).iter().enumerate() {
            child.add_field(listed(field, &format!("{array}.{field}"), Some(part), None));
        }
    }
    for (path, options) in table.columns.iter().filter(|(path, _)| table.selection.keeps(path)) {
        if let Some(ty) = options.ty {
            add_typed(shape, table, catalog, path, ty);
        }
    }
}

fn listed(path: &str, config_path: &str, key_part: Option<usize>, ty: Option<Type>) -> Field {
    Field {
        path: path.split('.').filter(|_| !path.is_empty()).map(str::to_owned).collect(),
        config_path: config_path.to_owned(),
        key_part,
        listed: true,
        profile: ty.map(Profile::of),
        ..Field::default()
    }
}

fn add_typed(shape: &mut Shape, table: &Table, catalog: &Catalog, path: &str, ty: Type) {
    let arrays = shape.tables.iter().enumerate().skip(1).filter(|(_, array)| is_within(path, &array.config_path));
    let home = arrays.max_by_key(|(_, array)| array.config_path.len()).map_or(0, |(at, _)| at);
    let array = shape.tables[home].config_path.clone();
    if let Some(field) = shape.tables[home].fields.iter_mut().find(|field| field.config_path == path) {
        field.listed = true;
        field.profile.get_or_insert(Profile::of(ty));
    } else {
        // If the field is in an array that this load has not seen, its table is unknown.
        let stored_arrays = (1..catalog.tables.len()).map(|at| catalog.dotted_path(at, &[]));
        let keyed_arrays =
            table.columns.iter().filter(|(_, options)| options.key.is_some()).map(|(array, _)| array.clone());
        let in_unmet_array =
            stored_arrays.chain(keyed_arrays).any(|other| other.len() > array.len() && is_within(path, &other));
        let is_stored_as = |name: &[String]| Naming::Snake.apply(&name.join(".")) == Naming::Snake.apply(path);
        let is_stored = catalog.root().columns.iter().any(|column| column.field().is_some_and(is_stored_as));
        if in_unmet_array || (home == 0 && is_stored) {
            return;
        }
        let inside = path[array.len()..].strip_prefix('.').filter(|_| home > 0).unwrap_or(&path[array.len()..]);
        shape.tables[home].add_field(listed(inside, path, None, Some(ty)));
    }
    let mut next = Some(home);
    while let Some(at) = next {
        shape.tables[at].listed = true;
        next = shape.tables[at].parent;
    }
}
