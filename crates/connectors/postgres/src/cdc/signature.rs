//! Changes to a table's rows that the log does not show: a new column's default, a rewrite by ALTER TABLE, a partition
//! that is attached or detached. They are found by comparing the catalog with a *signature* taken earlier. A change
//! that was undone in between is found by its traces in the log.

use std::collections::{BTreeMap, BTreeSet};

use alluvion_core::Result;
use serde::{Deserialize, Serialize};

use super::publication::{Alteration, HAS_FILTERS};
use crate::catalog;
use crate::types::{FIRST_USER_OID, USUAL_MONEY_SCALE};
use alluvion_postgres_client::Client;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub oid: u32,
    /// Keyed by column number.
    columns: BTreeMap<String, Attribute>,
    /// The tables that hold the rows, by oid.
    files: BTreeMap<String, File>,
    /// By publication: a fingerprint of the table's membership. It changes if the publication is altered, or if the
    /// table is removed and added again.
    publications: BTreeMap<String, String>,
    /// By publication: the oid of the schema's membership, for those that publish the table's whole schema.
    #[serde(default)]
    schema_publications: Option<BTreeMap<String, String>>,
    /// The highest number of any column, dropped ones too.
    #[serde(default)]
    last_number: i16,
    /// The numbers of the generated columns.
    generated: Vec<String>,
    /// The names of the columns that have been dropped, whose values the destination keeps.
    #[serde(default)]
    dropped: BTreeSet<String>,
    #[serde(default)]
    traces: Traces,
}

/// What the log has shown since the catalog was read, and that differs from it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Traces {
    /// The names of partitions that the signature lacks, by oid.
    partitions: BTreeMap<String, String>,
    /// Why the table has to be copied again.
    #[serde(default)]
    reason: Option<String>,
    /// Columns that the log had under another name. Only format 1 wrote any.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    absent_columns: BTreeSet<String>,
    /// A change lacked the columns that identify its row.
    has_lacked_key: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub name: String,
    /// Earlier names of the column, which the unread part of the log may still use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former_names: Vec<String>,
    pub ty: u32,
    #[serde(default)]
    pub modifier: Option<i32>,
    /// The oid of a generated column's expression.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expression: Option<u32>,
    /// The decimals of the server's currency, for a column of money.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    money_scale: Option<u8>,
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
    /// The transactions that attached this partition and its ancestors.
    attached_in: Option<String>,
    /// The transaction that attached this partition, if the same one created it.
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

impl Attribute {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.former_names.iter().chain([&self.name]).map(String::as_str)
    }

    pub fn has_type(&self, ty: u32) -> bool {
        self.ty == ty || [self.ty, ty].iter().all(|ty| TEXT_TYPES.contains(ty))
    }
}

impl Signature {
    pub fn of(client: &mut Client, table: (&str, &str)) -> Result<Option<Self>> {
        Ok(Self::read(client, &[table])?.pop().flatten())
    }

    /// Reads the signature of each (schema, name). None for a table that does not exist.
    pub fn read(client: &mut Client, tables: &[(&str, &str)]) -> Result<Vec<Option<Self>>> {
        let family = catalog::family("c.oid");
        let schema_publications = match client.server_version() >= HAS_FILTERS {
            true => {
                "(SELECT coalesce(json_object_agg(pubname, s.oid::text), '{}') FROM pg_publication_namespace s \
                  JOIN pg_publication p ON p.oid = pnpubid WHERE pnnspid = n.oid)"
            }
            false => "NULL",
        };
        let sql = format!(
            "SELECT place - 1 AS place, c.oid::bigint, c.relnatts AS last_number, {schema_publications} AS schema_publications, \
               (SELECT coalesce(json_object_agg(attnum, json_build_object('name', attname, 'ty', atttypid::bigint, 'version', a.xmin::text, \
                  'modifier', atttypmod, \
                  'expression', (SELECT d.oid::bigint FROM pg_attrdef d WHERE attgenerated <> '' AND adrelid = c.oid AND adnum = attnum), \
                  'money_scale', (SELECT scale(0::money::numeric) FROM pg_type t WHERE t.oid = atttypid \
                                  AND 'money'::regtype IN (t.oid, t.typelem, t.typbasetype)), \
                  'fills_old_rows', EXISTS (SELECT FROM pg_attribute m WHERE m.attrelid = ANY (members) AND m.attname = a.attname AND m.atthasmissing), \
                  'labels', CASE WHEN atttypid < {FIRST_USER_OID} THEN '{{}}' ELSE ({LABELS}) END)), '{{}}') \
                FROM pg_attribute a \
                WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns, \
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
        catalog::record_of_each(client, &sql, tables)
    }

    pub fn column(&self, number: i16) -> Option<&Attribute> {
        self.columns.get(&number.to_string())
    }

    /// The column numbers, in ascending order.
    pub fn numbers(&self) -> Vec<i16> {
        self.columns.keys().filter_map(|number| number.parse().ok()).collect::<BTreeSet<i16>>().into_iter().collect()
    }

    pub fn has_same_numbers(&self, other: &Self) -> bool {
        self.last_number == other.last_number && self.columns.keys().eq(other.columns.keys())
    }

    /// Whether this column number was already assigned when the signature was taken, even to a dropped column.
    pub fn had_number(&self, number: i16) -> bool {
        number <= self.last_number
    }

    pub fn was_generated(&self, number: i16) -> bool {
        self.generated.contains(&number.to_string())
    }

    /// The (old, new) name of each column that has another name in `later`.
    pub fn other_names(&self, later: &Self) -> Vec<(String, String)> {
        let columns = self.columns.iter().filter(|_| self.oid == later.oid);
        let pairs =
            columns.filter_map(|(number, old)| Some((old.name.clone(), later.columns.get(number)?.name.clone())));
        pairs.filter(|(old, new)| old != new).collect()
    }

    /// The old and the new name of each renamed column. One that has taken the name of a dropped column is left out,
    /// since the destination still has that; a copy gives it the right values.
    pub fn renames(&self, later: &Self) -> Vec<(String, String)> {
        let mut pairs = self.other_names(later);
        let is_taken = |name: &String, pairs: &[(String, String)]| {
            self.dropped.contains(name) || (self.has_column(name) && pairs.iter().all(|(old, _)| old != name))
        };
        while let Some(at) = pairs.iter().position(|(_, new)| is_taken(new, &pairs)) {
            pairs.remove(at);
        }
        pairs
    }

    /// Applies the [renames](Self::renames), and gives them.
    pub fn apply_renames(&mut self, later: &Self) -> Vec<(String, String)> {
        let pairs = self.renames(later);
        for column in self.columns.values_mut() {
            if let Some((old, new)) = pairs.iter().find(|(old, _)| *old == column.name) {
                column.former_names.push(old.clone());
                column.name.clone_from(new);
            }
        }
        pairs
    }

    /// Adds a new column that the log has shown, so that a later rename of it is recognized.
    pub fn add_column(&mut self, number: i16, later: &Self) -> Option<Attribute> {
        let column = later.column(number)?.clone();
        match self.unseen_in_new_column(number, &column, later) {
            Some(reason) => self.note_outdated(reason),
            None => drop(self.columns.insert(number.to_string(), column.clone())),
        }
        Some(column)
    }

    /// Records a dropped column that appeared only in the log, never in a signature.
    pub fn note_dropped(&mut self, name: &str) {
        self.dropped.insert(name.to_owned());
    }

    /// Keeps Alluvion's own change of a publication's options from counting as a gap in the log.
    pub fn ignore_alteration(&mut self, publication: &str, Alteration { before, after }: &Alteration) {
        if let Some(tie) = self.publications.get_mut(publication)
            && let Some(member) = tie.strip_prefix(&format!("{before} "))
        {
            *tie = format!("{after} {member}");
        }
    }

    /// Notes why the table has to be copied again.
    pub fn note_outdated(&mut self, reason: String) {
        self.traces.reason.get_or_insert(reason);
    }

    /// Notes a partition that the log has shown, and says whether it is a new one.
    pub fn note_partition(&mut self, oid: u32, name: &str) -> bool {
        let oid = oid.to_string();
        !self.files.contains_key(&oid) && self.traces.partitions.insert(oid, name.to_owned()).is_none()
    }

    /// Notes a change that did not say which row it was of, and says whether it is the first.
    pub fn note_lack_of_key(&mut self) -> bool {
        !std::mem::replace(&mut self.traces.has_lacked_key, true)
    }

    pub fn has_lacked_key(&self) -> bool {
        self.traces.has_lacked_key
    }

    /// Whether the log has already shown that the table has to be copied again.
    pub fn is_outdated(&self) -> bool {
        self.traces.reason.is_some() || self.traces.has_lacked_key
    }

    /// Carries over the dropped columns of an earlier signature, and returns those dropped since.
    pub fn inherit_dropped(&mut self, earlier: &Self) -> Vec<String> {
        let gone = earlier.columns.values().map(|column| column.name.clone());
        let gone: Vec<String> = gone.filter(|name| !self.has_column(name)).collect();
        self.dropped = earlier.dropped.iter().chain(&gone).filter(|name| !self.has_column(name)).cloned().collect();
        gone
    }

    pub fn is_partitioned(&self) -> bool {
        !self.files.contains_key(&self.oid.to_string())
    }

    /// Whether a column has this name, and is not known to have had another.
    pub fn has_always_had(&self, name: &str) -> bool {
        self.columns.values().any(|column| column.names().all(|own| own == name))
    }

    fn has_column(&self, name: &str) -> bool {
        self.columns.values().any(|column| column.name == name)
    }

    /// Whether the two differ in anything that bears on this publication's log.
    pub fn differs(&self, other: &Self, publication: &str) -> bool {
        (self.oid, &self.columns, &self.files, &self.traces) != (other.oid, &other.columns, &other.files, &other.traces)
            || (self.last_number, &self.schema_publications) != (other.last_number, &other.schema_publications)
            || self.publications.get(publication) != other.publications.get(publication)
    }

    fn rewritten(&self, later: &Self) -> Option<(&String, &File)> {
        self.files.iter().find(|(oid, file)| later.files.get(*oid).is_some_and(|later| later.node != file.node))
    }

    pub fn is_rewritten(&self, later: &Self) -> bool {
        self.rewritten(later).is_some()
    }

    fn unseen_in_new_column(&self, number: i16, column: &Attribute, later: &Self) -> Option<String> {
        let name = &column.name;
        if column.expression.is_some() || self.was_generated(number) {
            Some(format!("its copy lacks the generated column {name}"))
        } else if column.fills_old_rows || self.is_rewritten(later) {
            Some(format!("column {name} was added with a value for its rows"))
        } else if self.has_column(name) || self.dropped.contains(name) {
            Some(format!("column {name} was dropped and added again"))
        } else {
            None
        }
    }

    fn unseen_in_column(&self, old: &Attribute, column: &Attribute, later: &Self) -> Option<String> {
        let name = &column.name;
        let is_relabelled = |(oid, label)| column.labels.get(oid).is_some_and(|later| later != label);
        let money_scale = |column: &Attribute| column.money_scale.unwrap_or(USUAL_MONEY_SCALE);
        Some(if old.name != *name {
            format!("column {} has taken the name of the dropped column {name}", old.name)
        } else if old.names().any(|name| self.traces.absent_columns.contains(name)) {
            format!("column {name} had another name for a time")
        } else if !old.has_type(column.ty) || (old.version != column.version && self.is_rewritten(later)) {
            format!("column {name} was altered")
        } else if old.expression != column.expression {
            format!("column {name} is no longer generated as it was")
        } else if money_scale(old) != money_scale(column) {
            format!("the money in column {name} has other decimals than it was read with")
        } else if old.labels.iter().any(is_relabelled) {
            format!("a label or member of the type of column {name} was changed")
        } else {
            return None;
        })
    }

    /// Why the table may have got rows that the log does not have, between this signature and a later one.
    pub fn unseen_rows(&self, later: &Self, publication: &str, client: &mut Client) -> Result<Option<String>> {
        if self.oid != later.oid {
            return Ok(Some("another table has taken its name".to_owned()));
        }
        let schemas = self.schema_publications.as_ref().zip(later.schema_publications.as_ref());
        if self.publications.get(publication) != later.publications.get(publication)
            || schemas.is_some_and(|(earlier, later)| earlier.get(publication) != later.get(publication))
        {
            return Ok(Some(format!("it has been out of the publication {publication}, or that was altered")));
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

    /// Why existing rows may have been changed or removed without the log showing it.
    pub fn unseen_change(&self, later: &Self) -> Option<String> {
        if self.traces.has_lacked_key {
            return Some("it has had another key, or a replica identity that did not cover its key".to_owned());
        }
        let of_column = |number| match (self.column(number), later.column(number)?) {
            (Some(old), column) => self.unseen_in_column(old, column, later),
            (None, column) => self.unseen_in_new_column(number, column, later),
        };
        let of_columns = later.numbers().into_iter().find_map(of_column).or_else(|| self.traces.reason.clone());
        if of_columns.is_some() {
            return of_columns;
        }
        // A table's own TRUNCATE is in the log, but not that of one partition.
        if let Some((_, file)) = self.rewritten(later).filter(|(oid, _)| **oid != self.oid.to_string()) {
            return Some(format!("its partition {} was truncated or rewritten", file.name));
        }
        let mut partitions = self.files.iter().map(|(oid, file)| (oid, &file.name)).chain(&self.traces.partitions);
        let (_, name) = partitions.find(|(oid, _)| !later.files.contains_key(*oid))?;
        Some(format!("its partition {name} was detached or dropped"))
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
