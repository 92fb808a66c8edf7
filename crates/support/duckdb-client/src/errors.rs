//! DuckDB gives no codes, so its errors are classified by their messages.

use alluvion_core::Error;

pub fn is_out_of_memory(message: &str) -> bool {
    ["Out of Memory", "failed to pin block", "could not allocate block"].iter().any(|words| message.contains(words))
}

pub fn classify(error: duckdb::Error) -> Error {
    let text = error.to_string();
    // What follows an empty line is advice for DuckDB's own shell, or the statement again.
    let message = format!("DuckDB: {}", text.split("\n\n").next().unwrap_or(&text).trim());
    let mentions = |words: &str| message.contains(words);
    if is_out_of_memory(&message) {
        Error::system(message)
            .hint("raise --memory, or run where there is more; wide tables and very large values need it")
    } else if mentions("Conflict on") || mentions("write-write conflict") {
        Error::conflict(message).hint("another writer is loading this table; run again when it has finished")
    } else if mentions("Dependency Error") || mentions("an index depends on it") || mentions("constraint specified") {
        Error::conflict(message)
            .hint("DuckDB cannot alter a table that has an index or a key; drop that, run again, and add it back")
    } else if mentions("No space left") {
        Error::system(message).hint("free some space, there or in TMPDIR, and run again")
    } else {
        Error::system(message)
    }
}
