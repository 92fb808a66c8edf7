//! What the rows so far add up to, and how a further row differs from them.

use alluvion_core::numeral::{self, DecimalMark};
use alluvion_core::{Form, is_null_marker};

use super::dates;
use super::row::Row;

#[derive(Default)]
pub struct Sums {
    columns: Vec<Column>,
    pub rows: u64,
    pub last: Row,
    plain: String,
}

#[derive(Clone, Default)]
struct Column {
    /// The sum of all rows, and that of the rows since the last totals.
    sums: [Sum; 2],
    filled: u64,
    has_dates: bool,
    has_text: bool,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    /// The sum as read with a decimal point and with a decimal comma, since the mark may not be known yet. NaN if a
    /// cell rules that reading out.
    readings: [f64; 2],
    /// How many non-zero numbers were added.
    count: u64,
}

/// How a row's numbers relate to the sums.
#[derive(Default)]
pub struct Agreement {
    pub numbers: usize,
    agreeing: usize,
    /// Of the agreeing ones other than zero: how many there are, the most rows that one adds up, and the most digits.
    columns: usize,
    pub rows: u64,
    digits: usize,
    /// Like `digits`, without trailing zeros.
    significant: usize,
    /// Some number is within a twentieth of a sum.
    pub is_near: bool,
}

impl Agreement {
    pub fn all_agree(&self) -> bool {
        self.numbers > 0 && self.agreeing == self.numbers
    }

    /// Whether the agreement is unlikely to be chance. One small number often equals the sum above it by accident.
    pub fn is_no_chance(&self) -> bool {
        self.rows > 1 && (self.digits > 2 || self.columns > 1)
    }

    /// A stricter test that ignores trailing zeros, since round amounts add up by chance more often.
    pub fn is_striking(&self) -> bool {
        self.rows > 2 && (self.significant > 2 || self.columns > 1)
    }
}

/// SQL's `ROLLUP` writes NULL for what it has added up.
pub fn has_value(row: &Row, at: usize) -> bool {
    row.is_filled(at) && row.text(at) != "NULL"
}

/// The seconds in a duration such as `7:30`.
fn seconds(text: &str) -> Option<f64> {
    let parts = text.contains(':').then(|| text.split(':').zip([3600.0, 60.0, 1.0]))?;
    parts.map(|(part, unit)| Some(f64::from(part.parse::<u32>().ok()?) * unit)).sum()
}

impl Sums {
    /// A cell's number under both decimal marks.
    pub fn number(&mut self, row: &Row, at: usize) -> Option<[f64; 2]> {
        let text = row.text(at).trim();
        if let Some(value) = text.parse::<f64>().ok().filter(|value| value.is_finite()) {
            return Some(match text.rfind('.').filter(|_| row.form(at) != Some(Form::Number)) {
                None => [value; 2],
                Some(point) if text.len() - point == 4 => [value, value * 1000.0],
                Some(_) => [value, f64::NAN],
            });
        }
        let Some(numeral) = numeral::parse_amount(text) else { return seconds(text).map(|seconds| [seconds; 2]) };
        Some([DecimalMark::Point, DecimalMark::Comma].map(|mark| {
            self.plain.clear();
            numeral.under(mark).inspect(|number| number.write_plain(&mut self.plain));
            self.plain.parse().unwrap_or(f64::NAN)
        }))
    }

    pub fn add(&mut self, row: &Row) {
        self.rows += 1;
        self.last.copy_cells(row);
        self.columns.resize(self.columns.len().max(row.len()), Column::default());
        for at in (0..row.len()).filter(|at| has_value(row, *at)) {
            let is_noted = self.add_number(row, at) || !self.columns[at].is_summed();
            let column = &mut self.columns[at];
            column.filled += 1;
            if !is_noted && !is_null_marker(row.text(at)) && !row.is_unsolved(at) {
                column.has_dates = dates::is_date(row.text(at).trim());
                column.has_text = !column.has_dates;
            }
        }
    }

    /// Adds only the numbers, for a row that may not be data and so says nothing about the columns.
    pub fn add_numbers(&mut self, row: &Row) {
        for at in row.filled() {
            self.add_number(row, at);
        }
    }

    fn add_number(&mut self, row: &Row, at: usize) -> bool {
        let number = self.columns.get(at).is_some_and(Column::is_summed).then(|| self.number(row, at)).flatten();
        number.inspect(|number| self.columns[at].sums.iter_mut().for_each(|sum| sum.add(*number))).is_some()
    }

    pub fn start_section(&mut self) {
        self.columns.iter_mut().for_each(|column| column.sums[1] = Sum::default());
    }

    pub fn has_numbers(&self) -> bool {
        self.columns.iter().any(|column| !column.has_text && column.sums[0].count > 0)
    }

    pub fn agreement(&mut self, row: &Row) -> Agreement {
        let mut found = Agreement::default();
        for at in row.filled() {
            // A formula that has not been calculated cannot disagree.
            if row.is_unsolved(at) {
                (found.numbers, found.agreeing) = (found.numbers + 1, found.agreeing + 1);
            }
            let Some(number) = self.number(row, at) else { continue };
            found.numbers += 1;
            let (sums, text) = (self.columns.get(at).filter(|it| it.is_summed()).map(|it| it.sums), row.text(at));
            found.is_near |=
                sums.is_some_and(|[all, _]| all.count > 2 && (all.readings[0] / number[0] - 1.0).abs() < 0.05);
            let Some(sum) = sums.into_iter().flatten().find(|sum| sum.is(number, text)) else { continue };
            found.agreeing += 1;
            let digits: String = text.chars().filter(char::is_ascii_digit).skip_while(|digit| *digit == '0').collect();
            if !digits.is_empty() {
                found.columns += 1;
                found.rows = found.rows.max(sum.count);
                found.digits = found.digits.max(digits.len());
                found.significant = found.significant.max(digits.trim_end_matches('0').len());
            }
        }
        found
    }

    /// Whether the row lacks a cell that every other has.
    pub fn is_sparse(&self, row: &Row) -> bool {
        self.columns.iter().enumerate().any(|(at, column)| column.filled == self.rows && !has_value(row, at))
    }

    /// The first column that is used, which says what a row is about.
    pub fn subject(&self) -> usize {
        self.columns.iter().position(|column| column.filled > 0).unwrap_or(0)
    }

    /// Whether the subject column is empty in this row, or has text where the other rows have values.
    pub fn lacks_subject(&mut self, row: &Row) -> bool {
        let (at, text) = (self.subject(), row.text(self.subject()).trim());
        let Some(Column { filled, has_text, .. }) = self.columns.get(at).cloned() else { return false };
        match has_value(row, at) {
            false => filled == self.rows,
            true => !has_text && !is_null_marker(text) && self.number(row, at).is_none() && !dates::is_date(text),
        }
    }
}

impl Column {
    fn is_summed(&self) -> bool {
        !self.has_text && !self.has_dates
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
