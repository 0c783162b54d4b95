//! The spans of attempts, which begin and end with writes of a task's state.

use super::Store;
use crate::machine;
use crate::protocol::id::TaskId;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
use crate::protocol::telemetry::attempt::{self, AttemptSpan};
use crate::protocol::telemetry::context::TraceContext;
use crate::protocol::telemetry::span::{Recorder, Span, SpanKind, Value};
use crate::protocol::time::Time;

pub type Attributes = Vec<(&'static str, Value)>;

/// The context of a new span under `parent`, if the recorder wants one.
pub fn begin(recorder: &dyn Recorder, parent: Option<&TraceContext>) -> Option<TraceContext> {
    let context = match parent {
        Some(parent) => parent.child(machine::random()),
        None => TraceContext::root(machine::random(), machine::random()),
    };
    recorder.samples(context.trace_id(), parent).then_some(context)
}

impl Store {
    /// Notes in `next` the span that writing it would begin, or that this process would record.
    pub fn plan_spans(&self, task: &StoredTask, before: &StateRecord, next: &mut StateRecord) {
        let Some(recorder) = self.recorder.as_deref() else { return };
        if let Some(span) = attempt::ended(before, next) {
            next.span = Some(Box::new(AttemptSpan { recorded: true, ..span.clone() }));
        }
        let parent = attempt::of_task(task, before);
        if attempt::begins(before, next)
            && let context @ Some(_) = begin(recorder, parent)
        {
            let (fence, parent) = (next.fence, parent.map(TraceContext::span_id));
            next.span = Some(Box::new(AttemptSpan { fence, context, parent, recorded: false }));
        }
    }

    /// Records the span, if any, that ended between the two states.
    pub fn record_attempt(&self, task: &StoredTask, before: &StateRecord, after: &StateRecord) {
        let Some(recorder) = &self.recorder else { return };
        let Some((AttemptSpan { context: Some(context), parent, .. }, lease)) =
            attempt::ended(before, after).zip(before.lease.as_ref())
        else {
            return;
        };
        let mut attributes = of_attempt(self, task, before);
        let error = add_ending(&mut attributes, before.fence, after);
        let failed = after.history.0.iter().rfind(|failed| failed.fence == before.fence);
        let end: Time = failed.map_or(after.at, |failed| failed.ended_at);
        recorder.record(Span {
            name: format!("process {}", task.ruled_by()),
            kind: SpanKind::Consumer,
            context: context.clone(),
            parent: *parent,
            start: lease.started_at.into(),
            end: end.max(lease.started_at).into(),
            attributes,
            error,
        });
    }
}

pub fn messaging(
    store: &Store,
    (name, kind): (&str, &str),
    subject: &str,
    id: &TaskId,
) -> Attributes {
    vec![
        ("messaging.system", "fencepost".into()),
        ("messaging.operation.name", name.into()),
        ("messaging.operation.type", kind.into()),
        ("messaging.destination.name", subject.into()),
        ("messaging.message.id", id.as_str().into()),
        ("fencepost.namespace", store.namespace.as_str().into()),
    ]
}

pub fn of_attempt(store: &Store, task: &StoredTask, state: &StateRecord) -> Attributes {
    let mut attributes = messaging(store, ("process", "process"), task.ruled_by(), task.id());
    attributes.extend([
        ("fencepost.attempt", Value::Integer(state.attempts.into())),
        ("fencepost.fence", Value::Integer(state.fence.cast_signed())),
    ]);
    let texts = [
        ("messaging.client.id", state.lease.as_ref().map(|lease| lease.holder.as_str())),
        ("messaging.consumer.group.name", task.submission.event.as_ref().map(|of| &*of.group)),
        ("fencepost.parent", task.link().map(|link| link.parent.id.as_str())),
    ];
    attributes.extend(texts.into_iter().filter_map(|(name, text)| Some((name, text?.into()))));
    attributes
}

/// Returns the error, if the attempt ended in one.
pub fn add_ending(attributes: &mut Attributes, fence: u64, after: &StateRecord) -> Option<String> {
    let ending = attempt::ending(fence, after);
    attributes.push(("fencepost.outcome", ending.outcome.into()));
    attributes.extend(ending.error.as_deref().map(|cause| ("error.type", cause.into())));
    ending.error
}
