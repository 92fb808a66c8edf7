//! Keeps lanes from making the same thing at once. A schema or a type that one commit is creating is not yet there for
//! another, which would try too, and fail.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use alluvion_core::{Catalog, Column, NativeType, Result, Stop, TableState, Waiting, locked};

const TICK: Duration = Duration::from_millis(100);

/// What the tables of a destination share.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Thing {
    Schema(String),
    /// Its schema, and its name with all that defines it.
    Type(String, String),
    /// A change of type drops the views on its column and makes them again, and a view may be on several tables.
    Views,
}

pub struct Turns {
    things: Mutex<Things>,
    has_changed: Condvar,
    /// As the last tables end, the others may take their connections.
    pub connections_each: AtomicUsize,
    /// Held by the lane that reads the source's log, which may allow only one reader.
    pub log: Mutex<()>,
}

#[derive(Default)]
struct Things {
    made: HashSet<Thing>,
    in_hand: HashSet<Thing>,
}

/// While it lasts, no other lane commits a load that needs the same things.
pub struct Turn<'t> {
    turns: &'t Turns,
    things: Vec<Thing>,
}

impl Turns {
    /// Should something that counts as made be missing, the commits that lose the race are tried again.
    pub fn new(states: &[TableState], default_schema: String) -> Self {
        let made =
            states.iter().flat_map(|state| needs(&state.catalog)).chain([Thing::Schema(default_schema)]).collect();
        let things = Mutex::new(Things { made, ..Things::default() });
        Self { things, has_changed: Condvar::new(), connections_each: AtomicUsize::new(1), log: Mutex::new(()) }
    }

    /// For loads that each take a table from one catalog to the next.
    pub fn take<'c>(&self, loads: impl Iterator<Item = (&'c Catalog, &'c Catalog)>, stop: &Stop) -> Result<Turn<'_>> {
        let of_load = |(stored, next)| needs(next).chain(retypes(stored, next).then_some(Thing::Views));
        let mut wanted: Vec<Thing> = loads.flat_map(of_load).collect();
        let (mut things, mut waiting) = (locked(&self.things), Waiting::start());
        loop {
            wanted.retain(|thing| !things.made.contains(thing));
            if !wanted.iter().any(|thing| things.in_hand.contains(thing)) {
                things.in_hand.extend(wanted.iter().cloned());
                return Ok(Turn { turns: self, things: wanted });
            }
            stop.check()?;
            waiting.tell(|| "the load of another table, which makes a schema or changes a type".to_owned());
            things = self.has_changed.wait_timeout(things, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Turn<'_> {
    pub fn note_commit(self) {
        locked(&self.turns.things).made.extend(self.things.iter().filter(|thing| **thing != Thing::Views).cloned());
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        locked(&self.turns.things).in_hand.retain(|thing| !self.things.contains(thing));
        self.turns.has_changed.notify_all();
    }
}

fn needs(catalog: &Catalog) -> impl Iterator<Item = Thing> {
    let natives = catalog.tables.iter().flat_map(|table| &table.columns).filter_map(|column| column.native.as_ref());
    let parts = natives.flat_map(|native| {
        std::iter::successors(Some(native), |native| match native {
            NativeType::Array(element) => Some(element),
            NativeType::Domain { base, .. } => base.as_deref(),
            _ => None,
        })
    });
    let named = parts.filter(|native| matches!(native, NativeType::Enum { .. } | NativeType::Domain { .. }));
    let types = named.map(|native| Thing::Type(catalog.schema.clone(), format!("{native:?}")));
    types.chain([Thing::Schema(catalog.schema.clone())])
}

fn retypes(stored: &Catalog, next: &Catalog) -> bool {
    let differs = |(old, new): (&Column, &Column)| (old.ty(), &old.native) != (new.ty(), &new.native);
    stored.tables.iter().zip(&next.tables).any(|(old, new)| old.columns.iter().zip(&new.columns).any(differs))
}
