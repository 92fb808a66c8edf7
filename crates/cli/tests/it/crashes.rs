//! The real program killed at any instant, raced by a second copy of itself, and locked out of its file.

use std::ops::Range;
use std::process::Child;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Folder, Run, WAREHOUSE};

const LOG: &str = "warehouse.duckdb.wal";
const MERGE: &str = "sync orders.jsonl warehouse.duckdb --key id";
const APPEND: &str = "sync orders.jsonl warehouse.duckdb --extract incremental";

/// Every row of both tables, without what differs from run to run.
const CONTENT: &str = "
    SELECT count(*), count(DISTINCT id), md5(string_agg(line, ';' ORDER BY line)),
           (SELECT count(*) FROM orders__items)
    FROM (SELECT id, concat_ws(',', id, o.edition, o._sync_deleted, i._sync_index, i.sku, i._sync_deleted) AS line
          FROM orders AS o LEFT JOIN orders__items AS i ON i.orders__sync_id = o._sync_id)";

fn orders(ids: Range<u32>, edition: u32) -> String {
    let order = |id: u32| {
        let items: Vec<Value> = (0..(id + edition) % 4).map(|at| json!({"sku": format!("{edition}-{at}")})).collect();
        format!("{}\n", json!({"id": id, "edition": edition, "items": items}))
    };
    ids.map(order).collect()
}

#[derive(Debug, Clone, Copy)]
enum Moment {
    After(Duration),
    /// DuckDB's log has grown past this size, so a commit is under way or has just ended.
    LogExceeds(u64),
}

/// Gives false if the run ended first.
fn kill_at(moment: Moment, mut child: Child, folder: &Folder) -> bool {
    match moment {
        Moment::After(wait) => std::thread::sleep(wait),
        Moment::LogExceeds(size) => {
            let has_grown = || folder.path(LOG).metadata().is_ok_and(|log| log.len() > size);
            while !has_grown() && child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }
    child.kill().unwrap();
    let run = Run::from(child.wait_with_output().unwrap());
    assert!(matches!(run.code, None | Some(0)), "{run:?}");
    run.code.is_none()
}

/// Loads `earlier`, then kills the load of `later` again and again, each time on a new copy of the database.
fn survives_kills(command: &str, earlier: &str, later: &str) {
    let reference = Folder::new();
    reference.write("orders.jsonl", earlier).ok(command);
    let (database, before) = (std::fs::read(reference.path(WAREHOUSE)).unwrap(), reference.rows(CONTENT));
    let started = Instant::now();
    reference.write("orders.jsonl", later).ok(command);
    let (took, after) = (started.elapsed(), reference.rows(CONTENT));
    assert_ne!(before, after);

    let spread = [0.3, 0.6, 0.9].map(|share| Moment::After(took.mul_f64(share)));
    let mut kills = 0;
    for moment in spread.into_iter().chain([0, 20_000].map(Moment::LogExceeds)) {
        // The source must stay where it is, because a position names its files.
        let folder = reference.write(WAREHOUSE, &database);
        kills += u32::from(kill_at(moment, folder.command(command).spawn().unwrap(), folder));
        let left = folder.rows(CONTENT);
        assert!(left == before || left == after, "a kill at {moment:?} left a part of the load: {left}");

        folder.ok(command);
        assert_eq!(folder.rows(CONTENT), after, "after a kill at {moment:?}");
        assert!(!folder.path(LOG).exists(), "after a kill at {moment:?}");
        assert_eq!(folder.rows("SELECT job_id FROM _alluvion.jobs WHERE status = 'running'"), json!([]));
    }
    assert!(kills > 0, "every run ended before its kill");
}

#[test]
fn a_killed_merge_with_children_is_made_good_by_the_next_run() {
    survives_kills(MERGE, &orders(0..3000, 1), &orders(500..3500, 2));
}

#[test]
fn a_killed_history_gains_and_loses_no_version() {
    survives_kills(&format!("{MERGE} --mode history"), &orders(0..3000, 1), &orders(500..3500, 2));
}

#[test]
fn a_killed_incremental_append_loses_nothing_and_adds_nothing_twice() {
    let earlier = orders(0..1000, 1);
    survives_kills(APPEND, &earlier, &(earlier.clone() + &orders(1000..4000, 2)));
}

#[test]
fn a_run_killed_while_it_creates_the_database_does_not_block_the_next() {
    for moment in [Moment::After(Duration::from_millis(40)), Moment::LogExceeds(0), Moment::LogExceeds(20_000)] {
        let folder = Folder::new();
        folder.write("orders.jsonl", orders(0..2000, 1));
        kill_at(moment, folder.command(APPEND).spawn().unwrap(), &folder);
        folder.ok(APPEND);
        let counts =
            folder.rows("SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM orders__items) FROM orders");
        assert_eq!(counts, json!([[2000, 2000, 3000]]), "after a kill at {moment:?}");
    }
}

#[test]
fn two_writers_at_once_add_each_record_once() {
    let folder = Folder::new();
    // The first race is also for who creates the file.
    for total in [1000, 2000] {
        folder.write("orders.jsonl", orders(0..total, 1));
        let writers = [(); 2].map(|()| folder.command(APPEND).spawn().unwrap());
        let runs = writers.map(|writer| Run::from(writer.wait_with_output().unwrap()));
        assert!(runs.iter().any(|run| run.code == Some(0)), "{runs:?}");
        for refused in runs.into_iter().filter(|run| run.code != Some(0)) {
            refused.exits(1).says("locked by");
        }
        assert_eq!(folder.rows("SELECT count(*), count(DISTINCT id) FROM orders"), json!([[total, total]]));
    }
}

#[test]
fn a_finished_run_leaves_the_file_whole() {
    let folder = Folder::new();
    for (content, code) in [(orders(0..10, 1), 0), (orders(0..20, 2), 0), (orders(0..30, 3) + "{broken\n", 1)] {
        folder.write("orders.jsonl", content).run(MERGE).exits(code);
        let mut names: Vec<_> = folder.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, ["orders.jsonl", WAREHOUSE]);
    }
    assert_eq!(folder.rows("SELECT count(*), min(edition) FROM orders"), json!([[20, 2]]));
}

#[test]
fn a_file_that_another_process_holds_is_refused_with_its_name() {
    let folder = Folder::new();
    folder.write("orders.jsonl", orders(0..10, 1)).ok(MERGE);
    let holder = duckdb::Connection::open(folder.path(WAREHOUSE)).unwrap();
    folder.write("orders.jsonl", orders(0..20, 2));
    let waiting = [MERGE, "query warehouse.duckdb 'SELECT 1'"].map(|command| folder.command(command).spawn().unwrap());
    for child in waiting {
        let run = Run::from(child.wait_with_output().unwrap());
        run.exits(1).says(WAREHOUSE).says("locked by").says(&format!("PID {}", std::process::id()));
    }
    drop(holder);
    folder.ok(MERGE);
    assert_eq!(folder.rows("SELECT count(*) FROM orders"), json!([[20]]));
}
