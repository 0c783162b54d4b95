//! Charging a run's budget, and declaring its progress.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Named, Routes, owner};
use crate::sidecar::App;
use crate::sidecar::access::Caller;
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::{Amount, Empty};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(charge_run))
        .routes(routes!(refund_charge))
        .routes(routes!(advance_run))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Charge {
    fence: u64,
    #[schema(examples("tokens"))]
    unit: String,
    amount: Amount,
}

/// Take from the run's budget, once for each name. Call it before spending.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/charges/{name}", tag = "runs", params(Named),
    request_body = Charge,
    responses(
        (status = 200, body = Empty, description = "It is granted, now or earlier."),
        (status = 409, description = "`stale`, `budget_spent`, or `must_wait` for a person to raise the limit."),
        (status = 422, description = "The name had another unit or amount."),
    ),
)]
async fn charge_run(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<Charge>,
) -> Result<Json<Empty>> {
    let owner = owner(&app, &caller, &path.id, body.fence).await?;
    Box::pin(owner.charge(&path.name, &body.unit, body.amount.0)).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Refund {
    fence: u64,
    amount: Amount,
}

/// Give back the unused part of a charge, once.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/charges/{name}/refund", tag = "runs", params(Named),
    request_body = Refund,
    responses(
        (status = 200, body = Empty, description = "It is given back, now or earlier."),
        (status = 409, description = "The fence is stale."),
        (status = 422, description = "Another amount was given back."),
    ),
)]
async fn refund_charge(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<Refund>,
) -> Result<Json<Empty>> {
    let owner = owner(&app, &caller, &path.id, body.fence).await?;
    Box::pin(owner.refund(&path.name, body.amount.0)).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Advance {
    fence: u64,
    /// How far the whole run has come. Only a new height counts.
    progress: u64,
}

/// Declare the run's progress, which `flat_after` watches.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/advance", tag = "runs", params(("id" = String, Path)),
    request_body = Advance,
    responses(
        (status = 200, body = Empty, description = "The run is at least this far."),
        (status = 409, description = "The fence is stale."),
    ),
)]
async fn advance_run(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Advance>,
) -> Result<Json<Empty>> {
    Box::pin(owner(&app, &caller, &id, body.fence).await?.advance(body.progress)).await?;
    Ok(Json(Empty {}))
}
