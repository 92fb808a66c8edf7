//! Every type, through the copy and through the log.

use alluvion_testing::postgres::{Server, Setup};
use serde_json::{Value, json};

use super::Pair;

const SETUP: &str = "
    create type mood as enum ('sad', 'it''s ok'); create domain code as varchar(5) not null default '';
    create domain price as numeric(8,2); create type pair as (a int, b text)";

/// A type, values of it, and what DuckDB is to hold: its type, and the values as text.
const CASES: &[(&str, &[&str], &str, &[&str])] = &[
    ("bool", &["t", "f"], "BOOLEAN", &["true", "false"]),
    ("int2", &["-32768"], "SMALLINT", &["-32768"]),
    ("int4", &["2147483647"], "INTEGER", &["2147483647"]),
    ("int8", &["-9223372036854775808"], "BIGINT", &["-9223372036854775808"]),
    ("float4", &["0.1", "NaN", "1e-45"], "FLOAT", &["0.1", "nan", "1e-45"]),
    ("float8", &["0.30000000000000004", "-Infinity", "-0"], "DOUBLE", &["0.30000000000000004", "-inf", "-0.0"]),
    ("numeric(12,2)", &["-1234567890.5", "0", "0.01"], "DECIMAL(12,2)", &["-1234567890.50", "0.00", "0.01"]),
    (
        "numeric(38,9)",
        &["10000000000000000000000000000.000000001", "1e-7"],
        "DECIMAL(38,9)",
        &["10000000000000000000000000000.000000001", "0.000000100"],
    ),
    ("numeric(5,2)", &["NaN", "1.5"], "VARCHAR", &["NaN", "1.5"]),
    ("numeric", &["1.50", "-0.00001", "120000"], "DECIMAL(38,5)", &["1.50000", "-0.00001", "120000.00000"]),
    (
        "numeric",
        &["1e40", "-Infinity", "1.50"],
        "VARCHAR",
        &["10000000000000000000000000000000000000000", "-Infinity", "1.5"],
    ),
    ("numeric(50,1)", &["1.5"], "DECIMAL(38,1)", &["1.5"]),
    ("money", &["-1234.56"], "DECIMAL(19,2)", &["-1234.56"]),
    ("text", &["", "NULL", "é\\N\t\n"], "VARCHAR", &["", "NULL", "é\\N\t\n"]),
    ("varchar(3)", &["a "], "VARCHAR", &["a "]),
    ("char(3)", &["a"], "VARCHAR", &["a  "]),
    ("\"char\"", &["x"], "VARCHAR", &["x"]),
    ("name", &["n"], "VARCHAR", &["n"]),
    ("bytea", &["\\x00ff", ""], "BLOB", &["\\x00\\xFF", ""]),
    ("date", &["0044-03-15 BC", "infinity", "12000-01-01"], "DATE", &["0044-03-15 (BC)", "infinity", "12000-01-01"]),
    ("time", &["23:59:59.999999"], "TIME", &["23:59:59.999999"]),
    ("time(0)", &["24:00:00", "01:00"], "VARCHAR", &["24:00:00", "01:00:00"]),
    ("timetz", &["10:00+05:30"], "VARCHAR", &["10:00:00+05:30"]),
    (
        "timestamp",
        &["0001-01-01 00:00:00.5 BC", "-infinity"],
        "TIMESTAMP",
        &["0001-01-01 (BC) 00:00:00.5", "-infinity"],
    ),
    (
        "timestamp(3)",
        &["294276-12-31 23:59:59", "0002-01-01 BC"],
        "VARCHAR",
        &["+294276-12-31T23:59:59", "-0001-01-01T00:00:00"],
    ),
    (
        "timestamptz",
        &["2025-01-01 09:00:00.654321+05", "infinity"],
        "TIMESTAMP WITH TIME ZONE",
        &["2025-01-01 04:00:00.654321+00", "infinity"],
    ),
    ("interval", &["1 year -2 days -00:00:00.5", "0"], "INTERVAL", &["1 year -2 days -00:00:00.5", "00:00:00"]),
    ("interval", &["3000000 hours", "-1 mon"], "VARCHAR", &["P0M0DT10800000000S", "P-1M0DT0S"]),
    ("uuid", &["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"], "UUID", &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
    ("json", &["{\"a\":  1, \"a\": 1e2}", "null"], "JSON", &["{\"a\":  1, \"a\": 1e2}", "null"]),
    ("jsonb", &["{\"n\": 1.000000000000000000001}"], "JSON", &["{\"n\": 1.000000000000000000001}"]),
    ("jsonpath", &["$.a"], "VARCHAR", &["$.\"a\""]),
    ("xml", &["<a>b</a>"], "VARCHAR", &["<a>b</a>"]),
    ("inet", &["10.0.0.1", "::1/64"], "VARCHAR", &["10.0.0.1", "::1/64"]),
    ("cidr", &["10.0.0.0/8"], "VARCHAR", &["10.0.0.0/8"]),
    ("macaddr", &["08:00:2b:01:02:03"], "VARCHAR", &["08:00:2b:01:02:03"]),
    ("macaddr8", &["08:00:2b:01:02:03:04:05"], "VARCHAR", &["08:00:2b:01:02:03:04:05"]),
    ("bit(3)", &["101"], "VARCHAR", &["101"]),
    ("varbit", &["", "1"], "VARCHAR", &["", "1"]),
    ("point", &["(0.1,2)"], "VARCHAR", &["(0.1,2)"]),
    ("line", &["{1,2,3}"], "VARCHAR", &["{1,2,3}"]),
    ("lseg", &["[(0,0),(1,1)]"], "VARCHAR", &["[(0,0),(1,1)]"]),
    ("box", &["(1,1),(0,0)"], "VARCHAR", &["(1,1),(0,0)"]),
    ("path", &["[(0,0),(1,1)]"], "VARCHAR", &["[(0,0),(1,1)]"]),
    ("polygon", &["((0,0),(1,1),(1,0))"], "VARCHAR", &["((0,0),(1,1),(1,0))"]),
    ("circle", &["<(0,0),1>"], "VARCHAR", &["<(0,0),1>"]),
    ("tsvector", &["a:1"], "VARCHAR", &["'a':1"]),
    ("tsquery", &["a & b"], "VARCHAR", &["'a' & 'b'"]),
    ("int4range", &["[1,5)", "empty"], "VARCHAR", &["[1,5)", "empty"]),
    ("tstzrange", &["[2025-01-01 01:00+01,)"], "VARCHAR", &["[\"2025-01-01 00:00:00+00\",)"]),
    ("nummultirange", &["{[1.0,2]}"], "VARCHAR", &["{[1.0,2]}"]),
    ("oid", &["4294967295"], "BIGINT", &["4294967295"]),
    ("xid", &["7"], "VARCHAR", &["7"]),
    ("tid", &["(1,2)"], "VARCHAR", &["(1,2)"]),
    ("pg_lsn", &["1/A"], "VARCHAR", &["1/A"]),
    ("pg_snapshot", &["1:3:2"], "VARCHAR", &["1:3:2"]),
    ("mood", &["it's ok"], "VARCHAR", &["it's ok"]),
    ("price", &["1.5"], "DECIMAL(8,2)", &["1.50"]),
    ("int4[]", &["{1,NULL}", "{}"], "INTEGER[]", &["[1, NULL]", "[]"]),
    ("int4[]", &["{{1,2},{3,4}}", "{}"], "INTEGER[][]", &["[[1, 2], [3, 4]]", "[]"]),
    ("int4[]", &["{{1}}", "{2}"], "JSON", &["[[1]]", "[2]"]),
    ("int4[]", &["[0:1]={1,2}"], "VARCHAR", &["[0:1]={1,2}"]),
    ("text[]", &["{\"a,\\\"b\\\\\",\"NULL\",\"\",[}"], "VARCHAR[]", &["['a,\"b\\\\', 'NULL', '', '[']"]),
    ("numeric(4,1)[]", &["{1.5,NaN}"], "VARCHAR[]", &["[1.5, NaN]"]),
    ("timestamptz[]", &["{\"2025-01-01 01:00+01\"}"], "TIMESTAMP WITH TIME ZONE[]", &["['2025-01-01 00:00:00+00']"]),
    ("bytea[]", &["{\"\\\\x41\"}"], "BLOB[]", &["[A]"]),
    ("uuid[]", &["{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"], "UUID[]", &["[a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11]"]),
    ("jsonb[]", &["{\"null\",NULL,1}"], "JSON[]", &["[null, NULL, 1]"]),
    ("box[]", &["{(1,1),(0,0);(2,2),(0,0)}"], "VARCHAR[]", &["['(1,1),(0,0)', '(2,2),(0,0)']"]),
    ("mood[]", &["{sad}"], "VARCHAR[]", &["[sad]"]),
    ("code[]", &["{ab}"], "VARCHAR[]", &["[ab]"]),
    ("pair", &["(1,)", "(,)"], "VARCHAR", &["(1,)", "(,)"]),
    ("regclass", &["pg_class"], "VARCHAR", &["pg_class"]),
];
/// These are text in Postgres too.
const FOREIGN: [&str; 2] = ["pair", "regclass"];

/// The table `copied` gets its rows by the copy, and `streamed` by the log. Rows without a value have null.
fn load(pair: &Pair) {
    let columns: Vec<String> = CASES.iter().enumerate().map(|(at, (ty, ..))| format!("c{at} {ty}")).collect();
    let row = |id: usize| {
        let literal = |(_, values, ..): &(_, &[&str], _, _)| {
            values.get(id).map_or("null".to_owned(), |value| format!("$v${value}$v$"))
        };
        format!("({id}, {})", CASES.iter().map(literal).collect::<Vec<_>>().join(", "))
    };
    let rows = (0..4).map(row).collect::<Vec<_>>().join(", ");
    pair.source.sql(&format!(
        "create table copied (id int primary key, {}); create table streamed (like copied including all); \
         insert into copied values {rows}",
        columns.join(", ")
    ));
    // A role's or a database's own styles must not matter.
    let styles = [
        "datestyle = 'German'",
        "timezone = 'Asia/Tokyo'",
        "intervalstyle = 'sql_standard'",
        "extra_float_digits = -5",
        "bytea_output = 'escape'",
    ];
    styles.iter().for_each(|style| pair.source.sql(&format!("alter database {} set {style}", pair.source.name())));
    pair.sync("--extract log");
    assert_eq!(
        pair.after("insert into streamed select * from copied", "--extract log --json").json()["jobs"][0]["tables"][1]
            ["read"],
        4
    );
}

#[test]
fn every_type_reaches_duckdb_without_loss() {
    let pair = Pair::new(SETUP);
    load(&pair);
    for table in ["copied", "streamed"] {
        let summary =
            |at| format!("[any_value(typeof(c{at}))] || list(c{at}::varchar order by id) filter (c{at} is not null)");
        let found =
            pair.rows(&format!("select {} from {table}", (0..CASES.len()).map(summary).collect::<Vec<_>>().join(", ")));
        let is_wrong =
            |((_, _, ty, texts), found): &(&(_, _, &str, &[&str]), &Value)| **found != json!([&[*ty], *texts].concat());
        let wrong: Vec<_> = CASES.iter().zip(found[0].as_array().unwrap()).filter(is_wrong).collect();
        assert!(wrong.is_empty(), "{table}: {wrong:#?}");
    }
    pair.run("verify", "").exits(0);
}

#[test]
fn every_type_stays_itself_in_postgres() {
    let pair = Pair::new(SETUP).into_postgres();
    load(&pair);
    let target = pair.target.as_ref().unwrap();
    for table in ["copied", "streamed"] {
        let types = format!(
            "select format_type(atttypid, atttypmod) from pg_attribute \
             where attrelid = '{table}'::regclass and attname ~ '^c[0-9]' order by attnum"
        );
        let mut expected = pair.source.rows(&types);
        expected
            .iter_mut()
            .flatten()
            .flatten()
            .filter(|ty| FOREIGN.contains(&ty.as_str()))
            .for_each(|ty| *ty = "text".to_owned());
        assert_eq!(target.rows(&types), expected);
        let values = format!(
            "select {} from {table} order by id",
            (0..CASES.len()).map(|at| format!("c{at}")).collect::<Vec<_>>().join(", ")
        );
        assert_eq!(target.rows(&values), pair.source.rows(&values));
    }
    let again = pair.sync("--extract log --full-refresh");
    assert!(!again.stdout.contains("schema changes"), "{}", again.stdout);
    pair.run("verify", "").exits(0);
}

#[test]
fn native_types_widen_and_enums_gain_labels() {
    let pair = Pair::new(&format!(
        "{SETUP}; create table t (id int primary key, a varchar(2), b int[], c numeric(4,1), m mood); \
         insert into t values (1, 'ab', '{{1}}', 1.5, 'sad')"
    ))
    .into_postgres();
    pair.sync("--extract log");
    pair.source.sql("alter type mood add value 'fine' before 'it''s ok'");
    pair.after(
        "alter table t alter a type varchar(9); insert into t values (2, 'abcdefghi', null, 2, 'fine')",
        "--extract log",
    );
    pair.after("alter table t alter b type bigint[], alter c type numeric", "--extract log");
    let all =
        "select id, a, b, c::float, m, pg_typeof(a), pg_typeof(b), pg_typeof(c), enum_range(m) from t order by id";
    assert_eq!(pair.target.as_ref().unwrap().rows(all), pair.source.rows(all));
}

#[test]
fn nulls_and_arrays_keep_their_places_over_many_rows() {
    let values = [
        "n % 2 = 0",
        "n",
        "n / 8.0::float8",
        "(n / 8.0)::numeric(9,3)",
        "'t' || n",
        "date '2000-01-01' + n",
        "time '00:00' + n * interval '1s'",
        "timestamp '2000-01-01' + n * interval '1s'",
        "n * interval '1 day'",
        "md5(n::text)::uuid",
    ];
    let column = |(at, value)| {
        let sometimes = format!("case when n % 3 > 0 then {value} end");
        format!(
            "{sometimes} as s{at}, case when n % 5 > 0 then (array[{value}, {sometimes}, null])[1:n % 4] end as a{at}"
        )
    };
    let columns: Vec<String> = values.iter().enumerate().map(column).collect();
    let pair =
        Pair::new(&format!("create table t as select n, {} from generate_series(1, 9000) n", columns.join(", ")));
    pair.sync("--key n --where 'n <> 2050'");
    pair.sync("--key n");
    let facts = |at| {
        format!(
            "(s{at} is null)::int, (a{at} is null)::int, (a{at}[1] is null)::int, coalesce((s{at} = a{at}[2])::int, 9)"
        )
    };
    pair.agree(&format!("n, s1, a4[1], {}", (0..values.len()).map(facts).collect::<Vec<_>>().join(", ")), "t");
}

#[test]
fn money_has_the_decimals_of_its_servers_currency() {
    let locales = crate::support::Folder::new();
    for name in ["ja_JP", "ar_KW"] {
        let mut localedef = std::process::Command::new("localedef");
        assert!(
            localedef
                .args(["-f", "UTF-8", "-i", name])
                .arg(locales.path(&format!("{name}.UTF-8")))
                .status()
                .unwrap()
                .success()
        );
    }
    let folder = locales.path("");
    std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let server = Server::of(Setup { environment: &[("LOCPATH", folder.to_str().unwrap())], ..Setup::default() });
    let database_in = |locale: &str| {
        let database = server.database();
        database.sql(&format!("alter database {} set lc_monetary = '{locale}'", database.name()));
        database
    };
    let yen = "ja_JP.UTF-8";
    for (from, into, amount) in
        [(yen, None, "-1500"), ("ar_KW.UTF-8", Some(yen), "-1234.567"), ("C", Some(yen), "-12.34")]
    {
        let pair = Pair { target: into.map(database_in), ..Pair::of(database_in(from)) };
        let insert = |id| format!("insert into t values ({id}, ({amount})::numeric::money, array[2::money])");
        pair.source
            .client()
            .batch(&format!("create table t (id int primary key, m money, list money[]); {}", insert(1)))
            .unwrap();
        pair.sync("--extract log");
        pair.source.client().batch(&insert(2)).unwrap();
        pair.sync("--extract log");
        assert_eq!(pair.rows("select m::text from t"), json!([[amount], [amount]]));
        pair.run("verify", "--extract log").exits(0);
        if from != "C" {
            assert_eq!(pair.rows("select list[1]::int from t"), json!([[2], [2]]));
        }
    }
}
