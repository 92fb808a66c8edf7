use serde_json::json;

use crate::recorder::{gzip, read, read_with};

#[test]
fn a_mark_or_the_option_names_the_encoding() {
    for (order, name) in [(u16::to_le_bytes as fn(u16) -> [u8; 2], "utf-16le"), (u16::to_be_bytes, "utf-16be")] {
        let bytes: Vec<u8> = "\u{feff}a,b\r\ne,中\r\n".encode_utf16().flat_map(order).collect();
        assert_eq!(read_with("t.csv", &bytes, json!({"encoding": "windows-1252"})).clean(), ["e|中"]);
        read("t.csv", &bytes[..bytes.len() - 1]).failed("not valid UTF-16");
        assert_eq!(read_with("t.csv", &bytes[2..], json!({"encoding": name})).clean(), ["e|中"]);
        read("t.csv", &bytes[2..]).failed("t.csv line 1: the text holds a NUL");
    }
}

#[test]
fn a_byte_that_is_not_utf8_stops_the_read_however_late_it_comes() {
    let late = [b"{\"a\":\"x\"}\n".repeat(200_000), b"{\"a\":\"\x80\"}\n".to_vec()].concat();
    read("t.jsonl", late).failed("t.jsonl line 200001: the text is not valid UTF-8");
    read("t.csv", b"a,b\n1,\xc3").failed("t.csv line 2: the text is not valid UTF-8");
    let split = format!("a\n{}\n", "中".repeat(500_000));
    assert_eq!(read("t.csv", &split).clean(), [&split[2..split.len() - 1]]);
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
