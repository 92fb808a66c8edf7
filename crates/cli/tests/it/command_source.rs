//! A command as a source. The Python package's tests cover its output in Arrow.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::pair::wait_until;
use crate::support::{Folder, Run};

/// The sync `t` of a program that notes its variables, prints the file `out`, and then runs the file `end`.
fn project(keys: &str) -> Folder {
    let folder = Folder::new();
    folder
        .script("gen.sh", "echo \"$ALLUVION_TABLE ${ALLUVION_CURSOR-none}\" >asked; cat out; . ./end")
        .write("end", "");
    let source = "{type: command, command: [./gen.sh, '${TOKEN:-none}']}";
    folder.write("alluvion.yml", format!("syncs: {{t: {{source: {source}, destination: warehouse.duckdb, {keys}}}}}"));
    folder
}

fn live(folder: &Folder, columns: &str) -> Value {
    folder.rows(&format!("select {columns} from t where not _sync_deleted order by all"))
}

#[test]
fn only_exit_code_zero_makes_the_output_complete() {
    let folder = project("key: id").with_variables([("TOKEN", "s3cret-token".to_owned())]);
    folder.write("out", "id\n1\n2\n3\n").ok("run");
    folder.write(".env", "OTHER=hunter2");
    for (end, words) in [
        ("echo \"no luck with $1 or $OTHER\" >&2; exit 3", "no luck with"),
        ("printf '\"cut'; kill -9 $$", "signal: 9"),
    ] {
        let run =
            folder.write("out", "id\n1\n2\n").write("end", end).run("run").exits(1).says("gen.sh failed").says(words);
        assert!(!run.stderr.contains("s3cret"), "{run:?}");
    }
    assert_eq!(live(&folder, "id"), json!([[1], [2], [3]]));
    assert!(!folder.ok("jobs warehouse.duckdb --json").says("gen.sh failed").stdout.contains("hunter2"));
    folder.write("end", "").run("verify").exits(3);
    folder.ok("run");
    assert_eq!(live(&folder, "id"), json!([[1], [2]]));
}

#[test]
fn the_bookmark_moves_only_with_a_commit() {
    let folder = project("key: id, cursor: meta.v").with_variables([("ALLUVION_CURSOR", "99".to_owned())]);
    let record = |id: u32, version: u32| format!("{}\n", json!({"id": id, "meta": {"v": version}}));
    folder.write("out", record(1, 10) + &record(2, 9)).ok("run");
    assert_eq!(folder.read("asked"), "t none\n");
    folder.write("out", record(3, 11)).write("end", "exit 1").run("run").exits(1);
    // A merge takes a late record too.
    folder.write("out", record(4, 2)).write("end", "").ok("run");
    assert_eq!((folder.read("asked").as_str(), live(&folder, "id")), ("t 10\n", json!([[1], [2], [4]])));

    folder.write("out", record(5, 3) + &record(6, 30)).ok("run --table t --from 3 --to 5");
    assert_eq!((folder.read("asked").as_str(), live(&folder, "id")), ("t 3\n", json!([[1], [2], [4], [5]])));
    folder.write("out", "").ok("run");
    assert_eq!(folder.read("asked"), "t 10\n");
}

#[test]
fn append_takes_each_record_once_whatever_the_program_repeats() {
    let as_json = |id: &str, day: &str| json!({"id": id, "day": day}).to_string();
    let as_csv = |id: &str, day: &str| format!("{id};{day}");
    for (header, line) in [("", &as_json as &dyn Fn(&str, &str) -> String), ("id;day\n", &as_csv)] {
        let (folder, mut out) = (project("cursor: day"), header.to_owned());
        for added in [&[("a", "2025-01-01"), ("b", "2025-01-02")][..], &[("c", "2025-01-02"), ("d", "2025-01-03")], &[]]
        {
            out.extend(added.iter().map(|(id, day)| line(id, day) + "\n"));
            folder.write("out", &out).ok("run");
        }
        assert_eq!(live(&folder, "id"), json!([["a"], ["b"], ["c"], ["d"]]));
        assert_eq!(folder.read("asked"), "t 2025-01-03\n");
    }
}

#[test]
fn append_knows_a_record_however_it_is_spelled() {
    let folder = project("cursor: at");
    for out in [
        r#"{"id": 1, "at": "2025-01-02T10:00:00Z", "price": 1.50, "tags": [{"n": 100}]}"#,
        r#"{"tags": [{"n": 1e2}], "new": null, "price": 1.5, "at": "2025-01-02T11:00:00.000+01:00", "id": 1.0}"#,
        r#"{"id": 1, "at": "2025-01-02T10:00:00Z", "price": 1.5, "tags": [{"n": 10}]}"#,
    ] {
        folder.write("out", out).ok("run");
    }
    assert_eq!(folder.rows("select n::int from t__tags order by 1"), json!([[10], [100]]));
    folder.write("out", r#"{"id": 2, "at": "2025-01-01T00:00:00Z"}"#).run("run").exits(1).says("is new, and append");
}

#[test]
fn recent_records_by_the_local_clock_are_appended_once_in_whichever_runs_they_come() {
    let folder = project("cursor: at").with_variables([("TZ", "WEST8".to_owned())]);
    let line = |id: i64| {
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(8 * 60 + id);
        format!("{id},{}\n", time.strftime("%FT%T"))
    };
    let (first, late, other) = (line(1), line(5), line(3));
    for lines in [first.clone(), String::new(), other.clone(), late + &first + &other] {
        folder.write("out", format!("id,at\n{lines}")).ok("run");
    }
    assert_eq!(live(&folder, "id"), json!([[1], [3], [5]]));
}

#[test]
fn append_remembers_a_null_or_future_cursor_while_the_bookmark_moves_on() {
    for keys in ["cursor: at", "cursor: at, lookback: 1h"] {
        let folder = project(keys);
        for lines in ["1,\n2,2999-01-01\n3,2020-01-01\n", "4,2021-01-01\n", "1,\n2,2999-01-01\n"] {
            folder.write("out", format!("id,at\n{lines}")).ok("run");
        }
        assert_eq!(live(&folder, "id"), json!([[1], [2], [3], [4]]));
    }
}

#[test]
fn append_tells_all_texts_apart() {
    let folder = project("cursor: at");
    for value in [json!("PTS"), json!("PTSS"), json!(""), json!(null)] {
        folder.write("out", json!({"at": 1, "v": value}).to_string()).ok("run");
    }
    assert_eq!(live(&folder, "v"), json!([[""], ["PTS"], ["PTSS"], [null]]));
}

#[test]
fn a_replaced_table_is_appended_to_only_after_a_full_refresh() {
    let folder = project("cursor: id");
    let by_cursor = folder.read("alluvion.yml");
    folder.write("alluvion.yml", by_cursor.replace("cursor: id", "")).write("out", "id\n1\n").ok("run");
    folder.write("alluvion.yml", by_cursor).run("run").exits(2).says("would store its rows again");
    folder.ok("run --full-refresh");
    folder.write("out", "id\n1\n2\n").ok("run");
    assert_eq!(live(&folder, "id"), json!([[1], [2]]));
}

#[test]
fn a_cursor_whose_dates_do_not_sort_is_refused() {
    let folder = project("cursor: day");
    folder.write("out", "{\"day\": \"31/01/2025\"}\n").run("run").exits(1).says("`31/01/2025`").says("ISO 8601");
    // CSV has its dates read first.
    folder.write("out", "id,day\n1,31/01/2025\n").ok("run");
    folder.write("out", "id,day\n2,01/04/2025\n").ok("run");
    assert_eq!(live(&folder, "id"), json!([[1], [2]]));
}

#[test]
fn a_history_gets_no_version_twice() {
    let folder = project("key: id, cursor: day, mode: history");
    folder.write("out", "id,v,day\n");
    for line in ["1,a,2025-01-01\n", "1,b,2025-01-02\n", "", "1,c,2025-01-03\n"] {
        folder.write("out", folder.read("out") + line).ok("run");
    }
    assert_eq!(folder.rows("select v from t order by _sync_valid_from, _sync_valid_to"), json!([["a"], ["b"], ["c"]]));
}

#[test]
fn a_bad_record_or_a_preview_ends_the_program() {
    let folder = project("key: id");
    folder.write("out", "{\"id\": 1}\n").write("end", "yes '{\"id\": 2}'").ok("discover --preview").says("bigint");
    folder.write("end", "yes '{broken'").run("run").exits(1).says("input line 2");
}

#[test]
fn a_map_is_an_argument_too_and_its_mistakes_are_named() {
    let folder = Folder::new();
    let sync = |source: Value, flags: &str| folder.run(&format!("sync '{source}' warehouse.duckdb {flags}"));
    let echo = json!({"type": "command", "command": ["echo", "7"], "header": false});
    sync(echo.clone(), "").exits(2).says("needs a name");
    sync(echo.clone(), "--table t --sheet a").exits(2).says("only for these types of source: file");
    sync(json!({"type": "command", "command": "./absent"}), "--table t").exits(2).says("cannot run ./absent");
    sync(echo, "--table t").exits(0);
    assert_eq!(folder.rows("select #1 from t"), json!([[7]]));
}

#[test]
fn a_signal_that_repeats_the_callers_stop_lets_the_job_end_cleanly() {
    let folder = project("key: id");
    // The program is told to end once the stop has been seen, and only then sends the signal.
    let end = "trap 'kill -INT $PPID; sleep 0.5; exit 1' TERM; touch waits; while :; do sleep 0.05; done";
    folder.write("out", "").write("end", end).write("arguments", "[\"run\"]");
    let mut call = folder.command("call arguments").stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the program waits", || folder.path("waits").exists());
    drop(call.stdin.take());
    Run::from(call.wait_with_output().unwrap()).exits(1).says("stopped by its caller");
    assert_eq!(folder.rows("select count(finished_at) from _alluvion.jobs"), json!([[1]]));
}

#[test]
fn a_later_signal_ends_the_process_at_once() {
    let folder = project("key: id");
    let end =
        "trap 'while kill -TERM $PPID; do sleep 0.3; done; exit' TERM; kill -TERM $PPID; while :; do sleep 0.05; done";
    folder.write("out", "").write("end", end).run("run").exits(1);
    assert_eq!(folder.rows("select count(*), count(finished_at) from _alluvion.jobs"), json!([[1, 0]]));
}

#[test]
fn a_boolean_cursor_is_no_number() {
    let folder = project("key: id, cursor: done");
    folder.write("out", r#"{"id": 1, "done": true}"#).write("end", "echo $ALLUVION_CURSOR_TYPE >type").ok("run");
    folder.ok("run");
    assert_eq!([folder.read("asked"), folder.read("type")], ["t true\n", "text\n"]);
}

#[test]
fn append_stops_at_a_record_that_is_new_below_the_bookmark() {
    let folder = project("cursor: u");
    let run = |values: &[u32]| {
        folder.write("out", String::from_iter(values.iter().map(|u| format!("{}\n", json!({"u": u}))))).run("run")
    };
    for values in [&[1, 2, 5][..], &[1, 2, 5, 6], &[6, 7], &[1, 2, 5, 6, 7]] {
        let run = run(values).exits(0);
        assert!(!format!("{run:?}").contains("left out"), "{run:?}");
    }
    run(&[5, 6, 7]).exits(0).says("left out 2 records whose `u`");
    // An old record may have been edited.
    run(&[2, 3, 5, 6, 7]).exits(0).says("left out 4 records whose `u`");
    run(&[1, 2, 3, 5, 6, 7, 8]).exits(1).says("`key`").says("--full-refresh");
    assert_eq!(live(&folder, "u"), json!([[1], [2], [5], [6], [7]]));
    folder.ok("run --full-refresh");
    run(&[1, 2, 3, 5, 6, 7, 8, 9]).exits(0);
    assert_eq!(live(&folder, "u"), json!([[1], [2], [3], [5], [6], [7], [8], [9]]));
}
