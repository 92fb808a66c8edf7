//! The manual's examples and links. `CONTRIBUTING.md` says how each kind of code block is checked.

mod page;
mod reader;

use std::collections::BTreeSet;

use regex_lite::Regex;

use self::page::Page;
use crate::support::{Folder, Run, checkout};

/// `PAGES` narrows the tests to some pages, while you write those.
fn check_examples(pattern: &str) {
    let chosen = std::env::var("PAGES").unwrap_or_default();
    for page in Page::all(pattern).iter().filter(|page| page.name.contains(&chosen)) {
        check_projects(page);
        check_flags(page);
        reader::follow(page);
    }
}

/// Reads each project file, and opens none of its sources and destinations.
fn check_projects(page: &Page) {
    let database = Regex::new(r"\$\{(SHOP|WAREHOUSE)_URL\}").unwrap();
    let secret = Regex::new(r"\$\{\w*(TOKEN|SECRET|PASSWORD|KEY)\}").unwrap();
    for block in page.in_language("yaml").filter(|block| block.file().is_none_or(|file| file == "alluvion.yml")) {
        let folder = Folder::new();
        let text = database.replace_all(&block.text, "postgres://app@db.invalid/shop");
        folder.write("alluvion.yml", &*secret.replace_all(&text, "a-secret-of-more-than-32-letters-in-all"));
        let failure = alluvion::load_project(Some(&folder.path("")), &[]).err();
        assert!(failure.is_none(), "{}: {failure:?} in\n{}", page.name, block.text);
    }
}

/// `--help` at the end of a command has its flags parsed, and nothing done.
fn check_flags(page: &Page) {
    let folder = Folder::new();
    for block in page.in_language("console") {
        for line in block.text.replace("\\\n", " ").lines() {
            let words = shlex::split(line).unwrap_or_default();
            for command in words.split(|word| ["|", ">", "<", "&&"].contains(&word.as_str())) {
                if let Some((_, arguments)) = command.split_first().filter(|(program, _)| *program == "alluvion") {
                    let run = Run::from(folder.command("").args(arguments).arg("--help").output().unwrap());
                    assert_eq!(run.code, Some(0), "{}: {line}\n{}", page.name, run.stderr);
                }
            }
        }
    }
}

#[test]
fn the_readme_and_the_tutorial_work_as_written() {
    ["README.md", "docs/*.md"].into_iter().for_each(check_examples);
}

#[test]
fn the_recipes_work_as_written() {
    check_examples("docs/recipes/*.md");
}

#[test]
fn the_examples_of_concepts_and_reference_work() {
    ["docs/concepts/*.md", "docs/reference/*.md"].into_iter().for_each(check_examples);
}

#[test]
fn the_examples_of_connectors_work() {
    ["docs/sources/*.md", "docs/destinations/*.md", "docs/migration/*.md"].into_iter().for_each(check_examples);
}

#[test]
fn every_link_leads_somewhere_and_every_page_has_one() {
    let (root, docs) = (checkout("").canonicalize().unwrap(), Page::all("docs/**/*.md"));
    let (mut broken, mut reached) = (Vec::new(), BTreeSet::new());
    for page in Page::all("*.md").iter().chain(&docs) {
        for (path, anchor) in page.links() {
            let found = path.canonicalize().ok();
            let name = found.map(|path| path.strip_prefix(&root).unwrap().display().to_string());
            match name.filter(|name| anchor.is_empty() || Page::read(name).anchors().contains(&anchor)) {
                Some(name) if name != page.name => drop(reached.insert(name)),
                Some(_) => {}
                None => broken.push(format!("{} links to {}#{anchor}", page.name, path.file_name().unwrap().display())),
            }
        }
    }
    let lost = docs.iter().filter(|page| !reached.contains(&page.name));
    broken.extend(lost.map(|page| format!("nothing links to {}", page.name)));
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
