//! The commands, as a user runs them.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Folder, Run, WAREHOUSE, checkout};

const ORDERS: &str = r#"{"id": 1, "items": [{"sku": "a", "tags": ["x"]}, {"sku": "b"}]}
{"id": 2, "items": []}
"#;

fn loaded() -> Folder {
    let folder = Folder::new();
    folder.write("orders.jsonl", ORDERS).ok("sync orders.jsonl warehouse.duckdb --key id");
    folder
}

/// One field of each object in an array.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
}

fn files_in(folder: &Folder) -> usize {
    std::fs::read_dir(folder.path("")).unwrap().count()
}

#[test]
fn a_run_ends_with_a_line_per_table() {
    let folder = loaded();
    folder.write("orders.jsonl", r#"{"id": 2, "note": "x"}"#);
    let run = folder.ok("sync orders.jsonl warehouse.duckdb --key id");
    let lines: Vec<Vec<&str>> = run.stdout.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines[1], ["table", "read", "inserted", "updated", "deleted", "rejected", "unchanged", "time"]);
    assert_eq!(lines[2][..7], ["main.orders", "1", "0", "1", "1", "0", "0"]);
    assert_eq!(run.says("schema changes:\n  main.orders: ").stderr, "");

    let fields: String = (0..40).map(|at| format!(r#", "f{at}": 1"#)).collect();
    folder.write("orders.jsonl", format!(r#"{{"id": 2{fields}}}"#));
    folder.ok("sync orders.jsonl warehouse.duckdb --key id").says("added 40 columns: f0, f1, f2, f3, f4 and 35 more");
}

#[test]
fn a_dry_run_prints_the_ddl_and_creates_nothing() {
    let folder = Folder::new();
    folder.write("orders.jsonl", ORDERS).ok("sync orders.jsonl new/w.duckdb --dry-run").says("CREATE TABLE");
    let document = folder.ok("sync orders.jsonl new/w.duckdb --dry-run --json").json();
    assert_eq!((&document["dry_run"], &document["jobs"][0]["tables"][0]["inserted"]), (&json!(true), &json!(2)));
    assert_eq!(files_in(&folder), 1);
}

#[test]
fn flags_set_table_keys_and_file_options() {
    let folder = Folder::new();
    let input =
        r#"{"data": [{"id": 1, "n": 2, "secret": 1, "o": {"a": 1}, "items": [{"sku": "a"}]}, {"id": 2, "n": 0}]}"#;
    let flags = "--table t --schema s --records data --key id --where 'n > 1' --exclude 'other, secret' \
        --type 'n=decimal(5,1)' --column-nested o=json --column-key items=sku --max-record-size 1MiB --adopt";
    folder.pipe(input, &format!("sync - warehouse.duckdb {flags}")).exits(0);
    assert_eq!(folder.rows("select id, typeof(n), o from s.t"), json!([[1, "DECIMAL(5,1)", {"a": 1}]]));
    let tables = &folder.ok("schema warehouse.duckdb --json").json()["tables"];
    assert_eq!(tables[1]["primary_key"], json!(["t__sync_id", "sku"]));
    assert!(!tables.to_string().contains("secret"));

    folder.write("a.csv", "1; x ;NA\n").ok("sync a.csv warehouse.duckdb --no-header --trim --null-values NA,-");
    assert_eq!(folder.rows("select #1, #2, #3 from a"), json!([[1, "x", null]]));
}

#[test]
fn table_selects_from_a_folder() {
    let folder = Folder::new();
    for name in ["orders", "order_lines", "people"] {
        folder.write(&format!("in/{name}.csv"), "id\n1\n");
    }
    folder.run("sync in warehouse.duckdb --table people --table ordres").exits(2).says("did you mean `orders`?");
    let found = &folder.ok("discover in --table 'order*' --json").json()["tables"];
    assert_eq!(each(found, "name"), json!(["order_lines", "orders", "people"]));
    assert_eq!(each(found, "selected"), json!([true, true, false]));
    assert!(!folder.path(WAREHOUSE).exists());
    let job = &folder.ok("sync in warehouse.duckdb --table 'order*' --json").json()["jobs"][0];
    assert_eq!(each(&job["tables"], "table"), json!(["order_lines", "orders"]));
}

#[test]
fn a_mistake_creates_no_file_and_shows_no_password() {
    let folder = Folder::new();
    folder.write("a.csv", "id\n1\n").write("notes", "id\n1\n");
    for (arguments, code, said) in [
        ("sync typo.csv w.duckdb", 1, "typo.csv does not exist"),
        ("sync typo.csv w.duckdb --table t", 1, "typo.csv does not exist"),
        ("sync w.duckdb a.csv", 2, "the source comes first"),
        ("sync a.csv b.parquet", 2, "named like a data file"),
        ("sync a.csv notes", 2, "is not a DuckDB database"),
        ("sync notes ./notes", 2, "both the source and the destination"),
        ("sync a.csv .", 2, "is a folder"),
        ("sync a.csv :memory:", 2, "is not the path of a file"),
        ("sync a.csv mysql://app:hunter2@db/x", 2, "`mysql://` is not supported as a destination"),
        ("sync oracle://app:hunter2@db/x w.duckdb", 2, "`oracle://` is not supported as a source"),
        ("sync a.csv w.duckdb postgres://app:hunter2@db/x", 2, "unexpected argument"),
        ("sync a.csv w.duckdb --mode merge", 2, "needs a key"),
        ("sync a.csv w.duckdb --mode mrege", 2, "merge"),
        ("sync a.csv w.duckdb --type id=number", 2, "--type: `number` is not a type"),
        ("sync a.csv w.duckdb --type id", 2, "FIELD=TYPE"),
        ("sync a.csv w.duckdb --table a --table b", 2, "takes only one name"),
        ("sync a.csv w.duckdb --parallel 0", 2, "at least 1"),
        ("sync a.csv w.duckdb --memory 1MiB", 2, "the least that works"),
        ("sync a.csv w.duckdb --follow", 2, "no table is read from a change log"),
        ("check --key id", 2, "this flag needs a SOURCE"),
        ("run", 2, "alluvion init"),
    ] {
        let run = folder.run(arguments).exits(code).says(said);
        assert!(run.stdout.is_empty() && !run.stderr.contains("hunter2"), "{run:?}");
        let run = folder.run(&format!("{arguments} --json")).exits(code);
        assert_eq!((&run.json()["ok"], run.json()["errors"].as_array().unwrap().len()), (&json!(false), 1));
        assert!(!run.stdout.contains("hunter2"), "{run:?}");
    }
    for command in ["status", "jobs", "schema", "reset --table t", "reset --table t --drop"] {
        assert_ne!(folder.run(&format!("{command} w.duckdb")).says("w.duckdb").code, Some(0));
    }
    assert_ne!(folder.run("query w.duckdb 'select 1'").code, Some(0));
    assert_eq!(files_in(&folder), 2);
}

#[test]
fn init_makes_a_project_that_runs_and_overwrites_nothing() {
    let folder = Folder::new();
    folder.ok("init");
    folder.ok("check").says("shop: ok, 1 table");
    folder.ok("discover --preview").says("orders__items");
    assert_eq!(each(&folder.ok("status --json").json()["tables"], "status"), json!(["never_run"]));
    folder.ok("jobs").says("no jobs");
    folder.run("reset --table orders").exits(2);
    assert_eq!(files_in(&folder), 3);
    folder.run("run shpo").exits(2).says("did you mean `shop`?");
    folder.ok("run shop");
    assert_eq!(folder.rows("select count(*) from orders"), json!([[5]]));
    folder.run("init").exits(2).says("alluvion.yml exists already");
    folder.write("other/orders.jsonl", "mine").ok("init other").says("kept other/orders.jsonl");
    assert_eq!(std::fs::read(folder.path("other/orders.jsonl")).unwrap(), b"mine");
}

#[test]
fn a_failure_stops_neither_other_syncs_nor_other_tables() {
    let folder = Folder::new();
    folder.write("in/good.csv", "id\n1\n").write(
        "alluvion.yml",
        "syncs:
  gone: {source: nowhere, destination: other.duckdb}
  mixed:
    source: in
    destination: warehouse.duckdb
    tables:
      lost: {path: lost.csv}
      good:
",
    );
    let checked = folder.run("check --json").exits(1).json();
    assert_eq!(each(&checked["errors"], "line"), json!([2, 7]));
    let ran = folder.run("run --json").exits(1).json();
    assert_eq!(each(&ran["errors"], "line"), json!([2, 7]));
    assert_eq!(folder.rows("select id from good"), json!([[1]]));
    assert!(!folder.path("other.duckdb").exists());
    let status = &folder.ok("status --json").json()["tables"];
    assert_eq!(each(status, "table"), json!([null, "good", "lost"]));
    assert_eq!(each(status, "status"), json!(["never_run", "succeeded", "failed"]));
    folder.ok("status --sync mixed").says("lost.csv does not exist");

    // Neither another sync's refused job nor a table that has left the config shows as this sync's.
    folder.run("sync in warehouse.duckdb --path '*.csv' --table good --header true").exits(1).says("belongs to");
    folder.write("alluvion.yml", "syncs: {mixed: {source: in, destination: warehouse.duckdb}}");
    let status = &folder.ok("status --json").json()["tables"];
    assert_eq!((each(status, "status"), each(status, "inserted")), (json!(["succeeded"]), json!([1])));
}

#[test]
fn check_finds_what_the_destination_would_refuse() {
    let folder = loaded();
    folder.ok("check orders.jsonl warehouse.duckdb --key id");
    assert_ne!(folder.run("check orders.jsonl warehouse.duckdb --key id,other").says("--full-refresh").code, Some(0));
}

#[test]
fn jobs_lists_runs_and_shows_one() {
    let folder = loaded();
    folder.write("bad.jsonl", "{\"id\": 1}\n{oops\u{1b}[2J\n");
    let ran = folder.ok("sync bad.jsonl warehouse.duckdb --on-error reject --json").json();
    let id = ran["jobs"][0]["job_id"].as_str().unwrap();
    for (arguments, count) in
        [("warehouse.duckdb", 2), ("bad.jsonl warehouse.duckdb --limit 1", 1), ("warehouse.duckdb --table bad", 1)]
    {
        let listed = &folder.ok(&format!("jobs {arguments} --json")).json()["jobs"];
        assert_eq!((listed.as_array().unwrap().len(), &listed[0]["job_id"]), (count, &json!(id)));
    }
    let end = &id[id.len() - 8..];
    folder.ok(&format!("jobs warehouse.duckdb {end}")).says("bad.jsonl line 2").says(r"{oops\u{1b}[2J");
    let shown = folder.ok(&format!("jobs bad.jsonl warehouse.duckdb {id} --json")).json();
    assert_eq!(shown["jobs"][0]["rejected_records"][0]["place"], "bad.jsonl line 2");
    folder.run("jobs warehouse.duckdb xyz").exits(2).says("no job's id");
}

#[test]
fn status_and_schema_describe_what_sync_loaded() {
    let folder = loaded();
    let status = &folder.ok("status orders.jsonl warehouse.duckdb --json").json()["tables"];
    assert_eq!((each(status, "table"), each(status, "inserted")), (json!(["orders"]), json!([2])));
    folder.ok("schema warehouse.duckdb").says("-> orders._sync_id").says("primary key: orders__sync_id, _sync_index");
    let tables = &folder.ok("schema warehouse.duckdb --json").json()["tables"];
    assert_eq!(each(tables, "field"), json!([null, "items", "items.tags"]));
    assert_eq!(tables[1]["columns"][0]["field"], "items.sku");
    folder.run("schema warehouse.duckdb --table order").exits(2).says("did you mean `orders`?");
}

#[test]
fn a_diagram_takes_any_names() {
    let folder = Folder::new();
    let record = r#"{"pk": 1, "1 \"a\"": 1, "größe": 1, "x\n%%y": [2]}"#;
    let flags = "--table 'a \"b' --key pk --naming preserve --system-columns none --type 'größe=decimal(5,1)'";
    folder.pipe(record, &format!("sync - warehouse.duckdb {flags}")).exits(0);
    let run = folder.ok("schema warehouse.duckdb --format mermaid");
    run.says("erDiagram\n  \"main.a__b\" {\n")
        .says("    bigint pk_2 PK \"pk\"\n")
        .says("    bigint _1__a_ \"1__a_\"\n")
        .says("    decimal(5-1) gr__e \"größe\"\n")
        .says("  \"main.a__b\" ||--o{ \"main.a__b__x___y\" : \"x___y\"\n");
}

#[test]
fn reset_forgets_a_position_or_drops_a_table() {
    let folder = loaded();
    let sync = "sync log.csv warehouse.duckdb --extract incremental";
    folder.write("log.csv", "n\n1\n").ok(sync);
    folder.ok(sync);
    folder.ok("reset warehouse.duckdb --table log").says("adds the rows again").says("--full-refresh");
    folder.ok(sync);
    assert_eq!(folder.rows("select count(*) from log"), json!([[2]]));

    folder.run("reset warehouse.duckdb --table orders__items --drop").exits(2).says("use --table main.orders");
    folder.ok("sync log.csv warehouse.duckdb --schema other");
    folder.run("reset warehouse.duckdb --table log --drop").exits(2).says("fits several tables");
    folder.ok("reset orders.jsonl warehouse.duckdb --table orders --table other.log --drop").says("2 child tables");
    let left = "select table_schema, table_name from information_schema.tables where table_schema <> '_alluvion'";
    assert_eq!(folder.rows(left), json!([["main", "log"]]));
    assert_eq!(each(&folder.ok("status warehouse.duckdb --json").json()["tables"], "table"), json!(["log"]));
}

#[test]
fn query_prints_values_exactly() {
    let folder = loaded();
    let print = |format: &str, sql: &str| {
        let output = folder.command("query warehouse.duckdb --format").args([format, sql]).output().unwrap();
        Run::from(output).exits(0).stdout
    };
    let sql = "select 12345678901234567890.10 a, 'nan'::double a, true b, '[1]'::json c, '1' d, null e";
    let object = r#"{"a":12345678901234567890.10,"a_1":"nan","b":true,"c":[1],"d":"1","e":null}"#;
    assert_eq!(print("json", sql), format!("[\n{object}\n]\n"));
    assert_eq!(print("json", "select 1 where false"), "[]\n");
    assert_eq!(print("csv", "select null a, '' b, 'x,\"y' c"), "a,b,c\n,\"\",\"x,\"\"y\"\n");
    let sql = "select * from (values ('日本', 1), ('a' || chr(10), 200), (null, 3)) t(text, n)";
    assert_eq!(print("table", sql), "text    n\n日本    1\na\\n   200\nNULL    3\n(3 rows)\n");
    assert_ne!(folder.run("query warehouse.duckdb 'delete from orders'").code, Some(0));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = loaded();
    let mut child = folder.command("query warehouse.duckdb 'from range(1000000)' --format csv").spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(Run::from(child.wait_with_output().unwrap()).exits(0).stderr, "");
    for arguments in ["sync orders.jsonl warehouse.duckdb --key id", "completions bash", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(Run::from(folder.command(arguments).stdout(writer).output().unwrap()).exits(0).stderr, "");
    }
}

#[test]
fn a_signal_ends_a_run_cleanly() {
    let folder = Folder::new();
    let mut child = folder.command("sync - warehouse.duckdb --json").stdin(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    // More than a pipe holds, so the run has begun to read by the time that this returns.
    input.write_all(ORDERS.repeat(5000).as_bytes()).unwrap();
    assert!(Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status().unwrap().success());
    let document = Run::from(child.wait_with_output().unwrap()).exits(1).json();
    assert_eq!(each(&document["errors"], "class"), json!(["stopped"]));
    assert_eq!(files_in(&folder), 1);
}

#[test]
fn the_manual_has_every_command_and_flag() {
    let folder = Folder::new();
    let page = std::fs::read_to_string(checkout("docs/reference/commands.md")).unwrap();
    let help = folder.ok("--help").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()) {
        if command.is_empty() || command == "help" {
            continue;
        }
        assert!(page.contains(&format!("| `{command}")), "docs/reference/commands.md lacks {command}");
        let help = folder.ok(&format!("{command} -h")).stdout;
        for word in help.split(|c: char| !(c.is_ascii_lowercase() || c == '-')) {
            assert!(
                !word.starts_with("--") || word == "--help" || page.contains(word),
                "docs/reference/commands.md lacks {word}"
            );
        }
    }
}
