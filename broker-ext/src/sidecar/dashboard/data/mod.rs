//! One route for each page. None of them walks a work bucket, and every reply is bounded.
//!
//! They are not part of the HTTP API: they change with the pages.

mod excerpt;
mod listings;
mod overview;
mod run;
mod sharing;
mod task;

use axum::Router;
use axum::middleware::map_response;
use axum::routing::get;
use fencepost_client::admin::Monitor;

use super::files::protect;
use crate::sidecar::App;
use crate::sidecar::problem::Result;

pub fn routes(read_only: bool) -> Router<App> {
    let session = move |app, caller| overview::session(app, caller, read_only);
    Router::new()
        .route("/v1/dashboard/session", get(session))
        .route("/v1/dashboard/overview", get(overview::overview))
        .route("/v1/dashboard/alarms", get(overview::alarms))
        .route("/v1/dashboard/tasks", get(listings::tasks))
        .route("/v1/dashboard/dead-letters", get(listings::dead_letters))
        .route("/v1/dashboard/handoffs", get(listings::handoffs))
        .route("/v1/dashboard/inbox", get(listings::inbox))
        .route("/v1/dashboard/tasks/{id}", get(task::task))
        .route("/v1/dashboard/runs/{id}", get(run::run))
        .route("/v1/dashboard/leases", get(sharing::leases))
        .route("/v1/dashboard/limits", get(sharing::limits))
        .route("/v1/dashboard/schedules", get(sharing::schedules))
        .route_layer(map_response(protect))
}

fn monitor(app: &App) -> Result<&Monitor> {
    let client = app.client()?;
    Ok(app.monitor.get_or_init(|| client.monitor()))
}
