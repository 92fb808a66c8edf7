//! From a YAML file's bytes to a [`Node`].

use std::collections::HashMap;
use std::sync::Arc;

use alluvion_core::{Content, Entries, Error, Line, Node, Place, Result, text};
use granit_parser::{Event, Marker, Parser, ScalarStyle, Span, StrInput, Tag};
use serde_json::Value;

/// Aliases of aliases multiply, so a few lines could fill the memory.
const MOST_COPIED_NODES: usize = 1_000_000;

/// What differs between our files and another tool's.
pub trait Dialect {
    /// Whether a key that is given twice keeps its last value, and is no mistake.
    fn allows_repeated_keys(&self) -> bool;

    /// The text of a scalar, which may have a tag. It notes the variables that it reads.
    fn text(&mut self, written: &str, tag: Option<&str>, variables: &mut Vec<(String, String)>) -> Result<String>;

    /// What a scalar without quotes stands for, if that is not text.
    fn literal(&self, text: &str) -> Option<Value>;
}

type Change<'a> = dyn Fn(&str, &mut Vec<(String, String)>) -> Result<String> + 'a;

/// The dialect of Alluvion's own files. It leaves placeholders and variables as they are written.
struct Own;

impl Dialect for Own {
    fn allows_repeated_keys(&self) -> bool {
        false
    }

    fn text(&mut self, written: &str, tag: Option<&str>, _: &mut Vec<(String, String)>) -> Result<String> {
        tag.map_or_else(|| Ok(written.to_owned()), |tag| Err(unknown_tag(tag)))
    }

    /// It only marks the scalar for [`with_literals`].
    fn literal(&self, _: &str) -> Option<Value> {
        Some(Value::Null)
    }
}

pub fn unknown_tag(tag: &str) -> Error {
    Error::config(format!("the YAML tag `{tag}` has no meaning here")).hint("remove it, or put the value in quotes")
}

pub fn parse(file: &str, bytes: &[u8]) -> Result<Node> {
    let text = decode(file, bytes)?;
    let empty = || Error::config(format!("{file} is empty")).hint("list the project's syncs under `syncs:`");
    parse_text(file, &text, &text, &mut Own)?.ok_or_else(empty)
}

fn lines_of(file: &str, text: &str) -> Vec<Arc<Line>> {
    let file: Arc<str> = file.into();
    let line = |(at, text): (usize, &str)| Arc::new(Line { file: file.clone(), number: at + 1, text: text.to_owned() });
    text.lines().enumerate().map(line).collect()
}

/// None if there is no document. Errors show the lines of `shown`.
pub fn parse_text(file: &str, text: &str, shown: &str, dialect: &mut dyn Dialect) -> Result<Option<Node>> {
    let lines = lines_of(file, shown);
    let mut reader =
        Reader { parser: Parser::new_from_str(text), dialect, lines, anchors: HashMap::new(), copied_nodes: 0 };
    let (event, span) = reader.next()?;
    if matches!(event, Event::StreamEnd { .. }) {
        return Ok(None);
    }
    let root = reader.node(event, span, false)?;
    match reader.next()? {
        (Event::StreamEnd { .. }, _) => Ok(Some(root)),
        (_, span) => {
            let error = Error::config("a second YAML document starts here").hint("remove the `---` above it");
            Err(reader.place(span.start).blame(error))
        }
    }
}

/// The text with plain line ends.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String> {
    let text = text::of_settings(bytes).map_err(|(line, error)| error.within(format!("{file} line {line}")))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    dialect: &'a mut dyn Dialect,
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
                None => return Err(Error::bug("the YAML parser ended early")),
            }
        }
    }

    /// Only the value of a key can be null: in a list or as a key, `null` is a name like any other.
    fn node(&mut self, event: Event<'a>, span: Span, may_be_null: bool) -> Result<Node> {
        let place = self.place(span.start);
        let tag =
            event.tag().filter(|tag| !Tag::is_yaml_core_schema_tag(tag, "str")).map(|tag| tag.original().to_string());
        if let Some(tag) = tag.as_ref().filter(|_| event.scalar().is_none()) {
            return Err(place.blame(unknown_tag(tag)));
        }
        let mut node = Node::new(Content::Null, place);
        match &event {
            Event::Alias { anchor_id, .. } => return self.copy_of(*anchor_id, &node.place),
            Event::Scalar { value, style: ScalarStyle::Plain { implicit, .. }, tag: None, .. }
                if *implicit || (may_be_null && matches!(value.as_ref(), "~" | "null" | "Null" | "NULL")) => {}
            Event::Scalar { value, style, .. } => {
                let text = self.dialect.text(value, tag.as_deref(), &mut node.variables);
                let text = text.map_err(|error| node.place.blame(error))?;
                let is_plain = matches!(style, ScalarStyle::Plain { .. }) && event.tag().is_none();
                node.literal = is_plain.then(|| self.dialect.literal(&text)).flatten();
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
                _ if self.dialect.allows_repeated_keys() => drop(entries.insert(key.text()?.to_owned(), value)),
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

/// The node with each of its texts and keys changed. `change` notes the variables that it reads.
pub(super) fn map_texts(node: &Node, change: &Change<'_>) -> Result<Node> {
    let mut variables = node.variables.clone();
    let content = match &node.content {
        Content::Null => Content::Null,
        Content::Text(text) => Content::Text(change(text, &mut variables).map_err(|error| node.place.blame(error))?),
        Content::List(items) => Content::List(items.iter().map(|item| map_texts(item, change)).collect::<Result<_>>()?),
        Content::Map(entries) => {
            let mut changed = Entries::new();
            for (key, value) in entries {
                let mut value = map_texts(value, change)?;
                let key = change(key, &mut value.variables).map_err(|error| value.place.blame(error))?;
                insert_once(
                    &mut changed,
                    &Node { content: Content::Text(key), ..value.with_entries(Entries::new()) },
                    value,
                )?;
            }
            Content::Map(changed)
        }
    };
    Ok(Node { content, variables, place: node.place.clone(), literal: node.literal.clone() })
}

pub(super) fn any_text(node: &Node, test: &dyn Fn(&str) -> bool) -> bool {
    node.text().is_ok_and(test) || node.children().into_iter().any(|child| any_text(child, test))
}

/// Decides which scalars without quotes are numbers or booleans, once their texts are final.
pub(super) fn with_literals(mut node: Node) -> Node {
    let literal = |text: &str| {
        let literal: Value = serde_json::from_str(text).ok()?;
        (literal.is_boolean() || (literal.is_number() && literal.to_string().as_str() == text)).then_some(literal)
    };
    node.content = match node.content {
        Content::Text(text) => {
            node.literal = node.literal.and_then(|_| literal(&text));
            Content::Text(text)
        }
        Content::List(items) => Content::List(items.into_iter().map(with_literals).collect()),
        Content::Map(entries) => {
            Content::Map(entries.into_iter().map(|(key, value)| (key, with_literals(value))).collect())
        }
        Content::Null => Content::Null,
    };
    node
}
