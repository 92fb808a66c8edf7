//! The connectors. This is the only file that a new one has to be named in.

use std::sync::LazyLock;

use alluvion_core::{DestinationFactory, Helper, Keys, Node, Result, Settings, SourceFactory, TableOptions};

/// In both lists, a path or a URL goes to the first connector that claims it.
pub static SOURCES: &[SourceFactory] = &[
    alluvion_sqlite::SOURCE,
    alluvion_duckdb::SOURCE,
    alluvion_iceberg::SOURCE,
    alluvion_files::SOURCE,
    alluvion_files::COMMAND,
    alluvion_postgres::SOURCE,
    alluvion_mysql::SOURCE,
    alluvion_mongodb::SOURCE,
    alluvion_singer::SOURCE,
    alluvion_http::SOURCE,
    alluvion_salesforce::SOURCE,
];

pub static DESTINATIONS: &[DestinationFactory] = &[
    alluvion_iceberg::DESTINATION,
    alluvion_folder::DESTINATION,
    alluvion_duckdb::DESTINATION,
    alluvion_postgres::DESTINATION,
    alluvion_snowflake::DESTINATION,
    alluvion_singer::DESTINATION,
];

pub static HELPERS: &[Helper] = &[alluvion_snowflake::KEEPER];

/// The table keys that every source has.
pub static COMMON_TABLE_KEYS: LazyLock<Keys> = LazyLock::new(Keys::of::<TableOptions>);
/// The table keys that each of [`SOURCES`] adds.
pub static SOURCE_TABLE_KEYS: LazyLock<Vec<Keys>> =
    LazyLock::new(|| SOURCES.iter().map(|source| (source.table_keys)()).collect());
/// Every key that a table takes.
pub static TABLE_KEYS: LazyLock<Keys> =
    LazyLock::new(|| SOURCE_TABLE_KEYS.iter().cloned().fold(COMMON_TABLE_KEYS.clone(), Keys::and));

/// Checks each key and value by itself, so that a default is checked even if every table overrides it.
pub fn read_settings(map: &Node) -> Result<Settings> {
    let map = map.with_entries(map.entries_among(&TABLE_KEYS.names().collect::<Vec<_>>())?);
    TABLE_KEYS.check(&map).and_then(|()| Settings::new(&map))
}
