//! Values at dotted paths. A name may have dots of its own, as `@odata.nextLink` has.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

/// Each way to split a path into a first name and the rest, the longest name first.
pub fn splits(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    [(path, None)].into_iter().chain(path.rmatch_indices('.').map(|(at, _)| (&path[..at], Some(&path[at + 1..]))))
}

/// Drops case and punctuation, so that `next_page` and `NextPage` compare equal.
pub fn plain(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

pub fn in_value<'v>(value: &'v Value, path: &str) -> Option<&'v Value> {
    splits(path).find_map(|(name, rest)| {
        let inner = value.get(name).or_else(|| value.get(name.parse::<usize>().ok()?))?;
        rest.map_or(Some(inner), |rest| in_value(inner, rest))
    })
}

pub fn json_in<'r>(record: &'r str, path: &str) -> Option<&'r str> {
    let members: HashMap<String, &RawValue> = serde_json::from_str(record).ok()?;
    splits(path).find_map(|(name, rest)| {
        members.get(name).map(|json| json.get()).and_then(|json| rest.map_or(Some(json), |rest| json_in(json, rest)))
    })
}

/// The fields as the members of a JSON object, without the braces.
pub fn members(fields: &[(String, Scalar)]) -> String {
    let member = |(name, value): &(String, Scalar)| format!("{}:{}", Value::from(name.as_str()), value.json());
    fields.iter().map(member).collect::<Vec<_>>().join(",")
}

/// Parses a record count, which may follow a slash, as in a Content-Range header.
pub fn count_in(value: &Value) -> Option<u64> {
    Scalar::of(value)?.text.rsplit('/').next()?.parse().ok()
}

/// A JSON scalar: a string's content, or the JSON text of a number or boolean.
#[derive(Debug, Clone)]
pub struct Scalar {
    pub text: String,
    pub is_string: bool,
}

impl Scalar {
    /// None for null, arrays and objects.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Some(Self { text: text.clone(), is_string: true }),
            Value::Number(_) | Value::Bool(_) => Some(Self { text: value.to_string(), is_string: false }),
            _ => None,
        }
    }

    /// The scalar at `path`. It is taken from the record's text, so a number keeps all its digits.
    pub fn in_record(record: &str, path: &str) -> Option<Self> {
        match json_in(record, path)? {
            json if json.starts_with('"') => Some(Self { text: serde_json::from_str(json).ok()?, is_string: true }),
            json => (!json.starts_with(['{', '[', 'n'])).then(|| Self { text: json.to_owned(), is_string: false }),
        }
    }

    pub fn json(&self) -> String {
        if self.is_string { Value::from(self.text.as_str()).to_string() } else { self.text.clone() }
    }

    pub fn to_value(&self) -> Value {
        let exact = serde_json::from_str::<Value>(&self.text)
            .ok()
            .filter(|value| !self.is_string && Self::of(value).is_none_or(|own| own.text == self.text));
        exact.unwrap_or_else(|| self.text.as_str().into())
    }
}
