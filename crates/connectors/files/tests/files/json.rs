use serde_json::json;

use crate::recorder::{read, read_with};

const A: &str = r#"{"a":1}"#;
const B: &str = r#"{"b":"]\"}"}"#;

#[test]
fn the_shape_is_told_from_the_content_whatever_the_ending() {
    let contents = [
        format!("{A}\n{B}\n"),
        format!("\u{feff}{A}\r\n\r\n  \r\n{B}"),
        format!("{A}\r{B}\r"),
        format!("[{A},{B}]"),
        format!("[\n{A},\n{B}\n]\n"),
        format!("[{A}\n,{B}\n]"),
        format!("{A}{B}"),
    ];
    for content in &contents {
        for name in ["t.json", "t.jsonl", "t.txt"] {
            assert_eq!(read(name, content).clean(), [A, B], "{name} {content}");
        }
    }
    let pretty = read("t.jsonl", "{\n \"a\": 1\n}\n{\n \"a\": 2\n}\n");
    assert_eq!((pretty.clean().len(), pretty.numbers.clone()), (2, vec![1, 4]));
}

#[test]
fn a_broken_first_line_stays_one_record() {
    for first in [r#"{"a":"#, r#"{"a":"open"#, "{", "[1,2]", "[INFO] start", "oops", r#"{"a":1}}"#, r#"{"a":[1"#] {
        for name in ["t.jsonl", "t.json"] {
            assert_eq!(read(name, format!("{first}\n{A}\n{B}\n")).clean(), [first, A, B]);
        }
    }
}

#[test]
fn blank_files_and_empty_arrays_have_no_records() {
    for content in ["", " \n\n", "[]", "[ \n]\n"] {
        assert!(read("t.json", content).clean().is_empty());
    }
}

#[test]
fn a_broken_wrapper_is_an_error_with_its_line() {
    read("t.json", format!("[\n{A},\n{B}\n")).failed("t.json line 4: the file ends inside");
    read("t.jsonl", format!("[\n{A}\n")).failed("the file ends inside");
    read("t.json", format!("[{A},\n{{\"b\":")).failed("the record that starts on line 2");
    read("t.json", format!("[{A}]\njunk")).failed("t.json line 2: expected nothing after the array");
    read("t.json", format!("[{A} {B}]")).failed("expected `,` or `]`");
    read("t.json", format!("[{A},]")).failed("expected a value");
}

#[test]
fn records_are_streamed_from_a_path() {
    let at = |path: &str, content: &str| read_with("t.json", content, json!({"records": path}));
    let page = format!(r#"{{"n":2,"meta":{{"items":[0]}},"data":{{"items":[{A}, {B}],"next":null}},"ok":true}}"#);
    assert_eq!(at("data.items", &page).clean(), [A, B]);
    assert_eq!(at("data.items", &format!("{page}\n{page}\n")).clean().len(), 4);
    at("data.rows", &page).failed("there is no array at `data.rows`");
    at("data.next", &page).failed("`data.next` is not an array");
    at("data.items", &page[..page.len() - 1]).failed("the file ends inside");
    at("data.items", &page.replace("true", "tru")).failed("`ok` is not valid JSON");
    at("data", "[]").failed("itself an array");
    at("data", "{}").failed("there is no array");
}

#[test]
fn an_envelope_loaded_as_one_record_gets_a_warning() {
    read("t.json", format!(r#"{{"d":{{"rows":[{A},{B},{B}]}}}}"#)).warned(&["`records: d.rows` (--records d.rows)"]);
    read("t.json", r#"{"name":"a long enough name","tags":[{"a":1}]}"#).clean();
}

#[test]
fn records_and_lines_survive_chunk_ends() {
    let records: Vec<String> = (0..90_000).map(|n| format!(r#"{{"n":{n},"s":"é\\\"x"}}"#)).collect();
    for content in [records.join("\r\n"), format!("[{}]", records.join(",\r\n"))] {
        let read = read("t.json", content);
        assert!(read.clean() == records && read.numbers.iter().copied().eq(1..=90_000));
    }
}

#[test]
fn an_oversized_record_is_refused_and_the_rest_is_read() {
    let large = format!(r#"{{"s":"{}"}}"#, "x".repeat(5 << 20));
    for content in [format!("{A}\n{large}\n{B}"), format!("[{A},\n{large},\n{B}]")] {
        let read = read("t.json", content);
        assert_eq!(read.rows, [A, B]);
        assert_eq!(read.bad, ["t.json line 2: the record is larger than `max_record_size` (2MiB)"]);
    }
}
