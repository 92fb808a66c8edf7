//! Where files are kept: listing them and opening them. Nothing else in this crate touches the file system.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use alluvion_core::{Error, Result, Stop};

use crate::{kind, stamp};

pub const STANDARD_INPUT: &str = "standard input";

/// A file, a folder or a glob.
#[derive(Debug, Clone)]
pub struct Location {
    base: PathBuf,
    written: PathBuf,
}

#[derive(Debug, Clone)]
pub struct StoredFile {
    /// The path as the user would write it.
    pub shown: String,
    pub name: String,
    /// `None` is standard input.
    path: Option<PathBuf>,
    /// Unknown for what can be read only once.
    pub size: Option<u64>,
    /// See [`stamp::of`]. It is from before the file was opened.
    pub stamp: Option<String>,
}

impl Location {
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

    fn path(&self) -> PathBuf {
        self.base.join(&self.written)
    }

    pub fn shown(&self) -> String {
        if self.written.as_os_str().is_empty() { ".".into() } else { self.written.display().to_string() }
    }

    pub fn absolute(&self) -> String {
        absolute(&self.path())
    }

    pub fn is_folder(&self) -> bool {
        self.path().is_dir()
    }

    pub fn is_glob(&self) -> bool {
        self.split().1.is_some()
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
            let is_wild = part.as_os_str().to_string_lossy().contains(['*', '?', '[']);
            if is_wild && !self.base.join(&fixed).join(part).exists() {
                return (fixed, Some(Path::new(&part).components().chain(parts).collect()));
            }
            fixed.push(part);
        }
        (fixed, None)
    }

    /// The files here in path order, without clutter.
    pub fn list(&self) -> Result<Vec<StoredFile>> {
        let mut found = Vec::new();
        match self.split() {
            (fixed, Some(pattern)) => self.list_glob(&self.base.join(fixed), &pattern, &mut found)?,
            _ if fs::exists(self.path()).is_ok_and(|exists| !exists) => {}
            _ => self.add(self.path(), &mut Vec::new(), &mut found)?,
        }
        found.sort_by(|a, b| a.path.cmp(&b.path));
        found.dedup_by(|a, b| a.path == b.path);
        Ok(found)
    }

    pub fn no_match(&self) -> Error {
        let shown = self.shown();
        let message = if self.is_glob() {
            format!("no file matches {shown}")
        } else if self.is_folder() {
            format!("the folder {shown} holds no JSON, CSV, TSV, Parquet or xlsx file")
        } else {
            format!("{shown} does not exist")
        };
        Error::system(message).hint(if self.is_folder() {
            "check the path; for files with another ending, set `format` (--format)".into()
        } else {
            format!("check the path; the full one is {}", self.path().display())
        })
    }

    fn list_glob(&self, folder: &Path, pattern: &Path, found: &mut Vec<StoredFile>) -> Result<()> {
        let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let matches = glob::glob(&whole.to_string_lossy()).map_err(|error| {
            Error::config(format!("{} is neither a file nor a valid glob: {}", self.shown(), error.msg))
                .hint("a glob may hold *, ?, [a-z] and **/")
        })?;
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
        // A dangling link fails when it is opened, and so only the table that it belongs to.
        let metadata = fs::metadata(&path).or_else(|_| fs::symlink_metadata(&path)).map_err(fault)?;
        if !metadata.is_dir() {
            let size = if metadata.is_symlink() { Some(0) } else { metadata.is_file().then_some(metadata.len()) };
            found.push(StoredFile { shown, name: name_of(&path), path: Some(path), size, stamp: stamp::of(&metadata) });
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

impl StoredFile {
    pub fn standard_input() -> Self {
        Self { shown: STANDARD_INPUT.into(), name: String::new(), path: None, size: None, stamp: None }
    }

    /// The plain file at a path that [`StoredFile::absolute`] gave.
    pub fn at(absolute: &str) -> Option<Self> {
        let (path, metadata) = (PathBuf::from(absolute), fs::metadata(absolute).ok().filter(fs::Metadata::is_file)?);
        Some(Self {
            shown: absolute.to_owned(),
            name: name_of(&path),
            path: Some(path),
            size: Some(metadata.len()),
            stamp: None,
        })
    }

    pub fn can_reopen(&self) -> bool {
        self.size.is_some()
    }

    pub fn absolute(&self) -> String {
        self.path.as_deref().map_or(STANDARD_INPUT.into(), absolute)
    }

    pub fn open(&self, stop: &Stop) -> Result<Box<dyn Read>> {
        if self.can_reopen() {
            return Ok(Box::new(self.open_seekable()?));
        }
        Ok(Box::new(Pipe::open(self.clone(), stop.clone())?))
    }

    pub fn open_seekable(&self) -> Result<File> {
        let path = self.path.as_ref().ok_or_else(|| Error::bug("standard input cannot seek"))?;
        File::open(path).map_err(|error| match fs::read_link(path) {
            Ok(target) if error.kind() == io::ErrorKind::NotFound => {
                Error::system(format!("{} is a link to {}, which does not exist", self.shown, target.display()))
                    .hint("restore what it points to, or remove the link")
            }
            _ => unreadable(&self.shown, &error),
        })
    }
}

/// Whether nothing is left at a path that [`StoredFile::absolute`] gave.
pub fn is_gone(absolute: &str) -> bool {
    fs::exists(absolute).is_ok_and(|exists| !exists)
}

/// Only the folder's links are resolved, so that a link such as `latest.csv` stays one file.
fn absolute(path: &Path) -> String {
    let resolved = || Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?));
    resolved().as_deref().unwrap_or(path).display().to_string()
}

fn tidy(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != std::path::Component::CurDir).collect()
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn unreadable(shown: impl std::fmt::Display, error: &io::Error) -> Error {
    Error::system(format!("cannot read {shown}: {error}")).hint("check that it exists and that you may read it")
}

/// Standard input or a named pipe. Opening and reading both block, so a thread does them, and a stop is noticed.
struct Pipe {
    chunks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    stop: Stop,
}

impl Pipe {
    fn open(file: StoredFile, stop: Stop) -> io::Result<Self> {
        let (sender, chunks) = mpsc::sync_channel(16);
        std::thread::Builder::new().name("pipe".into()).spawn(move || {
            let copy = || {
                let mut input: Box<dyn Read> = match &file.path {
                    Some(path) => Box::new(File::open(path)?),
                    None => Box::new(io::stdin()),
                };
                let mut buffer = vec![0; 1 << 16];
                loop {
                    match input.read(&mut buffer) {
                        Ok(count) if count == 0 || sender.send(Ok(buffer[..count].to_vec())).is_err() => return Ok(()),
                        Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                        _ => {}
                    }
                }
            };
            if let Err(error) = copy() {
                sender.send(Err(io::Error::other(unreadable(&file.shown, &error)))).ok();
            }
        })?;
        Ok(Self { chunks, current: Cursor::default(), stop })
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() >= self.current.get_ref().len() as u64 {
            let received = self.chunks.recv_timeout(Duration::from_millis(25));
            // Checked before the end is reported: Ctrl-C ends the writer too, and that end is not the data's.
            self.stop.check().map_err(io::Error::other)?;
            match received {
                Ok(chunk) => self.current = Cursor::new(chunk?),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            }
        }
        self.current.read(buffer)
    }
}
