//! Locks between the processes that share an embedded catalog. Each is a file, and ends with its holder.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use alluvion_core::{Context, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::Locks;

pub struct FileLocks {
    /// None for a catalog that does not exist.
    folder: Option<PathBuf>,
    held: RefCell<HashMap<String, Lock>>,
}

struct Lock {
    path: PathBuf,
    _file: File,
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Failure is harmless: a leftover lock is only an empty file.
        drop(fs::remove_file(&self.path));
    }
}

impl FileLocks {
    pub fn new(lake: &Path) -> Self {
        Self { folder: lake.is_dir().then(|| lake.join(".locks")), held: RefCell::default() }
    }
}

impl Locks for FileLocks {
    fn try_lock(&self, name: &str) -> Result<bool> {
        let Some(folder) = self.folder.as_ref().filter(|_| !self.held.borrow().contains_key(name)) else {
            return Ok(true);
        };
        let path = folder.join(format!("{:032x}", xxh3_128(name.as_bytes())));
        loop {
            let file = match fs::create_dir_all(folder).and_then(|()| File::create(&path)) {
                // A user with read-only access can still check whether a job holds the lock.
                Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {
                    return Ok(File::open(&path).map_or(true, |file| file.try_lock().is_ok()));
                }
                opened => opened.within(|| format!("cannot write in {}", folder.display()))?,
            };
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(false),
                Err(TryLockError::Error(error)) => {
                    return Err(error).within(|| format!("cannot lock {}", path.display()));
                }
                // Its last holder may have removed it since it was opened.
                Ok(()) if fs::metadata(&path).ok().map(|now| now.ino()) != Some(file.metadata()?.ino()) => {}
                Ok(()) => {
                    self.held.borrow_mut().insert(name.to_owned(), Lock { path, _file: file });
                    return Ok(true);
                }
            }
        }
    }

    fn unlock(&self, name: &str) -> Result<()> {
        self.held.borrow_mut().remove(name);
        Ok(())
    }
}
