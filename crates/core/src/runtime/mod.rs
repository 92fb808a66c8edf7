//! Stopping, waiting and trying again.

pub mod retry;
pub mod stall;
pub mod stop;
pub mod waiting;
