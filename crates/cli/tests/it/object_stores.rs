//! A real MinIO as a source and as a destination.

use std::time::{Duration, Instant};

use alluvion_object_store::Bucket;
use alluvion_testing::minio::{KEY, SECRET, Server};
use alluvion_testing::postgres::Server as Postgres;
use alluvion_testing::web;
use serde_json::{Value, json};

use crate::support::{Folder, Run, WAREHOUSE};

fn site() -> (Folder, String, Bucket) {
    let (name, bucket) = Server::shared().bucket();
    (Folder::new().with_variables(Server::shared().variables()), format!("s3://{name}"), bucket)
}

fn put(bucket: &Bucket, key: &str, content: impl Into<Vec<u8>>) {
    bucket.write(key, content.into().into(), &[]).unwrap();
}

#[test]
fn objects_are_read_as_files_are() {
    let (folder, url, bucket) = site();
    put(&bucket, "in/day 1/orders.csv", "id,name\n1,Ana\n");
    put(&bucket, "in/_SUCCESS", "");
    put(&bucket, "in/users.jsonl", r#"{"id": 7}"#);
    put(&bucket, "inner/orders.csv", "id,name\n9,Not\n");
    let read = |source: &str, flags: &str| {
        folder.ok(&format!("sync '{url}/{source}' {WAREHOUSE} {flags} --json")).json()["jobs"][0]["tables"].clone()
    };
    assert_eq!(read("in", "--extract incremental").as_array().unwrap().len(), 2);
    put(&bucket, "in/day 1/orders.csv", "id,name\n1,Ana\n2,Bo\n");
    put(&bucket, "in/day 2/orders.csv", "id,name\n3,Cy\n");
    assert_eq!(read("in/", "--extract incremental --table orders")[0]["read"], 2);
    bucket.rename("in/day 2/orders.csv", "in/done/orders.csv").unwrap();
    assert_eq!(read("in/*/orders.csv", "--extract incremental")[0]["read"], 0);
    assert_eq!(folder.rows("select id from orders order by id"), json!([[1], [2], [3]]));
    assert_eq!(read("in/users.jsonl", "--table one")[0]["read"], 1);

    folder.run(&format!("sync {url}/in/none.csv {WAREHOUSE}")).exits(1).says("does not exist");
    folder.run(&format!("sync s3://no-such-bucket/in/ {WAREHOUSE}")).exits(1).says("NoSuchBucket");
}

#[test]
fn credentials_come_from_the_config_or_a_profile_and_are_never_shown() {
    let ((_, url, bucket), folder) = (site(), Folder::new().with_variables([("AWS_PROFILE", "lake".to_owned())]));
    put(&bucket, "t.csv", "id\n1\n");
    let run = |more: Value| {
        let source =
            crate::singer::merged(json!({"type": "file", "path": url, "endpoint": Server::shared().endpoint()}), more);
        folder.write("alluvion.yml", json!({"syncs": {"s": {"source": source, "destination": WAREHOUSE}}}).to_string());
        Run::from(
            folder.command("run").env("AWS_SHARED_CREDENTIALS_FILE", folder.path("credentials")).output().unwrap(),
        )
    };
    run(json!({})).exits(2).says("the AWS profile `lake`");
    let refused =
        run(json!({"access_key_id": KEY, "secret_access_key": "wrong-secret"})).exits(1).says("SignatureDoesNotMatch");
    assert!(!refused.stderr.contains("wrong-secret"));
    folder.write("credentials", format!("[default]\naws_access_key_id = no\n[lake]\r\naws_access_key_id={KEY}\r\naws_secret_access_key = {SECRET}\r\n"));
    run(json!({})).exits(0);
    let keys = json!({"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET});
    folder.write("keys.json", keys.to_string()).write("credentials", "[other]\ncredential_process = cat keys.json\n");
    run(json!({"profile": "other"})).exits(0);
}

#[test]
fn a_profile_with_a_role_or_sso_signs_with_the_temporary_key() {
    // A stand-in for AWS's token service, its SSO portal and an empty store.
    let aws = web::Server::start(|request| {
        if request.param("RoleArn").ends_with("role/reader") && request.header("authorization").contains("=OWN/") {
            web::Response::ok(
                "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>role</AccessKeyId>\
                 <SecretAccessKey>hidden</SecretAccessKey><SessionToken>hidden-role</SessionToken>\
                 <Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>",
            )
        } else if request.header("x-amz-sso_bearer_token") == "hidden-login" {
            web::Response::ok(json!({"roleCredentials": {
                "accessKeyId": "sso", "secretAccessKey": "hidden", "sessionToken": "hidden-sso", "expiration": 32_000_000_000_000_u64,
            }}))
        } else if request.path == "/mine" {
            web::Response::ok("<ListBucketResult></ListBucketResult>")
        } else {
            web::Response::new(404, "")
        }
    });
    let folder = Folder::new();
    folder.write(
        ".aws/config",
        "[profile own]\naws_access_key_id = OWN\naws_secret_access_key = hidden\n\
         [profile role]\nrole_arn = arn:aws:iam::123456789012:role/reader\nsource_profile = own\n\
         [profile sso]\nsso_session = corp\nsso_account_id = 123456789012\nsso_role_name = reader\n\
         [sso-session corp]\nsso_region = eu-west-1\nsso_start_url = https://sso.example/start\n",
    );
    let run = |profile: &str| {
        let mut command = folder.command(&format!("sync s3://mine/t.csv {WAREHOUSE} -vv"));
        command.env_clear().env("HOME", folder.path("")).env("AWS_ENDPOINT_URL", &aws.url);
        Run::from(command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_PROFILE", profile).output().unwrap())
    };
    run("sso").exits(1).says("aws sso login");
    // The AWS command line names this file by the SHA-1 of the session's name.
    let login = json!({"accessToken": "hidden-login", "expiresAt": "2999-01-01T00:00:00Z"});
    folder.write(".aws/sso/cache/ee0bfd2552fbd840c02cc48b6e823320543c450f.json", login.to_string());
    for profile in ["role", "sso"] {
        let run = run(profile).exits(1).says("does not exist");
        assert!(!run.stderr.contains("hidden"), "{}", run.stderr);
        let requests = aws.requests();
        let read = requests.iter().find(|request| request.path == "/mine/t.csv").unwrap();
        assert!(read.header("authorization").contains(&format!("Credential={profile}/")), "{read:?}");
        assert_eq!(read.header("x-amz-security-token"), format!("hidden-{profile}"));
    }
}

#[test]
fn only_the_url_names_the_bucket() {
    let ((folder, url, bucket), (_, other_url, other)) = (site(), site());
    put(&bucket, "t.csv", "id\n1\n");
    put(&other, "t.csv", "id\n2\n");
    let run = |arguments: &str, name: &str, value: &str| {
        Run::from(folder.command(arguments).env(name, value).output().unwrap())
    };
    let (read, name) = (format!("sync {url}/t.csv {WAREHOUSE}"), &other_url[5..]);
    for (variable, value) in
        [("AWS_BUCKET", name), ("AWS_BUCKET_NAME", name), ("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "true")]
    {
        run(&read, variable, value).exits(0);
        assert_eq!(folder.rows("select id from t"), json!([[1]]), "{variable}");
    }
    run(&format!("sync {url}/t.csv {url}/out"), "AWS_BUCKET", name).exits(0);
    assert_eq!((bucket.list("out").unwrap().is_empty(), other.list("").unwrap().len()), (false, 1));
    run(&read, "AWS_ENDPOINT_URL", &format!("{}/{name}", Server::shared().endpoint()))
        .exits(2)
        .says("names the bucket");
    let source = json!({"type": "file", "path": url, "store_options": {"bucket": name}});
    folder.write("alluvion.yml", json!({"syncs": {"s": {"source": source, "destination": WAREHOUSE}}}).to_string());
    folder.run("run").exits(2).says("another bucket");
}

#[test]
fn no_variable_names_the_bucket_at_google_or_azure() {
    let (folder, store) = (Folder::new(), web::Server::start(|_| web::Response::new(404, "")));
    for (url, variable, options) in [
        ("gs://mine/t.csv", "GOOGLE_BUCKET", json!({"bearer_token": "t"})),
        ("az://mine/t.csv", "AZURE_CONTAINER_NAME", json!({"account_name": "a", "bearer_token": "t"})),
    ] {
        let source = json!({"type": "file", "path": url, "endpoint": store.url, "store_options": options});
        folder.write("alluvion.yml", json!({"syncs": {"s": {"source": source, "destination": WAREHOUSE}}}).to_string());
        Run::from(folder.command("run").env(variable, "other").output().unwrap()).exits(1);
        let requests = store.requests();
        assert!(
            !requests.is_empty() && requests.iter().all(|request| request.path.starts_with("/mine")),
            "{requests:?}"
        );
    }
}

#[test]
fn a_large_parquet_object_is_read_in_parts() {
    let (folder, url, bucket) = site();
    let (path, query) =
        (folder.path("big.parquet"), "select i, repeat(md5(i::text), 300) as text from range(7500) t(i)");
    folder.execute(&format!("copy ({query}) to '{}' (compression uncompressed, row_group_size 2048)", path.display()));
    assert!(path.metadata().unwrap().len() > 64 << 20);
    put(&bucket, "big.parquet", std::fs::read(path).unwrap());
    folder.ok(&format!("sync {url}/big.parquet {WAREHOUSE}"));
    assert_eq!(folder.rows(&format!("select count(*) from big natural join ({query})")), json!([[7500]]));
}

/// Kills the run ever later, until it ends by itself.
fn through_kills(folder: &Folder, arguments: &str) -> u32 {
    for kills in 0.. {
        let (mut run, started) = (folder.command(arguments).spawn().unwrap(), Instant::now());
        while run.try_wait().unwrap().is_none()
            && started.elapsed() < Duration::from_millis(20).mul_f64(1.3_f64.powi(kills))
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        run.kill().unwrap();
        let run = Run::from(run.wait_with_output().unwrap());
        if run.code.is_some() {
            run.exits(0);
            return kills.cast_unsigned();
        }
    }
    unreachable!()
}

#[test]
fn postgres_goes_to_parquet_and_from_there_into_duckdb_through_kills() {
    let ((folder, url, bucket), source) = (site(), Postgres::shared().database());
    source.sql(
        "create table whole (id int primary key, price numeric(8,2), at timestamptz, doc jsonb, tags text[], span interval);
         insert into whole select n, n / 100.0, now(), '{\"a\": 1}', '{x,y}', '1 day' from generate_series(1, 3000) n;
         create table logged (id int primary key, v text); insert into logged select n, 'first' from generate_series(1, 3000) n",
    );
    let (lake, changes) =
        (format!("{url}/lake"), json!({"key": ["id"], "extract": "incremental", "deleted_field": "_sync_deleted"}));
    let out =
        json!({"source": source.url(), "destination": lake, "tables": {"whole": null, "logged": {"extract": "log"}}});
    let back = json!({"source": lake, "destination": WAREHOUSE, "include": ["id", "price", "at", "doc", "tags", "span", "v"], "tables": {"whole": {"columns": {"tags": {"nested": "json"}}}, "logged": changes}});
    folder.write("alluvion.yml", json!({"syncs": {"out": out, "back": back}}).to_string());
    let mut kills = through_kills(&folder, "run out") + through_kills(&folder, "run back");
    source.sql("delete from whole where id % 7 = 0; delete from logged where id <= 10; update logged set v = 'second' where id > 2990");
    kills += through_kills(&folder, "run out") + through_kills(&folder, "run back");
    assert!(kills > 4);

    folder.ok("verify --sync back");
    folder.ok(&format!(
        "verify '{}' {WAREHOUSE} --table whole --table logged --extract full --key id --mode merge --include id,price,at,doc,tags,span,v",
        source.url()
    ));
    folder.ok(&format!("sync '{lake}/logged/*.parquet' {WAREHOUSE} --table every_row"));
    assert_eq!(
        folder.rows("select count(*), count(distinct (id, v, _sync_deleted_2)), count(*) filter (_sync_deleted_2) from every_row"),
        json!([[3020, 3020, 10]])
    );
    assert!(bucket.list("lake/_alluvion/staging").unwrap().is_empty());
}

#[test]
fn of_writers_that_race_each_commits_whole_or_not_at_all() {
    let (folder, url, _) = site();
    folder.write("t.jsonl", "{\"n\": 1}\n");
    let start = |table: u32| {
        folder.command(&format!("sync t.jsonl {url} --table t{table} --extract incremental")).spawn().unwrap()
    };
    for run in [0, 0, 0, 1, 2, 3].map(start).map(|run| Run::from(run.wait_with_output().unwrap())) {
        assert!(run.code == Some(0) || run.stderr.contains("another writer"), "{run:?}");
    }
    folder.ok(&format!("sync {url} {WAREHOUSE}"));
    assert_eq!(
        folder.rows("select count(*) from (from t0 union all from t1 union all from t2 union all from t3)"),
        json!([[4]])
    );
}

#[test]
fn the_files_of_tap_s3_csv_and_target_s3_csv_run() {
    let ((_, url, bucket), name) = (site(), "PIPELINEWISE_CONFIG_DIRECTORY");
    let folder = Folder::new().with_variables([(name, "runtime".to_owned())]);
    let keys = json!({"aws_access_key_id": KEY, "aws_secret_access_key": SECRET, "aws_endpoint_url": Server::shared().endpoint()});
    let with = |more: Value| crate::singer::merged(keys.clone(), more);
    let mapping = json!({"search_prefix": "feeds/us", "search_pattern": r"users_\d+", "key_properties": ["id"], "delimiter": ";", "date_overrides": ["born"]});
    let schemas = json!([{"source_schema": "s3", "target_schema": "feeds", "tables": [{"table_name": "users", "s3_csv_mapping": mapping}]}]);
    let project = |target: Value| {
        let connection = with(json!({"bucket": url[5..], "start_date": "2000-01-01"}));
        let tap = json!({"id": "csv", "name": "C", "type": "tap-s3-csv", "target": target["id"], "db_conn": connection, "schemas": schemas});
        folder.write("project/tap_csv.yml", format!("{tap:#}")).write("project/target_t.yml", format!("{target:#}"));
        folder.ok("pipelinewise import --dir project");
        folder.ok(&format!("pipelinewise run_tap --tap csv --target {}", target["id"].as_str().unwrap()));
    };
    put(&bucket, "feeds/users_1.txt", "id;born\n1;2001-01-01\n");
    put(&bucket, "feeds/users_old.txt", "not;it\n");
    // PipelineWise has loaded that file.
    folder.execute("create schema feeds; create table feeds.users (id varchar, born timestamp)");
    folder.write(
        "runtime/duck/csv/state.json",
        json!({"bookmarks": {"users": {"modified_since": jiff::Timestamp::now()}}}).to_string(),
    );
    std::thread::sleep(Duration::from_millis(1100));
    put(&bucket, "feeds/users_2.txt", "id;born;score\n007;2002-02-02 03:04:05;1.50\n");
    for _ in 0..2 {
        project(json!({"id": "duck", "name": "D", "type": "target-duckdb", "db_conn": {"path": WAREHOUSE}}));
    }
    assert_eq!(
        folder
            .rows("select id, born, score, _sdc_source_bucket, _sdc_source_file, _sdc_source_lineno from feeds.users"),
        json!([["007", "2002-02-02 03:04:05", "1.50", url[5..], "feeds/users_2.txt", 2]])
    );

    project(
        json!({"id": "files", "name": "F", "type": "target-s3-csv", "db_conn": with(json!({"s3_bucket": url[5..], "s3_key_prefix": "out/", "delimiter": "|"}))}),
    );
    let written = bucket.read("out/users/users.v0000000001-00001.csv").unwrap().unwrap();
    assert!(written.starts_with(b"id|born|") && written.split(|byte| *byte == b'\n').count() == 4, "{written:?}");
}

#[test]
fn a_lakes_table_in_a_store_is_refused_and_a_corrected_object_replaces_its_rows() {
    let (folder, url, bucket) = site();
    put(&bucket, "lake/t/_delta_log/00000.json", "{}");
    put(&bucket, "lake/t/day=1/a.parquet", "PAR1");
    for source in ["lake", "lake/t/day=1/", "lake/t/*/*.parquet"] {
        folder.run(&format!("sync '{url}/{source}' {WAREHOUSE}")).exits(1).says("lake/t is a Delta table");
    }
    let sync = format!("sync {url}/in/ {WAREHOUSE} --extract incremental");
    folder.ok(&sync);
    for content in ["id\n0\n1\n", "id\n0\n2\n"] {
        put(&bucket, "in/day=1/part-0.csv", content);
        folder.ok(&sync);
    }
    assert_eq!(folder.rows("select id, day from \"in\" order by id"), json!([[0, 1], [2, 1]]));
}
