//! The lake as a SQL database: the driver beneath the one planner.

mod commit;
mod connection;
mod shape;
mod upkeep;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use alluvion_core::{Access, ByteSize, Capabilities, CommitScope, OpenOptions, Result, STATE_SCHEMA, Stop, Type};
use alluvion_duckdb_client::memory::Limit;
use alluvion_lake::Storage;
use alluvion_sql::{Connection, Dialect, Driver};

use self::connection::LakeConnection;
use crate::Config;
use crate::local::{ADDRESS, LocalDialect};
use crate::tables::{DEFAULT_NAMESPACE, STATE_NAMESPACE};
use crate::trino::{Scratch, TrinoDialect};

/// Each commit adds a snapshot to a document that every reader fetches.
const COMMIT_PAUSE: Duration = Duration::from_secs(60);
const IDLE_PAUSE: Duration = Duration::from_secs(300);

pub struct LakeDriver {
    shared: Rc<Shared>,
    dialect: Box<dyn Dialect>,
}

/// What outlasts a connection.
struct Shared {
    config: Config,
    access: Access,
    storage: Storage,
    stop: Stop,
    /// DuckDB's part of the memory, and its limit.
    share: ByteSize,
    limit: RefCell<Limit>,
    scratch: Scratch,
}

/// Few readers take Iceberg's UUIDs, and it has no small integers, intervals or JSON.
fn stored_type(ty: Type) -> Type {
    match ty {
        Type::SmallInt => Type::Integer,
        // For precision 1, the Parquet writer would use a long, where Iceberg requires an int.
        Type::Decimal { precision: 1, scale } => Type::Decimal { precision: 2, scale },
        Type::Interval | Type::Json | Type::Uuid => Type::Text,
        Type::Array { element, dimensions } => stored_type(element.ty()).array(dimensions),
        _ => ty,
    }
}

impl LakeDriver {
    pub fn new(config: &Config, &OpenOptions { access, memory, retry, .. }: &OpenOptions<'_>) -> Result<Self> {
        let storage = config.lake.storage(retry.stop);
        let catalog = retry.run(|| config.lake.open(access, &storage))?;
        let commit_pause = config.options.commit_every.map_or(COMMIT_PAUSE, |wait| wait.0);
        let capabilities = Capabilities {
            reserved_columns: &[ADDRESS, "_file", "_pos", "_spec_id", "_partition", "_deleted"],
            stored_name: |name| if name == STATE_SCHEMA { STATE_NAMESPACE } else { name }.to_owned(),
            stored_type,
            commits: if catalog.has_transactions() { CommitScope::AllTables } else { CommitScope::OneTable },
            has_locks: catalog.locks().is_some(),
            has_partitions: true,
            idle_pause: IDLE_PAUSE,
            ..Capabilities::of_service(DEFAULT_NAMESPACE, Some(commit_pause))
        };
        let (local, scratch) = (LocalDialect::new(capabilities), Scratch::default());
        let dialect: Box<dyn Dialect> = match &config.cluster {
            Some(cluster) => Box::new(TrinoDialect::new(cluster, local, scratch.clone())),
            None => Box::new(local),
        };
        // The rest is for the files that are being read and written.
        let (share, stop) = (ByteSize(memory.0 / 4 * 3), retry.stop.clone());
        let shared = Shared {
            config: config.clone(),
            access,
            storage,
            stop,
            share,
            limit: RefCell::new(Limit::new(share)),
            scratch,
        };
        Ok(Self { shared: Rc::new(shared), dialect })
    }
}

impl Driver for LakeDriver {
    fn dialect(&self) -> &dyn Dialect {
        self.dialect.as_ref()
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(LakeConnection::open(&self.shared)?))
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
