//! The driver, a session's settings, and statements.

use std::cell::RefCell;

use alluvion_core::{
    Adjustment, Batches, Error, NativeType, Opener, Result, STATE_SCHEMA, Stop, StoredColumn, TableName,
};
use alluvion_postgres_client::{Client, Config, INSUFFICIENT_PRIVILEGE, try_lock_sql, unlock_sql};
use alluvion_sql::{Connection, Counted, Dialect, Driver, Inspection, Kind, Relation, Row, number_in};

use super::catalog::{self, Catalog};
use super::dialect::{PgDialect, relation_name};
use super::queue::Queue;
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

/// Short, because while DDL waits for a long reader, every later reader queues behind the DDL.
const DDL_LOCK_TIMEOUT: &str = "3s";
/// For all other statements, whose waiting blocks no readers.
const LOCK_TIMEOUT: &str = "30s";
/// Serializes grants: of two open transactions that grant on one schema, the second would fail. The lock's key spells
/// "alluvion".
const TURN_TO_GRANT: &str = "SELECT pg_advisory_xact_lock(7020105170917355374)";

pub struct PgDriver {
    config: Config,
    stop: Stop,
    dialect: PgDialect,
    /// The connection that was opened to find the default schema, kept for the first caller that needs one.
    first: RefCell<Option<PgConnection>>,
}

struct PgConnection {
    client: Client,
    catalog: Catalog,
    /// Empty outside a transaction.
    queue: Queue,
    is_in_transaction: bool,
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
        let (catalog, queue, is_in_transaction, set_aside) = Default::default();
        Ok(Self { client, catalog, queue, is_in_transaction, default_schema, has_own_lock_timeout, set_aside })
    }

    /// Sends the queue, and then runs work that cannot be pipelined. Adds hints to the server's errors.
    fn after_queue<T>(&mut self, kind: Kind, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        self.queue.send(&mut self.client)?;
        work(&mut self.client).map_err(|error| errors::explain(error, kind))
    }

    /// Queues a statement, and returns its index in the queue.
    fn push(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> usize {
        if !matches!(kind, Kind::Rows | Kind::State) {
            self.catalog.forget_tables();
        }
        if kind == Kind::Grant {
            self.queue.push(kind, TURN_TO_GRANT, &[]);
        }
        if !matches!(kind, Kind::Alter | Kind::AddKey) || self.has_own_lock_timeout {
            return self.queue.push(kind, sql, parameters);
        }
        self.queue.push(kind, &set_lock_timeout(DDL_LOCK_TIMEOUT), &[]);
        let place = self.queue.push(kind, sql, parameters);
        self.queue.push(kind, &set_lock_timeout(LOCK_TIMEOUT), &[]);
        place
    }

    /// Adds the GRANT statements for missing rights as a hint. Pointing to `check` would not help: it reads the state
    /// too, and fails the same way.
    fn with_missing_rights(&mut self, error: Error) -> Error {
        let missing = rights::missing(&mut self.client, &[STATE_SCHEMA]).unwrap_or_default();
        let hints: Vec<String> = missing.into_iter().filter_map(|right| right.hint.clone()).collect();
        if hints.is_empty() { error } else { error.hint(hints.join("\n")) }
    }
}

fn set_lock_timeout(timeout: &str) -> String {
    format!("SET LOCAL lock_timeout = '{timeout}'")
}

fn named(table: &TableName) -> [Option<&str>; 2] {
    [Some(&table.schema), Some(&table.table)]
}

impl Connection for PgConnection {
    fn execute(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        match kind {
            Kind::Begin => self.is_in_transaction = true,
            Kind::Commit => self.restore_views().map(|()| self.is_in_transaction = false)?,
            Kind::Rollback => (self.queue, self.set_aside, self.is_in_transaction) = Default::default(),
            _ => {}
        }
        let place = self.push(kind, sql, parameters);
        Ok(self.queue.send(&mut self.client)?.get(place).map_or(0, |answer| answer.count))
    }

    fn queue(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<()> {
        self.is_in_transaction |= kind == Kind::Begin;
        if !self.is_in_transaction || matches!(kind, Kind::Commit | Kind::Rollback) {
            return self.execute(kind, sql, parameters).map(drop);
        }
        self.push(kind, sql, parameters);
        Ok(())
    }

    fn run_script(&mut self, sql: &str) -> Result<()> {
        self.client.batch("RESET ALL")?;
        self.client.batch(sql)?;
        if self.client.is_in_transaction() { Err(alluvion_sql::left_open()) } else { Ok(()) }
    }

    fn count_all(&mut self, statements: &[Counted<'_>], stop: &Stop) -> Result<Vec<u64>> {
        stop.check()?;
        let places: Vec<usize> = statements.iter().map(|own| self.push(own.kind, own.sql, &[])).collect();
        let answers = self.queue.send(&mut self.client)?;
        let count = |(own, place): (&Counted<'_>, usize)| match &answers[place] {
            answer if own.is_query => number_in(&answer.rows, own.sql),
            answer => Ok(answer.count),
        };
        statements.iter().zip(places).map(count).collect()
    }

    fn query(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        self.queue.ask(&mut self.client, kind, sql, parameters).map(|answer| answer.rows).map_err(|error| {
            let is_state_denied = kind == Kind::State && error.server_code() == Some(INSUFFICIENT_PRIVILEGE);
            if is_state_denied { self.with_missing_rights(error) } else { error }
        })
    }

    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        let sql = catalog::columns_query(catalog::NAMED_TABLE);
        let answer = self.queue.ask(&mut self.client, Kind::Rows, &sql, &named(table))?;
        self.catalog.stored_columns(&mut self.client, answer)
    }

    fn append(&mut self, relation: &Relation, is_new: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>> {
        let table = relation_name(relation);
        let targets = self.catalog.targets(&mut self.client, &mut self.queue, &table)?;
        let copied = copy::append(&mut self.client, &table, targets, batches, is_new);
        copied.map_err(|error| errors::explain(error, Kind::Rows))
    }

    fn has_schema(&mut self, schema: &str) -> Result<bool> {
        Ok(self.inspect(schema, &[])?.has_schema)
    }

    fn inspect(&mut self, schema: &str, names: &[TableName]) -> Result<Inspection> {
        let first = self.push(Kind::Rows, catalog::NAMED_SCHEMA, &[Some(schema)]);
        for name in names {
            self.push(Kind::Rows, &catalog::columns_query(catalog::NAMED_TABLE), &named(name));
            self.push(Kind::Rows, &catalog::constraints_query(), &named(name));
        }
        let mut answers = self.queue.send(&mut self.client)?.into_iter().skip(first);
        let mut found = Inspection { has_schema: answers.next().is_some_and(|own| own.count > 0), tables: Vec::new() };
        while let Some((columns, constraints)) = answers.next().zip(answers.next()) {
            let columns = self.catalog.stored_columns(&mut self.client, columns)?;
            found.tables.push(columns.zip(Some(catalog::constraints(constraints)?)));
        }
        Ok(found)
    }

    fn define(&mut self, schema: &str, types: &[&NativeType]) -> Result<()> {
        self.after_queue(Kind::CreateSchema, |client| define::define(client, schema, types))
    }

    fn set_views_aside(&mut self, columns: &[(TableName, String)]) -> Result<()> {
        let limited = |sql: &str| match self.has_own_lock_timeout {
            true => sql.to_owned(),
            false => format!("{}; {sql}; {}", set_lock_timeout(DDL_LOCK_TIMEOUT), set_lock_timeout(LOCK_TIMEOUT)),
        };
        self.queue.send(&mut self.client)?;
        let views = views::set_aside(&mut self.client, columns, limited)?;
        // These views must be recreated first, since views that were dropped earlier may depend on them.
        self.set_aside.splice(..0, views);
        Ok(())
    }

    fn restore_views(&mut self) -> Result<()> {
        let views = std::mem::take(&mut self.set_aside);
        if views.is_empty() { Ok(()) } else { self.after_queue(Kind::Rows, |client| views::restore(client, &views)) }
    }

    fn try_lock(&mut self, name: &str) -> Result<bool> {
        Ok(self.query(Kind::Rows, &try_lock_sql(name), &[])?.concat() == [Some("t".to_owned())])
    }

    fn unlock(&mut self, name: &str) -> Result<()> {
        self.query(Kind::Rows, &unlock_sql(name), &[]).map(drop)
    }

    fn check(&mut self, schemas: &[&str]) -> Result<Vec<Error>> {
        rights::missing(&mut self.client, schemas)
    }
}
