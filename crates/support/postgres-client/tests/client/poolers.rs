//! PgBouncer in each of its modes.

use std::sync::atomic::{AtomicBool, Ordering};

use alluvion_core::Class;
use alluvion_testing::pgbouncer::PgBouncer;
use alluvion_testing::postgres::Server;
use alluvion_testing::proxy::Proxy;

use crate::support::{connect, fails, psql, value, wait_until};

const STATE: &str = "SELECT (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name'), \
    (SELECT count(*) FROM pg_prepared_statements), \
    (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())";

#[test]
fn a_pool_that_shares_sessions_is_refused_and_left_as_it_was() {
    let (server, database) = (Server::shared(), Server::shared().database());
    for mode in ["pool_mode=transaction", "pool_mode=statement"] {
        for (size, in_turns) in [(1, 0), (2, 0), (2, 1), (3, 1)] {
            let settings = [mode, &format!("default_pool_size={size}"), &format!("server_round_robin={in_turns}")];
            let pool = PgBouncer::start(&database, &settings);
            let at_once = |query: &str| {
                std::thread::scope(|scope| {
                    let clients: Vec<_> = (0..size).map(|_| scope.spawn(|| psql(server, &pool.url, query))).collect();
                    clients.into_iter().map(|client| client.join().unwrap().unwrap()).collect::<Vec<_>>()
                })
            };
            fails(connect(&pool.url), Class::System, "pool_mode = session");
            at_once("SELECT pg_sleep(0.1)");
            fails(connect(&pool.url), Class::System, "pool_mode = session");
            assert_eq!(at_once(&format!("{STATE} FROM pg_sleep(0.1)")), vec!["0|0|0"; size]);
        }
    }
}

#[test]
fn a_busy_pool_is_refused_too() {
    let (server, database, is_done) = (Server::shared(), Server::shared().database(), AtomicBool::new(false));
    let pool = PgBouncer::start(&database, &["pool_mode=transaction", "default_pool_size=2"]);
    let results: Vec<_> = std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    psql(server, &pool.url, "SELECT pg_sleep(0.07)").unwrap();
                }
            });
        }
        let results = (0..8).map(|_| connect(&pool.url)).collect();
        is_done.store(true, Ordering::Relaxed);
        results
    });
    for result in results {
        fails(result, Class::System, "pool_mode = session");
    }
}

#[test]
fn a_pool_of_whole_sessions_works_even_with_none_to_spare() {
    for size in ["default_pool_size=1", "default_pool_size=5"] {
        let pool = PgBouncer::start(&Server::shared().database(), &["pool_mode=session", size]);
        let mut client = connect(&format!("{}?stall_timeout=1&connect_timeout=2", pool.url)).unwrap();
        assert_eq!(value(&mut client, "SELECT current_setting('lc_messages') <> '' FROM pg_sleep(3)"), "t");
        crate::pipelines::copies_among_statements(&mut client);
    }
}

#[test]
fn a_stalled_session_behind_a_pool_is_ended() {
    let database = Server::shared().database();
    let pool = PgBouncer::start(&database, &["pool_mode=session"]);
    let proxy = Proxy::to(pool.port());
    let mut client = connect(&format!("{}?stall_timeout=2", proxy.url(&pool.url))).unwrap();
    client.batch("SELECT pg_advisory_lock(1)").unwrap();
    proxy.stall();
    fails(client.batch("SELECT 1"), Class::Transient, "stalled");
    wait_until(|| database.value("SELECT pg_try_advisory_lock(1)") == "t");
}
