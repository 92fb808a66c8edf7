//! A table's files, by their URLs. A file never changes, so small ones are kept in memory.

use std::collections::HashMap;
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use alluvion_core::{Context, Error, Result, Stop, locked, scheme_of};
use alluvion_object_store::{Bucket, DurableFile, Object, StoreOptions, Stream, split_url};
use bytes::Bytes;
use indexmap::IndexMap;
use tempfile::SpooledTempFile;

/// A file up to this size is read in one request.
const SMALL_FILE: u64 = 1 << 20;
const MOST_CACHED: usize = 16 << 20;
/// A catalog's keys mostly last for an hour.
const RENEWAL: Duration = Duration::from_secs(600);

/// Asks the catalog for the options of a table's store, with a new key.
pub type Vend = Box<dyn Fn() -> Result<StoreOptions> + Send + Sync>;

#[derive(Clone)]
pub struct Storage {
    access: Arc<Access>,
    cache: Arc<Mutex<Cache>>,
    stop: Stop,
}

struct Access {
    opened: Mutex<Opened>,
    vend: Option<Vend>,
}

struct Opened {
    options: StoreOptions,
    since: Instant,
    /// By their URLs.
    buckets: HashMap<String, Bucket>,
}

#[derive(Default)]
struct Cache {
    /// The most recently used file is last.
    files: IndexMap<String, Bytes>,
    bytes: usize,
}

/// A file that is written bit by bit, until it is [complete](Storage::complete).
pub struct NewFile {
    url: String,
    content: Content,
}

enum Content {
    InPlace(DurableFile),
    /// Buffered locally, and uploaded to the store at the end.
    Gathered(SpooledTempFile),
}

impl NewFile {
    fn output(&mut self) -> &mut dyn Write {
        match &mut self.content {
            Content::InPlace(file) => file,
            Content::Gathered(file) => file,
        }
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.output().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.output().flush()
    }
}

impl Opened {
    fn new(options: StoreOptions) -> Self {
        Self { options, since: Instant::now(), buckets: HashMap::new() }
    }
}

fn missing(url: &str) -> Error {
    Error::system(format!("the table's file {url} is missing"))
        .hint("restore it, or load the table anew after `alluvion reset --drop`")
}

/// The path of a URL that is not a store's.
pub fn local_path(url: &str) -> Option<&str> {
    let path = url.strip_prefix("file://").or_else(|| url.strip_prefix("file:")).unwrap_or(url);
    (path.starts_with('/') && scheme_of(path).is_none()).then_some(path)
}

impl Storage {
    pub fn new(options: StoreOptions, stop: &Stop) -> Self {
        let access = Arc::new(Access { opened: Mutex::new(Opened::new(options)), vend: None });
        Self { access, cache: Arc::default(), stop: stop.clone() }
    }

    #[must_use]
    pub(crate) fn vended(&self, options: StoreOptions, vend: Option<Vend>) -> Self {
        Self { access: Arc::new(Access { opened: Mutex::new(Opened::new(options)), vend }), ..self.clone() }
    }

    /// Work that starts after a stop is not interrupted, because that is the job recording its end.
    pub fn stop(&self) -> Stop {
        if self.stop.is_requested() { Stop::default() } else { self.stop.clone() }
    }

    /// The bucket's URL, which is empty for this machine's files, and the key.
    fn split(url: &str) -> Result<(&str, &str)> {
        let local = local_path(url).map(|path| ("", path.trim_start_matches('/')));
        local.or_else(|| split_url(url)).ok_or_else(|| {
            Error::config(format!("{url} is neither an absolute path nor in a kind of store that Alluvion reaches"))
                .hint("it reaches s3://, gs://, az:// and file://")
        })
    }

    fn locate<'u>(&self, url: &'u str) -> Result<(Bucket, &'u str)> {
        let ((name, key), mut opened) = (Self::split(url)?, locked(&self.access.opened));
        if let Some(vend) = self.access.vend.as_ref().filter(|_| opened.since.elapsed() > RENEWAL) {
            *opened = Opened::new(vend()?);
        }
        if !opened.buckets.contains_key(name) {
            let bucket =
                if name.is_empty() { Bucket::local("/".as_ref()) } else { Bucket::remote(name, &opened.options) };
            opened.buckets.insert(name.to_owned(), bucket?);
        }
        Ok((opened.buckets[name].stopped_by(&self.stop()), key))
    }

    pub fn read(&self, url: &str) -> Result<Bytes> {
        let mut cache = locked(&self.cache);
        if let Some((at, _, content)) = cache.files.get_full(url) {
            let (content, last) = (content.clone(), cache.files.len() - 1);
            cache.files.move_index(at, last);
            return Ok(content);
        }
        drop(cache);
        let (bucket, key) = self.locate(url)?;
        let content = bucket.read(key)?.ok_or_else(|| missing(url))?;
        self.keep(url, &content);
        Ok(content)
    }

    /// `size` is that of the whole file.
    pub fn read_ranges(&self, url: &str, size: u64, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if size > SMALL_FILE {
            return self.locate(url).and_then(|(bucket, key)| bucket.read_ranges(key, ranges));
        }
        let whole = self.read(url)?;
        let part = |range: &Range<u64>| {
            let part = whole.get(range.start as usize..range.end as usize).map(|part| whole.slice_ref(part));
            part.ok_or_else(|| Error::system(format!("the table's file {url} is cut off")))
        };
        ranges.iter().map(part).collect()
    }

    fn keep(&self, url: &str, content: &Bytes) {
        let mut cache = locked(&self.cache);
        if content.len() <= MOST_CACHED / 2 && cache.files.insert(url.to_owned(), content.clone()).is_none() {
            cache.bytes += content.len();
        }
        while cache.bytes > MOST_CACHED {
            cache.bytes -= cache.files.shift_remove_index(0).map_or(cache.bytes, |(_, oldest)| oldest.len());
        }
    }

    pub fn write(&self, url: &str, content: Vec<u8>) -> Result<()> {
        let ((bucket, key), content) = (self.locate(url)?, Bytes::from(content));
        bucket.write_draft(key, content.clone()).map(|()| self.keep(url, &content))
    }

    pub fn create(&self, url: String) -> Result<NewFile> {
        let content = match local_path(&url) {
            Some(path) => Content::InPlace(DurableFile::create(path.into()).within(|| format!("cannot write {path}"))?),
            None => Content::Gathered(tempfile::spooled_tempfile(SMALL_FILE as usize)),
        };
        Ok(NewFile { url, content })
    }

    /// Finishes the file, and returns its URL.
    pub fn complete(&self, NewFile { url, content }: &mut NewFile) -> Result<String> {
        match content {
            Content::InPlace(file) => file.complete().within(|| format!("cannot write {url}"))?,
            Content::Gathered(file) => self.upload(url, file)?,
        }
        Ok(url.clone())
    }

    fn upload(&self, url: &str, content: &mut SpooledTempFile) -> Result<()> {
        content.rewind()?;
        if content.is_rolled() {
            return self.locate(url).and_then(|(bucket, key)| bucket.upload(key, content));
        }
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes)?;
        self.write(url, bytes)
    }

    /// Copies a file that another storage reaches. Within one bucket, the store does the work.
    pub fn copy_from(&self, other: &Self, from: &str, to: &str) -> Result<()> {
        let ((source, source_key), (target, key)) = (other.locate(from)?, self.locate(to)?);
        if Arc::ptr_eq(&self.access, &other.access)
            && Self::split(from)?.0 == Self::split(to)?.0
            && target.folder().is_none()
        {
            return target.copy(source_key, key);
        }
        let object = source.find(source_key)?.ok_or_else(|| missing(from))?;
        target.upload(key, &mut Stream::open(&source, &object)?)
    }

    pub fn exists(&self, url: &str) -> Result<bool> {
        self.locate(url).and_then(|(bucket, key)| Ok(bucket.find(key)?.is_some()))
    }

    /// The files beneath a folder, each with its URL as its key.
    pub fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let folder = folder.trim_end_matches('/');
        let (bucket, key) = self.locate(folder)?;
        let with_url =
            |object: Object| Some(Object { key: format!("{folder}{}", object.key.strip_prefix(key)?), ..object });
        Ok(bucket.list(key)?.into_iter().filter_map(with_url).collect())
    }

    pub fn remove<'u>(&self, urls: impl IntoIterator<Item = &'u str>) -> Result<()> {
        let mut by_bucket: HashMap<&str, (&str, Vec<&str>)> = HashMap::new();
        for url in urls {
            let (bucket, key) = Self::split(url)?;
            by_bucket.entry(bucket).or_insert((url, Vec::new())).1.push(key);
        }
        by_bucket.values().try_for_each(|(url, keys)| self.locate(url)?.0.remove_all(keys))
    }
}
