//! Two databases whose logs load one table.

use crate::sample::one_of;
use alluvion_core::{Access, ByteSize, Stop};
use alluvion_duckdb::Settings;
use serde_json::{Value, json};

use super::{Pair, both, either, was_copied};
use crate::support::WAREHOUSE;

/// Both have the same parents. The project is in the first one's folder, and has been run.
fn shards(ids: [u32; 2], mode: &str) -> impl Iterator<Item = (Pair, Pair)> {
    let [east, west] = ids.map(|id| {
        both(&format!(
            "create table p (id int primary key); insert into p values (1), (2);
             create table c (id int primary key, p int, foreign key (p) references p (id) on delete cascade);
             insert into c values ({id}, 1), ({id} + 1, 2), ({id} + 2, null)"
        ))
    });
    east.into_iter().zip(west).inspect(move |(east, west)| {
        configure(&[("east", east), ("west", west)], &json!({"mode": mode}));
        east.folder.ok("run");
    })
}

fn configure(syncs: &[(&str, &Pair)], settings: &Value) {
    let sync = |&(name, pair): &(&str, &Pair)| {
        let mut sync = json!({"source": pair.source.url(), "destination": WAREHOUSE, "extract": "log", "shared": true, "tables": ["c"]});
        sync.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        (name.to_owned(), sync)
    };
    syncs[0].1.folder.write("alluvion.yml", json!({"syncs": Value::from_iter(syncs.iter().map(sync))}).to_string());
}

fn prune(pair: &Pair) {
    let settings = Settings { access: Access::Write, memory: ByteSize::mib(128), stop: Stop::default() };
    let mut destination = alluvion_duckdb::open(&pair.folder.path(WAREHOUSE), &settings).unwrap();
    destination.history().prune(&["east", "west"], jiff::Timestamp::now()).unwrap();
    destination.close().unwrap();
}

const FLAGGED: &str = "select list(id order by id) from c where _sync_deleted";

#[test]
fn a_cascade_a_new_copy_and_a_truncate_delete_only_their_own_syncs_rows() {
    for (east, west) in shards([10, 20], "merge") {
        west.source.sql("insert into c values (23, null)");
        east.folder.ok("run");
        prune(&east);
        for (change, is_copied, flagged) in [
            ("delete from p where id = 1", false, json!([20])),
            ("alter table c add x int; delete from c where id = 21", true, json!([20, 21])),
            ("truncate c", false, json!([20, 21, 22, 23])),
        ] {
            west.source.sql(change);
            assert_eq!((was_copied(&east.folder.ok("run")), &east.rows(FLAGGED)[0][0]), (is_copied, &flagged));
        }
    }
}

#[test]
fn an_appended_cascade_is_not_hidden_by_the_same_key_of_another_sync() {
    for (east, _west) in shards([10, 10], "append") {
        east.source.sql("delete from p where id = 1");
        east.folder.ok("run");
        assert_eq!(east.rows(FLAGGED), json!([[[10]]]));
    }
}

#[test]
fn one_sync_that_reads_two_databases_deletes_no_row_of_the_other() {
    for (east, west) in shards([10, 20], "merge") {
        let run = |pair: &Pair| {
            let sync = json!({"source": pair.source.url(), "destination": "one.duckdb", "extract": "log", "shared": true, "tables": ["c"]});
            east.folder.write("alluvion.yml", json!({"syncs": {"one": sync}}).to_string()).run("run --full-refresh")
        };
        run(&east).exits(0);
        run(&west).exits(0);
        run(&west).exits(0).says("deletes no rows");
        assert_eq!(
            east.folder
                .ok("query --format csv one.duckdb 'select count(*) as n from c where not _sync_deleted'")
                .stdout,
            "n\n6\n"
        );
    }
}

const LIVE: &str = "select list(id order by id) from c where not _sync_deleted";

#[test]
fn a_delete_spares_the_row_that_has_moved_to_another_shard() {
    for deletes in one_of(["soft", "hard"]) {
        for (east, west) in shards([10, 20], "merge") {
            configure(&[("east", &east), ("west", &west)], &json!({"deletes": deletes}));
            west.source.sql("insert into c values (10, null)");
            east.folder.ok("run");
            east.source.sql("delete from c where id in (10, 11)");
            west.source.sql("update c set p = 2 where id = 20; delete from c where id = 20");
            east.source.sql("insert into c values (20, null)");
            east.folder.ok("run");
            assert_eq!(east.rows(LIVE), json!([[[10, 12, 20, 21, 22]]]));
            assert_eq!(east.rows("select p from c where id = 20"), json!([[null]]));
        }
    }
}

#[test]
fn a_refresh_that_clears_the_table_or_a_column_has_the_other_sync_load_its_rows_again() {
    for settings in one_of([json!({"key": ["id", "x"]}), json!({"columns": {"x": {"mask": "hash"}}})]) {
        for (east, west) in shards([10, 20], "merge") {
            [&east, &west]
                .iter()
                .for_each(|pair| drop(pair.source.sql("alter table c add x varchar(5) not null default 'x'")));
            east.folder.ok("run");
            configure(&[("east", &east), ("west", &west)], &settings);
            east.folder.ok("run east --full-refresh").says("the rows of the sync `west` incomplete");
            east.folder.ok("run");
            assert_eq!(east.rows("select count(x) from c where not _sync_deleted"), json!([[6]]));
        }
    }
}

#[test]
fn a_refresh_of_an_appended_table_names_the_way_to_start_over() {
    for (east, _west) in shards([10, 20], "append") {
        east.folder.run("run east --full-refresh").says("reset --drop");
        east.folder.ok("reset --sync east --table c --drop").says("1 other sync");
        east.folder.ok("run");
        assert_eq!(east.rows(LIVE), json!([[[10, 11, 12, 20, 21, 22]]]));
    }
}

#[test]
fn rows_from_before_the_sharing_are_known_without_their_jobs() {
    let [east, west] =
        [1, 2].map(|id| both(&format!("create table c (id int primary key); insert into c values ({id})")));
    for (east, west) in east.into_iter().zip(west) {
        configure(&[("east", &east)], &json!({"shared": false}));
        east.folder.ok("run");
        east.source.sql("insert into c values (3)");
        east.folder.ok("run");
        prune(&east);
        configure(&[("east", &east)], &json!({}));
        east.folder.ok("run");
        configure(&[("east", &east), ("west", &west)], &json!({}));
        east.folder.ok("run");
        prune(&east);
        east.source.sql("truncate c");
        east.folder.ok("run");
        assert_eq!(east.rows(LIVE), json!([[[2]]]));
    }
}

#[test]
fn a_row_that_a_logs_filter_leaves_out_stays_with_the_sync_that_wants_it() {
    for pair in either("create table c (id int primary key, v int); insert into c values (1, 1), (2, 2)") {
        let sync = |extract: &str, condition: &str| json!({"source": pair.source.url(), "destination": WAREHOUSE, "extract": extract, "where": condition, "shared": true, "tables": ["c"]});
        let syncs = json!({"syncs": {"a": sync("full", "v > 1"), "b": sync("log", "v = 1")}});
        pair.folder.write("alluvion.yml", syncs.to_string()).ok("run");
        pair.source.sql("update c set v = 3 where id = 2");
        pair.folder.ok("run");
        assert_eq!(pair.rows(LIVE), json!([[[1, 2]]]));
    }
}

#[test]
fn a_moved_row_is_spared_in_postgres_too() {
    for ((east, west), deletes) in shards([10, 20], "merge").zip(["soft", "hard"]) {
        let warehouse = alluvion_testing::postgres::Server::shared().database();
        let syncs = [("east", &east), ("west", &west)];
        east.folder.ok("reset --all");
        configure(&syncs, &json!({"deletes": deletes, "destination": warehouse.url()}));
        east.folder.ok("run");
        west.source.sql("update c set p = 2 where id = 20; delete from c where id in (20, 21)");
        east.source.sql("insert into c values (20, null)");
        east.folder.ok("run");
        let live = "select string_agg(concat(id, ':', p), ' ' order by id) from c where not _sync_deleted";
        assert_eq!(warehouse.value(live), "10:1 11:2 12: 20: 22:");
    }
}
