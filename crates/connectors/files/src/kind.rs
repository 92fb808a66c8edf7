//! What a file's name says: its format, its stem, and whether it is data at all.

use alluvion_core::{STATE_SCHEMA, names};

use crate::Format;

pub const WILDCARDS: [char; 3] = ['*', '?', '['];
const COMPRESSED: [&str; 4] = ["gz", "gzip", "zst", "zstd"];

fn without_compression(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((rest, ending)) if COMPRESSED.iter().any(|known| ending.eq_ignore_ascii_case(known)) => rest,
        _ => name,
    }
}

pub fn format_of(name: &str) -> Option<Format> {
    let (_, ending) = without_compression(name).rsplit_once('.')?;
    Some(match ending.to_ascii_lowercase().as_str() {
        "jsonl" | "ndjson" => Format::Jsonl,
        "json" | "geojson" => Format::Json,
        "csv" => Format::Csv,
        "tsv" | "tab" => Format::Tsv,
        "parquet" | "pq" => Format::Parquet,
        "arrow" | "arrows" | "feather" | "ipc" => Format::Arrow,
        "xlsx" | "xlsm" => Format::Xlsx,
        "xls" => Format::Xls,
        "xlsb" => Format::Xlsb,
        "ods" => Format::Ods,
        _ => return None,
    })
}

pub fn is_zip(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| ending.eq_ignore_ascii_case("zip"))
}

/// Whether this is a part file that Alluvion's file destination wrote.
pub fn is_our_part(name: &str) -> bool {
    without_compression(name).rsplit_once('.').and_then(|(stem, _)| names::table_of_part(stem)).is_some()
}

/// The name without its format and compression endings.
pub fn stem(name: &str) -> &str {
    let name = without_compression(name);
    let Some((stem, ending)) = name.rsplit_once('.') else { return name };
    if stem.is_empty() || !ending.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return name;
    }
    if let Some(table) = names::table_of_part(stem) {
        return table;
    }
    // Spark names the codec too.
    let codecs = [".snappy", ".zstd", ".gz"];
    codecs.iter().find_map(|codec| stem.strip_suffix(codec)).filter(|stem| !stem.is_empty()).unwrap_or(stem)
}

/// Whether any component of this relative path is [clutter](is_clutter).
pub fn has_clutter(path: &str) -> bool {
    let mut parts = path.rsplit('/');
    parts.next().is_some_and(|name| is_clutter(name, false)) || parts.any(|folder| is_clutter(folder, true))
}

/// Whether this is something that programs leave beside data: hidden files, locks, backups and markers.
pub fn is_clutter(name: &str, is_folder: bool) -> bool {
    name.starts_with('.')
        || name.starts_with("~$")
        || name.ends_with('~')
        || ["Thumbs.db", "desktop.ini", "__MACOSX", "_temporary", "_delta_log", "_spark_metadata", STATE_SCHEMA]
            .contains(&name)
        || (name.starts_with('_') && !is_folder && format_of(name).is_none())
}
