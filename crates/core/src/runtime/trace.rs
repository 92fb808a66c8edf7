//! What the clients of databases and other programs tell `tracing`.

/// The target of the lines that another program has logged.
pub const PROGRAM_LOG: &str = "alluvion::program";

/// Logs a statement without its literals, which may be row values or secrets. `name_quote` is the quote for
/// identifiers.
pub fn trace_sql(system: &str, name_quote: char, sql: &str) {
    tracing::trace!("{system}: {}", without_literals(sql, name_quote));
}

/// Replaces literals with `?`. To be safe, it cuts the text at a comment, or at a literal whose end is uncertain.
fn without_literals(sql: &str, name_quote: char) -> String {
    const LONGEST: usize = 2000;
    let (mut shown, mut rest, mut is_in_name) = (String::new(), sql, false);
    while let Some(first) = rest.chars().next().filter(|_| shown.len() < LONGEST) {
        let after = &rest[first.len_utf8()..];
        let is_in_word = shown.ends_with(|last: char| last.is_alphanumeric() || last == '_' || last == '$');
        is_in_name ^= first == name_quote;
        let opening = Some(first).filter(|_| !is_in_name && first != name_quote);
        rest = match opening {
            Some('\'' | '"') => match after.split_once(first) {
                // Databases differ on whether a backslash escapes the quote.
                Some((literal, after)) if !literal.ends_with('\\') => after,
                _ => break,
            },
            Some(_) if ["--", "/*", "#"].iter().any(|comment| rest.starts_with(comment)) => break,
            Some('$') if !is_in_word && !after.starts_with(|next: char| next.is_ascii_digit()) => break,
            Some('0'..='9') if !is_in_word => {
                after.trim_start_matches(|next: char| next.is_alphanumeric() || next == '.')
            }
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
            (r#"SELECT "it's", 'secret' -- secret"#, r#"SELECT "it's", ? ..."#),
        ] {
            assert_eq!(without_literals(sql, '"'), shown);
        }
        assert_eq!(without_literals(r#"SELECT `a` <> "secret""#, '`'), "SELECT `a` <> ?");
    }
}
