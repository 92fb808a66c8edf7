//! Several tables at once, and the round trips of each.

use std::process::Child;

use alluvion_postgres_client::Client;
use alluvion_testing::pgbouncer::PgBouncer;
use alluvion_testing::postgres::PASSWORD;
use alluvion_testing::proxy::Proxy;
use alluvion_testing::{mongodb, mysql};
use serde_json::json;

use crate::pair::{Follower, wait_until};
use crate::postgres_source::Pair;
use crate::support::Run;

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn for_each(template: &str, separator: &str) -> String {
    NAMES.map(|name| template.replace('%', name)).join(separator)
}

/// Six tables of one row, which share an enum.
fn six_tables() -> Pair {
    let table = "create table % (id int primary key, m mood, j jsonb); insert into % values (1, 'ok', '{}')";
    Pair::new(&format!("create type mood as enum ('ok'); {}", for_each(table, "; "))).into_postgres()
}

/// Until it is dropped, nobody can read these tables of the source.
fn lock(pair: &Pair, tables: &str) -> Client {
    let mut holder = pair.source.client();
    holder.batch(&format!("begin; lock {tables}")).unwrap();
    holder
}

fn await_readers(pair: &Pair, count: usize) {
    let waiting =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'relation'";
    wait_until(&format!("{count} reads wait"), || pair.source.value(waiting) == count.to_string());
}

fn finish(child: Child) -> Run {
    child.wait_with_output().unwrap().into()
}

fn row_count(schema: &str) -> String {
    format!("select {}", for_each(&format!("(select count(*) from {schema}.%)"), " + "))
}

#[test]
fn first_loads_at_once_share_a_new_schema_and_are_reported_in_order() {
    let pair = six_tables();
    // Two tables want the name `b__x__k__y` for a child.
    pair.source.sql(
        r#"alter table c rename to b__x; update b__x set j = '{"y": [1, 2]}';
           alter table b__x rename j to k; alter table b rename j to x__k; update b set x__k = '{"y": [1]}'"#,
    );
    let sync = json!({"source": pair.source.url(), "destination": pair.destination(), "schema": "new", "grants": ["public"],
        "tables": {"a": {}, "b": {"nested": "normalize"}, "b__x": {"nested": "normalize"}, "d": {"key": "missing"}, "e": {}, "f": {}}});
    pair.folder.write("alluvion.yml", json!({"syncs": {"s": sync}}).to_string());
    let (first, others) = (lock(&pair, "a"), lock(&pair, "b, b__x, e, f"));
    let child =
        pair.folder.command("run --json -v").stderr(std::fs::File::create(pair.folder.path("log")).unwrap()).spawn();
    await_readers(&pair, 5);
    drop(others);
    pair.wait_for("select count(*) from new.b, new.b__x, new.e, new.f", &json!([[1]]));
    drop(first);

    let report = finish(child.unwrap()).exits(1).json();
    assert!(!pair.folder.read("log").contains("trying again"), "{}", pair.folder.read("log"));
    let line = |table: &serde_json::Value| {
        format!("{} {}", table["table"].as_str().unwrap(), table["status"].as_str().unwrap())
    };
    let (children, roots): (Vec<_>, Vec<_>) =
        report["jobs"][0]["tables"].as_array().unwrap().iter().map(line).partition(|line| line.contains("__y"));
    assert_eq!(roots, ["a succeeded", "b succeeded", "b__x succeeded", "d failed", "e succeeded", "f succeeded"]);
    assert_eq!(children.len(), 2);
    assert_eq!(
        pair.rows("select count(*) from (select from new.b__x__k__y union all select from new.b__x__k__y_2) r"),
        json!([[3]])
    );
}

#[test]
fn parallel_limits_the_tables_under_way_and_a_signal_ends_them_all() {
    let pair = six_tables();
    let holder = lock(&pair, &NAMES.join(", "));
    let run = Follower::start(&pair.folder, &pair.arguments("sync", "--parallel 3 --json"));
    await_readers(&pair, 3);
    let report = run.terminate().exits(1).json();
    let statuses: Vec<_> =
        report["jobs"][0]["tables"].as_array().unwrap().iter().map(|table| &table["status"]).collect();
    assert_eq!(json!(statuses), json!(["interrupted", "interrupted", "interrupted"]));
    drop(holder);
}

#[test]
fn the_copies_of_a_log_go_side_by_side_and_leave_no_connection_behind() {
    let pair = six_tables();
    // Unlike a lock, a writer holds up only the copy of its own table.
    let mut writer = pair.source.client();
    writer.batch("begin; lock a in row exclusive mode").unwrap();
    let follower = pair.follow("--extract log");
    pair.wait_for("select count(*) from b, c, d, e, f", &json!([[1]]));
    drop(writer);
    pair.wait_for(&row_count("public"), &json!([[6]]));
    pair.source.sql(&for_each("insert into % values (2)", "; "));
    pair.wait_for(&row_count("public"), &json!([[12]]));
    let sessions = "select count(*) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid() \
                    and backend_type = 'client backend'";
    wait_until("the lanes have gone", || {
        [&pair.source, pair.target.as_ref().unwrap()].map(|side| side.value(sessions)) == ["1", "1"]
    });
    follower.terminate().exits(0);
}

#[test]
fn servers_that_give_few_connections_fail_no_table() {
    let pair = six_tables();
    let target = pair.target.as_ref().unwrap();
    let [from, to] = [(&pair.source, 1), (target, 3)].map(|(database, limit)| {
        let role = database.name();
        database.sql(&format!(
            "create role {role} login password '{PASSWORD}' connection limit {limit} in role pg_read_all_data; \
             grant create on database {role} to {role}"
        ));
        database.url_as(role, PASSWORD)
    });
    let run = pair.folder.ok(&format!("sync {from} {to} --schema limited -v"));
    assert!(!run.stderr.contains("trying again"), "{run:?}");
    assert_eq!(pair.rows(&row_count("limited")), json!([[6]]));

    // A pooler lets a client wait instead, and here for ever.
    let [from, to] = [(&pair.source, 1), (target, 2)].map(|(database, size)| {
        PgBouncer::start(database, &["pool_mode=session", &format!("default_pool_size={size}"), "query_wait_timeout=0"])
    });
    pair.folder.ok(&format!("sync {}?connect_timeout=0 {}?connect_timeout=0 --schema pooled", from.url, to.url));
    assert_eq!(pair.rows(&row_count("pooled")), json!([[6]]));
}

#[test]
fn mysql_gives_its_tables_through_as_many_connections_as_it_allows() {
    let source = mysql::Server::shared(mysql::FLAVORS[0]).database();
    let (name, tables) =
        (source.name.clone(), for_each("create table % (id int primary key); insert into % values (1)", "; "));
    source.sql(&format!(
        "{tables}; create user {name}@'127.0.0.1' identified by 'reader-secret' with max_user_connections 2; \
         grant select on {name}.* to {name}@'127.0.0.1'"
    ));
    let pair = crate::pair::Pair::of(source).into_postgres();
    pair.folder.ok(&format!("sync {} {}", pair.source.url_as(&name, "reader-secret"), pair.destination()));
    assert_eq!(pair.rows(&row_count("public")), json!([[6]]));
    pair.sync("--extract log --schema logged");
    pair.source.sql(&for_each("insert into % values (2)", "; "));
    pair.sync("--extract log --schema logged");
    assert_eq!(pair.rows(&row_count("logged")), json!([[12]]));
}

#[test]
fn the_collections_of_mongodb_arrive_with_their_children() {
    let pair = crate::pair::Pair::of(mongodb::Server::shared().database()).into_postgres();
    for id in [1, 2] {
        NAMES.iter().for_each(|name| pair.source.insert(name, [mongodb::bson::doc! {"_id": id, "tags": [id]}]));
        pair.sync("--extract log");
    }
    assert_eq!(pair.rows(&format!("select {}", for_each("(select count(*) from %__tags)", " + "))), json!([[12]]));
}

#[test]
fn a_table_of_large_rows_is_loaded_after_the_others() {
    let pair = six_tables();
    pair.source.sql("alter table a add s text; update a set s = repeat('x', 4000000)");
    let holder = lock(&pair, "b");
    let child = pair.folder.command(&pair.arguments("sync", "--parallel 2")).spawn().unwrap();
    pair.wait_for("select count(*) from f", &json!([[1]]));
    assert_eq!(pair.rows("select to_regclass('public.a') is null"), json!([[true]]));
    drop(holder);
    finish(child).exits(0);
    assert_eq!(pair.rows("select length(s) from a"), json!([[4_000_000]]));
}

#[test]
fn a_table_costs_the_source_few_round_trips() {
    let pair = six_tables();
    let proxy = Proxy::to(pair.source.port());
    let count = |flags: &str| {
        let before = proxy.round_trips();
        pair.folder.ok(&format!("sync {} {} --parallel 1 {flags}", proxy.url(&pair.source.url()), pair.destination()));
        proxy.round_trips() - before
    };
    let [one, all] = ["--schema one --table a", "--schema all"].map(|flags| [count(flags), count(flags)]);
    let per_table = [0, 1].map(|run| (all[run] - one[run]) / (NAMES.len() - 1));
    assert_eq!((one[0] - per_table[0], per_table), (8, [3, 5]));
}
