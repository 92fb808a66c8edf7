//! What the suite needs of a destination, and the destinations that run it.

use std::rc::Rc;
use std::sync::Mutex;

use alluvion_core::{ByteSize, Stop};
use alluvion_duckdb::{Access, Settings};
use alluvion_sql::Driver;
use alluvion_testing::postgres::{Database, Server};
use tempfile::TempDir;

pub trait Warehouse {
    /// The name of its file in `golden/`.
    const NAME: &str;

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
        let driver = alluvion_postgres::destination::driver(&database.config(), &Stop::default()).unwrap();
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
