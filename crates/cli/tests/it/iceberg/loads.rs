//! What a load leaves in a lake, as pyiceberg finds it.

use serde_json::{Value, json};

use super::{Lake, flat, order};
use crate::site::counts;
use crate::support::Folder;

#[test]
fn a_merge_writes_position_deletes_and_the_commands_work() {
    for lake in [Lake::embedded(), Lake::rest(), Lake::in_postgres().0] {
        lake.sync((0..40).map(|id| order(id, 1)), "--key id");
        let edited = || (1..41).map(|id| order(id, 1 + u32::from(id == 2)));
        assert_eq!(counts(&lake.sync(edited(), "--key id"), 0), [1, 1, 1, 38]);
        let rows = lake.rows("main.t", "id edition _sync_deleted");
        assert_eq!(rows, Value::from_iter((0..41).map(|id| json!([id, 1 + u32::from(id == 2), id == 0]))));
        assert_eq!(
            lake.rows("main.t__items", "t__sync_id sku")
                .as_array()
                .unwrap()
                .iter()
                .filter(|row| row[0] == "2")
                .collect::<Vec<_>>(),
            [&json!(["2", "2-0"]), &json!(["2", "2-1"])]
        );
        assert_eq!(lake.file_counts().as_array().unwrap()[1..], [1, 0]);
        assert_eq!(lake.eval("[t.format_version, list(t.schema().identifier_field_names())]"), json!([2, ["id"]]));
        assert_eq!(
            lake.eval("[len(list(t.scan(f'id == {id}').plan_files())) for id in (30, 40, 99)]"),
            json!([2, 1, 0])
        );

        let snapshots = lake.eval("len(t.snapshots())");
        assert_eq!(counts(&lake.sync(edited(), "--key id"), 0), [0, 0, 0, 40]);
        assert_eq!(lake.eval("len(t.snapshots())"), snapshots, "a run without a change has made a snapshot");

        let command = |command: &str, rest: &str| lake.folder.ok(&format!("{command} '{}' {rest}", lake.url()));
        lake.run("verify", "--key id").exits(0);
        command("status", "").says("main.t");
        command("schema", "").says("t__items");
        assert_eq!(command("jobs", "--json").json()["jobs"].as_array().unwrap().len(), 3);
        assert_eq!(
            lake.folder.rows_in(&lake.url(), "select count(*), (select count(*) from alluvion_state.jobs) from t"),
            json!([[41, 3]])
        );
        command("reset", "--table t --drop");
        assert_eq!(lake.python("result = catalog.list_tables('main')"), json!([]));
        assert_eq!(counts(&lake.sync(edited(), "--key id"), 0), [40, 0, 0, 0]);
    }
}

#[test]
fn verify_finds_and_repairs_what_another_program_has_changed() {
    let lake = Lake::embedded();
    lake.sync((0..10).map(|id| order(id, 1)), "--key id");
    lake.eval("t.delete('id == 4')");
    lake.run("verify", "--key id").exits(3).says("missing");
    lake.run("verify", "--key id --repair").exits(0);
    assert_eq!(lake.rows("main.t", "id"), Value::from_iter((0..10).map(|id| json!([id]))));
}

#[test]
fn a_wider_type_keeps_every_value_and_rewrites_only_what_iceberg_cannot_promote() {
    let lake = Lake::embedded();
    let record = |id: u32, code: Value, count: i64| json!({"id": id, "code": code, "count": count});
    let files = || lake.eval("[task.file.file_path for task in t.scan('id == 1').plan_files()]");
    lake.sync([record(1, json!(7), 1)], "--key id --type count=integer");
    let first = files();
    lake.sync([record(2, json!(8), 1 << 40)], "--key id --deletes ignore --type count=bigint");
    assert_eq!(files(), first);
    lake.sync([record(3, json!("x"), 3)], "--key id --deletes ignore --type count=bigint");
    assert_eq!(lake.rows("main.t", "id code count"), json!([[1, "7", 1], [2, "8", 1_i64 << 40], [3, "x", 3]]));
    let earlier = "t.scan(snapshot_id=t.snapshots()[0].snapshot_id).to_arrow()['code'].to_pylist()";
    assert_eq!(lake.eval(earlier), json!([7]));
}

#[test]
fn partitions_are_those_that_pyiceberg_works_out() {
    let record = |id: i32, note: &str| {
        let at = (id != 3).then(|| format!("{}-12-31T2{}:30:00Z", 1967 + id % 5, id % 4));
        json!({"id": id - 5, "at": at, "näme": format!("é{}x", id % 2), "price": f64::from(id % 2) - 0.25, "day": "2024-02-29", "note": note})
    };
    let check = "all(pf.transform.transform(t.schema().find_type(pf.source_id))(value) == task.file.partition[at]
        for task in t.scan().plan_files() for at, pf in enumerate(t.spec().fields)
        for value in pq.read_table(task.file.file_path[7:])[t.schema().find_column_name(pf.source_id)]
            .cast({'at': pa.int64(), 'day': pa.int32()}.get(t.schema().find_column_name(pf.source_id))
                or pq.read_schema(task.file.file_path[7:]).field(t.schema().find_column_name(pf.source_id)).type).to_pylist())";
    for partitions in [
        "day(at),bucket(4,id),price",
        "month(at),truncate(2,näme),truncate(id,4),day",
        "hour(at),bucket(3,näme),year(day)",
    ] {
        let (lake, flags) = (
            Lake::embedded(),
            format!("--key id --naming preserve --type 'price=decimal(6,2)' --partition-by '{partitions}'"),
        );
        lake.sync((0..12).map(|id| record(id, "old")), &flags);
        lake.sync((0..12).map(|id| record(id, if id % 3 == 0 { "new" } else { "old" })), &flags);
        assert_eq!(lake.eval(&format!("[{check}, len(t.spec().fields) >= 3]")), json!([true, true]), "{partitions}");
        let found =
            "sorted(t.scan(\"at < '1969-01-01T00:00:00+00:00' and note == 'new'\").to_arrow()['id'].to_pylist())";
        assert_eq!(lake.eval(found), json!([-5, 1]), "{partitions}");
        lake.run("verify", &flags).exits(0);
    }
}

#[test]
fn a_partition_that_does_not_fit_stops_the_table() {
    let lake = Lake::embedded();
    lake.write([json!({"id": 1, "day": "2024-02-29"})]);
    lake.run("sync", "--partition-by 'day(id)'")
        .exits(2)
        .says("cannot be partitioned by day(id): the column is bigint");
    lake.run("sync", "--partition-by 'day(at)'").exits(2).says("there is no column at to partition by");
    lake.folder.run("sync t.jsonl w.duckdb --partition-by day").exits(2).says("takes no `partition_by`");
    lake.run("sync", "--key id --partition-by 'month(day)'").exits(0);
    lake.write([json!({"id": 1, "day": "2024-02-29"}), json!({"id": 2, "day": "soon"})]);
    lake.run("sync", "--key id --partition-by 'month(day)'").exits(1).says("column day cannot become text");
    assert_eq!(lake.rows("main.t", "id day"), json!([[1, "2024-02-29"]]));
}

#[test]
fn under_rewrite_a_table_has_no_delete_file() {
    let lake = Lake::embedded();
    lake.upsert((0..100).map(|id| flat(id, 1)));
    lake.upsert([flat(1, 2)]);
    assert_eq!(lake.file_counts(), json!([2, 1, 0]));
    let lake = lake.with("merge_files", "rewrite");
    lake.upsert([flat(1, 2)]);
    assert_eq!(lake.file_counts().as_array().unwrap()[1..], [0, 0]);
    for id in [1, 2] {
        lake.upsert([flat(id, 3)]);
        assert_eq!(lake.file_counts().as_array().unwrap()[1..], [0, 0]);
    }
    assert_eq!(
        lake.rows("main.t", "id edition"),
        Value::from_iter((0..100).map(|id| json!([id, if [1, 2].contains(&id) { 3 } else { 1 }])))
    );
}

#[test]
fn a_small_merge_opens_no_file_whose_keys_rule_it_out() {
    for mode in ["merge", "history"] {
        let (lake, flags) = (Lake::embedded(), format!("--key id --deletes ignore --mode {mode}"));
        lake.sync((100..200).map(|id| order(id, 1)), &flags);
        let first = lake.python("result = [task.file.file_path[7:] for name in ('main.t', 'main.t__items') for task in catalog.load_table(name).scan().plan_files()]");
        lake.sync((200..300).map(|id| order(id, 1)), &flags);
        let rename = |from: &str, to: &str| {
            first.as_array().unwrap().iter().for_each(|path| {
                std::fs::rename(format!("{}{from}", path.as_str().unwrap()), format!("{}{to}", path.as_str().unwrap()))
                    .unwrap()
            });
        };
        rename("", ".away");
        lake.folder
            .pipe(
                format!("{}\n{}\n", order(251, 2), order(252, 1)),
                &format!("sync - '{}' --table t {flags}", lake.url()),
            )
            .exits(0);
        rename(".away", "");
        assert_eq!(lake.eval("t.scan('edition == 2').to_arrow()['id'].to_pylist()"), json!([251]));
        assert_eq!(lake.eval("t.scan().to_arrow().num_rows"), 200 + i32::from(mode == "history"));
    }
}

#[test]
fn a_sweep_holds_no_long_values_but_those_of_its_own_rows() {
    let (lake, flags) = (Lake::embedded(), "--key id --memory 128MiB");
    let records = |count: u32| (0..count).map(|id| json!({"id": id, "body": "x".repeat(100_000)}));
    lake.sync(records(400), flags);
    let run = lake.sync(records(398), &format!("{flags} -v"));
    assert!(!run.stderr.contains("Out of Memory"), "{}", run.stderr);
    assert_eq!(lake.eval("t.scan('_sync_deleted == true', ('id',)).to_arrow()['id'].to_pylist()"), json!([398, 399]));
}

const EXPIRE: &str =
    "t.maintenance.expire_snapshots().older_than(__import__('datetime').datetime(2999, 1, 1)).commit()";

#[test]
fn a_compaction_whose_earlier_snapshots_have_expired_is_no_rollback() {
    let (lake, flags) = (Lake::embedded(), "--key id --cursor id");
    lake.sync([flat(1, 1)], flags);
    lake.eval("t.overwrite(t.scan().to_arrow())");
    lake.eval(EXPIRE);
    assert_eq!(lake.eval("len(t.snapshots())"), 1);
    lake.sync([flat(1, 1), flat(2, 1)], flags);
    assert_eq!(lake.rows("main.t", "id"), json!([[1], [2]]));
}

#[test]
fn a_rollback_stops_the_table_even_if_no_snapshot_and_no_load_time_shows_it() {
    for (options, flags) in [("deletes", "--system-columns none"), ("deletes", ""), ("rewrite", "")] {
        let (lake, flags) = (Lake::embedded().with("merge_files", options), format!("--key id --deletes hard {flags}"));
        lake.sync((0..10).map(|id| flat(id, 1)), &flags);
        lake.sync((1..10).map(|id| flat(id, 1)), &flags);
        lake.eval("t.manage_snapshots().rollback_to_snapshot(t.snapshots()[0].snapshot_id).commit()");
        lake.eval("t.overwrite(t.scan().to_arrow())");
        lake.eval(EXPIRE);
        lake.run("sync", &flags).exits(1).says("rolled main.t back");
        lake.run("sync", &format!("{flags} --full-refresh")).exits(0);
        assert_eq!(lake.rows("main.t", "id"), Value::from_iter((1..10).map(|id| json!([id]))));
    }
}

#[test]
fn a_table_whose_snapshots_alluvion_has_expired_goes_on() {
    let (lake, flags) =
        (Lake::embedded().with("keep_snapshots", "1ms"), "--key id --deletes hard --system-columns none");
    lake.sync((0..3).map(|id| flat(id, 1)), flags);
    // So many of its rows are deleted that a compaction follows the load.
    for _ in 0..3 {
        lake.sync((1..3).map(|id| flat(id, 1)), flags);
    }
    assert_eq!(lake.eval("[s.summary.operation.value for s in t.snapshots()]"), json!(["replace"]));
}

#[test]
fn a_table_that_has_been_rolled_back_stops_until_it_is_refreshed() {
    let (lake, flags) = (Lake::embedded(), "--key id --cursor id");
    lake.sync([flat(1, 1)], flags);
    lake.sync([flat(1, 1), flat(2, 1)], flags);
    lake.eval("t.manage_snapshots().rollback_to_snapshot(t.snapshots()[0].snapshot_id).commit()");
    lake.run("sync", flags).exits(1).says("rolled main.t back");
    lake.eval("t.overwrite(t.scan().to_arrow())");
    lake.run("sync", flags).exits(1).says("--full-refresh");
    lake.eval(EXPIRE);
    lake.run("sync", flags).exits(1).says("rolled main.t back");
    lake.run("sync", &format!("{flags} --full-refresh")).exits(0);
    lake.run("sync", flags).exits(0);
    assert_eq!(lake.rows("main.t", "id"), json!([[1], [2]]));
}

#[test]
fn the_key_is_the_identifier_in_a_wide_table_and_in_a_new_history() {
    let lake = Lake::embedded();
    let record = Value::from_iter((0..140).map(|at| (if at == 120 { "id".to_owned() } else { format!("c{at}") }, at)));
    lake.sync([record], "--key id");
    assert_eq!(lake.eval("list(t.schema().identifier_field_names())"), json!(["id"]));
    lake.run("sync", "--key id --mode history").exits(0);
    assert_eq!(lake.eval("sorted(t.schema().identifier_field_names())"), json!(["_sync_version", "id"]));
}

#[test]
fn a_copied_lake_does_not_write_into_the_original() {
    let lake = Lake::embedded();
    lake.upsert([flat(1, 1)]);
    assert!(lake.folder.command_of("cp", "-R lake copy").status().unwrap().success());
    lake.write([flat(1, 2)])
        .folder
        .run("sync t.jsonl iceberg://copy --key id")
        .exits(1)
        .says("cannot be moved or copied");
    assert_eq!(lake.rows("main.t", "id edition"), json!([[1, 1]]));
}

#[test]
fn a_config_that_cannot_work_is_refused() {
    let folder = Folder::new();
    folder.write("t.jsonl", "{\"id\": 1}").write("notes", "");
    for (destination, message) in [
        ("iceberg://", "either a `path` or a `catalog`"),
        ("iceberg://s3://bucket/lake", "needs a local folder"),
        ("iceberg://notes", "is a file"),
        ("iceberg://lake?sigv4=glue", "only for a REST catalog"),
        ("iceberg://?catalog=thrift://127.0.0.1:1", "neither a postgres:// nor an https:// URL"),
        ("iceberg://lake?engine=trino://me@127.0.0.1:1/lake", "Trino cannot use the embedded catalog"),
        ("iceberg://lake?engine=127.0.0.1:1", "trino://host:8080/CATALOG"),
        ("iceberg://la#ke", "has a # in it"),
        ("iceberg://lake?merge_file=rewrite", "merge_files"),
    ] {
        folder.run(&format!("sync t.jsonl '{destination}'")).exits(2).says(message);
    }
    folder.ok("sync t.jsonl iceberg://lake --dry-run");
    assert!(!folder.path("lake").exists());
    folder.run("sync t.jsonl iceberg://lake --schema alluvion_scratch").exits(2).says("is Alluvion's own");
}
