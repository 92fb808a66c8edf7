//! Walks JSON text with a pull parser, straight into the tree. No value tree is built.

use alluvion_core::{Change, Declared, Form, JsonRecords, Result, Scalar, Type};
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::mask::{self, Cell, Record};
use super::record::Shredder;
use super::tree::{NodeId, ROOT, Tree};
use super::{Halt, Problem, Walk, masked};

pub fn shred(records: &JsonRecords, shredder: &mut Shredder<'_>) -> Result<()> {
    shredder.tree.strings = records.strings;
    for (at, (span, line)) in records.spans.iter().enumerate() {
        let bytes = &records.bytes[span.clone()];
        shredder.change = records.changes.get(at).copied().unwrap_or(Change::Upsert);
        shredder.logged = records.logged.get(at).copied();
        shredder.record(*line, |tree| record(bytes, tree), || bytes.utf8_chunks().map(escape_invalid).collect())?;
    }
    Ok(())
}

fn escape_invalid(chunk: std::str::Utf8Chunk<'_>) -> String {
    format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())
}

fn record(bytes: &[u8], tree: &mut Tree<'_>) -> Walk {
    let text = simdutf8::basic::from_utf8(bytes).map_err(|_| {
        Halt::Syntax(Problem::new("the record is not valid UTF-8").hint("name the file's encoding with `encoding`"))
    })?;
    let Some(masks) = &tree.rules.masks else { return object(text, tree) };
    // Check the syntax first, so that invalid JSON is a bad record and not a fatal mask error.
    let mut parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    parser.next_skip().and_then(|()| parser.finish()).map_err(|error| syntax(text, &error))?;
    let (mut cell, strings) = (Cell::json(text.to_owned()), tree.strings);
    masked::apply(masks, Record::Json(&mut cell, strings), false, tree)?;
    object(cell.scalar().map_or("null", |masked| masked.text), tree)?;
    masked::watch_raw(|field| mask::raw_value(Record::Json(&mut Cell::json(text.to_owned()), strings), field), tree);
    Ok(())
}

fn object(text: &str, tree: &mut Tree<'_>) -> Walk {
    let mut walker = Walker::new(text, tree);
    if walker.parser.peek().map_err(|error| syntax(text, &error))? != Peek::Object {
        walker.parser.next_skip().and_then(|()| walker.parser.finish()).map_err(|error| syntax(text, &error))?;
        return Err(Halt::Syntax(Problem::new("the record is not a JSON object")).into());
    }
    walker.object(ROOT, 1)?;
    walker.parser.finish().map_err(|error| syntax(text, &error))
}

/// Walks a JSON document that is the value of one field of a record in another format.
pub fn embedded(text: &str, node: NodeId, depth: usize, tree: &mut Tree<'_>, keep_whole: bool) -> Walk {
    let mut walker = Walker::new(text, tree);
    let peek = walker.parser.peek().map_err(|error| syntax(text, &error));
    let walked = peek
        .and_then(|peek| if keep_whole { walker.whole(peek, node, depth) } else { walker.value(peek, node, depth) })
        .and_then(|()| walker.parser.finish().map_err(|error| syntax(text, &error)));
    match walked.map_err(|halt| *halt) {
        Err(Halt::Syntax(problem)) => {
            tree.note(Problem::new(format!("`{}`: {}", tree.nodes[node].config_path, problem.reason)));
            Ok(())
        }
        other => other.map_err(Box::new),
    }
}

fn syntax(text: &str, error: &JiterError) -> Box<Halt> {
    let before = &text[..text.floor_char_boundary(error.index)];
    let column = before.rsplit('\n').next().map_or(0, |line| line.chars().count()) + 1;
    let cause = match &error.error_type {
        JiterErrorType::JsonError(JsonErrorType::ExpectedSomeIdent) => "expected value".to_owned(),
        other => other.to_string().replace("EOF while parsing", "it ends inside"),
    };
    let lines_in = before.matches('\n').count() as u64;
    let at = if lines_in > 0 { format!("column {column}") } else { format!("character {column} of the record") };
    Halt::Syntax(Problem { lines_in, ..Problem::new(format!("not valid JSON: {cause}, at {at}")) }).into()
}

struct Walker<'j, 't, 'r> {
    text: &'j str,
    parser: Jiter<'j>,
    tree: &'t mut Tree<'r>,
}

impl<'j, 't, 'r> Walker<'j, 't, 'r> {
    fn new(text: &'j str, tree: &'t mut Tree<'r>) -> Self {
        // Python writes NaN and Infinity into JSON unless told not to.
        Self { text, parser: Jiter::new(text.as_bytes()).with_allow_inf_nan(), tree }
    }

    /// `depth` counts the objects and arrays around the value.
    fn value(&mut self, peek: Peek, node: NodeId, depth: usize) -> Walk {
        let (text, rule) = (self.text, &self.tree.nodes[node].rule);
        let fail = |error| syntax(text, &error);
        match peek {
            Peek::Null => {
                self.tree.null(node);
                self.parser.known_null().map_err(fail)
            }
            Peek::Object | Peek::Array if !self.tree.keeps_whole(node, peek == Peek::Array) => {
                self.tree.container(node);
                if peek == Peek::Object { self.object(node, depth + 1) } else { self.array(node, depth + 1) }
            }
            Peek::Object | Peek::Array => self.whole(peek, node, depth),
            Peek::String
                if rule.expects_json() && rule.source_says == Some(&Declared::Json { comes_as_text: true }) =>
            {
                let held = self.parser.known_str().map_err(fail)?;
                match serde_json::from_str::<serde::de::IgnoredAny>(held) {
                    Ok(_) => embedded(held, node, depth, self.tree, true),
                    Err(_) => embedded(&serde_json::Value::from(held).to_string(), node, depth, self.tree, true),
                }
            }
            _ if rule.always_json || rule.expects_json() => self.whole(peek, node, depth),
            Peek::String => self.tree.scalar(node, self.tree.strings.read(self.parser.known_str().map_err(fail)?)),
            Peek::True | Peek::False => {
                let flag = if self.parser.known_bool(peek).map_err(fail)? { "true" } else { "false" };
                self.tree.scalar(node, Scalar::new(Form::Typed(Type::Boolean), flag))
            }
            _ => {
                let start = self.parser.current_index();
                self.parser.known_number_bytes(peek).map_err(fail)?;
                self.tree.scalar(node, Scalar::new(Form::Number, &text[start..self.parser.current_index()]))
            }
        }
    }

    fn object(&mut self, node: NodeId, depth: usize) -> Walk {
        self.tree.check_depth(depth)?;
        let text = self.text;
        let fail = |error| syntax(text, &error);
        let mut members = self.tree.begin_object(node);
        let mut name = self.parser.known_object().map_err(fail)?;
        while let Some(member) = name.map(|name| self.tree.next_member(&mut members, name)) {
            let peek = self.parser.peek().map_err(fail)?;
            match member {
                Some(member) => self.value(peek, member, depth)?,
                None => self.parser.known_skip(peek).map_err(fail)?,
            }
            name = self.parser.next_key().map_err(fail)?;
        }
        Ok(())
    }

    fn array(&mut self, node: NodeId, depth: usize) -> Walk {
        self.tree.check_depth(depth)?;
        let text = self.text;
        let fail = |error| syntax(text, &error);
        if !self.tree.nodes[node].rule.loaded {
            return self.parser.known_skip(Peek::Array).map_err(fail);
        }
        let element = self.tree.element_of(node);
        let (mut next, mut length) = (self.parser.known_array().map_err(fail)?, 0);
        while let Some(peek) = next {
            self.tree.begin_element(element, length);
            self.value(peek, element, depth)?;
            self.tree.end_element(element);
            length += 1;
            next = self.parser.array_step().map_err(fail)?;
        }
        self.tree.end_array(element, length);
        Ok(())
    }

    /// Stores a value as JSON text.
    fn whole(&mut self, peek: Peek, node: NodeId, depth: usize) -> Walk {
        let path = &self.tree.nodes[node].config_path;
        let partly_selected = (!self.tree.rules.table.selection.keeps_whole(path)).then(|| path.clone());
        let mut json = String::new();
        self.copy(peek, partly_selected.as_deref(), depth, &mut json)?;
        self.tree.scalar(node, Scalar::new(Form::Typed(Type::Json), &json))
    }

    /// Copies a value without its white space, and without the members that are not selected beneath `path`.
    fn copy(&mut self, peek: Peek, path: Option<&str>, depth: usize, json: &mut String) -> Walk {
        let text = self.text;
        let fail = |error| syntax(text, &error);
        match peek {
            Peek::Object => {
                self.tree.check_depth(depth + 1)?;
                json.push('{');
                let mut name = self.parser.known_object().map_err(fail)?.map(str::to_owned);
                while let Some(member) = name {
                    let inner = path.map(|path| format!("{path}.{member}"));
                    let peek = self.parser.peek().map_err(fail)?;
                    if inner.as_ref().is_some_and(|inner| self.tree.rules.configured.contains(inner)) {
                        self.tree.fields_met_in_json.extend(inner.clone());
                    }
                    if inner.as_ref().is_none_or(|inner| self.tree.rules.table.selection.keeps(inner)) {
                        separate(json, '{');
                        write_string(&member, json);
                        json.push(':');
                        self.copy(peek, inner.as_deref(), depth + 1, json)?;
                    } else {
                        self.parser.known_skip(peek).map_err(fail)?;
                    }
                    name = self.parser.next_key().map_err(fail)?.map(str::to_owned);
                }
                json.push('}');
            }
            Peek::Array => {
                self.tree.check_depth(depth + 1)?;
                json.push('[');
                let mut next = self.parser.known_array().map_err(fail)?;
                while let Some(peek) = next {
                    separate(json, '[');
                    self.copy(peek, path, depth + 1, json)?;
                    next = self.parser.array_step().map_err(fail)?;
                }
                json.push(']');
            }
            Peek::String => match self.tree.strings.read(self.parser.known_str().map_err(fail)?) {
                Scalar { form: Form::Typed(ty), text, .. }
                    if ty.is_number() && text.ends_with(|last: char| last.is_ascii_digit()) =>
                {
                    json.push_str(text)
                }
                value => write_string(value.text, json),
            },
            _ => {
                let start = self.parser.current_index();
                self.parser.known_skip(peek).map_err(fail)?;
                json.push_str(&text[start..self.parser.current_index()]);
            }
        }
        Ok(())
    }
}

/// Writes a comma, unless the object or array has just been opened.
pub fn separate(json: &mut String, opening: char) {
    if !json.ends_with(opening) {
        json.push(',');
    }
}

pub fn write_string(text: &str, json: &mut String) {
    json.push_str(&serde_json::Value::from(text).to_string());
}
