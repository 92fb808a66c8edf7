//! Poolers and proxies between the program and Postgres, on both sides.

use alluvion_testing::pgbouncer::PgBouncer;
use alluvion_testing::postgres::Server;
use alluvion_testing::proxy::Proxy;

use super::Site;
use crate::pair::{Follower, wait_until};

const SOURCE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

#[test]
fn a_pooler_must_be_in_session_mode() {
    let (site, source) = (Site::new(), Server::shared().database());
    source.sql(SOURCE);
    let pools = |mode: &str| [&source, &site.database].map(|database| PgBouncer::start(database, &[mode]));
    let [from, to] = pools("pool_mode=transaction");
    site.run(&format!("sync {} DB", from.url)).exits(1).says("pool_mode = session");
    site.run(&format!("sync {} {}", source.url(), to.url)).exits(1).says("pool_mode = session");
    let [from, to] = pools("pool_mode=session");
    site.ok(&format!("sync {} {}", from.url, to.url));
    assert_eq!(site.lines("SELECT id FROM t"), ["1"]);
}

#[test]
fn a_followed_log_outlives_a_stall_on_either_side_and_stops_during_one() {
    let (site, source) = (Site::new(), Server::shared().database());
    source.sql(SOURCE);
    let [from, to] = [&source, &site.database].map(|database| Proxy::to(database.port()));
    let arguments = format!(
        "sync {}?stall_timeout=2 {}?stall_timeout=2 --extract log --follow",
        from.url(&source.url()),
        to.url(&site.url)
    );
    let follower = Follower::logging_to(&site.folder, &arguments, "log");
    let add = |id: u32| {
        source.sql(&format!("INSERT INTO t VALUES ({id})"));
        site.await_value(&format!("SELECT count(*) = {id} FROM t"));
    };
    site.await_value("SELECT to_regclass('t') IS NOT NULL");
    add(2);
    from.stall();
    add(3);
    wait_until("the stall is reported", || site.folder.read("log").contains("the connection has stalled"));
    to.stall();
    add(4);
    from.freeze();
    to.freeze();
    assert!(follower.terminate().code.is_some());
}
