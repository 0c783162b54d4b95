//! Appending to, reading and following shared logs.

use std::num::NonZeroU64;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use fencepost_client::ErrorKind;
use fencepost_client::shared_log::{AppendError, SharedLog};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::call::CallId;
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path, Query, header};
use crate::sidecar::problem::{Code, Problem, Result};
use crate::sidecar::wire::Raw;
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_log))
        .routes(routes!(list_entries, append_entry))
        .routes(routes!(follow_log))
}

fn log(app: &App, caller: &Caller, verb: Verb, name: &str) -> Result<SharedLog> {
    caller.may(verb)?;
    Ok(app.client()?.shared_log(name))
}

#[derive(Serialize, ToSchema)]
struct LogHead {
    name: String,
    /// Zero if the log is empty.
    version: u64,
}

/// Read a log's latest version.
#[utoipa::path(
    get, path = "/v1/shared-logs/{name}", tag = "shared-logs", params(("name" = String, Path)),
    responses((status = 200, body = LogHead, description = "Where the log stands.")),
)]
async fn get_log(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<LogHead>> {
    let version = log(&app, &caller, Verb::Read, &name)?.head().await?;
    Ok(Json(LogHead { name, version }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewEntry {
    #[serde(default)]
    value: Raw,
    value_base64: Option<String>,
    /// Who it is from, taken on trust.
    author: Option<String>,
    /// Appends only if the log is at this version. Zero is the empty log.
    if_version: Option<u64>,
    /// Makes the request safe to repeat.
    call_id: Option<CallId>,
}

#[derive(Serialize, ToSchema)]
struct Appended {
    version: u64,
}

/// Add an entry at the end of a log.
#[utoipa::path(
    post, path = "/v1/shared-logs/{name}/entries", tag = "shared-logs",
    params(("name" = String, Path)),
    request_body = NewEntry,
    responses(
        (status = 201, body = Appended, description = "It is stored, by this try or an earlier."),
        (status = 409, description = "`wrong_version`, or `held`: others kept coming first."),
        (status = 422, description = "The call has appended another value."),
    ),
)]
async fn append_entry(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(entry): Body<NewEntry>,
) -> Result<(StatusCode, Json<Appended>)> {
    let log = log(&app, &caller, Verb::Log, &name)?.with(entry.author, SharedLog::author);
    let value = entry.value.required(entry.value_base64, "value")?;
    let appended = match (entry.call_id, entry.if_version) {
        (Some(call), version) => Box::pin(log.append_once(call.0, version, value)).await,
        (None, Some(version)) => Box::pin(log.append_if(version, value)).await,
        (None, None) => Ok(Box::pin(log.append(value)).await?),
    };
    match appended {
        Ok(version) => Ok((StatusCode::CREATED, Json(Appended { version }))),
        Err(cause @ AppendError::WrongVersion { current, .. }) => {
            let mut problem = Problem::new(Code::WrongVersion, cause.to_string());
            problem.current = Some(current);
            Err(problem.about("if_version"))
        }
        Err(cause) => Err(fencepost_client::Error::from(cause).into()),
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Versions {
    /// The first version. Default: 1.
    #[param(value_type = Option<u64>, minimum = 1)]
    from: Option<NonZeroU64>,
    /// The last version, which the log must have reached. Default: its latest.
    to: Option<u64>,
}

/// Read a log's entries in order.
#[utoipa::path(
    get, path = "/v1/shared-logs/{name}/entries", tag = "shared-logs",
    params(("name" = String, Path), Versions),
    responses((status = 200, content_type = "application/x-ndjson", description = "An entry a line.")),
)]
async fn list_entries(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Query(versions): Query<Versions>,
) -> Result<Response> {
    let log = log(&app, &caller, Verb::Read, &name)?;
    let to = match versions.to {
        Some(to) => to,
        None => log.head().await?,
    };
    streams::lines(log.entries(versions.from.map_or(1, NonZeroU64::get)..=to)).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Start {
    /// The first version. Default: 1.
    #[param(value_type = Option<u64>, minimum = 1)]
    from: Option<NonZeroU64>,
}

/// Follow a log.
///
/// Each event `entry` has its version as its id. An event `unreadable` is a problem, and stands in
/// the place of a damaged entry.
#[utoipa::path(
    get, path = "/v1/shared-logs/{name}/events", tag = "shared-logs",
    params(
        ("name" = String, Path), Start,
        ("Last-Event-ID" = Option<String>, Header, description = "Starts after it, whatever `from`."),
    ),
    responses((status = 200, content_type = "text/event-stream", description = "Server-sent events.")),
)]
async fn follow_log(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Query(start): Query<Start>,
    headers: HeaderMap,
) -> Result<Response> {
    let log = log(&app, &caller, Verb::Read, &name)?;
    let from = after_last_seen(&headers)?.or(start.from.map(NonZeroU64::get)).unwrap_or(1);
    // A bad name or an outage is the reply, and not the stream's only event.
    log.head().await?;
    let events = log.follow(from).zip(stream::iter(from..=u64::MAX)).map(|(entry, version)| {
        let event = match entry {
            Err(cause) if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
                streams::event("unreadable", &Problem::from(cause))
            }
            entry => streams::event("entry", &entry?),
        };
        Ok(event?.id(version.to_string()))
    });
    Ok(streams::events(&app, events))
}

fn after_last_seen(headers: &HeaderMap) -> Result<Option<u64>> {
    const NAME: &str = "Last-Event-ID";
    let next = |seen: &str| {
        let next = seen.parse().ok().and_then(|seen: u64| seen.checked_add(1));
        next.ok_or_else(|| Problem::invalid(NAME, format!("{NAME} must be an entry's version")))
    };
    header(headers, NAME)?.filter(|seen| !seen.is_empty()).map(next).transpose()
}
