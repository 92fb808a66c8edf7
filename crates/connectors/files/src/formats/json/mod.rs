//! JSON and JSON Lines, split into records. The syntax around the records is checked here, and the records' own syntax
//! by the engine.

mod scanner;
mod shape;

use alluvion_core::{Error, Result};
use alluvion_tabular::{RowSink, Text, setting};
use serde::de::IgnoredAny;

use self::scanner::Scanner;
pub use self::shape::is_json;
use super::sink::Sink;
use crate::Format;

const REPAIR: &str = "repair the file, or set `format` (--format) if it is not JSON";

pub fn read(mut text: Text<'_>, named: Option<Format>, records: Option<&str>, sink: &mut Sink<'_>) -> Result<()> {
    let (head, is_whole) = text.head()?;
    let is_lines = shape::is_lines(head, is_whole, named);
    let mut scanner = Scanner::new(text, sink);
    match records {
        Some(path) => envelopes(&mut scanner, path)?,
        None if is_lines => {
            while scanner.peek()?.is_some() {
                scanner.line_record()?;
            }
        }
        None => values(&mut scanner)?,
    }
    scanner.flush()?;
    if let Some((path, count)) = scanner.envelope.filter(|_| records.is_none())
        && sink.records == 1
    {
        let remedy = format!("for a row per element ({count}), set {}", setting("records", &path));
        sink.note(&path, None, format!("loaded as one record, but it is mostly the array `{path}`; {remedy}"));
    }
    Ok(())
}

/// One array, or any number of objects.
fn values(scanner: &mut Scanner<'_, '_, '_>) -> Result<()> {
    if scanner.peek()? == Some(b'[') {
        scanner.sink.is_array = true;
        array(scanner)?;
        return expect_end(scanner, "nothing after the array");
    }
    while scanner.peek()? == Some(b'{') {
        scanner.value_record()?;
    }
    expect_end(scanner, if scanner.sink.records == 0 { "a JSON object or array" } else { "another object or nothing" })
}

fn array(scanner: &mut Scanner<'_, '_, '_>) -> Result<()> {
    items(scanner, b']', Scanner::value_record)
}

/// Reads an array or an object, from its opening bracket to `closer`, with `item` for what is between the commas.
fn items<'a, 's, 't>(
    scanner: &mut Scanner<'a, 's, 't>,
    closer: u8,
    mut item: impl FnMut(&mut Scanner<'a, 's, 't>) -> Result<()>,
) -> Result<()> {
    scanner.advance();
    let mut is_first = true;
    while scanner.peek()? != Some(closer) {
        if !std::mem::take(&mut is_first) {
            expect(scanner, b',', &format_args!("`,` or `{}`", char::from(closer)))?;
        }
        if matches!(scanner.peek()?, None | Some(b',' | b']' | b'}')) {
            return Err(unexpected(scanner, "a value"));
        }
        item(scanner)?;
    }
    scanner.advance();
    Ok(())
}

/// Objects that hold the records at `path`: usually one, but saved pages of an API may follow each other.
fn envelopes(scanner: &mut Scanner<'_, '_, '_>, path: &str) -> Result<()> {
    let mut is_first = true;
    while scanner.peek()? == Some(b'{') {
        let mut seen = Vec::new();
        if !search(scanner, path, "", &mut seen)? {
            let found = if seen.is_empty() { "no fields".into() } else { format!("`{}`", seen.join("`, `")) };
            let hint = format!("correct `records` (--records); the object has {found}");
            return Err(scanner.fault(&format!("there is no array at `{path}`"), &hint));
        }
        is_first = false;
    }
    if is_first && scanner.peek()? == Some(b'[') {
        let message = format!("there is no `{path}`: the file is itself an array");
        return Err(scanner.fault(&message, "leave out `records` (--records)"));
    }
    expect_end(scanner, if is_first { "a JSON object" } else { "another object or nothing" })
}

/// Reads an object, and says whether `path` led to an array in it. `seen` gathers some other paths, for a message.
fn search(scanner: &mut Scanner<'_, '_, '_>, path: &str, prefix: &str, seen: &mut Vec<String>) -> Result<bool> {
    let mut is_found = false;
    items(scanner, b'}', |scanner| {
        let key = scanner.other_value()?.and_then(|key| serde_json::from_slice::<String>(key).ok());
        let key = key.ok_or_else(|| scanner.fault("expected a field name in double quotes", REPAIR))?;
        expect(scanner, b':', &"`:`")?;
        let rest = path.strip_prefix(key.as_str()).and_then(|rest| rest.strip_prefix('.'));
        match (scanner.peek()?, rest) {
            (Some(b'['), _) if key == path => {
                is_found = true;
                array(scanner)?;
            }
            (Some(b'{'), Some(rest)) => is_found |= search(scanner, rest, &format!("{prefix}{key}."), seen)?,
            (Some(_), _) => {
                let line = scanner.line;
                if scanner.other_value()?.is_some_and(|value| serde_json::from_slice::<IgnoredAny>(value).is_err()) {
                    scanner.line = line;
                    return Err(scanner.fault(&format!("the value of `{prefix}{key}` is not valid JSON"), REPAIR));
                }
                if key == path {
                    let message = format!("`{prefix}{key}` is not an array");
                    return Err(scanner.fault(&message, "`records` (--records) must name the array of the records"));
                }
                if seen.len() < 12 {
                    seen.push(format!("{prefix}{key}"));
                }
            }
            (None, _) => return Err(unexpected(scanner, "a value")),
        }
        Ok(())
    })?;
    Ok(is_found)
}

fn expect(scanner: &mut Scanner<'_, '_, '_>, byte: u8, wanted: &dyn std::fmt::Display) -> Result<()> {
    if scanner.peek()? != Some(byte) {
        return Err(unexpected(scanner, &wanted.to_string()));
    }
    scanner.advance();
    Ok(())
}

fn expect_end(scanner: &mut Scanner<'_, '_, '_>, wanted: &str) -> Result<()> {
    scanner.peek()?.map_or(Ok(()), |_| Err(unexpected(scanner, wanted)))
}

fn unexpected(scanner: &mut Scanner<'_, '_, '_>, wanted: &str) -> Error {
    let byte = match scanner.peek() {
        Ok(Some(byte)) => byte,
        Ok(None) => return scanner.cut_off("an array or an object"),
        Err(error) => return error,
    };
    let hint = match byte {
        b'/' | b'#' => "JSON has no comments; remove it",
        b'`' => "remove the Markdown code fence",
        b']' | b'}' if wanted == "a value" => "remove the comma before it",
        _ => REPAIR,
    };
    let found = if byte == b'"' { "\"".into() } else { byte.escape_ascii().to_string() };
    scanner.fault(&format!("expected {wanted}, but found `{found}`"), hint)
}
