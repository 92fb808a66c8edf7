//! The Python package's records, which are pickles, as JSON with [tagged strings](Strings). Nothing in them is run.
//!
//! They come in chunks: [`CHUNK_START`], the length of the rest in eight bytes, and a pickle for each record. The pickles have
//! protocol 5 and no memo. A value of another type than the built-in ones is a call of the package's `tagged` or `plain`.

use std::io::Write;

use alluvion_core::{Block, Error, JsonRecords, Records, Result, Strings, Type};
use alluvion_tabular::{Input, RAISE_THE_LIMIT, RowSink};
use num_bigint::BigInt;
use serde_json::value::RawValue;

use super::sink::Sink;
use crate::client::content::Content;

pub const CHUNK_START: &[u8] = b"\x01pickle\x01";
const STRINGS: Strings = Strings::SomeTagged;

pub fn read_chunk(content: &mut Content, sink: &mut Sink<'_>) -> Result<()> {
    let damaged = || Error::data("the records from Python are cut off or damaged");
    let mut chunk = Vec::new();
    content.append_to(&mut chunk, CHUNK_START.len() + 8)?;
    let length = chunk.drain(..).skip(CHUNK_START.len()).rev().fold(0, |length, byte| length << 8 | usize::from(byte));
    while chunk.len() < length {
        let wanted = Block::TARGET_BYTES.min(length - chunk.len());
        if content.append_to(&mut chunk, wanted)? == 0 {
            return Err(damaged());
        }
    }
    let mut reader = Reader { input: &chunk, ..Reader::default() };
    while !reader.input.is_empty() {
        let (first, mut spans) = (sink.records + 1, Vec::new());
        reader.json.reserve(reader.input.len().min(Block::TARGET_BYTES));
        while !reader.input.is_empty() && spans.len() < Block::MAX_RECORDS {
            let (start, (number, _)) = (reader.record().ok_or_else(damaged)?, sink.count_record());
            if reader.json.len() - start > sink.max_record_size() {
                reader.json.truncate(start);
                sink.too_large(number, RAISE_THE_LIMIT)?;
            } else {
                spans.push((start..reader.json.len(), number));
            }
        }
        let bytes = std::mem::take(&mut reader.json);
        sink.block(Records::Json(JsonRecords { bytes, spans, strings: STRINGS, ..JsonRecords::default() }), first)?;
    }
    Ok(())
}

/// Pickle's stack machine. The values on its stack lie at the end of `json`, each after a comma, which is where a list needs them.
#[derive(Default)]
struct Reader<'a> {
    input: &'a [u8],
    json: Vec<u8>,
    /// Where each value's comma is.
    stack: Vec<usize>,
    /// The stack's height at each open MARK.
    marks: Vec<usize>,
}

/// Every step returns None on input that the Python package would never write.
impl<'a> Reader<'a> {
    /// Decodes one record, and returns where it starts in `json`.
    fn record(&mut self) -> Option<usize> {
        loop {
            let [opcode] = self.take()?;
            match opcode {
                // PROTO, FRAME, STOP, MARK
                0x80 => _ = self.take::<1>()?,
                0x95 => _ = self.take::<8>()?,
                b'.' => return self.stack.pop().filter(|_| self.stack.is_empty()).map(|comma| comma + 1),
                b'(' => self.marks.push(self.stack.len()),
                // SETITEM, SETITEMS, APPEND, APPENDS, ADDITEMS
                b's' => self.last(2).and_then(|first| self.add_members(first))?,
                b'u' => self.marks.pop().and_then(|first| self.add_members(first))?,
                b'a' => self.last(1).and_then(|first| self.add(first))?,
                b'e' => self.marks.pop().and_then(|first| self.add(first))?,
                0x90 => self.marks.pop().and_then(|first| self.add(first)).and_then(|()| self.sort())?,
                // TUPLE1 to TUPLE3, TUPLE, FROZENSET
                0x85..=0x87 => self.last(usize::from(opcode - 0x84)).map(|first| self.enclose(first))?,
                b't' => self.marks.pop().map(|first| self.enclose(first))?,
                0x91 => self.marks.pop().map(|first| self.enclose(first)).and_then(|()| self.sort())?,
                // STACK_GLOBAL. A function's name stands for it, without that of its module.
                0x93 => {
                    let (name, module) = (self.stack.pop()?, *self.stack.last()?);
                    self.json.drain(module..name);
                }
                b'R' => self.call()?,
                _ => self.push(opcode)?,
            }
        }
    }

    fn push(&mut self, opcode: u8) -> Option<()> {
        self.stack.push(self.json.len());
        self.json.push(b',');
        match opcode {
            b'N' => self.json.extend(b"null"),
            0x88 => self.json.extend(b"true"),
            0x89 => self.json.extend(b"false"),
            b'}' => self.json.extend(b"{}"),
            b']' | b')' | 0x8f => self.json.extend(b"[]"),
            b'K' => self.take().map(u8::from_le_bytes).and_then(|number| self.write(&number))?,
            b'M' => self.take().map(u16::from_le_bytes).and_then(|number| self.write(&number))?,
            b'J' => self.take().map(i32::from_le_bytes).and_then(|number| self.write(&number))?,
            b'G' => self.take().map(f64::from_be_bytes).and_then(|number| self.write_float(number))?,
            0x8a | 0x8b => {
                let number = BigInt::from_signed_bytes_le(self.take_counted(opcode)?);
                write!(self.json, "{number}").ok()?;
            }
            0x8c | b'X' | 0x8d => self.take_counted(opcode).and_then(|text| self.write_text(text))?,
            b'C' | b'B' | 0x8e | 0x96 => {
                let digits = hex::encode(self.take_counted(opcode)?);
                self.write(&STRINGS.write(Type::Binary, &digits))?;
            }
            _ => return None,
        }
        Some(())
    }

    fn take<const COUNT: usize>(&mut self) -> Option<[u8; COUNT]> {
        self.input.split_off(..COUNT)?.try_into().ok()
    }

    fn take_counted(&mut self, opcode: u8) -> Option<&'a [u8]> {
        let count = match opcode {
            0x8a | 0x8c | b'C' => u8::from_le_bytes(self.take()?).into(),
            0x8b | b'X' | b'B' => u32::from_le_bytes(self.take()?).into(),
            _ => u64::from_le_bytes(self.take()?),
        };
        self.input.split_off(..usize::try_from(count).ok()?)
    }

    fn write(&mut self, value: &impl serde::Serialize) -> Option<()> {
        serde_json::to_writer(&mut self.json, value).ok()
    }

    /// NaN becomes null, since it is pandas' missing value.
    fn write_float(&mut self, number: f64) -> Option<()> {
        let word = if number > 0.0 { "Infinity" } else { "-Infinity" };
        if number.is_infinite() { self.write(&STRINGS.write(Type::Double, word)) } else { self.write(&number) }
    }

    /// Python's text may have half of a surrogate pair, which the engine treats as it does in any JSON.
    fn write_text(&mut self, mut text: &[u8]) -> Option<()> {
        if let Ok(text) = std::str::from_utf8(text) {
            return self.write(&STRINGS.write(Type::Text, text));
        }
        self.json.push(b'"');
        while let Some(valid) = text.utf8_chunks().next().map(|chunk| chunk.valid()) {
            text = &text[valid.len()..];
            let half =
                text.split_off(..3).map(|half| 0xd000 | u16::from(half[1] & 0x3f) << 6 | u16::from(half[2] & 0x3f));
            (half.is_some() || text.is_empty()).then_some(())?;
            valid.encode_utf16().chain(half).try_for_each(|unit| write!(self.json, "\\u{unit:04x}")).ok()?;
        }
        self.json.write_all(b"\"").ok()
    }

    /// The stack index of the first of the last `count` values.
    fn last(&self, count: usize) -> Option<usize> {
        self.stack.len().checked_sub(count)
    }

    /// Moves the values from `first` on into the list or the dict below them.
    fn add(&mut self, first: usize) -> Option<()> {
        let container = *self.stack.get(first.checked_sub(1)?)?;
        if let Some(&comma) = self.stack.get(first) {
            let (closer, was_empty) = (self.json[comma - 1], comma - container == ",[]".len());
            matches!(closer, b']' | b'}').then_some(())?;
            self.json.drain(comma - 1..comma + usize::from(was_empty));
            self.json.push(closer);
        }
        self.stack.truncate(first);
        Some(())
    }

    fn add_members(&mut self, first: usize) -> Option<()> {
        // From the end, since a key may change its length.
        for pair in self.stack.get(first..)?.rchunks(2) {
            let &[key, value] = pair else { return None };
            self.json[value] = b':';
            if let spelled @ ([b'"', b'\\', ..] | [..=b'!' | b'#'.., ..]) = &self.json[key + 1..value] {
                let name =
                    serde_json::from_slice(spelled).unwrap_or_else(|_| String::from_utf8_lossy(spelled).into_owned());
                self.json.splice(key + 1..value, serde_json::to_vec(STRINGS.read(&name).text).ok()?);
            }
        }
        self.add(first)
    }

    /// Makes a list of the values from `first` on.
    fn enclose(&mut self, first: usize) {
        let comma = self.stack.get(first).copied().unwrap_or(self.json.len());
        self.json.splice(comma..self.json.len().min(comma + 1), *b",[");
        self.json.push(b']');
        self.stack.truncate(first);
        self.stack.push(comma);
    }

    /// The order of a set differs from one process to the next, which would count as a change.
    fn sort(&mut self) -> Option<()> {
        let set = self.json.split_off(self.stack.last()? + 1);
        let Ok(mut elements) = serde_json::from_slice::<Vec<&RawValue>>(&set) else {
            return self.json.write_all(&set).ok();
        };
        elements.sort_by_key(|element| (element.get().parse::<i128>().ok(), element.get()));
        self.write(&elements)
    }

    fn call(&mut self) -> Option<()> {
        let (arguments, function) = (self.stack.pop()?, *self.stack.last()?);
        let (skipped, start) = match (&self.json[function + 1..arguments], &self.json[arguments + 1..]) {
            (br#""plain""#, [b'[', _, .., b']']) => ("[", String::new()),
            (br#""tagged""#, [b'[', b'"', _, .., b']']) => ("[\"", format!("\"\\u{:04x}", u32::from(Strings::MARK))),
            _ => return None,
        };
        self.json.pop();
        self.json.splice(function + 1..arguments + 1 + skipped.len(), start.into_bytes());
        Some(())
    }
}
