//! Types, drift, and values that are easily lost on the way.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, RecordBatch, TimestampNanosecondArray, UInt64Array};
use rust_xlsxwriter::{Format, Workbook};
use serde_json::{Value, json};

use crate::support::{Folder, Run, checkout};

const APPEND: &str = "sync - warehouse.duckdb --table t --mode append";

/// The type of the column `v`, and its values as text in the order of loading.
fn column(folder: &Folder) -> Value {
    folder.rows("select any_value(typeof(v)), list(v::varchar order by rowid) from t")[0].clone()
}

fn records(values: &[&str]) -> String {
    values.iter().map(|value| format!("{{\"v\": {value}}}\n")).collect()
}

#[test]
fn a_column_widens_in_place_and_never_narrows() {
    let folder = Folder::new();
    for (value, expected) in [
        ("2", json!(["BIGINT", ["2"]])),
        ("2.50", json!(["DOUBLE", ["2.0", "2.5"]])),
        ("\"n/a\"", json!(["VARCHAR", ["2", "2.5", "n/a"]])),
        ("2", json!(["VARCHAR", ["2", "2.5", "n/a", "2"]])),
    ] {
        folder.pipe(records(&[value]), APPEND).exits(0);
        assert_eq!(column(&folder), expected);
    }
    assert_eq!(folder.rows("select count(*) from _alluvion.events where kind = 'type_changed'"), json!([[2]]));
}

#[test]
fn stored_values_become_canonical_text_and_new_ones_keep_their_spelling() {
    for (stored, canonical) in [
        ("1.10", "1.1"),
        ("1e21", "1000000000000000000000"),
        ("-1.5e-7", "-0.00000015"),
        ("0.123456789012345678900", "0.1234567890123456789"),
        ("true", "true"),
        ("\"2025-01-31 10:00:00.50\"", "2025-01-31T10:00:00.5"),
        ("\"2025-01-31T10:00:00+01:00\"", "2025-01-31T09:00:00Z"),
    ] {
        let folder = Folder::new();
        folder.pipe(records(&[stored]), APPEND).exits(0);
        folder.pipe(records(&[stored, "\"x\""]), APPEND).exits(0);
        assert_eq!(column(&folder), json!(["VARCHAR", [canonical, stored.trim_matches('"'), "x"]]));
    }
}

#[test]
fn drift_can_be_ignored_or_refused() {
    let folder = Folder::new();
    folder.pipe(r#"{"v": 1}"#, APPEND).exits(0);
    folder.pipe(r#"{"v": 1, "w": 1}"#, &format!("{APPEND} --drift fail")).exits(1).says("`w` is new");
    folder.pipe(r#"{"v": "x"}"#, &format!("{APPEND} --drift fail")).exits(1).says("column v is bigint");
    let record = r#"{"v": 2, "w": 1, "x": [1], "y": 3}"#;
    folder.pipe(record, &format!("{APPEND} --drift ignore --column-drift y=evolve")).says("`w`").says("`x`").exits(0);
    assert_eq!(folder.rows("select columns('^[a-z]$') from t order by v"), json!([[1, null], [2, 3]]));
}

#[test]
fn every_record_and_every_declared_column_counts() {
    let folder = Folder::new();
    folder.write("t.jsonl", "{}\n".repeat(50_000) + r#"{"late": 1, "never": null}"#);
    folder.ok("sync t.jsonl warehouse.duckdb --type never=date");
    let counts = folder.rows("select count(*), count(late), any_value(typeof(never)) from t");
    assert_eq!(counts, json!([[50_001, 1, "DATE"]]));
    folder.write("empty.csv", "a,b\n").ok("sync empty.csv warehouse.duckdb");
    assert_eq!(folder.rows("select count(a), count(b) from empty"), json!([[0, 0]]));
}

#[test]
fn a_field_keeps_every_form_that_it_takes() {
    let folder = Folder::new();
    folder.pipe(records(&["1", r#"{"a": 2}"#, "[3, null]"]), APPEND).exits(0);
    assert_eq!(folder.rows("select v, v__a from t order by rowid"), json!([[1, null], [null, 2], [null, null]]));
    assert_eq!(folder.rows("select value from t__v order by _sync_index"), json!([[3], [null]]));
}

#[test]
fn numbers_arrive_with_every_digit() {
    let fifty = "1234567890".repeat(5);
    for (values, ty) in [
        (&["9007199254740993"][..], "BIGINT"),
        (&["18446744073709551615"], "DECIMAL(38,0)"),
        (&["1.123456789012345678"], "DECIMAL(38,18)"),
        (&["9007199254740993.0", "1.5"], "DECIMAL(38,1)"),
        (&[&fifty], "VARCHAR"),
        (&["4", "true"], "VARCHAR"),
    ] {
        let folder = Folder::new();
        folder.pipe(records(values), APPEND).exits(0);
        assert_eq!(column(&folder), json!([ty, values]));
    }
}

#[test]
fn what_is_not_quite_a_date_is_kept_as_text_or_refused() {
    for odd in ["0000-00-00", "2025-01-00", "2025-02-30", "0044-03-15 BC"] {
        let (folder, input) = (Folder::new(), records(&["\"2025-01-31\"", &format!("\"{odd}\"")]));
        folder.pipe(&input, &format!("{APPEND} --type v=date")).exits(1).says("line 2").says(odd);
        folder.pipe(&input, APPEND).exits(0);
        assert_eq!(column(&folder), json!(["VARCHAR", ["2025-01-31", odd]]));
    }
    let folder = Folder::new();
    folder.pipe(records(&["\"+12000-01-01\"", "\"-0043-03-15\""]), &format!("{APPEND} --type v=date")).exits(0);
    assert_eq!(column(&folder), json!(["DATE", ["12000-01-01", "0044-03-15 (BC)"]]));
}

#[test]
fn the_hosts_zone_moves_no_time() {
    let folder = Folder::new();
    folder.write("t.jsonl", r#"{"wall": "2025-03-30T02:30:00", "instant": "2025-03-30T02:30:00+09:00"}"#);
    let output = folder.command("sync t.jsonl warehouse.duckdb").env("TZ", "Europe/Berlin").output().unwrap();
    Run::from(output).exits(0);
    let times = folder.rows("select wall::varchar, instant::varchar from t");
    assert_eq!(times, json!([["2025-03-30 02:30:00", "2025-03-29 17:30:00+00"]]));
}

#[test]
fn parquet_values_arrive_exactly_and_lost_nanoseconds_are_counted() {
    let columns: [(&str, ArrayRef); 3] = [
        ("v", Arc::new(TimestampNanosecondArray::from(vec![1_000, 1_999]))),
        ("big", Arc::new(UInt64Array::from(vec![0, u64::MAX]))),
        ("float", Arc::new(Float64Array::from(vec![f64::NAN, f64::NEG_INFINITY]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    let folder = Folder::new();
    folder.write("t.parquet", writer.into_inner().unwrap());
    folder.ok("sync t.parquet warehouse.duckdb").says("1 of the values in column v had digits below a microsecond");
    let rows = folder.rows("select epoch_us(v), big::varchar, float::varchar from t order by big");
    assert_eq!(rows, json!([[1, "0", "nan"], [1, "18446744073709551615", "-inf"]]));
}

#[test]
fn empty_text_null_and_their_lookalikes_stay_distinct() {
    let folder = Folder::new();
    let texts = ["", "NULL", "\\N", "a\0b"];
    let input: String =
        texts.iter().map(|text| json!({"k": text, "v": text, "doc": [text]}).to_string() + "\n").collect();
    folder.write("t.jsonl", input + r#"{"k": "z", "v": null}"#);
    for _ in 0..2 {
        folder.ok("sync t.jsonl warehouse.duckdb --key k --nested flatten");
        let expected: Vec<Value> = texts.iter().map(|text| json!([text, text, [text]])).collect();
        assert_eq!(folder.rows("select k, v, doc from t where v is not null order by k"), json!(expected));
        assert_eq!(folder.rows("select k from t where v is null"), json!([["z"]]));
    }
    folder.write("u.csv", "n,v\n1,\n2,\"\"\n3,NULL\n4,\\N\n").ok("sync u.csv warehouse.duckdb");
    assert_eq!(folder.rows("select v from u order by n"), json!([[null], [""], ["NULL"], ["\\N"]]));
}

#[test]
fn an_oversized_record_fails_or_is_set_aside() {
    let (folder, sync) = (Folder::new(), "sync t.jsonl warehouse.duckdb --max-record-size 1KiB");
    let good = "{\"v\": \"x\"}\n".repeat(500);
    folder.write("t.jsonl", format!("{good}{{\"v\": \"{}\"}}\n{good}", "x".repeat(2000)));
    folder.run(sync).exits(1).says("t.jsonl line 501").says("max_record_size");
    folder.ok(&format!("{sync} --on-error reject"));
    let counts = "select count(*), (select place from _alluvion.rejected) from t";
    assert_eq!(folder.rows(counts), json!([[1000, "t.jsonl line 501"]]));
}

#[test]
fn csv_text_is_kept_as_written() {
    let (folder, rows) = (Folder::new(), "731,x\n".repeat(20_000));
    folder.write("t.csv", format!("\u{feff}\"code\",note\n{rows}00731,  padded \n")).ok("sync t.csv warehouse.duckdb");
    let distinct = folder.rows("select distinct code, note from t order by code");
    assert_eq!(distinct, json!([["00731", "  padded "], ["731", "x"]]));
    folder
        .write("t.csv", "code,note\n1,a\n2,b,c\n3,d\n")
        .run("sync t.csv warehouse.duckdb")
        .exits(1)
        .says("t.csv line 3");
}

#[test]
fn spreadsheet_dates_are_typed() {
    let mut book = Workbook::new();
    let (sheet, format) = (book.add_worksheet(), |code| Format::new().set_num_format(code));
    sheet.write_row(0, 0, ["day", "moment"]).unwrap();
    sheet.write_with_format(1, 0, 45688, &format("dd/mm/yy")).unwrap();
    sheet.write_with_format(1, 1, 45688.5, &format("d \"of\" mmmm, h:mm")).unwrap();
    sheet.write_blank(2, 0, &format("dd/mm/yy")).unwrap();
    sheet.write_with_format(2, 1, 45689, &format("d \"of\" mmmm, h:mm")).unwrap();
    let folder = Folder::new();
    folder.write("t.xlsx", book.save_to_buffer().unwrap()).ok("sync t.xlsx warehouse.duckdb");
    let rows = folder.rows("select typeof(day), day::varchar, moment::varchar from t order by moment");
    assert_eq!(rows, json!([["DATE", "2025-01-31", "2025-01-31 12:00:00"], ["DATE", null, "2025-02-01 00:00:00"]]));
}

#[test]
fn duckdb_1_4_reads_the_file() {
    let folder = Folder::new();
    let orders = std::fs::read_to_string(checkout("examples/orders.jsonl")).unwrap();
    folder.write("orders.jsonl", &orders).ok("sync orders.jsonl warehouse.duckdb --key id");
    folder.write("orders.jsonl", orders.split_once('\n').unwrap().1).ok("sync orders.jsonl warehouse.duckdb --key id");
    let script = "import duckdb; db = duckdb.connect('warehouse.duckdb'); \
        print(duckdb.__version__[:3], db.sql('select sku from orders__items where _sync_deleted order by 1').fetchall())";
    let mut python = std::process::Command::new(checkout("target/tools/duckdb-1.4/bin/python"));
    let output = python.args(["-c", script]).current_dir(folder.path("")).output().expect("scripts/test installs it");
    Run::from(output).exits(0).says("1.4 [('KETTLE',), ('MUG',)]");
}

#[test]
fn a_declared_array_stays_an_array_and_can_become_text() {
    let folder = Folder::new();
    folder.pipe(records(&[r#"[["a\"\n", null], []]"#]), &format!("{APPEND} --type 'v=text[][]'")).exits(0);
    assert_eq!(folder.rows("select typeof(v), v from t"), json!([["VARCHAR[][]", [["a\"\n", null], []]]]));
    folder.pipe(records(&["[1.5]"]), &format!("{APPEND} --type 'v=integer[]'")).exits(1).says("cannot hold");
    folder.pipe(records(&["1"]), APPEND).exits(0);
    assert_eq!(column(&folder), json!(["VARCHAR", [r#"[["a\"\n",null],[]]"#, "1"]]));
}

#[test]
fn a_large_file_without_a_key_keeps_its_order() {
    let folder = Folder::new();
    let lines: String = (0..130_000).map(|number| format!("{number}\n")).collect();
    folder.write("t.csv", format!("n\n{lines}")).ok("sync t.csv warehouse.duckdb");
    assert_eq!(folder.rows("select count(*) from t where n = rowid"), json!([[130_000]]));
}
