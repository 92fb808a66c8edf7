use std::net::SocketAddr;

use alluvion_core::Class;
use alluvion_postgres_client::quote_text;
use alluvion_testing::postgres::{PASSWORD, Server};
use socket2::{Domain, Socket, Type};

use crate::support::{connect, connect_in, fails, psql, set_mode, value};

#[test]
fn scram_md5_and_cleartext_take_only_the_right_password() {
    let server = Server::start();
    let database = server.database();
    database.sql("CREATE USER scram PASSWORD 'sésame'; CREATE USER clear PASSWORD 'sésame'");
    database.sql("SET password_encryption = md5; CREATE USER old PASSWORD 'sésame'");
    server.set_hba(
        "host all scram 127.0.0.1/32 scram-sha-256\nhost all old 127.0.0.1/32 md5\nhost all clear 127.0.0.1/32 password",
    );
    for user in ["scram", "old", "clear"] {
        assert_eq!(value(&mut connect(&database.url_as(user, "sésame")).unwrap(), "SELECT current_user"), user);
        let error = fails(connect(&database.url_as(user, "qqq")), Class::System, "check the user and the password");
        assert!(!format!("{error:?}").contains("qqq"));
        fails(connect(&database.url_as(user, "")), Class::System, "PGPASSWORD");
        connect_in(&database.url_as(user, ""), &[("PGPASSWORD", "sésame")]).unwrap();
        let bound = format!("{}?channel_binding=require", database.url_as(user, "sésame"));
        fails(connect(&bound), Class::System, "channel_binding");
    }
    fails(connect(&database.url()), Class::System, "pg_hba.conf must allow");
}

#[test]
fn a_password_need_not_be_escaped_where_that_is_clear() {
    let (server, database) = (Server::shared(), Server::shared().database());
    database.sql("CREATE USER unescaped");
    for password in ["a@b", "a#b", "a?b", "a/b", "a:b", "@a#b@", "a/b?c=d@e#f", "[a]"] {
        database.sql(&format!("ALTER USER unescaped PASSWORD {}", quote_text(password)));
        connect(&format!("postgres://unescaped:{password}@127.0.0.1:{}/postgres?sslmode=disable", server.port()))
            .unwrap();
    }
}

#[test]
fn the_password_file_is_read_as_psql_reads_it() {
    let (server, database, home) = (Server::shared(), Server::shared().database(), tempfile::tempdir().unwrap());
    database.sql(r#"CREATE USER "fi:led" PASSWORD 'a:b\c'"#);
    let (file, port) = (home.path().join(".pgpass"), server.port());
    let (url, variables) = (database.url_as("fi:led", ""), [("HOME", home.path().to_str().unwrap())]);
    for (content, works) in [
        (r"*:*:*:*:a\:b\\c".to_owned(), true),
        (format!("#*:*:*:*:no\n*:1:*:*:no\n127.0.0.1:{port}:{}:fi\\:led:a\\:b\\\\c:x\r\n", database.name()), true),
        ("*:*:*:*:first\n*:*:*:*:a\\:b\\\\c".to_owned(), false),
        (r"\*:*:*:*:a\:b\\c".to_owned(), false),
        (r"localhost:*:*:*:a\:b\\c".to_owned(), false),
    ] {
        std::fs::write(&file, &content).unwrap();
        set_mode(&file, 0o600);
        assert_eq!(connect_in(&url, &variables).is_ok(), works, "{content}");
        assert_eq!(psql(server, &format!("{url}?passfile={}", file.display()), "").is_ok(), works, "{content}");
    }
    std::fs::write(&file, r"*:*:*:*:a\:b\\c").unwrap();
    connect_in(&url, &[("PGPASSFILE", file.to_str().unwrap())]).unwrap();
    set_mode(&file, 0o644);
    fails(connect_in(&url, &variables), Class::System, "chmod 600");
}

#[test]
fn a_socket_needs_no_tls_in_any_mode() {
    let server = Server::shared();
    server.database().sql("CREATE USER nearby PASSWORD 'pw'");
    let (folder, port) = (server.socket_dir().display(), server.port());
    let url = format!("postgres://nearby:pw@/postgres?host={folder}&port={port}&sslmode=verify-full");
    assert_eq!(value(&mut connect(&url).unwrap(), "SELECT inet_client_addr() IS NULL"), "t");
}

#[test]
fn hosts_are_tried_in_order() {
    // Bound but not listening, so that the port refuses and is nobody else's.
    let closed = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let closed_port = closed.local_addr().unwrap().as_socket().unwrap().port();
    let read_only = Server::with(&["default_transaction_read_only=on"]);
    let (first, second) = (read_only.port(), Server::shared().port());
    let hosts = format!("127.0.0.1:{closed_port},127.0.0.1:{first},127.0.0.1:{second}");
    let url = |target| format!("postgres://postgres:{PASSWORD}@{hosts}/postgres?target_session_attrs={target}");
    for (target, port) in [("any", first), ("read-write", second), ("primary", first), ("prefer-standby", first)] {
        assert_eq!(value(&mut connect(&url(target)).unwrap(), "SHOW port"), port.to_string(), "{target}");
    }
    fails(connect(&url("standby")), Class::Transient, "target_session_attrs");
    fails(connect(&format!("postgres://ann:wrong@{hosts}")), Class::System, "password authentication failed");
    fails(connect(&format!("postgres://ann@127.0.0.1:{closed_port}")), Class::Transient, "is running");
}

#[test]
fn a_wrong_name_is_not_transient() {
    // With its empty labels, the resolver refuses this name without asking anyone.
    fails(connect("postgres://ann@not..a..name/shop"), Class::System, "does not resolve");
    fails(connect(&format!("{}_gone", Server::shared().database().url())), Class::System, "CREATE DATABASE");
}

#[test]
fn a_restart_is_transient() {
    let server = Server::start();
    let url = server.database().url();
    let mut client = connect(&url).unwrap();
    server.restart();
    fails(client.batch("SELECT 1"), Class::Transient, "administrator command");
    assert!(client.is_broken());
    fails(client.batch("SELECT 1"), Class::Transient, "earlier failure");
    assert_eq!(value(&mut connect(&url).unwrap(), "SELECT 1"), "1");
}
