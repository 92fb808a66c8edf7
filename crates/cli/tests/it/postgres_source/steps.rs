//! First loads that commit in steps. They run in process, where a step can be small and a stop can come at a known time.

use alluvion_core::{Extract, Job, Mode, Status, Stop, Table, TableOptions};
use serde_json::json;

use super::{LONG, Pair};
use crate::pair::stop_at_second;

/// The key's first column is the same in every row.
const TABLE: &str = "create table t (shop text, id int, n int, body text, primary key (shop, id));
    insert into t select 'it''s', n, 0, 'short' from generate_series(1, 3000) n; analyze t";

fn run(pair: &Pair, options: TableOptions, at_step: impl FnMut(u32, &Stop) + Send) -> Job {
    let stop = Stop::default();
    let (source, found) = crate::support::open_source(&pair.source.url(), "t", &stop);
    let table = Table::resolve(found, options).unwrap();
    pair.in_steps(source.as_ref(), table, &stop, at_step)
}

#[test]
fn a_first_load_goes_on_by_key_under_its_own_job_id() {
    let pair = Pair::new(TABLE);
    let first = run(&pair, TableOptions::default(), stop_at_second);
    assert!(first.status == Status::Interrupted && (1..3000).contains(&first.tables[0].counts.read), "{first:?}");
    let second = run(&pair, TableOptions::default(), |_, _| {});
    assert_eq!((&second.id, second.started_at, second.tables[0].counts.read), (&first.id, first.started_at, 6000));
    assert_eq!(
        pair.rows("select count(*), count(distinct (_sync_job_id, _sync_extracted_at)) from t"),
        json!([[3000, 1]])
    );
    pair.agree("id", "t");
}

#[test]
fn a_first_load_starts_again_if_its_config_has_changed() {
    let pair = Pair::new(TABLE);
    let first = run(&pair, TableOptions::default(), stop_at_second);
    let second =
        run(&pair, TableOptions { condition: Some("id > 1".to_owned()), ..TableOptions::default() }, |_, _| {});
    assert_ne!(second.id, first.id);
    assert_eq!(pair.rows("select count(*), min(id) from t where not _sync_deleted"), json!([[2999, 2]]));
}

#[test]
fn all_steps_read_one_snapshot_and_a_lost_connection_is_made_again() {
    let pair = Pair::new(TABLE);
    run(&pair, TableOptions::default(), |_, _| pair.source.sql("update t set n = n + 1"));
    assert_eq!(pair.rows("select count(*), max(n) from t"), json!([[3000, 0]]));

    let (pair, cut) = (
        Pair::new(TABLE),
        "select pg_terminate_backend(pid) from pg_stat_activity \
        where datname = current_database() and pid <> pg_backend_pid()",
    );
    let job = run(&pair, TableOptions::default(), |step, _| pair.source.sql(if step == 2 { cut } else { "" }));
    assert_eq!((job.status, job.tables[0].counts.read), (Status::Succeeded, 6000));
    pair.agree("id", "t");
}

#[test]
fn changes_between_the_attempts_of_a_copy_are_caught_up() {
    for (extract, cursor) in [(Extract::Log, None), (Extract::Incremental, Some(vec!["n".to_owned()]))] {
        let pair = Pair::new(&format!("{TABLE}; update t set body = {LONG} where id in (1, 2999, 3000)"));
        let options = TableOptions { extract: Some(extract), cursor, reconcile: Some(true), ..TableOptions::default() };
        run(&pair, options.clone(), stop_at_second);
        // Long rows move out of the part that is not yet copied, into it, and within it.
        pair.source.sql("update t set id = -1, n = 1 where id = 2999; update t set id = 4000, n = 1 where id = 1");
        pair.source.sql("update t set id = 5000, n = 1 where id = 3000; delete from t where id = 2; update t set n = 1 where id = 3");
        run(&pair, options.clone(), |_, _| {});
        assert_eq!(run(&pair, options, |_, _| {}).status, Status::Succeeded);
        pair.agree("id, n, md5(body)", "t");
    }
}

#[test]
fn a_resumed_full_extract_brings_its_earlier_rows_up_to_date() {
    for mode in [Mode::Merge, Mode::Replace, Mode::History] {
        let (pair, options) = (Pair::new(TABLE), TableOptions { mode: Some(mode), ..TableOptions::default() });
        run(&pair, options.clone(), stop_at_second);
        pair.source.sql(
            "update t set n = 1 where id = 1; delete from t where id = 2; insert into t values ('it''s', 0, 5, '')",
        );
        let job = run(&pair, options, |_, _| {});
        assert_eq!(job.status, Status::Succeeded, "{job:?}");
        assert!(mode == Mode::Replace || job.tables[0].counts.updated == 1, "{job:?}");
        pair.run("verify", "--table t").exits(0);
        let live = if mode == Mode::History { "_sync_valid_to is null" } else { "not _sync_deleted" };
        let first = format!("select id, n from t where id < 4 and {live} order by id");
        assert_eq!(pair.rows(&first), json!([[0, 5], [1, 1], [3, 0]]));
    }
}
