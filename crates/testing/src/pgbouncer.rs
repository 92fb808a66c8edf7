//! PgBouncer in front of a test's Postgres server.

use std::net::TcpStream;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::postgres::{Database, PASSWORD};
use crate::process::{Process, installed};

pub struct PgBouncer {
    /// As the superuser.
    pub url: String,
    process: Process,
}

impl PgBouncer {
    /// Each setting is `name=value`.
    pub fn start(database: &Database, settings: &[&str]) -> Self {
        let mut process = Process::new();
        let (folder, port, target) = (process.folder.clone(), process.port, database.port());
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n{}\n",
            settings.join("\n")
        );
        std::fs::write(folder.join("pgbouncer.ini"), config).unwrap();
        std::fs::write(folder.join("users"), format!("\"postgres\" \"{PASSWORD}\"\n")).unwrap();
        let mut command = vec![installed("pgbouncer", "pgbouncer").display().to_string(), "pgbouncer.ini".to_owned()];
        // It refuses to run as root.
        if folder.metadata().unwrap().uid() == 0 {
            std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
            command.push("--user=nobody".to_owned());
        }
        process.start(&command, || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { url: database.url().replace(&format!(":{target}/"), &format!(":{port}/")), process }
    }

    pub fn port(&self) -> u16 {
        self.process.port
    }
}
