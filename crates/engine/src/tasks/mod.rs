//! What callers ask of the engine: to run a sync, to verify or reload it, or only to look.

pub mod inspect;
pub mod reload;
pub mod remove_tenant;
pub mod renamed;
pub mod restore;
pub mod run;
pub mod verify;
