//! Rows that add up the others, and notes below the table. A row is left out only if its numbers prove it.

use std::collections::HashSet;
use std::sync::LazyLock;

use alluvion_core::numeral::{self, Mark};
use alluvion_core::{Form, is_null_marker};

use super::dates;
use super::row::Row;

const WORDS: &str = "total,totals,grand total,subtotal,sub-total,sub total,sum,overall,summe,gesamt,gesamtsumme,\
                     gesamtergebnis,insgesamt,zwischensumme,totaal,eindtotaal,totale,totales,totaux,total général,\
                     total general,sous-total,somme,soma,suma,summa,totalt,i alt,yhteensä,razem,celkem,összesen,toplam,\
                     итого,всего,合計,合计,总计,総計,小计,小計,합계";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Data,
    Totals,
    /// It may be a row of totals, but its numbers do not prove that.
    LikeTotals,
    /// A lone text at the end.
    LikeNote,
}

/// What the rows so far add up to.
#[derive(Default)]
pub struct Totals {
    columns: Vec<Column>,
    rows: u64,
    /// Whether a row of totals has been met, and whether that was the last row.
    has_met: bool,
    has_just_met: bool,
    plain: String,
}

#[derive(Clone, Default)]
struct Column {
    /// Of all rows, and of those since the last totals.
    sums: [Sum; 2],
    filled: u64,
    has_dates: bool,
    has_text: bool,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    /// With a decimal point and with a decimal comma, since that may not be settled yet. NaN if a cell rules it out.
    readings: [f64; 2],
    /// The numbers other than zero.
    count: u64,
}

/// How a row's numbers relate to the sums.
#[derive(Default)]
struct Agreement {
    numbers: usize,
    agreeing: usize,
    /// Of the agreeing ones: the most rows that one adds up, and the most digits.
    rows: u64,
    digits: usize,
}

#[derive(PartialEq, Eq)]
enum Label {
    None,
    /// Like `Total 2025`, or a word for totals in a later cell.
    Partial,
    Plain,
}

impl Label {
    /// It is asked of every row, so it has to be quick.
    fn of_cell(text: &str) -> Self {
        const LONGEST: usize = 20;
        static KNOWN: LazyLock<HashSet<&str>> = LazyLock::new(|| WORDS.split(',').collect());
        let is_word = |word: &str| {
            word.len() <= LONGEST && word.starts_with(char::is_alphabetic) && KNOWN.contains(&*word.to_lowercase())
        };
        let text = text.trim_matches(|c: char| !c.is_alphanumeric());
        let ends = text.split_once([' ', ':']).zip(text.rsplit_once([' ', ':']));
        match ends {
            _ if is_word(text) => Self::Plain,
            Some(((first, _), (_, last))) if is_word(first) || is_word(last) => Self::Partial,
            _ => Self::None,
        }
    }

    fn of_start(row: &Row) -> Self {
        row.filled().next().map_or(Self::None, |at| Self::of_cell(row.text(at)))
    }

    fn of(row: &Row) -> Self {
        match Self::of_start(row) {
            Self::None if row.filled().any(|at| Self::of_cell(row.text(at)) == Self::Plain) => Self::Partial,
            label => label,
        }
    }
}

/// Whether it starts with just a word for totals.
pub fn is_labelled(row: &Row) -> bool {
    Label::of_start(row) == Label::Plain
}

impl Totals {
    /// A cell's number under both decimal marks.
    fn number(&mut self, row: &Row, at: usize) -> Option<[f64; 2]> {
        let text = row.text(at).trim();
        if let Some(value) = text.parse::<f64>().ok().filter(|value| value.is_finite()) {
            return Some(match text.rfind('.').filter(|_| row.form(at) != Some(Form::Number)) {
                None => [value; 2],
                Some(point) if text.len() - point == 4 => [value, value * 1000.0],
                Some(_) => [value, f64::NAN],
            });
        }
        let numeral = numeral::parse_amount(text)?;
        Some([Mark::Point, Mark::Comma].map(|mark| {
            self.plain.clear();
            numeral.under(mark).inspect(|number| number.write_plain(&mut self.plain));
            self.plain.parse().unwrap_or(f64::NAN)
        }))
    }

    pub fn add(&mut self, row: &Row) {
        (self.rows, self.has_just_met) = (self.rows + 1, false);
        self.columns.resize(self.columns.len().max(row.len()), Column::default());
        for at in row.filled() {
            let is_summed = !self.columns[at].has_text && !self.columns[at].has_dates;
            let (number, column) = (is_summed.then(|| self.number(row, at)).flatten(), &mut self.columns[at]);
            column.filled += 1;
            match number {
                Some(number) => column.sums.iter_mut().for_each(|sum| sum.add(number)),
                None if !is_summed || is_null_marker(row.text(at)) || row.is_unsolved(at) => {}
                None if dates::is_date(row.text(at).trim()) => column.has_dates = true,
                None => column.has_text = true,
            }
        }
    }

    /// Takes note of a row that has been left out as totals.
    pub fn start_section(&mut self) {
        (self.has_met, self.has_just_met) = (true, true);
        self.columns.iter_mut().for_each(|column| column.sums[1] = Sum::default());
    }

    fn agreement(&mut self, row: &Row) -> Agreement {
        let mut found = Agreement::default();
        for at in row.filled() {
            // A formula that has not been calculated cannot disagree.
            if row.is_unsolved(at) {
                (found.numbers, found.agreeing) = (found.numbers + 1, found.agreeing + 1);
            }
            let Some(number) = self.number(row, at) else { continue };
            let sums =
                self.columns.get(at).filter(|column| !column.has_text && !column.has_dates).map(|column| column.sums);
            found.numbers += 1;
            let text = row.text(at);
            if let Some(sum) = sums.into_iter().flatten().find(|sum| sum.is(number, text)) {
                let digits = text.bytes().filter(u8::is_ascii_digit).skip_while(|digit| *digit == b'0').count();
                (found.agreeing, found.rows, found.digits) =
                    (found.agreeing + 1, found.rows.max(sum.count), found.digits.max(digits));
            }
        }
        found
    }

    /// Whether the row lacks a cell that every other has.
    fn is_sparse(&self, row: &Row) -> bool {
        self.columns.iter().enumerate().any(|(at, column)| column.filled == self.rows && !row.is_filled(at))
    }

    /// Whether the first column, which says what a row is about, is empty or has text where the others have values.
    fn lacks_subject(&mut self, row: &Row) -> bool {
        let Some(at) = self.columns.iter().position(|column| column.filled > 0) else { return false };
        let (Column { filled, has_text, .. }, text) = (self.columns[at].clone(), row.text(at).trim());
        match text {
            "" => filled == self.rows,
            _ => !has_text && !is_null_marker(text) && self.number(row, at).is_none() && !dates::is_date(text),
        }
    }

    pub fn judge(&mut self, row: &Row, is_last: bool) -> Verdict {
        // Only a row that ends the table may be totals without a word for that.
        if self.rows == 0 || (!is_last && Label::of_start(row) == Label::None) {
            return Verdict::Data;
        }
        let (label, found) = (Label::of(row), self.agreement(row));
        let (is_sparse, lacks_subject) = (self.is_sparse(row), self.lacks_subject(row));
        let (all_agree, adds_up) = (found.numbers > 0 && found.agreeing == found.numbers, found.rows > 1);
        let has_numbers = self.columns.iter().any(|column| !column.has_text && column.sums[0].count > 0);
        let is_odd = label == Label::Partial || (is_last && lacks_subject);
        match label {
            Label::Plain if all_agree => Verdict::Totals,
            Label::Plain if adds_up || is_sparse || (is_last && (has_numbers || found.numbers > 0)) => {
                Verdict::LikeTotals
            }
            _ if is_odd && all_agree && (adds_up || self.has_met) => Verdict::Totals,
            _ if is_odd && adds_up => Verdict::LikeTotals,
            _ if is_last && all_agree && found.rows > 2 && found.digits > 2 => Verdict::LikeTotals,
            _ if is_last && is_sparse && found.numbers == 0 && row.filled().count() == 1 => {
                let is_apart = row.empty_above > 0 || self.has_just_met || label == Label::Partial;
                if is_apart || (lacks_subject && self.rows > 1) { Verdict::LikeNote } else { Verdict::Data }
            }
            _ => Verdict::Data,
        }
    }
}

impl Sum {
    fn add(&mut self, number: [f64; 2]) {
        self.readings = [self.readings[0] + number[0], self.readings[1] + number[1]];
        self.count += u64::from(number[0] != 0.0);
    }

    /// A total may have been rounded to the digits of its `text`, and so may each number above it.
    fn is(&self, total: [f64; 2], text: &str) -> bool {
        [(0, '.'), (1, ',')].into_iter().any(|(reading, mark)| {
            let decimals =
                text.rsplit_once(mark).map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
            let half = 0.5 * 0.1_f64.powi(decimals.min(30) as i32 + if text.contains('%') { 2 } else { 0 });
            let of_parts =
                if decimals > 0 { (half * self.count as f64).min(total[reading].abs() / 1000.0) } else { 0.0 };
            let of_total = if decimals > 0 || total[reading].abs() >= 100.0 { half } else { 0.0 };
            (self.readings[reading] - total[reading]).abs() <= of_parts + of_total + total[reading].abs() * 1e-12
        })
    }
}
