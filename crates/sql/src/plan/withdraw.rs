//! Removes the earlier rows of corrected files, and keeps a late file from overwriting newer rows. A row's load time
//! says which file wrote it last.

use alluvion_core::{Column, Deletes, Part};

use super::conditions::all;
use super::{Count, Planner, Purpose, Statement, list, number_column};

const RANK: &str = "rank";

impl Planner<'_> {
    pub(super) fn rank_columns(&self) -> Vec<Column> {
        self.catalog().root().load_time().cloned().into_iter().chain([number_column(RANK)]).collect()
    }

    /// Removes the rows of corrected files. It runs before the merge, while the table has only its earlier rows.
    pub(super) fn withdraw(&self) -> Vec<Statement> {
        let Some((time, is_withdrawn)) = self.catalog().root().load_time().zip(self.is_withdrawn()) else {
            return Vec::new();
        };
        let (time, rank, ranks) = (self.name(time), self.dialect.quote(RANK), self.stage(Part::Ranks, 0));
        if self.load.mode.appends() {
            let remove =
                |table| self.remove(&self.target(table), &self.by_root(table, &is_withdrawn), Purpose::Deletes(table));
            return self.tables().rev().map(remove).collect();
        }

        let has_later_file = format!(
            "EXISTS (SELECT 1 FROM {} AS s, {ranks} AS a, {ranks} AS b \
             WHERE {} AND a.{time} = s.{time} AND b.{time} = t.{time} AND a.{rank} > b.{rank})",
            self.stored_keys(0),
            self.same_row(0)
        );
        let mut statements = self.leave_out(|_| has_later_file.clone());
        if self.load.deletes != Deletes::Ignore {
            let is_absent = self.is_in_none(&[Part::Rows, Part::SoftDeletes, Part::DeletedKeys, Part::KeptKeys]);
            let is_gone = format!("{is_withdrawn} AND {is_absent}");
            statements.push(self.count_roots(Count::Swept, &format!("{} AND {is_gone}", self.is_live(0))));
            statements.extend(self.tables().rev().map(|table| self.delete(table, &self.by_root(table, &is_gone))));
        }
        statements
    }

    /// Whether a stored root is from a file that is being corrected.
    fn is_withdrawn(&self) -> Option<String> {
        let time = self.name(self.catalog().root().load_time().filter(|_| self.is_staged(Part::Ranks))?);
        let (rank, ranks) = (self.dialect.quote(RANK), self.stage(Part::Ranks, 0));
        Some(format!("EXISTS (SELECT 1 FROM {ranks} AS k WHERE k.{time} = t.{time} AND k.{rank} IS NULL)"))
    }

    /// Leaves out the records whose stored rows have a greater cursor, unless a correction takes those rows back.
    pub(super) fn spare_newer_rows(&self) -> Vec<Statement> {
        let meets_rows = self.load.compare.is_none() && !self.rows_are_all_new();
        let Some(newest) = self.load.newest_wins.as_ref().filter(|_| meets_rows) else { return Vec::new() };
        let cursor = self.dialect.quote(&newest.column);
        let columns = list(self.identity(0).into_iter().map(|name| format!("t.{name}")));
        let counts = (!newest.counts_deleted).then(|| self.is_live(0));
        let stays = self.is_withdrawn().map(|is_withdrawn| format!("NOT {is_withdrawn}"));
        let counts = all([format!("t.{cursor} IS NOT NULL")].into_iter().chain(counts).chain(stays));
        let stored =
            format!("(SELECT {columns}, t.{cursor} AS _alluvion_newest FROM {} AS t WHERE {counts})", self.target(0));
        self.leave_out(|part| {
            // A delete often has only its key.
            let or_undated = if part == Part::Rows { format!(" OR t.{cursor} IS NULL") } else { String::new() };
            let is_older = format!("(s._alluvion_newest > t.{cursor}{or_undated})");
            format!("EXISTS (SELECT 1 FROM {stored} AS s WHERE {} AND {is_older})", self.same_row(0))
        })
    }

    /// Takes the records that meet the condition out of the stages, with their children.
    fn leave_out(&self, condition: impl Fn(Part) -> String) -> Vec<Statement> {
        let stages =
            self.stages().filter(|(part, _)| matches!(part, Part::Rows | Part::SoftDeletes | Part::DeletedKeys));
        stages.map(|(part, table)| self.trim(part, table, &condition(part))).collect()
    }
}
