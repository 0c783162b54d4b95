//! Replies that go on: server-sent events, and listings of one item a line.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::stream::{self, Stream, StreamExt};
use serde::Serialize;
use serde_json::json;

use super::App;
use super::problem::{Code, Problem, Result};

const LINES: &str = "application/x-ndjson";
/// Shows each side that the other is still there.
const KEEP_ALIVE: Duration = Duration::from_secs(4);

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Problem::new(Code::Corrupt, cause.to_string()))
}

pub fn event(name: &str, data: &impl Serialize) -> Result<Event> {
    Ok(Event::default().event(name).data(to_json(data)?))
}

/// Sends the events until they end or the sidecar closes. A problem is the last one.
pub fn events(app: &App, events: impl Stream<Item = Result<Event>> + Send + 'static) -> Response {
    let events = stream::unfold(Some(Box::pin(events)), async |events| {
        let mut events = events?;
        Some(match events.next().await? {
            Ok(event) => (event, Some(events)),
            Err(problem) => (event("problem", &problem).ok()?, None),
        })
    });
    let events = events.map(Ok::<_, Infallible>).take_until(app.closing.clone().cancelled_owned());
    Sse::new(events).keep_alive(KeepAlive::new().interval(KEEP_ALIVE)).into_response()
}

/// Sends one item a line. A failure before the first is the reply; a later one is a line.
pub async fn lines<T: Serialize + Send + 'static>(
    items: impl Stream<Item = fencepost_client::Result<T>> + Send + 'static,
) -> Result<Response> {
    let one_record = |problem: &Problem| {
        matches!(problem.code, Code::Corrupt | Code::Unsupported | Code::Untrusted | Code::Rejected)
    };
    let mut items = Box::pin(items.map(|item| to_json(&item?)).fuse());
    let first = match items.next().await {
        Some(Err(problem)) if !one_record(&problem) => return Err(problem),
        first => first,
    };
    let lines = stream::iter(first).chain(items).scan(false, move |failed, item| {
        let ended = std::mem::replace(failed, item.as_ref().is_err_and(|cause| !one_record(cause)));
        let line = item.unwrap_or_else(|problem| json!({ "problem": problem }).to_string());
        ready((!ended).then(|| Ok::<_, Infallible>(line + "\n")))
    });
    Ok(([(CONTENT_TYPE, LINES)], Body::from_stream(lines)).into_response())
}
