//! DuckDB's SQL dialect, with the lake's tables in place of its own.

use alluvion_core::{Capabilities, Type};
use alluvion_duckdb_client::DuckDialect;
use alluvion_sql::{Dialect, Relation};

use super::rows_of;
use crate::tables::in_catalog;

/// DuckDB's own name for a row's address, so it also works in the temporary tables of a dry run.
pub const ROW_ID: &str = "rowid";

pub struct LocalDialect {
    duckdb: DuckDialect,
    capabilities: Capabilities,
}

impl LocalDialect {
    pub fn new(capabilities: Capabilities) -> Self {
        Self {
            duckdb: DuckDialect::default(),
            capabilities: Capabilities { row_address: Some(ROW_ID), ..capabilities },
        }
    }
}

impl Dialect for LocalDialect {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    /// Within a subquery, DuckDB would read all columns of the function to count the rows that a sweep takes.
    fn relation(&self, relation: &Relation) -> String {
        match relation {
            Relation::Stored(name) => rows_of(&in_catalog(name), &[ROW_ID]),
            Relation::Temporary(_) => self.duckdb.relation(relation),
        }
    }

    /// A readable name. The statement is only shown to people, since a stored table is changed through its edit.
    fn edited(&self, relation: &Relation) -> String {
        let Relation::Stored(name) = relation else { return self.relation(relation) };
        let name = in_catalog(name);
        format!("{}.{}", self.quote(&name.schema), self.quote(&name.table))
    }

    /// Keys are declared as Iceberg's identifier fields.
    fn declares_keys(&self) -> bool {
        true
    }

    fn type_name(&self, ty: Type) -> String {
        self.duckdb.type_name(ty)
    }

    fn canonical_text(&self, value: &str, ty: Type) -> String {
        self.duckdb.canonical_text(value, ty)
    }

    fn parse_text(&self, text: &str, ty: Type) -> String {
        self.duckdb.parse_text(text, ty)
    }

    fn without_accents(&self, text: &str) -> String {
        self.duckdb.without_accents(text)
    }

    fn byte_length(&self, text: &str) -> String {
        self.duckdb.byte_length(text)
    }

    fn sha256(&self, text: &str) -> String {
        self.duckdb.sha256(text)
    }

    fn joined_texts(&self, texts: &[(String, Type)]) -> Option<String> {
        self.duckdb.joined_texts(texts)
    }

    fn random_text(&self) -> String {
        self.duckdb.random_text()
    }

    fn epoch_micros(&self, timestamp: &str) -> String {
        self.duckdb.epoch_micros(timestamp)
    }
}
