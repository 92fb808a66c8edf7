//! What a column is for, and the four spellings of the system columns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Deletes, Naming, Type, Unchanged};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A source field, by its path from the record or array element. A scalar element has the empty path.
    Field(Vec<String>),
    /// A column of an adopted table, or one that somebody added, to which no field is mapped yet.
    Unclaimed,
    Deleted,
    /// The job's start.
    ExtractedAt,
    LoadedAt,
    JobId,
    /// When the record was read.
    ReadAt,
    BatchedAt,
    DeletedAt,
    Id,
    Index,
    /// The id of the row's ancestor in this table of the catalog; table 0 is the root.
    AncestorId(usize),
    /// The index of the row's ancestor in this table of the catalog.
    AncestorIndex(usize),
    /// Under `mode: history`: the number of the root's version, and the half-open range in which that was valid.
    Version,
    ValidFrom,
    ValidTo,
    /// In an appended change log: the kind of change, its commit time, and its order in the log.
    Operation,
    ChangedAt,
    Sequence,
}

impl Role {
    pub fn is_of_history(&self) -> bool {
        matches!(self, Self::Version | Self::ValidFrom | Self::ValidTo)
    }

    /// Whether a history stages this column with a deleted key, to hold the delete's transaction or time.
    pub fn is_of_change(&self) -> bool {
        matches!(self, Self::Version | Self::ValidFrom)
    }

    /// The type of a system column; none for the source's columns.
    pub fn system_type(&self) -> Option<Type> {
        match self {
            Self::Field(_) | Self::Unclaimed => None,
            Self::Deleted => Some(Type::Boolean),
            Self::ExtractedAt | Self::LoadedAt | Self::ValidFrom | Self::ValidTo | Self::ChangedAt => {
                Some(Type::TimestampTz)
            }
            Self::Version | Self::Sequence => Some(Type::BigInt),
            Self::ReadAt | Self::BatchedAt | Self::DeletedAt => Some(Type::Timestamp),
            Self::JobId | Self::Id | Self::AncestorId(_) | Self::Operation => Some(Type::Text),
            Self::Index | Self::AncestorIndex(_) => Some(Type::Integer),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SystemColumns {
    /// `_sync_deleted`, `_sync_extracted_at`, `_sync_loaded_at`, `_sync_job_id`, `_sync_id` and `_sync_index`.
    #[default]
    Sync,
    /// The columns of `sync`, with the prefix `_celigo_` instead of `_sync_`.
    Celigo,
    /// PipelineWise's `_sdc_extracted_at`, `_sdc_batched_at` and `_sdc_deleted_at`.
    Sdc,
    /// Only the columns that link child tables to their parents.
    None,
}

impl SystemColumns {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::Celigo => "celigo",
            Self::Sdc => "sdc",
            Self::None => "none",
        }
    }

    /// The column that says when a row was loaded.
    pub fn load_time(self) -> Option<&'static str> {
        let column = self.on_every_table().iter().find(|(role, _)| matches!(role, Role::LoadedAt | Role::BatchedAt));
        column.map(|(_, name)| *name)
    }

    /// The columns that every table has.
    pub fn on_every_table(self) -> &'static [(Role, &'static str)] {
        match self {
            Self::Sync => &[
                (Role::Deleted, "_sync_deleted"),
                (Role::ExtractedAt, "_sync_extracted_at"),
                (Role::LoadedAt, "_sync_loaded_at"),
                (Role::JobId, "_sync_job_id"),
            ],
            Self::Celigo => &[
                (Role::Deleted, "_celigo_deleted"),
                (Role::ExtractedAt, "_celigo_extracted_at"),
                (Role::LoadedAt, "_celigo_loaded_at"),
                (Role::JobId, "_celigo_job_id"),
            ],
            Self::Sdc => &[
                (Role::ReadAt, "_sdc_extracted_at"),
                (Role::BatchedAt, "_sdc_batched_at"),
                (Role::DeletedAt, "_sdc_deleted_at"),
            ],
            Self::None => &[],
        }
    }

    /// The columns that every table has under `mode: history`.
    pub fn of_history(self) -> [(Role, String); 3] {
        let prefix = if self == Self::None { Self::Sync } else { self }.name();
        [(Role::Version, "version"), (Role::ValidFrom, "valid_from"), (Role::ValidTo, "valid_to")]
            .map(|(role, name)| (role, format!("_{prefix}_{name}")))
    }

    /// The extra columns of the root table when a change log is appended.
    pub fn of_change_list(self) -> &'static [(Role, &'static str)] {
        match self {
            Self::Sync => {
                &[(Role::Operation, "_sync_op"), (Role::ChangedAt, "_sync_changed_at"), (Role::Sequence, "_sync_seq")]
            }
            Self::Celigo | Self::Sdc | Self::None => &[],
        }
    }

    pub fn id_column(self) -> &'static str {
        if self == Self::Celigo { "_celigo_id" } else { "_sync_id" }
    }

    pub fn index_column(self) -> &'static str {
        if self == Self::Celigo { "_celigo_index" } else { "_sync_index" }
    }

    /// Whether a flat table without a key gets the id column.
    pub fn identifies_unkeyed_rows(self) -> bool {
        matches!(self, Self::Sync | Self::Celigo)
    }

    pub fn default_deletes(self) -> Deletes {
        match self {
            Self::Sync | Self::Celigo => Deletes::Soft,
            Self::Sdc => Deletes::Hard,
            Self::None => Deletes::Ignore,
        }
    }

    /// Queries written for Celigo sync or PipelineWise may treat a row with an old job or time as deleted, so those
    /// presets rewrite unchanged rows.
    pub fn default_unchanged(self) -> Unchanged {
        match self {
            Self::Sync | Self::None => Unchanged::Keep,
            Self::Celigo | Self::Sdc => Unchanged::Rewrite,
        }
    }

    pub fn default_naming(self) -> Naming {
        match self {
            Self::Sync | Self::None => Naming::Snake,
            Self::Celigo => Naming::Preserve,
            Self::Sdc => Naming::Fold,
        }
    }
}
