//! Rows of text in columns, aligned by their width on a terminal.

use unicode_width::UnicodeWidthStr;

use crate::printable;

/// A longer cell juts out, so that one value does not widen every row.
const WIDEST: usize = 100;

#[derive(Debug, Default)]
pub struct Grid {
    columns: Vec<Column>,
    rows: Vec<Vec<String>>,
}

#[derive(Debug, Default, Clone)]
struct Column {
    width: usize,
    is_right_aligned: bool,
}

impl Grid {
    pub fn new(header: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut grid = Self::default();
        grid.row(header);
        grid
    }

    #[must_use]
    pub fn right_aligned(mut self, columns: impl IntoIterator<Item = usize>) -> Self {
        for at in columns {
            if let Some(column) = self.columns.get_mut(at) {
                column.is_right_aligned = true;
            }
        }
        self
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells: Vec<String> = cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect();
        self.columns.resize(self.columns.len().max(cells.len()), Column::default());
        for (column, cell) in self.columns.iter_mut().zip(&cells) {
            column.width = column.width.max(cell.width().min(WIDEST));
        }
        self.rows.push(cells);
    }

    /// Takes the rows so far as lines. Later rows keep at least the same widths.
    pub fn take_lines(&mut self) -> Vec<String> {
        std::mem::take(&mut self.rows).iter().map(|cells| self.line(cells)).collect()
    }

    fn line(&self, cells: &[String]) -> String {
        let mut line = String::new();
        // Spaces are owed until text follows them, so that no line ends in padding.
        let mut owed = 0;
        for (column, cell) in self.columns.iter().zip(cells) {
            let padding = column.width.saturating_sub(cell.width());
            let (before, after) = if column.is_right_aligned { (padding, 0) } else { (0, padding) };
            owed += before;
            if !cell.is_empty() {
                line.extend([&" ".repeat(std::mem::take(&mut owed)), cell].map(String::as_str));
            }
            owed += after + 2;
        }
        line
    }
}
