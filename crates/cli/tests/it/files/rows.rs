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
fn totals_that_are_the_sums_are_left_out() {
    let rows = "1,Ann,10.50\n2,Bo,4.25\n";
    for content in [
        format!("id,name,net\n{rows}Total,,14.75\n"),
        format!("id,name,net\n{rows}\n,Grand Total:,14.75"),
        format!("id,name,net\n{rows},,14.75\n"),
        format!("id,name,net\n{rows}Kokku,,14.75\n"),
        format!("id,name,net\n{rows}Total (2 orders),,$14.75\n"),
        format!("id,name,net\nTOTAL,,14.75\n{rows}"),
        "id,name,net\n1,Ann,10.50\nSubtotal,,10.50\n2,Bo,4.25\nSubtotal,,4.25\nTotal,,14.75\n".to_owned(),
        "id;name;net\n1;Ann;10,50\n2;Bo;4,25\nSumme;;14,75\n".to_owned(),
    ] {
        assert_eq!(csv(&content, "--key id", "of totals"), json!([[1, "Ann", 10.5], [2, "Bo", 4.25]]), "{content}");
    }
    let with_note = format!("id,name,net\n{rows}Total,,14.75\nPrinted on Monday\n");
    assert_eq!(csv(&with_note, "--skip-footer 1", "left out 1 row of totals").as_array().unwrap().len(), 2);
}

#[test]
fn a_row_that_only_looks_like_totals_stops_the_table() {
    for last in ["Total,99,9", "Total,12,6", "Total 2025,12,6", "Total,,", "\nPrinted on Monday,,"] {
        let content = format!("name,net,age\nAnn,5,30\nBo,7,40\n{last}\n");
        refused(&content, "").says("this looks like a").says("--skip-footer 1").says("--skip-footer 0");
        assert_eq!(csv(&content, "--skip-footer 1", "succeeded").as_array().unwrap().len(), 2);
        assert_eq!(csv(&content, "--skip-footer 0", "succeeded").as_array().unwrap().len(), 3);
    }
}

#[test]
fn ordinary_rows_are_not_taken_for_totals() {
    for content in [
        "id,name,n\n1,Ann,10\n2,Bo,20\n3,Cy,30\n",
        "id,name\n1,Ann\n2,Bo\n3,\n",
        "firm,staff\nShell,90\nTotal,100\nBP,70\n",
        "firm,staff\nTotal,100\nShell,90\nBP,70\n",
        "firm,staff\nAcme,5\nBolt,7\nTotal Wine,9\n",
        "word\nsome\nnone\ntotal\n",
    ] {
        assert_eq!(csv(content, "", "").as_array().unwrap().len(), 3, "{content}");
    }
}

#[test]
fn skip_footer_tells_of_an_ordinary_row_that_it_drops() {
    let said = "t.csv line 3: left out 1 row under `skip_footer` that looked like data";
    assert_eq!(csv("id,n\n1,5\n2,6\n", "--skip-footer 1", said), json!([[1, 5]]));
    assert_eq!(csv("id,n\n1,5\n1 row\n", "--skip-footer 1", ""), json!([[1, 5]]));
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
    for above in
        ["Holder:;A. Berg;\nMonth:;March;\n;;\n", "Statement\nFrom:;1.3.2025\n", "Holder;A. Berg\nNumber;12345\n\n"]
    {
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

    let folder = Folder::new();
    folder.load("t.jsonl", "{\"id\":1,\"tags\":[1,2]}\n{\"id\":1,\"tags\":[2,1]}\n", "--key id").says("left out 1 row");
    assert_eq!(folder.rows("select count(*) from _alluvion.events where message like '%same key%'"), json!([[1]]));
}

#[test]
fn every_row_of_a_csv_file_that_alluvion_wrote_is_data() {
    let folder = Folder::new();
    folder.write("t.csv", "name,net\nAnn,5\nBo,7\nTotal,12\n");
    folder.write(
        "alluvion.yml",
        "syncs: {s: {source: t.csv, destination: {type: file, path: out, format: csv}, skip_footer: 0, system_columns: none}}",
    );
    folder.ok("run");
    folder.sync("out", "").exits(0);
    assert_eq!(folder.table("t"), json!([["Ann", 5], ["Bo", 7], ["Total", 12]]));
}
