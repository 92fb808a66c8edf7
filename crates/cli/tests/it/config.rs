//! The project file, and the exact errors that it gives.

use std::fs::read_to_string;

use serde_json::json;

use crate::support::{Folder, Run, WAREHOUSE, checkout};

/// Lines 1 to 4 of a project.
const START: &str = "syncs:\n  shop:\n    source: data\n    destination: warehouse.duckdb\n";

fn project(text: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::new();
    folder.write("alluvion.yml", text);
    folder.write("data/orders.csv", "id,no,on,total\n1,a,b,1.5\n").write("data/people.csv", "id,total\n7,2\n");
    folder
}

fn run_with(folder: &Folder, variable: &str) -> Run {
    folder.command("run").env("SETTING", variable).output().unwrap().into()
}

/// Expects exactly this error, exit code 2 and no database.
#[track_caller]
fn refuses(text: &str, expected: &[&str]) {
    let folder = project(text);
    let run = run_with(&folder, "hunter2").exits(2);
    assert_eq!(run.stderr.lines().collect::<Vec<_>>(), expected);
    assert!(run.stdout.is_empty() && !folder.path(WAREHOUSE).exists());
}

/// Like [`refuses`], for one more line on the sync.
#[track_caller]
fn refuses_line(line: &str, error: &str, hint: Option<&str>) {
    let mut expected = vec![format!("error: alluvion.yml line 5: {error}"), format!("  5 |     {line}")];
    expected.extend(hint.map(|hint| format!("hint: {hint}")));
    refuses(&format!("{START}    {line}\n"), &expected.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn an_unknown_key_or_value_gets_the_nearest_known_one() {
    refuses(
        &format!("{START}    tables:\n      orders:\n        mdoe: merge\n"),
        &["error: alluvion.yml line 7: unknown key `mdoe`", "  7 |         mdoe: merge", "hint: did you mean `mode`?"],
    );
    refuses(
        "sync: {}",
        &["error: alluvion.yml line 1: unknown key `sync`", "  1 | sync: {}", "hint: did you mean `syncs`?"],
    );
    refuses_line("delimeter: ;", "unknown key `delimeter`", Some("did you mean `delimiter`?"));
    refuses_line("table: orders", "unknown key `table`", Some("did you mean `tables`?"));
    refuses_line("mode: mrege", "unknown value `mrege`", Some("did you mean `merge`?"));
    refuses_line("mode: upsert", "unknown value `upsert`", Some("use one of: append, replace, merge, history"));
    refuses_line(
        "columns: {email: {size: 5}}",
        "unknown key `size`",
        Some("use one of: type, round, nested, key, drift, mask, when"),
    );
}

#[test]
fn a_value_of_the_wrong_kind_is_refused() {
    refuses_line("adopt: yes", "`yes` is not a boolean", Some("write true or false"));
    refuses_line("max_depth: -1", "`-1` is not a count", Some("write digits only, like 10"));
    refuses_line("mode: [merge]", "expected a single value, found a list", None);
    refuses_line("columns: [a]", "expected a map of `key: value` settings, found a list", None);
    let hint = "write [a, b], or [\"a, b\"] if the comma is part of the value";
    refuses_line("exclude: a, b", "a list needs brackets", Some(hint));
    project(format!("{START}    columns: {{a: {{type: decimal(12,2)}}}}")).run("run").exits(2).says("in quotes");
}

#[test]
fn a_refused_combination_shows_the_line_that_set_it() {
    refuses(
        &format!("{START}    mode: merge\n    tables:\n      orders: {{key: id}}\n      people:\n"),
        &[
            "error: alluvion.yml line 5: `mode: merge` needs a key",
            "  5 |     mode: merge",
            "hint: name the fields that identify a record with `key` (--key), or use append or replace",
        ],
    );
    for line in ["where: id = = 1", "delimiter: ab"] {
        project(format!("{START}    {line}")).run("run").exits(2).says("line 5: ").says(&format!("  5 |     {line}\n"));
    }
    refuses_line(
        "name: all",
        "`name` belongs to one table, and this sync has 2",
        Some("move it to a table under `tables`, or put {table} in it"),
    );
}

#[test]
fn a_file_of_the_wrong_shape_is_refused() {
    refuses("# nothing\n", &["error: alluvion.yml is empty", "hint: list the project's syncs under `syncs:`"]);
    refuses(
        "syncs:\n  shop:\n    source: data\n",
        &[
            "error: alluvion.yml line 2: the sync `shop` has no `destination`",
            "  2 |   shop:",
            "hint: add a line like `destination: warehouse.duckdb`",
        ],
    );
    refuses_line("source: other", "the key `source` is given twice", Some("the first is on line 3; keep one"));
    for (rest, said) in [
        ("    key: [id\n", "this is not valid YAML"),
        ("\tkey: id\n", "this is not valid YAML"),
        ("---\nsyncs: {}\n", "line 6: a second YAML document"),
        ("    key: !vault abc\n", "line 5: the YAML tag `!vault`"),
        ("    tables: {}\n", "line 5: `tables` is empty"),
        ("    key: &a [*a]\n", "line 5: this alias is inside its anchor"),
    ] {
        project(format!("{START}{rest}")).run("run").exits(2).says(said);
    }
    project(b"syncs:\n  caf\xe9:\n").run("run").exits(2).says("line 2: the text is not valid UTF-8");
}

#[test]
fn secrets_stay_out_of_errors() {
    refuses(
        "syncs:\n  shop:\n    source: ftp://app:hunter2@db/shop\n    destination: w.duckdb\n",
        &[
            "error: alluvion.yml line 3: `ftp://` is not supported as a source",
            "  3 |     source: ftp://app:***@db/shop",
            "hint: give a path, or a URL or a map of one of these types: sqlite, duckdb, iceberg, file, command, postgres, mysql, mongodb, singer, http, salesforce",
        ],
    );
    refuses_line("mode: ${SETTING}", "unknown value `${SETTING}`", Some("use one of: append, replace, merge, history"));
    for text in [
        format!("{START}    password: hunter2\n"),
        format!("{START}    where: a = = '${{SETTING}}'\n"),
        format!("{START}    tables: {{t: {{path: \"${{SETTING}}.csv\"}}}}\n"),
        START.replace("source: data", "source: ${SETTING}"),
        START.replace("source: data", "source: {type: http, token: hunter2"),
        START.replace("warehouse.duckdb", "host=db password=hunter2"),
    ] {
        let run = run_with(&project(&text), "hunter2");
        assert!(run.code != Some(0) && !format!("{run:?}").contains("hunter2"), "{run:?}");
    }
}

#[test]
fn the_environment_fills_in_values_and_nothing_else() {
    let hint =
        Some("set it, put it in .env, or give a default with ${ALLUVION_UNSET:-VALUE}; write $${ for a plain ${");
    refuses_line("schema: ${ALLUVION_UNSET}", "the environment variable ALLUVION_UNSET is not set", hint);
    let folder = project(format!("{START}    tables: orders\n    naming: preserve\n    name: $${{A}} ${{SETTING}}\n"));
    run_with(&folder, "x, mode: ${B}").exits(0);
    assert_eq!(folder.rows(r#"select id from "${A} x, mode: ${B}""#), json!([[1]]));
}

#[test]
fn a_sync_gives_its_tables_defaults() {
    let folder = project(format!(
        "{START}    key: id
    schema: shop
    columns: {{total: {{type: \"decimal(9,2)\"}}, id: {{type: text}}}}
    tables:
      orders: &shared
        exclude: [no, on]
        columns: {{total: {{drift: fail}}, id: {{type: integer}}}}
      people: {{<<: *shared, columns: {{}}, schema: null}}
"
    ));
    folder.ok("run");
    let columns = "select table_schema, table_name, column_name, data_type from information_schema.columns
        where table_name in ('orders', 'people') and not starts_with(column_name, '_') order by all";
    let expected = json!([
        ["main", "people", "id", "VARCHAR"],
        ["main", "people", "total", "DECIMAL(9,2)"],
        ["shop", "orders", "id", "INTEGER"],
        ["shop", "orders", "total", "DECIMAL(9,2)"],
    ]);
    assert_eq!(folder.rows(columns), expected);
}

#[test]
fn maps_and_urls_work_and_paths_start_at_the_file() {
    let folder = Folder::new();
    folder.write("etl/in/a.txt", "1|x\n").write("etl/in/b.csv", "id\n2\n").write(
        "etl/alluvion.yaml",
        "syncs:
  a:
    source: {type: file, path: in/a.txt, format: csv, delimiter: '|', header: false}
    destination: {type: duckdb, path: ../warehouse.duckdb}
  named:
    source: file://in
    destination: duckdb://../warehouse.duckdb
    path: '*.csv'
",
    );
    folder.ok("run -c etl/alluvion.yaml");
    assert_eq!(folder.rows("select count(*), min(named.id) from a, named"), json!([[1, 2]]));
    assert_eq!(folder.ok("jobs -c etl --json").json()["jobs"].as_array().unwrap().len(), 2);
}

#[test]
fn the_file_may_be_saved_as_windows_saves_it() {
    let text = format!("{START}    schema: größe\n    mdoe: x\n").replace('\n', "\r\n");
    let marked = format!("\u{feff}{text}");
    for bytes in [
        marked.as_bytes().to_vec(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        project(bytes).run("run").exits(2).says("line 6: unknown key `mdoe`\n  6 |     mdoe: x\n");
    }
    let unmarked: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    project(unmarked).run("run").exits(2).says("line 1").says("save the file as UTF-8");
}

#[test]
fn the_committed_schema_is_current_and_the_manual_has_every_key() {
    let printed = Folder::new().ok("config-schema");
    let committed = read_to_string(checkout("docs/alluvion.schema.json")).unwrap();
    assert!(printed.stdout == committed, "run: scripts/alluvion config-schema > docs/alluvion.schema.json");
    let page = read_to_string(checkout("docs/reference/project-file.md")).unwrap();
    for key in printed.json()["definitions"]["sync"]["properties"].as_object().unwrap().keys() {
        assert!(page.contains(&format!("`{key}`")), "docs/reference/project-file.md lacks `{key}`");
    }
}
