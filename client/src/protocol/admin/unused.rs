//! Which streams and consumers are Fencepost's, and which of those nobody uses.

use std::time::Duration;

use crate::protocol::layout::{Namespace, PREFIXES, queue_name};
use crate::protocol::subject::Pattern;
use crate::protocol::time::Time;

/// The namespace that a stream belongs to. Only a name that it would itself give counts.
pub fn owner(stream: &str) -> Option<Namespace> {
    let (kind, bucket) = stream.split_once('_')?;
    let (name, part) = bucket.strip_prefix("fp_")?.rsplit_once('_')?;
    let namespace = Namespace::parse(name).ok()?;
    let own = match (kind, part.strip_prefix("work")) {
        ("OBJ", _) => namespace.blob_bucket(),
        ("KV", Some(partition)) => namespace.work_bucket(partition.parse::<u8>().ok()?.into()),
        ("KV", None) => namespace.lasting_bucket(),
        _ => return None,
    };
    (own == bucket).then_some(namespace)
}

/// The pattern that a consumer with this name and filter on keys is the queue of.
pub fn pattern_served(name: &str, keys: &str) -> Option<Pattern> {
    let ids = PREFIXES.iter().find_map(|(prefix, _)| keys.strip_prefix(prefix))?;
    let pattern = match ids.strip_suffix("*.>") {
        Some(start) => Pattern::parse(&format!("{start}>")),
        None => Pattern::parse(ids.strip_suffix(".*")?),
    };
    pattern.ok().filter(|pattern| queue_name(pattern) == name)
}

/// What some consumers show of their use.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// Pulls that workers have open.
    pub pulls: u64,
    /// Records that were never delivered.
    pub undelivered: u64,
    /// Deliveries that are running or parked.
    pub unfinished: u64,
    /// The last delivery or ack, or else the creation.
    pub last: Time,
}

impl Activity {
    pub fn since(last: Time) -> Self {
        Self { pulls: 0, undelivered: 0, unfinished: 0, last }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            pulls: self.pulls + other.pulls,
            undelivered: self.undelivered + other.undelivered,
            unfinished: self.unfinished + other.unfinished,
            last: self.last.max(other.last),
        }
    }

    /// A worker whose slots are all taken has no pull open, but it has unfinished deliveries.
    pub fn is_idle(&self, span: Duration, now: Time) -> bool {
        self.pulls == 0 && self.unfinished == 0 && now.since(self.last) >= span
    }
}
