//! A workbook that is a zip archive: its parts, and the relationships by which Excel's formats find them.

use std::io::Read;

use alluvion_core::ByteSize;

use super::xml::Xml;
use crate::client::whole::Decoded;
use crate::client::zip::{Member, Zip};

pub struct Package {
    zip: Zip,
    members: Vec<Member>,
    pub limit: ByteSize,
}

struct Relationship {
    id: String,
    /// The last word of its type, such as `worksheet`.
    kind: String,
    part: String,
}

pub struct Relationships(Vec<Relationship>);

/// The texts that a workbook's cells share.
#[derive(Default)]
pub struct SharedStrings {
    text: String,
    ends: Vec<usize>,
}

impl Package {
    pub fn new(zip: Zip, limit: ByteSize) -> Decoded<Self> {
        Ok(Self { members: zip.members()?, zip, limit })
    }

    fn find(&self, part: &str) -> Option<&Member> {
        self.members.iter().rfind(|member| member.name.eq_ignore_ascii_case(part))
    }

    pub fn has(&self, part: &str) -> bool {
        self.find(part).is_some()
    }

    pub fn read(&self, part: &str) -> Decoded<Box<dyn Read>> {
        self.zip.read(self.find(part).ok_or_else(|| format!("it lacks the part {part}"))?)
    }

    pub fn xml(&self, part: &str) -> Decoded<Xml> {
        Ok(Xml::new(self.read(part)?, self.limit))
    }

    /// The part that lists the sheets, in one of Excel's formats.
    pub fn workbook(&self) -> Decoded<Option<String>> {
        let named = self.relationships("")?.of_kind("officeDocument", self);
        Ok(named.or_else(|| Some(self.find("xl/workbook.xml")?.name.clone())))
    }

    pub fn relationships(&self, part: &str) -> Decoded<Relationships> {
        let (folder, name) = part.split_at(part.rfind('/').map_or(0, |slash| slash + 1));
        let (list, mut found) = (format!("{folder}_rels/{name}.rels"), Vec::new());
        if self.has(&list) {
            self.xml(&list)?.each(|element| {
                let [id, kind, target] = ["Id", "Type", "Target"].map(|name| element.get(name).unwrap_or_default());
                let part = target.strip_prefix('/').map_or_else(|| format!("{folder}{target}"), str::to_owned);
                let kind = kind.rsplit('/').next().unwrap_or_default().to_owned();
                found.push(Relationship { id: id.into_owned(), kind, part: without_dots(&part) });
            })?;
        }
        Ok(Relationships(found))
    }
}

fn without_dots(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

impl Relationships {
    /// The part of this kind, or None if the package lacks it.
    pub fn of_kind(&self, kind: &str, package: &Package) -> Option<String> {
        self.0.iter().find(|own| own.kind == kind && package.has(&own.part)).map(|own| own.part.clone())
    }

    /// None for a chart or a macro.
    pub fn worksheet(&self, id: &str) -> Option<String> {
        self.0.iter().find(|own| own.id == id && own.kind == "worksheet").map(|own| own.part.clone())
    }
}

impl SharedStrings {
    pub fn push(&mut self, text: &str) {
        self.text.push_str(text);
        self.ends.push(self.text.len());
    }

    pub fn get(&self, at: usize) -> Decoded<&str> {
        let end = *self.ends.get(at).ok_or("a cell names a text that is not there")?;
        Ok(&self.text[at.checked_sub(1).map_or(0, |before| self.ends[before])..end])
    }
}

/// Makes a value when it is first asked for.
pub fn once<T>(cell: &std::cell::OnceCell<T>, make: impl FnOnce() -> Decoded<T>) -> Decoded<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}
