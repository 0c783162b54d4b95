//! Reading a whole run.

use axum::Json;
use axum::extract::State;
use fencepost_client::run::{Edge, Run};
use utoipa_axum::routes;

use super::{Routes, shapes};
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::Path;
use crate::sidecar::problem::{Code, Problem, Result};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_run))
}

/// Read the whole run that a task is part of. The caller must be allowed to read all its tasks.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/run", tag = "runs", params(("id" = String, Path)),
    responses((status = 200, body = shapes::Run, description = "The run.")),
)]
async fn get_run(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Run>> {
    readable_run(&app, &caller, &id).await.map(Json)
}

pub async fn readable_run(app: &App, caller: &Caller, id: &str) -> Result<Run> {
    let run = Box::pin(caller.task(app, Verb::Read, id).await?.run()).await?;
    for node in &run.nodes {
        // These count by their parents, which are checked too.
        let is_parents = matches!(node.edge, Edge::Join | Edge::Question | Edge::Escalation);
        if !is_parents && !caller.reads(app.client()?, &node.id).await? {
            let detail = "the run has tasks on subjects that the token may not read";
            return Err(Problem::new(Code::Forbidden, detail));
        }
    }
    Ok(run)
}
