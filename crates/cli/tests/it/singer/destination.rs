//! A Singer target as a destination.

use alluvion_testing::web::{Response, Server};
use serde_json::json;

use crate::support::Folder;

#[test]
fn an_emptied_source_activates_no_version_unless_that_is_allowed() {
    for keys in ["key: id, nested: json", "nested: json"] {
        let folder = Folder::new();
        let target = json!({"type": "singer", "command": ["sh", "-c", "cat >>got"], "state": "state.json"});
        let activations = || folder.read("got").matches("ACTIVATE_VERSION").count();
        folder.write("alluvion.yml", format!("syncs: {{s: {{source: orders.jsonl, destination: {target}, {keys}}}}}"));
        folder.write("orders.jsonl", "{\"id\":1}\n{\"id\":2}\n{\"id\":3}\n").ok("run");
        folder.write("orders.jsonl", "{\"id\":1}\n{\"id\":2}\n").ok("run");
        let before = activations();
        folder.write("orders.jsonl", "").run("run").exits(1).says("would delete 2 of the table's 2 rows");
        assert_eq!(activations(), before);
        folder.ok("run --allow-mass-delete");
        assert_eq!(activations(), before + 1);
        folder.ok("run");
    }
}

#[test]
fn the_recent_windows_of_a_report_are_no_new_version() {
    let (folder, server) = (Folder::new(), Server::start(|_| Response::ok(json!([{"id": 1}]))));
    let start = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(5 * 24)).strftime("%F").to_string();
    let report = json!({
        "path": "/t", "key": ["_window_start", "id"], "start": start, "window": "1d", "params": {"day": "{window.start}"},
    });
    let target = json!({"type": "singer", "command": ["sh", "-c", "cat >>got"], "state": "state.json"});
    let sync =
        json!({"source": {"type": "http", "base_url": server.url}, "destination": target, "tables": {"t": report}});
    folder.write("alluvion.yml", json!({"syncs": {"s": sync}}).to_string()).ok("run");
    folder.write("got", "").ok("run");
    let got = folder.read("got");
    assert!(got.contains("RECORD") && !got.contains("ACTIVATE_VERSION"), "{got}");
}
