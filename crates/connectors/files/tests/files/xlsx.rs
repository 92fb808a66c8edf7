use rust_xlsxwriter::{Format, Formula, Workbook};
use serde_json::json;

use crate::incremental::in_turn;
use crate::recorder::{read, read_with};

#[test]
fn cells_keep_their_types() {
    let mut book = Workbook::new();
    let sheet = book.add_worksheet();
    let format = |code| Format::new().set_num_format(code);
    sheet.write_row(1, 1, ["day", "at", "time", "none", "n", "ok", "code", "written", "error"]).unwrap();
    sheet.write_with_format(2, 1, 45688, &format("dd/mm/yy")).unwrap();
    sheet.write_with_format(2, 2, 45688.5, &format("d \"of\" mmmm, h:mm")).unwrap();
    sheet.write_with_format(2, 3, 0.75, &format("h:mm AM/PM")).unwrap();
    sheet.write_blank(2, 4, &format("dd/mm/yy")).unwrap();
    sheet.write_with_format(2, 5, 0.1, &format("0.00%")).unwrap();
    sheet.write(2, 6, true).unwrap().write(2, 7, "00731").unwrap().write(2, 8, "31.01.2025").unwrap();
    sheet.write(2, 9, Formula::new("=1/0").set_result("#DIV/0!")).unwrap();
    let read = read("t.xlsx", book.save_to_buffer().unwrap());
    let row = "2025-01-31|2025-01-31T12:00:00|18:00:00|∅|0.1|true|\"00731\"|2025-01-31<31.01.2025>|∅<#DIV/0!>";
    assert_eq!((read.clean(), &read.numbers), (&[row.to_owned()][..], &vec![3]));
}

#[test]
fn the_first_visible_table_is_read_unless_a_sheet_is_named() {
    let mut book = Workbook::new();
    book.add_worksheet().set_name("Notes").unwrap().write_column(0, 0, ["Exported", "by the shop"]).unwrap();
    book.add_worksheet().set_hidden(true).write_row_matrix(0, 0, [["x", "y"], ["a", "b"]]).unwrap();
    book.add_worksheet().set_name("May").unwrap().write_row_matrix(0, 0, [["id", "name"], ["a", "Ann"]]).unwrap();
    let bytes = book.save_to_buffer().unwrap();
    assert_eq!(read("t.xlsx", &bytes).warned(&["skipped the sheets \"Notes\"", "--sheet"]), ["\"a\"|\"Ann\""]);
    assert_eq!(read_with("t.xlsx", &bytes, json!({"sheet": "notes"})).clean(), ["\"by the shop\""]);
    read_with("t.xlsx", &bytes, json!({"sheet": "June"})).failed("has no sheet \"June\"");
    read("t.xlsx", &bytes[..bytes.len() / 2]).failed("not a workbook");
}

#[test]
fn a_title_is_skipped_and_a_cell_beside_the_table_is_kept() {
    let mut book = Workbook::new();
    let sheet = book.add_worksheet();
    sheet.write(0, 0, "Report").unwrap().write_row(2, 0, ["a", "b"]).unwrap();
    sheet.write_row_matrix(3, 0, [[1, 2], [3, 4]]).unwrap().write(4, 3, "note").unwrap();
    let read = read("t.xlsx", book.save_to_buffer().unwrap());
    assert_eq!(read.warned(&["sheet \"Sheet1\" row 3", "--skip-rows 2"]), ["1|2|∅", "3|4|\"note\""]);
    assert_eq!(read.header, ["a", "b", "column_4"]);
}

#[test]
fn numbers_stored_as_text_get_a_warning() {
    let mut book = Workbook::new();
    book.add_worksheet().write_column(0, 0, ["n", "1.5", "2"]).unwrap();
    let read = read("t.xlsx", book.save_to_buffer().unwrap());
    assert_eq!(read.warned(&["`columns: {n: {type: "]), ["\"1.5\"", "\"2\""]);
    book.worksheet_from_index(0).unwrap().write(1, 0, 7).unwrap();
    read_with("t.xlsx", book.save_to_buffer().unwrap(), json!({})).warned(&["row 3", "stored as text"]);
}

/// The writer that the other tests use has no 1904 date system. The file holds the serial numbers 44226 and 44226.5.
#[test]
fn dates_may_count_from_1904() {
    assert_eq!(read("t.xlsx", include_bytes!("dates-from-1904.xlsx")).clean(), ["2025-01-31|2025-01-31T12:00:00"]);
}

/// The writer always stores a result. In this file B2 has an empty `<v>`, B3 has none, and B4's result is `""`.
#[test]
fn formulas_without_a_result_are_bad_records() {
    let read = read("t.xlsx", include_bytes!("formulas-without-results.xlsx"));
    assert_eq!((read.bad.len(), read.rows), (2, vec!["3|∅".to_owned()]));
}

#[test]
fn each_sheet_is_loaded_once_whether_it_is_named_or_not() {
    let mut book = Workbook::new();
    for name in ["A", "B"] {
        book.add_worksheet().set_name(name).unwrap().write_row_matrix(0, 0, [["x", "y"], [name, name]]).unwrap();
    }
    let bytes = book.save_to_buffer().unwrap();
    let counts = |sheets: [Option<&str>; 4]| {
        let reads = in_turn("t.xlsx", &bytes, &sheets.map(|sheet| json!({"sheet": sheet})));
        reads.iter().map(|read| read.rows.len()).collect::<Vec<_>>()
    };
    assert_eq!(counts([Some("A"), Some("B"), Some("a"), None]), [1, 1, 0, 0]);
    assert_eq!(counts([None, Some("A"), Some("B"), None]), [1, 0, 1, 0]);
    assert_eq!(counts([Some("B"), None, Some("A"), Some("B")]), [1, 1, 0, 0]);
}
