//! A tree of settings in which every value knows where it was written, and its conversion to Rust types.
//!
//! A scalar stays text until the type that it fills asks for a number or a boolean, so `no` and `007` are fine names.

use std::fmt::Display;

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};
use serde_json::Value;

use crate::{Class, Error, Place, Result, secrets, unknown};

pub type Entries = IndexMap<String, Node>;

#[derive(Debug, Clone)]
pub struct Node {
    pub content: Content,
    /// For a value in a map, this is the place of its key.
    pub place: Place,
    /// The names and values that were read from the environment for this node and its key.
    pub variables: Vec<(String, String)>,
    /// The number or boolean that the text stands for, if it was written as one.
    pub literal: Option<Value>,
}

#[derive(Debug, Clone)]
pub enum Content {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Entries),
}

impl Node {
    pub fn new(content: Content, place: Place) -> Self {
        Self { content, place, variables: Vec::new(), literal: None }
    }

    pub fn from_json(value: &Value) -> Self {
        let content = match value {
            Value::Null => Content::Null,
            Value::String(text) => Content::Text(text.clone()),
            Value::Bool(_) | Value::Number(_) => Content::Text(value.to_string()),
            Value::Array(items) => Content::List(items.iter().map(Self::from_json).collect()),
            Value::Object(entries) => {
                Content::Map(entries.iter().map(|(key, value)| (key.clone(), Self::from_json(value))).collect())
            }
        };
        let literal = (value.is_boolean() || value.is_number()).then(|| value.clone());
        Self { literal, ..Self::new(content, Place::Arguments) }
    }

    /// For a program that takes its settings as JSON.
    pub fn to_json(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            Content::Text(text) => self.literal.clone().unwrap_or_else(|| text.as_str().into()),
            Content::List(items) => items.iter().map(Self::to_json).collect(),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }

    pub fn read<T: for<'de> Deserialize<'de>>(&self) -> Result<T> {
        T::deserialize(self).map_err(|error| self.claim_value(error))
    }

    /// Reads a command-line argument: a path, a URL, or a map as JSON.
    pub fn argument(text: &str) -> Self {
        match serde_json::from_str(text) {
            Ok(map @ Value::Object(_)) => Self::from_json(&map),
            _ => Self::new(Content::Text(text.to_owned()), Place::Arguments),
        }
    }

    /// A map with these entries, and this node's location.
    pub fn with_entries(&self, entries: Entries) -> Self {
        Self { variables: self.variables.clone(), ..Self::new(Content::Map(entries), self.place.clone()) }
    }

    /// The value of a key, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        if let Content::Map(entries) = &self.content { entries.get(key) } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Null)
    }

    pub fn text(&self) -> Result<&str> {
        match &self.content {
            Content::Text(text) => Ok(text),
            _ => Err(self.mismatch("a single value")),
        }
    }

    /// The entries of a map. No value at all counts as an empty map.
    pub fn entries(&self) -> Result<Entries> {
        match &self.content {
            Content::Map(entries) => Ok(entries.clone()),
            Content::Null => Ok(Entries::new()),
            _ => Err(self.mismatch("a map of `key: value` settings")),
        }
    }

    /// The entries of a map that may have only these keys.
    pub fn entries_among(&self, known: &[impl AsRef<str>]) -> Result<Entries> {
        let entries = self.entries()?;
        match entries.iter().find(|(key, _)| !known.iter().any(|own| own.as_ref() == *key)) {
            Some((key, node)) => Err(node.blame(unknown("key", key, known))),
            None => Ok(entries),
        }
    }

    pub fn children(&self) -> Vec<&Self> {
        match &self.content {
            Content::List(items) => items.iter().collect(),
            Content::Map(entries) => entries.values().collect(),
            Content::Null | Content::Text(_) => Vec::new(),
        }
    }

    /// Names this node as the place of an error.
    pub fn blame(&self, error: Error) -> Error {
        self.place.blame(self.hide_variables(error))
    }

    /// Like [`Self::blame`], for an error that may have nothing to do with the config.
    pub fn blame_if_config(&self, error: Error) -> Error {
        if error.class == Class::Config { self.blame(error) } else { self.hide_variables(error) }
    }

    /// Removes the values of environment variables from an error, since any of them may be a secret.
    pub fn hide_variables(&self, mut error: Error) -> Error {
        for (name, value) in &self.variables {
            error = error.map_text(|text| secrets::without_variable(text, name, value));
        }
        self.children().into_iter().fold(error, |error, child| child.hide_variables(error))
    }

    fn mismatch(&self, expected: &str) -> Error {
        let found = match self.content {
            Content::Null => "nothing",
            Content::Text(_) => "a single value",
            Content::List(_) => "a list",
            Content::Map(_) => "a map",
        };
        let error = Error::config(format!("expected {expected}, found {found}"));
        let is_placeholder =
            matches!(&self.content, Content::Map(entries) if entries.len() == 1 && entries[0].is_null());
        self.blame(if is_placeholder { error.hint("put a value that starts with { in quotes") } else { error })
    }

    /// Like [`Self::blame`], unless the error has a place already.
    pub fn claim(&self, error: Error) -> Error {
        if error.place.is_some() { error } else { self.blame(error) }
    }

    /// Like [`Self::claim`], for a value that could not be read.
    fn claim_value(&self, error: Error) -> Error {
        let is_cut = matches!(&self.content, Content::Text(text) if text.contains('(') && !text.contains(')'));
        let hint = "put the value in quotes: inside {} and [], a comma ends it";
        self.claim(if is_cut && error.place.is_none() { error.hint(hint) } else { error })
    }
}

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Error::config(message.to_string())
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        unknown("value", variant, expected)
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        unknown("key", field, expected)
    }
}

impl<'de> de::Deserializer<'de> for &Node {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.content {
            Content::Null => visitor.visit_unit(),
            Content::Text(text) => visitor.visit_str(text),
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Some(flag) = self.literal.as_ref().and_then(Value::as_bool) {
            return visitor.visit_bool(flag);
        }
        match self.text()? {
            "true" | "True" | "TRUE" => visitor.visit_bool(true),
            "false" | "False" | "FALSE" => visitor.visit_bool(false),
            other => Err(Error::config(format!("`{other}` is not a boolean")).hint("write true or false")),
        }
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.text()?;
        match text.parse() {
            Ok(number) => visitor.visit_u64(number),
            Err(_) => Err(Error::config(format!("`{text}` is not a count")).hint("write digits only, like 10")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.text()?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self.text()?.into_deserializer())
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.content {
            Content::List(items) => visitor.visit_seq(Items(items.iter())),
            // Taken as one name, `exclude: a, b` would quietly exclude nothing.
            Content::Text(text) if text.contains(',') => {
                let hint = format!("write [{text}], or [{text:?}] if the comma is part of the value");
                Err(Error::config("a list needs brackets").hint(hint))
            }
            Content::Text(_) => visitor.visit_seq(Items(std::slice::from_ref(self).iter())),
            _ => Err(self.mismatch("a list")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(Pairs { rest: self.entries()?.iter(), value: self })
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct
        identifier ignored_any
    }
}

struct Items<'a>(std::slice::Iter<'a, Node>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.next().map(|item| seed.deserialize(item).map_err(|error| item.claim_value(error))).transpose()
    }
}

struct Pairs<'a> {
    rest: indexmap::map::Iter<'a, String, Node>,
    /// The value of the key that `next_key_seed` returned last.
    value: &'a Node,
}

impl<'de> de::MapAccess<'de> for Pairs<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = value;
        seed.deserialize(key.as_str().into_deserializer()).map(Some).map_err(|error| value.claim_value(error))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.value).map_err(|error| self.value.claim_value(error))
    }
}
