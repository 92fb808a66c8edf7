use serde_json::json;

use crate::recorder::{Folder, Recorder, read};

/// The last of these files, each of which arrives for a run of its own.
fn last_of(files: &[&str]) -> Recorder {
    let (folder, mut last) = (Folder::new(), None::<Recorder>);
    for (at, content) in files.iter().enumerate() {
        let position = last.as_ref().and_then(|last| last.extracted().position.as_ref());
        last = Some(folder.write(&format!("{at}.csv"), content).read("*.csv", json!({}), position));
    }
    last.unwrap()
}

const DMY: &str = "k;v\nk;31/01/2025\n";
const OPEN: &str = "k;v\nk;03/04/2025\n";

#[test]
fn an_ambiguous_file_is_read_like_the_earlier_ones() {
    let one_run = Folder::new().write("a.csv", DMY).write("b.csv", OPEN).read("*.csv", json!({}), None);
    assert_eq!(one_run.clean()[1], "k|2025-04-03<03/04/2025>");
    for (shown, open, plain) in [
        ("31/01/2025", "03/04/2025", "2025-04-03"),
        ("0,5", "1.234", "1234"),
        ("1,234,567", "104,105", "104105"),
        ("15.5", "(5)", "-5"),
        ("1 234,5", "1 234", "1234"),
    ] {
        let read = last_of(&[&format!("k;v\nk;{shown}\n"), "k;v\nk;\n", &format!("v;k\n{open};k\n")]);
        assert_eq!(read.clean(), [format!("{plain}<{open}>|k")]);
    }
}

#[test]
fn a_files_own_evidence_wins() {
    let far_down = format!("{OPEN}{}k;01/31/2025\n", "k;03/04/2025\n".repeat(2000));
    assert_eq!(last_of(&[DMY, &far_down]).clean()[0], "k|2025-03-04<03/04/2025>");
    let beside = "w;v\n01/31/2025;03/04/2025\n";
    assert!(last_of(&[DMY, beside]).clean()[0].ends_with("2025-04-03<03/04/2025>"));
}

#[test]
fn files_that_disagree_settle_nothing() {
    assert_eq!(last_of(&[DMY, "k;v\nk;01/31/2025\n", OPEN]).warned(&["--date-order"]), ["k|'03/04/2025'"]);
}

#[test]
fn the_stored_format_is_frozen() {
    let read = read("t.csv", "t;d;n\nx;31/01/2025;1 234,5\n");
    let n = json!({"decimal": ",", "money": true, "amounts": true, "spaced": true});
    assert_eq!(read.extracted().position.as_ref().unwrap()["readings"], json!({"d": {"date_order": "dmy"}, "n": n}));
}
