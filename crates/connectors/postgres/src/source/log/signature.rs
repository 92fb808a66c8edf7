//! Changes to a table's rows that the log does not show: a new column's default, a rewrite by ALTER TABLE, a partition
//! that is attached or detached. They are found by comparing the catalog with what it was, and what has been undone
//! since by the traces that it has left in the log.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::Result;
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::source::catalog;
use crate::types::FIRST_USER_OID;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub oid: u32,
    /// By number.
    columns: BTreeMap<String, Attribute>,
    /// The tables that hold the rows, by oid.
    files: BTreeMap<String, File>,
    /// What ties the table to each publication. It is another once that has been altered, or has been without it.
    publications: BTreeMap<String, String>,
    /// The numbers of the generated columns.
    generated: Vec<String>,
    /// The names of the columns that have been dropped since the copy, whose values the destination keeps.
    #[serde(default)]
    dropped: BTreeSet<String>,
    #[serde(default)]
    traces: Traces,
}

/// What the log has shown since the catalog was read, and that differs from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Traces {
    /// By oid.
    partitions: BTreeMap<String, String>,
    absent_columns: BTreeSet<String>,
    /// A change did not say which row it was of.
    has_lacked_key: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Attribute {
    name: String,
    ty: u32,
    /// The transaction that last changed the column.
    version: String,
    /// Rows from before the column read a default for it.
    fills_old_rows: bool,
    /// By oid: the labels of the enums, and the members of the composite types, that its type is made of.
    labels: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct File {
    name: String,
    node: u32,
    /// The transactions that attached it and its ancestors.
    attached_in: Option<String>,
    /// The transaction that made it a partition, if that also created it.
    born_in: Option<String>,
}

const LABELS: &str = "\
    WITH RECURSIVE parts (oid) AS (SELECT a.atttypid UNION SELECT unnest(ARRAY[typelem, typbasetype] || \
      ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)) FROM parts JOIN pg_type USING (oid)) \
    SELECT coalesce(json_object_agg(oid, label ORDER BY oid), '{}') FROM ( \
      SELECT oid, enumlabel::text AS label FROM pg_enum WHERE enumtypid IN (SELECT oid FROM parts) \
      UNION ALL SELECT t.oid, string_agg(m.atttypid::text, ' ' ORDER BY m.attnum) FROM parts JOIN pg_type t USING (oid) \
      JOIN pg_attribute m ON m.attrelid = typrelid AND m.attnum > 0 GROUP BY t.oid) AS labels";

/// `varchar` and `text`, between which no value changes unless the table is rewritten.
const TEXT_TYPES: [u32; 2] = [1043, 25];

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
                  'labels', CASE WHEN atttypid < {FIRST_USER_OID} THEN '{{}}' ELSE ({LABELS}) END)), '{{}}') \
                FROM pg_attribute a \
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '') AS columns, \
               ARRAY(SELECT attnum::text FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' ORDER BY attnum) AS generated, \
               (SELECT coalesce(json_object_agg(f.oid, json_build_object('name', f.oid::regclass, 'node', f.relfilenode::bigint, \
                  'attached_in', (SELECT string_agg(i.xmin::text, ' ' ORDER BY inhrelid) FROM pg_inherits i \
                                  WHERE inhrelid <> c.oid AND inhrelid IN (SELECT relid FROM pg_partition_ancestors(f.oid))), \
                  'born_in', (SELECT i.xmin::text FROM pg_inherits i JOIN pg_type t ON t.oid = f.reltype AND t.xmin = i.xmin \
                              WHERE i.inhrelid = f.oid))), '{{}}') \
                FROM pg_class f WHERE f.oid = ANY (members) AND f.relkind <> 'p') AS files, \
               (SELECT coalesce(json_object_agg(pubname, concat_ws(' ', p.oid, p.xmin, r.oid)), '{{}}') \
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

    /// These three note what the log shows, and say whether that is news.
    pub fn trace_partition(&mut self, oid: u32, name: String) -> bool {
        !self.files.contains_key(&oid.to_string()) && self.traces.partitions.insert(oid.to_string(), name).is_none()
    }

    pub fn trace_columns(&mut self, present: &[&str]) -> bool {
        let (known, present) = (self.traces.absent_columns.len(), BTreeSet::from_iter(present));
        let absent = self.columns.values().filter(|column| !present.contains(&column.name.as_str()));
        self.traces.absent_columns.extend(absent.map(|column| column.name.clone()));
        self.traces.absent_columns.len() > known
    }

    pub fn trace_lack_of_key(&mut self) -> bool {
        !std::mem::replace(&mut self.traces.has_lacked_key, true)
    }

    /// Takes over from an earlier signature, and gives the columns that have been dropped since.
    pub fn succeed(&mut self, earlier: &Self) -> Vec<String> {
        let gone = earlier.columns.iter().filter(|(number, _)| !self.columns.contains_key(*number));
        let gone: Vec<String> = gone.map(|(_, column)| column.name.clone()).collect();
        self.dropped = earlier.dropped.iter().chain(&gone).filter(|name| !self.has_column(name)).cloned().collect();
        gone
    }

    pub fn is_partitioned(&self) -> bool {
        !self.files.contains_key(&self.oid.to_string())
    }

    fn has_column(&self, name: &str) -> bool {
        self.columns.values().any(|column| column.name == name)
    }

    /// Whether the two differ in anything that bears on this publication's log.
    pub fn differs(&self, other: &Self, publication: &str) -> bool {
        (self.oid, &self.columns, &self.files, &self.traces) != (other.oid, &other.columns, &other.files, &other.traces)
            || self.publications.get(publication) != other.publications.get(publication)
    }

    /// Why rows may have changed unseen between this signature and a later one.
    pub fn unseen_change(&self, later: &Self, publication: &str, client: &mut Client) -> Result<Option<String>> {
        if self.oid != later.oid {
            return Ok(Some("another table has taken its name".to_owned()));
        }
        if self.publications.get(publication) != later.publications.get(publication) {
            return Ok(Some(format!("it has been out of the publication {publication}, or that was altered")));
        }
        if self.traces.has_lacked_key {
            return Ok(Some("its replica identity did not cover its key for a time".to_owned()));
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
                None if self.generated.contains(number) => format!("column {name} is no longer generated"),
                None if self.has_column(name) || self.dropped.contains(name) => {
                    format!("column {name} was dropped and added again")
                }
                Some(old) if old.name != *name => format!("column {} was renamed to {name}", old.name),
                Some(_) if self.traces.absent_columns.contains(name) => {
                    format!("column {name} had another name for a time")
                }
                Some(old)
                    if (old.ty != column.ty && ![old.ty, column.ty].iter().all(|ty| TEXT_TYPES.contains(ty)))
                        || (old.version != column.version && rewritten.is_some()) =>
                {
                    format!("column {name} was altered")
                }
                Some(old) if old.labels.iter().any(is_relabelled) => {
                    format!("a label or member of the type of column {name} was changed")
                }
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
        let mut partitions = self.files.iter().map(|(oid, file)| (oid, &file.name)).chain(&self.traces.partitions);
        if let Some((_, name)) = partitions.find(|(oid, _)| !later.files.contains_key(*oid)) {
            return Ok(Some(format!("its partition {name} was detached or dropped")));
        }
        for (oid, file) in &later.files {
            let is_known = match self.files.get(oid) {
                Some(earlier) => earlier.attached_in == file.attached_in,
                // A new table's file has the table's oid, until a truncate gives it another.
                None => file.node.to_string() == *oid && file.was_empty_when_attached(client)?,
            };
            if !is_known {
                return Ok(Some(format!("the partition {} was attached, or is new and was truncated", file.name)));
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
