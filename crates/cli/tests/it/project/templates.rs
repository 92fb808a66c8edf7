//! `defaults`, `connections` and `for_each`.

use serde_json::json;

use super::{project, tables_of};

#[test]
fn defaults_apply_to_the_syncs_that_they_fit() {
    let folder = project(
        "
x-stamp: &stamp {from: '${NOT_SET}'}
defaults:
  destination: warehouse.duckdb
  delimiter: ';'
  timezone: Europe/Berlin
  follow: true
  schema: raw
  add_columns: {origin: project}
syncs:
  a: {source: a.csv, add_columns: {own: a}}
  b: {source: {type: file, path: orders.csv, delimiter: ','}, schema: null}
  c: {source: 'duckdb://c.duckdb'}
",
    );
    folder.write("a.csv", "id;n\n1;2\n").ok("sync orders.csv c.duckdb --table c --system-columns none");
    assert_eq!(tables_of(&folder.ok("run --json")), ["main.orders", "raw.a", "raw.c"]);
    assert_eq!(folder.rows("select n, origin, own from raw.a"), json!([[2, "project", "a"]]));
    assert_eq!(folder.rows("select sum(total) from orders"), json!([[12]]));
}

#[test]
fn a_connection_is_used_by_its_name() {
    let folder = project(
        "
connections: {dw: warehouse.duckdb, drop: a.csv, unused: '${NOT_SET}'}
syncs:
  a: {source: {connection: drop, delimiter: ';'}, destination: {connection: dw}}
  b: {source: orders.csv, destination: dw}
",
    );
    folder.write("a.csv", "id;n\n1;2\n").ok("run");
    assert_eq!(folder.rows("select n, (select count(*) from orders) from a"), json!([[2, 2]]));
}

#[test]
fn for_each_makes_a_sync_for_each_combination() {
    let folder = project(
        "
defaults: {source: orders.csv, destination: warehouse.duckdb}
syncs:
  all: {for_each: {shop: [a, b], year: [2025, 2026]}, name: '{shop}_{year}'}
  'of_{shop}':
    for_each: [{shop: c, note: '$${x} {shop}'}]
    name: '{shop}'
    add_columns: {note: '${NOTE_{shop}:-none} {{shop}'}
",
    );
    let names = |arguments| {
        folder.ok(arguments).json()["syncs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|own| own["sync"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names("check --json"), ["all_a_2025", "all_a_2026", "all_b_2025", "all_b_2026", "of_c"]);
    assert_eq!(names("check --json --sync all").len(), 4);
    assert_eq!(tables_of(&folder.ok("run all_b_2025 --json")), ["main.b_2025"]);
    assert!(folder.command("run of_c").env("NOTE_c", "set").status().unwrap().success());
    assert_eq!(folder.rows("select distinct note from c"), json!([["set {shop}"]]));
}

#[test]
fn misuse_names_its_line() {
    for (line, message) in [
        ("defaults: {mdoe: merge}", "did you mean `mode`?"),
        ("defaults: {max_depth: deep}", "`deep` is not a count"),
        ("defaults: {for_each: {tenant: []}}", "`for_each` has no values"),
        ("defaults: {for_each: [acme]}", "write it like `for_each: {tenant: [acme, beta]}`"),
        ("defaults: {for_each: [{a: 1}, {b: 2}]}", "have different names"),
        ("defaults: {skip: 1}", "`skip_rows`? Also near: `skip_footer`"),
        ("defaults: {parallel: 0}", "`parallel` is 0"),
        ("defaults: {frobnicate: 1}", "the nearest keys are"),
        ("connections: {dw: [a]}", "a connection is a path, a URL, or a map"),
        ("key: id", "under `defaults:` for all syncs"),
    ] {
        let folder = project(&format!("syncs: {{s: {{source: orders.csv, destination: w.duckdb}}}}\n{line}"));
        folder.run("run").exits(2).says("alluvion.yml line 2").says(message);
    }
    let of_sync = |keys: &str| {
        project(&format!("connections: {{dw: w.duckdb}}\nsyncs: {{s: {{source: orders.csv, {keys}}}}}"))
            .run("run")
            .exits(2)
    };
    of_sync("destination: {connection: dv}").says("there is no connection `dv`").says("dw");
    of_sync("destination: dww").says("there is no connection `dww`");
    of_sync("destination: dw, for_each: {t: [a, a]}").says("two syncs are called `s_a`");
}
