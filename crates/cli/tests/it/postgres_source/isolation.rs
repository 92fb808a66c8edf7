//! One table never stops the others of its log.

use alluvion_testing::postgres::Server;
use serde_json::json;

use super::{Pair, wait_until};
use crate::pair::Follower;

const LOG: &str = "--extract log";
const TWO_TABLES: &str = "create table a (id int primary key, v int); create table b (id int primary key, v int);
                          insert into a values (1, 1); insert into b values (1, 1)";

impl Pair {
    /// Runs a sync that fails for one table, and expects the slot to have moved on all the same.
    #[track_caller]
    fn fails_alone(&self, flags: &str, table: &str, cause: &str) {
        self.source.sql("update a set v = v + 1");
        let end = self.source.value("select pg_current_wal_flush_lsn()");
        let run = self.run("sync", &format!("{flags} --json")).says(cause);
        let tables = run.json()["jobs"][0]["tables"].as_array().unwrap().clone();
        let failed: Vec<_> = tables.iter().filter(|table| table["status"] != "succeeded").collect();
        assert!(run.code != Some(0) && failed.len() == 1 && failed[0]["table"] == table, "{run:?}");
        self.agree("id, v", "a");
        let sql = format!(
            "select confirmed_flush_lsn >= '{end}' from pg_replication_slots where slot_name = '{}'",
            self.slot()
        );
        assert_eq!(self.source.value(&sql), "t");
    }
}

#[test]
fn a_table_that_the_log_cannot_carry_is_loaded_in_full_until_it_can() {
    let pair = Pair::new(TWO_TABLES);
    pair.sync(LOG);
    let more = "create table bak as select * from a; create unlogged table scratch (id int primary key, v int)";
    pair.after(more, LOG).says("loaded in full on each run").says("ALTER TABLE public.bak REPLICA IDENTITY FULL");
    pair.run("check", LOG).exits(0).says("public.scratch is unlogged");
    assert_eq!(pair.published(), "a b");
    let changes = "update a set v = v + 1; update bak set v = v + 1; insert into scratch select v, v from a";
    pair.after(changes, LOG);
    ["a", "bak", "scratch"].into_iter().for_each(|table| pair.agree("id, v", table));

    pair.after("alter table bak replica identity full; alter table scratch set logged", LOG);
    assert!(!pair.after(changes, LOG).stdout.contains("warning"));
    ["a", "bak", "scratch"].into_iter().for_each(|table| pair.agree("id, v", table));
    assert_eq!(pair.published(), "a b bak scratch");
}

#[test]
fn a_listed_table_that_is_dropped_fails_alone_and_is_copied_when_it_is_back() {
    let pair = Pair::new(TWO_TABLES);
    let project = format!(
        "syncs:\n  s: {{source: '{}', destination: warehouse.duckdb, extract: log, tables: [a, b]}}",
        pair.source.url()
    );
    pair.folder.write("alluvion.yml", project).ok("run");
    pair.source.sql("drop table b");
    for _ in 0..2 {
        pair.source.sql("update a set v = v + 1");
        pair.folder.run("run").exits(2).says("has no table");
        pair.agree("id, v", "a");
    }
    pair.source.sql("create table b (id int primary key, v int); insert into b values (2, 2)");
    pair.folder.ok("run");
    pair.agree("id, v", "b");
}

#[test]
fn a_bad_record_takes_only_its_table_out_of_the_log() {
    let (pair, flags) = (Pair::new(TWO_TABLES), "--extract log --type v=smallint");
    pair.sync(flags);
    pair.source.sql("insert into b values (2, 99999)");
    (0..2).for_each(|_| pair.fails_alone(flags, "b", "99999"));
    pair.after("update b set v = 2", flags);
    pair.agree("id, v", "b");
}

#[test]
fn text_that_cannot_be_decoded_holds_up_nothing() {
    let pair = Pair::of(Server::shared().database_with("encoding 'SQL_ASCII' locale 'C' template template0"));
    pair.source.sql(&format!("{TWO_TABLES}; alter table b add name text"));
    pair.sync(LOG);
    let (bad, mend) = ("update b set name = convert_from('\\x416e6472e9', 'SQL_ASCII')", "update b set name = 'Andre'");
    pair.source.sql(bad);
    pair.fails_alone(LOG, "b", "UTF");
    pair.after(mend, LOG);
    pair.source.sql(bad);
    pair.after(&format!("{mend}, v = 7"), LOG);
    pair.agree("id, v, name", "b");
}

#[test]
fn a_follower_takes_in_a_new_table_and_outlasts_one_that_fails() {
    let (pair, flags) = (Pair::new(TWO_TABLES).into_postgres(), "--extract log --type v=smallint --follow");
    let follower = Follower::logging_to(&pair.folder, &pair.arguments("sync", flags), "log");
    pair.wait_for("select count(*) from b", &json!([[1]]));
    pair.source.sql("update b set v = 99999; create table c (id int primary key, v int); insert into c values (3, 3)");
    wait_until("the failure is told", || pair.folder.read("log").contains("99999"));
    pair.source.sql("update a set v = 5");
    pair.wait_for("select a.v, c.id from a, c", &json!([[5, 3]]));
    pair.source.sql("update b set v = 6; update c set v = 7");
    pair.wait_for("select b.v as b, c.v as c from b, c", &json!([[6, 7]]));
    follower.terminate().exits(0);
}

#[test]
fn a_wait_for_a_lock_on_either_side_names_its_table() {
    let pair = Pair::new(TWO_TABLES).into_postgres();
    let (mut writer, mut reader) = (pair.source.client(), pair.target.as_ref().unwrap().client());
    let is_told = |text: &str| wait_until(text, || pair.folder.read("log").contains(text));
    writer.batch("begin; lock b").unwrap();
    let _first = Follower::logging_to(&pair.folder, &pair.arguments("sync", ""), "log");
    is_told("public.b: waiting for a lock");
    writer.batch("commit").unwrap();
    pair.wait_for("select count(*) from _alluvion.jobs where status = 'succeeded'", &json!([[1]]));

    reader.batch("begin; select from b").unwrap();
    pair.source.sql("alter table b add c int");
    let _second = Follower::logging_to(&pair.folder, &pair.arguments("sync", ""), "log");
    is_told("public.b: Postgres: canceling statement due to lock timeout; the lock is held by process");
}

#[test]
fn a_table_that_stays_locked_in_the_destination_fails_alone() {
    let cases = [
        ("select from b", "alter table b add c int; update b set c = 2, v = 2", "id, v, c"),
        ("select from b", "alter table b rename v to w", "id, w"),
        ("update b set v = v", "update b set v = 2", "id, v"),
        ("refresh materialized view m", "alter table b alter v type bigint", "id, v"),
    ];
    // Each case waits through all the tries.
    std::thread::scope(|scope| {
        for (hold, change, columns) in cases {
            scope.spawn(move || {
                let pair = Pair::new(TWO_TABLES).into_postgres();
                let target = pair.target.as_ref().unwrap();
                pair.sync(LOG);
                target.sql(&format!(
                    "alter database {} set lock_timeout = '100ms'",
                    target.value("select current_database()")
                ));
                if hold.starts_with("refresh") {
                    target.sql("create materialized view m as select v from b");
                }
                let mut holder = target.client();
                holder.batch(&format!("begin; {hold}")).unwrap();
                pair.source.sql(change);
                pair.fails_alone(LOG, "b", "a long transaction is using the table");
                holder.batch("rollback").unwrap();
                pair.sync(LOG);
                pair.agree(columns, "b");
            });
        }
    });
}

#[test]
fn a_follower_outwaits_the_lock_on_its_only_table() {
    let pair = Pair::new(TWO_TABLES).into_postgres();
    let (target, flags) = (pair.target.as_ref().unwrap(), "--extract log --table b");
    pair.sync(flags);
    target.sql(&format!("alter database {} set lock_timeout = '100ms'", target.value("select current_database()")));
    let mut holder = target.client();
    holder.batch("begin; update b set v = v").unwrap();
    pair.source.sql("update b set v = 2");
    let follower = Follower::logging_to(&pair.folder, &pair.arguments("sync", &format!("{flags} --follow")), "log");
    wait_until("its tries are used up", || pair.folder.read("log").contains("trying again"));
    holder.batch("rollback").unwrap();
    pair.wait_for("select v from b", &json!([[2]]));
    follower.terminate().exits(0);
}

#[test]
fn a_shared_table_that_the_log_cannot_carry_loses_just_its_own_deleted_rows() {
    let [east, west] = [1, 11].map(|id| {
        Pair::new(&format!("create unlogged table t (id int primary key); insert into t values ({id}), ({id} + 1)"))
    });
    let sync = |pair: &Pair| json!({"source": pair.source.url(), "destination": crate::support::WAREHOUSE, "extract": "log", "shared": true});
    east.folder
        .write("alluvion.yml", json!({"syncs": {"east": sync(&east), "west": sync(&west)}}).to_string())
        .ok("run");
    east.source.sql("delete from t where id = 1");
    east.folder.ok("run");
    assert_eq!(east.rows("select list(id order by id) from t where not _sync_deleted"), json!([[[2, 11, 12]]]));
}
