//! What the client takes from its machine, other than Tokio's clock. The simulator stands in for it.

#[cfg(not(test))]
pub(crate) use rand::random;

#[cfg(test)]
pub(crate) use crate::sim::machine::{random, wall_clock};

/// Never the time of anything: that is the broker's.
#[cfg(not(test))]
pub(crate) fn wall_clock() -> std::time::SystemTime {
    std::time::SystemTime::now()
}
