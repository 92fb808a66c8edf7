//! A tap as a source.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::{Value, json};

use super::{record, run_tap, schema, state, tap_project, text};
use crate::pair::wait_until;
use crate::support::{Folder, Run, WAREHOUSE};

fn given(folder: &Folder, file: &str) -> Value {
    serde_json::from_str(&folder.read(&format!("given-{file}"))).unwrap()
}

fn two_streams() -> [Value; 2] {
    [schema("a", json!({})), schema("b", json!({}))]
}

#[test]
fn a_tap_gets_its_selection_its_state_and_its_secrets_in_private() {
    let [a, b] = [schema("a", json!({"left_out": {"type": "string"}})), schema("b", json!({}))];
    let folder = tap_project(&[a.clone(), b.clone()], "tables: {a: {cursor: id, exclude: left_out}}");
    let messages = [
        a.clone(),
        b,
        record("a", json!({"id": 1})),
        record("b", json!({"id": 1})),
        state(json!({"bookmarks": {"a": 1}})),
    ];
    let run = run_tap(&folder, &messages, 0).exits(0).says("INFO starting with");
    assert!(!run.stderr.contains("hunter22"), "{run:?}");
    assert_eq!(given(&folder, "config"), json!({"api_token": "hunter22", "page": 5, "zip": "007"}));
    let config_folder = folder.read("folder-of-config");
    assert!(
        config_folder.starts_with("drwx------")
            && !std::path::Path::new(config_folder.split_whitespace().last().unwrap()).exists()
    );
    let catalog = given(&folder, "catalog");
    assert_eq!(
        catalog["streams"][0]["metadata"][0]["metadata"],
        json!({"selected": true, "replication-key": "id", "replication-method": "INCREMENTAL"})
    );
    assert_eq!(catalog["streams"][0]["metadata"][2]["metadata"]["selected"], false);
    assert_eq!(catalog["streams"][1]["metadata"][0]["metadata"]["selected"], false);
    assert!(!folder.path("given-state").exists());

    // A run without a state keeps the earlier one, and an incremental stream deletes nothing.
    for _ in 0..2 {
        run_tap(&folder, &[a.clone(), record("a", json!({"id": 2}))], 0).exits(0);
        assert_eq!(given(&folder, "state"), json!({"bookmarks": {"a": 1}}));
    }
    assert_eq!(folder.rows("select id from a where not _sync_deleted order by id"), json!([[1], [2]]));
    assert_eq!(
        folder.rows("select table_name from information_schema.tables where table_schema = 'main'"),
        json!([["a"]])
    );
    folder.ok("status").says("main.a");
}

#[test]
fn a_schema_gives_types_and_child_tables_and_the_values_widen_them() {
    let properties = json!({
        "at": {"anyOf": [{"type": "string", "format": "date-time"}, {"type": "null"}]}, "code": {"type": "string"},
        "price": {"type": "number"}, "small": {"type": "integer", "maximum": 100}, "never": {"type": ["null", "boolean"]}, "any": {},
        "lines": {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "string", "format": "singer.decimal"}}}},
    });
    let orders = schema("o", properties);
    let folder = tap_project(std::slice::from_ref(&orders), "");
    let line = r#"{"record":{"id":1,"at":"2020-01-01T10:00:00+05:00","code":"2020-01-01","price":12345678901234567.891,"small":70000,"any":7,"new":true,"lines":[{"n":"1.25"}]},"stream":"o","type":"record"}"#;
    folder
        .write("messages", format!("{orders}\n\n{line}\r\n{}", json!({"type": "METRIC"})))
        .ok("run")
        .says("unknown type: METRIC");
    let query = "select cast(timezone('UTC', \"at\") as text), typeof(code), cast(price as text), small, typeof(never), \"any\", new from o";
    assert_eq!(
        folder.rows(query),
        json!([["2020-01-01 05:00:00", "VARCHAR", "12345678901234567.891", 70000, "BOOLEAN", 7, true]])
    );
    assert_eq!(folder.rows("select typeof(n), n from o__lines"), json!([["DECIMAL(38,2)", 1.25]]));
    folder.ok("verify");
    folder.ok("check");
    run_tap(&folder, &[orders.clone(), record("o", json!({"id": 2, "at": ""}))], 0).exits(0).says("were empty text");
    run_tap(&folder, &[orders, record("o", json!({"id": 3, "price": "n/a"}))], 0)
        .exits(1)
        .says("tap line 2: the source declares `price` as number");
}

#[test]
fn a_tap_that_fails_keeps_what_its_last_state_covers_and_nothing_twice() {
    let mut events = schema("e", json!({}));
    events["key_properties"] = json!([]);
    let folder = tap_project(std::slice::from_ref(&events), "");
    let event = |id: i32| record("e", json!({"id": id}));
    run_tap(&folder, &[events.clone(), event(1), state(json!({"at": 1})), event(2)], 3)
        .exits(1)
        .says("tap failed (exit status: 3)");
    assert_eq!(folder.rows("select id from e"), json!([[1]]));
    run_tap(&folder, &[events, event(2), state(json!({"at": 2}))], 0).exits(0);
    assert_eq!(given(&folder, "state"), json!({"at": 1}));
    assert_eq!(folder.rows("select id from e order by id"), json!([[1], [2]]));
}

#[test]
fn a_full_stream_loses_its_bookmark_and_sweeps_only_if_the_tap_ends_well() {
    let [a, b] = two_streams();
    let folder = tap_project(&two_streams(), "tables: {a: {extract: full}, b: {}}");
    let (row, bookmarks) =
        (|stream, id: i32| record(stream, json!({"id": id})), state(json!({"bookmarks": {"a": 1, "b": 2}})));
    run_tap(&folder, &[a.clone(), b.clone(), row("a", 1), row("a", 2), row("b", 1), bookmarks.clone()], 0).exits(0);
    let shorter = [a, b, row("a", 1), bookmarks];
    run_tap(&folder, &shorter, 1).exits(1);
    assert_eq!(given(&folder, "state"), json!({"bookmarks": {"b": 2}}));
    assert_eq!(folder.rows("select count(*) from a where not _sync_deleted"), json!([[2]]));
    run_tap(&folder, &shorter[1..2], 0).exits(0).says("sent nothing for `a`");
    run_tap(&folder, &shorter, 0).exits(0);
    assert_eq!(
        folder.rows("select id, _sync_deleted from a union all select id, _sync_deleted from b order by 2"),
        json!([[1, false], [1, false], [2, true]])
    );
}

#[test]
fn reset_takes_one_bookmark_and_a_dry_run_stores_none() {
    let [a, b] = two_streams();
    let folder = tap_project(&two_streams(), "");
    let messages = |at: i32| {
        [a.clone(), b.clone(), record("a", json!({"id": at})), state(json!({"bookmarks": {"a": at, "b": at}}))]
    };
    run_tap(&folder, &messages(1), 0).exits(0);
    folder.write("messages", text(&messages(2))).ok("run --dry-run");
    folder.ok("reset --table a");
    folder.ok("run");
    assert_eq!(given(&folder, "state"), json!({"bookmarks": {"b": 1}}));
    folder.ok("run --full-refresh");
    assert!(!folder.path("given-state").exists());
    assert_eq!(folder.rows("select id, _sync_deleted from a order by id"), json!([[1, true], [2, false]]));
}

#[test]
fn a_tap_without_discovery_names_its_streams_as_it_goes() {
    let folder = Folder::new();
    folder.write(
        "alluvion.yml",
        format!(
            "syncs: {{s: {{source: {{type: singer, command: [sh, -c, 'cat messages']}}, destination: {WAREHOUSE}}}}}"
        ),
    );
    let delete = record("a", json!({"id": 1, "_sdc_deleted_at": "2020-01-01T00:00:00Z"}));
    run_tap(
        &folder,
        &[schema("a", json!({})), record("a", json!({"id": 1, "v": 5})), delete, record("no_schema", json!({"n": 1}))],
        0,
    )
    .exits(0);
    assert_eq!(folder.rows("select v, a._sync_deleted, n from a, no_schema"), json!([[5, true, 1]]));
    folder.ok("verify").says("main.a");
}

#[test]
fn times_load_as_taps_spell_them_and_text_where_the_schema_allows_it() {
    let of = |format: &str| json!({"type": ["null", "string"], "format": format});
    let either = json!({"anyOf": [{"type": "string", "format": "date-time"}, {"type": ["null", "string"]}]});
    let t = schema("t", json!({"opens": of("time"), "paid": of("date-time"), "due": either, "sent": either}));
    let folder = tap_project(std::slice::from_ref(&t), "");
    let first = json!({"id": 1, "opens": "7:30:00", "paid": "2024-03-01 9:00:00 -0800", "due": "2024-03-02T00:00:00Z", "sent": "2024-03-03 01:00:00 +01:00"});
    run_tap(&folder, &[t.clone(), record("t", first)], 0).exits(0);
    run_tap(&folder, &[t, record("t", json!({"id": 2, "due": "on receipt", "opens": "1 day, 2:00:00"}))], 0).exits(0);
    assert_eq!(
        folder.rows(
            "select opens::text, timezone('UTC', paid)::text, due, timezone('UTC', sent)::text from t order by id"
        ),
        json!([
            ["07:30:00", "2024-03-01 17:00:00", "2024-03-02T00:00:00Z", "2024-03-03 00:00:00"],
            ["1 day, 2:00:00", null, "on receipt", null]
        ])
    );
}

#[test]
fn batches_are_read_in_both_forms() {
    let a = schema("a", json!({"at": {"type": "string", "format": "date-time"}}));
    let folder = tap_project(std::slice::from_ref(&a), "system_columns: sdc");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"{\"id\":1}\n{\"id\":2}\n").unwrap();
    folder.write("one two.gz", gzip.finish().unwrap()).write("plain.jsonl", r#"{"id":3,"at":"2020-01-01T00:00:00Z"}"#);
    let texts = |values: [Option<&str>; 2]| Arc::new(StringArray::from(values.to_vec())) as ArrayRef;
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![4, 2]));
    let rows = RecordBatch::try_from_iter([
        ("id", ids),
        ("at", texts([Some("2021-01-01T00:00:00Z"), None])),
        ("_sdc_deleted_at", texts([None, Some("yes")])),
    ])
    .unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(
        std::fs::File::create(folder.path("rows.parquet")).unwrap(),
        rows.schema(),
        None,
    )
    .unwrap();
    writer.write(&rows).and_then(|()| writer.close()).unwrap();
    let url = |name: &str| format!("file://{}{name}", folder.path("").display());
    let meltano = |format: &str, name: &str| json!({"type": "BATCH", "stream": "a", "encoding": {"format": format}, "manifest": [url(name)]});
    let pipelinewise = json!({"type": "BATCH", "stream": "a", "filepath": "plain.jsonl", "format": "jsonl"});
    run_tap(
        &folder,
        &[a.clone(), meltano("jsonl", "one%20two.gz"), pipelinewise, meltano("parquet", "rows.parquet")],
        0,
    )
    .exits(0);
    assert_eq!(
        folder.rows("select id, year(timezone('UTC', \"at\")) from a order by id"),
        json!([[1, null], [3, 2020], [4, 2021]])
    );
    run_tap(&folder, &[a, meltano("jsonl", "absent")], 0).exits(1).says("tap line 2: cannot open the batch file");
}

#[test]
fn a_quiet_tap_gets_its_state_committed_and_a_signal_ends_it() {
    let folder = Folder::new();
    let source = "{type: singer, command: [./tap], discover: false}";
    folder.write("alluvion.yml", format!("syncs: {{s: {{source: {source}, destination: {WAREHOUSE}}}}}"));
    folder.write("messages", text(&[schema("a", json!({})), record("a", json!({"id": 1})), state(json!({"at": 1}))]));
    let wait = r#"trap 'touch ended; exit 1' TERM; cat messages; while sleep 0.1; do cp "$(dirname "$2")/state.json" seen 2>/dev/null; done"#;
    let child = folder.script("tap", wait).command("run").spawn().unwrap();
    wait_until("the tap is shown its state", || folder.path("seen").exists());
    assert!(std::process::Command::new("kill").arg(child.id().to_string()).status().unwrap().success());
    Run::from(child.wait_with_output().unwrap()).exits(1).says("stopped by a signal");
    assert!(folder.path("ended").exists());
    assert_eq!(folder.rows("select id from a"), json!([[1]]));
}

#[test]
fn a_tap_that_cannot_run_or_discover_is_named() {
    let folder = Folder::new();
    let project = |command: &str| {
        folder.write(
            "alluvion.yml",
            format!("syncs: {{s: {{source: {{type: singer, command: {command}}}, destination: {WAREHOUSE}}}}}"),
        )
    };
    project("[./absent]").run("run").exits(2).says("cannot run ./absent");
    project("[sh, -c, 'echo no such host >&2; exit 4']").run("run").exits(1).says("no such host");
    assert!(!folder.path(WAREHOUSE).exists());
}

#[test]
fn a_bookmark_on_a_masked_field_is_not_stored() {
    let a = schema("a", json!({"v": {"type": "string"}}));
    let folder = tap_project(std::slice::from_ref(&a), "columns: {v: {mask: hash}}");
    let bookmark = state(json!({"bookmarks": {"a": {"replication_key": "v", "replication_key_value": "secret"}}}));
    run_tap(&folder, &[a, bookmark], 0).exits(2).says("the masked field `v`");
    assert_eq!(folder.rows("select count(*) from _alluvion.logs"), json!([[0]]));
}

#[test]
fn the_private_folder_of_a_killed_run_goes_with_the_next() {
    let folder = tap_project(&two_streams(), "");
    folder.write("tmp/alluvion-singer-left/config.json", "secret").write("messages", "");
    Run::from(folder.command("run").env("TMPDIR", folder.path("tmp")).output().unwrap()).exits(0);
    assert_eq!(std::fs::read_dir(folder.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_full_stream_whose_own_key_repeats_stops() {
    let lines = schema("lines", json!({"item": {"type": "string"}}));
    let folder = tap_project(std::slice::from_ref(&lines), "extract: full");
    let line = |item: &str| record("lines", json!({"id": 7, "item": item}));
    run_tap(&folder, &[lines.clone(), line("tea"), line("tea")], 0).exits(0);
    run_tap(&folder, &[lines, line("cup"), line("pot")], 0).exits(1).says("the source's key is not unique");
    assert_eq!(folder.rows("select item from lines"), json!([["tea"]]));
}

#[test]
fn a_run_of_one_table_loses_nothing_that_the_tap_sends_unasked() {
    let schemas = [schema("a", json!({})), schema("b", json!({}))];
    for discovers in [true, false] {
        let folder = tap_project(&schemas, "");
        let project =
            folder.read("alluvion.yml").replace("type: singer", &format!("type: singer, discover: {discovers}"));
        let records = [
            record("a", json!({"id": 1})),
            record("b", json!({"id": 1})),
            state(json!({"bookmarks": {"b": {"id": 1}}})),
        ];
        folder
            .write("alluvion.yml", project)
            .write("messages", text(&[&schemas[..], &records].concat()))
            .ok("run --table a");
        assert_eq!(folder.rows("select count(*) from b"), json!([[1]]));
        folder.run("run --table a --from 1").exits(2).says("a tap cannot be asked for a range");
    }
}

fn keyless(stream: &str) -> Value {
    super::merged(schema(stream, json!({})), json!({"key_properties": []}))
}

fn with_ids(schema: &Value, ids: &[i32], last: &[Value]) -> Vec<Value> {
    let records = ids.iter().map(|id| record(schema["stream"].as_str().unwrap(), json!({"id": id})));
    [schema.clone()].into_iter().chain(records).chain(last.iter().cloned()).collect()
}

fn live_ids(folder: &Folder, table: &str) -> Value {
    folder.rows(&format!("select list(id order by id) from {table} where not _sync_deleted"))[0][0].clone()
}

#[test]
fn a_stream_without_key_or_bookmark_is_appended_again_only_if_that_is_asked_for() {
    let e = keyless("e");
    for (last, setting, expected) in [
        (vec![], "mode: append", json!([1, 1, 2, 2, 3])),
        (vec![state(json!({"bookmarks": {"e": {}}}))], "extract: full", json!([1, 2])),
    ] {
        let folder = tap_project(std::slice::from_ref(&e), "adopt: false");
        for ids in [&[][..], &[1, 2, 3], &[]] {
            run_tap(&folder, &with_ids(&e, ids, &last), 0).exits(0);
        }
        run_tap(&folder, &with_ids(&e, &[1, 2], &last), 0).exits(2).says("`extract: full`").says("`mode: append`");
        assert_eq!(live_ids(&folder, "e"), json!([1, 2, 3]));
        folder.write("alluvion.yml", folder.read("alluvion.yml").replace("adopt: false", setting)).ok("run");
        assert_eq!(live_ids(&folder, "e"), expected);
    }
}

#[test]
fn a_stream_without_a_key_goes_on_by_a_bookmark_or_a_new_version() {
    let e = keyless("e");
    let bookmark = |bookmarks: Value| [1, 2].map(|_| state(json!({"bookmarks": bookmarks})));
    let versions = [1, 2].map(|version| json!({"type": "ACTIVATE_VERSION", "stream": "e", "version": version}));
    for (lasts, expected) in [
        (bookmark(json!({"e": {"id": 1}})), json!([1, 2])),
        (bookmark(json!({"org/repo": {"e": {"id": 1}}})), json!([1, 2])),
        (versions, json!([2])),
    ] {
        let folder = tap_project(std::slice::from_ref(&e), "");
        for (id, last) in (1..).zip(lasts) {
            let mut messages = with_ids(&e, &[id], &[last]);
            messages[1]["version"] = messages[2]["version"].clone();
            run_tap(&folder, &messages, 0).exits(0);
        }
        assert_eq!(live_ids(&folder, "e"), expected);
    }
}

#[test]
fn a_full_refresh_sweeps_a_stream_that_the_tap_has_sent_from_its_start() {
    let [a, b] = two_streams();
    for (value, after_one_table) in [
        (json!({"bookmarks": {"a": 3, "b": 1}}), json!([1, 2])),
        (json!({"bookmarks": {"b": 1}}), json!([1, 2, 3])),
        (json!({"since": 3}), json!([1, 2, 3])),
    ] {
        let (folder, last) = (tap_project(&two_streams(), ""), [state(value)]);
        run_tap(&folder, &with_ids(&a, &[1, 2, 3], &with_ids(&b, &[1, 2], &last)), 0).exits(0);
        folder.write("messages", text(&with_ids(&a, &[1, 2], &with_ids(&b, &[2], &last))));
        folder.write("code", "1").run("run --full-refresh").exits(1);
        assert_eq!(live_ids(&folder, "a"), json!([1, 2, 3]));
        folder.write("code", "0").ok("run --table a --full-refresh");
        assert_eq!([live_ids(&folder, "a"), live_ids(&folder, "b")], [after_one_table, json!([1, 2])]);
        folder.ok("run --full-refresh");
        folder.write("messages", text(&two_streams())).run("run --full-refresh").exits(1).says("--allow-mass-delete");
        assert_eq!([live_ids(&folder, "a"), live_ids(&folder, "b")], [json!([1, 2]), json!([2])]);
    }
}
