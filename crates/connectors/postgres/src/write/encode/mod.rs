//! Arrow values in Postgres's binary form. An encoder is chosen once for each column of a batch.

mod array;
mod json;
mod numeric;

use alluvion_core::Error;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_buffer::{IntervalMonthDayNano, NullBuffer};
use arrow_schema::DataType;

use crate::types::binary::{EPOCH_DAYS, EPOCH_MICROS};
use crate::types::{Kind, PgType};

const NUL_RULE: &str = "held a NUL character, which Postgres cannot store; it became U+FFFD";

/// Postgres's ranges start in 4714 BC, and end after the years 5874897 and 294276.
const DAYS: std::ops::Range<i32> = -2_451_545..2_145_031_949;
const MICROS: std::ops::Range<i64> = -211_813_488_000_000_000..9_223_371_331_200_000_000;

/// The server takes nothing longer.
const LONGEST_VALUE: usize = (1 << 30) - 1024;

#[derive(Default)]
pub struct Output {
    pub bytes: Vec<u8>,
    /// The rules by which the current value was adjusted.
    pub rules: Vec<&'static str>,
}

impl Output {
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn note(&mut self, rule: &'static str) {
        if !self.rules.contains(&rule) {
            self.rules.push(rule);
        }
    }
}

/// Describes a value that Postgres cannot hold. The text follows "column c has".
#[derive(Debug, Clone, Copy)]
pub struct Unfit(&'static str);

impl Unfit {
    pub fn in_column(self, column: &str) -> Error {
        Error::data(format!("column {column} has {}, which Postgres cannot hold", self.0))
            .hint("declare the field as `type: text`, or `exclude` it")
    }
}

type Written = Result<(), Unfit>;
type WriteValue<'a> = Box<dyn Fn(usize, &mut Output) -> Written + 'a>;

pub struct Encoder<'a> {
    nulls: Option<&'a NullBuffer>,
    value: WriteValue<'a>,
}

impl<'a> Encoder<'a> {
    /// None if these values cannot be encoded directly in the target type's binary form.
    pub fn new(values: &'a ArrayRef, target: &PgType) -> Option<Self> {
        let value = match values.data_type() {
            DataType::Utf8 => from_text(values, &target.kind)?,
            _ => from_arrow(values, target)?,
        };
        Some(Self { nulls: values.nulls(), value })
    }

    /// Sends text as it is, for the server to cast to the type.
    pub fn for_cast(values: &'a ArrayRef) -> Option<Self> {
        Some(Self { nulls: values.nulls(), value: from_text(values, &Kind::Text)? })
    }

    /// Writes the value's length, and then the value.
    #[inline]
    pub fn write(&self, row: usize, output: &mut Output) -> Written {
        output.put(&(-1_i32).to_be_bytes());
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(());
        }
        let start = output.bytes.len();
        (self.value)(row, output)?;
        let length = output.bytes.len() - start;
        if length > LONGEST_VALUE {
            return Err(Unfit("a value of over 1 GiB"));
        }
        output.bytes[start - 4..start].copy_from_slice(&(length as u32).to_be_bytes());
        Ok(())
    }
}

fn from_text<'a>(values: &'a ArrayRef, kind: &Kind) -> Option<WriteValue<'a>> {
    let texts = values.as_string_opt::<i32>()?;
    let offsets = texts.value_offsets();
    let has_nul = || texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize].contains(&0);
    let write: fn(&str, &mut Output) -> Written = match kind {
        Kind::Text if has_nul() => write_without_nul,
        Kind::Text => |text, output| put(output, text.as_bytes()),
        Kind::Jsonb => json::write,
        Kind::Numeric => numeric::write_text,
        Kind::Uuid => {
            |text, output| put(output, uuid::Uuid::try_parse(text).map_err(|_| Unfit("a malformed UUID"))?.as_bytes())
        }
        _ => return None,
    };
    Some(Box::new(move |row, output| write(texts.value(row), output)))
}

fn from_arrow<'a>(values: &'a ArrayRef, target: &PgType) -> Option<WriteValue<'a>> {
    match (&target.kind, values.data_type()) {
        (Kind::Bool, _) => {
            let flags = values.as_boolean_opt()?;
            Some(Box::new(|row, output| put(output, &[flags.value(row).into()])))
        }
        (Kind::Bytea, _) => {
            let blobs = values.as_binary_opt::<i32>()?;
            Some(Box::new(|row, output| put(output, blobs.value(row))))
        }
        (Kind::Int2, _) => fixed::<Int16Type, _>(values, |number| Ok(number.to_be_bytes())),
        (Kind::Int4, _) => fixed::<Int32Type, _>(values, |number| Ok(number.to_be_bytes())),
        (Kind::Int8, _) => fixed::<Int64Type, _>(values, |number| Ok(number.to_be_bytes())),
        (Kind::Float4, _) => fixed::<Float32Type, _>(values, |number| Ok(number.to_be_bytes())),
        (Kind::Float8, _) => fixed::<Float64Type, _>(values, |number| Ok(number.to_be_bytes())),
        (Kind::Time, _) => fixed::<Time64MicrosecondType, _>(values, |micros| Ok(micros.to_be_bytes())),
        (Kind::Date, _) => fixed::<Date32Type, _>(values, date),
        (Kind::Timestamp, _) => fixed::<TimestampMicrosecondType, _>(values, timestamp),
        (Kind::Interval, _) => fixed::<IntervalMonthDayNanoType, _>(values, interval),
        (Kind::Oid, _) => fixed::<Int64Type, _>(values, |oid| {
            u32::try_from(oid).map(u32::to_be_bytes).map_err(|_| Unfit("a number beyond the range of oid"))
        }),
        (Kind::Money, own) if *own == target.ty.arrow() => fixed::<Decimal128Type, _>(values, |cents| {
            i64::try_from(cents).map(i64::to_be_bytes).map_err(|_| Unfit("an amount beyond the range of money"))
        }),
        (Kind::Numeric, DataType::Decimal128(_, scale)) => {
            let (numbers, scale) = (values.as_primitive_opt::<Decimal128Type>()?, u8::try_from(*scale).ok()?);
            Some(Box::new(move |row, output| numeric::write_decimal(numbers.value(row), scale, output)))
        }
        (Kind::Array { element, .. }, DataType::List(_)) if element.native.is_none() => array::encoder(values, element),
        _ => None,
    }
}

#[inline]
fn put(output: &mut Output, bytes: &[u8]) -> Written {
    output.put(bytes);
    Ok(())
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    values: &ArrayRef,
    bytes: impl Fn(T::Native) -> Result<[u8; N], Unfit> + 'static,
) -> Option<WriteValue<'_>> {
    let values = values.as_primitive_opt::<T>()?.values();
    Some(Box::new(move |row, output| put(output, &bytes(values[row])?)))
}

fn write_without_nul(text: &str, output: &mut Output) -> Written {
    for (at, piece) in text.split('\0').enumerate() {
        if at > 0 {
            output.put("\u{FFFD}".as_bytes());
            output.note(NUL_RULE);
        }
        output.put(piece.as_bytes());
    }
    Ok(())
}

fn date(days: i32) -> Result<[u8; 4], Unfit> {
    let stored = match days {
        i32::MAX => Some(i32::MAX),
        _ if days == -i32::MAX => Some(i32::MIN),
        _ => days.checked_sub(EPOCH_DAYS).filter(|days| DAYS.contains(days)),
    };
    stored.map(i32::to_be_bytes).ok_or(Unfit("a date before 4714 BC or after the year 5874897"))
}

fn timestamp(micros: i64) -> Result<[u8; 8], Unfit> {
    let stored = match micros {
        i64::MAX => Some(i64::MAX),
        _ if micros == -i64::MAX => Some(i64::MIN),
        _ => micros.checked_sub(EPOCH_MICROS).filter(|micros| MICROS.contains(micros)),
    };
    stored.map(i64::to_be_bytes).ok_or(Unfit("a timestamp before 4714 BC"))
}

fn interval(value: IntervalMonthDayNano) -> Result<[u8; 16], Unfit> {
    let mut bytes = [0; 16];
    bytes[..8].copy_from_slice(&(value.nanoseconds / 1000).to_be_bytes());
    bytes[8..12].copy_from_slice(&value.days.to_be_bytes());
    bytes[12..].copy_from_slice(&value.months.to_be_bytes());
    Ok(bytes)
}
