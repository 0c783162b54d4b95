//! Joins tasks' traces with those of a program that uses `tracing-opentelemetry`.

use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, Status, TraceContextExt, TraceFlags};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{TraceContext, Value};
use crate::store::spans::Attributes;

/// `None` if no OpenTelemetry layer follows the span.
pub fn context_of(span: &tracing::Span) -> Option<TraceContext> {
    if span.is_disabled() {
        return None;
    }
    let context = span.context();
    let span = context.span();
    let ids = Some(span.span_context()).filter(|ids| ids.is_valid())?;
    let (trace, span, flags) = (ids.trace_id(), ids.span_id(), ids.trace_flags());
    let traceparent = format!("00-{trace:032x}-{span:016x}-{flags:02x}");
    TraceContext::from_headers(&traceparent, Some(&ids.trace_state().header()))
}

/// Puts a span that has not begun under `parent`, and returns its own context.
pub fn adopt(span: &tracing::Span, parent: Option<&TraceContext>) -> Option<TraceContext> {
    let remote = |parent: &TraceContext| {
        Context::new().with_remote_span_context(SpanContext::new(
            parent.trace_id().into(),
            parent.span_id().into(),
            TraceFlags::default().with_sampled(parent.is_sampled()),
            true,
            parent.tracestate().and_then(|state| state.parse().ok()).unwrap_or_default(),
        ))
    };
    span.set_parent(parent.map(remote).unwrap_or_default()).ok()?;
    // Nothing may name as its parent a span that will never be seen.
    context_of(span).filter(TraceContext::is_sampled)
}

pub fn describe(span: &tracing::Span, attributes: Attributes, error: Option<String>) {
    for (name, value) in attributes {
        match value {
            Value::Text(text) => span.set_attribute(name, text),
            Value::Integer(number) => span.set_attribute(name, number),
            Value::Flag(flag) => span.set_attribute(name, flag),
        }
    }
    if let Some(error) = error {
        span.set_status(Status::error(error));
    }
}
