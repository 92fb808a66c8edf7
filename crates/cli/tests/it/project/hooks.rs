//! `before` and `after`.

use alluvion_testing::postgres::Server;
use alluvion_testing::snowflake;
use serde_json::json;

use super::project;
use crate::pair::{Follower, wait_until};
use crate::support::{Folder, WAREHOUSE};

const TELL: &str = r#"{command: [sh, -c, 'echo "$ALLUVION_SYNC $ALLUVION_JOB_ID $ALLUVION_JOB_STATUS $ALLUVION_CHANGED_TABLES" | tee -a told']}"#;

fn with_hooks(destination: &str, hooks: &str) -> Folder {
    project(&format!("syncs:\n  s:\n    source: orders.csv\n    destination: {destination}\n    key: id\n    {hooks}"))
}

#[test]
fn commands_are_told_of_their_job() {
    let folder = with_hooks(WAREHOUSE, &format!("before: {TELL}\n    after: [{TELL}]"));
    folder.ok("run --dry-run");
    folder.ok("check");
    assert!(!folder.path("told").exists());
    let ids = [(); 2].map(|()| folder.ok("run --json").json()["jobs"][0]["job_id"].as_str().unwrap().to_owned());
    let failed =
        folder.write("orders.csv", "id,total\n,5\n").run("run --json").exits(1).json()["jobs"][0]["job_id"].clone();
    let ([first, second], third) = (ids, failed.as_str().unwrap());
    let expected = format!(
        "s {first} running \ns {first} succeeded main.orders\ns {second} running \ns {second} succeeded \ns {third} running \ns {third} failed \n"
    );
    assert_eq!(folder.read("told"), expected);
}

#[test]
fn a_hook_can_wait_for_success_or_for_changes() {
    let hook = |when| format!("{{command: [sh, -c, 'echo {when} >> told'], when: {when}}}");
    let folder = with_hooks(WAREHOUSE, &format!("after: [{}, {}]", hook("succeeded"), hook("changed")));
    folder.ok("run");
    folder.ok("run");
    folder.write("orders.csv", "id,total\n,5\n").run("run").exits(1);
    assert_eq!(folder.read("told"), "succeeded\nchanged\nsucceeded\n");
}

#[test]
fn before_can_make_the_source_and_after_can_open_the_file() {
    let program = std::env::var("ALLUVION").unwrap_or(env!("CARGO_BIN_EXE_alluvion").to_owned());
    let folder = with_hooks(
        WAREHOUSE,
        &format!(
            "before: {{command: ./fetch}}\n    after: {{command: ['{program}', sync, orders.csv, {WAREHOUSE}, --table, 'a; b']}}"
        ),
    );
    std::fs::remove_file(folder.path("orders.csv")).unwrap();
    folder.script("fetch", "printf 'id\\n9\\n' > orders.csv").ok("run");
    assert_eq!(folder.rows("select id from orders union all select id from a_b"), json!([[9], [9]]));
}

#[test]
fn sql_runs_in_each_database() {
    let (postgres, fake) = (Server::shared().database(), snowflake::Server::shared());
    for destination in [WAREHOUSE.to_owned(), postgres.url(), snowflake::url(fake.port(), &fake.database())] {
        let hooks = "before: {sql: 'create table sums (n int)'}\n    after: [{sql: 'insert into sums select sum(total) from orders'}, {sql: select 1}]";
        let folder = with_hooks(&destination, hooks);
        folder.ok("run");
        assert_eq!(folder.rows_in(&destination, "select n from sums"), json!([[12]]));
    }
    with_hooks(&postgres.url(), "adopt: true\n    after: [{sql: vacuum orders}, {sql: 'analyze; drop table sums'}]")
        .ok("run");
}

#[test]
fn a_failure_fails_the_job_and_keeps_its_rows() {
    let postgres = Server::shared().database();
    let endless = "select sum(hash(n)) from range(1000000000000) t(n)";
    for (destination, hook, message) in [
        (WAREHOUSE, "{command: [sh, -c, 'echo no model; exit 3']}", "sh failed (exit status: 3)"),
        (WAREHOUSE, "{command: no-such-program}", "cannot run no-such-program"),
        (WAREHOUSE, "{command: [sleep, 600], timeout: 200ms}", "it timed out after 200ms"),
        (WAREHOUSE, "{sql: select * from nowhere}", "nowhere"),
        (WAREHOUSE, "{sql: 'begin; select 1'}", "has left a transaction open"),
        (&postgres.url(), "{sql: 'begin; select 1'}", "has left a transaction open"),
        (WAREHOUSE, &format!("{{sql: '{endless}', timeout: 1s}}"), "it timed out after 1s"),
        (&postgres.url(), "{sql: select pg_sleep(600), timeout: 1s}", "it timed out after 1s"),
    ] {
        let folder = with_hooks(destination, &format!("after: [{hook}, {TELL}]"));
        folder.run("run").exits(1).says("line 6: the `after` hook has failed").says(message).says(" failed in ");
        assert!(!folder.path("told").exists());
        assert_eq!(folder.ok("status --json").json()["tables"][0]["status"], "failed");
        assert_eq!(folder.rows_in(destination, "select count(*) from orders"), json!([[2]]));
        assert_eq!(folder.ok("jobs --json").json()["jobs"][0]["status"], "failed");
    }
    wait_until("the statement is cancelled", || {
        postgres.value("select count(*) from pg_stat_activity where query = 'select pg_sleep(600)'") == "0"
    });
}

#[test]
fn nothing_is_loaded_after_a_failed_before() {
    let folder = with_hooks(WAREHOUSE, "before: {command: ./gate}");
    folder.script("gate", "test ! -e closed").ok("run");
    folder
        .write("closed", "")
        .write("orders.csv", "id,total\n3,1\n")
        .run("run")
        .exits(1)
        .says("the `before` hook has failed");
    assert_eq!(folder.rows("select max(id) from orders"), json!([[2]]));
    assert_eq!(folder.ok("jobs --json").json()["jobs"][0]["status"], "failed");
}

#[test]
fn after_gets_the_changes_that_a_failed_hook_has_missed() {
    let hooks = format!("after: [{{command: [sh, -c, 'echo $TOKEN; test ! -e closed'], when: changed}}, {TELL}]");
    let folder = with_hooks(WAREHOUSE, &hooks);
    folder.write(".env", "TOKEN=tok_12345").write("closed", "").run("run").exits(1);
    assert!(!folder.ok("jobs --json").stdout.contains("tok_12345"));
    std::fs::remove_file(folder.path("closed")).unwrap();
    folder.ok("run");
    assert!(folder.read("told").ends_with("succeeded main.orders\n"));
    folder.write("closed", "").ok("run");
}

#[test]
fn after_gets_the_changes_that_a_killed_hook_has_missed() {
    let hooks =
        format!("after: [{{command: [sh, -c, 'if test -e deadly; then kill -9 $PPID; fi'], when: changed}}, {TELL}]");
    let folder = with_hooks(WAREHOUSE, &hooks);
    folder.write("deadly", "").run("run");
    assert!(!folder.path("told").exists());
    std::fs::remove_file(folder.path("deadly")).unwrap();
    folder.ok("run");
    assert!(folder.read("told").ends_with("succeeded main.orders\n"));
    folder.write("deadly", "").ok("run");
    assert_eq!(
        folder.rows("select pending_hooks from _alluvion.jobs order by started_at"),
        json!([["after"], [null], [null]])
    );
}

#[test]
fn a_sync_without_the_chosen_table_runs_no_hook() {
    let source = Server::shared().database();
    source.sql("create table t (id int primary key)");
    let folder =
        project(&format!("syncs: {{s: {{source: '{}', destination: {WAREHOUSE}, before: {TELL}}}}}", source.url()));
    folder.run("run --table none").exits(2).says("matches no table");
    assert!(!folder.path("told").exists());
}

#[test]
fn a_followed_sync_runs_after_once_it_has_caught_up() {
    let source = Server::shared().database();
    source.sql("create table t (id int primary key); insert into t values (1)");
    let hooks =
        format!("[{{sql: 'create or replace table seen as from t'}}, {TELL}, {{command: [test, '!', -e, closed]}}]");
    let folder = project(&format!(
        "syncs: {{s: {{source: '{}', destination: {WAREHOUSE}, extract: log, after: {hooks}}}}}",
        source.url()
    ));
    let follower = Follower::start(&folder, "run --follow");
    wait_until("the hook has run", || {
        folder.path("told").exists() && folder.read("told").ends_with("succeeded main.t\n")
    });
    source.sql("insert into t values (2)");
    wait_until("it follows", || folder.run(&format!("query {WAREHOUSE} 'from t'")).stdout.contains("(2 rows)"));
    follower.terminate().exits(0);
    assert_eq!((folder.read("told").lines().count(), folder.rows("select id from seen")), (1, json!([[1]])));
    folder.write("closed", "").run("run --follow").exits(1).says("the `after` hook has failed");
    folder.ok("reset --all");
}

#[test]
fn hooks_run_under_serve_and_end_with_a_signal() {
    let folder = with_hooks(WAREHOUSE, &format!("schedule: every 1h\n    after: [{TELL}, {{command: [sleep, 600]}}]"));
    let server = Follower::start(&folder, "serve --listen 127.0.0.1:0");
    wait_until("the hook has run", || {
        folder.path("told").exists() && folder.read("told").contains("succeeded main.orders")
    });
    server.terminate().exits(0);
    assert_eq!(folder.ok("jobs --json").json()["jobs"][0]["status"], "interrupted");
}

#[test]
fn misuse_of_hooks_is_refused() {
    for (destination, hooks, message) in [
        (WAREHOUSE, "after: dbt build", "a hook is a map with `sql` or `command`"),
        (WAREHOUSE, "after: {command: dbt build}", "`command` is a list of words"),
        (WAREHOUSE, "after: {sql: x, command: y}", "either `sql` or `command`"),
        (WAREHOUSE, "after: {sqll: x}", "did you mean `sql`?"),
        (WAREHOUSE, "before: {sql: x, when: changed}", "`when` is only for `after`"),
        (WAREHOUSE, "after: {command: ./missing}", "cannot run ./missing"),
        ("files/", "after: {sql: analyze}", "`sql` needs a database"),
    ] {
        with_hooks(destination, hooks).run("check").exits(2).says("line 6").says(message);
    }
}

#[test]
fn a_commands_output_loses_its_colours_and_its_secrets_but_not_its_counts() {
    let folder = with_hooks(WAREHOUSE, "after: {command: [cat, log]}");
    folder.write("log", "\x1b[32mDone.\x1b[0m PASS=16 WARN=0\nPASS\x1b[0m=1234\n");
    folder.ok("run").says("Done. PASS=16 WARN=0").says("PASS=***");
}
