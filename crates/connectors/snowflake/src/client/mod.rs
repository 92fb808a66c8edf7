//! A login, and the statements that run under it.

pub mod keeper;
pub mod results;

use std::time::Duration;

use alluvion_core::{Class, Code, Context, Error, Result, Secret, Stop, Waiting, trace_sql};
use alluvion_http_client::{Client, Reply, Request, Url, add_param, jwt};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::keeper::Keeper;
use crate::Config;
use crate::config::client;

const IN_PROGRESS: [&str; 2] = ["333333", "333334"];
const TOKEN_EXPIRED: &str = "390112";
/// The session is gone, the statement has waited too long for a lock, or the service has had a fault.
const TRANSIENT: [&str; 8] = ["390104", "390111", "390112", "390113", "390114", "390115", "000625", "000603"];
pub const NOT_THERE: &str = "002003";
const NO_PASSWORDS: &str = "Snowflake has retired logins by password alone, but for trial and reader accounts; \
                            use `private_key` or `token`, and check the user's name";

pub struct Session {
    pub client: Client,
    pub ca_file: Option<String>,
    /// As the server spells it.
    pub database: String,
    pub has_warehouse: bool,
    token: Secret,
    master_token: Secret,
    sequence: u64,
    keeper: Option<Keeper>,
}

#[derive(Deserialize)]
struct Answer {
    #[serde(default)]
    success: bool,
    code: Option<String>,
    message: Option<String>,
    #[serde(default)]
    data: Value,
}

impl Answer {
    fn read(reply: &mut Reply) -> Result<Self> {
        match reply.status {
            200 => reply.json(),
            401 => Err(Error::transient(reply.refusal().description())),
            403 | 404 | 513 => Err(reply.refusal().hint("check the account's name, and its network policy")),
            _ => Err(reply.refusal()),
        }
    }

    fn has_code(&self, codes: &[&str]) -> bool {
        self.code.as_deref().is_some_and(|code| codes.contains(&code))
    }

    fn into_data(self) -> Result<Value> {
        if self.success {
            return Ok(self.data);
        }
        let (code, text) = (self.code.as_deref().unwrap_or_default(), self.message.as_deref().unwrap_or_default());
        // Shorten the message, which may quote a value of any length.
        let words = text.split_whitespace().map(|word| word.chars().take(200).collect::<String>()).take(80);
        let message = format!("Snowflake {code}: {}", words.collect::<Vec<_>>().join(" "));
        let error = match code {
            _ if self.has_code(&TRANSIENT) || text.contains("deadlock") => Error::transient(message),
            "000606" => Error::system(message).hint("name a `warehouse` that the role may use"),
            "003001" => Error::system(message).hint("grant that to the role; the manual lists what it needs"),
            "390100" => Error::system(message).hint("check the user, and its `token` or `private_key`"),
            "390144" => Error::system(message).hint("check the account, the user's RSA_PUBLIC_KEY, and this machine's clock"),
            "100069" => Error::data(message).hint("a VARIANT takes no JSON with a repeated key; declare the column as `text`"),
            _ if text.contains("clustering key") => Error::system(message).hint("drop the clustering key, run again, and then restore it"),
            _ if text.contains("too long") || text.contains("LOB size") || text.contains("too large") => {
                Error::data(message).hint("nothing was loaded; `exclude` that field, or reject such records with `max_record_size` and `on_error: reject`")
            }
            _ => Error::system(message),
        };
        Err(error.with_code(Code::Server(code.to_owned())))
    }
}

fn address(base: &Url, path: &str, request_id: &str) -> Result<Url> {
    let mut url = base.join(path).map_err(|_| Error::system("Snowflake has named a result that has no URL"))?;
    add_param(&mut url, "requestId", request_id);
    Ok(url)
}

fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

fn post(base: &Url, path: &str, request_id: &str, body: &Value) -> Result<Request> {
    let url = address(base, path, request_id)?;
    let label = url.path().to_owned();
    Ok(Request::get(url).labelled(&label).with_body("POST", "application/json", body.to_string().into_bytes()))
}

fn signed(mut request: Request, token: &str) -> Request {
    request.set_header("Authorization", format!("Snowflake Token=\"{token}\""));
    request.secrets.push(token.to_owned());
    request
}

fn credentials(config: &Config) -> Result<Value> {
    let (user, account) = (config.get("user").unwrap_or_default(), config.get("account").unwrap_or_default());
    let account = account.split('.').next().unwrap_or_default().to_uppercase();
    let mut data = json!({"ACCOUNT_NAME": account, "LOGIN_NAME": user});
    if let Some(key) = config.get("private_key") {
        let (key, now) = (jwt::Key::read(key, config.get("private_key_passphrase"))?, Timestamp::now().as_second());
        let subject = format!("{account}.{}", user.to_uppercase());
        let claims = json!({"iss": format!("{subject}.SHA256:{}", key.fingerprint()?), "sub": subject, "iat": now, "exp": now + 60});
        (data["AUTHENTICATOR"], data["TOKEN"]) = ("SNOWFLAKE_JWT".into(), key.sign(&claims)?.into());
    } else if let Some(token) = config.get("token") {
        let is_oauth = config.get("authenticator").is_some_and(|name| name.eq_ignore_ascii_case("oauth"));
        (data["AUTHENTICATOR"], data["TOKEN"]) =
            (if is_oauth { "OAUTH" } else { "PROGRAMMATIC_ACCESS_TOKEN" }.into(), token.trim().into());
    } else {
        data["PASSWORD"] = config.get("password").unwrap_or_default().into();
    }
    Ok(data)
}

/// No setting of the account or the user may change how values are read or spelled.
fn parameters(config: &Config) -> Value {
    let tag = json!({"application": "alluvion", "version": env!("CARGO_PKG_VERSION")}).to_string();
    json!({
        "QUERY_TAG": config.get("query_tag").unwrap_or(&tag),
        // A statement that arrives after its transaction has been rolled back must not commit by itself.
        "AUTOCOMMIT": false,
        "ABORT_DETACHED_QUERY": true,
        "MULTI_STATEMENT_COUNT": 1,
        "ROWS_PER_RESULTSET": 0,
        "TIMEZONE": "UTC",
        "DATE_INPUT_FORMAT": "AUTO",
        "TIME_INPUT_FORMAT": "AUTO",
        "TIMESTAMP_INPUT_FORMAT": "AUTO",
        "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
        "TIME_OUTPUT_FORMAT": "HH24:MI:SS.FF9",
        "TIMESTAMP_NTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF9",
        "CLIENT_RESULT_CHUNK_SIZE": 48,
    })
}

impl Session {
    pub fn open(config: &Config, stop: &Stop) -> Result<Self> {
        let client = client(&config.base, config.get("ca_file"))?;
        let mut data = credentials(config)?;
        // The server enables features by the driver's name. This client supports those of this Go driver.
        (data["CLIENT_APP_ID"], data["CLIENT_APP_VERSION"]) = ("Go".into(), "1.17.0".into());
        data["CLIENT_ENVIRONMENT"] = json!({"APPLICATION": "Alluvion", "OS": std::env::consts::OS});
        data["SESSION_PARAMETERS"] = parameters(config);
        let mut request = post(&config.base, "/session/v1/login-request", &new_id(), &json!({"data": data}))?;
        let names = [
            ("databaseName", config.get("database")),
            ("schemaName", config.get("schema").or(Some("PUBLIC"))),
            ("warehouse", config.get("warehouse")),
            ("roleName", config.get("role")),
        ];
        for (key, name) in names.into_iter().filter_map(|(key, name)| Some((key, name?))) {
            add_param(&mut request.url, key, name);
        }
        request.secrets.extend(["PASSWORD", "TOKEN"].iter().filter_map(|key| data[key].as_str()).map(str::to_owned));
        let has_password = data.get("PASSWORD").is_some();
        let refused =
            |error: Error| if has_password && error.class == Class::System { error.hint(NO_PASSWORDS) } else { error };
        let answer = client.send(&request, stop).and_then(|mut reply| Answer::read(&mut reply));
        let data = answer.and_then(|answer| answer.into_data().map_err(refused));
        let data = data.within(|| format!("cannot log in at {}", config.base.authority()))?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut session = Self {
            client,
            ca_file: config.get("ca_file").map(str::to_owned),
            database: text(&data["sessionInfo"]["databaseName"]),
            has_warehouse: data["sessionInfo"].get("warehouseName").is_none_or(|name| !name.is_null()),
            token: text(&data["token"]).into(),
            master_token: text(&data["masterToken"]).into(),
            sequence: 0,
            keeper: Keeper::start(config),
        };
        session.tell_keeper();
        if session.database.is_empty() {
            let database = config.get("database").unwrap_or_default();
            let message = format!("the database {database} does not exist, or the role may not use it");
            return Err(Error::system(message).hint("create it, and grant USAGE and CREATE SCHEMA on it to the `role`"));
        }
        Ok(session)
    }

    fn tell_keeper(&mut self) {
        self.keeper.iter_mut().for_each(|keeper| keeper.tell(self.token.expose()));
    }

    /// A statement is sent once. If its answer is lost, the session is given up, and the engine starts the load again.
    pub fn run(&mut self, sql: &str, parameters: &[Option<&str>], stop: &Stop) -> Result<Value> {
        self.run_for("application/snowflake", sql, parameters, stop)
    }

    /// Runs a statement, and asks for its answer in the media type `accepted`.
    pub fn run_for(&mut self, accepted: &str, sql: &str, parameters: &[Option<&str>], stop: &Stop) -> Result<Value> {
        trace_sql("Snowflake", '"', sql);
        self.sequence += 1;
        let id = new_id();
        let mut request = statement(&self.client.base, &id, sql, self.sequence, parameters)?;
        request.set_header("Accept", accepted.to_owned());
        let result = self.submit(&id, request, stop);
        if result.as_ref().is_err_and(|error| matches!(error.class, Class::Stopped | Class::Transient)) {
            let abort = post(&self.client.base, "/queries/v1/abort-request", &new_id(), &json!({"requestId": id}));
            drop(abort.and_then(|abort| self.client.send_briefly(&signed(abort, self.token.expose()))));
        }
        result
    }

    fn submit(&mut self, id: &str, mut request: Request, stop: &Stop) -> Result<Value> {
        let (mut waiting, mut answer) = (Waiting::start(), self.exchange(&request, stop)?);
        while answer.has_code(&IN_PROGRESS) {
            waiting.tell(|| format!("Snowflake to finish the query {}", answer.data["queryId"].as_str().unwrap_or(id)));
            stop.sleep(Duration::from_millis(100))?;
            let path = answer.data["getResultUrl"].as_str().unwrap_or_default();
            request =
                Request { method: "GET", url: address(&self.client.base, path, &new_id())?, body: None, ..request };
            answer = self.exchange(&request, stop)?;
        }
        answer.into_data()
    }

    fn exchange(&mut self, request: &Request, stop: &Stop) -> Result<Answer> {
        let send = |session: &Self| {
            let request = signed(request.clone(), session.token.expose());
            match request.method {
                "GET" => session.client.fetch(&request, stop, Answer::read),
                _ => Answer::read(&mut session.client.send(&request, stop)?),
            }
        };
        let answer = send(self)?;
        if !answer.has_code(&[TOKEN_EXPIRED]) {
            return Ok(answer);
        }
        self.renew(stop)?;
        send(self)
    }

    /// Renews the token. The session continues, with its transaction and its temporary tables.
    fn renew(&mut self, stop: &Stop) -> Result<()> {
        let body = json!({"oldSessionToken": self.token.expose(), "requestType": "RENEW"});
        let request = post(&self.client.base, "/session/token-request", &new_id(), &body)?;
        let request = signed(request, self.master_token.expose());
        let data = Answer::read(&mut self.client.send(&request, stop)?)?.into_data()?;
        for (own, key) in [(&mut self.token, "sessionToken"), (&mut self.master_token, "masterToken")] {
            data[key].as_str().into_iter().for_each(|new| *own = new.into());
        }
        self.tell_keeper();
        Ok(())
    }
}

fn statement(base: &Url, id: &str, sql: &str, sequence: u64, parameters: &[Option<&str>]) -> Result<Request> {
    let mut body = json!({"sqlText": sql, "asyncExec": false, "sequenceId": sequence, "querySubmissionTime": Timestamp::now().as_millisecond()});
    if !parameters.is_empty() {
        let binding =
            |(number, value): (u32, &Option<&str>)| (number.to_string(), json!({"type": "TEXT", "value": value}));
        body["bindings"] = (1..).zip(parameters).map(binding).collect::<Map<_, _>>().into();
    }
    post(base, "/queries/v1/query-request", id, &body)
}

/// Frees a session's locks, and its temporary tables and stage. If that fails, Snowflake does it in its own time.
pub fn end(client: &Client, token: &str) {
    let roll_back = statement(&client.base, &new_id(), "ROLLBACK", u32::MAX.into(), &[]);
    let close = post(&client.base, "/session?delete=true", &new_id(), &json!({}));
    let _ =
        [roll_back, close].into_iter().try_for_each(|request| client.send_briefly(&signed(request?, token)).map(drop));
}

impl Drop for Session {
    fn drop(&mut self) {
        end(&self.client, self.token.expose());
        self.keeper.take().into_iter().for_each(Keeper::dismiss);
    }
}
