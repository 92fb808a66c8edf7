//! Files on this machine.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use alluvion_core::{Error, Result};

use super::{Storage, StoredFile, bad_glob, lakes};
use crate::kind;

#[derive(Debug, Clone)]
pub struct LocalPath {
    base: PathBuf,
    written: PathBuf,
}

impl LocalPath {
    pub fn new(written: &str, base: &Path) -> Result<Self> {
        let base = fs::canonicalize(base).or_else(|_| std::path::absolute(base.join(".")))?;
        Ok(Self { base, written: tidy(Path::new(written)) })
    }

    /// A path within this folder, or beside this file or glob.
    pub fn join(&self, path: &str) -> Self {
        let (fixed, pattern) = self.split();
        let is_file = pattern.is_none() && self.path().is_file();
        let folder = if is_file { fixed.parent().unwrap_or(&fixed) } else { &fixed };
        Self { base: self.base.clone(), written: tidy(&folder.join(path)) }
    }

    pub fn path(&self) -> PathBuf {
        self.base.join(&self.written)
    }

    pub fn shown(&self) -> String {
        if self.written.as_os_str().is_empty() { ".".into() } else { self.written.display().to_string() }
    }

    pub fn is_folder(&self) -> bool {
        self.path().is_dir()
    }

    pub fn is_glob(&self) -> bool {
        self.split().1.is_some()
    }

    /// Whether it is a folder, or a glob in one.
    pub fn has_folder(&self) -> bool {
        self.base.join(self.split().0).is_dir()
    }

    /// The name of the last folder before any wildcard.
    pub fn folder_name(&self) -> Option<String> {
        let fixed = self.base.join(self.split().0);
        Some(fs::canonicalize(&fixed).unwrap_or(fixed).file_name()?.to_string_lossy().into_owned())
    }

    /// The part before the first wildcard, and the rest. A name that exists is never a pattern.
    fn split(&self) -> (PathBuf, Option<PathBuf>) {
        let mut fixed = PathBuf::new();
        let mut parts = self.written.components();
        while let Some(part) = parts.next() {
            let is_wild = part.as_os_str().to_string_lossy().contains(kind::WILDCARDS);
            if is_wild && !self.base.join(&fixed).join(part).exists() {
                return (fixed, Some(Path::new(&part).components().chain(parts).collect()));
            }
            fixed.push(part);
        }
        (fixed, None)
    }

    /// The files here in path order, without hidden files, locks, backups and the like.
    pub fn list(&self) -> Result<Vec<StoredFile>> {
        let mut found = Vec::new();
        match self.split() {
            (fixed, Some(pattern)) => self.list_glob(&self.base.join(fixed), &pattern, &mut found)?,
            _ if fs::exists(self.path()).is_ok_and(|exists| !exists) => {}
            _ => self.add(self.path(), &mut Vec::new(), &mut found)?,
        }
        found.sort_by(|a, b| a.path().cmp(&b.path()));
        found.dedup_by(|a, b| a.path() == b.path());
        if self.has_folder() {
            lakes::assign(&mut found, lake_at);
        }
        Ok(found)
    }

    fn list_glob(&self, folder: &Path, pattern: &Path, found: &mut Vec<StoredFile>) -> Result<()> {
        let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let matches = glob::glob(&whole.to_string_lossy()).map_err(|error| bad_glob(&self.shown(), &error))?;
        for path in matches {
            let path = path.map_err(|error| unreadable(error.path().display(), error.error()))?;
            let mut matched = path.ancestors().take_while(|part| *part != folder);
            if !matched.any(|part| kind::is_clutter(&name_of(part), part.is_dir())) {
                self.add(path, &mut Vec::new(), found)?;
            }
        }
        Ok(())
    }

    /// `within` holds the folders that are being walked, so that a link to one of them is not followed for ever.
    fn add(&self, path: PathBuf, within: &mut Vec<PathBuf>, found: &mut Vec<StoredFile>) -> Result<()> {
        let relative = path.strip_prefix(&self.base).ok().filter(|_| self.written.is_relative());
        let shown = relative.unwrap_or(&path).display().to_string();
        let fault = |error: io::Error| unreadable(&shown, &error);
        // A dangling link is listed and fails only when opened, so that it stops just its own table.
        let metadata = fs::metadata(&path).or_else(|_| fs::symlink_metadata(&path)).map_err(fault)?;
        if !metadata.is_dir() {
            let size = if metadata.is_symlink() { Some(0) } else { metadata.is_file().then_some(metadata.len()) };
            let modified = metadata.modified().ok().and_then(|time| time.try_into().ok());
            let file = StoredFile::new(shown, name_of(&path), Storage::Local(path));
            found.push(StoredFile { size, stamp: stamp_of(&metadata), modified, ..file });
            return Ok(());
        }
        let real = fs::canonicalize(&path).map_err(fault)?;
        if within.contains(&real) {
            return Ok(());
        }
        within.push(real);
        for entry in fs::read_dir(&path).map_err(fault)? {
            let inner = entry.map_err(fault)?.path();
            if !kind::is_clutter(&name_of(&inner), inner.is_dir()) {
                self.add(inner, within, found)?;
            }
        }
        within.pop();
        Ok(())
    }
}

fn lake_at(folder: &str) -> Option<&'static str> {
    lakes::LOG_FOLDERS.into_iter().find_map(|log_folder| {
        let mut files = fs::read_dir(Path::new(folder).join(log_folder)).ok()?.flatten();
        files.find_map(|file| lakes::format_of(log_folder, &file.file_name().to_string_lossy()))
    })
}

/// The plain file at a path that [`absolute`] gave.
pub fn file_at(absolute: &str) -> Option<StoredFile> {
    let metadata = fs::metadata(absolute).ok().filter(Metadata::is_file)?;
    let file = StoredFile::new(absolute.to_owned(), name_of(Path::new(absolute)), Storage::Local(absolute.into()));
    Some(StoredFile { size: Some(metadata.len()), ..file })
}

pub fn open(path: &Path, shown: &str) -> Result<File> {
    File::open(path).map_err(|error| match fs::read_link(path) {
        Ok(target) if error.kind() == io::ErrorKind::NotFound => {
            Error::system(format!("{shown} is a link to {}, which does not exist", target.display()))
                .hint("restore what it points to, or remove the link")
        }
        _ => unreadable(shown, &error),
    })
}

/// Only the folder's links are resolved, so that a link such as `latest.csv` stays one file.
pub fn absolute(path: &Path) -> String {
    let resolved = || Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?));
    resolved().as_deref().unwrap_or(path).display().to_string()
}

fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != std::path::Component::CurDir).collect()
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn unreadable(shown: impl std::fmt::Display, error: &io::Error) -> Error {
    Error::system(format!("cannot read {shown}: {error}")).hint("check that it exists and that you may read it")
}

/// A stamp stays the same only while nobody writes or replaces the file, which saves reading it to compare its content.
/// It holds the time of the inode's last change, which no program can set. A file that has changed within the clock's
/// last tick has none, since it could change again unseen.
#[cfg(unix)]
fn stamp_of(metadata: &Metadata) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    use std::time::{Duration, UNIX_EPOCH};

    let changed = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
    let tick = Duration::from_millis(if changed.subsec_nanos() == 0 { 2100 } else { 50 });
    let is_old_enough = UNIX_EPOCH.elapsed().ok()?.checked_sub(changed)? > tick;
    let (inode, size, modified) = (metadata.ino(), metadata.len(), (metadata.mtime(), metadata.mtime_nsec()));
    (is_old_enough && metadata.is_file())
        .then(|| format!("{inode} {size} {}.{:09} {}", modified.0, modified.1, changed.as_nanos()))
}

#[cfg(not(unix))]
fn stamp_of(_: &Metadata) -> Option<String> {
    None
}

/// A value that any write to the file changes, to detect a write during a read.
pub fn last_write(metadata: &Metadata) -> String {
    #[cfg(unix)]
    let inode = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let inode = ();
    format!("{inode:?} {} {:?}", metadata.len(), metadata.modified().ok())
}
