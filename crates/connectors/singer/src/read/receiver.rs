//! Takes the streams' records and versions to the engine, and holds a commit back while it would publish half a version.

use alluvion_core::{
    Block, CommitOf, Deletes, Error, Extract, Opened, Records, Rejected, Result, Stop, StreamOutput, Table, TableId,
    read_position,
};

use super::versions::{Stored, Verdict, Versions};

/// What the state that a tap has started from says of a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The state has a bookmark for the stream, or may have one.
    Resumed,
    /// The stream has no bookmark, but another stream's may apply to it, as a parent's does to its children.
    Unmarked,
    /// The tap reads the stream from its beginning.
    Beginning,
}

/// Where the messages go. It knows a table by the order in which it was opened.
pub trait Receiver {
    fn open(&mut self, table: Table, start: Start) -> Result<()>;

    fn block(&mut self, table: usize, block: Block) -> Result<()>;

    fn bad_record(&mut self, table: usize, record: Rejected) -> Result<()>;

    /// The table's next records belong to this version of it.
    fn version(&mut self, _table: usize, _version: i64) -> Result<()> {
        Ok(())
    }

    /// The table's rows of earlier versions are obsolete. `may_be_partial` says that the tap may have sent only what is new.
    fn activate(&mut self, _table: usize, _version: i64, _may_be_partial: bool) -> Result<()> {
        Ok(())
    }

    fn is_commit_due(&mut self) -> bool {
        false
    }

    /// Commits all that has been given, with the state after it, and says whether it did.
    fn commit(&mut self, _state: Option<&str>, _is_last: bool) -> Result<bool> {
        Ok(false)
    }

    /// Without a table, it is about the sync.
    fn warn(&mut self, table: Option<usize>, message: String);

    fn native_types(&self) -> Option<&'static str>;

    fn stop(&self) -> &Stop;
}

pub struct Versioned<'o> {
    output: &'o mut dyn StreamOutput,
    tables: Vec<VersionedTable>,
    /// Whether the end of the messages shows that they are complete.
    knows_end: bool,
}

struct VersionedTable {
    name: String,
    opened: Opened,
    sent: Sent,
    versions: Versions,
    /// A record or a version has arrived since the table's last commit.
    has_news: bool,
}

/// Which of a stream's records the tap sends in this job.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    All,
    /// A full refresh has asked for all, but the rest of the tap's state may hold some back.
    PerhapsAll,
    /// The new ones, or any that can be loaded twice without harm.
    Changes,
    /// Nothing tells whether they are new, or those that an earlier job has appended.
    PerhapsRepeats,
}

impl<'o> Versioned<'o> {
    pub fn new(output: &'o mut dyn StreamOutput, knows_end: bool) -> Self {
        Self { output, tables: Vec::new(), knows_end }
    }

    /// Whether a commit now would publish part of what has to be one load.
    fn is_held(&self) -> bool {
        self.tables.iter().any(|VersionedTable { opened, versions, .. }| {
            (opened.waits_for_end && versions.has_gathered())
                || (versions.is_open() && (self.knows_end || !versions.is_complete()))
        })
    }

    fn refuse_repeats(&self, of: CommitOf) -> Result<()> {
        let repeats = |VersionedTable { opened, sent, versions, .. }: &&VersionedTable| {
            let is_replaced = versions.verdict(of == CommitOf::End) == Verdict::Sweep && !opened.is_shared;
            *sent == Sent::PerhapsRepeats && versions.has_gathered() && !is_replaced
        };
        let Some(table) = self.tables.iter().find(repeats) else { return Ok(()) };
        Err(Error::config("the stream has no key and no bookmark, so append may store its records again")
            .hint(
                "if the tap sends all records on every run, set `extract: full`; if only new ones, set `mode: append`",
            )
            .of_source_table(&table.name))
    }

    /// Decides whether the table's next commit sweeps, and gives it its position after that.
    fn close(&mut self, table: usize, of: CommitOf) {
        let VersionedTable { opened, sent, versions, has_news, .. } = &mut self.tables[table];
        let verdict = match versions.verdict(of == CommitOf::End && self.knows_end) {
            _ if *sent == Sent::All => Verdict::Sweep,
            // The tap has yet to show that it ends well.
            Verdict::Sweep if matches!(of, CommitOf::Table(_)) => Verdict::Keep,
            Verdict::Sweep if opened.is_shared => Verdict::Doubt("other syncs load the table too"),
            verdict => verdict,
        };
        match verdict {
            Verdict::Keep if *sent == Sent::PerhapsAll => self.output.warn(
                opened.id,
                "the full refresh deleted no rows, because the rest of the tap's state may hold for this stream; refresh all tables"
                    .to_owned(),
            ),
            Verdict::Keep => {}
            Verdict::Sweep => self.output.sweep(opened.id),
            Verdict::Doubt(reason) => {
                self.output.warn(opened.id, format!("ACTIVATE_VERSION deleted no rows, because {reason}"))
            }
        }
        self.output.move_table(opened.id, serde_json::json!(versions.close(verdict == Verdict::Sweep)));
        *has_news = false;
    }
}

impl Receiver for Versioned<'_> {
    fn open(&mut self, table: Table, start: Start) -> Result<()> {
        let (name, is_full) = (table.source.name.clone(), table.extract == Extract::Full);
        let may_sweep = table.mode.sweeps() && table.deletes != Deletes::Ignore;
        let is_settled = ["mode", "cursor", "extract"].iter().any(|key| table.settings.contains_key(*key));
        let appends_blindly = table.mode.appends() && table.key.is_empty() && !is_settled && start != Start::Resumed;
        let opened = self.output.open(table)?;
        let may_repeat = appends_blindly && opened.has_rows && opened.position.is_some() && !opened.is_refreshed;
        let is_refreshed = opened.is_refreshed && may_sweep && !opened.is_shared;
        let sent = if is_full || (is_refreshed && start == Start::Beginning) {
            Sent::All
        } else if is_refreshed && opened.has_rows {
            Sent::PerhapsAll
        } else if may_repeat {
            Sent::PerhapsRepeats
        } else {
            Sent::Changes
        };
        let stored = match opened.position.as_ref().map(read_position) {
            Some(Err(_)) if opened.is_refreshed => None,
            stored => stored.transpose().map_err(|error| error.of_source_table(&name))?,
        };
        let stored = stored.unwrap_or(Stored { version: None, has_adopted_rows: opened.keeps_rows });
        let versions = Versions::new(stored, opened.has_rows);
        self.tables.push(VersionedTable { name, opened, sent, versions, has_news: false });
        Ok(())
    }

    fn block(&mut self, table: usize, block: Block) -> Result<()> {
        if !matches!(&block.records, Records::Json(records) if records.spans.is_empty()) {
            self.tables[table].versions.note_records();
        }
        self.tables[table].has_news = true;
        self.output.block(TableId(table), block)
    }

    fn bad_record(&mut self, table: usize, record: Rejected) -> Result<()> {
        self.tables[table].has_news = true;
        self.output.bad_record(TableId(table), record)
    }

    fn version(&mut self, table: usize, version: i64) -> Result<()> {
        if !self.tables[table].opened.waits_for_end && self.tables[table].versions.is_ended_by(version) {
            self.close(table, CommitOf::Table(TableId(table)));
            self.output.commit(None, CommitOf::Table(TableId(table)))?;
        }
        self.tables[table].versions.meet(version);
        Ok(())
    }

    fn activate(&mut self, table: usize, version: i64, may_be_partial: bool) -> Result<()> {
        let versions = &self.tables[table].versions;
        if versions.has_met_version() && versions.is_ended_by(version) {
            self.version(table, version)?;
        }
        self.tables[table].versions.activate(version, may_be_partial);
        self.tables[table].has_news = true;
        Ok(())
    }

    fn is_commit_due(&mut self) -> bool {
        self.output.is_commit_due() && !self.is_held()
    }

    fn commit(&mut self, state: Option<&str>, is_last: bool) -> Result<bool> {
        if !is_last && self.is_held() {
            return Ok(false);
        }
        let of = if is_last { CommitOf::End } else { CommitOf::Step };
        self.refuse_repeats(of)?;
        for table in 0..self.tables.len() {
            let VersionedTable { opened, has_news, .. } = &self.tables[table];
            let is_taken = if opened.waits_for_end { is_last } else { *has_news };
            if is_taken {
                self.close(table, of);
            }
        }
        self.output.commit(Some(serde_json::json!({"state": state, "is_last": is_last})), of)
    }

    fn warn(&mut self, table: Option<usize>, message: String) {
        match table {
            Some(table) => self.output.warn(TableId(table), message),
            None => self.output.warn_of_sync(message),
        }
    }

    fn native_types(&self) -> Option<&'static str> {
        self.output.native_types()
    }

    fn stop(&self) -> &Stop {
        self.output.stop()
    }
}
