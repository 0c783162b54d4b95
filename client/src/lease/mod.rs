//! Named leases: one holder at a time, on any name, with a fence that rises with each.
//!
//! A lease alone cannot stop a holder that froze and woke up late. What stops it is the fence:
//! keep state in the lease's own values, or have the outside resource check the fence.

pub(crate) mod acquire;
mod election;
pub(crate) mod fenced;
pub(crate) mod hold;
mod named;
pub(crate) mod status;

pub use self::election::Election;
pub use self::fenced::FencedLease;
pub use self::hold::Loss;
pub use self::named::{Lease, LeaseBuilder};
pub use self::status::{Holding, LeaseStatus};
use crate::protocol::lease::Terms;

/// The default terms. The holder is named with its host, since in containers each is process 1.
pub(crate) fn terms(permits: u32) -> Terms {
    let mut terms = Terms::new(permits);
    if let Some(host) = std::env::var("HOSTNAME").ok().filter(|host| !host.is_empty()) {
        terms.holder = format!("{}@{host}", terms.holder);
    }
    terms
}
