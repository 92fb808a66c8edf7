//! A server's URL as the keywords that a map in the config would have.

use percent_encoding::percent_decode_str;

/// `host`, `port`, `user`, `password` and `database`, then the settings after the `?`. A password may hold any character
/// unescaped, so it runs to the last `@` before the first of the `known` settings.
pub fn keywords_of(url: &str, known: &[&str]) -> Vec<(String, String)> {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let starts_settings =
        |at: &usize| known.iter().any(|key| rest[at + 1..].replace('-', "_").starts_with(&format!("{key}=")));
    let known_settings = rest.match_indices('?').map(|(at, _)| at).find(starts_settings).unwrap_or(rest.len());
    let (login, rest) = rest[..known_settings].rfind('@').map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (place, settings) = rest.split_once('?').unwrap_or((rest, ""));
    let (server, database) = place.split_once('/').unwrap_or((place, ""));
    let (host, port) = server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((server, ""));
    let host = host.trim_matches(['[', ']']);
    let parts = [("host", host), ("port", port), ("user", user), ("password", password), ("database", database)];
    let settings = settings.split('&').filter(|setting| !setting.is_empty());
    let settings = settings.map(|setting| setting.split_once('=').unwrap_or((setting, "")));
    let decoded = |(key, value): (&str, &str)| {
        (key.replace('-', "_"), percent_decode_str(value).decode_utf8_lossy().into_owned())
    };
    parts.into_iter().filter(|(_, value)| !value.is_empty()).chain(settings).map(decoded).collect()
}
