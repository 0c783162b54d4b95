//! Finds everything that has relied on a result, and flags it on the way if asked to.
//!
//! A task is flagged before its dependents are looked for. So whoever comes to rely on it later
//! sees the flag, and whoever did so earlier is found.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::READS_IN_FLIGHT;
use super::trace::{How, Reliance, answering_task};
use crate::error::Result;
use crate::protocol::id::TaskId;
use crate::protocol::limits::TRACE_TASKS_MAX;
use crate::protocol::run::link::Role;
use crate::protocol::run::spawn::Pointer;
use crate::protocol::task::state::State;
use crate::protocol::time::Time;
use crate::protocol::trust::brief::Source;
use crate::protocol::trust::flag::{self, FlagRecord};
use crate::protocol::trust::testimony::{Acceptance, Testimony};
use crate::store::{self, Seen, Store};
use crate::trust::Signer;

/// Since when a task has had the result. `None` for one whose own result it is.
pub(super) type Since = Option<Time>;

/// It had the result from its start.
pub(super) const ALWAYS: Since = Some(Time(0));

pub(super) struct Walk {
    pub reached: Vec<Reached>,
    pub truncated: bool,
}

pub(super) struct Reached {
    pub task: TaskId,
    /// `None` for a task that the walk started from.
    pub reliance: Option<Reliance>,
    /// Its submitter, and the agent that gave its result.
    pub owners: Vec<String>,
}

struct Step {
    seen: Seen,
    since: Since,
    reliance: Option<Reliance>,
}

pub(super) async fn walk(
    store: &Store,
    start: Vec<(Seen, Since)>,
    flags: &[FlagRecord],
) -> Result<Walk> {
    let mut known: HashMap<TaskId, Since> =
        start.iter().map(|(seen, since)| (seen.task.id().clone(), *since)).collect();
    let first = |(seen, since)| (Step { seen, since, reliance: None }, true);
    let mut level: Vec<_> = start.into_iter().map(first).collect();
    let (mut walk, mut depth) = (Walk { reached: Vec::new(), truncated: false }, 0);
    while !level.is_empty() {
        depth += 1;
        let visits = stream::iter(std::mem::take(&mut level))
            .map(|(step, is_new)| visit(store, step, is_new, flags));
        let mut visits = visits.buffered(READS_IN_FLIGHT).boxed();
        while let Some((reached, dependents)) = visits.try_next().await? {
            walk.reached.extend(reached);
            for mut step in dependents {
                let (id, earlier) = (step.seen.task.id(), known.get(step.seen.task.id()).copied());
                // One that had the result sooner than was known may have made more with it.
                if earlier.is_some_and(|earlier| earlier <= step.since) {
                    continue;
                }
                if earlier.is_none() && known.len() > TRACE_TASKS_MAX {
                    walk.truncated = true;
                    continue;
                }
                known.insert(id.clone(), step.since);
                step.reliance.iter_mut().for_each(|reliance| reliance.depth = depth);
                level.push((step, earlier.is_none()));
            }
        }
    }
    Ok(walk)
}

async fn visit(
    store: &Store,
    step: Step,
    is_new: bool,
    flags: &[FlagRecord],
) -> Result<(Option<Reached>, Vec<Step>)> {
    let Step { mut seen, since, reliance } = step;
    store.flag(&mut seen, flags).await?;
    let mut dependents = Vec::new();
    if seen.current.record.state == State::Succeeded {
        dependents = Box::pin(takers(store, &seen)).await?;
    }
    if let Some(since) = since {
        dependents.extend(Box::pin(made(store, &seen, since)).await?);
    }
    let charter = store.charter();
    let signers =
        [Signer::of_task(&charter, &seen.task), Signer::of_state(&charter, &seen.current.record)];
    let mut owners: Vec<_> = signers.into_iter().filter_map(|signer| signer?.agent).collect();
    owners.dedup();
    Ok((is_new.then(|| Reached { task: seen.task.id().clone(), reliance, owners }), dependents))
}

fn step(store: &Store, seen: Seen, how: How, via: &Seen, since: Since) -> Step {
    Step { reliance: Some(Reliance::of(store, &seen, how, via.task.id())), seen, since }
}

/// The tasks that took this one's result. Pointers are only hints, so each is checked.
async fn takers(store: &Store, source: &Seen) -> Result<Vec<Step>> {
    let (id, ended, mut steps) = (source.task.id(), Some(source.current.record.at), Vec::new());
    if let Some(parent) = store.find_parent(&source.task).await?
        && let Some(how) = relies_on(store, &parent, source).await?
    {
        steps.push(step(store, parent, how, source, ended));
    }
    let mut cursor = 0;
    while steps.len() <= TRACE_TASKS_MAX
        && let Some(join) = store.next_pointed(Pointer::WAITER, id, &mut cursor).await?
    {
        if is_join_of(&join, source) {
            steps.push(step(store, join, How::Shared, source, ended));
        }
    }
    cursor = 0;
    while steps.len() <= TRACE_TASKS_MAX
        && let Some(user) = store.next_pointed(Pointer::USED, id, &mut cursor).await?
    {
        let inputs = store.readable_brief(&user.task).await?.inputs;
        let is_its = |from: &Source| matches!(from, Source::Result { testimony, .. } if testimony.of == source.task.kin());
        if let Some(input) = inputs.into_iter().find(|input| is_its(&input.from)) {
            let mut step = step(store, user, How::Input, source, ALWAYS);
            step.reliance.iter_mut().for_each(|reliance| reliance.input = Some(input.name.clone()));
            steps.push(step);
        }
    }
    Ok(steps)
}

pub(super) fn is_join_of(join: &Seen, shared: &Seen) -> bool {
    let (own, other) = (&join.current.record, &shared.current.record);
    join.task.link().is_some_and(|link| link.shared.as_ref() == Some(shared.task.id()))
        && other.state == State::Succeeded
        && (!own.state.is_final()
            || flag::origin(&join.task, own) == flag::origin(&shared.task, other))
}

/// How `parent` relies on the result of a task just below it, if it does. Joins leave no record, so
/// one that could have read the result is taken to have done so.
pub(super) async fn relies_on(store: &Store, parent: &Seen, below: &Seen) -> Result<Option<How>> {
    let (state, other) = (&parent.current.record, &below.current.record);
    let link = below.task.link().filter(|link| link.parent == parent.task.kin());
    let Some(link) = link.filter(|_| other.state == State::Succeeded) else { return Ok(None) };
    let (is_open, testimony) = (!state.state.is_final(), Testimony::of_state(&parent.task, state));
    let (how, relies) = match &link.role {
        Role::Member { .. } => {
            let could = is_open || state.at >= other.at;
            let how = if link.question.is_some() { How::Answer } else { How::Child };
            (how, could && !store.sent_back(&parent.task, below.task.id()).await?)
        }
        Role::Escalation { .. } => (How::Answer, is_open || state.at >= other.at),
        Role::Successor { .. } => {
            let is_its =
                state.ties().handoff.as_ref().is_some_and(|handoff| handoff.to == *below.task.id());
            (How::Handoff, is_its && (is_open || state.state == State::Succeeded))
        }
        Role::Ballot { number } | Role::Reveal { number } => (
            How::Vote,
            is_open || testimony.witnesses.iter().any(|witness| witness.number == *number),
        ),
        Role::Check { fence, .. } => {
            let accepted = matches!(testimony.accepted, Some(Acceptance::Verifier { fence: own, .. }) if own == *fence);
            (How::Review, accepted || (state.proposal().is_some() && state.fence == *fence))
        }
        Role::Undo { .. } => return Ok(None),
    };
    Ok(relies.then_some(how))
}

/// The ids of the children of all the task's spawns.
pub(super) async fn members(store: &Store, seen: &Seen) -> Result<Vec<TaskId>> {
    let (kin, mut ids) = (seen.task.kin(), Vec::new());
    for spawn in store.spawns(seen, store::Walk::ToAct).await? {
        ids.extend((0..spawn.count).map(|index| spawn.member(&kin, index).id));
    }
    Ok(ids)
}

/// The tasks that `maker` gave content to from `since` on, of these that are below it. In place of a
/// join that is its shared task, if the maker's run has submitted that.
pub(super) async fn assigned(
    store: &Store,
    maker: &Seen,
    below: Vec<TaskId>,
    since: Time,
) -> Result<Vec<Seen>> {
    let look = async |id: TaskId| -> Result<_> {
        let Some(seen) = store.find(&id).await? else { return Ok(None) };
        let seen = match seen.task.link().and_then(|link| link.shared.as_ref()) {
            Some(shared) => store.find(shared).await?.filter(|shared| {
                shared.task.root() == maker.task.root()
                    && shared.task.submission.at >= seen.task.submission.at
            }),
            None => Some(seen),
        };
        Ok(seen.filter(|seen| seen.task.submission.at >= since))
    };
    let found: Vec<_> =
        stream::iter(below).map(look).buffered(READS_IN_FLIGHT).boxed().try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// The tasks that a relier made, and the answers that it gave, once it had the result.
async fn made(store: &Store, relier: &Seen, since: Time) -> Result<Vec<Step>> {
    let (id, ties) = (relier.task.id(), relier.current.record.ties());
    let mut below = members(store, relier).await?;
    below.extend(ties.handoff.as_ref().map(|handoff| handoff.to.clone()));
    let made = assigned(store, relier, below, since).await?.into_iter();
    let mut steps: Vec<_> =
        made.map(|seen| step(store, seen, How::MadeAfter, relier, ALWAYS)).collect();
    let mut cursor = 0;
    while ties.has.questions
        && steps.len() <= TRACE_TASKS_MAX
        && let Some(question) = store.next_pointed(Pointer::ASKED, id, &mut cursor).await?
    {
        if answering_task(&question).as_ref() == Some(id) && question.current.record.at >= since {
            steps.push(step(store, question, How::Answer, relier, ALWAYS));
        }
    }
    Ok(steps)
}
