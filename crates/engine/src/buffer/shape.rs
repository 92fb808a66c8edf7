//! The tables and fields that a load has met so far, in the order of the source.

use std::collections::HashMap;

use alluvion_core::{NativeType, Result};

use crate::shred::{Field, Rules, ShreddedTable};

/// Limits the fields and tables without values, which are kept only for their order. A map of nulls could otherwise
/// fill the memory.
const MOST_EMPTY: usize = 10_000;

#[derive(Debug)]
pub struct Shape {
    /// The root first, and every table after its parent.
    pub tables: Vec<ShapeTable>,
    by_path: HashMap<(usize, Vec<String>), usize>,
}

#[derive(Debug, Default)]
pub struct ShapeTable {
    pub parent: Option<usize>,
    pub path: Vec<String>,
    pub config_path: String,
    pub listed: bool,
    pub rows: u64,
    pub fields: Vec<Field>,
    by_identity: HashMap<Identity, usize>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Identity {
    KeyPart(usize),
    Path(Vec<String>),
}

impl Field {
    /// Whether the field gets a column.
    pub fn exists(&self) -> bool {
        self.has_values || self.listed
    }
}

impl Shape {
    pub fn new() -> Self {
        Self { tables: vec![ShapeTable { listed: true, ..ShapeTable::default() }], by_path: HashMap::new() }
    }

    /// Adds a block's table, and returns its index. None for an empty table beyond `MOST_EMPTY`.
    pub fn add_table(&mut self, table: &ShreddedTable, parent: Option<usize>) -> Option<usize> {
        let at = match parent.map(|parent| (parent, table.path.clone())) {
            None => 0,
            Some(identity) => match self.by_path.get(&identity) {
                Some(&known) => known,
                None if table.rows == 0 && self.tables.len() > MOST_EMPTY => return None,
                None => {
                    let (path, config_path) = (table.path.clone(), table.config_path.clone());
                    self.tables.push(ShapeTable { parent, path, config_path, ..ShapeTable::default() });
                    *self.by_path.entry(identity).or_insert(self.tables.len() - 1)
                }
            },
        };
        self.tables[at].rows += table.rows as u64;
        self.tables[at].listed |= table.listed;
        Some(at)
    }

    pub fn check_limits(&self, rules: &Rules<'_>) -> Result<()> {
        let children = || self.tables[1..].iter().filter(|table| table.exists());
        if children().count() > rules.table.limits.max_child_tables {
            return Err(rules.too_many_tables(children().map(|table| table.config_path.as_str())));
        }
        for table in self.tables.iter().filter(|table| table.fields.len() > rules.max_columns) {
            let columns = || table.fields.iter().filter(|field| field.exists());
            if columns().count() > rules.max_columns {
                return Err(rules.too_many_columns(columns().map(|field| field.config_path.as_str())));
            }
        }
        Ok(())
    }
}

impl ShapeTable {
    pub fn exists(&self) -> bool {
        self.rows > 0 || self.listed
    }

    /// Adds a field, and returns its index. None for a field without values beyond `MOST_EMPTY`.
    pub fn add_field(&mut self, field: Field) -> Option<usize> {
        let identity = field.key_part.map_or_else(|| Identity::Path(field.path.clone()), Identity::KeyPart);
        if let Some(&at) = self.by_identity.get(&identity) {
            let known = &mut self.fields[at];
            known.listed |= field.listed;
            known.has_values |= field.has_values;
            known.finer_than_micros += field.finer_than_micros;
            known.blanks += field.blanks;
            known.unreal_dates = add_counted(known.unreal_dates.take(), field.unreal_dates);
            known.markers = add_counted(known.markers.take(), field.markers);
            known.has_cells |= field.has_cells;
            known.is_respelled |= field.is_respelled;
            known.native = match (known.profile, field.profile) {
                (Some(a), Some(b)) => NativeType::join((a.ty, known.native.as_ref()), (b.ty, field.native.as_ref())),
                _ => known.native.take().or(field.native),
            };
            known.profile = [known.profile, field.profile].into_iter().flatten().reduce(|a, b| a.join(b));
            return Some(at);
        }
        if !field.exists() && self.fields.len() > MOST_EMPTY {
            return None;
        }
        self.by_identity.insert(identity, self.fields.len());
        self.fields.push(field);
        Some(self.fields.len() - 1)
    }
}

/// Adds two counts, and keeps the first example.
fn add_counted(earlier: Option<(u64, String)>, later: Option<(u64, String)>) -> Option<(u64, String)> {
    earlier.into_iter().chain(later).reduce(|(count, first), (more, _)| (count + more, first))
}
