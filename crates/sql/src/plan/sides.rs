//! One side of a comparison, as SQL texts that are equal exactly when the values are. The row's alias is always `t`.

use std::collections::HashMap;

use alluvion_core::{Column, Part, Role, StoredColumn, Type};

use super::convert::{key_text, without_end_zeros, without_midnight};
use super::tenant::column_of;
use super::{Planner, all, is_live, list};
use crate::Dialect;

/// Some databases allow at most 100 arguments to a function.
const MOST_ARGUMENTS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Destination,
}

pub(super) struct SideTable<'p> {
    planner: &'p Planner<'p>,
    dialect: &'p dyn Dialect,
    pub side: Side,
    pub table: usize,
    /// The destination's columns. None in a repair, which has already given the table the catalog's columns.
    stored: Option<HashMap<String, &'p StoredColumn>>,
}

impl<'a> Planner<'a> {
    pub(crate) fn only_compares(&self) -> bool {
        self.load.compare.is_some() && self.load.dry_run
    }

    pub(crate) fn compares_by_key(&self) -> bool {
        self.load.mode.matches_by_key()
    }

    pub(super) fn empty_text(&self) -> String {
        self.dialect.as_text("''")
    }

    pub(super) fn side(&self, side: Side, table: usize) -> SideTable<'_> {
        let stored = self.only_compares().then(|| self.stored_columns(table).unwrap_or_default());
        SideTable { planner: self, dialect: self.dialect, side, table, stored }
    }

    /// The root while its columns still have their stored types.
    pub(super) fn root_as_stored(&self) -> SideTable<'_> {
        SideTable { stored: self.stored_columns(0), ..self.side(Side::Destination, 0) }
    }

    /// The columns that hold the source's values.
    pub(crate) fn field_columns(&self, table: usize) -> Vec<&'a Column> {
        let is_compared = |column: &Column| table > 0 || !self.load.lost_columns.contains(&column.name);
        self.written_columns(table).filter(|column| column.field().is_some() && is_compared(column)).collect()
    }

    /// The columns by which people find a row: a root's key, or an element's place or key.
    pub(crate) fn label_columns(&self, table: usize) -> Vec<&'a Column> {
        let key = if self.compares_by_key() { self.catalog().tables[table].key_columns() } else { Vec::new() };
        let is_place = |column: &&Column| match column.role {
            Role::AncestorIndex(_) => true,
            Role::Index => key.is_empty(),
            _ => false,
        };
        self.written_columns(table).filter(is_place).chain(key.iter().copied()).collect()
    }
}

impl SideTable<'_> {
    /// The table as `t`. An empty stage stands in for one that does not exist.
    pub fn relation(&self) -> String {
        let Self { planner, table, .. } = *self;
        match self.side {
            Side::Source => format!("{} AS t", planner.stage(Part::Rows, table)),
            Side::Destination if self.stored.as_ref().is_some_and(HashMap::is_empty) => {
                format!("(SELECT 1 AS one FROM {} AS s WHERE false) AS t", planner.stage(Part::Rows, table))
            }
            Side::Destination => {
                format!("{} AS t", self.dialect.table(&planner.catalog().name_of(table)))
            }
        }
    }

    pub fn is_live(&self) -> String {
        let has = |column: &&Column| match self.side {
            Side::Source => self.planner.needs_staging(column),
            Side::Destination => self.stored_type(column).is_some(),
        };
        let is_live = is_live(self.dialect, self.planner.written_columns(self.table).filter(has));
        all([is_live].into_iter().chain(self.is_in_share()))
    }

    /// A condition that a stored row is the tenant's. None without a tenant, or if the destination lacks the columns
    /// for it.
    fn is_in_share(&self) -> Option<String> {
        let Self { planner, table, .. } = *self;
        let (catalog, tenant) = (planner.catalog(), &planner.load.tenant);
        let is_stored = |table, column: Option<&Column>| {
            let stored = planner.stored_columns(table).unwrap_or_default();
            self.stored.is_none() || column.is_some_and(|column| stored.contains_key(&column.name.to_lowercase()))
        };
        let can_tell = tenant.fields().all(|field| is_stored(0, column_of(catalog, field)))
            && (table == 0
                || is_stored(table, catalog.tables[table].column(&Role::AncestorId(0)))
                    && is_stored(0, catalog.root().column(&Role::Id)));
        let roots = self.dialect.table(&catalog.name_of(0));
        planner.is_in_share_of(tenant, table, &roots).filter(|_| self.side == Side::Destination && can_tell)
    }

    /// A condition that a row is outside the load's range. None without a range, or if the destination lacks its
    /// column.
    pub fn is_outside_range(&self) -> Option<String> {
        let range = self.planner.load.sweep_within.as_ref()?;
        let is_stored =
            |field: &String| self.planner.root_column(field).is_some_and(|column| self.stored_type(column).is_some());
        let is_inside = all(self.planner.is_in_swept_range());
        range.fields.iter().all(is_stored).then(|| format!("NOT COALESCE({is_inside}, false)"))
    }

    /// All of a root's values, as one text.
    pub fn whole_row(&self) -> String {
        self.values(&self.planner.field_columns(0))
    }

    /// What a root is matched by: its key, or else the digest of its values.
    pub fn root_key(&self) -> String {
        match self.planner.compares_by_key() {
            true => self.encode(&self.planner.catalog().root().key_columns()),
            false => self.dialect.sha256(&self.whole_row()),
        }
    }

    /// What a child row is matched by among those of its root.
    pub fn element_key(&self) -> String {
        let Self { planner, table, .. } = *self;
        if !planner.compares_by_key() {
            let columns = [planner.label_columns(table), planner.field_columns(table)].concat();
            return self.dialect.sha256(&self.values(&columns));
        }
        let mut key = planner.catalog().merge_key(table);
        key.retain(|column| !matches!(column.role, Role::AncestorId(0) | Role::Version));
        self.encode(&key)
    }

    /// What must be equal in rows that match.
    pub fn digest(&self) -> String {
        match self.planner.compares_by_key() {
            true => self.dialect.sha256(&self.values(&self.planner.field_columns(self.table))),
            false => self.planner.empty_text(),
        }
    }

    pub fn id(&self, role: &Role) -> String {
        let column = self.planner.catalog().tables[self.table].column(role);
        column.and_then(|id| self.value(id)).map_or_else(|| self.dialect.as_text("NULL"), |(value, _)| value)
    }

    pub fn comparable(&self, column: &Column) -> String {
        let Some((value, ty)) = self.value(column) else { return self.dialect.as_text("NULL") };
        let is_alike = self.stored_type(column) == Some(column.ty());
        let is_key = self.planner.catalog().tables[self.table].key_names.contains(&column.name);
        match (ty, column.widened_from) {
            _ if self.is_native(column) => self.dialect.canonical_text(&value, Type::Text),
            (Type::Text, Some(earlier)) if !is_key => self.respell(&value, earlier),
            // Within one type the database's own text will do, and is much faster.
            (Type::Real | Type::Double, _) if is_alike => self.dialect.float_identity(&value, ty),
            (Type::Json, _) if is_alike && !is_key => self.dialect.json_identity(&value),
            (Type::Decimal { .. } | Type::Date | Type::Timestamp, _) if is_alike => self.dialect.as_text(&value),
            _ => key_text(self.dialect, &value, ty),
        }
    }

    /// Rewrites a text as it would be spelled had it been stored under the column's earlier type.
    fn respell(&self, text: &str, earlier: Type) -> String {
        match earlier {
            _ if earlier.is_number() => without_end_zeros(self.dialect, text),
            Type::Boolean => format!("CASE WHEN lower({text}) IN ('true', 'false') THEN lower({text}) ELSE {text} END"),
            Type::Time | Type::Timestamp | Type::TimestampTz => {
                let parsed = self.dialect.parse_text(text, earlier);
                format!("COALESCE({}, {text})", key_text(self.dialect, &parsed, earlier))
            }
            _ => text.to_owned(),
        }
    }

    /// Encodes the columns' values unambiguously as one text, which is never null.
    pub fn encode(&self, columns: &[&Column]) -> String {
        self.joined(columns.iter().map(|column| self.comparable(column)))
    }

    /// A text that is equal for two rows exactly when their values are.
    pub fn values(&self, columns: &[&Column]) -> String {
        let texts: Vec<_> = columns.iter().map(|column| (self.comparable(column), column.ty())).collect();
        self.dialect.joined_texts(&texts).filter(|_| !texts.is_empty()).unwrap_or_else(|| self.encode(columns))
    }

    /// Like `encode`, but a retyped column gives the same text before and after its change of type.
    pub fn encode_across_types(&self, columns: &[&Column], is_retyped: impl Fn(&Column) -> bool) -> String {
        self.joined(columns.iter().map(|column| match self.value(column).filter(|_| is_retyped(column)) {
            Some((value, ty)) => {
                let text = self.dialect.canonical_text(&value, ty);
                let text =
                    format!("CASE {text} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE rtrim({text}, 'Z') END");
                without_end_zeros(self.dialect, &without_midnight(&text))
            }
            None => self.comparable(column),
        }))
    }

    fn joined(&self, texts: impl Iterator<Item = String>) -> String {
        let quoted = |text| format!("COALESCE('\"' || replace({text}, '\"', '\"\"') || '\",', ',')");
        let mut parts: Vec<String> = texts.map(quoted).collect();
        while parts.len() > 1 {
            let concat = |parts: &[String]| {
                if let [only] = parts { only.clone() } else { format!("concat({})", list(parts.to_vec())) }
            };
            parts = parts.chunks(MOST_ARGUMENTS).map(concat).collect();
        }
        parts.pop().unwrap_or_else(|| self.planner.empty_text())
    }

    fn value(&self, column: &Column) -> Option<(String, Type)> {
        let ty = if self.side == Side::Source { column.ty() } else { self.stored_type(column)? };
        Some((format!("t.{}", self.planner.name(column)), ty))
    }

    /// None if the destination lacks the column.
    fn stored_type(&self, column: &Column) -> Option<Type> {
        let Some(columns) = &self.stored else { return Some(column.ty()) };
        let stored = columns.get(&column.name.to_lowercase())?;
        Some(if stored.has_type_of(column) { column.ty() } else { stored.ty.unwrap_or(Type::Text) })
    }

    /// A native type may have no equality, or a lossy one, so both sides go by the text that the database prints.
    fn is_native(&self, column: &Column) -> bool {
        let stored = self.stored.as_ref().and_then(|columns| columns.get(&column.name.to_lowercase()));
        (column.native.is_some() || stored.is_some_and(|stored| stored.native.is_some()))
            && self.stored_type(column).is_none_or(|ty| ty == column.ty())
    }
}
