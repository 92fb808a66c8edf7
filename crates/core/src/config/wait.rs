//! A length of time as the config spells it.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("type" = ["string", "number"]))]
pub struct Wait(pub Duration);

impl Wait {
    /// Ten years: short enough to add to or subtract from a timestamp without overflow.
    const LONGEST: Duration = Duration::from_secs(3650 * 86_400);
}

impl TryFrom<String> for Wait {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let span = text.parse::<Span>().or_else(|_| format!("{text}s").parse()).ok();
        let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        let length = length.filter(|length| length.is_positive()).map(|length| length.unsigned_abs());
        length
            .filter(|length| *length <= Self::LONGEST)
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a time such as 500ms, 30s, 5m, 2h or 7d"))
    }
}
