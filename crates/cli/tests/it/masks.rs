//! Masks: their results, where they reach, and that no raw value gets past them.

use serde_json::json;

use crate::postgres_source::Pair;
use crate::support::{Folder, WAREHOUSE};

const HELLO_WORLD: &str = "b94d27b9934d3e08a52e52d7da7dabfac484efe37a5380ee9088f7ace2efcde9";

fn project(file: &str, content: &str, settings: &str) -> Folder {
    let folder = Folder::new();
    folder.write(file, content);
    configure(&folder, file, settings);
    folder
}

fn configure(folder: &Folder, file: &str, settings: &str) {
    folder.write(
        "alluvion.yml",
        format!("syncs: {{s: {{source: {file}, destination: {WAREHOUSE}, key: id, {settings}}}}}"),
    );
}

#[track_caller]
fn assert_nowhere(folder: &Folder, secret: &str) {
    let stored = std::fs::read(folder.path(WAREHOUSE)).unwrap();
    assert!(!stored.windows(secret.len()).any(|bytes| bytes == secret.as_bytes()));
}

#[test]
fn each_mask_gives_what_pipelinewise_gives() {
    let cases = [
        ("hash", json!("hello world"), json!(HELLO_WORLD)),
        ("hash", json!(null), json!(null)),
        (
            "hash_skip_first_2",
            json!("hello world"),
            json!("he99b028d33e8dd19e9f54d0979b54567b6363881a6337dd6dfa14352c41a74360"),
        ),
        ("HASH-SKIP-FIRST-2", json!("a"), json!("ae3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")),
        (
            "hash_skip_first_2",
            json!("éñabc"),
            json!("éñba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        ),
        ("skip_ends_2", json!("héllo world"), json!("hé*******ld")),
        ("skip_ends_2", json!("abcd"), json!("****")),
        ("date", json!("2021-07-15T10:20:30.123456+00:00"), json!("2021-01-01T10:20:30.123456+00:00")),
        ("date", json!("2021-07-15"), json!("2021-01-01T00:00:00")),
        ("hidden", json!(null), json!("hidden")),
        ("number", json!(12.5), json!("0")),
        ("number", json!(null), json!("0")),
        ("null", json!({"a": [1]}), json!(null)),
        // RFC 4231, case 2.
        (
            "hmac",
            json!("what do ya want for nothing?"),
            json!("5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"),
        ),
    ];
    let mut record = json!({"id": 1});
    let (mut columns, mut expected) = (Vec::new(), Vec::new());
    for (at, (mask, raw, masked)) in cases.into_iter().enumerate() {
        record[format!("c{at}")] = raw;
        columns.push(format!("c{at}: {{mask: {mask}, type: text}}"));
        expected.push(masked);
    }
    let folder =
        project("t.jsonl", &record.to_string(), &format!("mask_key: Jefe, columns: {{{}}}", columns.join(", ")));
    folder.ok("run");
    let names: Vec<String> = (0..expected.len()).map(|at| format!("c{at}")).collect();
    assert_eq!(folder.rows(&format!("select {} from t", names.join(", "))), json!([expected]));
    assert_nowhere(&folder, "Jefe");
}

#[test]
fn a_mask_reaches_objects_arrays_json_and_json_in_text() {
    let record = json!({
        "id": 1, "User": {"eMail": "secret1"}, "items": [{"card": "secret2"}, {"card": "secret3"}], "phones": ["secret4", "open"],
        "blob": {"a": [{"b": "secret5", "c": 1.10}]}, "text": r#"{"b": "secret6", "c": 2}"#,
    });
    let masks = "user.email: {mask: hidden}, items.card: {mask: hidden}, phones.0: {mask: hidden}, \
                 blob: {nested: json}, blob.a.b: {mask: null}, text.b: {mask: hidden}";
    let folder = project("t.jsonl", &record.to_string(), &format!("columns: {{{masks}}}"));
    folder.ok("run");
    let expected = json!([["hidden", {"a": [{"b": null, "c": 1.1}]}, r#"{"b": "hidden", "c": 2}"#]]);
    assert_eq!(folder.rows("select user__e_mail, blob, text from t"), expected);
    assert_eq!(folder.rows("select card from t__items"), json!([["hidden"], ["hidden"]]));
    assert_eq!(folder.rows("select value from t__phones order by _sync_index"), json!([["hidden"], ["open"]]));
    assert_nowhere(&folder, "secret");
    folder.ok("verify");
}

#[test]
fn a_condition_holds_for_false_like_values_and_within_one_element() {
    let records = r#"{"id":1,"a":"x","b":"x","c":"x","d":"x","n":0,"f":false,"e":"","z":null,"items":[{"k":"card","v":"x"},{"k":"cash","v":"x"}]}
        {"id":2,"a":"x","b":"x","c":"x","d":"x","n":1,"f":true,"e":"y","z":1}"#;
    let masks = "columns: {a: {mask: hidden, when: [{field: n, equals: 0}, {field: f, equals: false}]}, \
        b: {mask: hidden, when: [{field: e, equals: ''}]}, c: {mask: hidden, when: [{column: z, equals: null}]}, \
        items.v: {mask: hidden, when: [{field: items.k, regex_match: 'ar(?=d)'}]}}, exclude: [z], \
        masks: [{field: d, mask: null, when: [{field: a, equals: hidden}]}]";
    let folder = project("t.jsonl", records, masks);
    folder.ok("run");
    assert_eq!(
        folder.rows("select a, b, c, d from t order by id"),
        json!([["hidden", "hidden", "hidden", null], ["x", "x", "x", "x"]])
    );
    assert_eq!(folder.rows("select v from t__items order by _sync_index"), json!([["hidden"], ["x"]]));
}

#[test]
fn where_sees_the_raw_value_of_a_masked_cell() {
    let settings = r#"columns: {e_mail: {mask: hash}, born: {mask: date}}, where: "e_mail like 'hello%'""#;
    let folder = project("t.csv", "id,E-Mail,born\n1,hello world,1990-07-15\n2,other,1991-02-03\n", settings);
    folder.ok("run");
    assert_eq!(folder.rows("select e_mail, cast(born as date) from t"), json!([[HELLO_WORLD, "1990-01-01"]]));
}

#[test]
fn a_mask_that_fails_stops_the_load_even_under_reject() {
    for (mask, value) in [("date", r#""secret""#), ("number", r#""secret""#), ("hash", r#"{"a":"secret"}"#)] {
        let folder = project(
            "t.jsonl",
            &format!("{{\"id\":1}}\n{{\"id\":2,\"v\":{value}}}"),
            &format!("on_error: reject, columns: {{v: {{mask: {mask}}}}}"),
        );
        let run = folder.run("run").exits(1).says("t.jsonl line 2: `v` cannot be masked");
        assert!(!run.stderr.contains("secret"));
        assert_nowhere(&folder, "secret");
    }
}

#[test]
fn a_rejected_record_of_a_masked_table_is_kept_without_its_content() {
    let folder = project(
        "t.jsonl",
        "{\"id\":1,\"v\":\"a\"}\n{\"v\":\"secret\"}\n{\"id\":3,\"v\":\"secret\",}",
        "on_error: reject, columns: {v: {mask: hash}}",
    );
    folder.ok("run").says("rejected 2 of 3");
    assert_nowhere(&folder, "secret");
}

#[test]
fn a_misspelt_or_unsafe_mask_is_refused() {
    let csv = "id,email,at\n1,secret,2020-01-01\n";
    project("t.csv", csv, "columns: {address: {mask: hash}}")
        .run("run")
        .exits(2)
        .says("which the source does not have");
    project("t.csv", csv, "columns: {email: {mask: hash, when: [{field: kind, equals: a}]}}")
        .run("run")
        .exits(2)
        .says("`kind`");
    project("t.jsonl", r#"{"id":1,"email":"secret"}"#, "columns: {emial: {mask: hash}}")
        .run("run")
        .exits(2)
        .says("write `email`");
    project("t.jsonl", r#"{"id":1,"a":{"b":"secret"}}"#, "columns: {a__b: {mask: hash}}")
        .run("run")
        .exits(2)
        .says("write `a.b`");
    project("t.csv", "id,a,a\n1,x,secret\n", "columns: {a: {mask: hash}}")
        .run("run")
        .exits(2)
        .says("`a_2` is named like");
    project("t.csv", csv, "columns: {email.user: {mask: hash}}").run("run").exits(1).says("not JSON");
    project("t.csv", csv, "columns: {id: {mask: skip_ends_1}}").run("run").exits(2).says("two values of the key");
    project("t.csv", csv, "cursor: at, columns: {at: {mask: date}}").run("run").exits(2).says("bookmark");
    project("t.csv", csv, "columns: {email: {mask: hmac}}").run("run").exits(2).says("has no key");
    project("t.csv", csv, "columns: {email: {mask: sha}}").run("run").exits(2).says("is not a mask");
}

#[test]
fn a_new_or_removed_mask_needs_a_full_refresh_which_clears_flagged_rows_too() {
    let folder = Folder::new();
    let sync = |flags: &str| folder.run(&format!("sync t.csv {WAREHOUSE} --key id {flags}"));
    folder.write("t.csv", "id,v\n1,hello world\n2,gone\n");
    sync("").exits(0);
    folder.write("t.csv", "id,v\n1,hello world\n");
    sync("--mask v=hash").exits(2).says("--full-refresh");
    sync("--mask v=hash --full-refresh").exits(0);
    assert_eq!(folder.rows("select v, _sync_deleted from t order by id"), json!([[HELLO_WORLD, false], [null, true]]));
    folder.ok(&format!("verify t.csv {WAREHOUSE}"));
    sync("").exits(2).says("new, changed or gone");
    sync("--mask v=hash --mask id=hash --full-refresh").exits(0);
    assert_eq!(folder.rows("select length(id) from t"), json!([[64]]));
}

#[test]
fn a_database_is_masked_alike_by_copy_and_by_log() {
    let setup = "create table t (id int primary key, v varchar(11), n numeric(5,2), d date, j jsonb, a text[], long text, x int);
        insert into t values (1, 'hello world', 1.5, '2020-07-15', '{\"s\": \"secret\", \"o\": 1}', '{hello world}', \
            (select string_agg(md5(random()::text), '') from generate_series(1, 3200)), 0)";
    let flags = "--extract log --mask id=hash --mask v=hash --mask n=number --mask d=date --mask j.s=hidden --mask a=hash --mask long=hash";
    for pair in Pair::either(setup) {
        pair.sync(flags);
        let query = "select v, cast(n as int), d, j, a, long from t";
        let copied = pair.rows(query);
        assert_eq!(
            copied[0].as_array().unwrap()[..5],
            [json!(HELLO_WORLD), json!(0), json!("2020-01-01"), json!({"o": 1, "s": "hidden"}), json!([HELLO_WORLD])]
        );
        pair.after("update t set x = 1", flags);
        assert_eq!(pair.rows(query), copied);
        pair.run("verify", flags).exits(0);
        pair.after("delete from t", flags);
        assert_eq!(pair.rows(&format!("{query} where _sync_deleted")), copied);
    }
}

#[test]
fn a_mask_reaches_into_an_hstore_and_tests_a_padded_text() {
    let pair = Pair::new(
        r#"create extension hstore; create table t (id int primary key, h hstore, c char(4));
        insert into t values (1, 'ssn=>secret, "a\""=>NULL', 'DE')"#,
    );
    let columns = json!({"h.ssn": {"mask": "hidden", "when": [{"field": "c", "equals": "DE"}]}});
    let sync = json!({"source": pair.source.url(), "destination": WAREHOUSE, "columns": columns});
    pair.folder.write("alluvion.yml", json!({"syncs": {"s": sync}}).to_string()).ok("run");
    assert_eq!(pair.rows("select h from t"), json!([[{"ssn": "hidden", "a\"": null}]]));
}

#[test]
fn a_tables_exclusions_and_masks_add_to_those_of_its_sync() {
    let of_sync = "exclude: [pw], masks: [{field: email, mask: hash}]";
    for name in ["t", "'*'"] {
        let tables = format!("tables: {{{name}: {{exclude: [note], masks: [{{field: tel, mask: hidden}}]}}}}");
        let folder = Folder::new();
        folder.write("in/t.csv", "id,pw,note,email,tel\n1,hunter2,psst,hello world,555\n");
        configure(&folder, "in", &format!("{of_sync}, {tables}"));
        folder.ok("run");
        let row = folder.query("select columns('^[^_]') from t");
        assert_eq!(row, json!([{"id": 1, "email": HELLO_WORLD, "tel": "hidden"}]));
    }
}

#[test]
fn a_field_that_a_hidden_name_was_meant_for_stops_the_table() {
    let two_spellings = "{\"id\": 1, \"email\": \"a\"}\n{\"id\": 2, \"Email\": \"hunter2\"}";
    let nested = r#"{"id": 1, "user": {"phoneNumber": "hunter2"}}"#;
    for (content, settings, field) in [
        (two_spellings, "exclude: [email]", "Email"),
        (nested, "exclude: [phoneNumber]", "user.phoneNumber"),
        (nested, "masks: [{field: phone_number, mask: hash}]", "user.phoneNumber"),
    ] {
        let folder = project("t.jsonl", content, settings);
        folder.run("run").exits(2).says(&format!("but not the field `{field}`"));
        assert_nowhere(&folder, "hunter2");
        configure(&folder, "t.jsonl", &format!("{settings}, columns: {{{field}: {{mask: none}}}}"));
        folder.ok("run");
    }
}

#[test]
fn an_excluded_column_of_a_file_does_not_come_in_under_a_new_name() {
    let folder = project("t.csv", "id,ssn,name\n1,hunter2,Ann\n", "exclude: [ssn]");
    folder.ok("run");
    // Another order, a further column and a lost one are no sign of a rename.
    for content in ["name,id,ssn,city\nAnn,1,hunter2,Oslo\n", "id,name\n1,Ann\n", "id,ssn,name\n1,hunter2,Ann\n"] {
        folder.write("t.csv", content).ok("run");
    }
    folder.write("t.csv", "id,ssn_no,name\n1,hunter2,Ann\n").run("run").exits(2).says("`ssn_no` may have its values");
    assert_nowhere(&folder, "hunter2");
    configure(&folder, "t.csv", "exclude: [ssn, ssn_no]");
    folder.ok("run");

    // The renamed header is neither the last of its load, nor follows one with the old name.
    for earlier in [&[][..], &["id,ssn\n1,x\n", "id\n2\n"]] {
        let folder = Folder::new();
        configure(&folder, "'in/*.csv'", "name: t, extract: incremental, exclude: [ssn]");
        for (number, content) in earlier.iter().enumerate() {
            folder.write(&format!("in/{number}.csv"), content).ok("run");
        }
        folder.write("in/b.csv", "id,social\n3,hunter2\n").write("in/c.csv", "id,ssn\n4,x\n");
        folder.run("run").exits(2).says("`social` may have its values");
        assert_nowhere(&folder, "hunter2");
    }
}

#[test]
fn each_hidden_column_that_a_header_lacks_needs_its_own_successor() {
    let folder = Folder::new();
    let hide =
        |names: &str| configure(&folder, "'in/*.csv'", &format!("name: t, extract: incremental, exclude: [{names}]"));
    hide("ssn, phone, tel");
    folder.write("in/a.csv", "id,ssn,phone\n1,x,y\n").ok("run");
    folder.write("in/b.csv", "id,tel,social\n2,y,hunter2\n").run("run").exits(2).says("`social` may have its values");
    hide("ssn, phone, tel, social");
    folder.ok("run --full-refresh");
    std::fs::remove_file(folder.path("in/a.csv")).unwrap();
    folder.write("in/c.csv", "id,tel,social,city\n3,y,hunter2,Oslo\n").ok("run");
    assert_eq!(folder.rows("select city from t where id = 3"), json!([["Oslo"]]));
    assert_nowhere(&folder, "hunter2");

    for added in ["city", "phone"] {
        let folder = Folder::new();
        configure(&folder, "'in/*.csv'", "name: t, exclude: [ssn, phone]");
        folder.write("in/a.csv", "id,ssn\n1,x\n").write("in/b.csv", format!("id,social,{added}\n2,hunter2,y\n"));
        folder.run("run").exits(2).says("`social` may have its values");
    }
}

#[test]
fn a_name_with_an_added_symbol_is_alike_but_one_with_another_symbol_is_not() {
    project("t.jsonl", r#"{"id": 1, "ssn": 2, "SSN#": 3}"#, "exclude: [ssn]")
        .run("run")
        .exits(2)
        .says("not the field `SSN#`");
    let folder = project("t.jsonl", r#"{"id": 1, "Price $": 2, "Price €": 3}"#, "exclude: ['Price $']");
    folder.ok("run");
    assert_eq!(folder.rows("select price from t"), json!([[3]]));
}
