//! The type that a field is expected to have: that of its adopted column, else the one that its source declares.

use alluvion_core::{ColumnType, Declared, NativeType, Nested, Type};

use super::rules::{FieldRule, Rules};
use crate::value::ANY_NUMBER;

#[derive(Debug, Clone, Copy)]
pub struct Expected<'r> {
    pub column: &'r ColumnType,
    /// A value of another kind makes its record bad, and does not make the column text.
    pub is_declared: bool,
}

const JSON: &ColumnType = &ColumnType { ty: Type::Json, native: None };

impl Expected<'_> {
    /// What the values are read as.
    pub fn ty(self) -> Type {
        if self.takes_any_number() { ANY_NUMBER } else { self.column.ty }
    }

    pub fn takes_any_number(self) -> bool {
        self.column.native.as_ref().is_some_and(NativeType::is_number)
    }
}

impl<'r> FieldRule<'r> {
    /// Adds what is known beside the config. `root_path` is set for a field of the root table.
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
        // Text that the source declares may be anything, also where the column has been something narrower so far.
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
