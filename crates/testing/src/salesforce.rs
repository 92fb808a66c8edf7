//! A stand-in for Salesforce, written from its documentation of OAuth, REST and Bulk API 2.0. It knows only the SOQL that
//! the connector sends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};

use crate::web::{Request, Response, Server};

const LONGEST_URI: usize = 16_384;

#[derive(Default)]
pub struct Object {
    /// As `describe` gives them.
    pub fields: Vec<Value>,
    /// As REST gives them.
    pub records: Vec<Value>,
    /// The content of its `base64` field, by the records' ids.
    pub blobs: HashMap<String, Vec<u8>>,
    /// The id of a record that is purged just before its content is asked for.
    pub fleeting: Option<String>,
    pub is_refused_by_bulk: bool,
    pub fails_in_bulk: bool,
    /// A query of more fields is too complicated.
    pub most_fields: Option<usize>,
}

#[derive(Default)]
pub struct Org {
    pub objects: HashMap<String, Object>,
    /// The most records in one response.
    pub batch_size: usize,
    pub used_requests: usize,
    /// It grows with each login, and only the newest token works.
    pub session: usize,
    /// How far its clock is ahead.
    pub hours_ahead: i64,
    /// In DER, for logins by JWT.
    pub public_key: Vec<u8>,
    results: Vec<Selection>,
    /// By the place of their result: how often they have been looked at.
    pub jobs: HashMap<usize, u32>,
}

struct Selection {
    fails_in_bulk: bool,
    fields: Vec<Value>,
    records: Vec<Value>,
}

pub struct StandIn {
    pub server: Server,
    org: Arc<Mutex<Org>>,
}

impl StandIn {
    pub fn start() -> Self {
        let org = Arc::new(Mutex::new(Org { batch_size: 2000, ..Org::default() }));
        let served = Arc::clone(&org);
        Self { server: Server::start(move |request| served.lock().unwrap().answer(request)), org }
    }

    pub fn org(&self) -> MutexGuard<'_, Org> {
        self.org.lock().unwrap()
    }
}

fn refusal(status: u16, code: &str, message: &str) -> Response {
    Response::new(status, json!([{"message": message, "errorCode": code}]))
}

impl Org {
    fn answer(&mut self, request: &Request) -> Response {
        if request.path == "/services/oauth2/token" {
            return self.log_in(request);
        }
        if request.target.len() > LONGEST_URI {
            return Response::new(414, "");
        }
        if request.target.len() + request.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            > LONGEST_URI
        {
            return Response::new(431, "");
        }
        if request.header("authorization") != format!("Bearer 00D!session-{}", self.session) {
            return refusal(401, "INVALID_SESSION_ID", "Session expired or invalid");
        }
        self.used_requests += 1;
        let parts: Vec<&str> =
            request.path.trim_start_matches("/services/data/v62.0/").trim_end_matches('/').split('/').collect();
        let not_found = || refusal(404, "NOT_FOUND", "The requested resource does not exist");
        let response = match (request.method.as_str(), &parts[..]) {
            ("GET", ["sobjects"]) => Response::ok(
                json!({"sobjects": self.objects.keys().map(|name| json!({"name": name, "queryable": true})).collect::<Vec<_>>()}),
            ),
            ("GET", ["sobjects", name, "describe"]) => {
                let found = self.objects.iter().find(|(own, _)| own.eq_ignore_ascii_case(name));
                found.map_or_else(not_found, |(name, object)| {
                    Response::ok(json!({"name": name, "queryable": true, "fields": object.fields}))
                })
            }
            ("GET", ["sobjects", name, id, field @ ..]) => {
                let object = self.objects.get_mut(*name).unwrap();
                object.records.retain(|record| record["Id"].as_str() != object.fleeting.as_deref());
                match object.records.iter().find(|record| record["Id"] == *id && record["IsDeleted"] != true) {
                    Some(_) if field.is_empty() => Response::ok(json!({"Id": id})),
                    Some(_) => object.blobs.get(*id).cloned().map_or_else(not_found, Response::of_bytes),
                    None => not_found(),
                }
            }
            ("GET", ["queryAll"]) => {
                self.select(request.param("q"), false).map_or_else(|refusal| refusal, |result| self.batch(result, 0))
            }
            ("GET", ["query", locator]) => {
                let (result, offset) = locator.trim_start_matches("01g").split_once('-').unwrap();
                self.batch(result.parse().unwrap(), offset.parse().unwrap())
            }
            ("POST", ["jobs", "query"]) if request.json()["operation"] == "queryAll" => {
                self.select(request.json()["query"].as_str().unwrap(), true).map_or_else(
                    |refusal| refusal,
                    |result| {
                        self.jobs.insert(result, 0);
                        Response::ok(json!({"id": format!("750{result}"), "state": "UploadComplete"}))
                    },
                )
            }
            (_, ["jobs", "query", id, rest @ ..]) => {
                self.job(request, id[3..].parse().unwrap(), rest).unwrap_or_else(not_found)
            }
            _ => not_found(),
        };
        let now = Timestamp::now() + SignedDuration::from_hours(self.hours_ahead);
        response
            .with("Sforce-Limit-Info", format!("api-usage={}/15000", self.used_requests))
            .with("Date", now.strftime("%a, %d %b %Y %T GMT"))
    }

    fn log_in(&mut self, request: &Request) -> Response {
        let is_app = request.param("client_id") == "app" && request.param("client_secret") == "app-secret";
        let is_granted = match request.param("grant_type") {
            "refresh_token" => is_app && request.param("refresh_token") == "refresh-secret",
            "client_credentials" => is_app,
            "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
                self.claims(request.param("assertion")).is_some_and(|claims| {
                    let left = claims["exp"].as_i64().unwrap_or(0) - Timestamp::now().as_second();
                    claims["iss"] == "app"
                        && claims["sub"] == "me@example.com"
                        && claims["aud"] == format!("http://{}", request.header("host"))
                        && (1..=180).contains(&left)
                })
            }
            _ => false,
        };
        if !is_granted || request.method != "POST" {
            return Response::new(
                400,
                json!({"error": "invalid_grant", "error_description": "authentication failure"}),
            );
        }
        self.session += 1;
        let own = format!("http://{}", request.header("host"));
        Response::ok(
            json!({"access_token": format!("00D!session-{}", self.session), "instance_url": own, "id": format!("{own}/id/00D1/0051"), "token_type": "Bearer"}),
        )
    }

    fn claims(&self, token: &str) -> Option<Value> {
        let (signed, signature) = token.rsplit_once('.')?;
        UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.public_key)
            .verify(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?)
            .ok()?;
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?).ok()
    }

    /// Gives the place of the result.
    fn select(&mut self, soql: &str, is_bulk: bool) -> Result<usize, Response> {
        let (names, rest) = soql.trim_start_matches("SELECT ").split_once(" FROM ").unwrap();
        let (name, condition) = rest.split_once(' ').unwrap_or((rest, ""));
        let object = &self.objects[name];
        let field = |name: &str| {
            object
                .fields
                .iter()
                .find(|field| field["name"] == name)
                .cloned()
                .ok_or_else(|| refusal(400, "INVALID_FIELD", name))
        };
        let fields: Vec<Value> = names.split(',').map(field).collect::<Result<_, _>>()?;
        if object.most_fields.is_some_and(|most| fields.len() > most) {
            return Err(refusal(
                400,
                "QUERY_TOO_COMPLICATED",
                "Query is either selecting too many fields or the filter conditions are too complicated.",
            ));
        }
        if is_bulk && object.is_refused_by_bulk {
            return Err(refusal(400, "INVALIDENTITY", &format!("Entity '{name}' is not supported by the Bulk API.")));
        }
        if is_bulk
            && fields.iter().any(|field| ["address", "location", "base64"].iter().any(|kind| field["type"] == *kind))
        {
            return Err(refusal(400, "API_ERROR", "Selecting compound data not supported in Bulk Query"));
        }
        let time = |text: &str| text.parse::<Timestamp>().unwrap();
        let matches = |(at, record): &(usize, &Value)| match condition.split(' ').collect::<Vec<_>>()[..] {
            [""] => true,
            ["LIMIT", "1"] => *at == 0,
            ["WHERE", "Id", "IN", ids] => ids.contains(&format!("'{}'", record["Id"].as_str().unwrap())),
            ["WHERE", field, ">=", floor] if !floor.contains(['.', ')']) => {
                time(record[field].as_str().unwrap()) >= time(floor)
            }
            ["WHERE", field, ">=", floor, "OR", _, "=", "null"] => {
                record[field].as_str().is_none_or(|date| date >= floor)
            }
            ["WHERE", field, ">=", start, ref end @ ..] if condition.ends_with(')') && !condition.contains('.') => {
                let own = record[field.trim_start_matches('(')].as_str().map(time);
                let bound = |text: &str| Some(time(text.trim_end_matches(')')));
                own >= bound(start) && (end.is_empty() || matches!(end, ["AND", _, "<", end] if own < bound(end)))
            }
            _ => panic!("the stand-in does not know: {condition}"),
        };
        let records = object.records.iter().enumerate().filter(matches).map(|(_, record)| record.clone()).collect();
        self.results.push(Selection { fails_in_bulk: object.fails_in_bulk, fields, records });
        Ok(self.results.len() - 1)
    }

    fn batch(&self, result: usize, offset: usize) -> Response {
        let (Selection { fields, records, .. }, end) = (&self.results[result], offset + self.batch_size);
        let selected = |record: &Value| {
            let values = fields
                .iter()
                .map(|field| field["name"].as_str().unwrap())
                .map(|name| (name.to_owned(), record[name].clone()));
            [("attributes".to_owned(), json!({"type": "Any"}))].into_iter().chain(values).collect::<Map<_, _>>()
        };
        let mut batch = json!({"totalSize": records.len(), "done": end >= records.len(), "records": records.iter().take(end).skip(offset).map(selected).collect::<Vec<_>>()});
        if end < records.len() {
            batch["nextRecordsUrl"] = format!("/services/data/v62.0/query/01g{result}-{end}").into();
        }
        Response::ok(batch).gzipped()
    }

    fn job(&mut self, request: &Request, result: usize, rest: &[&str]) -> Option<Response> {
        let (looks, Selection { fields, records, fails_in_bulk }) =
            (self.jobs.get_mut(&result)?, &self.results[result]);
        Some(match (request.method.as_str(), rest) {
            ("PATCH", []) => Response::ok(json!({"id": format!("750{result}"), "state": "Aborted"})),
            ("GET", []) if *fails_in_bulk => Response::ok(
                json!({"id": format!("750{result}"), "state": "Failed", "errorMessage": "InternalServerError"}),
            ),
            ("DELETE", []) => self.jobs.remove(&result).map(|_| Response::new(204, ""))?,
            ("GET", []) => {
                *looks += 1;
                let state = if *looks > 1 { "JobComplete" } else { "InProgress" };
                Response::ok(
                    json!({"id": format!("750{result}"), "state": state, "numberRecordsProcessed": records.len()}),
                )
            }
            ("GET", ["results"]) if *looks > 1 && request.header("accept") == "text/csv" => {
                let offset: usize = String::from_utf8(URL_SAFE_NO_PAD.decode(request.param("locator")).ok()?)
                    .ok()?
                    .parse()
                    .unwrap_or(0);
                let end = offset + self.batch_size.min(request.number("maxRecords"));
                let line = |cells: Vec<String>| {
                    cells.iter().map(|cell| format!("\"{}\"", cell.replace('"', "\"\""))).collect::<Vec<_>>().join(",")
                        + "\n"
                };
                let lines: Vec<String> = records
                    .iter()
                    .take(end)
                    .skip(offset)
                    .map(|record| line(fields.iter().map(|field| cell(field, record)).collect()))
                    .collect();
                let header = line(fields.iter().map(|field| field["name"].as_str().unwrap().to_owned()).collect());
                let locator =
                    if end < records.len() { URL_SAFE_NO_PAD.encode(end.to_string()) } else { "null".to_owned() };
                Response::ok(header + &lines.concat())
                    .with("Sforce-NumberOfRecords", lines.len())
                    .with("Sforce-Locator", locator)
                    .gzipped()
            }
            _ => return None,
        })
    }
}

/// Bulk spells a time with `Z`, and a whole amount with a fraction.
fn cell(field: &Value, record: &Value) -> String {
    match (&record[field["name"].as_str().unwrap()], field["type"].as_str().unwrap()) {
        (Value::Null, _) => String::new(),
        (Value::String(text), "datetime") => text.replace("+0000", "Z"),
        (Value::String(text), _) => text.clone(),
        (number, "currency" | "double" | "percent") => format!("{:?}", number.as_f64().unwrap()).replace("e", "E"),
        (other, _) => other.to_string(),
    }
}
