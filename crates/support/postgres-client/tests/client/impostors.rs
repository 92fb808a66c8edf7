//! Servers that are old, silent, or not Postgres at all.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};

use alluvion_core::{Class, Result, Stop};
use alluvion_postgres_client::Client;

use crate::support::{config_in, connect, fails, request};

fn url(listener: &TcpListener, settings: &str) -> String {
    format!("postgres://ann:pw@{}/shop?{settings}", listener.local_addr().unwrap())
}

/// Connects and runs a query, while the server sends `script` whatever it is told.
fn against(script: &[u8], settings: &str) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url(&listener, settings);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut socket = listener.accept().unwrap().0;
            drop(listener);
            let _ = socket.write_all(script).and_then(|()| socket.shutdown(Shutdown::Write));
            let _ = socket.read_to_end(&mut Vec::new());
        });
        connect(&url)?.query("SELECT 1", &[]).map(drop)
    })
}

fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn greeting(version: &str) -> Vec<u8> {
    let version = format!("server_version\0{version}\0");
    [message(b'R', &[0; 4]), message(b'S', version.as_bytes()), message(b'K', &[0; 8]), message(b'Z', b"I")].concat()
}

#[test]
fn an_old_server_is_refused() {
    for version in ["12.9 (Debian)", "9.6.24"] {
        fails(against(&greeting(version), "sslmode=disable"), Class::System, "needs 13 or later");
    }
}

#[test]
fn another_kind_of_server_is_recognised() {
    for settings in ["sslmode=disable", "sslmode=require"] {
        fails(against(b"HTTP/1.1 400 Bad Request\r\n\r\n", settings), Class::System, "of a Postgres server");
    }
}

#[test]
fn a_server_must_finish_scram() {
    let script = [message(b'R', b"\0\0\0\x0aSCRAM-SHA-256\0\0"), greeting("15.1")].concat();
    fails(against(&script, "sslmode=disable"), Class::System, "out of order");
    fails(against(&greeting("15.1"), "sslmode=disable&channel_binding=require"), Class::System, "channel_binding");
}

#[test]
fn no_damaged_answer_causes_a_panic() {
    let ready = message(b'Z', b"I");
    let answer = [message(b'D', b"\0\x01\0\0\0\x01a"), message(b'C', b"SELECT 1\0"), message(b'E', b"C42000\0Mno\0\0")];
    let row = |values: &[u8]| {
        let cells = values.iter().flat_map(|&value| [0, 0, 0, 1, value]);
        [message(b'D', &[0, values.len() as u8].into_iter().chain(cells).collect::<Vec<_>>()), ready.clone()].concat()
    };
    // The process id and the description of the session come first.
    let script = [greeting("13beta1"), row(b"0"), row(b"0aaf"), answer.concat(), ready.clone()].concat();
    fails(against(&script, "sslmode=disable"), Class::System, "Postgres: no");
    for at in 0..script.len() {
        assert!(against(&script[..at], "sslmode=disable").is_err());
        for byte in [0, 3, 0x7f, 0xff] {
            let mut damaged = script.clone();
            damaged[at] = byte;
            let _ = against(&damaged, "sslmode=disable");
        }
    }
}

#[test]
fn silence_ends_with_the_timeout_or_a_stop() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    fails(connect(&url(&listener, "connect_timeout=1")), Class::Transient, "in time");
    let (listener, stop) = (TcpListener::bind("127.0.0.1:0").unwrap(), Stop::default());
    std::thread::scope(|scope| {
        let _held_open = scope.spawn(|| listener.accept().inspect(|_| request(&stop)));
        let config = config_in(&url(&listener, "connect_timeout=0"), &[]).unwrap();
        fails(Client::connect(&config, &stop), Class::Stopped, "");
    });
}
