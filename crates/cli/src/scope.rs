//! What `status`, `jobs`, `schema` and `reset` look at: the destinations of a project, or one that is named.

use alluvion::{DestinationSpec, SourceSpec, SyncConfig, load_project, selects};
use alluvion_console::{Console, run_options};
use alluvion_core::{Access, Destination, Error, Result, Stop, SyncState, TableName, TableState, names, suggest};

use crate::args::ScopeArgs;

pub struct Scope<'a> {
    args: &'a ScopeArgs,
    targets: Vec<Target>,
    /// The source named on the command line, if any.
    source: Option<SourceSpec>,
}

#[derive(Clone)]
pub struct Target {
    pub destination: DestinationSpec,
    /// The project's syncs that load into it; none if it was named on the command line.
    pub syncs: Vec<SyncConfig>,
}

impl<'a> Scope<'a> {
    /// `places` is nothing, a destination, or a source and a destination. A destination knows its tables by their
    /// names and not by their source, which is therefore looked at only for its log.
    pub fn new(args: &'a ScopeArgs, places: &[String]) -> Result<Self> {
        args.ssh.check_places(places.len() > 1, !places.is_empty())?;
        let mut targets: Vec<Target> = Vec::new();
        match (places, &args.project.file.config) {
            ([], config) => {
                for sync in load_project(config.as_deref(), &args.project.syncs)? {
                    match targets.iter_mut().find(|target| target.destination.is_same(&sync.destination)) {
                        Some(target) => target.syncs.push(sync),
                        None => targets.push(Target { destination: sync.destination.clone(), syncs: vec![sync] }),
                    }
                }
            }
            (_, Some(_)) => {
                return Err(Error::config("both a project and a destination are given").hint("give one"));
            }
            ([destination] | [_, destination], None) => {
                targets.push(Target { destination: args.ssh.destination(destination)?, syncs: Vec::new() });
            }
            _ => return Err(Error::config("too many arguments").hint("give at most SOURCE and DESTINATION")),
        }
        let source = if let [source, _] = places { Some(args.ssh.source(source)?) } else { None };
        Ok(Self { args, targets, source })
    }

    pub fn source_of<'s>(&'s self, target: &'s Target, sync: Option<&str>) -> Option<&'s SourceSpec> {
        let of_project = target.syncs.iter().find(|own| own.name.as_deref() == sync);
        of_project.map(|own| &own.input.source).or(self.source.as_ref())
    }

    /// Whether a sync state may be from the source on the command line. With `--table`, any source will do.
    pub fn is_from_source(&self, sync_state: &SyncState) -> bool {
        !self.args.tables.is_empty()
            || self.source.as_ref().is_none_or(|source| source.config.is_origin_of(&sync_state.origin))
    }

    /// Reads each destination. One that fails is reported, and the others continue.
    pub fn read(
        &self,
        stop: &Stop,
        console: &mut Console,
        mut visit: impl FnMut(&Target, &mut dyn Destination) -> Result<()>,
    ) {
        for target in &self.targets {
            // A project that has not run yet has no database, and that is no fault.
            let access = if target.syncs.is_empty() { Access::Read } else { Access::Preview };
            let read = target.destination.with(access, &run_options(stop), |destination| visit(target, destination));
            read.unwrap_or_else(|failure| console.fail(failure));
        }
    }

    pub fn has_sync(&self, target: &Target, sync: Option<&str>) -> bool {
        if target.syncs.is_empty() {
            let named = &self.args.project.syncs;
            return named.is_empty() || named.iter().any(|name| Some(name.as_str()) == sync);
        }
        target.syncs.iter().any(|own| own.name.as_deref() == sync)
    }

    pub fn has_schema(&self, table: &TableName) -> bool {
        self.args.schema.as_ref().is_none_or(|schema| names::same(schema, &table.schema))
    }

    /// Whether `--schema` and `--table` let a table through, by its own name or by one of these others.
    pub fn has_table(&self, table: &TableName, other_names: &[&str]) -> bool {
        let full = table.to_string();
        let is_named = |value: &String| {
            let mut known = [full.as_str(), &table.table].into_iter().chain(other_names.iter().copied());
            known.any(|name| selects(&value.to_lowercase(), &name.to_lowercase()))
        };
        self.has_schema(table) && (self.args.tables.is_empty() || self.args.tables.iter().any(is_named))
    }

    /// The sync states of a table that belong to the syncs in scope.
    pub fn syncs<'h>(&self, target: &Target, state: &'h TableState) -> Vec<&'h SyncState> {
        state.syncs.iter().filter(|sync_state| self.has_sync(target, sync_state.sync.as_deref())).collect()
    }

    /// Like [`Self::syncs`], and none if the table is not in scope.
    pub fn chosen_syncs<'h>(&self, target: &Target, state: &'h TableState) -> Vec<&'h SyncState> {
        let mut syncs = self.syncs(target, state);
        syncs.retain(|sync_state| self.has_table(&state.name(), &[&sync_state.source_table, &sync_state.wanted_name]));
        syncs
    }

    /// Whether `--table` or `--schema` is given.
    pub fn names_tables(&self) -> bool {
        !self.args.tables.is_empty() || self.args.schema.is_some()
    }

    /// For a command that found nothing: that is an error if a table was asked for by name.
    pub fn check_nothing_named(&self, known: &[TableState]) -> Result<()> {
        self.args.tables.first().map_or(Ok(()), |name| Err(no_such_table(name, known)))
    }
}

pub fn no_such_table(name: &str, known: &[TableState]) -> Error {
    let holds = |state: &&TableState| {
        let mut children = state.catalog.names().skip(1);
        children.any(|child| names::same(&child.table, name) || names::same(&child.to_string(), name))
    };
    if let Some(state) = known.iter().find(holds) {
        let error = Error::config(format!("`{name}` is a child table, and goes with its root"));
        return error.hint(format!("use --table {}", state.name()));
    }
    let roots: Vec<String> = known.iter().map(|state| state.name().table).collect();
    suggest(Error::config(format!("no loaded table is called `{name}`")), name, &roots)
}
