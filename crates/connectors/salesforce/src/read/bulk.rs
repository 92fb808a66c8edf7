//! A query job of Bulk API 2.0. Its results do not change, so a download that breaks off continues from its last row.

use std::time::Duration;

use alluvion_core::{Error, Result, Waiting};
use alluvion_http_client::{Reply, Request};
use serde::Deserialize;
use serde_json::json;

use super::rest::{Query, Take};
use crate::catalog::Row;
use crate::client::{Answer, Org, Refusal};

const RECORDS_A_DOWNLOAD: &str = "50000";
/// Each look at the job counts against the quota.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

type TakeRow<'t> = &'t mut dyn FnMut(Row) -> Result<()>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    id: String,
    state: String,
    number_records_processed: Option<u64>,
    error_message: Option<String>,
}

/// If Salesforce refuses the job, no rows have been passed to `take`.
pub fn run(org: &Org, query: &Query<'_>, take: Take<'_>) -> Answer<()> {
    let order = json!({"operation": "queryAll", "query": query.soql(), "contentType": "CSV", "columnDelimiter": "COMMA", "lineEnding": "LF"});
    let request = org.request("jobs/query", &[]).with_body("POST", "application/json", order.to_string().into_bytes());
    let (job, time): (Job, _) = match org.ask(&request, |reply| Ok((reply.json()?, reply.time())))? {
        Ok(made) => made,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let path = format!("jobs/query/{}", job.id);
    let abort = || {
        let body = br#"{"state":"Aborted"}"#.to_vec();
        org.clean_up(&org.request(&path, &[]).with_body("PATCH", "application/json", body));
    };
    let job = await_end(org, &path).inspect_err(|_| abort())?;
    let result = match job.state.as_str() {
        "JobComplete" => download(org, &path, query, job.number_records_processed, &mut |row| take(row, time)).map(Ok),
        "Failed" => Ok(Err(Refusal {
            code: "its job failed".to_owned(),
            message: job.error_message.unwrap_or_default(),
            ..Refusal::default()
        })),
        state => Err(Error::system(format!("the Bulk job {} has ended as {state}", job.id))),
    };
    org.clean_up(&Request { method: "DELETE", ..org.request(&path, &[]) });
    result
}

fn await_end(org: &Org, path: &str) -> Result<Job> {
    let mut pause = Duration::from_millis(200);
    let mut waiting = Waiting::start();
    loop {
        org.stop.sleep(pause)?;
        waiting.tell(|| "Salesforce to finish a Bulk job".to_owned());
        let job: Job = org.json(&org.request(path, &[]))??;
        if !matches!(job.state.as_str(), "UploadComplete" | "InProgress") {
            return Ok(job);
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn download(org: &Org, path: &str, query: &Query<'_>, total: Option<u64>, take: TakeRow<'_>) -> Result<()> {
    let (mut locator, mut count) = (None::<String>, 0);
    loop {
        let mut params = Vec::from_iter(locator.as_deref().map(|locator| ("locator", locator)));
        params.push(("maxRecords", RECORDS_A_DOWNLOAD));
        let (mut request, mut given) = (org.request(&format!("{path}/results"), &params), 0);
        request.set_header("Accept", "text/csv".to_owned());
        let next = org.ask(&request, |reply| {
            let next = reply.header("sforce-locator").map(str::to_owned);
            let next = next.ok_or_else(|| Error::data("the response is not a job's result"))?;
            read_set(reply, query, &mut given, take).map(|()| next)
        })??;
        count += given;
        match total {
            _ if locator.as_ref() == Some(&next) => {
                return Err(Error::data("a Bulk job's results repeat their locator"));
            }
            _ if !matches!(next.as_str(), "null" | "") => locator = Some(next),
            Some(total) if count < total => {
                return Err(Error::data(format!("a Bulk job has declared {total} records, and given {count}")));
            }
            _ => return Ok(()),
        }
    }
}

/// `given` counts the rows that this or an earlier try has handed on.
fn read_set(reply: &mut Reply, query: &Query<'_>, given: &mut u64, take: TakeRow<'_>) -> Result<()> {
    let declared = reply.header("sforce-numberofrecords").and_then(|count| count.parse::<u64>().ok());
    let broken = |error: csv::Error| match (error.to_string(), error.into_kind()) {
        (_, csv::ErrorKind::Io(error)) => error.into(),
        (problem, _) => Error::transient(format!("a Bulk job's result is not valid CSV: {problem}")),
    };
    let mut reader = csv::Reader::from_reader(reply);
    let header = reader.headers().map_err(broken)?.clone();
    // From version 50 on, the columns are in the order of the query.
    let is_as_asked = header.len() == query.fields.len()
        && header.iter().zip(&query.fields).all(|(name, field)| name.eq_ignore_ascii_case(&field.name));
    if !is_as_asked && declared != Some(0) {
        return Err(Error::transient("a Bulk job's result has other columns than its query"));
    }
    for (number, record) in (0..).zip(reader.records()) {
        let record = record.map_err(broken)?;
        if number >= *given {
            take(record.iter().map(|text| Some(text.to_owned())).collect())?;
            *given += 1;
        }
    }
    match declared.filter(|declared| declared != given) {
        Some(declared) => Err(Error::transient(format!("a Bulk job's result has {given} of its {declared} records"))),
        None => Ok(()),
    }
}
