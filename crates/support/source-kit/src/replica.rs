//! The `replica` setting: a second server for reading whole tables. A read first waits until the replica has everything
//! that the primary has committed, so replication lag loses nothing.

use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use alluvion_core::{Error, Keys, Node, Output, Result, Secret, Table, Waiting};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
struct WithReplica {
    /// A replica from which whole tables are read, to spare the primary. Settings that you leave out are the primary's.
    replica: Option<ReplicaOptions>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplicaOptions {
    pub host: Option<String>,
    port: Option<usize>,
    pub user: Option<String>,
    pub password: Option<Secret>,
}

impl ReplicaOptions {
    /// The keys that this adds to a source's config.
    pub fn keys() -> Keys {
        Keys::of::<WithReplica>()
    }

    pub fn of_source(source: &Node) -> Result<Option<Self>> {
        let Some(node) = source.get("replica") else { return Ok(None) };
        if !node.is_null() && !node.entries().is_ok_and(|entries| !entries.is_empty()) {
            let error = Error::config("`replica` names no other server");
            return Err(node.blame(error.hint("write it like `replica: {host: db-replica}`")));
        }
        let replica = source.read::<WithReplica>()?.replica;
        if replica.as_ref().is_some_and(|replica| replica.port.is_some() && replica.port().is_none()) {
            return Err(node.blame(Error::config("the replica's port is not a number from 1 to 65535")));
        }
        Ok(replica)
    }

    pub fn port(&self) -> Option<u16> {
        NonZeroU16::new(self.port?.try_into().ok()?).map(NonZeroU16::get)
    }
}

/// Whether the log can be replayed over a copy that already has some of its changes, as a copy from a replica may.
pub fn can_replay_log(table: &Table) -> bool {
    table.merges_by_key() && !table.keeps_each_change()
}

/// Waits for a replica to catch up. There is no time limit as long as the replica advances.
pub struct CatchUp {
    patience: Duration,
    waiting: Waiting,
    /// The replica's last position, and when it was first seen there.
    reached: (String, Instant),
}

impl CatchUp {
    pub fn start(patience: Duration) -> Self {
        Self { patience, waiting: Waiting::start(), reached: (String::new(), Instant::now()) }
    }

    /// Sleeps briefly. Call this with the replica's position each time it is found to be behind.
    pub fn pause(&mut self, position: String, output: &mut dyn Output) -> Result<()> {
        if position != self.reached.0 {
            self.reached = (position, Instant::now());
        } else if self.reached.1.elapsed() > self.patience {
            let seconds = self.patience.as_secs();
            let error = Error::system(format!("it is behind its primary, and has not advanced for {seconds} s"));
            return Err(error.hint("check its replication, or take `replica` out of the source"));
        }
        self.waiting.tell(|| "the replica to catch up with its primary".to_owned());
        output.progress(0, None);
        output.stop().sleep(Duration::from_millis(20))
    }

    pub fn not_a_replica() -> Error {
        Error::system("it does not replicate from this source").hint("correct `replica`, or take it out of the source")
    }
}
