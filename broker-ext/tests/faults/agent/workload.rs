//! What the agents of both languages agree on. `agent.py` has its own copy of the constants.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The subject that workers serve, and the one that agents claim from by hand.
pub const SERVED: &str = "faults.served";
pub const CLAIMED: &str = "faults.claimed";
pub const LEASES: [&str; 2] = ["left", "right"];
pub const KEY: &str = "value";

/// Of a worker's attempts, and of the named leases.
pub const TTL: Duration = Duration::from_secs(3);
pub const CLAIM_TTL: Duration = Duration::from_secs(2);
/// Shorter than any skew, so that a task would expire if a wall clock counted.
pub const DEADLINE: Duration = Duration::from_secs(30 * 60);
pub const SHORT_DEADLINE: Duration = Duration::from_secs(3);
/// In each such span of the histories' clock, every agent submits the same task.
pub const SHARED_EVERY: Duration = Duration::from_secs(1);
pub const BURST: usize = 4;
pub const IN_FLIGHT: usize = 96;
pub const SLOTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Plain,
    /// Its first attempt fails.
    Flaky,
    /// It outlasts its lease, so it needs renewals.
    Long,
    /// Its first attempt fails after a step, which the next must replay.
    Stepped,
    /// Its handler gives up.
    Doomed,
    /// Its submitter cancels it at about the time that it ends.
    Cancelled,
    /// Its deadline passes at about the time that it ends.
    Expiring,
    /// It is claimed by hand, by an owner that may overstay and then write all the same.
    Claimed,
}

/// In hundredths.
pub const MIX: [(Kind, u32); 8] = [
    (Kind::Plain, 80),
    (Kind::Flaky, 3),
    (Kind::Long, 5),
    (Kind::Stepped, 2),
    (Kind::Doomed, 2),
    (Kind::Cancelled, 2),
    (Kind::Expiring, 2),
    (Kind::Claimed, 4),
];

/// A task's payload.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Job {
    pub name: String,
    pub kind: Kind,
}

/// A task's result, which says whose it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The job's.
    pub name: String,
    pub fence: u64,
}

/// What one agent is told, as JSON in its environment.
#[derive(Clone, Serialize, Deserialize)]
pub struct Orders {
    pub name: String,
    pub seed: u64,
    /// Tasks a second.
    pub rate: f64,
    pub histories: PathBuf,
    /// Once this file exists, it only works on what has been submitted.
    pub drain: PathBuf,
}

impl Orders {
    pub const VARIABLE: &str = "FENCEPOST_FAULT_AGENT";

    pub fn from_env() -> Option<Self> {
        Some(serde_json::from_str(&std::env::var(Self::VARIABLE).ok()?).unwrap())
    }
}
