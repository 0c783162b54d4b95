//! The schemas of logs, traces and retractions as the client serializes them. Nothing constructs them.
#![expect(dead_code)]

use utoipa::ToSchema;

use crate::sidecar::routes::shapes::State;
use crate::sidecar::wire::{Raw, Time};

/// Says that a result was retracted: the task's own, or one that it relied on.
#[derive(ToSchema)]
pub struct Flag {
    /// The task whose result it is. That is the flagged task itself exactly when its own is retracted.
    source: String,
    /// The successor or shared task that it had that result from.
    origin: Option<String>,
    reason: String,
    /// The agent that retracted it, or else its key.
    by: Option<String>,
    at: Time,
}

/// Who said what in a run.
#[derive(ToSchema)]
pub struct RunLog {
    run: String,
    /// Whether the namespace requires signatures. If not, anyone can have written any of this.
    signed: bool,
    /// Oldest first.
    entries: Vec<RunLogEntry>,
    truncated: bool,
}

#[derive(ToSchema)]
pub struct RunLogEntry {
    at: Time,
    task: String,
    #[schema(examples("submitted", "result", "rejected", "handoff", "retracted"))]
    kind: String,
    /// The registered agent that signed it.
    agent: Option<String>,
    key: Option<String>,
    /// The name that its worker, or the person who answered, gave themselves.
    worker: Option<String>,
    parent: Option<String>,
    /// The task that handed off, was sent back, is shared, gave the result, or was retracted.
    from: Option<String>,
    attempt: Option<u32>,
    state: Option<State>,
    /// The agent that was caught.
    voter: Option<String>,
    reason: Option<String>,
    content: Option<LoggedContent>,
    instructions: Option<LoggedContent>,
    inputs: Option<Vec<LoggedInput>>,
}

/// Content over 4 KiB has no value here.
#[derive(ToSchema)]
pub struct LoggedContent {
    size: u64,
    sha256: String,
    #[schema(required = false)]
    value: Raw,
    value_base64: Option<String>,
}

#[derive(ToSchema)]
pub struct LoggedInput {
    name: String,
    content: LoggedContent,
    source: Option<String>,
    tool: Option<String>,
    worker: Option<String>,
    agent: Option<String>,
    verified: bool,
    checked: bool,
}

/// What a task rests on, and what rests on it, the nearest first.
#[derive(ToSchema)]
pub struct Trace {
    id: String,
    sources: Vec<Reliance>,
    dependents: Vec<Reliance>,
    truncated: bool,
}

#[derive(ToSchema)]
pub struct Reliance {
    task: String,
    /// How `via` relied on this source, or how this dependent relied on `via`.
    #[schema(examples(
        "input",
        "tool",
        "child",
        "answer",
        "shared",
        "handoff",
        "vote",
        "review",
        "made_after"
    ))]
    how: String,
    /// The task that is one step nearer to the traced one.
    via: String,
    depth: u32,
    /// The name of the input.
    input: Option<String>,
    tool: Option<String>,
    agent: Option<String>,
    worker: Option<String>,
    /// Absent for a tool, and for a task that is no longer retained.
    state: Option<State>,
    retracted: bool,
    flagged: bool,
}

#[derive(ToSchema)]
pub struct Retraction {
    id: String,
    /// The first reason stands.
    reason: String,
    by: Option<String>,
    at: Time,
    /// The other tasks that have this result, or have relied on it.
    flagged: Vec<String>,
    told: Vec<RetractionNotice>,
    /// The events that could not be published. Repeating the retraction tries again.
    untold: Vec<RetractionNotice>,
    truncated: bool,
}

/// An event that tells one owner of one flagged task.
#[derive(ToSchema)]
pub struct RetractionNotice {
    task: String,
    agent: Option<String>,
    topic: String,
    error: Option<String>,
}
