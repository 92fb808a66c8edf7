//! The same few changes, in each source's own words. Each database has a table `t` with a key, a number `n` and a text `body`.

use std::ops::RangeInclusive;

use alluvion_core::{Source, SourceTable, Stop};
use alluvion_testing::mongodb::bson::{Bson, DateTime, Document, doc};
use alluvion_testing::mysql::FLAVORS;
use alluvion_testing::{mongodb, mysql, postgres};

use crate::pair::Origin;

pub enum Change {
    /// With this `n`, and a body of this length.
    Insert(RangeInclusive<i32>, i32, usize),
    Update(RangeInclusive<i32>, i32),
    Delete(i32),
}

pub trait Logged: Origin + Sync + Sized {
    const KEY: &str = "id";
    /// What becomes of a date that the destination's calendar lacks.
    const ODD_DATE: &str;
    /// The unit of its commit times, in microseconds.
    const TIME_UNIT: i64 = 1;

    /// On a server of its own, or on the shared one.
    fn new(is_alone: bool) -> Self;

    /// As one transaction.
    fn apply(&self, changes: &[Change]);

    fn empty(&self);

    /// What a history asks of the table.
    fn allow_history(&self) {}

    /// Gives all rows a field `added` of 6.
    fn add_field(&self);

    /// Gives all rows a field `added` of 6, and renames `body` to `note`.
    fn reshape(&self);

    /// Makes the table `v`, with a row of an `instant` (03:04:05.678 UTC), an `odd` date and an accented `word`.
    fn add_values(&self, id: i32);

    fn connector(&self, stop: &Stop) -> (Box<dyn Source>, SourceTable);
}

/// `series` selects the numbers from 1 on as `i`.
fn as_sql(changes: &[Change], series: impl Fn(i32) -> String) -> String {
    let statement = |change: &Change| match change {
        Change::Insert(ids, n, length) => {
            format!(
                "insert into t (id, n, body) select i + {} - 1, {n}, repeat('x', {length}) from {};",
                ids.start(),
                series(ids.end() - ids.start() + 1)
            )
        }
        Change::Update(ids, n) => format!("update t set n = {n} where id between {} and {};", ids.start(), ids.end()),
        Change::Delete(id) => format!("delete from t where id = {id};"),
    };
    format!("begin; {} commit", changes.iter().map(statement).collect::<String>())
}

const TABLE: &str = "create table t (id int primary key, n int, body text)";

pub struct Postgres {
    database: postgres::Database,
    _server: Option<postgres::Server>,
}

impl Origin for Postgres {
    fn url(&self) -> String {
        self.database.url()
    }
}

impl Logged for Postgres {
    const ODD_DATE: &str = "infinity";

    fn new(is_alone: bool) -> Self {
        let own = is_alone.then(postgres::Server::start);
        let database = own.as_ref().unwrap_or_else(|| postgres::Server::shared()).database();
        database.sql(&format!("{TABLE}; alter database {} set timezone = 'Asia/Tokyo'", database.name()));
        Self { database, _server: own }
    }

    fn apply(&self, changes: &[Change]) {
        self.database.sql(&as_sql(changes, |count| format!("generate_series(1, {count}) i")));
    }

    fn empty(&self) {
        self.database.sql("truncate t");
    }

    fn add_field(&self) {
        self.database.sql("alter table t add added int default 6");
    }

    fn reshape(&self) {
        self.database.sql("alter table t add added int default 6; alter table t rename body to note");
    }

    fn add_values(&self, id: i32) {
        self.database.sql(&format!(
            "create table if not exists v (id int primary key, instant timestamptz, odd date, word text);
             insert into v values ({id}, '2024-01-02 12:04:05.678+09', 'infinity', 'café')"
        ));
    }

    fn connector(&self, stop: &Stop) -> (Box<dyn Source>, SourceTable) {
        crate::support::open_source(&self.url(), "t", stop)
    }
}

pub struct MySql<const IS_MARIADB: bool> {
    database: mysql::Database,
    _server: Option<mysql::Server>,
}

impl<const IS_MARIADB: bool> Origin for MySql<IS_MARIADB> {
    fn url(&self) -> String {
        self.database.url()
    }
}

impl<const IS_MARIADB: bool> Logged for MySql<IS_MARIADB> {
    const ODD_DATE: &str = "none";
    const TIME_UNIT: i64 = if IS_MARIADB { 1_000_000 } else { 1 };

    fn new(is_alone: bool) -> Self {
        let flavor = FLAVORS[usize::from(IS_MARIADB)];
        let own = is_alone.then(|| mysql::Server::start(flavor, &[]));
        let database = own.as_ref().unwrap_or_else(|| mysql::Server::shared(flavor)).database();
        database.sql(TABLE);
        Self { database, _server: own }
    }

    fn apply(&self, changes: &[Change]) {
        let series = |count| {
            format!(
                "(with recursive s as (select 1 as i union all select i + 1 from s where i < {count}) select i from s) s"
            )
        };
        let limit = if IS_MARIADB { "max_recursive_iterations" } else { "cte_max_recursion_depth" };
        self.database.sql(&format!("set {limit} = 1000000; {}", as_sql(changes, series)));
    }

    fn empty(&self) {
        self.database.sql("truncate t");
    }

    fn add_field(&self) {
        self.database.sql("alter table t add added int default 6 after id");
    }

    fn reshape(&self) {
        self.database.sql("alter table t add added int default 6 after id; alter table t rename column body to note");
    }

    fn add_values(&self, id: i32) {
        self.database.sql(&format!(
            "create table if not exists v (id int primary key, instant timestamp(3), odd date, word varchar(9) charset latin1);
             insert into v values ({id}, '2024-01-02 12:04:05.678', '2024-02-00', 'café')"
        ));
    }

    fn connector(&self, _: &Stop) -> (Box<dyn Source>, SourceTable) {
        crate::support::open_source(&self.url(), "t", &Stop::default())
    }
}

pub struct Mongo {
    database: mongodb::Database,
    _server: Option<mongodb::Server>,
}

impl Origin for Mongo {
    fn url(&self) -> String {
        self.database.url()
    }
}

impl Logged for Mongo {
    const KEY: &str = "_id";
    const TIME_UNIT: i64 = 1000;
    const ODD_DATE: &str = "none";

    fn new(is_alone: bool) -> Self {
        let own = is_alone.then(|| mongodb::Server::start(&["--replSet=rs"]));
        let database = own.as_ref().unwrap_or_else(|| mongodb::Server::shared()).database();
        database.command(doc! {"create": "t"});
        Self { database, _server: own }
    }

    fn apply(&self, changes: &[Change]) {
        let (mut session, table) = (self.database.client.start_session().run().unwrap(), self.database.collection("t"));
        session.start_transaction().run().unwrap();
        for change in changes {
            match change {
                Change::Insert(ids, n, length) => {
                    let documents: Vec<Document> =
                        ids.clone().map(|id| doc! {"_id": id, "n": n, "body": "x".repeat(*length)}).collect();
                    table.insert_many(documents).session(&mut session).run().map(drop)
                }
                Change::Update(ids, n) => table
                    .update_many(doc! {"_id": {"$gte": ids.start(), "$lte": ids.end()}}, doc! {"$set": {"n": n}})
                    .session(&mut session)
                    .run()
                    .map(drop),
                Change::Delete(id) => table.delete_one(doc! {"_id": id}).session(&mut session).run().map(drop),
            }
            .unwrap();
        }
        session.commit_transaction().run().unwrap();
    }

    fn empty(&self) {
        self.database.command(doc! {"drop": "t"});
        self.database.command(doc! {"create": "t"});
    }

    fn allow_history(&self) {
        self.database.command(doc! {"collMod": "t", "changeStreamPreAndPostImages": {"enabled": true}});
    }

    fn add_field(&self) {
        self.database.collection("t").update_many(doc! {}, doc! {"$set": {"added": 6}}).run().unwrap();
    }

    fn reshape(&self) {
        self.database
            .collection("t")
            .update_many(doc! {}, doc! {"$set": {"added": 6}, "$rename": {"body": "note"}})
            .run()
            .unwrap();
    }

    fn add_values(&self, id: i32) {
        let instant = DateTime::parse_rfc3339_str("2024-01-02T12:04:05.678+09:00").unwrap();
        self.database.insert("v", [doc! {"_id": id, "instant": instant, "odd": DateTime::MAX, "word": "café"}]);
        // An undeclared column appears only with a value.
        self.database.insert("v", [doc! {"_id": -id, "odd": instant, "word": Bson::Null}]);
    }

    fn connector(&self, _: &Stop) -> (Box<dyn Source>, SourceTable) {
        crate::support::open_source(&self.url(), "t", &Stop::default())
    }
}
