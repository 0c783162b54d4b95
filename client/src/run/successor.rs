//! What follows a handoff: making the successor, and ending as it has ended.

use std::sync::Arc;
use std::time::Duration;

use super::questions;
use super::tend::{By, FAILURE_PAUSE, Next, tend};
use crate::error::{Error, Result};
use crate::protocol::codec;
use crate::protocol::run::after;
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle;
use crate::protocol::task::record::{StoredTask, Submission};
use crate::protocol::task::state::StateRecord;
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::testimony::Testimony;
use crate::store::{Seen, Store};

/// The task that this one has handed off to. It is made if the handoff has not got that far.
pub(super) async fn successor(store: &Store, seen: &Seen) -> Result<Option<Seen>> {
    let Some(handoff) = &seen.current.record.ties().handoff else { return Ok(None) };
    let found = store.find(&handoff.to).await?;
    match codec::decode_part::<Submission>(&handoff.submission) {
        Ok(submission) if found.is_none() && submission.id == handoff.to => {
            let mut task = StoredTask::new(submission, Duration::ZERO, None);
            task.record.author = handoff.proof.clone();
            store.ensure(task).await.map(Some)
        }
        _ => Ok(found),
    }
}

/// Ends a task that has handed off as its successor has ended.
pub(super) async fn follow(store: &Arc<Store>, seen: &Seen, by: By) -> Result<Next> {
    let (task, state) = (&seen.task, &seen.current.record);
    if let Some(next) = questions::pass_all(store, seen).await? {
        return Ok(Next::write(next));
    }
    let Some(successor) = successor(store, seen).await? else {
        let failed = lifecycle::abort(
            task,
            state,
            Cause::GaveUp,
            "the task that it handed off to is gone",
            store.now(),
        );
        return Ok(failed.map_or(Next::Done, Next::write));
    };
    if successor.current.record.flags.is_empty() {
        store.flag_made(seen, || vec![successor.task.id().clone()]).await?;
    }
    let other = &successor.current.record;
    if let Some(outcome) = other.outcome()?.filter(|_| other.is_settled()) {
        let result = outcome.result.clone();
        let next = lifecycle::mirror(
            task,
            state,
            outcome,
            Testimony::of_state(&successor.task, other),
            store.now(),
        );
        let Some(result) = result else { return Ok(Next::write(next)) };
        // The result becomes this task's, so its own subject's policy holds too.
        let passes = async {
            if store.requires_signatures() {
                store.judge(|judge| judge.statement(task, &next, NOW))?;
            }
            if store
                .charter()
                .rules
                .find(task.ruled_by(), NOW, |rule| &rule.result_schema)
                .is_some()
                && task.submission.event.is_none()
            {
                store.check_result(task.ruled_by(), NOW, &store.unpack(&result).await?).await?;
            }
            Ok::<_, Error>(())
        };
        return match Box::pin(passes).await {
            Err(cause) if !cause.is_circumstantial() => {
                let reason =
                    format!("the result of {} does not count here: {cause}", successor.task.id());
                Ok(lifecycle::abort(task, state, Cause::GaveUp, &reason, store.now())
                    .map_or(Next::Done, Next::write))
            }
            passed => passed.map(|()| Next::write(next)),
        };
    }
    let By::Delivery { sweep } = by else { return Ok(Next::Until(task.record.deadline)) };
    let due = match sweep && other.state.is_final() {
        true => tend(store, successor, By::Other).await?.unwrap_or_default(),
        false => successor.task.record.deadline,
    };
    let now = store.now();
    Ok(Next::Until(if due > now {
        due.min(after::backstop(state, now))
    } else {
        now + FAILURE_PAUSE
    }))
}

/// Records that someone has the outcome of a task that handed off. That may fail unnoticed.
pub(crate) async fn note_fetched(store: &Store, seen: &Seen) {
    let is_news = |state: &StateRecord| {
        state.state.is_final()
            && state.ties().handoff.is_some()
            && state.ties().times.fetched_at.is_none()
    };
    // Writing the state again has it judged by today's policy.
    let stands = || {
        !store.requires_signatures()
            || store.judge(|judge| judge.statement(&seen.task, &seen.current.record, NOW)).is_ok()
    };
    if is_news(&seen.current.record) && stands() {
        let note = |_: &_, state: &StateRecord| {
            let mut next = state.clone();
            next.ties_mut().times.fetched_at = Some(store.now());
            Ok(Some(next).filter(|_| is_news(state)))
        };
        _ = Box::pin(store.change(&mut seen.clone(), note)).await;
    }
}
