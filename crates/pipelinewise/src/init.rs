//! `init`: a project's folder, with samples to rename and fill in.

use std::path::Path;

use alluvion_console::Console;
use alluvion_core::{Context, Error, Result};

const FILES: [(&str, &str); 5] = [
    ("README.md", include_str!("samples/README.md")),
    ("config.yml", "# Settings for all taps. The file may stay empty.\n"),
    ("tap_postgres.yml.sample", include_str!("samples/tap_postgres.yml.sample")),
    ("tap_singer.yml.sample", include_str!("samples/tap_singer.yml.sample")),
    ("target_postgres.yml.sample", include_str!("samples/target_postgres.yml.sample")),
];

pub fn init(folder: &Path, console: &mut Console) -> Result<()> {
    if folder.exists() {
        return Err(Error::config(format!("{} exists already", folder.display())).hint("choose another --name"));
    }
    std::fs::create_dir_all(folder).within(|| format!("cannot make the folder {}", folder.display()))?;
    for (name, content) in FILES {
        std::fs::write(folder.join(name), content)
            .within(|| format!("cannot write {}", folder.join(name).display()))?;
    }
    console.line(format!("made {}; its README.md says what to do next", folder.display()));
    Ok(())
}
