//! Statements and Arrow batches into Snowflake.

use alluvion_core::{
    Adjustment, Batches, Class, Error, Result, STATE_SCHEMA, Stop, StoredColumn, TableName, quote_name,
};
use alluvion_sql::{Connection, Constraints, Dialect, Driver, Kind, Relation, Row};

use super::dialect::{SnowDialect, lower, type_named, upper};
use super::parquet::{self, Files};
use super::stage::Stage;
use crate::client::results::Results;
use crate::client::{NOT_THERE, Session};
use crate::{Config, unique};

#[derive(Clone)]
pub struct SnowDriver {
    config: Config,
    dialect: SnowDialect,
    stop: Stop,
}

struct SnowConnection {
    driver: SnowDriver,
    /// A stop ends the session, and the next statement outside a transaction starts another.
    session: Option<Session>,
    /// Made with the session's first temporary table, in the same schema.
    stage: Option<Stage>,
    is_in_transaction: bool,
    /// Autocommit is off, so a COPY has opened a transaction.
    has_copied: bool,
}

impl SnowDriver {
    pub fn new(config: &Config, stop: &Stop) -> Self {
        let default_schema = config.get("schema").map_or_else(|| "public".to_owned(), lower);
        let dialect = SnowDialect { default_schema, commit_every: config.commit_every, temporary_suffix: unique() };
        Self { config: config.clone(), dialect, stop: stop.clone() }
    }
}

impl Driver for SnowDriver {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        let driver = self.clone();
        Ok(Box::new(SnowConnection { driver, session: None, stage: None, is_in_transaction: false, has_copied: false }))
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// Snowflake's `?` for each `$1`, with the parameters in that order.
fn positional<'p>(sql: &str, parameters: &[Option<&'p str>]) -> (String, Vec<Option<&'p str>>) {
    if parameters.is_empty() {
        return (sql.to_owned(), Vec::new());
    }
    let (mut pieces, mut ordered) = (sql.split('$'), Vec::new());
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number = piece[..piece.len() - rest.len()].parse::<usize>().ok();
        ordered.push(number.and_then(|number| *parameters.get(number.checked_sub(1)?)?));
        text.extend(["?", rest]);
    }
    (text, ordered)
}

impl SnowConnection {
    /// Work that comes after a signal, such as recording the job's end, is not ended by it.
    fn with<T>(
        &mut self,
        may_stop: bool,
        work: impl FnOnce(&mut Session, &mut Option<Stage>, &Stop) -> Result<T>,
    ) -> Result<T> {
        let stop =
            if may_stop && !self.driver.stop.is_requested() { self.driver.stop.clone() } else { Stop::default() };
        let mut session = match self.session.take() {
            Some(session) => session,
            None if self.is_in_transaction => {
                return Err(Error::new(Class::Stopped, "the transaction was ended by a signal"));
            }
            None => Session::open(&self.driver.config, &stop)?,
        };
        let result = work(&mut session, &mut self.stage, &stop);
        match &result {
            Err(error) if error.class == Class::Stopped => (self.stage, self.has_copied) = (None, false),
            _ => self.session = Some(session),
        }
        result
    }

    fn run(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<(Results, Vec<Row>)> {
        self.send(true, sql, parameters)
    }

    fn send(&mut self, may_stop: bool, sql: &str, parameters: &[Option<&str>]) -> Result<(Results, Vec<Row>)> {
        let (sql, parameters) = positional(sql, parameters);
        self.with(may_stop, |session, _, stop| {
            let (results, mut rows) = (Results::new(session.run(&sql, &parameters, stop)?)?, Vec::new());
            results.read(&session.client, stop, |row| {
                rows.push(row);
                Ok(())
            })?;
            Ok((results, rows))
        })
    }

    /// Some columns of a command's result, by name.
    fn show<const N: usize>(&mut self, sql: &str, names: [&str; N]) -> Result<Vec<[String; N]>> {
        let (results, rows) = self.run(sql, &[])?;
        let places = names.map(|name| results.place(name));
        let pick = |row: Row| places.map(|at| at.and_then(|at| row.get(at)?.clone()).unwrap_or_default());
        Ok(rows.into_iter().map(pick).collect())
    }

    /// Temporary objects go to the session's schema, which a database need not have until `_alluvion` is there.
    fn prepare_staging(&mut self) -> Result<()> {
        match self.run(&format!("USE SCHEMA {}", self.driver.dialect.quote(STATE_SCHEMA)), &[]) {
            Err(error) if !matches!(error.server_code(), Some(NOT_THERE | "002043")) => return Err(error),
            _ => {}
        }
        let config = self.driver.config.clone();
        self.with(true, |session, stage, stop| Stage::open(&config, session, stop).map(|opened| *stage = Some(opened)))
    }

    fn copy(&mut self, table: &str, folder: &str, batches: Batches<'_>) -> Result<Vec<Adjustment>> {
        let (mut files, mut schema, mut count) = (Files::default(), None, 0);
        let mut put = |connection: &mut Self, file: Option<Vec<u8>>| {
            let Some(file) = file else { return Ok(()) };
            count += 1;
            connection.with(true, |session, stage, stop| {
                stage.as_ref().ok_or_else(no_stage)?.put(folder, count, file, session, stop)
            })
        };
        for batch in batches.stream {
            let batch = batch?;
            put(self, files.add(&batch)?)?;
            schema = Some(batch.schema());
        }
        put(self, files.finish()?)?;
        let Some(schema) = schema else { return Ok(Vec::new()) };
        let path = self.stage.as_ref().ok_or_else(no_stage)?.path(folder);
        let sql = parquet::copy(&self.driver.dialect, table, &schema, &path)?;
        self.has_copied = true;
        let loaded: u64 = self.show(&sql, ["rows_loaded"])?.iter().filter_map(|[rows]| rows.parse::<u64>().ok()).sum();
        if loaded != files.rows {
            let message = format!("COPY loaded {loaded} of the {} staged rows, so nothing was committed", files.rows);
            let hint = "with an external stage, check that `stage_url` is the URL of `stage`";
            return Err(Error::system(message).hint(hint));
        }
        Ok(files.adjusted)
    }
}

fn no_stage() -> Error {
    Error::transient("the session's stage is gone")
}

impl Connection for SnowConnection {
    fn execute(&mut self, kind: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<u64> {
        match kind {
            Kind::Begin if std::mem::take(&mut self.has_copied) => self.send(false, "COMMIT", &[]).map(drop)?,
            Kind::Rollback => self.is_in_transaction = false,
            Kind::CreateTemporary if self.stage.is_none() => self.prepare_staging()?,
            // Creating a schema makes it the session's current one, so the stage's name no longer resolves.
            Kind::CreateSchema => self.stage = None,
            _ => {}
        }
        let (_, rows) = self.send(!matches!(kind, Kind::Commit | Kind::Rollback), sql, parameters)?;
        self.is_in_transaction = kind == Kind::Begin || (self.is_in_transaction && kind != Kind::Commit);
        Ok(rows.first().and_then(|row| row.first()?.as_ref()?.parse().ok()).unwrap_or(0))
    }

    fn query(&mut self, _: Kind, sql: &str, parameters: &[Option<&str>]) -> Result<Vec<Row>> {
        self.run(sql, parameters).map(|(_, rows)| rows)
    }

    fn columns(&mut self, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        // Alluvion cannot address a column whose name is not in upper case, so it gets no type.
        let column = |[name, ty]: [String; 2]| StoredColumn {
            ty: type_named(&ty).filter(|_| upper(&name) == name),
            name: lower(&name),
            native: None,
        };
        let relation = self.driver.dialect.table(table);
        let described = match self.show(&format!("DESCRIBE TABLE {relation}"), ["name", "type"]) {
            Err(error) if error.server_code() == Some(NOT_THERE) => return Ok(None),
            rows => rows?,
        };
        if let Some([name, ty]) = described.iter().find(|[_, ty]| ty.contains(" COLLATE ") && !ty.ends_with(" ''")) {
            let error =
                Error::conflict(format!("{table}.{} is {ty}, under which keys that differ can be equal", lower(name)));
            return Err(error.hint("set the schema's DEFAULT_DDL_COLLATION to '', and make the table anew"));
        }
        Ok(Some(described.into_iter().map(column).collect()))
    }

    fn append(&mut self, relation: &Relation, _: bool, batches: Batches<'_>) -> Result<Vec<Adjustment>> {
        let table = self.driver.dialect.relation(relation);
        let folder = self.stage.as_ref().ok_or_else(no_stage)?.folder();
        let copied = self.copy(&table, &folder, batches);
        let tidied = self.stage.iter().try_for_each(|stage| stage.tidy(&folder));
        copied.and_then(|adjusted| tidied.map(|()| adjusted))
    }

    fn has_schema(&mut self, schema: &str) -> Result<bool> {
        let database = self.with(true, |session, _, _| Ok(quote_name(&session.database)))?;
        Ok(self.show(&format!("SHOW TERSE SCHEMAS IN DATABASE {database}"), ["name"])?.contains(&[upper(schema)]))
    }

    /// Grants are not looked up: giving one again costs no more.
    fn constraints(&mut self, table: &TableName) -> Result<Constraints> {
        let sql = format!("SHOW PRIMARY KEYS IN TABLE {}", self.driver.dialect.table(table));
        let key = self.show(&sql, ["constraint_name", "column_name"])?;
        let primary_key =
            key.first().map(|[name, _]| (lower(name), key.iter().map(|[_, column]| lower(column)).collect()));
        Ok(Constraints { primary_key, ..Constraints::default() })
    }

    fn check(&mut self, _: &[&str]) -> Result<Vec<Error>> {
        let has_warehouse = self.with(true, |session, _, _| Ok(session.has_warehouse))?;
        let lacking =
            Error::system("the session has no warehouse").hint("name a `warehouse` on which the role has USAGE");
        Ok(Vec::from_iter((!has_warehouse).then_some(lacking)))
    }
}
