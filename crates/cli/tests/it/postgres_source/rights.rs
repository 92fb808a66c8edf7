//! What `check` says of rights and settings, and that its statements mend them.

use alluvion_testing::postgres::Server;
use serde_json::json;

use super::Pair;

#[test]
fn the_statements_that_check_gives_make_a_role_with_the_least_rights_work() {
    let server = Server::with(&["wal_level = replica"]);
    let pair = Pair::on(
        &server,
        "create role reader login password 'pw'; create schema shop;
         create table shop.t (id int primary key, secret text); insert into shop.t values (1, 'x');
         alter table shop.t enable row level security",
    );
    let arguments = format!("'{}' warehouse.duckdb --table shop.t --extract log", pair.source.url_as("reader", "pw"));
    pair.folder.run(&format!("check {arguments}")).says("--publication alluvion");
    let arguments = format!("{arguments} --publication alluvion");
    let failed = pair.folder.run(&format!("check {arguments} --json")).exits(1).json();
    let hints: Vec<&str> =
        failed["errors"].as_array().unwrap().iter().map(|error| error["hint"].as_str().unwrap()).collect();
    assert_eq!(hints.len(), 6, "{hints:#?}");
    for hint in hints {
        pair.source.sql(hint.split_once("run: ").unwrap().1.split(';').next().unwrap());
    }
    server.restart();
    pair.folder.ok(&format!("check {arguments}"));
    pair.folder.ok(&format!("sync {arguments}"));
    pair.source.sql("insert into shop.t values (2, 'y')");
    pair.folder.ok(&format!("sync {arguments}"));
    assert_eq!(pair.rows("select id from t order by id"), json!([[1], [2]]));
    pair.run("reset", "--all").exits(0);
    assert_eq!(pair.source.value("select count(*) from pg_publication"), "1");
}

#[test]
fn an_excluded_column_is_never_asked_for_and_hidden_rows_are_an_error() {
    let server = Server::start();
    let pair = Pair::on(
        &server,
        "create role reader login password 'pw'; create table t (id int primary key, secret text);
         insert into t values (1, 'x'); grant select (id) on t to reader",
    );
    let sync = format!("sync '{}' warehouse.duckdb", pair.source.url_as("reader", "pw"));
    pair.folder.run(&sync).exits(1).says("permission denied").says("alluvion check");
    pair.folder.ok(&format!("{sync} --exclude secret"));
    pair.source.sql("alter table t enable row level security");
    pair.folder.run(&format!("{sync} --exclude secret")).exits(1).says("row-level security");
    assert_eq!(pair.rows("select id, _sync_deleted from t"), json!([[1, false]]));
}
