//! The decisions behind operators' commands.

pub(crate) mod health;
pub(crate) mod permissions;
pub(crate) mod unused;
