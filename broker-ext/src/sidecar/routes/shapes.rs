//! The schemas of the task as the client serializes it. Nothing constructs them.
#![expect(dead_code)]

use utoipa::ToSchema;

use super::trust::record_shapes::Flag;
use super::trust::shapes::{Input, Proposal, Signer};
use crate::sidecar::wire::{Raw, Time};

/// Where a task stands. The last four are final.
#[derive(ToSchema)]
#[schema(rename_all = "lowercase")]
pub enum State {
    Queued,
    Running,
    Waiting,
    Succeeded,
    Failed,
    Cancelled,
    Expired,
}

/// Which of the tasks that are ready a worker starts first.
#[derive(ToSchema)]
#[schema(rename_all = "lowercase")]
pub enum Priority {
    Low,
    Normal,
    High,
}

/// The event that a subscriber group's task handles.
#[derive(ToSchema)]
pub struct Origin {
    id: String,
    group: String,
}

/// The tick of a schedule that a task was submitted for.
#[derive(ToSchema)]
pub struct Tick {
    schedule: String,
    /// The time that it was scheduled for, however late it fired.
    at: Time,
}

/// A schedule at one moment.
#[derive(ToSchema)]
pub struct Schedule {
    name: String,
    cron: String,
    time_zone: String,
    subject: String,
    /// Left out for a token that may not read the subject.
    #[schema(required = false)]
    payload: Raw,
    payload_base64: Option<String>,
    max_attempts: u32,
    task_deadline: String,
    missed: String,
    grace: String,
    skip_overlap: bool,
    paused: bool,
    /// Absent while it is paused. One in the past is waiting for a keeper.
    next_at: Option<Time>,
    /// Whether a tick has waited for longer than the grace.
    overdue: bool,
    last: Option<Fired>,
    /// The latest tick that was passed over, as missed or as overlapping.
    skipped_at: Option<Time>,
    error: Option<Misfire>,
    sender: Option<Signer>,
}

/// A tick that has its task.
#[derive(ToSchema)]
pub struct Fired {
    at: Time,
    task: String,
}

/// Why a tick has no task.
#[derive(ToSchema)]
pub struct Misfire {
    at: Time,
    message: String,
}

/// How a task came to be passed on.
#[derive(ToSchema)]
pub struct Hop {
    /// The task that handed off, or whose result was rejected.
    from: String,
    reason: String,
    /// Whether this task redoes a rejected result.
    rejected: bool,
}

/// A task at one moment.
#[derive(ToSchema)]
pub struct Task {
    id: String,
    subject: String,
    event: Option<Origin>,
    tick: Option<Tick>,
    /// The task that delegated it, or handed off to it.
    parent: Option<String>,
    /// The root of its run, unless it is one itself.
    run: Option<String>,
    /// The task that it has handed off to. It ends as that one does.
    handed_to: Option<String>,
    state: State,
    priority: Priority,
    /// The attempts charged since it was submitted or last retried.
    attempts: u32,
    max_attempts: u32,
    /// 1, and one more for each explicit retry.
    generation: u32,
    submitted_at: Time,
    updated_at: Time,
    deadline: Time,
    not_before: Option<Time>,
    holder: Option<String>,
    /// The worker that gave its result, or else that of its latest attempt.
    worker: Option<String>,
    lease_expires_at: Option<Time>,
    /// The fence of its latest attempt.
    fence: Option<u64>,
    #[schema(required = false)]
    progress: Raw,
    progress_base64: Option<String>,
    #[schema(required = false)]
    payload: Raw,
    payload_base64: Option<String>,
    #[schema(required = false)]
    result: Raw,
    result_base64: Option<String>,
    /// Why it failed, was cancelled or expired.
    error: Option<String>,
    history: Vec<FailedAttempt>,
    /// Who signed its submission, or the event that it handles.
    sender: Option<Signer>,
    /// Who signed its outcome, or its proposed result.
    signer: Option<Signer>,
    instructions: Option<String>,
    inputs: Option<Vec<Input>>,
    /// The subject whose agents must accept its result.
    verifier: Option<String>,
    /// Present if its caller must accept its result.
    caller_checks: Option<bool>,
    /// The result that waits for one of those checks.
    proposal: Option<Proposal>,
    /// Present if it is a vote that has failed for want of a quorum.
    no_quorum: Option<bool>,
    /// The retractions of its result, and of those that it relied on.
    flags: Option<Vec<Flag>>,
    /// The distributed trace that it is in, and its W3C context there.
    trace_id: Option<String>,
    traceparent: Option<String>,
    tracestate: Option<String>,
}

/// An attempt that did not succeed.
#[derive(ToSchema)]
pub struct FailedAttempt {
    generation: u32,
    attempt: u32,
    fence: u64,
    holder: String,
    started_at: Time,
    ended_at: Time,
    #[schema(examples("error", "gave_up", "timed_out", "lease_lost", "rejected"))]
    cause: String,
    reason: String,
}

/// A subject or pattern whose tasks no worker starts.
#[derive(ToSchema)]
pub struct Pause {
    subject: String,
    reason: Option<String>,
    since: Time,
    /// The agent that paused it.
    by: Option<String>,
}

/// What a resume did.
#[derive(ToSchema)]
pub struct Resumed {
    subject: String,
    /// Whether exactly that was paused until now.
    resumed: bool,
    /// The other pauses that still hold some or all of it.
    still_paused: Vec<Pause>,
}
