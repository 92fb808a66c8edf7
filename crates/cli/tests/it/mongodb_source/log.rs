//! What is special to change streams.

use alluvion_testing::mongodb::Server;
use alluvion_testing::mongodb::bson::{RawDocumentBuf, doc, rawdoc};
use serde_json::json;

use super::{LOG, on, with};
use crate::pair::wait_until;
use crate::support::WAREHOUSE;

const LIVE: &str = "select _id, n from t where not _sync_deleted order by 1";

#[test]
fn a_replace_a_huge_update_and_an_update_of_what_is_gone_are_followed() {
    let pair = with([1, 2, 3].map(|id| doc! {"_id": id, "n": id, "tags": ["a", "b"]}));
    pair.sync(LOG);
    pair.source.collection("t").replace_one(doc! {"_id": 1}, doc! {"tags": ["c"]}).run().unwrap();
    pair.source.set("t", doc! {"_id": 2}, doc! {"big": "x".repeat(9 << 20)});
    pair.source.set("t", doc! {"_id": 3}, doc! {"n": 4});
    pair.source.delete("t", doc! {"_id": 3});
    pair.sync(LOG);
    assert_eq!(
        pair.rows("select n, length(big), _sync_deleted from t order by _id"),
        json!([[null, null, false], [2, 9 << 20, false], [3, null, true]])
    );
    assert_eq!(
        pair.rows("select string_agg(value, '' order by value) from t__tags where not _sync_deleted"),
        json!([["abc"]])
    );
}

#[test]
fn a_collection_that_is_gone_stops_the_run_and_one_in_its_place_is_copied() {
    let pair = with([doc! {"_id": 1, "n": 1}]);
    let name = |collection: &str| format!("{}.{collection}", pair.source.name);
    let rename = |from: &str, to: &str| {
        Server::shared()
            .named("admin")
            .command(doc! {"renameCollection": name(from), "to": name(to), "dropTarget": true})
    };
    pair.sync(LOG);
    pair.source.insert("shadow", [doc! {"_id": 2, "n": 2}]);
    rename("shadow", "t");
    pair.sync(LOG).says("rename");
    rename("t", "away");
    assert_ne!(pair.run("sync", LOG).code, Some(0));
    assert_eq!(pair.rows(LIVE), json!([[2, 2]]));

    pair.source.command(doc! {"dropDatabase": 1});
    for id in [3, 4] {
        pair.source.insert("t", [doc! {"_id": id, "n": id}]);
        pair.sync(LOG);
    }
    assert_eq!(pair.rows(LIVE), json!([[3, 3], [4, 4]]));
}

#[test]
fn a_position_that_has_left_the_oplog_stops_the_run() {
    let server = Server::start(&["--replSet=rs", "--oplogSize=1", "--syncdelay=1"]);
    let (pair, oplog) = (on(&server, [doc! {"_id": 1, "n": 1}]), server.named("local").collection("oplog.rs"));
    pair.sync(LOG);
    pair.source.set("t", doc! {}, doc! {"n": 2});
    wait_until("the oplog is cut", || {
        pair.source.insert("noise", [doc! {"pad": "x".repeat(400_000)}]);
        oplog.count_documents(doc! {"ns": format!("{}.t", pair.source.name)}).run().is_ok_and(|count| count == 0)
    });
    pair.run("sync", LOG).exits(1).says("oplog no longer reaches").says("--full-refresh");
    pair.sync(&format!("{LOG} --full-refresh"));
    assert_eq!(pair.rows(LIVE), json!([[1, 2]]));
}

#[test]
fn a_server_that_was_restored_to_before_the_position_is_refused() {
    let mut server = Server::start(&["--replSet=rs"]);
    let pair = on(&server, [doc! {"_id": 1, "n": 1}]);
    pair.sync(LOG);
    server.back_up();
    server.named(&pair.source.name).set("t", doc! {}, doc! {"n": 2});
    assert_eq!(pair.read(LOG), 1);
    server.restore();
    pair.run("sync", LOG).exits(1).says("restored");
}

#[test]
fn check_names_what_the_log_needs() {
    let server = Server::start(&[]);
    let pair = on(&server, [doc! {"n": 1}]);
    pair.sync("");
    pair.folder.write(
        "alluvion.yml",
        format!("syncs: {{s: {{source: '{}', destination: other.duckdb, extract: log}}}}", pair.source.url()),
    );
    pair.folder.run("check").exits(1).says("--replSet");
    with([doc! {"n": 1}]).run("sync", &format!("{LOG} --key n")).exits(0).says("only by its `_id`");

    pair.source.command(doc! {"createUser": "app", "pwd": "p@ss/word", "roles": ["read"]});
    for (password, code) in [("p@ss/word", 0), ("wrong-secret", 1)] {
        let source = json!({"type": "mongodb", "url": pair.source.url(), "user": "app", "password": password});
        pair.folder.write(
            "alluvion.yml",
            json!({"syncs": {"s": {"source": source, "destination": WAREHOUSE, "schema": "s"}}}).to_string(),
        );
        assert!(!pair.folder.run("run").exits(code).stderr.contains(password));
    }
}

#[test]
fn a_document_that_is_not_valid_bson_is_named_or_rejected() {
    let (pair, mut bytes) = (with([doc! {"_id": 1, "n": 1}]), rawdoc! {"_id": 2, "text": "~"}.into_bytes());
    pair.sync(LOG);
    bytes.iter_mut().filter(|byte| **byte == b'~').for_each(|byte| *byte = 0xff);
    let insert = rawdoc! {"insert": "t", "documents": [RawDocumentBuf::from_bytes(bytes).unwrap()]};
    pair.source.client.database(&pair.source.name).run_raw_command(insert).run().unwrap();
    pair.source.insert("t", [doc! {"_id": 3, "n": 3}]);
    pair.run("sync", LOG).exits(1).says("the _id 2 is not valid BSON");
    pair.sync(&format!("{LOG} --on-error reject"));
    assert_eq!(
        (pair.rows(LIVE), pair.rows("select count(*) from _alluvion.rejected")),
        (json!([[1, 1], [3, 3]]), json!([[1]]))
    );
}

#[test]
fn a_history_needs_post_images_and_a_merge_beside_it_does_not() {
    let pair = with([doc! {"_id": 1, "n": 0}]);
    pair.source.insert("u", [doc! {"_id": 1, "n": 0}]);
    let sync = json!({
        "source": pair.source.url(), "destination": WAREHOUSE, "extract": "log", "tables": {"t": {"mode": "history"}, "u": {}},
    });
    let run = || pair.folder.write("alluvion.yml", json!({"syncs": {"shop": sync}}).to_string()).ok("run");
    run().says("changeStreamPreAndPostImages");
    pair.source.command(doc! {"collMod": "t", "changeStreamPreAndPostImages": {"enabled": true}});
    run();
    for (collection, n) in [("t", 1), ("t", 2), ("u", 1), ("u", 2)] {
        pair.source.set(collection, doc! {"_id": 1}, doc! {"n": n});
    }
    run();
    assert_eq!(pair.rows("select n from t order by _sync_version"), json!([[0], [1], [2]]));
    assert_eq!(pair.rows("select n from u"), json!([[2]]));

    for (enabled, n) in [(false, 3), (true, 4), (true, 5)] {
        pair.source.command(doc! {"collMod": "t", "changeStreamPreAndPostImages": {"enabled": enabled}});
        pair.source.set("t", doc! {"_id": 1}, doc! {"n": n});
    }
    run().says("may be missing");
    assert_eq!(pair.rows("select n from t order by _sync_version"), json!([[0], [1], [2], [5]]));
}

const APPEND: &str = "--extract log --table t --mode append";
const CHANGES: &str = "select _id, n, _sync_op from t where _sync_op <> 'copy' order by _sync_seq";

#[test]
fn an_appended_update_has_its_own_values_with_or_without_post_images() {
    for has_images in [true, false] {
        let pair = with([1, 2].map(|id| doc! {"_id": id, "n": 0}));
        pair.source.command(doc! {"collMod": "t", "changeStreamPreAndPostImages": {"enabled": has_images}});
        pair.sync(APPEND);
        for (id, n) in [(1, 1), (2, 7), (1, 2), (1, 3)] {
            pair.source.set("t", doc! {"_id": id}, doc! {"n": n});
        }
        pair.source.delete("t", doc! {"_id": 2});
        pair.sync(APPEND);
        assert_eq!(
            pair.rows(CHANGES),
            json!([[1, 1, "update"], [2, 7, "update"], [1, 2, "update"], [1, 3, "update"], [2, null, "delete"]])
        );
    }
}

#[test]
fn an_appended_table_stops_only_for_a_version_that_the_server_no_longer_has() {
    let server = Server::start(&["--replSet=rs", "--setParameter=minSnapshotHistoryWindowInSeconds=5"]);
    let pair = on(&server, [1, 2].map(|id| doc! {"_id": id, "n": 0}));
    let long_ago = |updates: &[(i32, i32)]| {
        updates.iter().for_each(|(id, n)| pair.source.set("t", doc! {"_id": id}, doc! {"n": n}));
        let database = pair.source.client.database(&pair.source.name);
        let time = database.run_command(doc! {"ping": 1}).run().unwrap().get_timestamp("operationTime").unwrap();
        wait_until("the snapshot is gone", || {
            pair.source.insert("noise", [doc! {}]);
            database
                .run_command(doc! {"find": "t", "readConcern": {"level": "snapshot", "atClusterTime": time}})
                .run()
                .is_err()
        });
    };
    pair.sync(APPEND);
    long_ago(&[(1, 1), (2, 2)]);
    pair.sync(APPEND);
    long_ago(&[(1, 3), (1, 4)]);
    pair.run("sync", APPEND).exits(1).says("collMod").says("alluvion reset --table main.t");
    assert_eq!(pair.rows(CHANGES), json!([[1, 1, "update"], [2, 2, "update"]]));

    pair.source.command(doc! {"collMod": "t", "changeStreamPreAndPostImages": {"enabled": true}});
    pair.run("reset", "--table main.t").exits(0);
    pair.sync(APPEND);
    long_ago(&[(1, 5), (1, 6)]);
    pair.sync(APPEND);
    assert_eq!(pair.rows("select n from t where _id = 1 order by _sync_seq"), json!([[0], [1], [4], [5], [6]]));
}
