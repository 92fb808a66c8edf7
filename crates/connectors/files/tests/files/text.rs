use serde_json::json;

use crate::recorder::{gzip, read, read_with};

#[test]
fn utf16_is_read_with_or_without_its_mark() {
    for text in ["\u{feff}a,b\r\né,中\r\n", "a,b\r\né,中\r\n"] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
            assert_eq!(read("t.csv", &bytes).clean(), ["é|中"]);
            read("t.csv", &bytes[..bytes.len() - 1]).failed("not valid UTF-16");
        }
    }
}

#[test]
fn windows_1252_is_read_with_a_warning_however_late_it_shows() {
    assert_eq!(read("t.csv", b"a,b\nx,caf\xe9").warned(&["line 2", "--encoding"]), ["x|café"]);
    let late = [b"{\"a\":\"x\"}\n".repeat(200_000), b"{\"a\":\"\x80\"}\n".to_vec()].concat();
    assert_eq!(read("t.jsonl", late).warned(&["line 200001"])[200_000], "{\"a\":\"€\"}");
    assert_eq!(read_with("t.csv", b"a\n\xb3\n", json!({"encoding": "windows-1250"})).clean(), ["ł"]);
}

#[test]
fn a_stray_byte_in_utf8_is_never_replaced() {
    let near = read("t.csv", b"a,b\n1,\xff\n2,caf\xc3\xa9\n");
    assert_eq!(
        (near.rows, near.bad),
        (vec!["2|café".into()], vec!["t.csv line 2: the text is not valid UTF-8".into()])
    );
    let far = [b"{\"a\":\"\xff\"}\n".to_vec(), b"{\"a\":\"x\"}\n".repeat(200_000), "{\"a\":\"é\"}".into()].concat();
    read("t.jsonl", far).failed("line 200002: the text here is UTF-8, but line 1 is not");
}

#[test]
fn compression_is_told_from_the_content() {
    let zstd = zstd::encode_all(&b"a,b\n1,2\n3,4\n"[..], 1).unwrap();
    for bytes in [[gzip("a,b\n1,2\n"), gzip("3,4\n")].concat(), zstd] {
        assert_eq!(read("t.csv", &bytes).clean(), ["1|2", "3|4"]);
        for length in 3..bytes.len() {
            let read = read("t.csv.gz", &bytes[..length]);
            if length != gzip("a,b\n1,2\n").len() || bytes[0] != 0x1f {
                read.failed("cut off or damaged");
            }
        }
    }
    assert_eq!(read("t.csv.gz", "a,b\n1,2\n").clean(), ["1|2"]);
}
