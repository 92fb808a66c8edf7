//! Real servers for the tests. A failure here is a failed test, so it panics.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod browser;
pub mod minio;
pub mod mongodb;
pub mod mysql;
pub mod pgbouncer;
pub mod postgres;
mod process;
pub mod proxy;
pub mod pyiceberg;
pub mod salesforce;
pub mod seaweedfs;
pub mod snowflake;
pub mod sshd;
pub mod trino;
pub mod web;

pub use process::free_ports;
