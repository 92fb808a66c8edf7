//! A destination as the config names it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvion_core::{
    Access, ByteSize, Content, Destination, DestinationConfig, Error, Location, Node, ORDER_HINT, OpenOptions, Place,
    QueryOutput, Result, RowAccess,
};
use alluvion_engine::RunOptions;

use super::ssh::{check_ssh, with_ssh};
use super::unset::Unset;
use super::{Input, at_path, check_keys, choose_factory};
use crate::registry::DESTINATIONS;

#[derive(Clone)]
pub struct DestinationSpec {
    config: Arc<dyn DestinationConfig>,
    node: Node,
}

impl DestinationSpec {
    /// Relative paths start from `base`.
    pub fn read(node: &Node, base: &Path) -> Result<Self> {
        let chosen = factory_of(node)?;
        check_ssh(
            node,
            "destination",
            &Vec::from_iter(DESTINATIONS.iter().map(|own| (own.names[0], own.keys))),
            chosen,
        )?;
        let factory = &DESTINATIONS[chosen];
        check_keys(node, factory.keys)?;
        let config = (factory.configure)(node, base).map_err(|error| at_path(node).claim(error))?;
        Ok(Self { config: config.into(), node: at_path(node) })
    }

    pub fn from_argument(text: &str) -> Result<Self> {
        Self::read(&Node::argument(text), Path::new(""))
    }

    /// Reads a command-line argument, with the SSH bastion to reach it through, if any.
    pub fn through(text: &str, ssh: Option<&Node>) -> Result<Self> {
        Self::read(&with_ssh(text, "destination", ssh)?, Path::new(""))
    }

    pub(crate) fn unset(error: Error) -> Result<Self> {
        let node = Node::new(Content::Null, error.place.clone().unwrap_or(Place::Arguments));
        Ok(Self { config: Arc::new(Unset(error)), node })
    }

    pub(crate) fn runs_sql(&self) -> bool {
        self.config.runs_scripts()
    }

    pub fn exists(&self) -> bool {
        match self.config.location() {
            Location::File(path) | Location::Files(path) => path.exists(),
            Location::Objects { .. } | Location::Server(_) => true,
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        canonical(self.config.location()) == canonical(other.config.location())
    }

    /// Whether only one job can work on it at a time.
    pub fn is_exclusive(&self) -> bool {
        matches!(self.config.location(), Location::File(_))
    }

    /// When a destination that is one file was last written.
    pub fn modified_at(&self) -> Option<std::time::SystemTime> {
        let Location::File(path) = self.config.location() else { return None };
        path.metadata().and_then(|file| file.modified()).ok()
    }

    pub fn only_appends(&self) -> bool {
        self.config.row_access() == RowAccess::AppendOnly
    }

    pub fn check_shared_by_shards(&self) -> Result<()> {
        let Location::File(file) = self.config.location() else { return Ok(()) };
        let error = Error::config(format!(
            "--shard needs a server as the destination, since only one process can hold {}",
            file.display()
        ));
        Err(self.node.blame(error.hint("load into a database server or into files, or name the other syncs")))
    }

    /// Refuses a source and settings that do not suit this destination, as far as the config alone shows.
    pub fn check_fit(&self, input: &Input) -> Result<()> {
        for settings in input.all_settings().into_iter().filter(|_| self.only_appends()) {
            let mut table = settings.resolve(input.source.config.assumed_table("table", &settings)?)?;
            table.do_without_merge().map_err(|error| settings.blame(error))?;
        }
        let takes_all = input.all_settings().iter().any(|settings| settings.get("path").is_none());
        let is_read_again = match (canonical(self.config.location()), input.source.config.location().map(canonical)) {
            (Location::File(own), Some(Location::File(source) | Location::Files(source))) => own == source,
            (Location::Files(own), Some(Location::Files(source))) => takes_all && own.starts_with(source),
            (Location::Objects { url, endpoint }, Some(Location::Objects { url: source, endpoint: of_source })) => {
                takes_all && endpoint == of_source && Path::new(&url).starts_with(source)
            }
            _ => false,
        };
        if is_read_again {
            let error = Error::config(format!("{self} is both the source and the destination"));
            return Err(self.node.blame(error.hint(ORDER_HINT)));
        }
        Ok(())
    }

    /// Opens the destination for some work, and closes it whatever comes of that.
    pub fn with<T>(
        &self,
        access: Access,
        options: &RunOptions,
        work: impl FnOnce(&mut dyn Destination) -> Result<T>,
    ) -> Result<T> {
        let opened = self.config.open(&open_options(access, options.destination_memory(), options));
        let mut destination = opened.map_err(|error| self.node.blame_if_config(error))?;
        let (result, closed) = (work(destination.as_mut()), destination.close());
        result.and_then(|value| closed.map(|()| value))
    }

    /// Like [`Self::with`], for work that compares rows with the source. A file destination is first loaded into a
    /// temporary database.
    pub fn with_readable<T>(
        &self,
        access: Access,
        options: &RunOptions,
        work: impl FnOnce(&mut dyn Destination) -> Result<T>,
    ) -> Result<T> {
        if !self.only_appends() {
            return self.with(access, options, work);
        }
        if access == Access::Write {
            return Err(Error::config("files cannot be repaired").hint("write them again with --full-refresh"));
        }
        let scratch = tempfile::tempdir()?;
        self.with(Access::Preview, options, |files| {
            Self::read(&Node::argument("files"), scratch.path())?.with(Access::Write, options, |database| {
                for state in files.state().table_states()? {
                    alluvion_engine::restore(&state, files.tables(), database)?;
                }
                work(database)
            })
        })
    }

    /// Runs one statement that only reads. A database in this process may use all of the options' memory.
    pub fn query(&self, sql: &str, options: &RunOptions, output: &mut dyn QueryOutput) -> Result<()> {
        self.config.query(sql, &open_options(Access::Read, options.memory, options), output)
    }
}

impl fmt::Display for DestinationSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.fmt(f)
    }
}

fn factory_of(node: &Node) -> Result<usize> {
    choose_factory(node, "destination", &Vec::from_iter(DESTINATIONS.iter().map(|own| (own.names, own.claims))))
}

fn open_options(access: Access, memory: ByteSize, options: &RunOptions) -> OpenOptions<'_> {
    OpenOptions { access, memory, retry: options.retry(), helper_program: options.helper_program.as_deref() }
}

/// Normalizes a location, so that two spellings of one place compare equal.
fn canonical(location: Location) -> Location {
    match location {
        Location::File(path) => Location::File(canonical_path(&path)),
        Location::Files(path) => Location::Files(canonical_path(&path)),
        Location::Objects { url, endpoint } => {
            Location::Objects { url: url.trim_end_matches('/').to_owned(), endpoint }
        }
        Location::Server(_) => location,
    }
}

fn canonical_path(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let real = path.canonicalize().ok().or_else(in_real_folder);
    real.or_else(|| std::path::absolute(path).ok()).unwrap_or(path.to_owned())
}
