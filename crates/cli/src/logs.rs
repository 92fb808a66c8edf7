//! The change logs that `status` and `reset` speak of, each with the source that keeps it.

use alluvion::{DestinationSpec, SourceSpec};
use alluvion_core::text::first_of;
use alluvion_core::{Destination, Error, Log, Result, SharedCheckpoint, Stop, TableState, Tables};

use crate::scope::{Scope, Target};

pub struct KnownLog {
    pub state: SharedCheckpoint,
    pub destination: DestinationSpec,
    /// None if the command was given only a destination.
    source: Option<SourceSpec>,
}

impl KnownLog {
    /// The logs of the syncs in scope that have a table in scope.
    pub fn all(
        scope: &Scope<'_>,
        target: &Target,
        states: &[TableState],
        destination: &mut dyn Destination,
    ) -> Result<Vec<Self>> {
        let is_chosen = |log: &SharedCheckpoint| {
            let mut loaded = states.iter().filter(|state| log.owns(&state.name())).peekable();
            // A log whose tables were dropped, or never copied, must still be found, or its slot would stay for good.
            let has_table = match loaded.peek() {
                Some(_) => loaded.any(|state| {
                    scope.chosen_syncs(target, state).iter().any(|sync_state| scope.is_from_source(sync_state))
                }),
                None => log.tables.iter().chain(&log.waiting).any(|table| scope.has_table(table, &[])),
            };
            has_table && !log.is_state && scope.has_sync(target, log.sync.as_deref())
        };
        let with_source = |state: SharedCheckpoint| {
            let source = scope.source_of(target, state.sync.as_deref()).cloned();
            Self { state, destination: target.destination.clone(), source }
        };
        Ok(destination.state().checkpoints()?.into_iter().filter(is_chosen).map(with_source).collect())
    }

    /// Such as `log of shop.orders`.
    pub fn title(&self) -> String {
        let tables: Vec<String> =
            self.state.tables.iter().chain(&self.state.waiting).map(ToString::to_string).collect();
        format!("log of {}", first_of(&tables, 3))
    }

    pub fn ask<T>(&self, stop: &Stop, work: impl FnOnce(&dyn Log) -> Result<T>) -> Result<T> {
        let needs_source = || {
            Error::config(format!("the {} is kept by its source, which was not named", self.title()))
                .hint("give that database before the destination: SOURCE DESTINATION")
        };
        let config = self.source.as_ref().ok_or_else(needs_source)?;
        let source = config.config.open(&config.options, &Tables::All, stop)?;
        work(source.log().ok_or_else(needs_source)?).map_err(|error| config.node.blame_if_config(error))
    }
}
