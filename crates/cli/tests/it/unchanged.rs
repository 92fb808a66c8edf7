//! `unchanged: keep`: which rows a run leaves as they are, and what makes it write them again.

use serde_json::{Value, json};

use crate::postgres_source::Pair;
use crate::site::{Site, counts};
use crate::support::{Folder, WAREHOUSE};

fn order(id: u32, note: &str) -> Value {
    json!({"id": id, "note": note, "items": [{"sku": "a", "tags": [1, 2]}, {"sku": "b"}]})
}

fn orders(ids: std::ops::RangeInclusive<u32>) -> Vec<Value> {
    ids.map(|id| order(id, "first")).collect()
}

#[test]
fn only_records_that_differ_are_written_and_the_rest_is_not_swept() {
    for site in Site::both() {
        let mut records = orders(1..=200);
        site.sync(&records, "--key id");
        let stamps = "select _sync_job_id, _sync_loaded_at, _sync_deleted from t__items where t__sync_id = '9'";
        let before = site.rows(stamps);
        let run = site.run("sync", "--key id");
        assert_eq!([0, 1, 2].map(|table| counts(&run, table)), [[0, 0, 0, 200], [0, 0, 0, 400], [0, 0, 0, 400]]);

        records[0]["note"] = Value::Null;
        records[1]["items"][0]["tags"] = json!([2, 1]);
        records[2]["items"][0]["tags"] = json!([1, 2, null]);
        records[3] = order(201, "first");
        assert_eq!(site.sync(&records, "--key id --dry-run"), [1, 3, 1, 196]);
        assert_eq!(site.sync(&records, "--key id"), [1, 3, 1, 196]);
        records.push(order(4, "first"));
        assert_eq!(site.sync(&records, "--key id"), [0, 1, 0, 200], "a key that returns");
        assert_eq!(site.rows(stamps), before);
        assert_eq!(
            site.rows("select cast(sum(rows_unchanged) as int) from _alluvion.job_tables where table_name = 't'"),
            json!([[596]])
        );
        site.run("verify", "");
    }
}

#[test]
fn rows_that_somebody_has_deleted_come_back_and_those_added_are_swept() {
    for site in Site::both() {
        let records = orders(1..=9);
        site.sync(&records, "--key id");
        // No table's number of rows changes.
        site.execute(
            "update t set id = 77, _sync_id = '77' where id = 1; \
             update t__items__tags set t__sync_id = '77', _sync_id = 'x' where _sync_id = '2#0#1'",
        );
        assert_eq!(site.sync(&records, "--key id"), [1, 1, 1, 7]);
        site.execute("update t set _sync_deleted = true where id = 3; delete from t__items where t__sync_id = '4'");
        assert_eq!(site.sync(&records, "--key id"), [0, 2, 0, 7]);
        assert_eq!(site.sync(&records, "--key id"), [0, 0, 0, 9]);
        site.run("verify", "");
    }
}

#[test]
fn a_sweep_takes_the_children_of_roots_that_go_or_shrink_and_those_without_a_root() {
    for site in Site::both() {
        let live_tags = || site.rows("select cast(count(*) as int) from t__items__tags where not _sync_deleted");
        let mut records = orders(1..=9);
        site.sync(&records, "--key id");
        records.pop();
        records[0]["items"] = json!([]);
        assert_eq!((site.sync(&records, "--key id"), live_tags()), ([0, 1, 1, 7], json!([[14]])));
        site.execute("delete from t where id = 8");
        records.pop();
        assert_eq!((site.sync(&records, "--key id"), live_tags()), ([0, 0, 0, 7], json!([[12]])));
    }
}

#[test]
fn a_refresh_or_a_repair_mends_edited_values_and_a_dropped_column_is_filled_again() {
    let (site, records) = (Site::duckdb(), orders(1..=3));
    site.sync(&records, "--key id");
    for (command, flags) in [("sync", "--key id --full-refresh"), ("verify", "--repair")] {
        site.execute("update t set note = 'edited' where id = 2");
        site.run(command, flags);
        assert_eq!(site.sync(&records, "--key id"), [0, 0, 0, 3]);
        site.run("verify", "");
    }
    site.execute("alter table t__items drop column sku");
    assert_eq!(site.sync(&records, "--key id"), [0, 3, 0, 0]);
    site.run("verify", "");
}

#[test]
fn a_repair_does_not_vouch_for_a_change_that_it_overlooks() {
    for (mode, expected) in [("merge", [0, 1, 0, 0]), ("replace", [1, 0, 1, 0])] {
        let (site, flags) = (Site::duckdb(), format!("--key id --column-key items=sku --mode {mode}"));
        site.sync(&[json!({"id": 1, "items": [{"sku": "a"}, {"sku": "b"}]})], &flags);
        let reordered = [json!({"id": 1, "items": [{"sku": "b"}, {"sku": "a"}]})];
        site.folder.write("t.jsonl", reordered[0].to_string());
        site.run("verify", "--repair");
        assert_eq!(site.sync(&reordered, &flags), expected);
        assert_eq!(site.rows("select sku from t__items order by _sync_index"), json!([["b"], ["a"]]));
    }
}

#[test]
fn a_table_that_is_restored_from_a_backup_is_written_again() {
    for site in Site::both() {
        site.sync(&[order(1, "old"), order(2, "old")], "--key id");
        site.execute("create table backup as select * from t");
        let records = [order(1, "new"), order(2, "old"), order(3, "new")];
        site.sync(&records, "--key id");
        site.execute("delete from t; insert into t select * from backup");
        assert_eq!(site.sync(&records, "--key id"), [1, 2, 0, 0]);
        assert_eq!(site.sync(&records[1..], "--key id"), [0, 0, 1, 2]);
        site.execute("delete from t where _sync_deleted");
        assert_eq!(site.sync(&records[1..], "--key id"), [0, 0, 0, 2], "a purge is no restore");
    }
}

#[test]
fn a_sync_that_takes_a_table_over_trusts_no_digest_made_under_other_rules() {
    let folder = Folder::new();
    let run = |name: &str, settings: &str, records: &str| {
        let sync = format!("{{source: t.jsonl, destination: {WAREHOUSE}, key: id, adopt: true, {settings}}}");
        folder.write("alluvion.yaml", format!("syncs:\n  {name}: {sync}\n")).write("t.jsonl", records).ok("run");
        folder.rows_in(WAREHOUSE, "select v from t")
    };
    let (a, b) = (r#"{"id": 1, "v": "a"}"#, r#"{"id": 1, "v": "b"}"#);
    run("one", "mode: replace", a);
    run("two", "mode: merge", &format!("{b}\n{{\"id\": 2}}"));
    run("two", "mode: merge", b);
    assert_eq!(run("three", "deletes: hard", b), json!([["b"]]));
    assert_eq!(run("four", "mode: replace", a), json!([["a"]]));
}

#[test]
fn a_new_or_wider_column_rewrites_only_values_that_it_would_leave_misspelled() {
    let site = Site::duckdb();
    let sync = |more: &str| {
        site.folder.write("t.jsonl", format!("{{\"id\": 1, \"n\": 7, \"at\": \"2024-01-31\"}}\n{more}"));
        counts(&site.run("sync", "--key id"), 0)
    };
    sync("");
    let second = "{\"id\": 2, \"n\": 1.10, \"at\": \"2024-01-31T10:00:00\", \"new\": [1]}\n";
    assert_eq!(sync(second), [1, 0, 0, 1]);
    let third = format!("{second}{{\"id\": \"three\", \"n\": \"many\"}}\n");
    assert_eq!(sync(&third), [1, 1, 0, 1]);
    assert_eq!(site.rows("select n from t order by id"), json!([["7"], ["1.10"], ["many"]]));
    assert_eq!(sync(&third), [0, 0, 0, 3]);
}

#[test]
fn a_run_that_rewrites_leaves_no_digest_behind() {
    let (site, first, second) = (Site::duckdb(), orders(1..=99), [order(1, "second")]);
    let digests = || site.rows("select count(*) from _alluvion.digests");
    site.sync(&first, "--key id");
    assert_eq!(digests(), json!([[2]]));
    assert_eq!(site.sync(&second, "--key id --unchanged rewrite --deletes ignore"), [0, 1, 0, 0]);
    assert_eq!(digests(), json!([[0]]));
    assert_eq!(site.sync(&first, "--key id"), [0, 99, 0, 0]);
    site.folder.ok(&format!("reset {WAREHOUSE} --table t --drop"));
    assert_eq!(digests(), json!([[0]]));

    for (spelling, expected) in [("celigo", [0, 1, 0, 0]), ("sdc", [0, 1, 0, 0]), ("none", [0, 0, 0, 1])] {
        let flags = format!("--key id --system-columns {spelling} --table {spelling}");
        site.sync(&second, &flags);
        assert_eq!(site.sync(&second, &flags), expected, "{spelling}");
    }
}

#[test]
fn a_replace_that_changes_nothing_writes_nothing() {
    for site in Site::both() {
        let mut records = [json!({"a": 1, "b": "x"}), json!({"a": 2, "b": "y"})];
        site.sync(&records, "");
        let before = site.rows("select * from t");
        assert_eq!(site.sync(&records, ""), [0, 0, 0, 2]);
        assert_eq!(site.rows("select * from t"), before);
        site.execute("delete from t where a = 1");
        assert_eq!(site.sync(&records, ""), [2, 0, 1, 0]);
        site.sync(&records, "--system-columns none --table bare");
        site.execute("update bare set a = 9 where a = 1");
        assert_eq!(site.sync(&records, "--system-columns none --table bare"), [2, 0, 2, 0], "no ids");
        records.swap(0, 1);
        assert_eq!(site.sync(&records, ""), [2, 0, 2, 0], "another order");
        (records[0]["b"], records[1]["b"]) = (json!("x"), json!("y"));
        assert_eq!(site.sync(&records, ""), [2, 0, 2, 0], "swapped values");
    }
}

#[test]
fn a_digest_tells_nothing_of_a_masked_or_excluded_value() {
    let folder = Folder::new();
    let sync =
        "{source: t.jsonl, destination: warehouse.duckdb, key: id, exclude: [pin], columns: {email: {mask: set_null}}}";
    folder.write("alluvion.yaml", format!("syncs:\n  people: {sync}\n"));
    folder.write("t.jsonl", r#"{"id": 1, "email": "ann@example.com", "pin": 1}"#).ok("run");
    let run = folder.write("t.jsonl", r#"{"id": 1, "email": "bob@example.com", "pin": 2}"#).ok("run --json");
    assert_eq!(counts(&run, 0), [0, 0, 0, 1]);
}

#[test]
fn a_file_whose_rows_were_kept_can_still_be_corrected() {
    let site = Site::duckdb();
    site.sync(&orders(1..=2), "--key id");
    site.sync(&orders(1..=3), "--key id");
    site.sync(&orders(2..=3), "--key id --extract incremental");
    assert_eq!(site.rows("select id from t where _sync_deleted"), json!([[1]]));
}

const ROWS: &str = "create table t (id int primary key, n int, price numeric(9, 2), ratio float8, at timestamptz, \
    day date, is_on bool, code uuid, tags text[], doc jsonb); \
    insert into t select i, i, i / 4.0, i / 3.0, now(), current_date, true, gen_random_uuid(), '{a}', '{\"a\": 1}' \
    from generate_series(1, 300) as i";

#[test]
fn a_cursor_that_reads_rows_again_keeps_them_through_wider_types() {
    for pair in Pair::either(ROWS) {
        let again = |sql: &str| {
            pair.folder.ok(&format!("reset '{}' --table t", pair.destination()));
            counts(&pair.after(sql, "--cursor at --json"), 0)
        };
        pair.sync("--cursor at");
        assert_eq!(
            counts(&pair.after("update t set n = n + id % 2 where id < 7", "--cursor at --json"), 0),
            [0, 3, 0, 3]
        );
        let wider =
            "alter table t alter id type bigint, alter n type numeric(12, 1), alter day type timestamp, add more text";
        assert_eq!(again(wider), [0, 0, 0, 300]);
        let swapped = "alter table t rename n to x; alter table t rename price to n; alter table t rename x to price";
        again(swapped);
        pair.run("verify", "").exits(0);
    }
}

#[test]
fn the_sign_of_a_zero_and_an_array_that_becomes_text_are_changes() {
    let rows = "create table t (id int primary key, f float8, a text[]); insert into t values (1, 0, '{a,b}')";
    for pair in Pair::either(rows) {
        pair.sync("");
        assert_eq!(counts(&pair.after("update t set f = '-0'", "--json"), 0), [0, 1, 0, 0]);
        pair.after("alter table t alter a type text", "");
        assert_eq!(pair.rows("select a from t"), json!([["{a,b}"]]));
        assert_eq!(counts(&pair.after("select 1", "--json"), 0), [0, 0, 0, 1]);
    }
}

#[test]
fn a_new_copy_under_a_log_keeps_what_the_log_has_brought() {
    for pair in Pair::either(ROWS) {
        pair.sync("--extract log");
        for id in 1..=10 {
            pair.after(
                &format!("update t set n = 0 where id % 100 = {id} or (id > 150 and {id} = 2)"),
                "--extract log",
            );
        }
        pair.after("delete from t where id = 20", "--extract log");
        pair.folder.ok(&format!("reset '{}' --table t", pair.destination()));
        // The log has overwritten the first value, whose digest must not count any more.
        assert_eq!(counts(&pair.after("update t set n = 1 where id = 1", "--extract log --json"), 0), [0, 1, 0, 298]);
        pair.run("verify", "").exits(0);
    }
}
