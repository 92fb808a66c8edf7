//! One line of the protocol. A record stays text, for the engine to parse.

use alluvion_core::{Error, Result};
use jiff::Timestamp;
use jiter::{Jiter, JiterError, Peek};
use serde::Deserialize;
use serde_json::Value;

use super::batch::Batch;

pub enum Message<'l> {
    Record {
        stream: &'l str,
        record: &'l [u8],
        version: Option<i64>,
        time_extracted: Option<&'l str>,
    },
    Schema {
        stream: &'l str,
        schema: Value,
        key: Vec<String>,
    },
    /// Its value's JSON.
    State(&'l str),
    Activate {
        stream: &'l str,
        version: i64,
    },
    Batch {
        stream: &'l str,
        batch: Batch,
    },
    Other(&'l str),
}

/// Parses lines, and lends its buffers to their messages.
#[derive(Default)]
pub struct Parser {
    kind: String,
    stream: String,
    time_extracted: String,
}

#[derive(Default)]
struct Parts<'l> {
    record: Option<&'l [u8]>,
    value: Option<&'l [u8]>,
    version: Option<&'l [u8]>,
}

#[derive(Deserialize)]
struct SchemaMessage {
    schema: Value,
    #[serde(default)]
    key_properties: Value,
}

impl Parser {
    pub fn parse<'l>(&'l mut self, line: &'l [u8]) -> Result<Message<'l>> {
        // The line is never shown, since it may hold what a mask is to hide.
        let parts = self.split(line).map_err(|error| {
            Error::data(format!("this is not a JSON object: {}, at byte {}", error.error_type, error.index + 1))
                .hint("a tap must write only Singer messages to standard output, and its log to standard error")
        })?;
        let kind = self.kind.as_str();
        let lacks = |key: &str| Error::data(format!("the {kind} message has no `{key}`"));
        let stream = Some(self.stream.as_str()).filter(|stream| !stream.is_empty()).ok_or_else(|| lacks("stream"));
        let version = parts.version.and_then(|digits| std::str::from_utf8(digits).ok()?.trim_matches('"').parse().ok());
        let unreadable = |error: serde_json::Error| Error::data(format!("the {kind} message cannot be read: {error}"));
        Ok(match kind {
            "RECORD" => Message::Record {
                stream: stream?,
                record: parts.record.ok_or_else(|| lacks("record"))?,
                version,
                time_extracted: Some(self.time_extracted.as_str()).filter(|time| !time.is_empty()),
            },
            "STATE" => Message::State(
                parts.value.and_then(|value| std::str::from_utf8(value).ok()).ok_or_else(|| lacks("value"))?,
            ),
            "SCHEMA" => {
                let SchemaMessage { schema, key_properties } = serde_json::from_slice(line).map_err(unreadable)?;
                Message::Schema { stream: stream?, schema, key: names(&key_properties) }
            }
            "ACTIVATE_VERSION" => {
                Message::Activate { stream: stream?, version: version.ok_or_else(|| lacks("version"))? }
            }
            "BATCH" => Message::Batch { stream: stream?, batch: serde_json::from_slice(line).map_err(unreadable)? },
            "" => return Err(Error::data("the message has no `type`")),
            other => Message::Other(other),
        })
    }

    fn split<'l>(&mut self, line: &'l [u8]) -> Result<Parts<'l>, JiterError> {
        enum Slot<'p, 'l> {
            Text(&'p mut String),
            Json(&'p mut Option<&'l [u8]>),
            Unused,
        }
        [&mut self.kind, &mut self.stream, &mut self.time_extracted].into_iter().for_each(String::clear);
        let (mut parser, mut parts) = (Jiter::new(line).with_allow_inf_nan(), Parts::default());
        let mut key = parser.next_object()?;
        while let Some(name) = key {
            let slot = match name {
                "type" => Slot::Text(&mut self.kind),
                "stream" => Slot::Text(&mut self.stream),
                "time_extracted" => Slot::Text(&mut self.time_extracted),
                "record" => Slot::Json(&mut parts.record),
                "value" => Slot::Json(&mut parts.value),
                "version" => Slot::Json(&mut parts.version),
                _ => Slot::Unused,
            };
            let peek = parser.peek()?;
            let start = parser.current_index();
            match slot {
                Slot::Text(text) if peek == Peek::String => parser.known_str()?.clone_into(text),
                Slot::Json(json) => {
                    *json = parser.known_skip(peek).map(|()| Some(&line[start..parser.current_index()]))?
                }
                _ => parser.known_skip(peek)?,
            }
            key = parser.next_key()?;
        }
        self.kind.make_ascii_uppercase();
        parser.finish().map(|()| parts)
    }
}

/// A list of names, or one name.
pub fn names(value: &Value) -> Vec<String> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    all.iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

/// Reads `time_extracted`, which many records in a row share.
#[derive(Default)]
pub struct Clock {
    text: String,
    micros: Option<i64>,
}

impl Clock {
    /// In microseconds since 1970. A time that is absent or unreadable is the present.
    pub fn read(&mut self, time: Option<&str>) -> i64 {
        let time = time.unwrap_or_default();
        if time != self.text {
            time.clone_into(&mut self.text);
            let parsed = time.parse::<Timestamp>().or_else(|_| format!("{time}Z").parse());
            self.micros = parsed.ok().map(Timestamp::as_microsecond);
        }
        self.micros.unwrap_or_else(|| Timestamp::now().as_microsecond())
    }
}
