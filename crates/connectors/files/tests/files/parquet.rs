use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType, TimestampNanosecondType};
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::data_type::{ByteArrayType, Int96, Int96Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::recorder::{gzip, read};

fn numbers(count: i64) -> Vec<u8> {
    let batch =
        RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(0..count)) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn batches_are_bounded_and_numbered() {
    assert_eq!(read("t.parquet", numbers(10_000)).numbers, [1, 8193]);
    assert_eq!(read("t.bin", gzip(numbers(3))).batches[0].num_rows(), 3);
}

#[test]
fn a_file_without_rows_gives_its_columns() {
    let read = read("t.parquet", numbers(0));
    assert_eq!((read.batches.len(), read.batches[0].num_rows(), read.batches[0].num_columns()), (1, 0, 1));
}

#[test]
fn damage_is_an_error_and_never_a_panic() {
    let whole = numbers(20);
    read("t.parquet", &whole[..whole.len() - 5]).failed("t.parquet is cut off, damaged or not Parquet");
    read("t.parquet", "").failed("not Parquet");
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x55;
        read("t.parquet", damaged);
    }
}

#[test]
fn int96_keeps_far_dates_and_near_nanoseconds() {
    const EPOCH: u32 = 2_440_588;
    const LAST_DAY: u32 = 2_932_896;
    let schema = parse_message_type("message m { required int96 near; required group g { required int96 far; } }");
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema.unwrap()), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    for value in [vec![7, 0, EPOCH], vec![0, 0, EPOCH + LAST_DAY]] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<Int96Type>().write_batch(&[Int96::from(value)], None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let read = read("t.parquet", file.into_inner().unwrap());
    read.clean();
    assert_eq!(read.batches[0].column(0).as_primitive::<TimestampNanosecondType>().value(0), 7);
    let far = read.batches[0].column(1).as_struct().column(0).as_primitive::<TimestampMicrosecondType>();
    assert_eq!(far.value(0), i64::from(LAST_DAY) * 86_400_000_000);
}

#[test]
fn columns_and_fields_that_share_a_name_get_suffixes() {
    let twice = "required int64 a; required int64 a;";
    let schema = parse_message_type(&format!("message m {{ {twice} repeated group g {{ {twice} }} }}"));
    let mut file = SerializedFileWriter::new(Vec::new(), Arc::new(schema.unwrap()), Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    for value in 1..=4 {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<parquet::data_type::Int64Type>().write_batch(&[value], Some(&[1]), Some(&[0])).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let read = read("t.parquet", file.into_inner().unwrap());
    read.clean();
    let (outer, inner) = (&read.batches[0], read.batches[0]["g"].as_list::<i32>().values().as_struct());
    let values = [&outer["a"], &outer["a_2"], &inner["a"], &inner["a_2"]];
    assert_eq!(values.map(|column| column.as_primitive::<Int64Type>().value(0)), [1, 2, 3, 4]);
}

#[test]
fn a_long_value_that_repeats_does_not_make_a_large_batch() {
    let value = "x".repeat(100_000);
    let schema = Arc::new(parse_message_type("message m { required binary v (UTF8); }").unwrap());
    // Without statistics, nothing in the footer tells the values' size.
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties)).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&vec![value.as_str().into(); 500], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let read = read("t.parquet", file.into_inner().unwrap());
    assert_eq!(read.batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 500);
    assert!(read.batches.iter().all(|batch| batch.num_rows() * value.len() <= 16 << 20));
}
