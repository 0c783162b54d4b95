//! Every change of a task's state.
//!
//! Each function takes the state as last seen and returns the record to swap in for it. If the
//! swap is refused, the caller asks again with the state that it found instead.

use std::time::Duration;

use super::history::{Cause, Failed, shorten};
use super::record::{Nonce, StoredTask};
use super::state::{Current, HeldPermit, Lease, Outcome, State, StateRecord};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Unknown};
use crate::protocol::limits::REASON_BYTES_MAX;
use crate::protocol::payload::Body;
use crate::protocol::run::after;
use crate::protocol::run::question::Answerer;
use crate::protocol::run::ties::{HandedOff, Until, Wait};
use crate::protocol::time::{Time, spell};
use crate::protocol::trust::check::Proposed;
use crate::protocol::trust::count;
use crate::protocol::trust::testimony::Testimony;
#[cfg(test)]
use crate::sim::{Protection, lacks};

/// Bounds on how long a holder gets to renew once the broker is back. The least covers one
/// repeated request.
const OUTAGE_GRACE: (Duration, Duration) = (Duration::from_millis(1500), Duration::from_secs(5));

/// Covers the differences between the brokers' clocks.
const RETENTION_MARGIN: Duration = Duration::from_secs(60);

/// A worker that has a delivery and a free slot.
#[derive(Clone, Debug)]
pub struct Claimant<'a> {
    pub holder: &'a str,
    pub lease: Duration,
    pub ack: &'a str,
    pub permits: &'a [HeldPermit],
    /// Since when the broker has answered this worker without a break.
    pub reachable_since: Time,
    /// Whether the state's lease is that of an attempt which this same worker is still running.
    pub holds_it: bool,
}

/// What to do about a delivery.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Write this running state, then start the handler.
    Claim(StateRecord),
    /// Write this final state, then decide again.
    Settle(StateRecord),
    /// Have the delivery come back at this time.
    Park(Time),
    /// It is waiting, or has follow-ups to do.
    Tend,
    /// The generation is over.
    Ack,
}

/// How the holder's attempt ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Done(Body),
    Failed(Cause, String),
    /// Run again after this long, with the attempt refunded.
    Postponed(Duration),
    /// Run again once this is over, with the attempt refunded.
    Parked(Wait),
    /// Never run again, but end as this successor does.
    HandedOff(Box<HandedOff>),
}

impl Verdict {
    /// Whether the attempt is known to act no more. One that was abandoned may only be cut off.
    pub fn shows_a_stop(&self) -> bool {
        !matches!(self, Self::Failed(Cause::LeaseLost, _))
    }
}

/// Gives a task back that its holder did not run, or did not get to finish.
pub const HAND_BACK: Verdict = Verdict::Postponed(Duration::ZERO);

/// Why a handler is told to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// Someone cancelled the task.
    Cancelled,
    /// The task's deadline passed.
    Expired,
    /// The attempt outlasted its timeout, or reported no progress for too long.
    TimedOut,
    /// The lease ran out and the task has moved on, so this attempt's fence is stale. Or a permit
    /// that the task runs under was lost.
    LeaseLost,
    /// The worker is shutting down and has waited as long as it may.
    Shutdown,
    /// A step or the run has failed the task: an outcome is unknown, an input changed, a child
    /// expired or the budget is spent.
    Halted,
    /// Another process has parked the task, or handed it off, under this attempt's fence.
    Parked,
}

pub fn renewal_interval(lease: Duration) -> Duration {
    lease / 3
}

/// A delivery is only a wake-up: the state decides what happens.
pub fn on_delivery(
    task: &StoredTask,
    current: &Current,
    claimant: &Claimant<'_>,
    now: Time,
) -> Step {
    if current.record.state.is_final() {
        return match current.record.stage() {
            #[cfg(test)]
            Some(_) if lacks(Protection::FollowUpReplay) => Step::Ack,
            Some(_) => Step::Tend,
            None if would_age_out_first(task, current) => Step::Settle(current.record.clone()),
            None => Step::Ack,
        };
    }
    if let Some(ended) = overdue(task, current, now) {
        return Step::Settle(ended);
    }
    let state = &current.record;
    let due = match &state.lease {
        None if state.state == State::Waiting => return Step::Tend,
        Some(_) if claimant.holds_it => now + claimant.lease,
        Some(lease) => {
            let grace = renewal_interval(lease.ttl_ms.get()).clamp(OUTAGE_GRACE.0, OUTAGE_GRACE.1);
            lease.expires_at.max(claimant.reachable_since + grace)
        }
        None => wake_at(task, state),
    };
    if now < due {
        return Step::Park(due.min(task.record.deadline));
    }
    let mut next = state.clone();
    if let Some(lease) = &state.lease {
        let reason =
            format!("the lease of {} ran out: it died, froze or was cut off", lease.holder);
        close_attempt(&mut next, Cause::LeaseLost, &reason, now);
        if next.attempts >= task.submission.policy.attempts {
            return Step::Settle(end(task, next, State::Failed, Err(reason), None, now));
        }
    }
    next.state = State::Running;
    next.at = now;
    next.attempts = next.attempts.saturating_add(1);
    next.fence = now.next_fence(next.fence);
    next.not_before = None;
    next.progress = None;
    if next.ties.is_some() || task.submission.is_in_a_run() {
        let ties = next.ties_mut();
        ties.wait = None;
        ties.times.claimed_at.get_or_insert(now);
    }
    next.ack = Some(claimant.ack.to_owned());
    next.lease = Some(Lease {
        holder: claimant.holder.to_owned(),
        started_at: now,
        expires_at: now + claimant.lease,
        ttl_ms: claimant.lease.into(),
        claim: None,
        reports: 0,
        permits: claimant.permits.to_vec(),
        unknown: Unknown::new(),
    });
    Step::Claim(next)
}

/// When an unfinished task next needs a worker's attention.
pub fn wake_at(task: &StoredTask, state: &StateRecord) -> Time {
    let due = match &state.lease {
        Some(lease) => lease.expires_at,
        None if state.state == State::Waiting => task.record.deadline,
        None => state.not_before.unwrap_or_default(),
    };
    due.min(task.record.deadline)
}

/// The final state that whoever notices must write: past the deadline, or over a damaged state.
///
/// A damaged state fails the task, because the task may already have run to its end.
pub fn overdue(task: &StoredTask, current: &Current, now: Time) -> Option<StateRecord> {
    let state = &current.record;
    if let Some(damage) = &current.damage {
        return Some(end(task, state.clone(), State::Failed, Err(damage.to_string()), None, now));
    }
    if state.state.is_final() || now < task.record.deadline {
        return None;
    }
    if let Some(default) = task.link().and_then(|link| link.question.as_ref()?.default.clone()) {
        return Some(answer(task, state, default, Answerer::Default, None, now));
    }
    let span = spell(task.record.deadline.since(task.record.queued_at));
    if task.submission.policy.vote.is_some() {
        return Some(count::no_quorum(task, state, &format!("the deadline of {span} passed"), now));
    }
    let mut next = state.clone();
    let mut reason = format!("the deadline of {span} passed");
    close_attempt(&mut next, Cause::Expired, &reason, now);
    if state.attempts == 0 {
        reason.push_str(" before any attempt was made");
    } else if state.proposal().is_some() {
        reason.push_str(" before its result was checked");
    }
    Some(end(task, next, State::Expired, Err(reason), None, now))
}

/// Whether the lack of a state may mean that the retention has removed it, outcome and all. The
/// task's own record goes first, so finding that still there shows otherwise.
pub fn may_have_aged_out(task: &StoredTask, current: &Current, now: Time) -> bool {
    current.revision == 0 && task.revision > 0 && now >= task.record.deadline
}

/// Whether a write would be the first of its generation, and not simply the first under its id. A
/// restore may have lost that generation, and the write would then spoil the state of another.
pub fn starts_anew(task: &StoredTask, current: &Current) -> bool {
    let is_first = current.record.writer == Nonce::default();
    is_first && task.revision > 0 && (current.revision > 0 || task.record.generation > 1)
}

/// Whether the task's record may be gone by now. A state that is found then may have been written
/// by a process that stalled until the real one had gone too.
pub fn is_near_retention(task: &StoredTask, retention: Duration, now: Time) -> bool {
    task.revision > 0 && now + RETENTION_MARGIN >= task.record.queued_at + retention
}

/// Whether a final state must be written again, since the retention would remove it before the
/// task. That is so after a late wake-up, and for a child that was made after its end.
pub fn would_age_out_first(task: &StoredTask, current: &Current) -> bool {
    current.revision < task.revision
}

/// `None` if the task is already cancelled.
pub fn cancel(task: &StoredTask, current: &Current, now: Time) -> Result<Option<StateRecord>> {
    match current.record.state {
        State::Cancelled => Ok(None),
        state if state.is_final() => Err(Error::new(
            ErrorKind::WrongState,
            format!("cannot cancel {}: it has already {state}", task.id()),
        )),
        _ => Ok(abort(task, &current.record, Cause::Cancelled, "cancelled on request", now)),
    }
}

/// Ends the task over the head of any holder. `None` if it has ended already.
pub fn abort(
    task: &StoredTask,
    state: &StateRecord,
    cause: Cause,
    reason: &str,
    now: Time,
) -> Option<StateRecord> {
    let mut next = (!state.state.is_final()).then(|| state.clone())?;
    close_attempt(&mut next, cause, reason, now);
    let ending = if cause == Cause::Cancelled { State::Cancelled } else { State::Failed };
    Some(end(task, next, ending, Err(reason.to_owned()), None, now))
}

/// Ends an open question.
pub fn answer(
    task: &StoredTask,
    state: &StateRecord,
    answer: Body,
    answerer: Answerer,
    by: Option<String>,
    now: Time,
) -> StateRecord {
    let mut next = state.clone();
    next.ties_mut().answerer = Some(answerer);
    end(task, next, State::Succeeded, Ok(answer), by, now)
}

/// Ends a join as its shared task has, or a task as the one that it handed off to has.
pub fn mirror(
    task: &StoredTask,
    state: &StateRecord,
    other: Outcome,
    mut testimony: Testimony,
    now: Time,
) -> StateRecord {
    let mut next = state.clone();
    testimony.witnesses.clear();
    if let Some(handoff) = &mut next.ties_mut().handoff {
        handoff.submission.clear();
        testimony.of = task.kin();
        testimony.legs.insert(0, handoff.leg(state));
    }
    let why = || format!("{} is {}: {}", other.id, other.state, other.error.unwrap_or_default());
    let ending = match other.state {
        // A shared task's deadline is not that of the join.
        State::Expired if state.ties().handoff.is_some() => State::Expired,
        State::Succeeded => State::Succeeded,
        _ => State::Failed,
    };
    next = end(task, next, ending, other.result.ok_or_else(why), other.by, now);
    next.testimony = (ending == State::Succeeded).then(|| Box::new(testimony));
    next
}

/// The lease that `fence` holds, or why it holds none.
///
/// An expired lease still counts: while nobody has taken over, its holder may carry on.
pub fn held(current: &Current, fence: u64) -> Result<&Lease, StopReason> {
    let state = &current.record;
    let halted = |last: &Failed| last.fence == fence && Cause::parse(&last.cause).is_halt();
    match (&state.lease, state.state) {
        (Some(lease), _) if state.fence == fence => Ok(lease),
        #[cfg(test)]
        (Some(lease), _) if lacks(Protection::FenceCheck) => Ok(lease),
        (_, State::Cancelled) => Err(StopReason::Cancelled),
        (_, State::Expired) => Err(StopReason::Expired),
        (_, State::Failed) if state.history.0.last().is_some_and(halted) => Err(StopReason::Halted),
        (_, State::Waiting) if state.fence == fence => Err(StopReason::Parked),
        // A quick successor may have ended the task before its giver's worker looks.
        _ if state.fence == fence && state.ties().handoff.is_some() => Err(StopReason::Parked),
        _ => Err(StopReason::LeaseLost),
    }
}

/// When the running attempt times out, if it ever does, and what its failure then says.
pub fn time_limit(task: &StoredTask, state: &StateRecord) -> Option<(Time, String)> {
    let limit = task.submission.policy.attempt_timeout_ms?.get();
    let reason = format!("the attempt timed out after {}", spell(limit));
    Some((state.lease.as_ref()?.started_at + limit, reason))
}

pub fn renew(current: &Current, fence: u64, now: Time) -> Result<StateRecord, StopReason> {
    let lease = held(current, fence)?;
    let expires_at = lease.expires_at.max(now + lease.ttl_ms.get());
    let lease = Some(Lease { expires_at, ..lease.clone() });
    let mut next = current.record.clone();
    (next.lease, next.at) = (lease, now);
    Ok(next)
}

/// Ends the attempt that `fence` holds. `jitter` is a random number.
pub fn finish(
    task: &StoredTask,
    current: &Current,
    fence: u64,
    verdict: &Verdict,
    now: Time,
    jitter: u16,
) -> Result<StateRecord, StopReason> {
    held(current, fence)?;
    let policy = &task.submission.policy;
    let mut next = current.record.clone();
    let pause = match verdict {
        Verdict::Done(result) => {
            let lease = take_lease(&mut next, now);
            if let Some(Lease { holder, started_at, .. }) =
                lease.clone().filter(|_| policy.check.is_some())
            {
                next.ties_mut().proposed =
                    Some(Box::new(Proposed { result: result.clone(), holder, started_at }));
                return Ok(park(next, now));
            }
            let by = lease.map(|lease| lease.holder);
            return Ok(end(task, next, State::Succeeded, Ok(result.clone()), by, now));
        }
        Verdict::Failed(cause, reason) => {
            close_attempt(&mut next, *cause, reason, now);
            if !cause.allows_retry() || next.attempts >= policy.attempts {
                return Ok(end(task, next, State::Failed, Err(reason.clone()), None, now));
            }
            match cause {
                Cause::LeaseLost => Duration::ZERO,
                _ => policy.backoff(next.attempts, jitter),
            }
        }
        Verdict::Postponed(pause) => {
            next.attempts = next.attempts.saturating_sub(1);
            *pause
        }
        Verdict::Parked(wait) => {
            next.attempts = next.attempts.saturating_sub(1);
            next.ties_mut().wait = Some(wait.clone());
            if let Until::Time(time) = wait.0 {
                next.not_before = Some(time);
            }
            return Ok(park(next, now));
        }
        Verdict::HandedOff(handoff) => {
            next.ties_mut().handoff = Some((**handoff).clone());
            next.progress = None;
            return Ok(park(next, now));
        }
    };
    next.state = State::Queued;
    next.at = now;
    take_lease(&mut next, now);
    next.not_before = Some((now + pause).min(task.record.deadline));
    Ok(next)
}

fn park(mut next: StateRecord, now: Time) -> StateRecord {
    take_lease(&mut next, now);
    (next.state, next.at, next.ties_mut().times.parked_at) = (State::Waiting, now, Some(now));
    next
}

fn take_lease(state: &mut StateRecord, now: Time) -> Option<Lease> {
    let lease = state.lease.take()?;
    if let Some(ties) = &mut state.ties {
        ties.times.work(lease.started_at, now);
    }
    Some(lease)
}

/// Whether a write is worth a notice.
///
/// A submitter that named a listener cares only for the end, so its task's claim is announced late,
/// with the first renewal, or never.
pub fn is_news(task: &StoredTask, before: &StateRecord, after: &StateRecord) -> bool {
    match (&before.lease, &after.lease) {
        (None, Some(_)) => task.record.listener.is_none(),
        (Some(lease), Some(_)) => {
            let first_renewal = before.at == lease.started_at;
            first_renewal || before.fence != after.fence || before.progress != after.progress
        }
        (Some(_), None) => true,
        (None, None) => before.state != after.state || before.ties().poll != after.ties().poll,
    }
}

/// Moves the running attempt, if there is one, into the history.
fn close_attempt(state: &mut StateRecord, cause: Cause, reason: &str, now: Time) {
    let Some(lease) = take_lease(state, now) else { return };
    let unasked =
        matches!(cause, Cause::Cancelled | Cause::Expired | Cause::TimedOut | Cause::LeaseLost)
            || cause.is_halt();
    if unasked && state.ties().has.undos {
        state.ties_mut().unstopped = Some((state.fence, lease.expires_at));
    }
    state.history.push(Failed {
        generation: state.generation,
        attempt: state.attempts,
        fence: state.fence,
        holder: lease.holder,
        started_at: lease.started_at,
        ended_at: now,
        cause: cause.to_string(),
        reason: shorten(reason, REASON_BYTES_MAX),
        unknown: Unknown::new(),
    });
}

pub fn end(
    task: &StoredTask,
    mut next: StateRecord,
    state: State,
    said: Result<Body, String>,
    by: Option<String>,
    now: Time,
) -> StateRecord {
    let outcome = Outcome {
        id: task.id().clone(),
        incarnation: next.incarnation,
        generation: next.generation,
        state,
        error: said.as_ref().err().map(|reason| shorten(reason, REASON_BYTES_MAX)),
        by,
        result: said.ok(),
    };
    take_lease(&mut next, now);
    next.state = state;
    next.at = now;
    next.not_before = None;
    next.ack = None;
    next.testimony = None;
    next.outcome = Some(codec::encode(&outcome));
    after::note(task, &mut next, now);
    next
}
