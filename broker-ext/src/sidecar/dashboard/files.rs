//! The pages' files, which are part of the binary. They hold no data, so they need no token.

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::sidecar::App;
use crate::sidecar::extract::Path;
use crate::sidecar::problem::{Code, Problem, Result};

const PAGE_ROUTE: &str = "/";
const ASSET_ROUTE: &str = "/assets/{*name}";

macro_rules! assets {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "icon.svg",
    "style.css",
    "api.js",
    "app.js",
    "chart.js",
    "content.js",
    "dialog.js",
    "dom.js",
    "format.js",
    "live.js",
    "parts.js",
    "question.js",
    "pages/alarms.js",
    "pages/dead.js",
    "pages/handoffs.js",
    "pages/inbox.js",
    "pages/leases.js",
    "pages/limits.js",
    "pages/overview.js",
    "pages/run.js",
    "pages/schedules.js",
    "pages/search.js",
    "pages/task.js",
    "pages/timeline.js",
];

/// Trusted Types with no policy make the browser refuse any string that would become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes() -> Router<App> {
    let page = ([(CONTENT_TYPE, "text/html; charset=utf-8")], include_str!("assets/index.html"));
    Router::new()
        .route(PAGE_ROUTE, get(page))
        .route(ASSET_ROUTE, get(asset))
        .route_layer(map_response(protect))
}

pub fn is_file(route: &str) -> bool {
    matches!(route, PAGE_ROUTE | ASSET_ROUTE)
}

async fn asset(Path(name): Path<String>) -> Result<Response> {
    let missing = || Problem::new(Code::NotFound, format!("the dashboard has no file {name:?}"));
    let (_, text) = ASSETS.iter().find(|(known, _)| *known == name).ok_or_else(missing)?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], *text).into_response())
}

/// Tells the browser to run, embed and keep as little as it can.
pub async fn protect(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-frame-options", "DENY"),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        ("cache-control", "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
