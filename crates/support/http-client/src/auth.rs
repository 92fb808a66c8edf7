//! The ways to log in.

use std::sync::Arc;

use alluvion_core::{Error, Result, Secret, Stop};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{HttpOptions, OAuth, OAuthOptions, Request, set_param};

/// How to log in. Set only one of these keys.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthOptions {
    /// A token for `Authorization: Bearer`.
    pub bearer: Option<Secret>,
    pub basic: Option<Basic>,
    pub api_key: Option<ApiKey>,
    pub oauth2: Option<OAuthOptions>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Basic {
    user: String,
    password: Option<Secret>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApiKey {
    /// The request header that carries the token.
    header: Option<String>,
    /// In place of `header`: the URL parameter that carries the token.
    param: Option<String>,
    token: Secret,
}

#[derive(Clone)]
pub enum Auth {
    None,
    /// A header's name, its value, and the secrets in that value.
    Header(String, String, Vec<String>),
    Param(String, String),
    OAuth(Arc<OAuth>),
}

impl Auth {
    /// Sends no request.
    pub fn new(options: AuthOptions, http_options: &HttpOptions) -> Result<Self> {
        let AuthOptions { bearer, basic, api_key, oauth2 } = options;
        let authorization = |scheme: &str, token: String, plain: Vec<String>| {
            Self::Header("Authorization".to_owned(), format!("{scheme} {token}"), [vec![token], plain].concat())
        };
        match (bearer, basic, api_key, oauth2) {
            (None, None, None, None) => Ok(Self::None),
            (Some(token), None, None, None) => {
                Ok(authorization("Bearer", token.expose().trim().to_owned(), Vec::new()))
            }
            (None, Some(Basic { user, password }), None, None) => {
                let password = password.unwrap_or_default().expose().to_owned();
                let token = basic_token(&user, &password);
                // Without a password, the user name is an API key, and so is the secret.
                Ok(authorization("Basic", token, vec![if password.is_empty() { user } else { password }]))
            }
            (None, None, Some(ApiKey { header: Some(name), param: None, token }), None) => {
                Ok(Self::Header(name, token.expose().trim().to_owned(), vec![token.expose().trim().to_owned()]))
            }
            (None, None, Some(ApiKey { header: None, param: Some(name), token }), None) => {
                Ok(Self::Param(name, token.expose().trim().to_owned()))
            }
            (None, None, Some(_), None) => Err(Error::config("`api_key` needs either `header` or `param`")),
            (None, None, None, Some(options)) => Ok(Self::OAuth(Arc::new(OAuth::new(options, None, http_options)?))),
            _ => Err(Error::config("`auth` has more than one way to log in")
                .hint("keep one of bearer, basic, api_key and oauth2")),
        }
    }

    /// Adds the credentials to the request, and returns the secrets that it now contains.
    pub(crate) fn sign(&self, request: &mut Request, stop: &Stop) -> Result<Vec<String>> {
        let (name, value, secrets) = match self {
            Self::None => return Ok(Vec::new()),
            Self::Param(name, token) => {
                set_param(&mut request.url, name, Some(token));
                return Ok(vec![token.clone()]);
            }
            Self::Header(name, value, secrets) => (name.as_str(), value.clone(), secrets.clone()),
            Self::OAuth(oauth) => oauth
                .token(stop)
                .map(|token| ("Authorization", format!("Bearer {}", token.access), vec![token.access]))?,
        };
        request.set_header(name, value);
        Ok(secrets)
    }
}

pub fn basic_token(user: &str, password: &str) -> String {
    STANDARD.encode(format!("{user}:{password}"))
}
