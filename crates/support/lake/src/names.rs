//! The names of the files that Alluvion writes. Some catalogs take only names with a UUID, so that carries what has to be
//! known of a file that no snapshot has: whose it is, and whether it can still be committed.
//!
//! | Hexadecimal digits | Meaning |
//! |---|---|
//! | 8 | a hash of the table's own UUID and its catalog's address, which marks the file as Alluvion's, and as this table's |
//! | 10 | the table's sequence number when the write began |
//! | 8 | random, and the same for all files of the write |
//! | 6 | a count |

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use uuid::Uuid;

use crate::Table;
use crate::spec::Snapshot;

/// The key in a snapshot's summary that names the write which made it.
pub const WRITE_KEY: &str = "alluvion.write";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WriteId {
    pub sequence: i64,
    random: u32,
}

#[derive(Clone)]
pub struct FileNames {
    location: String,
    mark: u32,
    pub write: WriteId,
    count: Arc<AtomicU32>,
}

/// Whether Alluvion has made the snapshot, and not by compacting.
pub fn is_load(snapshot: &Snapshot) -> bool {
    snapshot.summary.contains_key(WRITE_KEY) && !snapshot.is_compaction()
}

fn mark_of(table: &Table) -> u32 {
    xxhash_rust::xxh3::xxh3_64(format!("alluvion {} {}", table.catalog, table.metadata.table_uuid).as_bytes()) as u32
}

impl WriteId {
    /// None for a file of another writer's, or of another table's.
    pub fn of_file(url: &str, table: &Table) -> Option<Self> {
        let name = url.rsplit('/').next()?;
        let start = name.find(&format!("{:08x}-", mark_of(table)))?;
        let digits = Uuid::try_parse(name.get(start..start + 36)?).ok()?.as_u128();
        let write = Self { sequence: (digits >> 56) as i64 & ((1 << 40) - 1), random: (digits >> 24) as u32 };
        (write.sequence <= table.metadata.last_sequence_number).then_some(write)
    }

    pub fn label(self) -> String {
        format!("{:08x}", self.random)
    }
}

impl FileNames {
    pub fn new(table: &Table) -> Self {
        let write = WriteId { sequence: table.metadata.last_sequence_number, random: Uuid::new_v4().as_fields().0 };
        Self {
            location: table.metadata.location.trim_end_matches('/').to_owned(),
            mark: mark_of(table),
            write,
            count: Arc::default(),
        }
    }

    fn next(&self) -> Uuid {
        let count = self.count.fetch_add(1, Ordering::Relaxed) & 0xff_ffff;
        let write = u128::from(self.write.sequence.cast_unsigned()) << 32 | u128::from(self.write.random);
        Uuid::from_u128(u128::from(self.mark) << 96 | write << 24 | u128::from(count))
    }

    pub fn data(&self, ending: &str) -> String {
        format!("{}/data/{}{ending}.parquet", self.location, self.next())
    }

    pub fn manifest(&self) -> String {
        format!("{}/metadata/{}-m0.avro", self.location, self.next())
    }

    pub fn manifest_list(&self, snapshot_id: i64) -> String {
        format!("{}/metadata/snap-{snapshot_id}-1-{}.avro", self.location, self.next())
    }

    pub fn metadata(&self, version: u64) -> String {
        format!("{}/metadata/{version:05}-{}.metadata.json", self.location, self.next())
    }
}
