//! `--from` and `--to`.

use alluvion_testing::mongodb::bson::oid::ObjectId;
use alluvion_testing::mongodb::bson::{Bson, DateTime, Timestamp, doc};
use serde_json::{Value, json};

use super::{Project, Source, read};
use crate::salesforce::with_accounts;
use crate::support::{Folder, WAREHOUSE};

/// With the days from 1 to 6, whose `v` has since become 1.
fn loaded(source: fn(&Folder) -> Source, table: Value) -> Project {
    let project = Project::new(source);
    project.source.insert("t", 1..=6);
    project.configure(json!({"tables": {"t": table}})).folder.ok("run");
    project.source.set("t", 1);
    project
}

fn a_range_is_merged_and_the_bookmark_stays(source: fn(&Folder) -> Source) {
    let project = loaded(source, json!({"cursor": "at"}));
    let Project { folder, source } = &project;
    source.delete("t", 3);
    source.insert("t", 7..=9);
    folder.ok("run --table t --from 2024-01-01 --dry-run");
    assert_eq!(project.values("t"), "000000");
    assert_eq!(read(&folder.ok("run --table t --from 2024-01-02 --to 2024-01-05 --json")), json!({"t": 2}));
    assert_eq!(project.values("t"), "010100");
    folder.ok("run --table t --from 2024-01-01T02:00:00+02:00 --to '2024-01-01 00:00:00.5'");
    assert_eq!(project.values("t"), "110100");

    // The days 7 and 8 lie between the bookmark and this range.
    assert_eq!(read(&folder.ok("run --table t --from 2024-01-09 --json")), json!({"t": 1}));
    folder.ok("run --table t --from 2024-01-05 --to 2024-01-06");
    source.insert("t", 3..=3);
    folder.ok("run");
    assert_eq!(project.values("t"), "110111000");
    folder.ok("verify");

    for (bounds, message) in [
        ("--from soon", "`soon` is not a valid value of `at`"),
        ("--from 2024-01-01 --to 2024-13-45", "`2024-13-45` is not a valid value of `at`"),
        ("--from \"2024-01-01' or '1\"", "is not a valid value of `at`"),
        ("--from 2024-01-05 --to 2024-01-02", "does not end after its start"),
        ("--from 2024-01-05 --to 2024-01-05T00:00:00Z", "does not end after its start"),
    ] {
        assert_ne!(folder.run(&format!("run --table t {bounds}")).says(message).code, Some(0));
    }
}

fn a_range_of_numbers_is_ordered_by_value(source: fn(&Folder) -> Source) {
    let project = loaded(source, json!({"cursor": "id"}));
    project.folder.ok("run --table t --from -1 --to 2");
    project.folder.ok("run --table t --from 4 --to 10");
    assert_eq!(project.values("t"), "100111");
    project.folder.run("run --table t --from 10 --to 4").says("does not end after its start");
    project.folder.run("run --table t --from 2024-01-01").says("is not a valid value of `id`").says("give a number");
}

macro_rules! for_each_source {
    ($($source:ident),+) => {$(
        mod $source {
            #[test]
            fn a_range_is_merged_and_the_bookmark_stays() {
                super::a_range_is_merged_and_the_bookmark_stays(super::Source::$source);
            }

            #[test]
            fn a_range_of_numbers_is_ordered_by_value() {
                super::a_range_of_numbers_is_ordered_by_value(super::Source::$source);
            }
        }
    )+};
}

for_each_source!(postgres, mysql, mariadb, mongodb, sqlite, duckdb);

#[test]
fn a_history_gets_a_version_only_for_what_has_changed_in_the_range() {
    let project = loaded(Source::sqlite, json!({"cursor": "at", "mode": "history"}));
    for _ in 0..2 {
        project.folder.ok("run --table t --from 2024-01-02 --to 2024-01-04");
        let versions = "select string_agg(id || ':' || v, ' ' order by id, v) from t";
        assert_eq!(project.folder.rows(versions), json!([["1:0 2:0 2:1 3:0 3:1 4:0 5:0 6:0"]]));
    }
    project.folder.ok("run --table t --from 2024-01-01");
    project.folder.ok("run");
    project.folder.ok("verify");
    assert_eq!(project.folder.rows("select count(*) from t"), json!([[12]]));
}

#[test]
fn a_row_is_in_the_range_by_any_of_its_cursors() {
    let project = Project::new(Source::sqlite);
    project.source.sql(
        "create table t (id int primary key, made date, changed date, v int);
         insert into t values (1, '2024-01-01', '2024-02-01', 0), (2, '2024-02-02', null, 0), (3, '2024-01-01', '2024-03-01', 0)",
    );
    project.configure(json!({"cursor": ["made", "changed"], "tables": ["t"]})).folder.ok("run");
    project.source.set("t", 1);
    project.folder.ok("run --table t --from 2024-02-01 --to 2024-03-01");
    assert_eq!(project.values("t"), "110");
    project.folder.run("run --table t --from 2024-02-01T12:00:00").says("give a date like");
}

#[test]
fn a_range_is_refused_where_it_cannot_be_merged() {
    for (table, message) in [
        (json!({}), "has no `cursor`"),
        (json!({"cursor": "at", "mode": "append"}), "a range is merged"),
        (json!({"cursor": "at", "extract": "full", "mode": "replace"}), "a range is merged"),
    ] {
        let project = loaded(Source::sqlite, table);
        assert_ne!(project.folder.run("run --table t --from 2024-01-01").says(message).code, Some(0));
        assert_eq!(project.values("t"), "000000");
    }

    let project = Project::new(Source::sqlite);
    project.source.insert("t", 1..=2);
    project.configure(json!({"cursor": "at", "extract": "full", "deletes": "hard", "tables": ["t"]}));
    project.folder.run("run --table t --from 2024-01-02").says("has not been loaded yet");
    assert_eq!(read(&project.folder.ok("run --json")), json!({"t": 2}));
    project.source.sql("drop table t; create table t (id int, at datetime, v int, primary key (id, v))");
    project.folder.run("run --table t --from 2024-01-02").says("have changed since its last load");

    project
        .configure(json!({"source": "f.csv", "key": "id", "cursor": "id"}))
        .folder
        .write("f.csv", "id\n1\n")
        .ok("run");
    project.folder.run("run --table f --from 1").says("cannot be asked for a range");
}

#[test]
fn a_backfill_hides_no_change_of_the_config_from_the_next_run() {
    let project = loaded(Source::sqlite, json!({"cursor": "at", "where": "id > 3"}));
    project
        .configure(json!({"tables": {"t": {"cursor": "at"}}}))
        .folder
        .ok("run --table t --from 2024-01-03 --to 2024-01-04");
    assert_eq!(project.values("t"), "1000");
    project.folder.ok("run");
    assert_eq!(project.values("t"), "111111");
}

#[test]
fn mongodb_takes_dates_for_strings_and_object_ids_and_replaces_child_rows() {
    let project = Project::new(Source::mongodb);
    let Source::Mongo(database) = &project.source else { unreachable!() };
    let seconds = |day: u32| 1_704_067_200 + (day - 1) * 86_400;
    let id = |day: u32| ObjectId::from_parts(seconds(day), [7; 5], [7; 3]);
    let document = |day: u32| {
        // As text, each of these sorts into the day before.
        let text = format!("2024-01-{:02}T22:00:00-02:00", day - 1);
        let stamp = Timestamp { time: seconds(day), increment: 1 };
        let mixed: Bson = match day % 2 {
            0 => text.clone().into(),
            _ => DateTime::from_millis(i64::from(seconds(day)) * 1000).into(),
        };
        doc! {"_id": id(day), "id": day, "text": text, "stamp": stamp, "mixed": mixed, "half": f64::from(day) / 2.0, "code": format!("c{day}"), "v": 0, "items": [1, 2]}
    };
    database.insert("t", (2..=5).map(document));
    let (dates, ids) = ("--from 2024-01-03 --to 2024-01-05", format!("--from {} --to {}", id(3), id(5)));
    for (cursor, bounds) in [
        ("text", dates),
        ("stamp", dates),
        ("mixed", dates),
        ("half", "--from 1.5 --to 2.5"),
        ("code", "--from c3 --to c5"),
        ("_id", dates),
        ("_id", &ids),
    ] {
        database.set("t", doc! {}, doc! {"v": 0, "items": [1, 2]});
        project.configure(json!({"tables": {"t": {"cursor": cursor}}})).folder.ok("run --full-refresh");
        database.set("t", doc! {}, doc! {"v": 1, "items": [3]});
        let run = project.folder.ok(&format!("run --table t {bounds} --json"));
        assert_eq!((read(&run), project.values("t")), (json!({"t": 2, "t__items": 2}), "0110".to_owned()), "{cursor}");
        assert_eq!(project.folder.rows("select count(*) from t__items where not _sync_deleted"), json!([[6]]));
    }
    project.folder.run("run --table t --from abc").says("does not suit the values of `_id`");
    project.folder.run(&format!("run --table t --from {} --to {}", id(5), id(3))).says("does not end after its start");
}

#[test]
fn salesforce_is_asked_for_just_the_range() {
    for api in ["rest", "bulk"] {
        let (folder, stand_in) = (Folder::new(), with_accounts(5));
        let source = json!({"type": "salesforce", "login_url": stand_in.server.url, "client_id": "app", "client_secret": "app-secret", "backoff": "10ms", "api": api});
        let sync = json!({"source": source, "destination": WAREHOUSE, "tables": ["Account"]});
        folder.write("alluvion.yml", json!({"syncs": {"crm": sync}}).to_string()).ok("run");
        {
            let mut org = stand_in.org();
            let records = &mut org.objects.get_mut("Account").unwrap().records;
            records.iter_mut().for_each(|record| record["Staff"] = 9.into());
            records.extend(with_accounts(7).org().objects["Account"].records[5..].to_vec());
        }
        let staff =
            || folder.rows("select string_agg(staff::text, '' order by id) from account where not _sync_deleted");
        let run = folder.ok("run --table Account --from 2020-01-02 --to 2020-01-04T10:00:00Z --json");
        assert_eq!((read(&run), staff()), (json!({"account": 2}), json!([["09934"]])));
        folder.ok("run --table account --from 2020-01-01 --to 2020-01-01T10:00:00.001Z");
        folder.ok("run --table account --from 2020-01-07");
        assert_eq!(staff(), json!([["999346"]]));
        folder.ok("run --table account --from 2020-01-04 --to 2020-01-05");
        folder.ok("run");
        assert_eq!(staff(), json!([["9999956"]]));
        folder.ok("verify");
        folder.run("run --table account --from '2020-01-01 OR Id != null'").says("is not a valid value of");
    }
}

#[test]
fn an_offset_counts_for_a_column_without_a_time_zone() {
    let (source, folder) = (alluvion_testing::postgres::Server::shared().database(), crate::support::Folder::new());
    let table = "create table t (id int primary key, made timestamp); insert into t values (1, '2026-01-01')";
    source.sql(table);
    ::duckdb::Connection::open(folder.path("shop.db")).unwrap().execute_batch(table).unwrap();
    for (name, url) in [("a", source.url()), ("b", "duckdb://shop.db".to_owned())] {
        folder
            .write(
                "alluvion.yml",
                format!("syncs: {{s: {{source: '{url}', destination: {name}.duckdb, cursor: made}}}}"),
            )
            .ok("run");
        let run = folder.ok("run --table t --from 2026-01-01T09:00:00+09:00 --to 2026-01-01T10:00:00+09:00 --json");
        assert_eq!(read(&run), json!({"t": 1}));
    }
}
