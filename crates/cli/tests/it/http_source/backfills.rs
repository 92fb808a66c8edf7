//! `run --table` with `--from` and `--to`.

use alluvion_testing::web::Response;
use serde_json::{Value, json};

use super::Api;
use super::windows::{Days, by_time, starts};

fn change_all(api: &Api) {
    api.records.lock().unwrap().iter_mut().for_each(|record| record["v"] = 1.into());
}

fn changed(api: &Api, table: &str) -> Value {
    api.folder.rows(&format!("select string_agg(id::text, ',' order by id) from {table} where v = 1"))[0][0].clone()
}

fn on_day(day: u32) -> Value {
    json!({"id": day, "at": format!("2024-01-{day:02}T00:00:00Z"), "v": 0})
}

#[test]
fn the_api_is_told_the_start_and_records_past_the_end_are_dropped() {
    for params in [json!({"from": "{cursor}"}), json!({})] {
        let api = Api::new(0, |request, records| {
            Response::ok(
                records
                    .iter()
                    .filter(|record| record["at"].as_str() >= Some(request.param("from")))
                    .cloned()
                    .collect::<Value>(),
            )
        });
        api.set((1..=6).map(on_day).collect());
        api.sync(json!({"cursor": "at", "params": params})).exits(0);
        change_all(&api);
        api.records.lock().unwrap().remove(2);
        api.records.lock().unwrap().extend([7, 8].map(on_day));
        api.server.requests();
        api.run("run --table t --from 2024-01-02 --to 2024-01-05").exits(0);
        assert_eq!(starts(&api), [if params == json!({}) { "" } else { "2024-01-02" }]);
        api.run("run --table t --from 2024-01-08").exits(0);
        assert_eq!((changed(&api, "t"), api.live("t").as_str()), (json!("2,4"), "1,2,3,4,5,6,8"));
        api.run("run").exits(0);
        assert_eq!(api.live("t"), "1,2,3,4,5,6,7,8");

        api.server.requests();
        api.run("run --table t --from soon").says("`soon` is not a valid value of `at`");
        api.run("run --table t --from 2024-01-01 --to 5").says("`5` is not a valid value of `at`");
        api.run("run --table t --from 2024-01-05 --to 2024-01-02").says("does not end after its start");
        assert!(api.server.requests().is_empty());
    }
}

#[test]
fn bounds_are_spelled_by_the_format_and_hold_for_each_parent() {
    let api = Api::new(0, |request, records| match request.path.as_str() {
        "/p" => Response::ok(json!([{"id": 1}, {"id": 2}])),
        _ => Response::ok(json!(records)),
    });
    let child = json!({"parent": "p", "path": "/p/{parent.id}", "key": ["_parent_id", "id"], "cursor": "at", "cursor_format": "unix", "params": {"from": "{cursor}"}});
    api.configure(json!({}), json!({"p": {"path": "/p", "key": "id"}, "t": child}));
    api.set((0..3).map(|id| json!({"id": id, "at": 1_704_067_200 + id * 86_400, "v": 0})).collect());
    api.run("run").exits(0);
    change_all(&api);
    api.server.requests();
    api.run("run --table t --from 2024-01-02 --to 1704240000").exits(0);
    assert_eq!(
        (starts(&api), changed(&api, "t")),
        (["", "1704153600", "1704153600"].map(String::from).into(), json!("1,1"))
    );
    api.run("run --table p --from 1").says("has no `cursor`");
}

#[test]
fn windows_cover_just_the_range() {
    let days = Days::new();
    for (is_inclusive, cursor) in [(false, json!("at")), (true, json!("at")), (false, Value::Null), (true, Value::Null)]
    {
        let api = by_time(is_inclusive);
        api.set(days.records());
        api.sync(days.table(json!({"cursor": cursor}))).exits(0);
        change_all(&api);
        api.server.requests();
        api.run(&format!("run --table t --from {} --to {}", days.ago(40), days.ago(31))).exits(0);
        assert_eq!(changed(&api, "t"), "32,33,34,35,36,37,38,39,40");
        let requests = api.server.requests();
        assert!(
            requests
                .iter()
                .all(|request| request.param("from") >= &*days.ago(40) && request.param("to") <= &*days.ago(31))
        );
        api.run("run").exits(0);
        assert_eq!(starts(&api).len(), 1);
        api.run(&format!("run --table t --from {}", days.ago(31))).exits(0);
        api.run(&format!("run --table t --from {} --to {}", days.ago(66), days.ago(40))).exits(0);
        api.run("verify").exits(0);
        api.run("run --table t --from 5").says("is not a valid value of");
    }
}
