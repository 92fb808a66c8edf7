//! A column's change of type. Values go through their canonical text, and are compared with what they were.

use alluvion_core::{Catalog, Column, NativeType, Type};

use crate::Dialect;

pub struct Conversion<'a> {
    pub dialect: &'a dyn Dialect,
    pub catalog: &'a Catalog,
    pub table: usize,
    /// The column, with its new type.
    pub column: &'a Column,
    pub old: (Type, Option<&'a NativeType>),
    pub keeps_values: bool,
}

impl Conversion<'_> {
    fn name(&self) -> String {
        self.dialect.quote(&self.column.name)
    }

    fn is_key(&self) -> bool {
        self.catalog.tables[self.table].key_names.contains(&self.column.name)
    }

    /// Whether the column takes a date or timestamp type from its source. Values without a zone then count as UTC.
    fn ignores_zone(&self) -> bool {
        self.column.source_type.is_some()
            && matches!(self.column.ty(), Type::Date | Type::Timestamp | Type::TimestampTz)
    }

    /// Whether the source has changed the column between boolean and integer. False is then 0, and true is 1.
    fn swaps_flag_and_number(&self) -> bool {
        let types = [self.old.0, self.column.ty()];
        self.column.source_type.is_some() && types.contains(&Type::Boolean) && types.iter().any(|ty| ty.is_integer())
    }

    /// The SQL expression for a row's converted value.
    pub fn value(&self) -> String {
        let (name, (old, native), new) = (self.name(), self.old, self.column.ty());
        let text = match self.is_key() {
            true => key_text(self.dialect, &name, compared_as(old, native)),
            false => self.dialect.canonical_text(&name, old),
        };
        let converted = match new {
            _ if !self.keeps_values => "NULL".to_owned(),
            Type::Text => text,
            Type::Boolean if self.swaps_flag_and_number() => {
                format!("CASE {name} WHEN 0 THEN false WHEN 1 THEN true END")
            }
            _ if self.swaps_flag_and_number() => format!("CASE WHEN {name} THEN 1 WHEN NOT {name} THEN 0 END"),
            _ => self.dialect.parse_text(&text, new),
        };
        let ty = self.dialect.column_type(self.column, &self.catalog.schema);
        match (native, &self.column.native) {
            // A change between built-in native types is usually a widening, so a plain cast does it.
            (Some(old), Some(new)) if self.keeps_values && !old.is_user_defined() && !new.is_user_defined() => {
                format!("CAST({name} AS {ty})")
            }
            (_, Some(_)) => format!("CAST({converted} AS {ty})"),
            (_, None) => converted,
        }
    }

    /// The rows of `target` whose value would change, each to follow FROM.
    pub fn altered_rows(&self, target: &str) -> Vec<String> {
        let (dialect, name, (old, native), new) = (self.dialect, self.name(), self.old, self.column.ty());
        if self.keeps_values && self.swaps_flag_and_number() {
            return vec![format!("{target} WHERE {name} IS NOT NULL AND {} IS NULL", self.value())];
        }
        let mut altered = Vec::new();
        if old.is_float() && !dialect.spells_every_float() {
            let read_back = dialect.parse_text(&dialect.canonical_text(&name, old), old);
            altered.push(format!("{target} WHERE {read_back} IS DISTINCT FROM {name}"));
        }
        // A type that the source has chosen may be a narrower one, such as a shorter varchar.
        let is_any_text = new == Type::Text && (self.column.native.is_none() || self.column.source_type.is_none());
        // Two forms of JSON differ only in spelling.
        if self.keeps_values && !is_any_text && (old, new) != (Type::Json, Type::Json) {
            // The rows of a native array travel as the database's own text, whatever type it reports.
            let is_native_array = matches!(native, Some(NativeType::Array(_))) && self.column.native.is_some();
            let mut before =
                key_text(dialect, "old_value", if is_native_array { new } else { compared_as(old, native) });
            let compared = compared_as(new, self.column.native.as_ref());
            let mut after = key_text(dialect, "new_value", compared);
            if self.ignores_zone() {
                [before, after] = [before, after].map(|text| without_midnight(&format!("rtrim({text}, 'Z')")));
            } else if old == Type::Text && self.column.source_type.is_some() && compared.is_number() {
                before = without_end_zeros(dialect, &before);
            } else if (old, new) == (Type::Text, Type::Timestamp) && !self.is_key() {
                // Text may spell a midnight out, and is not altered by becoming that timestamp.
                before = without_midnight(&before);
            }
            let pairs = format!("SELECT {name} AS old_value, {} AS new_value FROM {target}", self.value());
            altered.push(format!("({pairs}) AS pairs WHERE {before} IS DISTINCT FROM {after}"));
        }
        altered
    }
}

/// The canonical text of a key value, in which a timestamp at midnight is its date.
pub fn key_text(dialect: &dyn Dialect, value: &str, ty: Type) -> String {
    let text = dialect.canonical_text(value, ty);
    if ty == Type::Timestamp { without_midnight(&text) } else { text }
}

/// A number that no decimal holds travels as text, but `1.10` is still the same value as `1.1`.
pub fn compared_as(ty: Type, native: Option<&NativeType>) -> Type {
    if native.is_some_and(NativeType::is_number) {
        Type::Decimal { precision: Type::MAX_PRECISION, scale: 0 }
    } else {
        ty
    }
}

/// A number's text without the zeros at the end of its fraction. A cast would round.
pub fn without_end_zeros(dialect: &dyn Dialect, text: &str) -> String {
    let first_group = dialect.first_group();
    let fraction = format!("regexp_replace({text}, '^(-?[0-9]+[.][0-9]*[1-9])0+$', {first_group})");
    format!("regexp_replace({fraction}, '^(-?[0-9]+)[.]0+$', {first_group})")
}

pub fn without_midnight(text: &str) -> String {
    format!("regexp_replace({text}, 'T00:00:00$', '')")
}
