//! Pausing subjects, and retrying or cancelling many tasks.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::admin::{self, Bulk};
use fencepost_client::{self as client, List};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Routes, shapes};
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::Body;
use crate::sidecar::problem::Result;
use crate::sidecar::wire::Span;
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    for_people().routes(routes!(retry_tasks)).routes(routes!(cancel_tasks))
}

pub fn for_people() -> Routes {
    Routes::new().routes(routes!(list_pauses, pause_subject)).routes(routes!(resume_subject))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Pausing {
    /// May have wildcards.
    subject: String,
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Resuming {
    /// Exactly as it was paused.
    subject: String,
}

#[derive(Serialize, ToSchema)]
struct Pauses {
    #[schema(value_type = Vec<shapes::Pause>)]
    pauses: Vec<admin::Pause>,
}

/// List the paused subjects that touch the token's own.
#[utoipa::path(
    get, path = "/v1/pauses", tag = "control",
    responses((status = 200, body = Pauses, description = "The pauses, by subject.")),
)]
async fn list_pauses(State(app): State<App>, caller: Caller) -> Result<Json<Pauses>> {
    caller.has(Verb::Read)?;
    let mut pauses = app.client()?.paused().await?;
    pauses.retain(|pause| caller.is_held_by(pause));
    Ok(Json(Pauses { pauses }))
}

/// Stop every worker from starting a subject's tasks. Deadlines go on.
#[utoipa::path(
    post, path = "/v1/pauses", tag = "control", request_body = Pausing,
    responses((status = 200, body = shapes::Pause, description = "It is paused, now or earlier.")),
)]
async fn pause_subject(
    State(app): State<App>,
    caller: Caller,
    Body(Pausing { subject, reason }): Body<Pausing>,
) -> Result<Json<admin::Pause>> {
    caller.may_on(Verb::Manage, &subject)?;
    Ok(Json(app.client()?.pause(&subject, reason.as_deref()).await?))
}

/// Lift a pause.
#[utoipa::path(
    post, path = "/v1/pauses/resume", tag = "control", request_body = Resuming,
    responses((status = 200, body = shapes::Resumed, description = "That pause is gone.")),
)]
async fn resume_subject(
    State(app): State<App>,
    caller: Caller,
    Body(Resuming { subject }): Body<Resuming>,
) -> Result<Json<admin::Resumed>> {
    caller.may_on(Verb::Manage, &subject)?;
    Ok(Json(app.client()?.resume(&subject).await?))
}

/// The tasks that meet all of these.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    /// May have wildcards; `>` is every subject.
    subject: String,
    #[schema(value_type = Option<shapes::State>)]
    state: Option<client::State>,
    /// Counted from the first submission, as `newer_than` is.
    older_than: Option<Span>,
    newer_than: Option<Span>,
    /// Text in the task's error, or in that of its last failed attempt.
    error: Option<String>,
    /// Only reports what would be done.
    dry_run: Option<bool>,
}

impl Selection {
    fn run(
        self,
        app: &App,
        caller: &Caller,
        change: fn(List) -> client::Result<Bulk>,
    ) -> Result<Response> {
        caller.may_on(Verb::Manage, &self.subject)?;
        // It tells which tasks there are, and what their errors hold.
        caller.may_on(Verb::Read, &self.subject)?;
        let list = (app.client()?.tasks().subject(self.subject))
            .with(self.state, List::state)
            .with(self.older_than, |list, age| list.older_than(age.0))
            .with(self.newer_than, |list, age| list.newer_than(age.0))
            .with(self.error, List::error);
        Ok(streams::report(change(list)?.when(self.dry_run, Bulk::dry_run).stream()))
    }
}

/// Retry the matching tasks that have failed or expired, or are in the given `state`.
///
/// Each line has a task's `id`, the state that it `was` in, `done`, and why it was `refused`.
/// Closing the connection stops the work.
#[utoipa::path(
    post, path = "/v1/bulk/retry", tag = "control", request_body = Selection,
    responses((status = 200, content_type = "application/x-ndjson", description = "A task a line.")),
)]
async fn retry_tasks(
    State(app): State<App>,
    caller: Caller,
    Body(selection): Body<Selection>,
) -> Result<Response> {
    selection.run(&app, &caller, List::retry)
}

/// Cancel the matching tasks that have not ended. The reply is that of a bulk retry.
#[utoipa::path(
    post, path = "/v1/bulk/cancel", tag = "control", request_body = Selection,
    responses((status = 200, content_type = "application/x-ndjson", description = "A task a line.")),
)]
async fn cancel_tasks(
    State(app): State<App>,
    caller: Caller,
    Body(selection): Body<Selection>,
) -> Result<Response> {
    selection.run(&app, &caller, List::cancel)
}
