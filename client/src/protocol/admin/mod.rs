//! The decisions behind operators' commands.

pub(crate) mod permissions;
