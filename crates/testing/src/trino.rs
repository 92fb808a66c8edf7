//! One Trino node of the tests' own.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::process::{Process, installed};

/// Its name for the lake.
pub const CATALOG: &str = "lake";
const JAVA_FLAGS: &str = "-Xmx2G -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto -Djdk.attach.allowAttachSelf=true -Dfile.encoding=UTF-8";

pub struct Server(Process);

impl Server {
    /// With the catalog that Alluvion's config names.
    pub fn start(config: &Value) -> Self {
        let (mut process, java) = (Process::new(), installed("trino", "java"));
        let (home, folder, port) =
            (java.parent().unwrap().join("../opt/trino-server"), process.folder.clone(), process.port);
        for name in ["plugin", "etc/catalog"] {
            std::fs::create_dir_all(folder.join(name)).unwrap();
        }
        // Each plugin takes time to load.
        std::os::unix::fs::symlink(home.join("plugin/iceberg"), folder.join("plugin/iceberg")).unwrap();
        let node = format!(
            "coordinator=true\nnode-scheduler.include-coordinator=true\nhttp-server.http.port={port}\ndiscovery.uri=http://127.0.0.1:{port}\n\
             node.environment=test\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1\nhttp-server.log.enabled=false\n"
        );
        std::fs::write(folder.join("etc/config.properties"), node).unwrap();
        std::fs::write(folder.join(format!("etc/catalog/{CATALOG}.properties")), catalog_properties(config)).unwrap();
        let rest = ["-cp".to_owned(), format!("{}/lib/*", home.display()), "-Dconfig=etc/config.properties".to_owned()];
        let command =
            [java.display().to_string()].into_iter().chain(JAVA_FLAGS.split(' ').map(str::to_owned)).chain(rest);
        let command: Vec<String> = command.chain(["io.trino.server.TrinoServer".to_owned()]).collect();
        let is_ready =
            || try_sql(port, "SELECT count(*) FROM system.runtime.nodes WHERE state = 'active'") == Ok(json!([[1]]));
        process.patience *= 3;
        process.start(&command, is_ready);
        Self(process)
    }

    pub fn url(&self) -> String {
        format!("trino://tester@127.0.0.1:{}/{CATALOG}", self.0.port)
    }

    /// The rows, as lists.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Value {
        // The node is active some seconds before the cluster knows that it has the catalog.
        let is_early =
            |reply: &Result<_, String>| reply.as_ref().is_err_and(|error| error.contains("No nodes available"));
        let (deadline, mut reply) = (Instant::now() + self.0.patience, try_sql(self.0.port, sql));
        while is_early(&reply) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(200));
            reply = try_sql(self.0.port, sql);
        }
        reply.unwrap()
    }
}

fn catalog_properties(config: &Value) -> String {
    let text = |key: &str| config[key].as_str().unwrap_or_default();
    let catalog = match text("catalog").split_once("://").unwrap() {
        ("http", _) => format!("iceberg.catalog.type=rest\niceberg.rest-catalog.uri={}\n", text("catalog")),
        (_, address) => {
            let (login, place) = address.split_once('@').unwrap();
            let (user, password) = login.split_once(':').unwrap_or((login, "none"));
            format!(
                "iceberg.catalog.type=jdbc\niceberg.jdbc-catalog.catalog-name=alluvion\niceberg.jdbc-catalog.driver-class=org.postgresql.Driver\n\
                 iceberg.jdbc-catalog.connection-url=jdbc:postgresql://{place}\niceberg.jdbc-catalog.connection-user={user}\n\
                 iceberg.jdbc-catalog.connection-password={password}\niceberg.jdbc-catalog.default-warehouse-dir={}\n",
                text("warehouse")
            )
        }
    };
    format!(
        "connector.name=iceberg\n{catalog}fs.hadoop.enabled=false\nfs.native-s3.enabled=true\ns3.path-style-access=true\ns3.region=us-east-1\n\
         s3.endpoint={}\ns3.aws-access-key={}\ns3.aws-secret-key={}\n",
        text("endpoint"),
        text("access_key_id"),
        text("secret_access_key")
    )
}

fn try_sql(port: u16, sql: &str) -> Result<Value, String> {
    let post = ureq::post(format!("http://127.0.0.1:{port}/v1/statement")).header("X-Trino-User", "reader");
    let (mut reply, mut rows) =
        (post.header("X-Trino-Catalog", CATALOG).header("X-Trino-Schema", "main").send(sql), Vec::new());
    loop {
        let text = reply.and_then(|mut reply| reply.body_mut().read_to_string()).map_err(|error| error.to_string())?;
        let page: Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        if let Some(message) = page["error"]["message"].as_str() {
            return Err(format!("{sql}: {message}"));
        }
        rows.extend(page["data"].as_array().into_iter().flatten().cloned());
        let Some(next) = page["nextUri"].as_str() else { return Ok(rows.into()) };
        reply = ureq::get(next).header("X-Trino-User", "reader").call();
    }
}
