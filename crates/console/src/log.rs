//! Writes the events of `tracing` to standard error, for people or, as JSON, for a collector.

use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use alluvion_core::text::time;
use alluvion_core::{PROGRAM_LOG, secrets};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use crate::{printable, progress, transcript};

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// `verbosity` counts the `-v` flags. `RUST_LOG` may set further levels.
pub fn start(verbosity: u8, is_json: bool) {
    IS_JSON.store(is_json, Ordering::Relaxed);
    let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
    let asked: Targets = asked.and_then(|text| text.parse().ok()).unwrap_or_default();
    let level = [Level::INFO, Level::DEBUG, Level::TRACE][usize::from(verbosity.min(2))].into();
    let default = asked.default_level().map_or(level, |own| if verbosity > 0 { own.max(level) } else { own });
    let targets = asked.with_default(default);
    let layer = Lines { tells_times: targets.would_enable("alluvion_engine", &Level::DEBUG) };
    // Other libraries' logs may hold secrets.
    let filter = filter_fn(move |event| {
        event.target().starts_with("alluvion") && targets.would_enable(event.target(), event.level())
    });
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer.with_filter(filter)));
}

pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

pub fn to_stderr(text: &str) {
    // If this fails, there is nowhere left to say so.
    progress::above_bars(|| drop(io::stderr().write_all(text.as_bytes())));
}

struct Lines {
    tells_times: bool,
}

#[derive(Default, Clone)]
struct Fields(Map<String, Value>);

impl<S: Subscriber + for<'s> LookupSpan<'s>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let mut fields = fields_of(span.parent());
        attributes.record(&mut fields);
        span.extensions_mut().insert((fields, Instant::now()));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = fields_of(context.event_span(event));
        let metadata = event.metadata();
        // An event with a table of its own names it in its message, and so does an error.
        let is_named = metadata.fields().field("table").is_some() || *metadata.level() == Level::ERROR;
        event.record(&mut fields);
        match fields.0.get("message").and_then(Value::as_str) {
            Some(line) if metadata.target() == PROGRAM_LOG && !is_json() => transcript::show_program_line(line),
            _ => write(*metadata.level(), fields.0, is_named),
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id).filter(|span| self.tells_times && span.name() != "request") else { return };
        let Some((Fields(mut fields), began)) = span.extensions().get::<(Fields, Instant)>().cloned() else { return };
        let what = fields.get("phase").and_then(Value::as_str).map_or(format!("the {}", span.name()), str::to_owned);
        let seconds = began.elapsed().as_secs_f64();
        fields.insert("message".to_owned(), json!(format!("{what} took {seconds:.3} s")));
        fields.insert("seconds".to_owned(), json!(seconds));
        write(Level::DEBUG, fields, false);
    }
}

/// The fields of a span and of all spans around it.
fn fields_of<S: for<'s> LookupSpan<'s>>(span: Option<SpanRef<'_, S>>) -> Fields {
    span.and_then(|span| span.extensions().get::<(Fields, Instant)>().map(|(fields, _)| fields.clone()))
        .unwrap_or_default()
}

fn write(level: Level, mut fields: Map<String, Value>, names_table: bool) {
    let level = if level == Level::WARN { "warning".to_owned() } else { level.as_str().to_lowercase() };
    let message =
        secrets::in_message(fields.shift_remove("message").as_ref().and_then(Value::as_str).unwrap_or_default());
    let now = Timestamp::now();
    let line = if is_json() {
        let mut line = json!({"time": now, "level": level, "message": message});
        fields.into_iter().for_each(|(key, value)| line[key] = value);
        format!("{line}\n")
    } else {
        let get = |key: &str| fields.get(key).and_then(Value::as_str);
        let context = [get("sync"), get("table").filter(|_| !names_table), get("request")];
        let context: String = context.into_iter().flatten().map(|part| format!("{part}: ")).collect();
        let hint = get("hint").map(|hint| format!("; {}", secrets::in_message(hint))).unwrap_or_default();
        format!("{} {level} {}\n", time(now), printable(&format!("{context}{message}{hint}")))
    };
    transcript::copy(&line);
    to_stderr(&line);
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    /// A field called `NAME_json` is JSON, and is shown as `NAME`.
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        match field.name().strip_suffix("_json").zip(serde_json::from_str(&text).ok()) {
            Some((name, value)) => _ = self.0.insert(name.to_owned(), value),
            None => self.record_str(field, &text),
        }
    }
}
