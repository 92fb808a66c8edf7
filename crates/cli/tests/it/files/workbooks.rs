use rust_xlsxwriter::{Format, Formula, Workbook};
use serde_json::json;

use super::zip;
use crate::support::{Folder, WAREHOUSE};

/// A sheet for each name, with one row that has that name.
fn book(sheets: &[&str]) -> Vec<u8> {
    let mut book = Workbook::new();
    for (n, name) in (1..).zip(sheets) {
        let sheet = book.add_worksheet().set_name(*name).unwrap();
        sheet.write_row(0, 0, ["n", "name"]).unwrap().write(1, 0, n).unwrap().write(1, 1, *name).unwrap();
    }
    book.save_to_buffer().unwrap()
}

/// A workbook with a column `v` of these cells, each with what follows `<c`. Style 1 is a Thai date, and 2 a Thai custom one.
pub fn by_hand(cells: &[&str]) -> Vec<u8> {
    let rows: String = cells.iter().map(|cell| format!("<row><c {cell}</c></row>")).collect();
    let sheet = format!(
        "<worksheet><sheetData><row><c t='inlineStr'><is><t>v</t></is></c></row>{rows}</sheetData></worksheet>"
    );
    let styles = "<styleSheet><numFmts><numFmt numFmtId='200' formatCode='ว/ดดด/ปปปป'/></numFmts>\
                  <cellXfs><xf numFmtId='0'/><xf numFmtId='71'/><xf numFmtId='200'/></cellXfs></styleSheet>";
    zip(&[
        ("xl/workbook.xml", b"<workbook><sheets><sheet name='S' r:id='a'/></sheets></workbook>"),
        ("xl/_rels/workbook.xml.rels", b"<R><Relationship Id='a' Type='x/worksheet' Target='s.xml'/></R>"),
        ("xl/styles.xml", styles.as_bytes()),
        ("xl/s.xml", sheet.as_bytes()),
    ])
}

/// XlsxWriter has written the first, LibreOffice has saved it as the next two, and SheetJS as the last.
#[test]
fn every_format_gives_the_same_tables() {
    let books: [(&str, &[u8]); 4] = [
        ("book.xlsx", include_bytes!("book.xlsx")),
        ("book.xls", include_bytes!("book.xls")),
        ("book.ods", include_bytes!("book.ods")),
        ("book.xlsb", include_bytes!("book.xlsb")),
    ];
    for (name, content) in books {
        let folder = Folder::new();
        folder.load(name, content, "").exits(0).says("row 1 skipped as a title");
        let stock = json!([
            [
                "Zoë & Co",
                "02134",
                "2025-01-31",
                "2025-01-31 12:00:00",
                "18:00:00",
                0.1,
                true,
                "two  spaces\nand a line"
            ],
            ["Zoë & Co", "90210", "2025-02-01", "2025-01-31 12:00:00", "18:00:00", null, false, "中"],
        ]);
        assert_eq!(
            [folder.table("book"), folder.table("book_prices")],
            [stock, json!([["a", -4.5], ["b", 1200.0]])],
            "{name}"
        );
        assert_eq!(folder.columns("book_hidden"), "");
        for length in [content.len() / 3, content.len() * 2 / 3] {
            folder.load(name, &content[..length], "").exits(1).says("cut off, damaged or not a workbook");
        }
    }
}

#[test]
fn a_formula_that_nobody_has_calculated_is_no_value() {
    let with = |results: [&str; 2], total: bool| {
        let mut book = Workbook::new();
        let sheet = book.add_worksheet().write_row(0, 0, ["id", "n", "twice"]).unwrap();
        for (row, result) in (1..).zip(results) {
            sheet
                .write_row(row, 0, [row, row - 1])
                .unwrap()
                .write(row, 2, Formula::new("=2*B2").set_result(result))
                .unwrap();
        }
        if total {
            sheet.write(3, 0, "Total").unwrap().write(3, 1, Formula::new("=SUM(B2:B3)")).unwrap();
        }
        book.save_to_buffer().unwrap()
    };
    let folder = Folder::new();
    folder
        .load("t.xlsx", with(["0", "0"], false), "")
        .exits(1)
        .says("row 2: the formula in `twice` has no stored result");
    folder.sync("t.xlsx", "--table u --exclude twice").exits(0);
    folder.load("t.xlsx", with(["0", "2"], true), "").exits(0).says("left out 1 row of totals");
    assert_eq!(folder.table("t"), json!([[1, 0, 0], [2, 1, 2]]));
}

#[test]
fn numbers_keep_their_digits_and_formats_their_meaning() {
    let read = |cells: &[&str]| {
        let folder = Folder::new();
        folder.load("t.xlsx", by_hand(cells), "").exits(0);
        folder.rows("select v::varchar from t order by v")
    };
    assert_eq!(read(&["><v>9007199254740993</v>"]), json!([["9007199254740993"]]));
    assert_eq!(read(&["><v>0.10000000000000001</v>"]), json!([["0.1"]]));
    assert_eq!(read(&["><v>12345678901234567.891</v>"]), json!([["12345678901234567.891"]]));
    assert_eq!(read(&["s='1'><v>45688</v>", "s='2'><v>45689</v>"]), json!([["2025-01-31"], ["2025-02-01"]]));
    assert_eq!(
        read(&["t='inlineStr'><is><r><t>a_x000D_</t></r><r><t>&lt;b</t></r><rPh><t>x</t></rPh></is>"]),
        json!([["a\r<b"]])
    );

    let (folder, mut book) = (Folder::new(), Workbook::new());
    let sheet = book.add_worksheet().write_row(0, 0, ["zip", "ssn", "net"]).unwrap();
    for (column, code) in (0..).zip(["[<=99999]00000;00000\\-0000", "000\\-00\\-0000", "#,##0.00 \"EUR\""]) {
        sheet.write_with_format(1, column, 2134, &Format::new().set_num_format(code)).unwrap();
    }
    folder.load("t.xlsx", book.save_to_buffer().unwrap(), "").exits(0);
    assert_eq!(folder.table("t"), json!([["02134", "000-00-2134", 2134]]));
}

#[test]
fn a_flaw_in_a_zips_metadata_is_not_fatal_but_one_in_its_data_is() {
    let (folder, mut bytes) = (Folder::new(), by_hand(&["><v>1</v>"]));
    // The time in front of the first member.
    bytes[10] ^= 0x55;
    folder.load("t.xlsx", &bytes, "").exits(0);
    assert_eq!(folder.table("t"), json!([[1]]));
    bytes[60] ^= 0x55;
    folder.load("t.xlsx", &bytes, "").exits(1).says("damaged");
}

#[test]
fn each_sheet_with_a_table_is_a_table() {
    let folder = Folder::new();
    let run = folder.load("year.xlsx", book(&["Jan", "Feb", "Q1 total"]), "").exits(0);
    assert!(!run.stdout.contains("warning"), "{run:?}");
    let tables = ["year", "year_feb", "year_q1_total"].map(|name| folder.table(name));
    assert_eq!(tables, [json!([[1, "Jan"]]), json!([[2, "Feb"]]), json!([[3, "Q1 total"]])]);
    folder.ok("discover year.xlsx").says("sheet \"Jan\"").says("year_Feb").says("year.xlsx sheet \"Q1 total\"");

    folder.sync("year.xlsx", "--table other").exits(0).says("main.other_feb");
    let only = folder.sync("year.xlsx", "--table year_feb --schema s --json").exits(0).json();
    assert_eq!(
        (only["jobs"][0]["tables"].as_array().unwrap().len(), folder.table("s.year_feb")),
        (1, json!([[2, "Feb"]]))
    );
    folder
        .write("in/year.xlsx", book(&["Jan", "Feb"]))
        .write("in/year_feb.csv", "n\n9\n")
        .sync("in", "--schema f")
        .exits(0);
    assert_eq!([folder.table("f.year_feb"), folder.table("f.year_feb_sheet")], [json!([[9]]), json!([[2, "Feb"]])]);
}

#[test]
fn a_list_or_a_glob_of_sheets_feeds_one_table() {
    let folder = Folder::new();
    folder.write("t.xlsx", book(&["2025-01", "2025-02", "North, South"]));
    for (flags, numbers) in [
        ("--sheet '2025-*'", json!([[1], [2]])),
        ("--sheet 2025-01,2025-02", json!([[1], [2]])),
        ("--sheet 'north, south' --sheet 2025-02", json!([[2], [3]])),
    ] {
        folder.sync("t.xlsx", flags).exits(0);
        assert_eq!(folder.rows("select n from t order by 1"), numbers);
    }
    folder.sync("t.xlsx", "--sheet '2024-*'").exits(1).says("has no sheet \"2024-*\"");
    let sync = format!("source: t.xlsx, destination: {WAREHOUSE}, name: u, sheet: [2025-01, 'North, South']");
    folder.write("alluvion.yml", format!("syncs: {{s: {{{sync}}}}}")).ok("run");
    assert_eq!(folder.rows("select n from u order by 1"), json!([[1], [3]]));
}

#[test]
fn a_corrected_workbook_takes_back_the_rows_of_a_sheet_that_it_has_lost() {
    let (folder, flags) = (Folder::new(), "--sheet '*' --extract incremental");
    folder.load("t.xlsx", book(&["A", "B"]), flags).exits(0);
    folder.load("t.xlsx", book(&["A", "C"]), flags).exits(0);
    assert_eq!(folder.table("t"), json!([[1, "A"], [2, "C"]]));
}

/// Each sheet has these rows, with commas between the cells.
fn book_of(sheets: &[(&str, &[&str])]) -> Vec<u8> {
    let mut book = Workbook::new();
    for (name, rows) in sheets {
        let sheet = book.add_worksheet().set_name(*name).unwrap();
        for (at, row) in (0..).zip(*rows) {
            sheet.write_row(at, 0, row.split(',')).unwrap();
        }
    }
    book.save_to_buffer().unwrap()
}

#[test]
fn one_sheets_rows_never_land_in_the_table_of_another() {
    let (folder, flags) = (Folder::new(), "--table t --extract incremental");
    let (orders, returns) = (("Orders", &["id,v", "a,order"][..]), ("Returns", &["id,v", "b,return"][..]));
    folder
        .write("in/1.xlsx", book_of(&[orders, returns]))
        .write("in/2.xlsx", book_of(&[("Orders", &["id,v"]), returns]));
    folder.sync("in/*.xlsx", flags).exits(0);
    assert_eq!(
        [folder.table("t"), folder.table("t_returns")],
        [json!([["a", "order"]]), json!([["b", "return"], ["b", "return"]])]
    );
    for sheets in [&[returns, orders][..], &[("Orders", &[]), returns], &[returns]] {
        folder
            .write("in/3.xlsx", book_of(sheets))
            .sync("in/*.xlsx", flags)
            .exits(1)
            .says("first sheet with a table is \"Returns\"");
        assert_eq!(folder.table("t"), json!([["a", "order"]]));
    }
}

#[test]
fn a_list_in_one_column_is_a_table_but_not_the_first() {
    let folder = Folder::new();
    let notes = ("Notes", &["Sales report", "", "Prepared by,the office"][..]);
    folder
        .load("t.xlsx", book_of(&[notes, ("Lands", &["land", "PT", "ES"]), ("Data", &["id,v", "a,b"])]), "")
        .exits(0)
        .says("\"Notes\"");
    assert_eq!([folder.table("t"), folder.table("t_lands")], [json!([["a", "b"]]), json!([["ES"], ["PT"]])]);
}

#[test]
fn an_ods_fraction_is_a_number_and_an_empty_result_is_null() {
    let number = |text: &str| format!("<table-cell value-type='float' value='{text}'><p>{text}</p></table-cell>");
    let rows = [
        "<table-cell><p>v</p></table-cell>".to_owned(),
        number("0.25"),
        "<table-cell formula='x'><p/></table-cell>".to_owned(),
        number("1.5"),
    ];
    let content = format!(
        "<d><table name='S'>{}</table></d>",
        rows.map(|cell| format!("<table-row>{cell}</table-row>")).concat()
    );
    let folder = Folder::new();
    folder.load("t.ods", zip(&[("content.xml", content.as_bytes())]), "").exits(0);
    assert_eq!(folder.table("t"), json!([[0.25], [1.5], [null]]));
}

#[test]
fn what_no_spreadsheet_holds_is_refused() {
    let folder = Folder::new();
    folder
        .load("t.xlsx", by_hand(&["><v>1</v></c></row><row r='4000000000'><c><v>2</v>"]), "")
        .exits(1)
        .says("rows beyond the last");
    folder.load("t.xls", "id\tname\n1\tAnn\n", "").exits(1).says("not a workbook").says("--format csv");
}
