//! How a JSON text holds its records, judged by its beginning rather than by its name.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::Format;

fn lines(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    head.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
}

pub fn is_one_object(text: &[u8]) -> bool {
    text.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(text).is_ok()
}

/// Whether the text is the beginning of a JSON value, and not all of it.
pub fn is_unfinished(text: &[u8]) -> bool {
    let ends_early = |text: &[u8]| serde_json::from_slice::<IgnoredAny>(text).is_err_and(|error| error.is_eof());
    // A crash can leave zeros in place of a file's last bytes.
    let text = &text[..text.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
    // The parser calls a number that is cut after its sign or point invalid, not unfinished, so try adding a digit.
    ends_early(text) || ends_early(&[text, b"0"].concat())
}

/// Whether a text with no telling name is JSON. A CSV header may start with `[id]`, and a first line may be broken.
pub fn is_json(head: &[u8]) -> bool {
    match head.trim_ascii_start() {
        [b'{', ..] => true,
        [b'[', rest @ ..] if !rest.trim_ascii_start().first().is_some_and(u8::is_ascii_alphabetic) => true,
        _ => lines(head).nth(1).is_some_and(is_one_object) && !lines(head).take(1).all(is_column_name),
    }
}

fn is_column_name(line: &[u8]) -> bool {
    line.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'_')
}

/// Whether each line is a record, so that a broken one spoils no other. Else the text is an array, or objects that may span lines.
pub fn is_lines(head: &[u8], is_whole: bool, named: Option<Format>) -> bool {
    let start: Vec<&[u8]> = lines(head).take(9).collect();
    let Some((first, following)) = start.split_first() else { return false };
    if is_one_object(first) {
        // Compact and pretty-printed objects may be mixed.
        return !following.contains(&b"{".as_slice()) || !is_valid(head, is_whole);
    }
    let objects = following.iter().filter(|line| is_one_object(line)).count();
    let objects_follow = objects > 0 && objects * 2 >= following.len();
    if first.starts_with(b"[") {
        let continues = |line: &&[u8]| line.starts_with(b"]") || line.starts_with(b",") || line.ends_with(b",");
        // The bracket may only start a broken line.
        return *first != b"[" && objects_follow && !start.iter().any(continues);
    }
    match serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>().next() {
        Some(Ok(_)) if first.starts_with(b"{") => objects_follow && !is_valid(head, is_whole),
        Some(Err(error)) if error.is_eof() && !is_whole => false,
        _ => objects_follow || (named == Some(Format::Jsonl) && *first != b"{"),
    }
}

fn is_valid(head: &[u8], is_whole: bool) -> bool {
    let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
    values.all(|value| value.err().is_none_or(|error| error.is_eof() && !is_whole))
}

/// The path of the array of objects that is the bulk of this object, if one is, and its length.
pub fn envelope(object: &[u8]) -> Option<(String, usize)> {
    let (mut path, mut inner) = (Vec::new(), std::str::from_utf8(object).ok()?);
    while path.len() < 4 && inner.starts_with('{') {
        let members: HashMap<String, &RawValue> = serde_json::from_str(inner).ok()?;
        let (key, value) = members.into_iter().max_by_key(|(_, value)| value.get().len())?;
        path.push(key);
        inner = value.get();
    }
    let elements: Vec<&RawValue> = serde_json::from_str(inner).ok()?;
    let is_bulk = inner.len() * 2 > object.len() && elements.iter().all(|element| element.get().starts_with('{'));
    (is_bulk && !elements.is_empty()).then(|| (path.join("."), elements.len()))
}
