//! Refuses a delegation, a wait or a hop that would go in a circle, and says where.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use serde_json::json;

use super::escalate::Escalation;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::id::{Key, TaskId};
use crate::protocol::limits::{HOPS_MAX, RUN_DEPTH_MAX};
use crate::protocol::run::hop::HopRecord;
use crate::protocol::run::link::Role;
use crate::protocol::run::question::Trouble;
use crate::protocol::run::spawn::Pointer;
use crate::protocol::subject::is_internal;
use crate::protocol::task::record::StoredTask;
use crate::store::Store;

/// Beyond so many tasks above one, only deadlines end a cycle.
const SEARCHED_MAX: usize = 10_000;
/// How much of each id's hash a message shows.
const HASH_SHOWN: usize = 6;

/// Raises the alarm about `task`, and returns the refusal. `chain` ends with what was wanted.
async fn refuse<T>(
    store: &Arc<Store>,
    task: &StoredTask,
    why: &str,
    chain: Vec<String>,
) -> Result<T> {
    let short = |name: &String| match name.parse::<TaskId>() {
        Ok(id) => format!("{}.{}", id.subject(), &id.hash()[..HASH_SHOWN]),
        Err(_) => name.clone(),
    };
    let shown: Vec<_> = chain.iter().map(short).collect();
    let refusal = Error::new(ErrorKind::Loop, format!("loop: {why}: {}", shown.join(" -> ")));
    let (trouble, occasion) = (Trouble::Loop, ("", task.record.generation.into()));
    let prompt = format!("{} was stopped from going in a circle: {why}.", task.id());
    let evidence = json!({ "why": why, "chain": chain });
    let escalation = Escalation {
        about: task,
        trouble,
        occasion,
        prompt,
        evidence,
        actions: trouble.actions(),
        span: None,
    };
    Box::pin(escalation.raise(store)).await.and(Err(refusal))
}

/// The task and those above it, from the top down.
pub(crate) async fn ancestry(store: &Store, task: &StoredTask) -> Result<Vec<Arc<StoredTask>>> {
    let (mut line, mut next) = (Vec::new(), Some(Arc::new(task.clone())));
    while let Some(task) = next.take().filter(|_| line.len() < SEARCHED_MAX) {
        next = store.find_parent(&task).await?.map(|parent| parent.task);
        line.push(task);
    }
    line.reverse();
    Ok(line)
}

/// Checks the children that `task` is about to make, each given as the id of its content.
pub(super) async fn check_children(
    store: &Arc<Store>,
    task: &StoredTask,
    contents: &HashSet<TaskId>,
) -> Result<()> {
    let Some(first) = contents.iter().min() else { return Ok(()) };
    let line = ancestry(store, task).await?;
    let chain = |from: usize, child: &TaskId| {
        line[from..]
            .iter()
            .map(|task| task.id().to_string())
            .chain([child.subject().to_owned()])
            .collect()
    };
    let subjects: HashSet<_> = contents.iter().map(TaskId::subject).collect();
    for (place, ancestor) in line.iter().enumerate().rev() {
        // One that has handed off, or that is being undone, is no longer at work.
        let below = line.get(place + 1).and_then(|below| below.link());
        let at_work = below.is_none_or(|link| matches!(link.role, Role::Member { .. }));
        let subject = ancestor.id().subject();
        if at_work && subjects.contains(subject) && !is_internal(subject) {
            let (payload, brief) = (
                store.unpack(&ancestor.submission.payload).await?,
                store.unpack_brief(ancestor).await?,
            );
            let (content, _) = TaskId::derive_with_digest(
                subject,
                &payload,
                brief.digest(usize::MAX)?.as_ref(),
                &Key::new(),
            )?;
            if contents.contains(&content) {
                return refuse(
                    store,
                    task,
                    "a child would have an ancestor's own task",
                    chain(place, &content),
                )
                .await;
            }
        }
    }
    if task.terms().depth >= RUN_DEPTH_MAX {
        let why = format!("a run may be at most {RUN_DEPTH_MAX} levels deep");
        return refuse(store, task, &why, chain(0, first)).await;
    }
    Ok(())
}

/// Checks that none of the `shared` tasks waits for `task`, through any children and joins.
pub(super) async fn check_joins(
    store: &Arc<Store>,
    task: &StoredTask,
    shared: &HashSet<TaskId>,
) -> Result<()> {
    if shared.is_empty() {
        return Ok(());
    }
    // Each task that waits for this one, and the task through which it does.
    let mut through: HashMap<TaskId, Option<TaskId>> = HashMap::from([(task.id().clone(), None)]);
    let mut queue = VecDeque::from_iter(store.find(task.id()).await?);
    while let Some(seen) = queue.pop_front().filter(|_| through.len() < SEARCHED_MAX) {
        let id = seen.task.id();
        if shared.contains(id) {
            let down = std::iter::successors(Some(id), |id| through.get(*id)?.as_ref());
            let chain = down
                .chain([id])
                .filter(|id| !is_internal(id.as_str()))
                .map(ToString::to_string)
                .collect();
            return refuse(store, task, "the wait would close a cycle", chain).await;
        }
        let (mut waiters, mut cursor) = (Vec::from_iter(store.find_parent(&seen.task).await?), 0);
        while seen.current.record.ties().has.waiters
            && waiters.len() < SEARCHED_MAX
            && let Some(join) = store.next_pointed(Pointer::WAITER, id, &mut cursor).await?
        {
            waiters.push(join);
        }
        for waiter in waiters.into_iter().filter(|waiter| !waiter.current.record.is_settled()) {
            if !through.contains_key(waiter.task.id()) {
                through.insert(waiter.task.id().clone(), Some(id.clone()));
                queue.push_back(waiter);
            }
        }
    }
    Ok(())
}

/// The hops that led to `from`, the latest first.
pub(super) async fn hops(store: &Store, from: &StoredTask) -> Result<Vec<HopRecord>> {
    let hop_of = |task: &StoredTask| task.link().and_then(|link| link.hop.clone());
    let (mut earlier, mut next) = (Vec::new(), hop_of(from));
    while let Some(hop) = next.take().filter(|_| earlier.len() <= HOPS_MAX) {
        next = store.find(&hop.from).await?.and_then(|seen| hop_of(&seen.task));
        earlier.push(hop);
    }
    Ok(earlier)
}

/// Checks a hop from `from` to `subject`, which `actor` makes.
pub(super) async fn check_hop(
    store: &Arc<Store>,
    actor: &StoredTask,
    from: &StoredTask,
    hop: &HopRecord,
    subject: &str,
) -> Result<()> {
    let earlier = hops(store, from).await?;
    let Some(why) = hop.repeats(&earlier) else { return Ok(()) };
    let holders = earlier.iter().rev().chain([hop]).map(|hop| hop.from.to_string());
    refuse(store, actor, &why, holders.chain([subject.to_owned()]).collect()).await
}
