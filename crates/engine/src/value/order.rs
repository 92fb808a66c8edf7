//! The order of values, for cursors and conditions: numbers by value, times as instants, text by its bytes.

use alluvion_core::{Form, Type};

use super::number::Number;
use super::time::Moment;

/// A value as bytes that sort as it does, after a first byte for its kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ordered(Vec<u8>);

const NULL: u8 = 0;
const TEXT: u8 = 1;
const BOOLEAN: u8 = 2;
const NUMBER: u8 = 3;
const TIME_OF_DAY: u8 = 4;
const MOMENT: u8 = 5;

impl Ordered {
    pub fn null() -> Self {
        Self(vec![NULL])
    }

    pub fn new(form: Form, text: &str) -> Self {
        let typed = match super::read(form, text).profile.ty {
            Type::Boolean => Self::boolean(text),
            ty if ty.is_number() || form == Form::Number => Self::number(text),
            ty if ty.is_temporal() => Moment::parse(text).map(Self::moment),
            _ => None,
        };
        typed.unwrap_or_else(|| Self::text(text))
    }

    pub fn text(text: &str) -> Self {
        Self([&[TEXT], text.as_bytes(), &[0]].concat())
    }

    pub fn boolean(text: &str) -> Option<Self> {
        super::parse_boolean(text).map(|flag| Self(vec![BOOLEAN, flag.into()]))
    }

    pub fn number(text: &str) -> Option<Self> {
        let Some(number) = Number::parse(text) else {
            // As in SQL databases, NaN is greater than infinity.
            let float = text.parse::<f64>().ok().filter(|_| !text.contains(|c: char| c.is_ascii_digit()))?;
            let rank = match float {
                f64::NEG_INFINITY => 0,
                f64::INFINITY => 4,
                _ => 5,
            };
            return Some(Self(vec![NUMBER, rank]));
        };
        if number.is_zero() {
            return Some(Self(vec![NUMBER, 2]));
        }
        let (sign, flip) = if number.is_negative() { (1, 0xff) } else { (3, 0) };
        let magnitude = (number.magnitude() ^ i64::MIN).to_be_bytes();
        let size = magnitude.into_iter().chain(number.significant()).chain([0]).map(|byte| byte ^ flip);
        Some(Self([NUMBER, sign].into_iter().chain(size).collect()))
    }

    fn moment(moment: Moment) -> Self {
        let kind = if matches!(moment, Moment::Time(_)) { TIME_OF_DAY } else { MOMENT };
        Self([kind].into_iter().chain((moment.nanos() ^ i128::MIN).to_be_bytes()).collect())
    }

    /// Whether the bytes of several values, one after the other, are those of nulls.
    pub fn are_all_null(bytes: &[u8]) -> bool {
        bytes.iter().all(|byte| *byte == NULL)
    }

    pub fn is_same_kind(&self, other: &Self) -> bool {
        self.0[0] == other.0[0]
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_instants_sort_by_value() {
        let numbers = ["-Infinity", "-10", "-1.25", "-1.2", "0", "1e-9", "9", "9007199254740992", "9007199254740993"];
        assert!(numbers.map(|text| Ordered::new(Form::Number, text)).is_sorted_by(|a, b| a < b));
        let times = ["1969-01-01", "2025-01-01T09:00:00+05:00", "2025-01-01T06:00:00Z"];
        assert!(times.map(|text| Ordered::new(Form::String, text)).is_sorted_by(|a, b| a < b));
    }
}
