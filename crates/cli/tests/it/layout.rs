//! The shape of the source tree that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::checkout;

/// Each file's path beneath `crates`, and its code without comments and tests.
fn sources() -> Vec<(String, String)> {
    let root = checkout("crates").canonicalize().unwrap();
    let read = |path: std::path::PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
        (path.strip_prefix(&root).unwrap().display().to_string(), code.collect::<Vec<_>>().join("\n"))
    };
    let files = glob::glob(&format!("{}/**/src/**/*.rs", root.display())).unwrap().flatten().map(read);
    files.filter(|(path, _)| !path.starts_with("testing/")).collect()
}

#[test]
fn only_the_registry_names_a_connector() {
    let sources = sources();
    for connector in std::fs::read_dir(checkout("crates/connectors")).unwrap() {
        let name = connector.unwrap().file_name().into_string().unwrap();
        let is_outside =
            |path: &str| !path.starts_with(&format!("connectors/{name}/")) && !path.starts_with("pipelinewise/");
        let users =
            sources.iter().filter(|(path, code)| is_outside(path) && code.contains(&format!("alluvion_{name}::")));
        assert_eq!(users.map(|(path, _)| path).collect::<Vec<_>>(), ["alluvion/src/registry.rs"], "{name}");
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// The names that follow `crate::` in the code. For `crate::{A, b::C}`, those are all names between the braces.
fn names_from_root(code: &str) -> impl Iterator<Item = &str> {
    code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => words(group.split(';').next().unwrap()).collect::<Vec<_>>(),
        None => words(rest).take(1).collect(),
    })
}

/// For each name that a `lib.rs` exports with `pub use`, the module that it comes from.
fn exports(lib: &str) -> BTreeMap<&str, &str> {
    let statements = lib.split("pub use ").skip(1).filter_map(|rest| rest.split(';').next()?.split_once("::"));
    statements
        .flat_map(|(module, path)| words(path.rsplit("::").next().unwrap()).map(move |name| (name, module)))
        .collect()
}

#[test]
fn no_two_folders_of_a_crate_import_each_other() {
    let sources = sources();
    let mut imports = BTreeMap::<(&str, &str), BTreeSet<(&str, &str)>>::new();
    for (lib_path, lib) in &sources {
        let Some(root) = lib_path.strip_suffix("lib.rs").or(lib_path.strip_suffix("main.rs")) else { continue };
        let exports = exports(lib);
        for (path, code) in &sources {
            let Some((folder, _)) = path.strip_prefix(root).and_then(|rest| rest.split_once('/')) else { continue };
            let modules = names_from_root(code).map(|name| exports.get(name).copied().unwrap_or(name));
            let others = modules.filter(|other| *other != folder).map(|other| (root, other));
            imports.entry((root, folder)).or_default().extend(others);
        }
    }
    assert!(imports[&("engine/src/", "tasks")].contains(&("engine/src/", "read")));
    assert!(imports[&("core/src/", "error")].contains(&("core/src/", "types")));
    while let Some(leaf) =
        imports.keys().find(|folder| !imports[*folder].iter().any(|other| imports.contains_key(other))).copied()
    {
        imports.remove(&leaf);
    }
    assert_eq!(imports, BTreeMap::new(), "these are in a circle, or import one");
}

#[test]
fn no_library_exits_prints_or_sets_a_hook() {
    for (path, code) in sources() {
        let is_program = ["cli/", "console/", "server/", "pipelinewise/"].iter().any(|own| path.starts_with(own));
        for call in [
            "process::exit",
            "print!(",
            "println!(",
            "io::stdout",
            "io::stderr",
            "set_hook",
            "set_global_default",
            "signal_hook",
        ] {
            assert!(is_program || !code.contains(call), "{path} has {call}");
        }
    }
}
