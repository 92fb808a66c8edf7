//! Columns that are renamed, dropped or given another type at the source.

use serde_json::json;

use super::Pair;

const LOG: &str = "--extract log";
const TABLE: &str =
    "create table t (id int primary key, a text, b text); insert into t values (1, 'a1', 'b1'), (2, 'a2', 'b2')";
const SWAP: &str = "alter table t rename a to x; alter table t rename b to a; alter table t rename x to b";

fn columns(pair: &Pair) -> serde_json::Value {
    pair.rows("select column_name from information_schema.columns where table_name = 't' and column_name !~ '_sync.*' order by 1")
}

#[test]
fn a_renamed_column_is_renamed_without_a_copy() {
    for pair in Pair::either(TABLE) {
        pair.sync(LOG);
        pair.source.sql("delete from t where id = 2; alter table t rename a to c; alter table t rename id to k");
        pair.source.sql("insert into t values (3, 'a3', 'b3')");
        assert_eq!(pair.read(LOG), 2);
        assert_eq!(columns(&pair), json!([["b"], ["c"], ["k"]]));
        assert_eq!(pair.rows("select k, c from t order by k"), json!([[1, "a1"], [2, "a2"], [3, "a3"]]));
    }
}

#[test]
fn columns_that_swap_names_keep_their_values() {
    for pair in Pair::either(TABLE) {
        pair.sync(LOG);
        for changes in [
            format!("{SWAP}; update t set a = 'new' where id = 1; {SWAP}"),
            format!("update t set b = 'newer'; {SWAP}"),
        ] {
            assert!(!pair.after(&changes, LOG).stdout.contains("copied again"));
            pair.agree("id, a, b", "t");
        }
    }
}

#[test]
fn a_rename_does_not_let_an_excluded_column_in() {
    let (pair, flags) = (Pair::new(TABLE), "--extract log --exclude b");
    pair.sync(flags);
    pair.source.sql("alter table t rename b to c; update t set a = 'new'");
    pair.run("sync", flags).exits(2).says("renamed `b` to `c`");
    pair.run("sync", &format!("{flags} --full-refresh")).exits(2).says("renamed `b` to `c`");
    assert_eq!(columns(&pair), json!([["a"], ["id"]]));
    pair.sync(&format!("{flags} --mask c=none --full-refresh"));
    assert_eq!(columns(&pair), json!([["a"], ["c"], ["id"]]));
}

#[test]
fn an_excluded_column_may_be_dropped_or_made_anew() {
    let (pair, flags) = (Pair::new(TABLE), "--exclude a");
    pair.sync(flags);
    for change in ["drop a, add a text", "drop a"] {
        pair.source.sql(&format!("alter table t {change}"));
        pair.sync(flags);
    }
    assert_eq!(columns(&pair), json!([["b"], ["id"]]));
}

#[test]
fn nor_does_a_rename_that_commits_while_a_read_waits_for_it() {
    let (pair, flags) = (Pair::new(TABLE), "--exclude b");
    pair.sync(flags);
    let mut migration = pair.source.client();
    migration.batch("begin; alter table t rename b to c").unwrap();
    std::thread::scope(|scope| {
        let run = scope.spawn(|| pair.run("sync", flags));
        let waiting = "select count(*) from pg_locks where not granted and relation = 't'::regclass";
        super::wait_until("the read waits", || pair.source.value(waiting) != "0");
        migration.batch("commit").unwrap();
        run.join().unwrap().exits(2).says("renamed `b` to `c`");
    });
    pair.run("verify", "--repair").exits(1).says("run the sync first");
    assert_eq!(columns(&pair), json!([["a"], ["id"]]));
}

#[test]
fn a_lost_column_keeps_its_values_through_changes_and_copies() {
    for flags in [LOG, "", "--cursor id"] {
        for pair in Pair::either(TABLE) {
            pair.sync(flags);
            pair.after("alter table t drop b; update t set a = 'new' where id = 2", flags);
            pair.after("alter table t add six int default 6", flags);
            pair.sync(&format!("{flags} --full-refresh"));
            assert_eq!(pair.rows("select a, b, six from t order by id"), json!([["a1", "b1", 6], ["new", "b2", 6]]));
            pair.run("verify", "").exits(0);
        }
    }
}

#[test]
fn a_column_takes_the_new_type_if_its_stored_rows_fit() {
    let setup = "create table t (id int primary key, at timestamp, code text, word text);
                 insert into t values (1, '2025-01-31 10:00', '7', '8'), (2, '2025-02-01 10:00', '9', 'x')";
    for flags in [LOG, "", "--cursor id"] {
        for pair in Pair::either(setup) {
            pair.sync(flags);
            let types = "alter at type timestamptz using at at time zone 'UTC', alter code type int using code::int, \
                         alter word type int using word::int";
            pair.after(&format!("delete from t where id = 2; alter table t {types}"), flags);
            let sql = "select lower(data_type) from information_schema.columns where table_name = 't' \
                       and column_name in ('at', 'code') order by column_name";
            assert_eq!(pair.rows(sql), json!([["timestamp with time zone"], ["integer"]]), "{flags}");
            let rows = "select t.at = '2025-01-31 10:00Z', code, word from t order by id";
            assert_eq!(pair.rows(rows), json!([[true, 7, "8"], [false, 9, "x"]]));
        }
    }
}

#[test]
fn zeros_and_ones_become_a_boolean() {
    for pair in
        Pair::either("create table t (id int primary key, a int, b int); insert into t values (1, 0, 0), (2, 1, 2)")
    {
        pair.sync(LOG);
        pair.after("delete from t where id = 2", LOG);
        pair.after("alter table t alter a type boolean using a <> 0, alter b type boolean using b <> 0", LOG);
        assert_eq!(pair.rows("select a, b from t order by id"), json!([[false, "false"], [true, "2"]]));
    }
}

#[test]
fn a_lost_column_keeps_its_values_in_a_table_whose_rows_are_replaced() {
    let setup = "create table t (a int, b text); alter table t replica identity full; insert into t values (1, 'x'), (1, 'y'), (2, 'z')";
    for flags in [LOG, ""] {
        for pair in Pair::either(setup) {
            pair.sync(flags);
            pair.after("alter table t drop b", flags);
            pair.after("alter table t add six int default 6; insert into t values (3)", flags);
            assert_eq!(pair.rows("select a, b from t order by a, b"), json!([[1, "x"], [1, "y"], [2, "z"], [3, null]]));
        }
    }
}

const WIDER_KEY: &str = "alter table t drop constraint t_pkey, add primary key (id, n)";
const KEYED: &str = "create table t (id int primary key, n int); insert into t values (1, 1), (2, 2)";

#[test]
fn a_new_primary_key_is_followed_where_nothing_can_be_lost() {
    for flags in [LOG, ""] {
        for pair in Pair::either("create table t (id int, n int); insert into t values (1, 1), (2, 2)") {
            pair.sync(flags);
            pair.after("alter table t add primary key (id); delete from t where id = 2", flags);
            pair.agree("id, n", "t");
            pair.after(&format!("{WIDER_KEY}; insert into t values (1, 2)"), &format!("{flags} --deletes hard"));
            pair.agree("id, n", "t");
        }
    }
}

#[test]
fn a_new_primary_key_stops_a_table_that_has_more_than_its_source() {
    for (flags, is_extended) in
        [(LOG, false), ("--cursor n --deletes hard", false), ("--deletes ignore", false), ("--deletes hard", true)]
    {
        let pair = Pair::new(KEYED);
        pair.sync(flags);
        if is_extended {
            pair.folder.execute("alter table t add note text default 'mine'");
        }
        pair.source.sql(&format!("delete from t where id = 2; {WIDER_KEY}"));
        for command in ["check", "sync"] {
            pair.run(command, flags).exits(2).says("is now [id,n]").says("--full-refresh");
        }
        assert_eq!(pair.rows("select count(*) from t"), json!([[2]]));
    }
}

#[test]
fn a_follower_merges_no_change_by_a_key_that_the_source_has_given_up() {
    let pair = Pair::new(KEYED).into_postgres();
    let _follower = pair.follow(LOG);
    pair.wait_for("select count(*) from t", &json!([[2]]));
    pair.source.sql(&format!("{WIDER_KEY}; insert into t values (1, 2)"));
    pair.wait_for("select status from _alluvion.jobs", &json!([["failed"]]));
    assert_eq!(pair.rows("select n from t order by id"), json!([[1], [2]]));
}

#[test]
fn a_lost_value_never_goes_to_another_row() {
    let rows = "alter table t replica identity full; insert into t values (1, 'ann'), (2, 'bob'), (3, 'cy')";
    for (key, flags) in [("primary key", "--mode replace"), ("", ""), ("", LOG)] {
        for pair in Pair::either(&format!("create table t (id int {key}, name text); {rows}")) {
            pair.sync(flags);
            pair.after("alter table t drop name", flags);
            pair.after(
                "delete from t where id = 1; alter table t alter id type bigint; insert into t values (9)",
                flags,
            );
            let live = pair.rows("select id, name from t where not _sync_deleted order by id");
            assert_eq!(live, json!([[2, "bob"], [3, "cy"], [9, null]]), "{key} {flags}");
        }
    }
    let pair = Pair::new("create table t (n int, name text); insert into t values (1, 'ann'), (1, 'bob')");
    pair.sync("");
    pair.after("delete from t where name = 'ann'; alter table t drop name", "");
    assert_eq!(pair.rows("select n, name from t"), json!([[1, null]]));
}

#[test]
fn a_type_that_the_old_values_did_not_fit_is_taken_once_they_have_been_replaced() {
    for pair in
        Pair::either("create table t (id int primary key, p float8); insert into t values (1, 0.1::float8 + 0.2)")
    {
        pair.sync("");
        pair.after("alter table t alter p type numeric(10, 2)", "");
        pair.sync("");
        assert_eq!(pair.rows("select sum(p)::text from t"), json!([["0.30"]]));
    }
}

#[test]
fn a_lost_column_keeps_its_values_when_another_gets_a_new_type() {
    let setup = "create table t (n numeric(5, 1), at timestamp, flag int, gone text); insert into t values (1.5, '2020-01-01', 1, 'kept')";
    for pair in Pair::either(setup) {
        pair.sync("");
        pair.after("alter table t drop gone", "");
        pair.after(
            "set timezone = 'UTC'; alter table t alter n type numeric(8, 3), alter at type timestamptz, alter flag type boolean using flag = 1",
            "",
        );
        assert_eq!(pair.rows("select gone from t"), json!([["kept"]]));
    }
}

#[test]
fn a_rename_is_followed_also_while_the_table_has_no_position() {
    let pair = Pair::new("create table t (id int primary key, v int, secret text); insert into t values (1, 1, 's')");
    let flags = "--extract log --exclude secret";
    pair.sync(flags);
    pair.folder.ok("reset warehouse.duckdb --table t");
    pair.after("alter table t rename v to w", flags).says("renamed column v to w");
    pair.folder.ok("reset warehouse.duckdb --table t");
    pair.source.sql("alter table t rename secret to open");
    pair.run("sync", flags).exits(2).says("renamed `secret` to `open`");
}

#[test]
fn a_hidden_column_does_not_get_in_under_a_dropped_ones_name() {
    for flags in ["--extract log --include id --include a", "--extract log --exclude b --full-refresh"] {
        let pair = Pair::new(TABLE);
        pair.sync(flags);
        pair.source.sql("alter table t drop a; alter table t rename b to a");
        (0..2).for_each(|_| drop(pair.run("sync", flags).exits(2).says("renamed `b` to `a`")));
    }
}

#[test]
fn an_empty_list_of_keys_does_not_make_the_columns_be_forgotten() {
    let pair = Pair::new(TABLE);
    let sync = json!({"source": pair.source.url(), "destination": crate::support::WAREHOUSE, "tables": {
        "t": {"query": "select * from t", "key": "id", "cursor": "id", "reconcile": true, "exclude": ["b"], "allow_mass_delete": true}}});
    pair.folder.write("alluvion.yml", json!({"syncs": {"one": sync}}).to_string()).ok("run");
    pair.source.sql("delete from t");
    pair.folder.ok("run");
    pair.source.sql("alter table t rename b to c");
    pair.folder.run("run").exits(2).says("`c` may have its values");
}
