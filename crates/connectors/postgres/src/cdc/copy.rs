//! How a table's copy lines up with the log.
//!
//! The slot is older than the copy, so the log holds every change that the copy lacks, and some that it has. Those are
//! the transactions that the copy's snapshot saw, and the stream skips them.

use std::time::Duration;

use alluvion_core::{Error, Output, Position, Result, Waiting};
use alluvion_postgres_client::Client;
use serde::{Deserialize, Serialize};

use super::signature::Signature;
use crate::catalog;
use crate::catalog::Relation;
use crate::read::cursor::Bookmark;
use crate::read::snapshot::{self, Lsn, Snapshot};

/// How far a table has been read: by its cursor, or as the copy that its log starts from.
pub type Reached = alluvion_source_kit::Reached<Bookmark, Copy>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Copy {
    snapshot: Snapshot,
    /// The stream skips no transaction that committed after this position.
    snapshot_before: Lsn,
    /// A copy that was resumed or read from a replica has rows from later snapshots, and the log is replayed over them.
    /// Up to this position a stored row may be newer than a change, so it cannot supply the values that the change
    /// omits.
    pub overlaps_until: Option<Lsn>,
    pub signature: Signature,
}

#[derive(Deserialize)]
struct Now {
    #[serde(flatten)]
    snapshot: Snapshot,
    lsn: Lsn,
}

impl Copy {
    /// Waits for the transactions that are writing the table, so that the copy sees them. The log would miss one that
    /// began before the table was published, or whose changes lie in a part that has already been read.
    pub fn wait_for_writers(client: &mut Client, relation: &Relation, output: &mut dyn Output) -> Result<()> {
        let sql = format!(
            "SELECT virtualtransaction, pid FROM pg_locks WHERE mode = 'RowExclusiveLock' AND granted AND relation IN {} \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            catalog::family("$1")
        );
        let oid = relation.oid.to_string();
        let mut writers = client.query(&sql, &[Some(&oid)])?;
        let mut waiting = Waiting::start();
        while let Some(writer) = writers.first() {
            let process = writer.last().cloned().flatten().unwrap_or_else(|| "none: it is prepared".to_owned());
            waiting.tell(|| format!("an open transaction that has written the table to end (process {process})"));
            output.progress(0, None);
            output.stop().sleep(Duration::from_millis(20))?;
            let now = client.query(&sql, &[Some(&oid)])?;
            writers.retain(|writer| now.contains(writer));
        }
        Ok(())
    }

    /// Call this in the copy's transaction. On a replica, `behind` holds a connection to the primary, and a position
    /// that the replica had replayed before that transaction.
    pub fn begin(
        client: &mut Client,
        relation: &Relation,
        first_attempt: Option<Self>,
        behind: Option<(&mut Client, Lsn)>,
    ) -> Result<Self> {
        let query = format!("SELECT {}, pg_current_wal_insert_lsn() AS lsn", snapshot::CURRENT);
        let (now, replayed): (Now, _) = match behind {
            None => (catalog::record(client, &query, &[])?, None),
            Some((primary, replayed)) => {
                let snapshot = catalog::record(client, &format!("SELECT {}", snapshot::CURRENT), &[])?;
                (Now { snapshot, ..catalog::record(primary, &query, &[])? }, Some(replayed))
            }
        };
        if let Some(first) = first_attempt {
            return Ok(Self { overlaps_until: Some(now.lsn), ..first });
        }
        let signature = Signature::of(client, (&relation.schema, &relation.name))?;
        let signature = signature.ok_or_else(|| Error::data("the table was dropped as its copy began"))?;
        // A standby's snapshot does not list the open transactions, so all that follows the replayed position is played again.
        let (snapshot_before, overlaps_until) = (replayed.unwrap_or(now.lsn), replayed.map(|_| now.lsn));
        Ok(Self { snapshot: now.snapshot, snapshot_before, overlaps_until, signature })
    }

    /// Carries over the names of dropped columns, whose values the destination keeps through a new copy. An unreadable
    /// position is ignored, since a new copy is how that is repaired.
    pub fn inherit_dropped(&mut self, earlier: Option<&Position>) {
        if let Some(earlier) = Reached::read(earlier).ok().and_then(|reached| reached.copy) {
            self.signature.inherit_dropped(&earlier.signature);
        }
    }

    /// The table's position with a later signature.
    pub fn position_with(&self, signature: Signature) -> Position {
        Reached::of_copy(Self { signature, ..self.clone() })
    }

    /// Marks the copy as having only some rows, so that the stream skips no transaction.
    pub fn make_partial(&mut self) {
        self.overlaps_until = Some(std::mem::take(&mut self.snapshot_before));
    }

    /// Whether the copy already has what a transaction did.
    pub fn holds(&self, xid: u32, committed_at: Lsn) -> bool {
        committed_at < self.snapshot_before && self.snapshot.sees(xid)
    }
}
