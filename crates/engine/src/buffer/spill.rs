//! Temporary files, for what does not fit in memory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};

use alluvion_core::{Error, Result};

/// Where some bytes start in a [`SpillFile`], and how many they are.
pub type Span = (u64, usize);

/// Runs of bytes that can be read back in any order. The file is made when the first one comes.
#[derive(Default)]
pub struct SpillFile(Option<File>);

impl SpillFile {
    pub fn append(&mut self, bytes: &[u8]) -> Result<Span> {
        let file = match &mut self.0 {
            Some(file) => file,
            None => self.0.insert(private_file()?),
        };
        let start = file.seek(SeekFrom::End(0)).map_err(spill_error)?;
        file.write_all(bytes).map(|()| (start, bytes.len())).map_err(spill_error)
    }

    pub fn read(&mut self, (start, length): Span, bytes: &mut Vec<u8>) -> Result<()> {
        let file = self.0.as_mut().ok_or_else(damaged)?;
        bytes.resize(length, 0);
        file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(bytes)).map_err(spill_error)
    }
}

/// A file that only this user can read and that has no name, so that it is gone even after a kill.
pub fn private_file() -> Result<File> {
    tempfile::tempfile().map_err(spill_error)
}

pub fn spill_error(error: impl Into<Error>) -> Error {
    let context = format!("cannot use temporary space in {}", std::env::temp_dir().display());
    error.into().within(context).hint("point TMPDIR at a folder with room")
}

pub fn damaged() -> Error {
    Error::system("a temporary file is damaged")
}
