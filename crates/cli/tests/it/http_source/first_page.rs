//! A first page is not taken for the whole list.

use alluvion_testing::web::Response;
use serde_json::{Value, json};

use super::{Api, two_from};
use crate::singer::merged;

#[test]
fn a_token_is_read_from_a_header_and_sent_in_one() {
    let api = Api::new(5, |request, records| {
        let offset = request.number("cursor") + request.header("x-resume").parse().unwrap_or(0);
        let (response, next) = (Response::ok(json!(two_from(records, offset))), offset + 2);
        match next < records.len() {
            true => response.with("X-Resume", next).with("More-At", format!("/t?cursor={next}")),
            false => response.with("X-Resume", "null"),
        }
    });
    api.sync(json!({})).exits(1).says("its header `x-resume`");
    for paginate in [
        json!({"type": "cursor", "header": "X-Resume"}),
        json!({"type": "cursor", "header": "X-Resume", "request_header": "X-Resume"}),
        json!({"type": "next_url", "header": "More-At"}),
    ] {
        api.sync(json!({"paginate": paginate})).exits(0);
        assert_eq!(api.live("t"), "1,2,3,4,5");
    }
}

#[test]
fn anything_like_a_token_stops_a_table_without_paginate() {
    let api = Api::new(0, |_, rest| Response::ok(merged(json!({"data": [{"id": 1}, {"id": 2}]}), rest[0].clone())));
    for (rest, sign) in [
        (json!({"meta": {"scrollId": "a"}}), "`meta.scrollId`"),
        (json!({"LastEvaluatedKey": {"id": 2}}), "`LastEvaluatedKey`"),
        (json!({"ptr": "eyJpZCI6MiwiZCI6ImFzYyJ9"}), "`ptr`"),
        (json!({"onward": "/t?from=2"}), "`onward`"),
        (json!({"links": [{"rel": "next", "href": "/2"}]}), "`links`"),
        (json!({"done": false}), "`done`"),
        (json!({"numFound": 3}), "`numFound`"),
        (json!({"meta": {"current_page": 1, "per_page": 2}}), "`meta.per_page`"),
        (json!({"link": [{"relation": "next", "url": "/2"}]}), "`link`"),
        (json!({"exceededTransferLimit": true}), "`exceededTransferLimit`"),
        (json!({"hits": {"total": {"value": 90}}}), "`hits.total.value`"),
        (json!({"next_request": "/x?page=2"}), "`next_request`"),
        (json!({"total": 2, "paging": {"after": "a"}}), "`paging.after`"),
        (json!({"has_more": null, "after_cursor": "a"}), "`after_cursor`"),
    ] {
        api.set(json!([rest]));
        api.sync(json!({"records": "data"})).exits(1).says(sign).says("paginate: {type: none}");
    }
    api.sync(json!({"records": "data", "paginate": {"type": "none"}})).exits(0);
    api.set(
        json!([{"request_id": "4bf92f3577b34da6a3ce929d", "cursor": "", "offset": 0, "count": 2, "at": "2020-01-01"}]),
    );
    api.sync(json!({"records": "data"})).exits(0);
    for rest in [
        json!({"account": 40012, "discount": 15, "total_amount": 1250, "more_info": "https://example.com"}),
        json!({"workspace": "64b7f0c2a1d3e4f5a6b7c8d9", "owner_id": "usr_9XkQ2mZp7LwT4vRn", "time_next_update": 1}),
        json!({"more": false, "limit": 2, "offset": 5}),
        json!({"total_pages": 1, "per_page": 2}),
    ] {
        api.set(json!([rest]));
        api.sync(json!({"records": "data"})).exits(0);
    }
    api.set(json!([{}]));
    api.sync(json!({"records": "data", "params": {"per_page": 2}})).exits(1).says("all that `per_page` allows");
}

#[test]
fn a_usual_page_size_is_believed_only_of_a_list_that_has_been_longer() {
    let api = Api::new(25, |request, records| match request.path.as_str() {
        "/counted" => Response::ok(json!(records)).with("X-Total-Count", records.len()),
        _ => Response::ok(json!(records)),
    });
    api.sync(json!({})).exits(1).says("25 records, which is a usual page size");
    api.sync(json!({"path": "/counted", "name": "counted"})).exits(0);
    api.records.lock().unwrap().push(json!({"id": 26}));
    api.sync(json!({})).exits(0);
    api.records.lock().unwrap().truncate(20);
    for table in [json!({}), json!({"cursor": "id"}), json!({"cursor": "id"}), json!({})] {
        api.sync(table).exits(0);
    }
    assert_eq!(api.live("t").split(',').count(), 20);
    api.sync(json!({"params": {"state": "open"}})).exits(1).says("usual page size");
    api.sync(json!({"paginate": {"type": "none"}, "cursor": Value::Null})).exits(0);
}
