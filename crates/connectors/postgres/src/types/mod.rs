//! What each Postgres type is to Alluvion. Source and destination share this, so a column reads back as it was made.

pub mod binary;
pub(crate) mod rows;
pub mod text;

use std::collections::HashMap;

use alluvion_core::{Error, NativeType, Result, Type};
use alluvion_postgres_client::{Client, Row};

/// The name under which a Postgres destination takes native types.
pub const SYSTEM: &str = "postgres";

/// Types with this oid or a higher one are user-defined, and can change.
pub const FIRST_USER_OID: u32 = 16384;

/// The decimals of `money` in most currencies, and in the locale C. Only such amounts keep their native type: in a
/// database with another currency, the same stored number is another amount.
pub const USUAL_MONEY_SCALE: u8 = 2;

/// How many decimals `money` has in this database.
pub fn money_scale(client: &mut Client) -> Result<u8> {
    let scale = client.values("SELECT scale(0::money::numeric)", &[])?.next().and_then(|scale| scale.parse().ok());
    scale.ok_or_else(|| Error::system("Postgres did not say how many decimals its money has"))
}

#[derive(Debug, Clone, PartialEq)]
pub struct PgType {
    pub kind: Kind,
    /// Alluvion's type for the column when its native type is kept. Types that Alluvion lacks are held as Postgres's
    /// text.
    pub ty: Type,
    /// None where it is the usual type for `ty`, and for types that a destination may lack, which become text.
    pub native: Option<NativeType>,
    /// Whether a destination may lack this type, so that it becomes text.
    pub is_foreign: bool,
    /// The function that spells a value as the log does. A cast to text does not always.
    pub output: String,
}

/// How values are laid out. A domain has its base type's kind.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Date,
    Time,
    /// With or without zone.
    Timestamp,
    Interval,
    Uuid,
    Bytea,
    /// Its binary form is its text.
    Text,
    /// Text after a version byte.
    Jsonb,
    Oid,
    Money,
    /// Known only by its text.
    Other,
    Array {
        element: Box<PgType>,
        delimiter: char,
    },
}

/// The types of one database, looked up as they are met.
#[derive(Default)]
pub struct Types {
    known: HashMap<(u32, i32), PgType>,
    /// Prefetched rows of [`lookup`].
    rows: Vec<Row>,
}

/// For each oid and modifier that `wanted` gives: those two, and then what describes the type.
fn lookup(wanted: &str) -> String {
    format!(
        "WITH RECURSIVE wanted (oid, modifier) AS ({wanted}) \
         SELECT t.oid, modifier, t.typname, t.typtype, t.typnamespace = 'pg_catalog'::regnamespace, format_type(t.oid, modifier), \
           t.typoutput::regproc, t.typbasetype, t.typtypmod, coalesce(e.oid, 0), coalesce(e.typdelim, ','), \
           (SELECT coalesce(json_agg(enumlabel ORDER BY enumsortorder), '[]') FROM pg_enum WHERE enumtypid = t.oid) \
         FROM wanted JOIN pg_type t USING (oid) LEFT JOIN pg_type e ON e.oid = t.typelem AND e.typarray = t.oid"
    )
}

/// The query for [`Types::knowing`]: the types of the columns of the relation `$1`, and those that they are made of.
pub fn of_columns() -> String {
    lookup(
        "SELECT atttypid, atttypmod FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 \
         UNION SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END \
         FROM wanted JOIN pg_type USING (oid)",
    )
}

impl Types {
    pub fn knowing(rows: Vec<Row>) -> Self {
        Self { rows, ..Self::default() }
    }

    /// Looks up all types of a relation's columns at once, unless all of `types` are cached.
    pub fn learn(
        &mut self,
        client: &mut Client,
        relation: u32,
        mut types: impl Iterator<Item = (u32, i32)>,
    ) -> Result<()> {
        // Users can change their own types at any time.
        self.known.retain(|(oid, _), _| *oid < FIRST_USER_OID);
        if !types.all(|ty| self.known.contains_key(&ty)) {
            self.rows = client.query(&of_columns(), &[Some(&relation.to_string())])?;
        }
        Ok(())
    }

    /// A type that the log names, but that has since been dropped, is treated as text.
    pub fn get(&mut self, client: &mut Client, oid: u32, modifier: i32) -> Result<PgType> {
        if let Some(known) = self.known.get(&(oid, modifier)) {
            return Ok(known.clone());
        }
        let key = [Some(oid.to_string()), Some(modifier.to_string())];
        let row = match self.rows.iter().position(|row| row.starts_with(&key)) {
            Some(at) => Some(self.rows.swap_remove(at)),
            None => client.query(&lookup("SELECT $1::oid, $2::int"), &key.each_ref().map(Option::as_deref))?.pop(),
        };
        let found = match row {
            Some(row) => {
                self.describe(client, &row.into_iter().flatten().skip(key.len()).collect::<Vec<_>>(), modifier)?
            }
            None => PgType::foreign("textout"),
        };
        self.known.insert((oid, modifier), found.clone());
        Ok(found)
    }

    fn describe(&mut self, client: &mut Client, row: &[String], modifier: i32) -> Result<PgType> {
        let unreadable = || Error::system("Postgres described a type in a way that cannot be read");
        let [name, class, is_built_in, spelled, output, base, base_modifier, element, delimiter, labels] = row else {
            return Err(unreadable());
        };
        let (name, output, oid) = (name.clone(), output.clone(), |text: &str| text.parse().map_err(|_| unreadable()));
        Ok(match class.as_str() {
            "d" => {
                let base = self.get(client, oid(base)?, base_modifier.parse().map_err(|_| unreadable())?)?;
                let native = Some(NativeType::Domain { name, ty: base.ty, base: base.native.map(Box::new) });
                PgType { native, is_foreign: false, ..base }
            }
            "e" => {
                let labels = serde_json::from_str(labels).map_err(|_| unreadable())?;
                PgType::new(Kind::Text, Type::Text, Some(NativeType::Enum { name, labels }), output)
            }
            _ if element != "0" => {
                let (element, delimiter) =
                    (self.get(client, oid(element)?, modifier)?, delimiter.chars().next().unwrap_or(','));
                let usual = if element.is_foreign { "text" } else { spelled.trim_end_matches("[]") };
                let member = element.native.clone().unwrap_or_else(|| NativeType::BuiltIn(usual.to_owned()));
                // The text of such an array is also that of an array of text, unless it has another delimiter.
                let native = (!element.is_foreign || delimiter == ',').then(|| NativeType::Array(Box::new(member)));
                let is_foreign = element.is_foreign;
                let kind = Kind::Array { element: Box::new(element), delimiter };
                PgType { kind, ty: Type::Text, native, is_foreign, output }
            }
            "b" if is_built_in == "t" && name == "money" => {
                let scale = money_scale(client)?;
                let native = (scale == USUAL_MONEY_SCALE).then_some(NativeType::BuiltIn(name));
                PgType::new(Kind::Money, Type::Decimal { precision: 19, scale }, native, output)
            }
            "b" | "r" | "m" if is_built_in == "t" && can_be_loaded(&name) => built_in(&name, spelled, modifier, output),
            _ => PgType::foreign(&output),
        })
    }
}

impl PgType {
    /// Whether it is money, or an array of that, whose text only a database with the same currency reads.
    pub fn is_local_money(&self) -> bool {
        match (&self.kind, self.ty) {
            (Kind::Array { element, .. }, _) => element.is_local_money(),
            (Kind::Money, Type::Decimal { scale, .. }) => scale != USUAL_MONEY_SCALE,
            _ => false,
        }
    }

    fn new(kind: Kind, ty: Type, native: Option<NativeType>, output: String) -> Self {
        Self { kind, ty, native, is_foreign: false, output }
    }

    fn foreign(output: &str) -> Self {
        Self { kind: Kind::Other, ty: Type::Text, native: None, is_foreign: true, output: output.to_owned() }
    }
}

/// False for types that name objects of their own database, or that cannot be parsed from text.
fn can_be_loaded(name: &str) -> bool {
    let is_internal = name.starts_with("pg_") && !matches!(name, "pg_lsn" | "pg_snapshot");
    !(is_internal || name.starts_with("reg") || matches!(name, "aclitem" | "gtsvector"))
}

fn built_in(name: &str, spelled: &str, modifier: i32, output: String) -> PgType {
    let is_unbounded = modifier < 0;
    let (kind, ty, is_usual) = match name {
        "bool" => (Kind::Bool, Type::Boolean, true),
        "int2" => (Kind::Int2, Type::SmallInt, true),
        "int4" => (Kind::Int4, Type::Integer, true),
        "int8" => (Kind::Int8, Type::BigInt, true),
        "float4" => (Kind::Float4, Type::Real, true),
        "float8" => (Kind::Float8, Type::Double, true),
        "numeric" => {
            spelled.parse().map_or((Kind::Numeric, Type::Text, false), |decimal| (Kind::Numeric, decimal, true))
        }
        "date" => (Kind::Date, Type::Date, true),
        "time" => (Kind::Time, Type::Time, is_unbounded),
        "timestamp" => (Kind::Timestamp, Type::Timestamp, is_unbounded),
        "timestamptz" => (Kind::Timestamp, Type::TimestampTz, is_unbounded),
        "interval" => (Kind::Interval, Type::Interval, is_unbounded),
        "uuid" => (Kind::Uuid, Type::Uuid, true),
        "bytea" => (Kind::Bytea, Type::Binary, true),
        "text" => (Kind::Text, Type::Text, true),
        "varchar" | "bpchar" | "name" => (Kind::Text, Type::Text, false),
        "json" => (Kind::Text, Type::Json, false),
        "jsonb" => (Kind::Jsonb, Type::Json, true),
        "oid" => (Kind::Oid, Type::BigInt, false),
        _ => (Kind::Other, Type::Text, false),
    };
    let native = if kind == Kind::Numeric { NativeType::Number } else { NativeType::BuiltIn };
    PgType::new(kind, ty, (!is_usual).then(|| native(spelled.to_owned())), output)
}
