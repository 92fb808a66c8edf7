//! `.env`, and what `${...}` can hold.

use serde_json::{Value, json};

use super::project;
use crate::support::{Folder, Run};

fn with_note(note: &str) -> Folder {
    project(&format!(
        "syncs: {{s: {{source: orders.csv, destination: warehouse.duckdb, add_columns: {{note: '{note}'}}}}}}"
    ))
}

#[track_caller]
fn note_after(folder: &Folder, arguments: &str) -> Value {
    folder.ok(arguments);
    folder.rows("select distinct note from orders")[0][0].clone()
}

#[test]
fn the_real_environment_wins_over_the_file() {
    let folder = with_note("${A} ${B:-unset}");
    folder.write(".env", "A=dev\nB=dev\n").write("prod.env", "A=prod\n");
    assert_eq!(note_after(&folder, "run"), "dev dev");
    assert_eq!(note_after(&folder, "run --env-file prod.env"), "prod unset");
    assert_eq!(note_after(&folder.with_variables([("A", "real".to_owned())]), "run"), "real dev");
}

#[test]
fn the_file_beside_the_project_reaches_programs_too() {
    let folder = Folder::new();
    let sync = "source: a.csv, destination: w.duckdb, after: {command: [sh, -c, 'echo $A > seen']}";
    folder.write("sub/alluvion.yml", format!("syncs: {{s: {{{sync}}}}}")).write("sub/a.csv", "a\n1\n");
    folder.write("sub/.env", "A=beside").write(".env", "A=here").ok("run -c sub");
    assert_eq!(folder.read("sub/seen"), "beside\n");
}

#[test]
fn env_files_are_read_as_people_write_them() {
    let folder = with_note("<${A}>");
    let in_utf16: Vec<u8> = "\u{feff}A=ü\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, value) in [
        (&b"\xef\xbb\xbf# first\r\n\r\nexport A = two words # why\r\n"[..], "two words"),
        (&in_utf16, "ü"),
        (b"A=pa$$w0rd#1=$HOME", "pa$$w0rd#1=$HOME"),
        (b"A='${{B} \\n' # kept", "${B} \\n"),
        (b"B=b\nPASSED_ON\nC=${NOT_SET}\nA=\"${B}\\n\\\"x\"", "b\n\"x"),
        (b"A=\"one\ntwo\"\nB=", "one\ntwo"),
        (b"A=first\nA=C:\\new\\last", "C:\\new\\last"),
        (b"# a=b\nA=", ""),
    ] {
        assert_eq!(note_after(folder.write(".env", content), "run"), format!("<{value}>"));
    }
    for (content, message) in [
        ("A=1\nA: hunter2", "line 2: this is not a line like NAME=value"),
        ("\nA='hunter2", "line 2: the value's quote"),
    ] {
        let run = folder.write(".env", content).run("run").exits(2).says(message);
        assert!(!run.stderr.contains("hunter2"));
    }
    folder.run("run --env-file none.env").exits(2).says("cannot read none.env");
}

#[test]
fn a_value_comes_from_a_default_or_a_file() {
    let folder = with_note("${EMPTY:-a} ${NO:-${NOR:-b}} ${NO:-}${file:secret} ${file:none:-c}")
        .with_variables([("EMPTY", String::new())]);
    assert_eq!(note_after(folder.write("secret", "s3cr3t\r\n"), "run"), "a b s3cr3t c");
    with_note("${file:none}").run("run").exits(2).says("line 1: cannot read the file none");
    with_note("${file:/dev/zero}").run("run").exits(2).says("too large");
    with_note("${A-b}").run("run").exits(2).says("${NAME:-default}");

    let folder = project("syncs: {s: {source: orders.csv, destination: w.duckdb, mode: '${file:secret}'}}");
    let run = folder.write("secret", "hunter2\n").run("run").exits(2).says("${file:secret}");
    assert!(!run.stderr.contains("hunter2"));
}

#[test]
fn a_command_needs_only_the_variables_of_what_it_opens() {
    let folder = project(
        "
syncs:
  a: {source: '${FROM}', destination: '${TO}', alerts: {type: webhook, url: '${HOOK}'}}
  b: {source: orders.csv, destination: other.duckdb}
",
    );
    let (from, to, hook) = (("FROM", "orders.csv"), ("TO", "warehouse.duckdb"), ("HOOK", "http://127.0.0.1:9/"));
    let run = |arguments, variables: &[(&str, &str)]| {
        Run::from(folder.command(arguments).envs(variables.iter().copied()).output().unwrap())
    };
    run("run", &[from, to]).exits(2).says("HOOK is not set");
    assert!(!folder.path("other.duckdb").exists());
    run("run b", &[]).exits(0);
    run("run a", &[from, to, hook]).exits(0);
    run("discover", &[from]).exits(0);
    run("verify", &[from, to]).exits(0);
    run("verify", &[to]).exits(2).says("FROM is not set");
    for command in ["status", "jobs", "schema", "reset --sync a --table orders"] {
        run(command, &[to]).exits(0);
        run(command, &[from]).exits(2).says("TO is not set");
    }
    assert_eq!(run("status --json", &[to]).json()["tables"][0]["status"], json!("succeeded"));
    run("serve --listen 127.0.0.1:0", &[from, to]).exits(2).says("HOOK is not set");
}
