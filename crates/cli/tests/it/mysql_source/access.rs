//! Logins, rights, TLS, and connections that stall.

use std::process::Command;

use alluvion_testing::mysql::{FLAVORS, Server};
use alluvion_testing::proxy::Proxy;
use serde_json::json;

use super::{TWO_ROWS, either, on};
use crate::pair::{Follower, wait_until};
use crate::support::{Folder, WAREHOUSE};

#[test]
fn check_names_the_missing_rights_and_those_are_enough() {
    for pair in either(TWO_ROWS) {
        let (name, user) = (&pair.source.name, format!("{}@'127.0.0.1'", pair.source.name));
        pair.source.sql(&format!("create user {user} identified by 'p@ss/w:rd'; grant select on {name}.* to {user}"));
        let project = |password: &str| {
            format!(
                "syncs: {{s: {{source: '{}', destination: {WAREHOUSE}, extract: log}}}}",
                pair.source.url_as(name, password)
            )
        };
        let refusal =
            pair.folder.write("alluvion.yml", project("wrong-secret")).run("run").exits(1).says("Access denied");
        assert!(!refusal.stderr.contains("wrong-secret"));
        pair.folder
            .write("alluvion.yml", project("p@ss/w:rd"))
            .run("check")
            .exits(1)
            .says("GRANT REPLICATION SLAVE, REPLICATION CLIENT");
        pair.source.sql(&format!("grant replication slave, replication client on *.* to {user}"));
        for command in ["check", "run", "status", "verify"] {
            pair.folder.ok(command);
        }
    }
}

#[test]
fn tls_is_verified_as_far_as_the_mode_says() {
    let folder = Folder::new();
    let new_key = "req -x509 -nodes -newkey rsa:2048 -days 2";
    for arguments in [
        format!("{new_key} -subj /CN=root -keyout root.key -out root.crt"),
        format!("{new_key} -subj /CN=other -keyout other.key -out other.crt"),
        format!(
            "{new_key} -subj /CN=db -keyout db.key -out db.crt -CA root.crt -CAkey root.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost"
        ),
    ] {
        assert!(
            Command::new("openssl")
                .args(arguments.split(' '))
                .current_dir(folder.path(""))
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let path = |name: &str| folder.path(name).display().to_string();
    let options = [
        format!("--ssl-cert={}", path("db.crt")),
        format!("--ssl-key={}", path("db.key")),
        format!("--ssl-ca={}", path("root.crt")),
        "--require-secure-transport=ON".to_owned(),
    ];
    for flavor in FLAVORS {
        let server = Server::start(flavor, &options.each_ref().map(String::as_str));
        let pair = on(&server, TWO_ROWS);
        let sync = |settings: String| {
            pair.folder.run(&format!("sync '{}?{settings}' {WAREHOUSE} --extract log", pair.source.url()))
        };
        sync(String::new()).exits(0);
        sync(format!("ssl_ca={}", path("root.crt"))).exits(0);
        sync(format!("ssl_ca={}", path("other.crt"))).exits(1).says("TLS");
        sync(format!("ssl_ca={}&ssl_mode=verify_identity", path("root.crt"))).exits(1).says("TLS");
        sync("ssl_mode=disabled".to_owned()).exits(1);
        sync("ssl_mode=verify_identity".to_owned()).exits(1).says("TLS");
        sync("ssl_mode=verify_ca".to_owned()).exits(2).says("no authority is named");

        // A first login sends the password itself, and these rows fill every buffer on the way.
        pair.source.sql(
            "create user certified@'127.0.0.1' identified by 'pw' require x509; grant select on *.* to certified@'127.0.0.1';
             create table large (id int primary key, s longtext); insert into large select id, repeat(s, 3000000) from t",
        );
        let sync_as = |password: &str, identity: &str| {
            let url = pair.source.url_as("certified", password).replace("127.0.0.1", "localhost");
            let settings = format!("ssl_ca={}&ssl_mode=verify_identity{identity}", path("root.crt"));
            pair.folder.run(&format!("sync '{url}?{settings}' other.duckdb --table large"))
        };
        let identity = format!("&ssl_cert={}&ssl_key={}", path("db.crt"), path("db.key"));
        sync_as("pw", &identity).exits(0);
        assert_eq!(pair.folder.rows_in("other.duckdb", "select length(s) from large"), json!([[3000000], [3000000]]));
        sync_as("pw", "").exits(1).says("Access denied");
        sync_as("wrong", &identity).exits(1).says("Access denied");
    }
}

#[test]
fn a_followed_log_outlives_a_stall_and_stops_during_one() {
    for pair in either(TWO_ROWS) {
        let (pair, log) = (pair.into_postgres(), "log");
        let proxy = Proxy::to(pair.source.port);
        let source = proxy.url(&pair.source.url());
        let arguments = format!("sync {source}?stall_timeout=2 {} --extract log --follow", pair.destination());
        let follower = Follower::logging_to(&pair.folder, &arguments, log);
        let add = |id: u32| {
            pair.source.sql(&format!("insert into t (id) values ({id})"));
            pair.wait_for("select max(id) from t", &json!([[id]]));
        };
        add(3);
        add(4);
        proxy.stall();
        add(5);
        wait_until("the stall is reported", || pair.folder.read(log).contains("the connection has stalled"));
        proxy.freeze();
        follower.terminate().exits(0);
    }
}

#[test]
fn a_long_query_is_left_alone_and_a_stalled_one_is_ended_and_run_again() {
    for pair in either(TWO_ROWS) {
        let proxy = Proxy::to(pair.source.port);
        let source = proxy.url(&pair.source.url());
        let query = "select id, sleep(3) as slept from t where id = 1";
        let arguments = format!("sync {source}?stall_timeout=1 {WAREHOUSE} --table slow --query '{query}'");
        let run = pair.folder.command(&arguments).spawn().unwrap();
        let sessions = |condition: &str| {
            pair.source
                .sql(&format!("select id from information_schema.processlist where db = database() and {condition}"))
        };
        let mut stalled = Vec::new();
        wait_until("the query runs", || {
            stalled = sessions("state = 'User sleep'");
            !stalled.is_empty()
        });
        proxy.stall();
        crate::support::Run::from(run.wait_with_output().unwrap()).exits(0);
        assert_eq!(pair.rows("select id, slept from slow"), json!([[1, 0]]));
        assert!(sessions(&format!("id = {}", stalled[0][0])).is_empty());
    }
}
