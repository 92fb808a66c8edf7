//! A table that is laid out as many files, as Spark and Hive write it: `orders/country=PT/part-0.parquet`.

use alluvion_core::AddedValue;
use percent_encoding::percent_decode_str;

use crate::client::StoredFile;
use crate::kind;

/// Hive's word for a null.
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The folders of a file's path as it was written, the innermost first.
fn folders(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(std::path::is_separator).skip(1)
}

/// The key and the value in a folder's name.
fn partition(folder: &str) -> Option<(&str, &str)> {
    folder.split_once('=').filter(|(key, _)| key.starts_with(|first: char| first.is_alphabetic() || first == '_'))
}

/// The fields that a file's `key=value` folders give to its records.
pub fn fields(path: &str) -> Vec<(String, AddedValue)> {
    let decoded = |text| percent_decode_str(text).decode_utf8().map_or(text.to_owned(), String::from);
    let mut fields: Vec<(String, AddedValue)> = Vec::new();
    for (key, value) in folders(path).filter_map(partition) {
        let value = match value.parse::<i64>() {
            Ok(number) if number.to_string() == value => AddedValue::Number(number),
            _ => AddedValue::Text((!value.is_empty() && value != NULL).then(|| decoded(value))),
        };
        if !fields.iter().any(|(known, _)| *known == decoded(key)) {
            fields.insert(0, (decoded(key), value));
        }
    }
    fields
}

/// Whether its name is only a number or an id, and so says nothing of what it holds.
pub fn is_part(path: &str) -> bool {
    const WORDS: [&str; 8] = ["part", "data", "file", "chunk", "batch", "r", "m", "tid"];
    let name = path.rsplit(std::path::is_separator).next().unwrap_or(path);
    let stem = kind::stem(name).to_ascii_lowercase();
    let mut pieces = stem.split(['-', '_', '.']);
    let is_id = |piece: &str| piece.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_blank = |piece: &str| is_id(piece) || WORDS.contains(&piece.trim_end_matches(|c: char| c.is_ascii_digit()));
    let is_in_layout = stem.starts_with("part") || !fields(path).is_empty();
    is_in_layout && stem.contains(|c: char| c.is_ascii_digit()) && pieces.all(is_blank) && !kind::is_our_part(name)
}

/// Whether this is a part of a set that is rewritten as a whole under new names: a partition, or Spark's output with
/// its long ids.
pub fn is_written_together(path: &str) -> bool {
    let has_id = path.rsplit(std::path::is_separator).next().is_some_and(|name| name.len() > 36);
    is_part(path) && (has_id || !fields(path).is_empty())
}

/// Whether the file destination has written it, as `orders.v0000000002-00001.parquet`.
pub fn is_from_file_destination(path: &str) -> bool {
    let is_number = |text: &str, length| text.len() == length && text.bytes().all(|byte| byte.is_ascii_digit());
    let mut numbers = path.split('.').filter_map(|piece| piece.strip_prefix('v')?.split_once('-'));
    numbers.any(|(version, part)| is_number(version, 10) && is_number(part, 5))
}

/// The name of the table that a file feeds. None if the name would come from a folder that the path does not show.
pub fn table_of(file: &StoredFile) -> Option<&str> {
    if let Some(lake) = &file.lake {
        return lake.folder.rsplit(std::path::is_separator).next();
    }
    if !is_part(&file.shown) {
        return Some(kind::stem(&file.name));
    }
    let folder = folders(&file.shown)
        .find(|folder| partition(folder).is_none())
        .filter(|folder| !matches!(*folder, "" | ".."))?;
    Some(if kind::is_zip(folder) { kind::stem(folder) } else { folder })
}
