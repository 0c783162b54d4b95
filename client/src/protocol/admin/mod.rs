//! The decisions behind operators' commands.

pub(crate) mod backup;
pub(crate) mod bulk;
pub(crate) mod health;
pub(crate) mod pause;
pub(crate) mod permissions;
pub(crate) mod spread;
pub(crate) mod unused;
