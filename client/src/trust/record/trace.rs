//! Where a result came from, and what has relied on it.

use std::collections::{HashSet, VecDeque};
use std::fmt;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::entry::LoggedInput;
use super::{READS_IN_FLIGHT, downstream};
use crate::TaskHandle;
use crate::error::Result;
use crate::protocol::id::TaskId;
use crate::protocol::limits::TRACE_TASKS_MAX;
use crate::protocol::run::question::Answerer;
use crate::protocol::task::state::State;
use crate::protocol::trust::brief::Source;
use crate::protocol::trust::vote;
use crate::store::{Seen, Store};
use crate::trust::Signer;

/// What a task rests on, and what rests on it, as far as the records are retained.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Trace {
    /// The task.
    pub id: TaskId,
    /// What it relied on, the nearest first. One that is no other's `via` is where a claim entered.
    pub sources: Vec<Reliance>,
    /// What has relied on its result, the nearest first. A retraction flags these.
    pub dependents: Vec<Reliance>,
    /// Whether there are more than can be listed.
    pub truncated: bool,
}

/// How one task relied on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum How {
    /// It was given the other's result as an input.
    Input,
    /// It was given a tool's output, which entered at the other.
    Tool,
    /// The other is its child.
    Child,
    /// The other is a question that it asked, or it is a question that the other answered.
    Answer,
    /// It is a join of the other, a shared task.
    Shared,
    /// It handed off to the other.
    Handoff,
    /// It is a vote that counted the other.
    Vote,
    /// The other is the review that accepted its result.
    Review,
    /// The other made it, after having had the result.
    MadeAfter,
}

impl fmt::Display for How {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One task in a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reliance {
    /// The source, or the dependent.
    pub task: TaskId,
    /// How `via` relied on this source, or how this dependent relied on `via`.
    pub how: How,
    /// The task that is one step nearer to the traced one.
    pub via: TaskId,
    /// How many steps away it is, from 1.
    pub depth: u32,
    /// The name of the input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// The tool that the input came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The agent that signed the task's outcome, or brought in the tool's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The name that the worker which gave its result gave itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// `None` for a tool, and for a task that is no longer retained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// Whether its result has been retracted.
    pub retracted: bool,
    /// Whether it has any flag.
    pub flagged: bool,
}

impl Reliance {
    /// Its depth is yet to be set.
    pub(super) fn of(store: &Store, seen: &Seen, how: How, via: &TaskId) -> Self {
        let (state, flags) = (&seen.current.record, store.flags(seen));
        Self {
            task: seen.task.id().clone(),
            how,
            via: via.clone(),
            depth: 0,
            input: None,
            tool: None,
            agent: Signer::of_state(&store.charter(), state).and_then(|signer| signer.agent),
            worker: state.outcome().ok().flatten().and_then(|outcome| outcome.by),
            state: Some(state.state),
            retracted: flags.iter().any(|flag| flag.retracts(&seen.task, state)),
            flagged: !flags.is_empty(),
        }
    }
}

impl TaskHandle {
    /// Where this task's result came from, and everything that has relied on it, in any run.
    pub async fn trace(&self) -> Result<Trace> {
        let store = &self.client.store;
        let seen = store.see(self.id(), None).await?;
        let (sources, cut) = upstream(store, seen.clone()).await?;
        let walk = downstream::walk(store, vec![(seen, None)], &[]).await?;
        let dependents = walk.reached.into_iter().filter_map(|reached| reached.reliance).collect();
        Ok(Trace { id: self.id().clone(), sources, dependents, truncated: cut || walk.truncated })
    }
}

async fn upstream(store: &Store, start: Seen) -> Result<(Vec<Reliance>, bool)> {
    let (mut known, mut sources) = (HashSet::from([(start.task.id().clone(), None)]), Vec::new());
    let mut queue = VecDeque::from([(start, 1)]);
    while let Some((seen, depth)) = queue.pop_front() {
        for (source, above) in Box::pin(sources_of(store, &seen)).await? {
            if sources.len() == TRACE_TASKS_MAX {
                return Ok((sources, true));
            }
            if known.insert((source.task.clone(), source.tool.clone())) {
                sources.push(Reliance { depth, ..source });
                queue.extend(above.map(|above| (above, depth + 1)));
            }
        }
    }
    Ok((sources, false))
}

/// What the task relied on directly, each with its records if it may have sources of its own.
async fn sources_of(store: &Store, seen: &Seen) -> Result<Vec<(Reliance, Option<Seen>)>> {
    let (task, state, id) = (&seen.task, &seen.current.record, seen.task.id());
    let mut sources = Vec::new();
    for input in store.readable_brief(task).await?.inputs {
        let LoggedInput { name, source, tool, worker, agent, .. } =
            store.judge(|judge| LoggedInput::of(&judge, &input));
        let (how, found) = match &input.from {
            Source::Result { testimony, .. } => (How::Input, store.find_kin(&testimony.of).await?),
            Source::Tool { .. } => (How::Tool, None),
        };
        let source = match &found {
            Some(found) => Reliance::of(store, found, how, id),
            None => Reliance {
                task: source.unwrap_or_else(|| id.clone()),
                tool,
                agent,
                worker,
                state: None,
                retracted: false,
                flagged: false,
                ..Reliance::of(store, seen, how, id)
            },
        };
        sources.push((Reliance { input: Some(name), ..source }, found));
    }

    let mut others = downstream::members(store, seen).await?;
    others.extend(state.ties().handoff.as_ref().map(|handoff| handoff.to.clone()));
    others.extend(vote::tasks(task, state).into_iter().map(|kin| kin.id));
    let look = async |other: TaskId| -> Result<_> {
        let Some(other) = store.find(&other).await? else { return Ok(None) };
        Ok(downstream::relies_on(store, seen, &other).await?.map(|how| (how, other)))
    };
    let below = stream::iter(others).map(look).buffered(READS_IN_FLIGHT).boxed();
    let mut found: Vec<_> = below.try_collect().await?;
    if let Some(shared) = task.link().and_then(|link| link.shared.as_ref()) {
        let shared =
            store.find(shared).await?.filter(|shared| downstream::is_join_of(seen, shared));
        found.push(shared.map(|shared| (How::Shared, shared)));
    }
    if let Some(answerer) = answering_task(seen) {
        found.push(store.find(&answerer).await?.map(|answerer| (How::Answer, answerer)));
    }
    let described = |(how, other): (How, Seen)| (Reliance::of(store, &other, how, id), Some(other));
    sources.extend(found.into_iter().flatten().map(described));
    Ok(sources)
}

/// The task that has answered a question.
pub(super) fn answering_task(question: &Seen) -> Option<TaskId> {
    let state = &question.current.record;
    state.ties().answerer.filter(|answerer| *answerer == Answerer::Task)?;
    state.outcome().ok()??.by?.parse().ok()
}
