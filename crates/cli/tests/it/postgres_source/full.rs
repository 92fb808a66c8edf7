//! Full extracts of tables, views and queries.

use serde_json::json;

use super::Pair;

const SHOP: &str = "
    create table orders (id int primary key, doc jsonb, secret text);
    insert into orders values (1, '{\"lines\": [{\"sku\": \"a\"}, {\"sku\": \"b\"}]}', 'x'), (2, null, 'y');
    create view \"Big Orders\" as select id from orders where id > 1;
    create table events (day int, n int) partition by range (day);
    create table events_1 partition of events for values from (0) to (10);
    create table events_2 partition of events for values from (10) to (20);
    insert into events values (1, 1), (1, 1), (11, 2);
    create schema archive; create table archive.orders (id int primary key); create table empty (a date)";

#[test]
fn one_command_takes_every_table_and_view() {
    for pair in Pair::either(SHOP) {
        pair.sync("");
        let tables = pair.run("schema", "--json").json()["tables"].clone();
        let names: Vec<&str> =
            tables.as_array().unwrap().iter().map(|table| table["table"].as_str().unwrap()).collect();
        assert_eq!(names, ["archive__orders", "big_orders", "empty", "events", "public__orders"]);
        pair.after("delete from orders where id = 2; truncate events", "");
        assert_eq!(
            pair.rows("select id, _sync_deleted from public__orders order by id"),
            json!([[1, false], [2, true]])
        );
        assert_eq!(
            pair.rows("select (select count(*) from events) as a, (select count(a) from empty) as b"),
            json!([[0, 0]])
        );
    }
}

#[test]
fn tables_are_chosen_by_name_or_glob() {
    let pair = Pair::new(SHOP);
    pair.sync("--table public.orders --table events_2 --table 'Big *'");
    assert_eq!(pair.rows("select count(*) from orders, events_2, big_orders"), json!([[2]]));
    pair.run("sync", "--table public.ordrs").exits(2).says("did you mean `public.orders`?");
    pair.run("sync", "--delimiter ,").exits(2).says("only for these types of source: file");
    pair.run("sync", "--table events --extract incremental").exits(2).says("needs a cursor");
}

#[test]
fn a_query_is_a_table() {
    let pair = Pair::new(SHOP);
    pair.sync("--table days --key day --query 'select day, sum(n) as total from events group by day -- a note'");
    assert_eq!(pair.rows("select day, total from days order by day"), json!([[1, 2], [11, 2]]));
    pair.run("sync", "--table q --query 'select 1 a, 2 a'").exits(2).says("two columns called `a`");
    pair.source.sql("create function wipe() returns int as 'delete from orders; select 1' language sql");
    pair.run("sync", "--table q --query 'select wipe()'").exits(1).says("read-only");
}

#[test]
fn json_stays_json_unless_it_is_to_be_normalized() {
    for pair in Pair::either(SHOP) {
        pair.sync("--table public.orders --schema plain");
        assert_eq!(
            pair.rows("select doc from plain.orders where id = 1"),
            json!([[{"lines": [{"sku": "a"}, {"sku": "b"}]}]])
        );
        pair.sync("--table public.orders --column-nested doc=normalize --exclude secret");
        assert_eq!(pair.rows("select sku from orders__doc__lines order by _sync_index"), json!([["a"], ["b"]]));
    }
}

#[test]
fn a_large_table_is_read_in_ranges_that_meet() {
    let pair = Pair::new(
        "create table t (n int, pad text); alter table t alter pad set storage plain;
         insert into t select n, repeat('x', 3000) from generate_series(1, 6000) n; analyze t",
    );
    pair.sync("");
    assert_eq!(pair.rows("select count(*), count(distinct n), min(length(pad)) from t"), json!([[6000, 6000, 3000]]));
}

#[test]
fn a_read_that_breaks_deletes_nothing() {
    let pair = Pair::new("create table t (id int primary key); insert into t select generate_series(1, 10)");
    let flags = "--table t --key id --query 'select id, 1 / (id - 11) as x from t'";
    pair.sync(flags);
    pair.source.sql("insert into t values (11); delete from t where id < 3");
    pair.run("sync", flags).exits(1).says("division by zero");
    assert_eq!(pair.rows("select count(*) from t where not _sync_deleted"), json!([[10]]));
}

#[test]
fn a_project_names_the_source_by_keywords_and_shows_no_password() {
    let (pair, server) = (Pair::new(SHOP), alluvion_testing::postgres::Server::shared());
    let project = format!(
        "syncs:\n  shop:\n    source: {{type: postgres, host: 127.0.0.1, port: {}, user: postgres, dbname: {}}}\n    \
         destination: warehouse.duckdb\n    tables: {{events: {{name: log}}, public.gone: }}\n",
        server.port(),
        pair.source.name()
    );
    pair.folder.write("alluvion.yml", project);
    let run =
        |password| crate::support::Run::from(pair.folder.command("run").env("PGPASSWORD", password).output().unwrap());
    run(alluvion_testing::postgres::PASSWORD).exits(2).says("the source has no table `public.gone`");
    assert_eq!(pair.rows("select count(*) from log"), json!([[3]]));
    let refused = run("wrong-secret").exits(1).says("password");
    assert!(!format!("{refused:?}").contains("wrong-secret"));
}

#[test]
fn a_parent_by_inheritance_has_only_its_own_rows() {
    let pair = Pair::new(
        "create table staff (id int primary key, name text); create table chiefs (primary key (id)) inherits (staff);
         insert into staff values (1, 'Ines'); insert into chiefs values (1, 'Ravi'), (2, 'Mei')",
    );
    for (flags, schema) in [("", "main"), ("--cursor id --schema by_cursor", "by_cursor")] {
        pair.sync(flags);
        let names = format!("select list(name), (select count(*) from {schema}.chiefs) from {schema}.staff");
        assert_eq!(pair.rows(&names), json!([[["Ines"], 2]]));
    }
}
