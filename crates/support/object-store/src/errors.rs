//! A store's errors in a few words, with no signature from a URL in them.

use std::error::Error as _;

use alluvion_core::Error;
use object_store::client::HttpError;

pub fn cause(error: &object_store::Error) -> String {
    let text = error.to_string();
    let between =
        |tag: &str| Some(text.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0.lines().next()?.to_owned());
    if let Some(code) = between("Code") {
        return format!("{code}: {}", between("Message").unwrap_or_default());
    }
    let deepest = std::iter::successors(error.source(), |&cause| cause.source()).last().map(ToString::to_string);
    let text = deepest.unwrap_or(text);
    text.split_whitespace().map(|word| word.split('?').next().unwrap_or(word)).take(60).collect::<Vec<_>>().join(" ")
}

pub fn classify(error: object_store::Error) -> Error {
    use object_store::Error::{PermissionDenied, Precondition, Unauthenticated};
    let (message, text) = (cause(&error), error.to_string());
    let has_status = |start: &str| text.contains(&format!("status code: {start}"));
    let is_network =
        std::iter::successors(error.source(), |&cause| cause.source()).any(|cause| cause.is::<HttpError>());
    match error {
        Precondition { .. } => Error::transient("it was rewritten while it was being read"),
        PermissionDenied { .. } | Unauthenticated { .. } => {
            Error::system(message).hint("check the key, and its rights")
        }
        _ if has_status("403") || has_status("401") => Error::system(message).hint("check the key, and its rights"),
        _ if message.contains("region") => Error::system(message).hint("name the bucket's `region`"),
        _ if text.contains("/latest/api/token")
            || text.contains("/metadata/identity")
            || text.contains("computeMetadata") =>
        {
            Error::system("there are no credentials for the store, and the machine has no role")
                .hint("see the manual's page on object stores")
        }
        _ if message.contains("certificate") => {
            Error::system(message).hint("name the store's authority in SSL_CERT_FILE")
        }
        _ if is_network || has_status("5") || has_status("429") || has_status("408") => Error::transient(message),
        _ => Error::system(message),
    }
}
