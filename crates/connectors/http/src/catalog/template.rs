//! The placeholders `{cursor}`, `{parent.FIELD}` and those of a window. Any other braces are text, as in a GraphQL query.

use std::ops::Range;

use alluvion_source_kit::fields::{Scalar, members};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

pub const CURSOR: &str = "cursor";
pub const PARENT: &str = "parent.";
pub const WINDOW_START: &str = "window.start";
pub const WINDOW_END: &str = "window.end";
pub const WINDOW_LAST: &str = "window.last";
pub const OF_WINDOW: [&str; 3] = [WINDOW_START, WINDOW_END, WINDOW_LAST];
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    text.match_indices('{').filter_map(|(start, _)| {
        let name = text[start + 1..].split_once('}')?.0;
        (name == CURSOR || OF_WINDOW.contains(&name) || (name.starts_with(PARENT) && !name.contains('{')))
            .then(|| (start..start + name.len() + 2, name))
    })
}

/// The field that a child's records get for a placeholder: `_parent_id` for `{parent.id}`.
pub fn link_field(placeholder: &str) -> String {
    format!("_{}", placeholder.replace('.', "_").replace("__", "_"))
}

/// Placeholder values by name. Filling a text whose placeholder has no value gives None.
#[derive(Debug, Clone, Default)]
pub struct Values(pub Vec<(String, Scalar)>);

impl Values {
    fn get(&self, name: &str) -> Option<&Scalar> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| value)
    }

    /// The fields that link a child's records to the parent with these values.
    pub fn link_fields(&self) -> Vec<(String, Scalar)> {
        self.0.iter().map(|(name, value)| (link_field(name), value.clone())).collect()
    }

    /// The link fields as one text, which identifies the parent's list.
    pub fn links(&self) -> String {
        members(&self.link_fields())
    }

    fn fill_with(&self, text: &str, escape: impl Fn(&str) -> String) -> Option<String> {
        let (mut filled, mut copied) = (String::new(), 0);
        for (span, name) in placeholders(text) {
            filled.extend([&text[copied..span.start], &escape(&self.get(name)?.text)]);
            copied = span.end;
        }
        Some(filled + &text[copied..])
    }

    pub fn in_text(&self, text: &str) -> Option<String> {
        self.fill_with(text, str::to_owned)
    }

    pub fn in_url(&self, text: &str) -> Option<String> {
        self.fill_with(text, |value| utf8_percent_encode(value, RESERVED).to_string())
    }

    pub fn in_header(&self, text: &str) -> Option<String> {
        self.fill_with(text, |value| utf8_percent_encode(value, CONTROLS).to_string())
    }

    /// A string that is just a placeholder takes its value's type. A member whose placeholder has no value is left out.
    pub fn in_json(&self, json: &Value) -> Option<Value> {
        match json {
            Value::String(text) => match placeholders(text).next().filter(|(span, _)| span.len() == text.len()) {
                Some((_, name)) => self.get(name).map(Scalar::to_value),
                None => self.in_text(text).map(Value::from),
            },
            Value::Array(items) => items.iter().map(|item| self.in_json(item)).collect(),
            Value::Object(members) => {
                Some(members.iter().filter_map(|(name, value)| Some((name.clone(), self.in_json(value)?))).collect())
            }
            other => Some(other.clone()),
        }
    }
}
