//! The attempts that this sidecar has handed to agents.
//!
//! None of it is needed for correctness: an attempt that isn't found here is reported by its fence.

mod attached;
mod claimed;
mod polls;
mod slot;

use std::sync::Arc;

use dashmap::DashMap;
use fencepost_client::run::Hop;
use fencepost_client::schedule::Tick;
use fencepost_client::telemetry::TraceContext;
use fencepost_client::topic::Origin;
use fencepost_client::trust::{Input, Signer};
use fencepost_client::{Attempt, Claim, Error, ErrorKind, Failure, Payload, TaskHandle, TaskId};
use serde::Serialize;
use utoipa::ToSchema;

pub use self::attached::{Agent, attach};
use self::claimed::Claimed;
pub use self::claimed::note_claim;
use self::slot::Slot;
use super::App;
use super::problem::Result;
use super::routes::{shapes, trust};
use super::wire::{Raw, Time};

/// A task's id and a fence.
pub type Handle = (TaskId, u64);
/// How an agent says that an attempt ended.
pub type Outcome = Result<Payload, Failure>;

#[derive(Default)]
pub struct Agents {
    pub polls: polls::Polls,
    attached: DashMap<String, Arc<Agent>>,
    slots: DashMap<Handle, Arc<Slot>>,
    claimed: DashMap<Handle, Claimed>,
}

/// A task, as its agent gets it.
#[derive(Serialize, ToSchema)]
#[schema(as = Claim)]
pub struct Offer {
    #[schema(value_type = String)]
    id: TaskId,
    /// For a subscriber, the event's topic.
    subject: String,
    #[serde(skip_serializing_if = "Raw::is_absent")]
    payload: Raw,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
    /// Which attempt this is, from 1.
    attempt: u32,
    fence: u64,
    deadline: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<shapes::Origin>)]
    event: Option<Origin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<shapes::Tick>)]
    tick: Option<Tick>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<shapes::Hop>)]
    hop: Option<Hop>,
    /// What its assigner wants done.
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<String>,
    /// Data from peers and tools. A verifier finds what to check in the one named `result`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Option<Vec<trust::shapes::Input>>)]
    inputs: Vec<Input>,
    /// Who signed the submission, or the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<trust::shapes::Signer>)]
    sender: Option<Signer>,
    /// Why the last result was rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    rejection: Option<String>,
    /// The W3C trace context for the agent's own spans.
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tracestate: Option<String>,
}

impl Offer {
    pub fn of_attempt(attempt: &Attempt, payload: &Payload) -> Self {
        let (payload, payload_base64) = Raw::split(Some(payload));
        Self {
            id: attempt.id().clone(),
            subject: attempt.subject().to_owned(),
            payload,
            payload_base64,
            attempt: attempt.number(),
            fence: attempt.fence(),
            deadline: Time(attempt.deadline()),
            event: attempt.event().cloned(),
            tick: attempt.tick(),
            hop: attempt.hop(),
            instructions: attempt.instructions().map(str::to_owned),
            inputs: attempt.inputs().to_vec(),
            sender: attempt.sender(),
            rejection: attempt.rejection().map(str::to_owned),
            traceparent: attempt.trace_context().map(TraceContext::traceparent),
            tracestate: attempt
                .trace_context()
                .and_then(TraceContext::tracestate)
                .map(str::to_owned),
        }
    }
}

impl From<Claim> for Offer {
    fn from(claim: Claim) -> Self {
        let Claim { id, event, payload, attempt, fence, deadline, hop, .. } = claim;
        let (payload, payload_base64) = Raw::split(Some(&payload));
        let trace = claim.trace_context.as_ref();
        let subject = event.as_ref().map_or(id.subject(), |event| event.id.topic()).to_owned();
        Self {
            id,
            subject,
            payload,
            payload_base64,
            attempt,
            fence,
            deadline: Time(deadline),
            event,
            tick: claim.tick,
            hop,
            instructions: claim.instructions,
            inputs: claim.inputs,
            sender: claim.sender,
            rejection: claim.rejection,
            traceparent: trace.map(TraceContext::traceparent),
            tracestate: trace.and_then(TraceContext::tracestate).map(str::to_owned),
        }
    }
}

impl Agents {
    pub fn find(&self, worker: &str) -> Option<Arc<Agent>> {
        self.attached.get(worker).map(|agent| agent.clone())
    }

    fn slot(&self, handle: &Handle) -> Option<Arc<Slot>> {
        self.slots.get(handle).map(|slot| slot.clone())
    }
}

/// Renews an attempt, and reports its progress.
pub async fn heartbeat(
    app: &App,
    task: &TaskHandle,
    fence: u64,
    progress: Option<Payload>,
) -> Result<()> {
    let handle = (task.id().clone(), fence);
    let slot = app.agents.slot(&handle).filter(|slot| !slot.attempt.is_cancelled());
    match (slot, progress) {
        (Some(slot), Some(progress)) => slot.attempt.progress(progress)?,
        (None, Some(progress)) => task.under(fence).progress(progress).await?,
        (_, None) => task.under(fence).heartbeat().await?,
    }
    app.agents.claimed.get(&handle).inspect(|claimed| claimed.renewed());
    Ok(())
}

/// Ends an attempt, and returns once that is stored.
pub async fn report(app: &App, task: &TaskHandle, fence: u64, outcome: Outcome) -> Result<()> {
    let handle = (task.id().clone(), fence);
    let limit = app.client()?.namespace().max_payload_bytes;
    // A worker would fail the task for a result that is too large. By fence, it is only refused.
    let fits = !outcome.as_ref().is_ok_and(|result| result.as_bytes().len() > limit);
    if let Some(slot) = app.agents.slot(&handle).filter(|_| fits)
        && slot.conclude(&outcome).await?
    {
        return Ok(());
    }
    let owner = task.under(fence);
    let stored = match outcome {
        Ok(result) => Box::pin(owner.complete(result)).await,
        Err(failure) => Box::pin(owner.fail(failure)).await,
    };
    let ends = |cause: &Error| cause.stop_reason().is_some() || cause.kind() == ErrorKind::Rejected;
    if stored.as_ref().err().is_none_or(ends) {
        app.agents.claimed.remove(&handle);
    }
    Ok(stored?)
}
