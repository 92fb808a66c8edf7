//! Where files are kept: listing them and opening them. Nothing else in this crate touches a file system or a store.

mod archive;
pub mod content;
mod lakes;
mod local;
mod pipe;
mod program;
mod remote;
pub mod whole;
pub mod zip;

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvion_core::{Error, Result, Stop};
use alluvion_object_store::{Blocks, Bucket, Object, StoreOptions, Stream, split_url};
use bytes::Bytes;
use jiff::Timestamp;

use self::lakes::Lake;
use self::local::LocalPath;
use self::pipe::Pipe;
pub use self::program::Program;
use self::remote::RemotePath;
use self::zip::Member;
use crate::kind;

pub const STANDARD_INPUT: &str = "standard input";

/// A file, a folder or a glob.
#[derive(Debug, Clone)]
pub enum Location {
    Local(LocalPath),
    Remote(RemotePath),
    /// A zip archive, and a path or glob within it.
    Archived(Box<Location>, String),
}

#[derive(Debug, Clone)]
pub struct StoredFile {
    /// The path as the user would write it.
    pub shown: String,
    pub name: String,
    storage: Storage,
    /// Unknown for what can be read only once.
    pub size: Option<u64>,
    /// An unchanged stamp means unchanged content. Taken before the file is opened.
    pub stamp: Option<String>,
    pub modified: Option<Timestamp>,
    /// Set if it is part of a lake's table.
    pub lake: Option<Arc<Lake>>,
    /// Set if only this sheet of it is meant.
    pub sheet: Option<String>,
}

#[derive(Debug, Clone)]
enum Storage {
    StandardInput,
    /// The program's standard output.
    Program(Arc<Program>),
    Local(PathBuf),
    Remote(Box<(Bucket, Object)>),
    Member(Arc<StoredFile>, Box<Member>),
}

pub enum Seekable {
    File(File),
    Object(Blocks),
    Memory(Cursor<Bytes>),
}

impl Read for Seekable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(own) => own.read(buffer),
            Self::Object(own) => own.read(buffer),
            Self::Memory(own) => own.read(buffer),
        }
    }
}

impl Seek for Seekable {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match self {
            Self::File(own) => own.seek(to),
            Self::Object(own) => own.seek(to),
            Self::Memory(own) => own.seek(to),
        }
    }
}

/// What is now at a path that [`StoredFile::absolute`] gave.
pub enum AtPath {
    Nothing,
    File(Box<StoredFile>),
    Unknown,
}

impl Location {
    pub fn new(written: &str, base: &Path, store: &StoreOptions, stop: &Stop) -> Result<Self> {
        Ok(match split_url(written) {
            Some((bucket, key)) => Self::Remote(RemotePath {
                bucket: Bucket::remote(bucket, store)?.stopped_by(stop),
                key: key.to_owned(),
            }),
            None => Self::Local(LocalPath::new(written, base)?),
        })
    }

    /// A path within this folder, or beside this file or glob.
    pub fn join(&self, path: &str) -> Self {
        match self {
            _ if self.is_archive() => Self::Archived(Box::new(self.clone()), path.trim_start_matches("./").to_owned()),
            Self::Local(own) => Self::Local(own.join(path)),
            Self::Remote(own) => Self::Remote(own.join(path)),
            Self::Archived(archive, _) => archive.join(path),
        }
    }

    pub fn shown(&self) -> String {
        match self {
            Self::Local(own) => own.shown(),
            Self::Remote(own) => own.shown(),
            Self::Archived(archive, path) => format!("{}/{path}", archive.shown()),
        }
    }

    pub fn absolute(&self) -> String {
        match self {
            Self::Local(own) => local::absolute(&own.path()),
            Self::Remote(own) => own.shown(),
            Self::Archived(archive, path) => format!("{}/{path}", archive.absolute()),
        }
    }

    fn is_archive(&self) -> bool {
        match self {
            Self::Local(own) => kind::is_zip(&own.shown()) && own.path().is_file(),
            Self::Remote(own) => kind::is_zip(&own.key) && !own.is_glob(),
            Self::Archived(..) => false,
        }
    }

    pub fn is_folder(&self) -> bool {
        match self {
            _ if self.is_archive() => true,
            Self::Local(own) => own.is_folder(),
            Self::Remote(own) => own.is_folder(),
            Self::Archived(_, path) => !path.contains(kind::WILDCARDS) && !path.contains('.'),
        }
    }

    pub fn is_glob(&self) -> bool {
        match self {
            Self::Local(own) => own.is_glob(),
            Self::Remote(own) => own.is_glob(),
            Self::Archived(_, path) => path.contains(kind::WILDCARDS),
        }
    }

    /// Whether it is a place where files may yet arrive.
    pub fn can_fill(&self) -> bool {
        match self {
            Self::Local(own) => own.has_folder(),
            Self::Remote(own) => own.is_folder() || own.is_glob(),
            Self::Archived(..) => false,
        }
    }

    /// Returns a test for whether this location includes a full path.
    pub fn covers(&self) -> impl Fn(&str) -> bool + use<> {
        let own = self.absolute().trim_end_matches('/').to_owned();
        let pattern = glob::Pattern::new(&if self.is_glob() { own } else { glob::Pattern::escape(&own) });
        move |path| pattern.as_ref().is_ok_and(|pattern| remote::is_matched(pattern, path))
    }

    /// The name of the last folder before any wildcard.
    pub fn folder_name(&self) -> Option<String> {
        let name = match self {
            Self::Local(own) => own.folder_name(),
            Self::Remote(own) => own.folder_name(),
            Self::Archived(archive, _) => archive.folder_name(),
        };
        name.map(|name| if kind::is_zip(&name) { kind::stem(&name).to_owned() } else { name })
    }

    /// The files here in path order, without hidden files, locks, backups and the like.
    pub fn list(&self) -> Result<Vec<StoredFile>> {
        match self {
            Self::Local(own) => archive::unpack(own.list()?),
            Self::Remote(own) => own.bucket.retry().run(|| archive::unpack(own.list()?)),
            Self::Archived(archive, path) => {
                let pattern = glob::Pattern::new(path.trim_end_matches('/')).map_err(|error| bad_glob(path, &error))?;
                let is_meant = |name: &String| name == path || remote::is_matched(&pattern, name);
                let mut files = archive.list()?;
                files.retain(|file| matches!(&file.storage, Storage::Member(_, member) if is_meant(&member.name)));
                Ok(files)
            }
        }
    }

    pub fn no_match(&self) -> Error {
        let shown = self.shown();
        if self.is_folder() {
            return Error::system(format!(
                "the folder {shown} holds no JSON, CSV, TSV, Parquet or Arrow file, and no workbook"
            ))
            .hint("check the path; for files with another ending, set `format` (--format)");
        }
        let message =
            if self.is_glob() { format!("no file matches {shown}") } else { format!("{shown} does not exist") };
        Error::system(message).hint(match self {
            Self::Local(own) => format!("check the path; the full one is {}", own.path().display()),
            Self::Remote(_) => "check the bucket and the key".to_owned(),
            Self::Archived(..) => "check the path within the archive".to_owned(),
        })
    }
}

fn bad_glob(shown: &str, error: &glob::PatternError) -> Error {
    Error::config(format!("{shown} is neither a file nor a valid glob: {}", error.msg))
        .hint("a glob may hold *, ?, [a-z] and **/")
}

impl StoredFile {
    /// Without a size, the file counts as readable only once, like a pipe.
    fn new(shown: String, name: String, storage: Storage) -> Self {
        Self { shown, name, storage, size: None, stamp: None, modified: None, lake: None, sheet: None }
    }

    pub fn standard_input() -> Self {
        Self::new(STANDARD_INPUT.into(), String::new(), Storage::StandardInput)
    }

    pub fn output_of(program: Arc<Program>) -> Self {
        Self::new("input".into(), String::new(), Storage::Program(program))
    }

    pub fn is_program(&self) -> bool {
        matches!(self.storage, Storage::Program(_))
    }

    pub fn with_sheet(&self, sheet: Option<String>) -> Self {
        Self { sheet, ..self.clone() }
    }

    fn path(&self) -> Option<&Path> {
        if let Storage::Local(path) = &self.storage { Some(path) } else { None }
    }

    /// The archive that it is in.
    pub fn archive(&self) -> Option<&Self> {
        if let Storage::Member(archive, _) = &self.storage { Some(archive) } else { None }
    }

    /// Whether this archive holds a file with that full path.
    pub fn has_member(&self, absolute: &str) -> Result<bool> {
        Ok(archive::unpack(vec![self.clone()])?.iter().any(|member| member.absolute() == absolute))
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.storage, Storage::Remote(..))
    }

    /// The name of its bucket, if it has one, and its key or path.
    pub fn bucket_and_key(&self) -> (Option<&str>, &str) {
        split_url(&self.shown).map_or((None, &self.shown), |(url, key)| (url.rsplit('/').next(), key))
    }

    /// Looks at another path, with the access that there is to this file.
    pub fn look_at(&self, absolute: &str) -> AtPath {
        let found = |file| AtPath::File(Box::new(file));
        match &self.storage {
            Storage::Remote(remote) => match absolute.strip_prefix(&remote.0.show("")).map(|key| remote.0.find(key)) {
                Some(Ok(object)) => object.map_or(AtPath::Nothing, |object| found(remote::file(&remote.0, object))),
                None | Some(Err(_)) => AtPath::Unknown,
            },
            Storage::Member(archive, _) => archive.look_at(absolute),
            _ if split_url(absolute).is_some() => AtPath::Unknown,
            _ if std::fs::exists(absolute).is_ok_and(|exists| !exists) => AtPath::Nothing,
            _ => local::file_at(absolute).map_or(AtPath::Unknown, found),
        }
    }

    pub fn can_reopen(&self) -> bool {
        self.size.is_some()
    }

    pub fn can_seek(&self) -> bool {
        self.can_reopen() && !matches!(self.storage, Storage::Member(..))
    }

    pub fn absolute(&self) -> String {
        match &self.storage {
            Storage::Local(path) => local::absolute(path),
            Storage::Member(archive, member) => format!("{}/{}", archive.absolute(), member.name),
            _ => self.shown.clone(),
        }
    }

    /// A value that any write to the file changes. None for an object in a store, since a read gets one version or
    /// fails.
    pub fn last_write(&self) -> Option<String> {
        match &self.storage {
            Storage::Local(path) if self.can_reopen() => Some(local::last_write(&std::fs::metadata(path).ok()?)),
            Storage::Member(archive, _) => archive.last_write(),
            _ => None,
        }
    }

    pub fn open(&self, stop: &Stop) -> Result<Box<dyn Read>> {
        Ok(match &self.storage {
            Storage::Remote(remote) => Box::new(Stream::open(&remote.0, &remote.1)?),
            Storage::Member(archive, member) => archive::open(archive, member)?,
            Storage::Local(path) if self.can_reopen() => Box::new(local::open(path, &self.shown)?),
            Storage::Program(program) => Box::new(program.start(stop)?),
            Storage::Local(path) => {
                let path = path.clone();
                Box::new(Pipe::open(move || File::open(path), self.shown.clone(), stop.clone())?)
            }
            Storage::StandardInput => Box::new(Pipe::open(|| Ok(io::stdin()), self.shown.clone(), stop.clone())?),
        })
    }

    pub fn open_seekable(&self) -> Result<Seekable> {
        match &self.storage {
            Storage::Remote(remote) => Ok(Seekable::Object(Blocks::new(&remote.0, &remote.1))),
            Storage::Local(path) => local::open(path, &self.shown).map(Seekable::File),
            Storage::StandardInput | Storage::Program(_) | Storage::Member(..) => {
                Err(Error::bug(format!("{} cannot seek", self.shown)))
            }
        }
    }
}
