//! `mode: history` from files: its times, its settings, and the ways into it and out of it.

use alluvion_testing::snowflake;
use serde_json::{Value, json};

use crate::site::Site;
use crate::support::Folder;

const HISTORY: &str = "--key id --mode history";
const VERSIONS: &str = "select id, _sync_version, note, _sync_deleted from t order by 1, 2";
const ITEMS_NOW: &str = "select t__sync_id, sku from t__items where _sync_valid_to is null order by 1, 2";

/// A query for the versions that are misnumbered, overlap, or leave a gap without a delete.
pub fn faults(table: &str, key: &str) -> String {
    format!(
        "select * from (
        select *, row_number() over later as place, lead(_sync_valid_from) over later as next_from from {table}
        window later as (partition by {key} order by _sync_version)
    ) as v
    where place <> _sync_version or _sync_valid_to < _sync_valid_from or (_sync_deleted and _sync_valid_to is null)
        or case when _sync_deleted then _sync_valid_to > next_from else _sync_valid_to is distinct from next_from end"
    )
}

fn order(id: u32, note: &str, skus: &[&str]) -> Value {
    json!({"id": id, "note": note, "items": skus.iter().map(|sku| json!({"sku": sku})).collect::<Vec<_>>()})
}

#[track_caller]
fn versions(site: &Site) -> Value {
    assert_eq!(site.rows(&faults("t", "id")), json!([]));
    site.rows(VERSIONS)
}

#[test]
fn a_child_alone_makes_a_version_and_a_key_that_returns_does_too() {
    for site in Site::both() {
        let first = [order(1, "a", &["x", "y"]), order(2, "b", &["z"]), order(3, "c", &[])];
        assert_eq!(site.sync(&first, HISTORY), [3, 0, 0, 0]);
        assert_eq!(site.sync(&[order(1, "a", &["y", "x"]), order(3, "c", &[])], HISTORY), [0, 1, 1, 1]);
        assert_eq!(site.sync(&first, HISTORY), [1, 1, 0, 1]);
        let expected = json!([
            [1, 1, "a", false],
            [1, 2, "a", false],
            [1, 3, "a", false],
            [2, 1, "b", true],
            [2, 2, "b", false],
            [3, 1, "c", false]
        ]);
        assert_eq!(versions(&site), expected);
        assert_eq!(site.sync(&first, HISTORY), [0, 0, 0, 3]);
        for (flag, counts) in [("--full-refresh", [0, 0, 0, 3]), ("--unchanged rewrite", [0, 3, 0, 0])] {
            assert_eq!(site.sync(&first, &format!("{HISTORY} {flag}")), counts);
            assert_eq!(versions(&site), expected);
        }
        assert_eq!(site.rows(ITEMS_NOW), json!([["1", "x"], ["1", "y"], ["2", "z"]]));
        let key = &site.run("schema", "").json()["tables"][1]["primary_key"];
        assert_eq!(*key, json!(["t__sync_id", "_sync_version", "_sync_index"]));
    }
}

#[test]
fn a_time_cursor_dates_a_version_but_never_before_the_one_before() {
    for site in Site::both() {
        let flags = format!("{HISTORY} --cursor at --extract full --deleted-field gone");
        for (note, at, gone) in [
            ("a", "03-01", false),
            ("b", "04-01", false),
            ("c", "02-01", false),
            ("d", "05-01", true),
            ("c", "04-15", false),
        ] {
            site.sync(&[json!({"id": 1, "note": note, "at": format!("2024-{at}T00:00:00Z"), "gone": gone})], &flags);
        }
        let months = "select note, cast(extract(month from _sync_valid_from) as int) as since, \
                      cast(extract(month from _sync_valid_to) as int) as until from t order by _sync_version";
        assert_eq!(site.rows(months), json!([["a", 3, 4], ["b", 4, 4], ["c", 4, 5], ["c", 5, null]]));
        site.sync(&[json!({"id": 1, "note": "e", "at": "9999-12-31T00:00:00Z"})], &flags);
        assert_eq!(site.rows("select note from t where _sync_valid_from = _sync_extracted_at"), json!([["e"]]));
    }
}

#[test]
fn each_dated_record_of_one_load_is_a_version_and_a_reread_adds_none() {
    let record = |(id, note, month): (u32, &str, u32)| {
        let at = format!("2024-{month:02}-01T00:00:00Z");
        json!({"id": id, "note": note, "at": at, "gone": note == "gone", "items": [{"sku": note}]})
    };
    let months = "select id, t.note, cast(extract(month from t._sync_valid_from) as int) as since, \
                  cast(extract(month from t._sync_valid_to) as int) as until, sku \
                  from t left join t__items i on i.t__sync_id = t._sync_id and i._sync_version = t._sync_version \
                  order by id, t._sync_version";
    for site in Site::both() {
        let flags = format!("{HISTORY} --cursor at --extract full --deleted-field gone --where \"note <> 'out'\"");
        let mut records = [
            (1, "c", 3),
            (1, "a", 1),
            (1, "lost", 2),
            (1, "b", 2),
            (2, "a", 1),
            (2, "gone", 2),
            (3, "a", 1),
            (3, "out", 2),
        ]
        .map(record)
        .to_vec();
        site.sync(&records, &flags);
        let first = json!([[1, "a", 1, 2, "a"], [1, "b", 2, 3, "b"], [1, "c", 3, null, "c"], [2, "a", 1, 2, "a"]]);
        assert_eq!(site.rows(months), first);
        for more in ["", "--unchanged rewrite", "--full-refresh"] {
            site.sync(&records, &format!("{flags} {more}"));
            assert_eq!(site.rows(months), first);
        }

        records.extend([(1, "a", 4), (1, "gone", 5), (1, "c", 6), (2, "d", 7), (2, "e", 8)].map(record));
        for _ in 0..2 {
            site.sync(&records, &flags);
            let expected = json!([
                [1, "a", 1, 2, "a"],
                [1, "b", 2, 3, "b"],
                [1, "c", 3, 4, "c"],
                [1, "a", 4, 5, "a"],
                [1, "c", 6, null, "c"],
                [2, "a", 1, 2, "a"],
                [2, "d", 7, 8, "d"],
                [2, "e", 8, null, "e"]
            ]);
            assert_eq!((site.rows(months), site.rows(&faults("t", "id"))), (expected, json!([])));
        }
        site.run("verify", "");
    }
}

/// For a destination with a dialect of its own.
pub fn check_dated_versions(folder: &Folder, url: &str) {
    let sync = format!("sync dated '{url}' --table dated {HISTORY} --cursor day --where \"plan <> 'none'\"");
    for (name, days) in [("a", [(1, "free"), (2, "pro"), (3, "team")]), ("b", [(1, "free"), (4, "pro"), (5, "max")])] {
        let lines = days.map(|(day, plan)| format!("1,2024-03-0{day},{plan}\n")).concat();
        let other = if name == "a" { "2,2024-03-01,free" } else { "2,2024-03-02,none" };
        folder.write(&format!("dated/{name}/dated.csv"), format!("id,day,plan\n{lines}{other}\n")).ok(&sync);
    }
    let versions = folder.rows_in(url, "select plan, _sync_deleted from dated order by id, _sync_version");
    let expected =
        json!([["free", false], ["pro", false], ["team", false], ["pro", false], ["max", false], ["free", true]]);
    assert_eq!(versions, expected);
}

#[test]
fn dated_records_are_versions_in_the_stand_in_for_snowflake() {
    let server = snowflake::Server::shared();
    check_dated_versions(&Folder::new(), &snowflake::url(server.port(), &server.database()));
}

#[test]
fn ignored_fields_change_in_the_current_version() {
    for site in Site::both() {
        let flags = format!("{HISTORY} --history-ignore seen,items.views,tags");
        let record = |note: &str, n: usize| {
            [json!({"id": 1, "note": note, "seen": {"n": n}, "items": [{"views": n}], "tags": vec![0; n]})]
        };
        site.sync(&record("a", 1), &flags);
        site.execute("alter table t add column mine int; alter table t__tags add column mine int");
        site.execute("update t set mine = 7");
        assert_eq!(site.sync(&record("a", 3), &flags), [0, 1, 0, 0]);
        site.sync(&record("a", 2), &flags);
        site.sync(&record("b", 4), &flags);
        let sql = "select note, seen__n, views, mine, (select count(*) from t__tags g where g._sync_version = t._sync_version) \
                   from t join t__items using (_sync_version) order by t._sync_version";
        assert_eq!(site.rows(sql), json!([["a", 2, 2, 7, 2], ["b", 4, 4, null, 4]]));
    }
}

#[test]
fn a_wider_type_or_a_new_mask_adds_no_version_and_the_mask_reaches_all() {
    for site in Site::both() {
        let records = |note: &str, other: Value| [json!({"id": 1, "note": note, "n": 1}), json!({"id": 2, "n": other})];
        site.sync(&records("secret", json!(1)), HISTORY);
        site.sync(&records("private", json!(1.5)), HISTORY);
        site.sync(&records("private", json!("many")), HISTORY);
        site.sync(&records("private", json!("many")), &format!("{HISTORY} --mask note=hidden --full-refresh"));
        let expected = json!([[1, null, "1"], [1, "hidden", "1"], [2, null, "1"], [2, null, "1.5"]]);
        assert_eq!(site.rows("select id, note, n from t order by id, _sync_version limit 4"), expected);
        assert_eq!(site.rows("select count(*) from t"), json!([[5]]));
    }
}

#[test]
fn the_guard_and_verify_see_only_current_versions() {
    for site in Site::both() {
        let records = |note: &str, count: u32| (0..count).map(|id| order(id, note, &["x"])).collect::<Vec<_>>();
        for note in ["a", "b", "c"] {
            site.sync(&records(note, 1000), HISTORY);
        }
        site.write(&records("c", 400));
        site.try_sync(HISTORY).exits(1).says("would delete 600 of the table's 1000 rows");
        site.write(&records("c", 1000));
        site.run("verify", "");

        site.execute("delete from t where id = 1 and _sync_version = 3");
        assert_eq!(site.sync(&records("c", 1000), HISTORY), [1, 0, 0, 999]);
        site.execute("update t set _sync_deleted = true where id = 3 and _sync_version = 3");
        assert_eq!(site.sync(&records("c", 1000), HISTORY), [0, 1, 0, 999]);
        site.execute("update t__items set sku = 'y' where t__sync_id = '2' and _sync_version = 3");
        site.write(&records("c", 999));
        assert_eq!(site.run("verify", "--repair").json()["tables"][0]["repaired"], 2);
        site.run("verify", "");
        assert_eq!(site.rows("select count(*), max(_sync_version) from t"), json!([[3002, 4]]));
    }
}

#[test]
fn a_merged_table_becomes_a_history_in_place_and_goes_back_only_when_told() {
    for site in Site::both() {
        site.sync(&[order(1, "a", &["x", "y"]), order(2, "b", &["z"]), order(3, "c", &[])], "--key id");
        site.sync(&[order(1, "a", &["x"]), order(3, "c", &[])], "--key id");
        site.execute("create table earlier as select id, _sync_extracted_at as written from t");
        let records = [order(1, "a", &["x"]), order(3, "d", &["w"])];
        site.write(&records);
        site.try_sync(&format!("{HISTORY} --dry-run")).exits(0).says("_sync_valid_from");
        site.sync(&records, HISTORY);
        assert_eq!(
            versions(&site),
            json!([[1, 1, "a", false], [2, 1, "b", true], [3, 1, "c", false], [3, 2, "d", false]])
        );
        assert_eq!(
            site.rows("select count(*) from t join earlier using (id) where _sync_valid_from = written"),
            json!([[3]])
        );
        let items = "select sku, _sync_version, _sync_valid_to = _sync_valid_from from t__items order by 1";
        assert_eq!(site.rows(items), json!([["w", 2, null], ["x", 1, null], ["y", 0, true], ["z", 1, true]]));

        for flags in [
            "--key id",
            "--key id --full-refresh",
            "--key id --mode replace",
            "--key note --mode history --full-refresh",
        ] {
            site.try_sync(flags).exits(2).says("--drop-history");
        }
        site.try_sync("--key id --drop-history --dry-run").exits(0).says("DROP COLUMN");
        site.write(&[]);
        site.try_sync("--key id --drop-history").exits(1);
        assert_eq!(versions(&site).as_array().unwrap().len(), 4);
        site.sync(&records, "--key id --drop-history");
        assert_eq!(
            site.rows("select id, note, _sync_deleted from t order by 1"),
            json!([[1, "a", false], [2, "b", true], [3, "d", false]])
        );
        assert_eq!(site.rows("select sku from t__items order by 1"), json!([["w"], ["x"], ["z"]]));
        assert_eq!(
            site.rows("select count(*) from information_schema.columns where column_name like '_sync_v%'"),
            json!([[0]])
        );
        assert_eq!(site.sync(&records, "--key id"), [0, 0, 0, 2]);
    }
}

#[test]
fn a_corrected_file_gives_new_versions_and_spares_those_of_later_files() {
    for site in Site::both() {
        let sync = || {
            site.folder
                .ok(&format!("sync 'drop/*.jsonl' '{}' --table t --extract incremental {HISTORY}", site.address()))
        };
        let file = |name: &str, records: &[Value]| {
            site.folder.write(
                &format!("drop/{name}.jsonl"),
                records.iter().map(|record| format!("{record}\n")).collect::<String>(),
            );
            sync();
        };
        file("1", &[order(1, "a", &["x"]), order(2, "a", &["x"]), order(3, "a", &["x"]), order(4, "a", &["x"])]);
        file("2", &[order(1, "b", &["y"])]);
        file("1", &[order(1, "c", &[]), order(2, "c", &[]), order(4, "a", &["x"])]);
        let expected = json!([
            [1, 1, "a", false],
            [1, 2, "b", false],
            [2, 1, "a", false],
            [2, 2, "c", false],
            [3, 1, "a", true],
            [4, 1, "a", false]
        ]);
        assert_eq!((versions(&site), site.rows(ITEMS_NOW)), (expected, json!([["1", "y"], ["4", "x"]])));
    }
}

#[test]
fn json_columns_that_are_named_like_the_planner_s_aliases_delete_nothing() {
    for mode in ["history", "merge"] {
        let (site, flags) = (Site::duckdb(), "--key id --nested json --deleted-field gone");
        let record =
            |id: u32, n: u32, gone: bool| json!({"id": id, "n": n, "gone": gone, "t": {}, "s": {}, "k": {}, "v": {}});
        site.sync(&[1, 2, 3, 4].map(|id| record(id, 0, false)), &format!("{flags} --mode {mode}"));
        site.execute("alter table t add column mine int");
        let later = [record(1, 0, false), record(2, 1, false), record(3, 0, true)];
        assert_eq!(site.sync(&later, &format!("{flags} --mode {mode} --full-refresh"))[2], 2);
        site.sync(&later, &format!("{flags} --drop-history"));
        assert_eq!(
            site.rows("select id, n, _sync_deleted from t order by 1"),
            json!([[1, 0, false], [2, 1, false], [3, 0, true], [4, 0, true]])
        );
    }
}

#[test]
fn what_a_history_cannot_be_is_refused() {
    let site = Site::duckdb();
    site.sync(&[order(1, "a", &[])], "--key id --mode append");
    for (flags, message) in [
        ("--mode history", "`mode: history` needs a key"),
        ("--key id --mode history --deletes hard", "`deletes: hard` would remove"),
        ("--key id --history-ignore note", "needs `mode: history`"),
        ("--key id --mode history --history-ignore id", "is in the key"),
        (HISTORY, "the table's rows were appended"),
    ] {
        site.try_sync(flags).exits(2).says(message);
    }
    site.folder.run(&format!("sync t.jsonl file://lake {HISTORY}")).exits(2).says("`mode: history` needs a database");
    site.sync(&[order(1, "a", &[])], &format!("{HISTORY} --full-refresh"));
    site.execute("alter table t drop column _sync_version");
    site.try_sync(HISTORY).exits(1).says("column _sync_version is gone");
}
