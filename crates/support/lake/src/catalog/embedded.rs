//! The catalog that needs no server: a SQLite file beside the tables.

use std::path::Path;
use std::time::Duration;

use alluvion_core::{Access, Context, Error, Result};
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior, params_from_iter};

use super::file_locks::FileLocks;
use super::sql::{Database, SqlCatalog};
use super::{Catalog, Locks};
use crate::Storage;

const FILE: &str = "catalog.db";

struct Sqlite {
    connection: Connection,
    locks: FileLocks,
}

pub fn embedded(folder: &Path, name: &str, access: Access, storage: Storage) -> Result<Box<dyn Catalog>> {
    let file = folder.join(FILE);
    let connection = match access {
        _ if folder.is_file() => {
            return Err(Error::config(format!("{} is a file", folder.display())).hint("name the lake's folder"));
        }
        // Iceberg readers would take a `#` for the start of a URL's fragment.
        _ if std::path::absolute(folder)?.to_string_lossy().contains('#') => {
            return Err(Error::config(format!("the path of {} has a # in it", folder.display()))
                .hint("choose another folder for the lake"));
        }
        Access::Write => {
            std::fs::create_dir_all(folder).within(|| format!("cannot make the folder {}", folder.display()))?;
            Connection::open(&file)
        }
        // Only a connection that may write can undo what a killed writer has left.
        _ if file.exists() => Connection::open_with_flags(&file, OpenFlags::SQLITE_OPEN_READ_WRITE),
        Access::Preview => Connection::open_in_memory(),
        Access::Read => {
            return Err(Error::system(format!("there is no catalog at {}", file.display()))
                .hint("check the path, or load it first"));
        }
    };
    let database = Sqlite {
        connection: connection
            .and_then(|own| own.busy_timeout(Duration::from_secs(3)).map(|()| own))
            .map_err(classify)
            .within(|| file.display())?,
        locks: FileLocks::new(folder),
    };
    database.columns().within(|| file.display())?;
    let warehouse = folder.canonicalize().ok().map(|real| format!("file://{}", real.display()));
    let address = warehouse.clone().unwrap_or_default().into();
    Ok(Box::new(SqlCatalog {
        address,
        database,
        name: name.to_owned(),
        warehouse,
        owns_warehouse: access == Access::Write,
        storage,
    }))
}

fn classify(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            Error::transient(format!("another program holds {FILE}"))
        }
        _ => Error::system(format!("the catalog: {error}")),
    }
}

impl Database for Sqlite {
    fn query(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let query = || {
            self.connection
                .prepare(sql)?
                .query_map(params_from_iter(parameters), |row| row.get(0))?
                .collect::<rusqlite::Result<_>>()
        };
        query().map_err(classify)
    }

    fn transaction(&self, statements: &[(&str, Vec<&str>)]) -> Result<bool> {
        let run = || {
            let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
            for (sql, parameters) in statements {
                if transaction.execute(sql, params_from_iter(parameters))? == 0 && !parameters.is_empty() {
                    return Ok(false);
                }
            }
            transaction.commit().map(|()| true)
        };
        run().map_err(classify)
    }

    fn columns(&self) -> Result<Vec<String>> {
        self.query("SELECT name FROM pragma_table_info('iceberg_tables')", &[])
    }

    fn locks(&self) -> &dyn Locks {
        &self.locks
    }
}
