//! Follows the log, and hands its changes to the engine.
//!
//! Where the log does not tell what has become of a table's rows, the table is marked as outdated in its position, and the
//! other tables continue. At the log's end, all the outdated tables are copied again.

mod look;
mod rows;
mod statements;

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use alluvion_core::{Error, LogRead, MISSED_VERSIONS, Outdated, Result, StreamOutput, TableId};
use alluvion_source_kit::{Break, LogReader, Look, Pace, Step, follow};
use jiff::Timestamp;

use self::rows::{Interest, Mapped};
use super::changes::{Changes, Context};
use super::images::Gap;
use super::indirect::Indirections;
use super::point::{self, Point};
use super::reader::{Item, Reader};
use super::xa::{Held, Released};
use super::{LogPosition, Reached, cascade};
use crate::catalog::Name;
use crate::client::Session;
use crate::types::Column;

/// Where the log ended at some time.
pub struct End {
    as_of: Timestamp,
    point: Point,
}

impl End {
    fn now(session: &mut Session) -> Result<Self> {
        Ok(Self { as_of: Timestamp::now(), point: point::end(session)? })
    }
}

struct Stream<'s, 'c> {
    context: Context<'c>,
    reader: Reader,
    tables: Vec<Changes<'s>>,
    /// By the [folded](Name::folded) name of each table whose rows matter.
    interests: HashMap<Name, Interest>,
    /// The tables of the present transaction, by their ids.
    mapped: HashMap<u64, Mapped>,
    /// The indexes of the tables for which the current transaction has emitted rows.
    changed: BTreeSet<usize>,
    xa: Held,
    /// The position up to which changes have been passed to the engine, and the point that was last committed.
    log_position: LogPosition,
    committed: Point,
    /// See [`LogRead::until`].
    until: Option<Point>,
    pace: Pace,
    end: End,
    /// Before the first step, the reader may already be at the end.
    has_begun: bool,
    /// When the tables' foreign keys and storage were compared with the catalog, unless DDL has come since.
    last_close_look: Option<Instant>,
    /// What has been read from the catalog since the last DDL.
    indirections: Indirections,
    watched_columns: HashMap<Name, Vec<Column>>,
    /// The tables that, according to the catalog, a logged write could not reach, and the log's end when the catalog
    /// was read.
    spared: Option<(BTreeSet<usize>, Point)>,
}

/// `reached` is the end at which an earlier stream of the same job stopped so that tables could be copied.
pub fn run(
    session: &mut Session,
    log_position: LogPosition,
    reached: &mut Option<End>,
    read: &LogRead<'_>,
    output: &mut dyn StreamOutput,
) -> Result<Vec<Outdated>> {
    let tables = read.tables.iter().enumerate();
    let tables = tables.map(|(place, (table, position))| {
        Changes::new(place, table, position).map_err(|error| error.of_source_table(&table.source.name))
    });
    let tables = tables.collect::<Result<Vec<_>>>()?;
    let reader = Reader::start(&session.config, &log_position.point)?;
    let earlier = reached.take().filter(|end| end.point.server == reader.point.server);
    let mut stream = Stream {
        end: earlier.map_or_else(|| End::now(session), Ok)?,
        has_begun: false,
        interests: Interest::of(&tables, session.ignores_case),
        context: Context { session, output, strings: Default::default(), sequence: Default::default() },
        reader,
        tables,
        mapped: HashMap::new(),
        changed: BTreeSet::new(),
        xa: Held::default(),
        committed: log_position.point.clone(),
        until: Reached::read(read.until)?.copy.map(|copy| copy.point),
        log_position,
        pace: Pace::new(read.follow),
        last_close_look: None,
        indirections: Indirections::default(),
        watched_columns: HashMap::new(),
        spared: None,
    };
    let outdated = follow(&mut stream)?;
    *reached = Some(stream.end).filter(|_| !outdated.is_empty() && !read.follow);
    Ok(outdated)
}

impl LogReader for Stream<'_, '_> {
    fn pace(&mut self) -> (&mut Pace, &mut dyn StreamOutput) {
        (&mut self.pace, self.context.output)
    }

    /// A break inside a transaction comes before any of its rows, and leaves the position at the transaction's start.
    fn step(&mut self) -> Result<Step> {
        if std::mem::replace(&mut self.has_begun, true)
            && let Some(early) = self.take_next()?
        {
            return Ok(Step::Break(early));
        }
        if self.reader.transaction.is_some() {
            return Ok(Step::InTransaction);
        }
        self.pass_transaction();
        Ok(Step::Between { is_at_end: !self.reader.point.is_before(&self.end.point) })
    }

    fn look(&mut self) -> Result<Look> {
        let end = self.end.point.clone();
        self.log_position.as_of = self.log_position.as_of.max(Some(self.end.as_of));
        self.learn_gtids(&end)?;
        Ok(self.look_at_catalog(&end)?.map_or(Look::Current, Look::Break))
    }

    fn find_end(&mut self) -> Result<()> {
        End::now(self.context.session).map(|end| self.end = end)
    }

    fn has_moved(&self) -> bool {
        self.log_position.point != self.committed
    }

    fn commit(&mut self) -> Result<bool> {
        self.flush()?;
        for changes in self.tables.iter_mut().filter(|changes| changes.copy != changes.stored) {
            self.context.output.move_table(TableId(changes.place), Reached::of_copy(changes.copy.clone()));
            changes.stored.clone_from(&changes.copy);
        }
        self.committed.clone_from(&self.log_position.point);
        self.pace.commit(&self.log_position, self.context.output)
    }

    fn after_commit(&mut self) -> Result<()> {
        let is_due = self.tables.iter().any(|changes| changes.copy.cascades.is_large());
        if is_due { self.refresh_cascades().map(drop) } else { Ok(()) }
    }
}

impl Stream<'_, '_> {
    fn take_next(&mut self) -> Result<Option<Break>> {
        let item = self.reader.next()?;
        match self.xa.pass(item, &mut self.log_position.prepared) {
            Released::One(item) => self.take(item),
            Released::Items(items) => items.into_iter().try_for_each(|item| self.take(item).map(drop)).map(|()| None),
            Released::Unknown(tables) => self.miss_transaction(tables.as_ref()).map(|()| None),
        }
    }

    fn pass_transaction(&mut self) {
        // A stream that starts by GTID begins at the top of a file, so the reader may be behind the position.
        let (reader, log_position) = (&self.reader, &mut self.log_position);
        if reader.point.server != log_position.point.server || log_position.point.is_before(&reader.point) {
            (log_position.point, log_position.born) = (reader.point.clone(), reader.born);
        } else {
            log_position.point.gtids.clone_from(&reader.point.gtids);
        }
        if !std::mem::take(&mut self.changed).is_empty() {
            log_position.as_of = log_position.as_of.max(Timestamp::from_second(reader.time.into()).ok());
        }
        self.mapped.clear();
        self.xa.end_transaction();
        self.context.sequence.end_transaction();
    }

    /// A position without GTIDs takes the server's once the reader is exactly at the log's end.
    fn learn_gtids(&mut self, end: &Point) -> Result<()> {
        if self.reader.point.gtids.is_none()
            && end.gtids.is_some()
            && !end.is_before(&self.reader.point)
            && point::end(self.context.session)? == *end
        {
            self.reader.point.gtids.clone_from(&end.gtids);
            self.log_position.point.gtids.clone_from(&end.gtids);
        }
        Ok(())
    }

    /// Whether the table needs the current transaction, because its copy lacks it.
    fn is_behind(&self, place: usize) -> bool {
        let (changes, holds) =
            (&self.tables[place], |copy: &Point| copy.follows(&self.reader.point, self.reader.gtid()));
        changes.is_followed() && !holds(&changes.copy.point) && self.until.as_ref().is_none_or(holds)
    }

    /// Like [`Self::is_behind`], for cascades. An appended table's point may have skipped some alterations, but the
    /// cascades between them are still needed.
    fn is_news_for_cascades(&self, place: usize) -> bool {
        let changes = &self.tables[place];
        self.is_behind(place)
            || (changes.is_followed() && !changes.copy.end().follows(&self.reader.point, self.reader.gtid()))
    }

    fn behind(&self) -> Vec<usize> {
        (0..self.tables.len()).filter(|place| self.is_behind(*place)).collect()
    }

    fn take(&mut self, item: Item) -> Result<Option<Break>> {
        match item {
            Item::Table(event) => self.map_table(event)?,
            Item::Rows(event) => self.rows(&event)?,
            Item::Statement(event) => return self.statement(&event),
            // The rows have already been passed on, so fail to make the engine drop them.
            Item::Rollback => {
                if let Some(&place) = self.changed.first() {
                    let reason =
                        "the log has rows and then a ROLLBACK, as after a change to a MyISAM or temporary table";
                    return Err(self.failure(place, reason));
                }
            }
            Item::Incident => {
                for place in self.behind() {
                    self.miss(place, "the server has left changes out of its log".to_owned())?;
                }
            }
            Item::Xa(_) | Item::Nothing => {}
        }
        Ok(None)
    }

    /// Handles an XA transaction whose rows are not available. `tables` lists those it changed, or is None if unknown.
    fn miss_transaction(&mut self, tables: Option<&BTreeSet<Name>>) -> Result<()> {
        let reason = "an XA transaction was committed long after its rows were logged, or is large";
        let ignores_case = self.context.session.ignores_case;
        let tables: Option<Vec<Name>> =
            tables.map(|names| names.iter().map(|name| name.folded(ignores_case)).collect());
        let is_changed = |name: &Name| tables.as_ref().is_none_or(|names| names.contains(&name.folded(ignores_case)));
        self.behind().into_iter().try_for_each(|place| self.miss_if(place, &is_changed, reason).map(drop))
    }

    /// Handles changes that the log lacks, in the tables that `is_changed` selects. Returns whether they affect this
    /// table, directly or by a cascade.
    fn miss_if(&mut self, place: usize, is_changed: &dyn Fn(&Name) -> bool, reason: &str) -> Result<bool> {
        let changes = &mut self.tables[place];
        if is_changed(&changes.name) {
            return self.miss(place, reason.to_owned()).map(|()| true);
        }
        let parent = changes.copy.watches.iter().map(|watch| &watch.table).find(|name| is_changed(name));
        let reason = parent.map(|parent| format!("changes of {parent} cascade into it, and {reason}"));
        Ok(reason.map(|reason| changes.miss_cascade(reason)).is_some())
    }

    /// Handles changes to this table that the log lacks: schedules a new copy, or fails if the table is appended to.
    fn miss(&mut self, place: usize, reason: Gap) -> Result<()> {
        if !self.tables[place].table.replay_is_safe() {
            return Err(self.failure(place, &reason));
        }
        if self.tables[place].table.mode.keeps_history() {
            self.context.output.warn(TableId(place), MISSED_VERSIONS.to_owned());
        }
        self.tables[place].outdate(reason);
        Ok(())
    }

    fn failure(&self, place: usize, reason: &str) -> Error {
        let table = self.tables[place].table;
        let message = format!("the changes of {} cannot be followed, because {reason}", table.source.name);
        Error::data(message).within(&self.reader.point).of_source_table(&table.source.name)
    }

    /// Commits, and then applies the pending cascades. Skipped in a dry run, since the lookups see only committed rows.
    /// False if more of the log must be read first.
    fn refresh_cascades(&mut self) -> Result<bool> {
        if !self.tables.iter().any(|changes| changes.copy.cascades.needs_refresh()) || !self.commit()? {
            return Ok(true);
        }
        let is_done = cascade::refresh(&mut self.tables, &self.log_position.point, &mut self.context)?;
        self.commit().map(|_| is_done)
    }

    fn flush(&mut self) -> Result<()> {
        self.tables.iter_mut().try_for_each(|changes| changes.flush(self.context.output))
    }
}
