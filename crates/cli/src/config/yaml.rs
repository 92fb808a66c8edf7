//! From a YAML file's bytes to a [`Node`]. `${NAME}` is filled in after parsing, so a value cannot add structure.

use std::collections::HashMap;
use std::env::VarError;
use std::sync::Arc;

use alluvion_core::Error;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use granit_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput, Tag};

use super::node::{Content, Entries, Node};
use crate::failure::{Line, Place, Result};

/// Aliases of aliases multiply, so a few lines could fill the memory.
const MOST_COPIED_NODES: usize = 1_000_000;

pub fn parse(file: &str, bytes: &[u8]) -> Result<Node> {
    let (text, is_damaged) = decode(bytes);
    let file: Arc<str> = file.into();
    let line = |(at, text): (usize, &str)| Arc::new(Line { file: file.clone(), number: at + 1, text: text.to_owned() });
    let lines: Vec<Arc<Line>> = text.lines().enumerate().map(line).collect();
    if let Some(line) = lines.iter().find(|line| is_damaged && line.text.contains(char::REPLACEMENT_CHARACTER)) {
        let error = Error::config("this is neither UTF-8 nor UTF-16").hint("save the file as UTF-8");
        return Err(Place::Line(line.clone()).blame(error));
    }
    let mut reader = Reader { parser: Parser::new_from_str(&text), lines, anchors: HashMap::new(), copied_nodes: 0 };
    let (event, span) = reader.next()?;
    if matches!(event, Event::StreamEnd { .. }) {
        return Err(Error::config(format!("{file} is empty")).hint("list the project's syncs under `syncs:`").into());
    }
    let root = reader.node(event, span, false)?;
    match reader.next()? {
        (Event::StreamEnd { .. }, _) => Ok(root),
        (_, span) => {
            let error = Error::config("a second YAML document starts here").hint("remove the `---` above it");
            Err(reader.place(span.start).blame(error))
        }
    }
}

/// The text with plain line ends, and whether any bytes could not be read.
fn decode(bytes: &[u8]) -> (String, bool) {
    // YAML starts with an ASCII character, which gives away UTF-16 without a mark. A mark overrides this.
    let encoding: &'static Encoding = match bytes {
        [0, ..] => UTF_16BE,
        [_, 0, ..] => UTF_16LE,
        _ => UTF_8,
    };
    let (text, _, is_damaged) = encoding.decode(bytes);
    (text.replace("\r\n", "\n").replace('\r', "\n"), is_damaged)
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    lines: Vec<Arc<Line>>,
    anchors: HashMap<usize, Node>,
    copied_nodes: usize,
}

impl<'a> Reader<'a> {
    fn place(&self, marker: Marker) -> Place {
        let line = self.lines.get(marker.line().saturating_sub(1)).or(self.lines.last());
        line.cloned().map_or(Place::Arguments, Place::Line)
    }

    /// The next event that is part of a node, or the end.
    fn next(&mut self) -> Result<(Event<'a>, Span)> {
        loop {
            match self.parser.next_event() {
                Some(Ok((Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. }, _))) => {}
                Some(Ok(event)) => return Ok(event),
                Some(Err(error)) => {
                    let hint = "indent with spaces, and quote a value that has `: `, `#`, `*`, a comma or a bracket";
                    let refusal = Error::config(format!("this is not valid YAML: {}", error.info())).hint(hint);
                    return Err(self.place(*error.marker()).blame(refusal));
                }
                None => return Err(Error::bug("the YAML parser ended early").into()),
            }
        }
    }

    /// Only the value of a key can be null: in a list or as a key, `null` is a name like any other.
    fn node(&mut self, event: Event<'a>, span: Span, may_be_null: bool) -> Result<Node> {
        let place = self.place(span.start);
        if let Some(tag) = event.tag().filter(|tag| !Tag::is_yaml_core_schema_tag(tag, "str")) {
            let error = Error::config(format!("the YAML tag `{}` has no meaning here", tag.original()));
            return Err(place.blame(error.hint("remove it, or put the value in quotes")));
        }
        let mut node = Node::new(Content::Null, place);
        match &event {
            Event::Alias { anchor_id, .. } => return self.copy_of(*anchor_id, &node.place),
            Event::Scalar { value, style: ScalarStyle::Plain { implicit, .. }, tag: None, .. }
                if *implicit || (may_be_null && matches!(value.as_ref(), "~" | "null")) => {}
            Event::Scalar { value, .. } => {
                let text = fill_in(value, &mut node.variables).map_err(|error| node.place.blame(error))?;
                node.content = Content::Text(text);
            }
            Event::SequenceStart { .. } => node.content = Content::List(self.items()?),
            Event::MappingStart { .. } => node.content = Content::Map(self.entries()?),
            _ => return Err(node.blame(Error::config("a value is missing"))),
        }
        if let Some(anchor) = event.anchor_id() {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn items(&mut self) -> Result<Vec<Node>> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(items),
                (event, span) => items.push(self.node(event, span, false)?),
            }
        }
    }

    fn entries(&mut self) -> Result<Entries> {
        let (mut entries, mut merged) = (Entries::new(), Vec::new());
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break;
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = self.node(event, span, false)?;
            let (event, span) = self.next()?;
            let mut value = self.node(event, span, true)?;
            value.place = key.place.clone();
            value.variables.extend(key.variables.iter().cloned());
            match value.content {
                Content::List(maps) if is_merge => merged.extend(maps),
                _ if is_merge => merged.push(value),
                _ => insert_once(&mut entries, &key, value)?,
            }
        }
        for map in merged {
            for (key, value) in map.entries()? {
                entries.entry(key).or_insert(value);
            }
        }
        Ok(entries)
    }

    fn copy_of(&mut self, anchor: usize, place: &Place) -> Result<Node> {
        fn size(node: &Node) -> usize {
            1 + node.children().into_iter().map(size).sum::<usize>()
        }
        let node =
            self.anchors.get(&anchor).ok_or_else(|| place.blame(Error::config("this alias is inside its anchor")))?;
        self.copied_nodes += size(node);
        if self.copied_nodes > MOST_COPIED_NODES {
            return Err(place.blame(Error::config("the aliases make this file too large")));
        }
        Ok(node.clone())
    }
}

fn insert_once(entries: &mut Entries, key: &Node, value: Node) -> Result<()> {
    let name = key.text()?;
    let Some(earlier) = entries.insert(name.to_owned(), value) else { return Ok(()) };
    let mut error = Error::config(format!("the key `{name}` is given twice"));
    if let Place::Line(line) = earlier.place {
        error = error.hint(format!("the first is on line {}; keep one", line.number));
    }
    Err(key.blame(error))
}

/// Replaces each `${NAME}`, and notes what it read.
fn fill_in(text: &str, variables: &mut Vec<(String, String)>) -> Result<String, Error> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            filled.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            let hint = "write ${NAME} with letters, digits and `_`, or $${ for a plain ${";
            return Err(Error::config("`${` is not followed by a variable's name and `}`").hint(hint));
        };
        let value = std::env::var(name).map_err(|error| match error {
            VarError::NotPresent => Error::config(format!("the environment variable {name} is not set"))
                .hint("set it, or write $${ for a plain ${"),
            VarError::NotUnicode(_) => Error::config(format!("the environment variable {name} is not UTF-8")),
        })?;
        filled.extend([before, &value]);
        variables.push((name.to_owned(), value));
        rest = after;
    }
    Ok(filled + rest)
}
