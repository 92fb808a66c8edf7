//! The messages of a replication stream, in version 1 of pgoutput's protocol.

use std::borrow::Cow;

use alluvion_core::{Error, Result};

use super::encoding;
use crate::read::snapshot::Lsn;
use crate::types::binary::EPOCH_MICROS;

#[derive(Debug, Clone, PartialEq)]
pub enum Cell<'m> {
    Null,
    /// A TOASTed value that the log omits because it has not changed.
    Unsent,
    Text(Cow<'m, [u8]>),
}

impl Cell<'_> {
    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Unsent => Cell::Unsent,
            Self::Text(text) => Cell::Text(Cow::Owned(text.into_owned())),
        }
    }

    pub fn text(&self) -> Result<Option<&str>> {
        let Self::Text(text) = self else { return Ok(None) };
        simdutf8::basic::from_utf8(text).map(Some).map_err(|_| encoding::unreadable())
    }
}

impl From<Option<String>> for Cell<'static> {
    fn from(value: Option<String>) -> Self {
        value.map_or(Self::Null, |text| Self::Text(Cow::Owned(text.into_bytes())))
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Transaction {
    pub commit_lsn: Lsn,
    /// In microseconds since 1970.
    pub committed_at: i64,
    pub xid: u32,
}

/// `Name` is bytes until the name has been [decoded](encoding).
#[derive(Debug, Clone, PartialEq)]
pub struct Attribute<Name> {
    pub name: Name,
    pub ty: u32,
    pub modifier: i32,
    /// Part of the replica identity, so updates and deletes send its old value.
    pub is_identity: bool,
}

/// The name and the columns that a relation's next rows have. A partition comes right after its table.
pub struct RelationMessage {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub attributes: Vec<Attribute<Vec<u8>>>,
}

/// An insert has no old row, and a delete no new one. The old one may have nothing but its key.
pub struct RowMessage<'m> {
    pub relation: u32,
    pub is_insert: bool,
    pub old: Option<Vec<Cell<'m>>>,
    pub new: Option<Vec<Cell<'m>>>,
}

pub enum Message<'m> {
    /// The server has sent every transaction that was committed before this.
    Keepalive(Lsn),
    Begin(Transaction),
    /// Holds the log position just after the commit.
    Commit(Lsn),
    Relation(RelationMessage),
    Row(RowMessage<'m>),
    Truncate(Vec<u32>),
    /// A type's name, or a transaction's origin.
    Ignored,
}

struct Reader<'m>(&'m [u8]);

impl<'m> Reader<'m> {
    fn bytes(&mut self, length: usize) -> Option<&'m [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn number(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn lsn(&mut self) -> Option<Lsn> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    fn text(&mut self) -> Option<&'m [u8]> {
        let text = self.bytes(self.0.iter().position(|byte| *byte == 0)?)?;
        self.byte().and(Some(text))
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..u16::from_be_bytes(self.array()?)).map(|_| item(self)).collect()
    }

    fn row(&mut self) -> Option<Vec<Cell<'m>>> {
        self.list(|reader| match reader.byte()? {
            b'n' => Some(Cell::Null),
            b'u' => Some(Cell::Unsent),
            b't' => reader.number().and_then(|length| reader.bytes(length as usize)).map(Cow::Borrowed).map(Cell::Text),
            _ => None,
        })
    }

    fn message(&mut self) -> Option<Message<'m>> {
        match self.byte()? {
            b'k' => return self.lsn().map(Message::Keepalive),
            // Two positions and a time stand before the plug-in's own message.
            b'w' => self.bytes(24)?,
            _ => return None,
        };
        Some(match self.byte()? {
            b'B' => Message::Begin(Transaction {
                commit_lsn: self.lsn()?,
                committed_at: i64::from_be_bytes(self.array()?).saturating_add(EPOCH_MICROS),
                xid: self.number()?,
            }),
            b'C' => Message::Commit(self.byte().and(self.lsn()).and(self.lsn())?),
            b'R' => {
                let (oid, schema, name, _identity) = (self.number()?, self.text()?, self.text()?, self.byte()?);
                let attribute = |reader: &mut Self| {
                    Some(Attribute {
                        is_identity: reader.byte()? & 1 == 1,
                        name: reader.text()?.to_vec(),
                        ty: reader.number()?,
                        modifier: reader.number()?.cast_signed(),
                    })
                };
                let [schema, name] = [schema, name].map(|text| String::from_utf8_lossy(text).into_owned());
                Message::Relation(RelationMessage { oid, schema, name, attributes: self.list(attribute)? })
            }
            tag @ (b'I' | b'U' | b'D') => {
                let (relation, mut old, mut new) = (self.number()?, None, None);
                while let Some(kind) = self.byte() {
                    *if kind == b'N' { &mut new } else { &mut old } = Some(self.row()?);
                }
                Message::Row(RowMessage { relation, is_insert: tag == b'I', old, new })
            }
            b'T' => {
                let (count, _options) = (self.number()?, self.byte()?);
                Message::Truncate((0..count).map(|_| self.number()).collect::<Option<_>>()?)
            }
            b'Y' | b'O' => Message::Ignored,
            _ => return None,
        })
    }
}

/// Fails on a message that it does not understand, since skipping one could lose changes.
pub fn parse(payload: &[u8]) -> Result<Message<'_>> {
    Reader(payload).message().ok_or_else(|| {
        let kind = payload.get(25).or(payload.first()).map(|kind| kind.escape_ascii().to_string()).unwrap_or_default();
        Error::bug(format!("the log has a message of kind '{kind}' that cannot be read"))
    })
}

/// Tells the server that it may forget the log before `flushed`, and asks for a keepalive.
pub fn status_update(flushed: Lsn) -> Vec<u8> {
    let (lsn, now) = (flushed.0.to_be_bytes(), jiff::Timestamp::now().as_microsecond() - EPOCH_MICROS);
    [&b"r"[..], &lsn, &lsn, &lsn, &now.to_be_bytes(), &[1]].concat()
}
