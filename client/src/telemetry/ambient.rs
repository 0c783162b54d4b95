//! The context of the code that is running, for a submission that names none.

use super::TraceContext;
use crate::Attempt;

tokio::task_local! {
    static ATTEMPT: TraceContext;
}

/// That of the program's current span, or else that of the attempt whose handler is calling.
pub fn current() -> Option<TraceContext> {
    #[cfg(feature = "opentelemetry")]
    if let Some(context) = super::bridge::context_of(&tracing::Span::current()) {
        return Some(context);
    }
    ATTEMPT.try_with(TraceContext::clone).ok()
}

/// Runs a handler in its attempt's context.
pub async fn within<F: Future>(attempt: &Attempt, handler: impl FnOnce() -> F) -> F::Output {
    match attempt.trace_context() {
        Some(context) => ATTEMPT.scope(context.clone(), async { handler().await }).await,
        None => handler().await,
    }
}
