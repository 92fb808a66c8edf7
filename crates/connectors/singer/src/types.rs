//! From a stream's JSON Schema to declared types. Real schemas mix drafts, omit types and refer to themselves, so whatever
//! is not understood is left to the values.

use alluvion_core::{ColumnType, Declared, NativeType, Type};
use serde_json::Value;

use crate::{SingerOptions, Types};

/// References can multiply a small schema. Beyond these limits, a value stays JSON.
const MOST_FIELDS: usize = 100_000;
const DEEPEST: usize = 48;

/// `has_postgres_types` says that the destination has `numeric` and `character varying`.
pub fn declare(schema: &Value, options: &SingerOptions, has_postgres_types: bool) -> Declared {
    let is_pipelinewise = options.singer_types == Some(Types::Pipelinewise);
    let mut reader =
        Reader { root: schema, options, is_pipelinewise, has_postgres_types, references: Vec::new(), fields: 0 };
    if has_properties(schema) { reader.object(schema, 0) } else { Declared::Any }
}

struct Reader<'s> {
    root: &'s Value,
    options: &'s SingerOptions,
    is_pipelinewise: bool,
    has_postgres_types: bool,
    /// The `$ref`s that lead to the present place.
    references: Vec<&'s str>,
    fields: usize,
}

fn has_properties(schema: &Value) -> bool {
    schema["properties"].as_object().is_some_and(|all| !all.is_empty())
}

fn branches(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten()
}

/// The kinds of value that a schema allows beside null.
fn kinds(schema: &Value) -> Vec<&str> {
    let mut kinds: Vec<&str> = match &schema["type"] {
        Value::String(kind) => vec![kind],
        Value::Array(kinds) => kinds.iter().filter_map(Value::as_str).collect(),
        _ if schema["properties"].is_object() => vec!["object"],
        _ => branches(schema).flat_map(kinds).collect(),
    };
    kinds.retain(|kind| *kind != "null");
    kinds.sort_unstable();
    kinds.dedup();
    kinds
}

impl<'s> Reader<'s> {
    const WHOLE: Declared = Declared::Json { comes_as_text: false };

    fn object(&mut self, schema: &'s Value, level: usize) -> Declared {
        let mut properties: Vec<(&String, &Value)> = schema["properties"].as_object().into_iter().flatten().collect();
        if self.is_pipelinewise {
            properties.sort_by_key(|(name, _)| *name);
        }
        let is_spread = !properties.is_empty() && self.options.flatten_levels.is_some_and(|most| level <= most);
        let members =
            properties.into_iter().map(|(name, member)| (name.clone(), self.field(member, level + 1))).collect();
        Declared::Object { members, is_spread }
    }

    fn field(&mut self, schema: &'s Value, level: usize) -> Declared {
        self.fields += 1;
        if self.fields > MOST_FIELDS || level + self.references.len() > DEEPEST {
            return Self::WHOLE;
        }
        let kinds = kinds(schema);
        let is_typed = |branch: &&Value| !self::kinds(branch).is_empty() || branch["$ref"].is_string();
        let has_alternatives = kinds.len() > 1 || branches(schema).filter(is_typed).count() > 1;
        let schema = branches(schema).find(is_typed).filter(|_| schema["type"].is_null()).unwrap_or(schema);
        if let Some(reference) = schema["$ref"].as_str() {
            return self.referred(reference, level);
        }
        let has = |kind: &str| kinds.contains(&kind);
        let stays_whole = self.options.flatten_levels.is_some_and(|most| level > most || !has_properties(schema));
        match kinds.as_slice() {
            _ if has("object") && has("array") => Self::WHOLE,
            _ if (has("object") && stays_whole) || (has("array") && self.options.flatten_levels.is_some()) => {
                Declared::Json { comes_as_text: !has("string") }
            }
            _ if has("object") && (kinds.len() == 1 || self.options.flatten_levels.is_some()) => {
                self.object(schema, level)
            }
            // An array that may hold itself is a database's own.
            ["array"] => match self.field(&schema["items"], level + 1) {
                Declared::Json { .. } => Self::WHOLE,
                element => Declared::Array(Box::new(element)),
            },
            _ if has("array")
                && schema["items"]["$ref"].as_str().is_some_and(|inner| self.references.contains(&inner)) =>
            {
                Self::WHOLE
            }
            _ if kinds.is_empty() || has("object") || has("array") => Declared::Any,
            _ => match self.scalar(schema, &kinds) {
                // MySQL's times may be negative, or longer than a day.
                Declared::Scalar(column)
                    if column.ty == Type::Time || (has_alternatives && column.ty.is_temporal()) =>
                {
                    Declared::Preferred(column)
                }
                declared => declared,
            },
        }
    }

    fn referred(&mut self, reference: &'s str, level: usize) -> Declared {
        match reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer)) {
            None => Declared::Any,
            Some(_) if self.references.contains(&reference) => Self::WHOLE,
            Some(schema) => {
                self.references.push(reference);
                let declared = self.field(schema, level);
                self.references.pop();
                declared
            }
        }
    }

    fn scalar(&self, schema: &Value, kinds: &[&str]) -> Declared {
        let has = |kind: &str| kinds.contains(&kind);
        let ty = match schema["format"].as_str().filter(|_| has("string")) {
            Some("date-time") if self.is_pipelinewise => Type::Timestamp,
            Some("date-time") => Type::TimestampTz,
            Some("date") => Type::Date,
            Some("time") => Type::Time,
            _ if self.is_pipelinewise => return Declared::Scalar(self.as_pipelinewise(schema, kinds)),
            Some("singer.decimal") => decimal(schema),
            _ if has("string") => Type::Text,
            _ if has("boolean") && kinds.len() > 1 => return Declared::Any,
            _ if has("number") && schema["multipleOf"].is_number() => decimal(schema),
            _ if has("number") => Type::Double,
            _ if has("integer") => integer(schema).unwrap_or(Type::BigInt),
            _ if has("boolean") => Type::Boolean,
            _ => return Declared::Any,
        };
        Declared::Scalar(ty.into())
    }

    fn as_pipelinewise(&self, schema: &Value, kinds: &[&str]) -> ColumnType {
        let has = |kind: &str| kinds.contains(&kind);
        let text =
            |native: NativeType| ColumnType { ty: Type::Text, native: self.has_postgres_types.then_some(native) };
        match (has("integer") && !has("string"), integer(schema)) {
            _ if has("number") => Type::Double.into(),
            (true, Some(ty)) => ty.into(),
            (true, None) if schema["maximum"].is_number() => text(NativeType::any_text()),
            (true, None) if self.has_postgres_types => text(NativeType::Number("numeric".to_owned())),
            (true, None) => Type::BigInt.into(),
            _ if has("boolean") && !has("integer") => Type::Boolean.into(),
            _ => text(NativeType::any_text()),
        }
    }
}

fn integer(schema: &Value) -> Option<Type> {
    let maximum = schema["maximum"]
        .as_i64()
        .or_else(|| schema["maximum"].as_f64().filter(|maximum| *maximum < 9e18).map(|maximum| maximum as i64))?;
    Some(match maximum {
        ..=32_767 => Type::SmallInt,
        32_768..=2_147_483_647 => Type::Integer,
        _ => Type::BigInt,
    })
}

/// A scale that is too large to mean anything is left to the values, which raise it as they need.
fn decimal(schema: &Value) -> Type {
    const LARGEST_SCALE: f64 = 18.0;
    let scale = schema["multipleOf"]
        .as_f64()
        .map(|step| (-step.log10()).round())
        .filter(|scale| (0.0..=LARGEST_SCALE).contains(scale));
    Type::Decimal { precision: Type::MAX_PRECISION, scale: scale.unwrap_or(0.0) as u8 }
}
