//! MySQL and MariaDB as sources, on real servers.

mod access;
mod appended;
mod cascades;
mod copies;
mod ddl;
mod log;
mod renames;
mod servers;
mod shared;
mod tables;
mod types;

use crate::sample::one_of;
use alluvion_testing::mysql::{Database, FLAVORS, Server};

use crate::pair::Origin;
use crate::support::Run;

const LOG: &str = "--extract log";
const TWO_ROWS: &str =
    "create table t (id int primary key, n int, s varchar(20)); insert into t values (1, 1, 'a'), (2, 2, 'b')";

type Pair = crate::pair::Pair<Database>;

impl Origin for Database {
    fn url(&self) -> String {
        self.url()
    }
}

fn on(server: &Server, setup: &str) -> Pair {
    let source = server.database();
    source.sql(setup);
    Pair::of(source)
}

/// One pair for MySQL, and one for MariaDB.
fn both(setup: &str) -> [Pair; 2] {
    FLAVORS.map(|flavor| on(Server::shared(flavor), setup))
}

/// For a test that holds for each of the two.
fn either(setup: &str) -> Vec<Pair> {
    one_of(FLAVORS).into_iter().map(|flavor| on(Server::shared(flavor), setup)).collect()
}

impl Pair {
    #[track_caller]
    fn change(&self, sql: &str, flags: &str) -> Run {
        self.source.sql(sql);
        self.run("sync", flags)
    }

    /// Applies the change, and syncs it without a new copy of any table.
    #[track_caller]
    fn follow_change(&self, sql: &str, flags: &str) {
        let run = self.change(sql, flags).exits(0);
        assert!(!was_copied(&run), "{sql}: {run:?}");
    }

    /// Compares the live rows of each table, given like `t: id, n`, with the source's.
    #[track_caller]
    fn assert_same(&self, tables: &[&str]) {
        for (table, columns) in tables.iter().filter_map(|table| table.split_once(": ")) {
            let texts: Vec<String> = columns
                .split(", ")
                .map(|name| format!("case when {name} is null then '-' else concat({name}) end"))
                .collect();
            let select = format!("select concat_ws('|', {}) as line from {table}", texts.join(", "));
            let mut source = self.source.sql(&select).concat();
            let stored = self.rows(&format!("{select} where not _sync_deleted"));
            let mut stored: Vec<&str> = stored.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap()).collect();
            source.sort();
            stored.sort_unstable();
            assert_eq!(stored, source, "{table} of {}", self.source.url());
        }
    }

    /// A sync of the log by a user who has just the rights for that, and these.
    fn sync_as_reader(&self, rights: &str, flags: &str) -> Run {
        let (name, user) = (&self.source.name, format!("{}@'127.0.0.1'", self.source.name));
        self.source.sql(&format!(
            "create user if not exists {user} identified by 'reader-secret'; \
             grant replication slave, replication client on *.* to {user}; grant {rights} to {user}"
        ));
        self.folder.run(&format!(
            "sync '{}' '{}' {LOG} {flags}",
            self.source.url_as(name, "reader-secret"),
            self.destination()
        ))
    }
}

fn was_copied(run: &Run) -> bool {
    format!("{}{}", run.stdout, run.stderr).contains("copied again")
}
