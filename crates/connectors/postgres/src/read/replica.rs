//! A standby from which whole tables are read. It has its primary's transaction ids and log positions, so a bookmark or a
//! copy that is made there holds on the primary too.

use alluvion_core::{Context, Output, Result, Stop};
use alluvion_postgres_client::{Client, Config};
use alluvion_source_kit::{CatchUp, Pool};
use serde::Deserialize;

use super::snapshot::Lsn;
use crate::catalog::{self, Cluster, Relation};

pub struct Replica {
    pub config: Config,
    pool: Pool<Client>,
}

#[derive(Deserialize)]
struct State {
    is_standby: bool,
    /// The server's start time, which tells it from other servers.
    started: String,
    /// The end of the log that the server has written or replayed.
    end: Lsn,
    has_unflushed: bool,
}

impl State {
    fn read(client: &mut Client) -> Result<Self> {
        let sql = "SELECT is_standby, pg_postmaster_start_time()::text AS started, \
                   CASE WHEN is_standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END AS end, \
                   CASE WHEN is_standby THEN false ELSE pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn() END AS has_unflushed \
                   FROM pg_is_in_recovery() AS is_standby";
        catalog::record(client, sql, &[])
    }
}

impl Replica {
    pub fn new(config: Config) -> Self {
        Self { config, pool: Pool::default() }
    }

    /// Whether a replica has this relation's rows. It lacks those of unlogged tables.
    pub fn has_rows_of(primary: &mut Client, relation: &Relation) -> Result<bool> {
        let sql = format!("SELECT FROM pg_class WHERE relpersistence = 'u' AND oid IN {}", catalog::family("$1"));
        Ok(primary.query(&sql, &[Some(&relation.oid.to_string())])?.is_empty())
    }

    pub fn with<T>(&self, stop: &Stop, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let (config, own_stop) = (self.config.clone(), stop.clone());
        let done = self.pool.in_turn(stop, move || Client::connect(&config, &own_stop), work);
        done.within(|| format!("the replica {}", self.config.place()))
    }

    pub fn close_spare(&self) {
        self.pool.close_spare();
    }

    /// Waits until the replica shows all that the primary has committed by now, and gives that position.
    pub fn catch_up(
        &self,
        own: &mut Client,
        primary: &mut Client,
        cluster: Cluster,
        output: &mut dyn Output,
    ) -> Result<Lsn> {
        let wanted = State::read(primary)?;
        if wanted.has_unflushed {
            // Only flushed log is sent, and an idle server flushes late. The commit of an empty transaction hastens that.
            primary.batch("SELECT pg_current_xact_id()")?;
        }
        let is_same_cluster = own.query(cluster.query(), &[])? == primary.query(cluster.query(), &[])?;
        let mut wait = CatchUp::start(self.config.stall_timeout());
        loop {
            let state = State::read(own)?;
            if !is_same_cluster || !(state.is_standby || state.started == wanted.started) {
                return Err(CatchUp::not_a_replica());
            }
            if state.end >= wanted.end {
                return Ok(wanted.end);
            }
            wait.pause(state.end.to_string(), output)?;
        }
    }
}
