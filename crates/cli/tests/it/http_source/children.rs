//! The lists of children, each with its own bookmark.

use alluvion_testing::web::Response;
use serde_json::{Value, json};

use super::{Api, set_position};
use crate::singer::merged;

/// Its records are `[parent, id, at]`. A parent is listed while it has any.
fn family(child: Value) -> Api {
    let api = Api::new(0, |request, records| {
        let Some(parent) = request.path.strip_prefix("/c/").map(|parent| parent.parse::<u64>().unwrap()) else {
            return Response::ok(records.iter().map(|record| json!({"id": record[0]})).collect::<Value>());
        };
        let is_asked =
            |record: &&Value| record[0] == parent && record[2].as_str().is_none_or(|at| at >= request.param("since"));
        Response::ok(
            records.iter().filter(is_asked).map(|record| json!({"at": record[2], "id": record[1]})).collect::<Value>(),
        )
    });
    let usual = json!({"parent": "t", "path": "/c/{parent.id}", "cursor": "at", "params": {"since": "{cursor}"}});
    api.configure(json!({}), json!({"t": {"path": "/t"}, "c": merged(usual, child)}));
    api
}

#[test]
fn a_parent_that_appears_late_or_comes_back_brings_all_its_children_once() {
    for child in [json!({"key": "id"}), json!({"mode": "append"})] {
        let (api, first) = (family(child), json!([1, 1, "2020-06-01T00:00:00Z"]));
        let late = json!([2, 2, "2019-01-01T00:00:00Z"]);
        for records in [json!([first]), json!([first, late]), json!([first])] {
            api.set(records);
            api.run("run").exits(0);
        }
        api.set(json!([first, late, [2, 3, "2019-02-01T00:00:00Z"]]));
        api.server.requests();
        api.run("run").exits(0);
        assert_eq!(api.live("c"), "1,2,3");
        let of_first = api.server.requests().into_iter().find(|request| request.path == "/c/1").unwrap();
        assert_eq!(of_first.param("since"), "2020-06-01T00:00:00Z");
    }
}

#[test]
fn each_parent_may_count_its_children_by_itself() {
    let api = family(json!({"mode": "append"}));
    for records in [json!([[1, 1, 90], [2, 2, 1]]), json!([[1, 1, 90], [2, 2, 1], [2, 3, 2]])] {
        api.set(records);
        api.run("run").exits(0);
    }
    assert_eq!(api.live("c"), "1,2,3");
}

#[test]
fn the_one_bookmark_of_format_1_goes_on_and_an_unreadable_one_is_an_error() {
    let api = family(json!({}));
    let mut records = vec![json!([1, 1, "2020-01-01T00:00:00Z"]), json!([1, 2, "2020-01-02T00:00:00Z"])];
    api.set(json!(records));
    api.run("run").exits(0);
    let label = format!("{0}/c/{{parent.id}} {0}/c/{{parent.id}} at", api.server.url);
    let stored = json!({"label": label, "start": null, "scope": 2_181_831_357_u32, "high": "2020-01-02T00:00:00Z", "seen": [6_124_404_869_373_970_325_u64]});
    set_position(&api.folder, "c", stored);
    for (record, live) in
        [(json!([1, 3, "2020-01-03T00:00:00Z"]), "1,2,3"), (json!([2, 4, "2019-01-01T00:00:00Z"]), "1,2,3,4")]
    {
        records.push(record);
        api.set(json!(records));
        api.run("run").exits(0);
        assert_eq!(api.live("c"), live);
    }
    set_position(&api.folder, "c", json!({"label": label, "seen": "all"}));
    api.run("run").exits(1).says("position cannot be read");
    api.run("run --full-refresh").exits(0);
    assert_eq!(api.live("c"), "1,2,3,4");
}

#[test]
fn each_value_of_the_parents_is_requested_once_and_a_shared_key_is_refused() {
    let api = Api::new(0, |request, records| {
        Response::ok(if request.path == "/t" { json!(records) } else { json!([{"id": 1}]) })
    });
    api.set(json!([{"of": 7}, {"of": 7}, {"of": null}, {"of": 8}]));
    let run = |child: Value| {
        let child = merged(json!({"parent": "t", "path": "/c/{parent.of}", "key": "id"}), child);
        api.configure(json!({}), json!({"t": {"path": "/t"}, "c": child})).run("run")
    };
    run(json!({"key": ["_parent_of", "id"], "name": "linked"})).exits(0);
    assert_eq!((api.server.requests().len(), api.live("linked").as_str()), (4, "1,1"));
    run(json!({})).exits(1).says("add `_parent_of` to `key`");
    run(json!({"exclude": ["_parent_of"]})).exits(0);
    assert_eq!(api.live("c"), "1");
}
