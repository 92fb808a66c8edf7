//! The server's side of a session: what it is doing while we hear nothing, and ending it once we have lost it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use alluvion_core::{Activity, Class, Result, Stop, locked};

use crate::endpoint::Endpoint;
use crate::errors::unexpected;
use crate::transport::WaitLimit;
use crate::{Client, quote_text};

pub const CONNECT_AFTER_STOP: Duration = Duration::from_secs(3);
const ASK_WITHIN: Duration = Duration::from_secs(15);
/// For so long, a server that did not answer is not tried again by a run that is stopping.
const UNREACHABLE_FOR: Duration = Duration::from_secs(10);
/// A role that the session has taken on may not see or end the sessions of the role that logged in.
const AS_LOGIN_ROLE: &str = "SET LOCAL ROLE NONE";

pub struct Backend {
    endpoint: Endpoint,
    /// An SQL condition that holds for its row of `pg_stat_activity`, and for no other on any server.
    is_ours: String,
    on_our_server: String,
    is_on_standby: bool,
    is_pooled: bool,
    /// How far a COPY had come when we last asked.
    bytes_copied: Option<String>,
}

impl Backend {
    /// Identifies the session's server process, and applies the fixed settings in the same round trip.
    pub fn identify(client: &mut Client, endpoint: &Endpoint, is_pooled: bool) -> Result<Self> {
        // A pooler hands the process on to other clients, so a lock marks it for as long as it is ours.
        let key = uuid::Uuid::new_v4().as_fields().0 >> 1;
        let lock = if is_pooled { format!("pg_catalog.pg_advisory_lock_shared({key}, {key})") } else { "1".into() };
        let sql = format!(
            "SELECT pg_catalog.pg_backend_pid(), pg_catalog.now(), pg_catalog.pg_postmaster_start_time(), \
                    pg_catalog.pg_is_in_recovery(), {lock}"
        );
        let found: Vec<String> = client.fix_settings(&sql)?.into_iter().flatten().collect();
        let [process, now, started, in_recovery, ..] = found.as_slice() else {
            return Err(unexpected("no description of the session"));
        };
        let on_our_server = format!("pg_catalog.pg_postmaster_start_time() = {}", quote_text(started));
        let mut is_ours =
            format!("pid = {} AND backend_start <= {} AND {on_our_server}", quote_text(process), quote_text(now));
        if is_pooled {
            is_ours += &format!(
                " AND pid IN (SELECT pid FROM pg_catalog.pg_locks \
                              WHERE locktype = 'advisory' AND classid = {key} AND objid = {key})"
            );
        }
        let (endpoint, is_on_standby) = (endpoint.clone(), in_recovery == "t");
        Ok(Self { endpoint, is_ours, on_our_server, is_on_standby, is_pooled, bytes_copied: None })
    }

    pub fn losses(&self) -> &Losses {
        &self.endpoint.config.losses
    }

    /// Asks the server, over a second connection, what the session is doing.
    pub fn activity(&mut self, stop: &Stop) -> Activity {
        let (limit, mut other) = match self.second_connection(stop) {
            Ok(opened) => opened,
            Err(activity) => return activity,
        };
        let copied = match other.server_version() {
            140_000.. => "(SELECT bytes_processed FROM pg_catalog.pg_stat_progress_copy p WHERE p.pid = a.pid)",
            _ => "NULL",
        };
        let sql = format!(
            "{AS_LOGIN_ROLE}; \
             SELECT {}, pg_catalog.pg_is_in_recovery(), a.pid IS NULL OR wait_event_type IN ('Client', 'Activity'), {copied} \
             FROM (SELECT) AS one LEFT JOIN pg_catalog.pg_stat_activity a ON {}",
            self.on_our_server, self.is_ours
        );
        let row = match other.query(&sql, &[]) {
            Ok(rows) => rows.concat(),
            // A pooler with no session to spare lets us log in, and then wait.
            Err(_) if self.is_pooled || !other.is_broken() || limit.stop.is_requested() => return Activity::Unknown,
            Err(_) => return Activity::NotWorking,
        };
        let is_true = |at: usize| row.get(at).is_some_and(|value| value.as_deref() == Some("t"));
        let (is_our_server, is_standby, waits_for_us) = (is_true(0), is_true(1), is_true(2));
        let copied_before = std::mem::replace(&mut self.bytes_copied, row.get(3).cloned().flatten());
        let is_copying = copied_before.zip(self.bytes_copied.clone()).is_some_and(|(before, now)| before != now);
        // One address may stand for several standbys, but for only one primary at a time.
        if !is_our_server && (is_standby || self.is_on_standby) {
            Activity::Unknown
        } else if waits_for_us && !is_copying {
            Activity::NotWorking
        } else {
            Activity::Working
        }
    }

    /// The sessions that ours waits for, as far as a second connection finds out at once.
    pub fn lock_holder(&self, stop: &Stop) -> Option<String> {
        // A pooler may have no session to spare.
        if self.is_pooled || stop.is_requested() {
            return None;
        }
        let limit = WaitLimit { stop: stop.clone(), ..WaitLimit::lasting(Duration::from_millis(800)) };
        let sql = format!(
            "{AS_LOGIN_ROLE}; \
             SELECT pg_catalog.string_agg(pg_catalog.format('process %s (%s)', pid, pg_catalog.concat_ws(', ', \
                 'user ' || usename, NULLIF(application_name, ''), state, 'since ' || xact_start::timestamptz(0))), ' and ') \
             FROM pg_catalog.pg_stat_activity WHERE pid IN \
                 (SELECT pg_catalog.unnest(pg_catalog.pg_blocking_pids(pid)) FROM pg_catalog.pg_stat_activity WHERE {})",
            self.is_ours
        );
        self.endpoint.open_another(&limit).ok()?.query(&sql, &[]).ok()?.concat().pop()?
    }

    /// On failure, returns what that implies about the first connection.
    fn second_connection(&self, stop: &Stop) -> Result<(WaitLimit, Client), Activity> {
        self.losses().check_worth_trying(stop).map_err(|_| Activity::NotWorking)?;
        let timeout = self.endpoint.config.connect_timeout.unwrap_or(ASK_WITHIN);
        let limit = match stop.is_requested() {
            true => WaitLimit::lasting(CONNECT_AFTER_STOP),
            false => WaitLimit { stop: stop.clone(), ..WaitLimit::lasting(timeout) },
        };
        match self.endpoint.open_another(&limit) {
            Ok(other) => Ok((limit, other)),
            Err(failure) if failure.is_refusal || failure.error.class != Class::Transient => Err(Activity::Unknown),
            Err(_) => {
                self.losses().note_unreachable();
                Err(Activity::NotWorking)
            }
        }
    }

    /// Records the session as lost, to be terminated later. The server may not notice the hang-up, and would keep its
    /// locks and its slot.
    pub fn note_loss(&self) {
        locked(&self.losses().0).sessions.push(self.is_ours.clone());
    }

    /// Ends the lost sessions now if the server can be reached, since there may be no next connection.
    pub fn end_lost(&self, stop: &Stop) {
        if !self.losses().is_unreachable()
            && let Ok((_, mut other)) = self.second_connection(stop)
        {
            drop(self.losses().end_sessions(&mut other));
        }
    }
}

/// The sessions that were lost and when the server last failed to answer, shared by the connections of one config.
#[derive(Clone, Default)]
pub struct Losses(Arc<Mutex<Lost>>);

#[derive(Default)]
struct Lost {
    /// See [`Backend::is_ours`].
    sessions: Vec<String>,
    unreachable_at: Option<Instant>,
}

impl Losses {
    pub fn note_unreachable(&self) {
        locked(&self.0).unreachable_at = Some(Instant::now());
    }

    fn is_unreachable(&self) -> bool {
        locked(&self.0).unreachable_at.is_some_and(|at| at.elapsed() < UNREACHABLE_FOR)
    }

    pub fn check_worth_trying(&self, stop: &Stop) -> Result<()> {
        if self.is_unreachable() { stop.check() } else { Ok(()) }
    }

    /// Terminates the lost sessions. If the server refuses, they are left to its own timeouts.
    pub fn end_sessions(&self, client: &mut Client) -> Result<()> {
        let sessions = std::mem::take(&mut *locked(&self.0)).sessions;
        if sessions.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "{AS_LOGIN_ROLE}; SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity WHERE {}",
            sessions.join(" OR ")
        );
        match client.batch(&sql) {
            Err(error) if client.is_broken() => {
                locked(&self.0).sessions.extend(sessions);
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
