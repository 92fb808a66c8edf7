use alluvion_core::Type;
use serde_json::{Value, json};

use crate::recorder::{Recorder, read, read_declared, read_with};

/// A file whose second column has these cells; the first is dropped from the rows.
fn column_with(delimiter: char, cells: &[&str], settings: Value) -> Recorder {
    let rows: String = cells.iter().map(|cell| format!("k{delimiter}\"{cell}\"\n")).collect();
    let mut read = read_with("t.csv", format!("key{delimiter}v\n{rows}"), settings);
    read.rows.iter_mut().for_each(|row| *row = row[2..].to_owned());
    read
}

fn column(delimiter: char, cells: &[&str]) -> Recorder {
    column_with(delimiter, cells, json!({}))
}

#[test]
fn numbers_are_rewritten_where_the_column_shows_its_convention() {
    assert_eq!(column(';', &["1.234", "1.234,50", "7"]).clean(), ["1234<1.234>", "1234.50<1.234,50>", "7"]);
    assert_eq!(column(',', &["1,234", "1,234.5"]).clean(), ["1234<1,234>", "1234.5<1,234.5>"]);
    assert_eq!(column(';', &["1 234", "1 234,5"]).clean(), ["1234<1 234>", "1234.5<1 234,5>"]);
    assert_eq!(column(',', &["1.234", "1.25E+01"]).clean(), ["1.234", "1.25E+01"]);
    assert_eq!(
        column(',', &["−1.5", "(12.5)", "12.5-", " 7 "]).clean(),
        ["-1.5<−1.5>", "-12.5<(12.5)>", "-12.5<12.5->", "7< 7 >"]
    );
}

#[test]
fn an_ambiguous_number_stays_text_until_an_option_settles_it() {
    assert_eq!(column(';', &["1.234", "2.500"]).warned(&["line 2", "`1.234`", "--decimal"]), ["'1.234'", "'2.500'"]);
    assert_eq!(column(',', &["1,234"]).warned(&["`v`", "--decimal"]), ["'1,234'"]);
    assert_eq!(column(',', &["3,5"]).warned(&["--decimal"]), ["'3,5'"]);
    assert_eq!(column(';', &["1,5", "2.5"]).warned(&["--decimal"]), ["'1,5'", "'2.5'"]);
    assert_eq!(column_with(';', &["1.234"], json!({"decimal": ","})).clean(), ["1234<1.234>"]);
    assert_eq!(column_with(',', &["1,234"], json!({"thousands": ","})).clean(), ["1234<1,234>"]);
    assert_eq!(column_with(';', &["1,234"], json!({"thousands": "none"})).clean(), ["1.234<1,234>"]);
}

#[test]
fn lookalikes_are_left_alone() {
    for cell in [
        "1.2.3",
        "10.0.0.1",
        "192.168.100.200",
        "1,2,3",
        "612 345 678",
        "(030)",
        "+49 30 1234",
        "03/04/25",
        "2025.1.2",
        "3:45",
    ] {
        let read = read("t.csv", format!("a;b\n0,5;{cell}\n"));
        assert_eq!(read.clean()[0].replace('\'', ""), format!("0.5<0,5>|{cell}"));
    }
}

#[test]
fn dates_are_rewritten_where_their_order_is_evident() {
    for (cell, plain) in [
        ("31.01.2025", "2025-01-31"),
        ("1/31/2025 2:30 PM", "2025-01-31T14:30:00"),
        ("2025/01/31 12:05:09 am", "2025-01-31T00:05:09"),
        ("31 Jan 2025", "2025-01-31"),
        ("January 31, 2025", "2025-01-31"),
        ("31-JAN-2025 09:00:00.5 +01:00", "2025-01-31T09:00:00.5+01:00"),
        ("9:30 PM", "21:30:00"),
    ] {
        assert_eq!(column(',', &[cell]).clean(), [format!("{plain}<{cell}>")]);
    }
    assert_eq!(column(',', &["03/04/2025", "13/04/2025"]).clean()[0], "2025-04-03<03/04/2025>");
}

#[test]
fn an_ambiguous_date_stays_text_until_an_option_settles_it() {
    let parts = ["line 2", "`03/04/2025`", "`date_order: dmy` (--date-order dmy)"];
    assert_eq!(column(',', &["03/04/2025", "05/06/2025"]).warned(&parts), ["'03/04/2025'", "'05/06/2025'"]);
    assert_eq!(column(',', &["13/04/2025", "04/13/2025"]).warned(&["--date-order"]), ["'13/04/2025'", "'04/13/2025'"]);
    assert_eq!(column_with(',', &["03/04/2025"], json!({"date_order": "mdy"})).clean(), ["2025-03-04<03/04/2025>"]);
}

#[test]
fn evidence_far_down_the_file_counts() {
    let read = read("t.csv", format!("d;n\n{}04/13/2025;0,5\n", "03/04/2025;1.234\n".repeat(3000)));
    assert_eq!(read.clean()[0], "2025-03-04<03/04/2025>|1234<1.234>");
}

#[test]
fn a_late_number_in_the_other_convention_is_not_mixed_in() {
    let read = read("t.csv", format!("k;n\nk;0,5\n{}k;12.5\n", "k;1.234\n".repeat(3000)));
    assert_eq!(read.warned(&["line 3003", "`12.5`"])[3001], "k|'12.5'");
}

#[test]
fn groups_of_three_digits_may_be_lists() {
    let parts = ["`v` stays text", "--thousands ','"];
    assert_eq!(column(',', &["101,102,103", "104,105", "106"]).warned(&parts), ["'101,102,103'", "'104,105'", "106"]);
    assert_eq!(column(';', &["104,105"]).warned(&parts), ["'104,105'"]);
    assert_eq!(read("t.csv", "n,v\n1.5,\"104,105\"\n").warned(&parts), ["1.5|'104,105'"]);
    for evidence in ["4,105", "12", "104,105.5", "-104,105"] {
        assert_eq!(column(',', &["101,102,103", evidence]).clean()[0], "101102103<101,102,103>");
    }
    assert_eq!(column(',', &["1,234,567"]).clean(), ["1234567<1,234,567>"]);
    assert_eq!(column_with(',', &["104,105"], json!({"thousands": ","})).clean(), ["104105<104,105>"]);
}

#[test]
fn brackets_and_trailing_minuses_alone_make_no_numbers() {
    assert_eq!(column(',', &["(1)", "12-"]).warned(&["`(1)`", "`columns: {v: {type: "]), ["'(1)'", "'12-'"]);
    for evidence in ["1,500.5", "(2.5)"] {
        assert_eq!(column(',', &["(1)", evidence]).clean()[0], "-1<(1)>");
    }
    assert_eq!(read_declared("k,v\nk,(1)\n", Type::Double).clean(), ["k|-1<(1)>"]);
}

/// Otherwise a key would depend on which other rows are in its file.
#[test]
fn a_padded_number_is_that_number_unless_its_column_is_declared_text() {
    assert_eq!(column(',', &["1 ", "A "]).clean(), ["1<1 >", "A "]);
    assert_eq!(read_declared("k,v\nk,1 \n", Type::Text).clean(), ["k|1 "]);
}
