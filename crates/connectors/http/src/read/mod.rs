//! One read of a table. A child table reads its parent's list for itself, so neither bookmark can get ahead of the
//! other's rows.

pub mod lengths;
pub mod page;
pub mod paging;
pub mod pass;
pub mod records;
pub mod shared_keys;
pub mod signs;
pub mod walk;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use alluvion_core::{Change, Class, Error, Extract, Extracted, Output, Position, Result, Stop, Table};
use alluvion_source_kit::{Bookmarks, CursorValue, JsonBlocks, Terms, digest};
use crossbeam_channel::{RecvTimeoutError, bounded};
use jiff::Timestamp;

use self::lengths::Lengths;
use self::shared_keys::SharedKeys;
use self::walk::{Ending, Take, Walk};
use crate::HttpSource;
use crate::catalog::Endpoint;
use crate::catalog::template::Values;

pub fn run(
    source: &HttpSource,
    table: &Table,
    position: Option<&Position>,
    output: &mut dyn Output,
) -> Result<Extracted> {
    let (endpoint, is_incremental) = (source.endpoint(&table.source.name)?, table.extract == Extract::Incremental);
    let cursor_owner = match &endpoint.options.parent {
        Some(parent) if endpoint.follows_parents_cursor() => source.endpoint(parent)?,
        _ => endpoint,
    };
    let terms = Terms {
        table,
        source: format!("{} {}", table.source.origin, cursor_owner.table.source.origin),
        cursor: cursor_owner.table.cursor.concat(),
        start: cursor_owner.start(),
        lookback: table.lookback.or(cursor_owner.table.lookback),
        format: cursor_owner.format.as_ref(),
    };
    let reader = Reader {
        source,
        cursor_owner,
        bookmarks: Bookmarks::new(terms, position.and_then(lengths::bookmark_in), output)?,
        lengths: Lengths::default(),
        is_incremental,
        is_exact: !table.replay_is_safe() || !cursor_owner.sends_cursor(),
        is_preview: output.is_preview(),
        has_records: AtomicBool::new(false),
        has_cursors: AtomicBool::new(false),
    };
    let (mut blocks, stop) = (JsonBlocks::new(&table.source.name, None), output.stop().clone());
    let mut shared_keys = SharedKeys::new(endpoint, table);
    let ending = reader.all(endpoint, &stop, &mut |records, _| {
        records.iter().try_for_each(|record| shared_keys.note(record))?;
        records.iter().try_for_each(|record| blocks.push(record, Change::Upsert, output))?;
        output.progress(blocks.count, None);
        if reader.is_preview && blocks.count > 0 {
            Err(Error::new(Class::Stopped, "the preview is complete"))
        } else {
            Ok(())
        }
    });
    let is_sure = match ending {
        Err(error) if reader.is_preview && error.class == Class::Stopped => true,
        ending => ending? == Ending::Whole,
    };
    blocks.flush(output)?;
    if reader.has_records.into_inner() && !reader.has_cursors.into_inner() {
        output.warn(format!("no record has a value for the cursor `{}`", cursor_owner.table.cursor.concat()));
    }
    if !is_sure {
        output.warn("the list was cut short by `max_pages`, so its bookmark has not moved".to_owned());
    }
    let complete = reader.bookmarks.is_whole && is_sure;
    let mut position = is_incremental.then(|| reader.bookmarks.finish(is_sure));
    // A full read adds to an appended table, whose bookmark still holds for the incremental ones.
    if !is_incremental && !table.replay_is_safe() {
        position = output.earlier_position().filter(|earlier| earlier.is_object()).cloned();
    }
    if !reader.is_preview {
        reader.lengths.check(source, output.earlier_position(), &mut position)?;
    }
    Ok(Extracted { position, complete })
}

struct Reader<'r> {
    source: &'r HttpSource,
    /// The table whose cursor counts: the one that is read, or its parent.
    cursor_owner: &'r Endpoint,
    bookmarks: Bookmarks<'r>,
    lengths: Lengths,
    is_incremental: bool,
    /// Whether records below the floor are left out. Otherwise the API has chosen them, and may know better.
    is_exact: bool,
    is_preview: bool,
    /// Whether `cursor_owner` has a cursor and has given any record, and whether any had a value for it.
    has_records: AtomicBool,
    has_cursors: AtomicBool,
}

impl Reader<'_> {
    fn all(&self, endpoint: &Endpoint, stop: &Stop, take: Take<'_>) -> Result<Ending> {
        match &endpoint.options.parent {
            Some(parent) => self.children(endpoint, self.source.endpoint(parent)?, stop, take),
            None => self.list(endpoint, &Values::default(), stop, take),
        }
    }

    /// The records of one list: for a child, that of the parent with these values.
    fn list(&self, endpoint: &Endpoint, values: &Values, stop: &Stop, take: Take<'_>) -> Result<Ending> {
        let links = endpoint.options.parent.is_some().then(|| values.links());
        let links = links.as_deref();
        let walk =
            Walk { client: &self.source.client, endpoint, lengths: &self.lengths, stop, is_preview: self.is_preview };
        let link = |records: Vec<String>| records.into_iter().map(move |record| linked(record, links));
        if !std::ptr::eq(endpoint, self.cursor_owner) || endpoint.table.cursor.is_empty() {
            let start = endpoint.start().map(|start| CursorValue::new(start, endpoint.format.as_ref()));
            return walk.run(values, start, &mut |records, time| take(link(records).collect(), time));
        }
        let mut watermark = self.bookmarks.open(links)?;
        let ending = walk.run(values, watermark.floor.clone(), &mut |records, time| {
            watermark.note_time(time);
            let mut kept = Vec::new();
            for record in link(records) {
                let cursor = endpoint.cursor_of(&record);
                self.has_records.store(true, Ordering::Relaxed);
                self.has_cursors.fetch_or(cursor.is_some(), Ordering::Relaxed);
                let is_old = self.is_exact && watermark.is_below_floor(cursor.as_ref());
                if !is_old && (!self.is_incremental || watermark.is_new(cursor, record.as_bytes())?) {
                    kept.push(record);
                }
            }
            take(kept, time)
        })?;
        self.bookmarks.close(watermark, ending == Ending::Whole).map(|()| ending)
    }

    /// One thread lists the parents, several request their children, and this one hands those on.
    fn children(&self, child: &Endpoint, parent: &Endpoint, stop: &Stop, take: Take<'_>) -> Result<Ending> {
        enum Message {
            Records(Vec<String>, Timestamp),
            End(Result<Ending>),
        }
        let (halt, halted) = (&Stop::default(), || Error::new(Class::Stopped, "the read has ended"));
        let ((offer, offered), (tell, news)) = (bounded::<Values>(256), bounded(1));
        let span = &tracing::Span::current();
        std::thread::scope(|scope| {
            for (offered, tell) in std::iter::repeat_n((offered, tell.clone()), child.options.concurrency.unwrap_or(4))
            {
                scope.spawn(move || {
                    let _span = span.enter();
                    offered.iter().try_for_each(|values| {
                        let mut pass_on =
                            |records, time| tell.send(Message::Records(records, time)).map_err(|_| halted());
                        tell.send(Message::End(self.list(child, &values, halt, &mut pass_on))).ok()
                    })
                });
            }
            scope.spawn(move || {
                let _span = span.enter();
                let mut requested = HashSet::new();
                let ended = self.all(parent, halt, &mut |records, _| {
                    records.iter().try_for_each(|record| {
                        let values = child
                            .values_of_parent(record)?
                            .filter(|values| requested.insert(digest(values.links().as_bytes())));
                        values.map_or(Ok(()), |values| offer.send(values).map_err(|_| halted()))
                    })
                });
                drop(tell.send(Message::End(ended)));
            });
            let (mut ending, news) = (Ending::Whole, news);
            let mut gather = || loop {
                stop.check()?;
                match news.recv_timeout(Duration::from_millis(50)) {
                    Ok(Message::Records(records, time)) => take(records, time)?,
                    Ok(Message::End(ended)) => ending = ending.max(ended?),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(ending),
                }
            };
            gather().inspect_err(|_| halt.request())
        })
    }
}

fn linked(record: String, links: Option<&str>) -> String {
    match links.zip(record.strip_prefix('{')) {
        Some((links, rest)) => format!("{{{links}{}{rest}", if rest.trim_start().starts_with('}') { "" } else { "," }),
        None => record,
    }
}
