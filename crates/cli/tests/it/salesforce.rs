//! Salesforce, against a stand-in.

use crate::sample::one_of;
use alluvion_testing::salesforce::{Object, StandIn};
use serde_json::{Value, json};

use crate::http_source::{set_position, with_a_fault_at_each_request};
use crate::singer::{merged, other};
use crate::support::{Folder, Run, WAREHOUSE};

struct Site {
    folder: Folder,
    stand_in: StandIn,
}

fn field(name: &str, kind: &str) -> Value {
    json!({"name": name, "type": kind, "filterable": true, "nillable": kind == "date", "precision": if kind == "currency" { 18 } else { 0 }, "scale": 2})
}

pub fn with_accounts(count: usize) -> StandIn {
    let kinds = "Id:id IsDeleted:boolean Name:string Phone:phone BillingAddress:address BillingCity:string Revenue:currency Score:double Staff:int \
                 Founded:date Opens:time Never:textarea CreatedDate:datetime SystemModstamp:datetime";
    let fields = kinds
        .split_whitespace()
        .map(|pair| pair.split_once(':').unwrap())
        .map(|(name, kind)| field(name, kind))
        .collect();
    let record = |id: usize| {
        json!({
            "Id": format!("001{id:015}"), "IsDeleted": false, "Name": format!("\"A\", é\n{id}"), "Phone": "0049", "BillingCity": "2020-01-01",
            "Revenue": if id == 0 { json!(100) } else { json!(12.25) }, "Score": 1e21, "Staff": id, "Founded": "1999-12-31", "Opens": "08:30:00.000Z",
            "CreatedDate": "2020-01-01T00:00:00.000+0000", "SystemModstamp": format!("2020-01-{:02}T10:00:00.000+0000", id % 28 + 1),
        })
    };
    let stand_in = StandIn::start();
    stand_in.org().objects.insert(
        "Account".to_owned(),
        Object { fields, records: (0..count).map(record).collect(), ..Object::default() },
    );
    stand_in
}

/// Gives each account a logo of three bytes, the last of which is its number.
pub fn add_logos(stand_in: &StandIn) {
    let mut org = stand_in.org();
    let object = org.objects.get_mut("Account").unwrap();
    object.fields.push(field("Logo", "base64"));
    for (at, record) in object.records.iter_mut().enumerate() {
        let id = record["Id"].as_str().unwrap().to_owned();
        record["Logo"] = format!("/services/data/v62.0/sobjects/Account/{id}/Logo").into();
        object.blobs.insert(id, vec![0, 0xff, at as u8]);
    }
}

pub fn change(stand_in: &StandIn, at: usize, values: Value) {
    let mut org = stand_in.org();
    let record = &mut org.objects.get_mut("Account").unwrap().records[at];
    *record = merged(merged(record.clone(), json!({"SystemModstamp": "2021-01-01T00:00:00.000+0000"})), values);
}

impl Site {
    fn new(count: usize) -> Self {
        let site = Self { folder: Folder::new(), stand_in: with_accounts(count) };
        site.stand_in.org().batch_size = 2;
        site
    }

    fn configure(&self, source: Value, tables: Value) -> &Self {
        let login = json!({"type": "salesforce", "login_url": self.stand_in.server.url, "client_id": "app", "client_secret": "app-secret", "backoff": "10ms", "token_file": "token"});
        let sync = json!({"source": merged(login, source), "destination": WAREHOUSE, "system_columns": "celigo", "tables": tables});
        self.folder.write("alluvion.yml", json!({"syncs": {"crm": sync}}).to_string());
        self
    }

    fn sync(&self, table: Value) -> Run {
        self.configure(json!({}), json!({"Account": table})).folder.run("run --json")
    }

    #[track_caller]
    fn read(&self, table: Value) -> Value {
        self.sync(table).exits(0).json()["jobs"][0]["tables"][0]["read"].clone()
    }

    fn edit(&self, edit: impl FnOnce(&mut Object)) {
        edit(self.stand_in.org().objects.get_mut("Account").unwrap());
    }

    fn flagged(&self) -> Value {
        self.folder.rows("select Staff from Account where _celigo_deleted order by 1")
    }

    fn logos(&self) -> Value {
        self.folder.rows("select list(hex(Logo) order by Staff) from Account")[0][0].clone()
    }

    /// Since it was last asked.
    fn logos_fetched(&self) -> usize {
        self.stand_in.server.requests().iter().filter(|request| request.path.ends_with("/Logo")).count()
    }

    fn has_used_bulk(&self) -> bool {
        self.stand_in.server.requests().iter().any(|request| request.path.ends_with("/results"))
    }
}

#[test]
fn a_deleted_record_is_flagged_with_its_values_and_both_apis_agree() {
    let contents = ["rest", "bulk"].map(|api| {
        let (site, table) = (Site::new(5), json!({"api": api}));
        site.sync(table.clone()).exits(0);
        change(&site.stand_in, 1, json!({"IsDeleted": true}));
        change(&site.stand_in, 2, json!({"Name": null}));
        assert_eq!((site.read(table), site.has_used_bulk()), (json!(2), api == "bulk"));
        assert_eq!(site.folder.rows("select Name, Staff from Account where _celigo_deleted"), json!([["\"A\", é\n1", 1]]));
        assert_eq!(site.read(json!({"api": if api == "rest" { "bulk" } else { "rest" }})), 0);
        site.folder.ok("verify");
        assert!(site.stand_in.org().jobs.is_empty());
        site.folder.rows("select columns(lambda name: name not like '\\_%' escape '\\'), (select string_agg(data_type, ',' order by ordinal_position) from information_schema.columns where table_name = 'Account' and column_name not like '%celigo%') from Account order by Id")
    });
    assert_eq!(contents[0], contents[1]);
    let types = "VARCHAR,BOOLEAN,VARCHAR,VARCHAR,VARCHAR,DECIMAL(18,2),DOUBLE,BIGINT,DATE,TIME,VARCHAR,TIMESTAMP WITH TIME ZONE,TIMESTAMP WITH TIME ZONE";
    assert_eq!(contents[0][0].as_array().unwrap().last().unwrap(), types);
}

#[test]
fn a_late_commit_is_found_and_a_purge_is_reconciled() {
    let site = Site::new(5);
    assert_eq!(site.read(json!({"start": "2020-01-02"})), 4);
    change(&site.stand_in, 1, json!({"SystemModstamp": "2020-01-05T09:50:00.000+0000"}));
    site.stand_in.org().objects.get_mut("Account").unwrap().records.remove(2);
    assert_eq!(site.read(json!({"start": "2020-01-02", "reconcile": true})), 1);
    assert_eq!(site.folder.rows("select Staff from Account where _celigo_deleted"), json!([[2]]));
}

#[test]
fn a_purged_record_is_found_within_a_day_unasked() {
    let site = Site::new(5);
    site.read(Value::Null);
    site.edit(|object| drop(object.records.remove(2)));
    for (hours, table, flagged) in
        [(1, Value::Null, json!([])), (24, json!({"reconcile": false}), json!([])), (24, Value::Null, json!([[2]]))]
    {
        site.stand_in.org().hours_ahead = hours;
        assert_eq!((site.read(table), site.flagged()), (json!(0), flagged));
    }
    site.stand_in.server.requests();
    site.read(Value::Null);
    assert!(!site.stand_in.server.requests().iter().any(|request| request.param("q") == "SELECT Id FROM Account"));
}

#[test]
fn a_new_field_reaches_the_old_rows_at_once_and_a_formula_within_a_day() {
    let (site, table) = (Site::new(4), json!({"start": "2020-01-02"}));
    site.read(table.clone());
    let set_age =
        |age: u32| site.edit(|object| object.records.iter_mut().for_each(|record| record["Age"] = json!(age)));
    let ages = || site.folder.rows("select Age from Account where not _celigo_deleted");
    site.edit(|object| object.fields.push(merged(field("Age", "int"), json!({"calculated": true}))));
    set_age(7);
    assert_eq!((site.read(table.clone()), ages()), (json!(3), json!([[7], [7], [7]])));
    set_age(8);
    site.read(table.clone());
    assert_ne!(ages(), json!([[8], [8], [8]]));
    site.stand_in.org().hours_ahead = 24;
    assert_eq!((site.read(table), ages()), (json!(3), json!([[8], [8], [8]])));
}

#[test]
fn a_position_of_format_1_goes_on_and_an_unreadable_one_is_an_error() {
    let site = Site::new(5);
    site.read(Value::Null);
    let stored = json!({"label": "00D1 Account SystemModstamp", "start": null, "scope": 2_566_659_092_u32, "high": "2020-01-05T10:00:00.000+0000", "seen": []});
    set_position(&site.folder, "Account", stored.clone());
    site.edit(|object| drop(object.records.remove(0)));
    assert_eq!((site.read(Value::Null), site.flagged()), (json!(1), json!([[0]])));
    set_position(&site.folder, "Account", json!({"high": 5}));
    site.sync(Value::Null).exits(1).says("position cannot be read");
    set_position(&site.folder, "Account", stored);
    add_logos(&site.stand_in);
    site.read(Value::Null);
    assert_eq!(site.logos(), json!([null, "00FF00", "00FF01", "00FF02", "00FF03"]));
}

#[test]
fn a_large_extract_goes_by_bulk_unless_that_refuses() {
    let (site, table) = (Site::new(20_001), json!({"include": ["Staff"], "extract": "full"}));
    site.stand_in.org().batch_size = 2000;
    assert_eq!((site.read(table.clone()), site.has_used_bulk()), (json!(20_001), true));
    site.stand_in.org().objects.get_mut("Account").unwrap().is_refused_by_bulk = true;
    site.sync(table).exits(0).says("INVALIDENTITY");
    assert_eq!(site.folder.rows("select count(*) from Account where not _celigo_deleted"), json!([[20_001]]));
}

#[test]
fn an_object_too_wide_for_one_query_is_read_in_parts() {
    for (api, most_fields) in [("rest", None), ("bulk", Some(100))] {
        let (site, name) = (Site::new(3), |at: usize| format!("A_field_with_quite_a_long_name_{at}__c"));
        let mut org = site.stand_in.org();
        let object = org.objects.get_mut("Account").unwrap();
        object.most_fields = most_fields;
        for at in 0..500 {
            object.fields.push(field(&name(at), "int"));
            object
                .records
                .iter_mut()
                .for_each(|record| record[name(at)] = (at as u64 + record["Staff"].as_u64().unwrap()).into());
        }
        drop(org);
        site.sync(json!({"api": api})).exits(0);
        assert_eq!(
            site.folder.rows(&format!("select {}, {} from Account order by Id", name(250), name(499))),
            json!([[250, 499], [251, 500], [252, 501]])
        );
    }
}

#[test]
fn each_login_works_and_a_wrong_one_shows_no_secret() {
    let site = Site::new(1);
    other(&site.folder, "openssl", "genrsa -out jwt.key 2048", "");
    other(&site.folder, "openssl", "rsa -in jwt.key -RSAPublicKey_out -outform DER -out public.der", "");
    site.stand_in.org().public_key = std::fs::read(site.folder.path("public.der")).unwrap();
    let by_jwt = |key: String| json!({"client_secret": null, "username": "me@example.com", "private_key": key});
    for login in
        [json!({"refresh_token": "refresh-secret"}), by_jwt("jwt.key".to_owned()), by_jwt(site.folder.read("jwt.key"))]
    {
        site.configure(login, json!(["account"])).folder.ok("check");
    }
    let refusal = site
        .configure(json!({"refresh_token": "revoked-secret"}), json!(["Account"]))
        .folder
        .run("run")
        .exits(1)
        .says("invalid_grant");
    assert!(!refusal.stderr.contains("-secret"));
    site.configure(json!({}), Value::Null).folder.ok("discover").says("Account");
    site.folder.run("run").exits(2).says("has no `tables`");
    site.configure(json!({}), json!(["Acount"])).folder.run("run").exits(2).says("Account");
}

#[test]
fn the_quota_stops_a_run_before_it_is_spent() {
    let site = Site::new(9);
    site.stand_in.org().used_requests = 11_997;
    site.sync(Value::Null).exits(1).says("quota_percent_total");
    assert_eq!(site.stand_in.org().used_requests, 12_000);
}

#[test]
fn a_fault_at_any_request_is_outlived_or_deletes_nothing() {
    for api in one_of(["rest", "bulk"]) {
        let site = Site::new(3);
        site.configure(
            json!({"timeout": "500ms"}),
            json!({"Account": {"api": api, "extract": "full", "allow_mass_delete": true}}),
        );
        let is_whole =
            || site.folder.rows("select count(SystemModstamp) from Account where not _celigo_deleted") == json!([[3]]);
        with_a_fault_at_each_request(&site.stand_in.server, || site.folder.run("run"), is_whole);
    }
}

#[test]
fn what_no_cursor_can_follow_is_read_whole_and_a_placeholder_is_no_key() {
    let site = Site::new(3);
    site.edit(|object| object.fields.retain(|field| field["name"] != "IsDeleted"));
    site.read(Value::Null);
    site.edit(|object| object.fails_in_bulk = object.records.pop().is_some());
    site.sync(json!({"api": "bulk"})).exits(0).says("InternalServerError");
    assert_eq!(site.folder.rows("select Staff from Account where _celigo_deleted"), json!([[2]]));

    site.read(json!({"cursor": "Founded"}));
    change(&site.stand_in, 0, json!({"Founded": null}));
    assert_eq!(site.read(json!({"cursor": "Founded"})), 1);
    change(&site.stand_in, 0, json!({"Id": "000000000000000AAA"}));
    site.sync(Value::Null).exits(1).says("no ids of their own");
}

#[test]
fn a_blob_is_fetched_once_for_each_change_and_outlasts_its_delete() {
    let (site, table) = (Site::new(5), json!({"api": "bulk"}));
    add_logos(&site.stand_in);
    change(&site.stand_in, 3, json!({"Logo": null, "SystemModstamp": "2020-01-01T00:00:00.000+0000"}));
    site.configure(json!({}), json!(["Account"])).folder.ok("discover --preview").says("binary");
    assert_eq!(site.logos_fetched(), 0);
    site.edit(|object| drop(object.records.remove(0)));
    site.edit(|object| object.fleeting = object.records[0]["Id"].as_str().map(str::to_owned));
    site.read(table.clone());
    assert_eq!((site.logos(), site.logos_fetched()), (json!(["00FF02", null, "00FF04"]), 3));

    site.edit(|object| object.blobs.values_mut().for_each(Vec::clear));
    change(&site.stand_in, 0, json!({}));
    change(&site.stand_in, 2, json!({"IsDeleted": true}));
    site.read(table.clone());
    // The records near the bookmark need no request, and so do not count.
    site.stand_in.org().used_requests = 11_996;
    site.read(table);
    assert_eq!((site.logos(), site.logos_fetched()), (json!(["", null, "00FF04"]), 1));
    site.stand_in.org().used_requests = 0;
    site.folder.ok("verify");
    site.sync(json!({"blobs": false})).exits(2).says("--full-refresh");
}

#[test]
fn blobs_that_cannot_be_had_stop_their_object_until_they_are_left_out() {
    let site = Site::new(9);
    add_logos(&site.stand_in);
    site.stand_in.org().used_requests = 11_992;
    site.sync(Value::Null).exits(1).says("the Logo of each record").says("`blobs: false`");
    assert_eq!(site.logos_fetched(), 0);
    site.stand_in.org().used_requests = 0;
    site.edit(|object| drop(object.blobs.insert(format!("001{:015}", 1), vec![0; 1025])));
    site.sync(json!({"max_record_size": "2KiB"})).exits(1).says("Account 001000000000000001").says("`max_record_size`");
    site.edit(|object| object.blobs.clear());
    site.sync(Value::Null).exits(1).says("its Logo cannot be fetched");
    assert_eq!(site.read(json!({"blobs": false})), 9);
}
