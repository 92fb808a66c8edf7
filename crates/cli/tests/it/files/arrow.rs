use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{ArrayRef, DictionaryArray, ListArray, RecordBatch, StringViewArray, TimestampSecondArray};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use serde_json::json;

use super::parquet::ids;
use crate::support::Folder;

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn stream(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn file(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = FileWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_batch_of_several_blocks_keeps_its_values_in_both_forms() {
    let all: Vec<i64> = (0..20_000).collect();
    let texts: Vec<String> = all.iter().map(|id| format!("{id:020}")).collect();
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(all.iter().map(|id| Some([Some(*id)])));
    let mut columns = ids(&all);
    columns.extend::<[(_, ArrayRef); 4]>([
        ("a", Arc::new(StringViewArray::from_iter_values(&texts))),
        ("a", Arc::new(texts.iter().map(String::as_str).collect::<DictionaryArray<Int32Type>>())),
        ("moment", Arc::new(TimestampSecondArray::from(all.clone()).with_timezone("Asia/Tokyo"))),
        ("list", Arc::new(lists)),
    ]);
    let batch = batch(columns);
    for (name, bytes) in [("t.feather", file(&batch)), ("t.data", stream(&batch))] {
        let folder = Folder::new();
        folder.load(name, bytes, "--key id").exits(0);
        let equal = "select count(*) from t join t__list l on l.t__sync_id = t._sync_id
            where a::bigint = t.id and a_2 = a and epoch(moment) = t.id and l.value = t.id";
        assert_eq!(folder.rows(equal), json!([[20_000]]), "{name}");
    }
}

#[test]
fn what_is_cut_off_deletes_nothing() {
    let (folder, fewer) = (Folder::new(), batch(ids(&[1, 2])));
    folder.load("t.arrow", file(&batch(ids(&[1, 2, 3]))), "--key id").exits(0);
    for whole in [file(&fewer), stream(&fewer)] {
        // The last eight bytes of a stream only say that it has ended.
        for length in [0, 5, 40, whole.len() - 20, whole.len() - 8] {
            folder.load("t.arrow", &whole[..length], "--key id").exits(1).says("t.arrow");
        }
    }
    assert_eq!(folder.rows("select count(*) from t where not _sync_deleted"), json!([[3]]));
}

#[test]
fn a_stream_that_is_added_to_a_file_is_loaded_once() {
    let (folder, first) = (Folder::new(), stream(&batch(ids(&[1, 2]))));
    folder.load("t.arrows", &first, "--extract incremental").exits(0);
    folder.load("t.arrows", [first, stream(&batch(ids(&[3])))].concat(), "--extract incremental").exits(0);
    assert_eq!(folder.rows("select id from t order by id"), json!([[1], [2], [3]]));
}

#[test]
fn a_table_without_rows_has_its_columns() {
    let folder = Folder::new();
    folder.pipe(stream(&batch(ids(&[]))), "sync - warehouse.duckdb --table t").exits(0);
    assert_eq!(folder.rows("select count(id) from t"), json!([[0]]));
}
