//! Detects Delta, Iceberg and Hudi tables. Their folders keep the files of earlier versions, so reading those would
//! bring removed rows back.

use std::collections::HashMap;
use std::sync::Arc;

use super::StoredFile;

/// The folders in which a lake's table keeps its log.
pub const LOG_FOLDERS: [&str; 3] = ["_delta_log", "metadata", ".hoodie"];

#[derive(Debug)]
pub struct Lake {
    pub folder: String,
    pub format: &'static str,
}

/// The format that a file in one of the [`LOG_FOLDERS`] shows.
pub fn format_of(log_folder: &str, name: &str) -> Option<&'static str> {
    let is_numbered = name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit());
    match log_folder {
        "_delta_log" => Some("a Delta"),
        "metadata" if is_numbered && name.contains(".metadata.json") => Some("an Iceberg"),
        ".hoodie" => Some("a Hudi"),
        _ => None,
    }
}

/// Finds the lake tables among these full paths. Maps each table's folder to its format.
pub fn among(paths: impl Iterator<Item = String>) -> HashMap<String, &'static str> {
    let lake = |path: String| {
        let (folder, name) = path.rsplit_once('/')?;
        let (table, log_folder) = folder.rsplit_once('/')?;
        Some((table.to_owned(), format_of(log_folder, name)?))
    };
    paths.filter_map(lake).collect()
}

/// Sets `lake` in the files that belong to a lake's table. `format_at` is asked at most once for each folder.
pub fn assign(files: &mut [StoredFile], mut format_at: impl FnMut(&str) -> Option<&'static str>) {
    let mut known: HashMap<String, Option<Arc<Lake>>> = HashMap::new();
    let may_belong = |file: &&mut StoredFile| {
        [".parquet", ".avro", ".orc"].iter().any(|ending| file.name.ends_with(ending))
            || file.shown.contains("metadata/")
    };
    for file in files.iter_mut().filter(may_belong) {
        let path = file.absolute();
        file.lake = path.rmatch_indices(std::path::is_separator).find_map(|(end, _)| {
            let look = |folder: &String| Some(Arc::new(Lake { format: format_at(folder)?, folder: folder.clone() }));
            known.entry(path[..end].to_owned()).or_insert_with_key(look).clone()
        });
    }
}
