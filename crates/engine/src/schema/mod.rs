//! Decides where a table goes, whether this sync may load it, and which columns it gets.

pub mod adoption;
pub mod declared;
pub mod evolution;
mod history;
mod key_change;
pub mod layout;
pub mod owner;
pub mod preflight;
pub mod roots;
mod selection_change;
