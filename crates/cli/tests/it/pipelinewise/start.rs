//! `sync_start_from`, which is the key `start_from`.

use alluvion_testing::mysql::{FLAVORS, Server};
use serde_json::{Value, json};

use super::{Site, table};
use crate::singer::merged;

const TABLES: [(&str, &str); 3] = [("by_log", "LOG_BASED"), ("by_key", "INCREMENTAL"), ("whole", "FULL_TABLE")];

/// A project, with ways to run a statement on each of its tables, and to import it with a `sync_start_from`.
struct Case<'a> {
    site: &'a Site,
    sql: &'a dyn Fn(&str),
    write: &'a dyn Fn(Value),
}

impl Case<'_> {
    fn change(&self, statement: &str) {
        TABLES.iter().for_each(|(name, _)| (self.sql)(&statement.replace("TABLE", name)));
    }

    fn start_from(&self, start: Value) {
        (self.write)(json!(
            TABLES.map(|(name, method)| merged(table(name, method), json!({"sync_start_from": start})))
        ));
        self.site.import().exits(0);
    }

    #[track_caller]
    fn assert_rows(&self, expected: [&str; 3]) {
        let rows = |(name, _)| self.site.lines(&format!("select id || s from shop.{name} order by id")).join(" ");
        assert_eq!(TABLES.map(rows), expected);
    }
}

/// Runs a test on each kind of server, whose tables have the rows 1 to 4.
fn on_each_server(test: impl Fn(&Case<'_>)) {
    let run = |case: Case<'_>| {
        case.change("create table TABLE (id int primary key, updated int, s text)");
        case.change("insert into TABLE values (1, 1, 'a'), (2, 2, 'a'), (3, 3, 'a'), (4, 4, 'a')");
        test(&case);
    };
    let site = Site::new("");
    run(Case { site: &site, sql: &|sql| site.source.sql(sql), write: &|tables| site.write_tap(tables, json!({})) });
    for flavor in FLAVORS {
        let (site, source) = (Site::new(""), Server::shared(flavor).database());
        let write = |tables| site.write_mysql_tap(&source, tables, json!({}));
        run(Case { site: &site, sql: &|sql| drop(source.sql(sql)), write: &write });
    }
}

#[test]
fn a_first_load_starts_from_the_value_and_later_changes_all_arrive() {
    on_each_server(|case| {
        case.start_from(
            json!({"column": "id", "dynamic_value": "select max(n) from (select 1 as n union select 3) as t;"}),
        );
        case.site.on_tap("run_tap").exits(0);
        case.assert_rows(["3a 4a"; 3]);
        case.change("update TABLE set s = 'b', updated = 9 where id in (1, 4)");
        case.site.on_tap("run_tap").exits(0);
        case.assert_rows(["1b 3a 4b", "1b 3a 4b", "3a 4b"]);
    });
}

#[test]
fn a_resync_deletes_nothing_before_its_start_unless_it_is_told_to() {
    on_each_server(|case| {
        case.start_from(Value::Null);
        case.site.on_tap("run_tap").exits(0);
        case.change("update TABLE set s = 'b'; delete from TABLE where id = 1");
        case.start_from(json!({"column": "id", "static_value": 3}));
        case.site.on_tap("sync_tables").exits(0);
        case.assert_rows(["1a 2a 3b 4b"; 3]);
        case.start_from(json!({"column": "id", "static_value": 3, "drop_target_table": true}));
        case.site.on_tap("sync_tables").exits(0);
        case.assert_rows(["3b 4b"; 3]);
    });
}

#[test]
fn a_sweep_and_verify_keep_to_the_range() {
    on_each_server(|case| {
        case.start_from(Value::Null);
        case.site.on_tap("run_tap").exits(0);
        case.change("update TABLE set s = 'b' where id = 2; delete from TABLE where id in (1, 4)");
        case.start_from(json!({"column": "id", "static_value": 3}));
        let run = case.site.on_tap("sync_tables").exits(0);
        assert!(!format!("{run:?}").contains("skipped"), "{run:?}");
        case.assert_rows(["1a 2a 3a"; 3]);
        case.site.verify().exits(0);

        for (name, _) in TABLES {
            case.site.target.sql(&format!("update shop.{name} set id = 9 where id = 3"));
        }
        case.site.verify().exits(3);
        case.site.folder.ok("verify -c project --repair");
        case.assert_rows(["1a 2a 3a"; 3]);

        case.start_from(Value::Null);
        case.site.on_tap("run_tap").exits(0);
        case.assert_rows(["2b 3a", "1a 2b 3a", "2b 3a"]);
    });
}

#[test]
fn a_moving_start_keeps_the_earlier_days_in_duckdb() {
    let site = Site::new(
        "create table t (id int primary key, day date); create table start as select date '2024-01-01' as day;
         insert into t values (1, '2024-01-01'), (2, '2024-01-02'), (3, '2024-01-03'), (4, null)",
    );
    let tables = "{t: {deletes: hard, start_from: {column: day, query: select day from start}}}";
    let sync = format!("{{source: '{}', destination: warehouse.duckdb, tables: {tables}}}", site.source.url());
    site.folder.write("alluvion.yml", format!("syncs: {{s: {sync}}}")).ok("run");
    site.source.sql("update start set day = '2024-01-02'; delete from t where id in (1, 3)");
    for command in ["run", "run", "verify"] {
        site.folder.ok(command);
        assert_eq!(site.folder.rows("select id from t order by id"), json!([[1], [2]]));
    }
}

#[test]
fn a_long_value_that_the_log_leaves_out_is_fetched_for_a_row_before_the_start() {
    let site = Site::new(
        "create table t (id int primary key, n int, s text); alter table t alter s set storage external;
         insert into t values (1, 1, repeat('x', 9000)), (2, 1, '')",
    );
    let start = json!({"sync_start_from": {"column": "id", "static_value": "2"}});
    site.write_tap(json!([merged(table("t", "LOG_BASED"), start)]), json!({}));
    site.import().exits(0);
    site.on_tap("run_tap").exits(0);
    site.source.sql("update t set n = 2");
    site.on_tap("run_tap").exits(0);
    assert_eq!(site.lines("select id, n, length(s) from shop.t order by id"), ["1|2|9000", "2|2|0"]);
}

#[test]
fn a_start_that_cannot_be_used_is_refused() {
    let site =
        Site::new("create table t (id int primary key); create table keyless (id int); insert into t values (1)");
    let check = |table: &str| {
        let sync = format!("{{source: '{}', destination: w.duckdb, tables: {{{table}}}}}", site.source.url());
        site.folder.write("alluvion.yml", format!("syncs: {{s: {sync}}}")).run("check")
    };
    check("t: {start_from: {column: id, value: 1}}").exits(0);
    check("keyless: {start_from: {column: id, value: 1, delete_earlier: true}}").exits(0);
    for (table, problem) in [
        ("t: {start_from: {column: id}}", "either `value` or `query`"),
        ("t: {start_from: {column: absent, value: 1}, key: id}", "not a column"),
        ("t: {start_from: {column: id, value: \"1' or '1\"}}", "invalid input syntax"),
        ("t: {start_from: {column: id, query: 'select 1 where false'}}", "has given no value"),
        ("t: {start_from: {column: id, query: 'select 1 union select 2'}}", "several values"),
        ("t: {start_from: {column: id, value: 1}, mode: history}", "`mode: history`"),
        ("keyless: {start_from: {column: id, value: 1}}", "needs a key"),
    ] {
        assert_ne!(check(table).says(problem).code, Some(0));
    }
    site.write_tap(json!([merged(table("t", "FULL_TABLE"), json!({"sync_start_from": {"column": "id"}}))]), json!({}));
    site.import().exits(1).says("either `static_value` or `dynamic_value`");
}
