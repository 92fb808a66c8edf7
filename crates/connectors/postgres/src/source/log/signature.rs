//! Changes to a table's rows that the log does not show: a new column's default, a rewrite by ALTER TABLE, a partition
//! that is attached or detached. They are found by comparing the catalog with what it was.

use std::collections::BTreeMap;

use alluvion_core::Result;
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::source::catalog;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub oid: u32,
    /// By number.
    columns: BTreeMap<String, Attribute>,
    /// The tables that hold the rows, by oid.
    files: BTreeMap<String, File>,
    /// What ties the table to each publication, and is another once it has been taken out and put back.
    publications: BTreeMap<String, u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Attribute {
    name: String,
    ty: u32,
    /// The transaction that last changed the column.
    version: String,
    /// Rows from before the column read a default for it.
    fills_old_rows: bool,
    /// By oid, if it is an enum or an array of one.
    labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct File {
    name: String,
    node: u32,
    /// The transaction that made it a partition, if that also created it.
    born_in: Option<String>,
}

impl Signature {
    /// By schema and name; none for a table that does not exist.
    pub fn read(client: &mut Client, tables: &[(&str, &str)]) -> Result<Vec<Option<Self>>> {
        #[derive(Deserialize)]
        struct Found {
            place: usize,
            #[serde(flatten)]
            signature: Signature,
        }
        let family = catalog::family("c.oid");
        let sql = format!(
            "SELECT place - 1 AS place, c.oid::bigint, \
               (SELECT coalesce(json_object_agg(attnum, json_build_object('name', attname, 'ty', atttypid::bigint, 'version', a.xmin::text, \
                  'fills_old_rows', EXISTS (SELECT FROM pg_attribute m WHERE m.attrelid = ANY (members) AND m.attname = a.attname AND m.atthasmissing), \
                  'labels', (SELECT coalesce(json_object_agg(e.oid, enumlabel), '{{}}') FROM pg_enum e \
                             WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype)))), '{{}}') \
                FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid \
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS columns, \
               (SELECT coalesce(json_object_agg(f.oid, json_build_object('name', f.oid::regclass, 'node', f.relfilenode::bigint, \
                  'born_in', (SELECT i.xmin::text FROM pg_inherits i JOIN pg_type t ON t.oid = f.reltype AND t.xmin = i.xmin \
                              WHERE i.inhrelid = f.oid))), '{{}}') \
                FROM pg_class f WHERE f.oid = ANY (members) AND f.relkind <> 'p') AS files, \
               (SELECT coalesce(json_object_agg(pubname, coalesce(r.oid, p.oid)::bigint), '{{}}') \
                FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = c.oid) AS publications \
             FROM json_array_elements($1::json) WITH ORDINALITY AS wanted (name, place) \
             JOIN pg_namespace n ON nspname = (name ->> 0)::name JOIN pg_class c ON relnamespace = n.oid AND relname = (name ->> 1)::name, \
             LATERAL (SELECT ARRAY{family} AS members) AS family"
        );
        let mut signatures = vec![None; tables.len()];
        for found in catalog::records::<Found>(client, &sql, &[Some(&serde_json::json!(tables).to_string())])? {
            signatures.get_mut(found.place).into_iter().for_each(|slot| *slot = Some(found.signature.clone()));
        }
        Ok(signatures)
    }

    /// Whether the two differ in anything that bears on this publication's log.
    pub fn differs(&self, other: &Self, publication: &str) -> bool {
        (self.oid, &self.columns, &self.files) != (other.oid, &other.columns, &other.files)
            || self.publications.get(publication) != other.publications.get(publication)
    }

    /// Why rows may have changed unseen between this signature and a later one.
    pub fn unseen_change(&self, later: &Self, publication: &str, client: &mut Client) -> Result<Option<String>> {
        if self.oid != later.oid {
            return Ok(Some("another table has taken its name".to_owned()));
        }
        if self.publications.get(publication) != later.publications.get(publication) {
            return Ok(Some(format!("it has been out of the publication {publication}")));
        }
        let rewritten =
            self.files.iter().find(|(oid, file)| later.files.get(*oid).is_some_and(|later| later.node != file.node));
        let of_columns = later.columns.iter().find_map(|(number, column)| {
            let (name, earlier) = (&column.name, self.columns.get(number));
            let is_relabelled = |(oid, label)| column.labels.get(oid).is_some_and(|later| later != label);
            Some(match earlier {
                None if column.fills_old_rows || rewritten.is_some() => {
                    format!("column {name} was added with a value for its rows")
                }
                None if self.columns.values().any(|old| old.name == *name) => {
                    format!("column {name} was dropped and added again")
                }
                Some(old) if old.name != *name => format!("column {} was renamed to {name}", old.name),
                Some(old) if old.ty != column.ty || (old.version != column.version && rewritten.is_some()) => {
                    format!("column {name} was altered")
                }
                Some(old) if old.labels.iter().any(is_relabelled) => format!("a label of column {name} was renamed"),
                _ => return None,
            })
        });
        if of_columns.is_some() {
            return Ok(of_columns);
        }
        // A table's own TRUNCATE is in the log, but not that of one partition.
        if let Some((_, file)) = rewritten.filter(|(oid, _)| **oid != self.oid.to_string()) {
            return Ok(Some(format!("its partition {} was truncated or rewritten", file.name)));
        }
        if let Some((_, file)) = self.files.iter().find(|(oid, _)| !later.files.contains_key(*oid)) {
            return Ok(Some(format!("its partition {} was detached or dropped", file.name)));
        }
        for (_, file) in later.files.iter().filter(|(oid, _)| !self.files.contains_key(*oid)) {
            if !file.was_empty_when_attached(client)? {
                return Ok(Some(format!("the partition {} was attached", file.name)));
            }
        }
        Ok(None)
    }
}

impl File {
    fn was_empty_when_attached(&self, client: &mut Client) -> Result<bool> {
        let Some(transaction) = &self.born_in else { return Ok(false) };
        let may_read = client.query("SELECT WHERE has_table_privilege($1::text, 'SELECT')", &[Some(&self.name)])?;
        let sql = format!("SELECT FROM {} WHERE xmin = $1::xid LIMIT 1", self.name);
        Ok(!may_read.is_empty() && client.query(&sql, &[Some(transaction)])?.is_empty())
    }
}
