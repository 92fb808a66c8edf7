//! What a cell stands for.

use alluvion_testing::postgres::Server;
use serde_json::json;

use super::{csv, refused};
use crate::support::{Folder, WAREHOUSE, lines};

#[test]
fn one_columns_spelling_settles_no_other() {
    let said = "the column `depth` stays text";
    assert_eq!(csv("fee;depth\n2,50;12.345\n", "", said), json!([[2.5, "12.345"]]));
    assert_eq!(csv("fee,depth\n\"1.002,50\",12.345\n", "", said), json!([[1002.5, "12.345"]]));
    assert_eq!(csv("day,depth\n31/01/2025,03/04/2025\n", "", said), json!([["2025-01-31", "03/04/2025"]]));
}

#[test]
fn odd_signs_among_whole_numbers_are_text() {
    assert_eq!(csv("k,v\na,2-\nb,3\nc,(212)\n", "", "stays text"), json!([["a", "2-"], ["b", "3"], ["c", "(212)"]]));
    assert_eq!(csv("k,v\na,(212)\nb,3.5\n", "", ""), json!([["a", -212.0], ["b", 3.5]]));
}

#[test]
fn a_date_with_dots_has_its_day_first() {
    assert_eq!(csv("day\n01.12.2026\n", "", ""), json!([["2026-12-01"]]));
    assert_eq!(csv("day\n01.12.2026\n01.31.2026\n", "", ""), json!([["2026-01-12"], ["2026-01-31"]]));
}

#[test]
fn markers_are_null_among_numbers_and_dates_and_text_elsewhere() {
    let content = "id,n,day,land\n1,5,2025-01-31,PT\n2,n/a,NULL,NA\n3,-,\"\",-\n4,#DIV/0!,31.01.2025,NULL\n";
    let rows = json!([
        [1, 5, "2025-01-31", "PT"],
        [2, null, null, "NA"],
        [3, null, null, "-"],
        [4, null, "2025-01-31", "NULL"]
    ]);
    assert_eq!(csv(content, "", "3 of the values in column n were markers such as \"n/a\""), rows);
    assert_eq!(csv(content, "--where 'n > 1'", ""), json!([[1, 5, "2025-01-31", "PT"]]));
    assert_eq!(csv(content, "--where 'n is null and id = 2' --include id", ""), json!([[2]]));
    assert_eq!(csv("n\n5\nn/a\n", "--type n=text", ""), json!([["5"], ["n/a"]]));
    let late_text = format!("n\nn/a\n{}five\n", "5\n".repeat(20_000));
    assert_eq!(csv(&late_text, "", "")[20_001], json!(["n/a"]));
}

#[test]
fn a_marker_turns_no_stored_column_into_text() {
    for files in [["1,5", "2,NULL"], ["2,NULL", "1,5"]] {
        let folder = Folder::new();
        for (at, row) in files.into_iter().enumerate() {
            folder
                .write(&format!("in/{at}.csv"), format!("id,n\n{row}\n"))
                .sync("in/*.csv", "--table t --extract incremental")
                .exits(0);
        }
        assert_eq!(folder.table("t"), json!([[1, 5], [2, null]]));
    }
}

#[test]
fn a_full_refresh_finds_the_narrowest_type_that_holds_the_flagged_rows_too() {
    let database = Server::shared().database();
    for destination in [WAREHOUSE.to_owned(), database.url()] {
        let (folder, sync) = (Folder::new(), format!("sync t.csv {destination} --key id"));
        folder.write("t.csv", "id,a,b,c,d,e\n1,x,x,x,x,x\n2,7,2.5,none of it,n/a,1.234\n").ok(&sync);
        let run = folder
            .write("t.csv", "id,a,b,c,d,e\n1,1,1,1,31.01.2025,\"1.000,5\"\n3,-,3,3,,\n")
            .ok(&format!("{sync} --full-refresh --json"));
        let counts = &run.json()["jobs"][0]["tables"][0];
        assert_eq!([&counts["read"], &counts["inserted"], &counts["updated"], &counts["deleted"]], [2, 1, 1, 1]);
        let rows = json!([
            [1, 1, 1.0, "1", "2025-01-31", "1.000,5", false],
            [2, 7, 2.5, "none of it", null, "1.234", true],
            [3, null, 3.0, "3", null, null, false]
        ]);
        let stored = folder.rows_in(&destination, "select id, a, b, c, d, e, _sync_deleted from t order by id");
        assert_eq!(stored.to_string().replace(".0,", ","), rows.to_string().replace(".0,", ","));
    }
    let types = "select data_type from information_schema.columns where column_name in ('a', 'b', 'd') and table_name = 't' order by 1";
    assert_eq!(lines(&database, types), ["bigint", "date", "double precision"]);
}

#[test]
fn a_full_refresh_narrows_keys_and_child_tables() {
    let folder = Folder::new();
    folder
        .load("t.jsonl", "{\"id\":\"x\",\"v\":[\"y\"]}\n{\"id\":1,\"v\":[1.5]}\n", "--key id --deletes hard")
        .exits(0);
    folder.load("t.jsonl", "{\"id\":1,\"v\":[2]}\n", "--key id --deletes hard --full-refresh").exits(0);
    assert_eq!([folder.columns("t"), folder.columns("t__v")], ["id BIGINT", "value BIGINT"]);
    assert_eq!([folder.table("t"), folder.table("t__v")], [json!([[1]]), json!([[2]])]);
}

#[test]
fn amounts_are_read_under_a_declared_number_type() {
    let amounts = "k,v\na,\"$1,120.10\"\nb,($20.00)\nc,5%\nd,-€3\ne,7.5 EUR\nf,n/a\ng, $-   \n";
    let values = json!([[1120.1], [-20.0], [0.05], [-3.0], [7.5], [null], [0.0]]);
    let folder = Folder::new();
    folder.load("t.csv", amounts, "--type 'v=decimal(10,2)'").exits(0);
    assert_eq!(folder.rows("select v::double from t order by k"), values);
    assert_eq!(csv(amounts, "", "")[0], json!(["a", "$1,120.10"]));
    assert_eq!(csv("v\n\"$1,120\"\n$950\n", "--type v=bigint", ""), json!([[950], [1120]]));
    folder.load("j.jsonl", "{\"v\":\"($1,120.10)\"}", "--type v=double").exits(0);
    assert_eq!(folder.table("j"), json!([[-1120.1]]));
    refused("k;v\na;1.234\n", "--type v=double").says("line 2: `v` is declared as double").says("--decimal");
    refused("k,v\na,5 kg\n", "--type v=double").says("cannot hold");
}

#[test]
fn round_makes_a_number_fit_its_type() {
    let content = "v\n1.005\n-1.005\n0.0049\n9.994\n";
    refused(content, "--type 'v=decimal(3,2)'").says("`round: true`");
    let folder = Folder::new();
    let columns = "{v: {type: 'decimal(3,2)', round: true}}";
    folder.write(
        "alluvion.yml",
        format!("syncs: {{s: {{source: t.csv, destination: {WAREHOUSE}, columns: {columns}}}}}"),
    );
    folder.write("t.csv", content).ok("run");
    assert_eq!(folder.rows("select v::double from t order by 1"), json!([[-1.01], [0.0], [1.01], [9.99]]));
    assert_eq!(csv("v\n2.5\n", "--type v=integer --round", ""), json!([[3]]));
    refused("v\n9.995\n", "--type 'v=decimal(3,2)' --round").says("cannot hold");
}

#[test]
fn half_an_emoji_loads_and_is_counted() {
    let folder = Folder::new();
    let lines = r#"{"v":"a\ud83d"}
        {"v":"b\uDE00\ud83d\ude00"}
        {"v":"c\\ud83d"}"#;
    folder.load("t.jsonl", lines, "").exits(0).says("2 of the characters were cut in half");
    assert_eq!(folder.table("t"), json!([["a\u{fffd}"], ["b\u{fffd}😀"], ["c\\ud83d"]]));
}

#[test]
fn a_refresh_succeeds_where_a_type_cannot_be_narrowed() {
    let folder = Folder::new();
    folder.load("t.csv", "id,n\n1,x\n", "--key id").exits(0);
    folder.execute("create index own on t (id)");
    folder.load("t.csv", "id,n\n1,4\n", "--key id --full-refresh").exits(0).says("keep their wider types");
    assert_eq!(folder.table("t"), json!([[1, "4"]]));
}
