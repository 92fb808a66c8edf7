//! One statement or command, with its time limit.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use alluvion_core::process::{self, Process};
use alluvion_core::text::word;
use alluvion_core::{Access, Class, Content, Error, Node, Result, Status, Stop, Wait};
use alluvion_engine::RunOptions;
use schemars::JsonSchema;
use serde::Deserialize;

use super::JobFacts;
use crate::DestinationSpec;

const USUAL_LIMIT: Duration = Duration::from_secs(3600);
const SPELLING: &str = "write it like {sql: \"analyze\"} or {command: [dbt, build]}";

/// SQL or a command that runs before or after a job.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HookKeys {
    /// SQL to run in the destination.
    sql: Option<String>,
    /// A program and its arguments. It runs in the project's folder, without a shell.
    command: Option<Vec<String>>,
    /// How long it may take. Default: 1h.
    timeout: Option<Wait>,
    /// For `after`: the jobs after which it runs. Default: always.
    when: Option<When>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum When {
    /// Whether the job has succeeded or failed.
    Always,
    /// If no table has failed.
    Succeeded,
    /// If any row has changed.
    Changed,
}

#[derive(Clone)]
pub struct Hook {
    /// `before` or `after`.
    key: &'static str,
    action: Action,
    limit: Duration,
    when: When,
    node: Node,
}

#[derive(Clone)]
enum Action {
    Sql { text: String, destination: DestinationSpec },
    Command { words: Vec<String>, folder: PathBuf },
}

impl Hook {
    pub(super) fn read(key: &'static str, node: &Node, base: &Path, destination: &DestinationSpec) -> Result<Self> {
        let refuse = |message: &str, hint: &str| Err(node.blame(Error::config(message).hint(hint)));
        if !matches!(node.content, Content::Map(_)) {
            return refuse("a hook is a map with `sql` or `command`", SPELLING);
        }
        if node.get("command").is_some_and(|command| command.text().is_ok_and(|text| text.contains(' '))) {
            return refuse(
                "`command` is a list of words, and no shell reads it",
                "write [dbt, build], or [sh, -c, \"...\"]",
            );
        }
        let HookKeys { sql, command, timeout, when } = node.read()?;
        let action = match (sql, command) {
            (Some(_), None) if !destination.runs_sql() => {
                return refuse(
                    "`sql` needs a database as the destination, or a lake with an `engine`",
                    "use a `command`",
                );
            }
            (Some(text), None) if !text.trim().is_empty() => Action::Sql { text, destination: destination.clone() },
            (None, Some(words)) if !words.is_empty() => Action::Command { words, folder: base.to_owned() },
            _ => return refuse("a hook has either `sql` or `command`", SPELLING),
        };
        if when.is_some() && key != "after" {
            return refuse("`when` is only for `after`", "remove it");
        }
        let (limit, when) = (timeout.map_or(USUAL_LIMIT, |wait| wait.0), when.unwrap_or(When::Always));
        Ok(Self { key, action, limit, when, node: node.clone() })
    }

    pub(super) fn check(&self) -> Result<()> {
        let Action::Command { words, folder } = &self.action else { return Ok(()) };
        let command = process::command(words, folder)?;
        let is_program =
            |path: PathBuf| path.metadata().is_ok_and(|own| own.is_file() && own.permissions().mode() & 0o111 != 0);
        // An absolute path takes the place of the one that it is joined to.
        let mut places =
            std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>().into_iter();
        match places.any(|place| is_program(folder.join(place).join(command.get_program()))) {
            true => Ok(()),
            false => Err(self.node.blame(process::cannot_run(&words[0], "there is no such program"))),
        }
    }

    pub(super) fn run(&self, job: &JobFacts<'_>, options: &RunOptions) -> Result<()> {
        let is_due = match self.when {
            When::Always => true,
            When::Succeeded => job.status == Status::Succeeded,
            When::Changed => !job.changed.is_empty(),
        };
        if !is_due {
            return Ok(());
        }
        let _span = tracing::info_span!("phase", phase = format!("`{}` hook", self.key)).entered();
        let stop = options.stop.child();
        let result = within_limit(self.limit, &stop, || match &self.action {
            Action::Sql { text, destination } => {
                run_sql(text, destination, &RunOptions { stop: stop.clone(), ..options.clone() })
            }
            Action::Command { words, folder } => self.run_command(words, folder, job, &stop),
        });
        let Err(error) = result else { return Ok(()) };
        options.stop.check()?;
        let error = match stop.is_requested() {
            true => {
                let limit = jiff::SignedDuration::try_from(self.limit).unwrap_or_default();
                Error::system(format!("it timed out after {limit:#}")).hint("raise its `timeout`")
            }
            // Whatever has gone wrong, the job has begun, and is not to be tried again as if nothing had happened.
            false => error.with_class(Class::System),
        };
        Err(self.node.blame(error.within(format!("the `{}` hook has failed", self.key))))
    }

    fn run_command(&self, words: &[String], folder: &Path, job: &JobFacts<'_>, stop: &Stop) -> Result<()> {
        let (mut command, (log, writer)) = (process::command(words, folder)?, std::io::pipe()?);
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).envs([
            ("ALLUVION_SYNC", job.sync),
            ("ALLUVION_JOB_ID", job.id),
            ("ALLUVION_JOB_STATUS", &word(job.status)),
            ("ALLUVION_CHANGED_TABLES", &job.changed.join("\n")),
        ]);
        let mut program = Process::start(command, &words[0])?;
        program.show_log(log, self.node.clone());
        program.wait(stop, 0, &format!("the `{}` hook", self.key))
    }
}

fn run_sql(text: &str, destination: &DestinationSpec, options: &RunOptions) -> Result<()> {
    destination.with(Access::Write, options, |destination| {
        destination.stored().ok_or_else(|| Error::config("the destination takes no SQL"))?.run_script(text)
    })
}

/// Requests the stop if the work takes longer.
fn within_limit<T>(limit: Duration, stop: &Stop, work: impl FnOnce() -> T) -> T {
    let (is_done, timer) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || (timer.recv_timeout(limit) == Err(RecvTimeoutError::Timeout)).then(|| stop.request()));
        let _is_done = is_done;
        work()
    })
}
