//! `session_sqls` and `parallelism`, which are the keys `session_sql` and `parallel`.

use alluvion_testing::mysql::{FLAVORS, Server};
use serde_json::json;

use super::{Site, table};

#[test]
fn session_statements_run_and_change_no_value() {
    for flavor in FLAVORS {
        let (site, source) = (Site::new(""), Server::shared(flavor).database());
        source.sql(
            "set time_zone = '+00:00'; create table t (id int primary key, s char(9), at timestamp null);
             insert into t values (1, 'ü😀', '2024-01-01 10:00:00'), (2, 'b', null);
             create function waits() returns int no sql return @@net_read_timeout; create view v as select waits() as seconds",
        );
        let run = |statements: &[&str]| {
            site.write_mysql_tap(
                &source,
                json!([table("t", "LOG_BASED"), table("v", "FULL_TABLE")]),
                json!({"session_sqls": statements}),
            );
            site.import()
        };
        let usual = ["SET @@session.time_zone=\"+0:00\"", "SET @@session.wait_timeout=28800, net_read_timeout=3600"];
        assert!(!format!("{:?}", run(&usual).exits(0)).contains("sets back"));
        let harmful = [
            "SET time_zone = '+02:00'",
            "SET NAMES latin1",
            "SET sql_select_limit = 1, sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'",
            "BEGIN",
        ];
        run(&[&usual[..], &harmful].concat()).exits(0);
        site.on_tap("run_tap").exits(0).says("sets time_zone, character_set_results, sql_mode, sql_select_limit");
        let rows = "select id, s || '.', (at at time zone 'UTC')::text from shop.t order by id";
        assert_eq!(site.lines(rows), ["1|ü😀.|2024-01-01 10:00:00", "2|b.|<null>"]);
        assert_eq!(site.lines("select seconds from shop.v"), ["3600"]);
        site.verify().exits(0);
        assert!(site.folder.read("project/alluvion.yml").contains("session_sql:"));
        run(&[usual[0], "SET no_such_thing = 1"]).exits(1).says("statement 2 of `session_sql`");
    }
}

#[test]
fn parallelism_limits_the_tables_that_load_at_once() {
    let names = ["a", "b", "c", "d"];
    let view = |name| format!("create view {name} as select pg_backend_pid() as id from pg_sleep(0.3);");
    let site = Site::new(&names.map(view).concat());
    let connections = |parallelism: i32| {
        site.write_tap(json!(names.map(|name| table(name, "FULL_TABLE"))), json!({"parallelism": parallelism}));
        site.import().exits(0);
        site.on_tap("run_tap").exits(0);
        site.run("convert --dir project --force").exits(0);
        site.lines(&names.map(|name| format!("select id from shop.{name}")).join(" union ")).len()
    };
    assert_eq!(connections(1), 1);
    assert!(site.folder.read("project/alluvion.yml").contains("parallel: 1"));
    connections(-1);
    assert!(!site.folder.read("project/alluvion.yml").contains("parallel"));
    site.write_tap(json!([]), json!({"parallelism": "many"}));
    site.import().exits(1).says("not a whole number");
}
