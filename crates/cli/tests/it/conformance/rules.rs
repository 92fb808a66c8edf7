//! The rules that random histories would seldom meet, or cannot judge.

use std::ops::Range;

use alluvion_core::{Class, Completeness, Deletes, Extract, Mode, OnError, StoredColumn, Type};
use serde_json::json;

use super::script::{Case, Ending, Entry, ITEMS, ROOT};
use super::trial::{Conditions, Trial};
use super::warehouse::Warehouse;
use crate::sample::{one_of, some};

fn orders(ids: Range<u64>) -> Vec<Entry> {
    ids.map(|id| Entry::Record(json!({"id": id, "serial": id, "items": [{"sku": "a"}]}))).collect()
}

fn with_merge<W: Warehouse>(mode: Mode) -> Vec<Mode> {
    let modes = [mode].into_iter().chain(W::MERGES.then_some(Mode::Merge));
    if W::IS_SLOW { one_of(modes) } else { modes.collect() }
}

pub fn a_conflict_widens_the_column_in_place<W: Warehouse>() {
    let ladders = [
        vec![(json!(7), Type::BigInt), (json!(0.5), Type::Double), (json!(8), Type::Double), (json!("x"), Type::Text)],
        vec![
            (json!(7), Type::BigInt),
            (json!(u64::MAX), Type::Decimal { precision: 38, scale: 0 }),
            (json!(true), Type::Text),
        ],
        vec![(json!("2024-02-29"), Type::Date), (json!(7), Type::Text), (json!("2024-03-01"), Type::Text)],
        vec![(json!(false), Type::Boolean), (json!(0), Type::Text)],
    ];
    for ladder in some(ladders, 1, if W::IS_SLOW { 1 } else { 4 }) {
        let mut trial = Trial::<W>::new(Case::new(W::merge_or(Mode::Append), Extract::Incremental));
        for (id, (value, ty)) in ladder.into_iter().enumerate() {
            trial
                .load(&[Entry::Record(json!({"id": id, "serial": id, "amount": value, "items": [{"amount": value}]}))]);
            for table in [ROOT, ITEMS] {
                let (columns, _) = trial.warehouse.table(table).unwrap();
                let amount = columns.iter().find(|column| column.name == "amount").unwrap();
                assert_eq!(amount.ty, Some(ty), "{table}.amount after {value}");
            }
        }
    }
}

pub fn a_date_widens_to_a_timestamp_and_then_to_text<W: Warehouse>() {
    let mut trial = Trial::<W>::new(Case::new(Mode::Append, Extract::Incremental));
    let (day, midnight, morning) = ("2024-02-29", "2024-02-29T00:00:00", "2024-03-01T07:08:09.25");
    let ladder = [
        (day, Type::Date, vec![day]),
        (morning, Type::Timestamp, vec![midnight, morning]),
        ("soon", Type::Text, vec![midnight, morning, "soon"]),
    ];
    for (value, ty, expected) in ladder {
        trial.offer(&[Entry::Record(json!({"id": 1, "due": value}))]);
        trial.run(Conditions::default()).unwrap();
        let (columns, rows) = trial.warehouse.table(ROOT).unwrap();
        let mut stored: Vec<String> = rows.iter().map(|row| row["due"].clone()).collect();
        stored.sort();
        assert_eq!(stored, expected);
        assert!(columns.contains(&StoredColumn { name: "due".to_owned(), ty: Some(ty), native: None }));
    }
}

pub fn a_soft_delete_without_a_key_touches_no_other_row<W: Warehouse>() {
    let mut trial = Trial::<W>::new(Case { has_key: false, ..Case::new(Mode::Replace, Extract::Full) });
    let deletes = [7, 8].map(|serial| Entry::Record(json!({"serial": serial, "gone": true, "items": [{"sku": "b"}]})));
    trial.load(&orders(0..3));
    trial.load(&[&orders(0..3)[..], &deletes].concat());
}

pub fn a_bad_record_commits_nothing_further<W: Warehouse>() {
    for (mode, extract) in [(W::merge_or(Mode::Replace), Extract::Full), (Mode::Append, Extract::Incremental)] {
        let mut trial = Trial::<W>::new(Case { on_error: OnError::Fail, ..Case::new(mode, extract) });
        trial.load(&orders(0..2));
        let bad = vec![Entry::mistyped(9), Entry::Checkpoint];
        trial.offer(&[orders(2..4), vec![Entry::Checkpoint], orders(4..5), bad, orders(5..6)].concat());
        let error = trial.run(Conditions::default()).unwrap_err();
        assert_eq!(error.class, Class::Data);
        assert!(error.description().contains("entry 6") && error.description().contains("score"), "{error}");
        trial.expect_finished_steps();
    }
}

pub fn the_guard_refuses_to_lose_every_row<W: Warehouse>() {
    for mode in with_merge::<W>(Mode::Replace) {
        let mut trial = Trial::<W>::new(Case { completeness: Completeness::Doubted, ..Case::new(mode, Extract::Full) });
        trial.load(&orders(0..5));
        expect_refusal(&mut trial, &[]);
        trial.load(&orders(0..1));
    }
}

pub fn the_guard_refuses_to_lose_most_of_a_large_table<W: Warehouse>() {
    for mode in with_merge::<W>(Mode::Replace) {
        let mut trial = Trial::<W>::new(Case { deletes: Deletes::Hard, ..Case::new(mode, Extract::Full) });
        trial.load(&orders(0..1000));
        expect_refusal(&mut trial, &orders(0..499));
        trial.load(&orders(0..500));
    }
}

fn expect_refusal<W: Warehouse>(trial: &mut Trial<W>, entries: &[Entry]) {
    trial.offer(entries);
    let error = trial.run(Conditions::default()).unwrap_err();
    assert!(error.hint.as_ref().is_some_and(|hint| hint.contains("--allow-mass-delete")), "{error:?}");
    trial.expect_unchanged();
}

pub fn a_stale_writer_cannot_commit<W: Warehouse>() {
    for mode in with_merge::<W>(Mode::Append) {
        let mut trial = Trial::<W>::new(Case::new(mode, Extract::Incremental));
        // The first race is for a table that does not exist yet.
        for ids in [0..3, 3..6] {
            trial.offer(&orders(ids));
            let overtake = || drop(trial.run(Conditions::default()).unwrap());
            let error = trial.run(Conditions { meanwhile: &overtake, ..Default::default() }).unwrap_err();
            assert_eq!(error.class, Class::Conflict, "{error}");
            assert!(error.description().contains("another writer"), "{error}");
            trial.expect_done(Ending::Complete);
        }
        trial.load(&orders(6..7));
    }
}
