//! Tables that other programs have written, as a source.

use std::sync::Arc;

use alluvion_lake::spec::{Content, DataFile};
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use serde_json::json;

use super::upkeep::{catalog, draft};
use super::{Lake, flat};
use crate::site::counts;
use crate::support::WAREHOUSE;

fn sync(lake: &Lake, flags: &str) -> crate::support::Run {
    lake.folder.ok(&format!("sync '{}' {WAREHOUSE} --json {flags}", lake.url()))
}

fn new_lake(code: &str) -> Lake {
    let lake = Lake::embedded();
    std::fs::create_dir(lake.folder.path("lake")).unwrap();
    lake.python(&format!("catalog.create_namespace('shop')\n{code}"));
    lake
}

#[test]
fn nested_renamed_and_promoted_columns_are_read_by_their_ids() {
    let lake = new_lake(
        "import uuid
from pyiceberg.types import LongType, StringType
rows = pa.table({'id': pa.array([1], pa.int32()), 'old': ['a'], 'gone': ['x'], 'uid': pa.array([uuid.UUID(int=10).bytes], pa.uuid()),
    'who': [{'first': 'Ana'}], 'items': [[{'sku': 's'}]]}).cast(pa.schema([pa.field('id', pa.int32(), False), ('old', pa.string()),
    ('gone', pa.string()), ('uid', pa.uuid()), ('who', pa.struct([('first', pa.string())])), ('items', pa.list_(pa.struct([('sku', pa.string())])))]))
t = catalog.create_table('shop.t', rows.schema)
t.append(rows)
with t.update_schema() as change:
    change.rename_column('old', 'new').rename_column('who.first', 'given').delete_column('gone').update_column('id', LongType())
    change.set_identifier_fields('id')
t.update_schema().add_column('gone', StringType()).commit()",
    );
    sync(&lake, "");
    let row = "select id, new, gone, uid, typeof(uid), who__given, (select sku from t__items) from t";
    assert_eq!(
        lake.folder.rows(row),
        json!([[1, "a", null, "00000000-0000-0000-0000-00000000000a", "UUID", "Ana", "s"]])
    );
    lake.python("catalog.load_table('shop.t').delete()");
    sync(&lake, "--allow-mass-delete");
    assert_eq!(lake.folder.rows("select id, _sync_deleted from t"), json!([[1, true]]));
}

#[test]
fn each_row_of_a_large_file_is_read_once_whatever_its_row_groups() {
    // The first file is read in pieces. The second has a group that is too large for one request.
    let lake = new_lake(
        "import random
rows = pa.table({'id': range(4000), 'noise': [str(id).encode().ljust(4) + random.Random(id).randbytes(9996) for id in range(4000)]})
for name, limit in [('many', '70'), ('one', '4000')]:
    t = catalog.create_table(f'shop.{name}', rows.schema, properties={'write.parquet.row-group-limit': limit})
    t.append(rows)
    assert [task.file.file_size_in_bytes > 32 << 20 for task in t.scan().plan_files()] == [True]",
    );
    for table in ["shop.many", "shop.one"] {
        let query = |columns: &str| lake.folder.rows_in(&lake.url(), &format!("select {columns} from {table}"));
        assert_eq!(query("count(*)"), json!([[4000]]));
        let is_its_own = "octet_length(noise) = 10000 and decode(noise[:4])::int = id";
        assert_eq!(query(&format!("count(distinct id), count(*) filter ({is_its_own})")), json!([[4000, 4000]]));
    }
}

#[test]
fn a_long_value_that_is_stored_once_is_read_in_small_batches() {
    let lake = new_lake(
        "rows = pa.table({'body': ['x' * 100_000] * 500})
catalog.create_namespace('main')
catalog.create_table('main.t', rows.schema).append(rows)",
    );
    let (draft, mut sizes) = (draft(catalog(&lake).as_ref()), Vec::new());
    let note = |batch: RecordBatch, _| {
        sizes.push(batch.num_rows());
        Ok(())
    };
    draft.scan().for_each(&draft.schema().fields, note).unwrap();
    assert!(sizes.iter().sum::<usize>() == 500 && sizes.iter().all(|rows| *rows <= 50), "{sizes:?}");
}

#[test]
fn a_cursor_reads_what_is_new_in_files_without_ids() {
    let add = |name: &str, ids: &str| {
        format!(
            "path = catalog.properties['warehouse'][7:] + '/{name}.parquet'
rows = pa.table({{'id': {ids}, 'who': [{{'name': str(id)}} for id in {ids}]}})
pq.write_table(rows, path)
catalog.create_table_if_not_exists('shop.t', rows.schema, properties={{'format-version': '1'}}).add_files([path])"
        )
    };
    let lake = new_lake(&add("first", "[1, 2]"));
    assert_eq!(counts(&sync(&lake, "--cursor id --mode append"), 0)[0], 2);
    lake.python(&add("second", "[3]"));
    assert_eq!(sync(&lake, "--cursor id --mode append").json()["jobs"][0]["tables"][0]["read"], 1);
    assert_eq!(lake.folder.rows("select id, who__name from t order by id"), json!([[1, "1"], [2, "2"], [3, "3"]]));
    lake.python("catalog.load_table('shop.t').update_schema().rename_column('who.name', 'called').commit()");
    assert_eq!(lake.folder.rows_in(&lake.url(), "select max(who.called) from shop.t"), json!([["3"]]));
}

#[test]
fn equality_deletes_take_only_the_rows_before_them() {
    let lake = Lake::embedded();
    lake.sync((1..=3).map(|id| flat(id, 1)), "--system-columns none --mode append");
    let catalog = catalog(&lake);
    let mut draft = draft(catalog.as_ref());
    let write = |ids: Vec<i64>| {
        let mut writer = draft.writer().unwrap();
        writer
            .write(&RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids)) as ArrayRef)]).unwrap())
            .unwrap();
        writer.finish().unwrap().remove(0)
    };
    let files =
        [DataFile { content: Content::EqualityDeletes, equality_ids: vec![1], ..write(vec![1, 2]) }, write(vec![2])];
    draft.add(files);
    assert!(draft.prepare(0).unwrap().commit_alone(catalog.as_ref()).unwrap());
    sync(&lake, "");
    assert_eq!(lake.folder.rows("select id, edition from t order by id"), json!([[2, null], [3, 1]]));
}
