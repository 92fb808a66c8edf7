//! Single values: what type a text has, its canonical form, and the way to and from Arrow.
//!
//! Values travel as text until their column's type is known. Every conversion between types passes through the
//! canonical text, so there is one rule for each type and none for each pair.

mod array;
mod conform;
mod from_arrow;
pub mod ids;
mod interval;
mod number;
mod order;
mod time;
mod to_arrow;
mod typed;

use std::borrow::Cow;

use alluvion_core::numeral::{self, DecimalMark};
use alluvion_core::{Extent, Form, Profile, Scalar, Type};

pub use array::spell;
pub use conform::{conform, is_number};
pub use from_arrow::{Leaf, profile_of_array};
use number::Number;
pub use number::is_plain_whole;
pub use order::Ordered;
use time::Moment;
pub use to_arrow::convert;
pub use typed::{ANY_NUMBER, TypedValues, read_typed};

/// The type that one value needs.
pub struct Reading {
    pub profile: Profile,
    /// It has digits below a microsecond, which a time column drops.
    pub finer_than_micros: bool,
}

pub fn read(form: Form, text: &str) -> Reading {
    let exact = |profile| Reading { profile, finer_than_micros: false };
    let timed = |ty, moment: Option<Moment>| Reading {
        profile: Profile::of(ty),
        finer_than_micros: moment.is_some_and(|moment| moment.is_finer_than_micros()),
    };
    match form {
        Form::Number => exact(number::profile(text)),
        Form::Bare if number::is_plain(text) => exact(number::profile(text)),
        Form::Bare if is_boolean_word(text) => exact(Profile::of(Type::Boolean)),
        Form::Bare | Form::String | Form::Marker => match Moment::recognize(text) {
            Some(moment) => timed(moment.ty(), Some(moment)),
            None => exact(Profile::of(Type::Text)),
        },
        Form::Typed(ty) if ty.is_number() => {
            let extent = Number::parse(text).map_or(Extent::ANY_FLOAT, |number| number.extent());
            exact(Profile { ty, extent: Extent { beyond_double: extent.beyond_double && !ty.is_float(), ..extent } })
        }
        Form::Typed(ty) if ty.is_temporal() => timed(ty, Moment::parse(text)),
        Form::Typed(Type::Interval) => Reading {
            profile: Profile::of(Type::Interval),
            finer_than_micros: interval::parse(text).is_some_and(|interval| interval.nanoseconds % 1000 != 0),
        },
        Form::Typed(ty) if ty.is_array() && text != "[]" => exact(Profile::any(ty)),
        Form::Typed(ty) => exact(Profile::of(ty)),
    }
}

fn is_boolean_word(text: &str) -> bool {
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false")
}

/// Parses the usual spellings of a boolean, for a field that is known to be one.
fn parse_boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_one_of(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        is_one_of(["false", "f", "no", "n", "0"]).then_some(false)
    }
}

fn parse_binary(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x").unwrap_or(text)).ok()
}

/// Whether a declared type holds this text's value exactly. JSON is checked where it is parsed.
pub fn fits(text: &str, ty: Type) -> bool {
    match ty {
        Type::Text | Type::Json => true,
        Type::Boolean => parse_boolean(text).is_some(),
        Type::SmallInt => number::to_integer::<i16>(text).is_some(),
        Type::Integer => number::to_integer::<i32>(text).is_some(),
        Type::BigInt => number::to_integer::<i64>(text).is_some(),
        Type::Decimal { precision, scale } => number::to_decimal(text, precision, scale).is_some(),
        Type::Real => number::fits_float::<f32>(text),
        Type::Double => number::fits_float::<f64>(text),
        Type::Date => Moment::parse(text).and_then(Moment::to_days).is_some(),
        Type::Time => Moment::parse(text).and_then(Moment::to_time_of_day).is_some(),
        Type::Timestamp | Type::TimestampTz => Moment::parse(text).and_then(Moment::to_micros).is_some(),
        Type::Interval => interval::parse(text).is_some(),
        Type::Uuid => uuid::Uuid::try_parse(text).is_ok(),
        Type::Binary => parse_binary(text).is_some(),
        Type::Array { .. } => array::fits(text, ty),
    }
}

/// Converts a text that does not [fit](fits) a declared number type, and returns whether the result fits. That works
/// for an unambiguous amount such as `$1,120.10`, and with `rounds` for a number with too many digits.
pub fn to_declared_number(text: &str, ty: Type, rounds: bool, out: &mut String) -> bool {
    out.clear();
    let amount = numeral::parse_amount(text.trim()).filter(|_| Number::parse(text).is_none());
    match amount.map(|amount| (amount.under(DecimalMark::Point), amount.under(DecimalMark::Comma), amount.has_mark())) {
        Some((Some(number), None, _) | (None, Some(number), _) | (Some(number), _, false)) => number.write_plain(out),
        _ => out.push_str(text),
    }
    if let Some(rounded) = (rounds && !fits(out, ty)).then(|| number::round(out, ty)).flatten() {
        *out = rounded;
    }
    ty.is_number() && fits(out, ty)
}

/// Whether a delete flag says that its record is deleted; none if it is neither a flag nor a time.
pub fn is_deleted(text: &str) -> Option<bool> {
    // Go, .NET, MySQL and columns that cannot be null have these for "never".
    const NEVER: [&str; 4] = ["0000-00-00", "0001-01-01", "1970-01-01", "9999-12-31"];
    if text.is_empty() || NEVER.iter().any(|day| text.starts_with(day)) {
        return Some(false);
    }
    let as_epoch = || Number::parse(text).map(|number| !number.is_zero());
    parse_boolean(text).or_else(as_epoch).or_else(|| Moment::parse(text).map(|_| true))
}

/// The microseconds since 1970 of a date or a time, which is in UTC unless it says otherwise.
pub fn to_micros(text: &str) -> Option<i64> {
    Moment::recognize(text)?.to_micros()
}

/// The text that a mask hashes. Text is as written, and a number is canonical, so that `1` and `1.0` stay one key.
pub fn spelled_for_hash(scalar: Scalar<'_>) -> Cow<'_, str> {
    if scalar.form != Form::Number {
        return scalar.as_written().into();
    }
    let mut canonical = String::new();
    number::write_exact(scalar.text, &mut canonical);
    canonical.into()
}

/// Writes the text by which a key value is compared, stored and hashed, and gives the form that this text has.
///
/// It stays the same when the column widens: `1.0` is `1`, and a timestamp at midnight is its date.
pub fn write_key(scalar: Scalar<'_>, out: &mut String) -> Form {
    const TEXT: Form = Form::Typed(Type::Text);
    let Scalar { form, text, .. } = scalar;
    let moment = match form {
        Form::Bare | Form::String => Moment::recognize(text),
        Form::Typed(ty) if ty.is_temporal() => Moment::parse(text).and_then(|moment| moment.as_type(ty)),
        _ => None,
    };
    if let Some(moment) = moment {
        moment.without_midnight().write(out);
        // Two keys must not become one by losing digits.
        return if moment.is_finer_than_micros() { TEXT } else { Form::Typed(moment.ty()) };
    }
    match form {
        Form::Bare if number::is_plain_whole(text) && scalar.as_written().trim() == text => {
            out.push_str(text);
            return Form::Number;
        }
        Form::Bare | Form::String | Form::Marker => {
            out.push_str(scalar.as_written());
            return TEXT;
        }
        Form::Number => number::write_canonical(text, out),
        Form::Typed(ty) if ty.is_number() => number::write_exact(text, out),
        Form::Typed(Type::Boolean) => out.push_str(if parse_boolean(text) == Some(true) { "true" } else { "false" }),
        Form::Typed(Type::Uuid) => out.push_str(&uuid::Uuid::try_parse(text).unwrap_or_default().to_string()),
        Form::Typed(Type::Binary) => out.push_str(&hex::encode(parse_binary(text).unwrap_or_default())),
        Form::Typed(Type::Interval) => interval::write(interval::parse(text).unwrap_or_default(), out),
        Form::Typed(_) => out.push_str(text),
    }
    form
}

#[cfg(test)]
mod tests {
    use super::*;

    fn type_of(form: Form, text: &str) -> String {
        read(form, text).profile.ty.to_string()
    }

    fn key(form: Form, text: &str) -> String {
        let mut out = String::new();
        write_key(Scalar::new(form, text), &mut out);
        out
    }

    #[test]
    fn a_number_gets_the_first_type_that_holds_it_exactly() {
        for (text, ty) in [
            ("9223372036854775807", "bigint"),
            ("-9223372036854775808", "bigint"),
            ("9223372036854775808", "decimal(38,0)"),
            ("123456789012345678901234567890123456789", "text"),
            ("1.10", "double"),
            ("0.30000000000000004", "double"),
            ("0.10000000000000001", "double"),
            ("5e-324", "double"),
            ("1e300", "double"),
            ("0.123456789012345678", "decimal(38,18)"),
            ("1e400", "text"),
            ("1e-400", "text"),
            ("1e99999999999999999999", "text"),
            ("NaN", "double"),
        ] {
            assert_eq!(type_of(Form::Number, text), ty, "{text}");
        }
    }

    #[test]
    fn codes_that_resemble_numbers_or_dates_are_text() {
        for text in ["00731", "+4930123", "1E5", "1.", "-", "0x1F", "2025-02-30", "0000-00-00", "12:30", "24:00:00", ""]
        {
            assert_eq!(type_of(Form::Bare, text), "text", "{text}");
        }
        assert_eq!(type_of(Form::String, "12"), "text");
        assert_eq!(type_of(Form::Bare, "1.25E+01"), "double");
        assert_eq!(type_of(Form::String, "2025-01-31 10:00+0530"), "timestamptz");
    }

    #[test]
    fn a_key_has_one_text_whatever_its_spelling_or_width() {
        assert_eq!([key(Form::Number, "1.0"), key(Form::Number, "10e-1"), key(Form::String, "1")], ["1", "1", "1"]);
        assert_eq!(key(Form::Number, "-0.0"), "0");
        assert_eq!(key(Form::Number, "1.5e-7"), "0.00000015");
        assert_eq!(key(Form::Bare, "1.10"), "1.10");
        assert_eq!(key(Form::String, "2025-01-31T00:00:00"), "2025-01-31");
        assert_eq!(key(Form::String, "2025-01-31 10:00:00.50+01:00"), "2025-01-31T09:00:00.5Z");
    }

    #[test]
    fn a_declared_type_never_rounds() {
        let money = Type::Decimal { precision: 4, scale: 2 };
        assert!(fits("12.500", money) && !fits("1.005", money) && !fits("100", money));
        assert!(fits("2.0", Type::BigInt) && !fits("1.5", Type::BigInt) && !fits("40000", Type::SmallInt));
        assert!(fits("0.1", Type::Real) && !fits("16777217", Type::Real) && !fits("9007199254740993", Type::Double));
        assert!(fits("2025-01-31T00:00:00", Type::Date) && !fits("2025-01-31T10:00:00", Type::Date));
    }
}
