//! Submitting a task.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use fencepost_client::{self as client, Payload, Submit, TaskId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, shapes};
use crate::optional::With;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::Body;
use crate::sidecar::problem::Result;
use crate::sidecar::wire::{self, Amount, Raw, Span, Wait};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(submit_task))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Submission {
    #[schema(examples("research.summarize"))]
    subject: String,
    #[serde(default)]
    payload: Raw,
    payload_base64: Option<String>,
    /// Keys the task by this text instead of by its content.
    key: Option<String>,
    /// Keys the task by the fields at these JSON pointers.
    key_fields: Option<Vec<String>>,
    /// Keeps the task apart from the same content in any other scope.
    scope: Option<String>,
    deadline: Option<Span>,
    delay: Option<Span>,
    attempts: Option<u32>,
    attempt_timeout: Option<Span>,
    /// The first and the longest pause between attempts.
    #[schema(value_type = Option<Vec<Span>>, min_items = 2, max_items = 2)]
    backoff: Option<(Span, Span)>,
    /// At most `concurrency_limit` (default 1) tasks with this key run at once.
    concurrency_key: Option<String>,
    concurrency_limit: Option<u32>,
    /// Asks a person once its attempts are used up.
    escalate: Option<bool>,
    /// What its whole run may charge, by unit. Each child and handoff costs one of `tasks`.
    budget: Option<BTreeMap<String, Amount>>,
    /// When the budget runs out, asks a person to raise it, instead of stopping the run.
    escalate_when_spent: Option<bool>,
    /// Raises an alarm if its run stays active this long with no advance.
    flat_after: Option<Span>,
    /// Answers only once the task has ended, or after this long.
    wait: Option<Wait>,
}

#[derive(Serialize, ToSchema)]
struct Submitted {
    #[schema(value_type = String)]
    id: TaskId,
    duplicate: bool,
    #[schema(value_type = shapes::State)]
    state: client::State,
    /// With `wait`, once it has succeeded.
    #[serde(skip_serializing_if = "Raw::is_absent")]
    result: Raw,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_base64: Option<String>,
    /// With `wait`, once it has ended otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// Submit a task, or join the one that has the same content.
#[utoipa::path(
    post, path = "/v1/tasks", tag = "tasks", request_body = Submission,
    params(("Idempotency-Key" = Option<String>, Header, description = "The same as `key`.")),
    responses(
        (status = 201, body = Submitted, description = "The task is new."),
        (status = 200, body = Submitted, description = "The task was there already."),
        (status = 422, description = "The key names a task with other content."),
    ),
)]
async fn submit_task(
    State(app): State<App>,
    caller: Caller,
    headers: HeaderMap,
    Body(body): Body<Submission>,
) -> Result<(StatusCode, Json<Submitted>)> {
    caller.may_on(Verb::Submit, &body.subject)?;
    let wait = body.wait;
    let submit = prepare(&app, headers, body)?;
    let task = match wait {
        Some(Wait(limit)) => Box::pin(submit.wait_up_to(limit)).await?,
        None => submit.await?,
    };
    let (state, result, error) = match task.state() {
        state if wait.is_none() || !state.is_final() => (state, None, None),
        state @ client::State::Succeeded => {
            (state, Some(Box::pin(task.result::<Payload>()).await?), None)
        }
        _ => {
            let ended = Box::pin(task.status()).await?;
            (ended.state, ended.result, ended.error)
        }
    };
    let (id, duplicate) = (task.id().clone(), task.is_duplicate());
    let (result, result_base64) = Raw::split(result.as_ref());
    let status = if duplicate { StatusCode::OK } else { StatusCode::CREATED };
    Ok((status, Json(Submitted { id, duplicate, state, result, result_base64, error })))
}

fn prepare(app: &App, headers: HeaderMap, body: Submission) -> Result<Submit> {
    let concurrency = wire::concurrency(body.concurrency_key, body.concurrency_limit)?;
    let payload = body.payload.required(body.payload_base64, "payload")?;
    Ok((app.client()?.submit(body.subject, payload))
        .keyed_by(wire::key(&headers, body.key, body.key_fields, body.scope)?)
        .with(body.deadline, |task, span| task.deadline(span.0))
        .with(body.delay, |task, span| task.delay(span.0))
        .with(body.attempts, Submit::attempts)
        .with(body.attempt_timeout, |task, span| task.attempt_timeout(span.0))
        .with(body.backoff, |task, (first, longest)| task.backoff(first.0, longest.0))
        .with(concurrency, |task, (key, limit)| task.concurrency_key(key, limit))
        .when(body.escalate, Submit::escalate)
        .with(body.budget, wire::budget)
        .when(body.escalate_when_spent, Submit::escalate_when_spent)
        .with(body.flat_after, |task, span| task.flat_after(span.0)))
}
