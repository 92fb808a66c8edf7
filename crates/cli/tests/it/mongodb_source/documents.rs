//! Types, ids and cursors.

use alluvion_core::{Status, Stop, Table, TableOptions};
use alluvion_testing::mongodb::bson::oid::ObjectId;
use alluvion_testing::mongodb::bson::spec::BinarySubtype;
use alluvion_testing::mongodb::bson::{Binary, Bson, DateTime, Decimal128, Document, Timestamp, doc};
use serde_json::json;

use super::{LOG, with};
use crate::pair::stop_at_second;

fn oid(last: u8) -> ObjectId {
    ObjectId::from_bytes([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, last])
}

fn of_every_type(id: u8) -> Document {
    let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
    doc! {
        "_id": oid(id), "long": i64::MAX, "double": 1.0, "huge": 1e300, "nan": f64::NAN, "price": decimal("12.50"), "vast": decimal("1E+6000"),
        "when": DateTime::from_millis(-1), "text": "2024-01-02", "marked": "\u{1}t", "bytes": Binary { subtype: BinarySubtype::Generic, bytes: vec![65, 255] },
        "uuid": Binary { subtype: BinarySubtype::Uuid, bytes: vec![17; 16] }, "stamp": Timestamp { time: 1, increment: 2 },
        "items": [{"price": decimal("0.1"), "tags": [oid(9), null]}], "whole": {"price": decimal("1.10"), "at": DateTime::from_millis(0), "nan": f64::NAN},
    }
}

#[test]
fn bsons_types_are_kept_through_copy_and_log() {
    let (pairs, flags) = (
        [with([of_every_type(1)]), with([of_every_type(1)]).into_postgres()],
        format!("{LOG} --column-nested whole=json"),
    );
    for pair in &pairs {
        pair.sync(&flags);
        pair.source.insert("t", [of_every_type(2)]);
        pair.sync(&flags);
        pair.run("verify", "--table t").exits(0);
    }
    let expected = [
        ("long", "BIGINT 9223372036854775807"),
        ("double", "DOUBLE 1.0"),
        ("huge", "DOUBLE 1e+300"),
        ("nan", "DOUBLE nan"),
        ("price", "DECIMAL(38,2) 12.50"),
        ("vast", "VARCHAR 1E+6000"),
        ("when", "TIMESTAMP WITH TIME ZONE 1969-12-31 23:59:59.999+00"),
        ("text", "VARCHAR 2024-01-02"),
        ("marked", "VARCHAR \u{1}t"),
        ("bytes", "BLOB A\\xFF"),
        ("uuid", "UUID 11111111-1111-1111-1111-111111111111"),
        ("stamp__timestamp__i", "BIGINT 2"),
        ("whole", r#"JSON {"price":1.10,"at":"1970-01-01T00:00:00Z","nan":"NaN"}"#),
    ];
    let columns =
        expected.map(|(name, _)| format!("typeof(\"{name}\") || ' ' || \"{name}\"::text as \"{name}\"")).join(", ");
    assert_eq!(pairs[0].rows(&format!("select distinct {columns} from t")), json!([expected.map(|(_, text)| text)]));
    assert_eq!(
        pairs[0].rows("select distinct value from t__items__tags order by 1"),
        json!([[oid(9).to_hex()], [null]])
    );
}

#[test]
fn ids_of_mixed_types_stay_distinct_and_their_load_resumes() {
    let ids: [Bson; 9] = [
        5.into(),
        "5".into(),
        "k".into(),
        oid(1).to_hex().into(),
        doc! {"a": 1}.into(),
        r#"{"a":1}"#.into(),
        oid(1).into(),
        oid(2).into(),
        true.into(),
    ];
    let pair = with(ids.iter().map(|id| doc! {"_id": id, "body": "x".repeat(600_000)}));
    let run = |at_step: fn(u32, &Stop)| {
        let (source, found) = crate::support::open_source(&pair.source.url(), "t", &Stop::default());
        let table = Table::resolve(found, TableOptions::default()).unwrap();
        pair.in_steps(source.as_ref(), table, &Stop::default(), at_step)
    };
    let (first, second) = (run(stop_at_second), run(|_, _| {}));
    assert!(first.status == Status::Interrupted && first.tables[0].counts.read < 9, "{first:?}");
    assert_eq!((&second.id, second.tables[0].counts.read), (&first.id, 18));

    pair.sync(LOG);
    pair.source.delete("t", doc! {"_id": "5"});
    pair.sync(LOG);
    assert_eq!(
        pair.rows("select count(distinct _id), min(_id), max(_id) filter (_sync_deleted) from t"),
        json!([[9, oid(1).to_hex(), r#"{"$string":"5"}"#]])
    );
}

#[test]
fn the_kind_of_the_first_ids_stays_the_usual_one() {
    let pair = with([doc! {"_id": 0}]);
    pair.source.delete("t", doc! {});
    for id in [None, Some(Bson::from("5")), Some(5.into()), Some(oid(1).into())] {
        id.into_iter().for_each(|id| pair.source.insert("t", [doc! {"_id": id}]));
        pair.sync(LOG);
    }
    pair.run("verify", "--table t").exits(0);
    assert_eq!(
        pair.rows("select _id from t order by 1"),
        json!([["5"], [r#"{"$number":5}"#], [format!(r#"{{"$oid":"{}"}}"#, oid(1))]])
    );
}

#[test]
fn a_cursor_misses_no_document_for_the_type_of_its_value() {
    let (at, flags) =
        (|millis: i64| doc! {"at": DateTime::from_millis(millis)}, "--table t --cursor meta.at --lookback 1s");
    let pair = with([doc! {"meta": at(5000)}, doc! {"meta": {"at": DateTime::MAX}}]);
    pair.sync(flags);
    pair.source.insert("t", [doc! {"meta": at(4500)}, doc! {"meta": at(6000)}, doc! {"meta": {"at": "1970"}}, doc! {}]);
    assert_eq!([pair.read(flags), pair.read(flags)], [4, 0]);
}

#[test]
fn a_mask_sees_the_value_and_a_view_loads() {
    let pair = with([doc! {"_id": oid(1), "owner": oid(2)}]);
    pair.source.command(doc! {"create": "v", "viewOn": "t", "pipeline": [{"$project": {"_id": 0}}]});
    pair.sync("--mask owner=hash");
    assert_eq!(pair.rows(&format!("select owner = sha256('{}') from t join v using (owner)", oid(2))), json!([[true]]));
}

#[test]
fn equal_numbers_are_one_id_and_a_cursor_passes_over_an_id_from_the_future() {
    let pair = with([doc! {"_id": ObjectId::from_bytes([127; 12])}, doc! {"_id": 5}]);
    pair.sync(LOG);
    pair.source
        .collection("t")
        .replace_one(doc! {"_id": 5}, doc! {"_id": 5.0, "n": "1E+30".parse::<Decimal128>().unwrap()})
        .run()
        .unwrap();
    pair.source.insert("t", [doc! {"_id": 6, "n": "1E-30".parse::<Decimal128>().unwrap()}]);
    pair.sync(LOG);
    pair.run("verify", "--table t").exits(0);

    let flags = "--table t --cursor _id --schema by_id";
    for _ in 0..2 {
        pair.source.insert("t", [doc! {}]);
        pair.sync(flags);
    }
    assert_eq!(pair.rows("select count(*) from by_id.t"), json!([[5]]));
}

#[test]
fn a_table_keeps_its_shape() {
    let pair = with([doc! {"n": 1}]);
    pair.sync(&format!("{LOG} --mongodb-shape document"));
    pair.run("verify", "--table t").exits(0);
    pair.run("sync", LOG).exits(2).says("mongodb_shape");
}

#[test]
fn times_in_strings_compare_as_instants() {
    let (at, flags) = (|text: &str| doc! {"at": text}, "--table t --cursor at --mode append");
    let pair = with(["2024-05-01T01:00:00+09:00", "2024-05-01T20:00:00+09:00", "2999-01-01T00:00:00Z"].map(at));
    pair.sync(flags);
    pair.source.insert("t", ["2024-04-30T23:30:00-12:00", "2024-05-01 12:00:00.000001", "2024-05-02", "soon"].map(at));
    assert_eq!([pair.read(flags), pair.read(flags)], [4, 0]);
    // Its text is above those of the first load, and its time is long before them.
    pair.source.insert("t", ["2024-05-01T02:00:00+14:00", "2024-05-01T19:00:00-0500"].map(at));
    assert_eq!([pair.read(flags), pair.read(flags)], [1, 0]);
}
