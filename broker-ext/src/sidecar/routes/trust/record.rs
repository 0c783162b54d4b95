//! The record: a run's log, a result's trace, and retracting a result.

use std::collections::HashSet;

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use fencepost_client::TaskId;
use fencepost_client::trust::{Retraction, RunLog, Trace};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, record_shapes as shapes};
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Code, Problem, Result};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_run_log))
        .routes(routes!(export_run_log))
        .routes(routes!(trace_task))
        .routes(routes!(retract_result))
}

/// Those of these tasks that the caller may not read.
async fn hidden(app: &App, caller: &Caller, ids: HashSet<&TaskId>) -> Result<HashSet<TaskId>> {
    let mut hidden = HashSet::new();
    for id in ids {
        if !caller.reads(app.client()?, id).await? {
            hidden.insert(id.clone());
        }
    }
    Ok(hidden)
}

async fn may_read_all(app: &App, caller: &Caller, what: &str, ids: HashSet<&TaskId>) -> Result<()> {
    if hidden(app, caller, ids).await?.is_empty() {
        return Ok(());
    }
    let detail = format!("the {what} has tasks on subjects that the token may not read");
    Err(Problem::new(Code::Forbidden, detail))
}

async fn read_log(app: &App, caller: &Caller, id: &str) -> Result<RunLog> {
    let log = Box::pin(caller.task(app, Verb::Read, id).await?.log()).await?;
    may_read_all(app, caller, "run", log.entries.iter().map(|entry| &entry.task).collect()).await?;
    Ok(log)
}

/// Read who said what in the run that a task is part of. The caller must be allowed to read all its tasks.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/log", tag = "record", params(("id" = String, Path)),
    responses((status = 200, body = shapes::RunLog, description = "The run's log.")),
)]
async fn get_run_log(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<RunLog>> {
    read_log(&app, &caller, &id).await.map(Json)
}

/// Export a run's log, signed by this sidecar's identity, for `fencepost log verify`.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/log/export", tag = "record", params(("id" = String, Path)),
    responses(
        (status = 200, content_type = "application/x-ndjson", description = "The file. Keep its bytes as they are."),
        (status = 403, description = "The sidecar has no identity, or the token does not allow this."),
    ),
)]
async fn export_run_log(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<impl IntoResponse> {
    // The file also lists every agent and policy.
    caller.may(Verb::Read)?;
    let file = read_log(&app, &caller, &id).await?.export().await?;
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], file))
}

/// Read where a task's result came from, and what relied on it. The caller must be allowed to read all those tasks.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/trace", tag = "record", params(("id" = String, Path)),
    responses((status = 200, body = shapes::Trace, description = "The trace.")),
)]
async fn trace_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Trace>> {
    let trace = Box::pin(caller.task(&app, Verb::Read, &id).await?.trace()).await?;
    let ids = trace.sources.iter().chain(&trace.dependents).map(|entry| &entry.task).collect();
    may_read_all(&app, &caller, "trace", ids).await?;
    Ok(Json(trace))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Retract {
    /// What is wrong with the result, in 1 to 512 bytes.
    #[schema(min_length = 1, max_length = 512)]
    reason: String,
}

/// Retract a task's result, flag all that relied on it, and tell their owners.
///
/// Safe to repeat. The reply leaves out the tasks that the token may not read.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/retract", tag = "record", params(("id" = String, Path)), request_body = Retract,
    responses(
        (status = 200, body = shapes::Retraction, description = "It is retracted, now or earlier."),
        (status = 403, description = "The sidecar's agent may not retract it, or the token does not allow this."),
        (status = 409, description = "It has not succeeded."),
    ),
)]
async fn retract_result(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Retract>,
) -> Result<Json<Retraction>> {
    let mut done =
        Box::pin(caller.task(&app, Verb::Manage, &id).await?.retract(&body.reason)).await?;
    let hidden = hidden(&app, &caller, done.flagged.iter().collect()).await?;
    done.flagged.retain(|task| !hidden.contains(task));
    for notices in [&mut done.told, &mut done.untold] {
        notices.retain(|notice| !hidden.contains(&notice.task));
    }
    Ok(Json(done))
}
