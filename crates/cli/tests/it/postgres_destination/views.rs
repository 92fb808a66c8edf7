//! Views on a column whose type changes.

use super::Site;

/// Everything about the views but their columns' types.
const VIEWS: &str = "\
    SELECT c.oid::regclass::text, relkind, relowner::regrole, reloptions, relispopulated, obj_description(c.oid), \
      ARRAY(SELECT a::text FROM aclexplode(coalesce(relacl, acldefault('r', relowner))) a ORDER BY 1), \
      ARRAY(SELECT (attname, attacl, col_description(c.oid, attnum))::text FROM pg_attribute \
            WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum), \
      ARRAY(SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = c.oid), \
      ARRAY(SELECT (pg_get_indexdef(indexrelid), obj_description(indexrelid))::text FROM pg_index WHERE indrelid = c.oid), \
      ARRAY(SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid), \
      ARRAY(SELECT rulename FROM pg_rewrite WHERE ev_class = c.oid ORDER BY 1) \
    FROM pg_class c WHERE relkind IN ('v', 'm') AND c.oid > 16383 ORDER BY 1";

#[test]
fn views_are_made_again_as_they_were() {
    let site = Site::new();
    site.sync(r#"{"id": 1, "a": 1, "b": 2, "note": "x"}"#, "--key id").exits(0);
    site.database.sql(
        r#"CREATE ROLE "View owner"; CREATE ROLE view_lender; CREATE ROLE view_reader;
        CREATE SCHEMA "Marts" AUTHORIZATION "View owner"; GRANT USAGE ON SCHEMA "Marts" TO PUBLIC;
        GRANT SELECT ON t TO "View owner";
        CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE VIEW untouched AS SELECT note FROM t;
        SET ROLE "View owner"; SET search_path = "Marts", public;
        CREATE VIEW top AS SELECT 1 AS id;
        CREATE VIEW "Base's" ("the id", a, note) WITH (security_barrier) AS
          SELECT id, a, note FROM t WHERE a <> b WITH LOCAL CHECK OPTION;
        CREATE OR REPLACE VIEW top AS SELECT count(*)::int AS id FROM "Base's";
        CREATE MATERIALIZED VIEW kept WITH (fillfactor = 50) AS SELECT "the id", a FROM "Base's", top;
        CREATE MATERIALIZED VIEW later AS SELECT * FROM kept WITH NO DATA;
        CREATE UNIQUE INDEX by_id ON kept ("the id"); COMMENT ON INDEX by_id IS 'for refreshes';
        COMMENT ON VIEW "Base's" IS 'it''s \ here'; COMMENT ON COLUMN kept.a IS 'A';
        ALTER VIEW "Base's" ALTER note SET DEFAULT 'none';
        CREATE TRIGGER ignore INSTEAD OF DELETE ON top FOR EACH ROW EXECUTE FUNCTION nothing();
        CREATE RULE quiet AS ON INSERT TO top DO INSTEAD NOTHING;
        GRANT SELECT ON "Base's" TO view_lender WITH GRANT OPTION; GRANT SELECT (a), UPDATE (a) ON kept TO PUBLIC;
        REVOKE DELETE ON top FROM "View owner";
        SET ROLE view_lender; GRANT SELECT ON "Base's" TO view_reader;
        RESET ROLE; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO view_reader"#,
    );
    let (before, untouched) = (site.lines(VIEWS), site.lines("SELECT 'untouched'::regclass::oid"));
    // The view compares the two columns, so it can only be made once both have changed.
    for (record, flags, kept) in [
        (r#"{"id": 2, "a": 1.5, "b": 2.5}"#, "--key id --mode replace", "2|1.5"),
        (r#"{"id": 2, "a": "one", "b": "two"}"#, "--key id --mode merge", "2|one"),
    ] {
        site.sync(record, flags).exits(0);
        assert_eq!(site.lines(VIEWS), before);
        assert_eq!(site.lines(r#"TABLE "Marts".kept"#), [kept]);
    }
    assert_eq!(site.lines("SELECT 'untouched'::regclass::oid"), untouched);
}

#[test]
fn a_view_that_cannot_be_made_again_stops_the_load_and_stays() {
    for (sql, cause) in [
        ("CREATE VIEW v AS SELECT a + 1 AS a FROM t", "operator does not exist"),
        ("CREATE VIEW v AS SELECT a FROM t; CREATE TABLE uses (whole v)", "other objects depend on it"),
        ("CREATE MATERIALIZED VIEW v AS SELECT id, a FROM t; CREATE STATISTICS s ON id, a FROM v", "would be lost"),
    ] {
        let site = Site::new();
        site.sync(r#"{"id": 1, "a": 1}"#, "--key id").exits(0);
        site.database.sql(sql);
        let before = site.lines(VIEWS);
        let run = site.sync(r#"{"id": 1, "a": "x"}"#, "--key id").exits(1).says("view public.v").says(cause);
        assert!(!run.stderr.contains("tries"), "{run:?}");
        assert_eq!(site.lines(VIEWS), before);
        assert_eq!(site.lines("SELECT a FROM t"), ["1"]);
    }
}

#[test]
fn the_loading_role_must_be_a_member_of_the_owner() {
    let mut site = Site::new();
    site.database.sql(&format!(
        "CREATE USER view_loader PASSWORD 'pw'; CREATE ROLE view_analyst;
         GRANT CREATE ON DATABASE {} TO view_loader; GRANT CREATE ON SCHEMA public TO PUBLIC",
        site.database.name()
    ));
    site.url = site.database.url_as("view_loader", "pw");
    site.sync(r#"{"id": 1, "a": 1}"#, "--key id").exits(0);
    site.database.sql("GRANT SELECT ON t TO view_analyst; SET ROLE view_analyst; CREATE VIEW v AS SELECT a FROM t");
    let before = site.lines(VIEWS);
    site.sync(r#"{"id": 1, "a": "x"}"#, "--key id").exits(1).says("view public.v").says("belongs to view_analyst");
    site.database.sql("GRANT view_analyst TO view_loader");
    site.sync(r#"{"id": 1, "a": "x"}"#, "--key id").exits(0);
    assert_eq!((site.lines(VIEWS), site.lines("TABLE v")), (before, vec!["x".to_owned()]));
}
