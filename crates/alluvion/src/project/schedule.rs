//! The keys of a sync that say when it runs by itself, and where its alerts go.

use std::path::Path;
use std::time::Duration;

use alluvion_core::{ByteSize, Content, Error, Node, Result, Wait};
use schemars::JsonSchema;
use serde::Deserialize;

use super::recurrence::Recurrence;
use crate::alerts::{Alerts, Handler, HandlerKeys, Thresholds};

/// When `serve` runs a sync, and when it sends alerts.
#[derive(Deserialize, JsonSchema)]
pub struct ScheduleKeys {
    /// When `serve` runs the sync: like `every 15m`, or a cron pattern.
    schedule: Option<String>,
    /// The time zone of a cron pattern, such as Europe/Berlin. Default: UTC.
    timezone: Option<String>,
    /// Whether `serve` follows the sync's change log, instead of stopping at its end.
    follow: Option<bool>,
    /// Alert when the sync's data is older than this.
    stale_after: Option<Wait>,
    /// Alert when the source retains more than this much change log for the sync. Default: 1GiB.
    slot_limit: Option<ByteSize>,
}

#[derive(Clone, Default)]
pub struct Schedule {
    pub recurrence: Option<Recurrence>,
    pub follows: bool,
    pub stale_after: Option<Duration>,
}

impl Schedule {
    /// `folder` is where the sent alerts are recorded.
    pub(super) fn read(name: &str, sync: &Node, folder: &Path) -> Result<(Self, Alerts)> {
        let (keys, entries): (ScheduleKeys, _) = (sync.read()?, sync.entries()?);
        let schedule = keys.schedule.map(|text| Recurrence::parse(&text, keys.timezone.as_deref()));
        let schedule = schedule.transpose().map_err(|error| entries["schedule"].blame(error))?;
        if schedule.is_none() && keys.timezone.is_some() {
            return Err(entries["timezone"]
                .blame(Error::config("`timezone` is only for a `schedule`").hint("add one, or remove it")));
        }
        let handlers = entries.get("alerts").map(read_handlers).transpose()?.unwrap_or_default();
        let stale_after = keys.stale_after.map(|wait| wait.0);
        let thresholds = Thresholds { stale_after, slot_limit: keys.slot_limit.unwrap_or(ByteSize::mib(1024)) };
        let schedule = Self { recurrence: schedule, follows: keys.follow.unwrap_or(false), stale_after };
        Ok((schedule, Alerts::new(name, handlers, thresholds, folder)))
    }
}

/// A list of handlers, or one. A webhook's URL is its secret, so no error shows its line.
pub fn read_handlers(node: &Node) -> Result<Vec<Handler>> {
    let listed = match &node.content {
        Content::List(items) => items.iter().collect(),
        Content::Null => Vec::new(),
        _ => vec![node],
    };
    let read = |node: &Node| Handler::new(node.read::<HandlerKeys>()?).map_err(|error| node.blame(error));
    listed.into_iter().map(read).collect::<Result<_>>().map_err(Error::without_line)
}
