//! The project file, read again once it has changed and is valid.

use std::path::PathBuf;

use alluvion::Project;
use alluvion_console::log_failure;
use alluvion_core::Result;

use crate::state::Shared;

pub struct ProjectFile {
    path: PathBuf,
    /// The file's content when it was last parsed, and at the last poll. None if it could not be read.
    parsed: Option<Vec<u8>>,
    seen: Option<Vec<u8>>,
}

impl ProjectFile {
    pub fn open(path: PathBuf) -> Result<(Self, Project)> {
        let bytes = Project::read_file(&path)?;
        let project = Project::parse(&path, &bytes)?;
        Ok((Self { path, parsed: Some(bytes.clone()), seen: Some(bytes) }, project))
    }

    /// A file that is half written may be valid, so it has to be the same at two polls.
    pub fn poll(&mut self, shared: &Shared) {
        let read = Project::read_file(&self.path);
        let earlier = std::mem::replace(&mut self.seen, read.clone().ok());
        if earlier != self.seen || self.seen == self.parsed {
            return;
        }
        self.parsed = earlier;
        match read.and_then(|bytes| Project::parse(&self.path, &bytes)) {
            Ok(project) => {
                shared.state().apply(project);
                tracing::info!("reloaded {}", self.path.display());
            }
            Err(failure) => {
                log_failure(&failure, None);
                tracing::warn!("the syncs continue with their earlier settings");
                shared.state().config_fault = Some(failure);
            }
        }
    }
}
