//! The transactions that may still commit rows below a read's greatest cursor.

use alluvion_core::Result;
use alluvion_postgres_client::{Client, Statement};
use alluvion_source_kit::{Activity, Window};
use serde::Deserialize;

use crate::catalog;
use crate::read::snapshot::{self, Snapshot};

/// A standby cannot list its primary's transactions. This prefix plus an id stands for all transactions below that id.
const BEFORE: &str = "before ";

/// What the server showed just before the snapshot was taken.
#[derive(Deserialize)]
pub struct OpenTransactions {
    pub is_standby: bool,
    /// A standby's time is that of the last commit that it has replayed.
    clock: i64,
    open: Vec<String>,
}

impl OpenTransactions {
    pub fn ask(client: &mut Client) -> Result<Self> {
        catalog::record(client, &Self::query(), &[])
    }

    fn query() -> String {
        format!(
            "SELECT is_standby, coalesce(floor(extract(epoch FROM \
               CASE WHEN is_standby THEN pg_last_xact_replay_timestamp() ELSE clock_timestamp() END)), 0)::bigint AS clock, \
               ARRAY(SELECT virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid) \
                     WHERE locktype = 'virtualxid' AND granted AND pid <> pg_backend_pid() AND datname = current_database() \
                       AND backend_type IS DISTINCT FROM 'autovacuum worker' AND NOT is_standby \
                     UNION SELECT '{}' FROM pg_prepared_xacts WHERE database = current_database()) AS open \
             FROM pg_is_in_recovery() AS is_standby",
            Window::UNNAMED
        )
    }

    /// Returns the read's snapshot and the activity around it. Call this in the read's transaction.
    pub fn around_snapshot(mut self, client: &mut Client, window: &Window) -> Result<(Snapshot, Activity)> {
        #[derive(Deserialize)]
        struct Now {
            #[serde(flatten)]
            snapshot: Snapshot,
            clock: i64,
        }
        let sql = format!("SELECT {}, ceil(extract(epoch FROM clock_timestamp()))::bigint AS clock", snapshot::CURRENT);
        let queries = [sql, Self::query()].map(|sql| catalog::as_records(&sql));
        let [now, after] = catalog::ask(client, queries.each_ref().map(|sql| Statement::plain(sql)))?;
        let Now { snapshot, clock } = catalog::read_record(now)?;
        self.open.extend(catalog::read_record::<Self>(after)?.open);
        let is_open = |name: &&String| {
            name.strip_prefix(BEFORE).and_then(|id| id.parse().ok()).is_some_and(|id: u64| snapshot.xmin < id)
        };
        self.open.extend(window.open().filter(is_open).cloned());
        self.open
            .extend((self.is_standby && snapshot.xmin < snapshot.xmax).then(|| format!("{BEFORE}{}", snapshot.xmax)));
        Ok((snapshot, Activity { complete_at: self.clock, read_at: clock, open: self.open }))
    }
}
