//! For whatever supervises the sidecar. These need no token.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::routes;

use super::Routes;
use crate::sidecar::access::Caller;
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::wire::Empty;
use crate::sidecar::{App, metrics};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(healthz)).routes(routes!(readyz)).routes(routes!(get_metrics))
}

/// Check that the process is alive, whatever the broker does.
#[utoipa::path(
    get, path = "/healthz", tag = "operations", security(()),
    responses((status = 200, body = Empty, description = "It is alive.")),
)]
async fn healthz() -> Json<Empty> {
    Json(Empty {})
}

/// Check that the broker answers for the namespace now, and that the sidecar takes work.
#[utoipa::path(
    get, path = "/readyz", tag = "operations", security(()),
    responses(
        (status = 200, body = Empty, description = "It is ready."),
        (status = 503, description = "The broker or namespace is away, or the sidecar drains."),
    ),
)]
async fn readyz(State(app): State<App>) -> Result<Json<Empty>> {
    let checked = app.draining.run_until_cancelled(app.health.check(app.client.get())).await;
    checked.unwrap_or_else(|| Err(Problem::draining())).map(|()| Json(Empty {}))
}

/// Read the metrics, for Prometheus. Those about tasks need a token, if the sidecar has any.
#[utoipa::path(
    get, path = "/metrics", tag = "operations", security(()),
    responses(
        (status = 200, content_type = "application/openmetrics-text", description = "The metrics."),
    ),
)]
async fn get_metrics(State(app): State<App>, caller: Result<Caller>) -> impl IntoResponse {
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, kind)], metrics::render(&app, caller.ok()).await)
}
