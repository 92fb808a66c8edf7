//! Decides where a table goes, whether this sync may load it, and which columns it gets.

pub mod adoption;
pub mod declared;
pub mod evolution;
mod history;
pub mod layout;
pub mod owner;
pub mod preflight;
pub mod roots;
