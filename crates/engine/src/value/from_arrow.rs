//! Reads any scalar Arrow array: as a whole where it fits one of our types, and value by value as canonical text.

use std::sync::Arc;

use alluvion_core::{Error, Form, Profile, Result, Type};
use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
};
use arrow_array::{Array, ArrayRef, Int64Array, StringArray};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, TimeUnit};

use super::time::{DAY, Moment};
use super::{interval, number};

pub struct Leaf {
    /// None for numbers too wide for a decimal column, whose values decide, and for a column of nulls.
    pub ty: Option<Type>,
    values: Values,
}

enum Values {
    /// In the Arrow form of the type, or as text.
    Plain(ArrayRef),
    /// Counts of a unit of this many nanoseconds, which may be too fine or too far for the type.
    Ticks(Int64Array, i128),
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

impl Leaf {
    /// `extension` is the field's Arrow extension type, if it has one.
    pub fn new(array: &ArrayRef, extension: Option<&str>) -> Result<Self> {
        use DataType as Arrow;
        let ticks = |ty: Type, unit: &TimeUnit| {
            let nanos = match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            };
            let counts = cast(array, &Arrow::Int64)?.as_primitive().clone();
            Ok(Self { ty: Some(ty), values: Values::Ticks(counts, nanos) })
        };
        let ty = match array.data_type() {
            Arrow::Dictionary(_, values) => return Self::new(&cast(array, values)?, extension),
            Arrow::Timestamp(unit, None) => return ticks(Type::Timestamp, unit),
            Arrow::Timestamp(unit, Some(_)) => return ticks(Type::TimestampTz, unit),
            Arrow::Time32(unit) | Arrow::Time64(unit) => return ticks(Type::Time, unit),
            Arrow::Duration(unit) => return ticks(Type::Interval, unit),
            Arrow::FixedSizeBinary(16) if extension == Some("arrow.uuid") => {
                let text = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
                let texts: StringArray = array.as_fixed_size_binary().iter().map(text).collect();
                return Ok(Self { ty: Some(Type::Uuid), values: Values::Plain(Arc::new(texts)) });
            }
            Arrow::Null => None,
            Arrow::Boolean => Some(Type::Boolean),
            Arrow::Int8 | Arrow::UInt8 | Arrow::Int16 => Some(Type::SmallInt),
            Arrow::UInt16 | Arrow::Int32 => Some(Type::Integer),
            Arrow::UInt32 | Arrow::Int64 => Some(Type::BigInt),
            Arrow::UInt64 => Some(Type::Decimal { precision: 20, scale: 0 }),
            Arrow::Float16 | Arrow::Float32 => Some(Type::Real),
            Arrow::Float64 => Some(Type::Double),
            Arrow::Decimal32(precision, scale)
            | Arrow::Decimal64(precision, scale)
            | Arrow::Decimal128(precision, scale)
            | Arrow::Decimal256(precision, scale) => format!("decimal({precision},{scale})").parse().ok(),
            Arrow::Date32 | Arrow::Date64 => Some(Type::Date),
            Arrow::Interval(_) => Some(Type::Interval),
            Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View if extension == Some("arrow.json") => Some(Type::Json),
            Arrow::Utf8 if extension == Some("arrow.uuid") => Some(Type::Uuid),
            Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => Some(Type::Text),
            Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => Some(Type::Binary),
            other => return Err(Error::data(format!("the type {other} is not supported")).hint("`exclude` the field")),
        };
        Ok(Self { ty, values: Values::Plain(cast(array, &ty.unwrap_or(Type::Text).arrow())?) })
    }

    /// A column whose values are in its type's Arrow form, or else canonical text.
    pub fn of_type(array: &ArrayRef, ty: Type) -> Result<Self> {
        Ok(Self { ty: Some(ty), ..Self::new(array, None)? })
    }

    /// The array in its type's Arrow form, if every value has one.
    pub fn whole(&self) -> Option<ArrayRef> {
        match (&self.values, self.ty?) {
            (_, Type::Interval) => None,
            (Values::Plain(array), _) => Some(Arc::clone(array)),
            (Values::Ticks(counts, unit), ty) => {
                let to_micros = |count: i64| {
                    let nanos = i128::from(count) * unit;
                    i64::try_from(nanos / 1000).ok().filter(|_| nanos % 1000 == 0).ok_or(())
                };
                let micros =
                    if *unit == 1000 { counts.clone() } else { counts.try_unary::<_, Int64Type, _>(to_micros).ok()? };
                Some(arrow_array::make_array(micros.into_data().into_builder().data_type(ty.arrow()).build().ok()?))
            }
        }
    }

    /// Writes one value's canonical text and gives its form; none for a null.
    pub fn spell(&self, row: usize, out: &mut String) -> Option<Form> {
        match &self.values {
            Values::Plain(array) if array.is_valid(row) => spell_plain(array, row, out),
            Values::Ticks(counts, unit) if counts.is_valid(row) => {
                let (count, start) = (counts.value(row), out.len());
                let is_moment = matches!(self.ty?, Type::Timestamp | Type::TimestampTz);
                let nanos = if is_moment { Moment::nanos_in(count, *unit, i64::MAX) } else { i128::from(count) * unit };
                match self.ty? {
                    Type::Interval => interval::write_parts(0, 0, nanos, out),
                    Type::Time => Moment::Time(nanos).write(out),
                    Type::Timestamp => Moment::WallClock(nanos).write(out),
                    _ => Moment::Instant(nanos).write(out),
                }
                if !super::fits(&out[start..], self.ty?) {
                    return Some(Form::Typed(Type::Text));
                }
            }
            _ => return None,
        }
        Some(self.ty.map_or(Form::Number, Form::Typed))
    }

    pub fn spell_all(&self) -> StringArray {
        let rows = match &self.values {
            Values::Plain(array) => array.len(),
            Values::Ticks(counts, _) => counts.len(),
        };
        let (mut texts, mut text) = (StringBuilder::new(), String::new());
        for row in 0..rows {
            text.clear();
            let form = self.spell(row, &mut text);
            texts.append_option(form.map(|_| &text));
        }
        texts.finish()
    }
}

fn spell_plain(array: &ArrayRef, row: usize, out: &mut String) {
    let mut integer = |value: i64| out.push_str(itoa::Buffer::new().format(value));
    match array.data_type() {
        DataType::Int16 => integer(array.as_primitive::<Int16Type>().value(row).into()),
        DataType::Int32 => integer(array.as_primitive::<Int32Type>().value(row).into()),
        DataType::Int64 => integer(array.as_primitive::<Int64Type>().value(row)),
        DataType::Boolean => out.push_str(if array.as_boolean().value(row) { "true" } else { "false" }),
        DataType::Float32 => number::write_float(array.as_primitive::<Float32Type>().value(row), out),
        DataType::Float64 => number::write_float(array.as_primitive::<Float64Type>().value(row), out),
        DataType::Decimal128(_, scale) => {
            number::write_decimal(array.as_primitive::<Decimal128Type>().value(row), *scale, out);
        }
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().value(row);
            Moment::Date(Moment::nanos_in(days.into(), DAY, i32::MAX.into())).write(out);
        }
        DataType::Interval(_) => interval::write(array.as_primitive::<IntervalMonthDayNanoType>().value(row), out),
        DataType::Binary => out.push_str(&hex::encode(array.as_binary::<i32>().value(row))),
        _ => out.push_str(array.as_string::<i32>().value(row)),
    }
}

/// The profile of an array that [`Leaf::whole`] gave.
pub fn profile_of_array(array: &ArrayRef, ty: Type) -> Profile {
    let (largest, scale) = match ty {
        _ if !ty.is_array() && *array.data_type() != ty.arrow() => return Profile::any(ty),
        Type::BigInt => (array.as_primitive::<Int64Type>().iter().flatten().map(|n| n.unsigned_abs().into()).max(), 0),
        Type::Array { .. } => {
            let has_elements = array.as_string::<i32>().iter().flatten().any(|text| text != "[]");
            return if has_elements { Profile::any(ty) } else { Profile::of(ty) };
        }
        Type::Decimal { scale, .. } => {
            (array.as_primitive::<Decimal128Type>().iter().flatten().map(i128::unsigned_abs).max(), scale)
        }
        _ => return Profile::any(ty),
    };
    let mut extent = number::profile(&largest.unwrap_or(0_u128).to_string()).extent;
    extent.whole_digits = extent.whole_digits.saturating_sub(scale.into());
    extent.scale = scale.into();
    Profile { ty, extent }
}
