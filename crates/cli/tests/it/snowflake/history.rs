//! What the conformance suite does not show of a history in Snowflake: a log, the change of mode, and dbt's names.

use alluvion_testing::postgres::Server as Postgres;
use serde_json::json;

use super::Account;

#[test]
fn a_merged_log_becomes_a_history_and_a_merge_again() {
    let (account, source) = (Account::new(), Postgres::shared().database());
    let sync =
        |flags: &str| account.folder.ok(&format!("sync '{}' '{}' --extract log {flags}", source.url(), account.url()));
    source.sql(
        "create table t (id int primary key, n int, body text); alter table t alter body set storage external;
         insert into t values (1, 0, repeat('x', 9000)), (2, 0, '')",
    );
    sync("");
    for change in [
        "update t set n = 1 where id = 1",
        "update t set n = 2 where id = 1",
        "truncate t",
        "insert into t values (2, 0, '')",
    ] {
        source.sql(change);
    }
    sync("--mode history");
    let versions = json!([
        [1, 1, 0, 9000, true],
        [1, 2, 1, 9000, true],
        [1, 3, 2, 9000, true],
        [2, 1, 0, 0, true],
        [2, 2, 0, 0, false]
    ]);
    assert_eq!(
        account.rows("select id, _sync_version, n, length(body), _sync_valid_to is not null from t order by 1, 2"),
        versions
    );
    account.folder.ok(&format!("schema '{}' --format dbt", account.url())).says("identifier: T").says("- name: ID");

    sync("--drop-history");
    assert_eq!(account.rows("select id, n, _sync_deleted from t order by 1"), json!([[1, 2, true], [2, 0, false]]));
    assert!(account.statements().iter().any(|sql| sql.ends_with(r#"DROP COLUMN "_SYNC_VERSION""#)));
}
