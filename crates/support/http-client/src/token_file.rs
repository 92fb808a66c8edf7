//! The private file of a refresh token that the server has rotated. Its format must stay readable.

use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use alluvion_core::{Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

#[derive(Serialize, Deserialize)]
struct Content {
    /// A digest of the configured token from which this one descends. The file is ignored once the config has another.
    of: String,
    refresh_token: String,
}

pub struct TokenFile {
    path: PathBuf,
    of: String,
    /// Created before a token is spent, to prove that its replacement can be saved.
    temporary: NamedTempFile,
    /// Two processes must not spend the same token.
    _lock: File,
}

impl TokenFile {
    pub fn lock(path: Option<PathBuf>, config: &[&str]) -> Result<Self> {
        let of = hex::encode(&Sha256::digest(config.join("\n"))[..16]);
        let state = std::env::var_os("XDG_STATE_HOME")
            .filter(|folder| !folder.is_empty())
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let path = path.or_else(|| Some(state?.join(format!("alluvion/token-{of}.json"))));
        let path = std::path::absolute(path.ok_or_else(|| {
            Error::config("there is no home folder for a rotated refresh token").hint("set `token_file`")
        })?)?;
        let open = || {
            let folder = path.parent().unwrap_or(Path::new("/"));
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let lock = File::options().create(true).append(true).mode(0o600).open(path.with_added_extension("lock"))?;
            lock.lock()?;
            Ok((NamedTempFile::new_in(folder)?, lock))
        };
        let (temporary, _lock) = open().map_err(|error| unusable(&path, &error))?;
        Ok(Self { path, of, temporary, _lock })
    }

    pub fn read(&self) -> Result<Option<String>> {
        let json = match std::fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| unusable(&self.path, &error))?,
        };
        let foreign = |_| {
            Error::config(format!("{} is not a token file of Alluvion's", self.path.display()))
                .hint("name another with `token_file`")
        };
        let content =
            (!json.is_empty()).then(|| serde_json::from_slice::<Content>(&json)).transpose().map_err(foreign)?;
        Ok(content.filter(|content| content.of == self.of).map(|content| content.refresh_token))
    }

    pub fn write(mut self, token: &str) -> Result<()> {
        let (content, path) = (Content { of: self.of, refresh_token: token.to_owned() }, &self.path);
        let save = || {
            self.temporary.write_all(&serde_json::to_vec(&content)?)?;
            self.temporary.as_file().sync_all()?;
            self.temporary.persist(path)?;
            File::open(path.parent().unwrap_or(path))?.sync_all()
        };
        save().map_err(|error| unusable(path, &error))
    }
}

fn unusable(path: &Path, error: &std::io::Error) -> Error {
    Error::system(format!("a rotated refresh token cannot be kept in {}: {error}", path.display()))
        .hint("set `token_file` to a writable path that is kept between runs")
}
