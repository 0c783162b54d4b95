//! A caller's word on a proposed result, and reading a vote.

use axum::Json;
use axum::extract::State;
use fencepost_client::Task;
use fencepost_client::trust::Votes;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, shapes};
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::Result;
use crate::sidecar::routes::shapes::Task as TaskShape;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(accept_proposal))
        .routes(routes!(reject_proposal))
        .routes(routes!(get_votes))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Accepting {
    /// That of the task's `proposal`.
    fence: u64,
}

/// Let a proposed result count. A token needs `submit` on the task's subject.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/proposal/accept", tag = "trust", params(("id" = String, Path)),
    request_body = Accepting,
    responses(
        (status = 200, body = TaskShape, description = "It is accepted, now or earlier."),
        (status = 409, description = "`wrong_state`: no such result waits for its caller."),
    ),
)]
async fn accept_proposal(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Accepting>,
) -> Result<Json<Task>> {
    let task = caller.task(&app, Verb::Submit, &id).await?;
    Ok(Json(Box::pin(task.accept(body.fence)).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Refusing {
    /// That of the task's `proposal`.
    fence: u64,
    /// The next attempt gets this as its `rejection`.
    #[schema(examples("the total is not the sum of the lines"))]
    reason: String,
}

/// Fail the attempt that proposed a result. A token needs `submit` on the task's subject.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/proposal/reject", tag = "trust", params(("id" = String, Path)),
    request_body = Refusing,
    responses(
        (status = 200, body = TaskShape, description = "It is rejected, now or earlier."),
        (status = 409, description = "`wrong_state`: no such result waits for its caller."),
    ),
)]
async fn reject_proposal(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Refusing>,
) -> Result<Json<Task>> {
    let task = caller.task(&app, Verb::Submit, &id).await?;
    Ok(Json(Box::pin(task.reject(body.fence, &body.reason)).await?))
}

/// Read a vote's ballots, counted afresh from its voters' signatures.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/votes", tag = "trust", params(("id" = String, Path)),
    responses(
        (status = 200, body = shapes::Votes, description = "The vote, decided or not."),
        (status = 400, description = "The task is not a vote."),
    ),
)]
async fn get_votes(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Votes>> {
    Ok(Json(Box::pin(caller.task(&app, Verb::Read, &id).await?.votes()).await?))
}
