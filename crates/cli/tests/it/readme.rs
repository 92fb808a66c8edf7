//! The README's first example, run as it is written.

use std::process::Command;

use crate::support::{Folder, Run, checkout};

#[test]
fn the_first_example_prints_what_the_readme_shows() {
    let readme = std::fs::read_to_string(checkout("README.md")).unwrap();
    let block = |kind: &str| readme.split(&format!("```{kind}\n")).nth(1).unwrap().split("```").next().unwrap();
    let folder = Folder::new();
    folder.write("examples/orders.jsonl", std::fs::read(checkout("examples/orders.jsonl")).unwrap());
    let script = block("sh").replace("scripts/alluvion", "\"$ALLUVION\"");
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).env("ALLUVION", env!("CARGO_BIN_EXE_alluvion")).current_dir(folder.path(""));
    Run::from(shell.output().unwrap()).exits(0).says(block("text"));
}
