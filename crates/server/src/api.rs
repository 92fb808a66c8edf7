//! The JSON API, which the page uses too.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use alluvion_console::{describe, document};
use alluvion_core::{Job, Status, secrets};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::history::{Details, PastJob, Root};
use crate::history_poll;
use crate::state::{Entry, ServerState, Shared};

type Answer = (StatusCode, Json<Value>);
type Parameters = Query<HashMap<String, String>>;

const DEFAULT_LIMIT: usize = 100;

pub fn refusal(status: StatusCode, reason: &str) -> Answer {
    (status, Json(json!({"error": reason})))
}

fn found(body: Value) -> Answer {
    (StatusCode::OK, Json(body))
}

fn with_sync(shared: &Shared, name: &str, answer: impl FnOnce(&mut Entry) -> Answer) -> Answer {
    let answered = shared.with(name, |entry| (!entry.is_removed).then(|| answer(entry)));
    answered.flatten().unwrap_or_else(|| refusal(StatusCode::NOT_FOUND, "the project has no such sync"))
}

fn job_entry(entry: &Entry, job: &Job, has_events: bool) -> Value {
    let mut job = job.clone();
    let of_tables = job.tables.iter_mut().flat_map(|table| [&mut table.error, &mut table.hint]).flatten();
    of_tables
        .chain(job.events.iter_mut().map(|event| &mut event.message))
        .for_each(|text| *text = secrets::in_message(text));
    let mut shown = if has_events { document::job } else { document::listed_job }(&job, &entry.config.destination);
    let running = entry.running.as_ref().filter(|_| entry.is_running(&job.id));
    shown["progress"] = json!(running.and_then(|running| running.progress.as_ref()));
    shown["cancellable"] = running.is_some_and(|running| !running.stop.is_requested()).into();
    shown
}

fn sync_entry(name: &str, entry: &Entry) -> Value {
    let (now, schedule) = (Timestamp::now(), &entry.config.schedule);
    json!({
        "name": name,
        "destination": entry.config.destination.to_string(),
        "schedule": schedule.recurrence.as_ref().map(|schedule| &schedule.text),
        "follow": schedule.follows,
        "state": entry.state(now),
        "fresh_at": entry.fresh_at(),
        "history_read": entry.poll.has_read(),
        "stale": entry.is_stale(now),
        "next_run_at": entry.due_at(),
        "failures": entry.health.failures,
        "errors": document::errors(entry.errors()),
        "progress": entry.running.as_ref().and_then(|running| running.progress.as_ref()),
        "log": entry.log.as_ref().map(|log| json!({"slot": log.name, "lag_bytes": log.lag_bytes, "retained_bytes": log.retained_bytes})),
        "last_job": entry.jobs().next().map(|job| job_entry(entry, job, false)),
    })
}

pub async fn syncs(State(shared): State<Arc<Shared>>) -> Answer {
    let state = shared.state();
    let syncs: Value = state.listed().map(|(name, entry)| sync_entry(name, entry)).collect();
    found(json!({"now": Timestamp::now(), "config_error": state.config_fault.as_ref().map(describe), "syncs": syncs}))
}

pub async fn sync(State(shared): State<Arc<Shared>>, Path(name): Path<String>) -> Answer {
    with_sync(&shared, &name, |entry| {
        let mut shown = sync_entry(&name, entry);
        let table = |root: &Root| {
            let mut table = json!(root);
            table["changes"] = json!(root.changes(entry.jobs()));
            table
        };
        shown["tables"] = entry.history.roots.iter().map(table).collect();
        shown["points"] = json!(entry.history.points(entry.config.schedule.follows));
        found(json!({"sync": shown}))
    })
}

pub async fn jobs(State(shared): State<Arc<Shared>>, Query(asked): Parameters) -> Answer {
    let Ok(limit) = asked.get("limit").map_or(Ok(DEFAULT_LIMIT), |limit| limit.parse()) else {
        return refusal(StatusCode::BAD_REQUEST, "`limit` is not a count");
    };
    let state = shared.state();
    let chosen = state.listed().filter(|(name, _)| asked.get("sync").is_none_or(|sync| sync == *name));
    let mut jobs: Vec<_> = chosen.flat_map(|(_, entry)| entry.jobs().map(move |job| (entry, job))).collect();
    jobs.sort_by_key(|(_, job)| std::cmp::Reverse(job.attempted_at()));
    let newest = jobs.into_iter().take(limit).map(|(entry, job)| job_entry(entry, job, false));
    found(json!({"jobs": newest.collect::<Value>()}))
}

/// Details that the destination has to give are awaited only briefly, since a load may hold it.
pub async fn job(State(shared): State<Arc<Shared>>, Path(id): Path<String>) -> Answer {
    let mut shown = look_up(&shared, &mut shared.state(), &id, true);
    for _ in 0..20 {
        if shown.as_ref().is_none_or(|job| job["complete"] == true || job["status"] == "running") {
            break;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
        shown = look_up(&shared, &mut shared.state(), &id, false);
    }
    shown.map_or_else(
        || refusal(StatusCode::NOT_FOUND, "there is no such job among the recent ones"),
        |job| found(json!({"job": job})),
    )
}

fn look_up(shared: &Arc<Shared>, state: &mut ServerState, id: &str, may_fetch: bool) -> Option<Value> {
    let entry = state.syncs.values_mut().find(|entry| entry.jobs().any(|job| job.id == id))?;
    let job = entry.jobs().find(|job| job.id == id)?;
    let (mut shown, is_running) = (job_entry(entry, job, true), job.status == Status::Running);
    (shown["rejected_records"], shown["complete"]) = (json!([]), false.into());
    match entry.history.jobs.iter_mut().find(|past| past.job.id == id && !is_running) {
        Some(PastJob { details: Details::Read(records), .. }) => {
            (shown["rejected_records"], shown["complete"]) = (document::rejected(records), true.into())
        }
        Some(PastJob { details: details @ Details::Unread, .. }) if may_fetch => {
            *details = Details::BeingRead;
            let (shared, config, id) = (Arc::clone(shared), Arc::clone(&entry.config), id.to_owned());
            std::thread::spawn(move || history_poll::fetch_details(&shared, &config, &id));
        }
        _ => {}
    }
    Some(shown)
}

fn accepted(name: &str, entry: &Entry) -> Answer {
    (StatusCode::ACCEPTED, Json(json!({"sync": sync_entry(name, entry)})))
}

pub async fn run(State(shared): State<Arc<Shared>>, Path(name): Path<String>) -> Answer {
    with_sync(&shared, &name, |entry| {
        if entry.running.is_some() || entry.request.is_some() {
            return refusal(StatusCode::CONFLICT, "the sync is running already, or about to");
        }
        entry.request = Some(Vec::new());
        accepted(&name, entry)
    })
}

pub async fn cancel(State(shared): State<Arc<Shared>>, Path(name): Path<String>, Query(asked): Parameters) -> Answer {
    with_sync(&shared, &name, |entry| {
        if asked.get("job").is_some_and(|id| !entry.is_running(id)) {
            return refusal(StatusCode::CONFLICT, "the server is not running that job");
        }
        let (now, follows) = (Timestamp::now(), entry.config.schedule.follows);
        let is_due = entry.is_due(now);
        match &mut entry.running {
            Some(running) => {
                running.restarts = false;
                running.stop.request_as("cancelled");
            }
            None if follows && !entry.is_paused => entry.is_paused = true,
            None if entry.request.is_some() => {}
            None if is_due && !follows => {
                entry.cancelled_start = Some(now);
                entry.review();
            }
            None => return refusal(StatusCode::CONFLICT, "the sync is not running"),
        }
        entry.request = None;
        accepted(&name, entry)
    })
}

pub async fn reload(State(shared): State<Arc<Shared>>, Path(name): Path<String>, Query(asked): Parameters) -> Answer {
    with_sync(&shared, &name, |entry| {
        let Some(table) = asked.get("table") else {
            return refusal(StatusCode::BAD_REQUEST, "name the table with `?table=`");
        };
        let roots = || entry.history.roots.iter();
        let in_destination = || roots().find(|root| root.name.to_string() == *table || root.name.table == *table);
        let root = roots().find(|root| root.source_table == *table).or_else(in_destination);
        let Some(source_table) = root.map(|root| root.source_table.clone()) else {
            return refusal(StatusCode::NOT_FOUND, "the sync has loaded no such table");
        };
        if entry.request.as_ref().is_some_and(Vec::is_empty) {
            return refusal(StatusCode::CONFLICT, "a run of the whole sync is about to start");
        }
        entry.request.get_or_insert_default().push(source_table);
        entry.restart_follower();
        accepted(&name, entry)
    })
}
