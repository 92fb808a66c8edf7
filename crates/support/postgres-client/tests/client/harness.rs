//! The test server itself.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use alluvion_testing::postgres::Server;

use crate::support::wait_until;

#[test]
fn no_server_outlives_a_killed_test() {
    const AS_VICTIM: &str = "ALLUVION_TEST_VICTIM";
    if std::env::var_os(AS_VICTIM).is_some() {
        eprintln!("{}", Server::shared().folder().display());
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["no_server_outlives_a_killed_test", "--nocapture"]).env(AS_VICTIM, "1");
    let mut victim = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let folder = BufReader::new(victim.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let mut log = std::fs::File::open(Path::new(&folder).join("log")).unwrap();
    victim.kill().unwrap();
    victim.wait().unwrap();
    wait_until(|| !Path::new(&folder).exists());
    assert!(std::io::read_to_string(&mut log).unwrap().contains("database system is shut down"));
}
