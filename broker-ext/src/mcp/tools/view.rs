//! A task as the tools return it.

use fencepost_client::{FailedAttempt, State, Task};
use serde_json::{Value, json};

use crate::mcp::data::{Data, FULL, PREVIEW};
use crate::mcp::reply::pick;

const OWN_FIELDS: &[&str] = &[
    "id",
    "subject",
    "parent",
    "run",
    "handed_to",
    "state",
    "attempts",
    "max_attempts",
    "generation",
    "submitted_at",
    "updated_at",
    "deadline",
    "not_before",
    "lease_expires_at",
    "fence",
];
const FAILURES_SHOWN: usize = 3;

pub fn payload(task: &Task) -> Option<Data<'_>> {
    // A task does not record who submitted it.
    task.payload.as_ref().map(|payload| Data::payload(payload, None))
}

pub fn result(task: &Task) -> Option<Data<'_>> {
    task.result.as_ref().map(|result| Data::payload(result, task.worker.as_deref()))
}

pub fn progress(task: &Task) -> Option<Data<'_>> {
    task.progress.as_ref().map(|progress| Data::payload(progress, task.worker.as_deref()))
}

pub fn error(task: &Task) -> Option<Data<'_>> {
    // A cancellation or an expiry is not its worker's doing.
    let sender = task.worker.as_deref().filter(|_| task.state == State::Failed);
    task.error.as_ref().map(|error| Data::text(error, sender))
}

pub fn reason(failed: &FailedAttempt) -> Data<'_> {
    Data::text(&failed.reason, Some(&failed.holder))
}

/// The fields that no peer worded.
pub fn outline(task: &Task) -> Value {
    let mut bare = task.clone();
    (bare.payload, bare.result) = (None, None);
    pick(&json!(bare), OWN_FIELDS)
}

/// Where it stands, and how it ended.
pub fn outcome(task: &Task) -> Value {
    let mut view = outline(task);
    let parts = [
        ("worker", task.worker.as_deref().map(Data::name)),
        ("progress", progress(task).map(|data| data.start(PREVIEW))),
        ("result", result(task).map(|data| data.start(FULL))),
        ("error", error(task).map(|data| data.start(FULL))),
    ];
    for (name, part) in parts {
        if let Some(part) = part {
            view[name] = part;
        }
    }
    view
}

/// The outcome, with the payload and the latest failures.
pub fn whole(task: &Task) -> Value {
    let mut view = outcome(task);
    if let Some(payload) = payload(task) {
        view["payload"] = payload.start(PREVIEW);
    }
    let failures = task.history.iter().enumerate().map(|(index, failed)| failure(index, failed));
    view["history"] = failures.skip(task.history.len().saturating_sub(FAILURES_SHOWN)).collect();
    view
}

fn failure(index: usize, failed: &FailedAttempt) -> Value {
    let own = ["generation", "attempt", "fence", "started_at", "ended_at", "cause"];
    let mut view = pick(&json!(failed), &own);
    view["index"] = index.into();
    view["reason"] = reason(failed).start(PREVIEW);
    view
}
