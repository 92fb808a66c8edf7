//! How each column spells its numbers and dates, decided from evidence, and each cell's plain form under that.
//!
//! Only a column's own values decide it, in this file or an earlier one. The decision is fixed when a cell first needs it,
//! so that no column mixes two spellings.

use alluvion_core::numeral::{self, DecimalMark, Number, Numeral};
use alluvion_core::{Form, Result, Scalar, Type, is_null_marker};

use super::dates::{self, Dated};
use super::evidence::{Evidence, Proof};
use super::row::Row;
use super::{Style, layout};
use crate::{DateOrder, GridOptions, setting};

#[derive(Debug, Clone, Default)]
struct Column {
    /// What this file shows, and what the table's earlier files did.
    seen: Evidence,
    earlier: Evidence,
    is_declared_number: bool,
    /// It has text, so it will be a text column however its other cells are read.
    has_text: bool,
    /// The readings once they are fixed; `Some(None)` stays ambiguous.
    mark: Option<Option<DecimalMark>>,
    order: Option<Option<DateOrder>>,
}

impl Column {
    fn has(&self, sign: fn(&Evidence) -> bool) -> bool {
        self.is_declared_number || sign(&self.seen) || sign(&self.earlier)
    }
}

pub struct Spellings<'a> {
    options: &'a GridOptions,
    style: Style,
    mark: Option<DecimalMark>,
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
    /// The cell is ambiguous, so it stays text and may deserve a warning.
    Unclear(Question),
    /// It cannot be read before the rest of the file has been observed.
    NeedsEvidence,
}

#[derive(Clone, Copy)]
pub enum Question {
    DecimalMark,
    Order,
    /// Whether `101,102` is a number at all.
    List,
    /// Whether `(1)` is a negative number.
    Sign,
}

impl<'a> Spellings<'a> {
    pub fn new(options: &'a GridOptions, style: Style, can_look_further: bool) -> Result<Self> {
        let grouping = options.thousands_mark()?.map(|mark| mark.map(char::from));
        let mark = match (options.decimal_mark()?, grouping.flatten()) {
            (Some(b','), _) | (None, Some('.')) => Some(DecimalMark::Comma),
            (Some(_), _) | (None, Some(',')) => Some(DecimalMark::Point),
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

    pub fn introduce(&mut self, at: usize, earlier: Evidence, declared: Option<Type>) {
        let column = self.column(at);
        (column.earlier, column.is_declared_number) = (earlier, declared.is_some_and(Type::is_number));
    }

    /// What this file has shown of a column.
    pub fn evidence(&self, at: usize) -> Evidence {
        self.columns.get(at).map(|column| column.seen).unwrap_or_default()
    }

    pub fn has_text(&self, at: usize) -> bool {
        self.columns.get(at).is_some_and(|column| column.has_text)
    }

    pub fn observe(&mut self, row: &Row) {
        for at in 0..row.len() {
            let is_open =
                |cell: &Scalar<'_>| cell.form != Form::Number && !row.is_unsolved(at) && !is_null_marker(cell.text);
            let Some(cell) = self.cell(row, at).filter(is_open) else { continue };
            let text = cell.text.trim();
            if matches!(cell.form, Form::Typed(_)) {
                self.column(at).has_text = true;
            } else if let Some(numeral) = self.numeral(at, text) {
                self.observe_number(at, numeral);
            } else if let Some(dated) = dates::parse(text) {
                self.observe_date(at, dated);
            } else if dates::clock(text).is_none_or(|time| !time.is_surely_time) {
                self.column(at).has_text = true;
            }
        }
    }

    fn column(&mut self, at: usize) -> &mut Column {
        if self.columns.len() <= at {
            self.columns.resize_with(at + 1, Column::default);
        }
        &mut self.columns[at]
    }

    fn numeral<'t>(&self, at: usize, text: &'t str) -> Option<Numeral<'t>> {
        let is_declared = self.columns.get(at).is_some_and(|column| column.is_declared_number);
        if is_declared { numeral::parse_amount(text) } else { numeral::parse(text) }
    }

    /// The numeral under a mark, if its grouping is allowed.
    fn number<'t>(&self, numeral: Numeral<'t>, mark: DecimalMark) -> Option<Number<'t>> {
        numeral.under(mark).filter(|number| match (number.grouping, self.grouping) {
            (Some(used), Some(allowed)) if used.is_whitespace() => allowed == Some(' '),
            (Some('\u{2019}'), Some(allowed)) => allowed == Some('\''),
            (Some(used), Some(allowed)) => allowed == Some(used),
            (_, None) => !number.is_like_address(),
            (None, _) => true,
        })
    }

    fn observe_number(&mut self, at: usize, numeral: Numeral<'_>) {
        let (mark, number) = match (self.number(numeral, DecimalMark::Point), self.number(numeral, DecimalMark::Comma))
        {
            (Some(number), None) => (Some(DecimalMark::Point), number),
            (None, Some(number)) => (Some(DecimalMark::Comma), number),
            (Some(number), Some(_)) => (None, number),
            (None, None) => return self.column(at).has_text = true,
        };
        // 12.345.678 may be an id, and "3,5" between commas a list.
        let is_list = number.grouping.is_none() && self.style == Style::Delimited(b',');
        let is_doubtful = mark == Some(DecimalMark::Comma) && (number.fraction.is_none() || is_list);
        let seen = &mut self.column(at).seen;
        seen.has_money |= number.fraction.is_some() || number.grouping.is_some_and(|mark| mark != ' ');
        seen.has_amounts |= number.is_amount() && !is_doubtful;
        seen.has_spaced_fraction |= mark.is_some() && number.grouping == Some(' ');
        seen.mark = seen.mark.and(mark.filter(|_| !is_doubtful).map_or(Proof::None, Proof::Of));
    }

    fn observe_date(&mut self, at: usize, dated: Dated<'_>) {
        let seen = &mut self.column(at).seen;
        seen.order = seen.order.and(dated.only_order().map_or(Proof::None, Proof::Of));
    }

    /// Whether any column has shown a decimal comma. That decides nothing for the other columns, but makes `1.234`
    /// doubtful.
    fn has_decimal_commas(&self) -> bool {
        let has_them =
            |column: &Column| [column.seen.firm_mark(), column.earlier.mark].contains(&Proof::Of(DecimalMark::Comma));
        self.columns.iter().any(|column| !column.has_text && has_them(column))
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
        if let Some(numeral) = self.numeral(at, text) {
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
            _ if !numeral.has_mark() => Some(DecimalMark::Point),
            Some(fixed) => fixed,
            None => {
                self.observe_number(at, numeral);
                // Between commas, 1.234 is what every program writes for a fraction, and $1,234 for thousands.
                let is_usual = self.style == Style::Delimited(b',')
                    && numeral.under(DecimalMark::Point).is_some_and(|number| number.is_plain() || numeral.has_unit)
                    && !self.has_decimal_commas();
                let mark = match self.columns[at].seen.mark {
                    Proof::Of(mark) => Some(mark),
                    Proof::Conflicting => None,
                    Proof::None if is_usual => Some(DecimalMark::Point),
                    Proof::None if self.would_look_further(at) => return Reading::NeedsEvidence,
                    Proof::None => self.columns[at].earlier.mark.value(),
                };
                *self.columns[at].mark.insert(mark)
            }
        };
        let number = mark.and_then(|mark| self.number(numeral, mark));
        if let Some(question) = self.doubt(at, numeral, mark) {
            return if self.would_look_further(at) { Reading::NeedsEvidence } else { Reading::Unclear(question) };
        }
        let Some(number) = number else { return Reading::Unclear(Question::DecimalMark) };
        let may_be_phone = number.grouping == Some(' ') && number.fraction.is_none() && self.grouping.is_none();
        let Column { seen, earlier, .. } = &self.columns[at];
        if (may_be_phone && !seen.has_spaced_fraction && !earlier.has_spaced_fraction)
            || (number.is_plain() && !is_padded)
        {
            return Reading::AsWritten;
        }
        number.write_plain(plain);
        Reading::Rewritten
    }

    /// Why a numeral may be no number at all. Only its own column can decide that.
    fn doubt(&self, at: usize, numeral: Numeral<'_>, mark: Option<DecimalMark>) -> Option<Question> {
        let (column, number) = (&self.columns[at], self.number(numeral, mark.unwrap_or(DecimalMark::Point))?);
        if number.is_like_list() && self.grouping.is_none() && !column.has(|it| it.has_amounts) {
            return Some(Question::List);
        }
        let is_lone = numeral.has_odd_sign && !numeral.has_mark() && !column.has(|it| it.has_money);
        is_lone.then_some(Question::Sign)
    }

    fn read_date(&mut self, at: usize, dated: Dated<'_>, plain: &mut String) -> Reading {
        let date = match self.options.date_order.map(Some).or(self.column(at).order) {
            _ if dated.certain().is_some() => dated.certain(),
            Some(fixed) => fixed.and_then(|order| dated.under(order)),
            None => {
                self.observe_date(at, dated);
                let order = match self.columns[at].seen.order {
                    Proof::Of(order) => Some(order),
                    Proof::Conflicting => None,
                    Proof::None if self.would_look_further(at) && !dated.is_dotted => return Reading::NeedsEvidence,
                    // Those who write dates with dots put the day first.
                    Proof::None => self.columns[at].earlier.order.value().or(dated.is_dotted.then_some(DateOrder::Dmy)),
                };
                self.columns[at].order.insert(order).and_then(|order| dated.under(order))
            }
        };
        let Some(date) = date else { return Reading::Unclear(Question::Order) };
        dated.write_plain(date, plain);
        Reading::Rewritten
    }

    /// Why a column stays text, and the remedy.
    pub fn explain(&self, at: usize, name: &str, question: Question, value: &str) -> String {
        let column = self.columns.get(at).cloned().unwrap_or_default();
        match question {
            Question::List => {
                let may_be_fraction = self.mark.or(column.mark.flatten()).is_none();
                let or_decimal =
                    if may_be_fraction { format!(" or {}", setting("decimal", ',')) } else { String::new() };
                format!("`{value}` may be a list; if it is a number, set {}{or_decimal}", setting("thousands", ','))
            }
            Question::Sign => {
                format!("nothing shows that `{value}` is a negative number; if it is, set {}", declare_number(name))
            }
            Question::DecimalMark => {
                let (point, comma) = (setting("decimal", '.'), setting("decimal", ','));
                match self.mark.or(column.mark.flatten()) {
                    Some(mark) => format!(
                        "`{value}` is not written like the other numbers, whose decimal mark is `{}`; correct it, \
                         or set {} or `thousands` (--thousands)",
                        mark.decimal(),
                        setting("decimal", mark.other().decimal())
                    ),
                    None => format!(
                        "its values do not show how to read `{value}`; if it is a number, set {point} or {comma}"
                    ),
                }
            }
            Question::Order => {
                let remedy = format!("set {} or {}", setting("date_order", "dmy"), setting("date_order", "mdy"));
                match self.options.date_order.or(column.order.flatten()) {
                    Some(_) => format!("`{value}` is not in the order of the other dates; correct it, or {remedy}"),
                    None => {
                        format!("its values do not show whether day or month comes first, as in `{value}`; {remedy}")
                    }
                }
            }
        }
    }
}

/// The setting that makes numbers of a column's cells.
pub fn declare_number(name: &str) -> String {
    format!("`columns: {{{name}: {{type: double}}}}`, or another number type")
}

/// A cell that no inference may touch.
pub fn as_text(text: &str) -> Scalar<'_> {
    Scalar::new(Form::Typed(Type::Text), text)
}
