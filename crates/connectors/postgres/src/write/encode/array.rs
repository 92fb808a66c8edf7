//! Arrow lists as Postgres arrays, which are rectangular.

use alluvion_core::Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray};

use super::{Encoder, Output, Unfit, WriteValue, Written};
use crate::types::PgType;

const RAGGED: Unfit = Unfit("an array whose inner arrays are null, empty or of different lengths");

pub fn encoder<'a>(values: &'a ArrayRef, element: &PgType) -> Option<WriteValue<'a>> {
    let levels: Vec<&ListArray> =
        std::iter::successors(values.as_list_opt(), |list| list.values().as_list_opt()).collect();
    let (elements, oid) = (Encoder::new(levels.last()?.values(), element)?, oid_of(element.ty)?);
    Some(Box::new(move |row, output| write(&levels, row, oid, &elements, output)))
}

fn write(levels: &[&ListArray], row: usize, oid: u32, elements: &Encoder<'_>, output: &mut Output) -> Written {
    let is_empty = levels[0].value_length(row) == 0;
    let dimensions = if is_empty { 0 } else { levels.len() as u32 };
    // The server finds out for itself whether there are nulls.
    for word in [dimensions, 0, oid] {
        output.put(&word.to_be_bytes());
    }
    if is_empty {
        return Ok(());
    }
    let mut members = row..row + 1;
    for level in levels {
        let length = level.value_length(members.start);
        if length == 0 || members.clone().any(|at| level.is_null(at) || level.value_length(at) != length) {
            return Err(RAGGED);
        }
        let lower_bound = 1_i32;
        output.put(&length.to_be_bytes());
        output.put(&lower_bound.to_be_bytes());
        members = level.value_offsets()[members.start] as usize..level.value_offsets()[members.end] as usize;
    }
    members.try_for_each(|at| elements.write(at, output))
}

fn oid_of(ty: Type) -> Option<u32> {
    Some(match ty {
        Type::Boolean => 16,
        Type::Binary => 17,
        Type::BigInt => 20,
        Type::SmallInt => 21,
        Type::Integer => 23,
        Type::Text => 25,
        Type::Real => 700,
        Type::Double => 701,
        Type::Date => 1082,
        Type::Time => 1083,
        Type::Timestamp => 1114,
        Type::TimestampTz => 1184,
        Type::Interval => 1186,
        Type::Decimal { .. } => 1700,
        Type::Uuid => 2950,
        Type::Json => 3802,
        Type::Array { .. } => return None,
    })
}
