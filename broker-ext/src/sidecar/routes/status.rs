//! What is queued, running and stuck, and why.

use std::future::ready;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::admin;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{Routes, status_shapes as shapes};
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Path, Query};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::Empty;
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_status))
        .routes(routes!(explain_task))
        .routes(routes!(follow_changes))
}

/// Count the tasks on each of the token's subjects, and say what is stuck.
#[utoipa::path(
    get, path = "/v1/status", tag = "control",
    responses((status = 200, body = shapes::Status, description = "The counts, workers and alarms.")),
)]
async fn get_status(State(app): State<App>, caller: Caller) -> Result<Json<admin::Status>> {
    caller.has(Verb::Read)?;
    let mut status = match app.monitor.get() {
        Some(monitor) => monitor.status().await?,
        None => Box::pin(app.client()?.status()).await?,
    };
    status.retain(|subject| caller.sees(subject));
    Ok(Json(status))
}

/// Say in sentences what a task waits for, what happens next, and what to do.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/explain", tag = "control", params(("id" = String, Path)),
    responses((status = 200, body = shapes::Explanation, description = "The explanation.")),
)]
async fn explain_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<admin::Explanation>> {
    readable_explanation(&app, &caller, &id).await.map(Json)
}

pub async fn readable_explanation(
    app: &App,
    caller: &Caller,
    id: &str,
) -> Result<admin::Explanation> {
    let mut explanation = Box::pin(caller.task(app, Verb::Read, id).await?.explain()).await?;
    if let Some(below) = &explanation.blocked_by
        && !caller.reads(app.client()?, &below.id).await?
    {
        explanation.blocked_by = None;
    }
    Ok(explanation)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Followed {
    /// May have wildcards. The default is all the token's subjects.
    subject: Option<String>,
}

/// Follow the changes of state on a subject, from now on.
///
/// The first event is `following`. Each event `change` has a task's `id`, `state`, `generation` and
/// `at`. A state that lasts under a tenth of a second may be skipped.
#[utoipa::path(
    get, path = "/v1/changes", tag = "control", params(Followed),
    responses((status = 200, content_type = "text/event-stream", description = "Server-sent events.")),
)]
async fn follow_changes(
    State(app): State<App>,
    caller: Caller,
    Query(Followed { subject }): Query<Followed>,
) -> Result<Response> {
    subject
        .as_ref()
        .map_or(caller.has(Verb::Read), |subject| caller.may_on(Verb::Read, subject))?;
    let changes = Box::pin(app.client()?.changes(subject.as_deref().unwrap_or(">"))).await?;
    let changes =
        changes.try_filter(move |change| ready(caller.sees(change.id.subject()))).err_into();
    let events = changes.and_then(async |change| streams::event("change", &change));
    Ok(streams::events(&app, stream::iter([streams::event("following", &Empty {})]).chain(events)))
}
