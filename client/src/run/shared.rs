//! A join: the child that stands for a shared task in a run that doesn't own it.

use std::collections::HashSet;
use std::sync::Arc;

use super::lineage;
use super::tend::{By, Next, tend};
use crate::error::{ErrorKind, Result};
use crate::protocol::payload::Body;
use crate::protocol::run::spawn::Pointer;
use crate::protocol::subject::is_internal;
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::testimony::Testimony;
use crate::protocol::trust::{said, untrusted};
use crate::store::{Seen, Store};

/// Makes the join known to its shared task, and ends it when that has ended.
pub(super) async fn follow(store: &Arc<Store>, seen: &Seen) -> Result<Next> {
    let (task, state) = (&seen.task, &seen.current.record);
    let fail = |reason: String| {
        Ok(lifecycle::abort(task, state, Cause::GaveUp, &reason, store.now())
            .map_or(Next::Done, Next::write))
    };
    let Some(id) = task.link().and_then(|link| link.shared.as_ref()) else { return Ok(Next::Done) };
    if !state.ties().delivered {
        store.point(Pointer::WAITER, id, task.id()).await?;
    }
    let Some(mut shared) = store.find(id).await? else {
        return fail(format!("the shared task {id} is gone"));
    };
    let note = |_: &_, state: &StateRecord| {
        let mut next = state.clone();
        let known = std::mem::replace(&mut next.ties_mut().has.waiters, true);
        Ok(Some(next).filter(|_| !known && !state.is_settled()))
    };
    store.change(&mut shared, note).await?;
    let other = &shared.current.record;
    if let Some(mut outcome) = other.outcome()?.filter(|_| other.is_settled()) {
        // The shared task's blob is older than this join, and would go first.
        if let Some(result) = outcome.result.as_mut().filter(|result| result.blob.is_some()) {
            *result = match store.unpack(result).await {
                Err(cause) if cause.kind() == ErrorKind::Corrupt => {
                    return fail(format!("the result of {id}: {cause}"));
                }
                content => store.pack(task.id(), &content?).await?,
            };
        }
        let testimony = Testimony::of_state(&shared.task, other);
        let next = lifecycle::mirror(task, state, outcome, testimony, store.now());
        return Ok(Next::write(store.with_flags_of(&shared, task, next)));
    }
    if state.ties().delivered && other.ties().has.waiters {
        return Ok(Next::Until(
            shared.task.record.deadline.max(store.now() + super::tend::FAILURE_PAUSE),
        ));
    }
    // Two tasks that join each other at once both passed the first check. Each has made itself
    // known by now, so at least one of them fails this one.
    if let Some(parent) = store.find_parent(task).await? {
        match lineage::check_joins(store, &parent.task, &HashSet::from([id.clone()])).await {
            Err(cause) if cause.kind() == ErrorKind::Loop => return fail(cause.to_string()),
            checked => checked?,
        }
    }
    let mut next = state.clone();
    next.ties_mut().delivered = true;
    Ok(Next::write(next))
}

/// Compares a join's result with its shared task's, while that is retained. Only that task's own
/// records show which checks the result had to pass. After that, today's policy must allow its author.
pub(crate) async fn confirm(
    store: &Store,
    join: &StoredTask,
    state: &StateRecord,
    result: &Body,
) -> Result<()> {
    let shared = join.link().and_then(|link| link.shared.as_ref());
    let Some(id) = shared.filter(|_| store.charter().requires_signatures()) else { return Ok(()) };
    let testimony = Testimony::of_state(join, state);
    let Some(seen) = store.find_kin(&testimony.of).await? else {
        // A vote's or a question's result is signed by whoever stored it, so that shows nothing.
        let signed =
            store.judge(|judge| judge.result(&testimony, id.subject(), result, NOW).map(drop));
        return if is_internal(id.as_str()) {
            Err(untrusted(format!("{id} is gone, so its result cannot be confirmed")))
        } else {
            signed
        };
    };
    match seen.current.record.outcome()?.and_then(|outcome| outcome.result) {
        Some(own) if said::content(&own) == said::content(result) => Ok(()),
        _ => Err(untrusted(format!("the result in {} is not that of {id}", join.id()))),
    }
}

pub(super) async fn tell_waiters(store: &Arc<Store>, seen: &Seen) -> Result<()> {
    let mut cursor = 0;
    while seen.current.record.ties().has.waiters
        && let Some(join) = store.next_pointed(Pointer::WAITER, seen.task.id(), &mut cursor).await?
    {
        if !join.current.record.state.is_final() {
            tend(store, join, By::Other).await?;
        }
    }
    Ok(())
}
