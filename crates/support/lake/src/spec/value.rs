//! One value of a partition, a bound or a key, and its bytes in a manifest.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, StringArray};
use arrow_schema::DataType;
use std::sync::Arc;

use super::Primitive;

/// The values of one type are in Iceberg's order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// An integer, a boolean, a date or a time.
    Long(i64),
    /// Its bits, changed so that they sort as the numbers do.
    Float(i64),
    /// Without its point.
    Decimal(i128),
    /// Binary data, a text or a UUID.
    Bytes(Vec<u8>),
}

/// Maps a float's bits to an integer that sorts like the float. Applying it twice restores the bits.
fn sortable(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

impl Value {
    pub fn of_float(number: f64) -> Self {
        Self::Float(sortable(number.to_bits().cast_signed()))
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(bits) = self { Some(f64::from_bits(sortable(*bits).cast_unsigned())) } else { None }
    }

    pub fn as_long(&self) -> Option<i64> {
        if let Self::Long(number) = self { Some(*number) } else { None }
    }

    /// None for a null, and in a nested array.
    pub fn at(array: &dyn Array, row: usize) -> Option<Self> {
        Some(match array.data_type() {
            _ if array.is_null(row) => return None,
            DataType::Boolean => Self::Long(array.as_boolean().value(row).into()),
            DataType::Int32 => Self::Long(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Date32 => Self::Long(array.as_primitive::<Date32Type>().value(row).into()),
            DataType::Int64 => Self::Long(array.as_primitive::<Int64Type>().value(row)),
            DataType::Time64(_) => Self::Long(array.as_primitive_opt::<Time64MicrosecondType>()?.value(row)),
            DataType::Timestamp(..) => Self::Long(array.as_primitive_opt::<TimestampMicrosecondType>()?.value(row)),
            DataType::Float32 => Self::of_float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => Self::of_float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => Self::Decimal(array.as_primitive::<Decimal128Type>().value(row)),
            DataType::Utf8 => Self::Bytes(array.as_string::<i32>().value(row).into()),
            DataType::Binary => Self::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::FixedSizeBinary(_) => Self::Bytes(array.as_fixed_size_binary().value(row).into()),
            _ => return None,
        })
    }

    /// An array with this value in every row.
    pub fn repeated(&self, ty: Primitive, rows: usize) -> ArrayRef {
        let arrow = ty.ty().arrow();
        match (self, ty) {
            (Self::Long(flag), Primitive::Boolean) => Arc::new(BooleanArray::from(vec![*flag != 0; rows])),
            (Self::Long(days), Primitive::Date) => {
                Arc::new(PrimitiveArray::<Date32Type>::from_value(*days as i32, rows))
            }
            (Self::Long(number), _) => Arc::new(PrimitiveArray::<Int64Type>::from_value(*number, rows)),
            (Self::Float(_), _) => Arc::new(PrimitiveArray::<Float64Type>::from(vec![self.as_float(); rows])),
            (Self::Decimal(digits), Primitive::Decimal { .. }) => {
                Arc::new(PrimitiveArray::<Decimal128Type>::from_value(*digits, rows).with_data_type(arrow))
            }
            (Self::Bytes(text), Primitive::String) => {
                Arc::new(StringArray::new_repeated(String::from_utf8_lossy(text), rows))
            }
            _ => Arc::new(BinaryArray::new_repeated(self.to_bytes(ty), rows)),
        }
    }

    pub fn to_bytes(&self, ty: Primitive) -> Vec<u8> {
        let float = self.as_float().unwrap_or_default();
        match (self, ty) {
            (Self::Long(flag), Primitive::Boolean) => vec![*flag as u8],
            (Self::Long(number), Primitive::Int | Primitive::Date) => (*number as i32).to_le_bytes().into(),
            (Self::Long(number), _) => number.to_le_bytes().into(),
            (Self::Float(_), Primitive::Float) => (float as f32).to_le_bytes().into(),
            (Self::Float(_), _) => float.to_le_bytes().into(),
            (Self::Decimal(digits), _) => {
                let sign_bits = if *digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
                digits.to_be_bytes()[(sign_bits as usize - 1) / 8..].into()
            }
            (Self::Bytes(bytes), _) => bytes.clone(),
        }
    }

    /// The bytes may be those of a type that has since been promoted.
    pub fn from_bytes(bytes: &[u8], ty: Primitive) -> Option<Self> {
        Some(match ty {
            Primitive::String | Primitive::Uuid | Primitive::Fixed(_) | Primitive::Binary => Self::Bytes(bytes.into()),
            Primitive::Boolean => Self::Long((*bytes.first()? != 0).into()),
            Primitive::Decimal { .. } => {
                let mut whole = [if bytes.first()?.cast_signed() < 0 { 0xff } else { 0 }; 16];
                whole[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
                Self::Decimal(i128::from_be_bytes(whole))
            }
            Primitive::Float | Primitive::Double => match bytes.try_into() {
                Ok(short) => Self::of_float(f32::from_le_bytes(short).into()),
                Err(_) => Self::of_float(f64::from_le_bytes(bytes.try_into().ok()?)),
            },
            _ => match bytes.try_into() {
                Ok(short) => Self::Long(i32::from_le_bytes(short).into()),
                Err(_) => Self::Long(i64::from_le_bytes(bytes.try_into().ok()?)),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_takes_the_fewest_bytes_that_keep_its_sign() {
        let ty = Primitive::Decimal { precision: 38, scale: 2 };
        for (digits, bytes) in
            [(0, &[0][..]), (127, &[127]), (128, &[0, 128]), (-1, &[255]), (-128, &[128]), (-129, &[255, 127])]
        {
            assert_eq!(Value::Decimal(digits).to_bytes(ty), bytes);
            assert_eq!(Value::from_bytes(bytes, ty), Some(Value::Decimal(digits)));
        }
    }

    #[test]
    fn floats_sort_as_numbers() {
        assert!([f64::NEG_INFINITY, -2.5, -1.0, -0.0, 0.0, 1e-9, 3.0, f64::INFINITY].map(Value::of_float).is_sorted());
        assert_eq!(Value::of_float(-2.5).as_float(), Some(-2.5));
    }
}
