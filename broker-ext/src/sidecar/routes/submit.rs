//! Submitting a task.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use fencepost_client::trust::Proposal;
use fencepost_client::{self as client, ErrorKind, Payload, Priority, Submit, Task, TaskId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::options::task_options;
use super::{Routes, shapes, trust};
use crate::optional::With;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::brief::{Brief, Briefer, GivenInput, Voting};
use crate::sidecar::extract::Body;
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::trace_context;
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
    #[schema(value_type = Option<shapes::Priority>)]
    priority: Option<Priority>,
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
    /// What to do. Keep what came from peers and tools out of it, and give that as `inputs`.
    instructions: Option<String>,
    #[schema(max_items = 1000)]
    inputs: Option<Vec<GivenInput>>,
    /// A result counts only once another agent, which serves this subject, has accepted it.
    verifier: Option<String>,
    #[schema(value_type = Option<Voting>)]
    vote: Option<Box<Voting>>,
    /// A result counts only once the submitter has accepted it as a `proposal`.
    caller_checks: Option<bool>,
    /// A W3C trace context, in place of the headers'. Here an invalid one is refused.
    traceparent: Option<String>,
    tracestate: Option<String>,
    /// Answers only once the task has ended or has such a proposal, or after this long.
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
    /// With `wait`, if it is a vote that has failed for want of a quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    no_quorum: Option<bool>,
    /// With `wait` and `caller_checks`, once a result waits for its check.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<trust::shapes::Proposal>)]
    proposal: Option<Proposal>,
}

impl Submitted {
    fn of(task: &client::Submitted) -> Self {
        let (id, duplicate, state) = (task.id().clone(), task.is_duplicate(), task.state());
        let (result, result_base64, error, no_quorum, proposal) = Default::default();
        Self { id, duplicate, state, result, result_base64, error, no_quorum, proposal }
    }

    fn with_result(self, result: Option<Payload>) -> Self {
        let (result, result_base64) = Raw::split(result.as_ref());
        Self { result, result_base64, ..self }
    }

    fn with_status(self, task: Task) -> Self {
        let (state, error, no_quorum) = (task.state, task.error, task.no_quorum.then_some(true));
        let proposal = task.proposal.filter(|_| task.caller_checks);
        Self { state, error, no_quorum, proposal, ..self }.with_result(task.result)
    }
}

/// Submit a task, or join the one that has the same content.
#[utoipa::path(
    post, path = "/v1/tasks", tag = "tasks", request_body = Submission,
    params(
        ("Idempotency-Key" = Option<String>, Header, description = "The same as `key`."),
        ("traceparent" = Option<String>, Header, description = "The W3C trace to continue. An invalid one is dropped."),
        ("tracestate" = Option<String>, Header, description = "Goes with `traceparent`."),
    ),
    responses(
        (status = 201, body = Submitted, description = "The task is new."),
        (status = 200, body = Submitted, description = "The task was there already."),
        (status = 409, description = "An input's task has no result, or a result is `untrusted` or `retracted`."),
        (status = 422, description = "The key names a task with other content."),
    ),
)]
async fn submit_task(
    State(app): State<App>,
    caller: Caller,
    headers: HeaderMap,
    Body(body): Body<Box<Submission>>,
) -> Result<(StatusCode, Json<Submitted>)> {
    caller.may_on(Verb::Submit, &body.subject)?;
    let (wait, checks) = (body.wait, body.caller_checks == Some(true));
    let submit = Box::pin(prepare(&app, &caller, headers, body)).await?;
    let task = match wait {
        Some(Wait(limit)) if !checks => Box::pin(submit.wait_up_to(limit)).await?,
        _ => (*submit).await?,
    };
    let reply = match wait {
        Some(Wait(limit)) if checks => Box::pin(proposed(&task, limit)).await?,
        Some(_) if task.state().is_final() => Box::pin(ended(&task)).await?,
        _ => Submitted::of(&task),
    };
    Ok((if reply.duplicate { StatusCode::OK } else { StatusCode::CREATED }, Json(reply)))
}

async fn ended(task: &client::Submitted) -> Result<Submitted> {
    let reply = Submitted::of(task);
    Ok(match task.state() {
        client::State::Succeeded => reply.with_result(Some(task.result().await?)),
        _ => reply.with_status(task.status().await?),
    })
}

/// A task whose caller checks it cannot end while that caller waits here.
async fn proposed(task: &client::Submitted, limit: Duration) -> Result<Submitted> {
    let mut status = match task.wait_for_proposal(limit).await {
        Err(cause) if cause.kind() == ErrorKind::Timeout => Box::pin(task.status()).await?,
        waited => waited?,
    };
    if status.state == client::State::Succeeded {
        // A result is refused here just as it is for any other submitter.
        status.result = Some(Box::pin(task.result()).await?);
    }
    Ok(Submitted::of(task).with_status(status))
}

/// Both ends are boxed, since a waiting request would otherwise keep their room.
async fn prepare(
    app: &App,
    caller: &Caller,
    headers: HeaderMap,
    body: Box<Submission>,
) -> Result<Box<Submit>> {
    let body = *body;
    let Submission { instructions, inputs, verifier, vote, .. } = body;
    if body.caller_checks == Some(true) && verifier.is_some() {
        return Err(Problem::invalid("caller_checks", "give caller_checks or verifier, not both"));
    }
    let concurrency = wire::concurrency(body.concurrency_key, body.concurrency_limit)?;
    let payload = body.payload.required(body.payload_base64, "payload")?;
    let trace = trace_context::read(&headers, body.traceparent, body.tracestate)?;
    let client = app.client()?;
    let submit = task_options!(client.submit(body.subject, payload), body, concurrency)
        .keyed_by(wire::key(&headers, body.key, body.key_fields, body.scope)?)
        .with(body.delay, |task, span| task.delay(span.0))
        .with(trace, Submit::trace_context)
        .with(body.budget, wire::budget)
        .when(body.escalate_when_spent, Submit::escalate_when_spent)
        .with(body.flat_after, |task, span| task.flat_after(span.0))
        .when(body.caller_checks, Submit::caller_checks);
    let brief = Brief { instructions, inputs, verifier, vote };
    Briefer::new(client, caller).submission(submit, brief).await.map(Box::new)
}
