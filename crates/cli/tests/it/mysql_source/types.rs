//! Every type, through a copy and through the log.

use alluvion_testing::mysql::{FLAVORS, Flavor, Server};
use serde_json::json;

use super::{LOG, either, on};

/// The type, a value, and its text in DuckDB.
const TYPES: &[(&str, &str, &str)] = &[
    ("tinyint(1)", "4", "4"),
    ("tinyint unsigned", "255", "255"),
    ("smallint", "-32768", "-32768"),
    ("mediumint", "-8388608", "-8388608"),
    ("mediumint unsigned", "16777215", "16777215"),
    ("int unsigned zerofill", "4294967295", "4294967295"),
    ("bigint", "-9223372036854775808", "-9223372036854775808"),
    ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
    ("decimal(38,18)", "-12345678901234567890.000000000000000001", "-12345678901234567890.000000000000000001"),
    ("decimal(5,5)", "0.00001", ".00001"),
    ("decimal(6,2) zerofill", "1.5", "1.50"),
    (
        "decimal(65,10)",
        "12345678901234567890123456789012345678901234567890.5",
        "12345678901234567890123456789012345678901234567890.5",
    ),
    ("float", "1.2345678", "1.2345678"),
    ("double", "0.1e0 + 0.2e0", "0.30000000000000004"),
    ("bit(1)", "1", "true"),
    ("bit(12)", "2049", "2049"),
    ("bit(64)", "18446744073709551615", "18446744073709551615"),
    ("year", "2155", "2155"),
    ("year", "0", "0"),
    ("date", "'0001-01-01'", "0001-01-01"),
    ("datetime(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999"),
    ("datetime(1)", "'2024-01-02 03:04:05.6'", "2024-01-02 03:04:05.6"),
    ("timestamp(4) null", "'2024-01-02 12:04:05.0006'", "2024-01-02 03:04:05.0006+00"),
    ("time(2)", "'23:59:59.99'", "23:59:59.99"),
    ("time", "'838:59:59'", "838:59:59"),
    ("time(6)", "'-00:00:01.000001'", "-00:00:01.000001"),
    ("time(3)", "'-25:00:00.5'", "-25:00:00.5"),
    ("char(5)", "'é '", "é"),
    ("char(200)", "'😀'", "😀"),
    ("varchar(300) collate utf8mb4_bin", "' a\\n'", " a\n"),
    ("varchar(9) charset latin1", "'€é'", "€é"),
    ("varchar(9) charset sjis", "'日本'", "日本"),
    ("text charset koi8r", "'привет'", "привет"),
    ("char(4) charset utf16", "'😀a'", "😀a"),
    ("char(4) charset ucs2", "'é'", "é"),
    ("tinytext charset utf32", "'é'", "é"),
    ("longtext", "''", ""),
    ("binary(4)", "X'41FF'", "A\\xFF\\x00\\x00"),
    ("varbinary(4)", "X'00'", "\\x00"),
    ("mediumblob", "'a'", "a"),
    ("enum('a','it''s','😀') charset utf8mb4", "'it''s'", "it's"),
    ("enum('a','😀') charset utf8mb4", "'😀'", "😀"),
    ("enum('é') charset latin1", "'unknown'", ""),
    ("set('a','b','ü')", "'ü,a'", "a,ü"),
    ("json", r#"'{"a": [1, -2.5, "é\\n", null, true, 18446744073709551615, 1e300, 10.0], "bb": {}}'"#, ""),
    ("point", "point(1, 2.5)", r#"{"type":"Point","coordinates":[1.0,2.5]}"#),
    ("geometry", "st_geomfromtext('GEOMETRYCOLLECTION(POLYGON((0 0,1 0,1 1,0 0)),MULTIPOINT(1 2))')", ""),
    ("int as (id * 0 + 7) stored", "default", "7"),
    ("int as (id * 0 + 8) virtual", "default", "8"),
];
const OF_MARIADB: &[(&str, &str, &str)] = &[
    ("uuid", "'123e4567-e89b-12d3-a456-426655440000'", "123e4567-e89b-12d3-a456-426655440000"),
    ("uuid", "'123e4567-e89b-42d3-a456-426655440000'", "123e4567-e89b-42d3-a456-426655440000"),
    ("inet6", "'2001:db8::'", "2001:db8::"),
    ("inet6", "'::ffff:1.2.3.4'", "::ffff:1.2.3.4"),
    ("inet4", "'10.0.0.0'", "10.0.0.0"),
    ("text compressed", "repeat('ab', 200)", ""),
];
const OF_MYSQL: &[(&str, &str, &str)] = &[
    (
        "json",
        "json_array(cast(1.50 as decimal(5,2)), cast('2024-01-02 03:04:05' as datetime), date '2024-01-02', time '-03:04:05', X'FF00', 1e-7, 1e15, 123456789012345678e0)",
        "",
    ),
    ("json", "json_object('long', repeat('x', 70000), 'n', -70000)", ""),
    ("point srid 4326", "st_geomfromtext('POINT(10 20)', 4326)", ""),
    ("varchar(9) charset gb18030", "'中😀'", "中😀"),
];

#[test]
fn every_type_is_equal_through_copy_and_log() {
    for flavor in FLAVORS {
        let types = [TYPES, if flavor == Flavor::MariaDb { OF_MARIADB } else { OF_MYSQL }].concat();
        let columns: String = types.iter().enumerate().map(|(at, (ty, ..))| format!(", c{at} {ty}")).collect();
        let insert = |id: u8| {
            format!(
                "insert into t values ({id}{})",
                types.iter().map(|(_, value, _)| format!(", {value}")).collect::<String>()
            )
        };
        let setup = format!("create table t (id int primary key{columns}); {}", insert(1));
        let pairs = [on(Server::shared(flavor), &setup), on(Server::shared(flavor), &setup).into_postgres()];
        for pair in &pairs {
            pair.sync(LOG);
            pair.change(&format!("{}; insert into t (id) values (3)", insert(2)), LOG).exits(0);
            pair.run("verify", "").exits(0);
        }
        let texts: Vec<String> = (0..types.len()).map(|at| format!("c{at}::text as c{at}")).collect();
        let rows = pairs[0].rows(&format!("select {} from t where id < 3 order by id", texts.join(", ")));
        let is_wrong = |(at, (.., text)): &(usize, &(&str, &str, &str))| {
            rows[0][at] != rows[1][at] || rows[0][at].is_null() || (!text.is_empty() && rows[0][at] != *text)
        };
        let wrong: Vec<String> = types
            .iter()
            .enumerate()
            .filter(is_wrong)
            .map(|(at, (ty, ..))| format!("{ty}: {}, {}", rows[0][at], rows[1][at]))
            .collect();
        assert!(wrong.is_empty(), "{flavor:?}: {wrong:#?}");
    }
}

#[test]
fn a_date_that_no_calendar_has_is_null_and_counted_unless_it_is_text() {
    let setup = "create table t (id int primary key, d date, kept datetime, at timestamp null)";
    let insert = |id: u8| format!("insert into t values ({id}, '0000-00-00', '2024-00-00 01:02:03', 0)");
    for pair in either(setup) {
        for id in [1, 2] {
            pair.change(&insert(id), "--extract log --type kept=text").exits(0).says("0000-00-00");
        }
        assert_eq!(pair.rows("select distinct d, kept, \"at\" from t"), json!([[null, "2024-00-00 01:02:03", null]]));
    }
}
