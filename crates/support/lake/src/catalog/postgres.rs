//! A SQL catalog in Postgres.

use std::cell::{OnceCell, RefCell};

use alluvion_core::{Context, Result};
use alluvion_postgres_client::{Client, Config, try_lock_sql, unlock_sql};

use super::sql::{Database, SqlCatalog};
use super::{Catalog, Locks};
use crate::Storage;

struct Postgres {
    client: RefCell<Client>,
    columns: OnceCell<Vec<String>>,
    /// Keeps its locks apart from those of the database's other catalogs, and of its own tables.
    lock_prefix: String,
}

pub fn in_postgres(
    config: &Config,
    name: &str,
    warehouse: Option<String>,
    storage: Storage,
) -> Result<Box<dyn Catalog>> {
    let client = RefCell::new(Client::connect(config, &storage.stop()).within(|| "the catalog")?);
    let database = Postgres { client, columns: OnceCell::new(), lock_prefix: format!("iceberg {name:?}") };
    Ok(Box::new(SqlCatalog {
        database,
        address: format!("{} {name}", config.place()).into(),
        name: name.to_owned(),
        warehouse,
        owns_warehouse: false,
        storage,
    }))
}

fn nullable<'p>(parameters: &[&'p str]) -> Vec<Option<&'p str>> {
    parameters.iter().copied().map(Some).collect()
}

impl Database for Postgres {
    fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        Ok(self.client.borrow_mut().values(sql, &nullable(parameters)).within(|| "the catalog")?.collect())
    }

    fn transaction(&self, statements: &[(&str, Vec<&str>)]) -> Result<bool> {
        let mut client = self.client.borrow_mut();
        let mut run = || {
            client.batch("BEGIN ISOLATION LEVEL READ COMMITTED")?;
            for (sql, parameters) in statements {
                if client.execute(sql, &nullable(parameters))? == 0 && !parameters.is_empty() {
                    return Ok(false);
                }
            }
            client.batch("COMMIT").map(|()| true)
        };
        let committed = run().within(|| "the catalog");
        if client.is_in_transaction() && !client.is_broken() {
            client.batch("ROLLBACK")?;
        }
        committed
    }

    fn columns(&self) -> Result<Vec<String>> {
        if let Some(known) = self.columns.get() {
            return Ok(known.clone());
        }
        let found =
            self.query("SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass('iceberg_tables')", &[])?;
        Ok(if found.is_empty() { found } else { self.columns.get_or_init(|| found).clone() })
    }

    fn locks(&self) -> &dyn Locks {
        self
    }
}

impl Locks for Postgres {
    fn try_lock(&self, name: &str) -> Result<bool> {
        Ok(self.query(&try_lock_sql(&format!("{} {name}", self.lock_prefix)), &[])? == ["t"])
    }

    fn unlock(&self, name: &str) -> Result<()> {
        self.query(&unlock_sql(&format!("{} {name}", self.lock_prefix)), &[]).map(drop)
    }
}
