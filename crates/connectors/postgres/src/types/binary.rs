//! The binary form of COPY: its constants, and reading its values into Arrow builders.

use std::fmt::Write;
use std::sync::Arc;

use alluvion_core::Type;
use arrow_array::ArrayRef;
use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder, Float64Builder,
    Int16Builder, Int32Builder, Int64Builder, IntervalMonthDayNanoBuilder, StringBuilder, Time64MicrosecondBuilder,
    TimestampMicrosecondBuilder,
};
use arrow_buffer::IntervalMonthDayNano;
use jiff::Timestamp;

use super::{Kind, PgType, text};

/// The start of a binary COPY: the signature, no flags and no extension.
pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// Postgres counts from 2000, and Arrow from 1970.
pub const EPOCH_DAYS: i32 = 10_957;
const DAY_MICROS: i64 = 86_400_000_000;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * DAY_MICROS;

pub enum Builder {
    Bool(BooleanBuilder),
    Int2(Int16Builder),
    Int4(Int32Builder),
    Int8(Int64Builder),
    Oid(Int64Builder),
    Float4(Float32Builder),
    Float8(Float64Builder),
    Decimal(Decimal128Builder, u8),
    Money(Decimal128Builder),
    /// A `numeric` that may not fit any decimal type, kept as text.
    Numeric(StringBuilder),
    Date(Date32Builder),
    Time(Time64MicrosecondBuilder),
    Timestamp(TimestampMicrosecondBuilder, &'static str),
    Interval(IntervalMonthDayNanoBuilder),
    Uuid(StringBuilder),
    Bytea(BinaryBuilder),
    /// The number is the length of a prefix to skip, such as `jsonb`'s version byte.
    Text(StringBuilder, usize),
}

pub enum Pushed {
    Held,
    /// The value does not fit the Arrow type, so the builder got a null. This is the value's canonical text.
    Exception(String),
}

impl Builder {
    /// None for a type that has to be fetched as text.
    pub fn new(ty: &PgType) -> Option<Self> {
        let arrow = || ty.ty.arrow();
        Some(match (&ty.kind, ty.ty) {
            (Kind::Bool, _) => Self::Bool(Default::default()),
            (Kind::Int2, _) => Self::Int2(Default::default()),
            (Kind::Int4, _) => Self::Int4(Default::default()),
            (Kind::Int8, _) => Self::Int8(Default::default()),
            (Kind::Oid, _) => Self::Oid(Default::default()),
            (Kind::Float4, _) => Self::Float4(Default::default()),
            (Kind::Float8, _) => Self::Float8(Default::default()),
            (Kind::Numeric, Type::Decimal { scale, .. }) => {
                Self::Decimal(Decimal128Builder::new().with_data_type(arrow()), scale)
            }
            (Kind::Numeric, _) => Self::Numeric(Default::default()),
            (Kind::Money, _) => Self::Money(Decimal128Builder::new().with_data_type(arrow())),
            (Kind::Date, _) => Self::Date(Default::default()),
            (Kind::Time, _) => Self::Time(Default::default()),
            (Kind::Timestamp, ty) => {
                let zone = if ty == Type::TimestampTz { "Z" } else { "" };
                Self::Timestamp(TimestampMicrosecondBuilder::new().with_data_type(arrow()), zone)
            }
            (Kind::Interval, _) => Self::Interval(Default::default()),
            (Kind::Uuid, _) => Self::Uuid(Default::default()),
            (Kind::Bytea, _) => Self::Bytea(Default::default()),
            (Kind::Text, _) => Self::Text(Default::default(), 0),
            (Kind::Jsonb, _) => Self::Text(Default::default(), 1),
            (Kind::Other | Kind::Array { .. }, _) => return None,
        })
    }

    /// None if the bytes are no value of the type.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Option<Pushed> {
        let int8 = || bytes.try_into().ok().map(i64::from_be_bytes);
        match self {
            Self::Bool(values) => values.append_value(*bytes.first()? != 0),
            Self::Int2(values) => values.append_value(i16::from_be_bytes(bytes.try_into().ok()?)),
            Self::Int4(values) => values.append_value(i32::from_be_bytes(bytes.try_into().ok()?)),
            Self::Int8(values) => values.append_value(int8()?),
            Self::Oid(values) => values.append_value(u32::from_be_bytes(bytes.try_into().ok()?).into()),
            Self::Float4(values) => values.append_value(f32::from_be_bytes(bytes.try_into().ok()?)),
            Self::Float8(values) => values.append_value(f64::from_be_bytes(bytes.try_into().ok()?)),
            Self::Money(values) => values.append_value(int8()?.into()),
            Self::Decimal(values, scale) => match Numeric::read(bytes)? {
                number if let Some(unscaled) = number.unscaled(*scale) => values.append_value(unscaled),
                number => return self.except(number.text()),
            },
            Self::Numeric(values) => values.append_value(Numeric::read(bytes)?.text()),
            Self::Date(values) => values.append_value(match i32::from_be_bytes(bytes.try_into().ok()?) {
                i32::MAX => i32::MAX,
                i32::MIN => -i32::MAX,
                days => days.checked_add(EPOCH_DAYS)?,
            }),
            Self::Time(_) if int8()? == DAY_MICROS => return self.except("24:00:00".to_owned()),
            Self::Time(values) => values.append_value(int8()?),
            Self::Timestamp(values, zone) => match int8()? {
                i64::MAX => values.append_value(i64::MAX),
                i64::MIN => values.append_value(-i64::MAX),
                micros if micros < i64::MAX - EPOCH_MICROS => values.append_value(micros + EPOCH_MICROS),
                micros => {
                    let text = far_timestamp(micros, zone)?;
                    return self.except(text);
                }
            },
            Self::Interval(values) => {
                let (micros, rest) = bytes.split_first_chunk()?;
                let (days, months) = rest.split_first_chunk()?;
                let (micros, days) = (i64::from_be_bytes(*micros), i32::from_be_bytes(*days));
                match (i32::from_be_bytes(months.try_into().ok()?), days, micros) {
                    (months, ..) if let Some(nanos) = micros.checked_mul(1000) => {
                        values.append_value(IntervalMonthDayNano::new(months, days, nanos));
                    }
                    (i32::MAX, i32::MAX, i64::MAX) => return self.except("infinity".to_owned()),
                    (i32::MIN, i32::MIN, i64::MIN) => return self.except("-infinity".to_owned()),
                    (months, ..) => return self.except(text::interval(months.into(), days.into(), micros.into())),
                }
            }
            Self::Uuid(values) => {
                values.append_value(
                    uuid::Uuid::from_slice(bytes).ok()?.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()),
                );
            }
            Self::Bytea(values) => values.append_value(bytes),
            Self::Text(values, skipped) => {
                values.append_value(simdutf8::basic::from_utf8(bytes.get(*skipped..)?).ok()?)
            }
        }
        Some(Pushed::Held)
    }

    fn except(&mut self, text: String) -> Option<Pushed> {
        self.push_null();
        Some(Pushed::Exception(text))
    }

    pub fn push_null(&mut self) {
        match self {
            Self::Bool(values) => values.append_null(),
            Self::Int2(values) => values.append_null(),
            Self::Int4(values) => values.append_null(),
            Self::Int8(values) | Self::Oid(values) => values.append_null(),
            Self::Float4(values) => values.append_null(),
            Self::Float8(values) => values.append_null(),
            Self::Decimal(values, _) | Self::Money(values) => values.append_null(),
            Self::Date(values) => values.append_null(),
            Self::Time(values) => values.append_null(),
            Self::Timestamp(values, _) => values.append_null(),
            Self::Interval(values) => values.append_null(),
            Self::Bytea(values) => values.append_null(),
            Self::Numeric(values) | Self::Uuid(values) | Self::Text(values, _) => values.append_null(),
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        let values: &mut dyn ArrayBuilder = match self {
            Self::Bool(values) => values,
            Self::Int2(values) => values,
            Self::Int4(values) => values,
            Self::Int8(values) | Self::Oid(values) => values,
            Self::Float4(values) => values,
            Self::Float8(values) => values,
            Self::Decimal(values, _) | Self::Money(values) => values,
            Self::Date(values) => values,
            Self::Time(values) => values,
            Self::Timestamp(values, _) => values,
            Self::Interval(values) => values,
            Self::Bytea(values) => values,
            Self::Numeric(values) | Self::Uuid(values) | Self::Text(values, _) => values,
        };
        shrunk(values.finish())
    }
}

/// Frees spare capacity. Builders grow by doubling, and their arrays may stay in memory for a long time.
pub fn shrunk(mut array: ArrayRef) -> ArrayRef {
    if let Some(own) = Arc::get_mut(&mut array) {
        own.shrink_to_fit();
    }
    array
}

/// The last thirty years that Postgres can hold lie past Arrow's. The calendar repeats every 400 years.
fn far_timestamp(micros: i64, zone: &str) -> Option<String> {
    const CYCLE: i64 = 146_097 * DAY_MICROS;
    let near = Timestamp::from_microsecond(micros % CYCLE + EPOCH_MICROS).ok()?.to_string();
    let (year, rest) = near.trim_end_matches('Z').split_once('-')?;
    Some(format!("+{}-{rest}{zone}", year.parse::<i64>().ok()? + micros / CYCLE * 400))
}

/// Digits in base 10,000, the first of which counts 10,000 to the power of `weight`.
struct Numeric<'b> {
    weight: i32,
    sign: u16,
    scale: usize,
    digits: &'b [[u8; 2]],
}

impl<'b> Numeric<'b> {
    const NEGATIVE: u16 = 0x4000;

    fn read(bytes: &'b [u8]) -> Option<Self> {
        let ([_, weight, sign, scale], digits) = bytes.as_chunks().0.split_first_chunk()?;
        let (weight, scale) = (i16::from_be_bytes(*weight).into(), u16::from_be_bytes(*scale).into());
        Some(Self { weight, sign: u16::from_be_bytes(*sign), scale, digits })
    }

    fn digit(&self, power: i32) -> u16 {
        let place = usize::try_from(self.weight - power).ok();
        place.and_then(|place| self.digits.get(place)).map_or(0, |digit| u16::from_be_bytes(*digit))
    }

    /// None for NaN and infinity.
    fn unscaled(&self, scale: u8) -> Option<i128> {
        let (whole_groups, odd_digits) = (i32::from(scale / 4), u32::from(scale % 4));
        let mut unscaled = 0_i128;
        for power in (-whole_groups..=self.weight).rev() {
            unscaled = unscaled.checked_mul(10_000)?.checked_add(self.digit(power).into())?;
        }
        let last = self.digit(-whole_groups - 1) / 10_u16.pow(4 - odd_digits);
        unscaled = unscaled.checked_mul(10_i128.pow(odd_digits))?.checked_add(last.into())?;
        match self.sign {
            0 => Some(unscaled),
            Self::NEGATIVE => Some(-unscaled),
            _ => None,
        }
    }

    fn text(&self) -> String {
        let mut text = match self.sign {
            0 => String::new(),
            Self::NEGATIVE => "-".to_owned(),
            0xD000 => return "Infinity".to_owned(),
            0xF000 => return "-Infinity".to_owned(),
            _ => return "NaN".to_owned(),
        };
        let top = self.weight.max(0);
        let _ = write!(text, "{}", self.digit(top));
        for power in (0..top).rev() {
            let _ = write!(text, "{:04}", self.digit(power));
        }
        if self.scale > 0 {
            text.push('.');
            let end = text.len() + self.scale;
            for place in 1..=self.scale.div_ceil(4) as i32 {
                let _ = write!(text, "{:04}", self.digit(-place));
            }
            text.truncate(end);
        }
        text
    }
}
