//! Masks a record before it is shredded, so that a raw value reaches neither a column nor a disk.

mod path;
mod value;

use alluvion_core::mask::{Reach, is_alike, reach};
use alluvion_core::{Error, Form, Mask, MaskRule, Result, Scalar, Strings, Table, Type, When};
use fancy_regex::Regex;

pub use self::path::Cell;
use self::path::{Failure, Trail, Visit};
use super::condition;

pub struct Masks<'t> {
    table: &'t Table,
    /// The regular expressions of each rule's conditions.
    patterns: Vec<Vec<Option<Regex>>>,
}

/// A record as masks see it.
pub enum Record<'r> {
    Json(&'r mut Cell, Strings),
    /// The top-level fields that are [involved](Masks::involves), by their names in the config.
    Fields(&'r [String], &'r mut [Cell]),
}

impl<'t> Masks<'t> {
    /// None if the table has no masks.
    pub fn new(table: &'t Table) -> Result<Option<Self>> {
        let compile = |rule: &MaskRule, pattern: &String| {
            // Python's `\Z` is the very end, which is `\z` here.
            Regex::new(&pattern.replace(r"\Z", r"\z")).map_err(|error| {
                Error::config(format!("`regex_match` of `{}` cannot be read: {error}", rule.field))
                    .at_key(table.key_of_mask(&rule.field))
            })
        };
        let of_rule = |rule: &MaskRule| {
            rule.when
                .iter()
                .map(|when| when.regex_match.as_ref().map(|pattern| compile(rule, pattern)).transpose())
                .collect()
        };
        let patterns = table.masks.iter().map(of_rule).collect::<Result<Vec<_>>>()?;
        Ok((!patterns.is_empty()).then_some(Self { table, patterns }))
    }

    /// Whether masks change or test this top-level field.
    pub fn involves(&self, field: &str) -> bool {
        self.table.is_masked(field) || self.table.tested_fields().any(|tested| reach(tested, field) != Reach::Apart)
    }

    pub fn give_text(&self, field: &str) -> bool {
        self.table.masks.iter().any(|rule| rule.mask.gives_text() && reach(&rule.field, field) == Reach::Whole)
    }

    /// Applies the rules in order, so a condition sees the results of earlier masks. `met` is called with each
    /// configured path that the record has. With `keeps_nulls`, nulls stay unmasked, since they stand for values that
    /// were not sent.
    pub fn apply(&self, mut record: Record<'_>, keeps_nulls: bool, met: &mut dyn FnMut(&str)) -> Result<()> {
        for (rule, patterns) in self.table.masks.iter().zip(&self.patterns) {
            self.apply_rule(rule, patterns, &mut record, keeps_nulls, met).map_err(|Failure(cause)| {
                Error::data(format!("`{}` cannot be masked with `{}`: {cause}", rule.field, rule.mask))
                    .hint("choose a mask that suits all its values, such as `null`; the record has not been loaded")
            })?;
        }
        Ok(())
    }

    fn apply_rule(
        &self,
        rule: &MaskRule,
        patterns: &[Option<Regex>],
        record: &mut Record<'_>,
        keeps_nulls: bool,
        met: &mut dyn FnMut(&str),
    ) -> Result<(), Failure> {
        let holding =
            rule.when.iter().zip(patterns).map(|(when, pattern)| places_where(when, pattern.as_ref(), record, met));
        let holding = holding.collect::<Result<Vec<_>, _>>()?;
        let mut change = |trail: &Trail, value: Option<Scalar<'_>>| {
            met(&rule.field);
            let applies = holding.iter().all(|places| places.iter().any(|place| place.agrees_with(trail)));
            if !applies || (value.is_none() && keeps_nulls) {
                return Ok(None);
            }
            value::masked(rule.mask, value, self.table.mask_key.as_ref()).map(Some)
        };
        Visit::new(&rule.field, rule.mask != Mask::Null, &mut change).record(record)
    }
}

/// Where in the record a condition holds.
fn places_where(
    when: &When,
    pattern: Option<&Regex>,
    record: &mut Record<'_>,
    met: &mut dyn FnMut(&str),
) -> Result<Vec<Trail>, Failure> {
    let (mut places, mut is_met) = (Vec::new(), false);
    let mut test = |trail: &Trail, value: Option<Scalar<'_>>| {
        is_met = true;
        let holds = match (value, pattern, when.equals.as_ref().and_then(Option::as_deref)) {
            (None, None, None) => true,
            (Some(value), Some(pattern), _) => {
                pattern.is_match(value.as_written()).map_err(|_| Failure("`regex_match` takes too long on a value"))?
            }
            (Some(value), None, Some(wanted)) => {
                // Ignore trailing spaces, since databases pad a char(n).
                value.as_written().trim_end_matches(' ') == wanted.trim_end_matches(' ')
                    || condition::compare(value, Scalar::new(Form::Bare, wanted)).is_some_and(|order| order.is_eq())
            }
            _ => false,
        };
        places.extend(holds.then(|| trail.clone()));
        Ok(None)
    };
    Visit::new(&when.field, true, &mut test).record(record)?;
    if is_met {
        met(&when.field);
    } else if when.equals == Some(None) && !when.field.contains('.') {
        // An absent field is null in its column.
        places.push(Trail::default());
    }
    Ok(places)
}

/// A field's value before any mask; a container is JSON.
pub fn raw_value(mut record: Record<'_>, field: &str) -> Cell {
    let mut found = Cell::NULL;
    let mut note = |_: &Trail, value: Option<Scalar<'_>>| {
        found = value.into();
        Ok(None)
    };
    // Masking has already read the record, so this cannot fail.
    drop(Visit::new(field, false, &mut note).record(&mut record));
    found
}

/// Whether a path of a mask starts with this top-level field.
pub fn starts_with(path: &str, field: &str) -> bool {
    path.split('.').zip(field.split('.')).next().is_some_and(|(part, name)| part == "*" || is_alike(part, name))
}

const JSON: Form = Form::Typed(Type::Json);
