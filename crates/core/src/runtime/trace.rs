//! What the clients of databases and other programs tell `tracing`.

/// The target of the lines that another program has logged.
pub const PROGRAM_LOG: &str = "alluvion::program";

/// Logs a statement without its literals, which may be row values or secrets.
pub fn trace_sql(system: &str, sql: &str) {
    tracing::trace!("{system}: {}", without_literals(sql));
}

fn without_literals(sql: &str) -> String {
    const LONGEST: usize = 2000;
    let (mut shown, mut rest) = (String::new(), sql);
    while let Some(first) = rest.chars().next().filter(|_| shown.len() < LONGEST) {
        let after = &rest[first.len_utf8()..];
        let is_in_word = shown.ends_with(|last: char| last.is_alphanumeric() || last == '_' || last == '$');
        rest = match first {
            '\'' => match after.split_once('\'') {
                // Databases differ on whether a backslash escapes the quote, so the literal's end is unknown.
                Some((literal, after)) if !literal.ends_with('\\') => after,
                _ => break,
            },
            '$' if !is_in_word && !after.starts_with(|next: char| next.is_ascii_digit()) => break,
            '0'..='9' if !is_in_word => after.trim_start_matches(|next: char| next.is_alphanumeric() || next == '.'),
            _ => {
                shown.extend((!first.is_whitespace()).then_some(first).or((!shown.ends_with(' ')).then_some(' ')));
                rest = after;
                continue;
            }
        };
        shown.extend((!shown.ends_with('?')).then_some('?'));
    }
    shown + if rest.is_empty() { "" } else { "..." }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_literal_is_shown() {
        for (sql, shown) in [
            (
                "SELECT a1 FROM t\n  WHERE b = 'it''s' AND c > 12.5e3 AND d = $1",
                "SELECT a1 FROM t WHERE b = ? AND c > ? AND d = $1",
            ),
            ("SELECT 0x61, x'62'", "SELECT ?, x?"),
            (r"SELECT 'a\'secret', 1", "SELECT ..."),
            ("SELECT $x$secret$x$", "SELECT ..."),
        ] {
            assert_eq!(without_literals(sql), shown);
        }
    }
}
