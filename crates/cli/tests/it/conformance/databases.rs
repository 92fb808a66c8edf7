//! What the suite needs of a destination, and the destinations that run it.

use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use alluvion_core::{Access, ByteSize, Stop};
use alluvion_duckdb::Settings;
use alluvion_sql::Driver;
use alluvion_testing::postgres::{Database, Server};
use alluvion_testing::snowflake;
use tempfile::TempDir;

pub trait Warehouse {
    /// The name of its file in `golden/`.
    const NAME: &str;

    /// Of the cases of a test that has many, this is how seldom one is run, unless `ALLUVION_ROUNDS` is set.
    const SAMPLE: usize = 1;

    /// An empty database, which lasts until it is dropped.
    fn fresh() -> Self;

    /// Jobs load through its connections, and the suite queries through one of its own.
    fn driver(&self) -> Rc<dyn Driver>;
}

/// All jobs share one driver. Its database is in memory, which is quicker; `crashes.rs` tests what reaches the file.
pub struct DuckDb {
    driver: Rc<dyn Driver>,
    _folder: TempDir,
}

impl Warehouse for DuckDb {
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

pub struct Postgres {
    driver: Rc<dyn Driver>,
    database: Database,
}

/// Emptying a database is much quicker than creating one.
static USED_DATABASES: Mutex<Vec<Database>> = Mutex::new(Vec::new());

impl Warehouse for Postgres {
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

impl Drop for Postgres {
    fn drop(&mut self) {
        USED_DATABASES.lock().unwrap().push(self.database.clone());
    }
}

/// On the account in `ALLUVION_TEST_SNOWFLAKE`, in databases `alluvion_conformance_N` that it makes; or else on fakesnow.
pub struct Snowflake {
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
    let Ok(url) = std::env::var("ALLUVION_TEST_SNOWFLAKE") else {
        let server = snowflake::Server::shared();
        return snowflake::url(server.port(), &server.database());
    };
    let name = format!("alluvion_conformance_{}", COUNT.fetch_add(1, Ordering::Relaxed));
    snowflake_driver(&url)
        .connect()
        .unwrap()
        .execute(alluvion_sql::Kind::CreateSchema, &format!("CREATE TRANSIENT DATABASE IF NOT EXISTS {name}"), &[])
        .unwrap();
    format!("{url}{}database={name}&schema=public", if url.contains('?') { '&' } else { '?' })
}

impl Warehouse for Snowflake {
    const NAME: &str = "snowflake";
    const SAMPLE: usize = 11;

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

impl Drop for Snowflake {
    fn drop(&mut self) {
        USED_URLS.lock().unwrap().push(self.url.clone());
    }
}

/// The cases to run. `offset` makes tests of the same cases take different ones.
pub fn sampled<W: Warehouse, T>(cases: impl IntoIterator<Item = T>, offset: usize) -> impl Iterator<Item = T> {
    let step = if std::env::var_os("ALLUVION_ROUNDS").is_some() { 1 } else { W::SAMPLE };
    cases.into_iter().skip(offset % step).step_by(step)
}
