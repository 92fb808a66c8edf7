//! What must hold of any log whose changes are each kept: as the versions of a history, or appended.

use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::sources::Change::{Delete, Insert, Update};
use super::sources::Logged;
use crate::history::faults;
use crate::pair::Pair;

const HISTORY: &str = "--table t --extract log --mode history";

fn with_rows<S: Logged>(last: i32) -> Pair<S> {
    let pair = Pair::of(S::new(false));
    pair.source.allow_history();
    pair.source.apply(&[Insert(1..=last, 0, 3)]);
    pair
}

/// Each version's key, number, value and flag, after a check of the ranges.
fn versions<S: Logged>(pair: &Pair<S>) -> Value {
    assert_eq!(pair.rows(&faults("t", S::KEY)), json!([]));
    pair.rows(&format!("select {}, _sync_version, n, _sync_deleted from t order by 1, 2", S::KEY))
}

fn micros<S: Logged>(pair: &Pair<S>, column: &str, condition: &str) -> i64 {
    let sql = format!("select cast(extract(epoch from {column}) * 1000000 as bigint) from t where {condition}");
    pair.rows(&sql)[0][0].as_i64().unwrap()
}

pub fn each_transaction_leaves_a_version_however_they_are_batched<S: Logged>() {
    let transactions = [
        vec![Update(1..=2, 1)],
        vec![Update(1..=1, 7), Update(1..=1, 2), Insert(9..=9, 0, 1), Delete(9)],
        vec![Update(1..=1, 5), Update(1..=1, 2), Delete(2)],
        vec![Insert(2..=2, 1, 3), Delete(3), Insert(3..=3, 0, 3)],
        vec![Update(1..=1, 0), Insert(4..=4, 0, 1)],
        vec![Update(4..=4, 8), Delete(4)],
    ];
    for (pair, is_batched) in [(with_rows::<S>(3), false), (with_rows(3).into_postgres(), true)] {
        pair.sync(HISTORY);
        let mut times = Vec::new();
        for changes in &transactions {
            let before = Timestamp::now().as_microsecond();
            pair.source.apply(changes);
            times.push(before - S::TIME_UNIT..=Timestamp::now().as_microsecond());
            if !is_batched {
                pair.sync(HISTORY);
            }
        }
        pair.sync(HISTORY);
        let expected = json!([
            [1, 1, 0, false],
            [1, 2, 1, false],
            [1, 3, 2, false],
            [1, 4, 0, false],
            [2, 1, 0, false],
            [2, 2, 1, true],
            [2, 3, 1, false],
            [3, 1, 0, false],
            [4, 1, 0, true],
        ]);
        assert_eq!(versions(&pair), expected);
        let key = S::KEY;
        assert!(times[1].contains(&micros(&pair, "_sync_valid_from", &format!("{key} = 1 and _sync_version = 3"))));
        assert!(times[5].contains(&micros(&pair, "_sync_valid_to", &format!("{key} = 4"))));
        pair.run("verify", "--table t").exits(0);
    }
}

pub fn a_history_misses_no_version_at_a_refresh_or_a_new_column<S: Logged>() {
    let pair = with_rows::<S>(2);
    pair.sync("--table t --extract log");
    pair.sync(HISTORY);
    assert_eq!(versions(&pair), json!([[1, 1, 0, false], [2, 1, 0, false]]));
    (1..=2).for_each(|n| pair.source.apply(&[Update(1..=1, n)]));
    pair.sync(&format!("{HISTORY} --full-refresh"));
    assert_eq!(versions(&pair), json!([[1, 1, 0, false], [1, 2, 1, false], [1, 3, 2, false], [2, 1, 0, false]]));

    pair.source.add_field();
    (3..=5).for_each(|n| pair.source.apply(&[Update(1..=1, n)]));
    pair.sync(HISTORY);
    let values = format!("select n from t where {} = 1 and n > 2 order by _sync_version", S::KEY);
    assert_eq!(pair.rows(&values), json!([[3], [4], [5]]));
    assert_eq!(pair.rows("select n, added from t where _sync_valid_to is null order by n"), json!([[0, 6], [5, 6]]));
    versions(&pair);
}

pub fn a_history_copied_while_the_source_is_written_has_each_state_once<S: Logged>() {
    let (pair, is_over) = (with_rows::<S>(2000), AtomicBool::new(false));
    let source = &pair.source;
    let last = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let going = (1..).take_while(|_| !is_over.load(Ordering::SeqCst));
            going.inspect(|n| source.apply(&[Update(2000..=2000, *n)])).last().unwrap()
        });
        let runs = [("sync", ""), ("sync", "--full-refresh"), ("verify", "--repair")];
        let runs = runs.map(|(command, flag)| pair.run(command, &format!("{HISTORY} {flag}")));
        is_over.store(true, Ordering::SeqCst);
        runs.into_iter().for_each(|run| drop(run.exits(0)));
        writer.join().unwrap()
    });
    pair.sync(HISTORY);
    let of_last = format!("select count(distinct n - _sync_version), max(n) from t where {} = 2000", S::KEY);
    assert_eq!(pair.rows(&of_last), json!([[1, last]]));
}

pub fn appended_changes_are_named_and_ordered_across_runs<S: Logged>() {
    let (pair, flags) = (with_rows::<S>(1), "--table t --extract log --mode append");
    pair.sync(flags);
    pair.source.apply(&[Insert(2..=2, 1, 1)]);
    pair.sync(flags);
    let before = Timestamp::now().as_microsecond();
    pair.source.apply(&[Update(2..=2, 2), Delete(1), Insert(3..=3, 0, 1)]);
    let after = Timestamp::now().as_microsecond();
    pair.sync(flags);
    let changes = json!([[1, "copy"], [2, "insert"], [2, "update"], [1, "delete"], [3, "insert"]]);
    assert_eq!(pair.rows(&format!("select {}, _sync_op from t order by _sync_seq", S::KEY)), changes);
    assert_eq!(pair.rows("select count(distinct _sync_seq) from t"), json!([[5]]));
    assert!((before - S::TIME_UNIT..=after).contains(&micros(&pair, "_sync_changed_at", "_sync_op = 'update'")));
    assert_eq!(
        pair.rows("select _sync_changed_at = _sync_extracted_at from t where _sync_op = 'copy'"),
        json!([[true]])
    );
}
