//! A `postgres://` URL as keywords. No error quotes it, since any part may belong to a password.

use alluvion_core::{Error, Result};

use crate::KEYWORDS;

pub fn keywords(url: &str) -> Result<Vec<(String, String)>> {
    let Some(text) = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://")) else {
        return Err(Error::config("a Postgres URL starts with postgres:// or postgresql://"));
    };
    let (credentials, location) = split_credentials(text)?;
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports) = (location.hosts.join(","), location.ports.join(","));
    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", location.path)];
    let mut pairs = Vec::new();
    for (keyword, value) in parts {
        pairs.push((keyword.to_owned(), decode(value)?));
    }
    let mut follows_password = false;
    for (keyword, value) in location.query {
        let (keyword, value) = match (decode(keyword)?, decode(value)?) {
            // JDBC's spelling, which libpq takes too.
            (keyword, value) if keyword == "ssl" && value == "true" => ("sslmode".into(), "require".into()),
            pair => pair,
        };
        if follows_password && !KEYWORDS.contains(&keyword.as_str()) {
            return Err(malformed("has an unknown setting after `password`"));
        }
        follows_password |= keyword == "password";
        pairs.push((keyword, value));
    }
    Ok(pairs)
}

/// Splits at the last `@` that can end a password, provided that the URL cannot be read in another way.
fn split_credentials(text: &str) -> Result<(&str, Location<'_>)> {
    let mut readings = vec![("", text)];
    let splits = text.match_indices('@').map(|(at, _)| (&text[..at], &text[at + 1..]));
    readings.extend(splits.filter(|(credentials, _)| can_be_credentials(credentials)));
    let (credentials, rest) = readings.pop().unwrap_or_default();
    if readings.iter().any(|(_, rest)| Location::parse(rest).is_some()) {
        return Err(malformed("has an @ that may or may not end the password"));
    }
    let location = Location::parse(rest)
        .ok_or_else(|| malformed("is not of the form postgres://user:password@host:port/database?setting=value"))?;
    Ok((credentials, location))
}

fn can_be_credentials(text: &str) -> bool {
    let user = text.split(':').next().unwrap_or_default();
    let starts_with_setting = |query: &str| query.split_once('=').is_some_and(|(name, _)| KEYWORDS.contains(&name));
    let reaches_query = text.split_once('?').is_some_and(|(_, query)| query.split(['?', '&']).any(starts_with_setting));
    !user.contains(['/', '?', '[']) && !reaches_query
}

/// What follows the credentials, not yet decoded.
struct Location<'a> {
    hosts: Vec<&'a str>,
    ports: Vec<&'a str>,
    path: &'a str,
    query: Vec<(&'a str, &'a str)>,
}

impl<'a> Location<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (text, query) = text.split_once('?').unwrap_or((text, ""));
        let (servers, path) = text.split_once('/').unwrap_or((text, ""));
        let (hosts, ports) = servers.split(',').map(host_and_port).collect::<Option<_>>()?;
        let query = query.split_terminator('&').map(|pair| pair.split_once('=')).collect::<Option<_>>()?;
        Some(Self { hosts, ports, path, query })
    }
}

fn host_and_port(text: &str) -> Option<(&str, &str)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']')? {
            ("", _) => return None,
            (host, "") => (host, ""),
            (host, rest) => (host, rest.strip_prefix(':')?),
        },
        None => text.split_once(':').unwrap_or((text, "")),
    };
    (!host.contains(['@', '#', '[', ']']) && port.bytes().all(|byte| byte.is_ascii_digit())).then_some((host, port))
}

fn decode(text: &str) -> Result<String> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err(malformed("has a % without two hex digits after it"));
    }
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| malformed("has a % escape that is not UTF-8"))
}

pub fn encode(text: &str) -> String {
    let escape = |c: char| if "%/:@?#&,[] ".contains(c) { format!("%{:02X}", u32::from(c)) } else { c.to_string() };
    text.chars().map(escape).collect()
}

fn malformed(problem: &str) -> Error {
    Error::config(format!("the Postgres URL {problem}"))
        .hint("in a password or a name, write @ as %40, / as %2F, ? as %3F, & as %26 and % as %25")
}
