//! What only a Postgres source sends: native types, and values as text.

use std::sync::Arc;

use alluvion_core::{Adjustment, Class, Column, NativeType, Result, Role, Stop, StoredColumn, TableName, Type};
use alluvion_sql::{Connection, Driver, Kind, Relation};
use alluvion_testing::postgres::{Database, Server};
use arrow_array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringArray};

use super::lines;

struct Bench {
    database: Database,
    driver: Box<dyn Driver>,
    connection: Box<dyn Connection>,
}

impl Bench {
    fn new(setup: &str) -> Self {
        let database = Server::shared().database();
        database.sql(setup);
        let driver = alluvion_postgres::write::driver(&database.config(), &Stop::default()).unwrap();
        Self { connection: driver.connect().unwrap(), driver, database }
    }

    /// Makes the table `t` anew with one column, and loads the values into it in two batches.
    fn load(&mut self, ty: &str, values: ArrayRef) -> Result<Vec<Adjustment>> {
        self.database.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (place serial, v {ty})"));
        let batch = RecordBatch::try_from_iter([("v", values)]).unwrap();
        self.connection.execute(Kind::Begin, "BEGIN", &[]).unwrap();
        let halves = [batch.slice(0, 1), batch.slice(1, batch.num_rows() - 1)];
        let adjusted: Result<Vec<_>> = halves
            .into_iter()
            .map(|half| self.connection.append(&Relation::Stored(table()), false, half.into()))
            .collect();
        let (kind, sql) = if adjusted.is_ok() { (Kind::Commit, "COMMIT") } else { (Kind::Rollback, "ROLLBACK") };
        self.connection.execute(kind, sql, &[]).unwrap();
        Ok(adjusted?.concat())
    }

    fn load_texts(&mut self, ty: &str, texts: &[&str]) -> Result<Vec<Adjustment>> {
        self.load(ty, Arc::new(texts.iter().map(Some).chain([None]).collect::<StringArray>()))
    }

    fn select(&self, value: &str) -> Vec<String> {
        lines(&self.database, &format!("SELECT {value} FROM t WHERE v IS NOT NULL ORDER BY place"))
    }

    fn canonical(&self, ty: Type) -> Vec<String> {
        self.select(&self.driver.dialect().canonical_text("v", ty))
    }
}

fn table() -> TableName {
    TableName::new("public", "t")
}

fn mood(labels: &[&str]) -> NativeType {
    NativeType::Enum { name: "Mood".to_owned(), labels: labels.iter().map(|&label| label.to_owned()).collect() }
}

fn domain(name: &str, ty: Type, base: Option<NativeType>) -> NativeType {
    NativeType::Domain { name: name.to_owned(), ty, base: base.map(Box::new) }
}

#[test]
fn native_types_take_their_own_text_and_give_it_back() {
    let mut bench = Bench::new("CREATE TYPE mood AS ENUM ('ok', 'it''s'); CREATE DOMAIN address AS inet");
    let (huge, tiny) = ("9".repeat(500), format!("-0.{}1", "0".repeat(500)));
    let cases: &[(&str, &[&str])] = &[
        ("inet", &["10.0.0.1", "::1/64"]),
        ("address", &["10.0.0.1"]),
        ("character(4)", &["ab  "]),
        ("character(4)[]", &["{\"ab  \"}"]),
        ("bit(3)", &["101"]),
        ("\"char\"", &["x"]),
        ("tstzrange", &["[\"2025-01-01 00:00:00+00\",)", "empty"]),
        ("integer[]", &["{{1,2},{3,NULL}}", "[0:1]={1,2}", "{}"]),
        ("mood", &["it's"]),
        ("mood[]", &["{ok,it's}"]),
        ("box[]", &["{(1,1),(0,0);(2,2),(0,0)}"]),
        ("json", &["{\"a\":  1, \"a\": \"\\u0000\"}"]),
        ("xml", &["a<b/>"]),
        ("numeric", &["1.10", "0", "0.000", "NaN", "-12345.678", "10000", "0.00001", &huge, &tiny]),
    ];
    for (ty, texts) in cases {
        assert_eq!(bench.load_texts(ty, texts).unwrap(), [], "{ty}");
        assert_eq!(bench.canonical(Type::Text), *texts, "{ty}");
    }
    bench.load_texts("numeric", &["1.50e3", "12e-7", "+.5"]).unwrap();
    assert_eq!(bench.select("v"), ["1500", "0.0000012", "0.5"]);
    bench.load("oid", Arc::new(Int64Array::from(vec![4_294_967_295]))).unwrap();
    assert_eq!(bench.canonical(Type::BigInt), ["4294967295"]);
    bench
        .load("money", Arc::new(Decimal128Array::from(vec![-123_450]).with_precision_and_scale(19, 2).unwrap()))
        .unwrap();
    assert_eq!(bench.canonical(Type::Decimal { precision: 19, scale: 2 }), ["-1234.5"]);
}

#[test]
fn the_usual_types_take_their_canonical_text() {
    let mut bench = Bench::new("");
    let cases: &[(&str, &[&str])] = &[
        ("decimal(12,2)", &["NaN", "1.5"]),
        ("time", &["24:00:00", "01:02:03.5"]),
        ("date", &["-0043-03-15", "0000-01-01", "+12000-01-01", "-4713-11-24", "-infinity"]),
        ("timestamp", &["+294276-12-31T23:59:59.999999", "-0043-03-15T12:00:00.25", "infinity"]),
        ("timestamptz", &["+294276-12-31T23:59:59.999999Z", "0000-03-15T12:00:00Z"]),
        ("interval", &["P2147483647M-2147483648DT7000000000000.000001S", "P0M0DT-7000000000000.999999S"]),
        ("binary", &["00ff"]),
        ("boolean", &["true"]),
        ("decimal(12,2)[]", &["[1.5,NaN,null]", "[[1],[2]]", "[]"]),
        ("timestamp[]", &[r#"["+294276-12-31T23:59:59","-0043-03-15T12:00:00"]"#]),
        ("json[]", &[r#"["{\"a\": [1, \"]\"]}","null",null]"#]),
    ];
    for (ty, texts) in cases {
        let ty: Type = ty.parse().unwrap();
        bench.load_texts(&bench.driver.dialect().type_name(ty), texts).unwrap();
        assert_eq!(bench.canonical(ty), *texts, "{ty}");
    }
}

#[test]
fn text_that_does_not_fit_is_never_cut_short() {
    let mut bench = Bench::new("");
    for (ty, text) in [("varchar(2)[]", "{abc}"), ("bit(2)", "101"), ("date", "-5000-01-01"), ("numeric", "x")] {
        let error = bench.load_texts(ty, &[text]).unwrap_err();
        assert!(error.class == Class::Data && error.description().contains("column v"), "{ty}: {error}");
    }
    bench.load_texts("varchar(2)", &["abc"]).unwrap_err();
}

#[test]
fn json_that_jsonb_cannot_hold_is_adjusted_and_counted() {
    let mut bench = Bench::new("");
    let texts = [
        r#"["NaN \" \\u0000 \ud83d\ude00 é\\", -1.5e3, true, null]"#,
        r#"[NaN, -Infinity, Infinity, 1e999999]"#,
        r#"["\ud800 \udc00\ud800\ud800\udc00", "\u0000", NaN]"#,
    ];
    let counts: Vec<u64> = bench.load_texts("jsonb", &texts).unwrap().iter().map(|adjusted| adjusted.count).collect();
    assert_eq!(counts, [2, 1, 1]);
    let expected = [
        r#"["NaN \" \\u0000 😀 é\\", -1500, true, null]"#,
        r#"["NaN", "-Infinity", "Infinity", "1e999999"]"#,
        r#"["\\ud800 \\udc00\\ud800𐀀", "�", "NaN"]"#,
    ];
    assert_eq!(bench.select("v"), expected);
}

#[test]
fn enums_and_domains_are_made_in_the_schema_and_read_back_as_they_were_made() {
    let mut bench = Bench::new("");
    let natives = [
        NativeType::Array(Box::new(mood(&["b", "d"]))),
        domain("feeling", Type::Text, Some(mood(&["b", "d"]))),
        domain("price", Type::Decimal { precision: 9, scale: 2 }, None),
        domain("at", Type::TimestampTz, None),
        domain("code", Type::Text, Some(NativeType::BuiltIn("character varying(3)".to_owned()))),
    ];
    for _ in 0..2 {
        bench.connection.define("My shop", &natives.iter().collect::<Vec<_>>()).unwrap();
    }
    let column =
        |native: &NativeType| Column { native: Some(native.clone()), ..Column::new(String::new(), Role::Unclaimed) };
    let types = natives.iter().map(|native| bench.driver.dialect().column_type(&column(native), "My shop"));
    let definitions: Vec<String> = types.enumerate().map(|(at, ty)| format!("c{at} {ty}")).collect();
    bench.database.sql(&format!("CREATE TABLE t ({})", definitions.join(", ")));
    let stored = |bench: &mut Bench| -> Vec<NativeType> {
        bench.connection.columns(&table()).unwrap().unwrap().into_iter().filter_map(|column| column.native).collect()
    };
    assert_eq!(stored(&mut bench), natives);

    let grown = mood(&["a", "a2", "b", "c'", "d", "e"]);
    bench.connection.define("My shop", &[&grown, &mood(&["d"])]).unwrap();
    assert_eq!(stored(&mut bench)[0], NativeType::Array(Box::new(grown)));

    for taken in [domain("Mood", Type::Text, None), domain("price", Type::Integer, None)] {
        let error = bench.connection.define("My shop", &[&taken]).unwrap_err();
        assert!(error.description().contains("another type or a table has that name"), "{error}");
    }
}

#[test]
fn columns_tell_usual_native_and_foreign_types_apart() {
    let mut bench = Bench::new(
        "CREATE TYPE pair AS (a int, b int); CREATE TABLE empty (); \
         CREATE TABLE t (a bigint, gone int, b inet, c pair, d int[][], e bigint GENERATED ALWAYS AS (a + 1) STORED); \
         ALTER TABLE t DROP gone",
    );
    let built_in = |name: &str| NativeType::BuiltIn(name.to_owned());
    let expected = [
        ("a", Some(Type::BigInt), None),
        ("b", Some(Type::Text), Some(built_in("inet"))),
        ("c", None, None),
        ("d", Some(Type::Integer.array(1)), Some(NativeType::Array(Box::new(built_in("integer"))))),
    ];
    let expected = expected.map(|(name, ty, native)| StoredColumn { name: name.to_owned(), ty, native });
    assert_eq!(bench.connection.columns(&table()).unwrap().unwrap(), expected);
    assert_eq!(bench.connection.columns(&TableName::new("public", "empty")).unwrap(), Some(Vec::new()));
    assert_eq!(bench.connection.columns(&TableName::new("public", "T")).unwrap(), None);
}

#[test]
fn a_commit_is_durable_whatever_the_databases_default() {
    let mut bench = Bench::new(
        "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET synchronous_commit = off', current_database()); END $$",
    );
    let settings = "SELECT concat_ws(' ', current_setting('synchronous_commit'), current_setting('work_mem'))";
    assert_eq!(bench.connection.query(Kind::Rows, settings, &[]).unwrap(), [[Some("local 64MB".to_owned())]]);
}
