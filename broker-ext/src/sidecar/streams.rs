//! Replies that go on: server-sent events, and listings of one item a line.

use std::convert::Infallible;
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

fn is_about_one_record(problem: &Problem) -> bool {
    matches!(problem.code, Code::Corrupt | Code::Unsupported | Code::Untrusted | Code::Rejected)
}

/// Sends one item a line. A failure before the first is the reply; a later one is a line.
pub async fn lines<T: Serialize + Send + 'static>(
    items: impl Stream<Item = fencepost_client::Result<T>> + Send + 'static,
) -> Result<Response> {
    let mut items = Box::pin(items.map(|item| to_json(&item?)).fuse());
    let first = match items.next().await {
        Some(Err(problem)) if !is_about_one_record(&problem) => return Err(problem),
        first => first,
    };
    Ok(send_lines(stream::iter(first).chain(items)))
}

/// Like [`lines`], for work that a client must not take for stalled and send again: the reply
/// begins at once, and a blank line fills each silence.
pub fn report<T: Serialize + Send + 'static>(
    items: impl Stream<Item = fencepost_client::Result<T>> + Send + 'static,
) -> Response {
    let items = Box::pin(items.map(|item| to_json(&item?)));
    send_lines(stream::unfold(items, async |mut items| {
        let item = tokio::time::timeout(KEEP_ALIVE, items.next()).await;
        Some((item.unwrap_or(Some(Ok(String::new())))?, items))
    }))
}

/// Asks for no item after a failure that is not one record's.
fn send_lines(items: impl Stream<Item = Result<String>> + Send + 'static) -> Response {
    let lines = stream::unfold(Some(Box::pin(items)), async |items| {
        let mut items = items?;
        let item = items.next().await?;
        let goes_on = item.as_ref().err().is_none_or(is_about_one_record);
        let line = item.unwrap_or_else(|problem| json!({ "problem": problem }).to_string());
        Some((Ok::<_, Infallible>(line + "\n"), goes_on.then_some(items)))
    });
    ([(CONTENT_TYPE, LINES)], Body::from_stream(lines)).into_response()
}
