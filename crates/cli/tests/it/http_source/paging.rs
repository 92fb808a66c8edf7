//! Pages: all of them, once, and an end.

use alluvion_testing::web::{Request, Response};
use serde_json::{Value, json};

use super::{Api, two_from};

/// Two records a page, whatever is asked for, with every way to the next.
fn in_every_style(request: &Request, records: &[Value]) -> Response {
    let from_body =
        (request.method == "POST").then(|| request.json()["variables"]["after"].as_u64().unwrap_or(0) as usize);
    let offset = from_body
        .unwrap_or(request.number("offset") + request.number("cursor") + request.number("page").saturating_sub(1) * 2);
    let next = (offset + 2 < records.len()).then_some(offset + 2);
    let link = next.map(|next| format!("/t?cursor={next}&a=b,c"));
    let body = json!({"r": {"data": two_from(records, offset)}, "total": records.len(), "more": next.is_some(), "next_cursor": next, "@odata.nextLink": link});
    Response::ok(body).with(
        "Link",
        format!("</t>; rel=\"first\"{}", link.map(|link| format!(", <{link}>; rel=\"next\"")).unwrap_or_default()),
    )
}

#[test]
fn each_style_reads_past_short_pages_and_sweeps() {
    for (paginate, requests) in [
        (json!({"type": "link_header"}), 3),
        (json!({"type": "next_url", "path": "@odata.nextLink"}), 3),
        (json!({"type": "cursor"}), 3),
        (json!({"type": "cursor", "last_record": "id", "has_more": "more"}), 3),
        (json!({"type": "cursor", "body_field": "variables.after"}), 3),
        (json!({"type": "offset"}), 6),
        (json!({"type": "offset", "total": "total"}), 5),
        (json!({"type": "offset", "overlap": false}), 8),
        (json!({"type": "page"}), 8),
        (json!({"type": "page", "has_more": "more"}), 6),
    ] {
        let (api, body) = (
            Api::new(5, |request, records| in_every_style(request, records)),
            paginate.get("body_field").map(|_| json!({"query": "{ t { id } }"})),
        );
        let table = json!({"records": "r.data", "params": {"limit": 100}, "paginate": paginate, "body": body});
        api.sync(table.clone()).exits(0);
        assert_eq!((api.live("t").as_str(), api.server.requests().len()), ("1,2,3,4,5", requests), "{table}");
        api.records.lock().unwrap().pop();
        api.sync(table).exits(0);
        assert_eq!(api.live("t"), "1,2,3,4");
    }
}

#[test]
fn pages_that_the_config_does_not_follow_are_an_error() {
    let api = Api::new(5, |request, records| in_every_style(request, records));
    for paginate in [Value::Null, json!({"type": "next_url"})] {
        api.sync(json!({"records": "r.data", "paginate": paginate})).exits(1).says("has more pages");
    }
    api.sync(json!({"records": "r.data", "paginate": {"type": "link_header"}})).exits(0);
    api.sync(json!({"records": "r.data", "paginate": {"type": "link_header", "max_pages": 1}}))
        .exits(0)
        .says("max_pages");
    assert_eq!(api.live("t"), "1,2,3,4,5");
}

#[test]
fn a_repeated_token_or_page_and_a_total_that_is_not_reached_are_errors() {
    let api = Api::new(4, |request, records| {
        let offset =
            (request.number("offset") + request.number("cursor") + request.number("page").saturating_sub(1) * 2).min(2);
        Response::ok(json!({"data": two_from(records, offset), "next_cursor": "2", "done": offset == 2, "total": 9}))
    });
    for (paginate, message) in [
        (json!({"type": "cursor"}), "a page that has been read"),
        (json!({"type": "offset"}), "repeats an earlier page"),
        (json!({"type": "page"}), "repeats an earlier page"),
        (json!({"type": "cursor", "is_last": "done", "total": "total"}), "declared 9 records, and given 4"),
    ] {
        api.sync(json!({"records": "data", "paginate": paginate})).exits(1).says(message);
    }
    api.sync(json!({"records": "data", "paginate": {"type": "cursor", "is_last": "done"}})).exits(0);
}

#[test]
fn a_list_that_moves_between_pages_is_read_again() {
    for (style, is_deleted) in [("offset", false), ("offset", true), ("page", false), ("page", true)] {
        let api = Api::new(6, move |request, records| {
            let offset = request.number("offset") + request.number("page").saturating_sub(1) * 2;
            let response = Response::ok(json!({"data": two_from(records, offset), "total": records.len()}));
            if records[0]["id"] == 1 {
                records.remove(0);
                records.extend((!is_deleted).then(|| json!({"id": 1, "is_edited": true})));
            }
            response
        });
        api.sync(json!({"records": "data", "paginate": {"type": style, "total": (style == "page" && is_deleted).then_some("total")}})).exits(0);
        assert_eq!(api.live("t"), "1,2,3,4,5,6", "{style}");
    }
}

#[test]
fn a_record_that_slips_between_numbered_pages_is_neither_flagged_nor_left_out() {
    for (count, key, total) in
        [(6, json!("id"), false), (6, json!("id"), true), (3, json!("id"), false), (6, json!(null), false)]
    {
        let api = Api::new(count, move |request, records| {
            let page = two_from(records, request.number("page") * 2 - 2);
            let response = Response::ok(json!({"data": page, "n": records.len()}));
            if records[0]["is_leaving"] == true {
                records.remove(0);
                records.extend(total.then(|| json!({"id": 7})));
            }
            response
        });
        let table = json!({"records": "data", "key": key, "paginate": {"type": "page", "total": total.then_some("n")}});
        api.sync(table.clone()).exits(0);
        api.records.lock().unwrap()[0]["is_leaving"] = json!(true);
        api.sync(table).exits(0);
        let all: Vec<String> = api.records.lock().unwrap().iter().map(|record| record["id"].to_string()).collect();
        assert_eq!(api.live("t").trim_start_matches("1,"), all.join(","), "{count} {key} {total}");
    }
}

#[test]
fn a_list_that_never_stands_still_is_read_until_it_gives_no_more_or_fails() {
    let api = Api::new(5, |request, records| {
        let response = Response::ok(json!(two_from(records, request.number("page") * 2 - 2)));
        match request.path.as_str() {
            "/t" => records.rotate_left(1),
            _ if request.number("page") == 1 => records[1] = json!({"id": records[1]["id"].as_u64().unwrap() + 10}),
            _ => {}
        }
        response
    });
    api.sync(json!({"paginate": {"type": "page"}})).exits(0);
    assert_eq!(api.live("t"), "1,2,3,4,5");
    api.sync(json!({"path": "/restless", "paginate": {"type": "page"}})).exits(1).says("kept changing");
    assert_eq!(api.live("t"), "1,2,3,4,5");
}

#[test]
fn at_a_cap_on_results_the_window_is_narrowed() {
    let api = Api::new(9, |request, records| {
        let capped: Vec<Value> =
            records.iter().skip(request.number("from").saturating_sub(1)).take(4).cloned().collect();
        Response::ok(json!(two_from(&capped, request.number("page").saturating_sub(1) * 2)))
    });
    api.sync(json!({"cursor": "id", "mode": "append", "params": {"from": "{cursor}"}, "paginate": {"type": "page", "result_cap": 4}})).exits(0);
    assert_eq!(api.live("t"), "1,2,3,4,5,6,7,8,9");
}

#[test]
fn a_page_that_only_seems_empty_ends_no_list() {
    let api = Api::new(5, |request, records| match (request.number("page"), request.param("fault")) {
        (2, "blank") => Response::new(204, ""),
        (2, "late") => Response::new(202, json!({"data": []})),
        (2, "failed") => Response::ok(json!({"ok": false, "data": [], "more": false})),
        (2.., "endless") => Response::ok(json!({"data": [], "more": true})),
        (page, _) => Response::ok(json!({"data": two_from(records, page * 2 - 2), "more": page < 3})),
    });
    for (fault, code, message) in [
        ("", 0, "main.t"),
        ("blank", 1, "promised"),
        ("late", 1, "202"),
        ("failed", 1, "`ok` is false"),
        ("endless", 1, "100 empty pages"),
    ] {
        api.sync(
            json!({"records": "data", "params": {"fault": fault}, "paginate": {"type": "page", "has_more": "more"}}),
        )
        .exits(code)
        .says(message);
        assert_eq!(api.live("t"), "1,2,3,4,5");
    }
}

#[test]
fn a_total_is_only_the_least_and_a_link_must_be_text() {
    let api = Api::new(5, |request, records| match request.number("page").max(1) {
        4.. => Response::new(404, ""),
        page => Response::ok(
            json!({"data": two_from(records, page * 2 - 2), "count": 2, "link": {"href": "/t?page=2"}, "meta": {"total_pages": 3}}),
        ),
    });
    api.sync(json!({"records": "data"})).exits(1).says("more pages");
    api.sync(json!({"records": "data", "paginate": {"type": "next_url", "path": "link"}})).exits(1).says("link.href");
    api.sync(json!({"records": "data", "paginate": {"type": "page", "total": "count"}})).exits(0);
    assert_eq!(api.live("t"), "1,2,3,4,5");
}

#[test]
fn a_bookmark_does_not_pass_a_record_that_a_delete_has_hidden() {
    let api = Api::new(6, |request, records| {
        let response = Response::ok(json!(two_from(records, request.number("page") * 2 - 2)));
        records.retain(|record| record["id"] != 1);
        response
    });
    api.sync(json!({"cursor": "id", "mode": "append", "paginate": {"type": "page"}})).exits(0);
    assert_eq!(api.live("t"), "1,2,3,4,5,6");
}
