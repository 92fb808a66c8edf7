//! What a project file can say beyond one plain sync.

mod environments;
mod hooks;
mod renames;
mod summary;
mod tables;
mod templates;

use serde_json::Value;

use crate::support::{Folder, Run};

/// A folder with this project, and the file `orders.csv`.
fn project(text: &str) -> Folder {
    let folder = Folder::new();
    folder.write("alluvion.yml", text).write("orders.csv", "id,total\n1,5\n2,7\n");
    folder
}

/// The tables of all jobs of a run with `--json`, each with its schema.
fn tables_of(run: &Run) -> Vec<String> {
    let (document, name) = (run.json(), |table: &Value| {
        format!("{}.{}", table["schema"].as_str().unwrap(), table["table"].as_str().unwrap())
    });
    let mut tables: Vec<String> = document["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|job| job["tables"].as_array().unwrap())
        .map(name)
        .collect();
    tables.sort();
    tables
}
