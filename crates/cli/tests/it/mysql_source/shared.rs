//! Two databases whose logs load one table.

use alluvion_core::{ByteSize, Stop};
use alluvion_duckdb::{Access, Settings};
use serde_json::json;

use super::{Pair, both, was_copied};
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
        let sync = |pair: &Pair| json!({"source": pair.source.url(), "destination": WAREHOUSE, "extract": "log", "mode": mode, "shared": true, "tables": ["c"]});
        east.folder.write("alluvion.yml", json!({"syncs": {"east": sync(east), "west": sync(west)}}).to_string()).ok("run");
    })
}

const FLAGGED: &str = "select list(id order by id) from c where _sync_deleted";

#[test]
fn a_cascade_a_new_copy_and_a_truncate_delete_only_their_own_syncs_rows() {
    for (east, west) in shards([10, 20], "merge") {
        west.source.sql("insert into c values (23, null)");
        east.folder.ok("run");
        let settings = Settings { access: Access::Write, memory: ByteSize::mib(128), stop: Stop::default() };
        let mut destination = alluvion_duckdb::open(&east.folder.path(WAREHOUSE), &settings).unwrap();
        destination.prune(&["east", "west"], jiff::Timestamp::now()).unwrap();
        destination.close().unwrap();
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
