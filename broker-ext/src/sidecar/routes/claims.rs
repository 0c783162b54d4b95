//! Taking work: one claim at a time, or as an attached worker.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use fencepost_client::{Client, TaskId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::agents::{self, Agent, Handle, Offer};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Code, Problem, Result};
use crate::sidecar::source::source;
use crate::sidecar::wire::{Empty, Span, Wait, check_count};
use crate::sidecar::{App, streams};

const HOLDING_MAX: usize = 100_000;
const TAKEN_MAX: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(claim_task))
        .routes(routes!(attach_worker))
        .routes(routes!(take_offers))
        .routes(routes!(drain_worker))
}

/// The client, if the caller may take work on this subject now.
fn admit<'a>(app: &'a App, caller: &Caller, subject: &str) -> Result<&'a Client> {
    caller.may_on(Verb::Work, subject)?;
    if app.draining.is_cancelled() {
        return Err(Problem::draining());
    }
    app.client()
}

source!(ClaimRequest {
    wait: Option<Wait>,
});

/// Claim one task. The claim lasts only while the agent sends heartbeats.
#[utoipa::path(
    post, path = "/v1/claims", tag = "work", request_body = ClaimRequest,
    responses(
        (status = 200, body = Offer, description = "The task is this agent's."),
        (status = 204, description = "There was no work within the wait."),
        (status = 422, description = "The group exists with another pattern."),
    ),
)]
async fn claim_task(
    State(app): State<App>,
    caller: Caller,
    Body(body): Body<ClaimRequest>,
) -> Result<Response> {
    let _claiming = app.work.token();
    let plain = body.group.is_none() && body.semaphores.is_none() && body.rate_limits.is_none();
    let (builder, wait) =
        (body.worker(admit(&app, &caller, &body.subject)?), body.wait.unwrap_or_default().0);
    let claim = app.agents.polls.claim(plain.then_some(&body.subject), builder, wait);
    Ok(match app.draining.run_until_cancelled(claim).await.transpose()?.flatten() {
        Some(claim) => {
            agents::note_claim(&app, &claim);
            Json(Offer::from(claim)).into_response()
        }
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// Names one attempt.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AttemptHandle {
    #[schema(value_type = String)]
    id: TaskId,
    fence: u64,
}

fn handles<C: FromIterator<Handle>>(attempts: Vec<AttemptHandle>) -> C {
    attempts.into_iter().map(|attempt| (attempt.id, attempt.fence)).collect()
}

source!(Attachment {
    /// How many tasks run at once. Default: 1.
    concurrency: Option<u32>,
    /// Fails an attempt that reports no progress for this long.
    progress_timeout: Option<Span>,
    /// The attempts that the agent is still running from an earlier attachment.
    holding: Option<Vec<AttemptHandle>>,
});

/// Attach a worker. While the stream is open, the sidecar renews its leases.
///
/// The events are `attached`, `task` (an offer, to be taken before it is started), `stop`,
/// `draining` and `end`. Closing the stream releases the worker's tasks at once.
#[utoipa::path(
    post, path = "/v1/workers", tag = "work", request_body = Attachment,
    responses(
        (status = 200, content_type = "text/event-stream", description = "Server-sent events."),
        (status = 422, description = "The group exists with another pattern."),
    ),
)]
async fn attach_worker(
    State(app): State<App>,
    caller: Caller,
    Body(body): Body<Attachment>,
) -> Result<Response> {
    let builder = body.worker(admit(&app, &caller, &body.subject)?);
    let builder =
        builder.with(body.progress_timeout, |builder, span| builder.progress_timeout(span.0));
    let holding = body.holding.unwrap_or_default();
    check_count("holding", holding.len(), HOLDING_MAX)?;
    let concurrency = body.concurrency.unwrap_or(1) as usize;
    let events = agents::attach(&app, body.subject, builder, concurrency, handles(holding));
    Ok(streams::events(&app, Box::pin(events).await?))
}

fn agent(app: &App, caller: &Caller, worker: &str) -> Result<Arc<Agent>> {
    let unknown = || Problem::new(Code::NotFound, "no such worker is attached to this sidecar");
    let agent = app.agents.find(worker).ok_or_else(unknown)?;
    caller.may_on(Verb::Work, &agent.subject)?;
    Ok(agent)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Taking {
    #[schema(max_items = 1000)]
    tasks: Vec<AttemptHandle>,
}

#[derive(Serialize, ToSchema)]
struct Taken {
    /// For each task, whether to start it.
    taken: Vec<bool>,
}

/// Take offered tasks. A worker that leaves an offer lying gets no more until it calls this.
#[utoipa::path(
    post, path = "/v1/workers/{worker}/take", tag = "work", params(("worker" = String, Path)),
    request_body = Taking,
    responses((status = 200, body = Taken, description = "Which of them are the agent's.")),
)]
async fn take_offers(
    State(app): State<App>,
    caller: Caller,
    Path(worker): Path<String>,
    Body(body): Body<Taking>,
) -> Result<Json<Taken>> {
    check_count("tasks", body.tasks.len(), TAKEN_MAX)?;
    let offers: Vec<_> = handles(body.tasks);
    Ok(Json(Taken { taken: agent(&app, &caller, &worker)?.take(&offers) }))
}

/// Stop offering tasks to a worker. Its stream ends once its running tasks have.
#[utoipa::path(
    post, path = "/v1/workers/{worker}/drain", tag = "work", params(("worker" = String, Path)),
    request_body = Option<Empty>,
    responses((status = 200, body = Empty, description = "It is draining.")),
)]
async fn drain_worker(
    State(app): State<App>,
    caller: Caller,
    Path(worker): Path<String>,
    _: Body<Empty>,
) -> Result<Json<Empty>> {
    agent(&app, &caller, &worker)?.leaving.cancel();
    Ok(Json(Empty {}))
}
