//! How far before its bookmark an incremental run starts.

use jiff::{Span, SpanRelativeTo, Unit};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", extend("type" = ["string", "integer"]))]
pub enum Lookback {
    /// For a cursor that is a date or a time.
    Micros(u64),
    /// For a cursor that is a number.
    Count(u64),
}

impl TryFrom<String> for Lookback {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let as_time = || {
            let span = text.parse::<Span>().ok().filter(|span| !span.is_negative())?;
            span.total((Unit::Microsecond, SpanRelativeTo::days_are_24_hours())).ok().map(|micros| micros as u64)
        };
        let parsed = text.parse().ok().map(Self::Count).or_else(|| as_time().map(Self::Micros));
        parsed.ok_or_else(|| format!("`{text}` is neither a time such as 30s, 10m, 2h or 7d, nor a whole number"))
    }
}
