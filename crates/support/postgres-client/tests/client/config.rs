use alluvion_core::Class;
use alluvion_postgres_client::{Config, quote_name, quote_text};

use crate::support::{config_in, fails};

#[test]
fn urls_are_read_as_libpq_reads_them() {
    for (url, shown) in [
        ("postgres://", "me@localhost:5432/me"),
        ("postgresql:///shop", "me@localhost:5432/shop"),
        ("postgres://:6000", "me@localhost:6000/me"),
        ("postgres://ann@db", "ann@db:5432/ann"),
        ("postgres://a%40b:secret@db:1/my%20shop", "a%40b@db:1/my%20shop"),
        ("postgres://a@b:secret@db/shop", "a%40b@db:5432/shop"),
        ("postgres://[::1]:7/shop", "me@[::1]:7/shop"),
        ("postgres://a,b:7,[::1]/shop", "me@a:5432,b:7,[::1]:5432/shop"),
        ("postgres:///shop?host=a,b&port=7", "me@a:7,b:7/shop"),
        ("postgres:///shop?host=/run/pg", "me@%2Frun%2Fpg:5432/shop"),
        ("postgres://%2Frun%2Fpg:7/shop", "me@%2Frun%2Fpg:7/shop"),
        ("postgres://ann@db/shop?dbname=other&user=bob&ssl=true", "bob@db:5432/other"),
        ("postgres://db:7/shop?user=a@b", "a%40b@db:7/shop"),
        ("postgres://ann:secret@db/shop?application_name=a@b", "ann@db:5432/shop"),
        ("postgres://ann@db/my@shop", "ann@db:5432/my%40shop"),
        ("postgres://?hostaddr=127.0.0.1", "me@127.0.0.1:5432/me"),
    ] {
        let config = config_in(url, &[("PGUSER", "me")]).unwrap();
        assert_eq!(config.to_string(), format!("postgres://{shown}"), "{url}");
        assert_eq!(config_in(&config.to_string(), &[]).unwrap().place(), config.place());
        assert!(!format!("{config:?}").contains("secret"));
    }
}

#[test]
fn the_environment_fills_only_the_gaps() {
    let variables = [("PGHOST", "/run/pg"), ("PGPORT", "7"), ("PGUSER", "ann"), ("PGDATABASE", "shop")];
    let config = config_in("postgres://", &variables).unwrap();
    assert_eq!((config.place().as_str(), config.user(), config.dbname()), ("/run/pg:7/shop", "ann", "shop"));
    assert_eq!(config_in("postgres://bob@db/other", &variables).unwrap().to_string(), "postgres://bob@db:7/other");
    fails(config_in("postgres://ann@", &[("PGSSLMODE", "yes")]), Class::Config, "PGSSLMODE");
    fails(config_in("postgres://ann@", &[("PGSERVICE", "shop")]), Class::Config, "PGSERVICE");
}

#[test]
fn keywords_are_checked() {
    let config = |keyword: &str, value: &str| {
        Config::from_keywords_in(&[("user".into(), "ann".into()), (keyword.into(), value.into())], &|_| None)
    };
    assert_eq!(config("host", "::1").unwrap().place(), "[::1]:5432/ann");
    for (keyword, value) in [
        ("hots", "db"),
        ("port", "70000"),
        ("port", "1,2"),
        ("hostaddr", "db"),
        ("sslmode", "on"),
        ("connect_timeout", "soon"),
        ("gssencmode", "require"),
        ("dbname", "a\0b"),
    ] {
        fails(config(keyword, value), Class::Config, &format!("`{keyword}`"));
    }
    fails(config_in("postgres://ann@db?sslrootcert=system&sslmode=require", &[]), Class::Config, "verify-full");
}

#[test]
fn an_unclear_url_is_refused_without_a_part_of_the_password() {
    for url in [
        "postgres://ann:123/qqq@db/shop",
        "postgres://ann:qqq@zzz/qqq@db/shop",
        "postgres://ann:qqq@zzz/qqq@db:port/shop",
        "postgres://ann:qqq@zzz?qqq=zzz@db/shop",
        "postgres://ann:qqq%zzz@db/shop",
        "postgres://ann:qqq%ff@db/shop",
        "postgres://ann:qqq/shop",
        "postgres://db/shop?password=qqq&zzz=qqq",
        "postgres://db/shop?password=qqq&zzz",
        "postgres://ann:qqq@[::1/shop",
        "mysql://ann:qqq@db/shop",
    ] {
        let error = format!("{:?}", fails(config_in(url, &[]), Class::Config, "URL"));
        assert!(!error.contains("qqq") && !error.contains("zzz") && !error.contains("123"), "{error}");
    }
}

#[test]
fn quotes_are_doubled() {
    assert_eq!(quote_name(r#"a"b"#), r#""a""b""#);
    assert_eq!(quote_text(r"it's \n"), r"'it''s \n'");
}
