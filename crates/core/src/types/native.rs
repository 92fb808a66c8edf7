//! A database's own column types, which a destination of the same kind keeps. They are a stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Type;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NativeType {
    /// A type that every such database has, as its catalog spells it: `inet`, `character varying(64)`.
    BuiltIn(String),
    /// A built-in type for numbers that no decimal holds. They travel as text, and compare as numbers.
    Number(String),
    Enum {
        name: String,
        labels: Vec<String>,
    },
    /// `base` is none where it is the usual type for `ty`.
    Domain {
        name: String,
        ty: Type,
        base: Option<Box<NativeType>>,
    },
    Array(Box<NativeType>),
}

/// Within a list, each type holds the values of those before it. Array elements need this, as they have no plain type
/// to join.
const LADDERS: [&[&str]; 2] = [&["smallint", "integer", "bigint"], &["character varying", "text"]];

impl NativeType {
    /// An enum stays the same when it gains labels.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Enum { name: a, .. }, Self::Enum { name: b, .. })
            | (Self::Domain { name: a, .. }, Self::Domain { name: b, .. }) => a == b,
            (Self::Array(a), Self::Array(b)) => a.is_same(b),
            _ => self == other,
        }
    }

    /// Whether the destination has to create it, or a type that it is made of.
    pub fn is_user_defined(&self) -> bool {
        match self {
            Self::Array(element) => element.is_user_defined(),
            _ => matches!(self, Self::Enum { .. } | Self::Domain { .. }),
        }
    }

    pub fn is_number(&self) -> bool {
        match self {
            Self::Domain { base, .. } => base.as_ref().is_some_and(|base| base.is_number()),
            _ => matches!(self, Self::Number(_)),
        }
    }

    /// Whether it holds any text, or any number.
    pub fn is_unlimited(&self) -> bool {
        matches!(self, Self::Number(name) if !name.contains('(')) || *self == Self::any_text()
    }

    /// SQL's standard name for text of any length.
    pub fn any_text() -> Self {
        Self::BuiltIn("character varying".to_owned())
    }

    /// The native type that holds the values of both columns. None if they need the join of their plain types.
    pub fn join(earlier: (Type, Option<&Self>), later: (Type, Option<&Self>)) -> Option<Self> {
        let holds = |native: &Self, (ty, other): (Type, Option<&Self>)| match other {
            Some(other) => native.holds(other),
            None => native.is_number() && native.is_unlimited() && ty.is_number(),
        };
        match (earlier.1, later.1) {
            (Some(old), Some(new)) if old.is_same(new) => Some(new.with_labels_of(old)),
            (_, Some(new)) if holds(new, earlier) => Some(new.clone()),
            (Some(old), _) if holds(old, later) => Some(old.clone()),
            _ => None,
        }
    }

    /// Whether its values keep their text in a column of the other type, where none stands for plain text.
    pub fn keeps_text_in(&self, other: Option<&Self>) -> bool {
        let other = other.cloned().unwrap_or_else(Self::any_text);
        other.is_same(self) || other.holds(self)
    }

    /// Whether this type holds every value of the other: it is the same type with no limit or a limit at least as
    /// large, or is later in `LADDERS`.
    fn holds(&self, other: &Self) -> bool {
        let split = |name: &str| match name.split_once('(').and_then(|(head, rest)| Some((head, rest.split_once(')')?)))
        {
            Some((head, (size, tail))) => (format!("{head}{tail}"), size.parse::<u32>().ok()),
            None => (name.to_owned(), Some(u32::MAX)),
        };
        match (self, other) {
            (Self::BuiltIn(own), Self::BuiltIn(other)) | (Self::Number(own), Self::Number(other)) => {
                let ((kind, size), (other_kind, other_size)) = (split(own), split(other));
                let is_wider = |ladder: &&[&str]| {
                    ladder.iter().skip_while(|step| **step != other_kind).skip(1).any(|step| *step == kind)
                };
                let is_larger = size == Some(u32::MAX) || (other_size.is_some() && size >= other_size);
                (kind == other_kind && is_larger) || LADDERS.iter().any(is_wider)
            }
            (Self::Array(own), Self::Array(other)) => own.holds(other),
            _ => false,
        }
    }

    fn with_labels_of(&self, earlier: &Self) -> Self {
        let mut joined = self.clone();
        if let (Some(labels), Some(earlier)) = (joined.labels_mut(), earlier.clone().labels_mut()) {
            earlier.retain(|label| !labels.contains(label));
            labels.append(earlier);
        }
        joined
    }

    /// The labels of the enum that this type is, or is made of.
    pub fn labels_mut(&mut self) -> Option<&mut Vec<String>> {
        match self {
            Self::Enum { labels, .. } => Some(labels),
            Self::Array(inner) | Self::Domain { base: Some(inner), .. } => inner.labels_mut(),
            _ => None,
        }
    }
}

impl fmt::Display for NativeType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn(name) | Self::Number(name) | Self::Enum { name, .. } | Self::Domain { name, .. } => {
                f.write_str(name)
            }
            Self::Array(element) => write!(f, "{element}[]"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(a: &str, b: &str) -> Option<String> {
        let [a, b] = [a, b].map(|name| NativeType::BuiltIn(name.to_owned()));
        NativeType::join((Type::Text, Some(&a)), (Type::Text, Some(&b))).map(|joined| joined.to_string())
    }

    #[test]
    fn the_wider_of_two_sizes_is_kept_and_other_pairs_lose_their_native_type() {
        assert_eq!(join("character varying(9)", "character varying(10)").unwrap(), "character varying(10)");
        assert_eq!(join("character varying", "character varying(10)").unwrap(), "character varying");
        assert_eq!(join("inet", "cidr"), None);
        let numeric = NativeType::Number("numeric".to_owned());
        assert_eq!(NativeType::join((Type::BigInt, None), (Type::Text, Some(&numeric))), Some(numeric));
    }
}
