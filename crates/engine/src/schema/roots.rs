//! Gives each table of a sync its name in the destination, so that no two tables share one.

use std::collections::{HashMap, HashSet};

use alluvion_core::{Capabilities, Error, Result, Table, TableName, TableState, names};

use crate::SyncSpec;
use crate::job::context::TableNames;

pub fn wanted_name(table: &Table) -> String {
    table.naming.apply(&table.name)
}

pub fn state_of<'s>(states: &'s [TableState], root: &TableName) -> Option<&'s TableState> {
    states.iter().find(|state| state.name() == *root)
}

/// The root table of each of the sync's tables, and all the names that are then in use.
pub fn assign<'a>(
    sync: &'a SyncSpec,
    states: &'a [TableState],
    capabilities: &Capabilities,
) -> (Vec<TableName>, TableNames) {
    let mut taken = TableNames { by_schema: HashMap::new(), max_bytes: capabilities.max_name_bytes };
    let schema_of = |table: &Table| table.schema.clone().unwrap_or_else(|| capabilities.default_schema.clone());
    let (mut remembered, mut by_origin) = (HashMap::new(), HashMap::new());
    for state in states {
        let schema = &state.catalog.schema;
        for child in &state.catalog.tables[1..] {
            taken.of(schema).reserve(&child.name);
        }
        if let Some(sync_state) = state.sync_state(sync.name.as_deref()) {
            let named = (schema.to_lowercase(), sync_state.source_table.clone(), sync_state.wanted_name.clone());
            remembered.insert(named, state.name());
            if sync_state.is_named_by_files {
                by_origin.insert((schema.to_lowercase(), &sync_state.origin), (sync_state, state.name()));
            }
        }
    }

    // Stored names come first, so that a new table never moves an old one.
    let mut recall = |table: &'a Table| {
        let schema = schema_of(table).to_lowercase();
        // A glob's default name changes as its files come and go, but it keeps its table.
        let of_glob = by_origin
            .remove(&(schema.clone(), &table.source.origin))
            .filter(|(sync_state, _)| table.source.is_named_by_files && sync_state.source_table != table.source.name)
            .map(|(_, name)| name);
        let name = remembered.remove(&(schema, table.source.name.clone(), wanted_name(table))).or(of_glob)?;
        taken.of(&name.schema).reserve(&name.table);
        Some(name)
    };
    let recalled: Vec<Option<TableName>> = sync.tables.iter().map(&mut recall).collect();
    let mut schemas_by_name: HashMap<(String, String), HashSet<&Option<String>>> = HashMap::new();
    let place_of = |table: &Table| (schema_of(table).to_lowercase(), table.name.clone());
    for table in &sync.tables {
        schemas_by_name.entry(place_of(table)).or_default().insert(&table.source.schema);
    }
    let mut choose = |table: &Table| {
        let schema = schema_of(table);
        let is_ambiguous = schemas_by_name.get(&place_of(table)).is_some_and(|all| all.len() > 1);
        let wanted = match &table.source.schema {
            Some(own) if is_ambiguous => table.naming.apply_to_path(&[own.clone(), table.name.clone()]),
            _ => wanted_name(table),
        };
        let (names, own) = (taken.of(&schema), names::shorten(&wanted, capabilities.max_name_bytes));
        // An existing root with the wanted name is used, and the preflight may refuse it. A name with a suffix must be
        // unused.
        let mut name = TableName::new(&schema, names.claim(&wanted));
        loop {
            match states.iter().map(TableState::name).find(|stored| is_same(stored, &name)) {
                Some(stored) if name.table == own => return stored,
                Some(_) => name.table = names.claim(&wanted),
                None => return name,
            }
        }
    };
    let roots =
        recalled.into_iter().zip(&sync.tables).map(|(name, table)| name.unwrap_or_else(|| choose(table))).collect();
    for state in states {
        taken.of(&state.catalog.schema).reserve(&state.catalog.root().name);
    }
    (roots, taken)
}

/// The root table for a table that joins a running job. `in_use` has the roots of the job's other tables.
pub fn assign_next<'n>(
    so_far: &SyncSpec,
    table: &Table,
    states: &[TableState],
    capabilities: &Capabilities,
    mut in_use: impl Iterator<Item = &'n TableName>,
) -> Result<TableName> {
    let stored_name = |table: &Table| names::shorten(&wanted_name(table), capabilities.max_name_bytes);
    let is_rival = |other: &&Table| names::same(&stored_name(other), &stored_name(table));
    let tables = so_far.tables.iter().filter(is_rival).chain([table]).cloned().collect();
    let name = assign(&SyncSpec { name: so_far.name.clone(), tables }, states, capabilities).0.pop();
    name.filter(|name| !in_use.any(|used| is_same(used, name))).ok_or_else(|| {
        let (stream, wanted) = (&table.source.name, wanted_name(table));
        Error::conflict(format!("{stream} and an earlier stream would share the table {wanted}"))
            .hint("give one of them another `name` or schema")
    })
}

fn is_same(a: &TableName, b: &TableName) -> bool {
    names::same(&a.table, &b.table) && names::same(&a.schema, &b.schema)
}
