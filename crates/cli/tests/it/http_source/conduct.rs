//! Bodies, limits and proxies.

use std::io::{BufRead, BufReader};

use alluvion_testing::web::{Fault, Response, Server};
use serde_json::json;

use super::Api;

#[test]
fn a_success_without_the_records_is_an_error() {
    let api = Api::new(0, |_, bodies| Response::ok(bodies[0].as_str().unwrap()));
    let table = json!({"records": "data", "body": {"query": "{ id }"}, "allow_mass_delete": true});
    for (body, code, message) in [
        ("\u{feff} {\"data\": [{\"id\": 1, \"n\": 123456789012345678901234567890.10}]}", 0, "main.t"),
        ("<!doctype html><title>Sign in</title>", 1, "a web page, \"Sign in\""),
        (r#"{"error": {"code": 7}, "items": []}"#, 1, r#"its `error` is {"code":7}"#),
        (r#"{"data": null}"#, 1, "no array at `data`"),
        (r#"{"data": {}}"#, 1, "no array at `data`"),
        (r#"{"data": [], "errors": [{"message": "timeout"}]}"#, 1, "timeout"),
        (r#"{"data": []} and more"#, 1, "trailing characters"),
    ] {
        api.set(json!([body]));
        api.sync(table.clone()).exits(code).says(message);
    }
    assert_eq!(
        api.folder.rows("select n::text from t where not _sync_deleted"),
        json!([["123456789012345678901234567890.10"]])
    );
}

#[test]
fn a_large_compressed_body_that_breaks_off_gives_each_record_once_and_has_a_cap() {
    let api = Api::new(0, |_, _| {
        let lines: String = (0..6000).map(|id| format!("{}\n", json!({"id": id, "pad": "x".repeat(1000)}))).collect();
        Response::ok(lines).with("Content-Type", "application/x-ndjson").gzipped()
    });
    api.server.fail_at(0, Fault::CutOff);
    api.sync(json!({"key": null, "mode": "append"})).exits(0);
    assert_eq!(api.folder.rows("select count(*), count(distinct id) from t"), json!([[6000, 6000]]));
    api.configure(json!({"max_response_size": "1MiB"}), json!({"t": {"path": "/t", "mode": "append"}}))
        .run("run")
        .exits(1)
        .says("larger than 1MiB");
}

#[test]
fn waits_that_the_server_asks_for_are_no_failures_but_have_a_limit() {
    let api = Api::new(9, |request, left| match (request.path.as_str(), left.pop()) {
        ("/closed", _) => Response::new(429, "").with("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"),
        ("/down", _) => Response::new(502, ""),
        (_, Some(_)) if left.len() % 2 == 0 => Response::new(429, "").with("Retry-After", 0),
        (_, Some(_)) => {
            Response::new(403, "").with("X-RateLimit-Remaining", 0).with("X-RateLimit-Reset", 1_500_000_000)
        }
        (_, None) => Response::ok(json!([{"id": 1}])),
    });
    api.configure(json!({"rate_limit": "6000/min"}), json!({"t": {"path": "/t", "key": "id"}})).run("run").exits(0);
    api.sync(json!({"path": "/closed"})).exits(1).says("asks for a wait");
    api.server.requests();
    api.sync(json!({"path": "/down"})).exits(1).says("502 Bad Gateway");
    assert_eq!(api.server.requests().len(), 6);
}

#[test]
fn a_rate_limit_that_names_no_wait_gets_a_minute() {
    let api = Api::new(1, |request, left| match request.path.as_str() {
        "/github" => Response::new(403, json!({"message": "You have exceeded a secondary rate limit."})),
        "/bare" => Response::new(429, ""),
        _ => left.pop().map_or_else(|| Response::ok(json!([{"id": 1}])), |_| Response::new(429, "")),
    });
    for (path, backoff) in [("/github", "10ms"), ("/bare", "1s")] {
        api.configure(json!({"backoff": backoff}), json!({"t": {"path": path}}));
        let mut child = api.folder.command("run").spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("asks for a wait of 60 s")));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(api.server.requests().len(), 1);
    }
    api.sync(json!({})).exits(0);
    api.configure(json!({"backoff": "1ms"}), json!({"u": {"path": "/bare"}})).run("run").exits(1).says("rate_limit");
}

#[test]
fn a_proxy_is_used() {
    let (api, proxy) =
        (Api::new(0, |_, _| Response::new(500, "")), Server::start(|_| Response::ok(json!([{"id": 1}]))));
    api.configure(json!({"proxy": proxy.url}), json!({"t": {"path": "/t"}})).run("run").exits(0);
    assert!(api.server.requests().is_empty() && api.live("t") == "1");
}

#[test]
fn a_signal_ends_the_wait_for_a_silent_server() {
    let api = Api::new(1, |_, records| Response::ok(json!(records)));
    api.configure(json!({"timeout": "1h"}), json!({"t": {"path": "/t"}})).server.fail_at(0, Fault::Silence);
    let child = api.folder.command("run").spawn().unwrap();
    crate::pair::wait_until("the request", || !api.server.requests().is_empty());
    assert!(std::process::Command::new("kill").arg(child.id().to_string()).status().unwrap().success());
    crate::support::Run::from(child.wait_with_output().unwrap()).exits(1).says("stopped by a signal");
}
