//! The server's state in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::Arc;

use alluvion_console::summary::{COUNT_NAMES, count_cells};
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use jiff::Timestamp;

use crate::state::{Entry, ServerState, Shared};

type Gauge = (&'static str, &'static str, fn(&Entry) -> Option<f64>);

const GAUGES: [Gauge; 9] = [
    ("sync_running", "Whether a job of the sync is running.", |entry| Some(entry.running.is_some().into())),
    ("sync_failures", "The runs that have failed since the last success.", |entry| Some(entry.health.failures.into())),
    ("sync_errors", "The errors that the sync has now.", |entry| Some(entry.errors().count() as f64)),
    ("sync_stale", "Whether the data is older than stale_after.", |entry| {
        Some(entry.is_stale(Timestamp::now()).into())
    }),
    ("sync_fresh_timestamp_seconds", "When all tables were last up to date.", |entry| entry.fresh_at().map(seconds)),
    ("sync_next_run_timestamp_seconds", "When the next run is due.", |entry| entry.due_at().map(seconds)),
    ("sync_latency_seconds", "Loaded minus extracted, for the last load.", |entry| {
        Some(entry.history.points(entry.config.schedule.follows).last()?.latency_seconds)
    }),
    ("log_lag_bytes", "The log that the source has written beyond the sync's position.", |entry| {
        Some(entry.log.as_ref()?.lag_bytes? as f64)
    }),
    ("log_retained_bytes", "The log that the source keeps for the sync.", |entry| {
        Some(entry.log.as_ref()?.retained_bytes? as f64)
    }),
];

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}

#[derive(Default)]
struct Text {
    lines: String,
    name: &'static str,
}

impl Text {
    fn start(&mut self, name: &'static str, help: &str) -> &mut Self {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = write!(self.lines, "# HELP alluvion_{name} {help}\n# TYPE alluvion_{name} {kind}\n");
        self.name = name;
        self
    }

    fn add(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let label = |(key, text): &(&str, &str)| {
            format!("{key}=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
        };
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        let _ = writeln!(self.lines, "alluvion_{}{labels} {value}", self.name);
    }
}

pub async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], render(&shared.state()))
}

fn render(state: &ServerState) -> String {
    let mut text = Text::default();
    text.start("build_info", "The version, as a label.").add(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    text.start("config_valid", "Whether the project file as it is now is in use.")
        .add(&[], u8::from(state.config_fault.is_none()));
    for (name, help, value) in GAUGES {
        text.start(name, help);
        for (sync, entry) in state.listed() {
            value(entry).into_iter().for_each(|value| text.add(&[("sync", sync)], value));
        }
    }
    text.start("jobs_total", "The jobs that have ended since the server started.");
    for (sync, entry) in state.listed() {
        for status in ["succeeded", "failed", "interrupted"] {
            text.add(&[("sync", sync), ("status", status)], entry.job_counts.get(status).unwrap_or(&0));
        }
    }
    text.start("rows_total", "The rows committed since the server started.");
    for (sync, entry) in state.listed() {
        for (table, &counts) in &entry.row_counts {
            let each = COUNT_NAMES.into_iter().zip(count_cells(counts));
            each.for_each(|(kind, count)| text.add(&[("sync", sync), ("table", table), ("kind", kind)], count));
        }
    }
    text.lines
}
