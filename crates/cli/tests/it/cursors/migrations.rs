//! Migrations change rows without moving their cursor.

use crate::sample::one_of;
use alluvion_testing::mysql::FLAVORS;
use alluvion_testing::postgres::Server;
use serde_json::json;

use super::{Pair, Source, time};

const MERGE: &str = "--table t --cursor at";
const APPEND: &str = "--table t --cursor at --mode append";
const DAY: i64 = 86_400_000;

/// Only the last two of its three rows are in the cursor's window.
fn loaded(source: Source, flags: &str) -> Pair {
    let pair = Pair::of(source);
    pair.source.insert([1, 2, 3].map(|id| (id, time(id * DAY))));
    pair.sync(flags);
    pair
}

impl Pair {
    #[track_caller]
    fn migrate(&self, [postgres, mysql]: [&str; 2], flags: &str) -> u64 {
        self.source.sql(if matches!(self.source, Source::MySql(_)) { mysql } else { postgres });
        self.read(flags)
    }

    #[track_caller]
    fn live(&self, column: &str) -> serde_json::Value {
        self.rows(&format!("select list(({column})::text order by id) from t where not _sync_deleted"))[0][0].clone()
    }
}

#[test]
fn a_default_a_new_type_and_a_new_name_reach_the_old_rows() {
    for source in one_of(Source::with_sql()) {
        let pair = loaded(source, MERGE);
        pair.migrate(["alter table t add n int default 6"; 2], MERGE);
        assert_eq!(pair.live("n"), json!(["6", "6", "6"]));
        pair.migrate(["alter table t add m numeric(4, 1); update t set m = 1.6 where id = 1"; 2], MERGE);
        assert_eq!(pair.live("m"), json!(["1.6", null, null]));
        pair.migrate(["alter table t alter m type int", "alter table t modify m int"], MERGE);
        assert_eq!(pair.live("m * 1.0 = 2"), json!(["true", null, null]));
        pair.migrate(["alter table t rename column n to six"; 2], MERGE);
        assert_eq!(pair.live("six"), json!(["6", "6", "6"]));
        pair.migrate(["alter table t drop six"; 2], MERGE);
        pair.migrate(["alter table t add six int"; 2], MERGE);
        assert_eq!((pair.live("six"), pair.read(MERGE)), (json!([null, null, null]), 0));
    }
}

#[test]
fn a_table_that_is_swapped_in_is_read_whole() {
    let swap = [
        "create table fresh (like t including all); insert into fresh select id, at, 7 from t where id < 3; \
         drop table t; alter table fresh rename to t",
        // Without PROCESS, only the second in which a table was made tells it from another.
        "do sleep(1); create table fresh like t; insert into fresh select id, at, 7 from t where id < 3; \
         rename table t to old, fresh to t",
    ];
    for source in one_of(Source::with_sql()) {
        let pair = loaded(source, MERGE);
        pair.migrate(swap, MERGE);
        assert_eq!(pair.live("v"), json!(["7", "7", "0"]));
    }
}

#[test]
fn append_stores_no_row_again_after_a_rewrite() {
    let late = |id: i64| format!("insert into t (id, at) select {id}, max(at) from t as other");
    for source in one_of(Source::with_sql()) {
        let pair = loaded(source, APPEND);
        pair.source.sql(&late(4));
        assert_eq!(pair.migrate(["alter table t add n serial", "alter table t add n int default 6 first"], APPEND), 1);
        pair.source.sql(&late(5));
        assert_eq!(pair.migrate(["alter table t alter v type text", "alter table t modify v text"], APPEND), 1);
        let renamed = "--table t --cursor seen --mode append";
        assert_eq!(pair.migrate(["alter table t rename column at to seen"; 2], renamed), 0);
        pair.has_once("t", 5);
        pair.run("sync", "--table t --cursor id --mode append").exits(2).says("every row again");
    }
}

#[test]
fn a_serial_that_starts_again_stops_append_and_not_merge() {
    let (pair, flags) = (loaded(Source::postgres(Server::shared()), "--table t --cursor id"), "--table t --cursor id");
    let appended = format!("{flags} --mode append --schema log");
    pair.sync(&appended);
    pair.migrate(["truncate t; insert into t values (1, now(), 9)"; 2], flags);
    assert_eq!(pair.live("v"), json!(["9", "0", "0"]));
    pair.run("sync", &appended).exits(1).says("started again");
}

#[test]
fn an_attached_partition_brings_its_old_rows_once() {
    for flags in [MERGE, APPEND] {
        let source = Source::postgres(Server::shared());
        source.sql(
            "drop table t; create table t (id int primary key, at timestamptz) partition by range (id);
             create table t1 partition of t for values from (0) to (10);
             create table t2 (like t); insert into t2 values (10, '2001-01-01'), (11, now())",
        );
        let (pair, attach) =
            (loaded(source, flags), ["alter table t attach partition t2 for values from (10) to (20)"; 2]);
        assert_eq!([pair.migrate(attach, flags), pair.read(flags)], [2, 0]);
        pair.migrate(["alter table t detach partition t2"; 2], flags);
        pair.migrate(attach, flags);
        pair.has_once("t", 5);
    }
}

#[test]
fn a_partition_of_mysql_is_read_alone() {
    let source = Source::mysql(FLAVORS[1]);
    source.sql(
        "alter table t partition by range (id) (partition p1 values less than (10));
         create table other (id bigint primary key, at datetime(6), v int default 0); insert into other values (10, '2001-01-01', 0)",
    );
    let pair = loaded(source, MERGE);
    assert_eq!(pair.migrate(["alter table t convert table other to partition p2 values less than (20)"; 2], MERGE), 1);
    pair.has_once("t", 4);
}

#[test]
fn a_view_that_is_replaced_and_a_renamed_label_reach_the_old_rows() {
    let source = Source::postgres(Server::shared());
    source.sql("create type mood as enum ('ok'); alter table t add m mood default 'ok'; create view w as select id, at, v from t");
    let (pair, of_view) = (loaded(source, MERGE), "--table w --cursor at --key id");
    assert_eq!([pair.read(of_view), pair.read(of_view)], [3, 0]);
    assert_eq!(pair.migrate(["create or replace view w as select id, at, v + 1 as v from t"; 2], of_view), 3);
    assert_eq!(pair.migrate(["alter type mood add value 'sad'"; 2], MERGE), 0);
    pair.migrate(["alter type mood rename value 'ok' to 'fine'"; 2], MERGE);
    assert_eq!(pair.live("m"), json!(["fine", "fine", "fine"]));
}

#[test]
fn postgres_renames_the_destinations_column_without_a_new_read() {
    for (flags, rows_read) in [(MERGE, 0), ("--table t", 3)] {
        let source = Source::postgres(Server::shared());
        source.sql("alter table t add w int default 5");
        let pair = loaded(source, flags);
        let swap = "alter table t rename v to x; alter table t rename w to v; alter table t rename x to w";
        assert_eq!(pair.migrate([swap; 2], flags), rows_read);
        assert_eq!(pair.migrate(["alter table t rename w to zero"; 2], flags), rows_read);
        assert_eq!(pair.rows("select distinct v, zero from t"), json!([[5, 0]]));
        let columns = "select count(*) from information_schema.columns where table_name = 't' and column_name = 'w'";
        assert_eq!(pair.rows(columns), json!([[0]]));
    }
}

#[test]
fn a_changed_where_is_guarded_until_its_first_sweep() {
    let (pair, narrow) = (loaded(Source::postgres(Server::shared()), MERGE), format!("{MERGE} --where 'id > 1'"));
    (0..2).for_each(|_| drop(pair.sync(&narrow)));
    pair.run("sync", &format!("{narrow} --full-refresh")).exits(1).says("`where` has changed");
    pair.sync(&format!("{narrow} --full-refresh --allow-mass-delete"));
    pair.migrate(["delete from t where id = 2"; 2], &format!("{narrow} --reconcile"));
    assert_eq!(pair.live("id"), json!(["3"]));
}

#[test]
fn a_list_of_keys_that_fills_its_last_block_hides_no_update() {
    let fill = format!(
        "insert into t (id, at) select a * 128 + b + 1, '2020-01-01' from (with recursive n (a) as (select 0 union all select a + 1 from n \
         where a < 127) select x.a, y.a as b from n x, n y) pairs where a * 128 + b < {}",
        alluvion_core::Block::MAX_RECORDS
    );
    let flags = format!("{MERGE} --reconcile");
    for source in one_of(Source::with_sql()) {
        let pair = Pair::of(source);
        pair.migrate([&fill; 2], &flags);
        pair.migrate(["update t set v = 7, at = '2020-01-02' where id = 1"; 2], &flags);
        assert_eq!(pair.rows("select v from t where id = 1"), json!([[7]]));
    }
}
