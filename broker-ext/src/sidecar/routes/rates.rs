//! Taking a turn under a rate limit.

use axum::Json;
use axum::extract::State;
use fencepost_client::limit::RateLimit;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::optional::With;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::{Empty, Span, Wait};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(acquire_turn))
}

/// A limit of `count` turns in each `per`, evenly spaced.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TurnTerms {
    #[schema(minimum = 1)]
    count: u32,
    per: Span,
    /// How many turns may come at once after a quiet time. Default: 1.
    #[schema(minimum = 1)]
    burst: Option<u32>,
    wait: Option<Wait>,
}

/// Reserve the next turn, and answer when it has come.
#[utoipa::path(
    post, path = "/v1/rate-limits/{name}/acquire", tag = "limits", params(("name" = String, Path)),
    request_body = TurnTerms,
    responses(
        (status = 200, body = Empty, description = "Go ahead."),
        (status = 409, description = "`held`: the turn is further off than the wait."),
    ),
)]
async fn acquire_turn(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(terms): Body<TurnTerms>,
) -> Result<Json<Empty>> {
    caller.may(Verb::Lease)?;
    let limit = app.client()?.rate_limit(name, terms.count, terms.per.0);
    let limit = limit.with(terms.burst, RateLimit::burst);
    Box::pin(limit.acquire(terms.wait.unwrap_or_default().0)).await?;
    Ok(Json(Empty {}))
}
