//! Events, subscriber groups, and the task that a group gets for an event.

pub(crate) mod event;
pub(crate) mod group;
#[cfg(test)]
mod tests;
