//! Reading and replacing a task's checkpoint.

use axum::Json;
use axum::extract::State;
use fencepost_client::checkpoint::Checkpoint;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, records};
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::wire::Empty;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_checkpoint, save_checkpoint))
}

pub fn parse(json: &RawValue) -> Result<Checkpoint> {
    Checkpoint::from_json(json.get()).map_err(|cause| Problem::from(cause).about("checkpoint"))
}

#[derive(Serialize, ToSchema)]
struct SavedCheckpoint {
    #[schema(value_type = Option<records::Checkpoint>, required)]
    checkpoint: Option<Checkpoint>,
}

/// Read the checkpoint that a task last saved.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/checkpoint", tag = "steps", params(("id" = String, Path)),
    responses((status = 200, body = SavedCheckpoint, description = "It, or null.")),
)]
async fn get_checkpoint(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<SavedCheckpoint>> {
    let task = caller.task(&app, Verb::Read, &id).await?;
    Ok(Json(SavedCheckpoint { checkpoint: Box::pin(task.checkpoint()).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewCheckpoint {
    #[schema(value_type = records::Checkpoint)]
    checkpoint: Box<RawValue>,
    /// Needed while a worker holds the task.
    fence: Option<u64>,
}

/// Replace a task's checkpoint.
#[utoipa::path(
    put, path = "/v1/tasks/{id}/checkpoint", tag = "steps", params(("id" = String, Path)),
    request_body = NewCheckpoint,
    responses(
        (status = 200, body = Empty, description = "It is stored."),
        (status = 409, description = "The fence is `stale`, or with none, the task is `held`."),
    ),
)]
async fn save_checkpoint(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<NewCheckpoint>,
) -> Result<Json<Empty>> {
    let verb = if body.fence.is_some() { Verb::Work } else { Verb::Manage };
    let task = caller.task(&app, verb, &id).await?;
    let checkpoint = parse(&body.checkpoint)?;
    match body.fence {
        Some(fence) => Box::pin(task.under(fence).save_checkpoint(&checkpoint)).await?,
        None => Box::pin(task.save_checkpoint(&checkpoint)).await?,
    }
    Ok(Json(Empty {}))
}
