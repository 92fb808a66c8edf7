//! The files of tap-mysql, tap-mongodb and tap-salesforce, with their tables and bookmarks.

use alluvion_testing::mongodb::bson::{self, DateTime, doc};
use alluvion_testing::{mongodb, mysql};
use serde_json::{Value, json};

use super::{Site, select, table};
use crate::singer::{login, merged, other};
use crate::support::tool;

const STATE: &str = "runtime/dwh/shop/state.json";
const READ: &str = "select table_name, sum(rows_read) from _alluvion.job_tables group by 1 order by 1";

fn write_tap(site: &Site, kind: &str, connection: Value, schema: &str, tables: Value) {
    let schemas = json!([{"source_schema": schema, "target_schema": "shop", "tables": tables}]);
    site.write_tap(Value::Null, json!({"type": kind, "db_conn": connection, "schemas": schemas}));
}

#[test]
fn what_the_real_tap_mysql_has_loaded_goes_on_without_a_reload() {
    let (site, source) = (Site::new(""), mysql::Server::start(mysql::Flavor::MariaDb, &[]));
    let (folder, source, tap) = (&site.folder, source.database(), tool("tap-mysql", "tap-mysql"));
    source.sql(
        "create table logged (id int primary key, flag tinyint(1), total decimal(9,2), day date, at timestamp null, b varbinary(4), m enum('a', 'b'));
         insert into logged select seq, 1, 1.5, '2020-01-02', '2020-01-02 09:00', X'0102', 'a' from seq_1_to_20;
         create table by_key (id int primary key, updated datetime); insert into by_key select seq, '2020-01-01' + interval seq day from seq_1_to_20",
    );
    let connection = json!({"host": "127.0.0.1", "port": source.port, "user": "admin", "password": mysql::PASSWORD, "engine": "mariadb", "filter_dbs": source.name});
    folder.write("tap.json", connection.to_string());
    folder.write(
        "target.json",
        merged(login(&site.target), json!({"default_target_schema": "shop", "hard_delete": true})).to_string(),
    );
    let mut catalog: Value = serde_json::from_str(&other(folder, &tap, "--config tap.json --discover", "")).unwrap();
    for stream in catalog["streams"].as_array_mut().unwrap() {
        let method = if stream["table_name"] == "logged" { "LOG_BASED" } else { "INCREMENTAL" };
        select(stream, json!({"replication-method": method, "replication-key": "updated"}));
    }
    folder.write("catalog.json", catalog.to_string());
    let messages = other(folder, &tap, "--config tap.json --properties catalog.json", "");
    folder.write(
        STATE,
        other(folder, &tool("target-postgres", "target-postgres"), "--config target.json", &messages)
            .lines()
            .last()
            .unwrap(),
    );

    let types =
        "select column_name, data_type from information_schema.columns where table_schema = 'shop' order by 1, 2";
    let before = site.lines(types);
    write_tap(
        &site,
        "tap-mysql",
        connection,
        &source.name,
        json!([table("logged", "LOG_BASED"), table("by_key", "INCREMENTAL")]),
    );
    site.import().exits(0);
    source.sql("update logged set flag = 0 where id = 1; delete from logged where id = 2; insert into by_key values (21, '2021-01-01')");
    site.on_tap("run_tap").exits(0);
    assert_eq!((site.lines(READ), site.lines(types)), (vec!["by_key|2".to_owned(), "logged|2".to_owned()], before));
    site.verify().exits(0);
    site.on_tap("reset_state").exits(0);
    site.on_tap("run_tap").exits(0);
}

#[test]
fn a_collection_keeps_tap_mongodbs_shape_and_goes_on_from_its_token() {
    let (site, source) = (Site::new(""), mongodb::Server::shared().database());
    source.command(doc! {"createUser": "app", "pwd": "secret", "roles": ["read"]});
    source.insert("t", [1, 2, 3].map(|id| doc! {"_id": id}));
    let token =
        bson::serialize_to_document(&source.collection("t").watch().run().unwrap().resume_token().unwrap()).unwrap();
    site.target.sql(
        "create schema shop; create table shop.t (_id varchar primary key, _sdc_deleted_at varchar, document jsonb);
         insert into shop.t select n, null, jsonb_build_object('_id', n) from generate_series(1, 3) n",
    );
    site.folder.write(
        STATE,
        json!({"bookmarks": {format!("{}-t", source.name): {"token": {"_data": token.get_str("_data").unwrap()}}}})
            .to_string(),
    );
    let connection = json!({"host": "127.0.0.1", "port": source.port, "user": "app", "password": "secret", "auth_database": source.name, "dbname": source.name, "replica_set": "rs"});
    write_tap(&site, "tap-mongodb", connection, "any", json!([{"table_name": "t"}]));
    site.import().exits(0);
    source.set("t", doc! {"_id": 1}, doc! {"at": DateTime::from_millis(0), "tags": ["a"]});
    source.delete("t", doc! {"_id": 2});
    assert!(!site.on_tap("run_tap").exits(0).stdout.contains("read in full"));
    assert_eq!(
        site.lines("select _id, document from shop.t order by 1"),
        [r#"1|{"at": "1970-01-01T00:00:00Z", "_id": 1, "tags": ["a"]}"#, r#"3|{"_id": 3}"#]
    );
    site.verify().exits(0);
}

#[test]
fn tap_salesforce_goes_on_from_its_bookmark() {
    let (site, stand_in) = (Site::new(""), crate::salesforce::with_accounts(5));
    site.target.sql(
        "create schema shop; create table shop.account (id varchar primary key, name varchar, isdeleted boolean, revenue double precision, systemmodstamp timestamp);
         insert into shop.account (id) select '001' || lpad(n::text, 15, '0') from generate_series(0, 4) n",
    );
    site.folder.write(
        STATE,
        json!({"bookmarks": {"Account": {"SystemModstamp": "2020-01-05T10:00:00.000000Z", "version": 1}}}).to_string(),
    );
    let connection = json!({
        "client_id": "app", "client_secret": "app-secret", "refresh_token": "refresh-secret", "start_date": "2019-01-01T00:00:00Z",
        "api_type": "BULK", "login_url": stand_in.server.url,
    });
    crate::salesforce::add_logos(&stand_in);
    write_tap(&site, "tap-salesforce", connection, "salesforce", json!([{"table_name": "Account"}]));
    site.import().exits(0);
    crate::salesforce::change(&stand_in, 1, json!({"IsDeleted": true}));
    site.on_tap("run_tap").exits(0);
    assert_eq!(
        [site.lines(READ), site.lines("select count(*), sum(revenue) from shop.account")],
        [["account|2"], ["4|12.25"]]
    );
    assert_eq!(site.lines("select count(*) from information_schema.columns where column_name = 'logo'"), ["0"]);
}
