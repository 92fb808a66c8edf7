//! One pass over a list's pages, and what it has noticed on the way.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};

use alluvion_core::{Class, Error, Result};
use alluvion_http_client::Request;
use alluvion_source_kit::CursorValue;

use super::page::{self, Page};
use super::paging::{CHECK, Step};
use super::signs;
use super::walk::{Take, Walk};
use crate::catalog::Endpoint;
use crate::catalog::template::Values;
use crate::config::Style;
use crate::record::Record;

/// The most keys remembered of one list.
pub const MOST_KEYS: usize = 3_000_000;
/// The limit on empty pages in a row. An API that filters after it has paged gives some.
const MOST_EMPTY_PAGES: u32 = 100;

/// What has been handed on, through all passes.
#[derive(Default)]
pub struct Given {
    hasher: RandomState,
    /// Maps the hash of a key, or of a keyless record, to the hash of the content and the last page that had it.
    records: HashMap<u64, (u32, u32)>,
    pages: u32,
    has_unknown: bool,
    /// Further passes hand on nothing, and only check the first.
    pub is_closed: bool,
}

impl Given {
    /// Whether another pass would hand on nothing twice.
    pub fn knows_all(&self) -> bool {
        !self.has_unknown
    }

    pub fn count(&self) -> u64 {
        self.records.len() as u64
    }

    /// Whether a pass lacks a record that the one before it had.
    pub fn has_lost(&self, before: &Pass, pass: &Pass) -> bool {
        self.records.values().any(|(_, page)| (before.first_page..pass.first_page).contains(page))
    }

    fn key(&self, endpoint: &Endpoint, record: &Record) -> Option<u64> {
        endpoint.own_key(record.identity()).map(|parts| self.hasher.hash_one(parts))
    }

    fn identity(&self, endpoint: &Endpoint, record: &Record) -> u64 {
        self.key(endpoint, record).unwrap_or_else(|| self.hasher.hash_one(record.identity()))
    }
}

/// A state machine that looks for an unseen record between two that an earlier pass had. That one was missed, since new
/// records arrive at either end.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Gap {
    #[default]
    Start,
    AfterKnown,
    Open,
    Found,
}

impl Gap {
    fn after(self, is_known: bool) -> Self {
        match (self, is_known) {
            (Self::Start, true) => Self::AfterKnown,
            (Self::AfterKnown, false) => Self::Open,
            (Self::Open, true) => Self::Found,
            _ => self,
        }
    }
}

#[derive(Default)]
pub struct Pass {
    pub count: u64,
    /// The total that the API has declared last, and the least that it has declared.
    total: Option<u64>,
    pub least_total: Option<u64>,
    /// The length of a list without `paginate` that does not say that it is whole.
    pub doubtful_length: Option<u64>,
    pub is_cut_short: bool,
    pub last_cursor: Option<CursorValue>,
    pub is_unordered: bool,
    /// The number of its first page.
    first_page: u32,
    digests: HashSet<u64>,
    empty_pages: u32,
    /// The record with which the next page must start. When paging by offset, pages overlap by this one record.
    joint: Option<u64>,
    has_overlapped: bool,
    repeats: u64,
    /// Identical records without a key were seen, which may be legitimate.
    has_equal_records: bool,
    gap: Gap,
    has_shifted: bool,
    is_positional: bool,
    /// A hash of its keys, in their order.
    order: DefaultHasher,
}

impl Pass {
    pub fn shows_movement(&self) -> bool {
        self.is_positional && (self.has_shifted || self.repeats > 0)
    }

    /// Whether only a delete could have made this pass miss or repeat a record.
    pub fn is_steady(&self) -> bool {
        !self.shows_movement() && !self.has_equal_records
    }

    /// A total is no proof, since an insert can make up for the delete.
    pub fn could_hide_a_delete(&self) -> bool {
        let is_one_page = self.digests.is_empty() || (self.digests.len() == 1 && self.has_reached_total());
        self.is_positional && !self.has_overlapped && !is_one_page
    }

    pub fn has_filled_a_gap(&self) -> bool {
        self.gap == Gap::Found
    }

    pub fn distinct(&self) -> u64 {
        self.count - if self.is_positional { self.repeats } else { 0 }
    }

    pub fn order(&self) -> u64 {
        self.order.finish()
    }

    fn has_reached_total(&self) -> bool {
        self.total.is_some_and(|total| self.count >= total)
    }

    pub fn run(walk: &Walk<'_>, values: &Values, given: &mut Given, take: Take<'_>) -> Result<Self> {
        let (endpoint, paginate) = (walk.endpoint, &walk.endpoint.paginate);
        let mut pass = Self { first_page: given.pages + 1, ..Self::default() };
        let (mut step, mut steps) = (paginate.first_step(), HashSet::new());
        for number in 1.. {
            given.pages += 1;
            let overlap = u64::from(pass.joint.is_some());
            let sent = if let Step::Count(count) = step { Step::Count(count - overlap) } else { step.clone() };
            let request = endpoint.request(&walk.client.base, values, sent.url(), sent.token().as_ref())?;
            let in_place =
                |error: Error| error.within(format!("page {number} of {}", alluvion_http_client::shown(&request.url)));
            let is_probe = matches!(step, Step::Count(_)) && pass.has_reached_total() && !paginate.has_flag();
            let Some(mut page) = pass.fetch(walk, &request, number, is_probe, given, take)? else { break };
            if page.count > overlap && !pass.digests.insert(page.digest) {
                let hint = "check the names under `paginate`, and set `total` or `has_more` if the API has those; for offsets, try `overlap: false`";
                return Err(in_place(Error::data("it repeats an earlier page").hint(hint)));
            }
            // The API may give one record a page.
            if overlap == 1
                && page.count == 1
                && !is_probe
                && paginate.next_step(&sent, &page).map_err(in_place)?.is_some()
            {
                continue;
            }
            page.count = page.count.saturating_sub(overlap);
            let Some(next) = pass.after(endpoint, &page, &step, number).map_err(in_place)? else { break };
            steps.insert(given.hasher.hash_one(format!("{step:?}")));
            if steps.contains(&given.hasher.hash_one(format!("{next:?}"))) {
                let hint = "set `has_more` under `paginate` if the API has such a flag";
                return Err(in_place(Error::data("it leads to a page that has been read").hint(hint)));
            }
            if walk.is_preview || paginate.max_pages.is_some_and(|most| number >= most) {
                pass.is_cut_short = !(matches!(next, Step::Count(_)) && pass.has_reached_total());
                break;
            }
            let overlaps =
                paginate.style == Style::Offset && paginate.overlap != Some(false) && page.count + overlap > 1;
            pass.joint = page.last.filter(|_| overlaps).map(|last| given.identity(endpoint, &last));
            pass.has_overlapped |= overlaps;
            pass.is_positional |= paginate.is_positional(&next);
            step = next;
        }
        Ok(pass)
    }

    /// A total may be stale, so a *probe* looks past it. A refusal there, or an earlier page, means the end.
    fn fetch(
        &mut self,
        walk: &Walk<'_>,
        request: &Request,
        number: u64,
        is_probe: bool,
        given: &mut Given,
        take: Take<'_>,
    ) -> Result<Option<Page>> {
        let mut held = Vec::new();
        let page = page::fetch(walk, request, number, &mut |records, time| {
            if is_probe {
                held.push((records, time));
                return Ok(());
            }
            take(self.keep_new(walk.endpoint, records, given), time)
        });
        let page = match page {
            Err(error) if is_probe && matches!(error.class, Class::System | Class::Data) => return Ok(None),
            Ok(page) if is_probe && self.digests.contains(&page.digest) => return Ok(None),
            page => page?,
        };
        held.into_iter().try_for_each(|(records, time)| take(self.keep_new(walk.endpoint, records, given), time))?;
        self.has_shifted |= self.joint.take().is_some();
        Ok(Some(page))
    }

    fn keep_new(&mut self, endpoint: &Endpoint, mut records: Vec<Record>, given: &mut Given) -> Vec<Record> {
        if let Some(first) = self.joint.take_if(|_| !records.is_empty()) {
            let is_joined = given.identity(endpoint, &records[0]) == first;
            self.has_shifted |= !is_joined;
            records.drain(..usize::from(is_joined));
        }
        records.retain(|record| self.is_new(endpoint, record, given));
        records
    }

    fn is_new(&mut self, endpoint: &Endpoint, record: &Record, given: &mut Given) -> bool {
        let cap = endpoint.paginate.result_cap;
        self.count += 1;
        if let Some(cursor) = cap.and_then(|_| endpoint.cursor_of(record)) {
            self.is_unordered |= self.last_cursor.as_ref().is_some_and(|last| cursor < *last);
            self.last_cursor = Some(cursor);
        }
        let own_key = given.key(endpoint, record);
        let is_known_by_key = own_key.is_some() || cap.is_some();
        given.has_unknown |= !is_known_by_key;
        let may_be_checked =
            self.is_positional || (given.pages == self.first_page && endpoint.options.paginate.is_some());
        if !is_known_by_key && !may_be_checked {
            return !given.is_closed;
        }
        let content = given.hasher.hash_one(record.identity());
        let key = own_key.unwrap_or(content);
        key.hash(&mut self.order);
        if given.records.len() >= MOST_KEYS && !given.records.contains_key(&key) {
            given.has_unknown = true;
            return !given.is_closed;
        }
        let earlier = given.records.insert(key, (content as u32, given.pages));
        let is_repeat = earlier.is_some_and(|(_, page)| (self.first_page..given.pages).contains(&page));
        self.repeats += u64::from(is_repeat && is_known_by_key);
        self.has_equal_records |= is_repeat && !is_known_by_key;
        self.gap = self.gap.after(earlier.is_some());
        let is_changed = earlier.is_none_or(|(own, page)| own != content as u32 || page == given.pages);
        (is_changed || !is_known_by_key) && !given.is_closed
    }

    fn after(&mut self, endpoint: &Endpoint, page: &Page, step: &Step, number: u64) -> Result<Option<Step>> {
        let paginate = &endpoint.paginate;
        if page.is_blank {
            let was_promised = number > 1
                && (paginate.has_flag() || (!matches!(step, Step::Count(_)) && paginate.last_record.is_none()));
            return if was_promised {
                Err(Error::data("the previous page promised it, but it has no content"))
            } else {
                Ok(None)
            };
        }
        let (total, place) = (paginate.total_of(page), paginate.total.as_ref().or(paginate.total_header.as_ref()));
        if let Some(place) = place.filter(|_| total.or(self.total).is_none() && page.count > 0) {
            return Err(Error::data(format!("the response has no count at `{place}`")).hint(CHECK));
        }
        // Some APIs report a total of 0 past the last page.
        if let Some(total) = total.filter(|total| *total > 0 || number == 1) {
            self.has_shifted |= self.total.is_some_and(|earlier| total < earlier);
            // Use the least total, since records added during the read may legitimately be missed.
            self.least_total = Some(self.least_total.map_or(total, |least| least.min(total)));
            self.total = Some(total);
        }
        if paginate.result_cap.is_some_and(|cap| self.count >= cap) {
            return Ok(None);
        }
        let next = paginate.next_step(step, page)?;
        self.empty_pages = if page.count == 0 { self.empty_pages + 1 } else { 0 };
        if next.is_some() && self.empty_pages == MOST_EMPTY_PAGES {
            return Err(Error::data(format!(
                "{MOST_EMPTY_PAGES} empty pages in a row have each pointed to a next page"
            ))
            .hint(CHECK));
        }
        if number > 1 || next.is_some() {
            return Ok(next);
        }
        if let Some(sign) = signs::of_more(endpoint, page) {
            return Err(Error::data(format!("by {sign}, it seems that the response has more pages")).hint(signs::HINT));
        }
        let is_doubtful = endpoint.options.paginate.is_none() && signs::is_in_doubt(endpoint, page);
        self.doubtful_length = is_doubtful.then_some(page.count);
        Ok(None)
    }
}
