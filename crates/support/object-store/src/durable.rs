//! A local file that is written in place.

use std::fs::File;
use std::io::{BufWriter, Result, Write};
use std::path::PathBuf;

/// The file is removed on drop unless it was completed. A crash may leave part of it.
pub struct DurableFile {
    file: BufWriter<File>,
    path: PathBuf,
    is_complete: bool,
}

impl DurableFile {
    pub fn create(path: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(path.with_file_name(""))?;
        Ok(Self { file: BufWriter::with_capacity(256 << 10, File::create(&path)?), path, is_complete: false })
    }

    /// Syncs the file and its folder to disk.
    pub fn complete(&mut self) -> Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_all()?;
        File::open(self.path.with_file_name(""))?.sync_all().map(|()| self.is_complete = true)
    }
}

impl Write for DurableFile {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> Result<()> {
        self.file.flush()
    }
}

impl Drop for DurableFile {
    fn drop(&mut self) {
        if !self.is_complete {
            drop(std::fs::remove_file(&self.path));
        }
    }
}
