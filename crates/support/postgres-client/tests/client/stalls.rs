//! A proxy that stops forwarding, in each state of a connection.

use std::time::Duration;

use alluvion_core::{Class, Result, Stop};
use alluvion_postgres_client::{Client, Config};
use alluvion_testing::postgres::{Database, Server};
use alluvion_testing::proxy::Proxy;

use crate::statements::while_sleeping;
use crate::support::{config_in, connect, fails, value, wait_until};

const IS_UNLOCKED: &str = "SELECT pg_try_advisory_lock(1)";

struct Line {
    database: Database,
    proxy: Proxy,
    config: Config,
    stop: Stop,
}

impl Line {
    fn new(settings: &str) -> Self {
        let database = Server::shared().database();
        database.sql("CREATE TABLE t (s text); CREATE PUBLICATION p FOR TABLE t");
        let proxy = Proxy::to(database.port());
        let config = config_in(&format!("{}?{settings}", proxy.url(&database.url())), &[]).unwrap();
        Self { database, proxy, config, stop: Stop::default() }
    }

    fn client(&self) -> Client {
        let mut client = Client::connect(&self.config, &self.stop).unwrap();
        client.batch("SELECT pg_advisory_lock(1)").unwrap();
        client
    }

    fn follow(&self, finishes: bool, upset: &dyn Fn()) -> Result<()> {
        let (mut client, slot) = (Client::connect_for_replication(&self.config, &self.stop)?, self.database.name());
        client.batch("SELECT pg_advisory_lock(1)")?;
        client.batch(&format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput"))?;
        let start = format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 (proto_version '1', publication_names 'p')");
        let mut stream = client.start_replication(&start)?;
        upset();
        if finishes {
            return stream.finish();
        }
        loop {
            stream.send(&[b"r".as_slice(), &[0; 32], &[1]].concat())?;
            stream.receive(Duration::from_millis(200))?;
        }
    }
}

/// Each calls its second argument in one state of a connection, and goes on until it fails.
type State = fn(&Line, &(dyn Fn() + Sync)) -> Result<()>;

const STATES: [State; 7] = [
    |line, upset| {
        let mut client = line.client();
        upset();
        client.batch("SELECT 1")
    },
    |line, upset| while_sleeping(&line.database, || line.client().batch("SELECT pg_sleep(3)"), upset),
    |line, upset| {
        let mut client = line.client();
        client.batch("BEGIN")?;
        upset();
        client.batch("COMMIT")
    },
    |line, upset| {
        let (mut client, mut upset) = (line.client(), Some(upset));
        let mut each = |_: &[u8]| {
            upset.take().into_iter().for_each(|upset| upset());
            Ok(())
        };
        client.copy_out("COPY (SELECT repeat('x', 999), generate_series(1, 1e15::int8)) TO STDOUT", &mut each).map(drop)
    },
    |line, upset| {
        let mut client = line.client();
        client.batch("CREATE TEMPORARY TABLE own (s text)")?;
        let mut copy = client.copy_in("COPY own FROM STDIN")?;
        upset();
        loop {
            copy.write(&[b'x'; 1 << 16])?;
        }
    },
    |line, upset| line.follow(false, upset),
    |line, upset| line.follow(true, upset),
];

fn in_each_state(test: impl Fn(State) + Sync) {
    std::thread::scope(|scope| {
        for state in STATES {
            let test = &test;
            scope.spawn(move || test(state));
        }
    });
}

#[test]
fn a_stall_is_noticed_and_the_session_that_was_left_is_ended() {
    in_each_state(|state| {
        let line = Line::new("stall_timeout=2");
        fails(state(&line, &|| line.proxy.stall()), Class::Transient, "stalled");
        wait_until(|| line.database.value(IS_UNLOCKED) == "t");
    });
}

#[test]
fn a_session_that_could_not_be_reached_is_ended_by_the_next_connection() {
    in_each_state(|state| {
        let line = Line::new("stall_timeout=2&connect_timeout=4");
        fails(state(&line, &|| line.proxy.freeze()), Class::Transient, "stalled");
        line.proxy.stall();
        drop(line.client());
    });
}

#[test]
fn a_stop_does_not_wait_for_a_stall() {
    in_each_state(|state| {
        let line = Line::new("stall_timeout=1d&connect_timeout=0");
        let upset = || {
            line.proxy.freeze();
            line.stop.request();
        };
        fails(state(&line, &upset), Class::Stopped, "");
        assert!(Client::connect(&line.config, &line.stop).is_err());
    });
}

#[test]
fn a_long_statement_is_left_alone_even_if_nobody_can_ask_about_it() {
    let database = Server::shared().database();
    database.sql("CREATE ROLE patient_group; CREATE USER patient PASSWORD 'pw' IN ROLE patient_group");
    let url = format!("{}?stall_timeout=1&options=-crole%3Dpatient_group", database.url_as("patient", "pw"));
    let mut client = connect(&url).unwrap();
    assert_eq!(value(&mut client, "SELECT 1 FROM pg_sleep(2.5)"), "1");
    database.sql("ALTER USER patient CONNECTION LIMIT 1");
    assert_eq!(value(&mut client, "SELECT 1 FROM pg_sleep(2.5)"), "1");
}
