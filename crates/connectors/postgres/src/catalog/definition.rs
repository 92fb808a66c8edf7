//! The columns that a table had when it was read in full or by its cursor. A migration changes rows without moving their
//! cursor, so it is found by comparing these with the catalog.

use std::collections::BTreeSet;

use alluvion_core::{Result, SourceTable};
use alluvion_postgres_client::{Client, Row, Statement};
use serde::{Deserialize, Serialize};

use super::{Cluster, Relation};
use crate::catalog;
use crate::types::rows::Column;

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The cluster's id and the relation's oid. Column numbers are comparable only if both match. None for a query.
    relation: Option<(String, u32)>,
    /// A digest of a view's text.
    view: Option<String>,
    columns: Vec<Attribute>,
    /// The names of columns that are gone, whose values the destination keeps.
    dropped: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Attribute {
    number: i32,
    name: String,
    /// The column's type, and whatever else determines its values, such as a generation expression.
    form: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    labels: Vec<String>,
    /// See [`Column::is_withheld`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_withheld: bool,
    /// Rows older than the column have a value in it, from a default or a generation expression.
    #[serde(skip_serializing)]
    fills_old_rows: bool,
}

impl Definition {
    pub fn of_query(columns: &[Column]) -> Self {
        let attribute = |(number, column): (i32, &Column)| Attribute {
            number,
            name: column.name.clone(),
            form: column.ty.ty.to_string(),
            ..Attribute::default()
        };
        Self { columns: (1..).zip(columns).map(attribute).collect(), ..Self::default() }
    }

    /// The queries whose rows [`Self::of_relation`] takes. Their parameter is the relation's oid.
    pub fn queries() -> [String; 2] {
        let view = "SELECT md5(pg_get_viewdef(oid)) FROM pg_class WHERE oid = $1::oid AND relkind IN ('v', 'm')";
        [attributes(), view.to_owned()]
    }

    pub fn of_relation(
        cluster: &str,
        relation: &Relation,
        columns: &[Column],
        [attributes, view]: [Vec<Row>; 2],
    ) -> Result<Self> {
        let (mut attributes, view): (Vec<Attribute>, _) =
            (catalog::read_records(attributes)?, catalog::first_value(view));
        attributes.iter_mut().zip(columns).for_each(|(own, column)| own.is_withheld = column.is_withheld);
        Ok(Self { relation: Some((cluster.to_owned(), relation.oid)), view, columns: attributes, ..Self::default() })
    }

    /// Updates the column names from the catalog, and returns the (old, new) name of each renamed column.
    pub fn rename(
        &mut self,
        client: &mut Client,
        cluster: Cluster,
        table: &SourceTable,
    ) -> Result<Vec<(String, String)>> {
        let Some((own_cluster, oid)) = &self.relation else { return Ok(Vec::new()) };
        let (sql, parameter) = (attributes(), oid.to_string());
        let parameters = [Some(parameter.as_str())];
        let others = [Statement::plain(cluster.query()), Statement::new(&sql, &parameters)];
        let (relation, answers) = Relation::find_with(client, table, &others)?;
        let [cluster, attributes] = answers.try_into().unwrap_or_default();
        if (own_cluster, *oid) != (&catalog::first_value(cluster).unwrap_or_default(), relation.oid) {
            return Ok(Vec::new());
        }
        let mut renamed = Vec::new();
        for Attribute { number, name, .. } in catalog::read_records(attributes)? {
            if let Some(own) = self.columns.iter_mut().find(|own| own.number == number && own.name != name) {
                renamed.push((std::mem::replace(&mut own.name, name.clone()), name));
            }
        }
        Ok(renamed)
    }

    /// Remembers the columns that have been dropped since an earlier definition, or before.
    pub fn inherit_dropped(&mut self, earlier: &Self) {
        let names = earlier.columns.iter().map(|column| &column.name).chain(&earlier.dropped);
        self.dropped = names.filter(|name| self.named(name).is_none()).cloned().collect();
    }

    fn named(&self, name: &str) -> Option<&Attribute> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has_gained_columns(&self, earlier: &Self) -> bool {
        self.columns.iter().any(|column| !column.is_withheld && earlier.named(&column.name).is_none())
    }

    /// Describes the migration, if any, that has changed the values of existing rows. The text follows "because".
    pub fn migration_since(&self, earlier: &Self) -> Option<String> {
        if self.view != earlier.view {
            return Some("the view has been replaced".to_owned());
        }
        let is_table = self.relation.is_some() && self.view.is_none();
        self.columns.iter().filter(|column| !column.is_withheld).find_map(|column| {
            let had_its_number = || earlier.columns.iter().any(|old| old.number == column.number);
            let change = match earlier.named(&column.name) {
                Some(old) if !column.has_values_of(old) => "was altered",
                Some(old) if is_table && old.number != column.number => "is another one of that name",
                Some(_) => return None,
                None if !is_table || column.fills_old_rows => "was added with a value for its rows",
                None if earlier.dropped.contains(&column.name) => "was dropped and added again",
                None if had_its_number() => "was renamed",
                None => return None,
            };
            Some(format!("column {} {change}", column.name))
        })
    }

    /// The names of the columns that are loaded.
    pub fn loaded(&self) -> Vec<&str> {
        self.columns.iter().filter(|column| !column.is_withheld).map(|column| column.name.as_str()).collect()
    }

    /// Whether every column that `earlier` loaded is still loaded, with unchanged values.
    pub fn extends(&self, earlier: &Self) -> bool {
        let is_kept = |old: &Attribute| {
            let is_replaced = |now: &Attribute| self.relation == earlier.relation && now.number != old.number;
            self.named(&old.name).is_some_and(|now| !now.is_withheld && now.has_values_of(old) && !is_replaced(now))
        };
        earlier.columns.iter().filter(|old| !old.is_withheld).all(is_kept)
    }
}

impl Attribute {
    /// Whether the column's existing values are unchanged. New enum labels do not count as a change.
    fn has_values_of(&self, earlier: &Self) -> bool {
        let mut labels = self.labels.iter();
        self.form == earlier.form && earlier.labels.iter().all(|old| labels.any(|label| label == old))
    }
}

/// The query for a relation's columns. `varchar` counts as `text`, since converting between them changes no value
/// unless the table is rewritten.
fn attributes() -> String {
    let sql = format!(
        "SELECT attnum AS number, attname AS name, \
           concat_ws(' ', CASE WHEN atttypid IN (25, 1043) THEN 'text' ELSE format_type(atttypid, atttypmod) END, \
             (SELECT md5(pg_get_expr(adbin, adrelid)) FROM pg_attrdef \
              WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> ''), \
             (SELECT string_agg(m.atttypid::text, ' ' ORDER BY m.attnum) FROM pg_attribute m \
              WHERE m.attrelid = t.typrelid AND m.attnum > 0)) AS form, \
           ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype) ORDER BY enumsortorder) AS labels, \
           attgenerated <> '' OR attname IN (SELECT m.attname FROM pg_attribute m WHERE m.atthasmissing AND m.attrelid IN {}) \
             AS fills_old_rows \
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
         WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        catalog::family("$1")
    );
    catalog::as_records(&sql)
}
