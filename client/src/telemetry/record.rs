//! The spans of submissions, and those that handlers run in.

use std::sync::Arc;

use super::{Span, SpanKind, TraceContext, Value};
use crate::error::Error;
use crate::protocol::id::TaskId;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
#[cfg(feature = "opentelemetry")]
use crate::protocol::telemetry::attempt;
use crate::protocol::telemetry::attempt::AttemptSpan;
use crate::store::Store;
#[cfg(feature = "opentelemetry")]
use crate::store::spans::{add_ending, of_attempt};
use crate::store::spans::{begin, messaging};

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
