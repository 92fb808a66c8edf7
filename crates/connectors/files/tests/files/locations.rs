use alluvion_core::{Class, Source};
use alluvion_files::FileSource;
use serde_json::json;

use crate::recorder::{Folder, Recorder, options, read_table};

fn names(source: &FileSource) -> Vec<String> {
    source.discover().unwrap().into_iter().map(|table| table.name).collect()
}

fn exports() -> Folder {
    let folder = Folder::new();
    for name in ["b/orders.csv", "a/orders.CSV", "users.csv", ".hidden.csv", "~$book.xlsx", "_SUCCESS", "README.md"] {
        folder.write(&format!("in/{name}"), format!("from\n{name}\n"));
    }
    folder
}

#[test]
fn a_folder_has_a_table_for_each_stem() {
    let folder = exports();
    let source = folder.source("in", json!({}));
    assert!(!source.is_single_table());
    assert_eq!(names(&source), ["orders", "users"]);
    let mut reads = source.discover().unwrap().into_iter().map(|it| read_table(&source, it, None, Recorder::default()));
    let orders = reads.next().unwrap();
    assert_eq!(orders.warned(&["in/README.md", "--format"]), ["a/orders.CSV", "b/orders.csv"]);
    assert_eq!((orders.checkpoints, orders.progress, orders.extracted().complete), (2, Some((36, Some(36))), true));
    assert_eq!(reads.next().unwrap().clean(), ["users.csv"]);
}

#[test]
fn a_file_a_glob_and_standard_input_are_one_table() {
    let folder = exports();
    folder.write("x [1]/sales[2].v2.jsonl.gz", "");
    for (location, name) in [
        ("in/users.csv", "users"),
        ("in/*/orders.*", "orders"),
        ("in/**/*.csv", "in"),
        ("x [1]/sales[2].v2.jsonl.gz", "sales[2].v2"),
        ("x [1]/*.gz", "sales[2].v2"),
        ("-", "stdin"),
    ] {
        let source = folder.source(location, json!({}));
        assert!(source.is_single_table());
        assert_eq!(names(&source), [name]);
    }
}

#[test]
fn a_table_in_a_folder_is_a_stem_or_has_a_path() {
    let folder = exports();
    let mut source = folder.source("in", json!({}));
    let error = source.table("order", options(json!({}))).unwrap_err();
    assert!(error.class == Class::Config && error.hint.as_ref().unwrap().contains("are `orders`"));
    let table = source.table("any", options(json!({"path": "b"}))).unwrap();
    assert_eq!(read_table(&source, table, None, Recorder::default()).clean(), ["b/orders.csv"]);
}

#[test]
fn a_path_that_matches_nothing_is_an_error() {
    let folder = Folder::new();
    for (location, message) in [("no.csv", "does not exist"), ("*.csv", "no file matches"), (".", "holds no")] {
        let read = folder.read(location, json!({}), None);
        read.failed(message);
        assert_eq!(read.error().class, Class::System);
    }
}

#[test]
fn bad_options_name_their_key() {
    for (key, value) in
        [("delimiter", "ab"), ("delimiter", "\""), ("encoding", "x"), ("decimal", ";"), ("records", "a.")]
    {
        assert_eq!(options(json!({key: value})).check().unwrap_err().key, Some(key));
    }
}

#[cfg(unix)]
#[test]
fn a_dangling_link_is_named() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("gone.csv", folder.write("a.csv", "a\n1\n").0.path().join("b.csv")).unwrap();
    folder.read("*.csv", json!({}), None).failed("b.csv is a link to gone.csv, which does not exist");
}

#[cfg(unix)]
mod pipes {
    use super::*;

    fn pipe(folder: &Folder) -> (std::path::PathBuf, FileSource) {
        let path = folder.0.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        (path, folder.source("pipe", json!({})))
    }

    #[test]
    fn a_pipe_is_read_once() {
        let folder = Folder::new();
        let (path, source) = pipe(&folder);
        std::thread::spawn(move || std::fs::write(path, "a;b\n1;x\n"));
        let read = || read_table(&source, source.discover().unwrap().remove(0), None, Recorder::default());
        let first = read();
        assert_eq!(first.clean(), ["1|x"]);
        assert_eq!(first.extracted().position.as_ref().unwrap()["readings"]["a"]["amounts"], true);
        read().failed("cannot be read a second time");
    }

    #[test]
    fn a_stop_ends_the_wait_for_a_pipe() {
        let folder = Folder::new();
        let ((_, source), recorder) = (pipe(&folder), Recorder::default());
        recorder.stop.request();
        assert_eq!(
            read_table(&source, source.discover().unwrap().remove(0), None, recorder).error().class,
            Class::Stopped
        );
    }
}
