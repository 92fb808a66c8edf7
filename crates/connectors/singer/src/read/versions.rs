//! Decides when the activation of a version may delete rows.
//!
//! Rows do not carry their version. A version is *open* if it is newer than the table's rows and none of its records has
//! been committed. Only then are the gathered records all that it has, and only then can it sweep.

use serde::{Deserialize, Serialize};

/// A table's position. Stored in the destination, so its format must stay readable.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stored {
    /// The newest version of its rows.
    pub version: Option<i64>,
    /// It may still have rows that another tool has loaded.
    pub has_adopted_rows: bool,
}

#[derive(Debug, Default)]
pub struct Versions {
    stored: Stored,
    has_rows: bool,
    open: Option<Open>,
    /// What has been gathered since the last commit, and whether this job has committed records before.
    has_gathered: bool,
    has_committed: bool,
    /// A message of this job has named a version.
    has_met_version: bool,
}

#[derive(Debug, Clone, Copy)]
struct Open {
    version: i64,
    has_records: bool,
    activation: Option<Activation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Activation {
    /// It came before any record, so it does not show whether all records have come.
    Leading,
    /// It came before any record, in a stream that may continue from a bookmark.
    LeadingPart,
    Trailing,
    /// It came after records without a version, some of which are committed.
    Late,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Sweep,
    /// A version has been activated, but cannot sweep; to follow "because".
    Doubt(&'static str),
}

impl Versions {
    pub fn new(stored: Stored, has_rows: bool) -> Self {
        Self { stored, has_rows, ..Self::default() }
    }

    /// Whether what has been gathered has to be committed before this version starts.
    pub fn is_ended_by(&self, version: i64) -> bool {
        self.has_gathered && self.newest().is_some_and(|newest| version > newest)
    }

    fn newest(&self) -> Option<i64> {
        self.open.map(|open| open.version).or(self.stored.version)
    }

    pub fn has_met_version(&self) -> bool {
        self.has_met_version
    }

    pub fn meet(&mut self, version: i64) {
        self.has_met_version = true;
        if self.newest().is_some_and(|newest| version <= newest) {
            return;
        }
        if self.has_rows {
            self.open = Some(Open { version, has_records: self.has_gathered, activation: None });
        } else {
            self.stored.version = Some(version);
        }
    }

    /// If no message has named a version yet, the records so far belong to this one.
    pub fn activate(&mut self, version: i64, may_be_partial: bool) {
        if self.stored.version.is_none() && self.open.is_none() && self.has_committed {
            self.stored.version = Some(version);
        }
        let is_late = self.has_committed && !self.has_met_version;
        self.meet(version);
        if let Some(open) = self.open.as_mut().filter(|open| open.version == version) {
            let is_trailing = open.has_records || open.activation.is_some();
            open.activation = Some(match (is_trailing, may_be_partial) {
                _ if is_late || open.activation == Some(Activation::Late) => Activation::Late,
                (true, _) => Activation::Trailing,
                (false, true) => Activation::LeadingPart,
                (false, false) => Activation::Leading,
            });
        }
    }

    pub fn note_records(&mut self) {
        self.has_gathered = true;
        self.open.iter_mut().for_each(|open| open.has_records = true);
    }

    pub fn has_gathered(&self) -> bool {
        self.has_gathered
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn is_complete(&self) -> bool {
        self.open.is_some_and(|open| open.activation == Some(Activation::Trailing))
    }

    /// `has_ended_well` says that the source is known to have given all that it has.
    pub fn verdict(&self, has_ended_well: bool) -> Verdict {
        let Stored { version, has_adopted_rows } = self.stored;
        match self.open.and_then(|open| open.activation) {
            None => Verdict::Keep,
            // This is how an incremental stream starts every run.
            Some(Activation::Leading | Activation::LeadingPart) if version.is_none() => Verdict::Keep,
            Some(Activation::Late) => {
                Verdict::Doubt("the records had no version, and some were committed before it; `extract: full` sweeps")
            }
            Some(Activation::LeadingPart) => {
                Verdict::Doubt("it came before the records of a stream that has a bookmark")
            }
            Some(Activation::Trailing) if version.is_none() && has_adopted_rows => {
                Verdict::Doubt("the adopted rows may be of the same version; the next version will sweep")
            }
            Some(Activation::Trailing) => Verdict::Sweep,
            Some(Activation::Leading) if has_adopted_rows => {
                Verdict::Doubt("it came before the records, and the table has adopted rows; `extract: full` sweeps")
            }
            Some(Activation::Leading) if has_ended_well => Verdict::Sweep,
            Some(Activation::Leading) => {
                Verdict::Doubt("it came before the records, and nothing shows that they are complete")
            }
        }
    }

    /// Ends what has been gathered, and gives the position after it.
    pub fn close(&mut self, sweeps: bool) -> Stored {
        self.stored = Stored { version: self.newest(), has_adopted_rows: self.stored.has_adopted_rows && !sweeps };
        self.has_committed |= self.has_gathered;
        (self.has_rows, self.has_gathered, self.open) = (self.has_rows || self.has_gathered, false, None);
        self.stored.clone()
    }
}
