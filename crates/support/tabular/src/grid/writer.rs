//! Gives a table's rows of data to the sink: checks each, and reads its cells.

use alluvion_core::text::count_of;
use alluvion_core::{Cells, Class, Error, Form, Naming, Records, Result, Scalar, Type, is_null_marker, numeral};

use super::evidence::Evidence;
use super::header::Header;
use super::row::{Fault, FilteredRows, Row, Rows};
use super::spelling::{self, Reading, Spellings};
use super::{Reopen, Style, declared_type, describe, may_be_data, totals};
use crate::{GridOptions, Names, RAISE_THE_LIMIT, RowSink, setting};

/// More than any destination takes: a header that wide is a file of another kind.
const MAX_COLUMNS: usize = 1 << 16;

#[derive(Default)]
struct Column {
    name: String,
    /// An unnamed column at the table's edge is left out until it has a value.
    is_shown: bool,
    declared: Option<Type>,
    has_warned: bool,
    /// In a sheet: the first row with a number stored as text, and whether any cell is no number at all.
    text_number_at: Option<u64>,
    has_other: bool,
}

pub struct Writer<'a, 's> {
    pub sink: &'a mut dyn RowSink<'s>,
    options: &'a GridOptions,
    style: Style,
    again: Option<Reopen<'a>>,
    spellings: Spellings<'a>,
    header: &'a Header,
    names: Names,
    columns: Vec<Column>,
    cells: Cells,
    /// The place of the first of these rows among the file's records.
    first_record: u64,
    plain: String,
    has_given_block: bool,
}

/// Why a cell makes its record bad, and the remedy.
type Refusal = (String, String);

impl<'a, 's> Writer<'a, 's> {
    pub fn new(
        sink: &'a mut dyn RowSink<'s>,
        options: &'a GridOptions,
        style: Style,
        again: Option<Reopen<'a>>,
        header: &'a Header,
        sample: &[Row],
    ) -> Result<Self> {
        let mut writer = Self {
            sink,
            options,
            style,
            again,
            spellings: Spellings::new(options, style, again.is_some())?,
            header,
            names: Names::default(),
            columns: Vec::new(),
            cells: Cells::new([].into()),
            first_record: 1,
            plain: String::new(),
            has_given_block: false,
        };
        writer.lay_out(&Vec::from_iter(sample.iter().filter(|row| may_be_data(header, row))))?;
        Ok(writer)
    }

    fn lay_out(&mut self, sample: &[&Row]) -> Result<()> {
        let header = &self.header.names;
        let mut width = match header.len() {
            0 if self.options.ragged == Some(true) => sample.iter().map(|row| row.len()).max().unwrap_or(0),
            0 => sample.first().map_or(0, |row| row.len()),
            width => width,
        };
        if width > MAX_COLUMNS {
            let hint = "check `format` (--format) and `delimiter` (--delimiter)";
            return Err(Error::data(format!("{} has {width} columns", self.sink.shown())).hint(hint));
        }
        // Some programs end every row but the header with a delimiter.
        width += usize::from(
            !sample.is_empty() && sample.iter().all(|row| row.len() == width + 1 && row.form(width).is_none()),
        );
        self.names.claim_all(self.sink.source_columns());
        let named = header.filled().next().unwrap_or(0)..header.extent();
        let written: Vec<&str> = (0..width).map(|at| header.text(at)).collect();
        for (at, name) in self.names.claim_all(&written).into_iter().enumerate() {
            self.add_column(name, named.contains(&at));
        }
        self.renew_cells();
        for row in sample {
            if self.misfit(row).is_none() && self.observe(row) {
                self.show_columns_of(row)?;
            }
        }
        self.note_escapes(sample);
        Ok(())
    }

    /// Records the row's spellings, and returns true, unless it is a row of totals. Its label would make a column of
    /// numbers look like text.
    fn observe(&mut self, row: &Row) -> bool {
        let is_data = !totals::is_labelled(row);
        if is_data {
            self.spellings.observe(row);
        }
        is_data
    }

    fn note_escapes(&mut self, sample: &[&Row]) {
        let is_tabbed = self.style == Style::Delimited(b'\t');
        let is_escaped =
            |cell: &str| cell == r"\N" || (is_tabbed && [r"\n", r"\t", r"\\"].iter().any(|it| cell.contains(it)));
        let found = sample.iter().find(|row| (0..row.len()).any(|at| is_escaped(row.text(at))));
        if let Some(row) = found.filter(|_| self.options.escape.is_none() && self.style != Style::Sheet) {
            let message = format!(
                r"backslashes are kept as text; if this is a dump in which \n is a line end and \N null, set {}",
                setting("escape", '\\')
            );
            self.sink.note("escape", Some(row.number), message);
        }
    }

    fn add_column(&mut self, name: String, is_shown: bool) {
        let declared = declared_type(self.sink.table(), &name);
        let declared = declared.or((self.options.all_text == Some(true)).then_some(Type::Text));
        let evidence = self.sink.evidence().of(&name);
        let is_settled = self.options.date_order.is_some() || self.options.decimal.is_some();
        let declared = declared.or((evidence.is_text_key && !is_settled).then_some(Type::Text));
        self.spellings.introduce(self.columns.len(), evidence, declared);
        self.columns.push(Column { name, is_shown, declared, ..Column::default() });
    }

    fn renew_cells(&mut self) {
        self.cells =
            Cells::new(self.columns.iter().filter(|it| it.is_shown).map(|column| column.name.clone()).collect());
    }

    fn show_columns_of(&mut self, row: &Row) -> Result<()> {
        let is_new = |columns: &[Column], at: usize| columns.get(at).is_none_or(|it| !it.is_shown) && row.is_filled(at);
        if !(0..row.len()).any(|at| is_new(&self.columns, at)) {
            return Ok(());
        }
        self.flush()?;
        for at in self.columns.len()..row.extent() {
            let name = self.names.claim("", at);
            self.add_column(name, false);
        }
        row.filled().for_each(|at| self.columns[at].is_shown = true);
        self.renew_cells();
        Ok(())
    }

    /// Why the row does not have the table's width.
    pub fn misfit(&self, row: &Row) -> Option<String> {
        let needed = match self.header.names.len() {
            _ if self.options.ragged == Some(true) => 0,
            0 => self.columns.len(),
            _ => self.columns.iter().rposition(|column| column.is_shown).map_or(0, |last| last + 1),
        };
        if self.style == Style::Sheet || (needed..=self.columns.len()).contains(&row.len()) {
            return None;
        }
        let (model, width) = match self.header.names.len() {
            0 => ("the first row", self.columns.len()),
            width => ("the header", width),
        };
        Some(format!("the row has {}, but {model} has {width}", count_of(row.len(), "cell")))
    }

    /// The empty rows above this one. In a file of one column, that is how a null is written.
    pub fn empty_rows(&mut self, below: &Row, record: u64) -> Result<()> {
        let (first, mut null) = (below.number - below.empty_above, Row::default());
        if self.cells.header().len() != 1 || !self.sink.table().key.is_empty() {
            self.sink.left_out("with no value", first, below.empty_above);
            return Ok(());
        }
        (first..below.number).try_for_each(|number| {
            null.reset(number);
            self.push(&null, record)
        })
    }

    /// `record` is the row's place among those of the file.
    pub fn write(&mut self, row: &Row, record: u64) -> Result<()> {
        if let Some(fault) = row.fault {
            if fault == Fault::UnclosedQuote {
                self.sink.unfinished(row.number);
            }
            let (reason, hint) = describe(fault);
            return self.refuse(row, reason.into(), hint);
        }
        if let Some(reason) = self.misfit(row) {
            let hint = if row.len() > self.columns.len() {
                "quote cells that hold the delimiter, or set `delimiter` (--delimiter) or `skip_rows` (--skip-rows)"
            } else {
                "the row may be cut off; if rows are short by design, set `ragged: true` (--ragged), and for a note below the \
                 table `skip_footer` (--skip-footer)"
            };
            if row.ends_file && row.len() < self.columns.len() {
                self.sink.unfinished(row.number);
            }
            return self.refuse(row, reason, hint);
        }
        self.show_columns_of(row)?;
        self.push(row, record)
    }

    fn push(&mut self, row: &Row, record: u64) -> Result<()> {
        // `source_columns` numbers a block's records one after the other.
        if !self.sink.source_columns().is_empty() && record != self.first_record + self.cells.numbers().len() as u64 {
            self.flush()?;
        }
        if self.cells.numbers().is_empty() {
            self.first_record = record;
        }
        for at in 0..self.columns.len() {
            if self.columns[at].is_shown
                && let Some((reason, hint)) = self.add_cell(row, at)?
            {
                self.cells.abandon_row();
                return self.refuse(row, reason, &hint);
            }
        }
        self.cells.end_row(row.number);
        if self.cells.is_full() { self.flush() } else { Ok(()) }
    }

    fn refuse(&mut self, row: &Row, reason: String, hint: &str) -> Result<()> {
        self.flush()?;
        if row.fault == Some(Fault::TooLarge) {
            return self.sink.too_large(row.number, &format!("check for an unclosed quote, or {RAISE_THE_LIMIT}"));
        }
        if row.ends_file {
            self.sink.cut_off();
        }
        let delimiter = if let Style::Delimited(delimiter) = self.style { char::from(delimiter) } else { ',' };
        self.sink.bad_record(row.number, reason, Some(row.written(delimiter)), hint)
    }

    /// The config may name the column as it is written, or in snake case.
    fn has_name(&self, at: usize, is_it: impl Fn(&str) -> bool) -> bool {
        is_it(&self.columns[at].name) || is_it(&Naming::Snake.apply(&self.columns[at].name))
    }

    fn add_cell(&mut self, row: &Row, at: usize) -> Result<Option<Refusal>> {
        let table = self.sink.table();
        let is_loaded = |name: &str| table.selection.keeps(name);
        if row.is_unsolved(at) {
            let is_excluded = self.has_name(at, |name| table.selection.exclude.iter().any(|own| own == name));
            if !is_excluded && self.has_name(at, is_loaded) {
                let reason = format!("the formula in `{}` has no stored result", self.columns[at].name);
                let hint = "open the workbook in a spreadsheet program and save it, or `exclude` the column";
                return Ok(Some((reason, hint.into())));
            }
        }
        let Some(mut cell) = self.spellings.cell(row, at).filter(|_| !row.is_unsolved(at)) else {
            self.cells.push(None);
            return Ok(None);
        };
        let column = &mut self.columns[at];
        let may_be_null = column.declared.map_or(!self.spellings.has_text(at), |ty| ty != Type::Text);
        if may_be_null && is_null_marker(cell.text) {
            self.cells.push(Some(Scalar::new(Form::Marker, cell.text)));
            return Ok(None);
        }
        let is_text = cell.form == Form::String;
        if self.style == Style::Sheet && !column.has_other && cell.form != Form::Number {
            column.has_other = !is_text || numeral::parse(cell.text.trim()).is_none();
            column.text_number_at.get_or_insert(row.number);
        }
        if self.options.all_text == Some(true) && column.declared == Some(Type::Text) {
            cell = spelling::as_text(cell.text);
        }
        if column.declared == Some(Type::Text) || (self.style == Style::Sheet && !is_text) {
            self.cells.push(Some(cell));
            return Ok(None);
        }
        if column.declared.is_some_and(Type::is_number) {
            cell.form = Form::Bare;
        }
        let value = match self.spellings.read(at, cell.text, cell.form == Form::Bare, &mut self.plain) {
            Reading::Rewritten if self.plain != cell.text => {
                Scalar { text: &self.plain, spelling: Some(cell.text), ..cell }
            }
            Reading::AsWritten | Reading::Rewritten => cell,
            Reading::Unclear(question) => {
                let is_told = std::mem::replace(&mut column.has_warned, true) || self.spellings.has_text(at);
                let (name, declared) = (column.name.clone(), column.declared);
                if declared.is_some() || !is_told {
                    // Messages are stored, and so must not show what the config hides.
                    let shown = if table.selection.is_everything() { cell.text.trim() } else { "a value" };
                    let why = self.spellings.explain(at, &name, question, shown);
                    if let Some(ty) = declared {
                        let reason =
                            format!("`{name}` is declared as {ty}, but has a value that can be read in two ways");
                        return Ok(Some((reason, why)));
                    }
                    self.sink.stays_text(&name);
                    let is_text_key = self.has_name(at, |name| table.key.iter().any(|key| key == name));
                    self.sink.evidence().learn(&name, Evidence { is_text_key, ..Evidence::default() });
                    note_text_column(self.sink, &name, row.number, &why);
                }
                spelling::as_text(cell.text)
            }
            Reading::NeedsEvidence => {
                self.look_further()?;
                return self.add_cell(row, at);
            }
        };
        self.cells.push(Some(value));
        Ok(None)
    }

    /// Observes the whole file, once, for what the rows so far have left open.
    fn look_further(&mut self) -> Result<()> {
        self.spellings.can_look_further = false;
        let Some(again) = self.again else { return Ok(()) };
        let looked = again(&mut |rows| {
            let (mut rows, mut row) = (FilteredRows::new(rows, self.options), Row::default());
            while rows.next(&mut row)? {
                self.sink.stop().check()?;
                if row.number > self.header.last_number()
                    && may_be_data(self.header, &row)
                    && self.misfit(&row).is_none()
                {
                    self.observe(&row);
                }
            }
            Ok(())
        });
        // A fault in the data is reported when the real read gets there, after those before it.
        looked.or_else(|error| if error.class == Class::Data { Ok(()) } else { Err(error) })
    }

    fn flush(&mut self) -> Result<()> {
        if self.cells.numbers().is_empty() {
            return Ok(());
        }
        self.has_given_block = true;
        let empty = Cells::new(self.cells.header().clone());
        self.sink.block(Records::Cells(std::mem::replace(&mut self.cells, empty)), self.first_record)
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        for (at, column) in self.columns.iter().enumerate().filter(|(at, _)| !self.spellings.has_text(*at)) {
            self.sink.evidence().learn(&column.name, self.spellings.evidence(at));
        }
        for column in self.columns.iter().filter(|column| !column.has_other && column.declared.is_none()) {
            if let Some(number) = column.text_number_at {
                let remedy = spelling::declare_number(&column.name);
                let why = format!("it has numbers that are stored as text; to convert them, set {remedy}");
                note_text_column(self.sink, &column.name, number, &why);
            }
        }
        if self.has_given_block { Ok(()) } else { self.sink.block(Records::Cells(self.cells), 1) }
    }
}

fn note_text_column(sink: &mut dyn RowSink<'_>, name: &str, number: u64, why: &str) {
    sink.note(&format!("text {name}"), Some(number), format!("the column `{name}` stays text: {why}"));
}
