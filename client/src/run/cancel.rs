//! Cancellation, down the tree.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::successor::successor;
use super::tend::{By, tend};
use crate::error::Result;
use crate::protocol::payload::{Body, Payload};
use crate::protocol::run::after::{self, Stage};
use crate::protocol::run::link::Kin;
use crate::protocol::run::spawn::SpawnRecord;
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle;
use crate::protocol::task::record::{StoredTask, Submission};
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::trust::{check, vote};
use crate::store::{Seen, Store, Walk};

/// How many children are cancelled at once: under a root, one level down, and further down.
const WIDTHS: [usize; 3] = [64, 8, 2];

pub(super) async fn children(store: &Arc<Store>, seen: &Seen) -> Result<()> {
    let (task, state) = (&seen.task, &seen.current.record);
    let reason = match state.state {
        State::Succeeded if state.ties().poll.is_some() => {
            "cancelled because the vote is decided".to_owned()
        }
        State::Succeeded => "cancelled with an ancestor".to_owned(),
        ending => format!("cancelled because its parent {} is {ending}", task.id()),
    };
    for spawn in store.spawns(seen, Walk::ToAct).await? {
        members(store, task, &spawn, &reason).await?;
    }
    let review = check::review_of(task, state).map(|(kin, _)| kin);
    for kin in review.into_iter().chain(vote::tasks(task, state)) {
        if let Some(open) =
            store.find_kin(&kin).await?.filter(|seen| !seen.current.record.state.is_final())
        {
            Box::pin(end(store, open, Cause::Cancelled, &reason)).await?;
        }
    }
    match successor(store, seen).await? {
        Some(successor) => end(store, successor, Cause::Cancelled, &reason).await,
        None => Ok(()),
    }
}

pub(super) async fn members(
    store: &Arc<Store>,
    parent: &StoredTask,
    spawn: &SpawnRecord,
    reason: &str,
) -> Result<()> {
    let width = WIDTHS[(parent.terms().depth as usize).min(WIDTHS.len() - 1)];
    let kin = parent.kin();
    let cancels = stream::iter(0..spawn.count)
        .map(|index| member(store, parent, spawn.member(&kin, index), reason));
    cancels.buffer_unordered(width).boxed().try_collect().await
}

async fn member(store: &Arc<Store>, parent: &StoredTask, child: Kin, reason: &str) -> Result<()> {
    let mut found = store.find_kin(&child).await?;
    // A parent that has been retried meanwhile wants its children.
    let now = store.read_task(parent.id()).await?;
    if now.record.generation != parent.record.generation {
        return Ok(());
    }
    if found.is_none() && !Box::pin(forestall(store, parent, &child, reason)).await? {
        found = store.find_kin(&child).await?;
    }
    match found {
        Some(seen) => Box::pin(end(store, seen, Cause::Cancelled, reason)).await,
        None => Ok(()),
    }
}

/// Cancels a child that an old holder may still be about to make, by writing its state first.
/// False if it has been made and started meanwhile.
async fn forestall(store: &Store, parent: &StoredTask, child: &Kin, reason: &str) -> Result<bool> {
    let (payload, policy) =
        (Body::inline(&Payload::from_bytes(Vec::new())), parent.submission.policy.clone());
    let submission = Submission::new(child.clone(), store.now(), payload, policy);
    let task = Arc::new(StoredTask::new(submission, Duration::ZERO, None));
    let Some(current) = store.read_state(&task).await? else { return Ok(false) };
    let cancel = |task: &_, state: &StateRecord| {
        let untouched = state.fence == 0 && state.ties.is_none();
        Ok(lifecycle::abort(task, state, Cause::Cancelled, reason, store.now())
            .filter(|_| untouched))
    };
    store.change(&mut Seen { task, current }, cancel).await
}

/// Ends a task and all below it. One that has succeeded keeps its result, but not its children.
pub(super) async fn end(
    store: &Arc<Store>,
    mut seen: Seen,
    cause: Cause,
    reason: &str,
) -> Result<()> {
    let mut hint = None;
    let change = |task: &_, state: &StateRecord| {
        hint = state.ack.clone();
        Ok(lifecycle::abort(task, state, cause, reason, store.now())
            .or_else(|| after::disowned(state)))
    };
    store.change(&mut seen, change).await?;
    let (bucket, state) = (store.bucket(seen.task.id()), &seen.current.record);
    // Undoing goes on by itself.
    if matches!(state.stage(), Some(Stage::Deciding | Stage::Closing)) {
        tend(store, seen.clone(), By::Other).await?;
    }
    if let Some(hint) = hint {
        bucket.wake(&hint).await;
    }
    Ok(())
}
