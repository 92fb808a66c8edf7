//! A role with the least rights, and `check` as the way to them.

use alluvion_testing::postgres::{PASSWORD, Server};

use super::Site;

/// A site whose commands log in as a new role that has no right but to connect.
fn site_for(role: &str) -> Site {
    let mut site = Site::new();
    site.database.sql(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; REVOKE TEMPORARY ON DATABASE {} FROM PUBLIC; \
         REVOKE ALL ON SCHEMA public FROM PUBLIC",
        site.database.name()
    ));
    site.url = site.database.url_as(role, PASSWORD);
    site.folder.write("t.jsonl", r#"{"id": 1, "items": [1]}"#);
    site
}

/// Runs what `check` advises until it is content, and gives those statements.
fn mend(site: &Site, flags: &str) -> Vec<String> {
    let mut statements = Vec::new();
    for _ in 0..3 {
        let run = site.run(&format!("check t.jsonl DB --json {flags}"));
        if run.code == Some(0) {
            return statements;
        }
        for error in run.json()["errors"].as_array().unwrap() {
            let hint = error["hint"].as_str().unwrap();
            site.database.sql(hint);
            statements.extend(hint.lines().map(|line| line.replace(site.database.name(), "db")));
        }
    }
    panic!("`check` still fails after {statements:?}");
}

fn loads_and_merges(site: &Site, flags: &str) {
    site.sync(r#"{"id": 1, "items": [1]}"#, &format!("--key id {flags}")).exits(0);
    site.sync(r#"{"id": 1, "items": ["x"], "new": 1}"#, &format!("--key id {flags}")).exits(0);
}

#[test]
fn check_names_the_rights_to_create_schemas() {
    let site = site_for("creator");
    site.run("sync t.jsonl DB --schema shop").exits(1).says("alluvion check");
    site.database.sql("ALTER ROLE creator SET default_transaction_read_only = on");
    let expected = [
        "ALTER ROLE creator IN DATABASE db SET default_transaction_read_only = off;",
        "GRANT TEMPORARY ON DATABASE db TO creator;",
        "GRANT CREATE ON DATABASE db TO creator;",
    ];
    assert_eq!(mend(&site, "--schema shop"), expected);
    loads_and_merges(&site, "--schema shop");
}

#[test]
fn a_role_that_is_given_its_schemas_needs_no_right_to_create_them() {
    let site = site_for("tenant");
    site.database.sql(r#"CREATE SCHEMA _alluvion; CREATE SCHEMA "Shop""#);
    let expected = [
        "GRANT TEMPORARY ON DATABASE db TO tenant;",
        "GRANT USAGE, CREATE ON SCHEMA _alluvion TO tenant;",
        "GRANT USAGE, CREATE ON SCHEMA \"Shop\" TO tenant;",
    ];
    assert_eq!(mend(&site, "--schema Shop"), expected);
    loads_and_merges(&site, "--schema Shop");
}

#[test]
fn a_second_role_is_told_its_rights_on_the_state() {
    let site = site_for("latecomer");
    site.folder.ok(&format!("sync t.jsonl {} --table first", site.database.url()));
    let statements = mend(&site, "").join("\n");
    assert!(statements.contains("GRANT USAGE ON SCHEMA _alluvion TO latecomer;"), "{statements}");
    assert!(
        statements.contains("GRANT SELECT, INSERT, UPDATE, DELETE ON TABLE _alluvion.digests, _alluvion.events, "),
        "{statements}"
    );
    loads_and_merges(&site, "");
}

#[test]
fn check_names_another_encoding_and_a_standby() {
    let site = Site::new();
    site.folder.write("t.jsonl", r#"{"id": 1}"#);
    site.database.sql("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    let latin = site.url.replace(site.database.name(), "latin");
    site.run(&format!("check t.jsonl {latin}")).exits(1).says("LATIN1").says("ENCODING 'UTF8'");

    let standby = Server::start();
    let url = standby.database().url();
    standby.write_file("data/standby.signal", b"");
    standby.restart();
    site.run(&format!("check t.jsonl {url}")).exits(1).says("read-only standby");
    site.ok(&format!("query {url} 'select 1'"));
}
