//! All records of one list. If the list changes while it is read by offset or page number, records slip between the
//! pages. The signs are a key that comes twice, a total that shrinks, and a page that does not join the one before. A
//! delete may leave none, so such a list is read until the passes together are known to have had all.

use std::sync::Mutex;

use alluvion_core::{Error, Result, Stop};
use alluvion_http_client::Client;
use alluvion_source_kit::CursorValue;
use jiff::Timestamp;

use super::csv::Findings;
use super::lengths::Lengths;
use super::pass::{Given, Pass};
use crate::catalog::Endpoint;
use crate::catalog::template::Values;
use crate::record::Record;

const MOST_PASSES: usize = 5;

/// Takes records, and the server's time when they were requested.
pub type Take<'t> = &'t mut dyn FnMut(Vec<Record>, Timestamp) -> Result<()>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Whole,
    /// By `max_pages`, or for a preview.
    CutShort,
}

pub struct Walk<'w> {
    pub client: &'w Client,
    pub endpoint: &'w Endpoint,
    pub lengths: &'w Lengths,
    pub findings: &'w Mutex<Findings>,
    pub stop: &'w Stop,
    pub is_preview: bool,
}

/// Whether this pass and the earlier ones have together had every record that was in the list all along.
fn has_had_all(pass: &Pass, earlier: &[Pass], given: &Given) -> bool {
    let stands_alone = !pass.shows_movement() && !pass.could_hide_a_delete();
    let Some(last) = earlier.last() else { return stands_alone };
    // A record slips when one that has been read is deleted, and that one is then missing from the next pass.
    let confirms_last = last.is_steady() && !given.has_lost(last, pass);
    let is_repeat = earlier.iter().any(|own| own.order() == pass.order());
    // In a list that never rests, a record would have had to slip three times.
    let adds_nothing = earlier.len() >= 2 && !pass.has_filled_a_gap();
    confirms_last || is_repeat || (!given.is_closed && (stands_alone || adds_nothing))
}

impl Walk<'_> {
    pub fn run(&self, values: &Values, mut floor: Option<CursorValue>, take: Take<'_>) -> Result<Ending> {
        let mut given = Given::default();
        loop {
            let pass = self.passes(&self.endpoint.values_from(floor.as_ref(), values.clone()), &mut given, take)?;
            pass.doubtful_length.into_iter().for_each(|length| self.lengths.note(self.endpoint, length));
            let count = pass.distinct().max(given.count());
            match pass.least_total {
                _ if pass.is_cut_short => return Ok(Ending::CutShort),
                _ if self.endpoint.paginate.result_cap.is_some_and(|cap| pass.count >= cap) => {
                    (floor, given.is_closed) = (self.narrowed(floor, &pass)?, false);
                }
                Some(total) if count < total => {
                    let error = Error::data(format!("the API has declared {total} records, and given {count}"));
                    return Err(error.hint(
                        "have it sort by a unique field; if it caps its results, set `result_cap` under `paginate`",
                    ));
                }
                _ => return Ok(Ending::Whole),
            }
        }
    }

    /// Reads the list until no record can have been missed, and returns the last pass.
    fn passes(&self, values: &Values, given: &mut Given, take: Take<'_>) -> Result<Pass> {
        let (table, mut earlier) = (&self.endpoint.table, Vec::new());
        while earlier.len() < MOST_PASSES {
            let pass = Pass::run(self, values, given, take)?;
            if pass.is_cut_short || has_had_all(&pass, &earlier, given) {
                return Ok(pass);
            }
            let takes_records_twice = given.knows_all() || table.mode.matches_by_key();
            if given.is_closed || (pass.shows_movement() && (table.key.is_empty() || !takes_records_twice)) {
                return Err(Error::transient("the list has changed while its pages were read")
                    .hint("give the table a `key`, and merge"));
            }
            given.is_closed = !takes_records_twice;
            earlier.push(pass);
        }
        Err(Error::data("the list kept changing while its pages were read, so records may have slipped between them")
            .hint("have the API sort it by id or by the time of creation, or page by a token"))
    }

    /// The floor for the records beyond the API's cap.
    fn narrowed(&self, floor: Option<CursorValue>, pass: &Pass) -> Result<Option<CursorValue>> {
        let next = pass.last_cursor.as_ref().map(|last| last.lowered(self.endpoint.table.lookback)).transpose()?;
        let spelled = |floor: &Option<CursorValue>| floor.as_ref().map(|floor| self.endpoint.floor_value(floor).1.text);
        if pass.is_unordered || next <= floor || spelled(&next) == spelled(&floor) {
            let error =
                Error::data("the API's cap on results has been reached, and a later cursor cannot get the rest");
            return Err(error.hint(
                "have the API sort by the cursor, oldest first; fewer records than the cap may lie within `lookback`",
            ));
        }
        Ok(next)
    }
}
