//! Creates the enums and domains of a Postgres source, beside the tables that use them.

use std::collections::HashMap;

use alluvion_core::{Error, NativeType, Result};

use super::catalog::{NAMED_SCHEMA, from_json};
use super::dialect::{native_name, qualified, type_name};
use alluvion_postgres_client::{Client, quote_name, quote_text};

/// Finds the existing types with these names. Automatic array types are left out, since Postgres renames them when
/// their name is needed.
const EXISTING: &str = "\
    SELECT json_build_array(typname, typtype, format_type(typbasetype, typtypmod), \
             ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)) \
    FROM pg_type t WHERE typname = ANY (ARRAY(SELECT json_array_elements_text($2)::name)) \
    AND typnamespace = (SELECT oid FROM pg_namespace WHERE nspname = $1) AND (typelem = 0 OR typtype = 'd')";

enum Existing {
    Enum(Vec<String>),
    /// With the name of its base type.
    Domain(String),
    Other,
}

struct Definer<'a> {
    schema: &'a str,
    /// The schema's types by name, as they will be after `statements` have run.
    types: HashMap<String, Existing>,
    statements: Vec<String>,
}

pub fn define(client: &mut Client, schema: &str, types: &[&NativeType]) -> Result<()> {
    let wanted: Vec<(&str, &NativeType)> = types.iter().flat_map(|native| named_parts(native)).collect();
    let names = wanted.iter().map(|(name, _)| *name).collect::<serde_json::Value>().to_string();
    let mut definer = Definer { schema, types: HashMap::new(), statements: Vec::new() };
    for row in client.query(EXISTING, &[Some(schema), Some(&names)])? {
        let (name, class, base, labels): (String, char, String, Vec<String>) = from_json(row)?;
        let existing = match class {
            'e' => Existing::Enum(labels),
            'd' => Existing::Domain(base),
            _ => Existing::Other,
        };
        definer.types.insert(name, existing);
    }
    wanted.into_iter().try_for_each(|(name, native)| definer.provide(name, native))?;
    if definer.statements.is_empty() {
        return Ok(());
    }
    // CREATE SCHEMA IF NOT EXISTS needs the CREATE right even if the schema exists.
    if client.query(NAMED_SCHEMA, &[Some(schema)])?.is_empty() {
        definer.statements.insert(0, format!("CREATE SCHEMA {}", quote_name(schema)));
    }
    client.batch(&definer.statements.join("; "))
}

/// The enums and domains that a type is made of, each after those that it needs.
fn named_parts(native: &NativeType) -> Vec<(&str, &NativeType)> {
    match native {
        NativeType::BuiltIn(_) | NativeType::Number(_) => Vec::new(),
        NativeType::Array(element) => named_parts(element),
        NativeType::Enum { name, .. } => vec![(name, native)],
        NativeType::Domain { name, base, .. } => {
            base.iter().flat_map(|base| named_parts(base)).chain([(name.as_str(), native)]).collect()
        }
    }
}

impl Definer<'_> {
    fn provide(&mut self, name: &str, native: &NativeType) -> Result<()> {
        let full_name = qualified(self.schema, name);
        match (native, self.types.get_mut(name)) {
            (NativeType::Enum { labels, .. }, None) => {
                let list = labels.iter().map(|label| quote_text(label)).collect::<Vec<_>>().join(", ");
                self.statements.push(format!("CREATE TYPE {full_name} AS ENUM ({list})"));
                self.types.insert(name.to_owned(), Existing::Enum(labels.clone()));
            }
            (NativeType::Enum { labels, .. }, Some(Existing::Enum(stored))) => {
                let added = add_labels(stored, labels).into_iter();
                self.statements
                    .extend(added.map(|label| format!("ALTER TYPE {full_name} ADD VALUE IF NOT EXISTS {label}")));
            }
            (NativeType::Domain { ty, base, .. }, existing) => {
                let spelled = base.as_ref().map_or_else(|| type_name(*ty), |base| native_name(base, self.schema));
                match existing {
                    None => {
                        self.statements.push(format!("CREATE DOMAIN {full_name} AS {spelled}"));
                        self.types.insert(name.to_owned(), Existing::Domain(spelled));
                    }
                    // The catalog quotes only the names that need it.
                    Some(Existing::Domain(stored)) if stored.replace('"', "") == spelled.replace('"', "") => {}
                    Some(_) => return Err(self.taken(name, &format!("a domain over {spelled}"))),
                }
            }
            _ => return Err(self.taken(name, "an enum")),
        }
        Ok(())
    }

    fn taken(&self, name: &str, wanted: &str) -> Error {
        Error::conflict(format!("{}.{name} is to be {wanted}, but another type or a table has that name", self.schema))
            .hint("rename that, load into another `schema`, or declare the column's `type`")
    }
}

/// Gives each new label with its place, as ADD VALUE takes them.
fn add_labels(stored: &mut Vec<String>, wanted: &[String]) -> Vec<String> {
    let (mut added, mut next) = (Vec::new(), 0);
    for label in wanted {
        if let Some(known) = stored.iter().position(|known| known == label) {
            next = known + 1;
            continue;
        }
        added.push(match stored.get(next) {
            Some(later) => format!("{} BEFORE {}", quote_text(label), quote_text(later)),
            None => quote_text(label),
        });
        stored.insert(next, label.clone());
        next += 1;
    }
    added
}
