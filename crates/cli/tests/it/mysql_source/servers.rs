//! Servers that are set up otherwise, restarted, purged or replaced.

use crate::sample::one_of;
use alluvion_testing::mysql::{FLAVORS, Flavor, Server};
use serde_json::json;

use super::{LOG, TWO_ROWS, on};

#[test]
fn a_log_is_followed_across_files_and_a_crash_until_it_is_purged() {
    let settings: [(Flavor, &[&str]); 3] = [
        (Flavor::MySql, &["--binlog-row-metadata=FULL"]),
        (Flavor::MySql, &["--gtid-mode=OFF", "--binlog-checksum=NONE"]),
        (Flavor::MariaDb, &["--log-bin-compress=ON", "--log-bin-compress-min-len=10", "--sync-binlog=1"]),
    ];
    for (flavor, options) in one_of(settings) {
        let mut server = Server::start(flavor, options);
        let pair = on(&server, TWO_ROWS);
        pair.sync(LOG);
        pair.source.sql("update t set s = repeat('x', 20); flush binary logs; delete from t where id = 1");
        server.restart(options);
        pair.source.sql("insert into t values (3, 3, 'c')");
        assert_eq!([pair.read(LOG), pair.read(LOG)], [4, 0], "{options:?}");
        pair.run("verify", "").exits(0);

        let last = pair.source.sql("update t set n = 0; flush binary logs; show binary logs").pop().unwrap().remove(0);
        crate::pair::wait_until("the purge", || {
            pair.source.sql(&format!("purge binary logs to '{last}'; show binary logs")).len() == 1
        });
        pair.run("sync", LOG).exits(1).says("--full-refresh");
        pair.sync("--extract log --full-refresh");
        pair.run("verify", "").exits(0);
    }
}

#[test]
fn a_replica_that_takes_over_is_followed_by_gtid() {
    for flavor in one_of(FLAVORS) {
        let (primary, replica) = (
            Server::start(flavor, &[]),
            Server::start(flavor, &["--server-id=2", "--log-slave-updates=ON", "--relay-log=relay"]),
        );
        let mut pair = on(&primary, TWO_ROWS);
        let (port, password) = (pair.source.port, alluvion_testing::mysql::PASSWORD);
        replica.named("mysql").sql(&match flavor {
            Flavor::MySql => format!("flush binary logs; change replication source to source_host = '127.0.0.1', source_port = {port}, source_user = 'admin', source_password = '{password}', source_auto_position = 1, source_ssl = 1; start replica"),
            Flavor::MariaDb => format!("flush binary logs; change master to master_host = '127.0.0.1', master_port = {port}, master_user = 'admin', master_password = '{password}', master_use_gtid = slave_pos; start slave"),
        });
        pair.sync("--extract log --mode append");
        pair.source.sql("insert into t values (3, 3, 'c'); create table done (id int)");
        crate::pair::wait_until("the replica catches up", || {
            !replica.named("mysql").sql("select 1 from information_schema.tables where table_name = 'done'").is_empty()
        });
        pair.source = replica.named(&pair.source.name);
        pair.change("stop replica; insert into t values (4, 4, 'd')", "--extract log --mode append --table t").exits(0);
        assert_eq!(pair.rows("select id from t order by 1"), json!([[1], [2], [3], [4]]));
    }
}

#[test]
fn a_new_server_at_the_same_address_is_refused_even_if_it_has_written_more() {
    for flavor in one_of(FLAVORS) {
        let mut server = Server::start(flavor, &[]);
        let pair = on(&server, TWO_ROWS);
        pair.sync(LOG);
        // MariaDB has no UUID, so it is known by the second in which its file was begun.
        std::thread::sleep(std::time::Duration::from_secs(1));
        server.replace(&[]);
        server.named("mysql").sql(&format!(
            "create database {0}; use {0}; {TWO_ROWS}; {1}",
            pair.source.name,
            "update t set n = n + 1;".repeat(9)
        ));
        pair.run("sync", LOG).exits(1).says("--full-refresh");
    }
}

#[test]
fn a_name_without_its_database_means_only_the_urls() {
    for flavor in one_of(FLAVORS) {
        let server = Server::shared(flavor);
        let table = "create table only_here (id int primary key)";
        let pair = on(server, &format!("{table}; insert into only_here values (1)"));
        let other = on(server, &format!("{table}; insert into only_here values (2)")).source;
        pair.sync("--table only_here");
        assert_ne!(pair.change("drop table only_here", "--table only_here").code, Some(0));
        assert_eq!(pair.rows("select id from only_here where not _sync_deleted"), json!([[1]]));
        pair.sync(&format!("--table {}.only_here --schema other", other.name));
        other.sql("drop table only_here");
    }
}

#[test]
fn a_database_is_the_same_after_a_restart_and_at_another_address_and_no_other_is() {
    for flavor in one_of(FLAVORS) {
        let mut server = Server::start(flavor, &[]);
        let mut pair = on(&server, TWO_ROWS);
        pair.sync("");
        server.restart(&[]);
        let by_socket = format!("{}?socket={}/socket", pair.source.url_as("root", ""), server.folder().display());
        pair.folder.run(&format!("sync '{by_socket}' {}", pair.destination())).exits(0);

        let (name, stranger) = (pair.source.name.clone(), Server::start(flavor, &[]));
        let others = [on(&stranger, TWO_ROWS).source, on(&server, TWO_ROWS).source];
        assert_eq!(others[0].name, name);
        for other in others {
            pair.source = other;
            pair.change("update t set n = 0", "").exits(1);
        }
        assert_eq!(pair.rows("select sum(n) from t"), json!([[3]]));
    }
}

#[test]
fn on_rds_check_reads_the_retention_and_names_the_parameter_group() {
    let server = Server::start(Flavor::MariaDb, &["--binlog-format=MIXED"]);
    let pair = on(&server, TWO_ROWS);
    let check = |hours: &str| {
        pair.source.sql(&format!(
            "create or replace procedure mysql.rds_show_configuration() select 'binlog retention hours' as name, {hours} as value, '' as description"
        ));
        let project = format!("syncs: {{s: {{source: '{}', destination: w.duckdb, extract: log}}}}", pair.source.url());
        pair.folder.write("alluvion.yml", project).run("check")
    };
    check("null").exits(1).says("rds_set_configuration('binlog retention hours'").says("parameter group");
    pair.source.sql("set global binlog_format = ROW");
    check("24").exits(0);
}
