//! Turns a panic into a one-line internal error, with no backtrace.

use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::Mutex;

use alluvion_core::{Class, Error, Result, locked};

static LAST_CAUSE: Mutex<Option<String>> = Mutex::new(None);

/// For a program's panic hook. It only records the cause, since a connector may catch the panic of a library that was
/// given a damaged file, and that is no fault of ours.
pub fn note(panic: &PanicHookInfo<'_>) {
    let cause = panic.payload_as_str().and_then(|cause| cause.lines().next()).unwrap_or("a panic");
    let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
    *locked(&LAST_CAUSE) = Some(format!("{cause}{place}"));
}

pub fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::bug("internal error")))
}

/// Adds the cause to the error that a panic on any thread has led to.
pub fn explain(error: &mut Error) {
    if error.class == Class::Bug
        && let Some(cause) = locked(&LAST_CAUSE).take()
    {
        error.message += &format!(": {cause}");
    }
}
