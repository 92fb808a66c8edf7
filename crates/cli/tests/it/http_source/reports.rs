//! Tables with windows and no cursor, whose figures are corrected.

use alluvion_testing::web::Response;
use serde_json::{Value, json};

use super::Api;
use super::windows::{Days, between, by_time};
use crate::singer::merged;

fn report(days: &Days, more: Value) -> Value {
    let params = json!({"from": "{window.start}", "to": "{window.end}"});
    let table = json!({"key": ["_window_start", "id"], "window": "1d", "start": days.ago(6), "lookback": "3d", "params": params});
    merged(table, more)
}

/// For each an id, the day's age, and a figure.
fn rows(days: &Days, rows: &[(i64, i64, i64)]) -> Value {
    rows.iter().map(|(id, age, n)| json!({"id": id, "at": days.ago(*age), "n": n})).collect()
}

#[test]
fn a_window_that_is_read_again_loses_the_rows_that_it_no_longer_has() {
    let days = Days::new();
    for kind in [
        json!({}),
        json!({"key": ["at", "id"]}),
        json!({"mode": "history"}),
        json!({"deletes": "hard"}),
        json!({"unchanged": "rewrite"}),
        json!({"cursor_format": "%FT%TZ", "window": "12h"}),
    ] {
        let (api, table) = (by_time(false), report(&days, kind.clone()));
        let set = |list: &[(i64, i64, i64)]| {
            let mut records = rows(&days, list);
            for record in records.as_array_mut().unwrap() {
                record["at"] = format!("{}T00:00:00Z", record["at"].as_str().unwrap()).into();
            }
            api.set(records);
        };
        let live = if kind["mode"] == "history" { "_sync_valid_to is null" } else { "not _sync_deleted" };
        let figures = || api.folder.rows(&format!("select id, n from t where {live} order by id"));
        let all = [(1, 6, 1), (2, 2, 2), (3, 2, 3), (4, 1, 4), (5, 0, 5), (6, 0, 6)];
        set(&all);
        api.sync(table.clone()).exits(0);
        set(&[(1, 6, 1), (2, 2, 5), (5, 0, 5)]);
        api.run("run --dry-run").exits(0);
        api.run("run").exits(0);
        assert_eq!(figures(), json!([[1, 1], [2, 5], [5, 5]]), "{kind}");
        api.run("verify").exits(0);
        set(&all);
        api.run("run").exits(0);
        assert_eq!(figures(), all.iter().map(|(id, _, n)| json!([id, n])).collect::<Value>(), "{kind}");
    }
}

#[test]
fn the_sweep_of_a_window_spares_the_rows_of_other_parents() {
    let days = Days::new();
    let api = Api::new(0, |request, records| match request.path.strip_prefix("/p/") {
        None => Response::ok(records.iter().map(|record| json!({"id": record["n"]})).collect::<Value>()),
        Some(parent) => {
            let is_own = |record: &Value| record["n"].as_i64() == parent.parse().ok();
            Response::ok(between(request, records, false).into_iter().filter(is_own).collect::<Value>())
        }
    });
    let child = report(&days, json!({"parent": "p", "path": "/p/{parent.id}"}));
    api.configure(json!({}), json!({"p": {"path": "/p"}, "t": child}));
    api.set(rows(&days, &[(1, 6, 1), (2, 2, 1), (3, 2, 2), (4, 2, 2), (5, 0, 1)]));
    api.run("run --table t").exits(0);
    api.set(rows(&days, &[(1, 6, 1), (2, 2, 1), (3, 2, 2), (5, 0, 1), (6, 6, 3), (7, 2, 3)]));
    for _ in 0..2 {
        api.run("run --table t").exits(0);
        assert_eq!(api.live("t"), "1,2,3,5,6,7");
    }
}

#[test]
fn the_sweep_of_a_window_keeps_the_child_rows_of_other_windows() {
    let days = Days::new();
    let row = |id: i64, age: i64| json!({"id": id, "at": days.ago(age), "items": [{"id": id * 10}]});
    for (mode, live) in [("history", "_sync_valid_to is null"), ("merge", "not _sync_deleted")] {
        let (api, table) = (by_time(false), report(&days, json!({"mode": mode})));
        api.set(json!([row(1, 6), row(2, 2), row(3, 2)]));
        api.sync(table.clone()).exits(0);
        api.set(json!([row(1, 6), row(2, 2)]));
        let run = api.sync(table);
        let items = api.folder.rows(&format!("select id from t__items where {live} order by id"));
        run.exits(0);
        assert_eq!(items, json!([[10], [20]]));
    }
}

#[test]
fn a_corrected_report_without_a_key_asks_for_one() {
    let (days, api) = (Days::new(), by_time(false));
    api.set(rows(&days, &[(1, 2, 2), (2, 2, 3)]));
    api.sync(report(&days, json!({"key": null}))).exits(0);
    api.set(rows(&days, &[(1, 2, 5)]));
    assert_ne!(api.run("run").says("set a `key`").code, Some(0));
    assert_eq!(api.folder.rows("select n from t order by id"), json!([[2], [3]]));
    api.configure(json!({}), json!({"t": report(&days, json!({"path": "/t"}))})).run("run --full-refresh").exits(0);
    assert_eq!(api.folder.rows("select n from t where not _sync_deleted"), json!([[5]]));
}

#[test]
fn the_history_of_a_report_needs_the_window_in_its_key() {
    let (days, api) = (Days::new(), by_time(false));
    api.set(rows(&days, &[(1, 2, 2), (2, 2, 3)]));
    api.sync(report(&days, json!({"mode": "history", "key": "id"}))).exits(2).says("add `_window_start` to `key`");
    let whole = report(&days, json!({"mode": "history", "key": "id", "extract": "full", "lookback": null}));
    api.sync(whole.clone()).exits(0);
    api.set(rows(&days, &[(1, 2, 2)]));
    api.sync(whole).exits(0);
    assert_eq!(api.folder.rows("select id from t where _sync_valid_to is null"), json!([[1]]));
}

#[test]
fn a_merged_report_cannot_leave_out_its_window() {
    let (days, api) = (Days::new(), by_time(false));
    api.set(rows(&days, &[(1, 2, 2)]));
    api.sync(report(&days, json!({"key": "id", "exclude": ["_window_start"]}))).exits(2).says("is left out");
}

#[test]
fn a_changed_request_sweeps_only_with_leave() {
    let (days, api) = (Days::new(), by_time(false));
    api.set(rows(&days, &[(1, 6, 1), (2, 5, 2), (3, 2, 3)]));
    api.sync(report(&days, json!({}))).exits(0);
    api.set(rows(&days, &[(1, 6, 1), (3, 2, 3)]));
    api.sync(report(&days, json!({"path": "/t?active=1"}))).says("--allow-mass-delete");
    assert_eq!(api.live("t"), "1,2,3");
    api.run("run --allow-mass-delete").exits(0);
    assert_eq!(api.live("t"), "1,3");
}
