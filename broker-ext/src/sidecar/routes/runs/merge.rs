//! The two calls that a join which checks its children's results is made of.

use axum::Json;
use axum::extract::State;
use fencepost_client::run::ChildEnd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Named, Routes, owner, shapes};
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::Empty;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_standing)).routes(routes!(send_back_child))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Merging {
    fence: u64,
}

#[derive(Serialize, ToSchema)]
struct Standing {
    #[schema(value_type = Vec<shapes::ChildEnd>)]
    children: Vec<ChildEnd>,
}

/// Get every child's result, with each that was sent back replaced by its latest redo.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/children/{name}/standing", tag = "runs", params(Named),
    request_body = Merging,
    responses(
        (status = 200, body = Standing, description = "The successes, in the spawn's order."),
        (status = 409, description = "`must_wait`, `child_failed` or `stale`."),
    ),
)]
async fn get_standing(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<Merging>,
) -> Result<Json<Standing>> {
    let children = owner(&app, &caller, &path.id, body.fence).await?.children(&path.name).await?;
    Ok(Json(Standing { children: Box::pin(children.standing()).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SendingBack {
    fence: u64,
    /// An `id` that `standing` gave.
    child: String,
    /// The redo gets this as its `rejection`. The first that is given for a result stands.
    reason: String,
}

/// Have a child whose result failed the check done again.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/children/{name}/send-back", tag = "runs", params(Named),
    request_body = SendingBack,
    responses(
        (status = 200, body = Empty, description = "It is sent back, now or earlier."),
        (status = 409, description = "`stale`, `budget_spent`, `must_wait`, or `wrong_state` if the child has no result."),
        (status = 422, description = "`rejected`: it was sent back as often as it has attempts."),
    ),
)]
async fn send_back_child(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<SendingBack>,
) -> Result<Json<Empty>> {
    let owner = owner(&app, &caller, &path.id, body.fence).await?;
    let child = caller.task(&app, Verb::Submit, &body.child).await;
    let child = child.map_err(|problem| problem.about("child"))?;
    Box::pin(owner.children(&path.name).await?.send_back(child.id(), &body.reason)).await?;
    Ok(Json(Empty {}))
}
