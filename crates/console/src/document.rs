//! Jobs as the JSON output and the API have them.

use alluvion::DestinationSpec;
use alluvion_core::{Job, JobError, Rejected, TableName};
use serde_json::{Value, json};

pub fn job(job: &Job, destination: &DestinationSpec) -> Value {
    let mut entry = json!(job);
    entry["errors"] = errors(job.own_errors());
    entry["destination"] = json!(destination.to_string());
    entry
}

/// A list is read without events, and an empty array would say that there were none.
pub fn listed_job(own: &Job, destination: &DestinationSpec) -> Value {
    let mut entry = job(own, destination);
    entry.as_object_mut().map(|entry| entry.shift_remove("events"));
    entry
}

/// In the form of any other error of the output.
pub fn errors<'e>(errors: impl IntoIterator<Item = &'e JobError>) -> Value {
    errors.into_iter().map(|error| json!(JobError { table: None, ..error.clone() })).collect()
}

pub fn rejected(records: &[(TableName, Rejected)]) -> Value {
    let entry = |(name, Rejected { place, reason, content }): &(TableName, Rejected)| json!({"schema": name.schema, "table": name.table, "place": place, "reason": reason, "content": content});
    records.iter().map(entry).collect()
}
