//! Rows that add up the others, and notes below the table. A row is left out only if its numbers prove it.

use std::sync::LazyLock;

use alluvion_core::is_null_marker;

use super::row::Row;
use super::sums::{Agreement, Sums, has_value};

const WORDS: &str = "total,totals,grand total,subtotal,sub-total,sub total,sum,overall,summe,gesamt,gesamtsumme,\
                     gesamtergebnis,insgesamt,zwischensumme,totaal,eindtotaal,totale,totales,totaux,total général,\
                     total general,sous-total,somme,soma,suma,summa,totalt,i alt,yhteensä,razem,celkem,összesen,toplam,\
                     итого,всего,合計,合计,总计,総計,小计,小計,합계";

/// These often follow the totals.
const STATISTICS: [&str; 9] = ["average", "avg", "mean", "median", "min", "minimum", "max", "maximum", "count"];
/// More rows than this are no notes.
const MOST_NOTES: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Data,
    Totals,
    /// It may be a row of totals, but its numbers do not prove that.
    LikeTotals,
    /// It is a note if no row of data follows.
    LikeNote,
}

#[derive(Default)]
pub struct Totals {
    sums: Sums,
    /// Whether a row of totals has been met, and whether that was the last row.
    has_met: bool,
    has_just_met: bool,
    /// The number of the first row like a note since the last row of data, and the count of the rows from there on.
    pub notes: Option<(u64, usize)>,
}

/// Where a row has a word for totals.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    None,
    /// Its first cell is like `North Total` or `All`.
    Partial,
    /// It is all of a later cell.
    Later,
    /// It is all of the first cell.
    Plain,
}

fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| !c.is_alphanumeric())
}

/// It is asked of every cell, so it has to be quick.
fn is_word(text: &str) -> bool {
    static KNOWN: LazyLock<Vec<&str>> = LazyLock::new(|| WORDS.split(',').collect());
    match text.is_ascii() {
        _ if text.len() > 20 || !text.starts_with(char::is_alphabetic) => false,
        true => KNOWN.iter().any(|word| word.eq_ignore_ascii_case(text)),
        false => KNOWN.contains(&&*text.to_lowercase()),
    }
}

impl Label {
    fn of(row: &Row) -> Self {
        let mut cells = row.filled().map(|at| bare(row.text(at)));
        let first = cells.next().unwrap_or_default();
        let ends = first.split_once([' ', ':']).zip(first.rsplit_once([' ', ':']));
        match ends {
            _ if is_word(first) => Self::Plain,
            Some(((start, _), (_, end))) if is_word(start) || is_word(end) => Self::Partial,
            _ if cells.any(is_word) => Self::Later,
            _ if first == "All" => Self::Partial,
            _ => Self::None,
        }
    }
}

pub fn is_labelled(row: &Row) -> bool {
    Label::of(row) != Label::None
}

/// Whether it starts with just a word for totals.
pub fn starts_with_word(row: &Row) -> bool {
    Label::of(row) == Label::Plain
}

impl Totals {
    /// Takes note of a row that has been judged.
    pub fn add(&mut self, row: &Row, verdict: Verdict) {
        self.has_just_met = verdict == Verdict::Totals;
        self.has_met |= self.has_just_met;
        match verdict {
            Verdict::Totals => self.sums.start_section(),
            Verdict::LikeNote => self.sums.add_numbers(row),
            Verdict::Data | Verdict::LikeTotals => self.sums.add(row),
        }
        self.notes = match (verdict, self.notes) {
            (Verdict::Totals | Verdict::LikeNote, Some((first, count))) => Some((first, count + 1)),
            (Verdict::LikeNote, None) => Some((row.number, 1)),
            _ => None,
        };
    }

    pub fn judge(&mut self, row: &Row, is_last: bool) -> Verdict {
        let (label, is_sparse) = (Label::of(row), self.sums.is_sparse(row));
        let is_below = self.has_just_met || self.notes.is_some();
        if self.sums.rows == 0 || (label == Label::None && !is_last && !is_sparse && !is_below) {
            return Verdict::Data;
        }
        let (found, lacks_subject) = (self.sums.agreement(row), self.sums.lacks_subject(row));
        let (all_agree, adds_up) = (found.numbers > 0 && found.agreeing == found.numbers, found.rows > 1);
        let is_bare = !self.has_details(row, label, lacks_subject);
        let repeats_group = || {
            row.filled().any(|at| !self.sums.last.text(at).is_empty() && row.text(at).contains(self.sums.last.text(at)))
        };
        let (is_proven, is_suspect) = match label {
            Label::Plain => {
                let ends_numbers = is_last && (self.sums.has_numbers() || found.numbers > 0);
                (true, adds_up || is_sparse || ends_numbers || self.has_met)
            }
            Label::Partial | Label::Later => {
                let is_set_off =
                    is_sparse || lacks_subject || self.has_met || (label == Label::Later && repeats_group());
                let is_like_others = self.has_met && label == Label::Later;
                let is_suspect = adds_up || is_like_others || (is_last && lacks_subject && found.numbers > 0);
                (is_bare && (is_set_off || found.is_no_chance()), is_suspect)
            }
            Label::None => {
                let subject = self.sums.subject();
                let ends_group = is_sparse && found.is_no_chance() && row.text(subject) == self.sums.last.text(subject);
                let is_odd = is_bare && (ends_group || (lacks_subject && (is_sparse || is_last)));
                let is_last_sum = is_last && all_agree && found.is_no_chance() && (found.rows > 2 || lacks_subject);
                let is_suspect = (is_odd && adds_up && (all_agree || lacks_subject)) || is_last_sum;
                (is_odd && (found.is_no_chance() || (self.has_met && lacks_subject)), is_suspect)
            }
        };
        match all_agree && is_proven {
            true => Verdict::Totals,
            false if is_suspect => Verdict::LikeTotals,
            false if self.is_like_note(row, &found, label, is_sparse, lacks_subject) => Verdict::LikeNote,
            false => Verdict::Data,
        }
    }

    /// Whether it has a name or a date of its own. Totals have at most a label, and what the row above has too.
    fn has_details(&mut self, row: &Row, label: Label, lacks_subject: bool) -> bool {
        let label_at = match label {
            Label::Plain | Label::Partial => row.filled().next(),
            Label::Later | Label::None => lacks_subject.then(|| self.sums.subject()),
        };
        row.filled().filter(|at| Some(*at) != label_at && !row.is_unsolved(*at)).any(|at| {
            let text = row.text(at);
            let is_known = is_word(bare(text)) || is_null_marker(text) || text == self.sums.last.text(at);
            !is_known && self.sums.number(row, at).is_none()
        })
    }

    fn is_like_note(&self, row: &Row, found: &Agreement, label: Label, is_sparse: bool, lacks_subject: bool) -> bool {
        let (cells, first) = (row.filled().count(), row.filled().next().map_or("", |at| row.text(at)));
        let has_text_for_value = lacks_subject && has_value(row, self.sums.subject()) && self.sums.rows > 1;
        match self.notes {
            Some((_, count)) if count >= MOST_NOTES => false,
            notes if notes.is_some() || self.has_just_met => {
                let is_statistic = STATISTICS.iter().any(|word| word.eq_ignore_ascii_case(bare(first)));
                is_statistic || has_text_for_value || (is_sparse && cells <= 2)
            }
            _ if is_sparse && cells == 1 && found.numbers == 0 => {
                row.empty_above > 0
                    || label != Label::None
                    || first.contains(": ")
                    || (lacks_subject && self.sums.rows > 1)
            }
            _ => is_sparse && cells <= 2 && has_text_for_value,
        }
    }
}
