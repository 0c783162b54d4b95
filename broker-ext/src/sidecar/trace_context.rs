//! A trace context in a request to the sidecar, and in one from it.

use axum::http::header::InvalidHeaderValue;
use axum::http::{HeaderMap, HeaderValue};
use fencepost_client::telemetry::TraceContext;

use super::extract::header;
use super::problem::{Problem, Result};

/// The body's context, which must be valid, or else that of the headers, if it is.
pub fn read(
    headers: &HeaderMap,
    traceparent: Option<String>,
    tracestate: Option<String>,
) -> Result<Option<TraceContext>> {
    match (traceparent, tracestate) {
        (Some(parent), state) => {
            let context: TraceContext = parent.parse()?;
            Ok(Some(context.with_tracestate(&state.unwrap_or_default())?))
        }
        (None, Some(_)) => Err(Problem::invalid("tracestate", "tracestate needs a traceparent")),
        (None, None) => Ok(from_headers(headers)),
    }
}

fn from_headers(headers: &HeaderMap) -> Option<TraceContext> {
    let parent = header(headers, "traceparent").ok()??;
    let lists = headers.get_all("tracestate").iter().map(HeaderValue::to_str);
    let state = lists.collect::<Result<Vec<_>, _>>().ok().map(|lists| lists.join(","));
    TraceContext::from_headers(parent, state.as_deref())
}

pub fn write(headers: &mut HeaderMap, context: &TraceContext) -> Result<(), InvalidHeaderValue> {
    headers.insert("traceparent", context.traceparent().try_into()?);
    if let Some(state) = context.tracestate() {
        headers.insert("tracestate", state.try_into()?);
    }
    Ok(())
}
