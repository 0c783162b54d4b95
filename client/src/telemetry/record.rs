//! Makes the spans of submissions and attempts.

use std::sync::Arc;

use super::{Recorder, Span, SpanKind, TraceContext, Value};
use crate::error::Error;
use crate::machine;
use crate::protocol::id::TaskId;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
use crate::protocol::telemetry::attempt::{self, AttemptSpan};
use crate::protocol::time::Time;
use crate::store::Store;

pub type Attributes = Vec<(&'static str, Value)>;

/// The context of a new span under `parent`, if the recorder wants one.
fn begin(recorder: &dyn Recorder, parent: Option<&TraceContext>) -> Option<TraceContext> {
    let context = match parent {
        Some(parent) => parent.child(machine::random()),
        None => TraceContext::root(machine::random(), machine::random()),
    };
    recorder.samples(context.trace_id(), parent).then_some(context)
}

/// The span of a submission or a publication that is under way.
///
/// Dropping it records it, since a write that was cut short may have stored its context.
pub struct Sending {
    store: Arc<Store>,
    span: Option<Span>,
}

impl Sending {
    /// If it begins a span, that takes the place of `trace`.
    pub fn begin(
        store: &Arc<Store>,
        (operation, subject): (&'static str, &str),
        id: &TaskId,
        trace: &mut Option<TraceContext>,
    ) -> Option<Box<Self>> {
        let context = begin(store.recorder.as_deref()?, trace.as_ref())?;
        let (parent, now) = (trace.replace(context.clone()), store.now().into());
        let span = Span {
            name: format!("{operation} {subject}"),
            kind: SpanKind::Producer,
            context,
            parent: parent.as_ref().map(TraceContext::span_id),
            start: now,
            end: now,
            attributes: messaging(store, (operation, "send"), subject, id),
            error: None,
        };
        Some(Box::new(Self { store: store.clone(), span: Some(span) }))
    }

    /// `sent` says whether it was a duplicate.
    pub fn end(&mut self, sent: Result<bool, &Error>) {
        let Some(span) = &mut self.span else { return };
        span.attributes.push(match sent {
            Ok(duplicate) => ("fencepost.duplicate", Value::Flag(duplicate)),
            Err(cause) => {
                let kind = span.error.insert(snake_case(&format!("{:?}", cause.kind())));
                ("error.type", kind.as_str().into())
            }
        });
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if let Some((recorder, span)) = self.store.recorder.as_ref().zip(self.span.take()) {
            recorder.record(Span { end: span.start.max(self.store.now().into()), ..span });
        }
    }
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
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

/// The `tracing` span that a handler runs in, which lasts until the attempt's end is stored.
pub struct Handling {
    pub span: tracing::Span,
    /// Its context, if the program's OpenTelemetry layer records it.
    pub context: Option<TraceContext>,
}

#[cfg(not(feature = "opentelemetry"))]
impl Handling {
    pub fn begin(_: &Store, task: &StoredTask, state: &StateRecord) -> Self {
        let (number, fence) = (state.attempts, state.fence);
        let span = tracing::info_span!("attempt", task = %task.id(), number, fence);
        Self { span, context: None }
    }

    pub fn end(&self, _: u64, _: &StateRecord) {}
}

#[cfg(feature = "opentelemetry")]
impl Handling {
    pub fn begin(store: &Store, task: &StoredTask, state: &StateRecord) -> Self {
        let (number, fence) = (state.attempts, state.fence);
        let span = tracing::info_span!(
            "attempt",
            task = %task.id(),
            number,
            fence,
            otel.name = %format_args!("process {}", task.ruled_by()),
            otel.kind = "consumer",
        );
        let context = super::bridge::adopt(&span, attempt::within(task, state).as_ref());
        if context.is_some() {
            super::bridge::describe(&span, of_attempt(store, task, state), None);
        }
        Self { span, context }
    }

    /// `last` is the last state that the holder saw.
    pub fn end(&self, fence: u64, last: &StateRecord) {
        if self.context.is_some() && (last.lease.is_none() || last.fence != fence) {
            let mut attributes = Vec::new();
            let error = add_ending(&mut attributes, fence, last);
            super::bridge::describe(&self.span, attributes, error);
        }
    }
}

impl Handling {
    /// Puts its span in a state of the attempt under `fence`, for the checks and compensations that
    /// other processes make. A recorder's span stays, since it is yet to be recorded.
    pub fn note_in(&self, state: &mut StateRecord, fence: u64) {
        if self.context.is_some() && state.span.as_ref().is_none_or(|span| span.fence != fence) {
            let context = self.context.clone();
            state.span =
                Some(Box::new(AttemptSpan { fence, context, parent: None, recorded: true }));
        }
    }
}

fn messaging(store: &Store, (name, kind): (&str, &str), subject: &str, id: &TaskId) -> Attributes {
    vec![
        ("messaging.system", "fencepost".into()),
        ("messaging.operation.name", name.into()),
        ("messaging.operation.type", kind.into()),
        ("messaging.destination.name", subject.into()),
        ("messaging.message.id", id.as_str().into()),
        ("fencepost.namespace", store.namespace.as_str().into()),
    ]
}

fn of_attempt(store: &Store, task: &StoredTask, state: &StateRecord) -> Attributes {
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
fn add_ending(attributes: &mut Attributes, fence: u64, after: &StateRecord) -> Option<String> {
    let ending = attempt::ending(fence, after);
    attributes.push(("fencepost.outcome", ending.outcome.into()));
    attributes.extend(ending.error.as_deref().map(|cause| ("error.type", cause.into())));
    ending.error
}
