//! Zip archives, which are read like folders.

use std::io::{self, Read};
use std::sync::Arc;

use alluvion_core::{Error, Result};

use super::whole::Whole;
use super::zip::{Member, Zip};
use super::{Storage, StoredFile, lakes};
use crate::kind;

const FORMAT: &str = "a zip archive";

/// Replaces each archive in the list with the files inside it.
pub fn unpack(files: Vec<StoredFile>) -> Result<Vec<StoredFile>> {
    let mut unpacked = Vec::with_capacity(files.len());
    for file in files {
        if kind::is_zip(&file.name) && file.can_seek() {
            unpacked.extend(members(&Arc::new(file))?);
        } else {
            unpacked.push(file);
        }
    }
    Ok(unpacked)
}

fn members(archive: &Arc<StoredFile>) -> Result<Vec<StoredFile>> {
    let whole = Whole::in_place(archive)?;
    let mut members = whole.decode(FORMAT, || Zip::open(whole.open()?)?.members())?;
    let absolute = archive.absolute();
    let lakes = lakes::among(members.iter().map(|member| format!("{absolute}/{}", member.name)));
    members.retain(|member| !kind::has_clutter(&member.name));
    members.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some([_, twin]) = members.array_windows().find(|[a, b]| a.name == b.name) {
        let hint = "unpack the archive, keep the right one, and sync its folder";
        return Err(Error::data(format!("{} holds two files named {}", archive.shown, twin.name)).hint(hint));
    }
    let file = |member: Member| StoredFile {
        shown: format!("{}/{}", archive.shown, member.name),
        name: member.name.rsplit('/').next().unwrap_or_default().to_owned(),
        size: Some(member.size),
        storage: Storage::Member(Arc::clone(archive), Box::new(member)),
        ..StoredFile::clone(archive)
    };
    let mut files: Vec<StoredFile> = members.into_iter().map(file).collect();
    lakes::assign(&mut files, |folder| lakes.get(folder).copied());
    Ok(files)
}

pub fn open(archive: &StoredFile, member: &Member) -> Result<Box<dyn Read>> {
    let whole = Whole::in_place(archive)?;
    let content = whole.decode(FORMAT, || {
        Zip::open(whole.open()?)?.read(member).map_err(|cause| {
            Error::data(format!("cannot unpack {}: {cause}", member.name))
                .hint("unpack the archive, and sync its folder")
                .into()
        })
    })?;
    Ok(Box::new(Unpacking(content)))
}

struct Unpacking(Box<dyn Read>);

impl Read for Unpacking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
                io::Error::other(Error::data(format!("the zip archive is damaged ({error})")).hint("fetch it again"))
            }
            _ => error,
        })
    }
}
