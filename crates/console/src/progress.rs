//! The progress bars of a run, one for each table under way. They show only where standard error is a terminal.
//! A program that draws its own gets lines in the log.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use alluvion::job::JobObserver;
use alluvion_core::text::word;
use alluvion_core::{Event, TableName};
use alluvion_engine::{Phase, Progress};
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::{log, printable};

const WITH_TOTAL: &str = "{prefix} [{bar:20}] {percent:>3}% {eta} left  {wide_msg}";
const WITHOUT_TOTAL: &str = "{prefix} {spinner} {elapsed}  {wide_msg}";

const LOG_EVERY: Duration = Duration::from_millis(100);

static IS_LOGGED: AtomicBool = AtomicBool::new(false);

/// From now on, progress is in the log.
pub fn log_progress() {
    IS_LOGGED.store(true, Ordering::Relaxed);
}

/// Dropping it clears its lines.
pub struct Bar {
    is_shown: bool,
    /// Print events as they happen, because a job that follows a log may not reach its summary for a long time.
    tells_events: bool,
    /// By lane. Each phase of each table has a bar of its own, since it has its own rate and end.
    current: HashMap<usize, (TableName, Phase, ProgressBar)>,
    logged: Option<(Phase, Instant)>,
}

impl Bar {
    pub fn new(tells_events: bool) -> Self {
        let is_shown = io::stderr().is_terminal() && !log::is_json();
        Self { is_shown, tells_events, current: HashMap::new(), logged: None }
    }

    fn log(&mut self, &Progress { table, phase, rows, done, total, .. }: &Progress<'_>) {
        if self.logged.is_none_or(|(earlier, at)| earlier != phase || at.elapsed() >= LOG_EVERY) {
            self.logged = Some((phase, Instant::now()));
            tracing::info!(
                event = "progress",
                table = printable(&table.to_string()).as_ref(),
                rows,
                done,
                total,
                "{}",
                doing(phase)
            );
        }
    }
}

impl JobObserver for Bar {
    fn progress(&mut self, progress: &Progress<'_>) {
        if matches!(progress.phase, Phase::Committed | Phase::Waiting | Phase::Ended) {
            self.current.remove(&progress.lane);
            let events = progress.events.iter().filter(|_| self.tells_events || progress.phase == Phase::Waiting);
            events.for_each(|event| log_event(event, None));
            return;
        }
        if IS_LOGGED.load(Ordering::Relaxed) {
            self.log(progress);
        }
        if !self.is_shown {
            return;
        }
        self.current.retain(|lane, (table, phase, _)| {
            *lane != progress.lane || (table == progress.table && *phase == progress.phase)
        });
        let (.., bar) = self
            .current
            .entry(progress.lane)
            .or_insert_with(|| (progress.table.clone(), progress.phase, start(progress)));
        if matches!(progress.phase, Phase::Comparing | Phase::Committing) {
            return;
        }
        if progress.total != bar.length() {
            bar.set_style(style(progress.total));
            progress.total.map_or_else(|| bar.unset_length(), |total| bar.set_length(total));
        }
        bar.set_position(progress.done);
        let rate = progress.rows as f64 / bar.elapsed().as_secs_f64().max(0.1);
        bar.set_message(format!("{} rows, {} rows/s", HumanCount(progress.rows), HumanCount(rate as u64)));
    }
}

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Takes the bars off the terminal while a line is written.
pub fn above_bars(write: impl FnOnce()) {
    BARS.suspend(write);
}

pub fn log_event(event @ Event { table, message, .. }: &Event, sync: Option<&str>) {
    let (text, table) = (table.label(message), (!table.is_empty()).then(|| table.to_string()));
    match event.kind.is_warning() {
        true => tracing::warn!(sync, event = word(event.kind), table, "{text}"),
        false => tracing::info!(sync, event = word(event.kind), table, "{text}"),
    }
}

/// What a job is doing in a phase.
pub fn doing(phase: Phase) -> &'static str {
    match phase {
        Phase::Waiting => "waiting",
        Phase::Reading => "reading",
        Phase::Writing => "writing",
        Phase::Comparing => "comparing",
        Phase::Committing | Phase::Committed | Phase::Ended => "committing",
    }
}

fn start(progress: &Progress<'_>) -> ProgressBar {
    let bar = ProgressBar::no_length()
        .with_style(style(None))
        .with_prefix(format!("{}: {}", printable(&progress.table.to_string()), doing(progress.phase)))
        .with_finish(ProgressFinish::AndClear);
    let bar = BARS.add(bar);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

fn style(total: Option<u64>) -> ProgressStyle {
    let style = ProgressStyle::with_template(if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL });
    style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ")
}
