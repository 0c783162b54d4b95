//! A run as its readers see it, in Rust and in JSON.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::protocol::id::TaskId;
use crate::protocol::task::state::State;
use crate::trust::Signer;

/// Fewer tasks in a line are no convoy.
const CONVOY_MIN: usize = 3;
/// Nor are those that have only just been queued.
const CONVOY_AFTER: Duration = Duration::from_secs(1);

/// A whole run. Its tasks are read one after another, so it is not one moment's picture.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// Its root.
    pub id: TaskId,
    /// What it has spent, by unit.
    pub budget: BTreeMap<String, Spending>,
    /// The highest progress that it has declared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<u64>,
    /// Its tasks, each followed by those below it.
    pub nodes: Vec<Node>,
    /// Whether there are more than the 200,000 shown.
    pub truncated: bool,
    /// The unfinished tasks whose parents have ended, so that nobody waits for them.
    pub orphans: Vec<TaskId>,
    /// The places where its tasks stand in line.
    pub convoys: Vec<Convoy>,
}

/// One unit of a run's budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Spending {
    /// How much has been charged.
    pub spent: u64,
    /// How much may be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
}

/// How a task belongs to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Edge {
    /// It has no parent.
    Root,
    /// Its parent spawned it.
    Child,
    /// It stands for a shared task that its parent waits for.
    Join,
    /// Its parent asked it.
    Question,
    /// Its parent handed off to it.
    Handoff,
    /// It undoes a step of its parent.
    Undo,
    /// It asks a person whether its parent runs again.
    Escalation,
    /// It verifies a result of its parent.
    Check,
    /// A voter commits to its answer in it.
    Ballot,
    /// A voter reveals its answer in it.
    Reveal,
}

/// One task of a run. In JSON its spans are `queued_ms`, `working_ms` and `waiting_ms`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Node {
    /// Its id.
    pub id: TaskId,
    /// Its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<TaskId>,
    /// How many edges lie between it and the root.
    pub depth: u32,
    /// How it belongs to its parent.
    pub edge: Edge,
    /// The name of its spawn, question or step, or the reason for its handoff or rejection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// For a join: the shared task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<TaskId>,
    /// Where it stands.
    pub state: State,
    /// Who signed its submission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<Signer>,
    /// Who signed its outcome, or its proposed result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer: Option<Signer>,
    /// The attempts charged to it.
    pub attempts: u32,
    /// What it waits for, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// Why it failed, was cancelled or expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The time in its queue, since it was last submitted or retried. A task that has ended with
    /// no part in any run has no record of its spans, so they are zero.
    #[serde(rename = "queued_ms", serialize_with = "millis")]
    pub queued: Duration,
    /// The time that a worker held it.
    #[serde(rename = "working_ms", serialize_with = "millis")]
    pub working: Duration,
    /// The time that it was parked.
    #[serde(rename = "waiting_ms", serialize_with = "millis")]
    pub waiting: Duration,
    /// What it has charged, by unit, not counting the tasks below it.
    pub spent: BTreeMap<String, u64>,
    #[serde(skip)]
    pub(super) concurrency_key: Option<String>,
    /// Whether its end is past recall.
    #[serde(skip)]
    pub(super) settled: bool,
}

/// Tasks that mostly stand in line for one thing, such as a rate limit or too few workers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Convoy {
    /// What they stand in line for: `subject NAME` or `concurrency key NAME`.
    pub on: String,
    /// Those in line.
    pub queued: Vec<TaskId>,
    /// How many of the run's tasks are running there.
    pub running: usize,
}

fn millis<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(span.as_millis().try_into().unwrap_or(u64::MAX))
}

pub(super) fn orphans(nodes: &[Node]) -> Vec<TaskId> {
    let ended: HashSet<_> = nodes.iter().filter(|node| node.settled).map(|node| &node.id).collect();
    let is_orphan = |node: &&Node| {
        let wanted = matches!(node.edge, Edge::Undo | Edge::Escalation);
        !node.state.is_final()
            && !wanted
            && node.parent.as_ref().is_some_and(|parent| ended.contains(parent))
    };
    nodes.iter().filter(is_orphan).map(|node| node.id.clone()).collect()
}

pub(super) fn convoys(nodes: &[Node]) -> Vec<Convoy> {
    let mut lines = BTreeMap::new();
    for node in nodes {
        let in_line = node.state == State::Queued && node.queued > node.working.max(CONVOY_AFTER);
        if !in_line && node.state != State::Running {
            continue;
        }
        let on = match &node.concurrency_key {
            Some(key) => format!("concurrency key {key}"),
            None => format!("subject {}", node.id.subject()),
        };
        let line = lines.entry(on.clone()).or_insert(Convoy { on, queued: Vec::new(), running: 0 });
        if in_line { line.queued.push(node.id.clone()) } else { line.running += 1 }
    }
    lines
        .into_values()
        .filter(|line| line.queued.len() >= CONVOY_MIN.max(line.running + 1))
        .collect()
}
