//! The decisions behind operators' commands.

pub(crate) mod alarm;
pub(crate) mod backup;
pub(crate) mod bulk;
pub(crate) mod census;
pub(crate) mod explain;
pub(crate) mod health;
pub(crate) mod pause;
pub(crate) mod permissions;
pub(crate) mod roster;
pub(crate) mod search;
pub(crate) mod spread;
pub(crate) mod status;
pub(crate) mod unused;
