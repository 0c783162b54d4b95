//! Creating, listing and removing subscriber groups.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::topic::{Group, GroupBuilder};
use futures::stream;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, records, shapes, tasks};
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path, Query};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::{Empty, Span};
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_groups))
        .routes(routes!(create_group, remove_group))
        .routes(routes!(list_group_tasks))
}

/// Judges by the group's pattern. One that is absent or unreadable could have any.
async fn check(app: &App, caller: &Caller, verb: Verb, name: &str) -> Result<()> {
    caller.has(verb)?;
    if caller.may_on(verb, ">").is_ok() {
        return Ok(());
    }
    let groups = app.client()?.groups().await?;
    let group = groups.iter().find(|group| group.name == name);
    caller.may_on(verb, group.map_or(">", |group| &group.pattern))
}

/// List the subscriber groups whose topics the caller may read.
#[utoipa::path(
    get, path = "/v1/groups", tag = "topics",
    responses((status = 200, content_type = "application/x-ndjson", description = "A group a line.")),
)]
async fn list_groups(State(app): State<App>, caller: Caller) -> Result<Response> {
    caller.has(Verb::Read)?;
    let mut groups = app.client()?.groups().await?;
    groups.retain(|group| caller.may_on(Verb::Read, &group.pattern).is_ok());
    streams::lines(stream::iter(groups.into_iter().map(Ok))).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct GroupTerms {
    /// The topics that it takes, with `*` and a final `>` as wildcards.
    #[schema(examples("order.>"))]
    pattern: String,
    /// Leaves out the events from before the group's creation.
    only_new: Option<bool>,
    attempts: Option<u32>,
    attempt_timeout: Option<Span>,
    /// The first and the longest pause between attempts.
    #[schema(value_type = Option<Vec<Span>>, min_items = 2, max_items = 2)]
    backoff: Option<(Span, Span)>,
}

/// Create a group with no subscriber, or change its retry options.
#[utoipa::path(
    put, path = "/v1/groups/{name}", tag = "topics", params(("name" = String, Path)),
    request_body = GroupTerms,
    responses(
        (status = 200, body = records::SubscriberGroup, description = "The group."),
        (status = 422, description = "The group has another pattern."),
    ),
)]
async fn create_group(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(terms): Body<GroupTerms>,
) -> Result<Json<Group>> {
    caller.may_on(Verb::Work, &terms.pattern)?;
    let group = (app.client()?.group(terms.pattern, name))
        .with(terms.attempts, GroupBuilder::attempts)
        .with(terms.attempt_timeout, |group, span| group.attempt_timeout(span.0))
        .with(terms.backoff, |group, (first, longest)| group.backoff(first.0, longest.0));
    let group = if terms.only_new == Some(true) { group.only_new() } else { group };
    Ok(Json(group.create().await?))
}

/// Remove a group. Its subscribers finish what they are running, and stop.
#[utoipa::path(
    delete, path = "/v1/groups/{name}", tag = "topics", params(("name" = String, Path)),
    responses((status = 200, body = Empty, description = "It is removed.")),
)]
async fn remove_group(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<Empty>> {
    check(&app, &caller, Verb::Manage, &name).await?;
    app.client()?.remove_group(&name).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct GroupFilter {
    /// `failed` gives the group's dead letters.
    #[param(value_type = Option<shapes::State>)]
    state: Option<fencepost_client::State>,
    /// `false` leaves out payloads and results.
    content: Option<bool>,
}

/// List a group's tasks, one for each event.
#[utoipa::path(
    get, path = "/v1/groups/{name}/tasks", tag = "topics",
    params(("name" = String, Path), GroupFilter),
    responses((status = 200, content_type = "application/x-ndjson", description = "A task a line.")),
)]
async fn list_group_tasks(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Query(filter): Query<GroupFilter>,
) -> Result<Response> {
    check(&app, &caller, Verb::Read, &name).await?;
    tasks::listing(app.client()?.group_tasks(&name).await?, filter.state, filter.content).await
}
