//! Finds the type in which a block holds a database's column. Some values fit the column's type only in their own
//! database: a decimal NaN, the time 24:00, a number of a hundred digits. Anywhere else they make it text.

use std::sync::Arc;

use alluvion_core::{Form, NativeType, Result, Scalar, Type, TypedColumn};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray};

use super::{Leaf, convert, fits, number, write_key};

pub struct TypedValues {
    pub ty: Type,
    /// In the type's Arrow form, or else text.
    pub values: ArrayRef,
    /// The type in which keys and conditions read the values.
    pub reads_as: Type,
}

/// The type as which numbers of any size are read.
pub const ANY_NUMBER: Type = Type::Decimal { precision: Type::MAX_PRECISION, scale: 0 };

/// `keeps_type` says that the destination has the source's own types.
pub fn read_typed(column: &TypedColumn, keeps_type: bool, is_key: bool) -> Result<TypedValues> {
    let (values, texts) = (Arc::clone(&column.values), column.values.as_string_opt::<i32>());
    let held = |ty, values| Ok(TypedValues { ty, values, reads_as: ty });
    let all = || texts.into_iter().flatten().flatten();
    let ty = match column.ty {
        ty @ Type::Array { element, dimensions } => {
            let is_sure = matches!(element.ty(), Type::Text | Type::Json | Type::Uuid) || element.ty().is_integer();
            return held(
                if is_sure || all().all(|text| fits(text, ty)) { ty } else { Type::Text.array(dimensions) },
                values,
            );
        }
        ty if !column.native.as_ref().is_some_and(NativeType::is_number) => ty,
        _ if keeps_type => return Ok(TypedValues { ty: Type::Text, values, reads_as: ANY_NUMBER }),
        _ => {
            let scale =
                all().filter_map(|text| text.split_once('.')).map(|(_, fraction)| fraction.len()).max().unwrap_or(0);
            Type::Decimal { precision: Type::MAX_PRECISION, scale: scale.min(Type::MAX_PRECISION.into()) as u8 }
        }
    };
    let typed = convert(&values, ty)?;
    if typed.null_count() == values.null_count() && column.exceptions.is_empty() {
        return held(ty, typed);
    }
    let canonical = Leaf::of_type(&typed, ty)?.spell_all();
    // A key must have the same text as in blocks whose values all fit the type.
    let spell = |text: &str| {
        let mut key = String::new();
        write_key(Scalar::new(Form::Typed(if is_key { ty } else { Type::Text }), text), &mut key);
        key
    };
    let mut spelled: Vec<Option<String>> = canonical.iter().map(|text| text.map(spell)).collect();
    for (spelled, text) in spelled.iter_mut().zip(texts.into_iter().flatten()) {
        if let (None, Some(text)) = (&spelled, text) {
            let out = spelled.insert(String::new());
            if ty.is_number() { number::write_exact(text, out) } else { out.push_str(text) }
        }
    }
    for (row, text) in &column.exceptions {
        spelled[*row as usize] = Some(text.clone());
    }
    let reads_as = if ty.is_number() || keeps_type { ty } else { Type::Text };
    Ok(TypedValues {
        ty: if keeps_type { ty } else { Type::Text },
        values: Arc::new(StringArray::from(spelled)),
        reads_as,
    })
}
