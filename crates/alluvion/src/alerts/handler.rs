//! The services that take alerts, and the form in which each takes one.

use std::time::Duration;

use alluvion_core::text::word;
use alluvion_core::{Context, Error, Result, Wait};
use alluvion_http_client::{Auth, Client, HttpOptions, Reply, Request, Url, parse_url};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Alert, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Service {
    Slack,
    Victorops,
    Webhook,
}

/// Where alerts are sent.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HandlerKeys {
    #[serde(rename = "type")]
    service: Service,
    /// The URL of a webhook, or of Slack's incoming webhook.
    url: Option<String>,
    /// Slack: a bot's token.
    token: Option<String>,
    /// Slack: where the bot posts.
    channel: Option<String>,
    /// VictorOps: the REST endpoint, up to its routing key. Slack: the API, if it is not https://slack.com/api.
    base_url: Option<String>,
    /// VictorOps: the routing key.
    routing_key: Option<String>,
    /// Further headers of the request.
    headers: Option<IndexMap<String, String>>,
    /// The kinds of alert to send. Default: all.
    on: Option<Vec<Kind>>,
}

#[derive(Clone)]
pub struct Handler {
    /// Identifies the handler in the alerts file, without revealing its secrets.
    pub id: String,
    service: Service,
    request: Request,
    channel: Option<String>,
    on: Option<Vec<Kind>>,
}

impl Handler {
    pub fn new(keys: HandlerKeys) -> Result<Self> {
        let HandlerKeys { service, url, token, channel, base_url, routing_key, headers, on } = keys;
        let beneath = |base: &str, last: &str| -> Result<Url> {
            let mut url = parse_url(base, "base_url")?;
            if let Ok(mut path) = url.path_segments_mut() {
                path.pop_if_empty().push(last);
            }
            Ok(url)
        };
        let url = match (service, url, &token, &channel, base_url, &routing_key) {
            (Service::Slack | Service::Webhook, Some(url), None, None, None, None) => parse_url(&url, "url")?,
            (Service::Slack, None, Some(_), Some(_), base, None) => {
                beneath(base.as_deref().unwrap_or("https://slack.com/api"), "chat.postMessage")?
            }
            (Service::Victorops, None, None, None, Some(base), Some(key)) => beneath(&base, key)?,
            _ => {
                let needed = match service {
                    Service::Slack => "either `url`, or `token` and `channel`",
                    Service::Victorops => "`base_url` and `routing_key`",
                    Service::Webhook => "`url`",
                };
                return Err(Error::config(format!("an alert of the type `{}` takes {needed}", word(service))));
            }
        };
        let id = hex::encode(&Sha256::digest(json!([url.as_str(), channel]).to_string())[..8]);
        let mut request = Request::get(url);
        let authorization = token.as_ref().map(|token| ("Authorization".to_owned(), format!("Bearer {token}")));
        request.secrets.extend(token.into_iter().chain([request.url.path().to_owned()]));
        for (name, value) in authorization.into_iter().chain(headers.into_iter().flatten()) {
            request.secrets.push(value.clone());
            request.set_header(&name, value);
        }
        Ok(Self { id, service, request, channel, on })
    }

    pub fn takes(&self, kind: Kind) -> bool {
        self.on.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }

    /// Makes one attempt. An error names only the host, since the rest of the URL may be a secret.
    pub fn send(&self, alert: &Alert) -> Result<()> {
        let http_options = HttpOptions { timeout: Some(Wait(Duration::from_secs(5))), ..HttpOptions::default() };
        let body = self.body(alert).to_string().into_bytes();
        let request = self.request.clone().with_body("POST", "application/json; charset=utf-8", body);
        let sent = Client::new(request.url.clone(), Auth::None, &http_options)
            .and_then(|client| self.check(&mut client.send_within(&request, Duration::from_secs(10))?));
        sent.within(|| format!("cannot send an alert to {}", request.url.host_str().unwrap_or_default()))
    }

    fn check(&self, reply: &mut Reply) -> Result<()> {
        if !reply.is_success() {
            return Err(reply.refusal());
        }
        // Slack's API answers 200 even on failure, so check the body.
        let answer: Value = if self.channel.is_some() { reply.json()? } else { json!({"ok": true}) };
        if answer["ok"] == true {
            Ok(())
        } else {
            Err(Error::system(reply.without_secrets(&answer["error"].to_string())))
        }
    }

    fn body(&self, alert: &Alert) -> Value {
        let detail = alert.hint.iter().fold(alert.message.clone(), |message, hint| format!("{message}\nhint: {hint}"));
        let (color, level) = match alert.kind {
            Kind::Failure | Kind::Guard => ("danger", "CRITICAL"),
            Kind::Stale | Kind::Slot => ("warning", "WARNING"),
            Kind::Drift => ("warning", "INFO"),
            Kind::Recovery => ("good", "RECOVERY"),
        };
        match self.service {
            Service::Webhook => json!(alert),
            Service::Victorops => json!({
                "message_type": level, "entity_id": alert.incident, "entity_display_name": alert.title, "state_message": detail, "monitoring_tool": "alluvion",
            }),
            Service::Slack => {
                // Escape text from the data, so that it cannot mention anybody or close the code block.
                let plain =
                    |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'");
                let mut body = json!({"text": format!("```{}```", plain(&detail)), "attachments": [{"title": plain(&alert.title), "color": color}], "unfurl_links": false});
                self.channel.iter().for_each(|channel| body["channel"] = channel.as_str().into());
                body
            }
        }
    }
}
