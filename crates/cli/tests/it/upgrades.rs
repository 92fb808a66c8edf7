//! What the release of format 1 has stored goes on under this build. `scripts/test-upgrades` builds that release from
//! the repository's history, and runs these.

use alluvion_testing::postgres::{PASSWORD, Server, Version};
use serde_json::json;

use crate::logs::sources::Change::{Delete, Insert, Update};
use crate::logs::sources::{Logged, Mongo, MySql, Postgres};
use crate::pair::{Origin, Pair};
use crate::support::{Folder, Run, WAREHOUSE, tool};

const LOG: &str = "--table t --extract log";

#[track_caller]
fn released(folder: &Folder, arguments: &str) {
    Run::from(folder.command_of(&tool("format-1", "alluvion"), arguments).output().unwrap()).exits(0);
}

#[track_caller]
fn released_sync<S: Origin>(pair: &Pair<S>, flags: &str) {
    released(&pair.folder, &pair.arguments("sync", flags));
}

fn a_log_and_a_cursor_go_on<S: Logged>() {
    let cursor = "--table t --cursor n --mode append --schema by_cursor";
    for pair in [Pair::of(S::new(false)), Pair::of(S::new(false)).into_postgres()] {
        pair.source.apply(&[Insert(1..=4, 1, 1)]);
        released_sync(&pair, LOG);
        pair.source.apply(&[Delete(4)]);
        released_sync(&pair, LOG);
        released_sync(&pair, cursor);
        pair.source.apply(&[Update(1..=1, 2), Delete(2), Insert(5..=5, 1, 1)]);

        assert_eq!([pair.read(LOG), pair.read(LOG), pair.read(cursor), pair.read(cursor)], [3, 0, 2, 0]);
        let rows = pair.rows(&format!("select {}, n, _sync_deleted from t order by 1", S::KEY));
        assert_eq!(rows, json!([[1, 2, false], [2, 1, true], [3, 1, false], [4, 1, true], [5, 1, false]]));
        assert_eq!(pair.rows("select count(*) from by_cursor.t"), json!([[5]]));
        pair.source.reshape();
        pair.sync(LOG);
        pair.run("verify", "--table t").exits(0);
    }
}

#[test]
#[ignore = "needs the released program"]
fn logs_and_cursors_go_on() {
    a_log_and_a_cursor_go_on::<Postgres>();
    a_log_and_a_cursor_go_on::<MySql<false>>();
    a_log_and_a_cursor_go_on::<MySql<true>>();
    a_log_and_a_cursor_go_on::<Mongo>();
}

#[test]
#[ignore = "needs the released program"]
fn a_list_of_changes_is_kept_or_replaced_only_when_asked() {
    for (flags, rows) in [("--mode append", 4), ("--full-refresh", 1)] {
        let pair =
            Pair::new("create table t (n int); alter table t replica identity full; insert into t values (1), (2)");
        released_sync(&pair, LOG);
        pair.source.sql("update t set n = 3 where n = 1; delete from t where n = 2");
        pair.run("sync", LOG).exits(2).says("list of changes").says("--mode append");
        pair.sync(&format!("{LOG} {flags}"));
        assert_eq!(pair.rows("select count(*) from t"), json!([[rows]]));
    }
}

#[test]
#[ignore = "needs the released program"]
fn a_merged_log_becomes_a_history_and_an_appended_one_gets_its_order() {
    let table = "create table t (id int primary key, n int); insert into t values (1, 0)";
    let history = ("", "history", "_sync_version", json!([[0, 1], [1, 2], [2, 3]]));
    let list = ("--mode append", "append", "_sync_op", json!([[0, null], [1, "update"], [2, "update"]]));
    for (earlier, mode, column, expected) in [history, list] {
        for pair in [Pair::new(table), Pair::new(table).into_postgres()] {
            released_sync(&pair, &format!("{LOG} {earlier}"));
            assert!(pair.run("status", "--json").exits(0).json()["tables"][0]["checked_at"].is_string());
            (1..=2).for_each(|n| pair.source.sql(&format!("update t set n = {n}")));
            pair.sync(&format!("{LOG} --mode {mode}"));
            assert_eq!(pair.rows(&format!("select n, {column} from t order by n")), expected);
            assert_eq!(pair.rows("select table_name from _alluvion.freshness"), json!([["t"]]));
        }
    }
}

#[test]
#[ignore = "needs the released program"]
fn a_publication_that_breaks_the_applications_updates_is_mended() {
    let table = |name: &str, kind: &str| {
        format!(
            "create table {name} (id int primary key, n int, twice int generated always as (n * 2) {kind});
             alter table {name} replica identity full; insert into {name} values (1, 1);"
        )
    };
    let pair = Pair::on(Server::shared_of(Version::V18), &(table("a", "stored") + &table("b", "virtual")));
    released_sync(&pair, "--extract log");
    assert!(pair.source.client().batch("update a set n = 2").is_err());
    pair.sync("--extract log");
    pair.after("update a set n = 3; update b set n = 4", "--extract log");
    ["a", "b"].into_iter().for_each(|table| pair.agree("id, n, twice", table));
}

#[test]
#[ignore = "needs the released program"]
fn a_merged_table_is_written_once_more_and_a_second_role_keeps_its_rights() {
    let (folder, database) = (Folder::new(), Server::shared().database());
    let sync = |url: &str, table: &str| format!("sync t.jsonl '{url}' --key id --table {table} --json");
    folder.write("t.jsonl", (0..99).map(|id| format!("{{\"id\": {id}, \"tags\": [1]}}\n")).collect::<String>());
    let (owner, second) = (database.url(), database.url_as("second_loader", PASSWORD));
    [WAREHOUSE, &owner].into_iter().for_each(|url| released(&folder, &sync(url, "t")));
    database.sql(&format!(
        "CREATE ROLE second_loader LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA public TO second_loader; \
         GRANT USAGE ON SCHEMA _alluvion TO second_loader; \
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA _alluvion TO second_loader"
    ));
    released(&folder, &sync(&second, "u"));
    folder.run(&sync(&second, "u")).exits(1).says("to this release's format").says("owner");

    for (url, table) in [(WAREHOUSE, "t"), (&owner, "t"), (&second, "u")] {
        for count in ["updated", "unchanged"] {
            assert_eq!(folder.ok(&sync(url, table)).json()["jobs"][0]["tables"][0][count], 99, "{count} in {url}");
        }
        folder.ok(&format!("jobs '{url}'"));
    }
}

#[test]
#[ignore = "needs the released program"]
fn nested_tables_and_files_go_on() {
    let (folder, first) = (Folder::new(), "{\"id\": 1, \"tags\": [\"a\", \"b\"]}\n");
    let syncs = ["warehouse.duckdb", "out/"].map(|to| format!("sync t.jsonl {to} --key id --extract incremental"));
    syncs.iter().for_each(|sync| released(folder.write("t.jsonl", first), sync));
    let children = "select _sync_id, t__sync_id, value from t__tags where value < 'c' order by value";
    let before = folder.rows(children);

    folder.write("t.jsonl", format!("{first}{{\"id\": 2, \"tags\": [\"c\"]}}\n"));
    for sync in syncs {
        assert_eq!(folder.ok(&format!("{sync} --json")).json()["jobs"][0]["tables"][0]["read"], 1);
    }
    assert_eq!(folder.rows(children), before);
    folder.ok("verify t.jsonl warehouse.duckdb");
    folder.ok("verify t.jsonl out/");
}

#[test]
#[ignore = "needs the released program"]
fn a_drop_folder_goes_on_and_its_files_can_be_corrected() {
    for key in ["", "--key id"] {
        let (folder, sync) =
            (Folder::new(), format!("sync 'in/*.csv' warehouse.duckdb --table t --extract incremental {key}"));
        let live = || folder.rows("select id from t where not _sync_deleted order by 1");
        released(folder.write("in/a.csv", "id\n1\n\n2\n").write("in/b.csv", "id\n3\n"), &sync);
        folder.write("in/a.csv", "id\n1\n\n2\n4\n").ok(&sync);
        assert_eq!(live(), json!([[1], [2], [3], [4]]));
        folder.write("in/a.csv", "id\n5\n");
        if key.is_empty() {
            folder.run(&sync).exits(1).says("--changed-files replace");
        }
        folder.ok(&format!("{sync} --changed-files replace"));
        assert_eq!(live(), json!([[3], [5]]));
        std::fs::remove_file(folder.path("in/b.csv")).unwrap();
        folder.write("in/a.csv", "id\n6\n").ok(&sync);
        assert_eq!(live(), json!([[3], [6]]));
    }
}

#[test]
#[ignore = "needs the released program"]
fn the_rows_of_a_name_that_was_used_again_are_not_dropped() {
    let (folder, sync) = (Folder::new(), "sync today.csv warehouse.duckdb --extract incremental");
    ["id\n1\n", "id\n2\n"].into_iter().for_each(|content| released(folder.write("today.csv", content), sync));
    folder.write("today.csv", "id\n3\n").run(sync).exits(1).says("--changed-files add");
    folder.ok(&format!("{sync} --changed-files add"));
    assert_eq!(folder.rows("select id from today order by 1"), json!([[1], [2], [3]]));
}

#[test]
#[ignore = "needs the released program"]
fn a_column_that_a_marker_has_made_text_gets_its_type_back() {
    let (folder, sync) = (Folder::new(), "sync t.csv warehouse.duckdb --key id");
    released(folder.write("t.csv", "id,n\n1,5\n2,n/a\n3,NULL\n"), sync);
    folder.write("t.csv", "id,n\n1,5\n2,n/a\n").ok(&format!("{sync} --full-refresh"));
    assert_eq!(folder.rows("select id, n from t order by 1"), json!([[1, 5], [2, null], [3, null]]));
}

#[test]
#[ignore = "needs the released program"]
fn rows_from_partitions_get_their_columns_or_the_table_stops() {
    for key in ["", "--key id"] {
        let sync = format!("sync 'in/*/*.csv' warehouse.duckdb --table t --extract incremental {key}");
        let [whole, archived] = [Folder::new(), Folder::new()];
        for folder in [&whole, &archived] {
            released(folder.write("in/day=1/a.csv", "id\n1\n").write("in/day=2/a.csv", "id\n2\n"), &sync);
            folder.write("in/day=3/a.csv", "id\n3\n");
        }
        whole.ok(&sync);
        assert_eq!(whole.rows("select id, day from t order by id"), json!([[1, 1], [2, 2], [3, 3]]));
        assert_eq!(whole.ok(&format!("{sync} --json")).json()["jobs"][0]["tables"][0]["read"], 0);

        std::fs::remove_file(archived.path("in/day=1/a.csv")).unwrap();
        archived.run(&sync).exits(1).says("lack the columns of its folders").says("--partitions false");
        archived.ok(&format!("{sync} --partitions false"));
        assert_eq!(archived.rows("select columns('^(id|day)$') from t order by id"), json!([[1], [2], [3]]));
    }
}
