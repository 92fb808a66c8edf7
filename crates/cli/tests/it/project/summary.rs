//! What a run prints.

use alluvion_testing::postgres::Server;

use super::project;

#[test]
fn it_leaves_out_quiet_tables_and_has_times_and_totals() {
    let folder =
        project("defaults: {destination: w.duckdb, key: id}\nsyncs: {a: {source: in}, b: {source: orders.csv}}");
    folder.write("in/loud.csv", "id\n1\n").write("in/quiet.csv", "id\n1\n2\n").ok("run");
    let output = folder.write("in/loud.csv", "id\n1\n2\n3\n").ok("run").stdout;
    let is_time =
        |word: &str| word.trim_end_matches(':').strip_suffix('s').is_some_and(|number| number.parse::<f64>().is_ok());
    let plain = |line: &str| {
        line.split_whitespace().map(|word| if is_time(word) { "TIME" } else { word }).collect::<Vec<_>>().join(" ")
    };
    let expected = [
        "table read inserted updated deleted rejected unchanged time",
        "main.loud 3 2 0 0 0 1 TIME",
        "total 5 2 0 0 0 3 TIME",
        "no changes in 1 other table (2 rows read)",
        "",
        "no changes in 1 table (2 rows read)",
        "",
        "2 syncs in TIME 2 succeeded; 2 rows inserted, 0 updated, 0 deleted",
    ];
    assert_eq!(output.lines().filter(|line| !line.contains(": job ")).map(plain).collect::<Vec<_>>(), expected);
}

#[test]
fn an_error_of_many_tables_or_syncs_is_printed_once() {
    let folder = project("syncs: {a: {source: in, destination: w.duckdb}}");
    folder.write("in/x.csv", "id\n1\n").write("in/y.csv", "id\n1\n").ok("run");
    folder.write("alluvion.yml", "syncs: {a: {source: in, destination: w.duckdb, system_columns: celigo}}");
    let run = folder.run("run").exits(2).says("tables main.x, main.y: the table has `system_columns: sync`");
    assert_eq!(run.stderr.matches("error:").count(), 1, "{run:?}");
    assert_eq!(folder.run("run --json").json()["errors"].as_array().unwrap().len(), 2);

    let folder = project("syncs: {s: {for_each: {t: [a, b]}, source: none.csv, destination: w.duckdb}}");
    let run = folder
        .run("run")
        .exits(1)
        .says("s_a: the job could not start")
        .says("s_b: the job could not start")
        .says("2 failed");
    assert_eq!(run.stderr.matches("error:").count(), 1, "{run:?}");
}

#[test]
fn a_syncs_warning_names_no_table() {
    let source = Server::shared().database();
    source.sql("create table t (id int primary key); create table u (id int primary key)");
    let of_extract =
        |extract| format!("syncs: {{s: {{source: '{}', destination: w.duckdb, extract: {extract}}}}}", source.url());
    let folder = project(&of_extract("log"));
    folder.ok("run");
    let run = folder
        .write("alluvion.yml", of_extract("full"))
        .ok("run")
        .says("warning: the source still keeps a change log for this sync");
    assert_eq!(run.stdout.matches("warning:").count(), 1);
    folder.ok("reset --all");
}

#[test]
fn a_hint_names_the_refresh_of_its_table() {
    let sync = "source: in, destination: warehouse.duckdb, key: id";
    let folder = project(&format!("syncs: {{shop: {{{sync}}}}}"));
    folder.write("in/my orders.csv", "id,n\n1,2\n").write("in/other.csv", "id\n1\n").ok("run");
    folder.write("alluvion.yml", format!("syncs: {{shop: {{{sync}, tables: {{'*': {{}}, my orders: {{key: n}}}}}}}}"));
    let command = "run shop --table 'my orders' --full-refresh";
    folder.run("check").exits(2).says(command);
    folder.run("run").exits(2).says(&format!("to refresh just this table: alluvion {command}"));
    assert_eq!(super::tables_of(&folder.ok(&format!("{command} --json"))), ["main.my_orders"]);
    folder.ok("run");
}
