//! A small blocking Postgres client.
//!
//! The ready-made clients offer neither replication connections nor all of libpq's `sslmode`s, and this way one stack
//! serves queries, COPY and the log alike.

mod advisory;
mod auth;
mod backend;
mod config;
mod connect;
mod copy;
mod endpoint;
mod errors;
mod fields;
mod keywords;
mod lock_wait;
mod password;
mod pipeline;
mod pooler;
mod replication;
mod session;
mod statement;
mod tls;
mod transport;
mod url;
mod wire;

pub use advisory::{try_lock_sql, unlock_sql};
pub use config::Config;
pub use copy::CopyIn;
pub use errors::{INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE};
pub use keywords::{Environment, KEYWORDS};
pub use pipeline::{Answer, Failed, Statement};
pub use replication::CopyBoth;
pub use session::Client;
pub use statement::{Described, Row};

/// Every session has `standard_conforming_strings` on, so backslashes need no escape.
pub use alluvion_core::{quote_name, quote_text};
