//! The rows among which an incremental run finds the new ones: those from a *floor* on, and those whose cursor is null.
//!
//! A row gets its cursor before its transaction commits, so it can appear below the greatest value that a run has seen.
//! That value therefore becomes the floor only after [`COMMIT_WAIT_SECONDS`], and once the transactions that were open then
//! have ended.

use alluvion_core::{Error, Lookback, Output, Result, Table};
use serde::{Deserialize, Serialize};

/// How long a transaction may take to commit, if the source does not list it as open.
pub const COMMIT_WAIT_SECONDS: i64 = 15 * 60;
/// Limits on the candidates for the floor. Dropping a candidate is safe: the floor just advances later.
const CANDIDATE_EVERY_SECONDS: i64 = 60;
const MOST_CANDIDATES: usize = 20;

/// A bookmark stays valid when its column changes type, as long as the kind stays the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CursorKind {
    Time,
    Number,
    Other,
}

impl CursorKind {
    /// The entry for [`Window::columns`]. Stored in the destination, so its format must not change.
    pub fn label(self, column: &str) -> String {
        let kind = match self {
            Self::Time => "time",
            Self::Number => "number",
            Self::Other => "other",
        };
        format!("{column} {kind}")
    }
}

/// Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The cursor's columns and their kinds.
    pub columns: Vec<String>,
    /// For each column, the greatest value so far, and the least that a row yet to come can have.
    pub high: Vec<Option<String>>,
    pub floor: Vec<Option<String>>,
    /// Future floors, oldest first.
    #[serde(default)]
    candidates: Vec<Candidate>,
}

/// The greatest values that a job saw. They become the floor once no row can appear below them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Candidate {
    seen_at: i64,
    high: Vec<Option<String>>,
    /// The transactions that were open then, and still are.
    open: Vec<String>,
}

/// The source's clock and open transactions around a read. Times are seconds since 1970 by the source's clock.
#[derive(Debug, Clone, Default)]
pub struct Activity {
    /// The read sees all that was committed before this.
    pub complete_at: i64,
    /// The read sees nothing that was committed after this.
    pub read_at: i64,
    /// Other sessions' transactions that were open just before or after the read, as far as the source shows them.
    pub open: Vec<String>,
}

/// Queries a source for values of the cursor column with index `at`. Each answer is at least `from`.
pub trait CursorValues {
    /// The greatest value that is not in the future.
    fn greatest(&mut self, at: usize, from: Option<&str>) -> Result<Option<String>>;

    /// The greatest value below which no row can appear any more. For a time, that is [`COMMIT_WAIT_SECONDS`] before
    /// `high`.
    fn final_below(&mut self, at: usize, from: Option<&str>, high: &str) -> Result<Option<String>>;
}

impl Window {
    /// Stands for any prepared transaction, since those cannot be told apart.
    pub const UNNAMED: &str = "prepared";
    pub const STALE: &str = "the cursor, the source or its server has changed, so every row is read again";

    /// Where a first run starts.
    pub fn first(columns: Vec<String>, resume_from: Option<&str>) -> Self {
        let start = vec![resume_from.map(str::to_owned); columns.len()];
        Self { columns, high: start.clone(), floor: start, candidates: Vec::new() }
    }

    /// Handles a bookmark that belongs to another cursor: warns that all rows are read again, or fails if that would
    /// append duplicates.
    pub fn give_up(table: &Table, output: &mut dyn Output) -> Result<()> {
        if !table.replay_is_safe() {
            let message = "the bookmark is of another cursor or source, and append would store every row again";
            return Err(Error::config(message)
                .hint("restore the earlier cursor or source, or run once with --full-refresh")
                .at_key("cursor"));
        }
        output.warn(Self::STALE.to_owned());
        Ok(())
    }

    /// The open transactions that keep the floor from advancing.
    pub fn open(&self) -> impl Iterator<Item = &String> {
        self.candidates.iter().flat_map(|candidate| &candidate.open)
    }

    /// The window after a read.
    pub fn next(&self, activity: Activity, values: &mut dyn CursorValues) -> Result<Self> {
        let (Activity { complete_at, read_at, mut open }, mut next) = (activity, self.clone());
        open.sort_unstable();
        open.dedup();
        for (at, high) in next.high.iter_mut().enumerate() {
            *high = values.greatest(at, high.as_deref())?;
        }
        // A transaction that has been prepared since may be any of those that were open.
        let is_held = open.iter().any(|name| name == Self::UNNAMED);
        if !is_held {
            next.candidates.iter_mut().for_each(|candidate| candidate.open.retain(|name| open.contains(name)));
        }
        let is_due = |candidate: &&Candidate| {
            !is_held && candidate.open.is_empty() && candidate.seen_at + COMMIT_WAIT_SECONDS < complete_at
        };
        let due = next.candidates.iter().take_while(is_due).count();
        if let Some(latest) = next.candidates.drain(..due).next_back() {
            next.floor = latest.high;
        }
        // Without a recent run to go by, the cursor's own values say how far back a row can still appear.
        let is_first = self.high.iter().all(Option::is_none);
        if (is_first || due > 0) && next.candidates.is_empty() && open.is_empty() {
            for (at, (floor, high)) in next.floor.iter_mut().zip(&next.high).enumerate() {
                if let Some(high) = high.as_ref().filter(|_| floor != high) {
                    *floor = values.final_below(at, floor.as_deref(), high)?;
                }
            }
        }
        let is_news = match next.candidates.last() {
            Some(last) => last.high != next.high && last.seen_at + CANDIDATE_EVERY_SECONDS <= read_at,
            None => is_first || next.floor != next.high,
        };
        if is_news {
            next.candidates.truncate(MOST_CANDIDATES - 1);
            next.candidates.push(Candidate { seen_at: read_at, high: next.high.clone(), open });
        }
        Ok(next)
    }

    /// The SQL condition that any of the columns, by their quoted names, has reached its floor, or that all are null.
    /// `value` spells the floor of a column, minus its lookback.
    pub fn sql(&self, names: &[String], value: impl Fn(usize, &str) -> Result<String>) -> Result<String> {
        Ok(format!("({} IS NULL OR {})", names.join(" IS NULL AND "), any_is(names, ">=", &self.floor, value)?))
    }

    /// The SQL condition that any of the columns exceeds its greatest value so far. It may be null instead of false.
    pub fn sql_ahead(&self, names: &[String], value: impl Fn(usize, &str) -> Result<String>) -> Result<String> {
        Ok(format!("({})", any_is(names, ">", &self.high, value)?))
    }
}

fn any_is(
    names: &[String],
    sign: &str,
    bounds: &[Option<String>],
    value: impl Fn(usize, &str) -> Result<String>,
) -> Result<String> {
    let of_column = |(at, (name, bound)): (usize, (&String, &Option<String>))| match bound {
        Some(bound) => Ok(format!("{name} {sign} {}", value(at, bound)?)),
        None => Ok(format!("{name} IS NOT NULL")),
    };
    Ok(names.iter().zip(bounds).enumerate().map(of_column).collect::<Result<Vec<_>>>()?.join(" OR "))
}

/// How far each column looks back: in microseconds, or as a number.
pub fn look_backs(lookback: Option<Lookback>, kinds: impl Iterator<Item = CursorKind>) -> Result<Vec<Option<u64>>> {
    let of_column = |kind| match (lookback?, kind) {
        (Lookback::Micros(size), CursorKind::Time) | (Lookback::Count(size), CursorKind::Number) => Some(size),
        _ => None,
    };
    let sizes: Vec<Option<u64>> = kinds.map(of_column).collect();
    if lookback.is_some() && sizes.iter().all(Option::is_none) {
        let hint = "give a time such as 10m for a date or a timestamp, and a whole number for a number";
        return Err(Error::config("`lookback` does not suit the cursor's type").hint(hint).at_key("lookback"));
    }
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A serial column whose greatest value is this.
    struct Serial(i64);

    impl CursorValues for Serial {
        fn greatest(&mut self, _: usize, _: Option<&str>) -> Result<Option<String>> {
            Ok(Some(self.0.to_string()))
        }

        fn final_below(&mut self, _: usize, from: Option<&str>, _: &str) -> Result<Option<String>> {
            Ok(from.map(str::to_owned))
        }
    }

    /// Runs every ten seconds for two hours, on a serial that counts the seconds.
    fn floors(open_at: impl Fn(i64) -> Vec<String>) -> Vec<(i64, i64)> {
        let mut window = Window::first(vec!["id".to_owned()], None);
        let run = |now: i64| {
            let activity = Activity { complete_at: now, read_at: now, open: open_at(now) };
            window = window.next(activity, &mut Serial(now)).unwrap();
            assert!(window.candidates.len() <= MOST_CANDIDATES);
            (now, window.floor[0].as_ref().map_or(i64::MIN, |floor| floor.parse().unwrap()))
        };
        (0..7200).step_by(10).map(run).collect()
    }

    #[test]
    fn the_floor_follows_a_quarter_of_an_hour_behind_however_many_runs_come() {
        for (now, floor) in floors(|_| Vec::new()) {
            assert!(floor < now - 900 && (now <= 900 || floor >= now - 970), "{floor} at {now}");
        }
    }

    #[test]
    fn long_transactions_that_overlap_each_hold_the_floor() {
        let spans = [("a", 1000..3000), ("b", 2000..6000)];
        let open_at = |now| spans.iter().filter(move |(_, span)| span.contains(&now));
        let floors = floors(|now| open_at(now).map(|(name, _)| (*name).to_owned()).collect());
        assert!(floors.iter().all(|&(now, floor)| open_at(now).all(|(_, span)| floor < span.start)));
        assert!(floors.last().unwrap().1 > 6000);
    }
}
