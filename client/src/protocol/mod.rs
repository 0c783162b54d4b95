//! Ids, records and state machines.
//!
//! Nothing here does I/O, reads a clock or draws a random number: callers hand in the time and
//! any randomness. Every protocol decision is made in this module, once.

pub(crate) mod admin;
pub(crate) mod barrier;
pub(crate) mod batching;
#[cfg(test)]
mod check;
pub(crate) mod checkpoint;
pub(crate) mod codec;
pub(crate) mod config;
pub(crate) mod fence;
pub(crate) mod id;
pub(crate) mod json;
pub(crate) mod layout;
pub(crate) mod lease;
pub(crate) mod limits;
pub(crate) mod name;
pub(crate) mod payload;
pub(crate) mod rate;
pub(crate) mod room;
pub(crate) mod run;
pub(crate) mod schedule;
pub(crate) mod shared_log;
pub(crate) mod step;
pub(crate) mod subject;
pub(crate) mod task;
pub(crate) mod telemetry;
#[cfg(test)]
mod testing;
pub(crate) mod time;
pub(crate) mod topic;
pub(crate) mod trust;
