//! A Markdown page, as its code blocks, links and headings.

use std::path::PathBuf;

use regex_lite::Regex;

use crate::support::checkout;

pub struct Page {
    /// Its path in the checkout.
    pub name: String,
    pub blocks: Vec<Block>,
    /// All that is outside the blocks.
    prose: String,
}

pub struct Block {
    pub language: String,
    pub text: String,
}

impl Page {
    pub fn all(pattern: &str) -> Vec<Self> {
        let root = checkout("").canonicalize().unwrap();
        let paths = glob::glob(&format!("{}/{pattern}", root.display())).unwrap().flatten();
        let pages: Vec<_> = paths.map(|path| Self::read(path.strip_prefix(&root).unwrap().to_str().unwrap())).collect();
        assert!(!pages.is_empty(), "no page matches {pattern}");
        pages
    }

    pub fn read(name: &str) -> Self {
        let (mut blocks, mut prose, mut open) = (Vec::new(), String::new(), None::<(usize, Block)>);
        for line in std::fs::read_to_string(checkout(name)).unwrap().lines() {
            match (line.trim_start().strip_prefix("```"), &mut open) {
                (Some(_), Some(_)) => blocks.extend(open.take().map(|(_, block)| block)),
                (Some(language), None) => {
                    let block = Block { language: language.to_owned(), text: String::new() };
                    open = Some((line.len() - line.trim_start().len(), block));
                }
                (None, Some((indent, block))) => block.text += &format!("{}\n", line.get(*indent..).unwrap_or("")),
                (None, None) => prose += &format!("{line}\n"),
            }
        }
        Self { name: name.to_owned(), blocks, prose }
    }

    pub fn in_language(&self, language: &str) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| block.language == language)
    }

    /// The file and the anchor of each link within the checkout.
    pub fn links(&self) -> Vec<(PathBuf, String)> {
        let (link, own) = (Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap(), checkout(&self.name));
        let target = |path: &str| if path.is_empty() { own.clone() } else { own.with_file_name(path) };
        let anchor = |found: Option<regex_lite::Match<'_>>| found.map_or("", |found| found.as_str()).to_owned();
        link.captures_iter(&self.prose).map(|found| (target(&found[1]), anchor(found.get(2)))).collect()
    }

    /// As GitHub makes them of the headings.
    pub fn anchors(&self) -> Vec<String> {
        let anchor = |heading: &str| {
            let kept = heading.trim().chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
            kept.collect::<String>().to_lowercase().replace(' ', "-")
        };
        self.prose.lines().filter(|line| line.starts_with('#')).map(|line| anchor(line.trim_matches('#'))).collect()
    }
}

impl Block {
    /// The comment that is its first line, if there is one.
    pub fn title(&self) -> &str {
        let first = self.text.lines().next().unwrap_or_default();
        first.strip_prefix("# ").or(first.strip_prefix("-- ")).unwrap_or_default()
    }

    /// The file that the reader is to save it as.
    pub fn file(&self) -> Option<&str> {
        Some(self.title()).filter(|title| title.trim_end_matches('.').contains('.') && !title.contains(' '))
    }
}
