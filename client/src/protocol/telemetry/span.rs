//! What a recorder is given.

use std::fmt;
use std::time::SystemTime;

use super::context::TraceContext;

/// Takes the spans of a client's submissions, publications and attempts; see
/// [`ClientBuilder::recorder`](crate::ClientBuilder::recorder). Its methods must not block.
pub trait Recorder: fmt::Debug + Send + Sync + 'static {
    /// Whether to record a span in this trace. With no parent, the span would begin the trace.
    /// By default it follows the parent, and begins every trace.
    fn samples(&self, trace_id: u128, parent: Option<&TraceContext>) -> bool {
        _ = trace_id;
        parent.is_none_or(TraceContext::is_sampled)
    }

    /// Takes a span that has ended.
    fn record(&self, span: Span);
}

/// Something that was done, in a trace. It never holds a payload, a result or a handler's words.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Span {
    /// `submit`, `publish` or `process`, and the subject or topic.
    pub name: String,
    /// Which side of the queue it is on.
    pub kind: SpanKind,
    /// Its trace, and its own id.
    pub context: TraceContext,
    /// The id of its parent span, unless it begins the trace.
    pub parent: Option<u64>,
    /// When it began, by the broker's clock.
    pub start: SystemTime,
    /// When it ended, by the broker's clock.
    pub end: SystemTime,
    /// OpenTelemetry's messaging attributes, and Fencepost's own.
    pub attributes: Vec<(&'static str, Value)>,
    /// If it failed: the kind of error, which is also its attribute `error.type`.
    pub error: Option<String>,
}

/// Which side of the queue a span is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SpanKind {
    /// A submission or a publication.
    Producer,
    /// An attempt.
    Consumer,
}

/// An attribute's value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A name or an id.
    Text(String),
    /// A count or a fence.
    Integer(i64),
    /// Yes or no.
    Flag(bool),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}
