//! When the reader of a log commits, and when it looks at the catalog for changes that the log does not show.

use std::time::{Duration, Instant};

use alluvion_core::LogOutput;
use jiff::Timestamp;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Pace {
    pub follows: bool,
    /// The engine has changes that are not committed.
    pub has_changes: bool,
    last_commit: Instant,
    last_look: Option<Instant>,
    /// The reader asks for the log's end anew at each look.
    end_known_at: Timestamp,
}

impl Pace {
    /// For the unfinished blocks of all tables together.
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

    /// To be asked once the reader has reached the end that it knows of.
    pub fn takes_look(&mut self, output: &mut dyn LogOutput) -> bool {
        let is_due = self.last_look.is_none_or(|at| at.elapsed() >= LOOK_EVERY);
        if is_due {
            self.last_look = Some(Instant::now());
            self.follows = self.follows && !output.is_round_over();
            output.reach_end(std::mem::replace(&mut self.end_known_at, Timestamp::now()), self.has_changes);
        }
        is_due
    }

    /// To be asked between the source's transactions. `has_moved` says that the position is not the committed one.
    pub fn is_commit_due(&self, has_moved: bool, output: &mut dyn LogOutput) -> bool {
        match self.has_changes {
            true => output.is_commit_due(),
            false => self.follows && has_moved && self.last_commit.elapsed() >= output.idle_pause(),
        }
    }

    pub fn note_commit(&mut self) {
        (self.last_commit, self.has_changes) = (Instant::now(), false);
    }
}
