//! A connection with fixed settings, so that values do not depend on the server's own. Also classifies errors.

mod login;
mod open;
mod relay;
mod settings;
mod tls;
mod watch;

use std::time::{Duration, Instant};

use alluvion_core::{Code, Context, Error, Result, trace_sql};
use alluvion_source_kit::START_ANEW;
use mysql::binlog::events::Event;
use mysql::prelude::Queryable;
use mysql::{BinlogRequest, BinlogStream, Column, Conn, DriverError, Value};

use self::watch::{SessionId, Watch};
use crate::config::Config;

/// How long a query of the catalog waits for the last step of somebody's DDL.
const LONGEST_DDL: Duration = Duration::from_secs(10);

pub type Row = Vec<Option<String>>;

pub struct Session {
    connection: Conn,
    pub is_mariadb: bool,
    /// What tells this server from others.
    pub identity: String,
    pub ignores_case: bool,
    watch: Watch,
    /// For its stop signal, and for further connections to the same server.
    pub config: Config,
}

/// A session that has become the stream of the log.
pub struct Binlog {
    stream: BinlogStream,
    watch: Watch,
}

impl Binlog {
    pub fn next_event(&mut self) -> Result<Event> {
        let ended = || std::io::Error::other("the server has ended the stream of its log").into();
        self.watch.during(|| self.stream.next().unwrap_or_else(|| Err(ended())))
    }
}

impl Session {
    pub fn connect(config: &Config) -> Result<Self> {
        let own = config.clone();
        let tidy = move |opened: Result<Conn>| {
            let mut connection = opened?;
            watch::end_lost(&mut connection, &own);
            Ok(connection)
        };
        let connection: Conn = open::in_time(config, &config.stop, open::CONNECT_WITHIN, tidy)
            .flatten()
            .within(|| format!("cannot connect to MySQL at {config}"))?;
        let watch = Watch::start(&connection, config)?;
        let mut session = Self {
            connection,
            is_mariadb: false,
            identity: String::new(),
            ignores_case: false,
            config: config.clone(),
            watch,
        };
        session.is_mariadb = session.value("SELECT @@version LIKE '%MariaDB%'")? == "1";
        settings::apply(&mut session)?;
        let identity = if session.is_mariadb { "server_id" } else { "server_uuid" };
        session.identity = session.value(&format!("SELECT @@{identity}"))?;
        session.ignores_case = session.value("SELECT @@lower_case_table_names")? != "0";
        session.identify(identity)?;
        Ok(session)
    }

    /// Takes a lock by which other connections find this session. `identity` is the variable that tells servers apart.
    fn identify(&mut self, identity: &str) -> Result<()> {
        let lock = format!("alluvion {:x}", getrandom::u64().map_err(|error| Error::system(error.to_string()))?);
        let is_comparable = match self.value(&format!("SELECT @@read_only IN (0, 'OFF'), GET_LOCK('{lock}', 0)")) {
            Ok(is_primary) => {
                let is_same = format!("CAST(@@{identity} AS BINARY) = X'{}'", hex::encode(&self.identity));
                if is_primary == "1" { format!("{is_same} OR @@read_only IN (0, 'OFF')") } else { is_same }
            }
            // Some clusters have no named locks, so other connections cannot find this session.
            Err(error) if error.server_code().is_some() => "false".to_owned(),
            Err(error) => return Err(error),
        };
        self.watch.set_session(SessionId { lock, is_comparable });
        Ok(())
    }

    /// The server must have been told to send heartbeats.
    pub fn into_binlog(self, request: BinlogRequest<'_>) -> Result<Binlog> {
        let Self { connection, watch, .. } = self;
        watch.expect_heartbeats();
        Ok(Binlog { stream: watch.during(|| connection.get_binlog_stream(request))?, watch })
    }

    /// The columns of a query, which is not run.
    pub fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        trace_sql("MySQL", '`', sql);
        self.watch.during(|| {
            let statement = self.connection.prep(sql)?;
            let columns = statement.columns().to_vec();
            self.connection.close(statement).map(|()| columns)
        })
    }

    /// Hands over the rows as they arrive, in the binary protocol. An error of `each` ends the session.
    pub fn stream(&mut self, sql: &str, mut each: impl FnMut(mysql::Row) -> Result<()>) -> Result<()> {
        trace_sql("MySQL", '`', sql);
        let (connection, watch) = (&mut self.connection, &self.watch);
        let mut result = watch.during(|| connection.exec_iter(sql, ()))?;
        while let Some(row) = watch.during(|| result.next().transpose())? {
            // Hang up, since dropping the result would read it to its end.
            each(row).inspect_err(|error| watch.hang_up(error.clone()))?;
        }
        watch.during(|| {
            drop(result);
            Ok(())
        })
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).map(drop)
    }

    /// Runs a query, and retries while MariaDB warns that it skipped a table. If the session holds any lock, MariaDB
    /// leaves a table that is being altered out of `information_schema`.
    pub fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        const SKIPPED: &str = "1684";
        let began = Instant::now();
        loop {
            let rows = self.rows_at_once(sql)?;
            let warnings =
                if self.connection.warnings() > 0 { self.rows_at_once("SHOW WARNINGS")? } else { Vec::new() };
            let is_skipped = |row: &Row| row.get(1).is_some_and(|code| code.as_deref() == Some(SKIPPED));
            let Some(warning) = warnings.into_iter().find(is_skipped) else { return Ok(rows) };
            if began.elapsed() > LONGEST_DDL {
                let message = warning.into_iter().flatten().last().unwrap_or_default();
                return Err(Error::transient(format!("MySQL: {message}")));
            }
            self.config.stop.sleep(Duration::from_millis(20))?;
        }
    }

    fn rows_at_once(&mut self, sql: &str) -> Result<Vec<Row>> {
        trace_sql("MySQL", '`', sql);
        let rows = self.watch.during(|| self.connection.query::<mysql::Row, _>(sql))?;
        let text = |value: &Value| {
            if let Value::Bytes(bytes) = value { Some(String::from_utf8_lossy(bytes).into_owned()) } else { None }
        };
        let of_row = |row: mysql::Row| (0..row.len()).map(|at| row.as_ref(at).and_then(text)).collect();
        Ok(rows.into_iter().map(of_row).collect())
    }

    /// The first value of the first row, if there is one.
    pub fn optional(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.rows(sql)?.into_iter().next().and_then(|row| row.into_iter().next().flatten()))
    }

    /// Like [`Self::optional`], with empty text for none.
    pub fn value(&mut self, sql: &str) -> Result<String> {
        self.optional(sql).map(Option::unwrap_or_default)
    }

    /// None if the user lacks the right.
    pub fn rows_if_allowed(&mut self, sql: &str) -> Result<Option<Vec<Row>>> {
        const DENIED: [u16; 5] = [1044, 1045, 1142, 1143, 1227];
        match self.rows(sql) {
            Err(error) if has_code(&error, &DENIED) => Ok(None),
            rows => rows.map(Some),
        }
    }

    /// Like [`Self::rows_if_allowed`], for a statement that some versions spell in another way.
    pub fn rows_of_either(&mut self, sql: &str, other_spelling: &str) -> Result<Option<Vec<Row>>> {
        const SYNTAX_ERROR: u16 = 1064;
        match self.rows_if_allowed(sql) {
            Err(error) if has_code(&error, &[SYNTAX_ERROR]) => self.rows_if_allowed(other_spelling),
            rows => rows,
        }
    }

    /// A row for each server that this one replicates from. None without the privilege to ask.
    pub fn replica_status(&mut self) -> Result<Option<Vec<Row>>> {
        if !self.is_mariadb {
            return self.rows_of_either("SHOW REPLICA STATUS", "SHOW SLAVE STATUS");
        }
        // This form has two more columns in front.
        let rows = self.rows_if_allowed("SHOW ALL SLAVES STATUS")?;
        Ok(rows.map(|rows| rows.into_iter().map(|row| row.into_iter().skip(2).collect()).collect()))
    }
}

/// The column of [`Session::replica_status`] that has the primary's UUID.
pub const SOURCE_UUID: usize = 40;

/// Whether the server has refused a statement with one of these codes.
pub fn has_code(error: &Error, codes: &[u16]) -> bool {
    error.server_code().and_then(|code| code.parse().ok()).is_some_and(|code| codes.contains(&code))
}

pub fn classify(error: mysql::Error) -> Error {
    use mysql::Error::{CodecError, DriverError as Driver, IoError, MySqlError};
    /// Too many connections, a shutdown, a lock, a deadlock, a kill, and a table that has changed under a snapshot.
    const TRANSIENT: [u16; 8] = [1040, 1053, 1205, 1213, 1317, 1412, 1927, 4031];
    const LOG_UNREADABLE: u16 = 1236;
    match error {
        MySqlError(refusal) => {
            let message = format!("MySQL: {}", refusal.message);
            let error = match refusal.code {
                code if TRANSIENT.contains(&code) => Error::transient(message),
                LOG_UNREADABLE => {
                    let problem = "the binary log cannot be read from the stored position";
                    Error::conflict(format!("{problem}: {}", refusal.message)).hint(START_ANEW)
                }
                1045 | 1698 => Error::system(message).hint("check the user and the password, and the user's rights"),
                1044 | 1142 | 1143 | 1227 => Error::system(message).hint("`alluvion check` names each missing right"),
                _ => Error::system(message),
            };
            error.with_code(Code::Server(refusal.code.to_string()))
        }
        Driver(DriverError::TlsNotSupported) => {
            Error::system("the server has no TLS").hint("turn that on there, or lower `ssl_mode`")
        }
        Driver(DriverError::CouldNotConnect(Some((_, cause, _)))) => Error::transient(cause),
        Driver(cause @ (DriverError::CouldNotConnect(_) | DriverError::ConnectTimeout | DriverError::Timeout)) => {
            Error::transient(cause.to_string())
        }
        cause @ (IoError(_) | CodecError(_)) if cause.to_string().to_lowercase().contains("certificate") => {
            let cause = if let IoError(inner) = &cause { inner.to_string() } else { cause.to_string() };
            Error::system(format!("TLS: {cause}"))
                .hint("`ssl_ca` must hold the server's authority, and under `verify_identity` its certificate must name the host")
        }
        IoError(cause) => Error::transient(format!("the connection to MySQL was lost: {cause}")),
        CodecError(cause) => Error::transient(format!("the connection to MySQL was lost: {cause}")),
        other => Error::system(format!("MySQL: {other}")),
    }
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A text literal in hex, which no server setting can misread. It takes the collation of what it is compared with.
pub fn quote_text(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}
