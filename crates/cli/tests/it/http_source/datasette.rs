//! A server that others have written, over TLS.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::singer::other;
use crate::support::{Folder, Run, WAREHOUSE, tool};

pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

/// Makes `NAME.key` and `NAME.crt`, for a server on loopback.
pub fn certify(folder: &Folder, name: &str) {
    let subject = format!("-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    let files = format!("-keyout {name}.key -out {name}.crt");
    other(folder, "openssl", &format!("req -x509 -nodes -newkey rsa:2048 -days 2 {subject} {files}"), "");
}

#[test]
fn datasette_is_paged_changed_and_verified() {
    let (folder, port) = (Folder::new(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    let change = |sql: &str| {
        other(
            &folder,
            &tool("datasette", "python"),
            "-c 'import sqlite3, sys; sqlite3.connect(\"shop.db\").executescript(sys.stdin.read())'",
            sql,
        )
    };
    change(
        "create table orders (id integer primary key, total real, updated text); create table refunds (id integer primary key, order_id integer);
         with recursive s(n) as (select 1 union all select n + 1 from s where n < 25) insert into orders select n, n / 4.0, datetime('2020-01-01', n || ' days') from s;
         insert into refunds select id, id % 3 + 1 from orders",
    );
    certify(&folder, "api");
    certify(&folder, "unrelated");
    let mut datasette = Command::new(tool("datasette", "datasette"));
    datasette
        .args(format!("shop.db --host 127.0.0.1 --port {port} --ssl-keyfile api.key --ssl-certfile api.crt").split(' '))
        .current_dir(folder.path(""));
    let _running = Running(datasette.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    crate::pair::wait_until("Datasette starts", || TcpStream::connect(("127.0.0.1", port)).is_ok());

    let tables = json!({
        "orders": {"path": "/orders.json", "paginate": {"type": "next_url", "path": "next_url", "total": "filtered_table_rows_count"}},
        "changed": {"path": "/orders.json", "cursor": "updated", "deletes": "ignore", "params": {"updated__gte": "{cursor}"}, "paginate": {"type": "cursor", "path": "next", "param": "_next"}},
        "refunds": {"parent": "orders", "path": "/refunds.json?order_id={parent.id}", "paginate": {"type": "link_header"}},
    });
    let configure = |ca_file: Option<&str>| {
        let source = json!({"type": "http", "base_url": format!("https://127.0.0.1:{port}/shop"), "ca_file": ca_file, "records": "rows", "params": {"_shape": "objects", "_size": 7}});
        folder.write(
            "alluvion.yml",
            json!({"syncs": {"shop": {"source": source, "destination": WAREHOUSE, "key": "id", "tables": tables}}})
                .to_string(),
        )
    };
    configure(None).run("run").exits(1).says("ca_file");
    // The system's authorities count beside those of `ca_file`.
    Run::from(configure(Some("unrelated.crt")).command("check").env("SSL_CERT_FILE", "api.crt").output().unwrap())
        .exits(0);
    configure(Some("api.crt")).ok("run");
    change(
        "update orders set total = 0, updated = '2021-01-01 00:00:00' where id = 3; insert into orders values (26, 1, '2021-01-01 00:00:00'); delete from refunds where id = 4",
    );
    folder.run("verify").exits(3);
    assert_eq!(folder.ok("run --json").json()["jobs"][0]["tables"][1]["read"], 2);
    folder.ok("verify");
    assert_eq!(
        folder.rows("select (select count(*) from changed), count(*), sum(_sync_deleted::int) from refunds"),
        json!([[26, 25, 1]])
    );
}
