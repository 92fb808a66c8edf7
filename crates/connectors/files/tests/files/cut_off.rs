use std::io::Write;

use alluvion_core::{Class, Doubt, Source};
use serde_json::json;

use crate::recorder::{Folder, Recorder, read, read_table};

#[test]
fn a_file_that_ends_within_a_record_is_not_complete() {
    let large = "x".repeat(5 << 20);
    let (large_line, large_cell) = (format!("{{}}\n{{\"a\":\"{large}"), format!("a,b\n1,\"{large}\n2,y\n"));
    for (name, content) in [
        ("t.jsonl", b"{\"id\":1}\n{\"id".as_slice()),
        ("t.jsonl", b"{}\n{\"a\":1."),
        ("t.jsonl", b"{}\n{\"a\":{}\0\0"),
        ("t.jsonl", large_line.as_bytes()),
        ("t.csv", b"a,b\n1,\"x\n2,y\n"),
        ("t.csv", b"a,b\n1"),
        ("t.csv", large_cell.as_bytes()),
    ] {
        let read = read(name, content);
        let is_warned = read.warnings.iter().any(|it| it.starts_with(&format!("{name} line 2: the file ends in")));
        assert!(is_warned && !read.extracted().complete, "{}", content[..content.len().min(30)].escape_ascii());
    }
}

#[test]
fn a_last_record_that_is_only_bad_leaves_the_file_complete() {
    for (name, content) in [
        ("t.jsonl", "{}\n{\"id\n"),
        ("t.jsonl", "{}\n{\"a\":oops}"),
        ("t.jsonl", "{}\n{}"),
        ("t.csv", "a,b\n1,x\n2\n"),
        ("t.csv", "a,b\n1,x\n2,y,z"),
        ("t.csv", "a,b\n1,x\n2,"),
    ] {
        let read = read(name, content);
        assert!(read.extracted().complete && read.warnings.is_empty(), "{content}");
    }
}

#[test]
fn a_file_that_is_written_while_it_is_read_deletes_nothing() {
    let lines = |value: &str| format!("{{\"a\":\"{value}\"}}\n").repeat(300_000);
    let read_during = |write: fn(&std::path::Path, String), content: String| {
        let folder = Folder::new();
        let (source, path) =
            (folder.write("t.jsonl", lines("old")).source("t.jsonl", json!({})), folder.0.path().join("t.jsonl"));
        let recorder = Recorder { meanwhile: Some(Box::new(move || write(&path, content))), ..Recorder::default() };
        read_table(&source, source.discover().unwrap().remove(0), None, recorder)
    };
    for content in [lines("new"), "{\"a\":\"old\"}\n".repeat(100), String::new()] {
        let read = read_during(|path, content| std::fs::write(path, content).unwrap(), content);
        read.failed("t.jsonl was rewritten while it was being read");
        assert_eq!(read.error().class, Class::Conflict);
    }
    let append = |path: &std::path::Path, content: String| {
        std::fs::File::options().append(true).open(path).unwrap().write_all(content.as_bytes()).unwrap();
    };
    assert!(matches!(read_during(append, "{}\n".to_owned()).report.doubt, Some(Doubt::StillWritten(_))));
}
