//! Sweeps over many cases run a seeded sample. `scripts/soak --sweeps` runs them whole.

use std::collections::HashSet;

pub fn is_exhaustive() -> bool {
    std::env::var_os("ALLUVION_EXHAUSTIVE").is_some()
}

/// Cases that together have every setting that any case has, in their own order.
pub fn covering<T>(cases: impl IntoIterator<Item = T>, seed: u64, settings: impl Fn(&T) -> Vec<String>) -> Vec<T> {
    let (mut cases, mut covered) = (cases.into_iter().enumerate().collect::<Vec<_>>(), HashSet::new());
    fastrand::Rng::with_seed(seed).shuffle(&mut cases);
    cases.retain(|(_, case)| {
        let known = covered.len();
        covered.extend(settings(case).into_iter().enumerate());
        covered.len() > known || is_exhaustive()
    });
    cases.sort_by_key(|(place, _)| *place);
    cases.into_iter().map(|(_, case)| case).collect()
}

/// So many cases, spread evenly.
pub fn some<T>(cases: impl IntoIterator<Item = T>, seed: u64, count: usize) -> Vec<T> {
    let cases: Vec<(usize, T)> = cases.into_iter().enumerate().collect();
    let all = cases.len();
    covering(cases, seed, |(place, _)| vec![(place * count / all).to_string()])
        .into_iter()
        .map(|(_, case)| case)
        .collect()
}

/// One of the servers or settings that a test applies to, chosen by the test's name. So the tests together cover each.
pub fn one_of<T>(choices: impl IntoIterator<Item = T>) -> Vec<T> {
    let seed = std::thread::current().name().unwrap_or_default().bytes().map(u64::from).sum();
    some(choices, seed, 1)
}
