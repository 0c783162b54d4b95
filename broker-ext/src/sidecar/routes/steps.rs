//! A task's steps, in parts: the agent runs the effect between two requests.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::Task;
use fencepost_client::step::{Settlement, Step};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::call::CallId;
use super::runs::child::Delegation;
use super::{Routes, shapes};
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::brief::Briefer;
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::wire::{Empty, Raw, Wait};
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_steps))
        .routes(routes!(begin_step))
        .routes(routes!(complete_step))
        .routes(routes!(fail_step))
        .routes(routes!(settle_step))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct StepPath {
    /// The task's id.
    id: String,
    /// The step's name.
    name: String,
}

impl StepPath {
    async fn step(self, app: &App, caller: &Caller, fence: u64, call: CallId) -> Result<Step> {
        let task = caller.task(app, Verb::Work, &self.id).await?;
        Ok(task.under(fence).step(self.name).call_id(call.0))
    }
}

/// List a task's steps, in the order in which they first began.
#[utoipa::path(
    get, path = "/v1/tasks/{id}/steps", tag = "steps", params(("id" = String, Path)),
    responses((status = 200, content_type = "application/x-ndjson", description = "A step a line.")),
)]
async fn list_steps(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Response> {
    streams::lines(caller.task(&app, Verb::Read, &id).await?.steps()).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StepIntent {
    fence: u64,
    call_id: CallId,
    /// What the effect depends on; `null` by default.
    #[serde(default)]
    input: Raw,
    input_base64: Option<String>,
    /// Never runs the effect again unless it is known not to have happened.
    unsafe_to_repeat: Option<bool>,
    undo: Option<Delegation>,
    /// How long to wait for another call of this step in the same attempt.
    wait: Option<Wait>,
}

#[derive(Serialize, ToSchema)]
struct StepBegun {
    /// For the outside service. It is the same in every attempt.
    idempotency_key: String,
    /// Whether the step has a result to replay. If not, run the effect now.
    recorded: bool,
    #[serde(flatten)]
    replay: StepResult,
}

#[derive(Serialize, ToSchema)]
struct StepResult {
    #[serde(skip_serializing_if = "Raw::is_absent")]
    result: Raw,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_base64: Option<String>,
}

impl StepResult {
    fn of(result: Option<&fencepost_client::Payload>) -> Self {
        let (result, result_base64) = Raw::split(result);
        Self { result, result_base64 }
    }
}

/// Replay a step's result, or record the intent to run its effect.
///
/// `undo` is the task that compensates for it, should this task not succeed.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/steps/{name}/begin", tag = "steps", params(StepPath),
    request_body = StepIntent,
    responses(
        (status = 200, body = StepBegun, description = "The result, or leave to run the effect."),
        (status = 409, description = "`stale`; `held` by another call; or `outcome_unknown`."),
        (status = 422, description = "The step had other input, so the task has failed."),
    ),
)]
async fn begin_step(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<StepPath>,
    Body(body): Body<StepIntent>,
) -> Result<Json<StepBegun>> {
    let step = (path.step(&app, &caller, body.fence, body.call_id).await?)
        .with(body.input.optional(body.input_base64, "input")?, Step::input)
        .when(body.unsafe_to_repeat, Step::unsafe_to_repeat)
        .wait(body.wait.unwrap_or_default().0);
    let step = match body.undo {
        Some(compensation) => {
            let mut briefer = Briefer::new(app.client()?, &caller);
            step.undo(compensation.admit(&mut briefer, "undo").await?)
        }
        None => step,
    };
    let begun = Box::pin(step.begin()).await?;
    Ok(Json(StepBegun {
        idempotency_key: begun.idempotency_key,
        recorded: begun.recorded.is_some(),
        replay: StepResult::of(begun.recorded.as_ref()),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StepCompletion {
    fence: u64,
    call_id: CallId,
    #[serde(default)]
    result: Raw,
    result_base64: Option<String>,
}

/// Record the result of a step's effect.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/steps/{name}/complete", tag = "steps", params(StepPath),
    request_body = StepCompletion,
    responses(
        (status = 200, body = StepResult, description = "The result that will be replayed."),
        (status = 409, description = "`stale`, or `wrong_state` if the step has not begun."),
    ),
)]
async fn complete_step(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<StepPath>,
    Body(body): Body<StepCompletion>,
) -> Result<Json<StepResult>> {
    let step = path.step(&app, &caller, body.fence, body.call_id).await?;
    let result = body.result.required(body.result_base64, "result")?;
    Ok(Json(StepResult::of(Some(&Box::pin(step.complete(result)).await?))))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StepFailure {
    fence: u64,
    call_id: CallId,
    error: String,
    /// Vouches that the effect left the outside world unchanged.
    not_done: Option<bool>,
}

/// Record that a step's effect failed.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/steps/{name}/fail", tag = "steps", params(StepPath),
    request_body = StepFailure,
    responses(
        (status = 200, body = Empty, description = "The next call runs the effect again."),
        (status = 409, description = "`stale`; `wrong_state`; or `outcome_unknown`."),
    ),
)]
async fn fail_step(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<StepPath>,
    Body(body): Body<StepFailure>,
) -> Result<Json<Empty>> {
    let step = path.step(&app, &caller, body.fence, body.call_id).await?;
    match body.not_done {
        Some(true) => Box::pin(step.not_done(body.error)).await?,
        _ => Box::pin(step.fail(body.error)).await?,
    }
    Ok(Json(Empty {}))
}

/// Either the result of an effect that happened, or the run that did not.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct StepSettlement {
    #[serde(default)]
    result: Raw,
    result_base64: Option<String>,
    /// The step's latest run, as `runs` in the listing counts them.
    not_done_run: Option<u32>,
}

/// Say what became of a step whose outcome is unknown, and retry its task.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/steps/{name}/settle", tag = "steps", params(StepPath),
    request_body = StepSettlement,
    responses(
        (status = 200, body = shapes::Task, description = "The task."),
        (status = 409, description = "`held` by a worker, or `wrong_state`: the outcome is known."),
    ),
)]
async fn settle_step(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<StepPath>,
    Body(body): Body<StepSettlement>,
) -> Result<Json<Task>> {
    let task = caller.task(&app, Verb::Manage, &path.id).await?;
    let result = body.result.optional(body.result_base64, "result")?;
    let settlement = match (result, body.not_done_run) {
        (Some(result), None) => Settlement::Done(result),
        (None, Some(run)) => Settlement::NotDone { run },
        _ => return Err(Problem::invalid("result", "give either result or not_done_run")),
    };
    Ok(Json(Box::pin(task.settle_step(&path.name, settlement)).await?))
}
