//! What the tests share. None of them reads the process's environment.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use alluvion_core::{Class, Error, Result, Stop};
use alluvion_postgres_client::{Client, Config};
use alluvion_testing::postgres::Server;

pub fn config_in(url: &str, variables: &[(&str, &str)]) -> Result<Config> {
    Config::parse_in(url, &|name| variables.iter().find(|(key, _)| *key == name).map(|&(_, value)| value.into()))
}

pub fn connect_in(url: &str, variables: &[(&str, &str)]) -> Result<Client> {
    Client::connect(&config_in(url, variables)?, &Stop::default())
}

pub fn connect(url: &str) -> Result<Client> {
    connect_in(url, &[])
}

#[track_caller]
pub fn value(client: &mut Client, query: &str) -> String {
    client.query(query, &[]).unwrap()[0][0].clone().unwrap()
}

/// What psql prints, or else its error.
pub fn psql(server: &Server, url: &str, query: &str) -> Result<String, String> {
    let mut command = Command::new(server.bin("psql"));
    command.env_clear().env("HOME", server.folder()).env("PGGSSENCMODE", "disable");
    let output = command.args(["-XAtwc", query, url]).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

/// `words` may be in the message or in the hint.
#[track_caller]
pub fn fails<T: std::fmt::Debug>(result: Result<T>, class: Class, words: &str) -> Error {
    let error = result.unwrap_err();
    let text = format!("{error} {}", error.hint.as_deref().unwrap_or_default());
    assert!(error.class == class && text.contains(words), "expected {class:?} with `{words}`: {error:?}");
    error
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    for _ in 0..3000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    panic!("waited in vain");
}

pub fn request(stop: &Stop) {
    stop.request();
}

pub fn set_mode(path: &Path, mode: u32) {
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}
