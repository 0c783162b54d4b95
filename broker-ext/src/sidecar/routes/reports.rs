//! What an agent says about an attempt that it holds.

use axum::Json;
use axum::extract::State;
use fencepost_client::{Error, Failure};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::agents::{self, Outcome};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::wire::{Empty, Raw, Span, check_count};

const REPORTS_MAX: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(heartbeat_task))
        .routes(routes!(complete_task))
        .routes(routes!(fail_task))
        .routes(routes!(postpone_task))
        .routes(routes!(park_task))
        .routes(routes!(report_tasks))
}

async fn report(
    app: &App,
    caller: &Caller,
    id: &str,
    fence: u64,
    outcome: Outcome,
) -> Result<Json<Empty>> {
    let task = caller.task(app, Verb::Work, id).await?;
    agents::report(app, &task, fence, outcome).await?;
    Ok(Json(Empty {}))
}

fn failure(error: &str, retry: Option<bool>) -> Outcome {
    Err(if retry == Some(false) { Failure::give_up(error) } else { Failure::retry(error) })
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Heartbeat {
    fence: u64,
    #[serde(default)]
    progress: Raw,
    progress_base64: Option<String>,
}

/// Extend an attempt's lease, and report its progress.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/heartbeat", tag = "work", params(("id" = String, Path)),
    request_body = Heartbeat,
    responses(
        (status = 200, body = Empty, description = "The attempt goes on."),
        (status = 409, description = "The fence is stale. `reason` says why."),
    ),
)]
async fn heartbeat_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Heartbeat>,
) -> Result<Json<Empty>> {
    let task = caller.task(&app, Verb::Work, &id).await?;
    let progress = body.progress.optional(body.progress_base64, "progress")?;
    agents::heartbeat(&app, &task, body.fence, progress).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Completion {
    fence: u64,
    #[serde(default)]
    result: Raw,
    result_base64: Option<String>,
}

/// End a task with its result, or propose it if it must be checked.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/complete", tag = "work", params(("id" = String, Path)),
    request_body = Completion,
    responses(
        (status = 200, body = Empty, description = "The attempt's result is stored, now or earlier."),
        (status = 409, description = "The fence is stale."),
        (status = 422, description = "`rejected` by the subject's schema. The attempt has failed."),
    ),
)]
async fn complete_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Completion>,
) -> Result<Json<Empty>> {
    let result = body.result.required(body.result_base64, "result")?;
    report(&app, &caller, &id, body.fence, Ok(result)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Failing {
    fence: u64,
    error: String,
    /// `false` fails the task, whatever attempts it has left.
    retry: Option<bool>,
}

/// Fail an attempt.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/fail", tag = "work", params(("id" = String, Path)),
    request_body = Failing,
    responses(
        (status = 200, body = Empty, description = "The failure is stored, now or earlier."),
        (status = 409, description = "The fence is stale."),
    ),
)]
async fn fail_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Failing>,
) -> Result<Json<Empty>> {
    report(&app, &caller, &id, body.fence, failure(&body.error, body.retry)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Postponement {
    fence: u64,
    delay: Option<Span>,
}

/// Queue a task again, with no attempt charged.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/postpone", tag = "work", params(("id" = String, Path)),
    request_body = Postponement,
    responses(
        (status = 200, body = Empty, description = "It is queued."),
        (status = 409, description = "The fence is stale."),
    ),
)]
async fn postpone_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Postponement>,
) -> Result<Json<Empty>> {
    let failure = Failure::postpone(body.delay.unwrap_or_default().0);
    report(&app, &caller, &id, body.fence, Err(failure)).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Parking {
    fence: u64,
    /// The `wait` of a `must_wait` problem, unchanged.
    wait: String,
}

/// End an attempt until its wait is over. The task holds nothing, and no attempt is charged.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/park", tag = "runs", params(("id" = String, Path)),
    request_body = Parking,
    responses(
        (status = 200, body = Empty, description = "It is parked, now or earlier."),
        (status = 409, description = "The fence is stale."),
    ),
)]
async fn park_task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Parking>,
) -> Result<Json<Empty>> {
    report(&app, &caller, &id, body.fence, Err(Failure::park(body.wait.parse()?))).await
}

/// How one attempt ended: with a result, an error, a postponement, or a wait to park on.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Report {
    id: String,
    fence: u64,
    #[serde(default)]
    result: Raw,
    result_base64: Option<String>,
    error: Option<String>,
    retry: Option<bool>,
    postpone: Option<Span>,
    park: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Reports {
    #[schema(max_items = 1000)]
    reports: Vec<Report>,
}

#[derive(Serialize, ToSchema)]
struct Reported {
    /// For each report, `null` if it is stored.
    problems: Vec<Option<Problem>>,
}

/// Complete, fail, postpone or park many tasks. One that is refused does not affect the others.
#[utoipa::path(
    post, path = "/v1/reports", tag = "work", request_body = Reports,
    responses((status = 200, body = Reported, description = "What became of each.")),
)]
async fn report_tasks(
    State(app): State<App>,
    caller: Caller,
    Body(body): Body<Reports>,
) -> Result<Json<Reported>> {
    check_count("reports", body.reports.len(), REPORTS_MAX)?;
    let (app, caller) = (&app, &caller);
    let problems = stream::iter(body.reports)
        .map(|one| async move { report_one(app, caller, one).await.err() });
    Ok(Json(Reported { problems: problems.buffered(REPORTS_MAX).collect().await }))
}

async fn report_one(app: &App, caller: &Caller, one: Report) -> Result<Json<Empty>> {
    let result = one.result.optional(one.result_base64, "result")?;
    let wait = one.park.map(|token| token.parse()).transpose();
    let wait = wait.map_err(|cause: Error| Problem::from(cause).about("park"))?;
    let outcome = match (result, one.error, one.postpone, wait) {
        (Some(result), None, None, None) => Ok(result),
        (None, Some(error), None, None) => failure(&error, one.retry),
        (None, None, Some(delay), None) => Err(Failure::postpone(delay.0)),
        (None, None, None, Some(wait)) => Err(Failure::park(wait)),
        _ => {
            return Err(Problem::invalid("result", "give one of result, error, postpone and park"));
        }
    };
    report(app, caller, &one.id, one.fence, outcome).await
}
