//! Brings the rows that cascades may have changed up to date, from one snapshot of the source.

use std::collections::{BTreeSet, HashMap, HashSet};

use alluvion_core::{Change, Class, Logged, Lookup, Result, StreamOutput, TableId};
use mysql::Value;

use super::notes::relay;
use super::{Cause, Done, MOST, Note, Reach, Watch, can_refresh, lost_relay, too_many, untraceable};
use crate::catalog;
use crate::cdc::changes::{Changes, Context, Fault};
use crate::cdc::images::Gap;
use crate::cdc::point::{self, Point};
use crate::cdc::snapshot;
use crate::client::quote_name;
use crate::types::text::{from_text, respelled};

/// How many values one query asks for.
const CHUNK: usize = 500;
/// A table that refers to itself is looked at once for each level.
const MOST_LEVELS: usize = 64;

/// A row's canonical texts, by column index. None for a null, and for a column that was not requested.
type Texts = Vec<Option<String>>;

/// The keys whose changes have been emitted. Several notes may lead to one row, which must be appended only once.
type Given = HashSet<Vec<String>>;

/// A row from the destination or the source, and whether the two sides differ on it.
struct Found {
    texts: Texts,
    differs: bool,
}

/// Turns the notes into changes. Every change before `point` must have been committed. Returns false if the log has yet
/// to bring an appended table's new columns: no copy could replace that table's notes, so the refresh waits.
pub fn refresh(tables: &mut [Changes<'_>], point: &Point, context: &mut Context<'_>) -> Result<bool> {
    snapshot::including(context.session, point)?;
    for changes in tables.iter().filter(|changes| !changes.table.replay_is_safe() && !changes.copy.watches.is_empty()) {
        match changes.hold_columns(context) {
            Ok(false) => return context.session.execute("COMMIT").map(|()| false),
            Err(Fault::Error(error)) => return Err(error),
            Ok(true) | Err(Fault::Gap(_)) => {}
        }
    }
    let (end, ignores_case) = (point::end(context.session)?, context.session.ignores_case);
    let mut progress: Vec<(Done, Given, usize)> = vec![Default::default(); tables.len()];
    while let Some(place) = tables.iter().position(|changes| !changes.copy.cascades.notes.is_empty()) {
        let (name, (done, given, levels)) = (tables[place].name.folded(ignores_case), &mut progress[place]);
        let children: Vec<(usize, Watch)> = tables
            .iter()
            .flat_map(|child| child.copy.watches.iter().map(|watch| (child.place, watch)))
            .filter(|(_, watch)| watch.table == name && watch.on == Cause::Delete && !watch.columns().is_empty())
            .map(|(child, watch)| (child, watch.clone()))
            .collect();
        let referenced: Vec<usize> = children.iter().flat_map(|(_, watch)| watch.places.clone()).collect();
        *levels += 1;
        for mut note in std::mem::take(&mut tables[place].copy.cascades.notes) {
            let done = done.entry(note.columns.clone()).or_default();
            note.values.retain(|values| done.insert(values.clone()));
            let changes = &mut tables[place];
            let found = match *levels > MOST_LEVELS || done.len() > MOST {
                _ if note.values.is_empty() || !changes.takes_cascades() => continue,
                true => Err(too_many().into()),
                false => changes.refresh(&note, &referenced, given, context),
            };
            let found = match found {
                Ok(found) => found,
                Err(Fault::Error(error)) => return Err(error),
                Err(Fault::Gap(gap)) => {
                    changes.miss_cascade(gap);
                    continue;
                }
            };
            for (child, watch) in &children {
                if let Err(gap) = tables[*child].note_relayed(watch, &found) {
                    tables[*child].miss_cascade(gap);
                }
            }
            if point.is_before(&end) && found.iter().any(|row| row.differs) {
                for child in tables.iter_mut().filter(|child| child.is_reached_through(&name)) {
                    child.copy.cascades.in_doubt_until = Some(end.clone());
                }
            }
        }
    }
    for place in 0..tables.len() {
        for (name, copied_at) in std::mem::take(&mut tables[place].copy.cascades.relays) {
            if relay(tables, &name, ignores_case).is_none_or(|relay| *relay.copy.end() != copied_at) {
                tables[place].miss_cascade(lost_relay(&name));
            }
        }
    }
    context.session.execute("COMMIT").map(|()| true)
}

impl Changes<'_> {
    fn is_reached_through(&self, relay: &catalog::Name) -> bool {
        self.copy.watches.iter().any(|watch| matches!(&watch.reach, Reach::Relays(relays) if relays.contains(relay)))
    }

    /// Notes the rows that a relay passes on. A row that looks unchanged may have been deleted and inserted again.
    fn note_relayed(&mut self, watch: &Watch, rows: &[Found]) -> Result<(), Gap> {
        if !self.is_reached_through(&watch.table) {
            return Ok(());
        }
        let takes_all = self.copy.cascades.awaits(&watch.table);
        for row in rows.iter().filter(|row| takes_all || row.differs) {
            if let Some(values) = watch.places.iter().map(|at| row.texts.get(*at)?.clone()).collect() {
                self.copy.cascades.add(watch.columns(), values)?;
            }
        }
        Ok(())
    }

    /// Emits the changes for one note, and returns the rows found, with their `referenced` columns.
    fn refresh(
        &mut self,
        note: &Note,
        referenced: &[usize],
        given: &mut Given,
        context: &mut Context<'_>,
    ) -> Result<Vec<Found>, Fault> {
        if !can_refresh(self.table) {
            let is_untouched = self.stored(note, &note.columns, context)?.is_empty();
            return if is_untouched { Ok(Vec::new()) } else { Err(untraceable().into()) };
        }
        let cascading = self.copy.watches.iter().flat_map(Watch::columns).filter(|at| self.kinds[**at].is_some());
        let wanted =
            Vec::from_iter(self.key.iter().chain(cascading).chain(referenced).copied().collect::<BTreeSet<_>>());
        if wanted.iter().any(|at| self.kinds.get(*at).is_none_or(Option::is_none)) {
            return Err(untraceable().into());
        }
        let stored = self.by_key(self.stored(note, &wanted, context)?)?;
        if !self.hold_columns(context)? {
            return Err(Fault::Gap("its columns have changed".to_owned()));
        }
        let mut present = self.by_key(self.present(&note.columns, note.values.iter(), &wanted, context)?)?;
        let elsewhere = stored.keys().filter(|key| !present.contains_key(*key));
        let elsewhere = self.by_key(self.present(&self.key, elsewhere, &wanted, context)?)?;
        present.extend(elsewhere);

        let now = jiff::Timestamp::now().as_microsecond();
        // Deletes come first, so that a key which the two sides spell in different ways ends up live.
        for key in stored.keys().filter(|key| !present.contains_key(*key) && given.insert(key.to_vec())) {
            let mut row = vec![Value::NULL; self.kinds.len()];
            for (at, text) in self.key.iter().zip(key) {
                row[*at] = self.kinds[*at].as_ref().and_then(|kind| from_text(text, kind)).ok_or_else(untraceable)?;
            }
            self.emit(&row, Change::Delete, context.sequence.next(now, false), context.output)?;
        }
        // A cascade may have given a row another row's former key. Only the other columns would show that, so emit all.
        let takes_all = self.has_moving_key() && note.columns.iter().any(|at| self.key.contains(at));
        // A row that is not stored counts only under merge. It is still to come from the log, so append would get it
        // twice.
        let differs = |key, row| stored.get(key).map_or(self.table.merges_by_key(), |stored| stored != row);
        let changed = present.iter().filter(|&(key, row)| takes_all || differs(key, row));
        let changed = changed.map(|(key, _)| key).filter(|key| given.insert(key.to_vec()));
        let needed: Vec<usize> = (0..self.kinds.len()).filter(|at| self.kinds[*at].is_some()).collect();
        for sql in self.queries(&self.key, changed, &needed)? {
            let Context { session, sequence, output, .. } = context;
            session.stream(&sql, |row| self.emit(&row.unwrap(), Change::Upsert, sequence.next(now, false), *output))?;
        }
        let mut found = Vec::new();
        for (own, other) in [(&stored, &present), (&present, &stored)] {
            for (key, texts) in own {
                found.push(Found { texts: texts.clone(), differs: other.get(key) != Some(texts) });
            }
        }
        Ok(found)
    }

    fn emit(&mut self, row: &[Value], change: Change, logged: Logged, output: &mut dyn StreamOutput) -> Result<()> {
        self.push(row, change, logged)?;
        if self.rows.is_full() { self.flush(output) } else { Ok(()) }
    }

    /// Locks the table against DDL until the commit, by reading from it. False if its columns have already changed.
    fn hold_columns(&self, context: &mut Context<'_>) -> Result<bool, Fault> {
        match context.session.execute(&format!("SELECT 1 FROM {} LIMIT 1", self.name.sql())) {
            Err(error) if error.class == Class::System => return Err(Fault::Gap(error.description())),
            read => read?,
        }
        Ok(catalog::columns(context.session, &self.name)? == self.copy.columns)
    }

    fn by_key(&self, rows: Vec<Texts>) -> Result<HashMap<Vec<String>, Texts>, Gap> {
        let with_key = |row: Texts| Some((self.key.iter().map(|&at| row[at].clone()).collect::<Option<_>>()?, row));
        rows.into_iter().map(with_key).collect::<Option<_>>().ok_or_else(untraceable)
    }

    fn stored(&self, note: &Note, wanted: &[usize], context: &mut Context<'_>) -> Result<Vec<Texts>, Fault> {
        let names = |places: &[usize]| places.iter().map(|&at| self.copy.columns[at].name.clone()).collect::<Vec<_>>();
        let values = Vec::from_iter(note.values.iter().cloned());
        let lookup = Lookup { fields: &names(&note.columns), values: &values, wanted: &names(wanted), limit: MOST };
        let spread = |row: Texts| {
            let mut texts = vec![None; self.kinds.len()];
            for (&at, text) in wanted.iter().zip(row) {
                // Normalize the stored text, so that it compares equal to the source's value.
                let respell = |text: String| respelled(&text, self.kinds[at].as_ref()?);
                texts[at] = text.map(|text| respell(text).ok_or_else(untraceable)).transpose()?;
            }
            Ok::<_, Fault>(texts)
        };
        let rows = context.output.stored_rows(TableId(self.place), &lookup)?.ok_or_else(untraceable)?;
        rows.into_iter().map(spread).collect()
    }

    fn present<'v>(
        &self,
        columns: &[usize],
        values: impl Iterator<Item = &'v Vec<String>>,
        wanted: &[usize],
        context: &mut Context<'_>,
    ) -> Result<Vec<Texts>, Fault> {
        let (mut rows, mut is_spelled) = (Vec::new(), true);
        for sql in self.queries(columns, values, wanted)? {
            context.session.stream(&format!("{sql} LIMIT {}", MOST + 1 - rows.len()), |row| {
                let row = row.unwrap();
                let texts: Texts = row.iter().enumerate().map(|(at, value)| self.text(at, value)).collect();
                is_spelled &= row.iter().zip(&texts).all(|(value, text)| text.is_some() || *value == Value::NULL);
                rows.push(texts);
                Ok(())
            })?;
            if rows.len() > MOST {
                return Err(too_many().into());
            }
        }
        if is_spelled { Ok(rows) } else { Err(untraceable().into()) }
    }

    /// The queries for the rows that have one of `values` in `columns`. Columns that are not wanted are selected as
    /// null.
    fn queries<'v>(
        &self,
        columns: &[usize],
        values: impl Iterator<Item = &'v Vec<String>>,
        wanted: &[usize],
    ) -> Result<Vec<String>, Gap> {
        let name = |at: usize| quote_name(&self.copy.columns[at].name);
        let selected: Vec<String> =
            (0..self.kinds.len()).map(|at| if wanted.contains(&at) { name(at) } else { "NULL".to_owned() }).collect();
        let condition = |values: &Vec<String>| {
            let part = |(&at, text): (&usize, &String)| {
                Some(format!("{} = {}", name(at), self.kinds[at].as_ref()?.literal(text).ok()?))
            };
            Some(columns.iter().zip(values).map(part).collect::<Option<Vec<_>>>()?.join(" AND "))
        };
        let conditions: Vec<String> = values.map(condition).collect::<Option<_>>().ok_or_else(untraceable)?;
        let query = |chunk: &[String]| {
            format!("SELECT {} FROM {} WHERE {}", selected.join(", "), self.name.sql(), chunk.join(" OR "))
        };
        Ok(conditions.chunks(CHUNK).map(query).collect())
    }
}
