//! SQLite keeps any value in any column. So each value has its own type, and the engine finds the type that holds all.

use std::fmt::Write;

use alluvion_core::{Form, Type};
use rusqlite::types::ValueRef;

/// What a column's declared type says beyond SQLite's four kinds of value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Plain,
    Flag,
    Decimal,
    Time,
}

impl Meaning {
    pub fn of(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let words = [
            ("BOOL", Self::Flag),
            ("DEC", Self::Decimal),
            ("NUMERIC", Self::Decimal),
            ("DATE", Self::Time),
            ("TIME", Self::Time),
        ];
        words.into_iter().find(|(word, _)| declared.starts_with(word)).map_or(Self::Plain, |(_, meaning)| meaning)
    }
}

/// Writes a value's canonical text, and gives its form; none for a null.
pub fn spell(value: ValueRef<'_>, meaning: Meaning, out: &mut String) -> Option<Form> {
    let mut put = |text: std::fmt::Arguments<'_>, form| out.write_fmt(text).ok().map(|()| form);
    match (value, meaning) {
        (ValueRef::Null, _) => None,
        (ValueRef::Integer(flag @ (0 | 1)), Meaning::Flag) => {
            put(format_args!("{}", flag == 1), Form::Typed(Type::Boolean))
        }
        (ValueRef::Integer(number), _) => put(format_args!("{number}"), Form::Typed(Type::BigInt)),
        (ValueRef::Real(number), _) if number.is_infinite() => {
            put(format_args!("{}Infinity", if number < 0.0 { "-" } else { "" }), Form::Typed(Type::Double))
        }
        (ValueRef::Real(number), Meaning::Decimal) => put(format_args!("{number:?}"), Form::Number),
        (ValueRef::Real(number), _) => put(format_args!("{number:?}"), Form::Typed(Type::Double)),
        (ValueRef::Text(bytes), _) if let Ok(text) = str::from_utf8(bytes) => {
            put(format_args!("{text}"), if meaning == Meaning::Time { Form::String } else { Form::Typed(Type::Text) })
        }
        (ValueRef::Text(bytes) | ValueRef::Blob(bytes), _) => {
            put(format_args!("{}", hex::encode(bytes)), Form::Typed(Type::Binary))
        }
    }
}
