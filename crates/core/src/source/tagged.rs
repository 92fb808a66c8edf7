//! Typed values inside JSON, for a source whose documents have more types than JSON has. Such a value is a string that
//! starts with a mark and a letter for its type. The Python package knows the letters too.

use std::borrow::Cow;

use crate::{Form, Scalar, Type};

const LETTERS: [(char, Type); 9] = [
    ('d', Type::Double),
    ('s', Type::Text),
    ('t', Type::TimestampTz),
    ('u', Type::Uuid),
    ('b', Type::Binary),
    ('w', Type::Timestamp),
    ('D', Type::Date),
    ('T', Type::Time),
    ('i', Type::Interval),
];
const DECIMAL: char = 'n';

/// How the strings in a block of JSON are typed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Strings {
    /// There are no tags: every string is a [`Form::String`].
    #[default]
    Plain,
    /// A string without a tag is read as under `Plain`.
    SomeTagged,
    /// A string without a tag is text, even if it looks like a date.
    Tagged,
}

impl Strings {
    pub const MARK: char = '\u{1}';

    #[inline]
    pub fn read(self, string: &str) -> Scalar<'_> {
        let mut letters = string.strip_prefix(Self::MARK).filter(|_| self != Self::Plain).unwrap_or_default().chars();
        let Some(letter) = letters.next() else {
            return Scalar::new(if self == Self::Tagged { Form::Typed(Type::Text) } else { Form::String }, string);
        };
        let text = letters.as_str();
        let ty = LETTERS.into_iter().find(|(own, _)| *own == letter).map_or_else(|| decimal_for(text), |(_, ty)| ty);
        Scalar::new(Form::Typed(ty), text)
    }

    /// Encodes a value's canonical text as a string, with a tag if it needs one.
    pub fn write(self, ty: Type, text: &str) -> Cow<'_, str> {
        match LETTERS.into_iter().find(|(_, own)| *own == ty) {
            _ if self == Self::Plain || (ty == Type::Text && !text.starts_with(Self::MARK)) => text.into(),
            letter => format!("{}{}{text}", Self::MARK, letter.map_or(DECIMAL, |(letter, _)| letter)).into(),
        }
    }
}

/// The decimal type for a number, or text if no decimal holds it.
fn decimal_for(number: &str) -> Type {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let digits = digits.trim_start_matches('-');
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent = exponent.parse::<i64>().ok().filter(|_| whole.starts_with(|first: char| first.is_ascii_digit()));
    let Some(exponent) = exponent else { return Type::Text };
    let whole_digits = (whole.trim_start_matches('0').len() as i64 + exponent).max(0);
    let scale = (fraction.len() as i64 - exponent).max(0);
    let fits = whole_digits + scale <= i64::from(Type::MAX_PRECISION);
    if fits { Type::Decimal { precision: Type::MAX_PRECISION, scale: scale as u8 } } else { Type::Text }
}
