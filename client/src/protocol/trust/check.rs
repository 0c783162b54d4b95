//! A result that must be checked is only proposed. Its task waits, and then succeeds or runs again.

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};

use super::brief::{InputRecord, Source};
use super::said;
use super::testimony::{Acceptance, Testimony};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::Unknown;
use crate::protocol::limits::{REASON_BYTES_MAX, SMALL_CONTENT_BYTES_MAX};
use crate::protocol::payload::Body;
use crate::protocol::run::after;
use crate::protocol::run::link::{Kin, Role};
use crate::protocol::run::ties::{Until, Wait};
use crate::protocol::task::history::{Cause, Failed, shorten};
use crate::protocol::task::lifecycle::end;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;

/// The name of the input in which a verifier finds the result.
pub const RESULT_INPUT: &str = "result";

/// Who must accept a task's result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Caller,
    Verifier(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposed {
    pub result: Body,
    pub holder: String,
    pub started_at: Time,
}

/// What a verifier's handler returns. In JSON it is `{"accept": false, "reason": "…"}`; a plain
/// `true` or `false` will do too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Review {
    /// Whether the result counts.
    pub accept: bool,
    /// Why not. The next attempt is told this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Review {
    /// Lets the result count.
    pub fn accept() -> Self {
        Self { accept: true, reason: None }
    }

    /// Has the task run again, if it has attempts left.
    pub fn reject(reason: impl std::fmt::Display) -> Self {
        Self {
            accept: false,
            reason: Some(shorten(&reason.to_string(), SMALL_CONTENT_BYTES_MAX / 8)),
        }
    }

    pub(crate) fn parse(body: &Body) -> Result<Self> {
        let plain = serde_json::from_slice(&body.data).map(|accept| Self { accept, reason: None });
        let object =
            || serde_json::from_slice(&body.data).ok().filter(|_| body.data.starts_with(b"{"));
        let fits = body.blob.is_none() && body.data.len() <= SMALL_CONTENT_BYTES_MAX;
        plain.ok().or_else(object).filter(|_| fits).ok_or_else(|| {
            Error::invalid(r#"a verifier must return true, false or {"accept": false, "reason": "…"}, in at most 8 KiB"#)
        })
    }
}

/// The verifier's task for one proposed result.
pub fn kin(task: &Kin, verifier: &str, fence: u64, result: &Body) -> Kin {
    task.derive(verifier, "check", &HEXLOWER.encode(&said::content(result)), fence)
}

impl StateRecord {
    /// The result that waits for its check.
    pub fn proposal(&self) -> Option<&Proposed> {
        self.ties.as_ref()?.proposed.as_deref().filter(|_| self.state == State::Waiting)
    }
}

/// The verifier's task for the latest result that was proposed and not yet decided on, and its role.
pub fn review_of(task: &StoredTask, state: &StateRecord) -> Option<(Kin, Role)> {
    let Some(Check::Verifier(verifier)) = &task.submission.policy.check else { return None };
    let proposed = state.ties().proposed.as_deref()?;
    let from = Source::Result {
        testimony: Testimony::of_state(task, state),
        worker: Some(proposed.holder.clone()),
    };
    let result = Box::new(InputRecord {
        name: RESULT_INPUT.to_owned(),
        content: proposed.result.clone(),
        from,
    });
    Some((
        kin(&task.kin(), verifier, state.fence, &proposed.result),
        Role::Check { fence: state.fence, result },
    ))
}

/// Whether the attempt under `fence` is known to have had its result rejected.
pub fn was_rejected(state: &StateRecord, fence: u64) -> bool {
    state
        .history
        .0
        .iter()
        .any(|failed| failed.fence == fence && Cause::parse(&failed.cause) == Cause::Rejected)
}

/// The proposal of the attempt under `fence`. `None` if it has been decided on in this way already.
pub fn pending<'a>(
    task: &StoredTask,
    state: &'a StateRecord,
    fence: u64,
    accept: bool,
) -> Result<Option<&'a Proposed>> {
    let accepted = state.fence == fence && state.state == State::Succeeded;
    let why = match state.proposal().filter(|_| state.fence == fence) {
        _ if task.submission.policy.check.is_none() => "it was not submitted to be checked",
        Some(proposed) => return Ok(Some(proposed)),
        None if accept && accepted || !accept && was_rejected(state, fence) => return Ok(None),
        None if accepted => "it has been accepted",
        None if was_rejected(state, fence) => "it has been rejected",
        None => "no such result waits for a check",
    };
    Err(Error::new(
        ErrorKind::WrongState,
        format!("cannot decide on the result of {} under fence {fence}: {why}", task.id()),
    ))
}

pub fn accept(
    task: &StoredTask,
    state: &StateRecord,
    proposed: &Proposed,
    acceptance: Acceptance,
    now: Time,
) -> StateRecord {
    let testimony = Testimony { accepted: Some(acceptance), ..Testimony::of_state(task, state) };
    let (mut next, by) = (state.clone(), Some(proposed.holder.clone()));
    next.ties_mut().proposed = None;
    next = end(task, next, State::Succeeded, Ok(proposed.result.clone()), by, now);
    next.testimony = Some(Box::new(testimony));
    next
}

/// Fails the attempt that proposed. The task is queued with its wake-up still to be written.
pub fn reject(
    task: &StoredTask,
    state: &StateRecord,
    proposed: &Proposed,
    reason: &str,
    now: Time,
) -> StateRecord {
    let (mut next, policy) = (state.clone(), &task.submission.policy);
    (next.testimony, next.ties_mut().proposed) = (None, None);
    next.history.push(Failed {
        generation: state.generation,
        attempt: state.attempts,
        fence: state.fence,
        holder: proposed.holder.clone(),
        started_at: proposed.started_at,
        ended_at: now,
        cause: Cause::Rejected.to_string(),
        reason: shorten(reason, REASON_BYTES_MAX),
        unknown: Unknown::new(),
    });
    if state.attempts >= policy.attempts {
        return end(task, next, State::Failed, Err(reason.to_owned()), None, now);
    }
    next = after::woken(&next, false, now);
    next.ties_mut().wait = Some(Wait(Until::Time(now)));
    next.not_before = Some((now + policy.backoff(state.attempts, 0)).min(task.record.deadline));
    next
}

/// Why the task's last result was rejected, if one was.
pub fn last_rejection(task: &StoredTask, state: &StateRecord) -> Option<String> {
    let rejected =
        state.history.0.iter().rfind(|failed| Cause::parse(&failed.cause) == Cause::Rejected);
    let redone =
        || task.link().filter(|link| matches!(link.role, Role::Member { .. }))?.hop.as_ref();
    rejected.map(|failed| failed.reason.clone()).or_else(|| redone().map(|hop| hop.reason.clone()))
}

/// The check of a task that `giver` hands off to, which cannot be weaker than its own.
pub fn handed_on(giver: &StoredTask, wanted: Option<&Check>) -> Result<Option<Check>> {
    let role = giver.link().map(|link| &link.role);
    match (&giver.submission.policy.check, wanted) {
        _ if matches!(role, Some(Role::Ballot { .. })) => {
            Err(Error::invalid("a voter cannot hand its ballot off"))
        }
        (Some(Check::Caller), _) => {
            Err(Error::invalid("a task whose caller checks its result cannot hand off"))
        }
        (Some(own), Some(other)) if own != other => {
            Err(Error::invalid("a handoff keeps the verifier of the task that hands off"))
        }
        (own, wanted) => Ok(own.as_ref().or(wanted).cloned()),
    }
}
