use std::time::Duration;

use alluvion_core::{Class, Stop};
use alluvion_postgres_client::{Client, CopyBoth};
use alluvion_testing::postgres::{Database, Server};

use crate::support::{config_in, fails, request};

/// The slot has the database's name.
fn stream(database: &Database, stop: &Stop) -> CopyBoth {
    database.sql("CREATE TABLE t (n int); CREATE PUBLICATION p FOR TABLE t");
    let mut client = Client::connect_for_replication(&config_in(&database.url(), &[]).unwrap(), stop).unwrap();
    let slot = database.name();
    let created = client.query(&format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput"), &[]).unwrap();
    assert_eq!(created[0][0].as_deref(), Some(slot));
    let start = format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 (proto_version '1', publication_names 'p')");
    client.start_replication(&start).unwrap()
}

/// The position of the next pgoutput message of this kind.
fn position_of(stream: &mut CopyBoth, kind: u8) -> u64 {
    loop {
        let message = stream.receive(Duration::from_secs(60)).unwrap().unwrap();
        if message[0] == b'w' && message[25] == kind {
            return u64::from_be_bytes(message[1..9].try_into().unwrap());
        }
    }
}

fn acknowledge_and_finish(database: &Database, mut stream: CopyBoth, position: u64) {
    stream.send(&[b"r".as_slice(), &position.to_be_bytes().repeat(3), &[0; 9]].concat()).unwrap();
    stream.finish().unwrap();
    let slot =
        "SELECT (active, confirmed_flush_lsn - '0/0') FROM pg_replication_slots WHERE database = current_database()";
    assert_eq!(database.value(slot), format!("(f,{position})"));
}

#[test]
fn after_a_stop_the_last_acknowledgement_still_arrives() {
    let (server, stop) = (Server::start(), Stop::default());
    let database = server.database();
    let mut stream = stream(&database, &stop);
    while stream.receive(Duration::from_millis(5)).unwrap().is_some() {}
    while stream.receive(Duration::ZERO).unwrap().is_some() {}
    database.sql("INSERT INTO t VALUES (1)");
    let position = position_of(&mut stream, b'C');
    request(&stop);
    fails(stream.receive(Duration::MAX), Class::Stopped, "");
    acknowledge_and_finish(&database, stream, position);
}

#[test]
fn a_stream_can_finish_in_the_middle_of_a_transaction() {
    let server = Server::start();
    let database = server.database();
    let mut stream = stream(&database, &Stop::default());
    database.sql("INSERT INTO t VALUES (1)");
    let position = position_of(&mut stream, b'C');
    database.sql("INSERT INTO t SELECT generate_series(1, 500000)");
    position_of(&mut stream, b'I');
    acknowledge_and_finish(&database, stream, position);
}

#[test]
fn a_shutdown_is_transient() {
    let server = Server::start();
    let mut stream = stream(&server.database(), &Stop::default());
    std::thread::scope(|scope| {
        scope.spawn(|| server.stop());
        let error = loop {
            match stream.receive(Duration::from_secs(60)).map(Option::unwrap) {
                // The server waits until its keepalive is acknowledged.
                Ok(message) => drop(stream.send(&[b"r".as_slice(), &message[1..9].repeat(3), &[0; 9]].concat())),
                error => break error,
            }
        };
        fails(error, Class::Transient, "");
    });
    fails(stream.finish(), Class::Transient, "");
}

#[test]
fn a_missing_slot_is_named() {
    let client = Client::connect_for_replication(&Server::shared().database().config(), &Stop::default()).unwrap();
    fails(client.start_replication("START_REPLICATION SLOT gone LOGICAL 0/0"), Class::System, "\"gone\"");
}
