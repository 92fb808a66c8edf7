//! Decides what becomes of each record once it has been walked: kept, deleted, filtered out or bad.

use alluvion_core::{
    Block, Change, Declared, Deletes, Extract, Form, Logged, Mode, Records, Rejected, Result, Scalar, SystemColumns,
    is_within,
};
use jiff::Timestamp;

use super::rules::Rules;
use super::tree::Tree;
use super::{Halt, Op, Problem, Shredded, Unmatched, Version, Walk};
use crate::value;
use crate::value::{Ordered, ids};

/// How far in the future a version's time may be: more than any clock error or time zone. A later time is a typo or
/// means "never", and would delay all later versions.
const MOST_MICROS_AHEAD: i64 = 86_400_000_000;

pub struct Shredder<'r> {
    pub tree: Tree<'r>,
    /// The kind of change of the next record.
    pub change: Change,
    /// See [`Version::inherits`].
    pub inherits: bool,
    /// Set if the next record comes from a log, and not from a table's copy.
    pub logged: Option<Logged>,
    pub shredded: Shredded,
    has_header: bool,
    place: &'r str,
    /// The read times of the remaining records.
    read_at: std::slice::Iter<'r, i64>,
    encoded_key: String,
}

/// What becomes of a record that is not bad.
enum Action {
    Keep(Op),
    Filtered,
    IgnoredDelete,
}

impl<'r> Shredder<'r> {
    pub fn new(rules: &'r Rules<'r>, block: &'r Block) -> Self {
        let envelope = block.envelope.as_ref();
        let shredded = Shredded { read_at: Timestamp::now(), ..Shredded::default() };
        Self {
            tree: Tree::new(rules, envelope.map(|envelope| envelope.declared.as_ref())),
            read_at: envelope.map_or(&[][..], |envelope| &envelope.read_at).iter(),
            change: block.change,
            inherits: false,
            logged: None,
            place: &block.place,
            has_header: !matches!(block.records, Records::Json(_))
                || envelope.is_some_and(|envelope| *envelope.declared != Declared::Any),
            encoded_key: String::new(),
            shredded,
        }
    }

    /// Walks one record, and returns whether it became a row. `content` is called only for a bad record.
    pub fn record(
        &mut self,
        number: u64,
        walk: impl FnOnce(&mut Tree<'r>) -> Walk,
        content: impl FnOnce() -> String,
    ) -> Result<bool> {
        self.shredded.read += u64::from(matches!(self.change, Change::Upsert | Change::Delete));
        let (row, read_at) = (self.tree.begin_record(), self.read_at.next().copied());
        let walked = walk(&mut self.tree).map_err(|halt| *halt);
        let (problem, key_is_sound) = match (walked, self.tree.problem.take()) {
            (Err(Halt::Fatal(error)), _) => return Err(error.within(format!("{} {number}", self.place))),
            (Err(Halt::Syntax(problem)), _) => (problem, false),
            (Err(Halt::Limit(problem)), _) | (Ok(()), Some(problem)) => (problem, true),
            (Ok(()), None) => match self.action() {
                Ok(action) => return Ok(self.end_row(row, &action, read_at)),
                Err(problem) => (problem, true),
            },
        };
        let mut key = Vec::new();
        let has_key = key_is_sound && self.tree.read_key(0, |part| key.push(part.to_owned())).is_ok();
        let place = format!("{} {}", self.place, number + problem.lines_in);
        let record = Rejected { place, reason: problem.reason, content: Some(content()) };
        let record = self.tree.rules.reject(record, problem.hint.as_deref())?;
        self.shredded.rejected.push((record, has_key.then_some(key)));
        self.tree.roll_back();
        Ok(false)
    }

    fn action(&mut self) -> Result<Action, Problem> {
        let table = self.tree.rules.table;
        let is_delete = matches!(self.change, Change::Delete | Change::Moved)
            || self.delete_marker().is_some()
            || self.is_delete()?;
        let matches = if self.change == Change::Present { None } else { self.matches()? };
        self.encoded_key.clear();
        let key = self.tree.read_key(0, |part| ids::encode_part(part, &mut self.encoded_key));
        // A delete often carries only its key, so only a condition that is plainly false leaves it out.
        let is_wanted = matches.unwrap_or(is_delete);
        if let Err(field) = key {
            self.encoded_key.clear();
            return if is_wanted { Err(self.missing_key(&field)) } else { Ok(Action::Filtered) };
        }
        if table.matches_whole_rows() {
            return Ok(match (self.change, is_delete) {
                _ if matches != Some(true) => Action::Filtered,
                // A row with the source's own delete flag is never stored as live, so it is neither added nor removed.
                _ if self.is_delete()? => Action::Filtered,
                (Change::Moved, _) => Action::Keep(Op::Remove),
                (_, true) if table.deletes == Deletes::Ignore => Action::IgnoredDelete,
                (_, true) => Action::Keep(Op::Flag),
                (_, false) => Action::Keep(Op::Upsert),
            });
        }
        // No sweep follows a log, so a row that stops matching `where` must be deleted here. Delete only by key, so
        // that a row that never matched is not stored.
        let only_removes = self.logged.is_some() && table.condition.is_some() && (is_delete || !is_wanted);
        // A history already has the row's values, so a logged delete needs only the key.
        let only_removes =
            only_removes || (table.mode.keeps_history() && self.logged.is_some() && self.change != Change::Upsert);
        Ok(match (is_delete, is_wanted, table.mode, table.deletes) {
            _ if self.change == Change::Present => Action::Keep(Op::Protect),
            (.., Mode::Merge | Mode::History, Deletes::Ignore) if self.change == Change::Moved && self.inherits => {
                Action::Keep(Op::Pass)
            }
            (.., Mode::Merge | Mode::History, Deletes::Soft | Deletes::Hard) if only_removes => {
                Action::Keep(Op::Remove)
            }
            (false, true, ..) | (true, true, Mode::Replace, Deletes::Ignore) => Action::Keep(Op::Upsert),
            (true, _, Mode::Merge | Mode::History, Deletes::Ignore) => Action::IgnoredDelete,
            (true, true, Mode::Append, _) if table.system_columns == SystemColumns::None => Action::IgnoredDelete,
            (true, true, Mode::Append, _) | (true, true, _, Deletes::Soft) => Action::Keep(Op::Flag),
            (true, _, Mode::Merge | Mode::History, _) => Action::Keep(Op::Remove),
            _ => Action::Filtered,
        })
    }

    fn delete_marker(&self) -> Option<&str> {
        Some(self.tree.watched(self.tree.rules.delete_marker?)?.text)
    }

    /// The value of a watched field that is never text, so a marker such as `n/a` counts as null.
    fn value_of(&self, at: usize) -> Option<Scalar<'_>> {
        self.tree.watched(at).filter(|value| value.form != Form::Marker)
    }

    fn is_delete(&self) -> Result<bool, Problem> {
        let rules = self.tree.rules;
        let Some((at, flag)) = rules.deleted.and_then(|at| Some((at, self.value_of(at)?))) else {
            return Ok(false);
        };
        value::is_deleted(flag.text).ok_or_else(|| {
            let (field, value) = (&rules.watched[at], rules.show(flag.text));
            Problem::new(format!("the delete flag `{field}` holds {value}, which is neither true, false nor a time"))
        })
    }

    fn matches(&self) -> Result<Option<bool>, Problem> {
        let rules = self.tree.rules;
        let Some(condition) = &rules.condition else { return Ok(Some(true)) };
        condition.judge(&|at| self.tree.watched(at)).map_err(|field| {
            let held = field.and_then(|at| Some((&rules.watched[at], self.tree.watched(at)?)));
            let culprit = held.map(|(name, scalar)| format!(": `{name}` holds {}", rules.show(scalar.text)));
            Problem::new(format!("`where` compares values of different kinds{}", culprit.unwrap_or_default()))
                .hint("fix the value or the condition")
        })
    }

    fn missing_key(&self, field: &str) -> Problem {
        const LISTED: usize = 12;
        let problem = Problem::new(format!("the key field `{field}` is null or missing"));
        if let Some(inner) =
            self.tree.nodes.iter().find(|node| node.config_path != field && is_within(&node.config_path, field))
        {
            return problem
                .hint(format!("it holds an object or array; name a value in it, such as `{}`", inner.config_path));
        }
        if self.tree.nodes.iter().any(|node| node.config_path == field) {
            return problem;
        }
        let fields: Vec<&str> = self.tree.top_level_fields().take(LISTED).collect();
        problem.hint(format!("check `key` (--key) against the source's fields ({})", fields.join(", ")))
    }

    fn end_row(&mut self, row: u32, action: &Action, read_at: Option<i64>) -> bool {
        let op = if let Action::Keep(op) = action { Some(*op) } else { None };
        if matches!(action, Action::IgnoredDelete) {
            self.shredded.ignored_deletes += 1;
        } else if !self.tree.rules.table.mode.appends() && !self.encoded_key.is_empty() {
            let id = ids::of_key(&self.encoded_key);
            let is_delete = op.is_some_and(|op| op != Op::Upsert);
            let unmatched = if op.is_none() { self.note_unmatched() } else { None };
            let version = Version {
                id,
                row: op.map(|_| row),
                unmatched,
                is_delete,
                inherits: self.inherits,
                cursor: self.cursor(),
            };
            self.shredded.versions.extend((op != Some(Op::Protect)).then_some(version));
            self.shredded.ids.extend(op.iter().flat_map(|_| id));
        }
        match op {
            Some(op) => self.shredded.ops.push(op as u8),
            None => self.tree.roll_back(),
        }
        if op.is_some() {
            self.note_times();
        }
        self.shredded.row_read_at.extend(op.and(read_at));
        op.is_some()
    }

    fn note_times(&mut self) {
        let rules = self.tree.rules;
        if let Some(logged) = self.logged {
            self.shredded.committed_at.push(logged.committed_at);
            return self.shredded.logged.extend(rules.table.keeps_each_change().then_some(logged));
        }
        let deleted_at = self.delete_marker().and_then(value::to_micros);
        if rules.delete_marker.is_some() {
            self.shredded.committed_at.push(deleted_at.unwrap_or(self.shredded.read_at.as_microsecond()));
        }
        if rules.table.mode.keeps_history() && rules.time_cursor.or(rules.delete_marker).is_some() {
            self.shredded.changed_at.push(self.changed_at(deleted_at));
        }
    }

    fn changed_at(&self, deleted_at: Option<i64>) -> Option<i64> {
        let time = deleted_at.or_else(|| value::to_micros(self.value_of(self.tree.rules.time_cursor?)?.text));
        let latest = self.shredded.read_at.as_microsecond() + MOST_MICROS_AHEAD;
        time.filter(|time| (Timestamp::MIN.as_microsecond()..latest).contains(time))
    }

    /// Gives the record's index in [`Shredded::unmatched`], if it belongs there.
    fn note_unmatched(&mut self) -> Option<u32> {
        let (rules, table) = (self.tree.rules, self.tree.rules.table);
        if table.extract != Extract::Incremental || !table.merges_by_key() || table.deletes == Deletes::Ignore {
            return None;
        }
        let mut key = Vec::new();
        self.tree.read_key(0, |part| key.push(part.to_owned())).ok()?;
        let needs_cursor = table.source.is_files() && table.cursor.first().is_some_and(|field| !table.hides(field));
        let cursor =
            rules.cursor.first().filter(|_| needs_cursor).and_then(|&at| Some(self.value_of(at)?.text.to_owned()));
        self.shredded.unmatched.push(Unmatched { key, cursor, changed_at: self.changed_at(None) });
        Some(self.shredded.unmatched.len() as u32 - 1)
    }

    fn cursor(&self) -> Vec<u8> {
        if let Some(logged) = self.logged.filter(|_| self.tree.rules.table.mode.keeps_history()) {
            return logged.transaction.to_be_bytes().to_vec();
        }
        let mut cursor = Vec::new();
        for &at in &self.tree.rules.cursor {
            let part = self.value_of(at).map_or_else(Ordered::null, |part| Ordered::new(part.form, part.text));
            cursor.extend(part.as_bytes());
        }
        cursor
    }

    pub fn finish(mut self) -> Result<Shredded> {
        let configured = &self.tree.rules.configured;
        let met = self.tree.nodes.iter().map(|node| &node.config_path).filter(|path| configured.contains(*path));
        let fields_met: Vec<String> = met.chain(&self.tree.fields_met_in_json).cloned().collect();
        // If a column has been renamed, every record fails `where`, and that is no reason to delete.
        if !self.tree.rules.condition_fields.iter().all(|field| fields_met.contains(field)) {
            self.shredded.unmatched.clear();
            self.shredded.versions.iter_mut().for_each(|version| version.unmatched = None);
        }
        let is_header = self.has_header && self.tree.rules.masks.is_some();
        let header = self.tree.top_level_fields().filter(|_| is_header).map(str::to_owned).collect();
        Ok(Shredded { fields_met, header, tables: self.tree.finish()?, ..self.shredded })
    }
}
