//! Zip archives, which also hold most workbooks. Only the directory at the end is believed: writers often put other times and
//! sizes in front of a member. Each member's checksum is checked as it is read.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom};
use std::rc::Rc;

use flate2::read::DeflateDecoder;
use percent_encoding::{CONTROLS, percent_encode};
use rawzip::{CompressionMethod, RangeReader, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

use super::Seekable;
use super::whole::Decoded;

pub struct Zip(ZipArchive<Input>);

#[derive(Clone)]
struct Input(Rc<RefCell<Seekable>>);

#[derive(Debug, Clone)]
pub struct Member {
    /// Its path in the archive, with `/` between folders.
    pub name: String,
    pub size: u64,
    place: ZipArchiveEntryWayfinder,
    method: CompressionMethod,
    is_encrypted: bool,
}

impl Zip {
    pub fn open(mut input: Seekable) -> Decoded<Self> {
        let (end, buffer) = (input.seek(SeekFrom::End(0))?, &mut vec![0; rawzip::RECOMMENDED_BUFFER_SIZE]);
        let archive = ZipLocator::new().locate_in_reader(Input(Rc::new(input.into())), buffer, end);
        Ok(Self(archive.map_err(|(_, error)| error)?))
    }

    /// Its files, without the folders.
    pub fn members(&self) -> Decoded<Vec<Member>> {
        let (mut buffer, mut members) = (vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE], Vec::new());
        let mut entries = self.0.entries(&mut buffer);
        while let Some(entry) = entries.next_entry()? {
            // A name that is not UTF-8 has an unknown encoding. Percent-encode it, so that two names never become one.
            let name = entry.file_path();
            let escaped = |_| percent_encode(name.as_bytes(), CONTROLS).to_string();
            let name = str::from_utf8(name.as_bytes()).map_or_else(escaped, str::to_owned).replace('\\', "/");
            members.extend((!name.ends_with('/')).then(|| Member {
                name: name.trim_start_matches("./").trim_start_matches('/').to_owned(),
                size: entry.uncompressed_size_hint(),
                place: entry.wayfinder(),
                method: entry.compression_method(),
                is_encrypted: entry.flags().is_encrypted(),
            }));
        }
        Ok(members)
    }

    pub fn read(&self, member: &Member) -> Decoded<Box<dyn Read>> {
        let entry = self.0.get_entry(member.place)?;
        let (start, end) = entry.compressed_data_range();
        let stored = RangeReader::new(self.0.get_ref().clone(), start..end);
        let content: Box<dyn Read> = match member.method {
            _ if member.is_encrypted => return Err("it has a password".into()),
            CompressionMethod::STORE => Box::new(stored),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(stored)),
            CompressionMethod::ZSTD => Box::new(zstd::Decoder::new(stored)?),
            other => return Err(format!("the compression {other} cannot be read").into()),
        };
        Ok(Box::new(entry.verifying_reader(content)))
    }
}

impl ReaderAt for Input {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut input = self.0.borrow_mut();
        input.seek(SeekFrom::Start(offset))?;
        input.read(buffer)
    }
}
