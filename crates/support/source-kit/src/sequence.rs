//! Numbers the changes of a log in the order in which they come.

use alluvion_core::Logged;

#[derive(Default)]
pub struct Sequence {
    last: i64,
    /// The number of the open transaction's first change.
    transaction: Option<i64>,
}

impl Sequence {
    /// For the next row of the open transaction. `committed_at` is in microseconds since 1970.
    pub fn next(&mut self, committed_at: i64, is_insert: bool) -> Logged {
        self.last += 1;
        Logged { committed_at, number: self.last, transaction: *self.transaction.get_or_insert(self.last), is_insert }
    }

    pub fn end_transaction(&mut self) {
        self.transaction = None;
    }
}
