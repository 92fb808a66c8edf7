//! Masks as the config states them. The engine applies them.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use sha2::{Digest, Sha256};

#[derive(Debug, Clone, Copy, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Mask {
    /// Turns off a mask that the table would inherit from its sync.
    None,
    Null,
    Hash,
    HashSkipFirst(u8),
    Hmac,
    Hidden,
    SkipEnds(u8),
    Date,
    Number,
}

const PLAIN: [(Mask, &str); 7] = [
    (Mask::Null, "null"),
    (Mask::Hash, "hash"),
    (Mask::Hmac, "hmac"),
    (Mask::Hidden, "hidden"),
    (Mask::Date, "date"),
    (Mask::Number, "number"),
    (Mask::None, "none"),
];

impl Mask {
    fn all() -> impl Iterator<Item = Self> {
        let counted = (1..=9).map(Self::HashSkipFirst).chain((1..=9).map(Self::SkipEnds));
        PLAIN.into_iter().map(|(mask, _)| mask).chain(counted)
    }

    /// Whether the masked value is always text.
    pub fn gives_text(self) -> bool {
        self.keeps_values_apart() || matches!(self, Self::Hidden | Self::SkipEnds(_))
    }

    pub fn keeps_values_apart(self) -> bool {
        matches!(self, Self::Hash | Self::HashSkipFirst(_) | Self::Hmac)
    }

    /// YAML reads `mask: null` as no value, which would leave the field unmasked. This reads it as the `null` mask.
    pub(crate) fn read_null_too<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::deserialize(deserializer)?.unwrap_or(Self::Null))
    }

    pub(crate) fn read_if_present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        Self::read_null_too(deserializer).map(Some)
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HashSkipFirst(count) => write!(f, "hash_skip_first_{count}"),
            Self::SkipEnds(count) => write!(f, "skip_ends_{count}"),
            _ => f.write_str(PLAIN.iter().find(|(mask, _)| mask == self).map_or("", |(_, name)| name)),
        }
    }
}

impl FromStr for Mask {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.to_ascii_lowercase().replace('-', "_");
        // PipelineWise's mask names have these prefixes.
        let name = ["set_", "mask_", "string_"].into_iter().fold(name.as_str(), str::trim_start_matches);
        Self::all().find(|mask| mask.to_string() == name).ok_or_else(|| {
            let plain = PLAIN.map(|(_, name)| name).join(", ");
            format!("`{text}` is not a mask; use {plain}, or hash_skip_first_N or skip_ends_N with N from 1 to 9")
        })
    }
}

impl JsonSchema for Mask {
    fn schema_name() -> Cow<'static, str> {
        "Mask".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names: Vec<Option<String>> = Self::all().map(|mask| Some(mask.to_string())).chain([None]).collect();
        json_schema!({"enum": names})
    }
}

/// A mask on one field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MaskRule {
    /// The field, with dots for a nested one.
    pub field: String,
    /// What becomes of its values.
    #[serde(deserialize_with = "Mask::read_null_too")]
    pub mask: Mask,
    /// Mask only the records that meet all of these conditions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub when: Vec<When>,
    /// It is the default of several tables, so this one need not have the field.
    #[serde(skip)]
    pub is_optional: bool,
}

/// A test of one field, with either `equals` or `regex_match`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct When {
    /// The field to test, with dots for a nested one.
    #[serde(alias = "column")]
    pub field: String,
    /// The value that it must have, which may be null.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_scalar")]
    pub equals: Option<Option<String>>,
    /// A regular expression that must match somewhere in it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub regex_match: Option<String>,
}

/// Tells a key that is null from one that is absent.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

fn any_scalar(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["string", "number", "boolean", "null"]})
}

/// The secret of the `hmac` mask.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct MaskKey(pub String);

impl fmt::Debug for MaskKey {
    /// Shows only a short hash. That hides the key, and still lets `fingerprints` notice a changed one.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&Sha256::digest(format!("alluvion mask key {}", self.0))[..4]))
    }
}

/// For each masked field, a text that changes when its masks do. It is a stored format.
pub fn fingerprints(rules: &[MaskRule], key: Option<&MaskKey>) -> BTreeMap<String, String> {
    let mut by_field = BTreeMap::<String, String>::new();
    for MaskRule { field, mask, when, .. } in rules {
        let key = key.filter(|_| *mask == Mask::Hmac).map(|key| format!("{key:?}"));
        let so_far = by_field.entry(field.clone()).or_default();
        *so_far = hex::encode(&Sha256::digest(serde_json::json!([so_far, mask, when, key]).to_string())[..8]);
    }
    by_field
}

/// Whether two names differ only in case and punctuation. A mask matches both, so that no spelling escapes it.
pub fn is_alike(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    a == b || (letters(a).next().is_some() && letters(a).eq(letters(b)))
}

/// How much of a field a mask covers: nothing, something inside it, or all of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Apart,
    Inside,
    /// The mask names the field, or an object around it.
    Whole,
}

/// How much of `field` the mask path `masked` covers. Unlike a field's path, that may have `*` and array indexes.
pub fn reach(masked: &str, field: &str) -> Reach {
    let (part, rest) = masked.split_once('.').unwrap_or((masked, ""));
    let (name, inner) = field.split_once('.').unwrap_or((field, ""));
    let is_position = part == "*" || part.parse::<usize>().is_ok();
    match (masked, field) {
        ("", _) => Reach::Whole,
        (_, "") if !is_position => Reach::Inside,
        _ => {
            let by_name = (!field.is_empty() && (part == "*" || is_alike(part, name))).then(|| reach(rest, inner));
            let as_position = (is_position && (field.is_empty() || !rest.is_empty())).then(|| reach(rest, field));
            by_name.max(as_position).unwrap_or(Reach::Apart)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pipelinewise_names_mean_the_same_masks() {
        let read = |name: &str| name.parse::<Mask>().ok();
        assert_eq!(read("SET-NULL"), Some(Mask::Null));
        assert_eq!(read("HASH-SKIP-FIRST-2"), Some(Mask::HashSkipFirst(2)));
        assert_eq!(read("MASK-STRING-SKIP-ENDS-9"), Some(Mask::SkipEnds(9)));
        assert_eq!(read("MASK-DATE"), Some(Mask::Date));
        assert_eq!(read("skip_ends_10"), None);
        assert!(Mask::all().all(|mask| read(&mask.to_string()) == Some(mask)));
    }

    #[test]
    fn a_mask_reaches_through_positions_and_other_spellings() {
        assert_eq!(reach("user.phones.0", "User.phones"), Reach::Whole);
        assert_eq!(reach("items.0.unit_price", "items.unitPrice"), Reach::Whole);
        assert_eq!(reach("user", "user.name"), Reach::Whole);
        assert_eq!(reach("user.name", "user"), Reach::Inside);
        assert_eq!(reach("user.name", "user.id"), Reach::Apart);
        assert_eq!(reach("2020", "name"), Reach::Apart);
    }
}
