//! Opens a read's transaction, and learns in the same round trip what the catalog says there.

use alluvion_core::{Result, Table};
use alluvion_postgres_client::{Client, Statement};

use super::scan::{self, Size};
use crate::catalog::definition::Definition;
use crate::catalog::{self, Cluster, Relation};
use crate::types::rows::Column;
use crate::types::{self, Types};

pub struct Survey {
    pub columns: Vec<Column>,
    /// The cluster's identifier. Empty if the role may not read it.
    pub cluster: String,
    pub definition: Definition,
    pub size: Option<Size>,
}

pub struct Surveyor<'a> {
    pub client: &'a mut Client,
    pub cluster: Cluster,
    pub table: &'a Table,
    pub native_types: Option<&'a str>,
}

impl Surveyor<'_> {
    /// The size is read only if `wants_size`, because that locks every partition.
    pub fn relation(self, relation: &Relation, wants_size: bool) -> Result<Survey> {
        let oid = relation.oid.to_string();
        let (oid, begin) = ([Some(oid.as_str())], scan::begin(Some(relation), ""));
        let ([attributes, view], size) = (Definition::queries(), Size::query());
        let of_relation = [catalog::as_records(catalog::COLUMNS), types::of_columns(), attributes, view];
        let mut statements: Vec<_> = begin.iter().map(|sql| Statement::plain(sql)).collect();
        statements.push(Statement::plain(self.cluster.query()));
        statements.extend(of_relation.iter().map(|sql| Statement::new(sql, &oid)));
        statements.extend((wants_size && relation.has_pages()).then(|| Statement::new(&size, &oid)));

        let mut answers = self.client.pipeline(&statements)?.into_iter().skip(begin.len()).map(|answer| answer.rows);
        let [cluster, columns, types, attributes, view, size] =
            std::array::from_fn(|_| answers.next().unwrap_or_default());
        let columns = catalog::columns(self.client, columns, Types::knowing(types), self.table, self.native_types)?;
        let cluster = catalog::first_value(cluster).unwrap_or_default();
        let definition = Definition::of_relation(&cluster, relation, &columns, [attributes, view])?;
        Ok(Survey { columns, cluster, definition, size: catalog::read_records(size)?.pop() })
    }

    pub fn query(self, from: &str) -> Result<Survey> {
        let begin = scan::begin(None, "").join("; ");
        let cluster = catalog::first_value(self.client.query(&format!("{begin}; {}", self.cluster.query()), &[])?);
        let columns = catalog::columns_of_query(self.client, from, self.table, self.native_types)?;
        Ok(Survey {
            definition: Definition::of_query(&columns),
            columns,
            cluster: cluster.unwrap_or_default(),
            size: None,
        })
    }
}
