//! JSON text as `jsonb` takes it. What that cannot hold is changed as little as possible, and counted.

use super::numeric::Digits;
use super::{NUL_RULE, Output, Written};

const VERSION: u8 = 1;
const NUMBER_RULE: &str = "held NaN, an infinity or a number beyond Postgres's range inside JSON; it became a string";
const SURROGATE_RULE: &str = "held half of a surrogate pair inside JSON; its escape was kept as plain text";

pub fn write(json: &str, output: &mut Output) -> Written {
    output.put(&[VERSION]);
    let (bytes, mut at, mut copied, mut is_in_string) = (json.as_bytes(), 0, 0, false);
    while let Some(&byte) = bytes.get(at) {
        let (length, change) = match byte {
            b'"' => {
                is_in_string = !is_in_string;
                (1, None)
            }
            b'\\' => escape(&json[at..]),
            b'-' | b'0'..=b'9' | b'N' | b'I' if !is_in_string => number(&json[at..]),
            _ => (1, None),
        };
        if let Some(Change { before, keeps_token, after, rule }) = change {
            output.put(&bytes[copied..at]);
            output.put(before.as_bytes());
            output.put(if keeps_token { &bytes[at..at + length] } else { &[] });
            output.put(after.as_bytes());
            output.note(rule);
            copied = at + length;
        }
        at += length;
    }
    output.put(&bytes[copied..]);
    Ok(())
}

struct Change {
    before: &'static str,
    keeps_token: bool,
    after: &'static str,
    rule: &'static str,
}

/// The length of the escape at the start of the text, and what must change about it.
fn escape(text: &str) -> (usize, Option<Change>) {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    match unit(0) {
        None => (2, None),
        Some(0) => (6, Some(Change { before: "\u{FFFD}", keeps_token: false, after: "", rule: NUL_RULE })),
        Some(0xD800..=0xDBFF) if matches!(unit(6), Some(0xDC00..=0xDFFF)) => (12, None),
        Some(0xD800..=0xDFFF) => (6, Some(Change { before: "\\", keeps_token: true, after: "", rule: SURROGATE_RULE })),
        Some(_) => (6, None),
    }
}

/// Like [`escape`], for a number.
fn number(text: &str) -> (usize, Option<Change>) {
    let length = text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    let quoted = Change { before: "\"", keeps_token: true, after: "\"", rule: NUMBER_RULE };
    (length, Digits::parse(&text[..length]).is_none().then_some(quoted))
}
