//! Databases behind a real sshd. They are named by a host that only the sshd resolves.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use alluvion_testing::mongodb::bson::doc;
use alluvion_testing::mysql::{self, FLAVORS, Flavor};
use alluvion_testing::postgres::{Database, PASSWORD, Server};
use alluvion_testing::sshd::{HIDDEN_HOST, Sshd, new_key};
use serde_json::json;

use crate::pair::{Follower, wait_until};
use crate::support::{Folder, WAREHOUSE, lines};

const TABLE: &str = "create table t (id int primary key); insert into t values (1)";
const SSH: &str = "--ssh etl@bastion";
const BOTH: &str = "--ssh etl@bastion --destination-ssh etl@bastion";

/// A bastion, and a folder whose runs can log in there.
fn bastion() -> (Sshd, Folder) {
    let sshd = Sshd::start();
    let folder = Folder::new().with_variables(sshd.variables());
    (sshd, folder)
}

/// A database with the table `t`, and its URL at the bastion.
fn postgres() -> (Database, String) {
    let source = Server::shared().database();
    source.sql(TABLE);
    let url = Sshd::hidden(&source.url());
    (source, url)
}

/// Puts these lines in front of the client's config, where they win.
fn configure(sshd: &Sshd, lines: &str) {
    let path = sshd.client_file("config");
    std::fs::write(&path, format!("{lines}\nHost *\n{}", std::fs::read_to_string(&path).unwrap())).unwrap();
}

fn await_rows(target: &Database, count: usize) {
    wait_until("the table is there", || target.value("select to_regclass('t') is not null") == "t");
    wait_until("the rows are there", || target.value("select count(*) from t") == count.to_string());
}

/// Makes `root.crt`, and `db.crt` and `db.key` for this name alone.
fn certify(folder: &Folder, name: &str) {
    let new = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2";
    let signed =
        format!("-CA root.crt -CAkey root.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{name}");
    for own in ["/CN=root -keyout root.key -out root.crt", &format!("/CN=db -keyout db.key -out db.crt {signed}")] {
        assert!(folder.command_of("openssl", &format!("{new} -subj {own}")).output().unwrap().status.success());
    }
}

#[test]
fn every_command_reaches_its_places_through_a_bastion() {
    let ((sshd, folder), (source, from), target) = (bastion(), postgres(), Server::shared().database());
    source.sql("create table u as select 1 as id; create table v as select 1 as id");
    let to = Sshd::hidden(&target.url());
    folder.ok(&format!("sync {from} {to} {BOTH} --parallel 3"));
    assert_eq!(lines(&target, "select t.id, u.id, v.id from t, u, v"), ["1|1|1"]);
    assert!(sshd.logins() <= 3, "the lanes share their tunnels");

    let places = format!("{from} {to} {BOTH}");
    for command in ["sync", "check", "verify", "discover", "status", "jobs", "schema"] {
        folder.ok(&format!("{command} {places} --table t"));
    }
    folder.ok(&format!("query {to} --destination-ssh etl@bastion 'select count(*) from t'")).says("(1 row)");
    folder.ok(&format!("sync {places} --table t --extract log"));
    source.sql("insert into t values (2)");
    folder.ok(&format!("sync {places} --table t --extract log"));
    assert_eq!(lines(&target, "select id from t order by id"), ["1", "2"]);
    folder.ok(&format!("reset {places} --all"));
    assert_eq!(source.value("select count(*) from pg_replication_slots where database = current_database()"), "0");
    wait_until("the tunnels are closed", || !sshd.has_clients());
}

#[test]
fn a_map_names_the_port_the_key_and_the_host_keys() {
    let ((sshd, folder), (_source, url)) = (bastion(), postgres());
    for name in ["key", "known_hosts"] {
        folder.write("project/my 100% \"keys\"/.keep", "");
        std::fs::rename(sshd.client_file(name), folder.path(&format!("project/my 100% \"keys\"/{name}"))).unwrap();
    }
    let run = |key: &str| {
        let files = format!("key_file: 'my 100% \"keys\"/{key}', known_hosts: 'my 100% \"keys\"/known_hosts'");
        let source =
            format!("{{type: postgres, url: '{url}', ssh: {{host: etl@127.0.0.1, port: {}, {files}}}}}", sshd.port());
        folder
            .write("project/alluvion.yml", format!("syncs: {{s: {{source: {source}, destination: ../{WAREHOUSE}}}}}"));
        folder.run("run -c project")
    };
    run("key").exits(0);
    assert_eq!(folder.rows("select id from t"), json!([[1]]));
    assert_ne!(run("absent").says("as the `key_file` of `ssh`").code, Some(0));
    new_key(&folder.path("project/my 100% \"keys\"/other"));
    run("other").exits(1).says("the login was refused").says("ssh-agent");
}

#[test]
fn the_agent_and_a_jump_host_of_the_config_are_used() {
    let ((sshd, folder), (_source, url)) = (bastion(), postgres());
    let socket = folder.path("agent").display().to_string();
    let folder = folder.with_variables([("SSH_AUTH_SOCK", socket.clone())]);
    let mut agent = folder.command_of("ssh-agent", &format!("-D -a {socket}")).spawn().unwrap();
    let add = format!("{}", sshd.client_file("key").display());
    wait_until("the agent has the key", || folder.command_of("ssh-add", &add).output().unwrap().status.success());
    std::fs::remove_file(sshd.client_file("key")).unwrap();
    let inner = format!("HostName {HIDDEN_HOST}\nPort {0}\nHostKeyAlias [127.0.0.1]:{0}", sshd.port());
    configure(&sshd, &format!("Host inner\n{inner}\nUser etl\nProxyJump etl@bastion"));
    let run = folder.run(&format!("sync {url} {WAREHOUSE} --ssh inner"));
    agent.kill().and_then(|()| agent.wait()).unwrap();
    run.exits(0);
    assert_eq!(folder.rows("select id from t"), json!([[1]]));
}

#[test]
fn an_unknown_or_changed_host_key_stops_the_run_whatever_the_config_says() {
    let ((sshd, folder), (_source, url)) = (bastion(), postgres());
    configure(&sshd, "StrictHostKeyChecking no\nLogLevel QUIET\nBatchMode no\nNoHostAuthenticationForLocalhost yes");
    let other = format!("[127.0.0.1]:{} {}", sshd.port(), new_key(&folder.path("other")));
    for (known, problem) in [("", "the host key is not known"), (other.as_str(), "the host key has changed")] {
        std::fs::write(sshd.client_file("known_hosts"), known).unwrap();
        for source in [&url, &format!("mysql://u@{HIDDEN_HOST}/d"), &format!("mongodb://{HIDDEN_HOST}/d")] {
            folder.run(&format!("sync {source} {WAREHOUSE} {SSH}")).exits(1).says(problem).says("`ssh etl@bastion`");
        }
        assert_eq!(std::fs::read_to_string(sshd.client_file("known_hosts")).unwrap(), known);
    }
    assert_eq!(sshd.logins(), 0);
}

#[test]
fn an_error_says_what_the_bastion_could_not_do() {
    let ((mut sshd, folder), (source, url)) = (bastion(), postgres());
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let strict = Sshd::with(&["AllowTcpForwarding no"]);
    let at_strict = Folder::new().with_variables(strict.variables());
    for scheme in ["postgres://u@", "mysql://u@", "mongodb://"] {
        let options = if scheme == "mongodb://" { "?serverSelectionTimeoutMS=2000" } else { "" };
        let query = format!("check '{scheme}{HIDDEN_HOST}:{closed}/d{options}' {SSH}");
        at_strict.run(&query).exits(1).says("does not forward to").says("AllowTcpForwarding");
    }
    let query = |url: &str| folder.run(&format!("query {url} --destination-ssh etl@bastion 'select 1'"));
    query(&url.replace(&source.port().to_string(), &closed.to_string()))
        .exits(1)
        .says(&format!("the bastion cannot reach {HIDDEN_HOST}:{closed}: Connection refused"));
    sshd.stop();
    query(&url).exits(1).says("SSH to bastion").says("Connection refused");
    let mut without = folder.command(&format!("check {url} {SSH}"));
    crate::support::Run::from(without.env("PATH", "/nonexistent").output().unwrap()).exits(1).says("install OpenSSH");
}

#[test]
fn misuse_is_refused_before_anything_runs() {
    let (sshd, folder) = bastion();
    let url = format!("postgres://u@{HIDDEN_HOST}/d");
    folder.write("t.csv", "id\n1\n");
    for (arguments, problem) in [
        (format!("sync t.csv {WAREHOUSE} {SSH}"), "--ssh: SSH is only for these types of source: "),
        (format!("sync {url} {WAREHOUSE} --destination-ssh b"), "SSH is only for these types of destination: postgres"),
        (format!("sync {url} {WAREHOUSE} --ssh=-v"), "this is not the address of a bastion"),
        (format!("sync {url} {WAREHOUSE} --ssh etl@bastion:0"), "from 1 to 65535"),
        (format!("status {url} {SSH}"), "use --destination-ssh"),
        (format!("check {SSH}"), "use the key `ssh`"),
    ] {
        folder.run(&arguments).exits(2).says(problem);
    }
    let server = |ssh: &str| format!("{{type: postgres, url: '{url}', ssh: {ssh}}}");
    for (source, problem) in [
        ("{type: file, path: t.csv, ssh: bastion}".to_owned(), "SSH is only for these types of source"),
        (server("{port: 22}"), "`ssh` has no `host`"),
        (server("{host: b, keyfile: k}"), "did you mean `key_file`?"),
        (server("{host: 'b:22', port: 23}"), "given twice"),
    ] {
        folder.write("alluvion.yml", format!("syncs: {{s: {{source: {source}, destination: {WAREHOUSE}}}}}"));
        folder.run("check").exits(2).says(problem);
    }
    assert_eq!(sshd.logins(), 0);
}

/// Follows a log through a cut and an outage of the bastion, and is then killed. `insert` adds the row with an id to `t`.
fn follow(url: &str, insert: impl Fn(usize)) {
    let ((mut sshd, folder), target) = (bastion(), Server::shared().database());
    let shared = sshd.client_file("shared").display().to_string();
    configure(
        &sshd,
        &format!("ControlMaster auto\nControlPath {shared}\nControlPersist 1h\nForkAfterAuthentication yes"),
    );
    let inner = format!("HostName 127.0.0.1\nPort {}\nUser etl\nProxyJump etl@bastion", sshd.port());
    configure(&sshd, &format!("Host inner\n{inner}"));
    let places = format!("{url} {} {SSH} --destination-ssh inner", Sshd::hidden(&target.url()));
    let follower = Follower::logging_to(&folder, &format!("sync {places} --table t --extract log --follow"), "log");
    await_rows(&target, 1);
    insert(2);
    await_rows(&target, 2);
    sshd.drop_clients();
    insert(3);
    await_rows(&target, 3);
    sshd.stop();
    insert(4);
    wait_until("the outage is reported", || folder.read("log").contains("SSH to "));
    sshd.resume();
    await_rows(&target, 4);
    assert!(sshd.has_clients());
    drop(follower);
    wait_until("no tunnel is left", || !sshd.has_clients());
    folder.ok(&format!("verify {places} --table t"));
}

#[test]
fn postgres_is_followed_through_dropped_tunnels_and_none_outlives_a_kill() {
    let (source, url) = postgres();
    follow(&url, |id| source.sql(&format!("insert into t values ({id})")));
}

#[test]
fn mysql_is_followed_through_dropped_tunnels_and_none_outlives_a_kill() {
    let source = mysql::Server::shared(Flavor::MySql).database();
    source.sql(TABLE);
    follow(&Sshd::hidden(&source.url()), |id| drop(source.sql(&format!("insert into t values ({id})"))));
}

#[test]
fn a_replica_set_is_followed_at_the_address_that_its_member_names() {
    let server = alluvion_testing::mongodb::Server::behind_bastion();
    let source = server.database();
    let insert = |id: usize| source.insert("t", [doc! {"_id": id as i32}]);
    insert(1);
    follow(&format!("{}?replicaSet=rs", source.url()), insert);
}

#[test]
fn a_stop_cancels_the_query_and_the_configs_own_forwards_stay_closed() {
    let ((sshd, folder), (source, url)) = (bastion(), postgres());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    configure(&sshd, &format!("LocalForward {port} 127.0.0.1:{}", source.port()));
    let temporary = tempfile::tempdir().unwrap();
    let folder = folder.with_variables([("TMPDIR", temporary.path().display().to_string())]);
    // Only a request to cancel makes it write to the log.
    source.sql(
        "create function slow() returns int language plpgsql as $$ begin perform pg_sleep(600); return 1;
         exception when query_canceled then raise log 'cancelled in %', current_database(); raise; end $$",
    );
    let run = Follower::start(&folder, &format!("sync {url} {WAREHOUSE} {SSH} --table s --query 'select slow()'"));
    let sleepers =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    wait_until("the query runs", || source.value(sleepers) == "1");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    let folders = || {
        let all = std::fs::read_dir(temporary.path()).unwrap().flatten();
        let of_tunnels = all.filter(|entry| entry.file_name().to_string_lossy().starts_with("alluvion-ssh-"));
        of_tunnels.map(|entry| entry.metadata().unwrap().mode() & 0o777).collect::<Vec<_>>()
    };
    assert_eq!(folders(), [0o700]);
    run.terminate().exits(1);
    assert!(Server::shared().log().contains(&format!("cancelled in {}", source.name())));
    wait_until("the tunnel's folder is gone", || folders().is_empty());
}

#[test]
fn the_proxy_for_mongodb_takes_nobody_without_its_password() {
    let ((sshd, folder), source) = (bastion(), alluvion_testing::mongodb::Server::shared().database());
    source.insert("t", [doc! {"_id": 1}]);
    let (target, url) = (Server::shared().database(), source.url());
    let arguments = format!("sync {url} {} {SSH} --extract log --follow", target.url());
    let mut run = folder.command(&arguments).stderr(Stdio::null()).spawn().unwrap();
    await_rows(&target, 1);
    let ports = listening_ports(run.id());
    let answers = [&[5, 1, 0][..], &[5, 1, 2, 1, 1, b'u', 1, b'p']].map(|request| {
        let (mut proxy, mut answer) = (TcpStream::connect(("127.0.0.1", *ports.first()?)).ok()?, Vec::new());
        proxy.write_all(request).and_then(|()| proxy.read_to_end(&mut answer)).ok().map(|_| answer)
    });
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!((ports.len(), answers), (1, [Some(vec![]), Some(vec![5, 2, 1, 1])]));
    wait_until("no tunnel is left", || !sshd.has_clients());
}

fn listening_ports(process: u32) -> Vec<u16> {
    let files = std::fs::read_dir(format!("/proc/{process}/fd")).unwrap().flatten();
    let files: Vec<_> = files.flat_map(|file| std::fs::read_link(file.path())).collect();
    let port = |line: &str| {
        let cells: Vec<&str> = line.split_whitespace().collect();
        let is_own = cells[3] == "0A" && files.contains(&format!("socket:[{}]", cells[9]).into());
        is_own.then(|| u16::from_str_radix(cells[1].rsplit(':').next().unwrap(), 16).unwrap())
    };
    std::fs::read_to_string(format!("/proc/{process}/net/tcp")).unwrap().lines().filter_map(port).collect()
}

#[test]
fn postgres_verifies_its_own_name_and_tries_each_host_and_a_socket() {
    let ((_sshd, folder), server) = (bastion(), Server::start());
    let source = server.database();
    certify(&folder, HIDDEN_HOST);
    for (setting, name) in [("ssl_cert_file", "db.crt"), ("ssl_key_file", "db.key")] {
        let path = server.write_file(name, folder.read(name).as_bytes());
        source.sql(&format!("alter system set {setting} = '{}'", path.display()));
    }
    source.sql("alter system set ssl = on");
    server.reload();
    let is_encrypted = |hosts: &str, settings: &str| {
        let url = format!("postgres://postgres:{PASSWORD}@{hosts}/{}?{settings}", source.name());
        let query = "'select ssl from pg_stat_ssl where pid = pg_backend_pid()'";
        folder.run(&format!("query '{url}' --destination-ssh etl@bastion --format csv {query}"))
    };
    let (port, verified) = (source.port(), "sslmode=verify-full&sslrootcert=root.crt");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    is_encrypted(&format!("{HIDDEN_HOST}:{closed},{HIDDEN_HOST}:{port}"), verified).exits(0).says("ssl\nt");
    is_encrypted(&format!("127.0.0.1:{port}"), verified).exits(1).says("certificate");
    // The bastion's user must be able to enter the socket's folder.
    assert!(Command::new("chmod").arg("a+x").args([server.folder(), server.socket_dir()]).status().unwrap().success());
    is_encrypted("", &format!("host={}&port={port}", server.socket_dir().display())).exits(0).says("ssl\nf");
}

#[test]
fn mysql_logs_in_with_and_without_tls_and_verifies_its_own_name() {
    let (_sshd, folder) = bastion();
    certify(&folder, HIDDEN_HOST);
    let options = [("cert", "db.crt"), ("key", "db.key")]
        .map(|(key, name)| format!("--ssl-{key}={}", folder.path(name).display()));
    for flavor in FLAVORS {
        let server = mysql::Server::start(flavor, &options.each_ref().map(String::as_str));
        let source = server.database();
        source.sql(TABLE);
        // A user's first login sends the password itself, so each way has a user of its own.
        let check = |user: &str, rule: &str, host: &str, settings: &str| {
            source.sql(&format!("create user {user}@'127.0.0.1' identified by 'pw' require {rule}; grant select on *.* to {user}@'127.0.0.1'"));
            folder.run(&format!("check '{}?{settings}' {SSH}", source.url_as(user, "pw").replace("127.0.0.1", host)))
        };
        let verified = "ssl_mode=verify_identity&ssl_ca=root.crt";
        check("plain", "none", HIDDEN_HOST, "ssl_mode=disabled").exits(0);
        check("preferred", "ssl", HIDDEN_HOST, "").exits(0);
        check("verified", "ssl", HIDDEN_HOST, verified).exits(0);
        check("misnamed", "ssl", "127.0.0.1", verified).exits(1).says("TLS");
        check("untrusted", "ssl", HIDDEN_HOST, "ssl_mode=verify_identity").exits(1).says("TLS");
    }
}

#[test]
fn one_address_behind_two_bastions_is_two_places() {
    let ((sshd, folder), (source, url)) = (bastion(), postgres());
    configure(&sshd, &format!("Host other\nHostName 127.0.0.1\nPort {}", sshd.port()));
    let (maria, mongo) =
        (mysql::Server::shared(Flavor::MariaDb).database(), alluvion_testing::mongodb::Server::shared().database());
    maria.sql(TABLE);
    mongo.insert("t", [doc! {"_id": 1}]);
    for (url, place, table) in [
        (url.clone(), format!("postgres://{HIDDEN_HOST}:{}/{}", source.port(), source.name()), "public.t".to_owned()),
        (maria.url(), format!("mysql://127.0.0.1:{}", maria.port), format!("{}.t", maria.name)),
        (mongo.url(), format!("mongodb://127.0.0.1:{}", mongo.port), format!("{}.t", mongo.name)),
    ] {
        for bastion in ["bastion", "other"] {
            let found = folder.ok(&format!("discover {url} --ssh etl@{bastion} --json")).json();
            assert_eq!(found["tables"][0]["origin"], format!("{place}?ssh={bastion} {table}"));
        }
    }
    let destination =
        |ssh: &str| alluvion::DestinationSpec::through(&url, Some(&alluvion_core::Node::argument(ssh))).unwrap();
    assert!(destination("etl@bastion").is_same(&destination("ann@bastion:22")));
    assert!(!destination("etl@bastion").is_same(&destination("etl@other")));
}
