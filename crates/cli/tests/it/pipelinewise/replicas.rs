//! The `replica_*` connection, which is the key `replica`.

use alluvion_testing::mysql::{self, Flavor};
use alluvion_testing::postgres::Server;
use serde_json::{Value, json};

use super::{Site, table};
use crate::pair::wait_until;
use crate::singer::{login, merged};
use crate::support::Run;

const NAMES: [&str; 3] = ["by_log", "by_key", "whole"];

fn tables() -> Value {
    json!([table("by_log", "LOG_BASED"), table("by_key", "INCREMENTAL"), table("whole", "FULL_TABLE")])
}

fn for_each_table(statement: &str) -> String {
    NAMES.map(|name| statement.replace("TABLE", name)).join("; ")
}

fn create() -> String {
    for_each_table("create table TABLE (id int primary key, updated int); insert into TABLE values (1, 1)")
}

/// Runs the tap, and calls `resume` once that waits for the replica.
fn run_while_behind(site: &Site, resume: impl FnOnce()) {
    let log = std::fs::File::create(site.folder.path("log")).unwrap();
    let mut run = site.command("run_tap --tap shop --target dwh");
    let run = run.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    wait_until("the run waits", || site.folder.read("log").contains("the replica to catch up"));
    resume();
    assert_eq!(Run::from(run.wait_with_output().unwrap()).code, Some(0), "{}", site.folder.read("log"));
}

#[track_caller]
fn assert_ids(site: &Site, ids: &[&str]) {
    for name in NAMES {
        assert_eq!(site.lines(&format!("select id from shop.{name} order by id")), ids, "{name}");
    }
}

#[test]
fn a_lagging_standby_gives_the_first_loads_and_leaves_no_gap() {
    let primary = Server::start();
    let standby = primary.standby(&["log_statement=all"]);
    for (name, tables) in NAMES.into_iter().zip(tables().as_array().unwrap()) {
        let site = Site { source: primary.database(), ..Site::new("") };
        site.source.sql(&create());
        standby.catch_up(&primary);
        let db_conn = merged(login(&site.source), json!({"replica_host": "127.0.0.1", "replica_port": standby.port()}));
        site.write_tap(json!([tables]), json!({"db_conn": db_conn}));
        site.import().exits(0);
        let copy = standby.copy_of(&site.source);
        copy.sql("select pg_wal_replay_pause()");
        wait_until("the standby pauses", || copy.value("select pg_get_wal_replay_pause_state()") == "paused");
        site.source.sql(&format!("insert into {name} values (2, 2)"));
        let mut late = site.source.client();
        run_while_behind(&site, || {
            // It is open while the standby's snapshot is taken, which does not list it.
            late.batch(&format!("begin; insert into {name} values (3, 2)")).unwrap();
            site.source.sql("create table later (id int)");
            copy.sql("select pg_wal_replay_resume()");
        });
        let ids = || site.lines(&format!("select id from shop.{name} order by id")).join(" ");
        let copies = || standby.log().lines().filter(|line| line.contains("COPY") && line.contains(name)).count();
        assert_eq!((ids(), copies()), ("1 2".to_owned(), 1), "{name}");

        late.batch("commit").unwrap();
        let run = site.on_tap("run_tap").exits(0);
        assert!(!run.stdout.contains("again") && !run.stderr.contains("again"), "{run:?}");
        assert_eq!((ids(), copies()), ("1 2 3".to_owned(), if name == "whole" { 2 } else { 1 }), "{name}");
        site.verify().exits(0);
        assert!(site.folder.read("project/alluvion.yml").contains("replica:"));
    }
}

#[test]
fn a_server_that_is_stuck_or_no_replica_is_refused() {
    let primary = Server::start();
    let site = Site { source: primary.database(), ..Site::new("") };
    site.source.sql(&create());
    let standby = primary.standby(&[]);
    let check = |replica: &str| {
        let source = format!("{{type: postgres, url: '{}?stall_timeout=1', replica: {replica}}}", site.source.url());
        site.folder.write(
            "alluvion.yml",
            format!("syncs: {{s: {{source: {source}, destination: w.duckdb, tables: [whole]}}}}"),
        );
        site.folder.run("check")
    };
    for (replica, message) in
        [("{}", "names no other server"), ("db", "names no other server"), ("{port: 0}", "from 1 to 65535")]
    {
        check(replica).exits(2).says(message);
    }
    let at_standby = format!("{{port: {}}}", standby.port());
    check(&at_standby).exits(0);
    check(&format!("{{port: {}}}", primary.port())).exits(0);
    check("{hots: db}").exits(2).says("did you mean `host`?");
    check("{port: 70000}").exits(2).says("from 1 to 65535");
    standby.copy_of(&site.source).sql("select pg_wal_replay_pause()");
    wait_until("the standby pauses", || {
        standby.copy_of(&site.source).value("select pg_get_wal_replay_pause_state()") == "paused"
    });
    site.source.sql("insert into whole values (2, 2)");
    check(&at_standby).exits(1).says("has not advanced");
    standby.promote();
    check(&at_standby).exits(1).says("does not replicate from this source");
}

fn mysql_leaves_no_gap(flavor: Flavor, options: &[&str]) {
    let primary = mysql::Server::start(flavor, options);
    let mut replica = mysql::Server::start(flavor, &[options, &["--server-id=2", "--relay-log=relay"]].concat());
    let (site, source, admin) = (Site::new(""), primary.database(), replica.named("mysql"));
    source.sql(&create());
    admin.sql("set sql_log_bin = 0; create user reader@'127.0.0.1' identified by 'pw'; grant all on *.* to reader@'127.0.0.1'");
    let more = json!({"replica_port": admin.port, "replica_user": "reader", "replica_password": "pw"});
    site.write_mysql_tap(&source, tables(), more);
    site.import().exits(0);
    site.on_tap("run_tap").exits(1).says("the replica");

    let (port, password) = (source.port, mysql::PASSWORD);
    admin.sql(&match flavor {
        Flavor::MySql => format!("change replication source to source_host = '127.0.0.1', source_port = {port}, source_user = 'admin', source_password = '{password}', source_ssl = 1; start replica"),
        Flavor::MariaDb => format!("change master to master_host = '127.0.0.1', master_port = {port}, master_user = 'admin', master_password = '{password}'; start slave"),
    });
    let has_tables = || !admin.sql("select 1 from information_schema.tables where table_name = 'whole'").is_empty();
    wait_until("the replica has the tables", has_tables);
    admin.sql("stop replica sql_thread; set global log_output = 'TABLE', global general_log = 1");
    source.sql(&for_each_table("insert into TABLE values (2, 2)"));
    run_while_behind(&site, || drop(admin.sql("start replica sql_thread")));
    assert_ids(&site, &["1", "2"]);
    let reads = |name: &str| {
        admin
            .sql(&format!(
                "select 1 from general_log where command_type = 'Execute' and argument like '%`{name}` WHERE true%'"
            ))
            .len()
    };
    assert_eq!(NAMES.map(reads), [1, 1, 1]);

    source.sql(&for_each_table("insert into TABLE values (3, 3)"));
    let run = site.on_tap("run_tap").exits(0);
    assert!(!run.stdout.contains("again") && !run.stderr.contains("again"), "{run:?}");
    assert_ids(&site, &["1", "2", "3"]);
    assert_eq!(NAMES.map(reads), [1, 1, 2]);
    site.verify().exits(0);

    let filter = format!("--replicate-ignore-table={}.whole", source.name);
    replica.restart(&[options, &["--server-id=2", "--relay-log=relay", &filter]].concat());
    source.sql(&for_each_table("insert into TABLE values (4, 4)"));
    site.on_tap("run_tap").exits(0).says("read from the primary");
    assert_ids(&site, &["1", "2", "3", "4"]);
}

#[test]
fn a_lagging_replica_of_mysql_leaves_no_gap() {
    mysql_leaves_no_gap(Flavor::MySql, &[]);
}

#[test]
fn a_lagging_replica_of_mysql_without_gtids_leaves_no_gap() {
    mysql_leaves_no_gap(Flavor::MySql, &["--gtid-mode=OFF"]);
}

#[test]
fn a_lagging_replica_of_mariadb_leaves_no_gap() {
    mysql_leaves_no_gap(Flavor::MariaDb, &[]);
}
