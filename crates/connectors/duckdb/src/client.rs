//! Opens, creates and closes a database file.

use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use alluvion_core::{Access, ByteSize, Context, Error, Result, Stop, Waiting, locked, quote_name};
use alluvion_duckdb_client::{SpillFolder, base_config, classify};
use duckdb::{AccessMode, Config, Connection};

use crate::Settings;

const PATIENCE: Duration = Duration::from_secs(10);

/// DuckDB 1.4 cannot open a file in the format of 2.0.
const STORAGE_VERSION: &str = "v1.4.0";

/// The block size of a new file. DuckDB holds a block in memory for each column that it writes, so with its
/// default of 256 KiB, a thousand columns would not fit.
const BLOCK_BYTES: usize = 64 << 10;

pub struct OpenFile {
    pub connection: Connection,
    _spill: SpillFolder,
    _turn: Turn,
}

/// The system's lock on a file does not keep the threads of one process apart, so they take turns. Nothing may open the
/// file out of turn, since closing any handle releases that lock.
struct Turn(PathBuf);

static TAKEN: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

impl Turn {
    fn wait(path: &Path, stop: &Stop) -> Result<Self> {
        let real = |path: &Path| path.canonicalize().ok();
        let in_real_folder = || Some(real(path.parent()?)?.join(path.file_name()?));
        let path = real(path).or_else(in_real_folder).unwrap_or_else(|| path.to_owned());
        let mut waiting = Waiting::start();
        loop {
            let mut taken = locked(&TAKEN);
            waiting.tell(|| format!("another job of this process to let go of {}", path.display()));
            if !taken.contains(&path) {
                taken.push(path.clone());
                return Ok(Self(path));
            }
            drop(taken);
            stop.sleep(Duration::from_millis(20))?;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        locked(&TAKEN).retain(|path| *path != self.0);
    }
}

impl OpenFile {
    pub fn open(path: &Path, settings: &Settings) -> Result<Self> {
        Self::with_limit(path, settings, settings.memory)
    }

    /// A limit above the settings' memory adds no threads.
    pub fn with_limit(path: &Path, settings: &Settings, limit: ByteSize) -> Result<Self> {
        let spill = SpillFolder::new()?;
        // An absolute path is never taken for `:memory:` or for an extension's prefix.
        let absolute = std::path::absolute(path).within(|| path.display())?;
        let turn = Turn::wait(&absolute, &settings.stop)?;
        let config = |mode| config(mode, settings, limit, &spill);
        let connection = match (is_database(&absolute).within(|| path.display())?, settings.access) {
            (false, Access::Read) => {
                return Err(Error::system(format!("there is no database at {}", path.display()))
                    .hint("check the path, or load it first"));
            }
            (false, Access::Preview) => in_memory(path, config(AccessMode::ReadWrite)?),
            (false, Access::Write) => create(&absolute, config(AccessMode::ReadWrite)?)
                .and_then(|()| wait_and_open(&absolute, || config(AccessMode::ReadWrite), settings)),
            (true, Access::Write) => wait_and_open(&absolute, || config(AccessMode::ReadWrite), settings),
            (true, _) => wait_and_open(&absolute, || config(AccessMode::ReadOnly), settings),
        };
        let connection = connection.within(|| format!("cannot open {}", path.display()))?;
        Ok(Self { connection, _spill: spill, _turn: turn })
    }

    pub fn close(self) -> Result<()> {
        self.connection.close().map_err(|(_, error)| classify(error))
    }
}

fn config(mode: AccessMode, settings: &Settings, limit: ByteSize, spill: &SpillFolder) -> Result<Config> {
    let config = base_config(settings.memory, limit, spill)?.access_mode(mode);
    let options = [
        ("storage_compatibility_version", STORAGE_VERSION.to_owned()),
        ("default_block_size", BLOCK_BYTES.to_string()),
    ];
    options.iter().fold(config, |config, (key, value)| config?.with(key, value)).map_err(classify)
}

/// False for a missing or empty file. DuckDB would open some other kinds of file as a view, and lose what is written.
fn is_database(path: &Path) -> Result<bool> {
    let mut header = Vec::new();
    match fs::File::open(path).and_then(|file| file.take(12).read_to_end(&mut header)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error.into()),
        Ok(0) => Ok(false),
        Ok(_) if header.ends_with(b"DUCK") => Ok(true),
        Ok(_) => Err(Error::config("it is not a DuckDB database")
            .hint("the source comes first, then the destination: a DuckDB file, or one that does not exist yet")),
    }
}

/// An empty database under the name that the file's would have.
fn in_memory(path: &Path, config: Config) -> Result<Connection> {
    let connection = Connection::open_in_memory_with_flags(config).map_err(classify)?;
    let name = quote_name(&path.file_stem().unwrap_or_default().to_string_lossy());
    // This fails for a name that DuckDB reserves, which changes only the name that statements show.
    drop(connection.execute_batch(&format!("ATTACH ':memory:' AS {name}; USE {name}.main")));
    Ok(connection)
}

/// The file appears whole or not at all, so that a kill cannot leave one that does not open.
fn create(path: &Path, config: Config) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let scratch = tempfile::Builder::new().prefix(".alluvion-new-").tempdir_in(folder)?;
    let new = scratch.path().join("new.duckdb");
    Connection::open_with_flags(&new, config)
        .and_then(|connection| connection.close().map_err(|(_, error)| error))
        .map_err(classify)?;
    if fs::metadata(path).is_ok_and(|existing| existing.len() == 0) {
        return Ok(fs::rename(new, path)?);
    }
    match tempfile::TempPath::try_from_path(new)?.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
        _ => Ok(()),
    }
}

fn wait_and_open(path: &Path, config: impl Fn() -> Result<Config>, settings: &Settings) -> Result<Connection> {
    let (started, mut waiting) = (Instant::now(), Waiting::start());
    loop {
        let error = match Connection::open_with_flags(path, config()?) {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        let message = error.to_string();
        if !message.contains("Could not set lock") {
            return Err(classify(error));
        }
        let holder = holder(&message);
        if started.elapsed() >= PATIENCE {
            let seconds = PATIENCE.as_secs();
            return Err(Error::conflict(format!("it is locked by {holder}, and still was after {seconds} seconds"))
                .hint("DuckDB lets one process hold a file; close that program or let it finish, then try again"));
        }
        waiting.tell(|| format!("{}, which is locked by {holder}", path.display()));
        settings.stop.sleep(Duration::from_millis(100))?;
    }
}

/// The program and process id in DuckDB's message about a lock.
fn holder(message: &str) -> &str {
    let named = message.split_once("Conflicting lock is held in ").map(|(_, rest)| rest);
    named.and_then(|rest| rest.find(')').map(|end| &rest[..=end])).unwrap_or("another process")
}
