//! What a cursor finds in every kind of database. Most tests append, which shows a row that is read twice as well as one
//! that is missed.

mod late;
mod migrations;
mod positions;

use alluvion_testing::mongodb::bson::{DateTime, Document, doc};
use alluvion_testing::{mongodb, mysql, postgres};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::pair::Origin;

type Pair = crate::pair::Pair<Source>;

/// A table `t` with the key `id`, a time `at` and a number `v`.
enum Source {
    /// It is written on the first, and read on the second.
    Postgres(postgres::Database, String),
    /// It is read by a user who may only select.
    MySql(mysql::Database),
    Mongo(mongodb::Database),
}

/// An id and a time.
type Row = (i64, Timestamp);

impl Origin for Source {
    fn url(&self) -> String {
        match self {
            Self::Postgres(_, url) => url.clone(),
            Self::MySql(database) => database.url_as(&format!("reader_{}", database.name), "secret"),
            Self::Mongo(database) => database.url(),
        }
    }
}

impl Source {
    fn postgres(server: &postgres::Server) -> Self {
        let database = server.database();
        database.sql("create table t (id bigint primary key, at timestamptz, v int default 0)");
        let url = database.url();
        Self::Postgres(database, url)
    }

    fn mysql(flavor: mysql::Flavor) -> Self {
        let database = mysql::Server::shared(flavor).database();
        database.sql(&format!(
            "create table t (id bigint primary key, at datetime(6), v int default 0);
             create user reader_{0} identified by 'secret'; grant select on {0}.* to reader_{0}",
            database.name
        ));
        Self::MySql(database)
    }

    fn mongodb() -> Self {
        let database = mongodb::Server::shared().database();
        database.command(doc! {"create": "t"});
        Self::Mongo(database)
    }

    /// Those that know their rows only by digests.
    fn without_transaction_ids() -> [Self; 3] {
        [Self::mysql(mysql::FLAVORS[0]), Self::mysql(mysql::FLAVORS[1]), Self::mongodb()]
    }

    fn with_sql() -> [Self; 3] {
        [Self::postgres(postgres::Server::shared()), Self::mysql(mysql::FLAVORS[0]), Self::mysql(mysql::FLAVORS[1])]
    }

    #[track_caller]
    fn sql(&self, statements: &str) {
        match self {
            Self::Postgres(database, _) => database.sql(statements),
            Self::MySql(database) => drop(database.sql(statements)),
            Self::Mongo(_) => unreachable!(),
        }
    }

    fn insert(&self, rows: impl IntoIterator<Item = Row>) {
        match self {
            Self::Mongo(database) => database.insert("t", rows.into_iter().map(document)),
            _ => self.sql(&insert(rows)),
        }
    }

    /// Takes a row from `next` within a transaction, and commits that once `wait` returns.
    fn write(&self, next: impl FnOnce() -> Row, wait: impl FnOnce()) {
        match self {
            Self::Postgres(database, _) => {
                let mut client = database.client();
                client.batch("begin").unwrap();
                client.batch(&insert([next()])).unwrap();
                wait();
                client.batch("commit").unwrap();
            }
            Self::MySql(database) => {
                let mut session = database.session();
                session.sql(&format!("begin; {}", insert([next()])));
                wait();
                session.sql("commit");
            }
            Self::Mongo(database) => {
                let mut session = database.client.start_session().run().unwrap();
                session.start_transaction().run().unwrap();
                database.collection("t").insert_one(document(next())).session(&mut session).run().unwrap();
                wait();
                session.commit_transaction().run().unwrap();
            }
        }
    }

    /// Gives the rows up to an id a new value and a new time.
    fn update(&self, last: i64, at: Timestamp) {
        match self {
            Self::Mongo(database) => database.set("t", doc! {"id": {"$lte": last}}, doc! {"v": 1, "at": date(at)}),
            _ => self.sql(&format!("update t set v = 1, at = {} where id <= {last}", literal(at))),
        }
    }
}

fn literal(at: Timestamp) -> String {
    at.strftime("'%F %T%.6f'").to_string()
}

fn insert(rows: impl IntoIterator<Item = Row>) -> String {
    let values: Vec<String> = rows.into_iter().map(|(id, at)| format!("({id}, {})", literal(at))).collect();
    format!("insert into t (id, at) values {}", values.join(", "))
}

fn date(at: Timestamp) -> DateTime {
    DateTime::from_millis(at.as_millisecond())
}

fn document((id, at): Row) -> Document {
    doc! {"_id": id, "id": id, "at": date(at), "v": 0}
}

/// This many milliseconds after a time in the past.
fn time(millis: i64) -> Timestamp {
    Timestamp::from_millisecond(1_700_000_000_000 + millis).unwrap()
}

/// A row whose time follows its id.
fn row(id: i64) -> Row {
    (id, time(id))
}

impl Pair {
    #[track_caller]
    fn has_once(&self, table: &str, rows: i64) {
        assert_eq!(
            self.rows(&format!("select count(*) as a, count(distinct id) as b from {table}")),
            json!([[rows, rows]])
        );
    }

    fn state_bytes(&self) -> u64 {
        self.rows("select max(length(feeds)) from _alluvion.heads")[0][0].as_u64().unwrap()
    }

    /// Changes the stored position of the only table, in a Postgres destination.
    fn edit_position(&self, edit: impl FnOnce(&mut Value)) {
        let target = self.target.as_ref().unwrap();
        let mut feeds: Value = serde_json::from_str(&target.value("select feeds from _alluvion.heads")).unwrap();
        edit(&mut feeds[0]["position"]);
        target.sql(&format!("update _alluvion.heads set feeds = $json${feeds}$json$"));
    }
}
