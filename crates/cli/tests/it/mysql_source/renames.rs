//! Renamed columns of tables that are read in full or by a cursor.

use serde_json::json;

use super::{Pair, both, either};

const CURSOR: &str = "--table t --cursor at";
const SETUP: &str = "create table t (id int primary key, at int, flag int default 0, name varchar(9));
    insert into t values (1, 1, 0, 'a'), (2, 2, 0, 'b'), (3, 3, 0, 'c'), (4, 4, 0, 'd'), (5, 5, 1, 'e')";

impl Pair {
    fn columns(&self) -> Vec<String> {
        let sql = "select column_name from information_schema.columns where table_name = 't' order by ordinal_position";
        let names = self
            .rows(sql)
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row[0].as_str().unwrap().to_owned())
            .collect::<Vec<_>>();
        names.into_iter().filter(|name| !name.starts_with('_')).collect()
    }
}

#[test]
fn a_column_that_has_the_values_of_a_lost_one_takes_its_place() {
    let change = "update t set name = 'x', at = 6 where id = 1; alter table t add more int first, change name title varchar(20) after id,
                  rename column flag to mark";
    let stamped = format!("{SETUP}; alter table t add seen datetime(6) default '2020-01-01' on update now(6)");
    for flags in [CURSOR, "--table t", "--table t --mode replace", "--table t --cursor at --mode append"] {
        let [mysql, mariadb] = both(&stamped);
        for pair in [mysql.into_postgres(), mariadb] {
            pair.sync(flags);
            pair.change(change, flags).exits(0).says("renamed column name to title");
            assert_eq!(pair.columns(), ["id", "at", "mark", "title", "seen", "more"]);
            let titles = if flags.ends_with("append") { "abcdex" } else { "bcdex" };
            assert_eq!(pair.rows("select string_agg(title, '' order by \"at\") from t"), json!([[titles]]));
        }
    }
}

#[test]
fn a_key_and_the_columns_of_a_table_without_one_are_found_by_the_others() {
    for (change, columns) in [
        ("alter table t rename column id to no", ["no", "at", "flag", "name"]),
        ("alter table t rename column at to seen", ["id", "seen", "flag", "name"]),
    ] {
        for pair in either(SETUP) {
            if columns[0] == "id" {
                pair.source.sql("alter table t drop primary key");
            }
            pair.sync("--table t");
            pair.change(change, "--table t").exits(0);
            assert_eq!(pair.columns(), columns);
            pair.run("verify", "--table t").exits(0);
        }
    }
}

#[test]
fn a_column_of_any_type_is_known_by_its_values() {
    let types = [
        ("float", "0.1", "1e20"),
        ("double", "0.1", "-1e-9"),
        ("decimal(9,3)", "1.5", "20"),
        ("bit(1)", "0", "1"),
        ("bit(9)", "3", "300"),
        ("time(3)", "'01:02:03.5'", "'00:00'"),
        ("timestamp(3) null", "'2020-01-01 00:00:00.12'", "'2021-01-01'"),
        ("blob", "x'00ff'", "''"),
        ("json", r#"'{"b": 1, "a": [1.5]}'"#, "'2'"),
        ("set('a','b')", "'a,b'", "''"),
        ("point", "point(1, 2)", "point(0.5, 0)"),
        ("date", "'2020-01-01'", "null"),
    ];
    let list = |each: &dyn Fn(usize) -> String| (0..types.len()).map(each).collect::<Vec<_>>().join(", ");
    let setup = format!(
        "create table t (id int primary key, {}); insert into t values (1, {}), (2, {})",
        list(&|at| format!("old{at} {}", types[at].0)),
        list(&|at| types[at].1.to_owned()),
        list(&|at| types[at].2.to_owned())
    );
    let [mysql, mariadb] = both(&setup);
    for pair in [mysql.into_postgres(), mariadb] {
        pair.sync("");
        pair.change(&format!("alter table t {}", list(&|at| format!("rename column old{at} to new{at}"))), "").exits(0);
        assert_eq!(pair.columns()[1..].join(", "), list(&|at| format!("new{at}")));
    }
}

#[test]
fn a_new_column_in_place_of_a_dropped_one_leaves_that_its_values() {
    for fill in
        ["do 0", "update t set other = 1 where id = 1", "update t set other = id", "update t set other = id in (1, 5)"]
    {
        for pair in either(SETUP) {
            pair.sync(CURSOR);
            pair.change(&format!("alter table t drop flag, add other int default 0 after at; {fill}"), CURSOR).exits(0);
            assert_eq!(pair.rows("select list(flag order by id), count(other) from t"), json!([[[0, 0, 0, 0, 1], 5]]));
        }
    }
}

#[test]
fn columns_with_equal_values_keep_their_order() {
    for pair in either(&format!("{SETUP}; alter table t add twin varchar(9); update t set twin = name")) {
        pair.sync(CURSOR);
        pair.change("alter table t rename column name to a, rename column twin to b", CURSOR).exits(0);
        assert_eq!(pair.columns()[3..], ["a", "b"]);
    }
}

#[test]
fn an_excluded_column_does_not_get_in_under_a_new_name() {
    let excluding = |flags: &str, name: &str| format!("{flags} --exclude {name}");
    for (change, flags) in [
        ("change name title text first, add note int", CURSOR),
        ("rename column name to title", "--table t --extract log"),
        ("rename column name to title, add name text", "--table t"),
        ("drop twin, rename column name to title", CURSOR),
    ] {
        for pair in either(&format!("{SETUP}; alter table t add twin varchar(9); update t set twin = name")) {
            pair.sync(&excluding(if flags.ends_with("log") { CURSOR } else { flags }, "name"));
            pair.change(&format!("alter table t {change}"), &excluding(flags, "name")).exits(2).says("`title`");
            pair.sync(&excluding(flags, "title"));
            assert!(!pair.columns().contains(&"title".to_owned()), "{change}");
        }
    }
    for pair in either(SETUP) {
        pair.sync(&excluding(CURSOR, "name"));
        pair.change("alter table t add more int, drop flag", &excluding(CURSOR, "name")).exits(0);
        let swap = "alter table t rename column name to more, rename column more to name";
        pair.change(swap, &excluding(CURSOR, "name")).exits(2).says("has moved");
    }
}

#[test]
fn nor_under_the_name_of_a_dropped_column_or_behind_a_new_one() {
    let setup = "create table t (id int primary key, name text, ssn text, note text); insert into t values (1, 'a', 'secret', 'n')";
    for (change, extract, message) in [
        ("drop note; alter table t rename column ssn to note", "full", "is gone"),
        ("drop note; alter table t rename column ssn to note", "log", "is gone"),
        ("change ssn ssn_old text, add ssn text after name", "full", "`ssn_old` may have"),
        ("rename column ssn to tax, add pw text", "full", "`tax` may have"),
    ] {
        for pair in either(setup) {
            let flags = format!("--table t --extract {extract} --exclude ssn --exclude pw");
            pair.sync(&flags);
            let output = pair.change(&format!("alter table t {change}"), &flags);
            assert_ne!(output.code, Some(0), "{change}");
            output.says(message);
            assert_eq!(pair.rows("select count(*) from t where t::text like '%secret%'"), json!([[0]]));
        }
    }
}

#[test]
fn other_columns_move_past_an_excluded_one_and_a_new_neighbour_can_be_let_in() {
    let flags = "--table t --cursor at --mode append --exclude flag";
    for pair in either(SETUP) {
        pair.sync(flags);
        pair.change("alter table t modify at int after name, add last int", flags).exits(0);
        pair.change("alter table t add mid int after id", flags).exits(2).says("--mask mid=none");
        pair.sync(&format!("{flags} --mask mid=none"));
        pair.change("insert into t (id, at, mid) values (6, 6, 7)", &format!("{flags} --mask mid=none")).exits(0);
        assert_eq!(pair.rows("select count(*), sum(mid)::int from t"), json!([[6, 7]]));
    }
}

#[test]
fn an_empty_list_of_keys_is_not_taken_for_the_tables_columns() {
    let flags = format!("{CURSOR} --reconcile --exclude name --allow-mass-delete");
    for pair in either(SETUP) {
        pair.sync(&flags);
        pair.change("delete from t", &flags).exits(0);
        assert_eq!(pair.rows("select count(*) from t where not _sync_deleted"), json!([[0]]));
    }
}

#[test]
fn a_refresh_does_not_let_a_renamed_excluded_column_in() {
    let flags = "--table t --exclude name --full-refresh";
    for pair in either(SETUP) {
        pair.sync(flags);
        pair.change("alter table t rename column name to title", flags).exits(2).says("`title` may have");
        assert_eq!(pair.columns(), ["id", "at", "flag"]);
    }
}
