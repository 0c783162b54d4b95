//! Shared calls, in parts: the agent makes the call between two requests.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::limit::Turn;
use futures::stream;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::hold::{self, Taken};
use super::values::FencedValue;
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Code, Problem, Result};
use crate::sidecar::wire::{Empty, Raw, Span, Wait};
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(hold_shared_call)).routes(routes!(answer_shared_call))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SharedCallTerms {
    /// How old an answer may be.
    ttl: Span,
    /// How long to wait for another's call.
    wait: Option<Wait>,
    /// How long after the sidecar dies another agent makes the call. Default: 15s.
    lease: Option<Span>,
}

#[derive(Serialize)]
struct Answer {
    #[serde(skip_serializing_if = "Raw::is_absent")]
    value: Raw,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

/// Get a call's answer, or the right to make the call.
///
/// Either one event `answer` has the `value`, or the events are those of a lease's hold: make the
/// call, and send its answer. Closing the stream without one lets the next waiter call.
#[utoipa::path(
    post, path = "/v1/shared-calls/{name}/hold", tag = "limits", params(("name" = String, Path)),
    request_body = SharedCallTerms,
    responses(
        (status = 200, content_type = "text/event-stream", description = "Server-sent events."),
        (status = 409, description = "`held`: another's call outlasted the wait."),
    ),
)]
async fn hold_shared_call(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(terms): Body<SharedCallTerms>,
) -> Result<Response> {
    caller.may(Verb::Lease)?;
    let call = (app.client()?.shared_call(name, terms.ttl.0))
        .wait(terms.wait.unwrap_or_default().0)
        .with(terms.lease, |call, span| call.lease(span.0));
    Ok(match Box::pin(call.begin()).await? {
        Turn::Call(permit) => hold::keep(&app, permit, Taken::Anew),
        Turn::Hit(answer) => {
            let (value, value_base64) = Raw::split(Some(&answer));
            let answer = streams::event("answer", &Answer { value, value_base64 });
            streams::events(&app, stream::iter([answer]))
        }
        _ => return Err(Problem::new(Code::Unsupported, "this sidecar cannot show this turn")),
    })
}

/// Share a call's answer, and wake those who wait for it.
#[utoipa::path(
    post, path = "/v1/shared-calls/{name}/answer", tag = "limits", params(("name" = String, Path)),
    request_body = FencedValue,
    responses(
        (status = 200, body = Empty, description = "It is stored, now or earlier."),
        (status = 409, description = "The fence is `stale`, so the answer is not shared."),
    ),
)]
async fn answer_shared_call(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(body): Body<FencedValue>,
) -> Result<Json<Empty>> {
    caller.may(Verb::Lease)?;
    // Each asker judges an answer's age by its own ttl, so answering needs none.
    let call = app.client()?.shared_call(name, Duration::ZERO);
    Box::pin(call.answer(body.fence, body.value.required(body.value_base64, "value")?)).await?;
    Ok(Json(Empty {}))
}
