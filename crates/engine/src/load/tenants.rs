//! Lets the tenants of a table run at the same time. They share one table state, so each holds the table's write lock
//! from planning a load until its commit, and plans from the latest state.

use alluvion_core::{Class, Code, Error, Result};

use super::loader::Loader;
use crate::job::context::JobContext;

impl JobContext<'_> {
    /// Takes the write locks of the tables that have tenants. They are taken in sorted order, to avoid deadlocks.
    pub fn lock_for_writing<'a>(&mut self, loaders: impl IntoIterator<Item = &'a Loader<'a>>) -> Result<()> {
        let is_locked = |loader: &&Loader<'_>| !loader.table.tenant.is_empty() && !self.options.dry_run;
        let mut tables: Vec<_> = loaders.into_iter().filter(is_locked).map(|loader| loader.name).collect();
        tables.sort_by_key(|table| table.to_string().to_lowercase());
        tables.into_iter().try_for_each(|table| {
            self.options.retrying(|| self.destination.stored().map_or(Ok(()), |own| own.lock_for_writing(table)))
        })
    }

    pub fn release_write_locks(&mut self) {
        self.destination.stored().into_iter().for_each(|stored| stored.release_write_locks());
    }
}

impl Loader<'_> {
    /// Takes the write lock, and reads the table state again if another tenant has committed since the preflight.
    pub(super) fn catch_up_with_tenants(&mut self, context: &mut JobContext<'_>) -> Result<()> {
        if self.table.tenant.is_empty() || context.options.dry_run {
            return Ok(());
        }
        context.lock_for_writing([&*self])?;
        let stored = context.options.retrying(|| context.destination.state().table_state(self.name))?;
        if stored.map_or(0, |state| state.version) == self.preconditions.state.version {
            return Ok(());
        }
        let (own, earlier) = (self.sync_state().cloned(), &self.preconditions);
        let (keys_are_new, starts_over) = (earlier.keys_are_new, earlier.cleanup.starts_over);
        self.read_preconditions(context, earlier.is_refresh)?;
        self.preconditions.keys_are_new = keys_are_new;
        self.preconditions.cleanup.starts_over |= starts_over;
        if self.sync_state() == own.as_ref() { Ok(()) } else { Err(self.retried_if_overtaken(Error::overtaken())) }
    }

    /// Makes a tenant's `Overtaken` error transient, so that the read starts again. Another tenant can commit first if
    /// the write lock was lost, or does not reach other processes.
    pub(super) fn retried_if_overtaken(&self, error: Error) -> Error {
        let is_retried = error.is(Code::Overtaken) && !self.table.tenant.is_empty();
        if is_retried { error.with_class(Class::Transient) } else { error }
    }
}
