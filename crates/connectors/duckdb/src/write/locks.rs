//! Locks for a run that lets go of the file between commits. While a process holds the file it needs no others, so a
//! lock gets its file in the temporary folder only when the run first lets go.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use alluvion_core::{Context, Result};
use sha2::{Digest, Sha256};

pub struct Locks {
    database: PathBuf,
    held: HashMap<PathBuf, Option<File>>,
}

impl Locks {
    pub fn new(database: &Path) -> Self {
        Self { database: database.canonicalize().unwrap_or_else(|_| database.to_owned()), held: HashMap::new() }
    }

    fn path(&self, name: &str) -> PathBuf {
        let digest =
            Sha256::new().chain_update(self.database.as_os_str().as_encoded_bytes()).chain_update(name).finalize();
        std::env::temp_dir().join(format!("alluvion-{}.lock", hex::encode(&digest[..12])))
    }

    /// False if another job holds the lock.
    pub fn take(&mut self, name: &str) -> bool {
        let path = self.path(name);
        if self.held.contains_key(&path) {
            return true;
        }
        let file = File::open(&path).ok();
        let is_free = file.as_ref().is_none_or(|file| file.try_lock().is_ok());
        self.held.extend(is_free.then_some((path, file)));
        is_free
    }

    pub fn release(&mut self, name: &str) {
        let path = self.path(name);
        if let Some(Some(_)) = self.held.remove(&path) {
            drop(fs::remove_file(path));
        }
    }

    /// Lets other processes see the locks.
    pub fn publish(&mut self) -> Result<()> {
        for (path, held) in self.held.iter_mut().filter(|(_, file)| file.is_none()) {
            let file = File::create_new(path).within(|| path.display())?;
            file.try_lock().map_err(std::io::Error::from).within(|| path.display())?;
            *held = Some(file);
        }
        Ok(())
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        self.held.iter().filter(|(_, file)| file.is_some()).for_each(|(path, _)| drop(fs::remove_file(path)));
    }
}
