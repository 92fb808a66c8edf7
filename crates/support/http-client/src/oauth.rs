//! OAuth 2: gets an access token, and another when that has expired or been refused.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use alluvion_core::{Context, Error, Result, Secret, Stop, locked};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::auth::basic_token;
use crate::token_file::TokenFile;
use crate::transport::Transport;
use crate::{HttpOptions, Request, parse_url, shown};

/// Log in with OAuth 2.0, by client credentials or with a refresh token.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuthOptions {
    pub token_url: String,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    /// The refresh token. Default: none, and the client credentials grant is used.
    pub refresh_token: Option<Secret>,
    pub scope: Option<String>,
    /// Further fields for the token request, such as `audience`.
    pub params: Option<IndexMap<String, String>>,
    /// True sends the client's id and secret by basic authentication. Default: in the body.
    pub basic: Option<bool>,
    /// Where a rotated refresh token is kept. Default: in ~/.local/state/alluvion.
    pub token_file: Option<String>,
}

/// Makes the signed assertion for a JWT grant.
pub type Grant = Box<dyn Fn() -> Result<String> + Send + Sync>;

#[derive(Clone)]
pub struct Token {
    pub access: String,
    /// The server's whole answer.
    pub answer: Value,
    /// A `SystemTime`, because that keeps running while the machine sleeps.
    expires: Option<SystemTime>,
}

pub struct OAuth {
    options: OAuthOptions,
    assertion: Option<Grant>,
    url: Url,
    transport: Transport,
    token: Mutex<Option<Token>>,
}

impl OAuth {
    pub fn new(options: OAuthOptions, assertion: Option<Grant>, http_options: &HttpOptions) -> Result<Self> {
        let url = parse_url(&options.token_url, "token_url")?;
        Ok(Self { transport: Transport::new(http_options, &url)?, options, assertion, url, token: Mutex::default() })
    }

    pub fn token(&self, stop: &Stop) -> Result<Token> {
        let mut kept = locked(&self.token);
        match kept.as_ref().filter(|token| token.expires.is_none_or(|at| SystemTime::now() < at)) {
            Some(token) => Ok(token.clone()),
            None => Ok(kept.insert(self.obtain(stop).within(|| format!("the login at {}", shown(&self.url)))?).clone()),
        }
    }

    /// Discards this token, unless another thread has already replaced it with a newer one.
    pub(crate) fn forget(&self, access: &str) {
        locked(&self.token).take_if(|token| token.access == access);
    }

    fn obtain(&self, stop: &Stop) -> Result<Token> {
        if let Some(assertion) = &self.assertion {
            let grant_type = "urn:ietf:params:oauth:grant-type:jwt-bearer";
            return self.ask(&[("grant_type", grant_type), ("assertion", &assertion()?)], stop);
        }
        let OAuthOptions { token_url, client_id, refresh_token, token_file, .. } = &self.options;
        let Some(first) = refresh_token.as_ref().map(|token| token.expose().trim()) else {
            return self.ask(&[("grant_type", "client_credentials")], stop);
        };
        let file = TokenFile::lock(token_file.as_ref().map(PathBuf::from), &[token_url, client_id, first])?;
        let current = file.read()?.unwrap_or_else(|| first.to_owned());
        stop.check()?;
        // A signal must not come between a refresh and the saving of its result.
        let token = self.ask(&[("grant_type", "refresh_token"), ("refresh_token", &current)], &Stop::default())?;
        if let Some(next) = token.answer["refresh_token"].as_str().filter(|next| !next.is_empty() && *next != current) {
            file.write(next)?;
        }
        Ok(token)
    }

    fn ask(&self, grant: &[(&str, &str)], stop: &Stop) -> Result<Token> {
        let OAuthOptions { client_id, client_secret, scope, params, basic, .. } = &self.options;
        let client_secret = client_secret.as_ref().map(Secret::expose);
        let (mut form, mut request) = (Serializer::new(String::new()), Request::get(self.url.clone()));
        form.extend_pairs(grant)
            .extend_pairs(scope.iter().map(|scope| ("scope", scope)))
            .extend_pairs(params.iter().flatten());
        if *basic == Some(true) {
            let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
            let token = basic_token(&encoded(client_id), &encoded(client_secret.unwrap_or_default()));
            request.set_header("Authorization", format!("Basic {token}"));
        } else if self.assertion.is_none() {
            form.append_pair("client_id", client_id)
                .extend_pairs(client_secret.iter().map(|secret| ("client_secret", secret)));
        }
        let request = request.with_body("POST", "application/x-www-form-urlencoded", form.finish().into_bytes());
        let asked = SystemTime::now();
        let mut reply = self.transport.exchange(&request, stop)?;
        let grant_secrets = grant.iter().skip(1).map(|(_, secret)| *secret);
        reply.secrets = client_secret.into_iter().chain(grant_secrets).map(str::to_owned).collect();
        if !reply.is_success() {
            let hint = "check the client's id and secret, and that the grant has not been revoked";
            return Err(reply.refusal().hint(hint));
        }
        let answer: Value = reply.json()?;
        let Some(access) = answer["access_token"].as_str().map(str::to_owned) else {
            let message = format!("there is no access token in the answer; its error is {}", answer["error"]);
            return Err(Error::system(reply.without_secrets(&message)));
        };
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let expires = seconds.and_then(|seconds| asked.checked_add(Duration::try_from_secs_f64(seconds * 0.9).ok()?));
        Ok(Token { access, answer, expires })
    }
}
