//! The runtime folder, in PipelineWise's layout: a folder for each target, and in that one for each tap.
//!
//! An imported tap is one file there, in which both YAML files are encrypted. The key has a file of its own, which can be
//! kept elsewhere.

use std::io::Write;
use std::path::PathBuf;

use alluvion_core::{Context, Error, Node, Result, replace_file, suggest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kinds::Kind;
use crate::model::{Tap, Target};
use crate::translate::Pair;
use crate::vault;
use crate::vault::Password;

pub const STATE: &str = "state.json";
pub const RELAY: &str = "alluvion-state.json";
const IMPORTED: &str = "alluvion.json";
const KEY_VARIABLE: &str = "ALLUVION_PIPELINEWISE_KEY";

#[derive(Clone)]
pub struct Runtime(PathBuf);

/// What `import` has stored of a tap.
#[derive(Serialize, Deserialize)]
pub struct Imported {
    pub tap_id: String,
    pub tap_type: String,
    pub target_id: String,
    pub target_type: String,
    /// It has passed the checks against its source.
    pub is_ready: bool,
    /// The two files as JSON, in a vault.
    files: String,
}

/// An imported tap with its target.
pub struct Pipeline {
    runtime: Runtime,
    pub tap: Tap,
    pub target: Target,
    pub is_ready: bool,
    files: [Value; 2],
}

fn variable_or_home(name: &str, in_home: &str) -> Option<PathBuf> {
    let variable = std::env::var_os(name).filter(|path| !path.is_empty());
    variable.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(in_home)))
}

/// A connector that PipelineWise has installed, or else the name to look for in PATH.
pub fn executable(kind: &str) -> PathBuf {
    let home = variable_or_home("PIPELINEWISE_HOME", "pipelinewise");
    let installed = home.map(|home| home.join(".virtualenvs").join(kind).join("bin").join(kind));
    installed.filter(|path| path.exists()).and_then(|path| std::path::absolute(path).ok()).unwrap_or(kind.into())
}

impl Runtime {
    pub fn locate() -> Result<Self> {
        let folder = variable_or_home("PIPELINEWISE_CONFIG_DIRECTORY", ".pipelinewise")
            .ok_or_else(|| Error::config("there is no home folder").hint("set PIPELINEWISE_CONFIG_DIRECTORY"))?;
        Ok(Self(std::path::absolute(folder)?))
    }

    pub fn folder(&self, target: &str, tap: &str) -> PathBuf {
        self.0.join(target).join(tap)
    }

    pub fn pair<'p>(&self, tap: &'p Tap, target: &'p Target) -> Pair<'p> {
        Pair { tap, target, kind: Kind::of(&tap.kind), folder: self.folder(&target.id, &tap.id) }
    }

    fn key(&self, may_create: bool) -> Result<Password> {
        let path = std::env::var_os(KEY_VARIABLE).map_or_else(|| self.0.join("alluvion.key"), PathBuf::from);
        if may_create && !path.exists() {
            let key = hex::encode(vault::random_bytes()?);
            let folder = std::path::absolute(&path)?.with_file_name("");
            let mut file = std::fs::create_dir_all(&folder)
                .and_then(|()| tempfile::NamedTempFile::new_in(&folder))
                .within(|| folder.display())?;
            file.write_all(key.as_bytes()).within(|| path.display())?;
            // If two first imports race, the loser uses the winner's key.
            drop(file.persist_noclobber(&path));
        }
        Password::read(&path).map_err(|error| error.hint(format!("check {KEY_VARIABLE}, or run `import` again")))
    }

    /// By target, and then by tap.
    pub fn imported(&self) -> Result<Vec<Imported>> {
        let pattern = format!("{}/*/*/{IMPORTED}", glob::Pattern::escape(&self.0.to_string_lossy()));
        let read = |path: PathBuf| {
            let unreadable = |_| {
                Error::config(format!("{} cannot be read", path.display())).hint("delete it, and run `import` again")
            };
            serde_json::from_slice(&std::fs::read(&path).within(|| path.display())?).map_err(unreadable)
        };
        glob::glob(&pattern).into_iter().flatten().flatten().map(read).collect()
    }

    pub fn pipeline(&self, target: &str, tap: &str) -> Result<Pipeline> {
        let mut all = self.imported()?;
        let Some(at) = all.iter().position(|each| each.target_id == target && each.tap_id == tap) else {
            let error = Error::config(format!("no tap `{tap}` with the target `{target}` has been imported"))
                .hint("run `import --dir FOLDER` first");
            let taps: Vec<&String> =
                all.iter().filter(|each| each.target_id == target).map(|each| &each.tap_id).collect();
            return Err(suggest(error, tap, &taps));
        };
        let imported = all.swap_remove(at);
        let json = self.key(false)?.open(&imported.files).map_err(|_| {
            Error::config("the key does not open the imported tap")
                .hint(format!("check {KEY_VARIABLE}, or run `import` again"))
        })?;
        let files = serde_json::from_slice(&json).map_err(|error| Error::bug(error.to_string()))?;
        self.pipeline_of(files, imported.is_ready)
    }

    pub fn pipeline_of(&self, files: [Value; 2], is_ready: bool) -> Result<Pipeline> {
        let (tap, target) = (Tap::read(&Node::from_json(&files[0]))?, Target::read(&Node::from_json(&files[1]))?);
        Ok(Pipeline { runtime: self.clone(), tap, target, is_ready, files })
    }

    /// Removes an imported tap, but keeps its state and its logs.
    pub fn forget(&self, imported: &Imported) -> Result<()> {
        let path = self.folder(&imported.target_id, &imported.tap_id).join(IMPORTED);
        std::fs::remove_file(&path).within(|| format!("cannot remove {}", path.display()))
    }
}

impl Pipeline {
    pub fn pair(&self) -> Pair<'_> {
        self.runtime.pair(&self.tap, &self.target)
    }

    pub fn folder(&self) -> PathBuf {
        self.pair().folder
    }

    /// `config` is the tap's, if the tap has rewritten it.
    pub fn store(&self, config: Option<Value>) -> Result<()> {
        let mut files = self.files.clone();
        files[0]["db_conn"] = config.unwrap_or_else(|| self.tap.db_conn.clone().into());
        let imported = Imported {
            tap_id: self.tap.id.clone(),
            tap_type: self.tap.kind.clone(),
            target_id: self.target.id.clone(),
            target_type: self.target.kind.clone(),
            is_ready: self.is_ready,
            files: self.runtime.key(true)?.seal(Value::from(files.to_vec()).to_string().as_bytes())?,
        };
        replace_file(&self.folder().join(IMPORTED), &format!("{:#}\n", serde_json::json!(imported)))
    }
}
