//! Every type, its canonical text, and the values that Postgres cannot hold.

use std::sync::Arc;

use arrow_array::{ArrayRef, Date32Array, Float32Array, Float64Array, RecordBatch, TimestampMicrosecondArray};
use serde_json::{Value, json};

use super::Site;

/// A declared type, Postgres's name for it, and values in their canonical text.
const TYPES: &[(&str, &str, &[&str])] = &[
    ("boolean", "boolean", &["true", "false"]),
    ("smallint", "smallint", &["-32768", "0"]),
    ("integer", "integer", &["2147483647"]),
    ("bigint", "bigint", &["-9223372036854775808"]),
    ("decimal(38,0)", "numeric(38,0)", &["99999999999999999999999999999999999999", "-10000", "0"]),
    ("decimal(38,37)", "numeric(38,37)", &["-9.9999999999999999999999999999999999999", "0.0000000001"]),
    ("decimal(12,2)", "numeric(12,2)", &["1.1", "100", "-0.05"]),
    ("real", "real", &["0.1", "-1.5", "NaN", "1000000"]),
    ("double", "double precision", &["0.00000015", "1", "Infinity", "-Infinity", "1000000000000000000000"]),
    ("date", "date", &["2025-01-31", "-0043-03-15", "0000-02-29", "+12000-01-01", "infinity", "-infinity"]),
    ("time", "time without time zone", &["00:00:00", "23:59:59.999999", "10:00:00.5"]),
    ("timestamp", "timestamp without time zone", &["1969-12-31T23:59:59.5", "-0001-01-01T00:00:00", "infinity"]),
    (
        "timestamptz",
        "timestamp with time zone",
        &["2025-01-31T09:00:00Z", "+12000-01-01T00:00:00.25Z", "-0043-03-15T12:00:00Z"],
    ),
    ("interval", "interval", &["P14M3DT4.5S", "P-14M3DT-90000.000001S", "P0M0DT0S", "P0M0DT9000000000.000001S"]),
    ("uuid", "uuid", &["123e4567-e89b-12d3-a456-426614174000"]),
    ("binary", "bytea", &["00ff5c", ""]),
    ("text", "text", &["a \"b\" \\ %s {c},\n", "NULL", ""]),
];

/// A record for each value, with a column for each type, and a last one of nulls.
fn records(value: impl Fn(&str, &[&str], usize) -> Option<Value>) -> String {
    let record = |row: usize| {
        let cells =
            TYPES.iter().enumerate().map(|(at, (ty, _, values))| (format!("c{at}"), json!(value(ty, values, row))));
        Value::Object(cells.chain([("id".to_owned(), json!(row))]).collect()).to_string() + "\n"
    };
    (0..7).map(record).collect()
}

/// Declares the type of each column, or keeps all as text.
fn declared(name: impl Fn(&str) -> String) -> String {
    TYPES.iter().enumerate().map(|(at, (ty, ..))| format!(" --type 'c{at}={}'", name(ty))).collect()
}

/// Loads the values with their types, and then turns the stored ones into text and back, in both destinations.
fn round_trip(suffix: &str, value: impl Fn(&str, &[&str], usize) -> Option<Value>) {
    let site = Site::new();
    site.folder.write("t.jsonl", records(&value)).write("more.jsonl", records(&value).lines().last().unwrap());
    let (typed, as_text) = (declared(|ty| format!("{ty}{suffix}")), declared(|_| "text".to_owned()));
    let more = "--table t --key id --deletes ignore";
    let columns = (0..TYPES.len()).map(|at| format!("c{at}")).collect::<Vec<_>>().join(", ");
    let select = format!("SELECT {columns} FROM t ORDER BY id");
    let types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attname ~ '^c[0-9]' ORDER BY attnum";
    let expected_types: Vec<String> = TYPES.iter().map(|(_, name, _)| format!("{name}{suffix}")).collect();

    site.ok(&format!("sync t.jsonl DB --key id {typed}"));
    assert_eq!(site.lines(types), expected_types);
    let stored = site.lines(&select);
    assert!(!site.ok(&format!("sync t.jsonl DB --key id --dry-run {typed}")).stdout.contains(';'));
    site.ok(&format!("sync more.jsonl DB {more} {as_text}"));
    site.ok(&format!("sync t.jsonl warehouse.duckdb --key id {typed}"));
    site.ok(&format!("sync more.jsonl warehouse.duckdb {more} {as_text}"));

    let row = |row| TYPES.iter().map(|(ty, _, values)| json!(value(ty, values, row))).collect::<Value>();
    let texts = json!(site.database.rows(&select));
    assert_eq!(texts, (0..7).map(row).collect::<Value>());
    assert_eq!(texts, site.folder.rows(&select));

    site.ok(&format!("sync more.jsonl DB {more} {typed}"));
    assert_eq!((site.lines(types), site.lines(&select)), (expected_types, stored));
}

#[test]
fn every_type_arrives_and_has_the_same_canonical_text_as_in_duckdb() {
    round_trip("", |_, values, row| values.get(row).map(|text| json!(text)));
}

#[test]
fn so_does_an_array_of_every_type() {
    let array = |ty: &str, values: &[&str], row: usize| {
        let is_bare =
            ["boolean", "int", "decimal", "real", "double"].iter().any(|word| ty.contains(word)) && ty != "interval";
        let members = values.iter().map(|text| if is_bare { (*text).to_owned() } else { json!(text).to_string() });
        let all = format!("[{},null]", members.collect::<Vec<_>>().join(","));
        [all, "[]".to_owned()].get(row).map(|text| json!(text))
    };
    round_trip("[]", array);
}

#[test]
fn arrays_keep_their_dimensions_and_a_ragged_one_names_its_column() {
    let site = Site::new();
    site.sync(r#"{"grid": [[1, 2], [null, 4]]}"#, "--type 'grid=integer[][]'").exits(0);
    assert_eq!(site.lines("SELECT grid FROM t"), ["{{1,2},{NULL,4}}"]);
    site.sync(r#"{"grid": [[1], [2, 3]]}"#, "--type 'grid=integer[][]'").exits(1).says("column grid has an array");
    site.sync(r#"{"grid": "x"}"#, "--type grid=text --mode append").exits(0);
    assert_eq!(site.lines("SELECT grid FROM t ORDER BY length(grid)"), ["x", "[[1,2],[null,4]]"]);
}

fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn any_float_becomes_the_text_that_the_engine_writes() {
    let (site, mut random) = (Site::new(), fastrand::Rng::with_seed(7));
    let mut doubles = vec![1e23, f64::MAX, f64::MIN_POSITIVE, 5e-324, -8.41e21, 2_f64.powi(-24), 2_f64.powi(-25)];
    doubles.extend((0..1000).map(|_| f64::from_bits(random.u64(..))).filter(|double| double.is_finite()));
    doubles.extend((0..3000).map(|at| (random.f64() - 0.5) * 10_f64.powi(13 + at % 12)));
    let reals: Vec<f32> = (0..).take(doubles.len()).map(|at| (random.f32() - 0.5) * 10_f32.powi(at % 20 - 2)).collect();
    let mut expected: Vec<String> =
        doubles.iter().zip(&reals).map(|(double, real)| format!("{double}|{real}")).collect();
    let columns: Vec<(&str, ArrayRef)> =
        vec![("d", Arc::new(Float64Array::from(doubles))), ("r", Arc::new(Float32Array::from(reals)))];
    site.folder.write("t.parquet", parquet(columns));
    site.ok("sync t.parquet DB");
    site.sync(r#"{"d": "x", "r": "x"}"#, "--mode append").exits(0);
    let actual: std::collections::HashSet<String> = site.lines("SELECT d, r FROM t").into_iter().collect();
    expected.retain(|line| !actual.contains(line));
    assert_eq!(expected, [""; 0]);
}

#[test]
fn a_change_of_type_that_would_round_is_refused() {
    let site = Site::new();
    site.sync(r#"{"v": 1.5, "w": "abc"}"#, "").exits(0);
    for declared in ["v=bigint", "v=decimal(5,0)", "w=bigint", "w=date"] {
        site.sync(r#"{"v": null, "w": null}"#, &format!("--mode append --type '{declared}'"))
            .exits(1)
            .says("would alter 1 stored");
    }
}

#[test]
fn a_time_beyond_the_range_of_postgres_names_its_column() {
    let site = Site::new();
    let columns: [(&str, ArrayRef); 2] = [
        ("day", Arc::new(Date32Array::from(vec![-3_000_000]))),
        ("moment", Arc::new(TimestampMicrosecondArray::from(vec![-300_000_000_000_000_000]))),
    ];
    for (name, values) in columns {
        site.folder.write("t.parquet", parquet(vec![(name, values)]));
        site.run("sync t.parquet DB").exits(1).says(&format!("column {name} has")).says("4714 BC").says("type: text");
    }
}

#[test]
fn nul_is_replaced_and_counted_and_lookalikes_of_null_stay_distinct() {
    let site = Site::new();
    let texts = ["", "NULL", "\\N", "\\u0000", "a\0b\0"];
    let good: String =
        texts.iter().map(|text| json!({"k": text, "doc": [text], "n\0": 1}).to_string() + "\n").collect();
    let input = good + "{\"k\": \"bad\", \"number\": \"\\u0000\"}\n{\"k\": \"raw\0\"}\n";
    for _ in 0..2 {
        site.sync(
            &input,
            "--key k --column-nested doc=json --type number=bigint --on-error reject --unchanged rewrite",
        )
        .exits(0)
        .says("1 of the values in column k held a NUL")
        .says("1 of the values in column doc held a NUL");
    }
    let expected = texts.map(|text| format!("{}|t", text.replace('\0', "\u{FFFD}")));
    assert_eq!(site.lines("SELECT k, doc ->> 0 = k FROM t ORDER BY k COLLATE \"C\""), expected);
    assert_eq!(site.database.value("SELECT count(*) FROM _alluvion.rejected"), "4");
    assert_eq!(site.database.value("SELECT count(*) FROM _alluvion.events WHERE kind = 'values_adjusted'"), "4");
}
