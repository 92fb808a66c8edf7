//! The SQL databases that run the suite. They are read with portable SQL.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use alluvion_core::{Access, ByteSize, Destination, STATE_SCHEMA, Stop, StoredColumn, TableName, Type};
use alluvion_duckdb::Settings;
use alluvion_sql::{CommitProtocol, Driver, Kind, Relation, SqlDestination};
use alluvion_testing::postgres::{Database, Server};
use alluvion_testing::snowflake;
use tempfile::TempDir;

use super::tables::{Cells, cells_of};
use super::tap::{Shared, Tap};
use super::warehouse::Warehouse;

pub trait SqlWarehouse: 'static {
    const NAME: &str;
    const IS_SLOW: bool = false;

    fn fresh() -> Self;

    fn driver(&self) -> Rc<dyn Driver>;
}

pub struct Sql<W> {
    /// Jobs load through other connections.
    reader: Shared,
    database: W,
}

pub type DuckDb = Sql<InMemory>;
pub type Postgres = Sql<OnServer>;
pub type Snowflake = Sql<OnAccount>;

impl<W: SqlWarehouse> Warehouse for Sql<W> {
    const NAME: &str = W::NAME;
    const IS_SLOW: bool = W::IS_SLOW;

    fn fresh() -> Self {
        let database = W::fresh();
        Self { reader: Rc::new(RefCell::new(database.driver().connect().unwrap())), database }
    }

    fn open(&self, tap: &Tap) -> Box<dyn Destination> {
        Box::new(SqlDestination::new(tap.wrap(self.database.driver()), Stop::default()))
    }

    fn reader(&self) -> Box<dyn Destination> {
        self.open(&Tap::on(&self.reader))
    }

    fn table(&self, name: &str) -> Option<(Vec<StoredColumn>, Vec<Cells>)> {
        let driver = self.database.driver();
        let dialect = driver.dialect();
        let table = TableName::new(dialect.capabilities().default_schema, name);
        let columns = match self.has_transactional_ddl() {
            true => self.reader.borrow_mut().columns(&table),
            false => self.reader().tables().columns(&table),
        };
        let columns = columns.unwrap()?;
        let as_text = |column: &StoredColumn| {
            let name = dialect.quote(&column.name);
            let value = if column.ty == Some(Type::TimestampTz) { dialect.epoch_micros(&name) } else { name };
            format!("CAST({value} AS VARCHAR)")
        };
        let list = columns.iter().map(as_text).collect::<Vec<_>>().join(", ");
        let sql = format!("SELECT {list} FROM {}", dialect.relation(&Relation::Stored(table)));
        let rows = self.reader.borrow_mut().query(Kind::Rows, &sql, &[]).unwrap();
        let rows = rows.into_iter().map(|row| cells_of(&columns, row)).collect();
        Some((columns, rows))
    }

    fn has_transactional_ddl(&self) -> bool {
        self.database.driver().dialect().commit_protocol() == CommitProtocol::Transactional
    }

    fn has_state(&self) -> bool {
        self.reader.borrow_mut().columns(&TableName::new(STATE_SCHEMA, "format")).unwrap().is_some()
    }
}

/// All jobs share one driver. Its database is in memory, which is quicker; `crashes.rs` tests what reaches the file.
pub struct InMemory {
    driver: Rc<dyn Driver>,
    _folder: TempDir,
}

impl SqlWarehouse for InMemory {
    const NAME: &str = "duckdb";

    fn fresh() -> Self {
        let folder = TempDir::new().unwrap();
        // The preview of a file that does not exist is an empty database that can be written.
        let settings = Settings { access: Access::Preview, memory: ByteSize::mib(128), stop: Stop::default() };
        let driver = alluvion_duckdb::driver(&folder.path().join("warehouse.duckdb"), &settings).unwrap();
        Self { driver: driver.into(), _folder: folder }
    }

    fn driver(&self) -> Rc<dyn Driver> {
        Rc::clone(&self.driver)
    }
}

pub struct OnServer {
    driver: Rc<dyn Driver>,
    database: Database,
}

/// Emptying a database is much quicker than creating one.
static USED_DATABASES: Mutex<Vec<Database>> = Mutex::new(Vec::new());

impl SqlWarehouse for OnServer {
    const NAME: &str = "postgres";

    fn fresh() -> Self {
        let used = USED_DATABASES.lock().unwrap().pop();
        let database = used.unwrap_or_else(|| Server::shared().database());
        let driver = alluvion_postgres::write::driver(&database.config(), &Stop::default()).unwrap();
        database.sql("DROP SCHEMA IF EXISTS _alluvion, public CASCADE; CREATE SCHEMA public");
        Self { driver: driver.into(), database }
    }

    fn driver(&self) -> Rc<dyn Driver> {
        Rc::clone(&self.driver)
    }
}

impl Drop for OnServer {
    fn drop(&mut self) {
        USED_DATABASES.lock().unwrap().push(self.database.clone());
    }
}

/// On the account in `ALLUVION_TEST_SNOWFLAKE`, in databases `alluvion_conformance_N` that it makes; or else on fakesnow.
pub struct OnAccount {
    driver: Rc<dyn Driver>,
    url: String,
}

static USED_URLS: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn snowflake_driver(url: &str) -> Box<dyn Driver> {
    let config = alluvion_snowflake::Config::from_keywords(&alluvion_snowflake::Config::keywords_of(url)).unwrap();
    alluvion_snowflake::driver(&config, &Stop::default())
}

fn new_snowflake_database() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    /// Each fakesnow works on one core.
    static SECOND: LazyLock<snowflake::Server> = LazyLock::new(snowflake::Server::start);
    let number = COUNT.fetch_add(1, Ordering::Relaxed);
    let Ok(url) = std::env::var("ALLUVION_TEST_SNOWFLAKE") else {
        let server = if number.is_multiple_of(2) { snowflake::Server::shared() } else { &SECOND };
        return snowflake::url(server.port(), &server.database());
    };
    let name = format!("alluvion_conformance_{number}");
    snowflake_driver(&url)
        .connect()
        .unwrap()
        .execute(alluvion_sql::Kind::CreateSchema, &format!("CREATE TRANSIENT DATABASE IF NOT EXISTS {name}"), &[])
        .unwrap();
    format!("{url}{}database={name}&schema=public", if url.contains('?') { '&' } else { '?' })
}

impl SqlWarehouse for OnAccount {
    const NAME: &str = "snowflake";
    const IS_SLOW: bool = true;

    fn fresh() -> Self {
        let used = USED_URLS.lock().unwrap().pop();
        let url = used.unwrap_or_else(new_snowflake_database);
        let driver = snowflake_driver(&url);
        let mut connection = driver.connect().unwrap();
        for sql in ["DROP SCHEMA IF EXISTS _alluvion", "DROP SCHEMA IF EXISTS public", "CREATE SCHEMA public"] {
            connection.execute(alluvion_sql::Kind::CreateSchema, sql, &[]).unwrap();
        }
        Self { driver: driver.into(), url }
    }

    fn driver(&self) -> Rc<dyn Driver> {
        Rc::clone(&self.driver)
    }
}

impl Drop for OnAccount {
    fn drop(&mut self) {
        USED_URLS.lock().unwrap().push(self.url.clone());
    }
}
