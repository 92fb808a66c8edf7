//! What a cursor cannot show: a purged record, a formula's new value, a new field. It decides when a read looks for those.

use alluvion_core::{Position, Result, Table};
use alluvion_source_kit::{digest, read_position};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;

use crate::catalog::Field;

/// A little less than a day, so that a daily run is never too early.
const COMPARE_EVERY: SignedDuration = SignedDuration::from_hours(23);

/// What a position holds besides its bookmark. Stored in the destination, so its format must stay readable.
#[derive(Default, Deserialize)]
struct Stored {
    /// A digest of each field that the rows have been read with.
    fields: Option<Vec<u32>>,
    compared_at: Option<Timestamp>,
}

pub struct Refresh {
    earlier_fields: Vec<u32>,
    fields: Vec<u32>,
    compared_at: Option<Timestamp>,
    pub has_new_field: bool,
    /// Whether the daily comparison is due.
    pub compares: bool,
    /// Whether the bookmark is set aside.
    pub reads_all: bool,
}

impl Refresh {
    pub fn new(table: &Table, fields: &[&Field], position: Option<&Position>, now: Timestamp) -> Result<Self> {
        let digests: Vec<u32> = fields.iter().map(|field| digest_of(field)).collect();
        let earlier = position.map(read_position::<Stored>).transpose()?.unwrap_or_default();
        // Any other mode would store the records a second time.
        let can_refresh = position.is_some() && table.mode.matches_by_key();
        let has_new_field = can_refresh
            && match &earlier.fields {
                Some(known) => digests.iter().any(|field| !known.contains(field)),
                // Format 1 lists no fields, and its rows have no blobs.
                None => fields.iter().any(|field| field.is_blob()),
            };
        let is_due = earlier.compared_at.is_none_or(|last| now.duration_since(last).abs() >= COMPARE_EVERY);
        let compares =
            can_refresh && table.source.reconciles_unasked && !table.is_forwarded && (is_due || has_new_field);
        Ok(Self {
            earlier_fields: earlier.fields.unwrap_or_default(),
            fields: digests,
            compared_at: if compares || position.is_none() { Some(now) } else { earlier.compared_at },
            has_new_field,
            compares,
            reads_all: has_new_field || (compares && fields.iter().any(|field| field.calculated)),
        })
    }

    pub fn has_read(&self, field: &Field) -> bool {
        self.earlier_fields.contains(&digest_of(field))
    }

    pub fn add_to(self, mut position: Position) -> Position {
        (position["fields"], position["compared_at"]) = (json!(self.fields), json!(self.compared_at));
        position
    }
}

fn digest_of(field: &Field) -> u32 {
    digest(format!("{} {}", field.name, field.ty()).as_bytes()) as u32
}
