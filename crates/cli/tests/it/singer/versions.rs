//! ACTIVATE_VERSION: when it sweeps, and when it must not.

use serde_json::{Value, json};

use super::{merged, record, run_tap, run_target, schema, state, tap_project};
use crate::support::Folder;

/// `3:1` is record 1 of version 3, `1` one without a version, `!3` the activation of version 3, and `.` a state.
fn messages(script: &str) -> Vec<Value> {
    let number = |text: &str| text.parse::<i64>().unwrap();
    let message = |word: &str| match (word.strip_prefix('!'), word.split_once(':')) {
        _ if word == "." => state(json!({})),
        (Some(version), _) => json!({"type": "ACTIVATE_VERSION", "stream": "t", "version": number(version)}),
        (_, Some((version, id))) => merged(record("t", json!({"id": number(id)})), json!({"version": number(version)})),
        _ => record("t", json!({"id": number(word)})),
    };
    [schema("t", json!({}))].into_iter().chain(script.split_whitespace().map(message)).collect()
}

fn ids(folder: &Folder) -> Value {
    folder.rows("select list(id order by id) from t")[0][0].clone()
}

fn as_target(folder: &Folder, scripts: &[&str]) -> Value {
    scripts
        .iter()
        .for_each(|script| drop(run_target(folder, json!({"batch_size_rows": 2}), &messages(script)).exits(0)));
    ids(folder)
}

fn project() -> Folder {
    tap_project(&messages(""), "system_columns: sdc, adopt: true")
}

fn as_source(folder: &Folder, scripts: &[&str]) -> Value {
    scripts.iter().for_each(|script| drop(run_tap(folder, &messages(script), 0).exits(0)));
    ids(folder)
}

#[test]
fn a_new_version_removes_just_the_rows_of_earlier_ones() {
    let histories: [&[&str]; 5] = [
        &["!2 2:9 2:1 !2", "3:1 3:2 . 3:3 3:4 . 3:5 !3"],
        &["2:9", "3:1 3:2 3:3 3:4 3:5 !3 ."],
        &["9", "3:1 3:2 3:3 3:4 3:5 !3"],
        &["2:9 3:1 3:2 3:3 3:4 3:5 !3"],
        &["1:8 !1", "2:9 2:1 3:1 3:2 3:3 3:4 3:5 !3"],
    ];
    for history in histories {
        assert_eq!(as_target(&Folder::new(), history), json!([1, 2, 3, 4, 5]), "{history:?}");
        assert_eq!(as_source(&project(), history), json!([1, 2, 3, 4, 5]), "{history:?}");
    }
}

#[test]
fn an_unchanged_or_resumed_version_removes_nothing() {
    let histories: [&[&str]; 4] =
        [&["!1 1:1 1:2", "!1 1:3"], &["1 2", "!5 5:3"], &["1:1 !1", "2:2 .", "2:3 !2"], &["7:1 7:2 !7", "!1 1:3 !1"]];
    for history in histories {
        assert_eq!(as_target(&Folder::new(), history), json!([1, 2, 3]), "{history:?}");
        assert_eq!(as_source(&project(), history), json!([1, 2, 3]), "{history:?}");
    }
}

#[test]
fn records_without_a_version_survive_the_activation_that_follows_them() {
    assert_eq!(as_source(&project(), &["9 !1", "8 !2", "1 2 3 !3"]), json!([1, 2, 3]));
    let folder = Folder::new();
    as_target(&folder, &["1 !1"]);
    run_target(&folder, json!({"batch_size_rows": 2}), &messages("2 3 . 4 !2"))
        .exits(0)
        .says("the records had no version");
    assert_eq!(ids(&folder), json!([1, 2, 3, 4]));
}

#[test]
fn an_activation_before_the_records_sweeps_only_if_the_tap_is_seen_to_end_well() {
    let history = ["!1 1:1 1:2", "!2 2:2 ."];
    assert_eq!(as_source(&project(), &history), json!([2]));
    assert_eq!(as_target(&Folder::new(), &history), json!([1, 2]));
}

#[test]
fn a_tap_that_fails_sweeps_nothing_even_after_its_activation() {
    let folder = project();
    as_source(&folder, &["1:1 1:2 !1"]);
    run_tap(&folder, &messages("2:2 2:3 !2 ."), 1).exits(1);
    assert_eq!(ids(&folder), json!([1, 2]));
}

#[test]
fn adopted_rows_go_only_with_a_version_that_is_known_to_be_new() {
    for run in [as_source, as_target] {
        let folder = project();
        folder.execute("create table t as select unnest([1, 2]) as id");
        assert_eq!(run(&folder, &["5:3 !5", "!5 5:4", "!6 6:5"]), json!([1, 2, 3, 4, 5]));
        assert_eq!(run(&folder, &["7:1 7:5 !7"]), json!([1, 5]));
    }
}

#[test]
fn a_new_version_replaces_a_table_without_a_key_and_the_guard_applies() {
    let folder = Folder::new();
    let run = |script: &str| {
        let mut messages = messages(script);
        messages[0]["key_properties"] = json!([]);
        run_target(&folder, json!({"primary_key_required": false}), &messages)
    };
    run("1:1 1:1 !1").exits(0);
    run("2:2 2:2 !2").exits(0);
    run("!3 !3").exits(1).says("allow_mass_delete");
    assert_eq!(ids(&folder), json!([2, 2]));
}

#[test]
fn an_activation_before_the_records_of_a_stream_with_a_bookmark_sweeps_nothing() {
    let folder = project();
    run_tap(&folder, &[messages("!1 1:1 1:2"), vec![state(json!({"bookmarks": {"t": {"id": 2}}}))]].concat(), 0)
        .exits(0);
    run_tap(&folder, &messages("!2 2:2"), 0).exits(0).says("has a bookmark");
    assert_eq!(ids(&folder), json!([1, 2]));
}
