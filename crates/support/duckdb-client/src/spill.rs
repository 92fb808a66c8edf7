//! The private folder into which DuckDB spills what does not fit its memory.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use alluvion_core::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "alluvion-spill-";
const LOCK: &str = "lock";

pub struct SpillFolder {
    folder: TempDir,
    /// Held for as long as the folder is in use, so that a later run can tell one that a kill has left behind.
    _lock: File,
}

impl SpillFolder {
    pub fn new() -> Result<Self> {
        let parent = std::env::temp_dir();
        remove_abandoned(&parent);
        let create = || {
            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
            let folder = builder.prefix(PREFIX).tempdir()?;
            // The lock file is renamed into place only once it is locked, so that no other run finds it unlocked.
            let lock = tempfile::NamedTempFile::new_in(&folder)?;
            lock.as_file().lock()?;
            std::io::Result::Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
        };
        create()
            .within(|| format!("cannot make a temporary folder in {}", parent.display()))
            .map_err(|error| error.hint("point TMPDIR at a folder that can be written"))
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("duckdb")
    }
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
        if is_ours && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // Another run may be removing it too.
            drop(fs::remove_dir_all(entry.path()));
        }
    }
}
