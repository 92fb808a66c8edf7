//! Masks the rows of a source that has a header.

use super::mask::{self, Cell, Masks, Record};
use super::tree::{NodeId, Tree};
use super::{Halt, Walk};

/// The columns that masks change or test.
pub struct MaskedColumns {
    /// The columns' indexes, ascending. `names` has their names in the config.
    places: Vec<usize>,
    names: Vec<String>,
    /// For every column of the source: its index in `places`, if masks change it.
    changed: Vec<Option<usize>>,
    raw: Vec<Cell>,
    masked: Vec<Cell>,
}

impl MaskedColumns {
    pub fn new(nodes: &[NodeId], tree: &Tree<'_>) -> Self {
        let name = |at: usize| &tree.nodes[nodes[at]].config_path;
        let is_involved = |&at: &usize| tree.rules.masks.as_ref().is_some_and(|masks| masks.involves(name(at)));
        let places: Vec<usize> = (0..nodes.len()).filter(is_involved).collect();
        let changed = |at: usize| places.binary_search(&at).ok().filter(|_| tree.rules.table.is_masked(name(at)));
        let (names, changed) =
            (places.iter().map(|&at| name(at).clone()).collect(), (0..nodes.len()).map(changed).collect());
        Self { places, names, changed, raw: Vec::new(), masked: Vec::new() }
    }

    pub fn changes(&self, column: usize) -> bool {
        self.changed[column].is_some()
    }

    /// Masks the next row. `value` returns each column's cell.
    pub fn apply(&mut self, value: impl Fn(usize) -> Cell, keeps_nulls: bool, tree: &mut Tree<'_>) -> Walk {
        let Some(masks) = &tree.rules.masks else { return Ok(()) };
        self.masked = self.places.iter().map(|&at| value(at)).collect();
        if !tree.rules.masked_watches.is_empty() {
            self.raw.clone_from(&self.masked);
        }
        apply(masks, Record::Fields(&self.names, &mut self.masked), keeps_nulls, tree)
    }

    /// The column's value in the current row, if masks change it.
    #[inline]
    pub fn get(&self, column: usize) -> Option<&Cell> {
        self.changed[column].map(|at| &self.masked[at])
    }

    /// Ends a row that has been walked.
    pub fn finish(&mut self, tree: &mut Tree<'_>) {
        watch_raw(|field| mask::raw_value(Record::Fields(&self.names, &mut self.raw), field), tree);
    }
}

pub fn apply(masks: &Masks<'_>, record: Record<'_>, keeps_nulls: bool, tree: &mut Tree<'_>) -> Walk {
    masks.apply(record, keeps_nulls, &mut |path| tree.meet(path)).map_err(|error| Halt::Fatal(error).into())
}

/// Gives the watched fields their unmasked values, which `where` and the delete flag must see.
pub fn watch_raw(mut raw: impl FnMut(&str) -> Cell, tree: &mut Tree<'_>) {
    let rules = tree.rules;
    for &at in &rules.masked_watches {
        tree.set_watched(at, raw(&rules.watched[at]).scalar());
    }
}
