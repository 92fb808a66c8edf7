//! The one loop that reads a change log. It decides when to commit, and when to look at the catalog for changes that the
//! log does not show.

use std::time::{Duration, Instant};

use alluvion_core::{CommitOf, Outdated, Result, StreamOutput};
use jiff::Timestamp;
use serde::Serialize;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Why reading the log stops early.
pub enum Break {
    /// These tables need a new copy.
    Outdated(Vec<Outdated>),
    /// A table has renamed columns or a different key, so the source must be reopened.
    Replan,
}

/// Where a reader is after a step.
pub enum Step {
    InTransaction,
    /// Between two transactions. `is_at_end` says that the reader has reached the last known end of the log.
    Between {
        is_at_end: bool,
    },
    Break(Break),
}

/// The result of checking the source's catalog at the end of the log.
pub enum Look {
    /// The catalog agrees with what the log has shown.
    Current,
    /// The catalog is ahead of the log. The reader has moved its end forward, and checks again there.
    Early,
    Break(Break),
}

/// The part of reading a log that differs between databases.
pub trait LogReader {
    fn pace(&mut self) -> (&mut Pace, &mut dyn StreamOutput);

    /// Passes the next event to the engine. Waits only briefly if there is none.
    fn step(&mut self) -> Result<Step>;

    fn look(&mut self) -> Result<Look>;

    /// Asks the source where its log ends now.
    fn find_end(&mut self) -> Result<()>;

    /// Whether the reader has advanced since the last commit.
    fn has_moved(&self) -> bool;

    /// Flushes the unfinished blocks, and calls [`Pace::commit`].
    fn commit(&mut self) -> Result<bool>;

    /// Called after each stored commit but the last, for work that needs the committed rows.
    fn after_commit(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Reads to the log's end, or under `--follow` until the round is over. Returns the tables that need a new copy.
pub fn follow(reader: &mut impl LogReader) -> Result<Vec<Outdated>> {
    let mut looks_again = false;
    let early = loop {
        reader.pace().1.stop().check()?;
        let is_at_end = match reader.step()? {
            Step::InTransaction => continue,
            Step::Between { is_at_end } => is_at_end,
            Step::Break(early) => break Some(early),
        };
        let (pace, output) = reader.pace();
        if is_at_end && (std::mem::take(&mut looks_again) || pace.takes_look(output)?) {
            match reader.look()? {
                Look::Current if reader.pace().0.follows => reader.find_end()?,
                Look::Current => break None,
                Look::Early => looks_again = true,
                Look::Break(early) => break Some(early),
            }
        }
        let has_moved = reader.has_moved();
        let (pace, output) = reader.pace();
        if pace.is_commit_due(has_moved, output) && reader.commit()? {
            reader.after_commit()?;
        }
    };
    reader.commit()?;
    match early {
        Some(Break::Outdated(outdated)) => return Ok(outdated),
        Some(Break::Replan) => reader.pace().1.replan(),
        None => {}
    }
    Ok(Vec::new())
}

impl Break {
    pub fn if_any(outdated: Vec<Outdated>) -> Option<Self> {
        (!outdated.is_empty()).then_some(Self::Outdated(outdated))
    }
}

pub struct Pace {
    pub follows: bool,
    /// The engine has changes that are not committed.
    pub has_changes: bool,
    last_commit: Instant,
    last_look: Option<Instant>,
    /// When the reader last asked for the log's end, which it does at each catalog check.
    end_known_at: Timestamp,
}

impl Pace {
    /// The most bytes to keep in the unfinished blocks of all tables together.
    pub const MOST_BUFFERED: usize = 16 << 20;

    pub fn new(follows: bool) -> Self {
        Self {
            follows,
            has_changes: false,
            last_commit: Instant::now(),
            last_look: None,
            end_known_at: Timestamp::now(),
        }
    }

    /// Whether a catalog check is due. Call this when the reader has reached the last known end of the log.
    fn takes_look(&mut self, output: &mut dyn StreamOutput) -> Result<bool> {
        let is_due = self.last_look.is_none_or(|at| at.elapsed() >= LOOK_EVERY);
        if is_due {
            self.last_look = Some(Instant::now());
            self.follows = self.follows && !output.is_round_over();
            output.reach_end(std::mem::replace(&mut self.end_known_at, Timestamp::now()), self.has_changes)?;
        }
        Ok(is_due)
    }

    /// Call this between the source's transactions. `has_moved` says that the reader has advanced since the last
    /// commit.
    fn is_commit_due(&self, has_moved: bool, output: &mut dyn StreamOutput) -> bool {
        match self.has_changes {
            true => output.is_commit_due(),
            false => self.follows && has_moved && self.last_commit.elapsed() >= output.idle_pause(),
        }
    }

    /// Returns whether the position was stored. Only then may the source be told to discard the log before it.
    pub fn commit(&mut self, position: &impl Serialize, output: &mut dyn StreamOutput) -> Result<bool> {
        let is_stored = output.commit(Some(crate::stored(position)), CommitOf::Step)?;
        (self.last_commit, self.has_changes) = (Instant::now(), false);
        Ok(is_stored)
    }
}
