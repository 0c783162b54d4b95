//! Publishing events, and seeing which groups have handled them.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use fencepost_client::Payload;
use fencepost_client::topic::{EventHandle, EventId, EventStatus, Publish};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, records};
use crate::optional::With;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path, Query};
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::trace_context;
use crate::sidecar::wire::{self, Raw, Wait};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(publish_event))
        .routes(routes!(get_event))
        .routes(routes!(get_event_payload))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Publication {
    #[schema(examples("order.paid"))]
    topic: String,
    #[serde(default)]
    payload: Raw,
    payload_base64: Option<String>,
    /// Keys the event by this text instead of by its content.
    key: Option<String>,
    /// Keys the event by the fields at these JSON pointers.
    key_fields: Option<Vec<String>>,
    /// Keeps the event apart from the same content in any other scope.
    scope: Option<String>,
    /// A W3C trace context, in place of the headers'. Here an invalid one is refused.
    traceparent: Option<String>,
    tracestate: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Published {
    #[schema(value_type = String)]
    id: EventId,
    duplicate: bool,
}

/// Publish an event, unless one has the same content.
#[utoipa::path(
    post, path = "/v1/events", tag = "topics", request_body = Publication,
    params(
        ("Idempotency-Key" = Option<String>, Header, description = "The same as `key`."),
        ("traceparent" = Option<String>, Header, description = "The W3C trace to continue. An invalid one is dropped."),
        ("tracestate" = Option<String>, Header, description = "Goes with `traceparent`."),
    ),
    responses(
        (status = 201, body = Published, description = "The event is new."),
        (status = 200, body = Published, description = "The event was there already."),
        (status = 422, description = "The key names an event with other content."),
    ),
)]
async fn publish_event(
    State(app): State<App>,
    caller: Caller,
    headers: HeaderMap,
    Body(event): Body<Publication>,
) -> Result<(StatusCode, Json<Published>)> {
    caller.may_on(Verb::Publish, &event.topic)?;
    let payload = event.payload.required(event.payload_base64, "payload")?;
    let key = wire::key(&headers, event.key, event.key_fields, event.scope)?;
    let trace = trace_context::read(&headers, event.traceparent, event.tracestate)?;
    let event = app.client()?.publish(event.topic, payload).keyed_by(key);
    let event = event.with(trace, Publish::trace_context).await?;
    let (id, duplicate) = (event.id().clone(), event.is_duplicate());
    let status = if duplicate { StatusCode::OK } else { StatusCode::CREATED };
    Ok((status, Json(Published { id, duplicate })))
}

/// The event with this id, if the caller may read its topic.
fn readable(app: &App, caller: &Caller, id: &str) -> Result<EventHandle> {
    let event = app.client()?.event(id)?;
    caller.may_on(Verb::Read, event.id().topic())?;
    Ok(event)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Awaited {
    /// Answers only once every group has ended with it, or after this long.
    wait: Option<Wait>,
    /// Asks only about these groups, which need not exist yet.
    #[serde(default)]
    group: Vec<String>,
}

/// See which groups have acknowledged an event, or wait until all have.
#[utoipa::path(
    get, path = "/v1/events/{id}", tag = "topics", params(("id" = String, Path), Awaited),
    responses((status = 200, body = records::EventStatus, description = "Where each group stands.")),
)]
async fn get_event(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<Awaited>,
) -> Result<Json<EventStatus>> {
    let event = readable(&app, &caller, &id)?.groups(query.group);
    let status = match query.wait {
        Some(Wait(limit)) => Box::pin(event.wait_up_to(limit)).await,
        None => Box::pin(event.status()).await,
    };
    status.map(Json).map_err(|cause| match cause.field() {
        Some("name") => Problem::from(cause).about("group"),
        _ => cause.into(),
    })
}

#[derive(Serialize, ToSchema)]
struct EventPayload {
    #[serde(skip_serializing_if = "Raw::is_absent")]
    payload: Raw,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
}

/// Read what was published.
#[utoipa::path(
    get, path = "/v1/events/{id}/payload", tag = "topics", params(("id" = String, Path)),
    responses((status = 200, body = EventPayload, description = "The payload.")),
)]
async fn get_event_payload(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<EventPayload>> {
    let published: Payload = readable(&app, &caller, &id)?.payload().await?;
    let (payload, payload_base64) = Raw::split(Some(&published));
    Ok(Json(EventPayload { payload, payload_base64 }))
}
