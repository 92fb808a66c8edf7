//! Keeps statements to the rows of one tenant.

use alluvion_core::{Catalog, Column, Tenant};

use super::{Planner, all};
use crate::Dialect;

impl Planner<'_> {
    /// Whether the row `t` of a table is the load's tenant's. None if all rows are.
    pub(super) fn is_in_share(&self, table: usize) -> Option<String> {
        self.is_in_share_of(&self.load.tenant, table, &self.target(0))
    }

    /// A child row counts unless its root is another tenant's, so that one which has lost its root is still cleared away.
    pub(super) fn is_in_share_of(&self, tenant: &Tenant, table: usize, roots: &str) -> Option<String> {
        let is_own = is_of_tenant(self.dialect, self.catalog(), tenant)?;
        // Statistics that know only this tenant would make Postgres expect no other root, and choose a quadratic plan.
        let is_other = format!("NOT COALESCE({is_own}, false)");
        Some(if table == 0 { is_own } else { format!("NOT {}", self.descends_from(table, roots, &is_other)) })
    }
}

pub fn column_of<'c>(catalog: &'c Catalog, field: &String) -> Option<&'c Column> {
    catalog.root().columns.iter().find(|column| column.field() == Some(std::slice::from_ref(field)))
}

/// Whether the root `t` has the tenant's values. None if it has none.
pub fn is_of_tenant(dialect: &dyn Dialect, catalog: &Catalog, tenant: &Tenant) -> Option<String> {
    let has_value = |(field, value): (&String, &String)| {
        let Some(column) = column_of(catalog, field) else { return "false".to_owned() };
        let ty = dialect.column_type(column, &catalog.schema);
        // Postgres would expect no row for a value that its statistics lack. For a subquery's it expects an average share.
        format!("t.{} = (SELECT CAST({} AS {ty}))", dialect.quote(&column.name), dialect.literal(value))
    };
    (!tenant.is_empty()).then(|| all(tenant.values().map(has_value)))
}
