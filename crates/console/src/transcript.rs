//! Log files that get a copy of all that is said, and the logs of the programs that Alluvion runs.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Mutex;

use alluvion_core::locked;
use jiff::Timestamp;

use crate::printable;

#[derive(Clone, Copy)]
pub enum Echo {
    Stderr,
    Stdout,
    Nowhere,
}

struct Transcript {
    files: Vec<File>,
    programs: Echo,
}

/// Behind a lock, since the log of each program is read on a thread of its own.
static TRANSCRIPT: Mutex<Transcript> = Mutex::new(Transcript { files: Vec::new(), programs: Echo::Stderr });

pub fn add_file(file: File) {
    locked(&TRANSCRIPT).files.push(file);
}

pub fn echo_programs(echo: Echo) {
    locked(&TRANSCRIPT).programs = echo;
}

/// A log that cannot be written is no reason to stop a load.
pub fn copy(text: &str) {
    locked(&TRANSCRIPT).files.iter_mut().for_each(|file| drop(file.write_all(text.as_bytes())));
}

pub fn show_program_line(line: &str) {
    let line = format!("{}\n", printable(line));
    copy(&line);
    let _ = match locked(&TRANSCRIPT).programs {
        Echo::Stderr => io::stderr().write_all(line.as_bytes()),
        Echo::Stdout => io::stdout().write_all(line.as_bytes()),
        Echo::Nowhere => Ok(()),
    };
}

/// Text in the form of PipelineWise's log.
pub fn stamped(level: &str, text: &str) -> String {
    let time = Timestamp::now().strftime("%F %T");
    text.lines()
        .filter(|line| !line.is_empty())
        .map(|line| format!("time={time} logger_name=pipelinewise log_level={level} message={line}\n"))
        .collect()
}
