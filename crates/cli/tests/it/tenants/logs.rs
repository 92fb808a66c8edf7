//! Tenants that are databases, read by their logs.

use alluvion_testing::mysql::{self, Flavor};
use alluvion_testing::postgres::{Database, Server};
use alluvion_testing::sshd::Sshd;

use crate::pair::{Follower, wait_until};
use crate::support::{Folder, WAREHOUSE, lines};

const NAMES: [&str; 3] = ["acme", "beta", "core"];
const SHOP: &str = "create table orders (id int primary key, total int, updated_at date);
    insert into orders select n, n, date '2026-01-01' + n from generate_series(1, 9) n;
    create table customers (id int primary key, name text); insert into customers values (1, 'a'), (2, 'b');
    create table audit_log (note text); insert into audit_log values ('made');
    create table orders_bak (id int primary key)";

struct Shops {
    folder: Folder,
    sources: [Database; 3],
    target: Database,
    _sshd: Sshd,
}

impl Shops {
    fn new(settings: &str) -> Self {
        let (sshd, target, sources) =
            (Sshd::start(), Server::shared().database(), NAMES.map(|_| Server::shared().database()));
        let folder = Folder::new().with_variables(sshd.variables());
        for (name, source) in NAMES.iter().zip(&sources) {
            source.sql(SHOP);
            folder.write(&format!("secrets/{name}"), Sshd::hidden(&source.url()) + "\n");
        }
        folder.write(".env", format!("DW={}\n", target.url())).write(
            "alluvion.yml",
            format!(
                r#"
defaults: {{system_columns: sync}}
connections:
  dw: ${{DW}}
syncs:
  shop:
    for_each: {{tenant: [acme, beta, core]}}
    source: {{type: postgres, url: "${{file:secrets/{{tenant}}}}", ssh: etl@bastion}}
    destination: {{connection: dw}}
    extract: log
    add_columns: {{tenant: "{{tenant}}"}}
    tenant_columns: [tenant]
    schema: "raw_{{schema}}"
    name: "shop_{{table}}"
    tables: {{"public.*": {{{settings}}}, "*_bak": false, audit_log: {{extract: full, mode: replace}}, orders: {{cursor: updated_at}}}}
    after: [{{sql: "analyze"}}, {{command: [sh, -c, 'echo "$ALLUVION_SYNC" >> hooks.log']}}]
"#
            ),
        );
        Self { folder, sources, target, _sshd: sshd }
    }

    /// Every row of the tables, with all its columns, but those that meet the condition in `shop_orders`.
    fn all_but(&self, orders: &str) -> Vec<String> {
        let of = |table: &str, condition: &str| format!("select t::text from raw_public.{table} t where {condition}");
        let all =
            [of("shop_orders", &format!("not ({orders})")), of("shop_customers", "true"), of("shop_audit_log", "true")];
        lines(&self.target, &format!("{} order by 1", all.join(" union all ")))
    }
}

#[test]
fn three_tenants_behind_a_bastion_run_by_log_into_postgres() {
    let shops = Shops::new("");
    let (Shops { folder, target, .. }, [acme, beta, _]) = (&shops, &shops.sources);
    folder.ok("check");
    folder.ok("run");
    folder.ok("verify");
    let tables = lines(target, "select tablename from pg_tables where schemaname = 'raw_public' order by 1");
    assert_eq!(tables, ["shop_audit_log", "shop_customers", "shop_orders"]);
    assert_eq!(folder.read("hooks.log"), "shop_acme\nshop_beta\nshop_core\n");

    beta.sql("delete from orders where id = 2");
    acme.sql("truncate customers; create table refunds (id int primary key); insert into refunds values (1)");
    folder.ok("run");
    assert_eq!(lines(target, "select tenant, id from raw_public.shop_orders where _sync_deleted"), ["beta|2"]);
    assert_eq!(lines(target, "select distinct tenant from raw_public.shop_customers where _sync_deleted"), ["acme"]);
    assert_eq!(lines(target, "select tenant, id from raw_public.shop_refunds"), ["acme|1"]);
    folder.ok("verify");

    // A change of another table waits in the log meanwhile.
    beta.sql("update customers set name = 'c' where id = 1");
    target.sql("update raw_public.shop_orders set total = 0 where tenant = 'beta' and id between 3 and 6");
    let range = "tenant = 'beta' and id in (3, 4)";
    let others = shops.all_but(range);
    folder.ok("run shop_beta --table orders --from 2026-01-04 --to 2026-01-06");
    assert_eq!(shops.all_but(range), others);
    assert_eq!(lines(target, "select id from raw_public.shop_orders where total = 0 order by 1"), ["5", "6"]);

    let others = shops.all_but("tenant = 'beta'");
    folder.ok("run shop_beta --table shop_orders --full-refresh");
    assert_eq!(shops.all_but("tenant = 'beta'"), others);
    assert_eq!(target.value("select count(*) from raw_public.shop_orders where total = 0"), "0");
    folder.ok("run");
    assert_eq!(lines(target, "select tenant from raw_public.shop_customers where name = 'c'"), ["beta"]);
    folder.ok("verify");
    folder.ok("reset --all");
}

#[test]
fn tenants_follow_their_logs_at_the_same_time() {
    for (settings, versions) in [("", 1), ("mode: history", 21)] {
        let shops = Shops::new(settings);
        let follower = Follower::logging_to(&shops.folder, "run --follow", "run.log");
        wait_until("all have caught up", || {
            shops.folder.path("hooks.log").exists() && shops.folder.read("hooks.log").lines().count() == 3
        });
        for round in 1..=20 {
            for (name, source) in NAMES.iter().zip(&shops.sources) {
                source.sql(&format!(
                    "update orders set total = {round} + 100 where id = 1; update customers set name = '{round}'"
                ));
                if round == 10 {
                    source.sql(&format!("alter table customers add column of_{name} int"));
                }
            }
        }
        let count = |sql: &str| shops.target.value(&format!("select count(*) from raw_public.{sql}"));
        wait_until("all changes are there", || {
            count("shop_orders where total = 120") == "3" && count("shop_customers where name = '20'") == "6"
        });
        shops.folder.run("run shop_acme").exits(1).says("another run is loading");
        shops.folder.run("reset --sync shop_acme --table shop_orders --drop").exits(1).says("another run is loading");
        follower.terminate().exits(0);
        assert_eq!(count("shop_orders where id = 1"), (3 * versions).to_string());
        assert!(!shops.folder.read("run.log").contains("error"), "{}", shops.folder.read("run.log"));
        shops.folder.ok("verify");
        shops.folder.ok("reset --all");
    }
}

#[test]
fn a_cascade_and_a_table_without_a_key_keep_to_their_tenant() {
    let (folder, sources) = (Folder::new(), [(); 2].map(|()| mysql::Server::shared(Flavor::MariaDb).database()));
    for source in &sources {
        source.sql(
            "create table a (id int primary key); insert into a values (1), (2); create table n (v int); insert into n values (1), (1);
             create table b (id int primary key, a int, foreign key (a) references a (id) on delete cascade); insert into b values (1, 1), (2, 2)",
        );
    }
    let each = format!("[{{t: x, url: '{}'}}, {{t: y, url: '{}'}}]", sources[0].url(), sources[1].url());
    let keys = format!(
        "source: '{{url}}', destination: {WAREHOUSE}, extract: log, add_columns: {{t: '{{t}}'}}, tenant_columns: t"
    );
    folder.write("alluvion.yml", format!("syncs: {{s: {{for_each: {each}, {keys}}}}}")).ok("run");
    sources[0].sql("delete from a where id = 1; delete from n limit 1");
    sources[1].sql("truncate n");
    folder.ok("run");
    assert_eq!(folder.rows("select t, id from b where _sync_deleted"), serde_json::json!([["x", 1]]));
    assert_eq!(folder.rows("select t from n where not _sync_deleted"), serde_json::json!([["x"]]));
    folder.ok("verify");
}

#[test]
fn a_new_value_in_for_each_replaces_the_tenants_rows_and_keeps_one_log() {
    let (folder, source) = (Folder::new(), Server::shared().database());
    source.sql("create table t (id int primary key); insert into t values (1)");
    let keys = format!(
        "source: '{}', destination: {WAREHOUSE}, extract: log, add_columns: {{t: '{{t}}'}}, tenant_columns: t",
        source.url()
    );
    let of_value =
        |value| folder.write("alluvion.yml", format!("syncs: {{s: {{for_each: {{t: [{value}]}}, {keys}}}}}"));
    of_value("beta").ok("run");
    of_value("beta2").run("run").exits(2).says("the sync's rows have t = beta");
    folder.ok("run --full-refresh");
    assert_eq!(folder.rows("select t.t from t"), serde_json::json!([["beta2"]]));
    assert_eq!(source.value("select count(*) from pg_replication_slots where database = current_database()"), "1");
    folder.ok("reset --all");
}

#[test]
fn a_tenant_with_another_key_never_removes_the_rows_of_the_others() {
    let shops = Shops::new("");
    let Shops { folder, target, .. } = &shops;
    folder.ok("run");
    shops.sources[1].sql("alter table customers drop constraint customers_pkey, add primary key (id, name)");
    for arguments in ["run", "run --full-refresh"] {
        folder
            .run(arguments)
            .exits(2)
            .says("but the table also has the rows of the sync `shop_")
            .says("the same `key`");
        assert_eq!(target.value("select count(*) from raw_public.shop_customers"), "6");
    }
    folder.ok("reset --all");
}
