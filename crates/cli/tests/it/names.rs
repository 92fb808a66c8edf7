//! Names of tables and columns, and the layout of child tables.

use serde_json::{Value, json};

use crate::support::Folder;

fn columns(folder: &Folder, table: &str) -> Vec<String> {
    let names = folder.rows(&format!("select column_name from (describe \"{table}\")"));
    names.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap().to_owned()).collect()
}

#[test]
fn fields_that_would_share_a_name_get_a_column_each_which_never_moves() {
    let (folder, sync) = (Folder::new(), "sync t.jsonl warehouse.duckdb");
    let fields = ["unitPrice", "unit_price", "unit price", "???", "_sync_deleted", "a\"; drop table t; --", "select"];
    let record = |order: &mut dyn Iterator<Item = (usize, &&str)>| {
        Value::Object(order.map(|(at, field)| ((*field).to_owned(), json!(at))).collect()).to_string()
    };
    let names = "unit_price, unit_price_2, unit_price_3, unnamed, _sync_deleted_2, a_drop_table_t, \"select\"";
    for record in [record(&mut fields.iter().enumerate()), record(&mut fields.iter().enumerate().rev())] {
        folder.write("t.jsonl", record).ok(sync);
        assert_eq!(
            folder.rows(&format!("select {names}, _sync_deleted from t")),
            json!([[0, 1, 2, 3, 4, 5, 6, false]])
        );
    }
    folder.write("u.csv", "a,a,A,\"x\"\"; --\"\n1,2,3,4\n").ok("sync u.csv warehouse.duckdb --naming preserve");
    assert_eq!(folder.rows("select a, a_2, A_3, \"x\"\"; --\" from u"), json!([[1, 2, 3, 4]]));
}

#[test]
fn a_table_may_be_named_like_a_file_or_like_its_database() {
    let folder = Folder::new();
    folder.write("t.csv", "id\n1\n");
    for name in ["json", "csv", "t.parquet", "warehouse"] {
        let sync = format!("sync t.csv warehouse.duckdb --key id --naming preserve --table {name}");
        folder.ok(&sync).says("created");
        folder.ok(&sync);
        assert_eq!(folder.rows(&format!("select id from \"{name}\"")), json!([[1]]));
    }
}

#[test]
fn long_names_are_cut_in_bytes_and_stay_apart() {
    let (folder, long) = (Folder::new(), "é".repeat(150));
    let record = format!(r#"{{"{long}a": 1, "{long}b": 2, "{long}c": [3], "{long}d": [4]}}"#);
    let layout = "select table_name, column_name from duckdb_columns() where schema_name = 'main' and not internal";
    folder.write("t.jsonl", record).ok("sync t.jsonl warehouse.duckdb");
    let first = folder.rows(layout);
    folder.ok("sync t.jsonl warehouse.duckdb");
    assert_eq!(folder.rows(layout), first);
    let measures = "count(distinct table_name), max(strlen(table_name)) <= 255, max(strlen(column_name)) <= 255";
    assert_eq!(folder.rows(&format!("select {measures} from ({layout})")), json!([[3, true, true]]));
    assert_eq!(folder.rows("select #1, #2 from t"), json!([[1, 2]]));
}

#[test]
fn a_child_links_to_its_root_and_to_every_array_above_it() {
    let folder = Folder::new();
    folder.write("Orders.jsonl", r#"{"Id": 1, "Products": [{"Discounts": [[5]]}]}"#);
    folder.ok("sync Orders.jsonl warehouse.duckdb --key Id --system-columns celigo");
    let shared = "_celigo_deleted _celigo_extracted_at _celigo_loaded_at _celigo_job_id _celigo_id";
    let links = "Orders__celigo_id Products__celigo_index Products__Discounts__celigo_index _celigo_index";
    assert_eq!(columns(&folder, "Orders").join(" "), format!("Id {shared}"));
    assert_eq!(columns(&folder, "Orders__Products__Discounts__value").join(" "), format!("value {shared} {links}"));
    let tables = &folder.ok("schema warehouse.duckdb --json").json()["tables"];
    assert_eq!(tables[2]["primary_key"], json!(["Orders__celigo_id", "Products__celigo_index", "_celigo_index"]));
}

#[test]
fn a_flat_keyed_table_has_just_the_columns_of_its_spelling() {
    for (spelling, expected) in [
        ("sync", "my_id _sync_deleted _sync_extracted_at _sync_loaded_at _sync_job_id"),
        ("sdc", "myid _sdc_extracted_at _sdc_batched_at _sdc_deleted_at"),
        ("none", "my_id"),
    ] {
        let folder = Folder::new();
        folder
            .write("t.csv", "myId\n1\n")
            .ok(&format!("sync t.csv warehouse.duckdb --key myId --system-columns {spelling}"));
        assert_eq!(columns(&folder, "t").join(" "), expected);
    }
}

#[test]
fn an_object_used_as_a_map_is_refused_with_the_line_that_solves_it() {
    let folder = Folder::new();
    let records: String = (0..2100).map(|id| format!("{{\"scores\": {{\"u{id}\": 1}}}}\n")).collect();
    folder.write("t.jsonl", records).run("sync t.jsonl warehouse.duckdb").exits(1).says("{scores: {nested: json}}");
    folder.ok("sync t.jsonl warehouse.duckdb --column-nested scores=json");
    assert_eq!(folder.rows("select count(scores) from t"), json!([[2100]]));
}

#[test]
fn a_record_that_nests_too_deep_is_refused() {
    let (folder, record) = (Folder::new(), format!("{{\"a\": {}{}}}", "[".repeat(100_000), "]".repeat(100_000)));
    folder.write("t.jsonl", record).run("sync t.jsonl warehouse.duckdb").exits(1).says("line 1").says("max_depth");
}

#[test]
fn a_header_that_changes_only_its_case_keeps_its_columns() {
    let folder = Folder::new();
    folder.write("t.csv", "Order ID,Name\n1,a\n").ok("sync t.csv warehouse.duckdb --key order_id");
    folder.write("t.csv", "order id,NAME\n1,b\n").ok("sync t.csv warehouse.duckdb --key 'order id'");
    assert_eq!(folder.rows("select columns('^[a-z]') from t"), json!([[1, "b"]]));
}
