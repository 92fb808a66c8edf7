//! Logins, sessions, results and uploads, as Snowflake's drivers have them. Its Python driver opens what is encrypted.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use alluvion_testing::snowflake::upload;
use alluvion_testing::web::{self, Request, Response};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{Account, sql_of};
use crate::http_source::{Running, certify};
use crate::support::{Folder, Run, tool};

fn python(folder: &Folder, script: &str, arguments: &[&str]) -> String {
    let output = Command::new(tool("fakesnow", "python"))
        .args(["-c", script])
        .args(arguments)
        .current_dir(folder.path(""))
        .output();
    Run::from(output.unwrap()).exits(0).stdout.trim().to_owned()
}

#[test]
fn each_way_to_log_in_sends_what_the_drivers_send() {
    let account = Account::new();
    let login = |settings: &str| {
        let url = account.url().replace(":unused@acme", "@xy123.eu-west-1");
        account.folder.run(&format!("query '{url}&role=r&{settings}' 'select 1'")).exits(0);
        let request = account.front.requests().remove(0);
        assert_eq!([request.param("warehouse"), request.param("roleName")], ["small", "r"]);
        request.json()["data"].clone()
    };
    let by_token = login("token=abc");
    assert_eq!(
        [&by_token["AUTHENTICATOR"], &by_token["TOKEN"], &by_token["ACCOUNT_NAME"]],
        ["PROGRAMMATIC_ACCESS_TOKEN", "abc", "XY123"]
    );
    assert!(by_token["SESSION_PARAMETERS"]["QUERY_TAG"].as_str().unwrap().contains("alluvion"));
    assert_eq!(login("token=abc&authenticator=oauth")["AUTHENTICATOR"], "OAUTH");
    assert_eq!(login("password=p%26w")["PASSWORD"], "p&w");

    let make = "openssl genrsa 2048 | openssl pkcs8 -topk8 -v2 des3 -passout pass:open-sesame -out key.p8";
    Run::from(Command::new("sh").args(["-c", make]).current_dir(account.folder.path("")).output().unwrap()).exits(0);
    let by_key = login("private_key=key.p8&private_key_passphrase=open-sesame");
    let check = "import sys, jwt; from cryptography.hazmat.primitives.serialization import load_pem_private_key
from snowflake.connector.auth.keypair import AuthByKeyPair
key = load_pem_private_key(open('key.p8', 'rb').read(), b'open-sesame')
jwt.decode(sys.argv[1], key.public_key(), algorithms=['RS256'], leeway=600)
print(AuthByKeyPair.calculate_public_key_fingerprint(key))";
    let token = by_key["TOKEN"].as_str().unwrap();
    let claims: Value =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap();
    assert_eq!(claims["iss"], format!("XY123.LOADER.{}", python(&account.folder, check, &[token])));
    assert_eq!([&claims["sub"], &by_key["AUTHENTICATOR"]], ["XY123.LOADER", "SNOWFLAKE_JWT"]);
    let url = account.url().replace(":unused", "");
    account
        .folder
        .run(&format!("query '{url}&private_key=key.p8&private_key_passphrase=x' 'select 1'"))
        .exits(2)
        .says("does not open");
    account.folder.run(&format!("query '{url}' '/* select */ drop table t'")).exits(1).says("only reads");
}

#[test]
fn a_session_is_renewed_a_long_statement_awaited_and_a_lost_answer_not_asked_for_twice() {
    let (has_expired, has_lost, waiting) = (AtomicBool::new(false), AtomicBool::new(false), Mutex::new(Vec::new()));
    let in_progress = json!({"success": true, "code": "333333", "data": {"getResultUrl": "/queries/7/result"}});
    let account = Account::behind(move |request, pass| {
        let sql = sql_of(request);
        Response::ok(match request.path.as_str() {
            "/session/v1/login-request" => {
                let mut answer = pass();
                answer["data"]["masterToken"] = json!("master");
                answer
            }
            "/session/token-request" => {
                assert_eq!(
                    [request.header("authorization"), request.json()["requestType"].as_str().unwrap()],
                    ["Snowflake Token=\"master\"", "RENEW"]
                );
                json!({"success": true, "data": {"sessionToken": request.json()["oldSessionToken"]}})
            }
            "/queries/7/result" => waiting.lock().unwrap().pop().unwrap(),
            _ if sql.starts_with("INSERT INTO \"PUBLIC") && !has_expired.swap(true, Ordering::SeqCst) => {
                json!({"success": false, "code": "390112"})
            }
            _ if sql.starts_with("INSERT INTO \"PUBLIC") && !has_lost.swap(true, Ordering::SeqCst) => {
                pass();
                return Response::new(502, "");
            }
            _ if sql.starts_with("COPY") => {
                waiting.lock().unwrap().extend([pass(), in_progress.clone()]);
                in_progress.clone()
            }
            _ => pass(),
        })
    });
    account.load(&[json!({"id": 1})], "--mode append").exits(0);
    assert_eq!(account.rows("select count(*) from orders"), json!([[1]]));
    let count = |requests: &[Request], path: &str| requests.iter().filter(|request| request.path == path).count();
    let requests = account.front.requests();
    assert_eq!(
        ["/session/token-request", "/session/v1/login-request", "/session"].map(|path| count(&requests, path)),
        [1, 2, 2]
    );
}

#[test]
fn a_result_in_json_and_in_chunks_is_read_whole() {
    let chunks = web::Server::start(|request| match request.header("x-amz-server-side-encryption-customer-key") {
        "k" => Response::ok(r#"["2.50", "0", "-1", "-0.500000000 1500"], [null, null, null, null]"#).gzipped(),
        _ => Response::new(403, ""),
    });
    let url = format!("{}/0", chunks.url);
    let account = Account::behind(move |request, pass| {
        let columns = ["fixed", "boolean", "date", "timestamp_tz"].map(|kind| json!({"name": kind, "type": kind}));
        let total = if sql_of(request) == "select 'all'" { 3 } else { 4 };
        let data = json!({"rowtype": columns, "rowset": [["1", "1", "0", "86400.000000000 1440"]], "chunks": [{"url": url}], "qrmk": "k", "total": total});
        Response::ok(if sql_of(request).starts_with("select") {
            json!({"success": true, "data": data})
        } else {
            pass()
        })
    });
    assert_eq!(
        account.folder.rows_in(&account.url(), "select 'all'"),
        json!([
            [1, true, "1970-01-01", "1970-01-02 00:00:00+00"],
            [2.5, false, "1969-12-31", "1969-12-31 23:59:59.5+00"],
            [null, null, null, null]
        ])
    );
    account.folder.run(&format!("query '{}' 'select 1'", account.url())).exits(1).says("3 of its 4 rows");
}

const DECRYPT: &str = "import sys, base64, hashlib; from snowflake.connector.encryption_util import SnowflakeEncryptionUtil, EncryptionMetadata
from snowflake.connector.storage_client import SnowflakeFileEncryptionMaterial
with open('sealed', 'rb') as sealed, open('plain', 'wb') as plain:
    SnowflakeEncryptionUtil.decrypt_stream(EncryptionMetadata(sys.argv[1], sys.argv[2], ''), SnowflakeFileEncryptionMaterial(sys.argv[3], '', 0), sealed, plain)
print(base64.b64encode(hashlib.sha256(open('plain', 'rb').read()).digest()).decode())";

#[test]
fn a_file_reaches_each_clouds_stage_encrypted_as_it_asks() {
    for (cloud, key_size) in [("S3", 16), ("AZURE", 32), ("GCS", 32)] {
        let (master, presigned) = (STANDARD.encode(vec![7; key_size]), Arc::new(Mutex::new(String::new())));
        let (key, target) = (master.clone(), Arc::clone(&presigned));
        let store = web::Server::start(move |request| {
            let (prefix, digest, signature) = match cloud {
                "S3" => ("x-amz-meta-", "sfc-digest", request.header("x-amz-security-token")),
                "AZURE" => ("x-ms-meta-", "sfcdigest", request.param("sig")),
                _ => ("x-goog-meta-", "sfc-digest", request.header("authorization").trim_start_matches("Bearer ")),
            };
            let meta = |name: &str| request.header(&format!("{prefix}{name}"));
            let data: Value = serde_json::from_str(meta("encryptiondata")).unwrap_or_default();
            let [wrapped, iv, described] = match cloud {
                "S3" => ["x-amz-key", "x-amz-iv", "x-amz-matdesc"].map(meta),
                _ => [
                    data["WrappedContentKey"]["EncryptedKey"].as_str().unwrap(),
                    data["ContentEncryptionIV"].as_str().unwrap(),
                    meta("matdesc"),
                ],
            };
            let folder = Folder::new();
            assert_eq!(python(folder.write("sealed", &request.body), DECRYPT, &[wrapped, iv, &key]), meta(digest));
            assert_eq!(
                described,
                format!(r#"{{"queryId":"q","smkId":"9007199254740993","keySize":"{}"}}"#, key_size * 8)
            );
            assert_eq!(
                [&request.method, &request.path, signature],
                ["PUT", "/bucket/stage/1.alluvion.parquet", "temporary"]
            );
            upload(&target.lock().unwrap(), &std::fs::read(folder.path("plain")).unwrap());
            Response::ok("").with("ETag", "\"1\"")
        });
        let account = Account::behind(move |request, pass| {
            let mut answer = pass();
            if sql_of(request).starts_with("PUT") {
                answer["data"]["stageInfo"]["presignedUrl"]
                    .as_str()
                    .unwrap()
                    .clone_into(&mut presigned.lock().unwrap());
                let credentials = json!({"AWS_KEY_ID": "i", "AWS_SECRET_KEY": "s", "AWS_TOKEN": "temporary", "AZURE_SAS_TOKEN": "?sig=temporary", "GCS_ACCESS_TOKEN": "temporary"});
                answer["data"]["stageInfo"] = json!({"locationType": cloud, "location": "bucket/stage/", "region": "eu-west-1", "endPoint": store.url, "creds": credentials});
                answer["data"]["encryptionMaterial"] =
                    json!({"queryStageMasterKey": master, "queryId": "q", "smkId": 9_007_199_254_740_993_u64});
            }
            Response::ok(answer)
        });
        account.load(&[json!({"cloud": cloud})], "").exits(0);
        assert_eq!(account.rows("select cloud from orders"), json!([[cloud]]));
    }
}

#[test]
fn an_external_stage_is_used_and_left_empty() {
    let account = Account::new();
    let (folder, url) = (account.folder.path("stage"), account.url());
    let config = alluvion_snowflake::Config::from_keywords(&alluvion_snowflake::Config::keywords_of(&url)).unwrap();
    let create = format!("CREATE STAGE public.own URL = 'file://{}/'", folder.display());
    let mut connection = alluvion_snowflake::driver(&config, &Default::default()).connect().unwrap();
    connection.execute(alluvion_sql::Kind::CreateTable, &create, &[]).unwrap();
    let left =
        account.folder.write("stage/alluvion/OLD/1.alluvion.parquet", "").path("stage/alluvion/OLD/1.alluvion.parquet");
    std::fs::File::open(left).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();

    account
        .folder
        .write("orders.jsonl", r#"{"id": 1}"#)
        .ok(&format!("sync orders.jsonl '{url}&stage=public.own&stage_url=stage'"));
    assert_eq!(account.rows("select id from orders"), json!([[1]]));
    assert_eq!(glob::glob(&format!("{}/**/*.parquet", folder.display())).unwrap().count(), 0);
    assert!(!account.statements().iter().any(|sql| sql.starts_with("PUT")));
    account
        .folder
        .run(&format!("sync orders.jsonl '{url}&stage=public.own&stage_url=elsewhere' --table other"))
        .exits(1)
        .says("COPY loaded 0 of the 1");
}

#[test]
fn a_refused_password_is_said_to_be_retired() {
    let refusal = json!({"success": false, "code": "394508", "message": "Multi-factor authentication is required."});
    let account = Account::behind(move |_, _| Response::ok(&refusal));
    account.load(&[json!({"id": 1})], "").exits(1).says("retired logins by password").says("private_key");
}

#[test]
fn a_stage_url_is_taken_as_snowflake_spells_it() {
    let (account, store) = (Account::new(), web::Server::start(|_| Response::new(403, "")));
    let run = |url: &str, keys: Value| {
        let destination = json!({"type": "snowflake", "url": account.url(), "stage": "public.own", "stage_url": url});
        let sync = json!({"source": "orders.jsonl", "destination": crate::singer::merged(destination, keys)});
        account
            .folder
            .write("orders.jsonl", "{\"id\": 1}")
            .write("alluvion.yml", json!({"syncs": {"s": sync}}).to_string());
        account.folder.run("run")
    };
    let of_s3 = json!({"endpoint": store.url, "access_key_id": "i", "secret_access_key": "s"});
    let of_azure = json!({"endpoint": store.url, "store_options": {"account_key": "a2V5"}});
    for (url, keys, signed_for) in [
        ("s3gov://place/in/", &of_s3, "/us-gov-west-1/s3/"),
        ("s3china://place/in/", &of_s3, "/cn-north-1/s3/"),
        ("s3compat://place/in/", &of_s3, "/s3/"),
        ("azure://acme.blob.core.windows.net/place/in/", &of_azure, "SharedKey acme:"),
    ] {
        run(url, keys.clone()).exits(1).says("check the key");
        let request = store.requests().remove(0);
        assert_eq!([request.path.as_str(), request.param("prefix")], ["/place", "in/alluvion/"]);
        assert!(request.header("authorization").contains(signed_for), "{request:?}");
    }
    run("wasbs://place/in/", json!({})).exits(2).says("unknown scheme `wasbs`");
}

/// Passes each upload on to the URL in the file `target`.
const STORE_WITH_TLS: &str = "import http.server, ssl, urllib.request
class Store(http.server.BaseHTTPRequestHandler):
    def do_PUT(self):
        content = self.rfile.read(int(self.headers['Content-Length']))
        urllib.request.urlopen(urllib.request.Request(open('target').read(), content, method='PUT'))
        self.send_response(200); self.send_header('ETag', '1'); self.send_header('Content-Length', 0); self.end_headers()
server, context = http.server.HTTPServer(('127.0.0.1', 0), Store), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('store.crt', 'store.key')
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()";

#[test]
fn an_upload_trusts_the_ca_file() {
    let folder = Arc::new(Folder::new());
    certify(&folder, "store");
    let mut python = Command::new(tool("fakesnow", "python"));
    python.args(["-c", STORE_WITH_TLS]).current_dir(folder.path("")).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut store = Running(python.spawn().unwrap());
    let port = BufReader::new(store.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let ca_file = folder.path("store.crt");
    let account = Account::behind(move |request, pass| {
        let mut answer = pass();
        if sql_of(request).starts_with("PUT") {
            folder.write("target", answer["data"]["stageInfo"]["presignedUrl"].as_str().unwrap());
            let (endpoint, keys) =
                (format!("https://127.0.0.1:{port}"), json!({"AWS_KEY_ID": "i", "AWS_SECRET_KEY": "s"}));
            answer["data"]["stageInfo"] = json!({"locationType": "S3", "location": "bucket/", "endPoint": endpoint, "creds": keys, "isClientSideEncrypted": false});
        }
        Response::ok(answer)
    });
    account.load(&[json!({"id": 1})], "").exits(1).says("certificate");
    account.folder.ok(&format!("sync orders.jsonl '{}&ca_file={}'", account.url(), ca_file.display()));
    assert_eq!(account.rows("select id from orders"), json!([[1]]));
}
