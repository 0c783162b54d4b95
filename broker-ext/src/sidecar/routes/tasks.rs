//! Reading, following, listing, cancelling and retrying tasks.

use std::future::ready;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use data_encoding::HEXLOWER;
use fencepost_client::{self as client, ErrorKind, List, Payload, Task};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, shapes};
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path, Query, header};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::{Empty, Span, Wait};
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    for_people()
        .routes(routes!(list_tasks))
        .routes(routes!(follow_task))
        .routes(routes!(get_namespace))
}

pub fn for_people() -> Routes {
    Routes::new().routes(routes!(get_task)).routes(routes!(cancel_task)).routes(routes!(retry_task))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Waiting {
    /// Answers only once it has ended, or after this long.
    pub wait: Option<Wait>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Awaiting {
    /// Answers only once it has ended, or after this long.
    wait: Option<Wait>,
    /// Also ends the wait once the task has a `proposal` for its caller to check.
    #[param(inline)]
    until: Option<Until>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Until {
    Proposal,
}

/// Read a task, or wait for its end.
#[utoipa::path(
    get, path = "/v1/tasks/{id}", tag = "tasks", params(("id" = String, Path), Awaiting),
    responses((status = 200, body = shapes::Task, description = "The task, ended or not.")),
)]
async fn get_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<Awaiting>,
) -> Result<Json<Task>> {
    let task = caller.task(&app, Verb::Read, &id).await?;
    if let Some(Wait(limit)) = query.wait.filter(|wait| !wait.0.is_zero()) {
        let waited = match query.until {
            Some(Until::Proposal) => Box::pin(task.wait_for_proposal(limit)).await,
            None => Box::pin(task.wait_timeout(limit)).await,
        };
        match waited {
            Err(cause) if cause.kind() == ErrorKind::Timeout => {}
            ended => return Ok(Json(ended?)),
        }
    }
    Ok(Json(Box::pin(task.status()).await?))
}

/// Follow a task's state and progress.
///
/// Each event `task` is the task without its payload, instructions and inputs. The stream ends
/// with the task.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/events", tag = "tasks",
    params(
        ("id" = String, Path),
        ("Last-Event-ID" = Option<String>, Header, description = "Leaves out what was seen."),
    ),
    responses(
        (status = 200, content_type = "text/event-stream", description = "Server-sent events."),
        (status = 204, description = "The task has ended, and its last event was seen."),
    ),
)]
async fn follow_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response> {
    let seen = header(&headers, "Last-Event-ID")?;
    let mut changes = caller.task(&app, Verb::Read, &id).await?.follow();
    let first = changes.try_next().await?;
    let first = match first {
        Some(task) if seen != Some(&version(&task)) => Some(Ok(task)),
        Some(task) if !task.state.is_final() => None,
        _ => return Ok(StatusCode::NO_CONTENT.into_response()),
    };
    let events = stream::iter(first).chain(changes).err_into().and_then(|mut task| {
        (task.payload, task.instructions, task.inputs) = Default::default();
        ready(streams::event("task", &task).map(|event| event.id(version(&task))))
    });
    Ok(streams::events(&app, events))
}

/// Names what an event shows, in the same way on every sidecar.
fn version(task: &Task) -> String {
    let progress = Sha256::digest(task.progress.as_ref().map_or(&[][..], Payload::as_bytes));
    let (fence, progress) = (task.fence.unwrap_or(0), HEXLOWER.encode(&progress[..8]));
    format!("{}-{}-{fence}-{progress}", task.generation, task.state)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// May have wildcards.
    subject: Option<String>,
    #[param(value_type = Option<shapes::State>)]
    state: Option<client::State>,
    /// Counted from the first submission, as `newer_than` is.
    older_than: Option<Span>,
    newer_than: Option<Span>,
    /// Text in the task's error, or in that of its last failed attempt.
    error: Option<String>,
    /// `false` leaves out payloads and results.
    content: Option<bool>,
}

/// List the retained tasks.
#[utoipa::path(
    get, path = "/v1/tasks", tag = "tasks", params(Filter),
    responses((status = 200, content_type = "application/x-ndjson", description = "A task a line.")),
)]
async fn list_tasks(
    State(app): State<App>,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Response> {
    caller.may_on(Verb::Read, filter.subject.as_deref().unwrap_or(">"))?;
    let list = (app.client()?.tasks().with(filter.subject, List::subject))
        .with(filter.older_than, |list, age| list.older_than(age.0))
        .with(filter.newer_than, |list, age| list.newer_than(age.0))
        .with(filter.error, List::error);
    listing(list, filter.state, filter.content).await
}

pub async fn listing(
    list: List,
    state: Option<client::State>,
    content: Option<bool>,
) -> Result<Response> {
    let list = list.with(state, List::state);
    streams::lines(if content == Some(false) { list.without_content() } else { list }.stream())
        .await
}

/// Cancel a task. A running handler is told to stop.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/cancel", tag = "tasks", params(("id" = String, Path)),
    request_body = Option<Empty>,
    responses(
        (status = 200, body = shapes::Task, description = "It is cancelled, now or earlier."),
        (status = 409, description = "It has ended otherwise."),
    ),
)]
async fn cancel_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    _: Body<Empty>,
) -> Result<Json<Task>> {
    Ok(Json(caller.task(&app, Verb::Manage, &id).await?.cancel().await?))
}

/// Queue a failed, cancelled or expired task again.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/retry", tag = "tasks", params(("id" = String, Path)),
    request_body = Option<Empty>,
    responses(
        (status = 200, body = shapes::Task, description = "It is in its next generation."),
        (status = 409, description = "It has succeeded, or has not ended."),
    ),
)]
async fn retry_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    _: Body<Empty>,
) -> Result<Json<Task>> {
    Ok(Json(caller.task(&app, Verb::Manage, &id).await?.retry().await?))
}

#[derive(Serialize, ToSchema)]
struct Namespace {
    name: String,
    replicas: u32,
    partitions: u32,
    retention: Span,
    max_payload_bytes: usize,
}

/// Read the namespace's settings.
#[utoipa::path(
    get, path = "/v1/namespace", tag = "tasks",
    responses((status = 200, body = Namespace, description = "The settings.")),
)]
async fn get_namespace(State(app): State<App>, _: Caller) -> Result<Json<Namespace>> {
    let client::NamespaceInfo { name, replicas, partitions, retention, max_payload_bytes, .. } =
        app.client()?.namespace();
    Ok(Json(Namespace {
        name,
        replicas,
        partitions,
        retention: Span(retention),
        max_payload_bytes,
    }))
}
