//! What loads leave in the tables, and what they cost.

use crate::sample::some;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use alluvion_testing::postgres::Server as Postgres;
use alluvion_testing::snowflake::Server;
use alluvion_testing::web::Response;
use serde_json::{Value, json};

use super::{Account, sql_of};
use crate::pair::{Follower, wait_until};
use crate::singer::login;
use crate::support::Run;

fn order(id: impl Into<Value>, total: impl Into<Value>, quantities: &[Value]) -> Value {
    json!({"id": id.into(), "total": total.into(), "items": quantities.iter().map(|quantity| json!({"qty": quantity})).collect::<Value>()})
}

#[test]
fn nested_orders_merge_sweep_and_drift() {
    let account = Account::new();
    account
        .load(&[order(1, 5, &[json!(1), json!(2)]), order(2, 6, &[json!(3)])], "--key id --dry-run")
        .exits(0)
        .says("CREATE TABLE");
    assert!(
        !account.statements().iter().any(|sql| sql.starts_with("CREATE TABLE") || sql.starts_with("CREATE SCHEMA"))
    );
    account.run("sync", "--key id").exits(0);

    let mut grown = order("a-1", 0.1 + 0.2, &[json!("many")]);
    grown["Größe"] = json!("it's \\ \"big\"");
    account.load(&[order(1, 5.5, &[json!(9)]), grown], "--key id").exits(0).says("from bigint to text");
    assert_eq!(
        account.rows("select id, total, _sync_deleted, \"GRÖßE\" from orders order by id"),
        json!([["1", 5.5, false, null], ["2", 6.0, true, null], ["a-1", 0.1 + 0.2, false, "it's \\ \"big\""]])
    );
    assert_eq!(
        account.rows("select o.id, qty, i._sync_deleted from orders o join orders__items i on orders__sync_id = o._sync_id order by 1, _sync_index"),
        json!([["1", "9", false], ["1", "2", true], ["2", "3", true], ["a-1", "many", false]])
    );
    assert_eq!(account.rows("show primary keys in table public.orders__items").as_array().unwrap().len(), 2);
    account.run("verify", "").exits(0);
    account.folder.write("orders.jsonl", account.folder.read("orders.jsonl").replace("0.30000000000000004", "0.3"));
    account.run("verify", "").exits(3).says("0.30000000000000004");
    account.run("verify", "--repair").exits(0);
    account.run("verify", "").exits(0);
    account.folder.ok(&format!("reset '{}' --table orders --drop", account.url()));
    assert!(account.statements().iter().any(|sql| sql.starts_with("COPY INTO")));
}

#[test]
fn a_load_that_fails_after_its_ddl_leaves_no_trace_in_the_next() {
    let is_cut_at = Arc::new(AtomicUsize::new(usize::MAX));
    let cuts = [
        "RENAME COLUMN \"TOTAL",
        "RENAME COLUMN \"_ALLUVION_NEW",
        "DROP COLUMN \"_ALLUVION_OLD",
        "UPDATE \"_ALLUVION\".\"HEADS",
    ];
    let cut = Arc::clone(&is_cut_at);
    let account = Account::behind(move |request, pass| match cuts.get(cut.load(Ordering::SeqCst)) {
        Some(cut) if sql_of(request).contains(cut) => {
            Response::ok(json!({"success": false, "code": "003001", "message": "no"}))
        }
        _ => Response::ok(pass()),
    });
    account.load(&[json!({"id": 1, "total": 5})], "--key id").exits(0);
    for at in some(0..cuts.len(), 1, 2) {
        is_cut_at.store(at, Ordering::SeqCst);
        account
            .load(&[order(2, "x", &[json!(1)])], "--key id --extract incremental --changed-files add")
            .exits(1)
            .says("003001");
    }
    is_cut_at.store(usize::MAX, Ordering::SeqCst);
    account
        .run("sync", "--key id --extract incremental --changed-files add")
        .exits(0)
        .says("from bigint to text")
        .says("orders__items: created");
    assert_eq!(
        account.rows("select id, total, _sync_id from orders order by id"),
        json!([[1, "5", "1"], [2, "x", "2"]])
    );
    assert_eq!(account.rows("describe table public.orders").as_array().unwrap().len(), 7);
    assert_eq!(account.rows("select count(*) from _alluvion.drafts"), json!([[0]]));
    account.statements();
}

#[test]
fn a_commit_during_a_change_of_type_keeps_its_values() {
    let (database, flags) = (Arc::new(OnceLock::<String>::new()), "--key id --extract incremental --changed-files add");
    let (known, has_come) = (Arc::clone(&database), AtomicUsize::new(0));
    let account = Account::behind(move |request, pass| {
        // What another writer's commit does, after the copy and the first look at the head.
        if sql_of(request).contains("RENAME COLUMN \"V\"") && has_come.fetch_add(1, Ordering::SeqCst) == 0 {
            Server::shared().execute(known.get().unwrap(), "update public.orders set v = 100");
            Server::shared().execute(known.get().unwrap(), "update _alluvion.heads set version = version + 1");
        }
        Response::ok(pass())
    });
    database.set(account.database.clone()).unwrap();
    account.load(&[json!({"id": 1, "v": 1})], flags).exits(0);
    account.load(&[json!({"id": 3, "v": "x"})], flags).exits(1).says("nothing was committed");
    account.run("sync", flags).exits(0);
    assert_eq!(account.rows("select v, _sync_deleted from orders order by id"), json!([["100", false], ["x", false]]));
}

#[test]
fn a_table_made_in_the_place_of_a_failed_load_is_refused() {
    let account = Account::behind(|request, pass| match sql_of(request).starts_with("COPY") {
        true => Response::ok(json!({"success": false, "code": "003001", "message": "no"})),
        false => Response::ok(pass()),
    });
    account.load(&[json!({"id": 1})], "--key id").exits(1).says("003001");
    Server::shared().execute(&account.database, "create or replace table public.orders as select 7 as id");
    account.run("sync", "--key id").exits(1).says("--adopt");
}

#[test]
fn a_table_with_a_collation_is_refused() {
    let account = Account::behind(|request, pass| {
        let mut answer = pass();
        if sql_of(request) == r#"DESCRIBE TABLE "PUBLIC"."ORDERS""# && answer["success"] == true {
            let columns = ["name", "type"].map(|name| json!({"name": name, "type": "text"}));
            answer["data"] = json!({"rowtype": columns, "rowset": [["ID", "VARCHAR(9) COLLATE 'en-ci'"]], "queryResultFormat": "json"});
        }
        Response::ok(answer)
    });
    account.load(&[json!({"id": "a"})], "--key id").exits(1).says("DEFAULT_DDL_COLLATION");
}

#[test]
fn a_table_without_a_key_is_verified() {
    let account = Account::new();
    account
        .load(&[json!({"at": "2024-01-02T03:04:05"}), json!({"at": null, "current_date": 1, "current_role": 2})], "")
        .exits(0);
    assert_eq!(account.rows("select max(current_role_2) from orders"), json!([[2]]));
    assert_eq!(account.rows("select \"AT\", current_date_2 from orders where current_date_2 = 1"), json!([[null, 1]]));
    account.run("verify", "").exits(0);
    account.folder.write("orders.jsonl", "{\"current_date\": 2}\n");
    account.run("verify", "").exits(3);
}

#[test]
fn a_copy_that_loads_too_few_rows_commits_nothing() {
    let account = Account::behind(|request, pass| {
        let mut answer = pass();
        if sql_of(request).starts_with("COPY") {
            answer["data"] = json!({"rowtype": [{"name": "rows_loaded", "type": "fixed", "scale": 0}], "rowset": [["1"]], "queryResultFormat": "json"});
        }
        Response::ok(answer)
    });
    account.load(&[json!({"id": 1}), json!({"id": 2})], "").exits(1).says("COPY loaded 1 of the 2 staged rows");
    assert_eq!(account.rows("select count(*) from orders"), json!([[0]]));
    assert!(
        account
            .statements()
            .iter()
            .filter(|sql| sql.starts_with("COPY"))
            .all(|sql| sql.contains("ON_ERROR = ABORT_STATEMENT"))
    );
}

#[test]
fn every_type_of_postgres_arrives_and_what_cannot_is_counted() {
    let (account, source) = (Account::new(), Postgres::shared().database());
    source.sql(
        "create table t (id smallint primary key, r real, n numeric(10), big numeric(30,4), d date, zoned timestamptz, wall timestamp, clock time,
                         u uuid, i interval, b bytea, j jsonb, a int[]);
         insert into t values (1, 0.1, 9999999999, -12.5, '0044-03-15', '2024-02-29 23:59:59.999999+01', '1969-12-31 23:59:59.25', '07:08:09.5',
                               'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '1 month 2 sec', '\\x00ff', '{\"k\": [1, null]}', '{1,2}');
         insert into t (id, d, r) values (2, 'infinity', 'NaN')",
    );
    let on = |command: &str| account.folder.run(&format!("{command} '{}' '{}'", source.url(), account.url()));
    on("sync").exits(0).says("column d were infinite");
    assert_eq!(
        account.rows("select r, n, cast(big as varchar), d, zoned, wall, clock, u, i, b, j, a from t where id = 1"),
        json!([[0.1, 9_999_999_999_u64, "-12.5000", "0044-03-15", "2024-02-29 22:59:59.999999+00", "1969-12-31 23:59:59.25", "07:08:09.5",
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "P1M0DT2S", "00ff", {"k": [1, null]}, [1, 2]]])
    );
    assert!(!on("sync").exits(0).stdout.contains("schema changes"));
    on("verify").exits(0);
}

#[test]
fn a_log_is_followed_through_a_kill_in_a_transaction_and_costs_nothing_while_idle() {
    let (source, hangs) = (Postgres::shared().database(), Arc::new(AtomicUsize::new(0)));
    source.sql("create table t (id int primary key, v text); create table other (id int); insert into t values (1, 'a'), (2, 'b')");
    let hang = Arc::clone(&hangs);
    let account = Account::behind(move |request, pass| {
        let answer = pass();
        if sql_of(request).starts_with("UPDATE \"_ALLUVION\".\"LOGS")
            && hang.compare_exchange(1, 2, Ordering::SeqCst, Ordering::SeqCst).is_ok()
        {
            wait_until("the run is killed", || hang.load(Ordering::SeqCst) == 3);
        }
        Response::ok(answer)
    });
    let arguments = format!("'{}' '{}&commit_every=100ms' --table t --extract log", source.url(), account.url());
    account.folder.ok(&format!("sync {arguments}"));
    let follow = || Follower::start(&account.folder, &format!("sync {arguments} --follow"));
    let has = |rows: Value| {
        wait_until("the change arrives", || account.rows("select v from t where not _sync_deleted order by id") == rows)
    };

    hangs.store(1, Ordering::SeqCst);
    source.sql("update t set v = 'c' where id = 1; delete from t where id = 2");
    let killed = follow();
    wait_until("a transaction is open", || hangs.load(Ordering::SeqCst) == 2);
    drop(killed);
    hangs.store(3, Ordering::SeqCst);
    let follower = follow();
    has(json!([["c"]]));
    source.sql("insert into t values (3, 'd')");
    has(json!([["c"], ["d"]]));

    account.front.requests();
    source.sql("insert into t values (4, 'e')");
    has(json!([["c"], ["d"], ["e"]]));
    let statements = account.statements();
    assert!(statements.len() <= 12, "{statements:#?}");
    // Longer than other destinations wait before they store a position that has moved.
    source.sql("insert into other values (1)");
    std::thread::sleep(Duration::from_secs(11));
    assert_eq!(account.statements(), [""; 0]);
    follower.terminate().exits(0);
    account.folder.ok(&format!("verify {arguments}"));
}

#[test]
fn the_config_of_target_snowflake_works_in_a_project_and_for_the_target() {
    let (account, source) = (Account::new(), Postgres::shared().database());
    let connection = json!({
        "account": "acme", "dbname": account.database, "user": "loader", "password": "unused", "warehouse": "small", "s3_bucket": "b",
        "s3_key_prefix": "p/", "stage": "s.stage", "file_format": "s.format", "host": "127.0.0.1", "port": account.front.port(), "protocol": "http",
    });
    let mut config = connection.clone();
    config["default_target_schema"] = json!("crm");
    let schema = json!({"properties": {"id": {"type": "integer"}, "tags": {"type": "array"}}});
    let messages = [
        json!({"type": "SCHEMA", "stream": "public-users", "schema": schema, "key_properties": ["id"]}),
        json!({"type": "RECORD", "stream": "public-users", "record": {"id": 1, "tags": ["a"]}}),
        json!({"type": "STATE", "value": {"n": 1}}),
    ];
    account.folder.write("target.json", config.to_string());
    account
        .folder
        .pipe(messages.map(|message| format!("{message}\n")).concat(), "target --config target.json")
        .exits(0)
        .says(r#"{"n":1}"#);
    assert_eq!(
        account.rows("select id, tags, _SDC_EXTRACTED_AT is not null from crm.users"),
        json!([[1, ["a"], true]])
    );

    source.sql("create table t (id int primary key); insert into t values (7)");
    let tables = json!([{"table_name": "t", "replication_method": "FULL_TABLE", "indices": ["id"]}]);
    let schemas = json!([{"source_schema": "public", "target_schema": "Shop", "tables": tables}]);
    let tap = json!({"id": "shop", "name": "S", "type": "tap-postgres", "target": "sf", "db_conn": login(&source), "schemas": schemas});
    account.folder.write("project/tap_shop.yml", format!("{tap:#}"));
    account.folder.write(
        "project/target_sf.yml",
        format!("{:#}", json!({"id": "sf", "name": "F", "type": "target-snowflake", "db_conn": connection})),
    );
    for command in ["import --dir project", "run_tap --tap shop --target sf"] {
        let mut command = account.folder.command(&format!("pipelinewise {command}"));
        Run::from(command.env("PIPELINEWISE_CONFIG_DIRECTORY", account.folder.path("runtime")).output().unwrap())
            .exits(0);
    }
    assert_eq!(account.rows("select id from shop.t where _sdc_deleted_at is null"), json!([[7]]));
}
