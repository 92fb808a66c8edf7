//! Gives a value the type that its source declares, or that its adopted column has, if that does not change the value.

use alluvion_core::{Form, Scalar, Type};

use super::time::Moment;
use super::{fits, number, parse_boolean};

/// The value in this type, or in a wider one of its kind. None if it is of another kind.
#[inline]
pub fn conform(scalar: Scalar<'_>, ty: Type) -> Option<Scalar<'_>> {
    let Scalar { form, text, .. } = scalar;
    let typed = |ty, text| Some(Scalar::new(Form::Typed(ty), text));
    match (ty, form) {
        (_, Form::Typed(own)) if own == ty => Some(scalar),
        (Type::Text, Form::Typed(Type::Json)) => Some(scalar),
        (Type::Text, _) => typed(ty, scalar.as_written()),
        (Type::Json, Form::Typed(own)) if own.is_array() => typed(ty, text),
        (Type::Json, _) => serde_json::from_str::<serde::de::IgnoredAny>(text).ok().and_then(|_| typed(ty, text)),
        (Type::Boolean, _) => parse_boolean(text).and_then(|_| typed(ty, text)),
        (Type::Binary, _) if fits(text, ty) => typed(ty, text),
        _ if ty.is_number() && !is_number(scalar) => None,
        // Leave the number untyped, so that its digits decide which type holds it.
        _ if ty.is_number() && (ty == Type::Double || !fits(text, ty)) => Some(Scalar { form: Form::Number, ..scalar }),
        _ if ty.is_number() => typed(ty, text),
        _ if ty.is_temporal() => {
            let text = ["Z", "+00:00", "+00", " UTC"]
                .iter()
                .find_map(|zone| text.strip_suffix(zone).filter(|_| ty == Type::Time || zone.starts_with(' ')))
                .unwrap_or(text);
            let moment = Moment::parse(text)?;
            let wider = (ty == Type::Date).then_some(Type::Timestamp);
            typed([Some(ty), wider].into_iter().flatten().find(|ty| moment.as_type(*ty).is_some())?, text)
        }
        _ => None,
    }
}

/// Text counts as a number only if it is plainly written as one: `007` is a code.
#[inline]
pub fn is_number(Scalar { form, text, .. }: Scalar<'_>) -> bool {
    match form {
        Form::Number => true,
        Form::Typed(ty) if ty.is_number() => true,
        _ => number::is_plain(text) || matches!(text, "NaN" | "Infinity" | "-Infinity"),
    }
}
