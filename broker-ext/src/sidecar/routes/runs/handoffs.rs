//! Passing a task's work on, and reading what became of that.

use axum::Json;
use axum::extract::State;
use fencepost_client::TaskId;
use fencepost_client::run::HandoffStatus;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::child::Delegation;
use super::{Routes, shapes};
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::brief::Briefer;
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Code, Problem, Result};
use crate::sidecar::routes::{checkpoints, records};
use crate::sidecar::{App, agents};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(hand_off_task)).routes(routes!(list_handoffs))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct HandingOff {
    fence: u64,
    to: Delegation,
    /// It must be new in this chain.
    reason: String,
    /// What the successor resumes from. Default: this task's last.
    #[schema(value_type = Option<records::Checkpoint>)]
    checkpoint: Option<Box<RawValue>>,
}

#[derive(Serialize, ToSchema)]
struct Successor {
    #[schema(value_type = String)]
    id: TaskId,
}

/// End the attempt and pass the work on, in one write. The task then ends as its successor does.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/handoff", tag = "runs", params(("id" = String, Path)),
    request_body = HandingOff,
    responses(
        (status = 200, body = Successor, description = "It is handed off, now or earlier."),
        (status = 409, description = "`stale`, `loop`, `budget_spent` or `must_wait`."),
    ),
)]
async fn hand_off_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<HandingOff>,
) -> Result<Json<Successor>> {
    let task = caller.task(&app, Verb::Work, &id).await?;
    let to = body.to.admit(&mut Briefer::new(app.client()?, &caller), "to").await?;
    let checkpoint = body.checkpoint.as_deref().map(checkpoints::parse).transpose()?;
    let owner = task.under(body.fence);
    let ending = Box::pin(owner.prepare_handoff(to, &body.reason, checkpoint.as_ref())).await?;
    agents::report(&app, &task, body.fence, Err(ending)).await?;
    // Reading the chain also makes the successor, so the id in the reply can be used at once.
    let made = Box::pin(task.handoffs()).await?.into_iter().find(|made| made.from == *task.id());
    let moved_on =
        || Problem::new(Code::WrongState, "the task has been retried since it handed off");
    Ok(Json(Successor { id: made.ok_or_else(moved_on)?.to }))
}

#[derive(Serialize, ToSchema)]
struct Handoffs {
    #[schema(value_type = Vec<shapes::Handoff>)]
    handoffs: Vec<HandoffStatus>,
}

/// Read the chain of handoffs that a task is part of, from the first.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/handoffs", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, body = Handoffs, description = "Those of which the caller may read either side.")),
)]
async fn list_handoffs(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Handoffs>> {
    let (task, client) = (caller.task(&app, Verb::Read, &id).await?, app.client()?);
    let mut handoffs = Vec::new();
    for handoff in Box::pin(task.handoffs()).await? {
        if caller.reads(client, &handoff.to).await? || caller.reads(client, &handoff.from).await? {
            handoffs.push(handoff);
        }
    }
    Ok(Json(Handoffs { handoffs }))
}
