//! A table takes its rows from one source, unless the config says otherwise.

use crate::sample::one_of;
use alluvion_testing::mysql::{self, FLAVORS};
use alluvion_testing::postgres;
use alluvion_testing::proxy::Proxy;
use serde_json::json;

use crate::support::Folder;

const CURSOR: &str = "--table users --cursor id";

/// For each kind of server: its port, and the URLs of two databases whose `users` have the ids 1 and 2, and 2 and 3.
fn sources() -> Vec<(u16, [String; 2])> {
    let setups = ["(1, 'a'), (2, 'a')", "(2, 'b'), (3, 'b')"]
        .map(|rows| format!("create table users (id int primary key, side text); insert into users values {rows}"));
    let server = postgres::Server::shared();
    let mut sources = vec![(
        server.port(),
        setups.each_ref().map(|setup| {
            let database = server.database();
            database.sql(setup);
            database.url()
        }),
    )];
    sources.extend(FLAVORS.map(|flavor| {
        let databases = [(); 2].map(|()| mysql::Server::shared(flavor).database());
        databases.iter().zip(&setups).for_each(|(database, setup)| drop(database.sql(setup)));
        (databases[0].port, databases.map(|database| database.url()))
    }));
    sources
}

fn sides(folder: &Folder) -> serde_json::Value {
    folder.rows("select string_agg(id || side, ' ' order by id) from users where not _sync_deleted")[0][0].clone()
}

fn project(syncs: &[(&str, &str)], settings: &str) -> String {
    let sync = |(name, url): &(&str, &str)| {
        format!(
            "  {name}: {{source: '{url}', destination: warehouse.duckdb, tables: {{users: {{cursor: id, {settings}}}}}}}\n"
        )
    };
    format!("syncs:\n{}", syncs.iter().map(sync).collect::<String>())
}

#[test]
fn another_database_is_refused_until_it_adopts_the_table() {
    for (_, [first, second]) in one_of(sources()) {
        for flags in [CURSOR, "--table users", "--table users --extract log"] {
            let folder = Folder::new();
            folder.ok(&format!("sync {first} warehouse.duckdb {flags}"));
            for command in ["check", "sync"] {
                folder.run(&format!("{command} {second} warehouse.duckdb {flags}")).exits(1).says("another source");
            }
            assert_eq!(sides(&folder), "1a 2a");
            let adopt = format!("sync {second} warehouse.duckdb {flags} --adopt --full-refresh");
            if first.starts_with("postgres") && flags.contains("log") {
                folder.run(&adopt).exits(1).says("still has its slot");
                folder.ok(&format!("reset {first} warehouse.duckdb --all"));
            }
            folder.ok(&adopt);
            assert_eq!(sides(&folder), "2b 3b");
        }
    }
}

#[test]
fn a_project_whose_address_changes_to_another_database_is_refused() {
    let ((_, [first, second]), folder) = (sources().remove(0), Folder::new());
    folder.write("alluvion.yml", project(&[("s", &first)], "")).ok("run");
    folder.write("alluvion.yml", project(&[("s", &second)], "")).run("run").exits(1).says("another source");
    assert_eq!(sides(&folder), "1a 2a");
}

#[test]
fn a_tunnel_leads_to_the_same_origin() {
    for (port, [url, _]) in one_of(sources()) {
        for flags in [CURSOR, "--table users --extract log"] {
            let (folder, tunnel) = (Folder::new(), Proxy::to(port));
            folder.ok(&format!("sync {url} warehouse.duckdb {flags}"));
            let run = folder.ok(&format!("sync {} warehouse.duckdb {flags} --json", tunnel.url(&url)));
            assert_eq!(run.json()["jobs"][0]["tables"][0]["read"], json!(0), "{run:?}");
        }
    }
}

#[test]
fn two_syncs_share_a_table_only_if_they_say_so_and_taken_keys_are_counted() {
    for (_, [first, second]) in one_of(sources()) {
        let (folder, syncs) = (Folder::new(), [("eu", first.as_str()), ("us", second.as_str())]);
        folder.write("alluvion.yml", project(&syncs, ""));
        for command in ["check", "run", "check"] {
            folder.run(command).exits(1).says("belongs to the sync `eu`").says("shared: true");
        }
        let only_first = project(&syncs, "").replacen("cursor: id", "shared: true, cursor: id", 1);
        folder.write("alluvion.yml", only_first).run("run").exits(1).says("belongs to the sync `eu`");
        assert_eq!(sides(&folder), "1a 2a");
        folder
            .write("alluvion.yml", project(&syncs, "shared: true"))
            .ok("run")
            .says("1 keys were taken from another sync");
        assert_eq!(sides(&folder), "1a 2b 3b");
    }
}

#[test]
fn a_query_may_take_the_place_of_its_table() {
    for (_, [url, _]) in one_of(sources()) {
        let (folder, sync) = (Folder::new(), format!("sync {url} warehouse.duckdb --table users --key id"));
        folder.ok(&sync);
        folder.run(&format!("{sync} --query 'select * from users where id = 1'")).exits(1).says("--allow-mass-delete");
        folder.ok(&format!("{sync} --query 'select id, upper(side) as side from users'"));
        assert_eq!(sides(&folder), "1A 2A");
    }
}

#[test]
fn a_second_sync_joins_unasked_only_at_the_same_address() {
    let ((port, [url, _]), folder) = (sources().remove(0), Folder::new());
    let tunnel = Proxy::to(port);
    folder.write("alluvion.yml", project(&[("a", &url), ("b", &url), ("c", &tunnel.url(&url))], ""));
    folder.ok("run a b");
    folder.run("run c").exits(1).says("shared: true");
}
