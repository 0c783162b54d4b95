//! An attempt's span. It is kept in the task's state, so that any process which acts under the
//! fence can name it as a parent, and whichever process ends the attempt can record it.

use serde::{Deserialize, Serialize};

use super::context::{self, TraceContext};
use crate::protocol::run::is_zero;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptSpan {
    /// The attempt's. A worker that records no spans leaves an earlier attempt's span in place.
    pub fence: u64,
    #[serde(default, deserialize_with = "context::stored")]
    pub context: Option<TraceContext>,
    /// The id of its parent span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<u64>,
    /// Whether some process has taken it upon itself to record the span.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub recorded: bool,
}

/// How an attempt ended. It has none of the handler's words, which may quote the payload.
#[derive(Debug, PartialEq)]
pub struct Ending {
    pub outcome: &'static str,
    /// The cause, unless the attempt went as its handler or its owner meant it to.
    pub error: Option<String>,
}

impl StateRecord {
    /// The span of the latest attempt, if it has one.
    fn own_span(&self) -> Option<&AttemptSpan> {
        self.span.as_deref().filter(|span| span.fence == self.fence)
    }

    fn is_held_under(&self, fence: u64) -> bool {
        self.lease.is_some() && self.fence == fence
    }
}

/// The trace that the task is in. That of a task which came with none begins with an attempt.
pub fn of_task<'a>(task: &'a StoredTask, state: &'a StateRecord) -> Option<&'a TraceContext> {
    task.submission.trace.as_ref().or_else(|| state.span.as_ref()?.context.as_ref())
}

/// The context of the latest attempt and of all that it makes: its span, or else the task's context.
pub fn within(task: &StoredTask, state: &StateRecord) -> Option<TraceContext> {
    let own = state.own_span().and_then(|span| span.context.as_ref());
    own.or_else(|| of_task(task, state)).cloned()
}

/// Whether going from one state to the other begins an attempt.
pub fn begins(before: &StateRecord, after: &StateRecord) -> bool {
    after.lease.is_some() && !before.is_held_under(after.fence)
}

/// The span that going from one state to the other ends, unless it is being recorded elsewhere.
pub fn ended<'a>(before: &'a StateRecord, after: &StateRecord) -> Option<&'a AttemptSpan> {
    let span = before.own_span().filter(|span| !span.recorded)?;
    (before.lease.is_some() && !after.is_held_under(span.fence)).then_some(span)
}

/// For a holder that finds that another process has written `found`: whether its span is still to
/// be recorded, as it is when that process records none.
pub fn is_left_over(held: &StateRecord, found: &StateRecord) -> bool {
    ended(held, found).is_some() && found.span == held.span
}

/// How the attempt under `fence` ended, going by a state after it.
pub fn ending(fence: u64, after: &StateRecord) -> Ending {
    let failed = after.history.0.iter().rfind(|failed| failed.fence == fence);
    let (outcome, error) = match (failed, after.state) {
        (Some(failed), _) if failed.cause == "cancelled" => ("cancelled", None),
        (Some(failed), _) => ("failed", Some(failed.cause.clone())),
        _ if after.ties().handoff.is_some() => ("handed_off", None),
        _ if after.proposal().is_some() => ("proposed", None),
        (None, State::Succeeded) => ("succeeded", None),
        (None, State::Waiting) => ("parked", None),
        (None, _) => ("postponed", None),
    };
    Ending { outcome, error }
}
