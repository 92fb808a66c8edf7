//! Append, replace and merge from files: what is deleted, and what must never be.

use std::io::Write;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::Folder;

const MERGE: &str = "sync t.jsonl warehouse.duckdb --key id";

fn numbered(ids: std::ops::Range<u32>) -> String {
    ids.map(|id| format!("{{\"id\": {id}, \"lines\": [{id}]}}\n")).collect()
}

fn live(folder: &Folder, table: &str) -> u64 {
    folder.rows(&format!("select count(*) from {table} where not _sync_deleted"))[0][0].as_u64().unwrap()
}

#[test]
fn a_file_is_known_by_its_content_and_not_by_its_time() {
    let (folder, sync) = (Folder::new(), "sync 'in/*.csv' warehouse.duckdb --table t --extract incremental");
    let stamp = |name: &str, time| std::fs::File::open(folder.path(name)).unwrap().set_modified(time).unwrap();
    let now = SystemTime::now();
    folder.write("in/m.csv", "n\n1\n");
    stamp("in/m.csv", now);
    folder.ok(sync);
    folder.write("in/a.csv", "n\n2\n").write("in/z.csv", "n\n3\n").write("in/m.csv", "n\n1\n4\n");
    stamp("in/a.csv", now);
    stamp("in/m.csv", now);
    stamp("in/z.csv", now - Duration::from_secs(86_400));
    folder.ok(sync);
    stamp("in/a.csv", now + Duration::from_secs(60));
    folder.ok(sync);
    folder.ok(sync);
    assert_eq!(folder.rows("select n from t order by n"), json!([[1], [2], [3], [4]]));
}

#[test]
fn a_cut_off_extract_changes_nothing() {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    packer.write_all(numbered(20..30).as_bytes()).unwrap();
    let packed = packer.finish().unwrap();
    let cut_array = br#"[{"id": 20, "lines": [1]}, {"id": 21, "lines": [1]},"#;
    for flags in
        ["--mode merge", "--mode replace", "--mode merge --on-error reject", "--mode replace --on-error reject"]
    {
        let (folder, sync) = (Folder::new(), format!("{MERGE} {flags} --allow-mass-delete"));
        folder.write("t.jsonl", numbered(0..10)).ok(&sync);
        for broken in [&packed[..packed.len() / 2], cut_array] {
            folder.write("t.jsonl", broken).run(&sync).exits(1).says("t.jsonl");
            let left = "select count(*), max(id), (select count(*) from t__lines) from t where not _sync_deleted";
            assert_eq!(folder.rows(left), json!([[10, 9, 10]]), "{flags}");
        }
    }
}

#[test]
fn an_empty_extract_deletes_only_when_it_is_full_and_allowed_to() {
    for mode in ["merge", "replace"] {
        let (folder, sync) = (Folder::new(), format!("{MERGE} --mode {mode}"));
        folder.write("t.jsonl", numbered(0..3)).ok(&sync);
        folder.write("t.jsonl", "").ok(&format!("{MERGE} --extract incremental"));
        folder.run(&sync).exits(1).says("--allow-mass-delete");
        let no_file = folder.run(&format!("sync 'x*.jsonl' warehouse.duckdb --table t --key id --mode {mode}"));
        assert_ne!(no_file.says("x*.jsonl").code, Some(0));
        assert_eq!((live(&folder, "t"), live(&folder, "t__lines")), (3, 3));
        folder.ok(&format!("{sync} --allow-mass-delete"));
        assert_eq!((live(&folder, "t"), live(&folder, "t__lines")), (0, 0));
    }
}

#[test]
fn the_guard_starts_at_over_half_of_a_thousand_rows() {
    for (before, after, code) in [(1000, 499, 1), (1000, 500, 0), (999, 1, 0)] {
        let folder = Folder::new();
        folder.write("t.jsonl", numbered(0..before)).ok(MERGE);
        folder.write("t.jsonl", numbered(0..after)).run(MERGE).exits(code);
        assert_eq!(live(&folder, "t__lines"), u64::from(if code == 0 { after } else { before }));
    }
}

#[test]
fn a_replace_whose_last_record_is_bad_leaves_the_old_rows() {
    let (folder, sync) = (Folder::new(), "sync t.jsonl warehouse.duckdb");
    folder.write("t.jsonl", numbered(0..3)).ok(sync);
    folder.write("t.jsonl", numbered(3..20_000) + "{\"id\": oops}\n").run(sync).exits(1).says("t.jsonl line 19998");
    assert_eq!((live(&folder, "t"), live(&folder, "t__lines")), (3, 3));
    folder.ok(&format!("{sync} --on-error reject")).says("rejected 1 of 19998");
    assert_eq!((live(&folder, "t"), live(&folder, "t__lines")), (19_997, 19_997));
    assert_eq!(folder.rows("select content from _alluvion.rejected"), json!([["{\"id\": oops}"]]));
}

#[test]
fn children_are_those_of_the_winning_version() {
    let (folder, sync) = (Folder::new(), format!("{MERGE} --extract incremental --deleted-field gone"));
    let three = r#"{"id": 1, "lines": [{"n": 1, "notes": ["a"]}, {"n": 2, "notes": ["b"]}, {"n": 3, "notes": ["c"]}]}"#;
    let one = r#"{"id": 1, "lines": [{"n": 4, "notes": ["d"]}]}"#;
    for (records, lines, notes) in [
        (three.to_owned(), json!([[1], [2], [3]]), json!([["a"], ["b"], ["c"]])),
        (format!("{one}\n{three}\n{one}"), json!([[4]]), json!([["d"]])),
        (r#"{"id": 1, "lines": []}"#.to_owned(), json!([]), json!([])),
        (one.to_owned(), json!([[4]]), json!([["d"]])),
        (r#"{"id": 1, "gone": true}"#.to_owned(), json!([]), json!([])),
    ] {
        folder.pipe(&records, &sync.replace("t.jsonl", "- --table t")).exits(0);
        assert_eq!(folder.rows("select n from t__lines where not _sync_deleted order by n"), lines, "{records}");
        assert_eq!(folder.rows("select value from t__lines__notes where not _sync_deleted order by 1"), notes);
    }
}

#[test]
fn keys_are_compared_part_by_part_and_a_null_one_is_bad() {
    let (folder, sync) = (Folder::new(), "sync t.csv warehouse.duckdb --key a,b --extract incremental");
    folder.write("t.csv", "a,b\n1,23\n12,3\n0,0\n5,\n").run(sync).exits(1).says("t.csv line 5").says("`b` is null");
    for _ in 0..2 {
        folder.ok(&format!("{sync} --on-error reject --full-refresh"));
        assert_eq!(folder.rows("select a, b from t order by a"), json!([[0, 0], [1, 23], [12, 3]]));
    }
}

#[test]
fn row_ids_are_a_frozen_format() {
    let folder = Folder::new();
    let record = r#"{"a": 1.0, "b": "é", "plain": [7, 8], "keyed": [{"sku": "x"}]}"#;
    folder.write("t.jsonl", record).ok("sync t.jsonl warehouse.duckdb --key a,b --column-key keyed=sku");
    let root = folder.rows("select sha256('1:12:é')[:32]")[0][0].as_str().unwrap().to_owned();
    assert_eq!(folder.rows("select _sync_id from t"), json!([[root]]));
    assert_eq!(folder.rows("select _sync_id from t__plain where value = 8"), json!([[format!("{root}#1")]]));
    assert_eq!(
        folder.rows("select _sync_id from t__keyed"),
        folder.rows(&format!("select sha256('32:{root}1:x')[:32]"))
    );
    folder.write("u.jsonl", r#"{"id": 120, "rows": [[7, 8]]}"#).ok("sync u.jsonl warehouse.duckdb --key id");
    assert_eq!(
        folder.rows("select u__sync_id, _sync_id from u__rows__value where value = 8"),
        json!([["120", "120#0#1"]])
    );
}

#[test]
fn a_flat_table_that_gains_an_array_gets_the_ids_that_it_would_have_had() {
    let (flat, nested) = (Folder::new(), Folder::new());
    let keys = ["1", "0", "2.5", "-3", "\"007\"", "\"+8\"", "\"\"", "9999999999999999999", "10000000000000000000"];
    let old = keys.map(|key| format!("{{\"id\": {key}}}\n")).concat();
    let (old, new) = (old.as_str(), "{\"id\": \"x\", \"tags\": [1]}\n");
    flat.write("t.jsonl", old).ok(MERGE);
    flat.write("t.jsonl", [old, new].concat()).ok(&format!("{MERGE} --extract incremental"));
    nested.write("t.jsonl", [old, new].concat()).ok(MERGE);
    let ids = "select id, _sync_id from t order by id";
    assert_eq!(flat.rows(ids), nested.rows(ids));
}

#[test]
fn a_load_from_another_file_that_deletes_rows_says_so() {
    let folder = Folder::new();
    folder.write("t.jsonl", numbered(0..3)).ok(MERGE);
    let sync = "sync u.jsonl warehouse.duckdb --table t --key id";
    folder.write("u.jsonl", numbered(2..4)).ok(sync).says("deleted 2 of its rows").says("--extract incremental");
}

#[test]
fn a_new_key_or_exclusion_needs_a_full_refresh_which_clears_flagged_rows_too() {
    let folder = Folder::new();
    folder.write("t.jsonl", "{\"id\": 1, \"pin\": 11}\n{\"id\": 2, \"pin\": 22}").ok(MERGE);
    folder.write("t.jsonl", "{\"id\": 1, \"pin\": 11}").ok(MERGE);
    folder.run("sync t.jsonl warehouse.duckdb --key pin").exits(2).says("--full-refresh");
    folder.run(&format!("{MERGE} --exclude pin")).exits(2).says("--full-refresh");
    folder.ok(&format!("{MERGE} --exclude pin --full-refresh"));
    let rows = folder.rows("select id, pin, _sync_deleted from t order by id");
    assert_eq!(rows, json!([[1, null, false], [2, null, true]]));
}

#[test]
fn a_table_made_by_others_is_refused_until_it_is_adopted() {
    let folder = Folder::new();
    let theirs = "create table t (id bigint, note varchar); insert into t values (1, 'kept'), (2, 'theirs')";
    folder.execute(theirs);
    folder.write("t.jsonl", "{\"id\": 2, \"note\": \"ours\"}").run(MERGE).exits(1).says("--adopt");
    folder.ok(&format!("{MERGE} --adopt"));
    let rows = folder.rows("select id, note, _sync_deleted from t order by id");
    assert_eq!(rows, json!([[1, "kept", true], [2, "ours", false]]));
}

#[test]
fn a_merge_keeps_the_values_of_a_column_that_others_have_added() {
    let folder = Folder::new();
    folder.write("t.jsonl", numbered(0..3)).ok(MERGE);
    for table in ["t", "t__lines"] {
        folder.execute(&format!("alter table {table} add column note text; update {table} set note = 'kept'"));
    }
    let records = "{\"id\": 1, \"lines\": [7]}\n{\"id\": 2, \"gone\": true}\n{\"id\": 3, \"lines\": [3]}";
    folder.write("t.jsonl", records).ok(&format!("{MERGE} --deleted-field gone"));
    let expected = |second| json!([[0, "kept", true], [second, "kept", false], [2, "kept", true], [3, null, false]]);
    assert_eq!(folder.rows("select id, note, _sync_deleted from t order by id"), expected(1));
    let lines = "select value, l.note, l._sync_deleted from t__lines l join t on t__sync_id = t._sync_id order by id";
    assert_eq!(folder.rows(lines), expected(7));
}

#[test]
fn a_table_that_others_have_made_in_place_of_ours_is_refused() {
    let folder = Folder::new();
    folder.write("t.csv", "id\n1\n").ok("sync t.csv warehouse.duckdb --key id");
    folder.execute("drop table t; create table t as select 1::bigint id, 'mine' note");
    folder.run("sync t.csv warehouse.duckdb --key id").exits(1).says("--adopt");
    folder.ok("sync t.csv warehouse.duckdb --key id --adopt");
    assert_eq!(folder.rows("select id, note from t"), json!([[1, "mine"]]));
}

#[test]
fn a_replace_of_appended_rows_says_so() {
    let folder = Folder::new();
    folder.write("t.csv", "id\n1\n").ok("sync t.csv warehouse.duckdb --mode append");
    folder.ok("sync t.csv warehouse.duckdb").says("`mode` is now replace");
}

#[test]
fn a_near_miss_in_a_condition_or_an_exclusion_loads_and_deletes_nothing() {
    let folder = Folder::new();
    folder.write("t.jsonl", r#"{"id": 1, "state": "a", "user": {"Pin": 1}}"#);
    folder.run(&format!("{MERGE} --exclude user__pin")).exits(2).says("write `user.Pin`");
    folder.ok(MERGE);
    folder.write("t.jsonl", "{\"id\": 1, \"state\": \"a\"}\n{\"id\": 2, \"state\": \"b\"}");
    folder.run(&format!("{MERGE} --where \"STATE = 'a' or id = 2\"")).exits(2).says("write `state`");
    folder.run(&format!("{MERGE} --where '{}id = 1'", "id = 1 or ".repeat(9000))).exits(2).says("use `in (...)`");
    assert_eq!(live(&folder, "t"), 1);
}

#[test]
fn a_time_that_stands_for_never_deletes_no_row() {
    let folder = Folder::new();
    let times = ["0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "2026-01-01T00:00:00Z"];
    folder.write("t.jsonl", times.map(|time| format!("{}\n", json!({"id": &time[..4], "gone": time}))).concat());
    folder.ok("sync t.jsonl warehouse.duckdb --key id --deleted-field gone");
    assert_eq!(folder.rows("select id from t where _sync_deleted"), json!([["2026"]]));
}
