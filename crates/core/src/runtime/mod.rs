//! What all code needs while it runs: stopping, waiting, trying again and tracing.

pub mod files;
pub mod process;
pub mod retry;
pub mod stall;
pub mod stop;
pub mod trace;
pub mod waiting;
