//! Tables that are read window by window.

use alluvion_testing::postgres;
use alluvion_testing::web::{Fault, Request, Response};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Api;
use crate::pair::{Follower, wait_until};
use crate::singer::merged;

/// Days are counted back from now, so a `start` has to stay the same through a test.
pub struct Days(Timestamp);

impl Days {
    pub fn new() -> Self {
        Self(Timestamp::now())
    }

    pub fn ago(&self, days: i64) -> String {
        (self.0 - SignedDuration::from_hours(24 * days)).strftime("%F").to_string()
    }

    /// Ten windows, the last of which is open.
    pub fn table(&self, more: Value) -> Value {
        let params = json!({"from": "{window.start}", "to": "{window.end}"});
        merged(json!({"window": "7d", "start": self.ago(66), "params": params, "cursor": "at"}), more)
    }

    /// One at each midnight. Its id is its age.
    pub fn records(&self) -> Value {
        (0..=66).map(|age| json!({"id": age, "at": format!("{}T00:00:00Z", self.ago(age))})).collect()
    }
}

/// The records whose `at` lies between `from` and `to`, compared as exactly as those are spelled.
pub fn between(request: &Request, records: &[Value], is_inclusive: bool) -> Vec<Value> {
    let (from, to) = (request.param("from"), request.param("to"));
    let is_in = |record: &&Value| {
        let at = &record["at"].as_str().unwrap()[..from.len()];
        at >= from && (at < to || (is_inclusive && at == to))
    };
    records.iter().filter(is_in).cloned().collect()
}

pub fn by_time(is_inclusive: bool) -> Api {
    Api::new(0, move |request, records| Response::ok(json!(between(request, records, is_inclusive))))
}

pub fn starts(api: &Api) -> Vec<String> {
    api.server.requests().iter().map(|request| request.param("from").to_owned()).collect()
}

#[track_caller]
fn has_once(api: &Api, table: &str, count: usize) {
    let sql = format!("select count(*), count(distinct id) from {table} where not _sync_deleted");
    assert_eq!(api.folder.rows(&sql), json!([[count, count]]));
}

#[test]
fn no_record_is_lost_or_doubled_at_an_edge_or_by_the_next_run() {
    let days = Days::new();
    let kinds = [
        json!({}),
        json!({"mode": "append"}),
        json!({"mode": "append", "cursor_format": "%FT%TZ"}),
        json!({"cursor": null}),
        json!({"mode": "history"}),
        json!({"cursor": null, "key": null}),
        json!({"cursor": null, "key": null, "cursor_format": "%FT%TZ"}),
        json!({"cursor": null, "key": null, "extract": "full"}),
    ];
    for (is_inclusive, kind) in kinds.iter().flat_map(|kind| [(false, kind), (true, kind)]) {
        let (api, table) = (by_time(is_inclusive), days.table(kind.clone()));
        api.set(days.records());
        api.sync(table.clone()).exits(0);
        has_once(&api, "t", 67);
        assert_eq!(starts(&api).len(), 10, "{kind}");
        let late = Timestamp::now().strftime("%FT%TZ").to_string();
        api.records.lock().unwrap().push(json!({"id": 100, "at": late}));
        api.sync(table.clone()).exits(0);
        api.sync(table).exits(0);
        has_once(&api, "t", 68);
        assert!(starts(&api).len() == 2 || kind["extract"] == "full", "{kind}");
        api.run("verify").exits(0);
    }
}

#[test]
fn a_failure_or_a_kill_in_the_fifth_window_keeps_four() {
    let days = Days::new();
    for (kind, fault) in [
        (json!({}), Fault::Status(400)),
        (json!({"mode": "append"}), Fault::Silence),
        (json!({"cursor": null, "key": null}), Fault::Silence),
    ] {
        let (api, table) = (by_time(true), merged(json!({"path": "/t", "key": "id"}), days.table(kind)));
        api.configure(json!({}), json!({"t": table})).set(days.records());
        api.server.fail_at(4, fault);
        if fault == Fault::Silence {
            let _killed = Follower::start(&api.folder, "run");
            wait_until("the fifth request", || api.server.count() == 5);
        } else {
            api.run("run").exits(1).says(&format!("in the window from {}", days.ago(38)));
        }
        has_once(&api, "t", 29);
        api.server.requests();
        api.run("run").exits(0);
        assert_eq!(starts(&api), [38, 31, 24, 17, 10, 3].map(|age| days.ago(age)));
        has_once(&api, "t", 67);
        api.run("verify").exits(0);
    }
}

#[test]
fn empty_windows_advance_and_a_lookback_reaches_behind_them() {
    let (days, api) = (Days::new(), by_time(false));
    api.server.fail_at(6, Fault::Status(400));
    api.sync(days.table(json!({}))).exits(1);
    api.server.requests();
    api.sync(days.table(json!({}))).exits(0);
    assert_eq!(starts(&api), [24, 17, 10, 3].map(|age| days.ago(age)));
    api.set(days.records());
    api.sync(days.table(json!({"lookback": "9d"}))).exits(0);
    assert_eq!((starts(&api), api.live("t").as_str()), (vec![days.ago(9), days.ago(2)], "0,1,2,3,4,5,6,7,8,9"));
    api.sync(days.table(json!({"start": days.ago(67)}))).exits(0).says("`start` is earlier");
    has_once(&api, "t", 67);
}

#[test]
fn empty_first_windows_leave_postgres_its_key_and_indexes() {
    let (days, api, database) = (Days::new(), by_time(true), postgres::Server::shared().database());
    api.set(days.records());
    let table = |more| days.table(merged(json!({"path": "/t", "key": "id", "start": days.ago(90)}), more));
    let tables = json!({"plain": table(json!({})), "indexed": table(json!({"indexes": [["at"]]}))});
    let sync = json!({"source": {"type": "http", "base_url": api.server.url}, "destination": database.url(), "tables": tables});
    api.folder.write("alluvion.yml", json!({"syncs": {"api": sync}}).to_string());
    api.run("run").exits(0);
    api.run("verify").exits(0);
    for (table, indexes) in [("plain", "1"), ("indexed", "2")] {
        assert_eq!(database.value(&format!("select count(*) from {table}")), "67");
        assert_eq!(database.value(&format!("select count(*) from pg_indexes where tablename = '{table}'")), indexes);
    }
}

#[test]
fn an_appended_lookback_of_several_windows_outlives_a_failure() {
    let (days, api) = (Days::new(), by_time(true));
    let table = days.table(json!({"mode": "append", "lookback": "20d", "paginate": {"type": "none"}}));
    api.set(days.records());
    api.sync(table.clone()).exits(0);
    api.records
        .lock()
        .unwrap()
        .extend([19, 13, 2].map(|age| json!({"id": 100 + age, "at": format!("{}T01:00:00Z", days.ago(age))})));
    api.server.fail_at(1, Fault::Status(400));
    api.sync(table.clone()).exits(1);
    api.sync(table.clone()).exits(0);
    has_once(&api, "t", 70);
    api.sync(merged(table, json!({"start": days.ago(70)}))).says("append would store its records again");
    has_once(&api, "t", 70);
}

#[test]
fn a_dry_run_and_a_failed_refresh_change_nothing_and_a_whole_refresh_sweeps() {
    let (days, api) = (Days::new(), by_time(true));
    api.configure(json!({}), json!({"t": days.table(json!({"path": "/t", "key": "id"}))})).set(days.records());
    api.run("check").exits(0);
    api.run("discover --preview").exits(0).says("at");
    api.run("run --dry-run").exits(0);
    api.server.requests();
    api.run("run").exits(0);
    assert_eq!(starts(&api).len(), 10);
    api.records.lock().unwrap().remove(60);
    api.server.fail_at(4, Fault::Status(400));
    api.run("run --full-refresh").exits(1);
    api.run("run").exits(0);
    has_once(&api, "t", 67);
    api.run("verify").exits(3);
    api.run("run --full-refresh").exits(0);
    has_once(&api, "t", 66);
    api.run("verify").exits(0);
}

#[test]
fn placeholders_stand_anywhere_and_are_spelled_by_the_format() {
    let api = Api::new(0, |_, _| Response::ok("[]"));
    let request = json!({"path": "/t/{window.start}", "headers": {"X-To": "{window.end}"}, "body": {"span": ["{window.start}", "{window.end}"]}, "window": "366d"});
    for (more, start, end) in [
        (json!({"start": "2020-01-01", "cursor_format": "unix"}), json!(1_577_836_800), json!(1_609_459_200)),
        (json!({"start": "2020-01-01", "cursor_format": "%Y%m%d"}), json!("20200101"), json!("20210101")),
        (json!({"start": "2020-01-01T02:00:00+02:00"}), json!("2020-01-01T00:00:00Z"), json!("2021-01-01T00:00:00Z")),
    ] {
        let table = merged(request.clone(), more);
        api.sync(table).exits(0);
        api.server.requests();
        api.run("run --full-refresh").exits(0);
        let (first, text) = (api.server.requests().remove(0), |value: &Value| value.to_string().replace('"', ""));
        assert_eq!(first.path, format!("/t/{}", text(&start).replace(':', "%3A")));
        assert_eq!((first.header("x-to"), first.json()), (text(&end).as_str(), json!({"span": [start, end]})));
    }
}

#[test]
fn pages_and_children_go_with_windows() {
    let days = Days::new();
    let api = Api::new(0, |request, records| match request.path.as_str() {
        "/t" => Response::ok(json!(
            between(request, records, true).iter().skip(request.number("offset")).take(3).collect::<Vec<_>>()
        )),
        path => Response::ok(json!([{"id": path}])),
    });
    let child = json!({"parent": "t", "path": "/c/{parent.id}", "key": "id", "concurrency": 1});
    let tables = json!({
        "t": days.table(json!({"path": "/t", "key": "id", "mode": "append", "paginate": {"type": "offset"}})),
        "all": child,
        "changed": merged(child.clone(), json!({"extract": "incremental", "mode": "append"})),
    });
    api.configure(json!({}), tables).set(days.records());
    api.server.fail_at(30, Fault::Status(400));
    api.run("run --table changed").exits(1);
    has_once(&api, "changed", 15);
    for _ in 0..2 {
        api.run("run").exits(0);
        ["t", "\"all\"", "changed"].into_iter().for_each(|table| has_once(&api, table, 67));
    }
    api.run("verify").exits(0);
}

#[test]
fn a_child_with_windows_has_a_bookmark_for_each_parent() {
    let days = Days::new();
    let events = days.records().as_array().unwrap().clone();
    let api = Api::new(2, move |request, parents| match request.path.as_str() {
        "/p" => Response::ok(json!(parents)),
        _ => Response::ok(json!(between(request, &events, true))),
    });
    let child = days.table(json!({"parent": "p", "path": "/p/{parent.id}", "concurrency": 1}));
    api.configure(json!({}), json!({"p": {"path": "/p", "key": "id"}, "t": child}));
    let counts = || api.folder.rows("select count(*), count(distinct (_parent_id, id)) from t");
    api.server.fail_at(10, Fault::Status(400));
    api.run("run --table t").exits(1);
    assert_eq!(counts(), json!([[58, 58]]));
    api.records.lock().unwrap().push(json!({"id": 3}));
    api.server.requests();
    api.run("run --table t").exits(0);
    assert_eq!((counts(), api.server.requests().len()), (json!([[201, 201]]), 1 + 6 + 6 + 10));
}

#[test]
fn equal_rows_of_a_report_stay_unless_they_are_one_record_at_an_edge() {
    let days = Days::new();
    for is_inclusive in [false, true] {
        let api = Api::new(0, move |request, records| match request.param("from") == request.param("to") {
            true if !is_inclusive => Response::new(400, "the range is empty"),
            _ => Response::ok(
                between(request, records, is_inclusive).iter().map(|_| json!({"clicks": 1})).collect::<Value>(),
            ),
        });
        api.set(days.records());
        for _ in 0..2 {
            api.sync(days.table(json!({"cursor": null, "key": null}))).exits(0);
            assert_eq!(api.folder.rows("select count(*), count(distinct _window_start) from t"), json!([[67, 10]]));
        }
    }
}

#[test]
fn the_sums_of_a_report_are_merged_by_their_window() {
    let days = Days::new();
    let api = Api::new(0, |request, records| {
        Response::ok(json!([{"id": "all", "n": between(request, records, true).len()}]))
    });
    let params = json!({"from": "{window.start}", "to": "{window.last}"});
    let table = days.table(json!({"cursor": null, "key": ["_window_start", "id"], "params": params}));
    api.set(days.records());
    api.sync(table.clone()).exits(0);
    api.records.lock().unwrap().extend([0, 40].map(|age| json!({"at": days.ago(age)})));
    api.sync(table).exits(0);
    let sums = || api.folder.rows("select string_agg(n::text, '' order by _window_start) from t");
    assert_eq!(sums(), json!([["7777777775"]]));
    api.run(&format!("run --table t --from {} --to {}", days.ago(41), days.ago(39))).exits(0);
    assert_eq!(sums(), json!([["7778777775"]]));
    api.run("verify").exits(0);
}

#[test]
fn a_window_that_may_be_cut_off_is_not_committed_but_a_report_by_day_is() {
    let days = Days::new();
    let api = by_time(false);
    api.set(days.records());
    // The open window has ten records in eleven days.
    api.records.lock().unwrap().extend((67..=70).map(|age| json!({"id": age, "at": days.ago(age)})));
    api.records.lock().unwrap().remove(0);
    api.sync(days.table(json!({"window": "30d", "start": days.ago(70)}))).exits(0);
    has_once(&api, "t", 70);

    let api = Api::new(0, |request, records| {
        Response::ok(between(request, records, false).into_iter().take(10).collect::<Value>())
    });
    api.set(days.records());
    api.sync(days.table(json!({"window": "30d"}))).exits(1).says("usual page size");
    api.records.lock().unwrap().reverse();
    api.sync(days.table(json!({"window": "30d", "paginate": {"type": "none", "result_cap": 10}}))).exits(0);
    has_once(&api, "t", 67);
}

#[test]
fn a_misused_window_is_refused_at_its_line() {
    let api = by_time(false);
    let params = r#"params: {from: "{window.start}", to: "{window.end}"}"#;
    for (lines, line, message) in [
        (["window: 30d", "start: 2024-01-01", "key: id"], 8, "does not say where its window begins"),
        (["window: 30d", "start: 2024-01-01", r#"params: {from: "{window.start}"}"#], 8, "begins and ends"),
        (["key: id", "window: 30d", params], 9, "needs `start`"),
        (["key: id", "start: 2024-01-01", params], 10, "{window.start} needs `window`"),
        (["window: 0d", "start: 2024-01-01", params], 8, "`0d` is not a valid length"),
        (["window: 30", "start: 2024-01-01", params], 8, "`30` is not a valid length"),
        (["window: 30d", "start: 7", params], 9, "has to be a time"),
        (["window: 6h\n        cursor_format: '%F'", "start: 2024-01-01", params], 8, "cannot spell"),
        (["window: 7d\n        cursor: at", "start: 2024-01-01", &params.replace(".end", ".last")], 8, "last day"),
        (["window: 1d", "start: 2024-01-01", r#"params: {a: "{window.start}", b: "{cursor}"}"#], 10, "has no {cursor}"),
    ] {
        let head = format!(
            "syncs:\n  api:\n    source: {{type: http, base_url: '{}'}}\n    destination: w.duckdb\n",
            api.server.url
        );
        let table = format!("    tables:\n      t:\n        path: /t\n        {}\n", lines.join("\n        "));
        api.folder.write("alluvion.yml", head + &table);
        api.run("check").exits(2).says(message).says(&format!("alluvion.yml line {line}:"));
    }
    assert!(api.server.requests().is_empty());
}

fn hours_ago(hours: i64, format: &str) -> String {
    (Timestamp::now() - SignedDuration::from_hours(hours)).strftime(format).to_string()
}

#[test]
fn a_record_in_local_time_or_one_that_appears_late_is_loaded() {
    let (local, utc) = ("%F %T", "%FT%TZ");
    for (format, hours, kind) in [
        (local, 5, json!({})),
        (local, -9, json!({})),
        (local, 5, json!({"mode": "append"})),
        (local, -9, json!({"mode": "append"})),
        (local, 5, json!({"cursor": null, "key": null, "window": "6h", "start": hours_ago(40, local)})),
        (utc, 1, json!({})),
        (utc, 72, json!({"mode": "append"})),
    ] {
        let api = by_time(false);
        let table = Days::new().table(merged(json!({"start": hours_ago(400, format)}), kind));
        api.set(json!([{"id": 1, "at": hours_ago(if format == utc { 100 } else { 30 }, format)}]));
        api.sync(table.clone()).exits(0);
        api.records.lock().unwrap().push(json!({"id": 2, "at": hours_ago(hours, format)}));
        for _ in 0..2 {
            api.sync(table.clone()).exits(0);
            assert_eq!(api.live("t"), "1,2", "{table} {hours}");
        }
    }
}

#[test]
fn an_idle_api_is_not_asked_for_all_its_empty_windows_again() {
    let (days, api) = (Days::new(), by_time(false));
    api.set(json!([{"id": 1, "at": days.ago(60)}]));
    api.sync(days.table(json!({}))).exits(0);
    api.server.requests();
    api.sync(days.table(json!({}))).exits(0);
    assert_eq!(starts(&api).len(), 2);
}

#[test]
fn an_api_that_refuses_the_future_is_read_until_now() {
    for window in ["1h", "30d"] {
        let api = Api::new(0, |request, records| match request.param("to") > &*hours_ago(-1, "%F %T") {
            true => Response::new(400, "`to` is in the future"),
            false => Response::ok(json!(between(request, records, false))),
        });
        api.set(json!([{"id": 1, "at": hours_ago(2, "%F %T")}, {"id": 2, "at": hours_ago(0, "%F %T")}]));
        api.sync(Days::new().table(json!({"start": hours_ago(3, "%F %T"), "window": window}))).exits(0);
        assert_eq!(api.live("t"), "1,2");
    }
}

#[test]
fn a_run_of_too_many_windows_is_refused_before_any_request() {
    let api = by_time(false);
    api.sync(Days::new().table(json!({"start": "2024-01-01", "window": "1m"}))).says("`1m` is a minute");
    assert!(api.server.requests().is_empty());
}
