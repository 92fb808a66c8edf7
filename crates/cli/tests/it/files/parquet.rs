use std::sync::Arc;

use arrow_array::{ArrayRef, Date32Array, Int64Array, RecordBatch, TimestampMicrosecondArray};
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::file::metadata::KeyValue;
use serde_json::json;

use crate::support::Folder;

pub fn file(columns: Vec<(&str, ArrayRef)>, metadata: &[(&str, &str)]) -> Vec<u8> {
    let (batch, options) =
        (RecordBatch::try_from_iter(columns).unwrap(), ArrowWriterOptions::new().with_skip_arrow_metadata(true));
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    for (key, value) in metadata {
        writer.append_key_value_metadata(KeyValue::new((*key).to_owned(), (*value).to_owned()));
    }
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn ids(ids: &[i64]) -> Vec<(&'static str, ArrayRef)> {
    vec![("id", Arc::new(Int64Array::from(ids.to_vec())))]
}

#[test]
fn sparks_legacy_calendar_is_converted() {
    // The Julian 0001-01-01 and 1582-10-04, and the day after that.
    let days = [-719_164, -141_428, -141_427];
    let read = |metadata: &[(&str, &str)]| {
        let noons =
            TimestampMicrosecondArray::from(days.map(|day| (i64::from(day) * 24 + 12) * 3_600_000_000).to_vec());
        let columns: Vec<(_, ArrayRef)> = vec![
            ("day", Arc::new(Date32Array::from(days.to_vec()))),
            ("noon", Arc::new(noons.with_timezone("+00:00"))),
        ];
        let folder = Folder::new();
        folder.load("t.parquet", file(columns, metadata), "").exits(0);
        folder.rows("select day::varchar, make_timestamp(epoch_us(noon))::varchar from t order by day")
    };
    let converted =
        json!(["0001-01-01", "1582-10-04", "1582-10-15"].map(|day| [day.to_owned(), format!("{day} 12:00:00")]));
    assert_eq!(read(&[("org.apache.spark.version", "3.5.1"), ("org.apache.spark.legacyDateTime", "")]), converted);
    assert_eq!(read(&[("org.apache.spark.version", "2.4.8")]), converted);
    assert_eq!(read(&[("org.apache.spark.version", "3.5.1")])[1][0], "1582-10-14");
}

#[test]
fn flaws_in_the_footer_that_touch_no_value_are_not_fatal() {
    let (folder, mut bytes) = (Folder::new(), file(ids(&[1, 2, 3]), &[("ARROW:schema", "not a schema")]));
    // The file's total of rows comes right before its list of one row group.
    let total = bytes.windows(4).position(|window| window == [0x16, 6, 0x19, 0x1c]).unwrap();
    bytes[total + 1] = 0;
    folder.load("t.parquet", bytes, "").exits(0);
    assert_eq!(folder.table("t"), json!([[1], [2], [3]]));
}
