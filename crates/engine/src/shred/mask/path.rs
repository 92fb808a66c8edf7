//! Finds and replaces the values that a dotted path names. The rest of the JSON is kept exactly as written.

use std::ops::Range;

use alluvion_core::mask::is_alike;
use alluvion_core::{Form, Scalar, Strings, Type, is_within};
use jiter::{Jiter, JiterError, Peek};

use super::{JSON, Record};

/// Why a mask cannot be applied. It never holds a value.
#[derive(Debug)]
pub struct Failure(pub &'static str);

impl From<JiterError> for Failure {
    fn from(_: JiterError) -> Self {
        Self("the text around it is not valid JSON, or is nested too deeply")
    }
}

/// A value or a null. An object or an array is held as JSON text.
#[derive(Debug, Clone)]
pub struct Cell(Option<(Form, String, Option<String>)>);

impl Cell {
    pub const NULL: Self = Self(None);

    pub fn new(form: Form, text: String) -> Self {
        Self(Some((form, text, None)))
    }

    pub fn json(text: String) -> Self {
        Self::new(JSON, text)
    }

    pub fn scalar(&self) -> Option<Scalar<'_>> {
        self.0.as_ref().map(|(form, text, spelling)| Scalar { form: *form, text, spelling: spelling.as_deref() })
    }

    fn into_json(self, strings: Strings) -> String {
        match self.0 {
            None => "null".to_owned(),
            Some((JSON | Form::Number, text, _)) => text,
            Some((Form::Typed(ty), text, _)) => serde_json::Value::from(strings.write(ty, &text)).to_string(),
            Some((_, text, _)) => serde_json::Value::from(text).to_string(),
        }
    }
}

impl From<Option<Scalar<'_>>> for Cell {
    fn from(value: Option<Scalar<'_>>) -> Self {
        Self(value.map(|value| (value.form, value.text.to_owned(), value.spelling.map(str::to_owned))))
    }
}

/// The arrays on the way to a value: the path of each, and the index of the element taken.
#[derive(Debug, Clone, Default)]
pub struct Trail(Vec<(String, usize)>);

impl Trail {
    /// Whether two values lie in the same elements of the arrays that they share.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(own, other)| own.0 != other.0 || own.1 == other.1)
    }
}

/// Returns the replacement for a value that was found, or none to leave it.
type Change<'c> = dyn FnMut(&Trail, Option<Scalar<'_>>) -> Result<Option<Cell>, Failure> + 'c;

pub struct Visit<'v, 'c> {
    path: &'v str,
    /// An array at the path's end stands for its elements.
    enters_last_array: bool,
    change: &'v mut Change<'c>,
    trail: Trail,
    depth: usize,
    strings: Strings,
}

/// How an object's member matches the start of a path, and the rest of that path.
#[derive(Clone, Copy)]
struct Step<'p> {
    is_exact: bool,
    rest: &'p str,
}

fn step<'p>(path: &'p str, name: &str) -> Option<Step<'p>> {
    let (part, rest) = path.split_once('.').unwrap_or((path, ""));
    match () {
        () if is_within(path, name) => Some(Step { is_exact: true, rest: path.get(name.len() + 1..).unwrap_or("") }),
        () if is_within(name, path) => Some(Step { is_exact: true, rest: "" }),
        () => (part == "*" || is_alike(part, name)).then_some(Step { is_exact: part == "*", rest }),
    }
}

/// Drops the matches in other spellings, if there is an exact match.
fn keep_best<T>(found: &mut Vec<(T, Step<'_>)>) {
    if found.iter().any(|(_, step)| step.is_exact) {
        found.retain(|(_, step)| step.is_exact);
    }
}

impl<'v, 'c> Visit<'v, 'c> {
    /// Limits recursion. A parser's own limit does not cover JSON that is nested inside strings.
    const DEEPEST: usize = 256;

    pub fn new(path: &'v str, enters_last_array: bool, change: &'v mut Change<'c>) -> Self {
        Self { path, enters_last_array, change, trail: Trail::default(), depth: 0, strings: Strings::Plain }
    }

    pub fn record(mut self, record: &mut Record<'_>) -> Result<(), Failure> {
        let path = self.path;
        match record {
            Record::Json(whole, strings) => {
                self.strings = *strings;
                self.cell(whole, path)
            }
            Record::Fields(names, cells) => {
                let mut found =
                    names.iter().enumerate().filter_map(|(at, name)| Some((at, step(path, name)?))).collect();
                keep_best(&mut found);
                found.into_iter().try_for_each(|(at, step)| self.cell(&mut cells[at], step.rest))
            }
        }
    }

    fn cell(&mut self, cell: &mut Cell, rest: &'v str) -> Result<(), Failure> {
        let changed = match cell.scalar() {
            Some(Scalar { form: Form::Typed(ty), text, .. }) if ty == Type::Json || ty.is_array() => {
                self.json(text, rest)?.map(|json| if json == "null" { Cell::NULL } else { Cell::json(json) })
            }
            // This may be a database's composite value, whose members cannot be masked separately here.
            Some(Scalar { text, .. }) if !rest.is_empty() && !text.is_empty() && !is_container(text) => {
                return Err(Failure("its column holds a value that is not JSON"));
            }
            value => self.scalar(value, rest)?,
        };
        *cell = changed.unwrap_or_else(|| std::mem::replace(cell, Cell::NULL));
        Ok(())
    }

    /// A path continues into text that holds JSON.
    fn scalar(&mut self, value: Option<Scalar<'_>>, rest: &'v str) -> Result<Option<Cell>, Failure> {
        match value {
            _ if rest.is_empty() => (self.change)(&self.trail, value),
            Some(Scalar { form, text, .. }) if is_container(text) => {
                Ok(self.json(text, rest)?.map(|json| Cell::new(form, json)))
            }
            _ => Ok(None),
        }
    }

    /// Gives the new JSON, if it changes.
    fn json(&mut self, text: &str, rest: &'v str) -> Result<Option<String>, Failure> {
        let mut parser = Jiter::new(text.as_bytes()).with_allow_inf_nan();
        let peek = parser.peek()?;
        let value = match peek {
            Peek::Object if !rest.is_empty() => return self.members(text, parser, rest),
            Peek::Array if !rest.is_empty() || self.enters_last_array => return self.elements(text, parser, rest),
            Peek::Null => None,
            Peek::String => Some(self.strings.read(parser.known_str()?)),
            Peek::Object | Peek::Array => Some(Scalar::new(JSON, text)),
            Peek::True | Peek::False => Some(Scalar::new(Form::Typed(Type::Boolean), text.trim())),
            _ => Some(Scalar::new(Form::Number, text.trim())),
        };
        Ok(self.scalar(value, rest)?.map(|cell| cell.into_json(self.strings)))
    }

    fn members(&mut self, text: &str, mut parser: Jiter<'_>, rest: &'v str) -> Result<Option<String>, Failure> {
        let mut found = Vec::new();
        let mut next = parser.known_object()?.map(|name| step(rest, name));
        while let Some(taken) = next {
            let peek = parser.peek()?;
            let span = skip(&mut parser, peek)?;
            found.extend(taken.map(|step| (span, step)));
            next = parser.next_key()?.map(|name| step(rest, name));
        }
        parser.finish()?;
        keep_best(&mut found);
        let mut changes = Vec::new();
        for (span, step) in found {
            changes.extend(self.deeper(&text[span.clone()], step.rest)?.map(|json| (span, json)));
        }
        Ok(splice(text, changes))
    }

    fn elements(&mut self, text: &str, mut parser: Jiter<'_>, rest: &'v str) -> Result<Option<String>, Failure> {
        let (part, after) = rest.split_once('.').unwrap_or((rest, ""));
        let position = part.parse::<usize>().ok();
        let inner = if position.is_some() || part == "*" { after } else { rest };
        let array = self.path[..self.path.len() - rest.len()].trim_end_matches('.');
        let (mut changes, mut next, mut index) = (Vec::new(), parser.known_array()?, 0);
        self.trail.0.extend(position.is_none().then(|| (array.to_owned(), 0)));
        while let Some(peek) = next {
            let span = skip(&mut parser, peek)?;
            if let Some((_, taken)) = self.trail.0.last_mut().filter(|_| position.is_none()) {
                *taken = index;
            }
            if position.is_none_or(|position| position == index) {
                changes.extend(self.deeper(&text[span.clone()], inner)?.map(|json| (span, json)));
            }
            (next, index) = (parser.array_step()?, index + 1);
        }
        parser.finish()?;
        self.trail.0.pop_if(|_| position.is_none());
        Ok(splice(text, changes))
    }

    fn deeper(&mut self, text: &str, rest: &'v str) -> Result<Option<String>, Failure> {
        if self.depth == Self::DEEPEST {
            return Err(Failure("it is nested too deeply"));
        }
        self.depth += 1;
        let changed = self.json(text, rest);
        self.depth -= 1;
        changed
    }
}

fn is_container(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

fn skip(parser: &mut Jiter<'_>, peek: Peek) -> Result<Range<usize>, JiterError> {
    let start = parser.current_index();
    parser.known_skip(peek).map(|()| start..parser.current_index())
}

fn splice(text: &str, changes: Vec<(Range<usize>, String)>) -> Option<String> {
    let (mut spliced, mut copied) = (String::new(), None);
    for (span, json) in changes {
        spliced.extend([&text[copied.unwrap_or(0)..span.start], &json]);
        copied = Some(span.end);
    }
    copied.map(|copied| spliced + &text[copied..])
}
