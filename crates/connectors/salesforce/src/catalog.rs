//! An object as Salesforce describes it, and its rows as records.

use alluvion_core::{Completeness, Declared, Error, Result, SourceTable, Type};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::client::Org;

pub const ID: &str = "Id";
pub const IS_DELETED: &str = "IsDeleted";

/// Each value as the API spells it; none for null.
pub type Row = Vec<Option<String>>;

#[derive(Deserialize)]
pub struct Object {
    pub name: String,
    queryable: bool,
    #[serde(default)]
    pub fields: Vec<Field>,
}

#[derive(Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    precision: u8,
    #[serde(default)]
    scale: u8,
    #[serde(default)]
    filterable: bool,
    #[serde(default)]
    pub nillable: bool,
    /// A formula field, whose value can change without changing the record's modification time.
    #[serde(default)]
    pub calculated: bool,
}

pub fn names(org: &Org) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Listing {
        sobjects: Vec<Object>,
    }
    let listing: Listing = org.json(&org.request("sobjects/", &[]))??;
    Ok(listing.sobjects.into_iter().filter(|object| object.queryable).map(|object| object.name).collect())
}

/// Refuses the placeholder id that some objects give to all their rows.
pub fn refuse_placeholder(row: &Row) -> Result<()> {
    match row[0].as_deref().filter(|id| id.starts_with("000000000000000")) {
        Some(id) => Err(Error::data(format!("the object's rows have no ids of their own, only {id}"))
            .hint("name other fields with `key`; for a wide object, also choose fields with `include`")),
        None => Ok(()),
    }
}

/// Only such names go into a query.
fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Object {
    pub fn describe(org: &Org, name: &str) -> Result<Option<Self>> {
        if !is_plain(name) {
            return Ok(None);
        }
        match org.json::<Self>(&org.request(&format!("sobjects/{name}/describe/"), &[]))? {
            Err(refusal) if refusal.code == "NOT_FOUND" => Ok(None),
            described => Ok(Some(described?).filter(|object| {
                object.queryable && is_plain(&object.name) && object.fields.iter().all(|field| is_plain(&field.name))
            })),
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    pub fn as_table(&self, origin: String, org: &Org) -> SourceTable {
        let has = |name: &str| self.field(name).map(|field| field.name.clone());
        let is_history = self.name.ends_with("History") || self.name == "SetupAuditTrail";
        let cursors: &[&str] = match has(IS_DELETED) {
            _ if is_history => &["SystemModstamp", "CreatedDate", "LoginTime"],
            Some(_) => &["SystemModstamp", "LastModifiedDate"],
            // No cursor, since only a full read finds this object's deletes.
            None => &[],
        };
        let cursor = cursors.iter().filter_map(|name| self.field(name)).find(|field| field.filterable);
        SourceTable {
            // The rows of a big object have no ids.
            key: has(ID).filter(|_| !self.name.ends_with("__b")).into_iter().collect(),
            cursor: cursor.map(|field| field.name.clone()),
            deleted_field: has(IS_DELETED),
            completeness: Completeness::Doubted,
            identity: vec![org.identity()],
            // Nobody deletes from a log like that of logins: its old entries only expire.
            reconciles_unasked: !is_history || has(IS_DELETED).is_some(),
            ..SourceTable::of_database(&self.name, origin)
        }
    }
}

impl Field {
    /// A compound field's parts are also available as separate fields.
    pub fn is_compound(&self) -> bool {
        matches!(self.kind.as_str(), "address" | "location")
    }

    /// A query gives only a link to its content.
    pub fn is_blob(&self) -> bool {
        self.kind == "base64"
    }

    pub fn ty(&self) -> Type {
        match self.kind.as_str() {
            "boolean" => Type::Boolean,
            "int" | "long" => Type::BigInt,
            "double" | "currency" | "percent" => {
                format!("decimal({},{})", self.precision, self.scale).parse().unwrap_or(Type::Double)
            }
            "date" => Type::Date,
            "datetime" => Type::TimestampTz,
            "time" => Type::Time,
            "base64" => Type::Binary,
            "complexvalue" => Type::Json,
            _ => Type::Text,
        }
    }

    /// Converts a value from the REST API's JSON to the text that the Bulk API's CSV would have.
    pub fn text_of(&self, json: &RawValue) -> Option<String> {
        match json.get() {
            "null" => None,
            json if json.starts_with('"') && self.ty() != Type::Json => serde_json::from_str(json).ok(),
            json => Some(json.to_owned()),
        }
    }
}

/// The fields of one read.
pub struct Layout<'o>(Vec<(&'o Field, Type)>);

impl<'o> Layout<'o> {
    pub fn new(fields: &[&'o Field]) -> Self {
        Self(fields.iter().map(|field| (*field, field.ty())).collect())
    }

    pub fn declared(&self) -> Declared {
        let declared = |ty: Type| {
            if ty == Type::Json { Declared::Json { comes_as_text: false } } else { Declared::Scalar(ty.into()) }
        };
        Declared::Object {
            members: self.0.iter().map(|(field, ty)| (field.name.clone(), declared(*ty))).collect(),
            is_spread: false,
        }
    }

    /// The two APIs spell numbers and times differently, and here they come out the same. Salesforce has no empty text.
    pub fn record(&self, row: &Row) -> String {
        let mut record = String::from("{");
        for ((field, ty), text) in self.0.iter().zip(row) {
            let Some(text) = text.as_deref().filter(|text| !text.is_empty() || field.is_blob()) else { continue };
            let is_any_time = || field.kind == "anyType" && text.parse::<jiff::Timestamp>().is_ok();
            let is_json = || serde_json::from_str::<&RawValue>(text).is_ok();
            let value = match ty {
                Type::Boolean | Type::Json if is_json() => text.to_owned(),
                _ if ty.is_number() && is_json() => {
                    text.strip_suffix(".0").unwrap_or(text).to_uppercase().replace("E+", "E").replace(".0E", "E")
                }
                _ if matches!(ty, Type::TimestampTz | Type::Time) || is_any_time() => {
                    Value::from(text.replace("+0000", "Z")).to_string()
                }
                _ => Value::from(text).to_string(),
            };
            record.extend([if record.len() > 1 { ",\"" } else { "\"" }, &field.name, "\":", &value]);
        }
        record + "}"
    }
}
