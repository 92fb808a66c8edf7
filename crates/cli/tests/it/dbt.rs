//! The real dbt, on the sources that `schema --format dbt` prints.

use alluvion_testing::postgres::{Database, Server};
use serde_json::{Value, json};

use crate::support::{Folder, Run, tool};

const PROJECT: &str = "name: shop\nprofile: shop\nflags: {send_anonymous_usage_stats: false, use_colors: false}\n";

/// Each run adds the rows that have changed.
const MODEL: &str = "{{ config(materialized='incremental') }}
select id, _sync_deleted, _sync_loaded_at from {{ source('public', 'orders') }}
{% if is_incremental() %} where _sync_loaded_at > (select max(_sync_loaded_at) from {{ this }}) {% endif %}";

struct Project {
    folder: Folder,
    database: Database,
}

impl Project {
    fn new() -> Self {
        let (database, host) = (Server::shared().database(), Server::shared().socket_dir());
        let output = json!({
            "type": "postgres", "host": host, "port": database.port(), "user": "postgres", "password": "",
            "dbname": database.name(), "schema": "marts", "threads": 4,
        });
        let folder = Folder::new().with_variables([("DO_NOT_TRACK", "1".to_owned())]);
        let profiles = json!({"shop": {"target": "test", "outputs": {"test": output}}});
        folder
            .write("profiles.yml", profiles.to_string())
            .write("dbt_project.yml", PROJECT)
            .write("models/changes.sql", MODEL);
        Self { folder, database }
    }

    fn sync(&self, records: &[Value]) {
        self.folder.write("orders.jsonl", records.iter().map(|record| format!("{record}\n")).collect::<String>());
        for flags in ["--key id", "--key id,order --mode history --table \"Ann's Orders\" --system-columns celigo"] {
            self.folder.ok(&format!("sync orders.jsonl '{}' {flags}", self.database.url()));
        }
    }

    /// The status of each node that the command has worked on. A warning, as of a deprecated key, fails it.
    fn dbt(&self, command: &str, results: &str) -> Vec<String> {
        let mut dbt = self.folder.command_of(&tool("dbt", "dbt"), &format!("--warn-error {command} --profiles-dir ."));
        let run = Run::from(dbt.output().unwrap());
        assert!(self.folder.path(results).exists(), "{run:?}");
        let report: Value = serde_json::from_str(&self.folder.read(results)).unwrap();
        std::fs::remove_file(self.folder.path(results)).unwrap();
        println!("{}", run.stdout);
        report["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|result| result["status"].as_str().unwrap().to_owned())
            .collect()
    }
}

fn count(statuses: &[String], status: &str) -> usize {
    statuses.iter().filter(|own| *own == status).count()
}

#[test]
fn freshness_and_tests_pass_and_a_model_gets_just_the_changed_rows() {
    let project = Project::new();
    let order = |id: u32, note: &str| json!({"id": id, "order": "a", "{{ odd }}": 1, "note": note, "items": [{"tags": [1, 2]}]});
    project.sync(&[order(1, "a"), order(2, "a"), order(3, "a")]);
    let sources = project.folder.ok(&format!("schema '{}' --format dbt", project.database.url())).stdout;
    project.folder.write("models/sources.yml", &sources);
    let (tests, freshness) = ("target/run_results.json", "target/sources.json");
    assert_eq!(project.dbt("run", tests), ["success"]);

    project.database.sql("update _alluvion.freshness set synced_at = synced_at - interval '8 days'");
    project.sync(&[order(1, "a"), order(2, "b"), order(4, "a")]);
    let built = project.dbt("build", tests);
    assert_eq!((count(&built, "pass"), count(&built, "success"), built.len()), (27, 1, 28));
    let added = "select string_agg(id || ' ' || _sync_deleted, ', ' order by id) from (select * from marts.changes order by _sync_loaded_at offset 3) as later";
    assert_eq!(project.database.value(added), "2 false, 3 true, 4 false");
    assert_eq!(project.dbt("source freshness", freshness), ["pass"; 6]);

    // Each kind of check can fail.
    project.database.sql(
        r#"update _alluvion.freshness set synced_at = synced_at - interval '8 days' where table_name = 'orders';
           delete from orders where id = 1; update "Ann's Orders" set _celigo_valid_to = null"#,
    );
    assert_eq!(count(&project.dbt("source freshness", freshness), "error"), 1);
    assert_eq!(count(&project.dbt("test", tests), "fail"), 3);
}
