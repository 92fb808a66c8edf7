//! The type that a field is expected to have: that of its adopted column, else the one that its source declares.

use alluvion_core::{ColumnType, Declared, NativeType, Nested, Type};

use super::rules::{FieldRule, Rules};
use crate::value::ANY_NUMBER;

#[derive(Debug, Clone, Copy)]
pub struct Expected<'r> {
    pub column: &'r ColumnType,
    /// A value of another kind makes a bad record, instead of widening the column to text.
    pub is_declared: bool,
}

const JSON: &ColumnType = &ColumnType { ty: Type::Json, native: None };

impl Expected<'_> {
    /// The type as which values are read.
    pub fn ty(self) -> Type {
        if self.takes_any_number() { ANY_NUMBER } else { self.column.ty }
    }

    pub fn takes_any_number(self) -> bool {
        self.column.native.as_ref().is_some_and(NativeType::is_number)
    }
}

impl<'r> FieldRule<'r> {
    /// Adds the type expected from an adopted column or the source's schema. `root_path` is set for a field of the root
    /// table.
    pub fn expecting(
        mut self,
        rules: &'r Rules<'r>,
        config_path: &str,
        root_path: Option<&[String]>,
        declared: Option<&'r Declared>,
    ) -> Self {
        let table = rules.table;
        let is_nesting_set = table.columns.get(config_path).is_some_and(|options| options.nested.is_some());
        self.source_says = declared;
        self.is_masked_to_text = rules.masks.as_ref().is_some_and(|masks| masks.give_text(config_path));
        if !self.loaded || self.declared.is_some() || is_nesting_set {
            return self;
        }
        let adopted = root_path.filter(|_| !table.adopted_types.is_empty()).and_then(|path| {
            table.adopted_types.get(&table.naming.of_column(path, rules.max_name_bytes).to_lowercase())
        });
        let said = match declared {
            Some(Declared::Scalar(column) | Declared::Preferred(column))
                if table.source.delete_marker != Some(config_path) =>
            {
                Some(column)
            }
            Some(Declared::Json { .. }) if self.nested == Nested::Json || !table.unpacks_json => Some(JSON),
            _ => None,
        };
        self.is_spread = matches!(declared, Some(Declared::Object { is_spread: true, .. }));
        // A field declared as text may hold anything, even if its adopted column has a narrower type.
        let is_declared = said.is_some_and(|said| {
            !matches!(said.ty, Type::Text | Type::Json) || said.native.as_ref().is_some_and(NativeType::is_number)
        });
        let column = adopted.filter(|_| !self.is_spread).or(said);
        let suits_mask =
            |expected: &Expected<'_>| !self.is_masked_to_text || matches!(expected.ty(), Type::Text | Type::Json);
        self.expected = column.map(|column| Expected { column, is_declared }).filter(suits_mask);
        self
    }

    pub fn expects_json(&self) -> bool {
        self.expected.is_some_and(|expected| expected.ty() == Type::Json)
    }
}
