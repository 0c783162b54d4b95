//! A task as the tools return it.

use fencepost_client::{Cause, FailedAttempt, State, Task};
use serde_json::{Value, json};

use super::inputs;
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
    "priority",
    "generation",
    "submitted_at",
    "updated_at",
    "deadline",
    "not_before",
    "lease_expires_at",
    "fence",
    "sender",
    "signer",
    "verifier",
    "caller_checks",
    "no_quorum",
];
const FAILURES_SHOWN: usize = 3;
const FLAGS_SHOWN: usize = 3;
const FLAG_ROOM: usize = 256;
const INPUTS_SHOWN: usize = 5;
/// How many bytes an input's content may take among others, and its name.
const INPUT_ROOM: (usize, usize) = (256, 64);

pub fn payload(task: &Task) -> Option<Data<'_>> {
    // Only a signature records who submitted a task.
    Some(Data::payload(task.payload.as_ref()?, None).signed_by(task.sender.as_ref()))
}

/// They are for the task's worker. To anyone who reads the task, they are data.
pub fn instructions(task: &Task) -> Option<Data<'_>> {
    Some(Data::text(task.instructions.as_ref()?, None).signed_by(task.sender.as_ref()))
}

pub fn result(task: &Task) -> Option<Data<'_>> {
    Some(
        Data::payload(task.result.as_ref()?, task.worker.as_deref())
            .signed_by(task.signer.as_ref()),
    )
}

pub fn proposal(task: &Task) -> Option<Data<'_>> {
    let proposed = &task.proposal.as_ref()?.result;
    Some(Data::payload(proposed, task.worker.as_deref()).signed_by(task.signer.as_ref()))
}

pub fn progress(task: &Task) -> Option<Data<'_>> {
    task.progress.as_ref().map(|progress| Data::payload(progress, task.worker.as_deref()))
}

pub fn error(task: &Task) -> Option<Data<'_>> {
    // A cancellation, an expiry, a rejection or a split vote is not its worker's doing.
    let rejected = task.history.last().is_some_and(|last| last.cause == Cause::Rejected);
    let own = task.state == State::Failed && !rejected && !task.no_quorum;
    let error = Data::text(task.error.as_ref()?, task.worker.as_deref().filter(|_| own));
    Some(error.signed_by(task.signer.as_ref().filter(|_| own)))
}

pub fn reason(failed: &FailedAttempt) -> Data<'_> {
    Data::text(&failed.reason, (failed.cause != Cause::Rejected).then_some(&failed.holder))
}

/// The fields that no peer worded, and its retractions.
pub fn outline(task: &Task) -> Value {
    let mut bare = task.clone();
    (bare.payload, bare.result, bare.proposal, bare.instructions, bare.inputs) = Default::default();
    let bare = json!(bare);
    let mut view = pick(&bare, OWN_FIELDS);
    if let Some(flags) = bare["flags"].as_array() {
        view["retracted"] = flags.iter().any(|flag| flag["source"] == bare["id"]).into();
        view["flags"] = flags.iter().take(FLAGS_SHOWN).map(flag).collect();
        view["total_flags"] = flags.len().into();
    }
    view
}

fn flag(flag: &Value) -> Value {
    let mut view = pick(flag, &["source", "origin", "by", "at"]);
    view["reason"] = Data::text(flag["reason"].as_str().unwrap_or_default(), None).start(FLAG_ROOM);
    view
}

/// Where it stands, and how it ended.
pub fn outcome(task: &Task) -> Value {
    let mut view = outline(task);
    let parts = [
        ("worker", task.worker.as_deref().map(Data::name)),
        ("progress", progress(task).map(|data| data.start(PREVIEW))),
        ("proposal", proposal(task).map(|data| data.start(PREVIEW))),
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

/// The outcome, with the payload, the instructions, the first inputs and the latest failures.
pub fn whole(task: &Task) -> Value {
    let mut view = outcome(task);
    if let Some(payload) = payload(task) {
        view["payload"] = payload.start(PREVIEW);
    }
    if let Some(instructions) = instructions(task) {
        view["instructions"] = instructions.start(PREVIEW);
    }
    if !task.inputs.is_empty() {
        let shown = task.inputs.iter().take(INPUTS_SHOWN).enumerate().map(|(index, input)| {
            inputs::view(index, input, inputs::content(input).start(INPUT_ROOM.0), INPUT_ROOM.1)
        });
        (view["inputs"], view["total_inputs"]) = (shown.collect(), task.inputs.len().into());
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
