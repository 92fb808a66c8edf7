//! Files that are small on disk, or each small, and would be large in memory.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{DictionaryArray, Int32Array, RecordBatch, StringArray};
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::json;

use super::workbooks::by_hand;
use crate::support::{Folder, Run, WAREHOUSE};

#[track_caller]
fn run_within(mebibytes: u64, folder: &Folder, arguments: &str) -> Run {
    let mut child = folder.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (status, mut peak) = (format!("/proc/{}/status", child.id()), 0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(&status).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak = kibibytes.map_or(peak, |number| number.trim().parse::<u64>().unwrap() >> 10);
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!((1..=mebibytes).contains(&peak), "the peak was {peak} MiB");
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_long_value_that_parquet_repeats_is_not_held_for_every_row() {
    let values = Arc::new(StringArray::from(vec!["x".repeat(100_000)]));
    let column = DictionaryArray::new(Int32Array::from(vec![0; 6000]), values);
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int32Array::from_iter_values(0..6000)) as _),
        ("v", Arc::new(column) as _),
    ])
    .unwrap();
    // Statistics would give the size of the values away.
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).build();
    let options = ArrowWriterOptions::new().with_skip_arrow_metadata(true).with_properties(properties);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    let folder = Folder::new();
    folder.write("t.parquet", writer.into_inner().unwrap());
    // The second run reads the stored values. A build for debugging adds about 50 MiB of code.
    for _ in 0..2 {
        run_within(512 + 64, &folder, &format!("sync t.parquet {WAREHOUSE} --key id")).exits(0);
    }
    assert_eq!(folder.rows("select count(*) from t"), json!([[6000]]));
}

#[test]
fn a_wide_table_is_verified_within_the_memory() {
    let folder = Folder::new();
    let names: Vec<String> = (0..1200).map(|at| format!("c{at}")).collect();
    folder.write("t.csv", format!("{}\n{}\n", names.join(","), ["1"; 1200].join(",")));
    folder.ok(&format!("sync t.csv {WAREHOUSE} --key c0"));
    // A build for debugging takes about 200 MiB to load it.
    run_within(240, &folder, &format!("verify t.csv {WAREHOUSE} --key c0 --memory 128MiB")).exits(0);
}

#[test]
fn a_cell_past_the_limit_is_refused_before_it_is_held() {
    let folder = Folder::new();
    folder.write("t.xlsx", by_hand(&[&format!("t='inlineStr'><is><t>{}</t></is>", "x".repeat(128 << 20))]));
    run_within(192, &folder, &format!("sync t.xlsx {WAREHOUSE} --max-record-size 1MiB"))
        .exits(1)
        .says("t.xlsx: sheet \"S\" row 2: a cell or a row is larger than `max_record_size`");
}

#[test]
#[ignore = "takes a minute; `scripts/soak --sweeps` runs it"]
fn a_run_with_nothing_new_takes_little_for_each_file() {
    let folder = Folder::new();
    for id in 0..20_000 {
        folder.write(&format!("in/{id}.csv"), format!("id,name,net\n{id},n,1.50\n"));
    }
    let sync = format!("sync 'in/*.csv' {WAREHOUSE} --table t --extract incremental");
    folder.ok(&sync);
    run_within(256, &folder, &sync).exits(0);
    assert_eq!(folder.rows("select count(*) from t"), json!([[20_000]]));
}
