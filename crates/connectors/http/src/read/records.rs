//! Takes the records out of a response in JSON as it arrives, each as its own text, and keeps the rest.

use std::fmt;
use std::io::BufRead;

use alluvion_core::{Class, Error, Result};
use alluvion_http_client::Reply;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::config::{EndpointOptions, Format};

type Take<'t> = &'t mut dyn FnMut(String) -> Result<()>;

/// Passes the records to `take`, and returns the rest of the response.
pub fn split(reply: &mut Reply, format: Format, options: &EndpointOptions, take: Take<'_>) -> Result<Value> {
    let is_lines = format == Format::Jsonl;
    if is_lines && reply.fill_buf()?.is_empty() {
        return Ok(Value::Null);
    }
    reply.expect_json().map_err(|error| match error.hint.clone() {
        Some(hint) if error.class == Class::Data => error.hint(format!("{hint}; for CSV, set `format: csv`")),
        _ => error,
    })?;
    let (path, is_single) = (options.records.as_deref().unwrap_or_default(), options.single_record == Some(true));
    let mut search = Search { take, is_single, is_found: false, has_records: false, lone_failure: None, failure: None };
    let mut parser = serde_json::Deserializer::from_reader(&mut *reply);
    let rest = match is_lines {
        true => parser.into_iter().try_for_each(|record| search.take(record?)).map(|()| Value::Null),
        false => At { path, search: &mut search }.deserialize(&mut parser).and_then(|rest| parser.end().map(|()| rest)),
    };
    let rest = rest.map_err(|error| search.failure.unwrap_or_else(|| reply.unreadable(error)))?;
    let (said, is_graphql) = (failure_in(&rest), options.body.as_ref().is_some_and(|body| body["query"].is_string()));
    let said = said.or(search.lone_failure).map(|said| reply.without_secrets(&said));
    match said {
        _ if !search.is_found && !is_lines => {
            let message =
                rest.get("message").map(|message| reply.without_secrets(&format!("its `message` is {message}")));
            Err(not_found(path, &rest, said.or(message).map(|said| format!("; {said}"))))
        }
        // GraphQL gives what it could get along with its errors.
        Some(said) if is_graphql || !search.has_records => {
            Err(Error::data(format!("the response reports a failure: {said}")))
        }
        _ => Ok(rest),
    }
}

fn failure_in(response: &Value) -> Option<String> {
    let is_failure = |name: &str, value: &Value| match name {
        "ok" | "success" => *value == false,
        _ => !matches!(value.to_string().as_str(), "null" | "false" | "0" | "\"\"" | "[]" | "{}"),
    };
    ["errors", "error", "ok", "success"].into_iter().find_map(|name| {
        response.get(name).filter(|value| is_failure(name, value)).map(|value| format!("its `{name}` is {value}"))
    })
}

fn not_found(path: &str, rest: &Value, said: Option<String>) -> Error {
    let problem = if path.is_empty() {
        "the response is not an array".to_owned()
    } else {
        format!("the response has no array at `{path}`")
    };
    let mut arrays = Vec::new();
    list_arrays(rest, "", &mut arrays);
    let hint = match arrays.is_empty() {
        true => "if it is one record, set `single_record: true`".to_owned(),
        false => format!("name the records' array with `records`; it has {}", arrays[..arrays.len().min(8)].join(", ")),
    };
    Error::data(problem + &said.unwrap_or_default()).hint(hint)
}

fn list_arrays(value: &Value, prefix: &str, arrays: &mut Vec<String>) {
    for (name, inner) in value.as_object().into_iter().flatten() {
        arrays.extend(inner.is_array().then(|| format!("`{prefix}{name}`")));
        list_arrays(inner, &format!("{prefix}{name}."), arrays);
    }
}

struct Search<'t> {
    take: Take<'t>,
    is_single: bool,
    is_found: bool,
    has_records: bool,
    /// The error text of a single record that holds little but an error.
    lone_failure: Option<String>,
    /// The error that has ended the parse, if it is not the parser's own.
    failure: Option<Error>,
}

impl Search<'_> {
    fn take<E: de::Error>(&mut self, record: Box<RawValue>) -> Result<(), E> {
        self.has_records = true;
        self.failure = (self.take)(Box::<str>::from(record).into()).err();
        self.failure.as_ref().map_or(Ok(()), |error| Err(E::custom(error)))
    }
}

/// A position in the response, with the part of the records' path that is left to follow.
struct At<'s, 't> {
    path: &'s str,
    search: &'s mut Search<'t>,
}

impl<'de> DeserializeSeed<'de> for At<'_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        if !(self.path.is_empty() && self.search.is_single) {
            return parser.deserialize_any(self);
        }
        let record = Box::<RawValue>::deserialize(parser)?;
        self.search.is_found = record.get().starts_with('{');
        let lone = serde_json::from_str::<Map<String, Value>>(record.get())
            .ok()
            .filter(|members| members.len() <= 3 && !members.contains_key("id"));
        self.search.lone_failure = lone.and_then(|members| failure_in(&members.into()));
        (self.search.is_found && self.search.lone_failure.is_none())
            .then(|| self.search.take(record))
            .transpose()
            .map(|_| Value::Null)
    }
}

macro_rules! keep_scalars {
    ($($method:ident $ty:ty),*) => {$(
        fn $method<E>(self, value: $ty) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for At<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    keep_scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut rest = Vec::new();
        if self.path.is_empty() {
            self.search.is_found = true;
            while let Some(record) = items.next_element()? {
                self.search.take(record)?;
            }
            return Ok(Value::Null);
        }
        loop {
            let item = match beneath(self.path, &rest.len().to_string()) {
                Some(path) => items.next_element_seed(At { path, search: self.search })?,
                None => items.next_element()?,
            };
            let Some(item) = item else { return Ok(rest.into()) };
            rest.push(item);
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let mut rest = Map::new();
        while let Some(name) = members.next_key::<String>()? {
            let value = match beneath(self.path, &name) {
                Some(path) => members.next_value_seed(At { path, search: self.search })?,
                None => members.next_value()?,
            };
            rest.insert(name, value);
        }
        Ok(rest.into())
    }
}

/// The rest of a path that leads through this name.
fn beneath<'p>(path: &'p str, name: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(name).filter(|_| !name.is_empty())?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}
