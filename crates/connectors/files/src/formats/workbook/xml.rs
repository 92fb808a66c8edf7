//! An XML part of a workbook, read a node at a time. No node may be larger than a row.

use std::borrow::Cow;
use std::io::{BufReader, Read, Take};

use alluvion_core::ByteSize;
use quick_xml::encoding::DecodingReader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::too_large;
use crate::client::whole::Decoded;

const BUFFER_BYTES: usize = 1 << 16;

/// An input whose limit is set anew for each node.
type Limited = BufReader<Take<Box<dyn Read>>>;

pub struct Xml {
    reader: Reader<DecodingReader<Limited>>,
    buffer: Vec<u8>,
    /// How many elements are open.
    pub depth: usize,
    pub limit: ByteSize,
}

pub enum Node<'a> {
    Open(Element<'a>),
    Close,
    Text(Cow<'a, str>),
    Other,
    End,
}

pub struct Element<'a>(BytesStart<'a>);

impl Element<'_> {
    /// Without its prefix, like the names of attributes.
    pub fn name(&self) -> &str {
        self.0.local_name().into_inner()
    }

    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        let mut attributes = self.0.attributes();
        let found = attributes.with_checks(false).flatten().find(|own| own.key.local_name().into_inner() == name)?;
        found.normalized_value(XmlVersion::Implicit1_0).ok()
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.trim().parse().ok()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|flag| matches!(&*flag, "1" | "true"))
    }
}

impl Xml {
    pub fn new(input: Box<dyn Read>, limit: ByteSize) -> Self {
        let mut reader =
            Reader::from_reader(DecodingReader::new(BufReader::with_capacity(BUFFER_BYTES, input.take(0))));
        reader.config_mut().expand_empty_elements = true;
        Self { reader, buffer: Vec::new(), depth: 0, limit }
    }

    pub fn next(&mut self) -> Decoded<Node<'_>> {
        self.buffer.clear();
        self.reader.get_mut().get_mut().get_mut().set_limit(self.limit.0 + 2 * BUFFER_BYTES as u64);
        let event = self.reader.read_event_into(&mut self.buffer);
        if self.reader.get_mut().get_mut().get_ref().limit() == 0 {
            return Err(too_large(self.limit).into());
        }
        Ok(match event? {
            Event::Start(element) => {
                self.depth += 1;
                Node::Open(Element(element))
            }
            Event::End(_) => {
                self.depth = self.depth.saturating_sub(1);
                Node::Close
            }
            Event::Text(text) => Node::Text(text.xml10_content()),
            Event::CData(text) => Node::Text(text.xml10_content()),
            Event::GeneralRef(reference) => Node::Text(match reference.resolve_char_ref()? {
                Some(letter) => letter.to_string().into(),
                None => resolve_xml_entity(&reference).ok_or("it has an unknown XML entity")?.into(),
            }),
            Event::Eof if self.depth > 0 => return Err("an XML part ends early".into()),
            Event::Eof => Node::End,
            _ => Node::Other,
        })
    }

    /// Gives each element of the part to `visit`.
    pub fn each(mut self, mut visit: impl FnMut(&Element<'_>)) -> Decoded<()> {
        loop {
            match self.next()? {
                Node::Open(element) => visit(&element),
                Node::End => return Ok(()),
                _ => {}
            }
        }
    }

    /// Skips the rest of the element that has just been opened.
    pub fn skip(&mut self) -> Decoded<()> {
        let depth = self.depth;
        while self.depth >= depth.max(1) {
            self.next()?;
        }
        Ok(())
    }

    /// Appends the text of the element that has just been opened.
    pub fn text(&mut self, text: &mut String) -> Decoded<()> {
        let (depth, limit) = (self.depth, self.limit);
        while self.depth >= depth.max(1) {
            if let Node::Text(part) = self.next()? {
                append(text, &part, limit)?;
            }
        }
        Ok(())
    }
}

pub fn append(text: &mut String, part: &str, limit: ByteSize) -> Decoded<()> {
    if text.len() + part.len() > limit.as_usize() {
        return Err(too_large(limit).into());
    }
    text.push_str(part);
    Ok(())
}
