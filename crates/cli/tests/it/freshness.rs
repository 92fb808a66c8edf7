//! `_alluvion.freshness`, and what `status` says of it.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::pair::wait_until;
use crate::postgres_source::Pair;
use crate::site::Site;
use crate::support::Folder;

const SYNCED: &str = "select table_name, synced_at from _alluvion.freshness order by 1";

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn every_good_run_moves_it_and_only_a_change_moves_the_last_change() {
    for site in Site::both() {
        let status =
            || ["checked_at", "changed_at"].map(|field| time(&site.run("status", "").json()["tables"][0][field]));
        let records = [json!({"id": 1, "items": [1]}), json!({"id": 2})];
        site.sync(&records, "--key id");
        let ([_, changed], before) = (status(), Timestamp::now());
        site.sync(&records, "--key id");
        let synced = site.rows(SYNCED);
        assert_eq!([&synced[0][0], &synced[1][0], &synced[2]], [&json!("t"), &json!("t__items"), &Value::Null]);
        assert!(time(&synced[1][1]) > before);
        assert_eq!(status()[0], time(&synced[0][1]));
        assert!((changed..before).contains(&status()[1]));

        site.run("sync", "--key id --dry-run");
        site.run("verify", "--repair");
        site.folder.write("t.jsonl", "{\"id\": null}\n");
        site.try_sync("--key id").exits(1);
        assert_eq!((site.rows(SYNCED), status()[0]), (synced.clone(), time(&synced[0][1])));
        site.sync(&records[..1], "--key id");
        assert!(status()[1] > time(&synced[0][1]));
        site.run("reset", "--table t --drop");
        assert_eq!(site.rows(SYNCED), json!([]));
    }
}

#[test]
fn a_quiet_log_stays_fresh_and_a_table_that_has_left_it_is_marked() {
    let pair = Pair::new("create table t (id int primary key); create table u (id int primary key)").into_postgres();
    pair.sync("--extract log");
    let before = Timestamp::now();
    pair.sync("--extract log --table t");
    let is_fresh = |since| [0, 1].map(|at| time(&pair.rows(SYNCED)[at][1]) > since);
    assert_eq!(is_fresh(before), [true, false]);
    let tables = &pair.run("status", "--json").json()["tables"];
    assert_eq!([&tables[0]["is_synced"], &tables[1]["is_synced"]], [true, false]);

    let (before, follower) = (Timestamp::now(), pair.follow("--extract log --table t"));
    wait_until("the follower has stored its freshness", || is_fresh(before) == [true, false]);
    follower.terminate().exits(0);
}

#[test]
fn a_table_that_the_project_no_longer_has_is_marked() {
    let folder = Folder::new();
    let project =
        |tables| format!("syncs:\n  shop:\n    source: in/\n    destination: warehouse.duckdb\n    tables: {tables}\n");
    folder.write("in/a.csv", "id\n1\n").write("in/b.csv", "n\n1\n").write("alluvion.yml", project("[a, b]")).ok("run");
    let status = folder.write("alluvion.yml", project("[a]")).ok("status").stdout;
    let marked: Vec<&str> = status.lines().filter(|line| line.contains("no longer synced")).collect();
    assert!(matches!(marked[..], [only] if only.contains("main.b")), "{status}");
}
