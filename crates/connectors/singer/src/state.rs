//! Bookmarks in a tap's state. The state has no fixed form, but most taps keep a bookmark under each stream's name.

use indexmap::IndexMap;
use serde_json::Value;
use serde_json::value::RawValue;

/// The bookmark of the stream with these names; null if there is none.
pub fn bookmark(state: &str, names: &[&str]) -> Value {
    let state: Value = serde_json::from_str(state).unwrap_or_default();
    names.iter().find_map(|name| state["bookmarks"].get(name).or(state.get(name))).cloned().unwrap_or_default()
}

/// Whether a bookmark says how far its stream has been read.
pub fn is_underway(bookmark: &Value) -> bool {
    const REMARKS: [&str; 3] = ["version", "last_replication_method", "initial_full_table_complete"];
    bookmark.as_object().map_or(!bookmark.is_null(), |keys| {
        keys.iter().any(|(key, value)| !value.is_null() && !REMARKS.contains(&key.as_str()))
    })
}

/// Whether any stream's bookmark says how far it has been read.
pub fn has_any_bookmark(state: &str) -> bool {
    let state: Value = serde_json::from_str(state).unwrap_or_default();
    state.as_object().into_iter().flatten().any(|(key, value)| match (key.as_str(), value.as_object()) {
        ("bookmarks", Some(bookmarks)) => bookmarks.values().any(is_underway),
        (key, _) => key != "currently_syncing" && is_underway(value),
    })
}

/// Whether there is a bookmark of these names one level down, as under an account or a repository.
pub fn has_nested_bookmark(state: &str, names: &[&str]) -> bool {
    let state: Value = serde_json::from_str(state).unwrap_or_default();
    let groups = state["bookmarks"].as_object().into_iter().flat_map(|groups| groups.values());
    groups.flat_map(|group| names.iter().map(move |name| &group[*name])).any(|own| own.is_object() && is_underway(own))
}

/// Whether the state holds anything beside the bookmarks of these streams, and so may cover any of them.
pub fn has_own_form(state: &str, streams: &[&str]) -> bool {
    let is_known = |key: &str| ["bookmarks", "currently_syncing"].contains(&key) || streams.contains(&key);
    match serde_json::from_str(state).unwrap_or_default() {
        Value::Object(entries) => entries.iter().any(|(key, value)| !value.is_null() && !is_known(key)),
        other => !other.is_null(),
    }
}

/// The state without any entry of these names, however deep it lies. All else keeps its spelling.
pub fn without(state: &str, names: &[&str]) -> String {
    strip(state, names, 0)
}

fn strip(json: &str, names: &[&str], depth: usize) -> String {
    // Most taps have `bookmarks`, then the stream. Some have an account or a repository between.
    const DEEPEST: usize = 3;
    let entries = serde_json::from_str::<IndexMap<String, &RawValue>>(json).ok().filter(|_| depth < DEEPEST);
    let Some(entries) = entries.filter(|_| !names.is_empty()) else { return json.to_owned() };
    // The entries of a stream's own bookmark may be called anything.
    let is_bookmarks = depth == 1 && entries.keys().any(|key| names.contains(&key.as_str()));
    let kept = entries.iter().filter(|(key, _)| !names.contains(&key.as_str())).map(|(key, value)| {
        let is_underway = key == "currently_syncing"
            && serde_json::from_str::<String>(value.get()).is_ok_and(|name| names.contains(&name.as_str()));
        let value = match value.get() {
            _ if is_underway => "null".to_owned(),
            value if is_bookmarks => value.to_owned(),
            value => strip(value, names, depth + 1),
        };
        format!("{}:{value}", Value::from(key.as_str()))
    });
    format!("{{{}}}", kept.collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bookmark_goes_and_the_others_keep_every_digit() {
        let state = r#"{"currently_syncing":"a","bookmarks":{"a":{"id":1},"b":{"a":12345678901234567890.10}}}"#;
        assert_eq!(
            super::without(state, &["a"]),
            r#"{"currently_syncing":null,"bookmarks":{"b":{"a":12345678901234567890.10}}}"#
        );
        let by_repository = r#"{"bookmarks":{"org/repo":{"issues":{"since":1},"pulls":{"since":2}}}}"#;
        assert_eq!(super::without(by_repository, &["issues"]), r#"{"bookmarks":{"org/repo":{"pulls":{"since":2}}}}"#);
    }
}
