//! The type lattice. A column's [`Profile`] sums up every value it has held, and joining two profiles gives the
//! narrowest type that holds both without loss. Text is the top.

use serde::{Deserialize, Serialize};

use crate::Type;

/// How many digits a column's numbers need. The type alone does not say whether a bigint column fits a double.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub whole_digits: u16,
    pub scale: u16,
    /// A double would change at least one of the values.
    pub beyond_double: bool,
    /// For arrays: their number of dimensions, or 0 while all have been empty.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub dimensions: u8,
}

fn is_zero(count: &u8) -> bool {
    *count == 0
}

impl Extent {
    /// Floats that no decimal is known to hold: NaN, infinity, or values whose digits were not counted.
    pub const ANY_FLOAT: Self = Self { whole_digits: u16::MAX, scale: u16::MAX, beyond_double: false, dimensions: 0 };

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn join(self, other: Self) -> Self {
        Self {
            whole_digits: self.whole_digits.max(other.whole_digits),
            scale: self.scale.max(other.scale),
            beyond_double: self.beyond_double || other.beyond_double,
            dimensions: self.dimensions.max(other.dimensions),
        }
    }

    fn fits(self, precision: u8, scale: u8) -> bool {
        self.scale <= scale.into() && self.whole_digits <= precision.saturating_sub(scale).into()
    }

    /// The widest decimal with at least this scale, or text if it is too small.
    pub fn widest_decimal(self, least_scale: u8) -> Type {
        match u8::try_from(self.scale).map(|scale| scale.max(least_scale)) {
            Ok(scale) if scale <= Type::MAX_PRECISION && self.fits(Type::MAX_PRECISION, scale) => {
                Type::Decimal { precision: Type::MAX_PRECISION, scale }
            }
            _ => Type::Text,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    #[serde(rename = "type")]
    pub ty: Type,
    #[serde(default, skip_serializing_if = "Extent::is_empty")]
    pub extent: Extent,
}

impl Profile {
    /// A column of this type that has held no number yet.
    pub fn of(ty: Type) -> Self {
        Self { ty, extent: Extent::default() }
    }

    /// A column that may hold any value of its type.
    pub fn any(ty: Type) -> Self {
        let digits = |whole_digits: u8, scale: u8| Extent {
            whole_digits: whole_digits.into(),
            scale: scale.into(),
            beyond_double: whole_digits + scale > 15,
            dimensions: 0,
        };
        let extent = match ty {
            Type::SmallInt => digits(5, 0),
            Type::Integer => digits(10, 0),
            Type::BigInt => digits(19, 0),
            Type::Decimal { precision, scale } => digits(precision.saturating_sub(scale), scale),
            Type::Real | Type::Double => Extent::ANY_FLOAT,
            Type::Array { dimensions, .. } => Extent { dimensions, ..Extent::default() },
            _ => Extent::default(),
        };
        Self { ty, extent }
    }

    /// The same values in a column of a type that holds them all.
    #[must_use]
    pub fn stored_as(self, ty: Type) -> Self {
        if ty.is_number() || ty.is_array() { Self { ty, ..self } } else { Self::of(ty) }
    }

    #[must_use]
    pub fn join(self, other: Self) -> Self {
        let extent = self.extent.join(other.extent);
        let ty = match (self.ty, other.ty) {
            (a, b) if a.is_number() && b.is_number() => join_numbers(a, b, extent),
            (a, b) if a == b => a,
            (Type::Array { element: a, dimensions }, Type::Array { element: b, .. })
                if [self, other].iter().all(|side| [0, extent.dimensions].contains(&side.extent.dimensions)) =>
            {
                let element = Self::any(a.ty()).join(Self::any(b.ty())).ty;
                element.array(if extent.dimensions > 0 { extent.dimensions } else { dimensions })
            }
            (Type::Array { .. }, Type::Array { .. } | Type::Json) | (Type::Json, Type::Array { .. }) => Type::Json,
            (Type::Date, Type::Timestamp) | (Type::Timestamp, Type::Date) => Type::Timestamp,
            _ => Type::Text,
        };
        Self { ty, extent }.stored_as(ty)
    }
}

fn join_numbers(a: Type, b: Type, extent: Extent) -> Type {
    use Type::{BigInt, Decimal, Double, Integer};
    match (a, b) {
        (Decimal { precision: pa, scale: sa }, Decimal { precision: pb, scale: sb }) => {
            let scale = sa.max(sb);
            let precision = (pa - sa).max(pb - sb) + scale;
            if precision <= Type::MAX_PRECISION && extent.fits(precision, scale) {
                Decimal { precision, scale }
            } else {
                extent.widest_decimal(scale)
            }
        }
        (Decimal { precision, scale }, _) | (_, Decimal { precision, scale }) if extent.fits(precision, scale) => {
            Decimal { precision, scale }
        }
        (Decimal { scale, .. }, _) | (_, Decimal { scale, .. }) => extent.widest_decimal(scale),
        _ if a == b => a,
        (BigInt, other) | (other, BigInt) if other.is_integer() => BigInt,
        _ if a.is_integer() && b.is_integer() => Integer,
        _ if extent.beyond_double => extent.widest_decimal(0),
        _ => Double,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(ty: Type, whole_digits: u16, scale: u16, beyond_double: bool) -> Profile {
        Profile { ty, extent: Extent { whole_digits, scale, beyond_double, dimensions: 0 } }
    }

    #[test]
    fn a_bigint_becomes_a_double_only_if_all_its_values_fit() {
        let fraction = number(Type::Double, 1, 2, false);
        assert_eq!(number(Type::BigInt, 3, 0, false).join(fraction).ty, Type::Double);
        assert_eq!(number(Type::BigInt, 19, 0, true).join(fraction).ty, Type::Decimal { precision: 38, scale: 2 });
        assert_eq!(number(Type::BigInt, 19, 0, true).join(Profile::any(Type::Double)).ty, Type::Text);
    }

    #[test]
    fn a_narrower_type_changes_nothing() {
        let money = Profile::any(Type::Decimal { precision: 12, scale: 2 });
        assert_eq!(money.join(number(Type::BigInt, 3, 0, false)), money);
        assert_eq!(Profile::of(Type::Timestamp).join(Profile::of(Type::Date)).ty, Type::Timestamp);
    }

    #[test]
    fn arrays_widen_by_element_and_meet_in_json_if_their_dimensions_differ() {
        let (flat, square) = (Type::Integer.array(1), Type::BigInt.array(2));
        assert_eq!(Profile::of(flat).join(Profile::any(square)).ty.to_string(), "bigint[][]");
        assert_eq!(Profile::any(flat).join(Profile::any(square)).ty, Type::Json);
        assert_eq!("numeric(5,1)[]".parse(), Ok(Type::Decimal { precision: 5, scale: 1 }.array(1)));
    }

    #[test]
    fn unrelated_types_meet_in_text() {
        for (a, b) in [(Type::Boolean, Type::BigInt), (Type::Timestamp, Type::TimestampTz), (Type::Json, Type::Date)] {
            assert_eq!(Profile::of(a).join(Profile::of(b)).ty, Type::Text);
        }
    }
}
