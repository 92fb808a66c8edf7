//! A destination as the config names it, and how each kind is opened.

use std::fmt;
use std::path::{Path, PathBuf};

use alluvion_core::{ByteSize, Destination, Error, QueryOutput, Stop};
use alluvion_duckdb::{Access, Settings};
use alluvion_engine::RunOptions;
use alluvion_postgres::write as postgres;
use alluvion_postgres_client::Config;
use alluvion_singer::{Program, Relay};

use super::address::{Address, FILE, ORDER_HINT, has_extension};
use super::folder::FolderConfig;
use super::node::Node;
use super::server::{POSTGRES, SNOWFLAKE};
use super::{Input, schema, singer};
use crate::args::KEEPER;
use crate::failure::Result;
use crate::secrets;

const DATA_EXTENSIONS: [&str; 15] = [
    "jsonl", "ndjson", "json", "csv", "tsv", "tab", "txt", "parquet", "xlsx", "xls", "gz", "zst", "zstd", "yml", "yaml",
];

#[derive(Clone)]
pub struct DestinationConfig {
    place: Place,
    node: Node,
}

#[derive(Clone)]
enum Place {
    DuckDb(PathBuf),
    Postgres(Box<Config>),
    Snowflake(Box<alluvion_snowflake::Config>),
    Folder(Box<FolderConfig>),
    /// With the file of its state.
    Singer(Program, PathBuf),
}

impl DestinationConfig {
    /// Relative paths start from `base`.
    pub fn read(node: &Node, base: &Path) -> Result<Self> {
        if let Some((config, _)) = POSTGRES.read(node, &[])? {
            return Ok(Self { place: Place::Postgres(Box::new(config)), node: node.clone() });
        }
        if let Some((mut config, store)) =
            SNOWFLAKE.read(node, &schema::STORE.keys().map(String::as_str).collect::<Vec<_>>())?
        {
            config.start_paths_at(base);
            config.store = node.with_entries(store).read()?;
            config.keeper =
                std::env::current_exe().map(|program| vec![program.into(), KEEPER.into()]).unwrap_or_default();
            return Ok(Self { place: Place::Snowflake(Box::new(config)), node: node.clone() });
        }
        if let Some(config) = FolderConfig::read(node, base)? {
            return Ok(Self { place: Place::Folder(Box::new(config)), node: node.clone() });
        }
        if node.has_type(singer::TYPE) {
            let (program, state) = singer::read_target(node, base)?;
            return Ok(Self { place: Place::Singer(program, state), node: node.clone() });
        }
        let Address { path, node, .. } =
            Address::read(node, "destination", &["duckdb", "postgres", "snowflake", FILE, singer::TYPE], &[])?;
        let refuse =
            |why: &str, hint: &str| Err(node.blame(Error::config(format!("the destination {path} {why}")).hint(hint)));
        // DuckDB gives `:memory:` and prefixes such as `md:` a meaning of their own.
        let has_prefix = path
            .split_once(':')
            .is_some_and(|(prefix, _)| prefix.len() != 1 && prefix.chars().all(char::is_alphabetic));
        let is_connection_string = secrets::in_message(&path) != path;
        if path == "-" || has_prefix || is_connection_string || path.contains(['?', '*', '\0']) {
            return refuse("is not the path of a file", "name a DuckDB file, such as warehouse.duckdb, or give a URL");
        }
        if has_extension(Path::new(&path), &DATA_EXTENSIONS) {
            return refuse("is named like a data file, not a database", ORDER_HINT);
        }
        if path.ends_with('/') || base.join(&path).is_dir() {
            return refuse("is a folder", &format!("to write files there, end it with a slash; else {ORDER_HINT}"));
        }
        Ok(Self { place: Place::DuckDb(base.join(&path)), node })
    }

    pub fn exists(&self) -> bool {
        match &self.place {
            Place::DuckDb(path) | Place::Singer(_, path) => path.exists(),
            Place::Folder(folder) => !folder.is_local() || folder.place.exists(),
            Place::Postgres(_) | Place::Snowflake(_) => true,
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        match (&self.place, &other.place) {
            (Place::DuckDb(own), Place::DuckDb(other)) | (Place::Singer(_, own), Place::Singer(_, other)) => {
                is_same_path(own, other)
            }
            (Place::Postgres(own), Place::Postgres(other)) => own.place() == other.place(),
            (Place::Snowflake(own), Place::Snowflake(other)) => own.place() == other.place(),
            (Place::Folder(own), Place::Folder(other)) => is_same_path(&own.place, &other.place),
            _ => false,
        }
    }

    pub fn check_shared_by_shards(&self) -> Result<()> {
        let file = match self.place {
            Place::Postgres(_) | Place::Snowflake(_) | Place::Folder(_) => return Ok(()),
            Place::DuckDb(_) => "a DuckDB file",
            Place::Singer(..) => "the state of a Singer target",
        };
        let error =
            Error::config(format!("--shard needs a server as the destination, since only one process can hold {file}"));
        Err(self.node.blame(error.hint("load into Postgres, Snowflake or files, or name the other syncs")))
    }

    /// Refuses what can be told from the config alone.
    pub fn check_fit(&self, input: &Input) -> Result<()> {
        let source = input.source.path().map(|path| full(&path));
        let is_read_again = match &self.place {
            Place::DuckDb(path) => source == Some(full(path)),
            Place::Folder(folder) => {
                for settings in input.all_settings() {
                    settings
                        .resolve(input.source.unseen_table("table"))?
                        .do_without_merge()
                        .map_err(|error| settings.blame(error))?;
                }
                let takes_all = input.all_settings().iter().any(|settings| settings.get("path").is_none());
                let is_in_store =
                    input.source.in_store().is_some_and(|(url, endpoint)| folder.is_beneath(url, endpoint));
                takes_all && (is_in_store || source.is_some_and(|source| full(&folder.place).starts_with(source)))
            }
            _ => false,
        };
        if is_read_again {
            let error = Error::config(format!("{self} is both the source and the destination"));
            return Err(self.node.blame(error.hint(ORDER_HINT)));
        }
        Ok(())
    }

    /// Whether only one job can work on it at a time.
    pub fn is_exclusive(&self) -> bool {
        matches!(self.place, Place::DuckDb(_) | Place::Singer(..))
    }

    pub fn writes_files(&self) -> bool {
        matches!(self.place, Place::Folder(_))
    }

    /// Where rows can be compared with their source's: for files, in a temporary database that has been given them.
    pub fn with_readable<T>(
        &self,
        access: Access,
        options: &RunOptions,
        work: impl FnOnce(&mut dyn Destination) -> Result<T>,
    ) -> Result<T> {
        let Place::Folder(config) = &self.place else { return self.with(access, options, work) };
        if access == Access::Write {
            return Err(Error::config("files cannot be repaired").hint("write them anew with --full-refresh").into());
        }
        let mut folder = config.open(false, &options.stop).map_err(|error| self.node.blame_if_config(error))?;
        let scratch = tempfile::tempdir()?;
        let database = Self { place: Place::DuckDb(scratch.path().join("files.duckdb")), node: self.node.clone() };
        database.with(Access::Write, options, |destination| {
            for state in folder.state().table_states()? {
                alluvion_engine::restore(&state, &mut folder, destination)?;
            }
            work(destination)
        })
    }

    /// Opens the destination for some work, and closes it whatever comes of that.
    pub fn with<T>(
        &self,
        access: Access,
        options: &RunOptions,
        work: impl FnOnce(&mut dyn Destination) -> Result<T>,
    ) -> Result<T> {
        let opened = match &self.place {
            Place::DuckDb(path) => {
                let settings = Settings { access, memory: options.destination_memory(), stop: options.stop.clone() };
                alluvion_duckdb::open(path, &settings)
            }
            Place::Singer(program, state) => {
                let relay = Relay::open(program.clone(), state.clone(), access == Access::Write, options.stop.clone());
                relay.map(|relay| Box::new(relay) as Box<dyn Destination>)
            }
            Place::Snowflake(config) => Ok(alluvion_snowflake::open(config, &options.stop)),
            Place::Folder(config) if access == Access::Read && !self.exists() => {
                Err(Error::system(format!("there is no folder {}", config.place.display()))
                    .hint("check the path, or load it first"))
            }
            Place::Folder(config) => {
                let folder = options.retrying(|| config.open(access == Access::Write, &options.stop));
                folder.map(|folder| Box::new(folder) as Box<dyn Destination>)
            }
            Place::Postgres(config) if access == Access::Write => {
                options.retrying(|| postgres::open(config, &options.stop))
            }
            Place::Postgres(config) => postgres::open(config, &options.stop),
        };
        let mut destination = opened.map_err(|error| self.node.blame_if_config(error))?;
        let result = work(destination.as_mut());
        let closed = destination.close();
        let value = result?;
        closed?;
        Ok(value)
    }

    /// Runs one statement that only reads. `memory` limits a database that runs in this process.
    pub fn query(&self, sql: &str, memory: ByteSize, stop: &Stop, output: &mut dyn QueryOutput) -> Result<()> {
        Ok(match &self.place {
            Place::DuckDb(path) => {
                let settings = Settings { access: Access::Read, memory, stop: stop.clone() };
                alluvion_duckdb::query(path, sql, &settings, output)
            }
            Place::Singer(..) => Err(Error::config("a Singer target cannot be queried")),
            Place::Folder(_) => Err(Error::config("files cannot be queried")
                .hint("load them into a database: alluvion sync FOLDER warehouse.duckdb")),
            Place::Snowflake(config) => alluvion_snowflake::query(config, sql, stop, output),
            Place::Postgres(config) => postgres::query(config, sql, stop, output),
        }?)
    }
}

impl fmt::Display for DestinationConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::DuckDb(path) => path.display().fmt(f),
            Place::Singer(program, _) => program.name().fmt(f),
            Place::Folder(folder) => folder.place.display().fmt(f),
            Place::Snowflake(config) => write!(f, "snowflake://{}", config.place()),
            // With a user, it would look to the filter for secrets like a URL that holds a token.
            Place::Postgres(config) => write!(f, "postgres://{}", config.place()),
        }
    }
}

/// The options of a command that loads nothing.
pub fn idle_options(stop: &Stop) -> RunOptions {
    RunOptions { stop: stop.clone(), ..Default::default() }
}

fn full(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize()
        .ok()
        .or_else(in_real_folder)
        .or_else(|| std::path::absolute(path).ok())
        .unwrap_or(path.to_owned())
}

fn is_same_path(a: &Path, b: &Path) -> bool {
    full(a) == full(b)
}
