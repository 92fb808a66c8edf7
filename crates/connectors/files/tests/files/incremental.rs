use std::fs;

use serde_json::{Value, json};

use crate::recorder::{Folder, Recorder, gzip};

fn after(earlier: &Recorder, folder: &Folder, location: &str) -> Recorder {
    folder.read(location, json!({}), earlier.extracted().position.as_ref())
}

/// What a second run gives, when the file has been replaced in between.
fn second(name: &str, before: impl AsRef<[u8]>, now: impl AsRef<[u8]>) -> Recorder {
    let folder = Folder::new();
    let first = folder.write(name, before).read(name, json!({}), None);
    let second = after(&first, folder.write(name, now), name);
    assert!(!second.extracted().complete);
    assert!(after(&second, &folder, name).clean().is_empty());
    second
}

#[test]
fn the_stored_format_is_frozen() {
    let folder = Folder::new();
    let read = folder.write("a.json", "[{}]\n").write("b.jsonl.gz", gzip("{}\n{")).read("*", json!({}), None);
    let absolute = |name| fs::canonicalize(folder.0.path().join(name)).unwrap();
    let expected = json!({"version": 1, "files": [
        {"path": "a.json", "absolute": absolute("a.json"), "size": 5, "records": 1, "closer": "]\n",
         "sha256": "501de836b88be0a82b9af264bee8fa768a66abb5ac670b802bf7f696171b0e96"},
        {"path": "b.jsonl.gz", "absolute": absolute("b.jsonl.gz"), "size": 4, "records": 1, "cut_off": true,
         "sha256": "f5a87ee44707951d7fcb1a67ad3231748194107a4a0de355bf531e24b07b3643"},
    ]});
    let mut position = read.extracted().position.clone().unwrap();
    for entry in position["files"].as_array_mut().unwrap() {
        entry.as_object_mut().unwrap().shift_remove("stamp");
        assert!(entry.as_object_mut().unwrap().shift_remove("loaded_at").unwrap()[0].is_i64());
    }
    assert_eq!(position, expected);
    folder.read("*", json!({}), Some(&json!({"version": 2, "files": []}))).failed("newer Alluvion");
}

#[test]
fn a_grown_file_gives_its_new_records() {
    let grown = second("t.csv", "a,b\n1,x\n", "a,b\n1,x\n2,y\n");
    assert_eq!((grown.clean(), &grown.numbers), (&["2|y".to_owned()][..], &vec![3]));
    assert_eq!(second("t.csv", "a,b\n1,x", "a,b\n1,x\r\n2,y").clean(), ["2|y"]);
    assert_eq!(second("t.csv", "", "a,b\n1,x\n").clean(), ["1|x"]);
    assert_eq!(second("t.jsonl.gz", gzip("{}\n"), gzip("{}\n{\"a\":1}\n")).clean(), ["{\"a\":1}"]);
    assert_eq!(second("t.json", "[\n {}\n]\n", "[\n {},\n {\"a\":1}\n]\n").clean(), ["{\"a\":1}"]);
}

#[test]
fn a_record_that_was_half_written_is_given_when_it_is_whole() {
    assert_eq!(second("t.jsonl", "{}\n{\"a\":", "{}\n{\"a\":1}\n").clean(), ["{\"a\":1}"]);
    assert_eq!(second("t.csv", "a,b\n1,x\n2", "a,b\n1,x\n22,y\n").clean(), ["22|y"]);
}

#[test]
fn a_file_changed_in_another_way_is_loaded_whole() {
    let parts = ["t.csv: has changed"];
    assert_eq!(second("t.csv", "a,b\n1,x\n", "a,b\n1,y\n").warned(&parts), ["1|y"]);
    assert_eq!(second("t.csv", "a,b\n1,x\n2,y\n", "a,b\n1,x\n").warned(&parts), ["1|x"]);
    assert_eq!(second("t.csv", "a,b\n1,x\n2,y", "a,b\n1,x\n2,yes\n").warned(&parts), ["1|x", "2|yes"]);
}

#[test]
fn a_file_is_known_after_it_or_its_project_has_moved() {
    let (folder, copy) = (Folder::new(), Folder::new());
    let first = folder.write("new/t.csv", "a\n1\n").read("**/*.csv", json!({}), None);
    assert!(after(&first, copy.write("new/t.csv", "a\n1\n"), "**/*.csv").clean().is_empty());
    assert_eq!(
        after(&first, folder.write("old/t.csv", "a\n1\n"), "**/*.csv").warned(&["old/t.csv: a copy of new/t.csv"]),
        ["1"]
    );
    fs::remove_file(folder.0.path().join("new/t.csv")).unwrap();
    assert!(after(&first, &folder, "**/*.csv").warned(&["old/t.csv: taken for new/t.csv"]).is_empty());
}

#[test]
fn a_file_that_was_away_for_a_run_is_not_loaded_again() {
    let folder = Folder::new();
    let first = folder.write("a.csv", "a\n1\n").read("*.csv", json!({}), None);
    fs::remove_file(folder.0.path().join("a.csv")).unwrap();
    let second = after(&first, folder.write("b.csv", "a\n2\n"), "*.csv");
    assert_eq!(second.clean(), ["2"]);
    assert!(after(&second, folder.write("a.csv", "a\n1\n"), "*.csv").clean().is_empty());
}

fn rename(folder: &Folder, from: &str, to: &str) {
    fs::rename(folder.0.path().join(from), folder.0.path().join(to)).unwrap();
}

#[test]
fn a_rotated_log_gives_only_its_new_lines() {
    let folder = Folder::new();
    let mut last = folder.write("app.csv", "n\n0\n").read("*", json!({}), None);
    for n in [1, 3, 5, 7] {
        if n > 1 {
            folder.write("app.2.csv.gz", gzip(fs::read(folder.0.path().join("app.1.csv")).unwrap()));
        }
        folder.write("app.1.csv", format!("n\n{}\n{n}\n", n - 1)).write("app.csv", format!("n\n{}\n", n + 1));
        last = after(&last, &folder, "*");
        assert_eq!(last.warned(&["under another name"]), [n.to_string(), (n + 1).to_string()]);
        assert!(after(&last, &folder, "*").clean().is_empty());
    }
    assert_eq!(last.extracted().position.as_ref().unwrap()["files"].as_array().unwrap().len(), 3);
}

#[test]
fn renamed_and_swapped_files_are_known() {
    let folder = Folder::new();
    let first = folder.write("a.json", "[{\"a\":1}]").write("b.json", "[{\"b\":1}]").read("*", json!({}), None);
    rename(&folder, "a.json", "c.json");
    rename(&folder, "b.json", "a.json");
    assert!(after(&first, &folder, "*").warned(&["taken for"]).is_empty());
    // The old path holds something else, though it is no longer among the table's files.
    assert_eq!(after(&first, folder.write("c.json", "[{\"a\":1},{}]"), "c*").warned(&["taken for"]), ["{}"]);
    rename(&folder, "c.json", "b.json");
    assert_eq!(after(&first, &folder, "*").warned(&["taken for"]), ["{}"]);
}

/// Reads a file once with each of the settings, each time from where the read before it ended.
pub fn in_turn(name: &str, content: impl AsRef<[u8]>, settings: &[Value]) -> Vec<Recorder> {
    let (folder, mut reads) = (Folder::new(), Vec::<Recorder>::new());
    folder.write(name, content);
    for settings in settings {
        let position = reads.last().and_then(|last| last.extracted().position.as_ref());
        reads.push(folder.read(name, settings.clone(), position));
    }
    reads
}

#[test]
fn another_array_is_other_content() {
    let reads = in_turn("t.json", r#"{"a":[{}],"b":[{},{}]}"#, &["a", "b", "a"].map(|it| json!({"records": it})));
    assert_eq!(reads.iter().map(|read| read.clean().len()).collect::<Vec<_>>(), [1, 2, 0]);
}

#[test]
fn other_changed_options_are_warned_of_once() {
    let changed = json!({"date_order": "dmy", "sheet": "no matter"});
    let reads = in_turn("t.csv", "a\n1\n", &[json!({"trim": true}), changed.clone(), changed]);
    assert!(reads[1].warned(&["(`date_order`, `trim`)", "--full-refresh"]).is_empty());
    assert!(reads[2].clean().is_empty());
    assert_eq!(reads[2].extracted().position.as_ref().unwrap()["options"], json!({"date_order": "dmy"}));
}

#[test]
fn a_stamp_hides_no_change_that_keeps_the_size_and_the_time() {
    let folder = Folder::new();
    let path = folder.write("t.csv", "a\n1\n").0.path().join("t.csv");
    let settle = || std::thread::sleep(std::time::Duration::from_millis(60));
    settle();
    let first = folder.read("t.csv", json!({}), None);
    assert!(first.extracted().position.as_ref().unwrap()["files"][0]["stamp"].is_string());
    assert!(after(&first, &folder, "t.csv").clean().is_empty());

    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    folder.write("t.csv", "a\n2\n");
    fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    settle();
    assert_eq!(after(&first, &folder, "t.csv").rows, ["2"]);
}
