//! Schedules. A token may set and change those on the subjects that it may submit to.

use std::collections::BTreeMap;
use std::future::ready;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::schedule::{Missed, Schedule, ScheduleStatus, Set};
use fencepost_client::{Priority, Submit};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::options::task_options;
use super::{Routes, shapes};
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::{self, Amount, Empty, Raw, Span};
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_schedules))
        .routes(routes!(show_schedule, set_schedule, remove_schedule))
        .routes(routes!(pause_schedule))
        .routes(routes!(resume_schedule))
}

/// When it ticks, and each tick's task. The task's options are those of a submission.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Scheduling {
    /// Five fields, or six with seconds first, or a name such as `@daily`.
    #[schema(examples("0 9 * * MON-FRI"))]
    cron: String,
    /// An IANA name. Default: `UTC`.
    #[schema(examples("Europe/Berlin"))]
    time_zone: Option<String>,
    /// For ticks that are later than the grace: `latest` (the default), `skip`, `all` or `all=N`.
    #[schema(value_type = Option<String>, examples("latest"))]
    missed: Option<Missed>,
    /// How late a tick may be without counting as missed. Default: `1m`.
    grace: Option<Span>,
    /// Skips a tick while the last one's task has not ended.
    skip_overlap: Option<bool>,
    #[schema(examples("report.digest"))]
    subject: String,
    #[serde(default)]
    payload: Raw,
    payload_base64: Option<String>,
    deadline: Option<Span>,
    #[schema(value_type = Option<shapes::Priority>)]
    priority: Option<Priority>,
    attempts: Option<u32>,
    attempt_timeout: Option<Span>,
    #[schema(value_type = Option<Vec<Span>>, min_items = 2, max_items = 2)]
    backoff: Option<(Span, Span)>,
    concurrency_key: Option<String>,
    concurrency_limit: Option<u32>,
    escalate: Option<bool>,
    budget: Option<BTreeMap<String, Amount>>,
    escalate_when_spent: Option<bool>,
    flat_after: Option<Span>,
}

#[derive(Serialize, ToSchema)]
struct ScheduleRemoval {
    /// Whether it was there.
    removed: bool,
}

/// A handle that changes the schedule only while its subject is one of the caller's.
fn own(app: &App, caller: &Caller, name: String) -> Result<Schedule> {
    caller.has(Verb::Submit)?;
    let caller = caller.clone();
    let allows = move |subject: &str| caller.may_on(Verb::Submit, subject).is_ok();
    Ok(app.client()?.schedule(name).only_on(allows))
}

fn shown(caller: &Caller, mut status: ScheduleStatus) -> Json<ScheduleStatus> {
    if caller.may_on(Verb::Read, &status.subject).is_err() {
        status.payload = None;
    }
    Json(status)
}

/// List the schedules on the token's subjects, by name.
#[utoipa::path(
    get, path = "/v1/schedules", tag = "schedules",
    responses((status = 200, content_type = "application/x-ndjson", description = "A schedule a line.")),
)]
async fn list_schedules(State(app): State<App>, caller: Caller) -> Result<Response> {
    caller.has(Verb::Read)?;
    let all = app.client()?.schedules().filter(move |found| {
        ready(found.as_ref().map_or(true, |one| caller.may_on(Verb::Read, &one.subject).is_ok()))
    });
    streams::lines(all).await
}

/// Show a schedule, with its last and next firing.
#[utoipa::path(
    get, path = "/v1/schedules/{name}", tag = "schedules", params(("name" = String, Path)),
    responses((status = 200, body = shapes::Schedule, description = "The schedule.")),
)]
async fn show_schedule(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<ScheduleStatus>> {
    caller.has(Verb::Read)?;
    let status = app.client()?.schedule(name).status().await?;
    caller.may_on(Verb::Read, &status.subject)?;
    Ok(Json(status))
}

/// Create or replace a schedule. Setting the same again changes nothing.
#[utoipa::path(
    put, path = "/v1/schedules/{name}", tag = "schedules", params(("name" = String, Path)),
    request_body = Scheduling,
    responses((status = 200, body = shapes::Schedule, description = "It is set.")),
)]
async fn set_schedule(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(body): Body<Box<Scheduling>>,
) -> Result<Json<ScheduleStatus>> {
    let body = *body;
    caller.may_on(Verb::Submit, &body.subject)?;
    let concurrency = wire::concurrency(body.concurrency_key, body.concurrency_limit)?;
    let payload = body.payload.required(body.payload_base64, "payload")?;
    let task = task_options!(app.client()?.submit(body.subject, payload), body, concurrency)
        .with(body.budget, wire::budget)
        .when(body.escalate_when_spent, Submit::escalate_when_spent)
        .with(body.flat_after, |task, span| task.flat_after(span.0));
    let set = (own(&app, &caller, name)?.set(body.cron, task))
        .with(body.time_zone, Set::time_zone)
        .with(body.missed, Set::missed)
        .with(body.grace, |set, span| set.grace(span.0))
        .when(body.skip_overlap, Set::skip_overlap);
    Ok(shown(&caller, set.await?))
}

/// Remove a schedule. Its tasks go on.
#[utoipa::path(
    delete, path = "/v1/schedules/{name}", tag = "schedules", params(("name" = String, Path)),
    responses((status = 200, body = ScheduleRemoval, description = "It is gone, now or earlier.")),
)]
async fn remove_schedule(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<ScheduleRemoval>> {
    let schedule = own(&app, &caller, name)?;
    Ok(Json(ScheduleRemoval { removed: Box::pin(schedule.remove()).await? }))
}

/// Stop a schedule from firing.
#[utoipa::path(
    post, path = "/v1/schedules/{name}/pause", tag = "schedules", params(("name" = String, Path)),
    request_body = Option<Empty>,
    responses((status = 200, body = shapes::Schedule, description = "It is paused.")),
)]
async fn pause_schedule(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    _: Body<Empty>,
) -> Result<Json<ScheduleStatus>> {
    Ok(shown(&caller, own(&app, &caller, name)?.pause().await?))
}

/// Let a schedule fire again, from its next tick.
#[utoipa::path(
    post, path = "/v1/schedules/{name}/resume", tag = "schedules", params(("name" = String, Path)),
    request_body = Option<Empty>,
    responses((status = 200, body = shapes::Schedule, description = "It is not paused.")),
)]
async fn resume_schedule(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    _: Body<Empty>,
) -> Result<Json<ScheduleStatus>> {
    Ok(shown(&caller, own(&app, &caller, name)?.resume().await?))
}
