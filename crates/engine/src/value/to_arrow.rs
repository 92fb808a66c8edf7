//! Gives a column of values the type that the catalog has chosen.

use std::sync::Arc;

use alluvion_core::{Result, Type};
use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use arrow_array::{ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, PrimitiveArray, StringArray};
use arrow_buffer::IntervalMonthDayNano;

use super::time::Moment;
use super::{Leaf, array, interval, number, parse_binary, parse_boolean};

/// Converts text, or an array of a narrower type. A value that the type cannot hold becomes null, so callers that
/// load the result compare the counts of nulls.
pub fn convert(values: &ArrayRef, ty: Type) -> Result<ArrayRef> {
    if *values.data_type() == ty.arrow() {
        return Ok(Arc::clone(values));
    }
    Ok(match values.as_string_opt::<i32>() {
        Some(texts) => parse(texts, ty),
        None => parse(&Leaf::new(values, None)?.spell_all(), ty),
    })
}

pub(super) fn parse(texts: &StringArray, ty: Type) -> ArrayRef {
    match ty {
        Type::Text | Type::Json | Type::Uuid => Arc::new(texts.clone()),
        Type::Array { .. } => array::parse(texts, ty),
        Type::Boolean => Arc::new(texts.iter().map(|text| parse_boolean(text?)).collect::<BooleanArray>()),
        Type::Binary => Arc::new(texts.iter().map(|text| parse_binary(text?)).collect::<BinaryArray>()),
        Type::SmallInt => each::<Int16Type>(texts, ty, number::to_integer),
        Type::Integer => each::<Int32Type>(texts, ty, number::to_integer),
        Type::BigInt => each::<Int64Type>(texts, ty, number::to_integer),
        Type::Decimal { precision, scale } => {
            each::<Decimal128Type>(texts, ty, |text| number::to_decimal(text, precision, scale))
        }
        Type::Real => each::<Float32Type>(texts, ty, |text| text.parse().ok()),
        Type::Double => each::<Float64Type>(texts, ty, |text| text.parse().ok()),
        Type::Date => each::<Date32Type>(texts, ty, |text| Moment::parse(text)?.to_days()),
        Type::Time => each::<Time64MicrosecondType>(texts, ty, |text| Moment::parse(text)?.to_time_of_day()),
        Type::Timestamp | Type::TimestampTz => {
            each::<TimestampMicrosecondType>(texts, ty, |text| Moment::parse(text)?.to_micros())
        }
        Type::Interval => each::<IntervalMonthDayNanoType>(texts, ty, |text| {
            interval::parse(text)
                .map(|whole| IntervalMonthDayNano { nanoseconds: whole.nanoseconds / 1000 * 1000, ..whole })
        }),
    }
}

fn each<T: ArrowPrimitiveType>(texts: &StringArray, ty: Type, parse: impl Fn(&str) -> Option<T::Native>) -> ArrayRef {
    Arc::new(texts.iter().map(|text| parse(text?)).collect::<PrimitiveArray<T>>().with_data_type(ty.arrow()))
}
