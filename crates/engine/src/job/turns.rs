//! Keeps lanes from creating the same schema or type at once. One transaction cannot see what another is still
//! creating, so it would try to create that too, and fail.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use alluvion_core::{Catalog, Column, NativeType, Result, Stop, TableState, Waiting, locked};

const TICK: Duration = Duration::from_millis(100);

/// What the tables of a destination share.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Resource {
    Schema(String),
    /// A user-defined type: its schema, and its name with its definition.
    Type(String, String),
    /// A change of type drops and recreates the views on its column, and a view may cover several tables.
    Views,
}

pub struct Turns {
    resources: Mutex<Resources>,
    has_changed: Condvar,
    /// How many connections each table may use. It rises as other tables finish.
    pub connections_each: AtomicUsize,
    /// Held by the lane that reads the source's log, which may allow only one reader.
    pub log: Mutex<()>,
}

#[derive(Default)]
struct Resources {
    made: HashSet<Resource>,
    in_use: HashSet<Resource>,
}

/// While this is held, no other lane commits a load that needs the same resources.
pub struct Turn<'t> {
    turns: &'t Turns,
    resources: Vec<Resource>,
}

impl Turns {
    /// Assumes that the schemas and types in `states` exist. If one does not, the commits that lose the race for it are
    /// retried.
    pub fn new(states: &[TableState], default_schema: String) -> Self {
        let made =
            states.iter().flat_map(|state| needs(&state.catalog)).chain([Resource::Schema(default_schema)]).collect();
        let resources = Mutex::new(Resources { made, ..Resources::default() });
        Self { resources, has_changed: Condvar::new(), connections_each: AtomicUsize::new(1), log: Mutex::new(()) }
    }

    /// Waits for the resources that these loads need. Each load is given as its stored and its new catalog.
    pub fn take<'c>(&self, loads: impl Iterator<Item = (&'c Catalog, &'c Catalog)>, stop: &Stop) -> Result<Turn<'_>> {
        let of_load = |(stored, next)| needs(next).chain(retypes(stored, next).then_some(Resource::Views));
        let mut wanted: Vec<Resource> = loads.flat_map(of_load).collect();
        let (mut resources, mut waiting) = (locked(&self.resources), Waiting::start());
        loop {
            wanted.retain(|resource| !resources.made.contains(resource));
            if !wanted.iter().any(|resource| resources.in_use.contains(resource)) {
                resources.in_use.extend(wanted.iter().cloned());
                return Ok(Turn { turns: self, resources: wanted });
            }
            stop.check()?;
            waiting.tell(|| "the load of another table, which makes a schema or changes a type".to_owned());
            resources = self.has_changed.wait_timeout(resources, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Turn<'_> {
    pub fn note_commit(self) {
        locked(&self.turns.resources)
            .made
            .extend(self.resources.iter().filter(|resource| **resource != Resource::Views).cloned());
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        locked(&self.turns.resources).in_use.retain(|resource| !self.resources.contains(resource));
        self.turns.has_changed.notify_all();
    }
}

fn needs(catalog: &Catalog) -> impl Iterator<Item = Resource> {
    let natives = catalog.tables.iter().flat_map(|table| &table.columns).filter_map(|column| column.native.as_ref());
    let parts = natives.flat_map(|native| {
        std::iter::successors(Some(native), |native| match native {
            NativeType::Array(element) => Some(element),
            NativeType::Domain { base, .. } => base.as_deref(),
            _ => None,
        })
    });
    let named = parts.filter(|native| matches!(native, NativeType::Enum { .. } | NativeType::Domain { .. }));
    let types = named.map(|native| Resource::Type(catalog.schema.clone(), format!("{native:?}")));
    types.chain([Resource::Schema(catalog.schema.clone())])
}

fn retypes(stored: &Catalog, next: &Catalog) -> bool {
    let differs = |(old, new): (&Column, &Column)| (old.ty(), &old.native) != (new.ty(), &new.native);
    stored.tables.iter().zip(&next.tables).any(|(old, new)| old.columns.iter().zip(&new.columns).any(differs))
}
