//! Shows how a job went.

use alluvion::job::Outcome;
use alluvion::{DestinationSpec, Report};
use serde_json::json;

use crate::{Console, document, summary};

pub fn show_outcome(outcome: Outcome, destination: &DestinationSpec, dry_run: bool, console: &mut Console) {
    outcome.report.iter().for_each(|report| show(report, destination, dry_run, console));
    if !outcome.errors.is_empty() && outcome.errors.iter().all(|error| console.has_shown(error)) {
        console.line("its error is shown above");
    }
    console.fail_together(outcome.errors);
}

pub fn show(report: &Report, destination: &DestinationSpec, dry_run: bool, console: &mut Console) {
    let job = &report.job;
    let mut entry = document::job(job, destination);
    entry["ddl"] = json!(report.ddl);
    console.add("jobs", entry);

    console.gap();
    if dry_run && !report.ddl.is_empty() {
        console.lines(report.ddl.iter().map(|statement| format!("{statement};")));
        console.gap();
    }
    console.line(summary::headline(job, dry_run));
    console.lines(summary::changed_tables(report));
    console.lines(summary::changes(job, true));
    console.lines(summary::warnings(job));
}
