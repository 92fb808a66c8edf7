//! The one integration binary. Its tests run the real program, each in a folder of its own.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod alerts;
mod commands;
mod config;
mod conformance;
mod crashes;
mod cursors;
mod database_files;
mod duckdb_memory;
mod file_destination;
mod files;
mod fixture;
mod http_source;
mod lanes;
mod layout;
mod logging;
mod logs;
mod masks;
mod modes;
mod mongodb_source;
mod mysql_source;
mod names;
mod object_stores;
mod origins;
mod pair;
mod pipelinewise;
mod postgres_destination;
mod postgres_source;
mod random;
mod readme;
mod salesforce;
mod sample;
mod serve;
mod shards;
mod singer;
mod snowflake;
mod streams;
mod support;
mod unchanged;
mod upgrades;
mod values;
mod verify;
