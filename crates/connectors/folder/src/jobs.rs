//! Jobs, a file each, and their rejected records.

use std::collections::HashSet;

use alluvion_core::{Error, Job, JobEntries, JobStore, LoadPlan, Rejected, Result, Status, TableName};
use alluvion_object_store::Bucket;
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use bytes::Bytes;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Folder;
use crate::layout::{self, JOBS, REJECTED};

/// How far back a sync that starts looks for its jobs that never ended.
const RECENT: usize = 20;

#[derive(Serialize, Deserialize)]
struct Rejects {
    table: TableName,
    records: Vec<Rejected>,
}

pub fn to_json(value: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(value).map(Bytes::from).map_err(|error| Error::bug(error.to_string()))
}

fn read<T: DeserializeOwned>(bucket: &Bucket, key: &str) -> Result<Option<T>> {
    let damaged =
        |error| Error::system(format!("{} cannot be read: {error}", bucket.show(key))).hint("restore it, or remove it");
    bucket.read(key)?.map(|json| serde_json::from_slice(&json).map_err(damaged)).transpose()
}

fn key_of(job_id: &str) -> String {
    format!("{JOBS}/{}.job", layout::escaped(job_id))
}

/// The path and the content of a file for these records, which have the columns place, reason and content.
pub fn rejected_file(plan: &LoadPlan, number: usize, batch: &RecordBatch) -> Result<(String, Bytes)> {
    let table = plan.state.name();
    let path =
        format!("{REJECTED}/{}/{}.{:010}-{number:05}.rejected", plan.job.id, layout::tag(&table), plan.state.version);
    let text = |column: usize, row: usize| {
        let texts = batch.columns().get(column).filter(|texts| texts.is_valid(row))?;
        Some(texts.as_string_opt::<i32>()?.value(row).to_owned())
    };
    let record = |row| Rejected {
        place: text(0, row).unwrap_or_default(),
        reason: text(1, row).unwrap_or_default(),
        content: text(2, row),
    };
    Ok((path, to_json(&Rejects { table, records: (0..batch.num_rows()).map(record).collect() })?))
}

/// The files with the rejected records of a root table.
pub fn rejected_of(bucket: &Bucket, root: &TableName) -> Result<Vec<String>> {
    let start = format!("{}.", layout::tag(root));
    let own = bucket.list(REJECTED)?.into_iter().filter(|object| object.name().starts_with(&start));
    Ok(own.map(|object| object.key).collect())
}

impl Folder {
    fn write_job(&self, job: &Job) -> Result<()> {
        self.bucket.write(&key_of(&job.id), to_json(job)?, &[])
    }

    /// Stores a running job's outcomes so far for some tables, and adds events.
    pub(crate) fn add_to_job(&self, id: &str, JobEntries { outcomes, events }: &JobEntries) -> Result<()> {
        let Some(mut job) = read::<Job>(&self.bucket, &key_of(id))? else { return Ok(()) };
        job.tables.retain(|earlier| !outcomes.iter().any(|outcome| outcome.name == earlier.name));
        job.tables.extend_from_slice(outcomes);
        job.events.extend_from_slice(events);
        self.write_job(&job)
    }

    /// Ids sort by time.
    fn newest(&self, limit: usize) -> Result<Vec<Job>> {
        let listed = self.bucket.list(JOBS)?;
        listed.iter().rev().take(limit).filter_map(|object| read(&self.bucket, &object.key).transpose()).collect()
    }
}

impl JobStore for Folder {
    /// When a sync starts, its jobs that are still running are marked as interrupted. One that is alive corrects that
    /// when it ends.
    fn save_job(&mut self, job: &Job) -> Result<()> {
        for earlier in if job.status == Status::Running { self.newest(RECENT)? } else { Vec::new() } {
            if earlier.status == Status::Running && earlier.sync == job.sync {
                self.write_job(&Job { status: Status::Interrupted, ..earlier })?;
            }
        }
        self.write_job(job)
    }

    fn jobs(&mut self, limit: usize) -> Result<Vec<Job>> {
        Ok(self.newest(limit)?.into_iter().map(|job| Job { events: Vec::new(), ..job }).collect())
    }

    /// It reads back only until it has enough jobs, with a success of all tables among them.
    fn jobs_of_sync(&mut self, sync: &str, limit: usize) -> Result<Vec<Job>> {
        let (mut jobs, mut has_success) = (Vec::new(), false);
        for object in self.bucket.list(JOBS)?.iter().rev() {
            if has_success && jobs.len() >= limit {
                break;
            }
            let job = read::<Job>(&self.bucket, &object.key)?;
            if let Some(job) = job.filter(|job| job.sync.as_deref() == Some(sync)) {
                has_success |= job.status == Status::Succeeded && job.may_be_whole();
                jobs.push(job.without_warnings());
            }
        }
        Job::keep_newest(&mut jobs, limit);
        Ok(jobs)
    }

    fn job(&mut self, id: &str) -> Result<Option<Job>> {
        read(&self.bucket, &key_of(id))
    }

    fn rejected(&mut self, job_id: &str, limit: usize) -> Result<Vec<(TableName, Rejected)>> {
        let mut found = Vec::new();
        for object in self.bucket.list(&format!("{REJECTED}/{}", layout::escaped(job_id)))? {
            if found.len() < limit
                && let Some(Rejects { table, records }) = read(&self.bucket, &object.key)?
            {
                found.extend(records.into_iter().map(|record| (table.clone(), record)));
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    fn rename_sync(&mut self, former: &str, name: &str) -> Result<()> {
        let mut jobs = self.newest(usize::MAX)?.into_iter().filter(|job| job.sync.as_deref() == Some(former));
        jobs.try_for_each(|job| self.write_job(&Job { sync: Some(name.to_owned()), ..job }))
    }

    fn prune(&mut self, syncs: &[&str], before: Timestamp) -> Result<()> {
        let mut landmarks = HashSet::new();
        for sync in syncs {
            landmarks.extend(self.jobs_of_sync(sync, 0)?.into_iter().map(|job| job.id));
        }
        landmarks.extend(self.last_jobs()?.into_iter().map(|job| job.id));
        for object in self.bucket.list(JOBS)?.into_iter().filter(|object| object.modified < before) {
            let Some(job) = read::<Job>(&self.bucket, &object.key)? else { continue };
            if job.has_expired(syncs, before) && !landmarks.contains(&job.id) {
                let rejected = self.bucket.list(&format!("{REJECTED}/{}", layout::escaped(&job.id)))?;
                rejected.iter().chain([&object]).try_for_each(|object| self.bucket.remove(&object.key))?;
            }
        }
        Ok(())
    }
}
