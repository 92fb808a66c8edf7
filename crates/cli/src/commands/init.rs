//! `init`: a copy of the example project, with the schema that editors check it against.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use alluvion::{FILE_NAMES, schema};
use alluvion_console::Console;
use alluvion_core::{Context, Error, Result};

const PROJECT: &str = include_str!("../../../../examples/alluvion.yml");
const ORDERS: &str = include_str!("../../../../examples/orders.jsonl");

pub fn init(folder: &Path, console: &mut Console) -> Result<()> {
    if let Some(project) = FILE_NAMES.iter().map(|name| folder.join(name)).find(|path| path.exists()) {
        let error = Error::config(format!("{} exists already", project.display()));
        return Err(error.hint("edit it, or name another folder: alluvion init FOLDER"));
    }
    fs::create_dir_all(folder).within(|| format!("cannot make the folder {}", folder.display()))?;
    // The project file comes last, so that an `init` that fails half-way can be repeated.
    let files = [
        ("orders.jsonl", ORDERS.to_owned()),
        ("alluvion.schema.json", schema::document()),
        (FILE_NAMES[0], PROJECT.replace("$schema=../docs/", "$schema=./")),
    ];
    for (name, content) in files {
        let path = folder.join(name);
        match File::create_new(&path).and_then(|mut file| file.write_all(content.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                console.line(format!("kept {}, which was there already", path.display()));
            }
            written => {
                written.within(|| format!("cannot write {}", path.display()))?;
                console.line(format!("wrote {}", path.display()));
            }
        }
    }
    let config = if folder.as_os_str().is_empty() { String::new() } else { format!(" -c {}", folder.display()) };
    console.line(format!("next: alluvion run{config}"));
    Ok(())
}
