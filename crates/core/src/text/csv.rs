//! A cell as Alluvion writes CSV: null is nothing, and empty text is two quotes.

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
