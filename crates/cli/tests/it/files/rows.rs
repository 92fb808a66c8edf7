//! Which rows are data.

use serde_json::json;

use super::{csv, refused};
use crate::support::Folder;

#[test]
fn text_that_is_not_utf8_stops_until_its_encoding_is_named() {
    let content = b"id,city\n1,Paris\n2,\xa3\xf3d\x9f\n";
    for flags in ["", "--on-error reject"] {
        refused(content, flags)
            .says("t.csv line 3: the text is not valid UTF-8")
            .says("(--encoding): usually windows-1252");
    }
    let folder = Folder::new();
    folder.load("t.csv", content, "--encoding windows-1250").exits(0);
    assert_eq!(folder.table("t"), json!([[1, "Paris"], [2, "Łódź"]]));
}

#[test]
fn a_repeated_header_is_left_out() {
    let said = "line 3: left out 1 row that repeated the header";
    assert_eq!(csv("id,n\n1,5\n\u{feff}id,n\n2,6\n", "", said), json!([[1, 5], [2, 6]]));
    assert_eq!(csv("n\n5\nn\n6\n", "", said), json!([[5], [6]]));
    assert_eq!(csv("word\nsome\nword\n", "", ""), json!([["some"], ["word"]]));
    refused("id,n\n1,5\nn,id\n6,2\n", "").says("line 3: the header comes again, with its columns in another order");
}

#[test]
fn a_further_header_row_stops_until_it_is_joined() {
    for (header, count, columns) in [
        ("id,mass,size\n,kg,cm", 2, "id BIGINT, mass_kg BIGINT, size_cm BIGINT"),
        (",Parcel,\nid,mass,size", 2, "id BIGINT, parcel_mass BIGINT, parcel_size BIGINT"),
        ("id,Sales,\n,2024,2025", 2, "id BIGINT, sales_2024 BIGINT, sales_2025 BIGINT"),
        ("id,Parcel,\n,mass,size\n,kg,cm", 3, "id BIGINT, parcel_mass_kg BIGINT, parcel_size_cm BIGINT"),
    ] {
        let (folder, content) = (Folder::new(), format!("{header}\n1,5,7\n2,6,8\n3,7,9\n"));
        refused(&content, "").says(&format!("`header_rows: {count}`"));
        folder.load("t.csv", &content, &format!("--header-rows {count}")).exits(0);
        assert_eq!((folder.columns("t").as_str(), &folder.table("t")[0]), (columns, &json!([1, 5, 7])));
    }
    assert_eq!(csv("name,age\nAnn,unknown\nBo,5\n", "--header-rows 1", ""), json!([["Ann", "unknown"], ["Bo", "5"]]));
    assert_eq!(csv("name,age\nAnn,n/a\nBo,5\n", "", "markers"), json!([["Ann", null], ["Bo", 5]]));
}

#[test]
fn a_file_without_a_header_stops() {
    for content in ["3 Mar 2025,Florist,12.40\n", "1,Ann\n2,Bo\n", "Ann,ann@x.org\nBo,bo@x.org\n", "2000,Ann\n150,Bo\n"]
    {
        refused(content, "").says("line 1: this should be the header").says("--header false");
        assert_eq!(csv(content, "--no-header", "").as_array().unwrap().len(), content.lines().count());
    }
    assert_eq!(csv("land,2024,2025\nPT,5,6\n", "", ""), json!([["PT", 5, 6]]));
    assert_eq!(csv("land,2025-01-01\nPT,5\n", "", ""), json!([["PT", 5]]));
    assert_eq!(csv("land,1\nPT,5\n", "--header true", ""), json!([["PT", 5]]));
}

#[test]
fn labels_with_their_values_above_the_table_are_skipped() {
    for above in [
        "Holder:;A. Berg;\nMonth:;March;\n;;\n",
        "Statement\nFrom:;1.3.2025\n",
        "Holder;A. Berg\nNumber;12345\n\n",
        "Holder;A. Berg;\nNumber;12345;\n",
    ] {
        let table = csv(&format!("{above}Day;Text;Sum\n20.03.2025;Shop;-4,50\n"), "", "skipped as a title");
        assert_eq!(table, json!([["2025-03-20", "Shop", -4.5]]), "{above}");
    }
    assert_eq!(csv("Holder:,Berg\nday,sum\n2025-03-20,4\n", "", "skipped as a title"), json!([["2025-03-20", 4]]));
}

#[test]
fn empty_rows_are_counted_or_are_the_nulls_of_one_column() {
    assert_eq!(csv("a,b\n1,2\n,\n,\n3,4\n,\n", "", "line 3: left out 2 rows with no value"), json!([[1, 2], [3, 4]]));
    assert_eq!(csv("n\n5\n\n9\n\n", "", ""), json!([[5], [9], [null]]));
    assert_eq!(csv("n\r\r\n5\r\r\n9\r\r\n", "", ""), json!([[5], [9]]));
    assert_eq!(csv("n\n5\n\n9\n", "--key n", "left out 1 row with no value"), json!([[5], [9]]));

    let (folder, flags) = (Folder::new(), "--extract incremental");
    folder.load("t.csv", "n\n5\n\n9\n\n", flags).exits(0);
    folder.load("t.csv", "n\n5\n\n9\n\n7\n", flags).exits(0);
    assert_eq!(folder.table("t"), json!([[5], [7], [9], [null], [null]]));
}

#[test]
fn stray_quotes_between_tabs_join_no_rows() {
    let rows = "1\t\"Big\t5\n2\tplain\t6\n3\t7\"\t8\n";
    assert_eq!(csv(&format!("id\tname\tn\n{rows}"), "", ""), json!([[1, "\"Big", 5], [2, "plain", 6], [3, "7\"", 8]]));
    assert_eq!(csv("id\tname\n1\t\"Big\n2\tplain\n", "", ""), json!([[1, "\"Big"], [2, "plain"]]));
    assert_eq!(csv("id\tname\tn\n1\t\"two\nlines\"\t5\n", "", ""), json!([[1, "two\nlines", 5]]));
    let late = format!("id\tname\tn\n{}{rows}", format!("0\t{}\t0\n", "x".repeat(1000)).repeat(1100));
    refused(late, "").says("line 1102: a quoted cell takes in what look like further rows").says("--quote none");
}

#[test]
fn a_databases_dump_is_decoded_under_escape() {
    let dump = "id\tnote\tn\n1\ta\\tb\\nc\\\\N\t4\n2\t\\N\t\\N\n3\t\"x\"\\\ny\t5\n";
    let decoded = json!([[1, "a\tb\nc\\N", 4], [2, null, null], [3, "\"x\"\ny", 5]]);
    assert_eq!(csv(dump, r"--escape '\'", ""), decoded);
    assert_eq!(csv("id\tnote\n1\ta\\nb\n", "", r"--escape '\'"), json!([[1, r"a\nb"]]));
    let quoted = "id,note\n1,\"C:\\new \\\"x\\\"\"\n2,\\N\n";
    assert_eq!(csv(quoted, r"--escape '\'", ""), json!([[1, "C:\\new \"x\""], [2, null]]));
}

#[test]
fn short_rows_are_filled_under_ragged() {
    let content = "job,label,ok,why\n7,owl\n8,elk,true\n";
    refused(content, "").says("line 2: the row has 2 cells").says("`ragged: true`");
    assert_eq!(csv(content, "--ragged", ""), json!([[7, "owl", null, null], [8, "elk", true, null]]));
    refused("a,b\n1,2,3\n", "--ragged").says("the row has 3 cells");
}

#[test]
fn different_rows_with_one_key_are_counted() {
    let lines = "order,item\n7,tea\n7,cup\n7,cup\n8,pot\n8,pot\n7,lid\n";
    let said = "left out 2 rows that differ from a later row with the same key, such as order = \"7\"";
    assert_eq!(csv(lines, "--key order", said), json!([[7, "lid"], [8, "pot"]]));
    assert_eq!(csv("id,v\n1,a\n1,a\n", "--key id", ""), json!([[1, "a"]]));
    assert_eq!(csv("id,v\n1,2\n1,1\n", "--key id --cursor v --extract full", ""), json!([[1, 2]]));
    let (lines, said) = (
        "id,v,w\n1,1,a\n1,1,b\n1,2,c\n1,2,d\n1,2,d\n",
        "left out 1 row that differs from a later row with the same key and cursor",
    );
    for extract in ["full", "incremental"] {
        assert_eq!(csv(lines, &format!("--key id --cursor v --extract {extract}"), said), json!([[1, 2, "d"]]));
    }

    let folder = Folder::new();
    folder.load("t.jsonl", "{\"id\":1,\"tags\":[1,2]}\n{\"id\":1,\"tags\":[2,1]}\n", "--key id").says("left out 1 row");
    assert_eq!(folder.rows("select count(*) from _alluvion.events where message like '%same key%'"), json!([[1]]));
}

#[test]
fn a_word_in_a_first_row_that_is_like_the_others_is_data() {
    for rows in ["A1,pending\nA2,2025-01-01\nA3,2025-01-02\n", "ann,pending\nbo,2025-01-01\nann,2025-01-02\n"] {
        assert_eq!(csv(&format!("ref,sent\n{rows}"), "", "").as_array().unwrap().len(), 3);
    }
}

#[test]
fn no_row_of_data_becomes_the_header() {
    refused("ann,n/a,x\nbo,5,y\ncy,6,z\n", "").says("--header false");
    refused("name,city\nann,Paris,FR,x\nbo,Rome,IT,y\ncy,Oslo,NO,z\n", "").says("line 2: the row has 4 cells");
    refused("a,b\n1,2\n", "--header-rows 3").says("fewer rows than `header_rows`");
}

#[test]
fn a_title_on_each_page_is_left_out() {
    let page = "Sales,,\nid,name,n\n";
    assert_eq!(csv(&format!("{page}1,a,5\n{page}2,b,6\n"), "", "left out 2 rows"), json!([[1, "a", 5], [2, "b", 6]]));
}
