//! How a client behaves towards its server.

use std::path::Path;
use std::time::Duration;

use alluvion_core::{ByteSize, Node, Result, Wait};
use schemars::JsonSchema;
use serde::Deserialize;

/// The settings of an HTTP client.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct HttpOptions {
    /// How long the server may be silent. Default: 120s.
    pub timeout: Option<Wait>,
    /// The wait after a request's first failure. It doubles for each of the five further tries. Default: 1s.
    pub backoff: Option<Wait>,
    /// The highest rate of requests, such as 10/s, 600/min or 5000/h. Default: none.
    #[schemars(with = "Option<String>")]
    pub rate_limit: Option<Rate>,
    /// The largest response, after decompression. Default: 1GiB.
    pub max_response_size: Option<ByteSize>,
    /// The URL of an HTTP proxy. Default: by HTTPS_PROXY and NO_PROXY.
    pub proxy: Option<String>,
    /// A PEM file of certificate authorities to trust, in addition to the system's.
    pub ca_file: Option<String>,
}

impl HttpOptions {
    /// From a source's map. Relative paths start from `base`.
    pub fn read(node: &Node, base: &Path) -> Result<Self> {
        let options: Self = node.read()?;
        Ok(Self { ca_file: crate::path_within(base, options.ca_file), ..options })
    }

    pub fn backoff(&self) -> Duration {
        self.backoff.map_or(Duration::from_secs(1), |wait| wait.0)
    }
}

/// A rate limit, held as the time from one request to the next.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Rate(pub Duration);

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (count, span) =
            text.split_once('/').map_or((text.as_str(), "s"), |(count, span)| (count.trim(), span.trim()));
        let span =
            if span.starts_with(|first: char| first.is_ascii_digit()) { span.to_owned() } else { format!("1{span}") };
        let gap = Wait::try_from(span).ok().and_then(|Wait(span)| span.checked_div(count.parse().ok()?));
        gap.map(Self).ok_or_else(|| format!("`{text}` is not a rate such as 10/s, 600/min or 5000/h"))
    }
}
