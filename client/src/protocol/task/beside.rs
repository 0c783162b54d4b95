//! Who may write the records beside a task's state: its steps and its checkpoint.

use super::lifecycle::{self, StopReason};
use super::record::StoredTask;
use super::state::{Current, StateRecord};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::time::Time;

/// The state to swap in before such a write: a renewal for the holder of `fence`, and for a writer
/// without one the same state again, provided that nobody holds the task.
pub fn turn(
    task: &StoredTask,
    current: &Current,
    fence: Option<u64>,
    now: Time,
) -> Result<StateRecord> {
    if let Some(damage) = &current.damage {
        return Err(damage.clone());
    }
    match (fence, &current.record.lease) {
        (Some(fence), _) => {
            lifecycle::renew(current, fence, now).map_err(|reason| stale(task, fence, reason))
        }
        (None, None) => Ok(current.record.clone()),
        (None, Some(lease)) => Err(Error::new(
            ErrorKind::Held,
            format!(
                "the worker {} holds {}, so only its fence may write now; wait for the attempt to \
                 end, or cancel the task",
                quote(&lease.holder),
                task.id()
            ),
        )),
    }
}

pub fn stale(task: &StoredTask, fence: u64, reason: StopReason) -> Error {
    let why = match reason {
        StopReason::Cancelled => "was cancelled",
        StopReason::Expired => "has expired",
        StopReason::Halted => "was stopped by one of its steps, or by its run",
        StopReason::Parked => "is waiting",
        StopReason::TimedOut => "outlasted its attempt timeout",
        _ => "is not running under it",
    };
    Error::new(ErrorKind::Stale, format!("fence {fence} is stale: the task {} {why}", task.id()))
        .stopped_by(reason)
}
