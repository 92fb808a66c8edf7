//! The keys of everything beneath the destination's folder. Existing destinations depend on them, so they must not
//! change.

use alluvion_core::{STATE_SCHEMA, TableName, names};

/// The schema whose tables have no folder above their own.
pub const DEFAULT_SCHEMA: &str = "main";
pub const MANIFESTS: &str = "_alluvion/manifests";
pub const STAGING: &str = "_alluvion/staging";
pub const JOBS: &str = "_alluvion/jobs";
pub const REJECTED: &str = "_alluvion/rejected";
pub const LOCKS: &str = "_alluvion/locks";

/// A name as one part of a path, which is neither hidden nor a glob, nor that of the state.
pub fn escaped(name: &str) -> String {
    let is_state = names::same(name, STATE_SCHEMA);
    let mut part = String::new();
    for (at, letter) in name.char_indices() {
        if (letter.is_alphanumeric() || "_- ".contains(letter)) && !(at == 0 && is_state) {
            part.push(letter);
        } else {
            part.extend(letter.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    names::shorten(&part, 200)
}

pub fn folder(table: &TableName) -> String {
    match names::same(&table.schema, DEFAULT_SCHEMA) {
        true => escaped(&table.table),
        false => format!("{}/{}", escaped(&table.schema), escaped(&table.table)),
    }
}

/// Whether a key is that of a file which Alluvion has written for this table.
pub fn is_part_of(key: &str, table: &TableName) -> bool {
    let name = key
        .strip_prefix(&folder(table))
        .and_then(|rest| rest.strip_prefix('/'))
        .map(|name| name.trim_end_matches(".gz"));
    let stem = name.and_then(|name| name.rsplit_once('.')).map(|(stem, _)| stem);
    stem.and_then(names::table_of_part) == Some(&escaped(&table.table))
}

/// One name for a root table, whatever its letter case.
pub fn tag(root: &TableName) -> String {
    escaped(&format!("{}\n{}", root.schema, root.table).to_lowercase())
}

/// What starts the keys of the files that a load of this version of a root table has staged.
pub fn staged(root: &TableName, version: i64) -> String {
    format!("{STAGING}/{}.{version:010}", tag(root))
}
