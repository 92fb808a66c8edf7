//! Tunnels through a bastion, on the system's `ssh`.
//!
//! A [`Bastion`] has at most one tunnel: an `ssh` process that starts with the first connection and ends with the last.
//! Each server behind it gets a [`Forward`], which is a socket in a folder that only this user can enter. A driver that
//! finds its servers by itself goes through a [`SocksProxy`].

mod bastion;
mod command;
mod errors;
mod relay;
mod socks;
mod tunnel;

pub use bastion::Bastion;
pub use relay::{Duplex, relay};
pub use socks::SocksProxy;
pub use tunnel::{Forward, Target};
