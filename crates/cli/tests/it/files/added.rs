//! Columns that the source does not have.

use rust_xlsxwriter::Workbook;
use serde_json::json;

use super::parquet::{file, ids};
use crate::pair::Pair;
use crate::support::{Folder, WAREHOUSE};

fn every_format() -> Folder {
    let (folder, mut book) = (Folder::new(), Workbook::new());
    book.add_worksheet().set_name("May").unwrap().write(2, 0, "id").unwrap().write(3, 0, 5).unwrap();
    folder.write("in/a.csv", "# note\nid\n1\n").write("in/b.jsonl", "{\"id\": 2}\n\n{\"id\": 3} \n");
    folder.write("in/c.parquet", file(ids(&[4]), &[])).write("in/d.xlsx", book.save_to_buffer().unwrap());
    folder
}

#[test]
fn add_columns_tell_the_file_the_sheet_and_the_row() {
    let folder = every_format();
    let added = "{source_file: '{file}', row: '{line}', sheet: '{sheet}', tenant: acme, at: '{{{line}}'}";
    let sync = format!("source: 'in/*', destination: {WAREHOUSE}, name: t, key: [id, tenant], add_columns: {added}");
    folder.write("alluvion.yml", format!("syncs: {{s: {{{sync}}}}}")).ok("run");
    let rows = json!([
        [1, "in/a.csv", 3, null, "acme", "{3}"],
        [2, "in/b.jsonl", 1, null, "acme", "{1}"],
        [3, "in/b.jsonl", 3, null, "acme", "{3}"],
        [4, "in/c.parquet", 1, null, "acme", "{1}"],
        [5, "in/d.xlsx", 4, "May", "acme", "{4}"],
    ]);
    assert_eq!(folder.table("t"), rows);
    folder.ok("verify");
    for name in ["a.csv", "b.jsonl", "c.parquet"] {
        folder
            .sync(&format!("in/{name}"), "--add-columns id=x")
            .exits(2)
            .says("`add_columns` has `id`, and so has the source");
    }
    folder.sync("in/a.csv", "--add-columns 'x={path}'").exits(2).says("unknown placeholder");
}

#[test]
fn source_columns_are_there_for_every_format() {
    let folder = every_format();
    folder.sync("in/*", "--table t --source-columns").exits(0);
    let rows = json!([["in/a.csv", 2], ["in/b.jsonl", 1], ["in/b.jsonl", 2], ["in/c.parquet", 1], ["in/d.xlsx", 2]]);
    assert_eq!(folder.rows("select _sdc_source_file, _sdc_source_lineno from t order by id"), rows);
}

#[test]
fn a_constant_is_added_to_a_databases_rows() {
    let pair = Pair::new("create table t (id int primary key, n int); insert into t values (1, 1), (2, 1)");
    let flags = "--table t --extract log --add-columns tenant=acme";
    pair.sync(flags);
    pair.after("update t set n = 2; delete from t where id = 2; insert into t values (3, 3)", flags);
    let rows = json!([[1, "acme", false], [2, "acme", true], [3, "acme", false]]);
    assert_eq!(pair.rows("select id, tenant, _sync_deleted from t order by id"), rows);
    pair.run("verify", "--table t").exits(0);
    pair.run("sync", "--table t --add-columns 'f={file}'").exits(2).says("needs files as the source");
}
