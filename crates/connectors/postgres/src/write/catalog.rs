//! What Postgres's catalog says of a table. Every query goes by index, so many tables cost no more than a few.

use std::collections::HashMap;

use alluvion_core::{Error, NativeType, Result, StoredColumn, TableName, Type};
use alluvion_sql::Constraints;
use serde::de::DeserializeOwned;

use crate::types::{FIRST_USER_OID, Kind, PgType, Types};
use alluvion_postgres_client::{Client, Row};

/// By name, since a cast to `regclass` needs rights on the schema.
const NAMED_TABLE: &str = "\
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace \
    WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p', 'v', 'm', 'f')";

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
    built_in: Types,
    /// By quoted table name, and then by column name.
    targets: HashMap<String, HashMap<String, Target>>,
}

impl Catalog {
    pub fn forget_tables(&mut self) {
        self.targets.clear();
    }

    pub fn stored_columns(&mut self, client: &mut Client, table: &TableName) -> Result<Option<Vec<StoredColumn>>> {
        let columns = self.read(client, NAMED_TABLE, &[Some(&table.schema), Some(&table.table)])?;
        Ok(columns.map(|columns| columns.into_iter().map(stored_column).collect()))
    }

    pub fn targets(&mut self, client: &mut Client, relation: &str) -> Result<&HashMap<String, Target>> {
        if !self.targets.contains_key(relation) {
            let columns = self.read(client, "SELECT $1::text::regclass::oid AS oid", &[Some(relation)])?;
            let by_name = columns.into_iter().flatten().map(|target| (target.name.clone(), target));
            self.targets.insert(relation.to_owned(), by_name.collect());
        }
        Ok(&self.targets[relation])
    }

    /// `table` is a query for the table's oid.
    fn read(&mut self, client: &mut Client, table: &str, parameters: &[Option<&str>]) -> Result<Option<Vec<Target>>> {
        let sql = format!(
            "SELECT (SELECT coalesce(json_agg(json_build_array(attname, atttypid::bigint, atttypmod, \
                       format_type(atttypid, -1), format_type(atttypid, atttypmod)) ORDER BY attnum), '[]') \
                     FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') \
             FROM ({table}) AS t"
        );
        let Some(row) = client.query(&sql, parameters)?.pop() else { return Ok(None) };
        let mut user_defined = Types::default();
        let column = |(name, oid, modifier, unlimited_type, full_type): (String, u32, i32, String, String)| {
            let types = if oid < FIRST_USER_OID { &mut self.built_in } else { &mut user_defined };
            Ok(Target { name, pg: types.get(client, oid, modifier)?, unlimited_type, full_type })
        };
        from_json::<Vec<_>>(row)?.into_iter().map(column).collect::<Result<_>>().map(Some)
    }
}

fn stored_column(Target { name, pg, .. }: Target) -> StoredColumn {
    if pg.is_foreign {
        return StoredColumn { name, ty: None, native: None };
    }
    StoredColumn { name, ty: Some(usual_array(&pg).unwrap_or(pg.ty)), native: pg.native }
}

/// The type of one dimension, if this is an array of one of Alluvion's own types.
pub fn usual_array(pg: &PgType) -> Option<Type> {
    match (&pg.kind, &pg.native) {
        (Kind::Array { element, .. }, Some(NativeType::Array(_))) => {
            (element.native.is_none() && !element.is_foreign).then(|| element.ty.array(1))
        }
        _ => None,
    }
}

pub fn has_schema(client: &mut Client, schema: &str) -> Result<bool> {
    Ok(!client.query("SELECT 1 FROM pg_namespace WHERE nspname = $1", &[Some(schema)])?.is_empty())
}

pub fn constraints(client: &mut Client, table: &TableName) -> Result<Constraints> {
    let sql = format!(
        "SELECT json_build_array( \
           (SELECT coalesce(json_agg(json_build_array(indisprimary, (SELECT relname FROM pg_class WHERE oid = indexrelid), \
              ARRAY(SELECT (SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = indkey[place]) \
                    FROM generate_series(0, indnkeyatts - 1) AS place ORDER BY place))), '[]') \
            FROM pg_index WHERE indrelid = t.oid AND indisvalid AND indexprs IS NULL AND indpred IS NULL), \
           ARRAY(SELECT CASE grantee WHEN 0 THEN 'public' ELSE pg_get_userbyid(grantee) END \
                 FROM pg_class c, aclexplode(c.relacl) WHERE c.oid = t.oid AND privilege_type = 'SELECT')) \
         FROM ({NAMED_TABLE}) AS t"
    );
    let Some(row) = client.query(&sql, &[Some(&table.schema), Some(&table.table)])?.pop() else {
        return Ok(Constraints::default());
    };
    let (indexes, readers): (Vec<(bool, String, Vec<String>)>, _) = from_json(row)?;
    // A primary key and its index always have the same name.
    let primary_key =
        indexes.iter().find(|(is_key, ..)| *is_key).map(|(_, name, columns)| (name.clone(), columns.clone()));
    Ok(Constraints { primary_key, indexes: indexes.into_iter().map(|(.., columns)| columns).collect(), readers })
}

/// Reads a row whose one value is JSON.
pub fn from_json<T: DeserializeOwned>(row: Row) -> Result<T> {
    let json = row.into_iter().flatten().next().unwrap_or_default();
    serde_json::from_str(&json).map_err(|error| Error::bug(format!("Postgres's catalog cannot be read: {error}")))
}
