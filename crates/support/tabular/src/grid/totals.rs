//! Rows that add up the others, and notes below the table. A row is left out only if its numbers prove it.

use std::sync::LazyLock;

use alluvion_core::is_null_marker;

use super::row::Row;
use super::sums::{Agreement, Sums, has_value};

const WORDS: &str = "total,totals,grand total,subtotal,sub-total,sub total,sum,overall,summe,gesamt,gesamtsumme,\
                     gesamtergebnis,insgesamt,zwischensumme,totaal,eindtotaal,totale,totales,totaux,total général,\
                     total general,sous-total,somme,soma,suma,summa,totalt,i alt,yhteensä,razem,celkem,összesen,toplam,\
                     итого,всего,合計,合计,总计,総計,小计,小計,합계";

/// The labels of rows that often follow the totals.
const STATISTICS: [&str; 9] = ["average", "avg", "mean", "median", "min", "minimum", "max", "maximum", "count"];
/// The most rows that can count as notes below a table.
const MOST_NOTES: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Data,
    Totals,
    /// It may be a row of totals, but its numbers do not prove that.
    LikeTotals,
    /// It has no label, but adds up the rows of its group. One such row is data.
    LikeSubtotal,
    /// It is a note if no row of data follows.
    LikeNote,
}

#[derive(Default)]
pub struct Totals {
    sums: Sums,
    /// Whether a row of totals has been met, and whether that was the last row.
    has_met: bool,
    has_just_met: bool,
    has_met_like_subtotal: bool,
    /// The number of the first row like a note since the last row of data, and the count of the rows from there on.
    pub notes: Option<(u64, usize)>,
}

/// How a row stands out from those above it.
struct Signs {
    label: Label,
    found: Agreement,
    is_last: bool,
    is_sparse: bool,
    lacks_subject: bool,
    /// Its names and dates beside the label, and those of them that the row above does not have.
    texts: usize,
    details: usize,
}

/// Where a row has a word for totals.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    None,
    /// Its first cell is like `North Total` or `All`.
    Partial,
    /// A later cell consists of just that word.
    Later,
    /// The first cell consists of just that word.
    Plain,
}

fn bare(text: &str) -> &str {
    match text.as_bytes() {
        [first, .., last] if first.is_ascii_alphanumeric() && last.is_ascii_alphanumeric() => text,
        _ => text.trim_matches(|c: char| !c.is_alphanumeric()),
    }
}

/// Whether the text is a word for totals. Called for every cell, so it must be quick.
fn is_word(text: &str) -> bool {
    static BY_LENGTH: LazyLock<[Vec<&str>; 20]> =
        LazyLock::new(|| std::array::from_fn(|length| WORDS.split(',').filter(|word| word.len() == length).collect()));
    let words = BY_LENGTH.get(text.len()).filter(|_| text.starts_with(char::is_alphabetic));
    words.is_some_and(|words| match text.is_ascii() {
        true => words.iter().any(|word| word.eq_ignore_ascii_case(text)),
        false => words.contains(&&*text.to_lowercase()),
    })
}

impl Label {
    fn of(row: &Row) -> Self {
        let mut cells = (0..row.len()).map(|at| bare(row.text(at))).filter(|text| !text.is_empty());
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
            Verdict::LikeSubtotal => {
                self.has_met_like_subtotal = true;
                self.sums.add_numbers(row);
                self.sums.start_section();
            }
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
        let (texts, details) = self.count_texts(row, label, lacks_subject);
        let signs = Signs { label, found, is_last, is_sparse, lacks_subject, texts, details };
        let verdict = match label {
            Label::Plain => self.judge_plain(&signs),
            Label::Partial | Label::Later => self.judge_labelled(row, &signs),
            Label::None => self.judge_unlabelled(row, &signs),
        };
        if verdict == Verdict::Data && self.is_like_note(row, &signs) { Verdict::LikeNote } else { verdict }
    }

    fn judge_plain(&self, Signs { found, is_last, is_sparse, .. }: &Signs) -> Verdict {
        let ends_numbers = *is_last && (self.sums.has_numbers() || found.numbers > 0);
        verdict(found.all_agree(), found.rows > 1 || *is_sparse || ends_numbers || self.has_met)
    }

    fn judge_labelled(&self, row: &Row, signs: &Signs) -> Verdict {
        let (found, last, is_later) = (&signs.found, &self.sums.last, signs.label == Label::Later);
        let names_group = row.filled().any(|at| last.is_filled(at) && row.text(at).contains(last.text(at)));
        let is_set_off = signs.is_sparse || signs.lacks_subject || self.has_met || (is_later && names_group);
        let is_credible = is_set_off || found.is_no_chance();
        let adds_up = found.rows > 1 && (found.all_agree() || is_credible || names_group || signs.is_last);
        let ends_table = signs.is_last && (found.is_near || (signs.lacks_subject && found.numbers > 0));
        verdict(
            found.all_agree() && signs.details == 0 && is_credible,
            adds_up || ends_table || (is_later && self.has_met),
        )
    }

    fn judge_unlabelled(&self, row: &Row, signs: &Signs) -> Verdict {
        let (found, subject) = (&signs.found, self.sums.subject());
        if signs.lacks_subject && signs.texts == 0 && (signs.is_sparse || signs.is_last) {
            let is_proven = found.all_agree() && (found.is_no_chance() || self.has_met);
            return verdict(is_proven, found.is_no_chance() || (found.all_agree() && found.rows > 1));
        }
        let ends_group = signs.is_sparse && signs.details == 0 && row.text(subject) == self.sums.last.text(subject);
        let ends_table = signs.is_last && signs.details <= 1;
        match found.all_agree() && found.is_no_chance() {
            true if ends_table && (signs.lacks_subject || found.is_striking()) => Verdict::LikeTotals,
            true if ends_group && self.has_met_like_subtotal => Verdict::LikeTotals,
            true if ends_group => Verdict::LikeSubtotal,
            _ => Verdict::Data,
        }
    }

    /// Gives [`Signs::texts`] and [`Signs::details`].
    fn count_texts(&mut self, row: &Row, label: Label, lacks_subject: bool) -> (usize, usize) {
        let label_at = match label {
            Label::Plain | Label::Partial => row.filled().next(),
            Label::Later | Label::None => lacks_subject.then(|| self.sums.subject()),
        };
        let is_text = |at: &usize| {
            let is_blank = Some(*at) == label_at || row.is_unsolved(*at) || is_null_marker(row.text(*at));
            !is_blank && !is_word(bare(row.text(*at))) && self.sums.number(row, *at).is_none()
        };
        let texts: Vec<usize> = row.filled().filter(is_text).collect();
        (texts.len(), texts.iter().filter(|at| row.text(**at) != self.sums.last.text(**at)).count())
    }

    fn is_like_note(&self, row: &Row, signs: &Signs) -> bool {
        let Signs { label, ref found, is_sparse, lacks_subject, .. } = *signs;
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
            // Like `Record count,2`.
            _ => {
                is_sparse && cells == 2 && has_text_for_value && found.numbers == 1 && !first.contains(char::is_numeric)
            }
        }
    }
}

fn verdict(is_proven: bool, is_suspect: bool) -> Verdict {
    match (is_proven, is_suspect) {
        (true, _) => Verdict::Totals,
        (false, true) => Verdict::LikeTotals,
        (false, false) => Verdict::Data,
    }
}
