//! Keeps statements to the rows of one tenant.

use alluvion_core::{Catalog, Column, Tenant};

use super::{Planner, all};
use crate::Dialect;

impl Planner<'_> {
    /// A condition that the row `t` belongs to the load's tenant. None if there is no tenant.
    pub(super) fn is_in_share(&self, table: usize) -> Option<String> {
        self.is_in_share_of(&self.load.tenant, table, &self.target(0))
    }

    /// A child row counts unless its root belongs to another tenant, so that orphans are still cleaned up.
    pub(super) fn is_in_share_of(&self, tenant: &Tenant, table: usize, roots: &str) -> Option<String> {
        let is_own = is_of_tenant(self.dialect, self.catalog(), tenant)?;
        // COALESCE hides the test from Postgres's statistics. If those know only this tenant, it would expect no other
        // root, and choose a quadratic plan.
        let is_other = format!("NOT COALESCE({is_own}, false)");
        Some(if table == 0 { is_own } else { format!("NOT {}", self.descends_from(table, roots, &is_other)) })
    }
}

pub fn column_of<'c>(catalog: &'c Catalog, field: &String) -> Option<&'c Column> {
    catalog.root().columns.iter().find(|column| column.field() == Some(std::slice::from_ref(field)))
}

/// A condition that the root `t` has the tenant's values. None for the empty tenant.
pub fn is_of_tenant(dialect: &dyn Dialect, catalog: &Catalog, tenant: &Tenant) -> Option<String> {
    let has_value = |(field, value): (&String, &String)| {
        let Some(column) = column_of(catalog, field) else { return "false".to_owned() };
        let ty = dialect.column_type(column, &catalog.schema);
        // Postgres expects no rows for a constant that its statistics lack, but an average share for a subquery.
        format!("t.{} = (SELECT CAST({} AS {ty}))", dialect.quote(&column.name), dialect.literal(value))
    };
    (!tenant.is_empty()).then(|| all(tenant.values().map(has_value)))
}
