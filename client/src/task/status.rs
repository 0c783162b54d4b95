//! A task as its readers see it, in Rust and in JSON.

use std::time::SystemTime;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::error::{Error, ErrorKind, Result};
use crate::json::{Rfc3339, content, optional, rfc3339};
use crate::protocol::id::TaskId;
use crate::protocol::payload::{FromPayload, Payload};
use crate::protocol::task::history::{Cause, Failed};
use crate::protocol::task::priority::Priority;
use crate::protocol::task::state::State;
use crate::protocol::telemetry::attempt;
use crate::protocol::topic::event::Origin;
use crate::protocol::trust::check::Check;
use crate::schedule::Tick;
use crate::store::{Seen, Store};
use crate::telemetry::TraceContext;
use crate::trust::{Flag, Input, Proposal, Signer};

/// A task at one moment. Times are the broker's.
///
/// Serialized with `serde_json`, it is the task that the command line prints: times are RFC 3339,
/// absent fields are left out, and raw bytes appear as `payload_base64` and `result_base64`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Task {
    /// Its id, which also gives its subject.
    pub id: TaskId,
    /// For a subscriber group's task: the event that it handles.
    pub event: Option<Origin>,
    /// For a scheduled task: its schedule, and the time that it is for.
    pub tick: Option<Tick>,
    /// The task that delegated it, or handed off to it.
    pub parent: Option<TaskId>,
    /// The root of its run, unless it is one itself.
    pub run: Option<TaskId>,
    /// The task that it has handed off to. It ends as that one does.
    pub handed_to: Option<TaskId>,
    /// Where it stands.
    pub state: State,
    /// Where it stands among the tasks that are ready to start.
    pub priority: Priority,
    /// The attempts charged since it was submitted or last retried, a running one included.
    pub attempts: u32,
    /// How many attempts it may have.
    pub max_attempts: u32,
    /// 1, and one more for each explicit retry.
    pub generation: u32,
    /// When it was first submitted.
    pub submitted_at: SystemTime,
    /// When its state was last written. For a task that has ended, that is when it ended.
    pub updated_at: SystemTime,
    /// When it expires, unless it has ended.
    pub deadline: SystemTime,
    /// The end of its delay, backoff, postponement or sleep.
    pub not_before: Option<SystemTime>,
    /// While it is running: the worker's name.
    pub holder: Option<String>,
    /// The worker that gave its result, or else that of its latest attempt. Workers name themselves.
    pub worker: Option<String>,
    /// While it is running: when the lease runs out, unless it is renewed.
    pub lease_expires_at: Option<SystemTime>,
    /// The fence of its latest attempt.
    pub fence: Option<u64>,
    /// What its latest attempt last reported.
    pub progress: Option<Payload>,
    /// Its input. `None` if a listing left it out, or if the stored copy is damaged.
    pub payload: Option<Payload>,
    /// Its result, once it has succeeded. `None` also if a listing left it out.
    pub result: Option<Payload>,
    /// Why it failed, was cancelled or expired.
    pub error: Option<String>,
    /// Its failed attempts, oldest first, in every generation.
    pub history: Vec<FailedAttempt>,
    /// Who signed its submission, or the event that it handles.
    pub sender: Option<Signer>,
    /// Who signed its outcome, or its proposed result.
    pub signer: Option<Signer>,
    /// Its assigner's instructions. `None` also if a listing left them out.
    pub instructions: Option<String>,
    /// What it was given from peers and tools, unless a listing left that out.
    pub inputs: Vec<Input>,
    /// The subject whose agents must accept its result.
    pub verifier: Option<String>,
    /// Whether its caller must accept its result.
    pub caller_checks: bool,
    /// The result that waits for one of those checks, unless a listing left it out.
    pub proposal: Option<Proposal>,
    /// Whether it is a vote that has failed for want of a quorum.
    pub no_quorum: bool,
    /// The [retractions](crate::TaskHandle::retract) of its result, and of those that it relied on.
    pub flags: Vec<Flag>,
    /// The distributed trace that it is in. In JSON: `trace_id`, `traceparent` and `tracestate`.
    pub trace_context: Option<TraceContext>,
}

/// An attempt that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct FailedAttempt {
    /// The generation that it belongs to.
    pub generation: u32,
    /// Its number within that generation, from 1.
    pub attempt: u32,
    /// The fence that it ran under.
    pub fence: u64,
    /// The worker's name.
    pub holder: String,
    /// When it was claimed.
    #[serde(serialize_with = "rfc3339")]
    pub started_at: SystemTime,
    /// When its failure was recorded.
    #[serde(serialize_with = "rfc3339")]
    pub ended_at: SystemTime,
    /// How it failed.
    pub cause: Cause,
    /// The handler's error, or Fencepost's explanation.
    pub reason: String,
}

impl From<&Failed> for FailedAttempt {
    fn from(failed: &Failed) -> Self {
        Self {
            generation: failed.generation,
            attempt: failed.attempt,
            fence: failed.fence,
            holder: failed.holder.clone(),
            started_at: failed.started_at.into(),
            ended_at: failed.ended_at.into(),
            cause: Cause::parse(&failed.cause),
            reason: failed.reason.clone(),
        }
    }
}

impl Task {
    /// The subject that it was submitted to.
    pub fn subject(&self) -> &str {
        self.id.subject()
    }

    /// Whether its own result has been [retracted](crate::TaskHandle::retract).
    pub fn is_retracted(&self) -> bool {
        self.flags.iter().any(|flag| flag.source == self.id)
    }

    /// The task without its payload and result.
    pub(super) fn outline(store: &Store, seen @ Seen { task, current }: &Seen) -> Result<Self> {
        let (state, charter, check) =
            (&current.record, store.charter(), &task.submission.policy.check);
        let (error, by) = state.outcome()?.map(|outcome| (outcome.error, outcome.by)).unzip();
        let holder = state.lease.as_ref().map(|lease| lease.holder.clone());
        let failed = state.history.0.last().filter(|last| last.fence == state.fence);
        Ok(Self {
            id: task.id().clone(),
            event: task.submission.event.clone(),
            tick: Tick::of(task),
            parent: task.link().map(|link| link.parent.id.clone()),
            run: Some(task.root().id).filter(|root| root != task.id()),
            handed_to: state.ties().handoff.as_ref().map(|handoff| handoff.to.clone()),
            state: state.state,
            priority: task.priority(),
            attempts: state.attempts,
            max_attempts: task.submission.policy.attempts,
            generation: task.record.generation,
            submitted_at: task.submission.at.into(),
            updated_at: state.at.into(),
            deadline: task.record.deadline.into(),
            not_before: state.not_before.map(Into::into),
            worker: by.flatten().or(holder.clone()).or(failed.map(|last| last.holder.clone())),
            holder,
            lease_expires_at: state.lease.as_ref().map(|lease| lease.expires_at.into()),
            fence: (state.fence > 0).then_some(state.fence),
            progress: state.progress.as_ref().and_then(|body| body.open(body.data.clone()).ok()),
            payload: None,
            result: None,
            sender: Signer::of_task(&charter, task),
            signer: Signer::of_state(&charter, state),
            instructions: None,
            inputs: Vec::new(),
            verifier: if let Some(Check::Verifier(subject)) = check {
                Some(subject.clone())
            } else {
                None
            },
            caller_checks: *check == Some(Check::Caller),
            proposal: None,
            no_quorum: state.has_no_quorum(),
            flags: Flag::all(store, seen),
            trace_context: attempt::of_task(task, state).cloned(),
            error: error.flatten(),
            history: state.history.0.iter().map(FailedAttempt::from).collect(),
        })
    }

    /// The whole task. `payload` saves loading it again.
    pub(super) async fn load(store: &Store, seen: &Seen, payload: Option<Payload>) -> Result<Self> {
        let mut task = Self::outline(store, seen)?;
        task.payload = match payload {
            Some(payload) => Some(payload),
            None => match store.unpack(&seen.task.submission.payload).await {
                Err(cause) if cause.kind() == ErrorKind::Corrupt => None,
                loaded => Some(loaded?),
            },
        };
        if seen.task.submission.brief.is_some() || seen.task.submission.is_warranted() {
            match Box::pin(store.briefing(&seen.task)).await {
                Ok(briefing) => {
                    (task.instructions, task.inputs) = (briefing.instructions, briefing.inputs)
                }
                Err(cause) if cause.kind() == ErrorKind::Corrupt => {}
                Err(cause) => return Err(cause),
            }
        }
        if let Some(proposed) = seen.current.record.proposal() {
            let (fence, result) =
                (seen.current.record.fence, Box::pin(store.unpack(&proposed.result)).await?);
            (task.worker, task.proposal) =
                (Some(proposed.holder.clone()), Some(Proposal { fence, result }));
        }
        if task.state == State::Succeeded {
            task.result = Some(stored_result(store, seen).await?);
        }
        Ok(task)
    }
}

/// The result of a task that has ended, or how it ended otherwise.
pub(crate) async fn result_of<R: FromPayload>(store: &Store, seen: &Seen) -> Result<R> {
    store.check_unretracted(seen)?;
    stored_result(store, seen).await
}

async fn stored_result<R: FromPayload>(store: &Store, seen: &Seen) -> Result<R> {
    let (id, state) = (seen.task.id(), &seen.current.record);
    let (result, error) =
        state.outcome()?.map(|outcome| (outcome.result, outcome.error)).unwrap_or_default();
    if let Some(body) = result {
        let decoded = store.take_result(seen, &body).await.and_then(R::from_payload);
        return decoded
            .map_err(|cause| Error::new(cause.kind(), format!("the result of {id}: {cause}")));
    }
    let (kind, ending) = match state.state {
        State::Cancelled => (ErrorKind::TaskCancelled, "was cancelled"),
        State::Expired => (ErrorKind::TaskExpired, "expired"),
        _ if state.has_no_quorum() => (ErrorKind::NoQuorum, "failed"),
        _ => (ErrorKind::TaskFailed, "failed"),
    };
    Err(Error::new(kind, format!("task {id} {ending}: {}", error.unwrap_or_default())))
}

impl Serialize for Task {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("subject", self.subject())?;
        optional(&mut map, "event", self.event.as_ref())?;
        optional(&mut map, "tick", self.tick.as_ref())?;
        optional(&mut map, "parent", self.parent.as_ref())?;
        optional(&mut map, "run", self.run.as_ref())?;
        optional(&mut map, "handed_to", self.handed_to.as_ref())?;
        map.serialize_entry("state", &self.state)?;
        map.serialize_entry("priority", &self.priority)?;
        map.serialize_entry("attempts", &self.attempts)?;
        map.serialize_entry("max_attempts", &self.max_attempts)?;
        map.serialize_entry("generation", &self.generation)?;
        map.serialize_entry("submitted_at", &Rfc3339(self.submitted_at))?;
        map.serialize_entry("updated_at", &Rfc3339(self.updated_at))?;
        map.serialize_entry("deadline", &Rfc3339(self.deadline))?;
        optional(&mut map, "not_before", self.not_before.map(Rfc3339))?;
        optional(&mut map, "holder", self.holder.as_ref())?;
        optional(&mut map, "worker", self.worker.as_ref())?;
        optional(&mut map, "lease_expires_at", self.lease_expires_at.map(Rfc3339))?;
        optional(&mut map, "fence", self.fence)?;
        content(&mut map, "progress", self.progress.as_ref())?;
        content(&mut map, "payload", self.payload.as_ref())?;
        content(&mut map, "result", self.result.as_ref())?;
        optional(&mut map, "error", self.error.as_ref())?;
        map.serialize_entry("history", &self.history)?;
        optional(&mut map, "sender", self.sender.as_ref())?;
        optional(&mut map, "signer", self.signer.as_ref())?;
        optional(&mut map, "instructions", self.instructions.as_ref())?;
        optional(&mut map, "inputs", Some(&self.inputs).filter(|inputs| !inputs.is_empty()))?;
        optional(&mut map, "verifier", self.verifier.as_ref())?;
        optional(&mut map, "caller_checks", self.caller_checks.then_some(true))?;
        optional(&mut map, "proposal", self.proposal.as_ref())?;
        optional(&mut map, "no_quorum", self.no_quorum.then_some(true))?;
        optional(&mut map, "flags", Some(&self.flags).filter(|flags| !flags.is_empty()))?;
        if let Some(context) = &self.trace_context {
            map.serialize_entry("trace_id", &format_args!("{:032x}", context.trace_id()))?;
            map.serialize_entry("traceparent", &context.traceparent())?;
            optional(&mut map, "tracestate", context.tracestate())?;
        }
        map.end()
    }
}
