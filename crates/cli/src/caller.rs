//! `alluvion call FILE`: how the Python package runs the program. The two are shipped together, so this may change.
//!
//! The file has the real arguments as a JSON array, where no other user sees their secrets. Any byte on standard input stops
//! the work, and so does its end, so that no run outlives its caller.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use alluvion_core::{Context, Error, Result, Stop};

pub const COMMAND: &str = "call";

pub fn arguments(path: &Path) -> Result<Vec<OsString>> {
    let read = || -> std::io::Result<_> {
        let mut file = File::open(path)?;
        // Rewind, because after the program has restarted itself the file's offset may be shared with the first read.
        file.rewind().and_then(|()| std::io::read_to_string(file))
    };
    let arguments: Vec<String> = serde_json::from_str(&read().within(|| "cannot read the arguments")?)
        .map_err(|error| Error::config(format!("the arguments are not a JSON array of strings: {error}")))?;
    Ok(["alluvion".to_owned()].into_iter().chain(arguments).map(OsString::from).collect())
}

pub fn stop_with_caller(stop: Stop) {
    alluvion_console::log_progress();
    std::thread::spawn(move || {
        drop(std::io::stdin().read(&mut [0]));
        stop.request_as("stopped by its caller");
    });
}
