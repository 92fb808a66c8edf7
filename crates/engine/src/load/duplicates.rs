//! Finds the rows that a different row with the same key has displaced, only because it came later. A plain repeat loses
//! nothing.

use alluvion_core::{Error, Result, Stop};

use super::loader::Loader;
use super::unchanged::digest::Scheme;
use crate::RunOptions;
use crate::buffer::pending::Pending;
use crate::buffer::reduce::{Keep, KeyIndex};
use crate::buffer::row_set::RowSet;
use crate::buffer::segment::Segment;
use crate::buffer::shape::Shape;
use crate::job::memory::Budget;
use crate::shred::{Op, Version};

impl Loader<'_> {
    /// A repeat of the source's own key is an error, unless a cursor shows that a key may have versions. Any other is a warning.
    pub fn check_duplicates(&mut self, pending: &mut Pending, outdated: &RowSet, options: &RunOptions) -> Result<()> {
        let table = self.table;
        if outdated.is_empty() {
            return Ok(());
        }
        let Some((count, key)) = displaced(pending, outdated, Budget::new(options.memory), &options.stop)? else {
            return Ok(());
        };
        let example = format!("such as {} = {}", table.row_key().join(", "), self.rules.show(&key));
        let (rows, differ) = if count == 1 { ("row", "differs") } else { ("rows", "differ") };
        let same = if table.cursor.is_empty() { "key" } else { "key and cursor" };
        if table.has_unique_key() && table.cursor.is_empty() {
            return Err(Error::data(format!("{count} {rows} {differ} from a later row with the same key, {example}"))
                .hint(
                    "the source's key is not unique; name a longer `key`, or a `cursor` that says which row is newest",
                ));
        }
        self.warn(format!(
            "left out {count} {rows} that {differ} from a later row with the same {same}, {example}; to keep them, name a \
             longer `key` (--key), or none"
        ));
        Ok(())
    }
}

/// How many there are, and the key of the first.
fn displaced(pending: &mut Pending, outdated: &RowSet, budget: Budget, stop: &Stop) -> Result<Option<(u64, String)>> {
    let (Pending { spool, shape, .. }, mut index) = (pending, KeyIndex::new(budget.keys));
    let scheme = Scheme::of_fields(shape);
    spool.replay(|segment| {
        stop.check()?;
        let ids = segment.bytes(segment.layout.ids).as_chunks().0;
        let version = |(row, (id, digest)): (u32, (&[u8; 16], u64))| Version {
            id: (u128::from_be_bytes(*id) ^ (u128::from(digest) << 64)).to_be_bytes(),
            row: Some(row),
            ..Version::default()
        };
        let versions: Vec<Version> = (0..).zip(ids.iter().zip(scheme.digest(segment)?.digests)).map(version).collect();
        index.add(&versions, segment.layout.first_row)
    })?;
    let (repeats, mut count, mut first) = (index.reduce(Keep::Last, stop)?.outdated, 0, None);
    spool.replay(|segment| {
        for (row, op) in segment.bytes(segment.layout.ops).iter().enumerate() {
            let number = segment.layout.first_row + row as u64;
            if *op == Op::Upsert as u8 && outdated.contains(number) && !repeats.contains(number) {
                count += 1;
                if first.is_none() {
                    first = Some(key_of(segment, shape, row)?);
                }
            }
        }
        Ok(())
    })?;
    Ok(first.map(|key| (count, key)))
}

fn key_of(segment: &Segment, shape: &Shape, row: usize) -> Result<String> {
    let mut parts = Vec::new();
    for column in segment.layout.tables.iter().take(1).flat_map(|root| &root.columns) {
        if let Some(part) = shape.tables[0].fields[column.field].key_part {
            segment.for_each_text(column, |own, text| parts.extend((own == row).then(|| (part, text.to_owned()))))?;
        }
    }
    parts.sort();
    Ok(parts.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join(", "))
}
