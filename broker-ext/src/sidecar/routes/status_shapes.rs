//! The schemas of a status and an explanation as the client serializes them. Nothing constructs them.
#![expect(dead_code)]

use utoipa::ToSchema;

use super::shapes::State;
use crate::sidecar::wire::Time;

/// A namespace at one moment.
#[derive(ToSchema)]
pub struct Status {
    at: Time,
    subjects: Vec<SubjectStatus>,
    workers: Vec<LiveWorker>,
    alarms: Vec<Alarm>,
    /// Whether there were too many subjects or unfinished tasks to count them all.
    truncated: bool,
}

/// Where the retained tasks of one subject stand. Rates are those of the last minute.
#[derive(ToSchema)]
pub struct SubjectStatus {
    subject: String,
    /// Queued, and free to run now.
    backlog: u64,
    /// Queued, but in a delay or a backoff.
    delayed: u64,
    oldest_wait_seconds: Option<f64>,
    running: u64,
    /// Those of the running whose lease has run out, and that nobody has taken over.
    stalled: u64,
    waiting: u64,
    succeeded: u64,
    failed: u64,
    cancelled: u64,
    expired: u64,
    submitted_per_second: f64,
    finished_per_second: f64,
    failed_per_second: f64,
    workers: u64,
    paused: bool,
}

/// A worker that has been heard from in the last 15 seconds.
#[derive(ToSchema)]
pub struct LiveWorker {
    /// May have wildcards.
    subject: String,
    name: String,
    /// Absent for one that claims tasks one by one.
    slots: Option<u64>,
}

/// Something that is stuck, and what to do about it.
#[derive(ToSchema)]
pub struct Alarm {
    #[schema(examples("no_worker", "paused", "stalled", "long_wait", "failing"))]
    kind: String,
    subject: String,
    message: String,
    advice: String,
}

/// What a task is doing, or why it is not. The sentences are for people, and may change.
#[derive(ToSchema)]
pub struct Explanation {
    id: String,
    state: State,
    attempts: u32,
    max_attempts: u32,
    /// The worker that holds it.
    holder: Option<String>,
    fence: Option<u64>,
    now: String,
    next: String,
    advice: Option<String>,
    /// An unfinished task that it waits for, directly or through others.
    #[schema(no_recursion)]
    blocked_by: Option<Box<Explanation>>,
}
