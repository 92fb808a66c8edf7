//! Which requests are allowed. Besides the token, this guards against cross-site requests and DNS rebinding.

use std::net::IpAddr;

use axum::http::{HeaderMap, Method, StatusCode};
use sha2::{Digest, Sha256};

pub type Refusal = (StatusCode, &'static str);

/// `is_private` is false for what holds nothing of the project: the page's own files, and `/healthz`.
pub fn check(method: &Method, headers: &HeaderMap, token: Option<&str>, is_private: bool) -> Result<(), Refusal> {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let host = header("host").unwrap_or_default();
    if token.is_none() && !is_loopback(host) {
        return Err((
            StatusCode::FORBIDDEN,
            "without a token, the server answers only as localhost or a loopback address",
        ));
    }
    let is_own = |origin: &str| {
        let authority = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host))
    };
    let is_link = method == Method::GET && !is_private && header("sec-fetch-dest") == Some("document");
    let is_foreign = header("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    if header("origin").is_some_and(|origin| !is_own(origin)) || (is_foreign && !is_link) {
        return Err((StatusCode::FORBIDDEN, "the request comes from another site"));
    }
    let given = header("authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    // Digests are compared, so that the time taken says nothing of the token.
    match token.filter(|_| is_private) {
        Some(token) if given.is_none_or(|(_, given)| Sha256::digest(given.trim()) != Sha256::digest(token.trim())) => {
            Err((StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`"))
        }
        _ => Ok(()),
    }
}

fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
