//! `query`: a result as a table, CSV or JSON, printed while it streams in.

use alluvion::{DestinationSpec, RunOptions};
use alluvion_console::{Console, Grid, run_options};
use alluvion_core::text::count_of;
use alluvion_core::{CellKind, Class, Error, QueryOutput, Result, Stop, write_csv_cell};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::args::{QueryArgs, QueryFormat};

/// Rows are held back until they come to this much. A table's columns are as wide as the rows seen so far need.
const HELD_BYTES: usize = 1 << 20;

pub fn query(args: &QueryArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    let destination = DestinationSpec::from_argument(&args.destination)?;
    let format: Box<dyn Format> = match args.format {
        QueryFormat::Table => Box::<Table>::default(),
        QueryFormat::Csv => Box::<Csv>::default(),
        QueryFormat::Json => Box::<Json>::default(),
    };
    let mut printer = Printer { console, format, rows: 0, held_bytes: 0 };
    match destination.query(&args.sql, &RunOptions { memory: args.memory.memory, ..run_options(stop) }, &mut printer) {
        Err(_) if printer.console.is_closed() => {}
        Err(failure) => return Err(failure),
        Ok(()) => {
            let rest = printer.format.take() + &printer.format.end(printer.rows);
            printer.console.write(rest.as_bytes());
        }
    }
    Ok(())
}

trait Format {
    fn start(&mut self, columns: &[(String, CellKind)]);

    fn row(&mut self, cells: &[Option<&str>]);

    /// Takes the text of what has been given so far.
    fn take(&mut self) -> String;

    fn end(&self, rows: usize) -> String;
}

struct Printer<'a> {
    console: &'a mut Console,
    format: Box<dyn Format>,
    rows: usize,
    held_bytes: usize,
}

impl QueryOutput for Printer<'_> {
    fn columns(&mut self, columns: &[(String, CellKind)]) -> Result<()> {
        self.format.start(columns);
        Ok(())
    }

    fn row(&mut self, cells: &[Option<&str>]) -> Result<()> {
        self.format.row(cells);
        self.rows += 1;
        self.held_bytes += cells.iter().map(|cell| size_of::<String>() + cell.map_or(0, str::len)).sum::<usize>();
        if self.held_bytes >= HELD_BYTES {
            self.held_bytes = 0;
            self.console.write(self.format.take().as_bytes());
        }
        if self.console.is_closed() { Err(Error::new(Class::Stopped, "nobody reads the result")) } else { Ok(()) }
    }
}

#[derive(Default)]
struct Table(Grid);

impl Format for Table {
    fn start(&mut self, columns: &[(String, CellKind)]) {
        let numbers = (0..columns.len()).filter(|&at| matches!(columns[at].1, CellKind::Number));
        self.0 = Grid::new(columns.iter().map(|(name, _)| name)).right_aligned(numbers);
    }

    fn row(&mut self, cells: &[Option<&str>]) {
        self.0.row(cells.iter().map(|cell| cell.unwrap_or("NULL")));
    }

    fn take(&mut self) -> String {
        self.0.take_lines().into_iter().map(|line| line + "\n").collect()
    }

    fn end(&self, rows: usize) -> String {
        format!("({})\n", count_of(rows, "row"))
    }
}

/// Written here because the `csv` crate cannot quote empty text while it leaves null bare.
#[derive(Default)]
struct Csv(String);

impl Format for Csv {
    fn start(&mut self, columns: &[(String, CellKind)]) {
        self.row(&columns.iter().map(|(name, _)| Some(name.as_str())).collect::<Vec<_>>());
    }

    fn row(&mut self, cells: &[Option<&str>]) {
        for (at, cell) in cells.iter().enumerate() {
            if at > 0 {
                self.0.push(',');
            }
            write_csv_cell(*cell, ',', '"', &mut self.0);
        }
        self.0.push('\n');
    }

    fn take(&mut self) -> String {
        std::mem::take(&mut self.0)
    }

    fn end(&self, _: usize) -> String {
        String::new()
    }
}

#[derive(Default)]
struct Json {
    /// Each column's name as a JSON string, and whether its cells are text.
    columns: Vec<(String, bool)>,
    text: String,
    has_rows: bool,
}

impl Format for Json {
    fn start(&mut self, columns: &[(String, CellKind)]) {
        let column = |(name, kind): &(String, CellKind)| (Value::from(&**name).to_string(), *kind == CellKind::Text);
        self.columns = columns.iter().map(column).collect();
    }

    fn row(&mut self, cells: &[Option<&str>]) {
        self.text.push_str(if std::mem::replace(&mut self.has_rows, true) { ",\n{" } else { "[\n{" });
        for (at, ((key, is_text), cell)) in self.columns.iter().zip(cells).enumerate() {
            self.text.extend([if at > 0 { "," } else { "" }, key, ":"]);
            match cell {
                None => self.text.push_str("null"),
                // The text goes through as it is, so numbers stay exact. What JSON lacks (nan, inf) becomes a string.
                Some(text) if !is_text && serde_json::from_str::<IgnoredAny>(text).is_ok() => self.text.push_str(text),
                Some(text) => self.text.push_str(&Value::from(*text).to_string()),
            }
        }
        self.text.push('}');
    }

    fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
    }

    fn end(&self, _: usize) -> String {
        if self.has_rows { "\n]\n" } else { "[]\n" }.to_owned()
    }
}
