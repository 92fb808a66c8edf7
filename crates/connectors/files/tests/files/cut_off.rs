use crate::recorder::read;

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
        ("t.csv", b"a,\xc3\xa9\n1,\xc3"),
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
