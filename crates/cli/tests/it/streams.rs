//! A first load into Postgres whose steps are written side by side. It runs in process, where a step can be small.

use std::num::NonZeroUsize;
use std::time::Duration;

use alluvion_core::{ByteSize, Job, Nested, Status, Stop, Table, TableOptions};
use alluvion_engine::{Phase, RunOptions, SyncSpec};
use alluvion_sql::SqlDestination;
use serde_json::json;

use crate::postgres_source::Pair;

const ROWS: u64 = 6000;
const VACUUM_DEFERRED: &str = "select count(*) from pg_class where reloptions is not null and relkind = 'r'";

fn pair() -> Pair {
    let rows = format!("select n, jsonb_build_object('tags', array[n, 0]) from generate_series(1, {ROWS}) n");
    Pair::new(&format!("create table t (id int primary key, j jsonb); insert into t {rows}; analyze t")).into_postgres()
}

/// From the second step on, the destination is slow, and runs `action` for each step's rows, which are `fresh`.
/// The table `writers` then has the connections that have committed rows, and `job` the job's own.
fn run(pair: &Pair, parallel: usize, action: Option<&str>) -> Job {
    let (stop, target) = (Stop::default(), pair.target.as_ref().unwrap());
    let (source, found) = crate::support::open_source(&pair.source.url(), "t", &stop);
    let table = Table::resolve(found, TableOptions { nested: Some(Nested::Normalize), ..TableOptions::default() });
    let driver = alluvion_postgres::write::driver(&target.config(), &stop).unwrap();
    let (parallel, first_wait) = (NonZeroUsize::new(parallel), Duration::from_millis(10));
    let options = RunOptions { step_size: ByteSize(20_000), parallel, first_wait, ..RunOptions::default() };
    let mut trigger = action.map(|action| {
        format!(
            "create table writers as select pg_backend_pid() as pid limit 0; create sequence tries;
             create table job as select pid from pg_locks join pg_stat_activity using (pid)
                 where locktype = 'advisory' and datname = current_database();
             create function slow() returns trigger language plpgsql as $$ begin
                 insert into public.writers values (pg_backend_pid()); perform pg_sleep(0.2); {action} return null; end $$;
             create trigger slow after insert on t referencing new table as fresh execute function slow()"
        )
    });
    let (sync, mut destination) =
        (SyncSpec { name: None, tables: vec![table.unwrap()] }, SqlDestination::new(driver, stop));
    let report = alluvion_engine::run(&sync, source.as_ref(), &mut destination, &options, &mut |progress| {
        trigger.take_if(|_| progress.phase == Phase::Committed).iter().for_each(|sql| target.sql(sql));
    });
    report.unwrap().job
}

#[track_caller]
fn expect_whole(pair: &Pair, job: &Job) {
    let inserted: Vec<u64> = job.tables.iter().map(|table| table.counts.inserted).collect();
    assert_eq!((job.status, inserted), (Status::Succeeded, vec![ROWS, 2 * ROWS]), "{job:?}");
    assert_eq!(pair.rows("select count(*), count(distinct id) as ids from t"), json!([[ROWS, ROWS]]));
    assert_eq!(pair.rows("select count(*) from t__j__tags"), json!([[2 * ROWS]]));
    assert_eq!(pair.rows(VACUUM_DEFERRED), json!([[0]]));
    assert_eq!(run(pair, 1, None).tables[0].counts.unchanged, ROWS);
}

#[test]
fn steps_share_as_many_connections_as_parallel_says_also_around_a_new_column() {
    for parallel in [1, 3] {
        let pair = pair();
        pair.source.sql(r#"update t set j = j || '{"late": 1}' where id > 4000"#);
        expect_whole(&pair, &run(&pair, parallel, Some("")));
        assert_eq!(pair.rows("select count(distinct pid) from writers"), json!([[parallel]]));
        assert_eq!(pair.rows("select count(j__late) from t"), json!([[ROWS - 4000]]));
    }
}

#[test]
fn no_step_commits_before_an_earlier_one_that_fails() {
    let pair = pair();
    let refusal = "if exists (select from fresh where id = 4000) then raise 'refused'; end if;";
    let first = run(&pair, 4, Some(refusal));
    assert_eq!(first.status, Status::Failed);
    assert_eq!(
        pair.rows("select count(*) = max(id) as is_whole, max(id) between 3000 and 3999 from t"),
        json!([[true, true]])
    );
    assert_eq!(pair.rows(VACUUM_DEFERRED), json!([[2]]));
    pair.target.as_ref().unwrap().sql("drop trigger slow on t");
    expect_whole(&pair, &run(&pair, 4, None));
}

#[test]
fn the_step_of_a_stream_that_is_cut_is_written_again() {
    let pair = pair();
    let cut = "if pg_backend_pid() not in (select pid from public.job) then \
               perform nextval('public.tries'), pg_terminate_backend(pg_backend_pid()); end if;";
    expect_whole(&pair, &run(&pair, 3, Some(cut)));
    assert_eq!(pair.rows("select last_value from tries"), json!([[2]]));
}
