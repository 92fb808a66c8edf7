//! The driver, a session's settings, and statements.

use std::cell::RefCell;

use alluvion_core::{
    Adjustment, Batches, Error, NativeType, Opener, Result, STATE_SCHEMA, Stop, StoredColumn, TableName,
};
use alluvion_postgres_client::{Client, Config, INSUFFICIENT_PRIVILEGE};
use alluvion_sql::{Connection, Constraints, Dialect, Driver, Kind, Relation, Row};
use sha2::{Digest, Sha256};

use super::catalog::{self, Catalog};
use super::dialect::PgDialect;
use super::views::{self, View};
use super::{copy, define, errors, rights};

/// The first statement reads what the others replace. With this search path, nobody's function can stand in for one of
/// Postgres's. Rough statistics will do until autovacuum comes. A commit must be on disk, since a source's log is
/// released after it. Memory is only ever raised, and not where it was chosen for this role, database or connection;
/// the units are kB, and pages for `temp_buffers`.
const SETTINGS: &str = "\
    SELECT pg_catalog.current_schema(), pg_catalog.current_setting('lock_timeout'); \
    SET search_path = pg_catalog, pg_temp; SET row_security = off; SET jit = off; SET array_nulls = on; \
    SET xmloption = content; SET default_statistics_target = 10; SET default_transaction_isolation = 'read committed'; \
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'; \
    SELECT set_config(name, wanted::text, false) FROM pg_settings \
    JOIN (VALUES ('work_mem', 65536), ('maintenance_work_mem', 262144), ('temp_buffers', 8192)) AS w(name, wanted) \
    USING (name) WHERE source IN ('default', 'configuration file') \
    AND CASE WHEN vartype = 'integer' THEN setting::bigint < wanted END";

/// While a change of shape waits for a long reader, every later reader waits behind it.
const DDL_LOCK_TIMEOUT: &str = "3s";
/// For any other statement, which nobody waits behind.
const LOCK_TIMEOUT: &str = "30s";
/// Of two open transactions that grant on one schema the second fails, unless it waits here. The key spells "alluvion".
const TURN_TO_GRANT: &str = "SELECT pg_advisory_xact_lock(7020105170917355374)";

pub struct PgDriver {
    config: Config,
    stop: Stop,
    dialect: PgDialect,
    /// The connection that found the default schema, until it is asked for.
    first: RefCell<Option<PgConnection>>,
}

struct PgConnection {
    client: Client,
    catalog: Catalog,
    default_schema: Option<String>,
    has_own_lock_timeout: bool,
    /// The views that the open transaction has dropped, and has yet to make again.
    set_aside: Vec<View>,
}

impl PgDriver {
    pub fn new(config: &Config, stop: &Stop) -> Result<Self> {
        let mut first = PgConnection::open(config, stop)?;
        let dialect = PgDialect {
            default_schema: first.default_schema.take().unwrap_or_else(|| "public".to_owned()),
            has_usual_money: crate::types::money_scale(&mut first.client)? == crate::types::USUAL_MONEY_SCALE,
        };
        Ok(Self { config: config.clone(), stop: stop.clone(), dialect, first: RefCell::new(Some(first)) })
    }
}

impl Driver for PgDriver {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.first.take().map_or_else(|| PgConnection::open(&self.config, &self.stop), Ok)?))
    }

    fn opener(&self) -> Option<Opener<Box<dyn Driver>>> {
        let config = self.config.clone();
        Some(Box::new(move |stop| super::driver(&config, stop)))
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl PgConnection {
    fn open(config: &Config, stop: &Stop) -> Result<Self> {
        let mut client = Client::connect(config, stop)?;
        let limit_waits = format!(
            "SELECT set_config('lock_timeout', '{LOCK_TIMEOUT}', false) WHERE current_setting('lock_timeout') = '0'"
        );
        let mut found = client.query(&format!("{SETTINGS}; {limit_waits}"), &[])?.into_iter().flatten();
        let (default_schema, lock_timeout) = (found.next().flatten(), found.next().flatten());
        let has_own_lock_timeout = lock_timeout.is_some_and(|timeout| timeout != "0");
        Ok(Self { client, catalog: Catalog::default(), default_schema, has_own_lock_timeout, set_aside: Vec::new() })
    }

    /// Says what to do about an error of the server's in work of this kind.
    fn explained<T>(&mut self, kind: Kind, work: impl FnOnce(&mut Client, &mut Catalog) -> Result<T>) -> Result<T> {
        work(&mut self.client, &mut self.catalog).map_err(|error| errors::explain(error, kind))
    }

    fn call_lock(&mut self, function: &str, name: &str) -> Result<bool> {
        let digest = Sha256::digest(format!("alluvion {name}"));
        let key = digest.iter().take(8).fold(0_i64, |key, byte| key << 8 | i64::from(*byte));
        let rows = self.query(Kind::Rows, &format!("SELECT {function}(CAST('{key}' AS bigint))"), &[])?;
        Ok(rows.concat() == [Some("t".to_owned())])
    }

    /// `check` reads the state like any command, so an error there must give the remedy itself.
    fn with_missing_rights(&mut self, error: Error) -> Error {
        let missing = rights::missing(&mut self.client, &[STATE_SCHEMA]).unwrap_or_default();
        let hints: Vec<String> = missing.into_iter().filter_map(|right| right.hint.clone()).collect();
        if hints.is_empty() { error } else { error.hint(hints.join("\n")) }
    }
}

fn with_lock_timeout(sql: &str, has_own: bool) -> String {
    if has_own {
        return sql.to_owned();
    }
    format!("SET LOCAL lock_timeout = '{DDL_LOCK_TIMEOUT}'; {sql}; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'")
}

impl Connection for PgConnection {
    fn execute(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        if !matches!(kind, Kind::Rows | Kind::State) {
            self.catalog.forget_tables();
        }
        match kind {
            Kind::Commit => self.restore_views()?,
            Kind::Begin | Kind::Rollback => self.set_aside.clear(),
            Kind::Grant => {
                return self.explained(kind, |client, _| client.execute(&format!("{TURN_TO_GRANT}; {sql}"), &[]));
            }
            Kind::Alter | Kind::AddKey => {
                let limited = with_lock_timeout(sql, self.has_own_lock_timeout);
                return self.explained(kind, |client, _| client.execute(&limited, &[]));
            }
            _ => {}
        }
        self.explained(kind, |client, _| client.execute(sql, parameters))
    }

    fn query(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        self.explained(kind, |client, _| client.query(sql, parameters)).map_err(|error| {
            let is_state_denied = kind == Kind::State && error.server_code() == Some(INSUFFICIENT_PRIVILEGE);
            if is_state_denied { self.with_missing_rights(error) } else { error }
        })
    }

    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        self.explained(Kind::Rows, |client, catalog| catalog.stored_columns(client, table))
    }

    fn append(&mut self, relation: &Relation, is_new: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>> {
        self.explained(Kind::Rows, |client, catalog| copy::append(client, catalog, relation, batches, is_new))
    }

    fn has_schema(&mut self, schema: &str) -> Result<bool> {
        self.explained(Kind::Rows, |client, _| catalog::has_schema(client, schema))
    }

    fn constraints(&mut self, table: &TableName) -> Result<Constraints> {
        self.explained(Kind::Rows, |client, _| catalog::constraints(client, table))
    }

    fn define(&mut self, schema: &str, types: &[&NativeType]) -> Result<()> {
        self.explained(Kind::CreateSchema, |client, _| define::define(client, schema, types))
    }

    fn set_views_aside(&mut self, columns: &[(TableName, String)]) -> Result<()> {
        let limited = |sql: &str| with_lock_timeout(sql, self.has_own_lock_timeout);
        let views = views::set_aside(&mut self.client, columns, limited)?;
        // Those that were dropped earlier may use these.
        self.set_aside.splice(..0, views);
        Ok(())
    }

    fn restore_views(&mut self) -> Result<()> {
        views::restore(&mut self.client, &std::mem::take(&mut self.set_aside))
    }

    fn try_lock(&mut self, name: &str) -> Result<bool> {
        self.call_lock("pg_try_advisory_lock", name)
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.call_lock("pg_advisory_unlock", name).map(drop)
    }

    fn check(&mut self, schemas: &[&str]) -> Result<Vec<Error>> {
        rights::missing(&mut self.client, schemas)
    }
}
