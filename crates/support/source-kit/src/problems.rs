//! Errors that keep a source from being read, each with a hint on how to fix it.

use alluvion_core::{Error, Result, Table};

pub const START_ANEW: &str =
    "run once with --full-refresh, which copies every table again and keeps the rows flagged as deleted";

pub fn lacks(problem: String, statement: String) -> Error {
    Error::system(problem).hint(format!("run: {statement};"))
}

/// Several problems as one error, so that they can be fixed at once.
pub fn refuse_all(problems: Vec<Error>) -> Result<()> {
    let joined = problems.into_iter().reduce(|mut all, next| {
        all.message = format!("{}; {}", all.message, next.description());
        all.hint = all.hint.iter().chain(&next.hint).cloned().reduce(|all, next| format!("{all} {next}"));
        all
    });
    joined.map_or(Ok(()), Err)
}

pub fn foreign_log(system: &str) -> Error {
    Error::conflict(format!("the stored log is not that of a {system} source"))
        .hint("discard it with `alluvion reset --all`")
}

pub fn not_copied(table: &Table) -> Error {
    Error::conflict(format!("{} was not copied for this log", table.source.name)).hint(START_ANEW)
}
