//! How much of a size limit new work may take, so that accepted work can finish.

use super::limits::{KIB, MIB};
use crate::error::{Error, ErrorKind, Result};

pub const MAX_BYTES_MIN: u64 = MIB as u64;
/// One part in this many of a limit is kept for work that has been accepted.
const HEADROOM_PARTS: u64 = 5;
/// A client looks again after writing one part in this many of the headroom, so half as many
/// clients, none of which sees the others' writes, take half of it at worst.
const ALLOWANCE_PARTS: u64 = 32;
/// Kept for the state record of each task that has none yet.
pub const STATE_BYTES: u64 = KIB as u64;
/// About what a new record takes beside its content.
const RECORD_BYTES: u64 = KIB as u64;

/// What a new task or event with this much content inside its record counts for.
pub fn record_cost(content_bytes: usize) -> u64 {
    content_bytes as u64 + RECORD_BYTES + STATE_BYTES
}

/// Whether a task or an event may be refused for want of room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Work {
    #[default]
    New,
    /// An accepted task needs it in order to finish.
    Owed,
}

/// A size limit, and what counts against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub limit: u64,
    pub stored: u64,
    /// Kept for the states of tasks that have not started.
    pub owed: u64,
}

impl Room {
    /// What new work may still take.
    pub fn free(&self) -> u64 {
        (self.limit - self.limit / HEADROOM_PARTS).saturating_sub(self.taken())
    }

    pub fn taken(&self) -> u64 {
        self.stored.saturating_add(self.owed)
    }

    /// What one client may write before it looks again.
    pub fn allowance(&self) -> u64 {
        self.free().min(self.limit / HEADROOM_PARTS / ALLOWANCE_PARTS)
    }

    /// Whether there is no room for even an empty task.
    pub fn is_full(&self) -> bool {
        self.free() < record_cost(0)
    }

    /// Whether new work has used three quarters of what it may.
    pub fn is_tight(&self) -> bool {
        self.free() < self.limit / HEADROOM_PARTS
    }

    pub fn describe(&self) -> String {
        let [stored, limit, owed] = [self.stored, self.limit, self.owed].map(size);
        match self.owed {
            0 => format!("holds {stored} of {limit}"),
            _ => format!("holds {stored} of {limit}, and keeps {owed} for tasks yet to start"),
        }
    }

    /// Refuses new work that would reach into the headroom.
    pub fn admit(&self, bytes: u64, place: &str, remedy: &str) -> Result<()> {
        if bytes <= self.free() {
            return Ok(());
        }
        let message = format!(
            "no room for new work: {place} {}; the last fifth is for accepted tasks to finish in. \
             Wait for queued tasks to run or old ones to expire, or {remedy}",
            self.describe()
        );
        Err(Error::new(ErrorKind::Full, message))
    }

    /// Refuses a new limit that leaves no headroom. A broker drops the oldest records of a bucket
    /// whose limit is set below its size.
    pub fn check_as_limit(&self, bucket: &str) -> Result<()> {
        if self.free() > 0 {
            return Ok(());
        }
        let least = (self.taken() + self.taken() / (HEADROOM_PARTS - 1)) / MIB as u64 + 1;
        let message = format!(
            "that size limit leaves no headroom: the bucket {bucket} {}; give at least {least}MiB",
            self.describe()
        );
        Err(Error::new(ErrorKind::WrongState, message).about("max_bytes"))
    }
}

pub fn size(bytes: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|(_, shift)| bytes >> shift > 0) {
        Some((unit, shift)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << shift) as f64),
        None => format!("{bytes} B"),
    }
}
