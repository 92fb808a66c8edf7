//! A fingerprint of the settings that select a table's records, so that the engine notices a change. Whatever changes
//! for other reasons is left out: secrets, the size of a page, and for an incremental read a time from the environment,
//! which a scheduler sets for each run.

use alluvion_core::{Extract, Result};
use alluvion_http_client::Url;
use alluvion_source_kit::CursorValue;
use alluvion_source_kit::fields::plain;
use jiff::civil::Date;
use serde_json::{Value, json};

use super::{Endpoint, is_secret_name};
use crate::HttpSource;

/// Suffixes of the names of secrets, and of values that only label a request.
const INCIDENTAL: &str = "token secret password passwd signature auth authorization cookie jwt session sessionid apikey \
                          accesskey appkey consumerkey subscriptionkey nonce requestid correlationid traceid useragent";
/// The parameters that set the size of a page.
const SIZE_NAMES: &str =
    "limit pagelimit size pagesize perpage count max maxresults maxrecords maxitems top first take rows";

pub fn is_size_name(name: &str) -> bool {
    let name = plain(name);
    SIZE_NAMES.split_whitespace().any(|own| own == name)
}

fn is_incidental(name: &str) -> bool {
    let name = plain(name);
    matches!(name.as_str(), "key" | "sig") || INCIDENTAL.split_whitespace().any(|end| name.ends_with(end))
}

fn is_time(variable: &str, value: &str) -> bool {
    // A Unix time from 2001 to 2033, in seconds or milliseconds.
    let is_count = matches!(value.len(), 10 | 13) && value.starts_with('1') && value.parse::<u64>().is_ok();
    let is_time = is_count || value.parse::<Date>().is_ok() || CursorValue::new(value, None).time().is_some();
    is_time && !plain(variable).ends_with("id")
}

/// See [`alluvion_core::SourceTable::query`]. A child's records depend on its parents' too.
pub fn of_table(source: &HttpSource, table: &Endpoint) -> Result<String> {
    let (mut requests, mut next) = (Vec::new(), Some(table));
    while let Some(endpoint) = next {
        // A bookmark notices an earlier `start` by itself, and a later `start` removes no rows.
        let start = endpoint.options.start.as_ref().filter(|_| table.table.extract != Extract::Incremental);
        requests.push(json!([of_request(&source.client.base, endpoint), stable_part(&json!(start), endpoint)]));
        // These settings determine each record's `_window_start`.
        if endpoint.window.as_ref().is_some_and(|window| window.adds_start) {
            requests.push(stable_part(&json!([endpoint.options.start, endpoint.options.window]), endpoint));
        }
        next = endpoint.options.parent.as_deref().map(|parent| source.endpoint(parent)).transpose()?;
    }
    Ok(Value::from(requests).to_string())
}

pub fn of_request(base: &Url, endpoint: &Endpoint) -> Value {
    let options = &endpoint.options;
    let (path, query) = options.path_and_query();
    let pairs = base.query().unwrap_or_default().split('&').chain(query.split('&')).filter(|pair| !pair.is_empty());
    let in_url: Vec<Value> = pairs
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(name, value)| json!({name: value}))
        .collect();
    let headers = options.headers.iter().flatten().filter(|(name, _)| !is_secret_name(name));
    let headers: Value = headers.map(|(name, value)| (name.to_lowercase(), value.as_str())).collect();
    let params = options.params.clone().unwrap_or_default();
    let mut request = stable_part(&json!([path, in_url, params, headers, options.body, options.records]), endpoint);
    request.sort_all_objects();
    request
}

fn stable_part(value: &Value, endpoint: &Endpoint) -> Value {
    let is_kept = |name: &str| !(is_incidental(name) || (endpoint.options.paginate.is_some() && is_size_name(name)));
    match value {
        Value::Object(members) => members
            .iter()
            .filter(|(name, _)| is_kept(name))
            .map(|(name, inner)| (name.clone(), stable_part(inner, endpoint)))
            .collect(),
        Value::Array(items) => items.iter().map(|item| stable_part(item, endpoint)).collect(),
        scalar => {
            let text = scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned);
            let moves = |name, value| endpoint.table.extract == Extract::Incremental && is_time(name, value);
            let unstable =
                endpoint.options.variables.iter().filter(|(name, value)| is_incidental(name) || moves(name, value));
            unstable.fold(text, |text, (_, value)| text.replace(value, "")).into()
        }
    }
}
