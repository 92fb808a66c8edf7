use serde_json::json;

use crate::recorder::{read, read_with};

#[test]
fn other_dialects_give_the_rows_of_the_clean_file() {
    for content in [
        "id,name\n1,Ann\n2,Bo\n",
        "\u{feff}\"id\",\"name\"\r\n\"1\",\"Ann\"\r\n\"2\",\"Bo\"",
        "id;name\r1;Ann\r2;Bo\r",
        "id\tname\n1\tAnn\n2\tBo\n",
        "id|name\n1|Ann\n2|Bo\n",
        "sep=;\nid;name\n1;Ann\n2;Bo\n",
        "id, name\n1, \"Ann\"\n2, Bo\n",
        "id ,name \n1,Ann\n2,Bo\n   \n,\n,\n\x1a",
        "id,name,\n1,Ann,\n2,Bo,\n",
        "id,name\n1,Ann,\n2,Bo,\n",
        "id,name,\n1,Ann\n2,Bo\n",
    ] {
        let read = read("t.csv", content);
        assert_eq!(read.clean(), ["1|Ann", "2|Bo"], "{content:?}");
        assert_eq!(read.header, ["id", "name"], "{content:?}");
    }
}

#[test]
fn a_mark_in_the_values_is_not_the_delimiter() {
    assert_eq!(read("t.csv", "tags\na;b\nc;d\n").clean(), ["a;b", "c;d"]);
    assert_eq!(read("t.csv", "name;price, net\na;1,5\nb;2,5\n").header, ["name", "price, net"]);
    assert_eq!(read("t.csv", "id,tags\n1,a;b;c\n2,d;e;f\n").clean(), ["1|a;b;c", "2|d;e;f"]);
    assert_eq!(read("t.csv", "id, name\n1, Bo\n2,\"Lee, Ann\"\n").clean(), ["1|Bo", "2|Lee, Ann"]);
    assert_eq!(read("t.csv", "id, name\n1, \"Lee, Ann\"\n").clean(), ["1|Lee, Ann"]);
}

#[test]
fn null_empty_text_and_padding_stay_distinct() {
    let content = "a,b,c,d\nw,x,y,z\n,\"\",NULL, x \n";
    assert_eq!(read("t.csv", content).clean()[1], "∅||NULL| x ");
    let settings = json!({"trim": true, "null_values": ["NULL"]});
    assert_eq!(read_with("t.csv", content, settings).clean()[1], "∅||∅|x");
}

#[test]
fn quotes_may_be_doubled_escaped_or_plain_text() {
    assert_eq!(read("t.csv", "a,b\n\"x \"\"y\"\"\",5\" nail\n").clean(), ["x \"y\"|5\" nail"]);
    assert_eq!(read("t.csv", "a,b\n\"x \\\"y\\\" z\",C:\\new\n").clean(), ["x \"y\" z|C:\\new"]);
    assert_eq!(read("t.tsv", "a\tb\n\"Big\" Joe\tx\n").clean(), ["\"Big\" Joe|x"]);
    assert_eq!(read_with("t.csv", "a,b\n'x,y',\"\n", json!({"quote": "'"})).clean(), ["x,y|\""]);
}

#[test]
fn bad_rows_are_refused_with_their_lines() {
    let read = read("t.csv", "a,b\r\n1,\"x\r\ny\"\r\n2,x,y\r\n3\r\n4,\"x\"y\r\n5,ok\r\n6,\"open\r\n7,x\r\n");
    assert_eq!((read.rows, read.numbers), (vec!["1|x\r\ny".into(), "5|ok".into()], vec![2, 7]));
    assert_eq!(read.bad[0], "t.csv line 4: the row has 3 cells, but the header has 2");
    assert_eq!(read.bad[1], "t.csv line 5: the row has 1 cell, but the header has 2");
    assert!(read.bad[2].starts_with("t.csv line 6: a quoted cell continues"));
    assert!(read.bad[3].starts_with("t.csv line 8: a quote is opened and never closed"));
}

#[test]
fn an_oversized_row_is_refused_and_the_rest_is_read() {
    let read = read("t.csv", format!("a,b\n1,x\n2,\"{}\"\n3,y\n", "x\n".repeat(3 << 20)));
    assert_eq!(read.rows, ["1|x", "3|y"]);
    assert!(read.bad.len() == 1 && read.bad[0].contains("line 3: the record is larger than `max_record_size`"));
}

#[test]
fn titles_and_comments_are_skipped_with_a_warning() {
    for above in ["Sales report\n\n", "Sales report,\n,\n", "# Exported: May 3, 2025\n# Source: shop\n", "Sales\nMay\n"]
    {
        let read = read("t.csv", format!("{above}id,name\n1,Ann\n2,Bo\n"));
        assert_eq!(read.warned(&["t.csv line 3", "`skip_rows: 2` (--skip-rows 2)"]), ["1|Ann", "2|Bo"], "{above}");
    }
    let settings = json!({"skip_rows": 1, "skip_footer": 1});
    assert_eq!(read_with("t.csv", "\"odd, title\nid;name\n1;Ann\n1 row\n\n", settings).clean(), ["1|Ann"]);
}

#[test]
fn a_real_header_is_never_taken_for_a_title() {
    assert_eq!(read("t.csv", "#,name\n1,Ann\n2,Bo\n").header, ["#", "name"]);
    assert_eq!(read("t.csv", "# id,name\nx,Ann\n#y,Bo\n").clean(), ["x|Ann", "#y|Bo"]);
    assert_eq!(read("t.csv", ",name\nx,Ann\ny,Bo\n").header, ["column_1", "name"]);
    assert_eq!(read("t.csv", "a,b\nx,y,z\nu,v,w\n").bad.len(), 2);
    assert_eq!(read("t.csv", "name\nLee, Ann\nKim, Bo\n").bad.len(), 2);
}

#[test]
fn every_column_gets_its_own_name() {
    assert_eq!(read("t.csv", "a,a,,a_2\n1,2,3,4\n").header, ["a", "a_3", "column_3", "a_2"]);
    let bare = read_with("t.csv", "1,Ann\n2,Bo\n", json!({"header": false}));
    assert_eq!((bare.clean().len(), bare.header.join(",")), (2, "column_1,column_2".into()));
}

#[test]
fn an_unnamed_last_column_appears_with_its_first_value() {
    let read = read("t.csv", format!("a,b,\n{}1,2,late\n", "1,2,\n".repeat(2000)));
    assert_eq!((read.clean()[0].as_str(), read.rows[2000].as_str()), ("1|2", "1|2|late"));
    assert_eq!(read.header, ["a", "b", "column_3"]);
}

#[test]
fn a_header_alone_gives_its_columns() {
    let header = read("t.csv", "a;b\n");
    assert_eq!((header.clean().len(), header.blocks, header.header.len()), (0, 1, 2));
    assert_eq!(read("t.csv", "").blocks, 0);
}
