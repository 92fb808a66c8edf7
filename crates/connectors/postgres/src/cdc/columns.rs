//! Which of a table's columns the log describes.
//!
//! The log gives the names that the columns had at the time, in the order of their numbers, but not the numbers. Since a
//! number is never used again, the order tells the columns apart whatever they were called. Only where columns have been
//! dropped since do the names have to decide.

use alluvion_core::Result;
use serde::Deserialize;

use super::generated::{self, Formula};
use super::pgoutput::Attribute;
use super::signature::Signature;
use crate::catalog;
use alluvion_postgres_client::Client;

/// A column as the catalog has it now.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct CatalogColumn {
    pub number: i16,
    pub name: String,
    pub ty: u32,
    pub modifier: i32,
    pub is_dropped: bool,
    is_stored: bool,
    is_virtual: bool,
    pub formula: Option<Formula>,
}

/// A table's columns as the log describes them and as the catalog has them now. A layout is made from these.
#[derive(PartialEq)]
pub struct Basis {
    pub described: Vec<Attribute<String>>,
    pub present: Vec<CatalogColumn>,
}

/// A column that the log may describe.
#[derive(Debug)]
struct Candidate<'c> {
    number: i16,
    ty: u32,
    /// Every name that the column is known to have had. Empty if it was added and dropped again.
    names: Vec<&'c str>,
    presence: Presence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Presence {
    Certain,
    /// Added after the signature was taken. If the log describes any later column, it describes this one too.
    Added,
    Uncertain,
}

impl CatalogColumn {
    /// The table's columns by number, including dropped ones. Empty if the table is gone.
    pub fn read(client: &mut Client, oid: u32) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT attnum AS number, attname AS name, atttypid::bigint AS ty, atttypmod AS modifier, attisdropped AS is_dropped, \
               attgenerated = 's' AS is_stored, attgenerated = 'v' AS is_virtual, \
               CASE WHEN attgenerated <> '' THEN {} END AS formula \
             FROM pg_attribute a WHERE attrelid = $1::oid AND attnum > 0 ORDER BY attnum",
            generated::formula()
        );
        catalog::records(client, &sql, &[Some(&oid.to_string())])
    }

    pub fn is_generated(&self) -> bool {
        !self.is_dropped && (self.is_stored || self.is_virtual)
    }
}

/// The number of each column that the log describes, at a time between the signature's and now. None if that is not clear.
pub fn numbers(Basis { described, present }: &Basis, signature: &Signature, sends_generated: bool) -> Option<Vec<i16>> {
    let is_sent = |column: &&CatalogColumn| !column.is_generated() || (column.is_stored && sends_generated);
    let candidates = present.iter().filter(is_sent).filter_map(|column| {
        let known = signature.column(column.number);
        let was_generated = signature.was_generated(column.number);
        let presence = match known {
            None if column.is_dropped && signature.had_number(column.number) => return None,
            _ if column.is_dropped => Presence::Uncertain,
            Some(_) if was_generated == column.is_generated() => Presence::Certain,
            None if !was_generated && (!sends_generated || !column.is_generated()) => Presence::Added,
            _ => Presence::Uncertain,
        };
        let mut names: Vec<&str> = known.into_iter().flat_map(|known| known.names()).collect();
        names.extend((!column.is_dropped).then_some(column.name.as_str()));
        Some(Candidate { number: column.number, ty: known.map_or(column.ty, |known| known.ty), names, presence })
    });
    let candidates: Vec<Candidate<'_>> = candidates.collect();
    let chosen = by_order(described.len(), &candidates).or_else(|| by_name(described, &candidates))?;
    Some(chosen.into_iter().map(|candidate| candidate.number).collect())
}

/// Picks `count` candidates by their order alone. None if that is ambiguous.
fn by_order<'a, 'c>(count: usize, candidates: &'a [Candidate<'c>]) -> Option<Vec<&'a Candidate<'c>>> {
    let certain: Vec<_> = candidates.iter().filter(|candidate| candidate.presence == Presence::Certain).collect();
    if certain.len() == count {
        return Some(certain);
    }
    let (first, rest) = candidates.split_at_checked(count)?;
    let has_no_gaps = first.iter().all(|candidate| candidate.presence != Presence::Uncertain);
    let can_end = rest.iter().all(|candidate| candidate.presence != Presence::Certain);
    (rest.is_empty() || (has_no_gaps && can_end)).then(|| first.iter().collect())
}

fn by_name<'a, 'c>(described: &[Attribute<String>], candidates: &'a [Candidate<'c>]) -> Option<Vec<&'a Candidate<'c>>> {
    let is_known = |name: &str| candidates.iter().any(|candidate| candidate.names.contains(&name));
    let mut chosen: Vec<&Candidate<'_>> = Vec::new();
    for candidate in candidates {
        let next = described.get(chosen.len()).map(|attribute| attribute.name.as_str());
        match (next, candidate.presence) {
            (Some(name), _) if candidate.names.contains(&name) || (candidate.names.is_empty() && !is_known(name)) => {
                chosen.push(candidate);
            }
            (_, Presence::Uncertain) | (None, Presence::Added) => {}
            _ => return None,
        }
    }
    // A new column may have had the name of the dropped one before it.
    let is_doubtful = chosen.last().zip(described.last()).is_some_and(|(last, attribute)| {
        let mut later = candidates.iter().filter(|later| later.number > last.number);
        last.presence == Presence::Uncertain && later.any(|later| later.ty == attribute.ty)
    });
    (chosen.len() == described.len() && !is_doubtful).then_some(chosen)
}

/// Whether the table's key is no longer made of these columns, which go by the signature's names.
pub fn has_other_key(client: &mut Client, signature: &Signature, key: &[String]) -> Result<bool> {
    let sql = "SELECT unnest((indkey::int2[])[0:indnkeyatts - 1]) FROM (SELECT * FROM pg_index \
               WHERE indrelid = $1::oid AND (indisprimary OR indisreplident) ORDER BY indisprimary DESC LIMIT 1) AS i";
    let numbers = client.values(sql, &[Some(&signature.oid.to_string())])?;
    let names = numbers.map(|number| Some(&signature.column(number.parse().ok()?)?.name));
    Ok(!names.eq(key.iter().map(Some)))
}
