//! What an attempt says by its fence alone, with no worker watching over it.
//!
//! So each report also enforces the limits that a worker's timers would, and may be a repeat.

use super::history::Cause;
use super::lifecycle::{self, StopReason, Verdict};
use super::record::StoredTask;
use super::state::{Current, State, StateRecord};
use crate::protocol::payload::Body;
use crate::protocol::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Heartbeat { progress: Option<Body> },
    End(Verdict),
}

impl Report {
    pub fn shows_a_stop(&self) -> bool {
        matches!(self, Self::End(verdict) if verdict.shows_a_stop())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// Write this state, and the report counts.
    Accept(StateRecord),
    /// The attempt has already ended in this way.
    Repeat,
    /// Write this state, and refuse the report.
    Stop(StateRecord, StopReason),
}

/// `jitter` is a random number.
pub fn decide(
    task: &StoredTask,
    current: &Current,
    fence: u64,
    report: &Report,
    now: Time,
    jitter: u16,
) -> Result<Answer, StopReason> {
    if let Err(reason) = lifecycle::held(current, fence) {
        return is_repeat(&current.record, fence, report).then_some(Answer::Repeat).ok_or(reason);
    }
    if let Some(expired) = lifecycle::overdue(task, current, now) {
        return Ok(Answer::Stop(expired, StopReason::Expired));
    }
    let finish = |verdict| lifecycle::finish(task, current, fence, verdict, now, jitter);
    if let Some((_, reason)) =
        lifecycle::time_limit(task, &current.record).filter(|(time, _)| now >= *time)
    {
        return Ok(Answer::Stop(
            finish(&Verdict::Failed(Cause::TimedOut, reason))?,
            StopReason::TimedOut,
        ));
    }
    Ok(Answer::Accept(match report {
        Report::End(verdict) => finish(verdict)?,
        Report::Heartbeat { progress } => {
            let mut next = lifecycle::renew(current, fence, now)?;
            if let Some((lease, progress)) = next.lease.as_mut().zip(progress.clone()) {
                (lease.reports, next.progress) = (lease.reports.wrapping_add(1), Some(progress));
            }
            next
        }
    }))
}

impl StateRecord {
    /// Whether the attempt under `fence` is over and has not failed, as after it parks.
    pub fn has_let_go(&self, fence: u64) -> bool {
        let is_held = self.lease.is_some() && self.fence == fence;
        !is_held && self.history.0.iter().all(|failed| failed.fence != fence)
    }
}

fn is_repeat(state: &StateRecord, fence: u64, report: &Report) -> bool {
    let failed = state.history.0.iter().rfind(|failed| failed.fence == fence);
    let latest = state.fence == fence && fence > 0;
    match report {
        Report::Heartbeat { .. } => false,
        Report::End(Verdict::Done(_)) => {
            // A check may have rejected it since, but it was handed in.
            let rejected =
                failed.is_some_and(|failed| Cause::parse(&failed.cause) == Cause::Rejected);
            rejected
                || latest && (state.state == State::Succeeded || state.ties().proposed.is_some())
        }
        Report::End(Verdict::Failed(cause, _)) => {
            failed.is_some_and(|failed| Cause::parse(&failed.cause) == *cause)
        }
        Report::End(Verdict::Parked(_)) => latest && !state.state.is_final() && failed.is_none(),
        Report::End(Verdict::HandedOff(_)) => latest && state.ties().handoff.is_some(),
        Report::End(Verdict::Postponed(_)) => {
            latest && state.state == State::Queued && failed.is_none()
        }
    }
}
