//! Cells as Alluvion writes them in CSV, and names and texts as standard SQL writes them.

/// Writes null as nothing, and empty text as two quotes.
pub fn write_csv_cell(cell: Option<&str>, delimiter: char, quote: char, out: &mut String) {
    match cell {
        Some(text) if text.is_empty() || text.contains([delimiter, quote, '\n', '\r']) => {
            out.push(quote);
            out.extend(
                text.chars().flat_map(|letter| std::iter::repeat_n(letter, if letter == quote { 2 } else { 1 })),
            );
            out.push(quote);
        }
        other => out.push_str(other.unwrap_or_default()),
    }
}

pub fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
