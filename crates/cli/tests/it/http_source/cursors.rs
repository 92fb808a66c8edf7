//! Bookmarks, and children.

use alluvion_testing::web::{Fault, Response};
use serde_json::{Value, json};

use super::Api;

fn all() -> Api {
    Api::new(0, |_, records| Response::ok(json!(records)))
}

fn since(api: &Api) -> String {
    api.server.requests()[0].param("since").to_owned()
}

#[test]
fn the_bookmark_is_the_greatest_instant_that_is_not_in_the_future_and_ties_come_once() {
    let (api, table) = (all(), json!({"cursor": "at", "mode": "append", "params": {"since": "{cursor}"}}));
    let mut records = vec![
        json!({"id": 1, "at": "2020-01-01T09:00:00+05:00"}),
        json!({"id": 2, "at": "2020-01-01T08:00:00.654321+02:00"}),
        json!({"id": 3, "at": "2999-01-01T00:00:00Z"}),
        json!({"id": 4}),
    ];
    api.set(json!(records));
    api.sync(table.clone()).exits(0);
    assert!(api.server.requests()[0].params.is_empty());
    records.extend([json!({"id": 5, "at": "2020-01-01T06:00:00.654321Z"}), json!({"id": 6, "at": null})]);
    api.set(json!(records));
    for _ in 0..2 {
        api.sync(table.clone()).exits(0);
        assert_eq!((since(&api).as_str(), api.live("t").as_str()), ("2020-01-01T08:00:00.654321+02:00", "1,2,3,4,5,6"));
    }
}

#[test]
fn start_lookback_and_format_make_the_cursor_that_is_sent() {
    for (at, format, first, later) in [
        (json!("2020-01-02T00:00:00Z"), Value::Null, "2020-01-01", "2020-01-01T23:00:00Z"),
        (json!("2020-01-02 00:00:00"), Value::Null, "2020-01-01", "2020-01-01 23:00:00"),
        (json!("2020-01-02T02:00:00.000+0200"), json!("%Y/%m/%d %H:%M"), "2020/01/01 00:00", "2020/01/01 23:00"),
        (json!(1_577_923_200), json!("unix"), "1577836800", "1577919600"),
    ] {
        let api = all();
        api.set(json!([{"id": 1, "at": at}]));
        let table = |start: &str| json!({"cursor": "at", "start": start, "lookback": "1h", "cursor_format": format, "params": {"since": "{cursor}"}});
        for expected in [first, later] {
            api.sync(table("2020-01-01")).exits(0);
            assert_eq!(since(&api), expected);
        }
        api.sync(table("2019-01-01")).exits(0).says("`start` is earlier");
    }
}

#[test]
fn children_are_linked_escaped_and_never_passed_by_their_parents_bookmark() {
    let api = Api::new(0, |request, records| match request.path.strip_prefix("/t/") {
        Some(id) => Response::ok(json!([{"id": id, "sent": request.header("x-of"), "typed": request.json()["n"]}])),
        None => Response::ok(json!(records)),
    });
    let child = json!({"parent": "t", "path": "/t/{parent.id}", "key": "id", "extract": "incremental", "headers": {"X-Of": "{parent.id}"}, "body": {"n": "{parent.n}"}, "concurrency": 1});
    api.configure(json!({}), json!({"t": {"path": "/t", "key": "id", "cursor": "n"}, "c": child}));
    api.set(json!([{"id": "a", "n": 1}, {"id": "b/?#\r\nX: é", "n": 2}, {"id": "c", "n": 3}]));
    api.server.fail_at(3, Fault::Status(400));
    api.run("run").exits(1);
    for requests in [5, 2] {
        api.server.requests();
        api.run("run").exits(0);
        assert_eq!(api.server.requests().len(), requests);
    }
    let odd = json!(["b%2F%3F%23%0D%0AX%3A%20%C3%A9", "b/?#%0D%0AX: %C3%A9", "b/?#\r\nX: é", 2]);
    assert_eq!(
        api.folder.rows("select id, sent, _parent_id, typed from c order by 1"),
        json!([["a", "a", "a", 1], odd, ["c", "c", "c", 3]])
    );
}

#[test]
fn a_full_child_covers_all_parents_and_so_do_its_children() {
    let api = Api::new(3, |request, records| match request.path.as_str() {
        "/t" => Response::ok(json!(records.iter().skip(request.number("from").saturating_sub(1)).collect::<Vec<_>>())),
        "/c/2" => Response::new(404, ""),
        path if path.starts_with("/c/") => Response::ok(json!([{"id": 7}])),
        path => Response::ok(json!({"id": path})),
    });
    let tables = json!({
        "t": {"path": "/t", "key": "id", "cursor": "id", "params": {"from": "{cursor}"}},
        "c": {"parent": "t", "path": "/c/{parent.id}", "key": ["_parent_id", "id"], "empty_on": 404},
        "g": {"parent": "c", "path": "/g/{parent._parent_id}/{parent.id}", "key": "id", "single_record": true},
    });
    for _ in 0..2 {
        api.configure(json!({}), tables.clone()).run("run").exits(0);
        assert_eq!([api.live("c"), api.live("g")], ["7,7", "/g/1/7,/g/3/7"]);
    }
    api.run("verify").exits(0);
}

#[test]
fn a_cursor_is_read_by_its_format() {
    let (api, table) = (all(), json!({"cursor": "at", "cursor_format": "%m/%d/%Y"}));
    api.set(json!([{"id": 1, "at": "12/30/2019"}]));
    api.sync(table.clone()).exits(0);
    api.set(json!([{"id": 2, "at": "01/02/2020"}]));
    api.sync(table).exits(0);
    assert_eq!(api.live("t"), "1,2");
}

#[test]
fn a_record_that_appears_late_is_found_also_by_a_filter_that_leaves_out_its_value() {
    for mode in ["merge", "append"] {
        let api = Api::new(0, |request, records| {
            let newer = records.iter().filter(|record| record["at"].as_str().unwrap() > request.param("since"));
            Response::ok(newer.cloned().collect::<Value>()).with("Date", "Wed, 01 Jan 2020 10:00:00 GMT")
        });
        let at = |id: u32, time: &str| json!({"id": id, "at": format!("2020-01-01T{time}:00Z")});
        let mut records = vec![at(0, "08:00")];
        records.extend((1..6000).map(|id| at(id, "09:59")));
        for late in [vec![], vec![at(6000, "09:59"), at(6001, "09:46")], vec![]] {
            records.extend(late);
            api.set(json!(records));
            api.sync(json!({"cursor": "at", "mode": mode, "params": {"since": "{cursor}"}})).exits(0);
        }
        assert_eq!(api.folder.rows("select count(*), count(distinct id) from t"), json!([[6002, 6002]]));
    }
}

#[test]
fn a_backfill_appends_only_the_older_records_and_another_cursor_none() {
    let (api, table) = (all(), |cursor: &str, start: &str| json!({"cursor": cursor, "start": start, "mode": "append"}));
    api.set((1..=5).map(|id| json!({"id": id, "n": id})).collect());
    for (start, live) in [("3", "3,4,5"), ("2", "2,3,4,5"), ("2", "2,3,4,5")] {
        api.sync(table("id", start)).exits(0);
        assert_eq!(api.live("t"), live);
    }
    api.sync(table("n", "2")).says("append would store every record again");
    assert_eq!(api.live("t"), "2,3,4,5");
}

#[test]
fn a_date_that_does_not_sort_as_text_needs_its_format() {
    let (api, table) = (all(), json!({"cursor": "at", "params": {"since": "{cursor}"}}));
    for at in ["12/31/2025", "2025/9/30", "2025/12/31 01:00 PM"] {
        api.set(json!([{"id": 1, "at": at}]));
        api.sync(table.clone()).exits(1).says(at).says("`cursor_format`");
    }
    for (id, at) in [(1, "2025/12/31 13:00:00"), (2, "2026/01/02 09:00:00")] {
        api.set(json!([{"id": id, "at": at}]));
        api.sync(table.clone()).exits(0);
    }
    assert_eq!(api.live("t"), "1,2");
}

#[test]
fn a_keyed_table_takes_late_records_from_a_whole_list() {
    for (mode, [before_start, start, late, first]) in [
        ("merge", ["2020-02-01", "2020-03-01", "2020-03-04", "2020-03-05"]),
        ("history", ["A", "INV", "INV-10", "INV-9"]),
    ] {
        let (api, table) = (all(), json!({"cursor": "u", "mode": mode, "start": start}));
        api.set(json!([{"id": 1, "u": first}]));
        api.sync(table.clone()).exits(0);
        api.set(json!([{"id": 1, "u": first}, {"id": 2, "u": late}, {"id": 3, "u": before_start}]));
        for _ in 0..2 {
            api.sync(table.clone()).exits(0);
            assert_eq!(api.folder.rows("select id from t order by id"), json!([[1], [2]]));
        }
    }
}

#[test]
fn a_raised_lookback_appends_nothing_again_and_takes_effect_as_the_bookmark_moves() {
    for first in [Value::Null, json!("1d")] {
        let (api, mut records) = (all(), Vec::new());
        let mut sync = |days: &[u32], lookback: &Value| {
            records.extend(days.iter().map(|day| json!({"id": day, "u": format!("2020-03-{day:02}")})));
            api.set(json!(records));
            api.sync(json!({"cursor": "u", "mode": "append", "lookback": lookback})).exits(0);
        };
        sync(&[3, 5], &first);
        for days in [&[][..], &[], &[9], &[6]] {
            sync(days, &json!("7d"));
        }
        assert_eq!(api.live("t"), "3,5,6,9");
    }
}

#[test]
fn append_stops_at_a_record_that_is_new_below_the_bookmark() {
    let api = all();
    let sync = |ids: &[u32]| {
        api.set(ids.iter().map(|id| json!({"id": id})).collect());
        api.sync(json!({"cursor": "id", "mode": "append", "start": "2"}))
    };
    for ids in [&[1, 4, 5][..], &[0, 1, 4, 5, 6]] {
        let run = sync(ids).exits(0);
        assert!(!format!("{run:?}").contains("left out"), "{run:?}");
    }
    sync(&[5, 6]).exits(0).says("left out 1 record whose `id`");
    sync(&[3, 4, 5, 6, 7]).exits(1).says("`key`").says("--full-refresh");
    assert_eq!(api.live("t"), "4,5,6");

    // A bookmark that has not counted its records checks nothing.
    let feeds = api.folder.rows("select feeds from _alluvion.heads");
    let mut position = serde_json::from_str::<Value>(feeds[0][0].as_str().unwrap()).unwrap()[0]["position"].take();
    position.as_object_mut().unwrap().remove("below").unwrap();
    super::set_position(&api.folder, "t", position);
    for _ in 0..2 {
        assert!(!sync(&[3, 4, 5, 6, 7]).exits(0).stdout.contains("left out"));
    }
    assert_eq!(api.live("t"), "4,5,6,7");
}
