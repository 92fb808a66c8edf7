//! Keys, indexes, grants, views and names.

use super::{Site, finish};

const KEYS: &str = "\
    SELECT conrelid::regclass::text COLLATE \"C\", replace(pg_get_constraintdef(oid), 'PRIMARY KEY ', '') FROM pg_constraint \
    WHERE contype = 'p' AND connamespace = 'public'::regnamespace ORDER BY 1";
const NESTED: &str = r#"{"id": 1, "items": [{"sku": "a", "parts": [1, 2]}]}"#;

const UNDER_MERGE: [&str; 3] =
    ["t|(id)", "t__items|(t__sync_id, _sync_index)", "t__items__parts|(t__sync_id, items__sync_index, _sync_index)"];
const UNDER_REPLACE: [&str; 3] = ["t|(id)", "t__items|(_sync_id)", "t__items__parts|(_sync_id)"];
const UNDER_APPEND: [&str; 3] = ["t|(_sync_id)", "t__items|(_sync_id)", "t__items__parts|(_sync_id)"];

#[test]
fn each_mode_declares_its_keys() {
    let keyed_items =
        ["t|(id)", "t__items|(t__sync_id, sku)", "t__items__parts|(t__sync_id, items__sync_id, _sync_index)"];
    let site = Site::new();
    for (flags, keys) in [
        ("--key id", UNDER_MERGE),
        ("--key id --column-key items=sku", keyed_items),
        ("--key id --mode replace", UNDER_REPLACE),
        ("--key id --mode append", UNDER_APPEND),
        ("", UNDER_APPEND),
    ] {
        for _ in 0..2 {
            site.sync(NESTED, flags).exits(0);
            assert_eq!(site.lines(KEYS), keys, "{flags}");
        }
        site.ok("reset DB --table t --drop");
    }
}

#[test]
fn keys_follow_a_change_of_mode_or_key() {
    let site = Site::new();
    for (mode, keys) in
        [("merge", UNDER_MERGE), ("replace", UNDER_REPLACE), ("merge", UNDER_MERGE), ("append", UNDER_APPEND)]
    {
        site.sync(NESTED, &format!("--key id --mode {mode}")).exits(0);
        assert_eq!(site.lines(KEYS), keys, "{mode}");
    }
    site.sync(NESTED, "--key id --full-refresh --mode replace").exits(0);
    site.sync(r#"{"code": "x", "id": null}"#, "--key code --full-refresh").exits(0);
    assert_eq!(site.lines(KEYS)[0], "t|(code)");
    assert_eq!(site.lines("SELECT code, id FROM t"), ["x|<null>"]);
}

#[test]
fn a_key_widens_under_replace_and_ids_are_filled_in_as_the_engine_makes_them() {
    let site = Site::new();
    site.sync(r#"{"id": 1}"#, "--key id --mode replace").exits(0);
    site.sync(r#"{"id": "ü"}"#, "--key id --mode replace").exits(0);
    site.sync(r#"{"id": "b", "items": [1]}"#, "--key id --deletes ignore").exits(0);
    site.sync(r#"{"id": "ü", "items": [1]}"#, "--key id --table fresh").exits(0);
    assert_eq!(
        site.lines("SELECT id, pg_typeof(t._sync_id) FROM t JOIN fresh USING (id, _sync_id)"),
        ["ü|character varying"]
    );
}

#[test]
fn a_view_a_grant_and_an_index_survive_replace_and_widening() {
    let site = Site::new();
    site.sync(r#"{"id": 1, "amount": 1}"#, "").exits(0);
    site.database
        .sql("CREATE VIEW ids AS SELECT id FROM t; CREATE INDEX mine ON t (amount); GRANT SELECT ON t TO PUBLIC");
    site.sync(r#"{"id": 2, "amount": 1.5}"#, "").exits(0);
    site.sync(r#"{"id": 3, "amount": "much"}"#, "--mode append").exits(0);
    assert_eq!(site.lines("SELECT * FROM ids ORDER BY id"), ["2", "3"]);
    assert_eq!(site.lines("SELECT to_regclass('mine'), has_table_privilege('public', 't', 'SELECT')"), ["mine|t"]);

    site.run("reset DB --table t --drop").exits(1).says("view public.ids").says("drop what depends on it");
    assert_eq!(site.lines("SELECT id, amount FROM t ORDER BY id"), ["2|1.5", "3|much"]);
}

#[test]
fn the_flag_for_indexes_takes_lists_as_the_project_file_does() {
    for indexes in ["'[status, [id, status]]'", "'status,[id,status]'", "status --indexes '[[id, status]]'"] {
        let site = Site::new();
        site.folder.write("t.jsonl", r#"{"id": 1, "status": "new"}"#);
        site.folder.ok(&format!("sync t.jsonl {} --indexes {indexes}", site.database.url()));
        let made = "SELECT substring(indexdef FROM '\\((.*)\\)') FROM pg_indexes WHERE tablename = 't' ORDER BY 1";
        assert_eq!(site.lines(made), ["_sync_id", "id, status", "status"]);
    }
}

#[test]
fn grants_and_indexes_are_made_once_and_reach_new_child_tables() {
    let site = Site::new();
    site.database.sql(r#"CREATE ROLE "Report reader""#);
    let project = |role: &str| {
        let keys = format!("schema: shop, key: [id], grants: [{role}], indexes: [[day, id]]");
        site.folder.write("alluvion.yml", format!("syncs:\n  s: {{source: t.jsonl, destination: '${{URL}}', {keys}}}"));
    };
    project("Report reader");
    for record in [r#"{"id": 1, "day": 2}"#, r#"{"id": 1, "day": 2, "items": [7]}"#] {
        site.folder.write("t.jsonl", record);
        site.ok("run");
    }
    assert!(!site.ok("run --dry-run").stdout.contains(';'));
    assert_eq!(site.lines(r#"SET ROLE "Report reader"; SELECT day, value FROM shop.t, shop.t__items"#), ["2|7"]);
    assert_eq!(site.database.value("SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%(day, id)'"), "1");
    project("nobody_at_all");
    site.run("run").says("nobody_at_all").says("create the role");
}

#[test]
fn long_and_odd_names_stay_apart_and_stable() {
    let (site, long) = (Site::new(), "ä".repeat(35));
    let record =
        format!(r#"{{"id": 1, "{long}a": 1, "{long}b": 2, "select": 3, "a\"b%": 4, "{long}": [{{"{long}": [5]}}]}}"#);
    for table in [format!("{long}a"), format!("{long}b"), "t".repeat(62)] {
        let flags = format!("--key id --naming preserve --schema 'My \"Schema' --table {table}");
        site.sync(&record, &flags).exits(0);
        assert!(!site.sync(&record, &format!("{flags} --dry-run")).exits(0).stdout.contains(';'));
        site.sync(&record, &flags).exits(0);
    }
    let count =
        "SELECT count(*) FROM pg_constraint WHERE contype = 'p' AND connamespace::regnamespace::text LIKE '%My%'";
    assert_eq!(site.database.value(count), "9");
    let row = &site.lines(&format!(r#"SELECT * FROM "My ""Schema".{}"#, "t".repeat(62)))[0];
    assert!(row.starts_with("1|1|2|3|4|"), "{row}");
}

#[test]
fn the_default_schema_is_the_sessions_and_its_functions_shadow_nothing() {
    let site = Site::new();
    site.database.sql(&format!(
        "CREATE SCHEMA own; ALTER DATABASE {} SET search_path = own, pg_catalog; \
         CREATE FUNCTION own.trim_scale(numeric) RETURNS numeric LANGUAGE sql AS 'SELECT 0'",
        site.database.name()
    ));
    site.sync(r#"{"v": 0.123456789012345678}"#, "").exits(0);
    site.sync(r#"{"v": "x"}"#, "--mode append").exits(0);
    assert_eq!(site.lines("SELECT v FROM own.t ORDER BY v"), ["0.123456789012345678", "x"]);
}

#[test]
fn the_limits_of_postgres_come_with_advice() {
    let site = Site::new();
    let mut random = fastrand::Rng::with_seed(1);
    let key: String = std::iter::repeat_with(|| random.alphanumeric()).take(6000).collect();
    site.sync(&format!(r#"{{"id": "{key}"}}"#), "--key id").exits(1).says("shorter `key`");
    let wide =
        |count: usize| format!("{{{}}}", (0..count).map(|at| format!("\"c{at}\": 1")).collect::<Vec<_>>().join(","));
    site.sync(&wide(1500), "").exits(1).says("about 8,000 bytes");
    site.sync(&wide(1590), "").exits(1).says("more than 1580 columns");
}

#[test]
fn a_change_of_shape_behind_a_long_reader_lets_other_readers_through() {
    let site = Site::new();
    site.sync(r#"{"id": 1}"#, "--key id").exits(0);
    let mut reader = site.database.client();
    reader.batch("BEGIN; SELECT * FROM t").unwrap();
    site.folder.write("t.jsonl", r#"{"id": 1, "new": 2}"#);
    let load = site.start("sync t.jsonl DB --key id");
    site.await_waiter();
    assert_eq!(site.lines("SET lock_timeout = '60s'; SELECT id FROM t"), ["1"]);
    reader.batch("COMMIT").unwrap();
    finish(load).exits(0);
    assert_eq!(site.lines("SELECT new FROM t"), ["2"]);
}

#[test]
fn no_write_waits_for_a_lock_for_ever() {
    let site = Site::new();
    site.sync(r#"{"id": 1}"#, "--mode append").exits(0);
    site.database.sql(
        "CREATE TABLE seen (timeout text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN INSERT INTO public.seen VALUES (current_setting('lock_timeout')); RETURN NULL; END$$;
        CREATE TRIGGER note AFTER INSERT ON t EXECUTE FUNCTION note()",
    );
    site.sync(r#"{"id": 2}"#, "--mode append").exits(0);
    site.sync(r#"{"id": 3, "new": 1}"#, "--mode append").exits(0);
    assert_eq!(site.lines("SELECT timeout FROM seen"), ["30s", "30s"]);
}

#[test]
fn a_schema_that_another_creates_meanwhile_is_no_failure() {
    let site = Site::new();
    site.folder.write("t.jsonl", r#"{"id": 1}"#);
    for schema in ["_alluvion", "shop"] {
        let mut rival = site.database.client();
        rival.batch(&format!("BEGIN; CREATE SCHEMA {schema}")).unwrap();
        let load =
            site.start(&format!("sync t.jsonl DB --schema {}", if schema == "shop" { schema } else { "public" }));
        site.await_waiter();
        rival.batch("COMMIT").unwrap();
        finish(load).exits(0);
    }
}

#[test]
fn fields_named_like_postgres_own_columns_get_a_suffix() {
    let site = Site::new();
    for _ in 0..2 {
        site.sync(r#"{"id": 1, "xmin": 1.5, "xmax": 2.5}"#, "--key id").exits(0);
        assert_eq!(site.lines("SELECT xmin_2, xmax_2 FROM t"), ["1.5|2.5"]);
    }
}
