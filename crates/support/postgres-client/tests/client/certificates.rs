//! A server with TLS, and certificates for it from the `openssl` command.

use std::process::Command;

use alluvion_core::Result;
use alluvion_testing::postgres::{Database, Server};
use tempfile::TempDir;

use crate::support::{connect, psql, set_mode, value};

pub const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";
pub const FOR_DB: &str = "subjectAltName=DNS:db.test";
pub const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const IS_ENCRYPTED: &str = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

/// Without `x509_extensions`, nothing is added to what a test asks for.
const OPENSSL_CONFIG: &str = "[req]\ndistinguished_name=name\n[name]
[ca]\ndefault_ca=own\n[own]\ndatabase=index\nserial=serial\ncrlnumber=crlnumber\nnew_certs_dir=.\npolicy=any
default_md=sha256\ndefault_days=2\ndefault_crl_days=2\nunique_subject=no\n[any]\ncommonName=supplied\n";

pub struct Site {
    pub server: Server,
    pub database: Database,
    pub folder: TempDir,
}

impl Site {
    /// The authority `root` is made, and TLS is off until [`Self::serve`].
    pub fn new() -> Self {
        let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
        for (name, content) in [("config", OPENSSL_CONFIG), ("index", ""), ("serial", "01"), ("crlnumber", "01")] {
            std::fs::write(folder.path().join(name), content).unwrap();
        }
        let site = Self { database: server.database(), server, folder };
        site.issue("root", "root", "root", AUTHORITY);
        site
    }

    pub fn openssl(&self, arguments: &str) {
        let output =
            Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// Makes `name.crt` and `name.key`. Without extensions, the certificate is of version 1 (before OpenSSL 3.2).
    pub fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &str) {
        self.request(name, common_name, P256);
        self.sign(name, issuer, extensions, "");
    }

    pub fn request(&self, name: &str, common_name: &str, key: &str) {
        self.openssl(&format!(
            "req -config config -new -nodes -newkey {key} -subj /CN={common_name} -keyout {name}.key -out {name}.csr"
        ));
        set_mode(&self.folder.path().join(format!("{name}.key")), 0o600);
    }

    pub fn sign(&self, name: &str, issuer: &str, extensions: &str, flags: &str) {
        std::fs::write(self.folder.path().join("extensions"), extensions).unwrap();
        let extensions = if extensions.is_empty() { "" } else { "-extfile extensions" };
        let signer = if name == issuer { "-selfsign".into() } else { format!("-cert {issuer}.crt") };
        self.openssl(&format!(
            "ca -config config -batch -notext {signer} -keyfile {issuer}.key {extensions} {flags} -in {name}.csr -out {name}.crt"
        ));
    }

    fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(name)).unwrap()
    }

    pub fn bundle(&self, name: &str, parts: &[&str]) -> Vec<u8> {
        let content: Vec<u8> = parts.iter().flat_map(|part| self.read(&format!("{part}.crt"))).collect();
        std::fs::write(self.folder.path().join(format!("{name}.crt")), &content).unwrap();
        content
    }

    /// The server's own certificate comes first.
    pub fn serve(&self, chain: &[&str]) {
        self.server.write_file("data/server.crt", &self.bundle("served", chain));
        self.server.write_file("data/server.key", &self.read(&format!("{}.key", chain[0])));
        self.set("ssl", "on");
    }

    pub fn set(&self, name: &str, value: &str) {
        self.database.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.server.reload();
    }

    /// `~` in the settings is the folder of certificates. No host name is ever looked up.
    pub fn url(&self, settings: &str) -> String {
        let settings = settings.replace('~', self.folder.path().to_str().unwrap());
        format!("{}?host=db.test&hostaddr=127.0.0.1&{settings}", self.database.url())
    }

    /// Whether the connection is encrypted. psql must fare the same.
    #[track_caller]
    pub fn connect(&self, settings: &str) -> Result<bool> {
        let url = self.url(settings);
        let ours = connect(&url).map(|mut client| value(&mut client, IS_ENCRYPTED));
        let theirs = psql(&self.server, &url, IS_ENCRYPTED);
        assert_eq!(ours.as_ref().ok(), theirs.as_ref().ok(), "{settings}\nwe: {ours:?}\npsql: {theirs:?}");
        ours.map(|answer| answer == "t")
    }

    #[track_caller]
    pub fn verify(&self, root: &str) -> Result<bool> {
        self.connect(&format!("sslmode=verify-full&sslrootcert=~/{root}.crt"))
    }
}
