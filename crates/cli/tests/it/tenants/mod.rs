//! Several syncs in one table, each with its share of the rows.

mod logs;

use alluvion_testing::postgres::{Database, Server};
use alluvion_testing::snowflake;
use serde_json::{Value, json};

use crate::support::{Folder, Run, WAREHOUSE};

/// The tenants acme and beta, each with a file of orders.
struct Tenants {
    folder: Folder,
    destination: String,
    _database: Option<Database>,
}

impl Tenants {
    fn in_each_database() -> [Self; 3] {
        let (postgres, fake) = (Server::shared().database(), snowflake::Server::shared());
        let of = |destination, _database| Self { folder: Folder::new(), destination, _database };
        [Self::new(), of(postgres.url(), Some(postgres)), of(snowflake::url(fake.port(), &fake.database()), None)]
    }

    fn new() -> Self {
        Self { folder: Folder::new(), destination: WAREHOUSE.to_owned(), _database: None }
    }

    fn configure(&self, settings: &str) -> &Self {
        let sync = format!(
            "for_each: {{tenant: [acme, beta]}}, source: '{{tenant}}/orders.jsonl', destination: '{}', \
             add_columns: {{tenant: '{{tenant}}'}}, tenant_columns: tenant, {settings}",
            self.destination
        );
        self.folder.write("alluvion.yml", format!("syncs: {{shop: {{{sync}}}}}"));
        self
    }

    /// Each order has an id, and the SKUs of its items.
    fn write(&self, tenant: &str, orders: &[(u32, &[&str])]) -> &Self {
        let line = |(id, skus): &(u32, &[&str])| {
            let items: Vec<Value> = skus.iter().map(|sku| json!({"sku": sku})).collect();
            format!("{}\n", json!({"id": id, "items": items}))
        };
        self.folder.write(&format!("{tenant}/orders.jsonl"), orders.iter().map(line).collect::<String>());
        self
    }

    fn run(&self, arguments: &str) -> Run {
        self.folder.run(arguments)
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Value {
        self.folder.rows_in(&self.destination, sql)
    }

    /// The live ones, as `tenant id sku`.
    #[track_caller]
    fn items(&self) -> Vec<String> {
        let rows = self.rows(
            "select o.tenant || ' ' || o.id || ' ' || i.sku from orders__items i \
             left join (select distinct tenant, id, _sync_id from orders) o on o._sync_id = i.orders__sync_id \
             where not i._sync_deleted order by 1",
        );
        rows.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap_or("orphan").to_owned()).collect()
    }

    #[track_caller]
    fn all_of(&self, tenant: &str) -> Value {
        let items = "orders o left join orders__items i on o._sync_id = i.orders__sync_id";
        self.rows(&format!(
            "select o.id, o._sync_job_id, o._sync_deleted, i.sku, i._sync_job_id as of_item from {items} where o.tenant = '{tenant}' order by 1, 2, 4"
        ))
    }
}

#[test]
fn a_sweep_or_a_replace_keeps_to_its_tenant_with_children() {
    for settings in ["key: id", "key: [tenant, id], deletes: hard", "mode: replace"] {
        for tenants in Tenants::in_each_database() {
            tenants
                .configure(settings)
                .write("acme", &[(1, &["a", "b"]), (2, &["c"])])
                .write("beta", &[(1, &["x"]), (2, &["y"])]);
            tenants.run("check").exits(0);
            tenants.run("run").exits(0);
            let beta = tenants.all_of("beta");
            tenants.write("acme", &[(1, &["a"]), (3, &["d"])]).run("run shop_acme").exits(0);
            assert_eq!(tenants.items(), ["acme 1 a", "acme 3 d", "beta 1 x", "beta 2 y"], "{settings}");
            tenants.run("run shop_acme --full-refresh").exits(0);
            assert_eq!(tenants.all_of("beta"), beta, "{settings}");
            let verified = tenants.run("verify --json").exits(0).json();
            assert_eq!(verified["warnings"], json!([]));
        }
    }
}

#[test]
fn an_unchanged_tenant_writes_nothing_after_another_has_been_refreshed() {
    let tenants = Tenants::new();
    tenants.configure("key: id").write("acme", &[(1, &["a"])]).write("beta", &[(1, &["x"])]).run("run").exits(0);
    let beta = tenants.all_of("beta");
    let changed_at = || tenants.run("status --json").json()["tables"][1]["changed_at"].take();
    let earlier = changed_at();
    tenants.run("run shop_acme --full-refresh").exits(0);
    assert!(earlier.is_string() && changed_at() == earlier);
    tenants.run("run").exits(0);
    assert_eq!(tenants.all_of("beta"), beta);
}

#[test]
fn a_refresh_of_an_appended_table_starts_only_its_tenant_over() {
    for tenants in Tenants::in_each_database() {
        tenants.configure("mode: append").write("acme", &[(1, &["a"])]).write("beta", &[(1, &["x"])]);
        tenants.run("run").exits(0);
        tenants.run("run").exits(0);
        tenants.run("run shop_acme --full-refresh").exits(0);
        assert_eq!(tenants.items(), ["acme 1 a", "beta 1 x", "beta 1 x"]);
    }
}

#[test]
fn the_guard_counts_only_the_tenants_rows() {
    let tenants = Tenants::new();
    let orders = |count: u32| Vec::from_iter((0..count).map(|id| (id, &[][..])));
    tenants.configure("key: id").write("acme", &orders(1000)).write("beta", &orders(5000)).run("run").exits(0);
    tenants.write("acme", &orders(400)).run("run").exits(1).says("would delete 600 of the table's 1000 rows");
}

#[test]
fn verify_finds_and_repairs_only_the_tenants_differences() {
    let tenants = Tenants::new();
    tenants
        .configure("key: id")
        .write("acme", &[(1, &["a"]), (2, &["b"])])
        .write("beta", &[(1, &["x"])])
        .run("run")
        .exits(0);
    tenants.folder.execute("update orders__items set sku = 'wrong' where sku in ('a', 'x')");
    tenants.write("acme", &[(1, &["a"])]);
    let found = tenants.run("verify --sync shop_acme --json").exits(3).json();
    assert_eq!((&found["tables"][0]["different"], &found["tables"][0]["extra"]), (&json!(1), &json!(1)), "{found}");
    tenants.run("verify --sync shop_acme --repair").exits(0);
    assert_eq!(tenants.items(), ["acme 1 a", "beta 1 wrong"]);
}

#[test]
fn a_history_closes_only_the_tenants_versions() {
    for tenants in Tenants::in_each_database() {
        tenants
            .configure("key: id, mode: history")
            .write("acme", &[(1, &["a"]), (2, &["b"])])
            .write("beta", &[(1, &["x"]), (2, &["y"])]);
        tenants.run("run").exits(0);
        tenants.write("acme", &[(1, &["c"])]).run("run").exits(0);
        let versions =
            tenants.rows("select tenant, id, _sync_valid_to is null as is_current from orders order by 1, 2, 3");
        let expected =
            json!([["acme", 1, false], ["acme", 1, true], ["acme", 2, false], ["beta", 1, true], ["beta", 2, true]]);
        assert_eq!(versions, expected);
        tenants.run("verify").exits(0);
    }
}

#[test]
fn a_drop_for_one_tenant_leaves_the_others() {
    for tenants in Tenants::in_each_database() {
        tenants.configure("key: id").write("acme", &[(1, &["a"])]).write("beta", &[(1, &["x"])]).run("run").exits(0);
        tenants
            .run("reset --sync shop_acme --table orders --drop")
            .exits(0)
            .says("removed the rows with tenant = acme");
        assert_eq!(tenants.items(), ["beta 1 x"]);
        tenants.run("run").exits(0);
        assert_eq!(tenants.items(), ["acme 1 a", "beta 1 x"]);
        tenants.run("reset --table orders --drop").exits(0).says("dropped");
    }
}

#[test]
fn a_new_tenant_value_leaves_no_rows_behind() {
    let tenants = Tenants::new();
    tenants.configure("key: id").write("acme", &[(1, &["a"])]).write("beta", &[(1, &["x"])]).run("run").exits(0);
    let renamed = tenants.folder.read("alluvion.yml").replace("{tenant: '{tenant}'}", "{tenant: '{tenant} Inc'}");
    tenants.folder.write("alluvion.yml", renamed);
    tenants.run("run").exits(2).says("the sync's rows have tenant = acme, and it now gives them tenant = acme Inc");
    tenants.run("run shop_acme --full-refresh").exits(0);
    assert_eq!(tenants.items(), ["acme Inc 1 a", "beta 1 x"]);
}

#[test]
fn a_tenants_value_stays_text() {
    let tenants = Tenants::new();
    let sync = "for_each: {t: ['2024-01-01', \"o'neil\", '007']}, source: o.csv, destination: warehouse.duckdb, key: id, \
                add_columns: {t: '{t}'}, tenant_columns: t";
    tenants.folder.write("alluvion.yml", format!("syncs: {{s: {{{sync}}}}}")).write("o.csv", "id\n1\n2\n").ok("run");
    tenants.folder.write("o.csv", "id\n1\n").ok("run");
    assert_eq!(
        tenants.rows("select t from o where _sync_deleted order by 1"),
        json!([["007"], ["2024-01-01"], ["o'neil"]])
    );
}

#[test]
fn misuse_of_tenant_columns_is_refused() {
    let tenants = Tenants::new();
    tenants.write("acme", &[(1, &[])]).write("beta", &[(1, &[])]);
    for (from, to, code, message) in [
        ("tenant_columns: tenant", "tenant_columns: shop", 2, "the tenant column `shop` is not an added column"),
        ("{tenant: '{tenant}'}", "{tenant: '{file}'}", 2, "has a placeholder"),
        ("{tenant: '{tenant}'}", "{tenant: ''}", 2, "is empty"),
        ("key: id", "key: id, shared: true", 2, "`shared` is not needed"),
        ("key: id", "key: id, columns: {tenant: {mask: hash}}", 2, "is masked or excluded"),
        ("key: id", "key: id, columns: {tenant: {type: bigint}}", 2, "is not a plain whole number"),
        (WAREHOUSE, "files/", 2, "cannot keep the rows of tenants apart"),
        ("{tenant: '{tenant}'}", "{tenant: acme}", 1, "the rows with tenant = acme belong to the sync `shop_acme`"),
    ] {
        let project = tenants.configure("key: id").folder.read("alluvion.yml").replace(from, to);
        tenants.folder.write("alluvion.yml", project).run("check").exits(code).says(message);
    }
}

#[test]
fn postgres_learns_of_a_new_tenants_rows() {
    let target = Server::shared().database();
    let tenants = Tenants { destination: target.url(), ..Tenants::new() };
    let orders = Vec::from_iter((0..20).map(|id| (id, &[][..])));
    tenants.configure("key: id").write("acme", &orders).write("beta", &orders).run("run").exits(0);
    assert_eq!(target.value("select n_distinct from pg_stats where tablename = 'orders' and attname = 'tenant'"), "2");
}
