//! Files as people and programs save them, through the real binary.

mod added;
mod arrow;
mod drop_folder;
mod layouts;
mod memory;
mod parquet;
mod protection;
mod rows;
mod totals;
mod values;
mod workbooks;

use std::io::Write;

use serde_json::Value;

use crate::support::{Folder, Run, WAREHOUSE};

impl Folder {
    fn sync(&self, source: &str, flags: &str) -> Run {
        self.run(&format!("sync '{source}' {WAREHOUSE} {flags}"))
    }

    /// Writes a file, and syncs it.
    fn load(&self, name: &str, content: impl AsRef<[u8]>, flags: &str) -> Run {
        self.write(name, content).sync(name, flags)
    }

    /// The live rows of a table, without the system columns, in the order of all columns.
    #[track_caller]
    fn table(&self, name: &str) -> Value {
        self.rows(&format!("select columns(lambda c: c not like '%\\_sync\\_%' escape '\\') from {name} where not _sync_deleted order by all"))
    }

    /// Like `id BIGINT, name VARCHAR`.
    #[track_caller]
    fn columns(&self, table: &str) -> String {
        let sql = format!(
            "select string_agg(column_name || ' ' || data_type, ', ' order by ordinal_position) from information_schema.columns \
             where table_name = '{table}' and not contains(column_name, '_sync_')"
        );
        self.rows(&sql)[0][0].as_str().unwrap_or_default().to_owned()
    }
}

/// The table that a CSV file gives, in a run that says this.
#[track_caller]
fn csv(content: &str, flags: &str, said: &str) -> Value {
    let folder = Folder::new();
    let run = folder.load("t.csv", content, flags).exits(0).says(said);
    assert!(!said.is_empty() || !run.stdout.contains("warning"), "{run:?}");
    folder.table("t")
}

#[track_caller]
fn refused(content: impl AsRef<[u8]>, flags: &str) -> Run {
    let folder = Folder::new();
    let run = folder.load("t.csv", content, flags).exits(1);
    assert_eq!(folder.columns("t"), "");
    run
}

fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (name, content) in members {
        let (mut entry, config) =
            archive.new_file(*name).compression_method(rawzip::CompressionMethod::DEFLATE).start().unwrap();
        let mut writer = config.wrap(flate2::write::DeflateEncoder::new(&mut entry, flate2::Compression::fast()));
        writer.write_all(content).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}
