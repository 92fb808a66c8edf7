//! Passwords, tokens and keys.

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

/// Text that cannot be printed or serialized by mistake, and is wiped when it is dropped.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(from = "String")]
#[schemars(with = "String", description = "")]
pub struct Secret(SecretString);

impl Secret {
    /// Use this only to send the secret to the system that it is for.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}
