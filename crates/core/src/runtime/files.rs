//! Small local files that must never be seen half written.

use std::io::Write;
use std::path::Path;

use crate::{Context, Result};

/// Replaces a file atomically. Only this user can read the new file.
pub fn replace_file(path: &Path, content: &str) -> Result<()> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().within(|| format!("cannot write {}", path.display()))
}
