//! Where the files wait for their COPY: in a temporary internal stage, which goes with its session, or in the user's own.

use alluvion_core::{Context, Result, Stop};
use alluvion_object_store::{Bucket, StoreOptions};
use jiff::{SignedDuration, Timestamp};

use super::upload::upload;
use crate::client::Session;
use crate::config::stage_url::StageUrl;
use crate::{Config, unique};

const FOLDER: &str = "alluvion";
/// Files of this age in the user's stage are those of a run that was killed.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(6);

pub struct Stage {
    name: String,
    /// Where an external stage points to.
    bucket: Option<Bucket>,
}

impl Stage {
    /// This may run DDL, which commits an open transaction.
    pub fn open(config: &Config, session: &mut Session, stop: &Stop) -> Result<Self> {
        let Some((name, url)) = config.get("stage").zip(config.get("stage_url")) else {
            let name = format!("ALLUVION_STAGE_{}", unique());
            session.run(&format!("CREATE TEMPORARY STAGE {name}"), &[], stop)?;
            return Ok(Self { name, bucket: None });
        };
        let store = StoreOptions { ca_file: session.ca_file.clone(), ..config.store.clone() };
        let bucket = StageUrl::parse(url)?.open(store)?;
        for object in bucket.list(FOLDER)? {
            if object.modified < Timestamp::now() - ABANDONED_AFTER && object.key.ends_with(".alluvion.parquet") {
                bucket.remove(&object.key)?;
            }
        }
        Ok(Self { name: name.to_owned(), bucket: Some(bucket) })
    }

    /// A new folder in the stage.
    pub fn folder(&self) -> String {
        format!("{FOLDER}/{}", unique())
    }

    /// As a statement names it after `@`.
    pub fn path(&self, folder: &str) -> String {
        format!("{}/{folder}", self.name)
    }

    pub fn put(&self, folder: &str, number: usize, content: Vec<u8>, session: &mut Session, stop: &Stop) -> Result<()> {
        let name = format!("{number}.alluvion.parquet");
        if let Some(bucket) = &self.bucket {
            return bucket.stopped_by(stop).write(&format!("{folder}/{name}"), content.into(), &[]);
        }
        let sql = format!(
            "PUT 'file://{name}' @{}/ AUTO_COMPRESS = FALSE SOURCE_COMPRESSION = NONE OVERWRITE = TRUE",
            self.path(folder)
        );
        let answer = session.run_for("application/json", &sql, &[], stop)?;
        upload(&answer, &name, content, session, stop).within(|| "cannot upload to the stage")
    }

    /// A COPY purges its files, but not if it fails, or if the stage may not delete.
    pub fn tidy(&self, folder: &str) -> Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        bucket.list(folder)?.iter().try_for_each(|object| bucket.remove(&object.key))
    }
}
