//! A value in a row of the log, as the binary protocol would give it.

use jiff::Timestamp;
use jiff::tz::Offset;
use mysql::Value;

use super::bytes::Bytes;
use super::json;
use crate::types::{Column, Kind};

/// How the log lays a column's values out. Each number is a count of bytes, except for times, where it counts
/// fractional digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Integer(usize),
    Year,
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Bits(usize),
    Date,
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    /// The formats from before MySQL had fractional seconds.
    OldTime,
    OldDateTime,
    OldTimestamp,
    /// MariaDB 5.3's formats with fractions. The log gives them the same type codes as the three above.
    ScaledTime(usize),
    ScaledDateTime(usize),
    ScaledTimestamp(usize),
    /// An enum's index, or a set's bits.
    Choice(usize),
    /// Each value is prefixed by its length, which takes this many bytes.
    String(usize),
    Compressed(usize),
    Json(usize),
}

impl Layout {
    /// From a column's type, and the details that a table's event has for it.
    pub fn read(code: u8, details: &mut Bytes<'_>) -> Option<Self> {
        let mut next = || details.little(1).map(|byte| byte as usize);
        let for_length = |longest: usize| 1 + usize::from(longest > 255);
        Some(match code {
            1 => Self::Integer(1),
            2 => Self::Integer(2),
            9 => Self::Integer(3),
            3 => Self::Integer(4),
            8 => Self::Integer(8),
            13 => Self::Year,
            4 => next().map(|_| Self::Float)?,
            5 => next().map(|_| Self::Double)?,
            246 => Self::Decimal { precision: next()?, scale: next()? },
            16 => Self::Bits(usize::from(next()? > 0) + next()?),
            10 | 14 => Self::Date,
            19 => Self::Time(next().filter(|digits| *digits <= 6)?),
            18 => Self::DateTime(next().filter(|digits| *digits <= 6)?),
            17 => Self::Timestamp(next().filter(|digits| *digits <= 6)?),
            11 => Self::OldTime,
            12 => Self::OldDateTime,
            7 => Self::OldTimestamp,
            15 | 253 => Self::String(for_length(next()? | next()? << 8)),
            141 => Self::Compressed(for_length(next()? | next()? << 8)),
            242 | 249..=252 | 255 => Self::String(next()?),
            140 => Self::Compressed(next()?),
            245 => Self::Json(next()?),
            // The real type comes first. Two of its bits, inverted, belong to a long CHAR's length.
            247 | 248 | 254 => match (next()?, next()?) {
                (247 | 248, size) => Self::Choice(size),
                (real, low) => Self::String(for_length(low | (!real & 0x30) << 4)),
            },
            _ => return None,
        })
    }

    pub fn is_old(self) -> bool {
        matches!(self, Self::OldTime | Self::OldDateTime | Self::OldTimestamp)
    }

    /// Only the catalog knows whether an old time has fractions.
    pub fn of_column(self, column: &Column) -> Self {
        let digits =
            || column.declared.split_once('(')?.1.get(..1)?.parse().ok().filter(|digits| (1..=6).contains(digits));
        match self {
            Self::OldTime => digits().map_or(self, Self::ScaledTime),
            Self::OldDateTime => digits().map_or(self, Self::ScaledDateTime),
            Self::OldTimestamp => digits().map_or(self, Self::ScaledTimestamp),
            _ => self,
        }
    }

    /// Whether a column of this kind can have this layout. If not, the known columns are out of date.
    pub fn suits(self, kind: &Kind, declared: &str) -> bool {
        match (self, kind) {
            (Self::Integer(bytes), Kind::Integer { .. }) => {
                declared.starts_with(["", "tiny", "small", "medium", "int", "", "", "", "big"][bytes])
            }
            (Self::Decimal { precision, scale }, Kind::Decimal(_)) => {
                declared.starts_with(&format!("decimal({precision},{scale})"))
            }
            (Self::Year, Kind::Integer { .. })
            | (Self::Float, Kind::Float)
            | (Self::Double, Kind::Double)
            | (Self::Bits(_), Kind::Bits(_))
            | (Self::Date, Kind::Date)
            | (Self::Time(_) | Self::OldTime | Self::ScaledTime(_), Kind::Time)
            | (Self::DateTime(_) | Self::OldDateTime | Self::ScaledDateTime(_), Kind::DateTime)
            | (Self::Timestamp(_) | Self::OldTimestamp | Self::ScaledTimestamp(_), Kind::Timestamp)
            | (Self::Choice(_), Kind::Enum(_) | Kind::Set(_))
            | (Self::Json(_), Kind::Json) => true,
            (Self::String(_) | Self::Compressed(_), _) => matches!(
                kind,
                Kind::Text | Kind::Binary(_) | Kind::Json | Kind::Geometry | Kind::Uuid | Kind::Address(_)
            ),
            _ => false,
        }
    }

    pub fn skip(self, bytes: &mut Bytes<'_>) -> Option<()> {
        match self {
            Self::String(size) | Self::Compressed(size) | Self::Json(size) => bytes.counted(size).map(drop),
            _ => self.value(bytes, false).map(drop),
        }
    }

    /// A string is still in its column's character set, and a choice is its number.
    #[inline]
    pub fn value(self, bytes: &mut Bytes<'_>, is_unsigned: bool) -> Option<Value> {
        Some(match self {
            Self::Integer(size) if is_unsigned => Value::UInt(bytes.little(size)?),
            Self::Integer(size) => {
                Value::Int((bytes.little(size)? << (64 - 8 * size)).cast_signed() >> (64 - 8 * size))
            }
            Self::Year => Value::UInt(bytes.little(1).map(|year| if year == 0 { 0 } else { 1900 + year })?),
            Self::Float => Value::Float(f32::from_bits(bytes.little(4)? as u32)),
            Self::Double => Value::Double(f64::from_bits(bytes.little(8)?)),
            Self::Decimal { precision, scale } => Value::Bytes(decimal(bytes, precision, scale)?.into()),
            Self::Bits(size) => Value::Bytes(bytes.take(size)?.to_vec()),
            Self::Date => bytes
                .little(3)
                .map(|date| Value::Date((date >> 9) as u16, (date >> 5 & 15) as u8, (date & 31) as u8, 0, 0, 0, 0))?,
            Self::Time(digits) => {
                let size = digits.div_ceil(2);
                let signed = bytes.big(3 + size)?.cast_signed() - (0x80_0000 << (8 * size));
                let length = signed.unsigned_abs();
                time(signed < 0, length >> (8 * size), micros(length & ((1 << (8 * size)) - 1), size))
            }
            Self::DateTime(digits) => date_time(bytes.big(5)? & 0x7f_ffff_ffff, fraction(bytes, digits)?),
            Self::Timestamp(digits) => timestamp(bytes.big(4)?, fraction(bytes, digits)?)?,
            Self::OldTimestamp => timestamp(bytes.little(4)?, 0)?,
            Self::OldTime => {
                let signed = (bytes.little(3)? << 40).cast_signed() >> 40;
                let digits = signed.unsigned_abs();
                time(signed < 0, (digits / 10_000) << 12 | (digits / 100 % 100) << 6 | (digits % 100), 0)
            }
            Self::OldDateTime => {
                let digits = bytes.little(8)?;
                let pair = |place: u32| (digits / 100_u64.pow(place) % 100) as u8;
                Value::Date((digits / 100_u64.pow(5)) as u16, pair(4), pair(3), pair(2), pair(1), pair(0), 0)
            }
            Self::ScaledTime(digits) => {
                const ZERO: i64 = 839 * 3600;
                let (seconds, micros) = scaled(bytes, [3, 4, 4, 5, 5, 5, 6][digits], digits)?;
                let signed = (seconds.cast_signed() - ZERO) * 1_000_000 + i64::from(micros);
                let (seconds, micros) = (signed.unsigned_abs() / 1_000_000, signed.unsigned_abs() % 1_000_000);
                time(signed < 0, (seconds / 3600) << 12 | (seconds / 60 % 60) << 6 | (seconds % 60), micros as u32)
            }
            Self::ScaledDateTime(digits) => {
                let (seconds, micros) = scaled(bytes, [5, 6, 6, 7, 7, 7, 8][digits], digits)?;
                let (days, hour) = (seconds / 86_400, seconds / 3600 % 24);
                date_time(days << 17 | hour << 12 | (seconds / 60 % 60) << 6 | (seconds % 60), micros)
            }
            Self::ScaledTimestamp(digits) => timestamp(bytes.big(4)?, scaled(bytes, digits.div_ceil(2), digits)?.1)?,
            Self::Choice(size) => Value::UInt(bytes.little(size)?),
            Self::String(size) => Value::Bytes(bytes.counted(size)?.to_vec()),
            Self::Compressed(size) => Value::Bytes(match bytes.counted(size)? {
                [] => Vec::new(),
                [0, plain @ ..] => plain.to_vec(),
                compressed => Bytes(compressed).inflate()?,
            }),
            Self::Json(size) => Value::Bytes(json::text(bytes.counted(size)?)?.into()),
        })
    }
}

fn micros(fraction: u64, size: usize) -> u32 {
    (fraction * 100_u64.pow(3 - size as u32)) as u32
}

fn fraction(bytes: &mut Bytes<'_>, digits: usize) -> Option<u32> {
    Some(micros(bytes.big(digits.div_ceil(2))?, digits.div_ceil(2)))
}

/// The seconds and microseconds of a number of this size, whose last digits are a fraction.
fn scaled(bytes: &mut Bytes<'_>, size: usize, digits: usize) -> Option<(u64, u32)> {
    let (number, second) = (bytes.big(size)?, 10_u64.pow(digits as u32));
    Some((number / second, (number % second * 1_000_000 / second) as u32))
}

/// From hours, six bits of minutes and six of seconds.
pub fn time(is_negative: bool, packed: u64, micros: u32) -> Value {
    let hours = packed >> 12;
    let (minute, second) = ((packed >> 6 & 63) as u8, (packed & 63) as u8);
    Value::Time(is_negative, (hours / 24) as u32, (hours % 24) as u8, minute, second, micros)
}

/// From the year times 13 plus the month, five bits of days, five of hours, and so on.
pub fn date_time(packed: u64, micros: u32) -> Value {
    let months = packed >> 22;
    let (day, hour) = ((packed >> 17 & 31) as u8, (packed >> 12 & 31) as u8);
    let (minute, second) = ((packed >> 6 & 63) as u8, (packed & 63) as u8);
    Value::Date((months / 13) as u16, (months % 13) as u8, day, hour, minute, second, micros)
}

fn timestamp(seconds: u64, micros: u32) -> Option<Value> {
    if seconds == 0 && micros == 0 {
        return Some(Value::Date(0, 0, 0, 0, 0, 0, 0));
    }
    let utc = Offset::UTC.to_datetime(Timestamp::from_second(seconds.cast_signed()).ok()?);
    let [month, day, hour, minute, second] =
        [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()].map(i8::cast_unsigned);
    Some(Value::Date(utc.year().cast_unsigned(), month, day, hour, minute, second, micros))
}

/// Each nine digits take four bytes, counted from the point. The first bit is set for a number that is not negative, and a
/// negative one has all its bits inverted.
pub fn decimal(bytes: &mut Bytes<'_>, precision: usize, scale: usize) -> Option<String> {
    const SIZES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
    let (whole, is_negative) = (precision.checked_sub(scale)?, bytes.0.first()? & 0x80 == 0);
    let groups = [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9 + scale / 9)).chain([scale % 9]);
    let mut digits = String::with_capacity(precision + 3);
    for count in groups.filter(|count| *count > 0) {
        let bits = 8 * SIZES[count];
        let flipped = if is_negative { (1 << bits) - 1 } else { 0 } ^ u64::from(digits.is_empty()) << (bits - 1);
        let group = bytes.big(SIZES[count])? ^ flipped;
        digits.extend((0..count as u32).rev().map(|place| char::from(b'0' + (group / 10_u64.pow(place) % 10) as u8)));
    }
    let (whole, fraction) = digits.split_at(whole);
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Some([if is_negative { "-" } else { "" }, whole, if fraction.is_empty() { "" } else { "." }, fraction].concat())
}
