//! SQLite and DuckDB files as sources.

use serde_json::{Value, json};

use crate::support::{Folder, Run, WAREHOUSE};

struct Shop(Folder, &'static str);

impl Shop {
    fn new(system: &'static str, sql: &str) -> Self {
        let shop = Self(Folder::new(), system);
        shop.sql(sql);
        shop
    }

    fn both(sql: &str) -> [Self; 2] {
        ["sqlite", "duckdb"].map(|system| Self::new(system, sql))
    }

    fn sql(&self, sql: &str) -> &Self {
        match self.1 {
            "sqlite" => rusqlite::Connection::open(self.0.path("shop.db")).unwrap().execute_batch(sql).unwrap(),
            _ => duckdb::Connection::open(self.0.path("shop.db")).unwrap().execute_batch(sql).unwrap(),
        }
        self
    }

    fn run(&self, command: &str, flags: &str) -> Run {
        self.0.run(&format!("{command} {}://shop.db {WAREHOUSE} {flags}", self.1))
    }

    #[track_caller]
    fn read(&self, flags: &str) -> Value {
        self.run("sync", &format!("{flags} --json")).exits(0).json()["jobs"][0]["tables"][0]["read"].clone()
    }

    fn types(&self) -> String {
        let sql = "select string_agg(column_type, ', ') from (describe t) where column_name not like '_sync%'";
        self.0.rows(sql)[0][0].as_str().unwrap().to_owned()
    }
}

#[test]
fn tables_and_views_are_kept_true_and_verified() {
    for shop in Shop::both(
        "create table t (a int, b text, v text, primary key (b, a)); insert into t values (1, 'x', 'one'), (2, 'x', 'two');
         create view \"The View\" as select v from t; create table empty (id int primary key)",
    ) {
        shop.run("sync", "").exits(0);
        shop.sql("update t set v = 'uno' where a = 1; delete from t where a = 2");
        shop.run("verify", "").exits(3);
        shop.run("sync", "").exits(0);
        shop.run("verify", "").exits(0);
        assert_eq!(shop.0.rows("select a, v, _sync_deleted from t order by a"), json!([[1, "uno", false], [2, "two", true]]));
        assert_eq!(shop.0.rows("select v, (select count(id) from empty) from the_view"), json!([["uno", 0]]));
    }
}

#[test]
fn a_cursor_reads_new_late_and_unordered_rows_once() {
    for mode in ["merge", "append"] {
        for shop in Shop::both(
            "create table t (id int primary key, changed timestamp);
             insert into t values (1, '2020-01-01 09:00:00'), (2, '2020-01-01 10:00:00'), (3, null), (4, '2999-01-01 00:00:00')",
        ) {
            let flags = format!("--table t --cursor changed --mode {mode}");
            assert_eq!([shop.read(&flags), shop.read(&flags)], [4, 0]);
            shop.sql("insert into t values (5, '2020-01-01 10:00:00'), (6, '2020-01-01T09:59:00'), (7, '2020-02-01'), (8, null)");
            assert_eq!([shop.read(&flags), shop.read(&flags)], [4, 0]);
            assert_eq!(shop.0.rows("select count(*), count(distinct id) from t"), json!([[8, 8]]));
        }
    }
}

#[test]
fn a_cursor_follows_new_columns_deletes_and_ids_that_start_again() {
    for shop in Shop::both("create table t (id int primary key); insert into t values (1), (2), (3)") {
        let (flags, live) =
            ("--table t --cursor id --reconcile", "select id, n from t where not _sync_deleted order by id");
        shop.read(flags);
        assert_eq!(shop.sql("alter table t add column n int default 7").read(flags), 3);
        assert_eq!(shop.sql("delete from t where id = 2").read(flags), 0);
        assert_eq!(shop.0.rows(live), json!([[1, 7], [3, 7]]));
        shop.sql("delete from t; insert into t values (1, 8)").run("sync", flags).exits(0).says("gone back");
        assert_eq!(shop.0.rows(live), json!([[1, 8]]));
    }
}

#[test]
fn a_hidden_column_does_not_get_in_under_a_new_name() {
    for flags in ["--exclude email", "--mask email=hash --cursor id --reconcile"] {
        for shop in Shop::both("create table t (id int, email text, n int); insert into t values (1, 'a@x', 1)") {
            let flags = format!("--key id {flags}");
            shop.read(&flags);
            shop.sql("alter table t add column more int").read(&flags);
            shop.read(&flags);
            shop.sql("alter table t rename email to contact").run("sync", &flags).exits(2).says("`email`");
            assert!(!shop.0.query("from t").to_string().contains("a@x"));
        }
    }
}

#[test]
fn a_query_is_a_table() {
    for shop in Shop::both("create table t (k text, n int); insert into t values ('a', 1), ('a', 2)") {
        let flags = "--table sums --key k --cursor total --query 'select k, sum(n) as total from t group by k; '";
        shop.read(flags);
        assert_eq!(shop.sql("insert into t values ('b', 9)").read(flags), 1);
        assert_eq!(shop.0.rows("select k, total from sums order by k"), json!([["a", 3], ["b", 9]]));
        shop.run("verify", flags).exits(0);
        assert_ne!(shop.run("sync", "--table bad --query 'select nope from t'").says("nope").code, Some(0));
    }
}

#[test]
fn a_wrong_file_is_named_and_left_alone() {
    for shop in Shop::both("create table t (id int)") {
        shop.0.run(&format!("sync {}://none.db {WAREHOUSE}", shop.1)).exits(1).says("there is no database at none.db");
        assert!(!shop.0.path("none.db").exists());
        shop.0.run(&format!("sync {}://shop.db shop.db", shop.1)).exits(2).says("both the source and the destination");
        shop.0.write("shop.db", "id\n".repeat(100));
        shop.run("sync", "").exits(2).says("shop.db").says("not a");
    }
}

#[test]
fn sqlites_loose_columns_lose_nothing() {
    let shop = Shop::new(
        "sqlite",
        "create table t (id integer primary key, n integer, f real, big, zip text, flag boolean, odd boolean, day date, vague date,
                         price decimal(10, 2), raw blob, broken text, mixed);
         insert into t values
            (1, 5, 0.1, 9007199254740993, '007', 1, 1, '2024-02-29', '2024-02-29', 19.99, x'00ff', cast(x'ff' as text), x'61'),
            (2, 'n/a', 9e999, 0.5, '2024-01-01', 0, 2, '2024-03-01', 'soon', 5, x'', null, 1.5)",
    );
    shop.run("sync", "").exits(0);
    shop.run("verify", "").exits(0);
    assert_eq!(
        shop.types(),
        "BIGINT, VARCHAR, DOUBLE, DECIMAL(38,1), VARCHAR, BOOLEAN, BIGINT, DATE, VARCHAR, DOUBLE, BLOB, BLOB, VARCHAR"
    );
    assert_eq!(
        shop.0.rows("select n, f::text, big::text, zip, odd, vague, price::text, hex(raw), hex(broken), mixed from t order by id"),
        json!([
            ["5", "0.1", "9007199254740993.0", "007", 1, "2024-02-29", "19.99", "00FF", "FF", "61"],
            ["n/a", "inf", "0.5", "2024-01-01", 2, "soon", "5.0", "", null, "1.5"]
        ])
    );
}

#[test]
fn a_boolean_column_with_other_values_keeps_its_numbers() {
    const VALUES: &str = "select string_agg(b::text, ' ' order by id) from t";
    for flags in ["--table t", "--table t --cursor at"] {
        let table =
            "create table t (id integer primary key, at int, b boolean); insert into t values (1, 1, 0), (2, 2, 1)";
        let shop = Shop::new("sqlite", &format!("{table}, (3, 3, 2)"));
        shop.read(flags);
        assert_eq!((shop.0.rows(VALUES), shop.types().as_str()), (json!([["0 1 2"]]), "BIGINT, BIGINT, BIGINT"));
        shop.sql("update t set b = 1, at = 4 where id = 3").read(flags);
        assert_eq!(shop.0.rows(VALUES), json!([["0 1 1"]]));
        shop.run("verify", "--table t").exits(0);

        let shop = Shop::new("sqlite", table);
        shop.read(flags);
        assert_eq!(shop.0.rows(VALUES), json!([["false true"]]));
        shop.sql("insert into t values (3, 3, 2)").read(flags);
        assert_eq!(shop.0.rows(VALUES), json!([["0 1 2"]]));
    }
}

#[test]
fn sqlites_cursors_are_ordered_by_what_they_mean() {
    for (declared, first, later) in [
        ("text", "'9'", "('10')"),
        ("", "'2020-01-02T10:00:00Z'", "('2020-01-02 06:00:00-05:00')"),
        ("", "'2020-01-02 10:00:00'", "(1577959200)"),
        ("integer", "5", "('none')"),
    ] {
        let shop = Shop::new("sqlite", &format!("create table t (c {declared}); insert into t values ({first})"));
        let flags = "--table t --cursor c --mode append";
        assert_eq!(
            [shop.read(flags), shop.sql(&format!("insert into t values {later}")).read(flags), shop.read(flags)],
            [1, 1, 0]
        );
    }
}

#[test]
fn keys_that_only_sqlite_tells_apart_stop_the_table() {
    for (declared, first, second) in
        [("", "1", "'1'"), ("text", "'41'", "x'41'"), ("datetime", "'2024-01-01 10:00:00'", "'2024-01-01T10:00:00.0'")]
    {
        let shop = Shop::new(
            "sqlite",
            &format!("create table t (id {declared} primary key, c); insert into t values ({first}, 1)"),
        );
        shop.sql("insert into t values ('2024-01-01 10:00:00.000001', 1), (x'ff', 1)").read("--cursor c");
        shop.sql(&format!("insert into t values ({second}, 2)"))
            .run("sync", "--cursor c")
            .exits(1)
            .says("differ only in");
    }
}

#[test]
fn ids_that_sqlite_gives_out_again_are_noticed() {
    for mode in ["merge", "append"] {
        let (shop, flags) =
            (Shop::new("sqlite", "create table t (id integer primary key, v)"), format!("--cursor id --mode {mode}"));
        shop.sql("insert into t (v) values ('a'), ('b')").read(&flags);
        assert_eq!(shop.sql("insert into t (v) values ('c')").read(&flags), 1);
        let run = shop.sql("delete from t where id > 1; insert into t (v) values ('x'), ('y')").run("sync", &flags);
        let (code, values) = if mode == "merge" { (0, "a x y") } else { (1, "a b c") };
        run.exits(code);
        assert_eq!(shop.0.rows("select string_agg(v, ' ' order by id) from t"), json!([[values]]));
    }
}

#[test]
fn append_goes_on_after_the_last_row_of_a_counter_is_deleted() {
    for (system, create) in [
        ("sqlite", "create table t (id integer primary key autoincrement, v text)"),
        ("duckdb", "create sequence s; create table t (id int primary key default nextval('s'), v text)"),
    ] {
        let (shop, flags) = (Shop::new(system, create), "--cursor id --mode append");
        shop.sql("insert into t (v) values ('a'), ('b'), ('c')").read(flags);
        assert_eq!(shop.sql("delete from t where id = 3").read(flags), 0);
        assert_eq!(shop.sql("insert into t (v) values ('d')").read(flags), 1);
        shop.sql(&format!(
            "drop table t; {}; insert into t (v) values ('x')",
            create.replace("create seq", "create or replace seq")
        ));
        shop.run("sync", flags).exits(1).says("started again");
        assert_eq!(shop.0.rows("select string_agg(v, ' ' order by id) from t"), json!([["a b c d"]]));
    }
}

#[test]
fn a_change_in_an_excluded_column_appends_nothing() {
    for cursor in ["changed", "id"] {
        for shop in Shop::both(
            "create table t (id integer primary key, hits int, changed timestamp);
             insert into t values (1, 0, '2020-01-01 09:00:00'), (2, 0, '2020-01-01 10:00:00')",
        ) {
            let flags = format!("--cursor {cursor} --mode append --exclude hits");
            assert_eq!([shop.read(&flags), shop.sql("update t set hits = 1").read(&flags)], [2, 0]);
        }
    }
}

#[test]
fn a_new_row_is_appended_though_only_its_excluded_key_is_new() {
    for shop in Shop::both("create table t (id int primary key, n int); insert into t values (1, 5)") {
        let flags = "--cursor n --mode append --include n";
        assert_eq!([shop.read(flags), shop.sql("delete from t; insert into t values (2, 5)").read(flags)], [1, 1]);
    }
}

#[test]
fn a_table_too_wide_for_a_cursor_says_so() {
    let columns: Vec<String> = (0..2000).map(|at| format!("c{at}")).collect();
    let shop = Shop::new("sqlite", &format!("create table t ({})", columns.join(", ")));
    shop.run("sync", "--key c0 --cursor c1").exits(2).says("at most 1997 columns").says("`query`");
}

#[test]
fn append_without_a_key_goes_on_after_a_new_column() {
    for shop in Shop::both("create table t (c int, v text); insert into t values (1, 'a'), (2, 'b'), (2, 'c')") {
        let flags = "--cursor c --mode append";
        shop.read(flags);
        shop.sql("alter table t add column z int; delete from t where v = 'b'; insert into t values (2, 'new', 1)");
        assert_eq!([shop.read(flags), shop.read(flags)], [1, 0]);
        assert_eq!(shop.0.rows("select v from t where z = 1"), json!([["new"]]));
    }
}

#[test]
fn another_file_of_the_same_name_is_another_source_unless_its_project_has_moved() {
    let [here, there] = [1, 2]
        .map(|id| Shop::new("sqlite", &format!("create table t (id int primary key); insert into t values ({id})")));
    let warehouse = here.0.path(WAREHOUSE).display().to_string();
    here.read("");
    there.0.run(&format!("sync sqlite://shop.db {warehouse}")).exits(1).says("is another database");
    let project = json!({"syncs": {"s": {"source": "sqlite://shop.db", "destination": warehouse, "schema": "moved"}}});
    for shop in [here.sql("insert into t values (2)"), &there] {
        shop.0.write("alluvion.yml", project.to_string()).ok("run");
    }
}

#[test]
fn nanoseconds_can_be_a_cursor() {
    let shop = Shop::new("duckdb", "create table t as select '2020-01-01 00:00:00.123456789'::timestamp_ns as c");
    let flags = "--cursor c --mode append";
    assert_eq!(
        [shop.read(flags), shop.sql("insert into t values ('2021-01-01')").read(flags), shop.read(flags)],
        [1, 1, 0]
    );
}

#[test]
fn duckdbs_types_arrive_as_they_are() {
    let shop = Shop::new(
        "duckdb",
        "create type mood as enum ('ok');
         create table t as select 1::smallint as id, 1.50::decimal(9, 2) as d, 18446744073709551615::ubigint as u,
            -99999999999999999999999999999999999999::hugeint as h, '00000000-0000-0000-0000-000000000001'::uuid as uuid,
            '{\"a\": 1}'::json as j, 'ok'::mood as m, 'infinity'::date as day, '2024-01-01 10:00:00+02'::timestamptz as instant,
            '10:00:00+02'::timetz as clock, '101'::bit as bits, interval 14 months as span, {'city': 'Oslo'} as address, [7, 8] as tags",
    );
    shop.run("sync", "--table t --key id").exits(0);
    shop.run("verify", "--table t --key id").exits(0);
    assert_eq!(
        shop.types(),
        "SMALLINT, DECIMAL(9,2), DECIMAL(20,0), DECIMAL(38,0), UUID, JSON, VARCHAR, DATE, TIMESTAMP WITH TIME ZONE, VARCHAR, \
         VARCHAR, INTERVAL, VARCHAR"
    );
    assert_eq!(
        shop.0.rows("select concat_ws('|', d, u, h, m, day, instant, clock, bits, span, address__city) from t")[0][0],
        "1.50|18446744073709551615|-99999999999999999999999999999999999999|ok|infinity|2024-01-01 08:00:00+00|10:00:00+02|101|1 year 2 months|Oslo"
    );
}
