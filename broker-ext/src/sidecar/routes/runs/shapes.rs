//! The schemas of a run's parts as the client serializes them. Nothing constructs them.
#![expect(dead_code)]

use std::collections::BTreeMap;

use utoipa::ToSchema;

use crate::sidecar::routes::shapes::State;
use crate::sidecar::routes::trust::shapes::Signer;
use crate::sidecar::wire::{Raw, Time};

/// How one child ended.
#[derive(ToSchema)]
pub struct ChildEnd {
    /// Its place in the spawn, from 0.
    index: u32,
    id: String,
    state: State,
    #[schema(required = false)]
    result: Raw,
    result_base64: Option<String>,
    error: Option<String>,
}

/// Where an answer came from.
#[derive(ToSchema)]
#[schema(rename_all = "lowercase")]
pub enum Answerer {
    Person,
    Task,
    Default,
}

/// A question, an approval or an escalation at one moment. It is open while it is `waiting`.
#[derive(ToSchema)]
pub struct Question {
    /// Derived from what was asked, so an answer covers exactly that.
    id: String,
    #[schema(examples("question", "approval", "escalation"))]
    kind: String,
    /// For an escalation: what went wrong.
    #[schema(examples(
        "attempts_used",
        "outcome_unknown",
        "undo_failed",
        "loop",
        "flat_progress",
        "budget_spent",
        "expired",
        "no_quorum"
    ))]
    trouble: Option<String>,
    /// The task that asked, or that the escalation is about.
    task: String,
    /// The root of that task's run.
    run: String,
    prompt: String,
    #[schema(required = false)]
    details: Raw,
    /// The allowed answers. Any is, if there are none.
    options: Vec<Raw>,
    #[schema(required = false)]
    default: Raw,
    asked_at: Time,
    deadline: Time,
    state: State,
    /// The task that has it. Absent once it has reached people.
    with: Option<String>,
    #[schema(required = false)]
    answer: Raw,
    answerer: Option<Answerer>,
    /// The person's name, or the task's id.
    answered_by: Option<String>,
    /// Who signed the answer. The name beside it is only that agent's word.
    signer: Option<Signer>,
    closed_at: Option<Time>,
}

/// What has become of one handoff. `state` is that of `to`.
#[derive(ToSchema)]
pub struct Handoff {
    from: String,
    to: String,
    reason: String,
    state: State,
    offered_at: Time,
    claimed_at: Option<Time>,
    finished_at: Option<Time>,
    /// When one who waited for `from`, or for a task before it, first got the outcome.
    fetched_at: Option<Time>,
}

/// A whole run. Its tasks are read one after another, so it is not one moment's picture.
#[derive(ToSchema)]
pub struct Run {
    /// Its root.
    id: String,
    /// By unit.
    budget: BTreeMap<String, Spending>,
    /// The highest that it has declared.
    progress: Option<u64>,
    /// Its tasks, each followed by those below it.
    nodes: Vec<Node>,
    /// Whether there are more than the 200,000 shown.
    truncated: bool,
    /// The unfinished tasks whose parents have ended.
    orphans: Vec<String>,
    convoys: Vec<Convoy>,
}

#[derive(ToSchema)]
pub struct Spending {
    spent: u64,
    limit: Option<u64>,
}

/// One task of a run.
#[derive(ToSchema)]
pub struct Node {
    id: String,
    parent: Option<String>,
    depth: u32,
    #[schema(examples(
        "root",
        "child",
        "join",
        "question",
        "handoff",
        "undo",
        "escalation",
        "check",
        "ballot",
        "reveal"
    ))]
    edge: String,
    /// The name of its spawn, question or step, or the reason for its handoff or rejection.
    name: Option<String>,
    /// For a join: the shared task.
    shared: Option<String>,
    state: State,
    /// Who signed its submission.
    sender: Option<Signer>,
    /// Who signed its outcome, or its proposed result.
    signer: Option<Signer>,
    attempts: u32,
    /// In words.
    waits_for: Option<String>,
    error: Option<String>,
    queued_ms: u64,
    working_ms: u64,
    waiting_ms: u64,
    /// What it has charged, by unit, not counting the tasks below it.
    spent: BTreeMap<String, u64>,
}

/// Tasks that mostly stand in line for one thing.
#[derive(ToSchema)]
pub struct Convoy {
    /// `subject NAME` or `concurrency key NAME`.
    on: String,
    queued: Vec<String>,
    running: usize,
}
