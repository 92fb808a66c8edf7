//! A store's errors in a few words, with no signature from a URL in them.

use alluvion_core::Error;
use object_store::client::HttpError;

type Cause = dyn std::error::Error + 'static;

/// Parts of the URLs at which AWS, Azure and Google give out a machine's role.
const ROLE_REQUESTS: [&str; 3] = ["/latest/api/token", "/metadata/identity", "computeMetadata"];

pub fn summary(error: &object_store::Error) -> String {
    let text = error.to_string();
    let between =
        |tag: &str| Some(text.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0.lines().next()?.to_owned());
    if let Some(code) = between("Code") {
        return format!("{code}: {}", between("Message").unwrap_or_default());
    }
    root_cause(error)
}

fn causes(error: &Cause) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error), |&cause| cause.source())
}

pub fn root_cause(error: &Cause) -> String {
    let text = causes(error).last().unwrap_or(error).to_string();
    text.split_whitespace().map(|word| word.split('?').next().unwrap_or(word)).take(60).collect::<Vec<_>>().join(" ")
}

/// `status` is that of the store's last answer.
pub fn classify(error: object_store::Error, status: Option<u16>) -> Error {
    if let Some(own) = causes(&error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    let (message, text) = (summary(&error), error.to_string());
    let is_network = causes(&error).any(|cause| cause.is::<HttpError>());
    match error {
        object_store::Error::Precondition { .. } => Error::transient("it was rewritten while it was being read"),
        _ if matches!(status, Some(401 | 403)) => Error::system(message).hint("check the key, and its rights"),
        _ if message.contains("region") => Error::system(message).hint("name the bucket's `region`"),
        _ if ROLE_REQUESTS.iter().any(|part| text.contains(part)) => {
            Error::system("there are no credentials for the store, and the machine has no role")
                .hint("see the manual's page on object stores")
        }
        _ if message.contains("certificate") => {
            Error::system(message).hint("name the store's authority in SSL_CERT_FILE")
        }
        _ if is_network || matches!(status, Some(408 | 429 | 500..)) => Error::transient(message),
        _ => Error::system(message),
    }
}
