//! Column names that all differ.

use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    last_suffixes: HashMap<String, usize>,
}

impl Names {
    /// The first column with a name keeps it. Only duplicates and unnamed columns get a new one.
    pub fn claim_all(&mut self, written: &[&str]) -> Vec<String> {
        let is_first: Vec<bool> =
            written.iter().map(|name| !name.is_empty() && self.taken.insert((*name).to_owned())).collect();
        let names = written.iter().enumerate();
        names.map(|(at, name)| if is_first[at] { (*name).to_owned() } else { self.claim(name, at) }).collect()
    }

    pub fn claim(&mut self, wanted: &str, at: usize) -> String {
        let wanted = if wanted.is_empty() { format!("column_{}", at + 1) } else { wanted.to_owned() };
        let mut name = wanted.clone();
        let suffix = self.last_suffixes.entry(wanted.clone()).or_insert(1);
        while !self.taken.insert(name.clone()) {
            *suffix += 1;
            name = format!("{wanted}_{suffix}");
        }
        name
    }
}
