//! Patterns under `tables`, and placeholders in `name` and `schema`.

use alluvion_testing::postgres::{Database, PASSWORD, Server};
use serde_json::json;

use super::{project, tables_of};
use crate::support::Folder;

fn shop() -> Database {
    let source = Server::shared().database();
    let table =
        |name| format!("create table {name} (id int primary key, ssn text); insert into {name} values (1, 'x');");
    let tables = ["orders", "orders_bak", "users", "\"Sales\".orders", "\"Sales\".leads"].map(table).concat();
    source.sql(&format!("create schema \"Sales\"; {tables} create view recent as select * from orders"));
    source
}

fn of_database(source: &Database, keys: &str) -> Folder {
    project(&format!("syncs:\n  s:\n    source: {}\n    destination: warehouse.duckdb\n    {keys}", source.url()))
}

#[test]
fn a_name_wins_over_a_pattern_and_a_later_pattern_over_an_earlier() {
    let source = shop();
    for (tables, expected) in [
        ("{'public.*': {}, '*_bak': false}", &["public.orders", "public.recent", "public.users"][..]),
        ("{'*_bak': false, 'public.o*': }", &["public.orders", "public.orders_bak"]),
        ("{orders_bak: true, 'public.o*': false}", &["public.orders_bak"]),
        ("{USERS: false, 'public.*': {}, 're*': false, orders: false}", &["public.orders_bak"]),
        ("{'public.*': false}", &["Sales.leads", "Sales.orders"]),
        ("{users: {}, orders_bak: false}", &["public.users"]),
        ("['Sales.l*', users]", &["Sales.leads", "public.users"]),
        (
            "{'public.*s': {}, orders: {key: ssn}, mine: {query: 'select 1 as n'}}",
            &["mine", "public.orders", "public.users"],
        ),
    ] {
        let checked = of_database(&source, &format!("tables: {tables}")).ok("check --json").json();
        let mut names: Vec<String> = serde_json::from_value(checked["syncs"][0]["tables"].clone()).unwrap();
        names
            .iter_mut()
            .filter(|name| *name == "users" || *name == "orders_bak")
            .for_each(|name| name.insert_str(0, "public."));
        names.sort();
        assert_eq!(names, expected, "{tables}");
    }
}

#[test]
fn a_named_table_keeps_the_settings_of_its_patterns() {
    let source = shop();
    let folder = of_database(&source, "tables: {'public.*': {exclude: ssn}, users: {name: people}}");
    folder.ok("run");
    assert_eq!(folder.rows("select count(*) from information_schema.columns where column_name = 'ssn'"), json!([[0]]));
    assert_eq!(folder.rows("select id from people"), json!([[1]]));
}

#[test]
fn a_new_table_that_matches_joins_under_its_templates() {
    let source = shop();
    let keys = "extract: log\n    schema: raw_{schema}\n    name: shop_{table}\n    tables: {'*': {}, '*_bak': false, users: false}";
    let folder = of_database(&source, keys);
    assert_eq!(
        tables_of(&folder.ok("run --json")),
        ["raw_public.shop_orders", "raw_sales.shop_leads", "raw_sales.shop_orders"]
    );
    source.sql("create table refunds as select 7 as id; alter table refunds add primary key (id); create table refunds_bak (id int)");
    assert_eq!(tables_of(&folder.ok("run --json")).len(), 4);
    assert_eq!(folder.rows("select id from raw_public.shop_refunds"), json!([[7]]));
    folder.ok("reset --all");
}

#[test]
fn patterns_choose_among_files() {
    let folder = project(
        "syncs: {s: {source: in, destination: warehouse.duckdb, name: 'raw_{table}', tables: {'*_old': false}}}",
    );
    folder.write("in/Price List.csv", "a\n1\n").write("in/prices_old.csv", "a\n1\n");
    assert_eq!(tables_of(&folder.ok("run --json")), ["main.raw_price_list"]);
}

#[test]
fn misuse_of_patterns_and_placeholders_is_refused() {
    let source = shop();
    for (keys, message) in [
        ("tables: {'o*': {name: orders}}", "all tables that match `o*` would get this one name"),
        ("name: orders\n    tables: ['o*']", "put {table} in it"),
        ("tables: {'nothing.*': {}}", "`tables` chooses none of the source's tables"),
        ("tables: {users: no}", "`false` to leave it out"),
        ("tables: {'a***': {}}", "is not a valid pattern"),
        ("schema: raw_{tenant}", "`schema` has an unknown placeholder"),
        ("name: {table}", "put a value that starts with { in quotes"),
        ("exclude_tables: [users]", "choose tables under a sync's `tables`"),
    ] {
        of_database(&source, keys).run("run").exits(2).says(message);
    }
    let folder = project("syncs: {s: {source: orders.csv, destination: w.duckdb, schema: 'raw_{schema}'}}");
    folder.run("run").exits(2).says("`schema` has {schema}, but orders is not in a schema");
    let folder = of_database(&source, "tables: {'public.*': {}, secretz: false}");
    folder.ok("check").says("note: `secretz` under `tables` matches no table of the source");
}

#[test]
fn a_role_that_can_read_nothing_is_told_so() {
    let source = shop();
    let role = format!("blind_{}", source.name());
    source.sql(&format!("create role {role} login password '{PASSWORD}'"));
    for keys in ["", ", tables: ['public.*']"] {
        let sync = format!("source: '{}', destination: warehouse.duckdb{keys}", source.url_as(&role, PASSWORD));
        let folder = project(&format!("syncs: {{s: {{{sync}}}}}"));
        for command in ["run", "check"] {
            let run = folder.run(command).says(&format!("the role {role} may read none")).says("GRANT SELECT");
            assert!(run.code != Some(0) && run.stderr.matches("error:").count() == 1, "{run:?}");
        }
    }
}

#[test]
fn an_exclusion_of_the_defaults_or_a_pattern_is_added_to() {
    let tables = "{'*': {exclude: b}, one: {exclude: [c]}, two: {exclude: null}}";
    let folder = project(&format!(
        "defaults: {{exclude: [a]}}\nsyncs: {{s: {{source: in, destination: warehouse.duckdb, tables: {tables}}}}}"
    ));
    folder.write("in/one.csv", "a,b,c,d\n1,2,3,4\n").write("in/two.csv", "a,b\n1,2\n").ok("run");
    let columns =
        "select table_name, column_name from information_schema.columns where length(column_name) = 1 order by all";
    assert_eq!(folder.rows(columns), json!([["one", "d"], ["two", "a"], ["two", "b"]]));
}
