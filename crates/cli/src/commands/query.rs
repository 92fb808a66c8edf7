//! `query`: a result as a table, CSV or JSON, printed while it streams in.

use alluvion::RunOptions;
use alluvion_console::{Console, Grid, run_options};
use alluvion_core::text::count_of;
use alluvion_core::{CellKind, Class, Error, QueryOutput, Result, Stop, write_csv_cell};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::args::{QueryArgs, QueryFormat};

/// Rows are held back until they come to this much. A table's columns are as wide as the rows seen so far need.
const HELD_BYTES: usize = 1 << 20;

pub fn query(args: &QueryArgs, stop: &Stop, console: &mut Console) -> Result<()> {
    args.ssh.check_places(false, true)?;
    let destination = args.ssh.destination(&args.destination)?;
    let mut printer = Printer { console, format: args.format, held: Held::default(), json_keys: Vec::new(), rows: 0 };
    match destination.query(&args.sql, &RunOptions { memory: args.memory.memory, ..run_options(stop) }, &mut printer) {
        Err(_) if printer.console.is_closed() => {}
        Err(failure) => return Err(failure),
        Ok(()) => printer.finish(),
    }
    Ok(())
}

struct Printer<'a> {
    console: &'a mut Console,
    format: QueryFormat,
    held: Held,
    /// Each column's name as a JSON string, and whether its cells are text.
    json_keys: Vec<(String, bool)>,
    rows: usize,
}

/// The rows that are not printed yet: in the grid for a table, and else as text.
#[derive(Default)]
struct Held {
    grid: Grid,
    text: String,
    bytes: usize,
}

impl Held {
    fn take(&mut self) -> String {
        self.bytes = 0;
        self.text.extend(self.grid.take_lines().into_iter().map(|line| line + "\n"));
        std::mem::take(&mut self.text)
    }
}

impl QueryOutput for Printer<'_> {
    fn columns(&mut self, columns: &[(String, CellKind)]) -> Result<()> {
        let names = columns.iter().map(|(name, _)| name.as_str());
        match self.format {
            QueryFormat::Table => {
                let numbers = (0..columns.len()).filter(|&at| columns[at].1.is_number());
                self.held.grid = Grid::new(names).right_aligned(numbers);
            }
            QueryFormat::Csv => write_csv_row(&names.map(Some).collect::<Vec<_>>(), &mut self.held.text),
            QueryFormat::Json => {
                let keys = names.map(|name| Value::from(name).to_string());
                let is_bare = |kind: CellKind| kind.is_number() || matches!(kind, CellKind::Boolean | CellKind::Json);
                self.json_keys = keys.zip(columns.iter().map(|(_, kind)| !is_bare(*kind))).collect();
            }
            QueryFormat::Typed => self.held.text = format!("{}\n", json!(columns)),
        }
        Ok(())
    }

    fn row(&mut self, cells: &[Option<&str>]) -> Result<()> {
        match self.format {
            QueryFormat::Table => self.held.grid.row(cells.iter().map(|cell| cell.unwrap_or("NULL"))),
            QueryFormat::Csv => write_csv_row(cells, &mut self.held.text),
            QueryFormat::Json => self.write_json_row(cells),
            QueryFormat::Typed => self.held.text += &format!("{}\n", json!(cells)),
        }
        self.rows += 1;
        self.held.bytes += cells.iter().map(|cell| size_of::<String>() + cell.map_or(0, str::len)).sum::<usize>();
        if self.held.bytes >= HELD_BYTES {
            self.console.write(self.held.take().as_bytes());
        }
        if self.console.is_closed() { Err(Error::new(Class::Stopped, "nobody reads the result")) } else { Ok(()) }
    }
}

impl Printer<'_> {
    fn write_json_row(&mut self, cells: &[Option<&str>]) {
        let json = &mut self.held.text;
        json.push_str(if self.rows > 0 { ",\n{" } else { "[\n{" });
        for (at, ((key, is_text), cell)) in self.json_keys.iter().zip(cells).enumerate() {
            json.extend([if at > 0 { "," } else { "" }, key, ":"]);
            match cell {
                None => json.push_str("null"),
                // The text goes through as it is, so numbers stay exact. What JSON lacks (nan, inf) becomes a string.
                Some(text) if !is_text && serde_json::from_str::<IgnoredAny>(text).is_ok() => json.push_str(text),
                Some(text) => json.push_str(&Value::from(*text).to_string()),
            }
        }
        json.push('}');
    }

    fn finish(mut self) {
        let end = match self.format {
            QueryFormat::Table => &format!("({})\n", count_of(self.rows, "row")),
            QueryFormat::Csv | QueryFormat::Typed => "",
            QueryFormat::Json if self.rows > 0 => "\n]\n",
            QueryFormat::Json => "[]\n",
        };
        self.console.write((self.held.take() + end).as_bytes());
    }
}

/// Written here because the `csv` crate cannot quote empty text while it leaves null bare.
fn write_csv_row(cells: &[Option<&str>], csv: &mut String) {
    for (at, cell) in cells.iter().enumerate() {
        if at > 0 {
            csv.push(',');
        }
        write_csv_cell(*cell, ',', '"', csv);
    }
    csv.push('\n');
}
