//! Turns buffered records into finished rows, and commits them to the destination.

pub mod changes;
mod dated;
pub mod duplicates;
pub mod files;
pub mod finish;
pub mod guard;
pub mod hidden;
pub mod history;
pub mod inherit;
pub mod loader;
pub mod lookup;
pub mod misnamed;
pub mod narrow;
pub mod outcome;
pub mod passes;
pub mod prepare;
pub mod publish;
pub mod rename;
pub mod retype;
mod review;
pub mod step_writers;
pub mod tenants;
pub mod tombstones;
pub mod unchanged;
mod unmatched;
pub mod write;
