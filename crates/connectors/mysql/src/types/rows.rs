//! Collects rows from a query or from the log into blocks, which are alike whichever way they came.

use std::sync::Arc;

use alluvion_core::{
    Block, Change, ColumnOptions, Error, Logged, NativeType, Records, Result, Table, Type, TypedColumn, TypedRows,
};
use alluvion_source_kit::is_named;
use arrow_array::builder::{
    BinaryBuilder, Decimal128Builder, Float32Builder, Float64Builder, Int64Builder, StringBuilder,
};
use arrow_array::types::{Date32Type, Int16Type, Int32Type, Time64MicrosecondType, TimestampMicrosecondType};
use arrow_array::{ArrayRef, BooleanArray};
use mysql::Value;

use super::geometry::geo_json;
use super::{Column, Kind};

const DAY: i64 = 86_400_000_000;

enum Values {
    /// Integers, flags, and counts of days or microseconds.
    Whole(Int64Builder),
    Decimal(Decimal128Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
}

struct Collector {
    name: String,
    kind: Kind,
    values: Values,
    /// An invalid date, such as `0000-00-00`, turns the column into text instead of becoming null.
    keeps_unreal_dates: bool,
    exceptions: Vec<(u32, String)>,
    unreal_dates: Vec<String>,
}

pub struct Rows {
    place: Arc<str>,
    collectors: Vec<Collector>,
    block: TypedRows,
    bytes: usize,
}

impl Rows {
    pub fn new(columns: &[Column], table: &Table, place: &str) -> Self {
        let collector = |column: &Column| {
            let (name, kind) = (column.name.clone(), column.kind());
            let values = match kind.ty() {
                Type::Decimal { .. } => Values::Decimal(Decimal128Builder::new().with_data_type(kind.ty().arrow())),
                Type::Real => Values::Float(Default::default()),
                Type::Double => Values::Double(Default::default()),
                Type::Text | Type::Json | Type::Uuid => Values::Text(Default::default()),
                Type::Binary => Values::Bytes(Default::default()),
                _ => Values::Whole(Default::default()),
            };
            let is_text =
                |(field, options): (&String, &ColumnOptions)| is_named(&name, field) && options.ty == Some(Type::Text);
            let keeps_unreal_dates =
                table.key.iter().any(|field| is_named(&name, field)) || table.columns.iter().any(is_text);
            Collector { name, kind, values, keeps_unreal_dates, exceptions: Vec::new(), unreal_dates: Vec::new() }
        };
        let block = TypedRows { first_number: 1, ..TypedRows::default() };
        Self { place: place.into(), collectors: columns.iter().map(collector).collect(), block, bytes: 0 }
    }

    /// Within a block, either all rows have a `change` or none does. The same holds for `logged`.
    pub fn push<'v>(
        &mut self,
        values: impl Iterator<Item = &'v Value>,
        change: Option<Change>,
        logged: Option<Logged>,
    ) -> Result<()> {
        for (collector, value) in self.collectors.iter_mut().zip(values) {
            self.bytes += size_of::<i64>() + if let Value::Bytes(bytes) = value { bytes.len() } else { 0 };
            collector.push(value, self.block.count as u32).ok_or_else(|| {
                Error::data(format!("column {} has a value that its type does not allow", collector.name))
                    .hint("fix the value, or `exclude` the column")
            })?;
        }
        self.block.count += 1;
        self.block.changes.extend(change);
        self.block.logged.extend(logged);
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self) -> bool {
        Block::is_full_at(self.block.count, self.bytes)
    }

    /// An empty block still makes the table and its columns exist.
    pub fn take(&mut self) -> Block {
        let next =
            TypedRows { first_number: self.block.first_number + self.block.count as u64, ..TypedRows::default() };
        let columns = self.collectors.iter_mut().map(Collector::finish).collect();
        self.bytes = 0;
        let rows = TypedRows { columns, system: "mysql", ..std::mem::replace(&mut self.block, next) };
        Block::new(Arc::clone(&self.place), Records::Typed(rows))
    }
}

impl Collector {
    #[inline]
    fn push(&mut self, value: &Value, row: u32) -> Option<()> {
        match (&mut self.values, value) {
            (Values::Whole(values), Value::NULL) => values.append_null(),
            (Values::Decimal(values), Value::NULL) => values.append_null(),
            (Values::Float(values), Value::NULL) => values.append_null(),
            (Values::Double(values), Value::NULL) => values.append_null(),
            (Values::Text(values), Value::NULL) => values.append_null(),
            (Values::Bytes(values), Value::NULL) => values.append_null(),
            (Values::Whole(values), Value::Date(..) | Value::Time(..)) => {
                let micros = micros(value);
                values.append_option(micros.map(|micros| if self.kind == Kind::Date { micros / DAY } else { micros }));
                match micros {
                    Some(_) => {}
                    None if self.keeps_unreal_dates || self.kind == Kind::Time => {
                        self.exceptions.push((row, text_of(value, &self.kind)?))
                    }
                    None => self.unreal_dates.push(text_of(value, &self.kind)?),
                }
            }
            (Values::Whole(values), _) => values.append_value(whole(value, &self.kind)?.try_into().ok()?),
            (Values::Decimal(values), _) => values.append_value(whole(value, &self.kind)?),
            (Values::Float(values), Value::Float(number)) => values.append_value(*number),
            (Values::Double(values), Value::Double(number)) => values.append_value(*number),
            (Values::Text(values), Value::Bytes(bytes)) if self.kind == Kind::Geometry => {
                values.append_value(geo_json(bytes)?)
            }
            (Values::Text(values), Value::Bytes(bytes)) => values.append_value(std::str::from_utf8(bytes).ok()?),
            (Values::Bytes(values), Value::Bytes(bytes)) => values.append_value(bytes),
            _ => return None,
        }
        Some(())
    }

    fn finish(&mut self) -> TypedColumn {
        let ty = self.kind.ty();
        let values: ArrayRef = match &mut self.values {
            Values::Whole(values) => match (ty, values.finish()) {
                (Type::Boolean, values) => Arc::new(BooleanArray::from_unary(&values, |flag| flag != 0)),
                (Type::SmallInt, values) => Arc::new(values.unary::<_, Int16Type>(|number| number as i16)),
                (Type::Integer, values) => Arc::new(values.unary::<_, Int32Type>(|number| number as i32)),
                (Type::Date, values) => Arc::new(values.unary::<_, Date32Type>(|days| days as i32)),
                (Type::Time, values) => Arc::new(values.reinterpret_cast::<Time64MicrosecondType>()),
                (Type::BigInt, values) => Arc::new(values),
                (_, values) => {
                    Arc::new(values.reinterpret_cast::<TimestampMicrosecondType>().with_data_type(ty.arrow()))
                }
            },
            Values::Decimal(values) => Arc::new(values.finish()),
            Values::Float(values) => Arc::new(values.finish()),
            Values::Double(values) => Arc::new(values.finish()),
            Values::Text(values) => Arc::new(values.finish()),
            Values::Bytes(values) => Arc::new(values.finish()),
        };
        let native = (self.kind == Kind::Decimal(None)).then(|| NativeType::Number("decimal".to_owned()));
        let (exceptions, unreal_dates) = (std::mem::take(&mut self.exceptions), std::mem::take(&mut self.unreal_dates));
        TypedColumn { name: self.name.clone(), ty, values, exceptions, native, unreal_dates }
    }
}

/// An integer, some bits, or a decimal without its point, which always has all its scale's digits.
#[inline]
pub fn whole(value: &Value, kind: &Kind) -> Option<i128> {
    match (value, kind) {
        (Value::Int(number), _) => Some((*number).into()),
        (Value::UInt(number), _) => Some((*number).into()),
        (Value::Bytes(bytes), Kind::Bits(_)) if bytes.len() <= 8 => {
            Some(bytes.iter().fold(0, |bits, byte| bits << 8 | i128::from(*byte)))
        }
        (Value::Bytes(text), Kind::Decimal(Some(Type::Decimal { scale, .. }))) => {
            let fraction = text.iter().position(|byte| *byte == b'.').map_or(0, |point| text.len() - point - 1);
            let add = |sum: i128, digit: &u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
            let digits = text.iter().filter(|byte| byte.is_ascii_digit()).try_fold(0, add)?;
            let scaled = digits.checked_mul(10_i128.checked_pow(usize::from(*scale).checked_sub(fraction)? as u32)?)?;
            Some(if text.starts_with(b"-") { -scaled } else { scaled })
        }
        _ => None,
    }
}

/// Microseconds since 1970, or since midnight. None for an invalid date, and for a TIME outside one day.
#[inline]
fn micros(value: &Value) -> Option<i64> {
    let of_day = |hour: u8, minute: u8, second: u8, micros: u32| {
        ((i64::from(hour) * 60 + i64::from(minute)) * 60 + i64::from(second)) * 1_000_000 + i64::from(micros)
    };
    match *value {
        Value::Time(false, 0, hour, minute, second, micros) => Some(of_day(hour, minute, second, micros)),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let date =
                jiff::civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
            let midnight = date.duration_since(jiff::civil::date(1970, 1, 1)).as_secs() * 1_000_000;
            Some(midnight + of_day(hour, minute, second, micros))
        }
        _ => None,
    }
}

/// A value as the server reads it; bytes in hex.
pub fn text_of(value: &Value, kind: &Kind) -> Option<String> {
    let fraction = |micros: u32| format!(".{micros:06}").trim_end_matches('0').trim_end_matches('.').to_owned();
    Some(match *value {
        Value::NULL => return None,
        Value::Bytes(ref bytes) if matches!(kind, Kind::Binary(_)) => hex::encode(bytes),
        Value::Bytes(ref bytes) => String::from_utf8(bytes.clone()).ok()?,
        Value::Date(year, month, day, ..) if *kind == Kind::Date => format!("{year:04}-{month:02}-{day:02}"),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{}", fraction(micros))
        }
        Value::Time(is_negative, days, hour, minute, second, micros) => {
            let sign = if is_negative { "-" } else { "" };
            format!("{sign}{:02}:{minute:02}:{second:02}{}", days * 24 + u32::from(hour), fraction(micros))
        }
        _ => value.as_sql(true),
    })
}
