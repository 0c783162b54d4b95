//! Does whatever a task's state leaves to be done, other than to run it.
//!
//! Every part is safe to repeat and to race, and ends in a swap of the state. So it does not matter
//! who does it, or where they die.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use super::{again, cancel, escalate, questions, saga, shared, successor, tally, waiting};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::run::after::{self, Stage};
use crate::protocol::run::link::{Kin, Role};
use crate::protocol::task::lifecycle;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;
use crate::store::{Seen, Slip, Store, Written, nonce};
use crate::trust::{poll, verifier};

/// How long a delivery is put off after a failure.
pub(crate) const FAILURE_PAUSE: Duration = Duration::from_secs(2);
/// How long other workers leave a task alone while this one sees to its children.
const CHILDREN_TIME: Duration = Duration::from_secs(10);

/// Who is tending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum By {
    /// One who has the task's delivery, and will answer it. With `sweep`, it also looks at each
    /// child that the task waits for, in case nobody else does.
    Delivery {
        sweep: bool,
    },
    Other,
}

/// What to do next.
pub(crate) enum Next {
    Write(Box<StateRecord>),
    /// Nothing before this time, unless someone else acts.
    Until(Time),
    /// The generation is over.
    Done,
}

impl Next {
    pub fn write(state: StateRecord) -> Self {
        Self::Write(Box::new(state))
    }
}

/// Returns when the task next needs a look, if ever.
pub(crate) fn tend(
    store: &Arc<Store>,
    seen: Seen,
    by: By,
) -> BoxFuture<'static, Result<Option<Time>>> {
    let store = store.clone();
    // One task's end leads to another's. Each gets a stack of its own.
    Box::pin(async move {
        let work = AbortOnDropHandle::new(tokio::spawn(work(store, seen, by)));
        work.await.map_err(|cause| Error::new(ErrorKind::Unavailable, cause.to_string()))?
    })
}

async fn work(store: Arc<Store>, mut seen: Seen, by: By) -> Result<Option<Time>> {
    loop {
        let next = match lifecycle::overdue(&seen.task, &seen.current, store.now()) {
            Some(ended) => ended,
            None => match step(&store, &seen, by).await? {
                Next::Write(next) => *next,
                Next::Until(time) if by != By::Other && seen.current.record.state.is_final() => {
                    return Ok(Some(time.min(after::recheck(&seen.current.record, store.now()))));
                }
                Next::Until(time) => return Ok(Some(time)),
                Next::Done => return Ok(None),
            },
        };
        match store.write_state(&seen.task, &seen.current, next, nonce()).await? {
            Written::Won(current) | Written::Lost(Some(current)) => seen.current = current,
            Written::Lost(None) => return Ok(None),
        }
    }
}

async fn step(store: &Arc<Store>, seen: &Seen, by: By) -> Result<Next> {
    let (task, state) = (&seen.task, &seen.current.record);
    let (link, ties) = (task.link(), state.ties());
    let next = match (state.state, ties.after) {
        (_, Some(Stage::Deciding)) => return Box::pin(again::decide(store, seen)).await,
        (_, Some(Stage::Retrying)) => return Box::pin(again::resume(store, seen)).await,
        (_, Some(Stage::Closing)) => return Box::pin(close(store, seen)).await,
        (_, Some(Stage::Undoing)) => return Box::pin(saga::undo(store, seen)).await,
        (ending, None) if ending.is_final() => {
            let is_older = lifecycle::would_age_out_first(task, &seen.current);
            return Ok(if is_older { Next::write(state.clone()) } else { Next::Done });
        }
        (State::Waiting, _) => match link {
            Some(link) if link.question.is_some() => {
                Box::pin(questions::deliver(store, seen)).await?
            }
            Some(link) if link.shared.is_some() => Box::pin(shared::follow(store, seen)).await?,
            _ if task.submission.policy.vote.is_some() => {
                Box::pin(poll::follow(store, seen)).await?
            }
            _ if ties.proposed.is_some() => Box::pin(verifier::follow(store, seen, by)).await?,
            _ if ties.handoff.is_some() => Box::pin(successor::follow(store, seen, by)).await?,
            _ => Box::pin(waiting::check(store, seen, by)).await?,
        },
        _ if by != By::Other => return Ok(Next::Until(lifecycle::wake_at(task, state))),
        (State::Queued, _) if ties.wait.is_some() => {
            Box::pin(waiting::wake_up(store, seen)).await?
        }
        _ => Next::Until(task.record.deadline),
    };
    Ok(match next {
        Next::Until(time) => Next::Until(time.min(task.record.deadline)),
        next => next,
    })
}

/// Ends the task's children with it, and tells those who wait for it.
async fn close(store: &Arc<Store>, seen: &Seen) -> Result<Next> {
    let state = &seen.current.record;
    if state.cancels_children() {
        Box::pin(cancel::children(store, seen)).await?;
    }
    store.flag_takers(seen).await?;
    Box::pin(questions::pass_all(store, seen)).await?;
    Box::pin(escalate::apply(store, seen)).await?;
    Box::pin(shared::tell_waiters(store, seen)).await?;
    if let Some(link) = seen.task.link() {
        match &link.role {
            Role::Member { spawn, index, .. } => {
                tally::tell(store, seen, &link.parent, spawn, *index).await?
            }
            Role::Successor { .. }
            | Role::Check { .. }
            | Role::Ballot { .. }
            | Role::Reveal { .. } => nudge(store, &link.parent).await?,
            Role::Undo { .. } | Role::Escalation { .. } => {
                let parent = store.find_kin(&link.parent).await?;
                let waits = |parent: &Seen| {
                    matches!(parent.current.record.stage(), Some(Stage::Deciding | Stage::Undoing))
                };
                if let Some(parent) = parent.filter(waits) {
                    tend(store, parent, By::Other).await?;
                }
            }
        }
    }
    Ok(Next::write(state.at_stage(state.unwinds().then_some(Stage::Undoing))))
}

/// Has a task that may be waiting look again at what it waits for.
pub(crate) async fn nudge(store: &Arc<Store>, kin: &Kin) -> Result<()> {
    let waits =
        |seen: &Seen| seen.current.record.needs_tending() && !seen.current.record.state.is_final();
    match store.find_kin(kin).await?.filter(waits) {
        Some(seen) => tend(store, seen, By::Other).await.map(drop),
        None => Ok(()),
    }
}

/// Tends a task whose delivery is in hand, and returns when that should come back, if ever.
pub(crate) async fn with_delivery(
    store: &Arc<Store>,
    seen: Seen,
    slip: &Slip,
    sweep: bool,
) -> Option<Time> {
    let (id, state) = (seen.task.id().clone(), &seen.current.record);
    if state.ties().has.spawns && (sweep || (state.state.is_final() && state.cancels_children())) {
        slip.park(store.now() + CHILDREN_TIME).await;
    }
    let due = tend(store, seen, By::Delivery { sweep }).await;
    let due = due.map(|due| due.map(|due| due.min(store.now() + after::BACKSTOP.1)));
    due.unwrap_or_else(|cause| {
        tracing::warn!("leaving the follow-ups of {id} for later: {cause}");
        Some(store.now() + FAILURE_PAUSE)
    })
}

/// Does what is left after an attempt. `stopped` is its fence, if it is known to act no more.
pub(crate) async fn after_attempt(
    store: &Arc<Store>,
    mut seen: Seen,
    stopped: Option<u64>,
    slip: Option<Slip>,
) {
    let note = |_: &_, state: &_| Ok(stopped.and_then(|fence| after::stopped(state, fence)));
    // If this is lost, the undoing waits for the end of the lease instead.
    let noted = store.change(&mut seen, note).await.unwrap_or(false);
    match slip {
        _ if !seen.current.record.needs_tending() => {}
        Some(slip) => match with_delivery(store, seen, &slip, false).await {
            Some(time) => slip.park(time).await,
            None => slip.ack().await,
        },
        None if noted || seen.current.record.state == State::Waiting => {
            _ = tend(store, seen, By::Other).await
        }
        None => {}
    }
}
