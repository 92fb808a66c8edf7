//! The client against real servers, and against psql where libpq sets the rule.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod certificates;
mod config;
mod copy;
mod harness;
mod impostors;
mod login;
mod pipelines;
mod poolers;
mod replication;
mod stalls;
mod statements;
mod support;
mod tls;
