//! What follows from a task's end, and from the end of a wait.
//!
//! The write that ends a task also says that follow-ups are due. Each is safe to repeat, and
//! whoever meets them does them: the writer, a worker with the task's delivery, or the keeper.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::link::{OnExpiry, Role};
use super::question::Trouble;
use super::tally::Mark;
use super::ties::Ties;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::subject::is_internal;
use crate::protocol::task::history::Cause;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;

/// Bounds on the pause before a worker looks at a waiting task's children in case a wake-up was
/// lost. Between them, it is as long as the task has waited.
pub const BACKSTOP: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(3600));

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It may yet run again, so nobody is told and nothing is undone.
    Deciding,
    /// Its next generation is to be written.
    Retrying,
    /// Its children are to be cancelled, and those who wait for it told.
    Closing,
    Undoing,
}

/// Why a task that has ended may yet run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reprieve {
    Again,
    Ask(Trouble),
}

pub fn reprieve(task: &StoredTask, state: &StateRecord) -> Option<Reprieve> {
    let last = state
        .history
        .0
        .last()
        .filter(|last| last.fence == state.fence && last.generation == state.generation);
    let cause = last.map(|last| Cause::parse(&last.cause));
    let used_up =
        cause.is_some_and(Cause::allows_retry) && state.attempts >= task.submission.policy.attempts;
    let undo = task.link().is_some_and(|link| matches!(link.role, Role::Undo { .. }));
    match (state.state, task.link().map(|link| link.on_expiry)) {
        (State::Failed, _) if cause == Some(Cause::OutcomeUnknown) => {
            Some(Reprieve::Ask(Trouble::OutcomeUnknown))
        }
        (State::Failed | State::Expired, _) if undo => Some(Reprieve::Ask(Trouble::UndoFailed)),
        _ if state.has_no_quorum() && task.submission.policy.escalate => {
            Some(Reprieve::Ask(Trouble::NoQuorum))
        }
        (State::Failed, _) if used_up && task.submission.policy.escalate => {
            Some(Reprieve::Ask(Trouble::AttemptsUsed))
        }
        (State::Expired, Some(OnExpiry::Again(times))) if task.record.dispatches < times => {
            Some(Reprieve::Again)
        }
        (State::Expired, Some(OnExpiry::Escalate)) => Some(Reprieve::Ask(Trouble::Expired)),
        _ => None,
    }
}

/// Names the follow-ups in a state that has just become final.
pub fn note(task: &StoredTask, state: &mut StateRecord, now: Time) {
    let reprieve = reprieve(task, state);
    if reprieve.is_none() && state.ties.is_none() && task.link().is_none() {
        return;
    }
    let skipped = state.state == State::Expired
        && task.link().is_some_and(|link| link.on_expiry == OnExpiry::Skip);
    let ties = state.ties_mut();
    ties.times.stop_waiting(now);
    (ties.wait, ties.skipped) = (None, skipped);
    ties.after = Some(reprieve.map_or(Stage::Closing, |_| Stage::Deciding));
}

impl StateRecord {
    pub fn stage(&self) -> Option<Stage> {
        self.ties.as_ref()?.after
    }

    pub fn at_stage(&self, stage: Option<Stage>) -> Self {
        let mut next = self.clone();
        next.ties_mut().after = stage;
        next
    }

    /// Whether it has ended, with no reprieve, so that others may act on its end.
    pub fn is_settled(&self) -> bool {
        self.state.is_final() && !matches!(self.stage(), Some(Stage::Deciding | Stage::Retrying))
    }

    /// Whether there may be something to do for it, other than to run it.
    pub fn needs_tending(&self) -> bool {
        let due = |ties: &Ties| ties.after.is_some() || ties.wait.is_some();
        self.state == State::Waiting || self.ties.as_deref().is_some_and(due)
    }

    /// Whether its children end with it.
    pub fn cancels_children(&self) -> bool {
        self.state != State::Succeeded || self.ties().disowned
    }

    pub fn undoes(&self) -> bool {
        self.state != State::Succeeded && self.ties().has.undos
    }

    /// Whether it has steps to undo, or a successor that may have, whose undoing comes first.
    pub fn unwinds(&self) -> bool {
        self.undoes() || (self.state != State::Succeeded && self.ties().handoff.is_some())
    }

    /// Whether it has ended in a way that leaves nobody to want its children.
    pub fn disowns(&self) -> bool {
        self.is_settled() && self.cancels_children()
    }

    /// How its end counts in its parent's join.
    pub fn mark(&self) -> Mark {
        match self.state {
            State::Succeeded => Mark::Succeeded,
            _ if self.ties().skipped => Mark::Skipped,
            State::Expired => Mark::Expired,
            _ => Mark::Failed,
        }
    }
}

/// The state of a waiting task whose wait is over. Without a delivery in hand, the wait stays in
/// the state until a wake-up has been written.
pub fn woken(state: &StateRecord, has_delivery: bool, now: Time) -> StateRecord {
    let mut next = state.clone();
    (next.state, next.at, next.not_before) = (State::Queued, now, None);
    let ties = next.ties_mut();
    ties.times.stop_waiting(now);
    ties.wait.take_if(|_| has_delivery);
    next
}

pub fn backstop(state: &StateRecord, now: Time) -> Time {
    now + now.since(state.ties().times.parked_at.unwrap_or(now)).clamp(BACKSTOP.0, BACKSTOP.1)
}

/// When the delivery of a task that has ended comes back, while a person or a compensation holds
/// up its follow-ups. Whoever finishes those has no delivery to ack, and may die halfway.
pub fn recheck(state: &StateRecord, now: Time) -> Time {
    now + now.since(state.at).clamp(Duration::from_secs(1), BACKSTOP.1)
}

/// The state once the holder of `fence` is known to have stopped, if that is news.
pub fn stopped(state: &StateRecord, fence: u64) -> Option<StateRecord> {
    state.ties().unstopped.filter(|(holder, _)| *holder == fence)?;
    let mut next = state.clone();
    next.ties_mut().unstopped = None;
    Some(next)
}

/// The state of a task that has ended, once it is cancelled all the same, if that changes anything.
/// One that succeeded loses its children, and one that might have run again won't.
pub fn disowned(state: &StateRecord) -> Option<StateRecord> {
    let ties = state.ties();
    let stage = match ties.after {
        _ if ties.disowned => return None,
        Some(Stage::Deciding | Stage::Retrying) => Stage::Deciding,
        _ if state.state == State::Succeeded && (ties.has.spawns || ties.handoff.is_some()) => {
            Stage::Closing
        }
        _ => return None,
    };
    let mut next = state.at_stage(Some(stage));
    next.ties_mut().disowned = true;
    Some(next)
}

/// The state to write before a retry, so that no undo can begin beside it.
pub fn before_retry(task: &StoredTask, state: &StateRecord) -> Result<Option<StateRecord>> {
    match state.stage() {
        Some(Stage::Deciding) => Ok(Some(state.at_stage(Some(Stage::Retrying)))),
        Some(Stage::Retrying) => Ok(None),
        _ if state.undoes() => {
            let message = format!(
                "cannot retry {}: its steps have been undone; submit it again in a new scope",
                task.id()
            );
            Err(Error::new(ErrorKind::WrongState, message))
        }
        _ => Ok(None),
    }
}

/// Refuses to retry by hand what only its run may repeat.
pub fn check_retriable(
    task: &StoredTask,
    state: &StateRecord,
    parent: Option<&StateRecord>,
) -> Result<()> {
    let is_member = task.link().is_some_and(|link| matches!(link.role, Role::Member { .. }));
    let counted = is_member && state.is_settled() && state.state != State::Succeeded;
    let why = match parent {
        _ if is_internal(task.id().as_str()) && task.link().is_some() => {
            "retry the task that waits for it"
        }
        Some(parent) if counted && !parent.state.is_final() => {
            "its parent has counted its end and goes on; retry the parent if that fails"
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::WrongState, format!("cannot retry {}: {why}", task.id())))
}
