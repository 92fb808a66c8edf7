//! Responses in CSV.

use alluvion_testing::web::{Fault, Response};
use serde_json::{Value, json};

use super::windows::{Days, between};
use super::{Api, two_from, with_a_fault_at_each_request};
use crate::singer::merged;
use crate::support::{Folder, WAREHOUSE};

fn serving(body: &[u8], kind: &'static str) -> Api {
    let body = body.to_vec();
    Api::new(0, move |_, _| Response::of_bytes(body.clone()).with("Content-Type", kind))
}

fn as_csv(header: &[&str], records: &[Value]) -> Response {
    let line = |record: &Value| header.iter().map(|name| record[name].to_string()).collect::<Vec<_>>().join(",") + "\n";
    Response::ok(header.join(",") + "\n" + &records.iter().map(line).collect::<String>())
        .with("Content-Type", "text/csv")
}

fn content(folder: &Folder) -> [Value; 2] {
    let types = "select column_name, column_type from (describe t) where column_name not like '_sync%'";
    [folder.rows(types), folder.rows("select columns(lambda c: c not like '_sync%') from t order by all")]
}

/// Only its last row shows that `1.234` has thousands.
fn with_late_evidence(rows: usize, padding: usize) -> Vec<u8> {
    let lines: String = (0..rows).map(|id| format!("{id};1.234;{}\n", "x".repeat(padding))).collect();
    format!("id;n;text\n{lines}{rows};1.234,5;y\n").into_bytes()
}

#[test]
fn a_response_gives_the_table_that_the_same_file_does() {
    let utf16: Vec<u8> = "\u{feff}id\tname\r\n1\tŁódź\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&[u8], Value); 9] = [
        (
            "\u{feff}id,name,zip,ok,at\r\n1,\"a,\r\n\"\"b\"\"\",00731,true,2024-01-31\r\n2,\"\",,false,n/a\r\n"
                .as_bytes(),
            json!({}),
        ),
        (b"Sales\n\nid;Net Amount;day\n1;1.234,50;31.01.2025\n2;0,25;01.02.2025\nTotal;1.234,75;\n", json!({})),
        (&utf16, json!({})),
        (b"id,name\n1,\xa3\xf3d\xbc\n", json!({"encoding": "iso-8859-2"})),
        (
            b"1:a:?\n2:b\n",
            json!({"delimiter": ":", "header": false, "ragged": true, "null_values": "?", "key": "column_1"}),
        ),
        (b"Order ID,n\n1,007\n2,5\n", json!({"key": "Order ID", "columns": {"n": {"type": "bigint"}}})),
        (b"id,name\n", json!({})),
        (b"id,name\n1,a\n2,b,c\n3,d\n", json!({"on_error": "reject"})),
        (&with_late_evidence(1500, 1), json!({})),
    ];
    for (body, options) in cases {
        let (api, folder) = (serving(body, "text/csv"), Folder::new());
        let table = merged(json!({"key": "id"}), options);
        let sync = json!({"source": "t.csv", "destination": WAREHOUSE, "tables": {"t": table}});
        let of_file =
            folder.write("t.csv", body).write("alluvion.yml", json!({"syncs": {"s": sync}}).to_string()).ok("run");
        let of_api = api.sync(table).exits(0);
        assert_eq!(content(&api.folder), content(&folder));
        assert_eq!(of_api.stderr.replace("t page 1", "t.csv"), of_file.stderr);
        assert_eq!(api.server.requests().len(), 1);
    }
}

#[test]
fn a_large_response_is_asked_for_again_if_only_its_end_shows_a_spelling() {
    let api = serving(&with_late_evidence(4500, 4000), "text/csv");
    api.sync(json!({})).exits(0);
    assert_eq!(
        (api.folder.rows("select min(n)::int, count(*) from t"), api.server.requests().len()),
        (json!([[1234, 4501]]), 2)
    );
}

#[test]
fn it_is_known_by_its_type_or_by_the_format_and_decoded_by_its_charset() {
    for (body, kind, table) in [
        (b"id,name\n1,\xa3\xf3d\xbc\n".as_slice(), "Text/CSV; charset=ISO-8859-2; header=present", json!({})),
        ("id\tname\n1\tŁódź\n".as_bytes(), "text/tab-separated-values", json!({})),
        ("id,name\n1,Łódź\n".as_bytes(), "text/html", json!({"format": "csv"})),
        (r#"[{"id": 1, "name": "Łódź"}]"#.as_bytes(), "text/csv", json!({"format": "json"})),
    ] {
        let api = serving(body, kind);
        api.sync(table).exits(0);
        assert_eq!(api.folder.rows("select id, name from t"), json!([[1, "Łódź"]]));
    }
    serving(b"id,name\n1,a\n", "text/plain").sync(json!({})).exits(1).says("set `format: csv`");
    serving(b"", "text/csv").sync(json!({"format": "parquet"})).exits(2).says("parquet");
    serving(b"", "text/csv").sync(json!({"format": "csv", "paginate": {"type": "next_url"}})).exits(2).says("is CSV");
    serving(b"id\n1\n", "text/csv").sync(json!({"paginate": {"type": "cursor"}})).says("is CSV and has none");
}

#[test]
fn a_broken_response_changes_nothing() {
    let api = Api::new(0, |_, body| Response::ok(body[0].as_str().unwrap()));
    let sync = |body: &str, on_error: &str| {
        api.set(json!([body]));
        api.sync(json!({"format": "csv", "on_error": on_error}))
    };
    sync("id,name\n1,a\n2,b\n3,c\n", "fail").exits(0);
    for (body, on_error, message) in [
        ("\n<!DOCTYPE html><html><title>Sign in</title></html>", "reject", "not CSV: a web page, \"Sign in\""),
        (r#"{"error": "try later"}"#, "reject", "not CSV"),
        ("Rate limit exceeded", "reject", "one line of text"),
        ("", "fail", "would delete 3"),
        ("id,name\n1,a\n2", "fail", "t page 1 line 3: the row has 1 cell, but the header has 2"),
        ("id,name\n1,a\n2", "reject", "may be cut off"),
        ("id,name\n1,a\n2,\"b\n3,c\n", "reject", "never closed"),
        ("id,name\n1,a\n2,b,c\n3,c\n", "fail", "t page 1 line 3: the row has 3 cells"),
    ] {
        assert_ne!(sync(body, on_error).says(message).code, Some(0));
        assert_eq!(api.live("t"), "1,2,3");
    }
    serving(b"id,name\n1,\xa3\n", "text/csv")
        .sync(json!({}))
        .exits(1)
        .says("line 2")
        .says("not valid UTF-8")
        .says("`encoding`");
}

#[test]
fn pages_end_with_a_bare_header_or_an_empty_body_and_outlive_faults() {
    for paginate in [
        json!({"type": "offset"}),
        json!({"type": "page"}),
        json!({"type": "link_header"}),
        json!({"type": "cursor", "last_record": "id", "param": "offset"}),
    ] {
        let api = Api::new(5, |request, records| {
            let offset = request.number("offset") + 2 * request.number("page").saturating_sub(1);
            match as_csv(&["id"], &two_from(records, offset)) {
                _ if request.number("page") > 3 => Response::ok("").with("Content-Type", "text/csv"),
                page if offset + 2 < records.len() => {
                    page.with("Link", format!("</t?offset={}>; rel=next", offset + 2))
                }
                page => page,
            }
        });
        api.server.fail_at(1, Fault::CutOff);
        api.sync(json!({"paginate": paginate, "mode": "append"})).exits(0);
        assert_eq!(api.live("t"), "1,2,3,4,5");
        if paginate["type"] == "link_header" {
            api.configure(
                json!({"format": "csv", "timeout": "500ms"}),
                json!({"u": {"path": "/t", "key": "id", "paginate": paginate}}),
            );
            with_a_fault_at_each_request(&api.server, || api.run("run"), || api.live("u") == "1,2,3,4,5");
        }
    }
}

#[test]
fn rows_have_cursors_parents_and_windows() {
    let days = Days::new();
    let api = Api::new(0, |request, records| match request.path.as_str() {
        "/t" => as_csv(&["id", "at"], &between(request, records, true)),
        "/all" => as_csv(&["id", "at"], &records[..3]),
        _ => as_csv(&["n"], &[json!({"n": 1.5})]),
    });
    let tables = json!({
        "t": days.table(json!({"path": "/t", "cursor": null})),
        "p": {"path": "/all", "cursor": "at"},
        "c": {"parent": "p", "path": "/c/{parent.id}"},
    });
    api.configure(json!({}), tables).set(days.records());
    for _ in 0..2 {
        api.run("run").exits(0);
        assert_eq!(
            api.folder.rows("select count(*), count(distinct id), min(_window_start) from t"),
            json!([[67, 67, days.ago(66)]])
        );
        assert_eq!(api.live("p"), "0,1,2");
        assert_eq!(
            api.folder.rows("select _parent_id, n::double from c order by 1"),
            json!([[0, 1.5], [1, 1.5], [2, 1.5]])
        );
    }
    api.run("verify").exits(0);
}

#[test]
fn a_spelling_that_one_response_has_shown_holds_for_later_ones() {
    let api = Api::new(0, |_, body| Response::ok(body[0].as_str().unwrap()).with("Content-Type", "text/csv"));
    for (body, day) in [("id,day\n1,31/01/2025\n", "2025-01-31"), ("id,day\n1,03/04/2025\n", "2025-04-03")] {
        api.set(json!([body]));
        api.sync(json!({})).exits(0);
        assert_eq!(api.folder.rows("select day from t"), json!([[day]]));
    }
    api.sync(json!({"cursor": "id"})).exits(0);
}

/// Its records are the bodies of its pages.
fn by_page() -> Api {
    Api::new(0, |request, pages| {
        let page = pages.get(request.number("page").saturating_sub(1));
        Response::ok(page.and_then(Value::as_str).unwrap_or_default()).with("Content-Type", "text/csv")
    })
}

#[test]
fn a_message_that_is_sent_as_csv_fails_the_table() {
    for key in [json!("id"), Value::Null] {
        let (api, table) = (by_page(), json!({"key": key, "paginate": {"type": "page"}}));
        api.set(json!(["Rate limit exceeded\n"]));
        api.sync(table.clone()).exits(1).says("Rate limit exceeded");
        api.set(json!(["id,n\n1,a\n", "id,n\n2,b\n"]));
        api.sync(table.clone()).exits(0);
        for message in ["Rate limit exceeded\n", "Throttled\n", "error,message\n429,Too many requests"] {
            for pages in [json!([message]), json!(["id,n\n1,a\n", message])] {
                api.set(pages);
                api.sync(table.clone()).exits(1).says("may be an error message");
                assert_eq!(api.live("t"), "1,2");
            }
        }
        api.set(json!(["id,other\n1,a\n2,b\n3,c\n"]));
        api.sync(table).exits(0);
        assert_eq!(api.live("t"), "1,2,3");
    }
}

#[test]
fn a_window_that_answers_with_a_message_is_read_again() {
    let days = Days::new();
    let api = Api::new(0, |request, records| match between(request, records, false) {
        rows if rows.iter().any(|row| row["id"].is_null()) => as_csv(&["Throttled"], &[]),
        rows => as_csv(&["id", "at"], &rows),
    });
    for (name, age, kind) in [("t", 66, json!({})), ("report", 40, json!({"cursor": null}))] {
        api.configure(json!({}), json!({name: days.table(merged(json!({"path": "/t"}), kind))})).set(days.records());
        api.records.lock().unwrap().push(json!({"at": days.ago(age)}));
        api.run("run").exits(1).says("Throttled");
        api.set(days.records());
        api.run("run").exits(0);
        assert_eq!(api.folder.rows(&format!("select count(*), count(distinct id) from {name}")), json!([[67, 67]]));
    }
}

#[test]
fn pages_are_read_alike_whichever_of_them_shows_a_spelling() {
    for (open, plain, values) in [
        ("id,d\n1,01/02/2026\n2,03/02/2026", "id,d\n3,25/02/2026", ["2026-02-01", "2026-02-03", "2026-02-25"]),
        ("id,d\n1,\"1,234\"\n2,\"2,345\"", "id,d\n3,\"1,234.5\"", ["1234.0", "2345.0", "1234.5"]),
    ] {
        for (key, pages) in [(None, [open, plain]), (Some("id"), [open, plain]), (None, [plain, open])] {
            let api = by_page();
            api.set(json!(pages));
            let table = json!({"path": "/t", "key": key, "paginate": {"type": "page"}});
            let run = api.configure(json!({}), json!({"t": table})).run("run --json").exits(0);
            assert_eq!(run.json()["jobs"][0]["tables"][0]["read"], 3);
            assert!(!format!("{run:?}").contains("stays text"), "{run:?}");
            assert_eq!(api.folder.rows("select d::text from t order by id"), json!(values.map(|value| [value])));
        }
    }
}
