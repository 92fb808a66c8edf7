//! Hides what may be a secret before a message or a line of the project file is shown.

use serde_json::Value;

use crate::Error;

const HIDDEN: &str = "***";

/// A name that ends in one of these, whatever its case and punctuation, is followed by a secret.
const SECRET_NAMES: [&str; 18] = [
    "password",
    "passwd",
    "pass",
    "pwd",
    "passphrase",
    "secret",
    "token",
    "credentials",
    "apikey",
    "accesskey",
    "privatekey",
    "secretkey",
    "authorization",
    "bearer",
    "accountkey",
    "saskey",
    "masterkey",
    "routingkey",
];

/// Hides the passwords in URLs and in `password=...`.
pub fn in_message(message: &str) -> String {
    let hide = |line: &str| {
        let line = without_logins(line, end_of_login);
        let mut shown = String::new();
        let mut rest = line.as_str();
        while let Some(start) = secret_values(rest).find(|&start| !rest[start..].starts_with(' ')) {
            let value = &rest[start..];
            let end = match value.chars().next() {
                Some(quote @ ('\'' | '"')) => value[1..].find(quote).map(|at| at + 2),
                _ => value.find([' ', '&', ';', '`']),
            };
            shown.extend([&rest[..start], HIDDEN]);
            rest = &value[end.unwrap_or(value.len())..];
        }
        shown + rest
    };
    message.split('\n').map(hide).collect::<Vec<_>>().join("\n")
}

/// An error's text and its hint, fit to be shown anywhere.
pub fn shown(error: &Error) -> (String, Option<String>) {
    (in_message(&error.to_string()), error.hint.as_deref().map(in_message))
}

/// The line may not parse, so the end of a secret in it is unknown, and all that follows its name is hidden.
pub fn in_config_line(line: &str) -> String {
    let line = without_logins(line, |text, _| text.rsplit_once(", ssh: ").map_or(text, |(url, _)| url).rfind('@'));
    let start = secret_values(&line).find(|&start| !line[start..].trim().is_empty());
    match start {
        Some(start) => format!("{}{HIDDEN}", &line[..line.len() - line[start..].trim_start().len()]),
        None => line,
    }
}

/// Puts `${NAME}` back where a message repeats a value from the environment.
pub fn without_variable(message: &str, name: &str, value: &str) -> String {
    replace_word(message, value, &format!("${{{name}}}"))
}

fn replace_word(message: &str, value: &str, stand_in: &str) -> String {
    let mut shown = String::new();
    let mut copied = 0;
    for (start, _) in message.match_indices(value).filter(|_| !value.is_empty()) {
        let end = start + value.len();
        // A short value also turns up inside the message's own words.
        let is_in_word =
            message[..start].ends_with(char::is_alphanumeric) || message[end..].starts_with(char::is_alphanumeric);
        if value.len() > 5 || !is_in_word {
            shown.extend([&message[copied..start], stand_in]);
            copied = end;
        }
    }
    shown + &message[copied..]
}

/// The values in a program's config that are secrets, by their keys.
pub fn in_json(config: &Value) -> Vec<String> {
    let of_entry = |(key, value): (&String, &Value)| match value {
        Value::String(text) if is_secret_name(key) => vec![text.clone()],
        Value::Number(number) if is_secret_name(key) => vec![number.to_string()],
        _ => in_json(value),
    };
    match config {
        Value::Object(entries) => entries.iter().flat_map(of_entry).collect(),
        Value::Array(items) => items.iter().flat_map(in_json).collect(),
        _ => Vec::new(),
    }
}

/// Like [`in_message`], and also hides these values.
pub fn without(message: &str, secrets: &[String]) -> String {
    let parts = secrets.iter().flat_map(|secret| secret.lines());
    in_message(&parts.fold(message.to_owned(), |message, secret| replace_word(&message, secret, HIDDEN)))
}

pub fn is_secret_name(word: &str) -> bool {
    let name = word.to_lowercase().replace(['_', '-'], "");
    SECRET_NAMES.iter().any(|secret| name.ends_with(secret))
}

/// Where values start that follow a secret's name and `:` or `=`.
fn secret_values(text: &str) -> impl Iterator<Item = usize> {
    text.match_indices([':', '=']).filter_map(|(at, _)| {
        let before = text[..at].trim_end_matches([' ', '"', '\'']);
        let word = before.rsplit(|c: char| !(c.is_alphanumeric() || c == '_' || c == '-')).next()?;
        // dbt ends with its count of tests: `PASS=16 WARN=0`.
        let is_count = text[at + 1..].trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(" WARN=");
        (is_secret_name(word) && !is_count).then_some(at + 1)
    })
}

/// Hides the password of each URL, and of each `user:password@host`.
fn without_logins(line: &str, end_of_login: fn(&str, bool) -> Option<usize>) -> String {
    let mut parts = line.split("://");
    let first = parts.next().unwrap_or_default();
    let (mut shown, mut before) = (without_bare_logins(first), first);
    for part in parts {
        let is_web = before.ends_with("http") || before.ends_with("https");
        shown += "://";
        shown += &match end_of_login(part, is_web) {
            // Without a password, the user's name may be a token.
            Some(end) => {
                let start = part[..end].find(':').map_or(0, |colon| colon + 1);
                format!("{}{HIDDEN}{}", &part[..start], after_word(&part[end..]))
            }
            None => after_word(part),
        };
        before = part;
    }
    shown
}

/// Keeps the first word, which is the rest of a URL.
fn after_word(text: &str) -> String {
    let (word, rest) = text.split_at(text.find(' ').unwrap_or(text.len()));
    word.to_owned() + &without_bare_logins(rest)
}

fn without_bare_logins(text: &str) -> String {
    let hide = |word: &str| {
        let (login, host) = word.rsplit_once('@')?;
        let (user, _) = login.split_once(':').filter(|(user, _)| user.ends_with(char::is_alphanumeric))?;
        Some(format!("{user}:{HIDDEN}@{host}"))
    };
    text.split(' ').map(|word| hide(word).unwrap_or_else(|| word.to_owned())).collect::<Vec<_>>().join(" ")
}

/// Where the `@` is that ends the login of the URL with which the text starts, after its scheme. A password may hold any
/// character unescaped, also `@`, `/` and spaces, so in doubt it runs further.
fn end_of_login(text: &str, is_web: bool) -> Option<usize> {
    let ats = || text.match_indices('@').map(|(at, _)| at);
    let authority = text.split(['/', '?', '#', ' ']).next().unwrap_or_default();
    if !authority.contains('@') {
        let (_, port) = authority.rsplit(']').next()?.split_once(':')?;
        let port = port.trim_end_matches(|letter: char| letter.is_ascii_punctuation());
        if port.bytes().all(|byte| byte.is_ascii_digit()) {
            // A password may start with digits, and then only looks like a port.
            let has_path = text[authority.len()..].starts_with('/');
            let is_login = |at: &usize| {
                let (login, has_address) = (&text[..*at], starts_with_address(&text[at + 1..]));
                let could_be = if is_web { !has_path && has_address } else { has_address || !login.contains('=') };
                could_be && login.split(' ').count() <= 2
            };
            return ats()
                .filter(is_login)
                .rfind(|at| !text[..*at].contains(' ') || starts_with_address(&text[at + 1..]));
        }
    }
    let Some(at) = ats().rfind(|at| starts_with_address(&text[at + 1..])) else {
        let ends_word = |at: &usize| !text[..*at].ends_with([' ', '`', '"', '\'']);
        return ats().rfind(ends_word).or_else(|| ats().next());
    };
    let rest_of_url = text[at..].split([' ', '=']).next().unwrap_or_default();
    rest_of_url.rfind('@').map(|later| at + later)
}

/// Whether it starts with a host that has a port, a path or a query, as that of an e-mail address has not.
fn starts_with_address(text: &str) -> bool {
    let rest = text.trim_start_matches(|letter: char| letter.is_alphanumeric() || "-._".contains(letter));
    let has_port = rest.strip_prefix(':').is_some_and(|port| port.starts_with(|first: char| first.is_ascii_digit()));
    has_port || rest.starts_with(['/', '?', '['])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_passwords_in_messages() {
        for (message, shown) in [
            ("postgres://app:p@ss/w rd@db/shop failed", "postgres://app:***@db/shop failed"),
            ("postgres://app:12/34@db/shop", "postgres://app:***@db/shop"),
            ("postgres://app:8/ab==@db/shop", "postgres://app:***@db/shop"),
            ("https://app:2024#ab@host/x", "https://app:***@host/x"),
            ("postgres://app:12 34@db/shop", "postgres://app:***@db/shop"),
            ("postgres://app:p@ss/w@db", "postgres://app:***@db"),
            ("postgres://app:p@ss word@db", "postgres://app:***@db"),
            ("mysql://a:one@db/x and mysql://b:two@db/y", "mysql://a:***@db/x and mysql://b:***@db/y"),
            ("postgres://app:pw@db:5432/shop: ana@example.com", "postgres://app:***@db:5432/shop: ana@example.com"),
            ("https://abc123@host/x", "https://***@host/x"),
            ("no file app:hunter2@tcp(db)/shop", "no file app:***@tcp(db)/shop"),
            ("host=db password='a b' port=1", "host=db password=*** port=1"),
            ("https://host/x?api_key=abc&page=2", "https://host/x?api_key=***&page=2"),
            ("main.token: the key is null", "main.token: the key is null"),
            ("line 3: \"ana@example.com\" is not a number", "line 3: \"ana@example.com\" is not a number"),
        ] {
            assert_eq!(in_message(message), shown);
        }
    }

    #[test]
    fn a_port_is_no_password() {
        for message in [
            "page 1 of http://127.0.0.1:8080/items: by `@odata.nextLink`, there is more",
            "GET http://[::1]:8080/users/ana@example.com/orders: 404",
            "https://example.com/users/@me: no user ana@example.com",
            "postgres://db:5432/shop?user=ana@example.com",
            "postgres://db:5432/shop: row 3 has {\"email\":\"ana@example.com\"}",
        ] {
            assert_eq!(in_message(message), message);
        }
    }

    #[test]
    fn hides_the_rest_of_a_config_line() {
        assert_eq!(in_config_line("url: https://app:1/a=b@host, x: 1"), "url: https://app:***@host, x: 1");
        assert_eq!(in_config_line("  source: {\"client_secret\": a b, x: 1}"), "  source: {\"client_secret\": ***");
        assert_eq!(in_config_line("  key: [id]"), "  key: [id]");
    }

    #[test]
    fn names_a_variable_in_place_of_its_value() {
        assert_eq!(without_variable("unknown value `no`", "MODE", "no"), "unknown value `${MODE}`");
        assert_eq!(without_variable("no file xhunter2.csv", "A", "hunter2"), "no file x${A}.csv");
    }
}
