//! A parked task: whether its wait is over, and waking it.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::tend::{By, FAILURE_PAUSE, Next, tend};
use super::{join, questions, tally};
use crate::error::Result;
use crate::protocol::run::after;
use crate::protocol::run::link::Kin;
use crate::protocol::run::tally::{Standing, Tally};
use crate::protocol::run::ties::{Until, Wait};
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle;
use crate::protocol::task::record::StoredTask;
use crate::protocol::time::Time;
use crate::store::{Seen, Store, nonce};

pub(super) const READS_IN_FLIGHT: usize = 64;

pub(super) async fn check(store: &Arc<Store>, seen: &Seen, by: By) -> Result<Next> {
    let (task, state, kin) = (&seen.task, &seen.current.record, seen.task.kin());
    let wake = || Ok(Next::write(after::woken(state, by != By::Other, store.now())));
    let Some(Wait(until)) = &state.ties().wait else { return wake() };
    if let Until::Join { questions: true, .. } = until {
        if questions::next_for(store, seen).await?.0.is_some() {
            return wake();
        }
    } else if let Some(next) = questions::pass_all(store, seen).await? {
        return Ok(Next::write(next));
    }
    let (name, need, count, mut due) = match until {
        Until::Time(time) if store.now() >= *time => return wake(),
        Until::Time(time) => return Ok(Next::Until(*time)),
        Until::Join { spawn, need, count, due, .. } => (spawn, *need, *count, *due),
    };
    let cell = tally::cell(store, &kin, name)?;
    let mut tally: Tally = cell.read().await?.record;
    let sweeps =
        by == By::Delivery { sweep: true } && tally.standing(need, count) == Standing::Open;
    if sweeps {
        let Some(first) = Box::pin(sweep(store, task, name, &tally)).await? else { return wake() };
        (due, tally) = (first, cell.read().await?.record);
    }
    match tally.standing(need, count) {
        Standing::Open if by == By::Other => Ok(Next::Until(task.record.deadline)),
        Standing::Open => {
            let now = store.now();
            let due = if due > now { due } else { now + FAILURE_PAUSE };
            Ok(Next::Until(due.min(after::backstop(state, now))))
        }
        Standing::Fatal(index) => {
            let reason = join::failure(store, task, name, index).await?.to_string();
            let failed = lifecycle::abort(task, state, Cause::ChildExpired, &reason, store.now());
            Ok(failed.map_or(Next::Done, Next::write))
        }
        Standing::Met | Standing::Unmet(_) => wake(),
    }
}

/// Looks at each child that has not been counted, and returns when the first will next need a
/// look. `None` if the spawn is not whole, so that the task must run and make it again.
async fn sweep(
    store: &Arc<Store>,
    task: &StoredTask,
    name: &str,
    tally: &Tally,
) -> Result<Option<Time>> {
    let spawn = store.read_spawn(task, name).await?;
    let Some(spawn) = spawn.filter(|_| tally.created >= task.record.generation) else {
        return Ok(None);
    };
    let (kin, last) = (task.kin(), task.record.deadline);
    let open: Vec<_> = (0..spawn.count).filter(|index| tally.is_open(*index)).collect();
    let looks = stream::iter(open)
        .map(|index| look(store, &kin, name, spawn.member(&kin, index), index, tally.generation));
    let dues = looks.buffer_unordered(READS_IN_FLIGHT).boxed();
    dues.try_fold(last, async |first, due| Ok(due.map_or(first, |due| first.min(due))))
        .await
        .map(Some)
}

async fn look(
    store: &Arc<Store>,
    parent: &Kin,
    name: &str,
    child: Kin,
    index: u32,
    generation: u32,
) -> Result<Option<Time>> {
    let Some(seen) = store.find_kin(&child).await? else {
        return tally::lost(store, parent, name, index, generation).await.map(|()| None);
    };
    let (state, settled) = (&seen.current.record, seen.current.record.is_settled());
    if state.needs_tending() {
        // One that is dispatched again has a new deadline, which the next sweep finds.
        let due = tend(store, seen, By::Other).await?;
        Ok(if settled { None } else { due.or(Some(store.now())) })
    } else if settled {
        tally::tell(store, &seen, parent, name, index).await.map(|()| None)
    } else {
        Ok(Some(seen.task.record.deadline))
    }
}

/// Writes the task's record again, which gives each of its queues a new delivery.
pub(super) async fn wake_up(store: &Store, seen: &Seen) -> Result<Next> {
    if let Err(why) = store.may_rewrite(&seen.task) {
        let failed = lifecycle::abort(
            &seen.task,
            &seen.current.record,
            Cause::GaveUp,
            &why.to_string(),
            store.now(),
        );
        return Ok(failed.map_or(Next::Done, Next::write));
    }
    if !store.rewrite_task(&seen.task, |task| task.wake_up(nonce())).await? {
        return Ok(Next::Done);
    }
    let mut next = seen.current.record.clone();
    next.ties_mut().wait = None;
    Ok(Next::write(next))
}
