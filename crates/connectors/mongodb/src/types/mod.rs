//! Collects documents from a query or from the log into blocks of [tagged](alluvion_core::tagged) JSON.

pub mod extended;
pub mod ids;

use std::borrow::Cow;
use std::sync::Arc;

use alluvion_core::{Block, Change, Error, JsonRecords, Logged, OnError, Records, Result, Strings, Table, Type};
use base64::Engine;
use mongodb::bson::spec::BinarySubtype;
use mongodb::bson::{DateTime, RawBsonRef, RawDocument};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::extended::Read;
use self::ids::{ID, IdKind};

const WHOLE: &str = "document";
const DECIMAL: Type = Type::Decimal { precision: Type::MAX_PRECISION, scale: 0 };

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    #[default]
    Fields,
    Document,
}

impl Shape {
    /// The path in the source of a field that the config names.
    pub fn path(self, field: &str) -> &str {
        let inner = field.strip_prefix(WHOLE).and_then(|rest| rest.strip_prefix('.'));
        inner.filter(|_| self == Self::Document).unwrap_or(field)
    }
}

pub struct Documents {
    place: Arc<str>,
    pub shape: Shape,
    rejects: bool,
    /// None until an id of any of the kinds has come.
    pub usual_ids: Option<IdKind>,
    records: JsonRecords,
    count: u64,
}

impl Documents {
    /// `noun` is what an error calls one of them.
    pub fn new(table: &Table, noun: &str, shape: Shape, usual_ids: Option<IdKind>) -> Self {
        let (place, rejects) = (format!("{} {noun}", table.source.name).into(), table.on_error == OnError::Reject);
        Self { place, shape, rejects, usual_ids, records: JsonRecords::default(), count: 0 }
    }

    /// The documents of one block all come from a log, or none does.
    pub fn push(&mut self, document: &RawDocument, change: Change, logged: Option<Logged>) -> Result<()> {
        let start = self.records.bytes.len();
        self.count += 1;
        // Under `on_error: reject`, a damaged document is left as incomplete JSON, which the engine then rejects.
        if let Err(error) = self.record(document, change)
            && !self.rejects
        {
            let id = document.get(ID).ok().flatten().and_then(|id| extended::json(id).ok()).unwrap_or_default();
            let message = format!("the document with the _id {id} is not valid BSON: {error}");
            return Err(Error::data(message).hint("fix it, or set it aside with `on_error: reject`"));
        }
        self.records.spans.push((start..self.records.bytes.len(), self.count));
        self.records.changes.push(change);
        self.records.logged.extend(logged);
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.records.bytes.len()
    }

    pub fn is_full(&self) -> bool {
        Block::is_full_at(self.records.spans.len(), self.bytes())
    }

    pub fn take(&mut self) -> Block {
        let records = JsonRecords { strings: Strings::Tagged, ..std::mem::take(&mut self.records) };
        Block::new(Arc::clone(&self.place), Records::Json(records))
    }

    fn record(&mut self, document: &RawDocument, change: Change) -> Read<()> {
        self.records.bytes.push(b'{');
        if let Some(id) = document.get(ID)? {
            self.name(ID);
            self.id(id)?;
        }
        if self.shape == Shape::Fields {
            self.members(document, Some(ID))?;
        } else if change != Change::Delete {
            self.name(WHOLE);
            self.value(RawBsonRef::Document(document))?;
        }
        self.records.bytes.push(b'}');
        Ok(())
    }

    fn id(&mut self, id: RawBsonRef<'_>) -> Read<()> {
        let kind = IdKind::of(id);
        self.usual_ids = self.usual_ids.or(kind);
        let text = match self.scalar(id).filter(|_| kind.is_some() && kind == self.usual_ids) {
            Some(_) if self.shape == Shape::Fields => return self.value(id),
            Some(_) if kind == Some(IdKind::Number) => extended::json(id)?.to_string().into(),
            Some((_, text)) => text,
            None => ids::spelled_out(id)?.into(),
        };
        self.string(&Strings::Tagged.write(Type::Text, &text));
        Ok(())
    }

    fn members(&mut self, document: &RawDocument, but: Option<&str>) -> Read<()> {
        for member in document {
            let (name, value) = member?;
            if Some(name.as_str()) != but {
                self.name(name.as_str());
                self.value(value)?;
            }
        }
        Ok(())
    }

    fn value(&mut self, value: RawBsonRef<'_>) -> Read<()> {
        match value {
            RawBsonRef::Document(members) => {
                self.records.bytes.push(b'{');
                self.members(members, None)?;
                self.records.bytes.push(b'}');
            }
            RawBsonRef::Array(items) => {
                self.records.bytes.push(b'[');
                for item in items {
                    self.separate(b'[');
                    self.value(item?)?;
                }
                self.records.bytes.push(b']');
            }
            _ => match self.scalar(value) {
                Some((Type::BigInt | Type::Boolean, text)) => self.records.bytes.extend(text.bytes()),
                Some((ty, text)) => self.string(&Strings::Tagged.write(ty, &text)),
                None => self.records.bytes.extend(extended::json(value)?.to_string().bytes()),
            },
        }
        Ok(())
    }

    /// None for a value that has no Alluvion scalar type.
    fn scalar<'v>(&self, value: RawBsonRef<'v>) -> Option<(Type, Cow<'v, str>)> {
        let (ty, text) = match value {
            RawBsonRef::String(text) | RawBsonRef::Symbol(text) => return Some((Type::Text, text.into())),
            RawBsonRef::Boolean(flag) => (Type::Boolean, flag.to_string()),
            RawBsonRef::Int32(number) => (Type::BigInt, number.to_string()),
            RawBsonRef::Int64(number) => (Type::BigInt, number.to_string()),
            RawBsonRef::Double(number) => (Type::Double, extended::double(number)),
            RawBsonRef::Decimal128(number) => (DECIMAL, extended::decimal(number)),
            RawBsonRef::ObjectId(id) => (Type::Text, id.to_hex()),
            RawBsonRef::DateTime(time) => (Type::TimestampTz, format!("{}Z", instant(time)?)),
            RawBsonRef::Binary(binary) => match binary.to_binary().to_uuid() {
                Ok(uuid) if binary.subtype == BinarySubtype::Uuid => (Type::Uuid, uuid.to_string()),
                // As PipelineWise writes it.
                _ if self.shape == Shape::Document => {
                    (Type::Text, base64::engine::general_purpose::STANDARD.encode(binary.bytes))
                }
                _ => (Type::Binary, hex::encode(binary.bytes)),
            },
            _ => return None,
        };
        Some((ty, text.into()))
    }

    fn separate(&mut self, opening: u8) {
        if self.records.bytes.last() != Some(&opening) {
            self.records.bytes.push(b',');
        }
    }

    fn name(&mut self, name: &str) {
        self.separate(b'{');
        self.string(name);
        self.records.bytes.push(b':');
    }

    fn string(&mut self, text: &str) {
        // Writing to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.records.bytes, text);
    }
}

/// In UTC. None outside the years 1 to 9999.
pub fn instant(time: DateTime) -> Option<jiff::civil::DateTime> {
    let since = jiff::SignedDuration::from_millis(time.timestamp_millis());
    jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since).ok().filter(|time| time.year() > 0)
}
