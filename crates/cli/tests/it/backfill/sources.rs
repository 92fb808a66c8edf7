//! The same few changes in each kind of database. A table has the key `id`, a time `at` and a number `v`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use alluvion_testing::mongodb::bson::{DateTime, doc};
use alluvion_testing::{mongodb, mysql, postgres};

use crate::support::Folder;

pub enum Source {
    Postgres(postgres::Database),
    MySql(mysql::Database),
    Mongo(mongodb::Database),
    Sqlite(PathBuf),
    DuckDb(PathBuf),
}

impl Source {
    /// Its time zone must not move a bound.
    pub fn postgres(_: &Folder) -> Self {
        let database = postgres::Server::shared().database();
        database.sql(&format!("alter database {} set timezone = 'America/Lima'", database.name()));
        Self::Postgres(database)
    }

    pub fn mysql(_: &Folder) -> Self {
        Self::MySql(mysql::Server::shared(mysql::FLAVORS[0]).database())
    }

    pub fn mariadb(_: &Folder) -> Self {
        Self::MySql(mysql::Server::shared(mysql::FLAVORS[1]).database())
    }

    pub fn mongodb(_: &Folder) -> Self {
        Self::Mongo(mongodb::Server::shared().database())
    }

    pub fn sqlite(folder: &Folder) -> Self {
        Self::Sqlite(folder.path("shop.db"))
    }

    pub fn duckdb(folder: &Folder) -> Self {
        Self::DuckDb(folder.path("shop.db"))
    }

    pub fn url(&self) -> String {
        match self {
            Self::Postgres(database) => database.url(),
            Self::MySql(database) => database.url(),
            Self::Mongo(database) => database.url(),
            Self::Sqlite(path) => format!("sqlite://{}", path.display()),
            Self::DuckDb(path) => format!("duckdb://{}", path.display()),
        }
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) {
        match self {
            Self::Postgres(database) => database.sql(sql),
            Self::MySql(database) => drop(database.sql(sql)),
            Self::Mongo(_) => unreachable!(),
            Self::Sqlite(path) => rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap(),
            Self::DuckDb(path) => duckdb::Connection::open(path).unwrap().execute_batch(sql).unwrap(),
        }
    }

    /// Makes the table if need be. Each row is of the midnight that begins that day of January 2024, and has a `v` of 0.
    pub fn insert(&self, table: &str, days: RangeInclusive<i32>) {
        let (ty, zone) = match self {
            Self::Mongo(database) => {
                let at = |day| DateTime::parse_rfc3339_str(format!("2024-01-{day:02}T00:00:00Z")).unwrap();
                return database.insert(table, days.map(|day| doc! {"_id": day, "id": day, "at": at(day), "v": 0}));
            }
            Self::Postgres(_) | Self::DuckDb(_) => ("timestamptz", "+00"),
            Self::MySql(_) | Self::Sqlite(_) => ("datetime", ""),
        };
        let rows: Vec<String> = days.map(|day| format!("({day}, '2024-01-{day:02} 00:00:00{zone}', 0)")).collect();
        self.sql(&format!(
            "create table if not exists {table} (id int primary key, \"at\" {ty}, v int); insert into {table} values {}",
            rows.join(", ")
        )
        .replace("\"at\"", if matches!(self, Self::MySql(_)) { "at" } else { "\"at\"" }));
    }

    /// Changes all rows, and leaves their cursors as they are.
    pub fn set(&self, table: &str, v: i32) {
        match self {
            Self::Mongo(database) => database.set(table, doc! {}, doc! {"v": v}),
            _ => self.sql(&format!("update {table} set v = {v}")),
        }
    }

    pub fn delete(&self, table: &str, id: i32) {
        match self {
            Self::Mongo(database) => drop(database.collection(table).delete_one(doc! {"_id": id}).run().unwrap()),
            _ => self.sql(&format!("delete from {table} where id = {id}")),
        }
    }
}
