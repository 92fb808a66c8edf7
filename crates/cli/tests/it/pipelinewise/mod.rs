//! PipelineWise's project files and commands.

mod commands;
mod files;
mod others;
mod replicas;
mod sessions;
mod start;
mod takeover;

use std::process::Command;

use alluvion_testing::mysql;
use alluvion_testing::postgres::{Database, Server};
use serde_json::{Value, json};

use crate::singer::{login, merged};
use crate::support::{Folder, Run, lines};

/// A project in the folder `project`, whose tap `shop` goes to the target `dwh`.
struct Site {
    folder: Folder,
    source: Database,
    target: Database,
}

impl Site {
    fn new(setup: &str) -> Self {
        let site =
            Self { folder: Folder::new(), source: Server::shared().database(), target: Server::shared().database() };
        site.source.sql(setup);
        site.write_target(json!({}));
        site
    }

    fn write_target(&self, more: Value) {
        let target = json!({"id": "dwh", "name": "D", "type": "target-postgres", "db_conn": login(&self.target)});
        self.folder.write("project/target_dwh.yml", merged(target, more).to_string());
    }

    fn write_tap(&self, tables: Value, more: Value) {
        let schemas = json!([{"source_schema": "public", "target_schema": "Shop", "tables": tables}]);
        let tap = json!({"id": "shop", "name": "S", "type": "tap-postgres", "target": "dwh", "db_conn": login(&self.source), "schemas": schemas});
        // With line breaks, no two braces meet and start a template's expression.
        self.folder.write("project/tap_shop.yml", format!("{:#}", merged(tap, more)));
    }

    /// The tap reads MySQL, with these further keys in its `db_conn`.
    fn write_mysql_tap(&self, source: &mysql::Database, tables: Value, more: Value) {
        let login = json!({"host": "127.0.0.1", "port": source.port, "user": "admin", "password": mysql::PASSWORD});
        let schemas = json!([{"source_schema": source.name, "target_schema": "Shop", "tables": tables}]);
        self.write_tap(json!([]), json!({"type": "tap-mysql", "db_conn": merged(login, more), "schemas": schemas}));
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = self.folder.command(&format!("pipelinewise {arguments}"));
        command
            .env("PIPELINEWISE_CONFIG_DIRECTORY", self.folder.path("runtime"))
            .env("XDG_STATE_HOME", self.folder.path("state"))
            .env("PIPELINEWISE_HOME", self.folder.path("home"));
        command
    }

    fn run(&self, arguments: &str) -> Run {
        self.command(arguments).output().unwrap().into()
    }

    fn import(&self) -> Run {
        self.run("import --dir project")
    }

    fn on_tap(&self, command: &str) -> Run {
        self.run(&format!("{command} --tap shop --target dwh"))
    }

    #[track_caller]
    fn lines(&self, query: &str) -> Vec<String> {
        lines(&self.target, query)
    }

    #[track_caller]
    fn verify(&self) -> Run {
        self.run("convert --dir project --force").exits(0);
        self.folder.run("verify -c project")
    }
}

fn table(name: &str, method: &str) -> Value {
    json!({"table_name": name, "replication_method": method, "replication_key": "updated"})
}

/// Selects a stream of a real tap's catalog, with this metadata.
fn select(stream: &mut Value, choice: Value) {
    let own =
        stream["metadata"].as_array_mut().unwrap().iter_mut().find(|entry| entry["breadcrumb"] == json!([])).unwrap();
    own["metadata"] = merged(merged(own["metadata"].clone(), choice), json!({"selected": true}));
}
