//! What a column's cells have shown of how it is written, and what of that is kept for the table's later files.

use std::collections::BTreeMap;

use alluvion_core::numeral::DecimalMark;
use serde_json::{Map, Value};

use crate::DateOrder;

/// What a column's cells have proved about one question, such as its decimal mark.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Proof<T> {
    #[default]
    None,
    Of(T),
    Conflicting,
}

impl<T: Copy + PartialEq> Proof<T> {
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, proof) | (proof, Self::None) => proof,
            _ if self == other => self,
            _ => Self::Conflicting,
        }
    }

    pub fn value(self) -> Option<T> {
        if let Self::Of(value) = self { Some(value) } else { None }
    }

    fn stored(self, words: [(Self, &str); 3]) -> Option<Value> {
        words.into_iter().find(|(proof, _)| *proof == self).map(|(_, word)| word.into())
    }

    fn from_stored(stored: &Value, words: [(Self, &str); 3]) -> Self {
        words.into_iter().find(|(_, word)| stored == word).map_or(Self::None, |(proof, _)| proof)
    }
}

const MARKS: [(Proof<DecimalMark>, &str); 3] =
    [(Proof::Of(DecimalMark::Point), "."), (Proof::Of(DecimalMark::Comma), ","), (Proof::Conflicting, "mixed")];
const ORDERS: [(Proof<DateOrder>, &str); 3] =
    [(Proof::Of(DateOrder::Dmy), "dmy"), (Proof::Of(DateOrder::Mdy), "mdy"), (Proof::Conflicting, "mixed")];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Evidence {
    pub mark: Proof<DecimalMark>,
    pub order: Proof<DateOrder>,
    /// It has a number such as `0.5` or `(1,200)`, so `(1)` is no footnote or area code.
    pub has_money: bool,
    /// It has a number such as `7` or `1,234`, so `101,102` is no list.
    pub has_amounts: bool,
    /// It has a number such as `1 234,5`, so `1 234` is no phone number.
    pub has_spaced_fraction: bool,
    /// It is a key, and a cell that can be read in two ways has been stored as written. So later cells must be too.
    pub is_text_key: bool,
}

impl Evidence {
    /// The decimal mark, unless all the cells that suggest it may be lists, such as `101,102`.
    pub fn firm_mark(&self) -> Proof<DecimalMark> {
        if self.has_amounts { self.mark } else { Proof::None }
    }

    fn stored(&self) -> Value {
        let flag = |is_set: bool| is_set.then_some(Value::Bool(true));
        let members = [
            ("decimal", self.mark.stored(MARKS)),
            ("date_order", self.order.stored(ORDERS)),
            ("money", flag(self.has_money)),
            ("amounts", flag(self.has_amounts)),
            ("spaced", flag(self.has_spaced_fraction)),
            ("text_key", flag(self.is_text_key)),
        ];
        members.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    fn from_stored(stored: &Value) -> Self {
        Self {
            mark: Proof::from_stored(&stored["decimal"], MARKS),
            order: Proof::from_stored(&stored["date_order"], ORDERS),
            has_money: stored["money"] == true,
            has_amounts: stored["amounts"] == true,
            has_spaced_fraction: stored["spaced"] == true,
            is_text_key: stored["text_key"] == true,
        }
    }
}

/// What a table's files have shown of how each column spells numbers and dates. The position stores it as `readings`.
#[derive(Debug, Clone, Default)]
pub struct TableEvidence(BTreeMap<String, Evidence>);

impl TableEvidence {
    /// Anything that cannot be parsed counts as no evidence.
    pub fn from_stored(stored: &Value) -> Self {
        let columns = stored.as_object().into_iter().flatten();
        Self(columns.map(|(name, stored)| (name.clone(), Evidence::from_stored(stored))).collect())
    }

    pub fn stored(&self) -> Map<String, Value> {
        self.0.iter().map(|(name, evidence)| (name.clone(), evidence.stored())).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Merges in what a clone has learnt.
    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(column, seen)| self.learn(&column, seen));
    }

    pub(super) fn of(&self, column: &str) -> Evidence {
        self.0.get(column).copied().unwrap_or_default()
    }

    /// Files that disagree leave the question open: following the latest would be a guess.
    pub(super) fn learn(&mut self, column: &str, seen: Evidence) {
        if seen == Evidence::default() {
            return;
        }
        let known = self.0.entry(column.to_owned()).or_default();
        known.mark = known.mark.and(seen.firm_mark());
        known.order = known.order.and(seen.order);
        known.has_money |= seen.has_money;
        known.has_amounts |= seen.has_amounts;
        known.has_spaced_fraction |= seen.has_spaced_fraction;
        known.is_text_key |= seen.is_text_key;
    }
}
