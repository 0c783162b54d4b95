//! A task's two records, and the state machine over them.

pub(crate) mod beside;
pub(crate) mod header;
pub(crate) mod history;
pub(crate) mod ladder;
pub(crate) mod lifecycle;
pub(crate) mod policy;
pub(crate) mod priority;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod state;
#[cfg(test)]
mod tests;
