//! Tells which sync has written a row of a shared table, by looking up the row's job in `_alluvion.jobs`.

use alluvion_core::{Catalog, OwnRows, Role, STATE_SCHEMA, TableName};

use crate::{Dialect, Relation};

pub const JOBS_TABLE: &str = "jobs";

/// `row` is the alias of a root's row.
pub fn is_own_row(dialect: &dyn Dialect, catalog: &Catalog, row: &str, own: &OwnRows) -> String {
    match own.has_forgotten_jobs {
        true => format!("NOT {}", is_from_other_sync(dialect, catalog, row, &own.sync)),
        false => is_from_job(dialect, catalog, row, &format!("j.sync = {}", dialect.literal(&own.sync))),
    }
}

/// The empty name stands for `alluvion sync`.
pub fn is_from_other_sync(dialect: &dyn Dialect, catalog: &Catalog, row: &str, sync: &str) -> String {
    is_from_job(dialect, catalog, row, &format!("COALESCE(j.sync, '') <> {}", dialect.literal(sync)))
}

/// Whether a root's row has been written by a job `j` that meets the condition.
pub fn is_from_job(dialect: &dyn Dialect, catalog: &Catalog, row: &str, condition: &str) -> String {
    let Some(job) = catalog.root().column(&Role::JobId) else { return "false".to_owned() };
    let (job, jobs) =
        (dialect.quote(&job.name), dialect.relation(&Relation::Stored(TableName::new(STATE_SCHEMA, JOBS_TABLE))));
    format!("{row}.{job} IN (SELECT j.job_id FROM {jobs} AS j WHERE {condition})")
}
