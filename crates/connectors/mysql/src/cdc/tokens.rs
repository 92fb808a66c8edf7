//! Splits SQL into words, as the server does.

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    /// A keyword or a name, and whether it stood in quotes.
    Word(String, bool),
    Text(String),
    Sign(char),
}

/// What the meaning of a statement's text depends on.
#[derive(Debug, Clone, Copy)]
pub struct Syntax {
    pub is_mariadb: bool,
    /// False under NO_BACKSLASH_ESCAPES.
    pub has_escapes: bool,
}

impl Syntax {
    pub fn of(is_mariadb: bool) -> Self {
        Self { is_mariadb, has_escapes: true }
    }
}

/// Drops comments, except executable ones such as `/*!50100 ... */`. The server logs one that it skipped because of its
/// version as a plain comment.
pub fn tokens(sql: &str, syntax: Syntax) -> impl Iterator<Item = Token> {
    let (mut rest, mut is_in_code) = (sql, false);
    let is_blank = |letter: char| letter == ' ' || letter.is_ascii_control();
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_' || letter == '$' || !letter.is_ascii();
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start_matches(is_blank);
            let first = rest.chars().next()?;
            let has_dashes = rest.strip_prefix("--").is_some_and(|after| after.chars().next().is_none_or(is_blank));
            if let Some(code) = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!").filter(|_| syntax.is_mariadb)) {
                let digits = code.bytes().take_while(u8::is_ascii_digit).count();
                (rest, is_in_code) = (&code[if digits < 5 { 0 } else { digits.min(6) }..], true);
            } else if let Some(after) = rest.strip_prefix("*/").filter(|_| is_in_code) {
                (rest, is_in_code) = (after, false);
            } else if let Some(comment) = rest.strip_prefix("/*") {
                rest = comment.split_once("*/").map_or("", |(_, after)| after);
            } else if first == '#' || has_dashes {
                rest = rest.split_once('\n').map_or("", |(_, after)| after);
            } else if matches!(first, '`' | '"' | '\'') {
                let text = quoted(&mut rest, first, syntax.has_escapes);
                return Some(if first == '\'' { Token::Text(text) } else { Token::Word(text, true) });
            } else {
                let length = rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len());
                let (taken, after) = rest.split_at(length.max(first.len_utf8()));
                rest = after;
                return Some(if length > 0 { Token::Word(taken.to_owned(), false) } else { Token::Sign(first) });
            }
        }
    })
}

fn quoted(rest: &mut &str, quote: char, has_escapes: bool) -> String {
    let (mut text, mut letters) = (String::new(), rest[1..].chars());
    while let Some(letter) = letters.next() {
        match letter {
            '\\' if has_escapes && quote != '`' => text.extend(letters.next()),
            _ if letter == quote && !letters.as_str().starts_with(quote) => break,
            _ if letter == quote => text.extend(letters.next()),
            _ => text.push(letter),
        }
    }
    *rest = letters.as_str();
    text
}

impl Token {
    /// In upper case; empty for anything but a bare word.
    pub fn keyword(&self) -> String {
        if let Self::Word(word, false) = self { word.to_uppercase() } else { String::new() }
    }

    pub fn word(&self) -> Option<&str> {
        if let Self::Word(word, _) = self { Some(word) } else { None }
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        matches!(self, Self::Word(word, false) if keywords.iter().any(|keyword| keyword.eq_ignore_ascii_case(word)))
    }
}

pub fn has_any(tokens: &[Token], keywords: &[&str]) -> bool {
    tokens.iter().any(|token| token.is_any(keywords))
}

/// Strips any of these keywords from the start.
pub fn without<'t>(tokens: &'t [Token], keywords: &[&str]) -> &'t [Token] {
    &tokens[tokens.iter().take_while(|token| token.is_any(keywords)).count()..]
}

fn depth_change(token: &Token) -> i32 {
    i32::from(*token == Token::Sign('(')) - i32::from(*token == Token::Sign(')'))
}

/// Splits at the commas outside parentheses.
pub fn items(tokens: &[Token]) -> impl Iterator<Item = &[Token]> {
    let mut depth = 0;
    tokens.split(move |token| {
        depth += depth_change(token);
        depth == 0 && *token == Token::Sign(',')
    })
}

/// Splits into the contents of the leading parentheses, if there are any, and the rest.
pub fn enclosed(tokens: &[Token]) -> (&[Token], &[Token]) {
    let mut depth = 0;
    let end = tokens.iter().position(|token| {
        depth += depth_change(token);
        depth <= 0
    });
    end.filter(|end| *end > 0).map_or((&[], tokens), |end| (&tokens[1..end], &tokens[end + 1..]))
}
