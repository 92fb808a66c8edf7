//! Rows that commit after others with a greater cursor have been read.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use alluvion_testing::postgres::Server;
use jiff::Timestamp;
use serde_json::json;

use super::{Pair, Source, row, time};
use crate::sample::one_of;

const BY_TIME: &str = "--table t --cursor at --mode append";
const BY_SERIAL: &str = "--table t --schema serial --cursor id --mode append";

/// Five writers always have transactions open, and a sixth keeps one open through several runs.
fn write_during_runs(pair: &Pair, catch_up: impl Fn()) {
    let (count, has_ended) = (AtomicI64::new(0), AtomicBool::new(false));
    let next = || (count.fetch_add(1, SeqCst), Timestamp::now());
    let run = || [BY_TIME, BY_SERIAL].map(|flags| pair.run("sync", flags));
    let (source, mut runs) = (&pair.source, Vec::new());
    std::thread::scope(|scope| {
        for writer in 1..=5 {
            let (next, has_ended) = (&next, &has_ended);
            scope.spawn(move || {
                while !has_ended.load(SeqCst) {
                    source.write(next, || std::thread::sleep(Duration::from_millis(70 * writer)));
                }
            });
        }
        source.write(next, || runs.extend([run(), run()]));
        runs.push(run());
        has_ended.store(true, SeqCst);
    });
    catch_up();
    runs.into_iter().chain([run()]).flatten().for_each(|run| drop(run.exits(0)));
    for table in ["t", "serial.t"] {
        pair.has_once(table, count.load(SeqCst));
    }
}

#[test]
fn concurrent_writers_lose_no_row_and_repeat_none() {
    for source in one_of(Source::without_transaction_ids().into_iter().chain([Source::postgres(Server::shared())])) {
        write_during_runs(&Pair::of(source), || {});
    }
}

#[test]
fn a_standby_loses_no_row_of_its_primarys_writers() {
    let primary = Server::start();
    let Source::Postgres(database, _) = Source::postgres(&primary) else { unreachable!() };
    database.sql("create role reader login password 'secret'; grant select on t to reader");
    let standby = primary.standby(&["hot_standby_feedback=on"]);
    let (on_primary, on_standby) = (database.url(), standby.copy_of(&database).url_as("reader", "secret"));
    let mut pair = Pair::of(Source::Postgres(database, on_standby));
    write_during_runs(&pair, || standby.catch_up(&primary));

    // Both are the same source.
    let Source::Postgres(_, url) = &mut pair.source else { unreachable!() };
    *url = on_primary;
    assert_eq!(pair.read(BY_TIME), 0);
}

#[test]
fn late_rows_among_very_many_are_appended_once_from_a_small_state() {
    for source in one_of(Source::without_transaction_ids()) {
        let pair = Pair::of(source);
        let is_late = |id: &i64| id % 1000 == 500 || (8000..12_000).contains(id);
        pair.source.insert((0..20_000).filter(|id| !is_late(id)).map(row));
        pair.sync(BY_TIME);
        assert!(pair.state_bytes() < 90_000, "{}", pair.state_bytes());
        pair.source.insert((0..20_010).filter(|id| is_late(id) || *id >= 20_000).map(row));
        pair.source.update(9, time(30_000));
        assert_eq!([pair.read(BY_TIME), pair.read(BY_TIME)], [4016 + 10 + 10, 0]);
        let counts = "select count(distinct id), count(*) filter (v = 0), count(*) filter (v = 1) from t";
        assert_eq!(pair.rows(counts), json!([[20_010, 20_010, 10]]));
    }
}

#[test]
fn more_changes_than_a_sketch_shows_are_appended_once() {
    let pair = Pair::of(Source::mysql(alluvion_testing::mysql::FLAVORS[1]));
    pair.source.insert((1..=15_000).filter(|id| *id != 14_000).map(row));
    pair.sync(BY_TIME);
    pair.source.update(5000, time(20_000));
    pair.source.insert([row(14_000)]);
    assert_eq!(pair.read(BY_TIME), 5001);
    // From then on every row is listed, so that even a late change is found.
    pair.source.update(10_000, time(30_000));
    pair.source.sql("update t set v = 2 where id = 14001");
    assert_eq!([pair.read(BY_TIME), pair.read(BY_TIME)], [10_001, 0]);
}

#[test]
fn a_row_is_appended_once_by_its_own_key_however_it_changes() {
    for source in Source::with_sql() {
        let pair = Pair::of(source);
        pair.source.insert([1, 2].map(row));
        pair.sync(BY_SERIAL);
        pair.source.insert([4].map(row));
        pair.sync(BY_SERIAL);
        pair.source.insert([3, 5].map(row));
        pair.source.update(5, time(9));
        pair.sync(BY_SERIAL);
        pair.has_once("serial.t", 5);
    }
}

#[test]
fn a_merge_reads_only_the_late_rows_and_lets_go_of_them_after_the_wait() {
    let flags = "--table t --cursor id";
    for source in one_of(Source::without_transaction_ids()) {
        let pair = Pair::of(source).into_postgres();
        pair.source.insert((2..5000).map(row));
        pair.sync(flags);
        pair.source.insert([1, 5000].map(row));
        assert_eq!([pair.read(flags), pair.read(flags)], [2, 0]);
        assert!(pair.state_bytes() < 15_000, "{}", pair.state_bytes());

        // The runs so far were long ago. Other tests' transactions must not count.
        pair.edit_position(|position| {
            let candidates = position["bookmark"]["candidates"].as_array_mut().unwrap();
            candidates
                .iter_mut()
                .for_each(|candidate| (candidate["seen_at"], candidate["open"]) = (json!(0), json!([])));
        });
        assert_eq!([pair.read(flags), pair.read(flags)], [0, 0]);
        assert!(pair.state_bytes() < 2500, "{}", pair.state_bytes());
        pair.has_once("t", 5000);
    }
}

#[test]
fn a_longer_lookback_appends_no_row_again() {
    for source in one_of(Source::without_transaction_ids().into_iter().chain([Source::postgres(Server::shared())])) {
        let (pair, hours) = (Pair::of(source), |hours: i64| time(hours * 3_600_000));
        pair.source.insert([(1, hours(1)), (2, hours(5)), (3, hours(6))]);
        pair.sync(BY_TIME);
        let flags = format!("{BY_TIME} --lookback 1d");
        pair.sync(&flags);
        pair.source.insert([(4, hours(0))]);
        pair.sync(&flags);
        pair.has_once("t", 4);
    }
}

#[test]
fn append_outlasts_a_transaction_that_stays_open_through_very_many_others() {
    let server = Server::start();
    let pair = Pair::of(Source::postgres(&server));
    pair.source.write(
        || row(0),
        || {
            pair.source.sql(
                "do $$ begin for n in 1..10100 loop begin insert into t values (n, clock_timestamp()); \
                 exception when others then raise; end; end loop; end $$",
            );
            assert_eq!([pair.read(BY_TIME), pair.read(BY_TIME)], [10_100, 0]);
        },
    );
    assert_eq!([pair.read(BY_TIME), pair.read(BY_TIME)], [1, 0]);
}

#[test]
fn a_new_primary_that_has_lost_transactions_loses_no_row_of_its_own() {
    for flags in [BY_TIME, "--table t --cursor at"] {
        let primary = Server::start();
        let mut pair = Pair::of(Source::postgres(&primary));
        let standby = primary.standby(&[]);
        standby.promote();
        (0..5).for_each(|id| pair.source.insert([row(id)]));
        pair.sync(flags);
        let Source::Postgres(database, _) = &pair.source else { unreachable!() };
        let promoted = standby.copy_of(database);
        pair.source = Source::Postgres(promoted.clone(), promoted.url());
        (5..15).for_each(|id| pair.source.insert([row(id)]));
        pair.sync(flags);
        pair.has_once("t", 15);
    }
}
