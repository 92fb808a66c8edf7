//! Files as a destination, in a local folder.

use alluvion_testing::postgres::Server as Postgres;
use serde_json::{Value, json};

use crate::support::Folder;

fn files(folder: &Folder, pattern: &str) -> Vec<String> {
    let found =
        glob::glob(&folder.path(pattern).display().to_string()).unwrap().flatten().filter(|path| path.is_file());
    found.map(|path| path.strip_prefix(folder.path("")).unwrap().display().to_string()).collect()
}

/// As DuckDB itself reads them.
fn read(folder: &Folder, columns: &str, table: &str) -> Value {
    let files = folder.path(&format!("out/{table}/*.parquet"));
    folder.execute("select 1");
    folder
        .rows(&format!("select {columns} from read_parquet('{}', union_by_name = true) order by all", files.display()))
}

#[test]
fn a_row_that_its_own_extract_deletes_is_not_written_live() {
    for (deletes, rows) in [("soft", json!([[1, true], [2, false]])), ("hard", json!([[2, false]]))] {
        let folder = Folder::new();
        folder.write("t.jsonl", "{\"id\": 1, \"items\": [5]}\n{\"id\": 2}\n{\"id\": 1, \"gone\": true}\n");
        let arguments = format!("t.jsonl out/ --key id --deleted-field gone --deletes {deletes}");
        folder.ok(&format!("sync {arguments}"));
        assert_eq!(read(&folder, "id, _sync_deleted", "t"), rows);
        assert_eq!(read(&folder, "value", "t__items"), json!([]));
        folder.ok(&format!("verify {arguments}"));
    }
}

#[test]
fn a_full_extract_replaces_and_any_other_appends() {
    let folder = Folder::new();
    folder
        .write("orders.jsonl", r#"{"id": 1, "items": [{"sku": "a"}]}"#)
        .ok("sync orders.jsonl out/ --key id --dry-run");
    assert!(!folder.path("out").exists());
    folder.ok("sync orders.jsonl out/ --key id");
    folder.write("orders.jsonl", "{\"id\": 2, \"items\": []}\n").ok("sync orders.jsonl out/ --key id");
    assert_eq!(
        files(&folder, "out/o*/*"),
        ["out/orders/orders.v0000000002-00001.parquet", "out/orders__items/orders__items.v0000000002-00001.parquet"]
    );
    assert_eq!(read(&folder, "id, _sync_id, _sync_deleted", "orders"), json!([[2, "2", false]]));
    assert_eq!(read(&folder, "sku, orders__sync_id", "orders__items"), json!([]));
    folder.ok("verify orders.jsonl out/");
    folder.write("orders.jsonl", "{\"id\": 3}\n").run("verify orders.jsonl out/").exits(3);
    folder.write("orders.jsonl", "").run("sync orders.jsonl out/ --key id").exits(1).says("--allow-mass-delete");
    folder.run("sync orders.jsonl out/ --key id --mode merge").exits(2).says("files are written once");

    let append = "sync events.jsonl out/ --extract incremental --schema ../up --on-error reject";
    folder.write("events.jsonl", "{\"n\": 1}\n").ok(append);
    let job = folder.write("events.jsonl", "{\"n\": 1}\n{\"n\": \"x\"}\nbad\n").ok(&format!("{append} --json")).json()
        ["jobs"][0]["job_id"]
        .clone();
    folder.ok(append);
    assert_eq!(read(&folder, "n", "%2E%2E%2Fup/events"), json!([["1"], ["x"]]));
    folder.ok(&format!("jobs out/ {}", job.as_str().unwrap())).says("events.jsonl line 3").says("from bigint to text");
    folder.ok("reset out/ --table orders --drop");
    assert_eq!(files(&folder, "out/o*/*"), [""; 0]);
}

#[test]
fn text_files_keep_null_and_empty_text_apart() {
    let folder = Folder::new();
    folder.write(
        "t.jsonl",
        r#"{"a": "", "b": null, "c": "x;\"y\"\n", "d": 1.5, "e": {"k": [1]}, "f": "2024-01-02T03:04:05+01:00"}"#,
    );
    let flags = "--system-columns none --nested json --type b=text";
    folder.ok(&format!("sync t.jsonl 'csv/?format=csv&delimiter=;' {flags}"));
    assert_eq!(
        folder.read("csv/t/t.v0000000001-00001.csv"),
        "a;b;c;d;e;f\n\"\";;\"x;\"\"y\"\"\n\";1.5;\"{\"\"k\"\":[1]}\";2024-01-02T02:04:05Z\n"
    );
    folder.ok(&format!("sync t.jsonl 'lines/?format=jsonl&compression=gzip' {flags}"));
    folder.ok("sync lines warehouse.duckdb --nested json");
    folder.ok("verify t.jsonl warehouse.duckdb --nested json");
    folder.run(&format!("sync t.jsonl csv/ {flags} --mode append")).exits(2).says("another `format`");
    folder.run("sync t.jsonl 'csv/?formt=csv'").exits(2).says("did you mean `format`?");
    folder.run("sync . csv/").exits(2).says("both the source and the destination");
}

#[test]
fn the_next_run_finishes_a_commit_and_removes_what_never_committed() {
    let folder = Folder::new();
    let append = "sync t.jsonl out/ --extract incremental";
    folder.write("t.jsonl", "{\"n\": 1}\n").ok(append);
    let manifest: Value = serde_json::from_str(&folder.read("out/_alluvion/manifests/000000000001.manifest")).unwrap();
    let [staged, path] = ["staged", "path"].map(|key| format!("out/{}", manifest["added"][0][key].as_str().unwrap()));
    // As after a crash just past the commit, and another before the next one.
    std::fs::rename(folder.path(&path), folder.path(&staged)).unwrap();
    folder.write(&staged.replace(".0000000001.", ".0000000002."), "half a file");

    folder.write("t.jsonl", "{\"n\": 1}\n{\"n\": 2}\n").ok(append);
    assert_eq!(read(&folder, "n", "t"), json!([[1], [2]]));
    assert_eq!(files(&folder, "out/_alluvion/staging/*"), [""; 0]);
    std::fs::remove_dir_all(folder.path("out/_alluvion")).unwrap();
    folder.run(append).exits(1).says("no manifest knows");
}

#[test]
fn arrays_are_json_in_text_files() {
    let (folder, source) = (Folder::new(), Postgres::shared().database());
    source.sql(r#"create table t (id int primary key, a int[], b text[]); insert into t values (1, '{1,NULL}', '{"x\"y"}'), (2, NULL, '{}')"#);
    folder.ok(&format!("sync '{}' 'out/?format=jsonl' --system-columns none", source.url()));
    assert_eq!(
        folder.read("out/t/t.v0000000001-00001.jsonl"),
        "{\"id\":1,\"a\":[1,null],\"b\":[\"x\\\"y\"]}\n{\"id\":2,\"a\":null,\"b\":[]}\n"
    );
}

#[test]
fn what_would_mix_tables_or_files_is_refused() {
    let folder = Folder::new();
    folder.write("t.jsonl", "{\"id\": 1}\n").ok("sync t.jsonl two/ --schema eu");
    folder.ok("sync t.jsonl two/ --schema us");
    folder.run("sync two warehouse.duckdb").exits(2).says("two tables of one name");
    folder.ok("reset two/ --table us.t --drop");
    folder.ok("sync t.jsonl two/ --schema us");
    assert_eq!(files(&folder, "two/us/t/*"), ["two/us/t/t.v0000000004-00001.parquet"]);

    folder.ok("sync t.jsonl 'csv/?format=csv'");
    folder.run("sync t.jsonl 'csv/?format=csv&delimiter=;' --mode append").exits(2).says("`delimiter`");
    folder.run("sync s3://b/in s3://b/in/out").exits(2).says("both the source and the destination");
    folder.run("sync t.jsonl s3://b/out.csv").exits(2).says("named like a file");
}

#[test]
fn the_newest_file_wins_if_the_oldest_is_read_first() {
    let folder = Folder::new();
    folder.write("in/a.csv", "id,v\n1,new\n").write("in/z.csv", "id,v\n1,old\n");
    std::fs::File::open(folder.path("in/z.csv")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    folder.ok("sync 'in/*.csv' warehouse.duckdb --table t --key id --oldest-first");
    assert_eq!(folder.rows("select v from t"), json!([["new"]]));
}

#[test]
fn a_truncate_in_a_log_flags_every_key_that_it_took() {
    for format in ["parquet", "csv", "jsonl"] {
        let (folder, source) = (Folder::new(), Postgres::shared().database());
        source.sql("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, 'c')");
        let sync = format!("sync '{}' 'out/?format={format}' --extract log", source.url());
        for changes in ["select", "delete from t where id = 3", "truncate t; insert into t values (2, 'new')"] {
            source.sql(changes);
            folder.ok(&sync);
        }
        folder.ok("sync out/t warehouse.duckdb --table t --system-columns none --key id --cursor _sync_loaded_at");
        let rows = folder.rows("select id, _sync_deleted, case when id = 2 then v end from t order by id");
        assert_eq!(rows, json!([[1, true, null], [2, false, "new"], [3, true, null]]), "{format}");
    }
}
