//! Numbers as decimal digits, so that nothing passes through a float unless a float is known to hold it.

use std::fmt::{LowerExp, Write};
use std::str::FromStr;

use alluvion_core::{Extent, Profile, Type};

/// A double preserves any number of up to 15 significant digits.
const DOUBLE_DIGITS: usize = 15;
/// A larger exponent is beyond every number type, and too long to write out.
const MAX_EXPONENT: i64 = 400;

#[derive(Debug, Clone, Copy)]
pub struct Number<'a> {
    text: &'a str,
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: Option<i64>,
}

fn split_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(bytes.len()))
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (negative, unsigned) = match text.as_bytes() {
            [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
            bytes => (false, bytes),
        };
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let exponent = match rest {
            [] => None,
            [b'e' | b'E', digits @ ..] => {
                let exponent: i64 = text[text.len() - digits.len()..].parse().ok()?;
                Some((-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent).then_some(exponent)?)
            }
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { text, negative, whole, fraction, exponent })
    }

    fn digits(&self) -> impl DoubleEndedIterator<Item = u8> + use<'a> {
        self.whole.iter().chain(self.fraction).copied()
    }

    fn len(&self) -> usize {
        self.whole.len() + self.fraction.len()
    }

    fn leading_zeros(&self) -> usize {
        self.digits().take_while(|&digit| digit == b'0').count()
    }

    /// The digits without the zeros before and after them.
    pub fn significant(&self) -> impl Iterator<Item = u8> + use<'a> {
        let trailing = self.digits().rev().take_while(|&digit| digit == b'0').count();
        self.digits().take(self.len() - trailing).skip(self.leading_zeros())
    }

    /// The value is `0.<significant digits>` times ten to this power.
    pub fn magnitude(&self) -> i64 {
        self.whole.len() as i64 + self.exponent.unwrap_or(0) - self.leading_zeros() as i64
    }

    pub fn is_zero(&self) -> bool {
        self.leading_zeros() == self.len()
    }

    pub fn is_negative(&self) -> bool {
        self.negative && !self.is_zero()
    }

    fn is_whole(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_none()
    }

    fn equals(&self, text: &str) -> bool {
        Number::parse(text).is_some_and(|other| {
            self.significant().eq(other.significant()) && (self.is_zero() || self.magnitude() == other.magnitude())
        })
    }

    /// Whether the nearest float, printed in its shortest form or to as many digits, has this value.
    fn survives<F: FromStr + LowerExp>(&self) -> bool {
        let decimals = (self.len() - self.leading_zeros()).saturating_sub(1);
        self.text.parse::<F>().is_ok_and(|float| {
            self.equals(&format!("{float:e}")) || (decimals < 1000 && self.equals(&format!("{float:.decimals$e}")))
        })
    }

    pub fn extent(&self) -> Extent {
        let count = |digits: i64| u16::try_from(digits.max(0)).unwrap_or(u16::MAX);
        let written_digits = self.len() - self.leading_zeros();
        let magnitude = if written_digits == 0 { 0 } else { self.magnitude() };
        let fits_double = if written_digits <= DOUBLE_DIGITS && magnitude.abs() < 300 {
            true
        } else if self.is_whole() {
            // A double holds some larger integers exactly, but would print them with other digits.
            self.text.parse::<i64>().is_ok_and(|whole| whole.unsigned_abs() <= 1 << 53)
        } else {
            self.survives::<f64>()
        };
        Extent {
            dimensions: 0,
            whole_digits: count(magnitude),
            scale: count(self.fraction.len() as i64 - self.exponent.unwrap_or(0)),
            beyond_double: !fits_double,
        }
    }

    /// The value times ten to the power of `scale`, if that is a whole number.
    fn scaled(&self, scale: u8) -> Option<i128> {
        let (mut value, mut digits) = (0_i128, 0_i64);
        for digit in self.significant() {
            value = value.checked_mul(10)?.checked_add(i128::from(digit - b'0'))?;
            digits += 1;
        }
        if digits > 0 {
            let zeros = u32::try_from(self.magnitude() + i64::from(scale) - digits).ok()?;
            value = value.checked_mul(10_i128.checked_pow(zeros)?)?;
        }
        Some(if self.negative { -value } else { value })
    }

    fn write_plain(&self, out: &mut String) {
        if self.is_zero() {
            return out.push('0');
        }
        if self.negative {
            out.push('-');
        }
        let zeros = |count: i64| std::iter::repeat_n('0', usize::try_from(count).unwrap_or(0));
        let magnitude = self.magnitude();
        if magnitude <= 0 {
            out.push_str("0.");
            out.extend(zeros(-magnitude));
        }
        let mut written = 0;
        for digit in self.significant() {
            if written == magnitude && magnitude > 0 {
                out.push('.');
            }
            out.push(char::from(digit));
            written += 1;
        }
        out.extend(zeros(magnitude - written));
    }
}

fn is_not_finite(text: &str) -> bool {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|name| name.eq_ignore_ascii_case(word))
}

/// Whether untyped text is a number and nothing else. `007`, `+49` and `1E5` are more likely codes.
pub fn is_plain(text: &str) -> bool {
    Number::parse(text).is_some_and(|number| {
        let has_digits_around_point = !number.whole.is_empty() && (number.fraction.is_empty() != text.contains('.'));
        let is_code = number.exponent.is_some() && number.fraction.is_empty() && !text[1..].contains(['+', '-']);
        has_digits_around_point && !is_code && !text.starts_with('+') && !matches!(number.whole, [b'0', _, ..])
    })
}

pub fn is_plain_whole(text: &str) -> bool {
    matches!(split_digits(text.strip_prefix('-').unwrap_or(text).as_bytes()), ([b'1'..=b'9', ..], [])) || text == "0"
}

/// The narrowest type for the number in this text.
pub fn profile(text: &str) -> Profile {
    let Some(number) = Number::parse(text) else {
        return if is_not_finite(text) { Profile::any(Type::Double) } else { Profile::of(Type::Text) };
    };
    let extent = number.extent();
    let ty = match (number.is_whole(), extent.beyond_double) {
        (true, false) => Type::BigInt,
        (true, true) if text.parse::<i64>().is_ok() => Type::BigInt,
        (false, false) => Type::Double,
        (_, true) => extent.widest_decimal(0),
    };
    Profile { ty, extent }
}

pub fn to_integer<T: FromStr + TryFrom<i128>>(text: &str) -> Option<T> {
    text.parse().ok().or_else(|| Number::parse(text)?.scaled(0)?.try_into().ok())
}

pub fn to_decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    Number::parse(text)?.scaled(scale).filter(|value| value.unsigned_abs() < 10_u128.pow(precision.into()))
}

/// The nearest number with the type's digits after the point. A half goes away from zero.
pub fn round(text: &str, ty: Type) -> Option<String> {
    let (number, mut rounded) = (Number::parse(text)?, String::new());
    let scale = match ty {
        Type::Real => return text.parse::<f32>().ok().filter(|it| it.is_finite()).map(|it| it.to_string()),
        Type::Double => return text.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| it.to_string()),
        Type::Decimal { scale, .. } => scale,
        _ => 0,
    };
    let Ok(kept) = usize::try_from(number.magnitude() + i64::from(scale)) else { return Some("0".to_owned()) };
    let mut digits = number.significant().chain(std::iter::repeat(b'0')).map(|digit| i128::from(digit - b'0'));
    let cut = digits.by_ref().take(kept).try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit))?;
    let unscaled = cut.checked_add((digits.next()? >= 5).into())?;
    write_decimal(if number.negative { -unscaled } else { unscaled }, scale.cast_signed(), &mut rounded);
    Some(rounded)
}

pub fn fits_float<F: FromStr + LowerExp>(text: &str) -> bool {
    Number::parse(text).map_or_else(|| is_not_finite(text), |number| number.survives::<F>())
}

/// Writes the shortest plain decimal with this value.
pub fn write_exact(text: &str, out: &mut String) {
    match Number::parse(text) {
        _ if is_plain_whole(text) => out.push_str(text),
        Some(number) => number.write_plain(out),
        None => out.push_str(text),
    }
}

/// Like [`write_exact`], but a number that loads as a double is written as that double would be.
pub fn write_canonical(text: &str, out: &mut String) {
    let as_double = || text.parse::<f64>().ok().filter(|_| profile(text).ty == Type::Double);
    match (!is_plain_whole(text)).then(as_double).flatten() {
        Some(double) => write_float(double, out),
        None => write_exact(text, out),
    }
}

pub fn write_float<F: Into<f64> + std::fmt::Display + Copy>(float: F, out: &mut String) {
    match float.into() {
        0.0 => out.push('0'),
        f64::INFINITY => out.push_str("Infinity"),
        f64::NEG_INFINITY => out.push_str("-Infinity"),
        _ => drop(write!(out, "{float}")),
    }
}

pub fn write_decimal(unscaled: i128, scale: i8, out: &mut String) {
    write_exact(&format!("{unscaled}e{}", -i32::from(scale)), out);
}
