//! Whether a task that has not succeeded runs again, and the write that makes it.

use std::sync::Arc;

use super::tend::{By, Next, tend};
use super::{cancel, escalate, questions};
use crate::error::{ErrorKind, Result};
use crate::protocol::run::after::{self, Reprieve, Stage};
use crate::protocol::run::link::Role;
use crate::protocol::run::question::{Action, Trouble};
use crate::protocol::task::history::Cause;
use crate::protocol::task::record::StoredTask;
use crate::store::{Seen, Store, nonce};

/// The parent, while it may still want the task's result.
async fn live_parent(store: &Store, task: &StoredTask) -> Result<Option<Seen>> {
    Ok(store.find_parent(task).await?.filter(|parent| !parent.current.record.is_settled()))
}

pub(super) async fn decide(store: &Arc<Store>, seen: &Seen) -> Result<Next> {
    let (task, state) = (&seen.task, &seen.current.record);
    let go = |stage| Ok(Next::write(state.at_stage(Some(stage))));
    if let Some(next) = questions::pass_all(store, seen).await? {
        return Ok(Next::write(next));
    }
    let Some(reprieve) = after::reprieve(task, state) else { return go(Stage::Closing) };
    let parent = store.find_parent(task).await?;
    let disowned = parent.as_ref().is_some_and(|parent| parent.current.record.disowns());
    let left = parent
        .filter(|parent| !parent.current.record.is_settled())
        .map(|parent| parent.task.span_below(None, store.now()));
    let wanted = match reprieve {
        _ if state.ties().disowned => false,
        Reprieve::Again | Reprieve::Ask(Trouble::Expired) => {
            left.is_some_and(|left| !left.is_zero())
        }
        Reprieve::Ask(Trouble::AttemptsUsed | Trouble::NoQuorum) => !disowned,
        Reprieve::Ask(_) => true,
    };
    let trouble = match reprieve {
        _ if !wanted => return escalate::withdraw(store, seen).await.and(go(Stage::Closing)),
        Reprieve::Again => return go(Stage::Retrying),
        Reprieve::Ask(trouble) => trouble,
    };
    let question =
        Box::pin(escalate::hold(store, seen, trouble, left.filter(|left| !left.is_zero()))).await?;
    let Some(decision) = escalate::decision(store, &question).await? else {
        return Ok(Next::Until(question.task.record.deadline));
    };
    match decision.action {
        Action::Retry => go(Stage::Retrying),
        Action::Done | Action::NotDone => {
            Box::pin(escalate::settle(store, seen, &question, &decision)).await?;
            go(Stage::Retrying)
        }
        action => {
            let mut next = state.at_stage(Some(Stage::Closing));
            next.ties_mut().skipped = action == Action::Skip;
            Ok(Next::write(next))
        }
    }
}

/// Who begins a new generation. Only one that is begun by hand may outlive a failed parent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retrier {
    Run,
    Hand,
}

/// Finishes a retry that has been decided.
pub(super) async fn resume(store: &Arc<Store>, seen: &Seen) -> Result<Next> {
    match next_generation(store, seen, Retrier::Run).await {
        // What it needs is gone, so it stays as it ended.
        Err(cause) if matches!(cause.kind(), ErrorKind::WrongState | ErrorKind::Corrupt) => {
            tracing::warn!("{cause}");
            Ok(Next::write(seen.current.record.at_stage(Some(Stage::Closing))))
        }
        written => written.and(heed_parent(store, &seen.task).await).map(|()| Next::Done),
    }
}

/// Cancels a task that was retried just as its parent's cancellation passed it by.
pub(crate) async fn heed_parent(store: &Arc<Store>, task: &StoredTask) -> Result<()> {
    let delegated = task.link().is_some_and(|link| !matches!(link.role, Role::Undo { .. }));
    let parent = store.find_parent(task).await?;
    if delegated
        && parent.is_some_and(|parent| parent.current.record.disowns())
        && let Some(seen) =
            store.find_kin(&task.kin()).await?.filter(|seen| !seen.current.record.state.is_final())
    {
        Box::pin(cancel::end(store, seen, Cause::Cancelled, "cancelled with its parent")).await?;
    }
    Ok(())
}

pub(crate) async fn retry_by_hand(store: &Arc<Store>, seen: Seen) -> Result<()> {
    check_by_hand(store, &seen).await?;
    retry(store, seen, Retrier::Hand).await
}

/// Refuses what [`retry_by_hand`] would, and writes nothing.
pub(crate) async fn rehearse_by_hand(store: &Store, seen: &Seen) -> Result<()> {
    check_by_hand(store, seen).await?;
    seen.task.retry(&seen.current, &store.config(), store.now(), nonce())?;
    after::before_retry(&seen.task, &seen.current.record)?;
    store.may_rewrite(&seen.task)
}

/// Refuses a task that its run does not let anyone retry.
async fn check_by_hand(store: &Store, seen: &Seen) -> Result<()> {
    let parent = store.find_parent(&seen.task).await?;
    after::check_retriable(
        &seen.task,
        &seen.current.record,
        parent.as_ref().map(|parent| &parent.current.record),
    )
}

pub(super) async fn retry(store: &Arc<Store>, mut seen: Seen, by: Retrier) -> Result<()> {
    seen.task.retry(&seen.current, &store.config(), store.now(), nonce())?;
    store.change(&mut seen, after::before_retry).await?;
    if seen.current.record.stage() == Some(Stage::Closing) {
        // The next generation's state would hide what this one has left to do.
        tend(store, seen.clone(), By::Other).await?;
    }
    next_generation(store, &seen, by).await
}

async fn next_generation(store: &Arc<Store>, seen: &Seen, by: Retrier) -> Result<()> {
    let task = &seen.task;
    let mut next = task.retry(&seen.current, &store.config(), store.now(), nonce())?;
    if by == Retrier::Run {
        next.record.renewed = next.record.generation;
    }
    store.keep_beside(task).await?;
    store.keep_blob(&task.submission.payload).await?;
    if let Some(brief) = &task.submission.brief {
        store.keep_blob(brief).await?;
    }
    if let Some(checkpoint) = task.link().and_then(|link| link.hop.as_ref()?.checkpoint.as_ref()) {
        store.keep_blob(checkpoint).await?;
    }
    Box::pin(escalate::withdraw(store, seen)).await?;
    let undoes = task.link().is_some_and(|link| matches!(link.role, Role::Undo { .. }));
    if let Some(parent) = live_parent(store, task).await?.filter(|_| !undoes) {
        let now = next.record.queued_at;
        next.record.deadline = next.record.deadline.min(now + parent.task.span_below(None, now));
    }
    // Only a wake-up leaves the generation as it was. Otherwise another retry came first.
    store.rewrite_task(task, |_| next.clone()).await.map(drop)
}
