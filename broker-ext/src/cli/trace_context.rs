//! A trace context in the environment, as OpenTelemetry passes one from process to process.

use std::env;

use fencepost::process::Command;
use fencepost_client::telemetry::TraceContext;

const PARENT: &str = "TRACEPARENT";
const STATE: &str = "TRACESTATE";

/// This process's, unless it is invalid.
pub fn inherited() -> Option<TraceContext> {
    TraceContext::from_headers(&env::var(PARENT).ok()?, env::var(STATE).ok().as_deref())
}

/// Gives the command this context or none, and never that of this process.
pub fn give(command: Command, context: Option<&TraceContext>) -> Command {
    let command = match context {
        Some(context) => command.env(PARENT, context.traceparent()),
        None => command.env_remove(PARENT),
    };
    match context.and_then(TraceContext::tracestate) {
        Some(state) => command.env(STATE, state),
        None => command.env_remove(STATE),
    }
}
