//! The objects of one bucket or local folder, by key.

use std::cell::Cell;
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use alluvion_core::{Context, Error, Result, Retry, Stop, Waiting};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Attribute, GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutOptions};
use tokio::runtime::{Builder, Runtime};

use crate::errors::classify;
use crate::http::LAST_STATUS;
use crate::{DurableFile, StoreOptions, join};

pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("store").enable_all().build());
    RUNTIME.as_ref().map_err(|error| Error::system(error.to_string()))
}

#[derive(Debug, Clone)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    /// The prefix of all keys.
    root: String,
    /// The root's URL or path, for messages.
    shown: String,
    folder: Option<PathBuf>,
    stop: Stop,
}

#[derive(Debug, Clone)]
pub struct Object {
    pub key: String,
    pub size: u64,
    pub modified: Timestamp,
    /// It changes whenever the content does.
    pub tag: Option<String>,
}

impl Object {
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }
}

impl Bucket {
    /// The objects beneath a URL. No request is sent yet.
    pub fn remote(url: &str, options: &StoreOptions) -> Result<Self> {
        let (bucket, root) = crate::split_url(url).unwrap_or((url, ""));
        let (store, root) = (options.open(bucket)?, root.trim_matches('/').to_owned());
        let bucket =
            Self { store, root, shown: url.trim_end_matches('/').to_owned(), folder: None, stop: Stop::default() };
        bucket.path("").map(|_| bucket)
    }

    /// The folder need not exist.
    pub fn local(folder: &std::path::Path) -> Result<Self> {
        let mut absolute = PathBuf::new();
        for part in std::path::absolute(folder)?.components() {
            absolute.push(part);
            absolute = absolute.canonicalize().unwrap_or(absolute);
        }
        let root = Path::from_absolute_path(&absolute).map_err(|error| Error::config(error.to_string()))?.to_string();
        let store = Arc::new(LocalFileSystem::new().with_fsync(true));
        let shown = folder.display().to_string().trim_end_matches('/').to_owned();
        Ok(Self { store, root, shown, folder: Some(absolute), stop: Stop::default() })
    }

    /// A copy in which a signal ends each wait for the store.
    #[must_use]
    pub fn stopped_by(&self, stop: &Stop) -> Self {
        Self { stop: stop.clone(), ..self.clone() }
    }

    /// Retries for work that runs before the engine, which has its own, has started.
    pub fn retry(&self) -> Retry<'_> {
        Retry { first_wait: Duration::from_millis(200), stop: &self.stop }
    }

    pub fn folder(&self) -> Option<&std::path::Path> {
        self.folder.as_deref()
    }

    pub fn show(&self, key: &str) -> String {
        format!("{}/{key}", self.shown)
    }

    fn path(&self, key: &str) -> Result<Path> {
        let bad = |_| {
            Error::config(format!("{} is not a valid object key", self.show(key))).hint(
                "it must not have `//`, `.` or `..` in it; a source's `endpoint` goes in a map, with `type: file`",
            )
        };
        Path::parse(join(&self.root, key)).map_err(bad)
    }

    fn object(&self, meta: ObjectMeta) -> Object {
        let key =
            meta.location.as_ref().strip_prefix(&self.root).unwrap_or_default().trim_start_matches('/').to_owned();
        let modified = Timestamp::from_microsecond(meta.last_modified.timestamp_micros()).unwrap_or_default();
        Object { key, size: meta.size, modified, tag: meta.e_tag }
    }

    pub(crate) fn wait<T>(
        &self,
        doing: &str,
        key: &str,
        work: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let (mut work, mut waiting) = (std::pin::pin!(work), Waiting::start());
        let done = runtime()?.block_on(LAST_STATUS.scope(Cell::default(), async {
            loop {
                match tokio::time::timeout(Duration::from_millis(50), &mut work).await {
                    Ok(done) => return Ok(done.map_err(|error| classify(error, LAST_STATUS.with(Cell::get)))),
                    Err(_) => self.stop.check()?,
                }
                waiting.tell(|| format!("the store to {doing} {}", self.show(key)));
            }
        }));
        done.and_then(|done| done.within(|| format!("cannot {doing} {}", self.show(key))))
    }

    /// All objects beneath a folder, at any depth, in the order of their keys.
    pub fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let path = self.path(folder)?;
        let listed = self.wait("list", folder, async { self.store.list(Some(&path)).try_collect::<Vec<_>>().await })?;
        let mut objects: Vec<Object> = listed.into_iter().map(|meta| self.object(meta)).collect();
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(objects)
    }

    pub fn find(&self, key: &str) -> Result<Option<Object>> {
        let path = self.path(key)?;
        Ok(self.wait("find", key, if_found(self.store.head(&path)))?.map(|meta| self.object(meta)))
    }

    pub fn read(&self, key: &str) -> Result<Option<Bytes>> {
        let path = self.path(key)?;
        self.wait("read", key, if_found(async { self.store.get(&path).await?.bytes().await }))
    }

    /// It fails if the object has changed since it was listed.
    pub(crate) fn get(&self, object: &Object, range: Option<Range<u64>>) -> Result<GetResult> {
        let options =
            GetOptions { if_match: object.tag.clone(), range: range.map(Into::into), ..GetOptions::default() };
        self.wait("read", &object.key, self.store.get_opts(&self.path(&object.key)?, options))
    }

    /// The object appears whole or not at all.
    pub fn write(&self, key: &str, content: Bytes, metadata: &[(&'static str, String)]) -> Result<()> {
        let metadata = metadata.iter().filter(|_| self.folder.is_none());
        let attributes = metadata.map(|(name, value)| (Attribute::Metadata((*name).into()), value.clone())).collect();
        let options = PutOptions { attributes, ..PutOptions::default() };
        self.wait("write", key, self.store.put_opts(&self.path(key)?, content.into(), options)).map(drop)
    }

    /// Like [`Self::write`], but a crash may leave part of it under its key, where it can be found and removed.
    pub fn write_draft(&self, key: &str, content: Bytes) -> Result<()> {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(key)) else {
            return self.write(key, content, &[]);
        };
        write_file(path, &mut content.as_ref()).within(|| format!("cannot write {}", self.show(key)))
    }

    /// Like [`Self::write_draft`], for more than fits in memory.
    pub fn upload(&self, key: &str, content: &mut dyn Read) -> Result<()> {
        const PART: u64 = 16 << 20;
        if let Some(folder) = &self.folder {
            return write_file(folder.join(key), content).within(|| format!("cannot write {}", self.show(key)));
        }
        let mut next_part = || {
            let mut part = Vec::new();
            content.take(PART).read_to_end(&mut part).map(|_| Bytes::from(part))
        };
        let mut part = next_part()?;
        if (part.len() as u64) < PART {
            return self.write(key, part, &[]);
        }
        let mut upload = self.wait("write", key, self.store.put_multipart(&self.path(key)?))?;
        let mut send = || {
            while !part.is_empty() {
                self.wait("write", key, upload.put_part(std::mem::take(&mut part).into()))?;
                part = next_part()?;
            }
            self.wait("write", key, upload.complete()).map(drop)
        };
        // The parts of an upload that is left open are paid for, though no listing shows them.
        send().inspect_err(|_| drop(self.wait("write", key, upload.abort())))
    }

    pub fn read_ranges(&self, key: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.wait("read", key, self.store.get_ranges(&self.path(key)?, ranges))
    }

    pub fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.wait("write", to, self.store.copy(&self.path(from)?, &self.path(to)?))
    }

    /// In as few requests as the store allows.
    pub fn remove_all(&self, keys: &[&str]) -> Result<()> {
        let Some(first) = keys.first() else { return Ok(()) };
        let paths: Vec<Path> = keys.iter().map(|key| self.path(key)).collect::<Result<_>>()?;
        let removed = self.store.delete_stream(futures_util::stream::iter(paths).map(Ok).boxed());
        self.wait(
            "remove",
            first,
            removed.then(|removed| if_found(async { removed })).try_for_each(|_| async { Ok(()) }),
        )
    }

    /// Creates the object unless it exists, and returns whether it now has this content.
    pub fn write_new(&self, key: &str, content: &Bytes) -> Result<bool> {
        let path = self.path(key)?;
        let is_new = self.wait("write", key, async {
            match self.store.put_opts(&path, content.clone().into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(false),
                written => written.map(|_| true),
            }
        })?;
        // A request that was retried may have found the object that its first try wrote.
        Ok(is_new || self.read(key)?.as_ref() == Some(content))
    }

    /// Returns false if the source does not exist.
    pub fn rename(&self, from: &str, to: &str) -> Result<bool> {
        let (source, target) = (self.path(from)?, self.path(to)?);
        Ok(self.wait("write", to, if_found(self.store.rename(&source, &target)))?.is_some())
    }

    pub fn remove(&self, key: &str) -> Result<()> {
        let path = self.path(key)?;
        self.wait("remove", key, if_found(self.store.delete(&path))).map(drop)
    }
}

fn write_file(path: PathBuf, content: &mut dyn Read) -> std::io::Result<()> {
    let mut file = DurableFile::create(path)?;
    std::io::copy(content, &mut file).and_then(|_| file.complete())
}

async fn if_found<T>(work: impl Future<Output = object_store::Result<T>>) -> object_store::Result<Option<T>> {
    match work.await {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}
