//! How each column spells its numbers and dates, decided from evidence, and each cell's plain form under that.
//!
//! A column's reading is fixed when a cell first needs it, so that no column mixes two.

use alluvion_core::{Form, Result, Scalar, Type};

use super::dates::{self, Dated};
use super::numbers::{self, Mark, Number, Numeral};
use super::row::Row;
use super::{Style, layout};
use crate::options::setting;
use crate::{DateOrder, FileOptions};

/// What a column's cells have proved of one question.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Proof<T> {
    None,
    Of(T),
    Conflicting,
}

impl<T: Copy + PartialEq> Proof<T> {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::None, proof) | (proof, Self::None) => proof,
            _ if self == other => self,
            _ => Self::Conflicting,
        }
    }

    fn value(self) -> Option<T> {
        if let Self::Of(value) = self { Some(value) } else { None }
    }
}

#[derive(Debug, Clone)]
struct Column {
    mark_proof: Proof<Mark>,
    order_proof: Proof<DateOrder>,
    /// It has a number such as `1 234,5`, so `1 234` is no phone number.
    has_spaced_fraction: bool,
    /// It has text, so it will be a text column however its other cells are read.
    has_text: bool,
    /// The readings once they are fixed; `Some(None)` stays ambiguous.
    mark: Option<Option<Mark>>,
    order: Option<Option<DateOrder>>,
}

const UNSEEN: Column = Column {
    mark_proof: Proof::None,
    order_proof: Proof::None,
    has_spaced_fraction: false,
    has_text: false,
    mark: None,
    order: None,
};

pub struct Spellings<'a> {
    options: &'a FileOptions,
    style: Style,
    mark: Option<Mark>,
    /// `Some(None)` allows no grouping.
    grouping: Option<Option<char>>,
    columns: Vec<Column>,
    /// Whether a look at the rest of the file could still add evidence.
    pub can_look_further: bool,
}

pub enum Reading {
    AsWritten,
    /// The plain form has been written out.
    Rewritten,
    /// It stays text, and the user may want to know.
    Unclear(Question),
    /// It cannot be read before the rest of the file has been observed.
    NeedsEvidence,
}

#[derive(Clone, Copy)]
pub enum Question {
    Mark,
    Order,
}

impl<'a> Spellings<'a> {
    pub fn new(options: &'a FileOptions, style: Style, can_look_further: bool) -> Result<Self> {
        let grouping = options.thousands_mark()?.map(|mark| mark.map(char::from));
        let mark = match (options.decimal_mark()?, grouping.flatten()) {
            (Some(b','), _) | (None, Some('.')) => Some(Mark::Comma),
            (Some(_), _) | (None, Some(',')) => Some(Mark::Point),
            _ => None,
        };
        Ok(Self { options, style, mark, grouping, columns: Vec::new(), can_look_further })
    }

    /// A cell's form and text after `trim` and `null_values`; `None` is null.
    pub fn cell<'r>(&self, row: &'r Row, at: usize) -> Option<Scalar<'r>> {
        let (form, written) = (row.form(at)?, row.text(at));
        let text = if self.options.trim == Some(true) { written.trim() } else { written };
        let is_null = self.options.null_values.iter().flatten().any(|null| null == written || null == written.trim());
        (!is_null && (!text.is_empty() || written.is_empty())).then_some(Scalar::new(form, text))
    }

    pub fn has_text(&self, at: usize) -> bool {
        self.columns.get(at).is_some_and(|column| column.has_text)
    }

    pub fn observe(&mut self, row: &Row) {
        for at in 0..row.len() {
            let Some(cell) = self.cell(row, at).filter(|cell| matches!(cell.form, Form::Bare | Form::String)) else {
                continue;
            };
            let text = cell.text.trim();
            if let Some(numeral) = numbers::parse(text) {
                self.observe_number(at, numeral);
            } else if let Some(dated) = dates::parse(text) {
                self.observe_date(at, dated);
            } else {
                self.column(at).has_text = true;
            }
        }
    }

    fn column(&mut self, at: usize) -> &mut Column {
        if self.columns.len() <= at {
            self.columns.resize(at + 1, UNSEEN);
        }
        &mut self.columns[at]
    }

    /// The numeral under a mark, if its grouping is allowed.
    fn number<'t>(&self, numeral: Numeral<'t>, mark: Mark) -> Option<Number<'t>> {
        numeral.under(mark).filter(|number| match (number.grouping, self.grouping) {
            (Some(used), Some(allowed)) => {
                Some(if used.is_whitespace() {
                    ' '
                } else if used == '\u{2019}' {
                    '\''
                } else {
                    used
                }) == allowed
            }
            (_, None) => !number.is_like_address(),
            (None, _) => true,
        })
    }

    fn observe_number(&mut self, at: usize, numeral: Numeral<'_>) {
        let (mark, number) = match (self.number(numeral, Mark::Point), self.number(numeral, Mark::Comma)) {
            (Some(number), None) => (Mark::Point, number),
            (None, Some(number)) => (Mark::Comma, number),
            (None, None) => return self.column(at).has_text = true,
            _ => return,
        };
        // 12.345.678 may be an id, and "3,5" between commas a list.
        let is_list = number.grouping.is_none() && self.style == Style::Delimited(b',');
        let is_proof = mark == Mark::Point || (number.fraction.is_some() && !is_list);
        let column = self.column(at);
        column.mark_proof = column.mark_proof.and(if is_proof { Proof::Of(mark) } else { Proof::None });
        column.has_spaced_fraction |= number.grouping == Some(' ');
    }

    fn observe_date(&mut self, at: usize, dated: Dated<'_>) {
        let column = self.column(at);
        column.order_proof = column.order_proof.and(dated.only_order().map_or(Proof::None, Proof::Of));
    }

    /// A column's own proof, or else the one on which the file's other columns agree.
    fn proof<T: Copy + PartialEq>(&self, at: usize, of: fn(&Column) -> Proof<T>) -> Proof<T> {
        match of(&self.columns[at]) {
            Proof::None => self.columns.iter().filter(|column| !column.has_text).map(of).fold(Proof::None, Proof::and),
            own => own,
        }
    }

    fn would_look_further(&self, at: usize) -> bool {
        self.can_look_further && !self.has_text(at)
    }

    /// Reads a cell of untyped text. `with_numbers` is false where text is not meant to become a number.
    pub fn read(&mut self, at: usize, written: &str, with_numbers: bool, plain: &mut String) -> Reading {
        if written.bytes().all(|byte| byte.is_ascii_digit()) || dates::is_iso(written) {
            return Reading::AsWritten;
        }
        let text = written.trim();
        let is_padded = text.len() != written.len();
        plain.clear();
        if let Some(numeral) = numbers::parse(text) {
            return if with_numbers { self.read_number(at, numeral, is_padded, plain) } else { Reading::AsWritten };
        } else if let Some(dated) = dates::parse(text) {
            return self.read_date(at, dated, plain);
        } else if let Some(time) = dates::clock(text).filter(|time| time.is_surely_time) {
            time.write_plain(plain);
        } else if is_padded && layout::is_boolean(text) {
            plain.push_str(text);
        } else {
            return Reading::AsWritten;
        }
        Reading::Rewritten
    }

    fn read_number(&mut self, at: usize, numeral: Numeral<'_>, is_padded: bool, plain: &mut String) -> Reading {
        let mark = match self.mark.map(Some).or(self.column(at).mark) {
            _ if !numeral.has_mark() => Some(Mark::Point),
            Some(fixed) => fixed,
            None => {
                self.observe_number(at, numeral);
                // Between commas, an unquoted 1.234 is what every program writes for a fraction.
                let is_usual =
                    self.style == Style::Delimited(b',') && numeral.under(Mark::Point).is_some_and(Number::is_plain);
                let mark = match self.proof(at, |column| column.mark_proof) {
                    Proof::Of(mark) => Some(mark),
                    _ if is_usual && self.columns[at].mark_proof == Proof::None => Some(Mark::Point),
                    _ if self.columns[at].mark_proof == Proof::None && self.would_look_further(at) => {
                        return Reading::NeedsEvidence;
                    }
                    _ => None,
                };
                *self.columns[at].mark.insert(mark)
            }
        };
        let Some(number) = mark.and_then(|mark| self.number(numeral, mark)) else {
            return Reading::Unclear(Question::Mark);
        };
        let may_be_phone = number.grouping == Some(' ') && number.fraction.is_none() && self.grouping.is_none();
        if (may_be_phone && !self.columns[at].has_spaced_fraction) || (number.is_plain() && !is_padded) {
            return Reading::AsWritten;
        }
        number.write_plain(plain);
        Reading::Rewritten
    }

    fn read_date(&mut self, at: usize, dated: Dated<'_>, plain: &mut String) -> Reading {
        let date = match self.options.date_order.map(Some).or(self.column(at).order) {
            _ if dated.certain().is_some() => dated.certain(),
            Some(fixed) => fixed.and_then(|order| dated.under(order)),
            None => {
                self.observe_date(at, dated);
                let order = self.proof(at, |column| column.order_proof).value();
                if order.is_none() && self.columns[at].order_proof == Proof::None && self.would_look_further(at) {
                    return Reading::NeedsEvidence;
                }
                self.columns[at].order.insert(order).and_then(|order| dated.under(order))
            }
        };
        let Some(date) = date else { return Reading::Unclear(Question::Order) };
        dated.write_plain(date, plain);
        Reading::Rewritten
    }

    /// Why a column stays text, and what settles it.
    pub fn explain(&self, at: usize, question: Question, value: &str) -> String {
        let column = self.columns.get(at).unwrap_or(&UNSEEN);
        match question {
            Question::Mark => {
                let (point, comma) = (setting("decimal", '.'), setting("decimal", ','));
                match self.mark.or(column.mark.flatten()) {
                    Some(mark) => format!(
                        "`{value}` is not written like the other numbers, whose decimal mark is `{}`; correct it, \
                         or set {} or `thousands` (--thousands)",
                        mark.decimal(),
                        setting("decimal", mark.other().decimal())
                    ),
                    None => format!(
                        "the file does not show how to read `{value}`; if it is a number, set {point} or {comma}"
                    ),
                }
            }
            Question::Order => {
                let settle = format!("set {} or {}", setting("date_order", "dmy"), setting("date_order", "mdy"));
                match self.options.date_order.or(column.order.flatten()) {
                    Some(_) => format!("`{value}` is not in the order of the other dates; correct it, or {settle}"),
                    None => {
                        format!("the file does not show whether day or month comes first, as in `{value}`; {settle}")
                    }
                }
            }
        }
    }
}

/// A cell that no inference may touch.
pub fn as_text(text: &str) -> Scalar<'_> {
    Scalar::new(Form::Typed(Type::Text), text)
}
