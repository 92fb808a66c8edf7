use alluvion_core::{Class, Stop};
use alluvion_postgres_client::Client;

use crate::certificates::{AUTHORITY, FOR_DB, P256, Site};
use crate::copy::round_trip;
use crate::statements::while_sleeping;
use crate::support::{config_in, connect, connect_in, fails, request, set_mode};

const EXPIRED: &str = "-startdate 20000101000000Z -enddate 20010101000000Z";

fn serving() -> Site {
    let site = Site::new();
    site.issue("db", "db", "root", FOR_DB);
    site.serve(&["db"]);
    site
}

/// From `disable` to `verify-full`: encrypted (T), plain (p) or refused (-).
fn modes(site: &Site, settings: &str) -> String {
    let outcome =
        |mode| site.connect(&format!("{settings}sslmode={mode}")).map_or('-', |tls| if tls { 'T' } else { 'p' });
    ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"].map(outcome).iter().collect()
}

#[test]
fn every_sslmode_means_what_it_does_to_psql() {
    let site = Site::new();
    site.issue("db", "db", "root", FOR_DB);
    site.issue("other", "other", "other", AUTHORITY);
    assert_eq!(modes(&site, "sslrootcert=~/root.crt&"), "ppp---");
    fails(site.connect("sslmode=require"), Class::System, "does not offer TLS");
    site.serve(&["db"]);
    assert_eq!(modes(&site, ""), "ppTT--");
    assert_eq!(modes(&site, "sslrootcert=~/root.crt&"), "ppTTTT");
    assert_eq!(modes(&site, "sslrootcert=~/other.crt&"), "ppp---");
    assert_eq!(modes(&site, "sslrootcert=~/root.crt&host=wrong.test&"), "ppTTT-");
    fails(site.connect("sslmode=verify-ca"), Class::Config, "set sslrootcert");
    fails(site.verify("other"), Class::System, "does not lead to a root");
    fails(connect(&site.url("sslrootcert=system")), Class::System, "does not lead to a root");
    site.server.set_hba("hostssl all all 127.0.0.1/32 scram-sha-256");
    assert_eq!(modes(&site, "sslrootcert=~/root.crt&"), "-TTTTT");
    fails(site.connect("password=wrong"), Class::System, "check the user and the password");
    site.server.set_hba("hostnossl all all 127.0.0.1/32 scram-sha-256");
    assert_eq!(modes(&site, "sslrootcert=~/root.crt&"), "ppp---");
}

#[test]
fn a_certificate_that_cannot_be_verified_encrypts_or_stops_and_never_leads_to_plain_text() {
    let site = Site::new();
    site.openssl("req -new -x509 -days 2 -nodes -text -out own.crt -keyout own.key -subj /CN=db.test");
    site.request("db", "db.test", "rsa:2048");
    site.openssl("x509 -req -in db.csr -text -days 2 -CA root.crt -CAkey root.key -CAcreateserial -out db.crt");
    for (served, root, version) in [("own", "own", "TLSv1.3"), ("db", "root", "TLSv1.3"), ("db", "root", "TLSv1.2")] {
        site.set("ssl_max_protocol_version", version);
        site.serve(&[served]);
        assert_eq!(modes(&site, ""), "ppTT--");
        fails(
            connect(&site.url(&format!("sslmode=verify-full&sslrootcert=~/{root}.crt"))),
            Class::System,
            "is refused",
        );
    }
    fails(site.connect("sslmode=require&ssl_min_protocol_version=TLSv1.3"), Class::System, "TLS failed");
    site.serve(&["own"]);
    fails(connect(&site.url("sslmode=prefer&sslrootcert=~/own.crt")), Class::System, "not itself an authority");
}

#[test]
fn an_intermediate_authority_comes_from_the_server_or_the_root_file() {
    let site = Site::new();
    site.issue("middle", "middle", "root", AUTHORITY);
    site.issue("db", "db", "middle", FOR_DB);
    site.serve(&["db", "middle"]);
    assert!(site.verify("root").unwrap());
    site.serve(&["db"]);
    fails(site.verify("root"), Class::System, "intermediate");
    site.bundle("both", &["middle", "root"]);
    assert!(site.verify("both").unwrap());
}

#[test]
fn names_match_as_in_psql() {
    let site = Site::new();
    for (common_name, extensions, accepted, refused) in [
        ("db", FOR_DB, "DB.test", "x.db.test"),
        ("db.test", "subjectAltName=DNS:a.test,DNS:b.test", "b.test", "db.test"),
        ("db", "subjectAltName=DNS:*.db.test", "a.db.test", "db.test"),
        ("127.0.0.2", "subjectAltName=IP:127.0.0.1", "127.0.0.1", "127.0.0.2"),
    ] {
        site.issue("db", common_name, "root", extensions);
        site.serve(&["db"]);
        let connect = |host| site.connect(&format!("sslmode=verify-full&sslrootcert=~/root.crt&host={host}"));
        assert!(connect(accepted).unwrap());
        fails(connect(refused), Class::System, &format!("not valid for name \"{refused}\""));
    }
    site.issue("db", "db.test", "root", "basicConstraints=CA:FALSE");
    site.serve(&["db"]);
    assert!(site.connect("sslmode=verify-ca&sslrootcert=~/root.crt").unwrap());
    fails(connect(&site.url("sslmode=verify-full&sslrootcert=~/root.crt")), Class::System, "subject alternative names");
}

#[test]
fn a_chain_that_breaks_its_own_constraints_is_refused() {
    let site = Site::new();
    let authority = |more| format!("{AUTHORITY}{more}");
    for (middle, leaf) in [
        ("basicConstraints=CA:FALSE".into(), ""),
        (authority(""), "extendedKeyUsage=clientAuth"),
        (authority(""), "1.2.3.4=critical,ASN1:NULL"),
        (authority("\nnameConstraints=permitted;DNS:other.test"), ""),
    ] {
        site.issue("middle", "middle", "root", &middle);
        site.issue("db", "db.test", "middle", &format!("{FOR_DB}\n{leaf}"));
        site.serve(&["db", "middle"]);
        fails(site.verify("root"), Class::System, "is refused");
    }
}

#[test]
fn forged_expired_and_revoked_certificates_are_refused() {
    let site = serving();
    let with_list = "sslmode=verify-ca&sslrootcert=~/root.crt&sslcrl=~/root.crl";
    let as_root = "ca -config config -cert root.crt -keyfile root.key";
    site.openssl(&format!("{as_root} -gencrl -out root.crl"));
    assert!(site.connect(with_list).unwrap());
    site.openssl(&format!("{as_root} -revoke db.crt"));
    site.openssl(&format!("{as_root} -gencrl -out root.crl"));
    fails(site.connect(with_list), Class::System, "revoked");

    site.issue("forger", "root", "forger", AUTHORITY);
    site.issue("forged", "db.test", "forger", FOR_DB);
    site.serve(&["forged"]);
    fails(site.verify("root"), Class::System, "sslrootcert");

    site.sign("db", "root", FOR_DB, EXPIRED);
    site.serve(&["db"]);
    fails(site.verify("root"), Class::System, "certificate expired");
    assert!(site.connect("sslmode=require").unwrap());
}

#[test]
fn scram_is_bound_to_every_usual_kind_of_certificate() {
    let site = Site::new();
    for (key, flags) in [
        (P256, "-md sha256"),
        ("ec -pkeyopt ec_paramgen_curve:P-384", "-md sha384"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "-md sha512"),
        ("rsa:2048", "-md sha512"),
        ("rsa:2048", "-md sha384 -sigopt rsa_padding_mode:pss"),
    ] {
        site.request("db", "db.test", key);
        site.sign("db", "db", FOR_DB, flags);
        site.serve(&["db"]);
        assert!(site.connect("channel_binding=require").unwrap() && site.connect("channel_binding=disable").unwrap());
    }
    site.request("db", "db.test", "ed448");
    site.sign("db", "root", FOR_DB, "");
    site.serve(&["db"]);
    fails(connect(&site.url("sslmode=require")), Class::System, "P-256, P-384");
}

#[test]
fn a_client_certificate_logs_in() {
    let site = serving();
    site.server.write_file("data/clients.crt", &site.bundle("clients", &["root"]));
    site.set("ssl_ca_file", "clients.crt");
    site.server.set_hba("hostssl all all 127.0.0.1/32 cert");
    site.issue("postgresql", "postgres", "root", "");
    site.issue("stranger", "postgres", "stranger", "");
    let with =
        |certificate, key| site.connect(&format!("sslmode=require&sslcert=~/{certificate}.crt&sslkey=~/{key}.key"));
    assert!(with("postgresql", "postgresql").unwrap());
    fails(site.connect("sslmode=require"), Class::System, "sslcert");
    fails(with("stranger", "stranger"), Class::System, "refused the client certificate");
    fails(with("postgresql", "stranger"), Class::Config, "is not the key of");

    let home = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(&site.folder, home.path().join(".postgresql")).unwrap();
    connect_in(&site.url("sslmode=verify-full"), &[("HOME", home.path().to_str().unwrap())]).unwrap();

    site.openssl("pkey -in postgresql.key -aes256 -passout pass:word -out locked.key");
    fails(connect(&site.url("sslcert=~/postgresql.crt&sslkey=~/locked.key")), Class::Config, "encrypted");
    set_mode(&site.folder.path().join("postgresql.key"), 0o644);
    fails(with("postgresql", "postgresql"), Class::Config, "chmod 600");
}

#[test]
fn copy_and_cancel_work_through_tls() {
    let (site, stop) = (serving(), Stop::default());
    let mut client = Client::connect(&config_in(&site.url("sslmode=require"), &[]).unwrap(), &stop).unwrap();
    round_trip(&mut client);
    let sleep = || client.batch("SELECT pg_sleep(600)");
    fails(while_sleeping(&site.database, sleep, || request(&stop)), Class::Stopped, "");
    assert!(!client.is_broken());
}
