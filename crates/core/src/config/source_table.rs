//! What a source knows of one of its tables. The config's defaults come from here.

use serde_json::{Map, Value};

use crate::Nested;

/// How a source finds the records that are new since the last run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Increments {
    /// The source cannot tell what is new, so the engine sees every record.
    #[default]
    None,
    /// The source knows which of its files have been loaded.
    ByFile,
    /// The source selects by a cursor, and takes no other queries.
    ByCursor,
    /// The source selects by a cursor or a condition, and can list its keys.
    ByQuery,
    /// The source keeps its own bookmark for each sync, and so is read incrementally by default.
    ByOwnState,
}

/// Whether the mass-delete guard trusts an extract that has none of the table's stored rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Completeness {
    /// Not trusted: from a file or an API, such an extract is usually a mistake.
    #[default]
    Doubted,
    /// Trusted if it has at least one record.
    TrustedUnlessEmpty,
    Trusted,
}

/// A table as its source offers it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceTable {
    pub name: String,
    /// The part of the name before its dot or hyphen, in a source that has schemas.
    pub schema: Option<String>,
    /// Where the table is read from. It is shown to people, and compared to notice a changed source. Never holds a
    /// secret.
    pub origin: String,
    /// Ids of the database or account that survive a change of address. Sources that share an id are the same source.
    pub identity: Vec<String>,
    /// Prefixes of the ids of servers that this one has replicated from, where it cannot know the whole id. Not stored.
    pub successor_of: Vec<String>,
    /// Anything besides `where` that selects the rows, such as a query's text. Only a digest of it is stored.
    pub query: Option<String>,
    /// The source's own primary key.
    pub key: Vec<String>,
    /// Whether the source has a change log. See [`crate::Log::obstacles`] for the tables that it cannot carry.
    pub has_log: bool,
    /// Whether the source's columns have ids, so that it detects every rename.
    pub has_column_ids: bool,
    /// A CDC sync that names no tables skips views.
    pub is_view: bool,
    pub completeness: Completeness,
    pub increments: Increments,
    /// Whether an incremental read may give every key, even without `reconcile`. `complete` then leads to a sweep.
    pub reconciles_unasked: bool,
    /// For a workbook's table: the sheet that it is read from.
    pub sheet: Option<String>,
    /// The table's name comes from its files, not from the user.
    pub is_named_by_files: bool,
    /// The defaults for `cursor`, `deleted_field` and `nested`.
    pub cursor: Option<String>,
    pub deleted_field: Option<String>,
    pub nested: Option<Nested>,
    /// Those of the source's own options that [are remembered](crate::TableOptions::to_remember).
    pub settings: Map<String, Value>,
    /// A field that is not null in a deleted record, and may hold the time of the delete.
    pub delete_marker: Option<&'static str>,
}

impl SourceTable {
    /// A table with the defaults that suit any database.
    pub fn of_database(name: &str, origin: String) -> Self {
        let (completeness, increments) = (Completeness::Trusted, Increments::ByQuery);
        Self { name: name.to_owned(), origin, completeness, increments, ..Self::default() }
    }

    /// Stands in for a database table that has not been looked up. It is assumed to have a key and a log.
    pub fn assumed(name: &str) -> Self {
        let (schema, key) =
            (name.split_once('.').map(|(schema, _)| schema.to_owned()), vec!["its primary key".to_owned()]);
        Self { schema, key, has_log: true, ..Self::of_database(name, String::new()) }
    }

    pub fn takes_queries(&self) -> bool {
        self.increments == Increments::ByQuery
    }

    pub fn takes_cursor(&self) -> bool {
        matches!(self.increments, Increments::ByCursor | Increments::ByQuery)
    }

    pub fn is_files(&self) -> bool {
        self.increments == Increments::ByFile
    }

    pub fn bare_name(&self) -> &str {
        let bare = self.schema.as_ref().and_then(|schema| self.name.strip_prefix(schema)?.strip_prefix(['.', '-']));
        bare.unwrap_or(&self.name)
    }
}
