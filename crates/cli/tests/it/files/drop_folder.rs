//! Files that arrive, are corrected and are moved away, under `extract: incremental`.

use std::collections::BTreeMap;

use alluvion_testing::postgres::Server;
use alluvion_testing::snowflake;
use serde_json::json;

use crate::sample::{covering, one_of, some};
use crate::site::Site;
use crate::support::{Folder, Run, WAREHOUSE};

impl Folder {
    fn drop_sync(&self, flags: &str) -> Run {
        self.sync("in/*.csv", &format!("--table t --extract incremental {flags}"))
    }

    fn remove(&self, name: &str) -> &Self {
        std::fs::remove_file(self.path(name)).unwrap();
        self
    }
}

/// The rows of one file, each an id and a value.
type Rows = Vec<(u8, u32)>;

/// Files come, change and leave at random. After each run, the table has what reading them all in their order would give.
fn history(destination: &str, flags: &str, seed: u64, runs: usize) {
    let (folder, mut random, is_keyed) = (Folder::new(), fastrand::Rng::with_seed(seed), flags.contains("--key"));
    // In the order of arrival, and whether each is still there.
    let (mut files, mut next_value): (Vec<(Rows, bool)>, u32) = (Vec::new(), 0);
    for run in 0..runs {
        // Only the first two leave. They have keys of their own, since no value can come back from a file that is gone.
        let first_there = files.iter().take_while(|(_, is_there)| !is_there).count();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(first_there..=files.len());
            let mut ids: Vec<u8> = (0..8).collect();
            random.shuffle(&mut ids);
            let ids = ids.into_iter().take(random.usize(1..5));
            let rows: Rows = ids
                .zip(next_value..)
                .map(|(id, value)| (if at < 2 { 100 + 10 * at as u8 + id } else { id }, value))
                .collect();
            next_value += 5;
            let line = |(id, value): &(u8, u32)| format!("{{\"id\": {id}, \"v\": {value}, \"tags\": [{value}]}}\n");
            folder.write(&format!("in/{at:02}.jsonl"), rows.iter().map(line).collect::<String>());
            files.resize(files.len().max(at + 1), (Vec::new(), true));
            files[at].0 = rows;
        }
        let sync =
            format!("sync 'in/*.jsonl' '{destination}' --table t --extract incremental --allow-mass-delete {flags}");
        folder.ok(&if is_keyed { sync } else { format!("{sync} --changed-files replace") });
        let mut rows: Rows = files.iter().flat_map(|(rows, _)| rows.clone()).collect();
        if is_keyed {
            rows = BTreeMap::from_iter(rows).into_iter().collect();
        }
        let mut values: Vec<[u32; 1]> = rows.into_iter().map(|(_, value)| [value]).collect();
        values.sort_unstable();
        let is_live = if flags.contains("sdc") { "true" } else { "not _sync_deleted" };
        for query in ["v from t", "value from t__tags"] {
            let stored = folder.rows_in(destination, &format!("select {query} where {is_live} order by 1"));
            assert_eq!(stored, json!(values), "seed {seed}, run {run}, {flags}: {files:?}");
        }
        if first_there < files.len().min(2) && random.bool() {
            folder.remove(&format!("in/{first_there:02}.jsonl"));
            files[first_there].1 = false;
        }
    }
}

#[test]
fn the_table_follows_a_random_history_of_files() {
    let all = ["", "--key id", "--key id --system-columns sdc", "--system-columns sdc"]
        .map(|flags| [(flags, false), (flags, true)]);
    let cases = covering(all.concat(), 1, |(flags, in_postgres)| vec![flags.to_string(), in_postgres.to_string()]);
    for (seed, (flags, in_postgres)) in (1..).zip(some(cases, 1, 3)) {
        history(&if in_postgres { Server::shared().database().url() } else { WAREHOUSE.to_owned() }, flags, seed, 10);
    }
}

#[test]
fn so_it_does_in_the_stand_in_for_snowflake() {
    let server = snowflake::Server::shared();
    for flags in one_of(["", "--key id"]) {
        history(&snowflake::url(server.port(), &server.database()), flags, 3, 5);
    }
}

#[test]
fn a_corrected_file_replaces_its_own_rows_and_no_other_is_read() {
    for (flags, all_rows) in [("", 4), ("--key id", 5)] {
        let folder = Folder::new();
        folder
            .write("in/a.csv", "id,v\n0,a\n1,a\n2,a\n")
            .write("in/b.csv", "id,v\n3,b\n")
            .write("in/c.csv", "id,v\n4,c\n");
        folder.drop_sync(flags).exits(0);
        let columns = folder.columns("t");
        folder.remove("in/c.csv").write("in/a.csv", "id,v\n0,a\n1,mended\n");
        let run = folder.drop_sync(&format!("{flags} --json")).exits(0);
        assert_eq!(run.json()["jobs"][0]["tables"][0]["read"], 2);
        assert_eq!(folder.table("t"), json!([[0, "a"], [1, "mended"], [3, "b"], [4, "c"]]));
        assert_eq!((folder.rows("select count(*) from t"), folder.columns("t")), (json!([[all_rows]]), columns));
    }
}

#[test]
fn a_correction_leaves_the_rows_of_a_later_file_that_has_been_moved_away() {
    let folder = Folder::new();
    folder
        .write("in/a.csv", "id,v\n1,a\n2,a\n3,a\n")
        .write("in/b.csv", "id,v\n1,b\n2,b\n")
        .drop_sync("--key id")
        .exits(0);
    folder.remove("in/b.csv").write("in/a.csv", "id,v\n1,mended\n3,mended\n").drop_sync("--key id").exits(0);
    assert_eq!(folder.table("t"), json!([[1, "b"], [2, "b"], [3, "mended"]]));
}

#[test]
fn a_repaired_row_still_belongs_to_its_file() {
    let folder = Folder::new();
    folder.write("in/a.csv", "id,v\n1,a\n2,a\n3,a\n4,a\n").drop_sync("--key id").exits(0);
    folder.execute("update t set v = 'wrong' where id = 1");
    folder.ok(&format!("verify 'in/*.csv' {WAREHOUSE} --table t --repair"));
    folder.write("in/a.csv", "id,v\n3,a\n4,a\n").drop_sync("--key id").exits(0);
    assert_eq!(folder.table("t"), json!([[3, "a"], [4, "a"]]));
}

#[test]
fn a_name_that_is_used_again_keeps_its_rows_under_changed_files_add() {
    let folder = Folder::new();
    folder.write("in/today.csv", "id\n1\n").drop_sync("--changed-files add").exits(0);
    folder.write("in/today.csv", "id\n2\n").drop_sync("--changed-files add").exits(0);
    assert_eq!(folder.table("t"), json!([[1], [2]]));
}

#[test]
fn a_file_that_is_emptied_or_cut_off_takes_nothing_back() {
    let folder = Folder::new();
    folder.write("in/a.csv", "id,v\n1,a\n2,a\n").drop_sync("").exits(0);
    folder.write("in/a.csv", "").drop_sync("").exits(0).says("its earlier rows stay");
    folder.write("in/a.csv", "id,v\n1,b\n2").drop_sync("--on-error reject").exits(1).says("counts as cut off");
    assert_eq!(folder.table("t"), json!([[1, "a"], [2, "a"]]));
}

#[test]
fn where_rows_cannot_be_told_apart_all_files_are_read_again_or_the_table_stops() {
    let ids = |folder: &Folder, destination: &str| {
        if destination != WAREHOUSE {
            folder.sync(destination, "--table t --include id").exits(0);
        }
        folder.rows("select id from t order by id")
    };
    for (destination, flags) in [(WAREHOUSE, "--system-columns none"), ("out/", "")] {
        let (folder, sync) =
            (Folder::new(), format!("sync 'in/*.csv' {destination} --table t --extract incremental {flags}"));
        folder.write("in/a.csv", "id\n1\n2\n").write("in/b.csv", "id\n3\n").ok(&sync);
        folder.write("in/a.csv", "id\n1\n4\n").ok(&sync);
        assert_eq!(ids(&folder, destination), json!([[1], [3], [4]]));
        folder.remove("in/b.csv").write("in/a.csv", "id\n1\n5\n");
        folder
            .run(&sync)
            .exits(1)
            .says("in/a.csv has changed, but its earlier rows cannot be replaced")
            .says("--changed-files add");
        assert_eq!(ids(&folder, destination), json!([[1], [3], [4]]));
    }
}

#[test]
fn an_empty_folder_is_no_error_and_its_table_keeps_its_name() {
    let (folder, flags) = (Folder::new(), "--extract incremental");
    folder.sync("in/*.csv", flags).exits(1).says("no file matches");
    std::fs::create_dir(folder.path("in")).unwrap();
    folder.sync("in", flags).exits(0);
    folder.sync("in/*.csv", flags).exits(0).says("no file has arrived");
    folder.write("in/jan.csv", "id\n1\n").sync("in/*.csv", flags).exits(0);
    folder.remove("in/jan.csv").sync("in/*.csv", flags).exits(0);
    folder.sync("in/*.csv", &format!("{flags} --full-refresh")).exits(1);
    folder.sync("in/*.csv", "").exits(1).says("no file matches");
    folder.write("in/feb.csv", "id\n2\n").sync("in/*.csv", flags).exits(0);
    assert_eq!(folder.rows("select table_name from _alluvion.heads"), json!([["jan"]]));
    folder.sync("in", &format!("{flags} --table jan")).exits(0);
    assert_eq!(folder.table("jan"), json!([[1], [2]]));
}

#[test]
fn a_long_list_of_files_is_remembered() {
    let folder = Folder::new();
    for n in 0..1100 {
        folder.write(&format!("in/{n}.csv"), format!("id\n{n}\n"));
    }
    folder.drop_sync("").exits(0);
    let run = folder.write("in/7.csv", "id\n-7\n").drop_sync("--changed-files replace --json").exits(0);
    assert_eq!(run.json()["jobs"][0]["tables"][0]["read"], 1);
    assert_eq!(folder.rows("select count(*), min(id) from t"), json!([[1100, -7]]));
}

#[test]
fn a_name_that_is_back_with_other_content_has_to_be_explained() {
    for (choice, rows) in [("add", json!([[1], [2]])), ("replace", json!([[2]]))] {
        let folder = Folder::new();
        folder.write("in/today.csv", "id\n1\n").drop_sync("").exits(0);
        folder.remove("in/today.csv").drop_sync("").exits(0);
        folder.write("in/today.csv", "id\n2\n").drop_sync("").exits(1).says("is back with other content");
        folder.drop_sync(&format!("--changed-files {choice}")).exits(0);
        assert_eq!(folder.table("t"), rows);
    }
}

#[test]
fn so_has_a_partition_that_is_written_anew() {
    for (choice, rows) in [("add", json!([[1, 5], [2, 5]])), ("replace", json!([[2, 5]]))] {
        let folder = Folder::new();
        folder.write("in/day=5/part-0-aa11.csv", "id\n1\n");
        let sync = |flags: &str| folder.sync("in/*/*.csv", &format!("--table t --extract incremental {flags}"));
        sync("").exits(0);
        folder.remove("in/day=5/part-0-aa11.csv");
        if choice == "add" {
            sync("").exits(0);
        }
        folder.write("in/day=5/part-0-bb22.csv", "id\n2\n");
        sync("").exits(1).says("its folder has new parts");
        sync(&format!("--changed-files {choice}")).exits(0);
        assert_eq!(folder.table("t"), rows);
    }
}

#[test]
fn a_new_file_is_not_taken_for_one_that_is_gone() {
    let folder = Folder::new();
    folder.write("in/a.csv", "id\n1\n").drop_sync("").exits(0);
    folder.remove("in/a.csv").drop_sync("").exits(0);
    folder.write("in/b.csv", "id\n1\n2\n").drop_sync("").exits(0);
    assert_eq!(folder.table("t"), json!([[1], [1], [2]]));

    let flags = "--extract incremental";
    folder.write("lake/stock/day=1/part-0.csv", "n\n7\n").sync("lake", flags).exits(0);
    folder
        .remove("lake/stock/day=1/part-0.csv")
        .write("lake/stock/day=2/part-0.csv", "n\n7\n")
        .sync("lake", flags)
        .exits(0);
    assert_eq!(folder.table("stock"), json!([[7, 1], [7, 2]]));
}

#[test]
fn an_emptied_file_keeps_its_rows_through_the_correction_of_another() {
    for (flags, code) in [("--key id", 0), ("--system-columns none", 1)] {
        let folder = Folder::new();
        folder
            .write("in/a.csv", "id\n1\n2\n")
            .write("in/b.csv", "id\n3\n")
            .write("in/c.csv", "id\n1\n")
            .drop_sync(flags)
            .exits(0);
        folder.write("in/a.csv", "id\n4\n").write("in/b.csv", "").drop_sync(flags).exits(code);
        assert_eq!(
            folder.rows("select count(*) from t where id = 3 and not to_json(t) like '%deleted\":true%'"),
            json!([[1]])
        );
    }
}

#[test]
fn a_correction_does_not_undo_what_was_added_to_another_file() {
    for is_at_once in [true, false] {
        let folder = Folder::new();
        folder
            .write("in/a.csv", "id,v\n1,a\n")
            .write("in/b.csv", "id,v\n1,b\n5,b\n")
            .write("in/c.csv", "id,v\n7,c\n8,c\n");
        folder.drop_sync("--key id").exits(0);
        folder.write("in/a.csv", "id,v\n1,a\n5,newest\n");
        if !is_at_once {
            folder.drop_sync("--key id").exits(0);
        }
        folder.write("in/c.csv", "id,v\n7,mended\n").drop_sync("--key id").exits(0);
        assert_eq!(folder.table("t"), json!([[1, "b"], [5, "newest"], [7, "mended"]]), "{is_at_once}");
    }
}

#[test]
fn a_corrected_file_wins_a_key_only_as_it_would_in_a_new_load() {
    let after = |flags: &str, files: &[&str], corrections: &[(usize, &str)]| {
        let folder = Folder::new();
        let write = |(at, rows): (usize, &str)| folder.write(&format!("in/{at}.csv"), format!("id,v,gone\n{rows}"));
        for file in files.iter().copied().enumerate() {
            write(file).drop_sync(flags).exits(0);
        }
        for correction in corrections {
            write(*correction);
        }
        folder.drop_sync(flags).exits(0);
        folder.rows("select id, v from t where not _sync_deleted order by id")
    };
    assert_eq!(after("--key id --cursor v", &["1,1,\n", "1,5,\n"], &[(0, "1,9,\n")]), json!([[1, 9]]));
    let deletes = "--key id --deleted-field gone --deletes hard";
    assert_eq!(after(deletes, &["1,1,\n2,2,\n", "1,1,true\n"], &[(0, "1,1,\n2,7,\n")]), json!([[2, 7]]));
    let files = ["1,1,\n", "1,2,\n", "1,3,\n2,3,\n"];
    assert_eq!(after("--key id", &files, &[(0, "1,9,\n"), (2, "2,3,\n")]), json!([[1, 2], [2, 3]]));
}

#[test]
fn load_times_that_an_adopted_column_rounds_are_not_relied_on() {
    let (folder, database) = (Folder::new(), Server::shared().database());
    database.sql("create table t (id bigint, _sdc_batched_at timestamp(0))");
    let sync =
        format!("sync 'in/*.csv' '{}' --table t --extract incremental --system-columns sdc --adopt", database.url());
    folder.write("in/a.csv", "id\n1\n").ok(&sync);
    folder.write("in/a.csv", "id\n2\n").ok(&format!("{sync} --changed-files replace"));
    assert_eq!(folder.rows_in(&database.url(), "select id from t"), json!([[2]]));
}

#[test]
fn a_takeover_with_no_new_file_is_remembered() {
    let folder = Folder::new();
    folder.write("in/a.csv", "id\n1\n").execute("create table t as select 1::bigint as id");
    folder.drop_sync("--adopt --resume-from 2999-01-01").exits(0);
    folder.write("in/b.csv", "id\n2\n").drop_sync("").exits(0);
    assert_eq!(folder.rows("select id from t order by id"), json!([[1], [2]]));
}

#[test]
fn a_file_that_has_grown_is_no_newer_in_its_earlier_rows() {
    let folder = Folder::new();
    for (name, rows) in [("a", "1,old\n"), ("b", "1,new\n2,b\n"), ("a", "1,old\n2,grown\n"), ("b", "2,b\n1,new\n")] {
        folder.write(&format!("in/{name}.csv"), format!("id,v\n{rows}")).drop_sync("--key id").exits(0);
    }
    assert_eq!(folder.table("t"), json!([[1, "new"], [2, "grown"]]));
    folder.write("in/a.csv", "id,v\n1,old\n2,mended\n").drop_sync("--key id").exits(0);
    assert_eq!(folder.table("t"), json!([[1, "new"], [2, "mended"]]));
}

#[test]
fn numbered_files_may_be_moved_away_as_others_come() {
    let folder = Folder::new();
    folder.write("in/part-1.csv", "id\n1\n").drop_sync("").exits(0);
    folder.remove("in/part-1.csv").write("in/part-2.csv", "id\n2\n").drop_sync("").exits(0);
    assert_eq!(folder.table("t"), json!([[1], [2]]));
}

#[test]
fn a_part_that_a_pattern_hides_keeps_its_rows() {
    let folder = Folder::new();
    for part in [1, 2] {
        let flags = format!("--table t --extract incremental --changed-files replace --pattern part-{part}");
        folder.write(&format!("in/day=5/part-{part}.csv"), format!("id\n{part}\n")).sync("in", &flags).exits(0);
    }
    assert_eq!(folder.table("t"), json!([[1, 5], [2, 5]]));
}

#[test]
fn a_late_file_overwrites_no_row_with_a_greater_cursor() {
    let (database, account) = (Server::shared().database(), snowflake::Server::shared());
    for (destination, mode) in [
        (WAREHOUSE.to_owned(), "merge"),
        (WAREHOUSE.to_owned(), "history"),
        (database.url(), "merge"),
        ("iceberg://lake".to_owned(), "merge"),
        (snowflake::url(account.port(), &account.database()), "merge"),
    ] {
        let folder = Folder::new();
        let sync = |name: &str, records: &[(u8, &str, u8)]| {
            let line = |(id, tag, day): &(u8, &str, u8)| {
                format!("{}\n", json!({"id": id, "tags": [tag], "at": format!("2026-01-0{day}")}))
            };
            folder.write(&format!("in/{name}.jsonl"), records.iter().map(line).collect::<String>());
            folder.ok(&format!("sync 'in/*.jsonl' '{destination}' --table t --key id --cursor at --mode {mode}"));
            folder.ok(&format!("verify 'in/*.jsonl' '{destination}' --table t --key id --cursor at --mode {mode}"));
        };
        sync("b", &[(1, "new", 5), (2, "old", 1)]);
        sync("a", &[(1, "old", 2), (2, "new", 2), (3, "new", 1)]);
        let current = if mode == "history" { "_sync_valid_to is null" } else { "not _sync_deleted" };
        let tags = || folder.rows_in(&destination, &format!("select value from t__tags where {current} order by 1"));
        assert_eq!(tags(), json!([["new"], ["new"], ["new"]]), "{destination} {mode}");
        // A correction may lower a cursor.
        sync("b", &[(1, "set back", 3), (2, "old", 1)]);
        assert_eq!(tags(), json!([["new"], ["new"], ["set back"]]), "{destination} {mode}");
    }
}

#[test]
fn a_late_file_brings_no_deleted_record_back() {
    let (folder, flags) = (Folder::new(), "--key id --cursor n --deleted-field gone");
    folder.write("in/b.csv", "id,n,gone\n1,2,true\n2,1,false\n").drop_sync(flags).exits(0);
    folder.write("in/a.csv", "id,n,gone\n1,1,false\n").drop_sync(flags).exits(0);
    assert_eq!(folder.rows("select id, _sync_deleted from t order by id"), json!([[1, true], [2, false]]));
}

#[test]
fn numbers_in_the_names_of_files_sort_by_value() {
    let folder = Folder::new();
    folder.write("in/export_9.csv", "id,v\n1,old\n").write("in/export_10.csv", "id,v\n1,new\n");
    folder.drop_sync("--key id").exits(0);
    assert_eq!(folder.rows("select v from t"), json!([["new"]]));
}

#[test]
fn files_that_the_file_destination_has_replaced_do_not_keep_their_rows_unasked() {
    let folder = Folder::new();
    let read = |flags: &str| folder.run(&format!("sync lake {WAREHOUSE} --extract incremental --key id {flags}"));
    let write = |content: &str, flags: &str| folder.write("t.csv", content).ok(&format!("sync t.csv lake/ {flags}"));
    write("id\n1\n", "--mode append");
    write("id\n2\n", "--mode append");
    read("").exits(0);
    // An old file expires.
    folder.remove("lake/t/t.v0000000001-00001.parquet");
    write("id\n3\n", "--mode append");
    read("").exits(0);

    write("id\n3\n4\n", "--mode append --full-refresh");
    read("").exits(1).says("its folder has new parts");
    read("--changed-files replace").exits(0);
    assert_eq!(folder.rows("select id from t where not _sync_deleted order by id"), json!([[3], [4]]));
}

#[test]
fn other_data_under_a_loaded_name_deletes_no_rows_unasked() {
    let csv = |numbers: std::ops::Range<u32>| numbers.fold("n\n".to_owned(), |text, n| format!("{text}{n}\n"));
    for (choice, rows) in [("add", 29), ("replace", 10)] {
        let folder = Folder::new();
        folder.write("in/today.csv", csv(0..5)).drop_sync("").exits(0);
        folder.write("in/today.csv", csv(0..20)).drop_sync("").exits(0);
        // A correction keeps some records.
        folder.write("in/today.csv", csv(1..20)).drop_sync("").exits(0);
        folder
            .write("in/today.csv", csv(100..110))
            .drop_sync("")
            .exits(1)
            .says("none of the records that it began with");
        assert_eq!(folder.rows("select count(*), max(n) from t"), json!([[19, 19]]));
        folder.drop_sync(&format!("--changed-files {choice}")).exits(0);
        assert_eq!(folder.rows("select count(*) from t"), json!([[rows]]));
    }
    let folder = Folder::new();
    folder.write("in/today.csv", csv(0..2)).drop_sync("--cursor n").exits(0);
    folder.write("in/today.csv", csv(2..3)).drop_sync("--cursor n").exits(1).says("--changed-files add");
}

#[test]
fn a_key_that_has_stayed_text_keeps_its_spelling_when_a_later_file_shows_how_to_read_it() {
    let folder = Folder::new();
    folder.write("in/1.csv", "day,n\n03/04/2025,1\n05/04/2025,2\n").drop_sync("--key day").exits(0);
    folder.write("in/2.csv", "day,n\n05/04/2025,3\n25/04/2025,4\n").drop_sync("--key day").exits(0);
    let live = || folder.rows("select day, n from t where not _sync_deleted order by n");
    assert_eq!(live(), json!([["03/04/2025", 1], ["05/04/2025", 3], ["25/04/2025", 4]]));
    folder.drop_sync("--key day --date-order dmy --full-refresh --allow-mass-delete").exits(0);
    assert_eq!(live(), json!([["2025-04-03", 1], ["2025-04-05", 3], ["2025-04-25", 4]]));
}

#[test]
fn neither_a_correction_nor_a_record_without_a_cursor_overwrites_another_files_newer_row() {
    let (folder, flags) = (Folder::new(), "--key id --cursor n");
    folder.write("in/a.csv", "id,n,v\n1,5,new\n").drop_sync(flags).exits(0);
    folder.remove("in/a.csv").write("in/b.csv", "id,n,v\n1,1,old\n2,1,typo\n").drop_sync(flags).exits(0);
    folder.write("in/b.csv", "id,n,v\n1,1,old\n2,1,new\n").drop_sync(flags).exits(0);
    folder.write("in/c.csv", "id,n,v\n1,,old\n3,1,new\n").drop_sync(flags).exits(0);
    assert_eq!(folder.rows("select v from t where not _sync_deleted"), json!([["new"], ["new"], ["new"]]));
}

#[test]
fn a_delete_without_a_cursor_follows_the_records_before_it() {
    let (folder, flags) = (Folder::new(), "--key id --cursor n --deleted-field gone");
    folder
        .write("in/a.csv", "id,n,gone\n1,9,false\n2,9,false\n2,,true\n3,,true\n3,1,false\n")
        .drop_sync(flags)
        .exits(0);
    folder.write("in/b.csv", "id,n,gone\n1,,true\n").drop_sync(flags).exits(0);
    assert_eq!(folder.rows("select id from t where not _sync_deleted"), json!([[3]]));
}

#[test]
fn a_correction_may_lower_a_cursor_in_a_table_without_system_columns() {
    let (folder, flags) = (Folder::new(), "--key id --cursor n --system-columns none");
    folder.write("in/a.csv", "id,n,v\n2,9,typo\n").drop_sync(flags).exits(0);
    folder.write("in/a.csv", "id,n,v\n2,2,fix\n").drop_sync(flags).exits(0);
    assert_eq!(folder.rows("select v from t"), json!([["fix"]]));
}

#[test]
fn a_short_file_that_is_overwritten_with_other_data_loses_no_row() {
    let folder = Folder::new();
    folder.write("in/today.csv", "day,total\n1,10\n").drop_sync("").exits(0);
    folder.write("in/today.csv", "day,total\n2,20\n").drop_sync("").exits(1).says("changed_files");
    folder.drop_sync("--changed-files add").exits(0);
    assert_eq!(folder.rows("select total from t order by 1"), json!([[10], [20]]));
}

#[test]
fn files_that_come_together_give_a_history_all_their_versions() {
    let (folder, flags) = (Folder::new(), "--key id --cursor day --mode history");
    let file = |day: u32, plan: &str| {
        folder.write(&format!("in/{day}.csv"), format!("id,day,plan\n1,2024-03-0{day},{plan}\n"))
    };
    for days in [[(1, "free"), (2, "pro")], [(4, "team"), (5, "free")]] {
        days.iter().for_each(|(day, plan)| _ = file(*day, plan));
        folder.drop_sync(flags).exits(0);
    }
    file(3, "late").drop_sync(flags).exits(0);
    file(5, "max").drop_sync(flags).exits(0);
    let plans = folder.rows("select list(plan order by _sync_version) from t");
    assert_eq!(plans, json!([[["free", "pro", "team", "free", "max"]]]));
}

#[test]
fn a_row_whose_newest_record_no_longer_matches_is_deleted() {
    for site in Site::both() {
        for (table, more) in [("soft", ""), ("hard", "--deletes hard"), ("history", "--mode history")] {
            let sync = format!(
                "sync '{table}/*.csv' '{}' --table {table} --extract incremental --key id --cursor day \
                 --where \"state = 'open'\" {more}",
                site.address()
            );
            let arrives = |name: &str, records: &[(&str, u32, &str)]| {
                let lines = records.iter().map(|(id, day, state)| format!("{id},2024-03-0{day},{state}\n"));
                let content = format!("id,day,state\n{}", lines.collect::<String>());
                site.folder.write(&format!("{table}/{name}.csv"), content).ok(&sync);
                let is_current = if table == "history" { "_sync_valid_to is null" } else { "not _sync_deleted" };
                site.rows(&format!("select id from {table} where {is_current} order by id"))
            };
            let first = [("1", 1, "open"), ("2", 1, "open"), ("3", 5, "open"), ("4", 1, "shut")];
            assert_eq!(arrives("a", &first), json!([[1], [2], [3]]));
            // The record of 3 is late, and the last one must not make the key text.
            assert_eq!(arrives("b", &[("1", 2, "shut"), ("3", 2, "shut"), ("x", 2, "shut")]), json!([[2], [3]]));
            assert_eq!(arrives("c", &[("1", 1, "open"), ("2", 3, "shut"), ("2", 4, "open")]), json!([[1], [2], [3]]));
            assert_eq!(site.rows(&format!("select count(*) from {table} where id = 4")), json!([[0]]));
        }
        let ended =
            "select cast(extract(day from _sync_valid_to) as int) from history where id = 1 and _sync_version = 1";
        assert_eq!(site.rows(ended), json!([[2]]));
    }
}

#[test]
fn a_correction_deletes_no_row_of_a_later_file_for_not_matching() {
    let (folder, flags) = (Folder::new(), "--key id --where \"state = 'open'\"");
    folder.write("in/a.csv", "id,state\n1,shut\n2,open\n").drop_sync(flags).exits(0);
    folder.write("in/b.csv", "id,state\n1,open\n3,open\n").drop_sync(flags).exits(0);
    folder.remove("in/b.csv").write("in/a.csv", "id,state\n1,shut\n2,open\n4,open\n");
    folder.write("in/c.csv", "id,state\n3,shut\n").drop_sync(flags).exits(0);
    assert_eq!(folder.rows("select id from t where not _sync_deleted order by id"), json!([[1], [2], [4]]));
}

#[test]
fn a_record_that_does_not_match_deletes_only_a_row_that_it_surely_outdates() {
    let (folder, flags) = (Folder::new(), "--key id --cursor n --where \"state = 'open'\"");
    folder.write("in/a.csv", "id,state,n\n1,open,5\n2,open,5\n3,open,5\n7,open,5\n").drop_sync(flags).exits(0);
    folder
        .write("in/b.csv", "id,state,n\n007,shut,6\n1,shut,4.5\n2,shut,\n")
        .write("in/c.csv", "id,status,n\n3,open,6\n");
    folder.drop_sync(flags).exits(0);
    assert_eq!(folder.rows("select id from t where not _sync_deleted order by id"), json!([[1], [2], [3], [7]]));
}

#[test]
fn a_correction_undoes_the_delete_of_a_record_that_did_not_match() {
    let (folder, flags) = (Folder::new(), "--key id --where \"state = 'open'\"");
    for (name, record, live) in
        [("a", "1,open", json!([[1]])), ("b", "1,shut", json!([])), ("b", "7,shut", json!([[1]]))]
    {
        folder.write(&format!("in/{name}.csv"), format!("id,state\n{record}\n")).drop_sync(flags).exits(0);
        assert_eq!(folder.rows("select id from t where not _sync_deleted"), live);
    }
}

#[test]
fn syncs_that_divide_a_folder_by_where_keep_each_others_rows() {
    let sync = |state: &str| {
        json!({"source": "in/*.csv", "destination": WAREHOUSE, "name": "t", "key": "id", "extract": "incremental",
            "shared": true, "where": format!("state = '{state}'")})
    };
    let folder = Folder::new();
    folder.write("alluvion.yml", json!({"syncs": {"a": sync("open"), "b": sync("shut")}}).to_string());
    for name in ["a", "b"] {
        folder.write(&format!("in/{name}.csv"), format!("id,state,v\n1,open,{name}\n2,shut,{name}\n")).ok("run");
    }
    assert_eq!(folder.rows("select id, v from t where not _sync_deleted order by id"), json!([[1, "b"], [2, "b"]]));
}
