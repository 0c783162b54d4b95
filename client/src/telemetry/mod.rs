//! Distributed tracing: a W3C trace context goes from a submitter to its worker, and on to all that
//! the task leads to.
//!
//! ```no_run
//! use fencepost_client::telemetry::TraceContext;
//! use fencepost_client::{Attempt, Client};
//!
//! # async fn run(client: Client, traceparent: &str) -> fencepost_client::Result<()> {
//! let worker = client.worker("greet").start(async |_name: String, attempt: Attempt| {
//!     Ok(attempt.trace_context().map(TraceContext::traceparent))
//! });
//! let worker = worker.await?;
//! client.submit("greet", "Ada").trace_context(traceparent.parse()?).await?;
//! # Ok(())
//! # }
//! ```
//!
//! The context passes unchanged unless spans are recorded. With the feature `opentelemetry`, a
//! submission takes its context from the current `tracing` span, and each attempt's span is a child
//! of that. Without OpenTelemetry, a [`Recorder`] gets the spans.

pub(crate) mod ambient;
#[cfg(feature = "opentelemetry")]
mod bridge;
pub(crate) mod record;

pub use crate::protocol::telemetry::context::TraceContext;
pub use crate::protocol::telemetry::span::{Recorder, Span, SpanKind, Value};
