//! A MinIO server of the tests' own.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use alluvion_object_store::{Bucket, StoreOptions};

use crate::process::{Process, installed};

pub const KEY: &str = "tester";
pub const SECRET: &str = "not-a-secret-at-all";

pub struct Server {
    process: Process,
    buckets: AtomicU32,
}

impl Server {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(Server::start);
        &SHARED
    }

    fn start() -> Self {
        let mut process = Process::new();
        let address = format!("127.0.0.1:{}", process.port);
        let (user, password) = (format!("MINIO_ROOT_USER={KEY}"), format!("MINIO_ROOT_PASSWORD={SECRET}"));
        let program = installed("minio", "minio").display().to_string();
        let command = [
            "env",
            "MINIO_UPDATE=off",
            "MINIO_BROWSER=off",
            &user,
            &password,
            &program,
            "server",
            "--certs-dir",
            "certs",
            "--address",
            &address,
            "data",
        ];
        process.start(&command.map(str::to_owned), || {
            ureq::get(format!("http://{address}/minio/health/cluster")).call().is_ok()
        });
        Self { process, buckets: AtomicU32::new(0) }
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.process.port)
    }

    /// What a client needs in its environment.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("AWS_ENDPOINT_URL", self.endpoint()),
            ("AWS_ACCESS_KEY_ID", KEY.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.to_owned()),
        ]
    }

    /// A new and empty bucket, with its name. To MinIO, a folder on its disk is one.
    pub fn bucket(&self) -> (String, Bucket) {
        let name = format!("bucket-{}", self.buckets.fetch_add(1, Ordering::Relaxed));
        std::fs::create_dir(self.process.folder.join("data").join(&name)).unwrap();
        let options = StoreOptions {
            endpoint: Some(self.endpoint()),
            access_key_id: Some(KEY.to_owned()),
            secret_access_key: Some(SECRET.into()),
            is_complete: true,
            ..StoreOptions::default()
        };
        let bucket = Bucket::remote(&format!("s3://{name}"), &options).unwrap();
        (name, bucket)
    }
}
