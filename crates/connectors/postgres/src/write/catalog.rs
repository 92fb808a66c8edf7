//! What Postgres's catalog says of a table. Every query goes by index, so many tables cost no more than a few.

use std::collections::HashMap;

use alluvion_core::{Error, NativeType, Result, StoredColumn, Type};
use alluvion_sql::Constraints;
use serde::de::DeserializeOwned;

use super::queue::Queue;
use crate::types::{Kind, PgType, Types};
use alluvion_postgres_client::{Answer, Client, Row};

/// By name, since a cast to `regclass` needs rights on the schema.
pub const NAMED_TABLE: &str = "\
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p', 'v', 'm', 'f')";

pub const NAMED_SCHEMA: &str = "SELECT 1 FROM pg_namespace WHERE nspname = $1";

/// A column's name, its type's oid and modifier, and that type's name without and with its limits.
type Attribute = (String, u32, i32, String, String);

/// A column as the loader needs it.
pub struct Target {
    pub name: String,
    pub pg: PgType,
    /// The type without its limits: a cast to a limit would cut a value short, where an insert refuses it.
    pub unlimited_type: String,
    pub full_type: String,
}

#[derive(Default)]
pub struct Catalog {
    types: Types,
    /// By quoted table name, and then by column name.
    targets: HashMap<String, HashMap<String, Target>>,
}

impl Catalog {
    pub fn forget_tables(&mut self) {
        self.targets.clear();
    }

    /// Takes the answer to [`columns_query`] for [`NAMED_TABLE`].
    pub fn stored_columns(&mut self, client: &mut Client, answer: Answer) -> Result<Option<Vec<StoredColumn>>> {
        Ok(self.read(client, answer)?.map(|columns| columns.into_iter().map(stored_column).collect()))
    }

    /// The relation's columns by name. Also sends any queued statements.
    pub fn targets(
        &mut self,
        client: &mut Client,
        queue: &mut Queue,
        relation: &str,
    ) -> Result<&HashMap<String, Target>> {
        if !self.targets.contains_key(relation) {
            let sql = columns_query("SELECT $1::text::regclass::oid AS oid");
            let answer = queue.ask(client, alluvion_sql::Kind::Rows, &sql, &[Some(relation)])?;
            let by_name = self.read(client, answer)?.into_iter().flatten().map(|target| (target.name.clone(), target));
            self.targets.insert(relation.to_owned(), by_name.collect());
        }
        queue.send(client)?;
        Ok(&self.targets[relation])
    }

    fn read(&mut self, client: &mut Client, mut answer: Answer) -> Result<Option<Vec<Target>>> {
        let Some(row) = answer.rows.pop() else { return Ok(None) };
        let (relation, columns): (u32, Vec<Attribute>) = from_json(row)?;
        self.types.learn(client, relation, columns.iter().map(|(_, oid, modifier, ..)| (*oid, *modifier)))?;
        let column = |(name, oid, modifier, unlimited_type, full_type): Attribute| {
            Ok(Target { name, pg: self.types.get(client, oid, modifier)?, unlimited_type, full_type })
        };
        columns.into_iter().map(column).collect::<Result<_>>().map(Some)
    }
}

/// `table` is a query for the table's oid.
pub fn columns_query(table: &str) -> String {
    format!(
        "SELECT json_build_array(t.oid::bigint, (SELECT coalesce(json_agg(json_build_array(attname, atttypid::bigint, atttypmod, \
                   format_type(atttypid, -1), format_type(atttypid, atttypmod)) ORDER BY attnum), '[]') \
                 FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '')) \
         FROM ({table}) AS t"
    )
}

fn stored_column(Target { name, pg, .. }: Target) -> StoredColumn {
    if pg.is_foreign {
        return StoredColumn { name, ty: None, native: None };
    }
    StoredColumn { name, ty: Some(usual_array(&pg).unwrap_or(pg.ty)), native: pg.native }
}

/// The matching one-dimensional array type, if `pg` is an array of one of Alluvion's own types.
pub fn usual_array(pg: &PgType) -> Option<Type> {
    match (&pg.kind, &pg.native) {
        (Kind::Array { element, .. }, Some(NativeType::Array(_))) => {
            (element.native.is_none() && !element.is_foreign).then(|| element.ty.array(1))
        }
        _ => None,
    }
}

pub fn constraints_query() -> String {
    format!(
        "SELECT json_build_array( \
           (SELECT coalesce(json_agg(json_build_array(indisprimary, (SELECT relname FROM pg_class WHERE oid = indexrelid), \
              ARRAY(SELECT (SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[place]) \
                    FROM generate_series(0, indnkeyatts - 1) AS place ORDER BY place))), '[]') \
            FROM pg_index WHERE indrelid = t.oid AND indisvalid AND indexprs IS NULL AND indpred IS NULL), \
           ARRAY(SELECT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END \
                 FROM pg_class c, aclexplode(c.relacl) WHERE c.oid = t.oid AND privilege_type = 'SELECT')) \
         FROM ({NAMED_TABLE}) AS t"
    )
}

pub fn constraints(mut answer: Answer) -> Result<Constraints> {
    let Some(row) = answer.rows.pop() else { return Ok(Constraints::default()) };
    let (indexes, readers): (Vec<(bool, String, Vec<String>)>, _) = from_json(row)?;
    // A primary key and its index always have the same name.
    let primary_key =
        indexes.iter().find(|(is_key, ..)| *is_key).map(|(_, name, columns)| (name.clone(), columns.clone()));
    let indexes = indexes.into_iter().map(|(.., columns)| columns).collect();
    Ok(Constraints { primary_key, indexes, readers, ..Constraints::default() })
}

/// Reads a row whose one value is JSON.
pub fn from_json<T: DeserializeOwned>(row: Row) -> Result<T> {
    let json = row.into_iter().flatten().next().unwrap_or_default();
    serde_json::from_str(&json).map_err(|error| Error::bug(format!("Postgres's catalog cannot be read: {error}")))
}
